"""Repeated train and test splits, which all links share."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmlinks.data.sample import Sample
from glmlinks.fitting import separation
from glmlinks.fitting.family import SingleIndex
from glmlinks.fitting.maxima import Starts
from glmlinks.fitting.problem import Kernel
from glmlinks.fitting.search import Controls
from glmlinks.links import Logit
from glmlinks.models.base import Model
from glmlinks.models.beta_binomial import BetaBinomialModel
from glmlinks.models.estimation import carried_over
from glmlinks.models.results import Results
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.newton import Maxima, maximize_many
from glmlinks.numerics.parallel import parallel_map, row_slices
from glmlinks.numerics.progress import progress_bar

#: What is measured for each split and link, in this order.
MEASURES = ("test_error", "log_loss", "aic", "bic", "penalized", "failed")
#: A normal prior with a standard deviation of 10 logits for each slope, over its column's spread.
WEAK_PENALTY = {"method": "ridge", "alpha": 0.01, "scaled": True}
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
    def of(cls, model: Model, test_size: float) -> Population:
        """Counts of independent trials become rows of single ones."""
        sample = model.dataset.sample
        label = next((name for name in ("cluster", "groups") if name in sample.labels), None)
        if label:
            counts = np.ones(len(sample.labels[label].categories))
        else:
            counts = np.ones(sample.size) if sample.frequency is None else sample.frequency
            if sample.has_counts and not isinstance(model, BetaBinomialModel):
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
        part = self.sample.take(np.flatnonzero(counts[self.sample.labels[self.label].codes]))
        labels = {name: values.remove_unused_categories() for name, values in part.labels.items()}
        return replace(part, labels=labels)


def run(
    fits: Mapping[str, Results],
    population: Population,
    splits: int,
    seed: Any,
    progress: bool,
    penalty: dict[str, Any],
) -> Array:
    """`MEASURES` for each split and link, with the user's `penalty` if there is one."""
    models = {name: fit.model for name, fit in fits.items()}
    entropy = np.random.default_rng(seed).integers(2**63)
    seeds, first = np.random.SeedSequence(int(entropy)).spawn(splits), next(iter(models.values()))
    cells = population.sample.size * first.nparams
    is_plain = type(first.family) is SingleIndex and not (penalty or population.label)
    can_stack = is_plain and cells <= _MOST_CELLS_TO_STACK
    for model in models.values():
        model._typical  # noqa: B018  (learned from all rows, so that it is the same in every split)

    searches = [_Search.of(fit) if can_stack else None for fit in fits.values()]

    def batch(rows: slice) -> Array:
        tests = np.array([population.draw(seed) for seed in seeds[rows]])
        found = np.full((len(tests), len(models), len(MEASURES)), np.nan)
        if can_stack:
            rng = np.random.default_rng([entropy, rows.start])
            found = _stacked(list(models.values()), searches, population, tests, rng)
        for measures, test in zip(found, tests, strict=True):
            if (open_links := np.isnan(measures[:, 0])).any():
                chosen = [
                    model
                    for model, is_open in zip(models.values(), open_links, strict=True)
                    if is_open
                ]
                measures[open_links] = _one_split(chosen, population, test, penalty)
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


def _one_split(
    models: list[Model], population: Population, counts: Array, penalty: dict[str, Any]
) -> list[list[float]]:
    train, test = population.part(population.counts - counts), population.part(counts)
    dataset = replace(models[0].dataset, rows=train)
    base, rows = models[0].clone(dataset), []
    needs_penalty = not penalty and (_lacks_a_column(base) or any(p.cone for p in base._pilots))
    for model in models:
        fitted, controls = base.clone(**model.options), Controls(tol=1e-5)
        fitted._typical = model._typical
        estimate = fitted._estimate(controls, WEAK_PENALTY if needs_penalty else penalty)
        likelihood = fitted._as_fitted(estimate)._likelihood()
        confusion = sum(scored.confusion(CUTOFF) for scored in fitted._score(estimate, test))
        rows.append(
            [
                1 - np.trace(confusion) / np.sum(confusion),
                -replace(likelihood, sample=test)(estimate.theta, 0).value / test.totals.trials,
                *_criteria(likelihood(estimate.theta, 0).value, model.nparams, train.totals.trials),
                needs_penalty,
                bool(estimate.failure),
            ]
        )
    return rows


def _lacks_a_column(model: Model) -> bool:
    def gram(basis: Array, block: Sample) -> Array:
        matrix = block.designs[0][block.trials() > 0] @ basis
        return matrix.T @ matrix

    return any(
        linalg.condition_number(sample.sum(functools.partial(gram, equation.design.basis))) > 1e12
        for sample, equation in zip(model._equation_samples, model.spec.equations, strict=False)
    )


@dataclass(frozen=True, eq=False)
class _Search:
    """The search for other maxima in every training set at once, guided by the fit to all rows."""

    starts: Starts
    known: list[Array]
    is_multimodal: bool

    @classmethod
    def of(cls, fit: Results) -> _Search | None:
        """None for a link under which there is one maximum."""
        if fit.model.family.is_concave:
            return None
        estimate, landscape = fit._estimate, fit.model._landscape(fit._likelihood, {})
        starts = Starts.of(landscape, estimate.theta, estimate.hessian)
        known = [estimate.theta, *(point for point, _ in estimate.rivals)]
        return cls(starts, known, "is_multimodal" in estimate.details)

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
    models: list[Model],
    searches: list[_Search | None],
    population: Population,
    tests: Array,
    rng: np.random.Generator,
) -> Array:
    """Fit all splits at once, as rows of weights. What is not clearly right is left NaN."""
    sample, (design,) = (
        population.sample,
        (equation.design for equation in models[0].spec.equations),
    )
    trains = (population.counts - tests) * 1.0
    coordinates, trials = models[0].coordinates, trains[0].sum()

    def objective(kernel: Kernel, weights: Array) -> Any:
        return lambda thetas, which: kernel.evaluate(
            replace(sample, frequency=weights[which]), thetas, 2
        )

    start = np.tile(separation.centred_start(sample, design, Logit()), (len(tests), 1))
    logit = maximize_many(objective(Kernel(SingleIndex(Logit()), coordinates), trains), start)
    # The proof of overlap, as for any fit.
    moves = np.abs(logit.step @ (sample.designs[0] @ design.basis).T).max(axis=1)
    is_clear = logit.converged & (moves < 0.5)
    found = np.full((len(tests), len(models), len(MEASURES)), np.nan)
    for model, search, measures in zip(models, searches, found.transpose(1, 0, 2), strict=True):
        (link,), kernel = model.family.links, Kernel(model.family, coordinates)
        starts = carried_over(logit.point[is_clear], sample, design, link)
        fits = maximize_many(objective(kernel, trains[is_clear]), starts)
        if search is not None:
            search.improve(fits, functools.partial(objective, kernel), trains[is_clear], rng)
        rows, thetas = np.flatnonzero(is_clear)[fits.converged], fits.point[fits.converged]
        index = coordinates.jets(sample, thetas, 0)[1][0].value
        wrong = (index > link(CUTOFF)) != (sample.successes[0] > 0)
        losses = np.where(tests[rows] > 0, -kernel.units(sample, thetas), 0.0)
        held_out = [np.sum(tests[rows] * x, axis=1) / population.held_out for x in (wrong, losses)]
        criteria = _criteria(fits.value[fits.converged], model.nparams, trials)
        measures[rows] = np.column_stack([*held_out, *criteria, np.zeros((len(rows), 2))])
    return found
