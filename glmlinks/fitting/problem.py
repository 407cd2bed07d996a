"""The log-likelihood of any family over any dataset, with its derivatives."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample, Totals, weigh
from glmlinks.data.specification import Specification
from glmlinks.fitting.family import Family
from glmlinks.fitting.parameters import Cones, Parameters
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.linalg import restricted
from glmlinks.numerics.newton import Evaluation


@dataclass(frozen=True, eq=False)
class Kernel:
    """A problem without its data: all that must travel to a block of rows, wherever that is."""

    family: Family
    parameters: Parameters

    def evaluate(self, block: Sample, theta: Array, order: int) -> Evaluation:
        """The block's log-likelihood and `order` derivatives, for one theta or a stack of them."""
        chain, indices, scalars = self.parameters.jets(block, theta, order)
        units, rows, coupling, pull = self.family.contributions(chain, indices, scalars, block)
        gradient = hessian = None
        weights = block.weights
        if order >= 1:
            gradient = chain.gradient(rows, weights)
            gradient = (gradient if pull is None else gradient + pull) * self.parameters.scale
        if order == 2:
            hessian = chain.hessian(rows, weights)
            hessian = self.parameters.rescaled(hessian if coupling is None else hessian + coupling)
        return Evaluation(weigh(block.unit_weights, units).sum(axis=-1), gradient, hessian)

    def units(self, block: Sample, theta: Array) -> Array:
        """Each unit's log-likelihood, before its weight and without binomial coefficients."""
        return self.family.contributions(*self.parameters.jets(block, theta, 0), block).units

    def scores(self, block: Sample, theta: Array, weights: Array | None = None) -> Array:
        """Each unit's gradient, times its entry of `weights`."""
        chain, indices, scalars = self.parameters.jets(block, theta, 1)
        _, rows, _, pull = self.family.contributions(chain, indices, scalars, block)
        if pull is not None:
            scores = pull[None]
        elif block.unit_starts is None:
            scores = chain.jacobian(rows, block.size)
        else:
            rows = rows if block.frequency is None else rows * block.frequency
            scores = np.add.reduceat(chain.jacobian(rows, block.size), block.unit_starts)
        return weigh(weights, (scores * self.parameters.scale).T).T

    def summed_scores(self, block: Sample, theta: Array, members: Any) -> Array:
        """The weighted `scores`, added up by the `members` of `Sample.sum_by`."""
        if block.unit_starts is not None:
            return members @ self.scores(block, theta, block.unit_weights)
        chain, indices, scalars = self.parameters.jets(block, theta, 1)
        rows = self.family.contributions(chain, indices, scalars, block).rows
        return chain.summed_jacobian(rows, block.weights, members) * self.parameters.scale

    def squared_scores(self, block: Sample, theta: Array) -> Array:
        """Where the units are rows, the sum of the outer products of their weighted scores."""
        chain, indices, scalars = self.parameters.jets(block, theta, 1)
        rows = self.family.contributions(chain, indices, scalars, block).rows
        pairs = itertools.combinations_with_replacement(sorted(rows.first), 2)
        squares = Jet(rows.value, {}, {(k, m): rows.first[k] * rows.first[m] for k, m in pairs}, 2)
        weights = block.weights if block.sampling is None else block.weights * block.sampling
        return self.parameters.rescaled(chain.hessian(squares, weights))

    def information(self, block: Sample, theta: Array) -> Array:
        """The block's expected information."""
        chain, indices, scalars = self.parameters.jets(block, theta, 1)
        rows = self.family.information(indices, scalars, block)
        return -self.parameters.rescaled(chain.hessian(-rows, block.weights))

    def index_derivatives(self, block: Sample, theta: Array) -> Array:
        """The block's `Problem.index_derivatives`, in columns."""
        _, indices, scalars = self.parameters.jets(block, theta, 2)
        rows = self.family.loglike(indices, scalars, block)
        information = self.family.information(indices, scalars, block).second[0, 0]
        return np.column_stack([rows.first[0], rows.second[0, 0], information])


@dataclass(frozen=True, eq=False)
class Problem:
    """A family over a dataset. Calling it gives the log-likelihood, without binomial coefficients.

    Attributes
    ----------
    dataset : Dataset
    family : Family
    parameters : Parameters
    cones : tuple
        If there are any, the problem is the limit of the likelihood along them.
    held : ndarray or None
        A restriction: ``held @ theta`` stays as it is at the start of a search.
    rows : Sample or None
        Other rows than the dataset's, such as a subsample.
    """

    dataset: Dataset
    family: Family
    parameters: Parameters
    cones: Cones = ()
    held: Array | None = None
    rows: Sample | None = None

    @classmethod
    def of(cls, dataset: Dataset, family: Family) -> Problem:
        """With the parameters that the family has for the dataset's equations."""
        return cls(dataset, family, family.parameters(dataset.spec))

    def __call__(self, theta: Array, order: int) -> Evaluation:
        """The value and `order` derivatives."""
        evaluate = functools.partial(self.kernel.evaluate, theta=theta, order=order)
        only_multiplies = theta.ndim == 1 and self.family.cost == 1
        return Evaluation(
            *(self.summed.for_products if only_multiplies else self.summed).sum(
                evaluate, units=True
            )
        )

    def information(self, theta: Array) -> Array:
        """The expected information."""
        return self.sample.for_products.sum(
            functools.partial(self.kernel.information, theta=theta), units=True
        )

    def index_derivatives(self, theta: Array) -> Array:
        """For a model of one index: each row's score in it, its curvature, and its information."""
        if len(self.spec.equations) > 1 or self.parameters.scalars:
            raise ValueError(
                "This is defined for a model of one index and no further parameters. Use "
                "resid_pearson, or the model's score_obs and hessian."
            )
        problem = self.tangent(theta)
        derivatives = functools.partial(problem.kernel.index_derivatives, theta=theta)
        return problem.sample.collect(derivatives).T

    def tangent(self, theta: Array, expected: bool = False) -> Problem:
        """A problem whose blocks give the scores and the observed, or `expected`, information here.

        That is the problem itself, unless it has absorbed effects.
        """
        return self

    @property
    def can_stack(self) -> bool:
        """Whether it has second derivatives for many thetas at once."""
        return self.family.can_stack and not any(link.is_bounded for link in self.family.links)

    @property
    def absorbed_rank(self) -> int:
        """How many absorbed effects are estimated beside the parameters."""
        return 0

    @property
    def totals(self) -> Totals:
        """Those of the rows that count as observations."""
        return self.dataset.sample.totals

    @property
    def spec(self) -> Specification:
        """The dataset's."""
        return self.dataset.spec

    @property
    def kernel(self) -> Kernel:
        """The family and the parameters."""
        return Kernel(self.family, self.parameters)

    @functools.cached_property
    def sample(self) -> Sample:
        """The rows as the family reads them."""
        if self.rows is not None:
            return self.rows
        return self.family.arranged(without_certain(self.dataset, self.cones))

    @property
    def summed(self) -> Sample:
        """The sample; with repeated units as weights, where units cost enough to look for them."""
        return self.sample.collapsed if self.family.cost > 10 else self.sample

    @property
    def thinned(self) -> Problem | None:
        """The same over a subsample, if the sample is large."""
        return None if self.summed.thinned is None else self.over(self.summed.thinned)

    @functools.cached_property
    def free(self) -> Array:
        """Orthonormal columns that span the directions in which theta may move."""
        free = np.eye(self.parameters.size)
        if self.cones:
            free = restricted(free, self.parameters.open_directions(self.cones).T)
        return free if self.held is None else restricted(free, self.held)

    def over(self, rows: Sample) -> Problem:
        """The same over other rows."""
        return replace(self, rows=rows)

    def at_limit(self, cones: Cones) -> Problem:
        """The limit along other cones; with none, the likelihood itself."""
        cones = cones if any(cones) else ()
        return self if cones == self.cones else replace(self, cones=cones, rows=None)

    def holding(self, rows: Array) -> Problem:
        """The same with ``rows @ theta`` held too."""
        held = rows if self.held is None else np.vstack([self.held, rows])
        return replace(self, held=held, rows=self.sample)

    def with_designs(
        self, names: Sequence[Sequence[str]], build: Callable[[Sample], Sequence[Array]]
    ) -> Problem:
        """The same family with other matrices, over the rows that are not predicted perfectly."""
        dataset = replace(self.dataset, rows=without_certain(self.dataset, self.cones))
        return Problem.of(dataset.with_designs(names, build), self.family)


def without_certain(dataset: Dataset, cones: Cones) -> Sample:
    """The sample without the responses that are certain in the limit, and so add nothing."""
    sample, certain = dataset.sample, dataset.spec.observation.certain

    def hide(rows: Sample) -> Sample:
        own = enumerate(cones[: len(rows.successes)])  # a scale or a first stage has no responses
        masks = [None if cone is None else ~certain(cone, rows, j) for j, cone in own]
        won, lost = (
            tuple(map(weigh, masks, counts, strict=True))
            for counts in (rows.successes, rows.failures)
        )
        return replace(rows, successes=won, failures=lost, is_binary=False)

    return sample.map(hide) if cones else sample
