"""What a model tells its reports: its predictor, its outcomes, and the words of its summary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.preparation import aliased_columns
from glmlinks.data.reading.records import describe_dropped
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects.predictor import Evaluator, Predictor
from glmlinks.effects.quantities import Risks, by_row
from glmlinks.effects.scenarios import Rows
from glmlinks.fitting.family import Family
from glmlinks.fitting.problem import Coordinates
from glmlinks.fitting.search import Estimate
from glmlinks.inference.classification import Scored
from glmlinks.inference.hypotheses import Restriction
from glmlinks.numerics import Array


class Description:
    """The defaults suit a model whose outcomes are all observed. A model overrides what differs."""

    dataset: Dataset
    spec: Specification
    family: Family
    coordinates: Coordinates
    param_names: list[str]
    nparams: int
    k_extra: int

    title: str
    _predictor_class: type[Predictor] = Predictor
    _method = "maximum likelihood"
    _scalar_heading = "other parameters"
    _odds_ratio_meaning = "Each ratio holds the other terms constant."

    def _predictor(self, estimate: Estimate, which: Any, given: Any) -> Predictor:
        cones = estimate.separation or (None,) * len(self.spec.equations)
        return self._predictor_class(self.spec, self.family, self.coordinates.slots, cones)

    def _scored(self) -> list[tuple[str, Any, Any]]:
        """For each observed outcome: its name, and the ``which`` and ``given`` that predict it."""
        outcomes = self.spec.outcomes
        return [(outcome.name, {outcome.name: outcome.success}, None) for outcome in outcomes]

    def _own_hypothesis(self) -> Restriction | None:
        """The simpler model that a summary tests: by default, every scalar at its null."""
        scalars, first = self.family.scalars, self.coordinates.coefficients
        if not scalars:
            return None
        one, null = scalars[0], np.array([scalar.null for scalar in scalars])
        name = one.name if len(scalars) == 1 else "every " + one.name.partition("(")[0]
        name += f" = {round(float(one.reported(one.null)), 9) + 0:g} ({one.null_meaning})"
        return Restriction(name, np.eye(self.nparams)[first:], null, one.null in one.edges)

    def _simulate(
        self, estimate: Estimate, sample: Sample, rng: np.random.Generator
    ) -> dict[str, Array]:
        """New outcomes for the rows of a sample."""
        predictor = self._predictor(estimate, "mean", None)
        evaluator = Evaluator(predictor, self.coordinates.basis @ estimate.theta)
        drawn = predictor.simulate(evaluator.indices(Rows(sample, {}), 0), rng)
        return dict(zip(self.spec.outcome_names, drawn, strict=True))

    def _derived(self) -> dict[str, Callable[[float], float]]:
        """Increasing functions of the last scalar, on its unbounded scale, that a summary shows."""
        return {}

    def _notes(self) -> list[str]:
        """What a summary should add about the model."""
        return []

    def _extends(self, other: Any) -> bool:
        """Whether this model's dependence nests that of another."""
        return type(other) is type(self)

    def _facts(self) -> list[tuple[str, str]]:
        """What a summary says of the model."""
        return [("Link", self._link_name)]

    @property
    def _link_name(self) -> str:
        return ", ".join(dict.fromkeys(link.name for link in self.family.links))

    def _score(self, estimate: Estimate, sample: Sample) -> list[Scored]:
        """Each observed outcome of a sample beside its predictions."""
        predictor, params = (
            self._predictor(estimate, "mean", None),
            self.coordinates.basis @ estimate.theta,
        )
        scalars, scores = params[self.coordinates.coefficients :], []
        for j, (name, which, given) in enumerate(self._scored()):
            (target,) = predictor.targets(which, given)
            raw = Risks([replace(target, is_log=False)])
            (values,) = by_row(
                predictor, Rows(sample, {}), raw, params, 0, lambda values, *_: values
            )
            chance, rest = (
                (np.exp(values), -np.expm1(values)) if target.is_log else (values, 1 - values)
            )
            frequency, sampling = (
                1.0 if w is None else w for w in (sample.frequency, sample.sampling)
            )
            inflation = self.family.variance_inflation(sample.trials(j), scalars)
            scores.append(
                Scored(
                    name,
                    sample.successes[j],
                    sample.failures[j],
                    chance,
                    rest,
                    frequency,
                    sampling,
                    inflation,
                )
            )
        return scores

    def _outcome_facts(self, name: str | None = None) -> list[tuple[str, str]]:
        events = [
            outcome.event if outcome.form == "binary" else outcome.name
            for outcome in self.spec.outcomes
        ]
        if name is not None or len(events) == 1:
            return [("Outcome", name or events[0])]
        return [(f"Outcome {j + 1}", event) for j, event in enumerate(events)]

    def _table_rows(
        self, cells: list[list[str]], names: Sequence[str] | None = None
    ) -> list[list[str]]:
        """Each parameter's cells with its name, under a heading for each of several equations."""
        rows, equations = [], self.spec.equations
        for equation, slot in zip(equations, self.coordinates.slots, strict=True):
            own = equation.design.names if names is None else names[slot]
            rows += [[equation.name]] * (len(equations) > 1)
            rows += [[name, *row] for name, row in zip(own, cells[slot], strict=True)]
        first = self.coordinates.coefficients
        rows += [[self._scalar_heading]] * bool(self.k_extra)
        return rows + [
            [n, *row]
            for n, row in zip((names or self.param_names)[first:], cells[first:], strict=True)
        ]

    def _data_notes(self) -> list[str]:
        """The rows and columns that were left out."""
        notes = []
        if self.dataset.dropped:
            notes.append(f"Rows left out: {describe_dropped(self.dataset.dropped)}.")
        if aliased := aliased_columns(self.spec):
            notes.append(f"Left out as constant or collinear: {', '.join(aliased)}.")
        return notes

    def _indices(self, estimate: Estimate, sample: Sample) -> Array:
        """Each outcome's index in each row, with its limit where it is infinite."""
        predictor, params = (
            self._predictor(estimate, "linear", None),
            self.coordinates.basis @ estimate.theta,
        )
        risks = Risks(predictor.targets("linear", None))
        return by_row(predictor, Rows(sample, {}), risks, params, 0, lambda values, *_: values).T
