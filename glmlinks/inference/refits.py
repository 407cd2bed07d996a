"""A fit repeated under other weights, as the bootstrap and a survey's replicates need it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmlinks.data.sample import Sample
from glmlinks.fitting.absorbed.problem import problem_of
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.search import Controls
from glmlinks.fitting.separation import SeparationError
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import square_root
from glmlinks.numerics.newton import maximize_many
from glmlinks.numerics.parallel import parallel_map, row_slices
from glmlinks.numerics.progress import progress_bar

#: A sample's sampling weights in the replicate with this number.
Weights = Callable[[int, Sample], Array]

_CONVERGED, _SEPARATED, _FAILED = range(3)
_STACKED_CELLS = 2**16


class Refits(NamedTuple):
    """Theta in the replicates that have an estimate, and how many have none."""

    thetas: Array
    separated: int
    failed: int


def refit_all(fit: Fit, sample: Sample, weights: Weights, count: int, progress: bool) -> Refits:
    """Climb from the fit in each of `count` replicates of its `sample`."""
    can_stack = _can_stack(fit, sample)
    thetas, states = np.zeros((count, len(fit.theta))), np.full(count, _FAILED)

    if can_stack:
        pulls = fit.problem.kernel.scores(sample, fit.theta, sample.frequency) @ fit.inverse

    def batch(numbers: slice) -> int:
        own = range(count)[numbers]
        if can_stack:
            thetas[numbers], is_clear = _stacked(
                fit, sample, pulls, [weights(i, sample) for i in own]
            )
            states[numbers][is_clear] = _CONVERGED
        for i in own:
            if states[i] != _CONVERGED:
                thetas[i], states[i] = _alone(fit, sample, functools.partial(weights, i))
        return len(own)

    batches = row_slices(count, _STACKED_CELLS // sample.size + 1 if can_stack else 1)
    with progress_bar("Replicates", "fits", count, progress) as bar:
        for done in (parallel_map if can_stack else map)(batch, batches):
            bar.update(done)
    separated, failed = np.bincount(states, minlength=3)[1:].tolist()
    return Refits(thetas[states == _CONVERGED], separated, failed)


def _can_stack(fit: Fit, sample: Sample) -> bool:
    if not isinstance(sample, Sample) or "groups" in sample.labels or fit.estimator.is_penalised:
        return False
    is_small = sample.size * len(fit.theta) <= 2**21
    is_plain = fit.converged and bool(fit.is_regular.all())
    return is_small and is_plain and fit.problem.can_stack


@np.errstate(all="ignore")
def _stacked(fit: Fit, sample: Sample, pulls: Array, weights: list[Array]) -> tuple[Array, Array]:
    """Many replicates at once, and which of them clearly ended at a maximum.

    `pulls` is each row's first-order effect on theta, which gives the starts.
    """
    kernel, stack, parameters = fit.problem.kernel, np.array(weights), fit.parameters
    ends = maximize_many(
        lambda thetas, which: kernel.evaluate(replace(sample, sampling=stack[which]), thetas, 2),
        fit.theta + np.clip(stack @ pulls, -parameters.longest_steps, parameters.longest_steps),
        max_step=parameters.longest_steps,
    )
    # Under separation, or on the way to a boundary, the curvature vanishes in some direction.
    root = square_root(fit.inverse)
    is_curved = np.linalg.eigvalsh(-root.T @ ends.hessian @ root)[:, 0] > 0.02
    return ends.point, ends.converged & is_curved


def _alone(fit: Fit, sample: Sample, weights: Callable[[Sample], Array]) -> tuple[Array, int]:
    # A penalty goes by the mean weight, so there the rows of weight zero must stay.
    rows = sample.map(functools.partial(reweighted, weights, fit.estimator.is_penalised))
    problem = problem_of(replace(fit.problem.dataset, rows=rows), fit.problem.family)
    start = fit.off_the_boundary(fit.theta)
    try:
        refit = fit.estimator.run(problem, Controls(tol=1e-6, start=start, explores=False))
    except SeparationError:
        return fit.theta, _SEPARATED
    if not np.array_equal(refit.limits, fit.limits, equal_nan=True):
        return fit.theta, _SEPARATED
    return refit.theta, _CONVERGED if refit.converged else _FAILED


def reweighted(weights: Callable[[Sample], Array], keeps_zeros: bool, sample: Sample) -> Sample:
    """The sample under other sampling weights."""
    sample = replace(sample, sampling=weights(sample), replicates=None)
    if keeps_zeros or sample.sampling is None or sample.sampling.all():
        return sample
    return sample.subset(np.flatnonzero(sample.sampling))
