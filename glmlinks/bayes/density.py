"""The posterior density, for many parameter vectors at once."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.bayes.log_prior import LogPrior
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.maxima import Landscape
from glmlinks.fitting.problem import Problem
from glmlinks.numerics import Array
from glmlinks.numerics.newton import Evaluation, plus
from glmlinks.numerics.parallel import parallel_map, row_slices


class Density:
    """The model's own likelihood, on its distinct units, times a prior.

    Attributes
    ----------
    work : int
        Roughly the link evaluations that one parameter vector takes.
    """

    def __init__(self, problem: Problem, log_prior: LogPrior) -> None:
        self.problem, self.log_prior, self.kernel = problem, log_prior, problem.kernel
        self.whole, self.sample = problem.sample, problem.sample.collapsed
        self.work = self.sample.size * problem.family.cost + problem.family.overhead
        self.constant = problem.dataset.sample.totals.log_combinations

    def without(self, unit: int) -> Density:
        """The density without one copy of a unit, which is numbered as in `sample`."""
        sample, rest = self.sample, copy.copy(self)
        own = sample.take(np.flatnonzero(sample.unit_codes == unit))
        rest.constant -= np.sum(own.unit_log_combinations())
        # Whichever weight repeats the unit loses one.
        name = (
            "frequency" if sample.sampling is None and "groups" not in sample.labels else "sampling"
        )
        weights = weigh(getattr(sample, name), np.ones(sample.size)) - (sample.unit_codes == unit)
        rest.sample = replace(sample, **{name: weights}).take(np.flatnonzero(weights > 0))
        return rest

    def landscape(self) -> Landscape:
        """The log of likelihood times prior, as the search for its modes sees it."""
        is_concave = self.problem.family.is_concave and self.log_prior.is_concave
        problem = self.problem.over(self.sample)
        return Landscape(problem, lambda likelihood: plus(likelihood, self.log_prior), is_concave)

    def loglike(self, theta: Array, order: int = 0) -> Evaluation:
        """With binomial coefficients. Past a scalar's edge it no longer changes."""
        inside = self.inside(theta)
        value, gradient, hessian = self.sample.sum(
            lambda b: self.kernel.evaluate(b, inside, order), units=True
        )
        return Evaluation(
            value + self.constant, gradient * (inside == theta) if order else None, hessian
        )

    def inside(self, theta: Array) -> Array:
        """Theta with its scalars held within their edges."""
        return np.clip(theta, *self.problem.parameters.edges)

    def logs(self, thetas: Array, bar: Any = None) -> tuple[Array, Array]:
        """The log-likelihood and the log-density of many thetas; -inf for an invalid one."""
        parts = []
        for part in self.in_batches(lambda batch: self.loglike(batch).value, thetas):
            parts.append(part)
            if bar is not None:
                bar.update(len(part))
        loglikes = np.concatenate(parts)
        densities = loglikes + self.log_prior(thetas, 0).value
        return loglikes, np.where(densities < np.inf, densities, -np.inf)

    def in_batches(
        self, function: Callable[[Array], Any], thetas: Array, rows: int | None = None
    ) -> Iterator[Any]:
        """`function` of a few thetas at a time: as many as keep its arrays in the cache."""
        work = self.work if rows is None else rows * self.problem.family.cost
        size = max(
            2**16 * min(self.problem.family.cost, 4) // work, 16 // self.problem.family.cost, 1
        )
        return parallel_map(lambda part: function(thetas[part]), row_slices(len(thetas), size))

    def unit_loglikes(self, thetas: Array, block: Sample) -> Array:
        """For each theta, each unit's log-likelihood."""
        parts = self.in_batches(
            lambda batch: self.kernel.units(block, self.inside(batch)), thetas, block.size
        )
        return np.concatenate(list(parts)) + block.unit_log_combinations()

    def by_unit(self, values: Array) -> Array:
        """From a value for each distinct unit to one for each unit of the data."""
        return values if self.whole.kinds is None else values[self.whole.kinds[1]]

    @property
    def repeats(self) -> Array | float:
        """How often each unit of the data counts."""
        is_repeated = "groups" not in self.whole.labels and self.whole.frequency is not None
        return self.whole.frequency if is_repeated else 1.0  # type: ignore[return-value]
