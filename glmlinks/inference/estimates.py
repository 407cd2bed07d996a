"""The table that effects, contrasts and predictions share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults

from glmlinks.data.formula.text import constraints
from glmlinks.data.messages import check_choice, check_fraction
from glmlinks.inference import joint
from glmlinks.inference import summary as tables
from glmlinks.inference.joint import Joint
from glmlinks.inference.legend import Legend, Patterns, Row, chosen, omission_notes
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.inference.uncertainty import COLUMNS, Sampled, Uncertainty
from glmlinks.numerics import Array
lazy from glmlinks.inference import plots

_ROWS_SHOWN = 20
#: The most rows that have a covariance matrix, and that are compared in pairs.
_MOST_JOINT, _MOST_PAIRED = 5000, 100


class Estimates(Summarized):
    """Estimates with errors and intervals: marginal effects, contrasts or predictions.

    It carries their covariance, so that they can be compared with each other.

    Attributes
    ----------
    title : str
    notes : list of str
        What was estimated, and how.
    legend : Legend
        What each row is, for other tables.
    null : float or None
        The value that is tested; None for predictions.
    complete_df : float or None
        The degrees of freedom of the fit's covariance; None if the table is not of one fit.

    Examples
    --------
    >>> import glmlinks as gl
    >>> results = gl.logit("inlf ~ educ + kidslt6", gl.datasets.load("mroz")).fit()
    >>> slopes = results.get_margeff(variables="educ", atexog={"kidslt6": [0, 2]})
    >>> test = slopes.t_test("b1 = b0")
    """

    #: The columns that `plot` draws as points, even if their levels are numbers.
    _categories: Sequence[str] = ()

    def __init__(
        self,
        labels: pd.DataFrame,
        compute: Callable[[float], Array],
        spread: Callable[[], Uncertainty],
        title: str,
        notes: list[str],
        *,
        legend: Legend = Legend(),
        statistic: str = "z",
        null: float | None = 0.0,
        index: pd.Index | None = None,
        alpha: float = 0.05,
        categories: Sequence[str] = (),
        complete_df: float | None = None,
        further: Mapping[str, Array] | None = None,
    ) -> None:
        """`compute` gives the numbers at an alpha, and `spread` the rows' joint uncertainty.

        With an `index` of observations, each of the `labels` has a row for each of those.
        """
        self._index, rows = index, None if index is None else len(index)
        self._categories, self.complete_df = categories, complete_df
        self.legend, self._spread = legend, spread
        self._further = dict(further or {})
        self.title, self.notes = title, notes
        self._quantities, self._compute = labels, compute
        self._statistic, self.null, self._rows, self._alpha = statistic, null, rows, alpha
        self._numbers: dict[float, Array] = {}
        if any(np.isnan(self._at(None)[:, column]).any() for column in (0, 4, 5)):
            self.notes = [*notes, _UNDETERMINED]

    def __getstate__(self) -> dict[str, Any]:
        if self._rows is None and self._spread is not None:
            self.joint  # noqa: B018
        return {**vars(self), "_compute": None, "_spread": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Tables that 0.1.0 pickled have other names for two attributes, and lack some."""
        renamed = {"_labels": "labels", "_null": "null"}
        vars(self).update(
            {"complete_df": None, "_further": {}, "_spread": None, "legend": Legend()}
        )
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def __len__(self) -> int:
        return len(self._at(None))

    @functools.cached_property
    def labels(self) -> pd.DataFrame:
        """What each row is."""
        if (index := self._index) is None:
            return self._quantities
        repeats = len(self._quantities)
        frame = self._quantities.take(np.repeat(np.arange(repeats), len(index)))
        return frame.set_axis(index.append([index] * (repeats - 1)))

    def _at(self, alpha: float | None) -> Array:
        alpha = self._alpha if alpha is None else alpha
        if alpha not in self._numbers:
            check_fraction("alpha", alpha)
            if self._compute is None:
                raise ValueError("A pickled table keeps only the intervals that it had computed.")
            self._numbers[alpha] = self._compute(alpha)
            if self.null is None:
                self._numbers[alpha][:, 2:4] = np.nan  # nothing is tested
        return self._numbers[alpha]

    def summary_frame(self, alpha: float | None = None) -> pd.DataFrame:
        """The table as a DataFrame.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the level of the intervals.

        Returns
        -------
        DataFrame
            The columns ``term``, ``contrast``, ``estimate``, ``std_error``, ``statistic``,
            ``p_value``, ``conf_low`` and ``conf_high``; and ``outcome`` and the ``by`` or
            ``atexog`` variables where they apply. Predictions are not tested, so their
            statistics are NaN. The printed table's notes are in ``attrs["notes"]``.
        """
        frame = self.labels.assign(**dict(zip(COLUMNS, self._at(alpha).T, strict=True)))
        frame = frame.assign(**self._further) if self._further else frame
        frame.attrs["notes"] = list(self.notes)
        return frame

    def summary(
        self,
        alpha: float | None = None,
        *,
        keep: Patterns = None,
        drop: Patterns = None,
        digits: int | None = None,
    ) -> Summary:
        """A printable table. One with a row per observation shows only its first rows.

        Parameters
        ----------
        alpha : float, default 0.05
        keep, drop, digits : optional
            As in `glmlinks.table`.
        """
        alpha = self._alpha if alpha is None else alpha
        shown, notes = np.arange(len(self)), self.notes
        if keep is not None or drop is not None:
            is_shown = chosen(self.described_rows(), keep, drop)
            shown, notes = shown[is_shown], omission_notes(self.legend.rows, is_shown) + notes
        if self._rows is not None and len(self) > _ROWS_SHOWN:
            shown = shown[:_ROWS_SHOWN]
            notes = [f"{_ROWS_SHOWN} of {len(self):,} rows; summary_frame() has all.", *notes]
        labels = self.labels.iloc[shown]
        names = [c for c in labels if c != "outcome" and (labels[c] != "").any()]
        is_one = self.null is None and labels["term"].nunique() == 1
        if is_one and (len(names) > 1 or self._rows is not None):
            names.remove("term")
        has_test = bool(self._statistic) and self.null is not None
        rows, heading, show = [], None, tables.row_format(self._at(alpha)[shown, 1], digits)
        further = iter(np.reshape(list(self._further.values()), (-1, len(self))).T[shown])
        for (index, label), numbers in zip(
            labels.astype(object).iterrows(), self._at(alpha)[shown], strict=True
        ):
            if label.get("outcome") != heading:
                rows.append([heading := label["outcome"]])
            estimate, error, statistic, p, low, high = numbers
            texts = show(error, [estimate, error, low, high])
            cells = [tables.label_text(label[c]) for c in names]
            test = [f"{statistic:.2f}", tables.p_value(p)] if has_test else []
            cells += [*texts[:2], *test, *texts[2:]]
            cells += [f"{x:.0f}" if x >= 100 else f"{x:.2f}" for x in next(further)]
            rows.append(cells if self._rows is None else [str(index), *cells])
        left = names if self._rows is None else ["row", *names]
        right = ["estimate", "std err"]
        right += [self._statistic, f"P>|{self._statistic}|"] if has_test else []
        right += [*tables.interval_header(alpha), *self._further]
        section = Section(left + right, rows, "l" * len(left) + "r" * len(right))
        return Summary(self.title, [section], notes)

    def plot(self, ax: Any = None, alpha: float | None = None) -> Any:
        """Draw the estimates with their intervals: as curves over a numeric grid, else as points.

        The columns of a spline are left out, and an arrow marks an infinite estimate or limit.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        alpha : float, default 0.05

        Returns
        -------
        matplotlib Figure
        """
        frame = self.summary_frame(alpha)
        frame = frame.astype(dict.fromkeys(self._categories, object))
        is_basis = np.array([row.is_basis for row in self.legend.rows], dtype=bool)
        frame = frame[~is_basis] if is_basis.any() and not is_basis.all() else frame
        return plots.estimates(frame, self.title, self.null, self._rows is not None, ax)

    def conf_int(self, alpha: float | None = None) -> Array:
        """The two ends of each interval."""
        return self._at(alpha)[:, 4:].copy()

    def _column(self, name: str) -> Array:
        values = self._at(None)[:, COLUMNS.index(name)].copy()
        is_matrix = self._rows and (self.null is not None or len(values) > self._rows)
        return values.reshape(-1, self._rows or 1).T if is_matrix else values

    @property
    def estimate(self) -> Array:
        """The estimates. With several per observation, a row for each observation."""
        return self._column("estimate")

    @property
    def std_error(self) -> Array:
        """The standard errors, shaped as `estimate`."""
        return self._column("std_error")

    @property
    def tvalues(self) -> Array:
        """The test statistics, shaped as `estimate`."""
        return self._column("statistic")

    @property
    def pvalues(self) -> Array:
        """The p-values, shaped as `estimate`."""
        return self._column("p_value")

    def described_rows(self) -> Sequence[Row]:
        """The `legend` of each row."""
        if not self.legend.rows:
            raise ValueError(
                "This table has a row for each observation, or was pickled by 0.1.0. Average it, "
                "or use its summary_frame()."
            )
        return self.legend.rows

    # The rows together.

    @functools.cached_property
    def joint(self) -> Joint:
        """Their joint distribution."""
        if self._spread is None:
            raise ValueError("This table was pickled without its covariance. Compute it again.")
        if len(self) > _MOST_JOINT:
            raise ValueError(
                f"The limit for a covariance or draws is {_MOST_JOINT:,} rows, and the table has "
                f"{len(self):,}. Average them, or pass fewer rows."
            )
        return Joint.of(self._spread(), *self._at(None)[:, :2].T)

    @property
    def params(self) -> pd.Series:
        """The estimates, under a name for each row."""
        names = [row.name for row in self.legend.rows]
        return pd.Series(self._at(None)[:, 0], names or self.labels.index, copy=True)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return pd.Series(self._at(None)[:, 1], self.params.index, copy=True)

    def cov_params(self) -> pd.DataFrame:
        """Their covariance; NaN for a row that has no error."""
        root = self.joint.root
        return pd.DataFrame(root @ root.T, self.params.index, self.params.index)

    @property
    def draws(self) -> pd.DataFrame:
        """The posterior's draws or the bootstrap's replicates, with a column for each row."""
        if not isinstance(own := self.joint.uncertainty, Sampled):
            raise ValueError("Only the tables of a posterior or a bootstrap have draws.")
        return pd.DataFrame(own.draws, columns=self.params.index, copy=True).rename_axis("draw")

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test each row of a hypothesis, by normal theory on the scale of the table.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            Text such as ``"b2 = b0"``, in which ``b0``, ``b1``, ... are the rows; a matrix R; or a
            pair (R, q). Without a value, the null is that of the table: 1 for a ratio.
        """
        return self.joint.t_test(*self._hypothesis(r_matrix))

    def wald_test(self, r_matrix: Any) -> ContrastResults:
        """Test all rows of a hypothesis together.

        Parameters
        ----------
        r_matrix
            As in `t_test`.
        """
        return self.joint.wald_test(*self._hypothesis(r_matrix))

    def _hypothesis(self, given: Any) -> tuple[Array, Array]:
        matrix, values = constraints(given, [f"b{i}" for i in range(len(self))])
        has_values = "=" in given if isinstance(given, str) else isinstance(given, tuple)
        return matrix, values if has_values else values + matrix.sum(axis=1) * (self.null or 0)

    def pairwise(self, adjust: str | None = "holm") -> Estimates:
        """All differences between the rows, each later one less an earlier one.

        Parameters
        ----------
        adjust : {"holm", "tukey", "bonferroni", None}
            How p-values and intervals allow for their number. Holm's intervals are Bonferroni's.

        Returns
        -------
        Estimates

        Examples
        --------
        >>> import glmlinks as gl
        >>> results = gl.logit("use ~ age + livch", gl.datasets.load("contraception")).fit()
        >>> risks = results.get_prediction(average=True, atexog={"livch": ["0", "1", "2", "3+"]})
        >>> pairs = risks.pairwise("tukey")
        """
        check_choice("adjust", adjust, ["holm", "tukey", "bonferroni", None])
        if not 2 <= len(self) <= _MOST_PAIRED:
            raise ValueError(f"pairwise takes 2 to {_MOST_PAIRED} rows, not {len(self):,}.")
        later, earlier = np.tril_indices(len(self), -1)
        own = self.joint.linear(np.eye(len(self))[later] - np.eye(len(self))[earlier])
        term, names = _distinctions(self.labels)
        contrasts = [f"{names[j]} - {names[i]}" for j, i in zip(later, earlier, strict=True)]
        notes = [f"Adjusted for {len(later)} comparisons by {str(adjust).title()}."]
        notes = notes if adjust and len(later) > 1 else []
        if self.null == 1:
            notes.append("These are differences of ratios. For ratios of ratios, use nlcom.")
        return self._derived(
            pd.DataFrame({"term": term, "contrast": contrasts}),
            own,
            functools.partial(joint.adjusted, own, adjust, len(self)),
            f"{self.title}: differences",
            notes,
        )

    def nlcom(self, function: Callable[[pd.Series], Any]) -> Estimates:
        """Any function of `params`: by the delta method, or over the draws.

        Parameters
        ----------
        function : callable
            From the Series `params` to a number, or to a dict, Series or array of them.

        Returns
        -------
        Estimates
        """
        index = self.params.index

        def named(values: Array) -> pd.Series:
            found = function(pd.Series(values, index))
            return pd.Series({"nlcom": found} if np.isscalar(found) else found, dtype=float)

        own = self.joint.mapped(lambda values: named(values).to_numpy())
        labels = pd.DataFrame({"term": named(self.joint.estimate).index.map(str), "contrast": ""})
        numbers = functools.partial(joint.summarized, own)
        return self._derived(labels, own, numbers, f"Functions of the {self.title.lower()}", [])

    def _derived(
        self, labels: pd.DataFrame, own: Uncertainty, numbers: Any, title: str, notes: list[str]
    ) -> Estimates:
        names = (labels["term"] + ": " + labels["contrast"]).str.strip(": ")
        heading = self.legend.equations[0] if self.legend.equations else ""
        rows = [
            Row(name, heading, term, name) for name, term in zip(names, labels["term"], strict=True)
        ]
        return Estimates(
            labels,
            numbers,
            lambda: own,
            title,
            notes + own.notes,
            legend=self.legend._replace(rows=rows),
            statistic=self._statistic,
            complete_df=self.complete_df,
        )

    # What summary_col and maketables ask for.

    @property
    def model(self) -> Any:
        """Only the names that statsmodels' ``summary_col`` reads."""
        names = self.params.index.tolist()
        return SimpleNamespace(exog_names=names, endog_names=", ".join(self.legend.equations[:1]))

    @property
    def nobs(self) -> int | None:
        """Those of the fit."""
        count = dict(self.legend.facts).get("Observations")
        return None if count is None else int(count.replace(",", ""))

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        names = ["b", "se", "t", "p", "ci95l", "ci95u"]
        return pd.DataFrame(self._at(0.05), self.params.index, names, copy=True)

    @property
    def __maketables_depvar__(self) -> str:
        return self.model.endog_names

    def __maketables_stat__(self, key: str) -> Any:
        return {"N": self.nobs, "se_type": dict(self.legend.facts).get("Covariance")}.get(key)

    # statsmodels' names.
    margeff = predicted = predicted_mean = estimate
    margeff_se = se = se_mean = std_error


def _distinctions(labels: pd.DataFrame) -> tuple[str, list[str]]:
    """What the rows differ in, and a short name for each."""
    columns = [name for name in labels if labels[name].nunique() > 1]
    texts = labels[columns].map(tables.label_text)
    names = [", ".join(filter(None, row)) for row in texts.to_numpy()]
    if len(set(names)) < len(labels):
        return "row", list(map(str, labels.index))
    own = [name for name in columns if name not in ("term", "contrast")]
    term = labels["term"].iloc[0] if "term" not in columns else ""
    term = " by ".join(filter(None, ["" if term == "prediction" else term, ", ".join(own)]))
    return term, [f"({name})" if " " in name else name for name in names]


_UNDETERMINED = (
    "NaN marks what the fit does not determine: a row with a missing value, a value that "
    "rests on an infinite or aliased coefficient, a term that is undefined or has no slope there, "
    "or the error of a constant."
)
