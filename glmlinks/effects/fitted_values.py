"""What a fit predicts: its predictor, its probabilities beside the outcomes, and new outcomes."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from glmlinks.data.dataset import Dataset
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
        shifts = AbsorbedShifts(fit).portable(with_errors=False)
        plain = replace(plain, separation=(fit.absorbed.cone,), absorbed=shifts)
    return family.predictor(plain, fit, which, given) if isinstance(family, HasPredictor) else plain


def scored(fit: Fit, sample: Sample, draws: Array | None = None) -> list[Scored]:
    """Each observed outcome of a sample beside its predictions, or their means over `draws`."""
    return scorer(fit, draws)(sample)


def scorer(fit: Fit, draws: Array | None = None) -> Callable[[Sample], list[Scored]]:
    """`scored` as a function of the sample alone, which can travel to any block of rows."""
    params = fit.unbounded if draws is None else draws
    return functools.partial(_scored, predictor_of(fit), params, fit.scalars)


def _scored(predictor: Predictor, params: Array, scalars: Any, sample: Sample) -> list[Scored]:
    family, scores = predictor.family, []
    frequency, sampling = (1.0 if w is None else w for w in (sample.frequency, sample.sampling))
    for j, (name, which, given) in enumerate(family.observed_events(predictor.spec)):
        (target,) = predictor.targets(which, given)
        raw = Risks([replace(target, is_log=False)])
        mean = functools.partial(_mean_of_draws, target.is_log)
        (values,) = by_row(predictor, Rows(sample, {}), raw, params, 0, mean)
        values = np.clip(values, 0, 1) if target.is_bounded else values  # held-out rows are scored
        chances = (np.exp(values), -np.expm1(values)) if target.is_log else (values, 1 - values)
        inflation = family.variance_inflation(sample.trials(j), scalars)
        counts = sample.successes[j], sample.failures[j]
        scores.append(Scored(name, *counts, *chances, frequency, sampling, inflation))
    return scores


def _mean_of_draws(is_log: bool, values: Array, *unused: Any) -> Array:
    if values.ndim == 1:
        return values
    return np.log(np.exp(values).mean(axis=0)) if is_log else values.mean(axis=0)


@np.errstate(all="ignore")
def simulated(
    fit: Fit, draws: Iterable[Array], rng: np.random.Generator
) -> tuple[dict[str, Array], pd.Index]:
    """New outcomes as they would be observed, for each draw; and the labels of their rows."""
    sample, index = one_row_each(fit.problem.dataset)
    predictor, rows, found = predictor_of(fit), Rows(sample, {}), []
    for params in draws:
        drawn = predictor.simulate(Evaluator(predictor, params).indices(rows, 0), rng)
        found.append(fit.problem.family.as_observed(drawn, fit.problem.spec))
    stacks = {name: np.array([own[name] for own in found]) for name in found[0]}
    return {name: v if np.isnan(v).any() else v.astype(int) for name, v in stacks.items()}, index


def one_row_each(dataset: Dataset) -> tuple[Sample, pd.Index]:
    """The sample and its labels, with each row as often as its frequency."""
    sample, index = dataset.sample, dataset.index
    if sample.frequency is None:
        return sample, index
    rows = np.repeat(np.arange(sample.size), sample.frequency.astype(int))
    return replace(sample.take(rows), frequency=None), index[rows]
