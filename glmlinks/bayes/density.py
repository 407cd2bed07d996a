"""The posterior density, for many parameter vectors at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from glmlinks.bayes.priors import LogPrior, Prior
from glmlinks.data.sample import Sample
from glmlinks.models.base import Model
from glmlinks.numerics import Array
from glmlinks.numerics.newton import Evaluation
from glmlinks.numerics.parallel import add, parallel_map, row_slices


class Density:
    """The model's own likelihood, on its distinct units, times a prior.

    Attributes
    ----------
    work : int
        Roughly the link evaluations that one parameter vector takes.
    """

    def __init__(self, model: Model, prior: Prior) -> None:
        likelihood = model._likelihood()
        self.model, self.log_prior = model, LogPrior(prior, model)
        self.kernel, self.whole, self.sample = (
            likelihood.kernel,
            likelihood.sample,
            likelihood.sample.collapsed,
        )
        self.work = self.sample.size * model.family.cost
        self.constant = model.dataset.sample.totals.log_combinations
        self._edges = model._edges

    def __call__(self, theta: Array, order: int) -> Evaluation:
        """The log of likelihood times prior, for one theta or a few."""
        return Evaluation(*add(self.loglike(theta, order), self.log_prior(theta, order)))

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
        return np.clip(theta, *self._edges)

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
        work = self.work if rows is None else rows * self.model.family.cost
        size = max(2**16 * min(self.model.family.cost, 4) // work, 16 // self.model.family.cost, 1)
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
