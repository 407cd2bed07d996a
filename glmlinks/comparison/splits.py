"""Repeated train and test splits, which all links share."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample
from glmlinks.effects.fitted_values import scored
from glmlinks.fitting import separation
from glmlinks.fitting.constrained import bounds_of
from glmlinks.fitting.estimators import Ridge
from glmlinks.fitting.family import SingleIndex
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.maxima import Starts
from glmlinks.fitting.problem import Kernel, Problem
from glmlinks.fitting.search import Controls
from glmlinks.fitting.standardized import Standardized
from glmlinks.fitting.starts import carried_over
from glmlinks.inference.covariance import Covariance
from glmlinks.links import Logit
from glmlinks.models.base import Model
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.newton import Maxima, maximize_many
from glmlinks.numerics.parallel import parallel_map, row_slices
from glmlinks.numerics.progress import progress_bar

#: What is measured for each split and link, in this order.
MEASURES = ("test_error", "log_loss", "aic", "bic", "penalized", "failed")
#: A normal prior with a standard deviation of 10 logits for each slope, over its column's spread.
_WEAK_RIDGE = 0.01
#: A probability that is one half but for the error of its fit predicts a failure, under any link.
CUTOFF = 0.5 + 1e-6
_MOST_CELLS_TO_STACK = 30_000
_PROBES = 4


@dataclass(frozen=True, eq=False)
class Population:
    """What is split: rows that stand for `counts` individuals, or the levels of a `label`."""

    sample: Sample
    counts: Array
    held_out: int
    label: str | None

    @classmethod
    def of(
        cls, model: Model, test_size: float, covariance: Covariance = Covariance()
    ) -> Population:
        """Counts of independent trials become rows of single ones."""
        if model.family.no_sandwich:
            raise ValueError(model.family.no_sandwich)
        if len(covariance.ways) > 1:
            raise ValueError("No split keeps clusters of several ways apart. Cluster one way.")
        sample = covariance.labelled(model.dataset).sample
        label = sample.dependence_label
        if label:
            counts = np.ones(len(sample.labels[label].categories))
        else:
            counts = np.ones(sample.size) if sample.frequency is None else sample.frequency
            if sample.has_counts and not model.family.has_dependent_trials:
                cells = np.concatenate([sample.successes[0] * counts, sample.failures[0] * counts])
                kept = np.flatnonzero(cells)
                won, counts = (kept < sample.size) * 1.0, cells[kept]
                sample = replace(
                    sample.take(kept % sample.size),
                    successes=(won,),
                    failures=(1 - won,),
                    is_binary=True,
                )
        held_out = round(test_size * counts.sum())
        if not 0 < held_out < counts.sum():
            raise ValueError(f"test_size={test_size:g} leaves the test or the training set empty.")
        return cls(sample, counts.astype(np.int64), held_out, label)

    def draw(self, seed: np.random.SeedSequence) -> Array:
        """How many of each row's individuals, or of each group, are held out."""
        method: Any = "count" if self.counts.sum() < 4 * len(self.counts) else "marginals"
        return np.random.default_rng(seed).multivariate_hypergeometric(
            self.counts, self.held_out, method=method
        )

    def part(self, counts: Array) -> Sample:
        """The sample of so many of each."""
        if self.label is None:
            rows = np.flatnonzero(counts)
            return replace(self.sample.take(rows), frequency=counts[rows] * 1.0)
        return self.sample.subset(np.flatnonzero(counts[self.sample.labels[self.label].codes]))


def run(
    fits: Sequence[Fit], population: Population, splits: int, seed: Any, progress: bool
) -> Array:
    """`MEASURES` for each split and link, given each link's fit to all rows."""
    entropy, first = int(np.random.default_rng(seed).integers(2**63)), fits[0]
    seeds = np.random.SeedSequence(entropy).spawn(splits)
    is_plain = first.problem.family.is_binomial and not (
        first.estimator.is_penalised or population.label
    )
    can_stack = (
        is_plain
        and all(fit.problem.can_stack for fit in fits)
        and population.sample.size * len(first.theta) <= _MOST_CELLS_TO_STACK
    )
    searches = [_Search.of(fit) if can_stack else None for fit in fits]

    def batch(rows: slice) -> Array:
        tests = np.array([population.draw(seed) for seed in seeds[rows]])
        found = np.full((len(tests), len(fits), len(MEASURES)), np.nan)
        if can_stack:
            _stacked(
                found,
                fits,
                searches,
                population,
                tests,
                np.random.default_rng([entropy, rows.start]),
            )
        for measures, test in zip(found, tests, strict=True):
            if len(remaining := np.flatnonzero(np.isnan(measures[:, 0]))):
                measures[remaining] = _one_split(
                    [fits[i] for i in remaining.tolist()], population, test
                )
        # A fit that did not converge has no test error, and the links are compared split by split.
        found[found[:, :, -1].any(axis=1), :, :4] = np.nan
        return found

    size = 2**15 // population.sample.size + 1 if can_stack else 1
    results = []
    with progress_bar("Splits", "splits", splits, progress) as bar:
        for found in parallel_map(batch, row_slices(splits, size)):
            results.append(found)
            bar.update(len(found))
    return np.concatenate(results)


def _criteria(loglike: Any, params: int, trials: float) -> tuple[Any, Any]:
    return -2 * loglike + 2 * params, -2 * loglike + np.log(trials) * params


def _one_split(fits: list[Fit], population: Population, counts: Array) -> list[list[float]]:
    train, test = population.part(population.counts - counts), population.part(counts)
    dataset, rows = replace(fits[0].problem.dataset, rows=train), []
    needs_ridge = not fits[0].estimator.is_penalised and (
        _lacks_a_column(dataset)
        or bool(separation.cones(replace(fits[0].problem, dataset=dataset)))
    )
    for whole in fits:
        estimator = whole.estimator
        if needs_ridge:
            # In the units of all rows, so that it is the same in every split.
            estimator = Ridge(_WEAK_RIDGE, Standardized.of(whole.problem, by_bulk=True))
        fit = estimator.fit(
            Problem(dataset, whole.problem.family, whole.parameters), Controls(tol=1e-5)
        )
        scores = scored(fit, test)
        confusion = sum(own.confusion(CUTOFF) for own in scores)
        error = 1 - np.trace(confusion) / np.sum(confusion)
        loss = -fit.problem.over(test)(fit.theta, 0).value / test.totals.trials
        if np.isnan(loss) and bounds_of(fit.problem):  # a held-out row counts as at its bound
            loss = scores[0].log_loss
        criteria = _criteria(fit.problem(fit.theta, 0).value, len(fit.theta), train.totals.trials)
        rows.append([error, loss, *criteria, needs_ridge, not fit.converged])
    return rows


def _lacks_a_column(dataset: Dataset) -> bool:
    def gram(basis: Array, block: Sample) -> Array:
        return linalg.gram(block.designs[0][block.trials() > 0] @ basis)

    return any(
        linalg.condition_number(sample.sum(functools.partial(gram, design.basis))) > 1e12
        for sample, design in separation.equations(dataset)
    )


@dataclass(frozen=True, eq=False)
class _Search:
    """The search for other maxima in every training set at once, guided by the fit to all rows."""

    starts: Starts
    known: list[Array]
    is_multimodal: bool

    @classmethod
    def of(cls, fit: Fit) -> _Search | None:
        """None for a link under which there is one maximum."""
        if fit.problem.family.is_concave:
            return None
        starts = Starts.of(fit.estimator.landscape(fit.problem), fit.theta, fit.hessian)
        known = [fit.theta, *(point for point, _ in fit.rivals or ())]
        return cls(starts, known, fit.rivals is not None)

    def improve(
        self, fits: Maxima, objective: Any, weights: Array, rng: np.random.Generator
    ) -> None:
        """Probe each training set from a few starts, and from many if it has several maxima."""
        is_rugged = np.full(len(weights), self.is_multimodal)
        for attempt in range(self.starts.landscape.patience(is_multimodal=True) // 2):
            sets = np.arange(len(weights)) if attempt < _PROBES else np.flatnonzero(is_rugged)
            if not len(sets):
                break
            starts = self.starts.draw(self.known, len(sets), rng)
            if attempt == 0:
                starts[:] = self.starts.origin
            ends = maximize_many(objective(weights[sets]), starts, 60)
            gains = ends.value - fits.value[sets]
            is_rugged[sets] |= ends.converged & (np.abs(gains) > 1e-3)
            for ours, theirs in zip(fits, ends, strict=True):
                ours[sets[gains > 1e-3]] = theirs[gains > 1e-3]


def _stacked(
    found: Array,
    wholes: Sequence[Fit],
    searches: list[_Search | None],
    population: Population,
    tests: Array,
    rng: np.random.Generator,
) -> None:
    """Fit all splits at once, as rows of weights. What is not clearly right is left as `found`."""
    sample, parameters = population.sample, wholes[0].parameters
    design, trains = wholes[0].problem.spec.equations[0].design, (population.counts - tests) * 1.0

    def objective(kernel: Kernel, weights: Array) -> Any:
        return lambda thetas, which: kernel.evaluate(
            replace(sample, frequency=weights[which]), thetas, 2
        )

    start = np.tile(separation.intercept_alone(sample, design, Logit()), (len(tests), 1))
    logit = maximize_many(objective(Kernel(SingleIndex(Logit()), parameters), trains), start)
    is_clear = logit.converged & separation.proves_overlap(sample, design, logit)
    for whole, search, measures in zip(wholes, searches, found.transpose(1, 0, 2), strict=True):
        (link,), kernel = whole.problem.family.links, whole.problem.kernel
        starts = carried_over(logit.point[is_clear], sample, design, link)
        fits = maximize_many(objective(kernel, trains[is_clear]), starts)
        if search is not None:
            search.improve(fits, functools.partial(objective, kernel), trains[is_clear], rng)
        rows, thetas = np.flatnonzero(is_clear)[fits.converged], fits.point[fits.converged]
        index = parameters.jets(sample, thetas, 0)[1][0].value
        wrong = (index > link(CUTOFF)) != (sample.successes[0] > 0)
        losses = np.where(tests[rows] > 0, -kernel.units(sample, thetas), 0.0)
        held_out = [np.sum(tests[rows] * x, axis=1) / population.held_out for x in (wrong, losses)]
        criteria = _criteria(fits.value[fits.converged], parameters.size, trains[0].sum())
        measures[rows] = np.column_stack([*held_out, *criteria, np.zeros((len(rows), 2))])
