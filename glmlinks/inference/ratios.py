"""Exponentiated coefficients: odds, risk and hazard ratios."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.messages import suggestion
from glmlinks.fitting.problem import Problem
from glmlinks.inference import limits
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.fitted import Inference
from glmlinks.inference.legend import Facts, Legend
from glmlinks.inference.uncertainty import LOG, Uncertainty
from glmlinks.numerics import Array

#: Each kind of ratio: what its index is, which links have that, and the nearest `contrast`.
_KINDS = {
    "odds": ("log odds", lambda link: link.is_logistic, "odds_ratio"),
    "risk": ("log risk, with link='log'", lambda link: link.name == "log", "ratio"),
    "hazard": ("log hazard, with link='cloglog'", lambda link: link.name == "cloglog", "ratio"),
}


@dataclass(frozen=True, eq=False)
class Ratios:
    """The rows of a table of ratios: each is ``exp(factor * coefficient)``."""

    title: str
    labels: pd.DataFrame
    positions: list[int]
    factors: Array
    notes: list[str]
    legend: Legend

    @classmethod
    def of(cls, problem: Problem, kind: str, per: Mapping[str, Any] | None, facts: Facts) -> Ratios:
        """All slopes of a model, for one of the `_KINDS`."""
        spec, family, (index, suits, measure) = problem.spec, problem.family, _KINDS[kind]
        is_suited = family.links and all(map(suits, family.links))
        if not (is_suited and family.applies_link_to_index(len(spec.equations))):
            raise ValueError(
                f"Coefficients are log {kind} ratios only where the index is the {index}. Use "
                f"contrast({{'x': 1}}, {{'x': 0}}, measure={measure!r}), which serves any model."
            )
        legend, per = Legend.of_parameters(problem, facts), _checked(per or {}, problem)
        labels, positions, factors, rows = [], [], [], []
        for equation, slot, link in zip(
            spec.equations, problem.parameters.slots, family.links, strict=True
        ):
            design, own = equation.design, legend.rows[slot]
            uses = Counter(
                name for v in {r.term: r.variables for r in own}.values() for name in {*v}
            )
            for j, (name, row) in enumerate(zip(design.names, own, strict=True)):
                # Without an intercept, the levels of a factor stand in for it.
                if not row.variables or design.constant[j]:
                    continue
                marks = [f"per {per[name]:g}"] if name in per else []
                rows.append(row._replace(label=", ".join([row.label, *marks])))
                if row.is_basis or any(uses[variable] > 1 for variable in row.variables):
                    marks.append("shared")
                labels.append([equation.name, name, ", ".join(marks)])
                positions.append(slot.start + j)
                factors.append(per.get(name, 1) / getattr(link, "scale", 1))
        if not labels:
            raise ValueError(f"The model has no slopes, and so no {kind} ratios.")
        frame = pd.DataFrame(labels, columns=["outcome", "term", "contrast"])
        notes = [family.odds_ratio_meaning]
        if frame["contrast"].str.contains("shared").any():
            notes.append(
                "shared: the variable has other terms too, so this is not the ratio for a change "
                f"in it. For that, use contrast(..., measure={measure!r}, at='mean')."
            )
        frame = frame if len(spec.outcomes) > 1 else frame.drop(columns="outcome")
        title, legend = f"{kind.capitalize()} ratios", legend._replace(rows=rows)
        return cls(title, frame, positions, np.array(factors), notes, legend)

    def of_fit(self, inference: Inference, alpha: float, method: str | None) -> Estimates:
        """With the limits of a `method` of ``conf_int``."""
        positions, factors = self.positions, self.factors

        @np.errstate(over="ignore")
        def numbers(alpha: float) -> Array:
            ends = limits.intervals(inference, alpha, method, positions)
            logs = np.array([inference.fit.params[positions], *ends.T]) * factors
            (values, low, high), errors = np.exp(logs), inference.standard_errors()[positions]
            z, p = limits.statistics(inference, method, positions)
            return np.column_stack([values, values * errors * factors, z, p, low, high])

        def spread() -> Uncertainty:
            if inference.percentiles is not None:
                return self._over_draws(inference.percentiles)
            return inference.delta.of(factors, np.eye(inference.fit.parameters.size)[positions])

        notes = ["Tests are of a ratio of 1; intervals are made on the log scale."]
        if method == "profile":
            notes = ["Tests are of a ratio of 1. They and the limits are the profile likelihood's."]
        notes += inference.percentiles.notes if inference.percentiles else []
        notes += ([] if method else limits.notes(inference)) + inference.delta.notes[1:]
        return self._table(numbers, spread, notes, inference.delta, alpha)

    def of_draws(self, draws: Uncertainty, alpha: float) -> Estimates:
        """From a posterior."""
        logs = draws.params[:, self.positions] * self.factors
        return self._table(
            lambda alpha: draws.summarize(logs, None, LOG, alpha),
            lambda: self._over_draws(draws),
            draws.notes,
            draws,
            alpha,
        )

    def _over_draws(self, draws: Uncertainty) -> Uncertainty:
        return draws.of(np.exp(draws.params[:, self.positions] * self.factors), None)

    def _table(
        self, numbers: Any, spread: Any, notes: list[str], source: Uncertainty, alpha: float
    ) -> Estimates:
        return Estimates(
            self.labels,
            numbers,
            spread,
            self.title,
            [self.notes[0], *notes, *self.notes[1:]],
            legend=self.legend,
            statistic=source.statistic,
            null=1.0,
            alpha=alpha,
            complete_df=source.complete_df,
        )


def _checked(per: Mapping[str, Any], problem: Problem) -> Mapping[str, Any]:
    parts = (part for eq in problem.spec.equations for part in eq.design.estimated_parts)
    numeric = [p.term for p in parts if p.factors and all(f.levels is None for f in p.factors)]
    if not isinstance(per, Mapping):
        raise ValueError(f"per must be a dict such as {{'age': 10}}, not {per!r}.")
    for name, units in per.items():
        if name not in numeric or not any(name in eq.design.names for eq in problem.spec.equations):
            raise ValueError(
                f"per names {name!r}, which is no numeric term of one column. For a change in any "
                f"variable, use contrast(). {suggestion(name, numeric) if numeric else ''}"
            )
        if not (isinstance(units, int | float | np.number) and 0 < units < np.inf):
            raise ValueError(f"per[{name!r}] must be a positive number, not {units!r}.")
    return per
