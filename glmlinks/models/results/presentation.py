"""The summary of a fit, and its odds ratios."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary2

from glmlinks.inference import summary as tables
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.hypotheses import HypothesisTest, Restriction
from glmlinks.inference.summary import Section, Summary
from glmlinks.inference.uncertainty import LOG
from glmlinks.models import penalties
from glmlinks.models.results.core import BLIND_NOTE
from glmlinks.models.results.testing import Testing
from glmlinks.numerics import Array
from glmlinks.storage.codec import recorded
from glmlinks.storage.names import TEST_FIELDS


class Presentation(Testing):
    """Tables of the estimates."""

    @property
    def tvalues(self) -> Any:
        """The estimates over their errors.

        Where `conf_int` profiles, or a scalar's null is the end of its range, the signed root of
        the likelihood ratio. Other scalars are tested at their null, on their unbounded scale.
        """
        values = np.array(super().tvalues)
        if test := self._boundary_test:
            values[-1] = np.sqrt(test.statistic)
        return self._named(values)

    @property
    def pvalues(self) -> Any:
        """The p-values of `tvalues`: two-sided, but for a null at the end of a range."""
        values = np.array(super().pvalues)
        if test := self._boundary_test:
            values[-1] = test.pvalue
        return self._named(values)

    @property
    def _boundary_test(self) -> HypothesisTest | None:
        if self.model.k_extra != 1 or np.isfinite(self._nulls[-1]) or not self.converged:
            return None
        return next((test for test in self._tests if test.on_boundary), None)

    @property
    def _tests(self) -> list[HypothesisTest]:
        return [
            HypothesisTest(**{field: stored[key] for key, field in TEST_FIELDS.items()})
            for stored in self._summary_tests
        ]

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The estimates, with what is needed to read them.

        Parameters
        ----------
        yname, xname, title : optional
            Other names for the outcome, the parameters and the table.
        alpha : float
            One minus the level of the intervals.

        Returns
        -------
        Summary
            Print it, or call ``as_html()``, ``as_latex()`` or ``as_csv()``.
        """
        model = self.model
        if xname is not None and len(xname) != model.nparams:
            raise ValueError(f"xname needs {model.nparams} names, one for each parameter.")
        columns = [self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha)]
        show, cells = tables.row_format(self.bse), []
        for coef, error, z, p, *ends in np.column_stack(columns):
            texts = show(error, [coef, error, *ends])
            cells.append([*texts[:2], f"{z:.2f}", tables.p_value(p), *texts[2:]])
        for row in cells[model.coordinates.coefficients :]:
            row[2:4] = "", ""  # their test is in the notes
        statistic = self._uncertainty.statistic
        header = [
            "",
            "coef",
            "std err",
            statistic,
            f"P>|{statistic}|",
            *tables.interval_header(alpha),
        ]
        rows = model._table_rows(cells, xname) + self._derived_rows(alpha, show)
        facts = Section.of_facts(self._left_facts(yname), self._right_facts())
        return Summary(
            title or model.title, [facts, Section(header, rows, "lrrrrrr")], self._notes()
        )

    def summary2(
        self, title: str | None = None, alpha: float = 0.05, float_format: str = "%.4f"
    ) -> summary2.Summary:
        """The summary as statsmodels' second kind, whose ``tables`` are DataFrames."""
        ours = self.summary(title=title, alpha=alpha)
        result = _Summary2(ours)
        result.add_title(ours.title)
        result.add_df(pd.DataFrame(ours.sections[0].rows), index=False, header=False, align="l")
        columns = (
            self,
            *map(
                np.asarray,
                (self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha)),
            ),
        )
        table = summary2.summary_params(
            columns, xname=self.model.param_names, alpha=alpha, use_t=self.use_t
        )
        result.add_df(table, float_format=float_format)
        for note in ours.notes:
            result.add_text(note)
        return result

    def odds_ratios(self, alpha: float = 0.05) -> Estimates:
        """The exponentiated coefficients of a logit, without its intercept.

        Terms that share a variable with another are marked: their ratio is not that of a change
        in the variable. `contrast` gives that, and gives odds ratios under any link.

        Returns
        -------
        Estimates
        """
        spec, links = self.model.spec, self.model.family.links
        is_logistic = all(link.is_logistic for link in links)
        if (
            not (is_logistic and self.model.family.applies_link_to_index(len(spec.equations)))
            or self.model._no_likelihood
        ):
            raise ValueError(
                "Coefficients are log odds ratios only where the index is the log odds. Use "
                "contrast({'x': 1}, {'x': 0}, measure='odds_ratio'), which serves any model."
            )
        labels, matrix, identity = [], [], np.eye(self.model.nparams)
        for equation, slot, link in zip(
            spec.equations, self.model.coordinates.slots, links, strict=True
        ):
            design = equation.design
            uses = Counter(
                name for p in design.parts for name in {n for f in p.factors for n in f.variables}
            )
            for part in design.parts:
                shares = any(uses[n] > 1 or f.width > 1 for f in part.factors for n in f.variables)
                for column in range(part.start, part.stop) if part.factors else ():
                    # Without an intercept, the levels of a factor stand in for it.
                    if design.kept[column] and not design.constant[design.ranks[column]]:
                        matrix.append(
                            identity[slot.start + design.ranks[column]] / getattr(link, "scale", 1)
                        )
                        labels.append([equation.name, design.all_names[column], "shared" * shares])
        if not labels:
            raise ValueError("The model has no slopes, and so no odds ratios.")
        frame = pd.DataFrame(labels, columns=["outcome", "term", "contrast"])
        rows, sides = np.array(matrix), self._sides(np.array(matrix))
        with np.errstate(invalid="ignore"):
            logs = np.where(sides == 0, rows @ self._uncertainty.params, sides * np.inf)
        notes = [
            self.model._odds_ratio_meaning,
            "Tests are of a ratio of 1; intervals are made on the log scale.",
            *self._limit_notes(),
            *self._uncertainty.notes[1:],
        ]
        if frame["contrast"].any():
            notes.append(
                "shared: the variable has other terms too, so this is not the ratio for a change "
                "in it. For that, use contrast(..., measure='odds_ratio', at='mean')."
            )

        def numbers(alpha: float) -> Array:
            table, positions = (
                self._uncertainty.summarize(logs, rows, LOG, alpha),
                rows.argmax(axis=1),
            )
            if self._profiled:
                table[:, 2], table[:, 3] = (
                    np.asarray(x)[positions] for x in (self.tvalues, self.pvalues)
                )
                table[:, 4:] = np.exp(
                    np.asarray(self.conf_int(alpha))[positions] * rows.max(axis=1)[:, None]
                )
            return table

        return Estimates(
            frame if len(spec.outcomes) > 1 else frame.drop(columns="outcome"),
            numbers,
            "Odds ratios",
            notes,
            statistic=self._uncertainty.statistic,
            null=1.0,
            alpha=alpha,
        )

    def _left_facts(self, yname: str | None) -> list[tuple[str, str]]:
        method = penalties.METHODS[self._penalty["method"]] if self._penalty else self.model._method
        method = "quasi-likelihood" if self._settings.scale else method
        done = "yes" if self.converged else "NO"
        return [
            *self.model._outcome_facts(yname),
            *self.model._facts(),
            ("Method", method),
            ("Covariance", self._covariance_name),
            ("Converged", done),
        ]

    def _right_facts(self) -> list[tuple[str, str]]:
        facts = [("Observations", f"{self.nobs:,}")]
        if self._totals["trials"] != self.nobs:
            facts.append(("Trials", f"{self._totals['trials']:,.0f}"))
        if self._settings.scale:
            facts += [("Dispersion", f"{self.scale:.4f}"), ("Deviance", f"{self.deviance:.2f}")]
        elif self._is_weighted:
            facts.append(("Pseudo-log-lik.", f"{self.llf:.3f}"))
        else:
            facts += [
                ("Log-likelihood", f"{self.llf:.3f}"),
                ("AIC", f"{self.aic:.2f}"),
                ("BIC", f"{self.bic:.2f}"),
            ]
        return [
            *facts,
            ("McFadden R-squared", f"{round(1 - self._loglike / self._null_loglike, 4) + 0:.4f}"),
        ]

    @np.errstate(divide="ignore")
    def _derived_rows(self, alpha: float, show: Any) -> list[list[str]]:
        """Increasing functions of the scalar, such as Kendall's tau, with their intervals."""
        rows = []
        for name, function in self.model._derived().items():
            u, spread = self._estimate.theta[-1], float(np.linalg.norm(self._uncertainty.root[-1]))
            spread = spread if np.isfinite(np.asarray(self.bse)[-1]) else np.nan
            ends = self.model.family.scalars[-1].transform.unbounded(
                np.asarray(self.conf_int(alpha))[-1]
            )
            error = (function(u + 1e-5) - function(u - 1e-5)) / 2e-5 * spread
            low, high = (
                function(np.clip(end, *self.model.family.scalars[-1].edges)) for end in ends
            )
            value = round(float(function(u)), 4 if self._on_boundary[-1] else 15)
            texts = show(error, [value, error, low, high])
            rows.append([name, *texts[:2], "", "", *texts[2:]])
        return rows

    @recorded
    def _summary_tests(self) -> list[dict[str, Any]]:
        use_wald = self._settings.is_sandwich or bool(self._penalty) or self._is_weighted
        tests = []
        if self.df_model and self._is_curved:
            tests.append(self._profiler._overall_lr())
        elif self.df_model:
            tests.append(self._wald(self._no_slopes()) if use_wald else self._overall_lr())
        own: Restriction | None = self.model._own_hypothesis()
        if own is not None:
            tests.append(
                self._wald(own)
                if self._settings.is_sandwich or self._is_weighted or "drift" in self._shape
                else self._lr(own)
            )
        return [
            {key: getattr(test, field) for key, field in TEST_FIELDS.items()}
            for test in tests
            if not np.isnan(test.statistic)
        ]

    def _notes(self) -> list[str]:
        model, notes = self.model, []
        if self._estimate.failure:
            notes.append(self._failure_note)
        else:
            notes += [test.sentence() for test in self._tests]
        if self._estimate.separation:
            notes.append(self._separation_note)
        params: Array = np.asarray(self.params)
        for i in np.flatnonzero(self._on_boundary):
            notes.append(
                f"{model.param_names[i]} = {params[i]:g} is on the boundary of its range, so it "
                "has no standard error."
            )
        notes += self._limit_notes()
        if "blind" in self._covariance:
            notes.append(BLIND_NOTE)
        if self._estimate.details.get("is_multimodal"):
            notes.append("The likelihood has several maxima. This is the highest that was found.")
        if self._shape:
            notes.append(self._shape["note"])
        if self._penalty:
            notes.append(penalties.note(self._penalty))
        if self._is_weighted and not self._settings.is_sandwich:
            notes.append("Nonrobust errors are not valid under sampling weights.")
        return notes + model._notes() + model._data_notes()


class _Summary2(summary2.Summary):
    """statsmodels' tables, rendered by code that escapes users' text."""

    def __init__(self, ours: Summary) -> None:
        super().__init__()
        self.as_html, self.as_latex = ours.as_html, ours.as_latex

    def _repr_latex_(self) -> None:
        return None
