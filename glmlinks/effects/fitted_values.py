"""What a fit predicts: its predictor, its probabilities beside the outcomes, and new outcomes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from glmlinks.data.sample import Sample
from glmlinks.effects.absorbed import AbsorbedShifts
from glmlinks.effects.bounded import BoundedPredictor
from glmlinks.effects.evaluator import Evaluator
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.quantities import Risks, by_row
from glmlinks.effects.scenarios import Rows
from glmlinks.fitting.fit import Fit
from glmlinks.inference.classification import Scored
from glmlinks.numerics import Array


@runtime_checkable
class HasPredictor(Protocol):
    """A family whose predictions need more than its probabilities."""

    def predictor(self, plain: Predictor, fit: Fit, which: Any, given: Any) -> Predictor:
        """What serves in place of the `plain` one, for the ``which`` and ``given`` of a report."""


def predictor_of(fit: Fit, which: Any = "mean", given: Any = None) -> Predictor:
    """The fit as predictions and effects see it."""
    spec, family = fit.problem.spec, fit.problem.family
    if family.no_probabilities:
        raise ValueError(family.no_probabilities)
    count = len(spec.equations)
    plain = Predictor(spec, family, fit.parameters.slots[:count], fit.cones or (None,) * count)
    if any(link.is_bounded for link in family.links):
        return BoundedPredictor(spec, family, plain.slots, plain.separation)
    if fit.absorbed is not None:
        plain = replace(plain, separation=(fit.absorbed.cone,), absorbed=AbsorbedShifts(fit))
    return family.predictor(plain, fit, which, given) if isinstance(family, HasPredictor) else plain


def scored(fit: Fit, sample: Sample) -> list[Scored]:
    """Each observed outcome of a sample beside its predictions."""
    family, predictor, scores = fit.problem.family, predictor_of(fit), []
    frequency, sampling = (1.0 if w is None else w for w in (sample.frequency, sample.sampling))
    for j, (name, which, given) in enumerate(family.observed_events(fit.problem.spec)):
        (target,) = predictor.targets(which, given)
        raw = Risks([replace(target, is_log=False)])
        (values,) = by_row(predictor, Rows(sample, {}), raw, fit.unbounded, 0, lambda v, *_: v)
        values = np.clip(values, 0, 1) if target.is_bounded else values  # held-out rows are scored
        chances = (np.exp(values), -np.expm1(values)) if target.is_log else (values, 1 - values)
        inflation = family.variance_inflation(sample.trials(j), fit.scalars)
        counts = sample.successes[j], sample.failures[j]
        scores.append(Scored(name, *counts, *chances, frequency, sampling, inflation))
    return scores


@np.errstate(all="ignore")
def simulated(fit: Fit, rng: np.random.Generator) -> tuple[dict[str, Array], pd.Index]:
    """New outcomes as they would be observed, and the labels of their rows."""
    sample, index = fit.problem.dataset.sample, fit.problem.dataset.index
    if sample.frequency is not None:
        rows = np.repeat(np.arange(sample.size), sample.frequency.astype(int))
        sample, index = replace(sample.take(rows), frequency=None), index[rows]
    predictor = predictor_of(fit)
    indices = Evaluator(predictor, fit.unbounded).indices(Rows(sample, {}), 0)
    drawn = fit.problem.family.as_observed(predictor.simulate(indices, rng), fit.problem.spec)
    return {name: v if np.isnan(v).any() else v.astype(int) for name, v in drawn.items()}, index
