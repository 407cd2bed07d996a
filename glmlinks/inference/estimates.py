"""The table that effects, contrasts and predictions share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.messages import check_fraction
from glmlinks.inference import summary as tables
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.inference.uncertainty import COLUMNS
from glmlinks.numerics import Array

_ROWS_SHOWN = 20


class Estimates(Summarized):
    """Estimates with errors and intervals: marginal effects, contrasts or predictions.

    Attributes
    ----------
    title : str
    notes : list of str
        What was estimated, and how.
    labels : DataFrame
        What each row is.
    null : float or None
        The value that is tested; None for predictions.
    complete_df : float or None
        The degrees of freedom of the fit's covariance; None if the table is not of one fit.
    """

    #: The columns that `plot` draws as points, even if their levels are numbers.
    _categories: Sequence[str] = ()

    def __init__(
        self,
        labels: pd.DataFrame,
        compute: Callable[[float], Array],
        title: str,
        notes: list[str],
        *,
        statistic: str = "z",
        null: float | None = 0.0,
        rows: int | None = None,
        alpha: float = 0.05,
        categories: Sequence[str] = (),
        complete_df: float | None = None,
        further: Mapping[str, Array] | None = None,
    ) -> None:
        self._categories, self.complete_df = categories, complete_df
        self._further = dict(further or {})
        self.title, self.notes = title, notes
        self.labels, self._compute = labels, compute
        self._statistic, self.null, self._rows, self._alpha = statistic, null, rows, alpha
        self._numbers: dict[float, Array] = {}
        if np.isnan(self._at(None)[:, [0, 4, 5]]).any():
            self.notes = [*notes, _UNDETERMINED]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compute": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Tables that 0.1.0 pickled have other names for two attributes, and lack two."""
        renamed = {"_labels": "labels", "_null": "null"}
        vars(self).update({"complete_df": None, "_further": {}})
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def __len__(self) -> int:
        return len(self.labels)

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

    def summary(self, alpha: float | None = None) -> Summary:
        """A printable table. One with a row per observation shows only its first rows."""
        alpha = self._alpha if alpha is None else alpha
        shown, notes = slice(None), self.notes
        if self._rows is not None and len(self) > _ROWS_SHOWN:
            shown = slice(_ROWS_SHOWN)
            notes = [f"{_ROWS_SHOWN} of {len(self):,} rows; summary_frame() has all.", *notes]
        labels = self.labels.iloc[shown]
        names = [c for c in labels if c != "outcome" and (labels[c] != "").any()]
        if self.null is None and (len(names) > 1 or self._rows is not None):
            names.remove("term")
        has_test = bool(self._statistic) and self.null is not None
        rows, heading, show = [], None, tables.row_format(self._at(alpha)[shown, 1])
        further = iter(np.reshape(list(self._further.values()), (-1, len(self))).T)
        for (index, label), numbers in zip(
            labels.astype(object).iterrows(), self._at(alpha)[shown], strict=True
        ):
            if label.get("outcome") != heading:
                rows.append([heading := label["outcome"]])
            estimate, error, statistic, p, low, high = numbers
            texts = show(error, [estimate, error, low, high])
            cells = [
                f"{label[c]:g}" if isinstance(label[c], float) else str(label[c]) for c in names
            ]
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

        Parameters
        ----------
        ax : matplotlib Axes, optional
        alpha : float, default 0.05

        Returns
        -------
        matplotlib Figure
        """
        from glmlinks.inference import plots

        frame = self.summary_frame(alpha)
        frame = frame.astype(dict.fromkeys(self._categories, object))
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

    # statsmodels' names.
    margeff = predicted = predicted_mean = estimate
    margeff_se = se = se_mean = std_error


_UNDETERMINED = (
    "NaN marks what the fit does not determine: a row with a missing value, a value that "
    "rests on an infinite or aliased coefficient, a term that is undefined or has no slope there, "
    "or the error of a constant."
)
