"""The integral over a random intercept for each group, with its derivatives."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.family import SingleIndex
from glmlinks.links import Link, link_log_probability
from glmlinks.numerics import Array, Numeric, hermite
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.jet import Jet, compose
from glmlinks.numerics.linalg import gram


class Integral:
    """Each unit's probability, averaged over its intercept ``sigma * z``.

    Attributes
    ----------
    log : ndarray
        The log of each unit's probability.
    z, shares : ndarray
        The points, along the first axis, and their weights given the unit's data.
    terms : list of Jet
        For each outcome, each row's log-probability at each point.
    """

    def __init__(
        self,
        links: Sequence[Link],
        indices: Sequence[Jet],
        log_sigma: Jet,
        signs: Sequence[Numeric],
        points: int,
        block: Sample | None = None,
    ) -> None:
        self.links, self.indices, self.log_sigma, self.signs, self.block = (
            links,
            indices,
            log_sigma,
            signs,
            block,
        )
        self.sigma = np.exp(log_sigma.value)
        self.starts = None if block is None else block.unit_starts
        self.frequency = None if block is None or self.starts is None else block.frequency
        self.order = min(jet.order for jet in (*indices, log_sigma))
        shape = np.broadcast(self.sigma, *(index.value for index in indices), *signs).shape
        self.rows = shape[-1]
        if self.starts is not None:
            self.sizes = np.diff(self.starts, append=self.rows)
            shape = (*shape[:-1], len(self.starts))
        self.steps, crowds = self._steps()
        self.location = hermite.locate(self._integrand, shape, self.steps, crowds)
        self.has_heavy_tails = not all(link.log_concave for link in links)
        if self.has_heavy_tails:
            # By parts, a tail would never end. Stretched points that centre on the step serve.
            self.steps = np.zeros(1)
        self.use(points)

    def use(self, points: int) -> None:
        """Integrate with so many points."""
        nodes = hermite.nodes(*self.location, points, self.has_heavy_tails)
        needs_rise = bool(self.steps.any())
        self.z = nodes.points
        self.terms = self.conditional(self.sigma * self.z, max(self.order, needs_rise))
        vars(self).pop("rise", None)
        log_g = self.total([term.value for term in self.terms])
        self.log, self.shares = hermite.integrate(
            nodes, log_g, self.rise if needs_rise else None, self.steps
        )

    def total(self, values: Sequence[Array]) -> Array:
        """Add values up over the outcomes, and over the rows of each unit."""
        rows = weigh(self.frequency, functools.reduce(np.add, values))
        return rows if self.starts is None else np.add.reduceat(rows, self.starts, axis=-1)

    def by_row(self, values: Array) -> Array:
        """Give each row its unit's value."""
        return values if self.starts is None else np.repeat(values, self.sizes, axis=-1)

    @functools.cached_property
    def rise(self) -> Array:
        """The derivative in z of each unit's conditional log-probability."""
        return self.sigma * self.total([term.first[0] for term in self.terms])

    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of each unit's intercept, given its data."""
        z, mean = self.z, functools.partial(_mean, self.shares)
        first, second = mean(z), mean(z * z)
        if self.steps.any():  # Stein's identity gives integrands that vanish where G is 1
            first = np.where(self.steps == 0, first, mean(self.rise))
            second = np.where(self.steps == 0, second, 1 + mean(z * self.rise))
        return self.sigma * first, self.sigma * np.sqrt(np.maximum(second - first**2, 0))

    def mean_slopes(self) -> Jet:
        """Row by row, the covariance of the intercept with the conditional score, given the data.

        That is the derivative of the intercept's mean, but for sigma's effect on it at a given z.
        """
        centred = copy.copy(self)
        centred.shares = self.shares * (self.sigma * self.z - self.moments()[0])
        return centred.jet()

    def mean_terms(self) -> list[Array]:
        """For each outcome, each row's conditional log-probability, averaged given the data."""
        return [_mean(self.by_row(self.shares), term.value) for term in self.terms]

    def jet(self) -> Jet:
        """The derivatives, row by row. For groups, the Hessian also needs `coupling`."""
        value = self.log if self.starts is None else np.zeros((*self.log.shape[:-1], self.rows))
        if not self.order:
            return Jet(value, {}, {}, 0)
        last, shares, shift = (
            len(self.terms),
            self.by_row(self.shares),
            self.by_row(self.sigma * self.z),
        )
        moved, slopes = shares * shift, [term.first[0] for term in self.terms]
        first = [_mean(shares, slope) for slope in slopes]
        first.append(_mean(moved, functools.reduce(np.add, slopes)))
        second: dict[tuple[int, int], Array] = {}
        if self.order == 2:
            second[last, last], twice = first[last], moved * shift
            for j, term in enumerate(self.terms):
                second[j, j], second[j, last] = (
                    _mean(w, term.second[0, 0]) for w in (shares, moved)
                )
                second[last, last] = second[last, last] + _mean(twice, term.second[0, 0])
        if self.order == 2 and self.starts is None:
            slopes.append(self.z * self.rise)
            for a in range(last + 1):
                for b in range(a, last + 1):
                    spread = _mean(shares * slopes[a], slopes[b]) - first[a] * first[b]
                    second[a, b] = second.get((a, b), 0.0) + spread
        return compose([*self.indices, self.log_sigma], value, first, second)

    def coupling(self, chain: Chain, weights: Array | None) -> Array:
        """The sum over groups of the variance, over the intercept, of their conditional score."""
        assert self.starts is not None
        groups, points = len(self.starts), len(self.z)
        scores = np.empty((len(chain.params), groups, points))
        scores[-1] = (self.z * self.rise).T
        members = self.by_row(np.arange(groups))
        for term, ((matrix, slot),) in zip(self.terms, chain.pieces, strict=False):
            # One sparse product sums every column times every point's slope within each group.
            width = matrix.shape[1]
            places = (members[:, None] + groups * np.arange(width)).ravel()
            layout = (np.ravel(matrix), places, np.arange(self.rows + 1) * width)
            summed = (
                sparse.csc_array(layout, (groups * width, self.rows))
                @ weigh(self.frequency, term.first[0]).T
            )
            scores[slot] = summed.reshape(width, groups, points)
        root = np.sqrt(self.shares.T)
        scores = np.where(
            root > 0, scores * (root if weights is None else root * np.sqrt(weights)[:, None]), 0.0
        )
        mean, flat = np.einsum("pgq,gq->pg", scores, root), scores.reshape(len(scores), -1)
        return gram(flat.T) - gram(mean.T)

    def conditional(self, intercepts: Array, order: int) -> list[Jet]:
        """For each outcome, each row's log-probability at its unit's intercept."""
        shift = self.by_row(intercepts)
        jets = [Jet.variable(index.value + shift, 0, order) for index in self.indices]
        if self.block is not None and self.block.has_counts:
            return [SingleIndex(self.links[0]).loglike(jets, [], self.block)]
        return list(map(link_log_probability, self.links, jets, self.signs))

    def _integrand(self, z: Array) -> tuple[Array, Array]:
        terms = self.conditional(self.sigma * z, 2)
        rise = self.sigma * self.total([term.first[0] for term in terms])
        return rise, self.sigma**2 * self.total([term.second[0, 0] for term in terms])

    def _steps(self) -> tuple[Array, Array]:
        """The units whose probability is a step that is sharp beside sigma, and their trials."""
        if self.block is not None:
            won, lost = self.total(self.block.successes), self.total(self.block.failures)
        else:
            signs = np.array(np.broadcast_arrays(*self.signs))
            won, lost = np.sum(signs > 0, axis=0), np.sum(signs < 0, axis=0)
        direction, crowds = (lost == 0) * 1.0 - (won == 0), np.maximum(won + lost, 1)
        if not direction.any():
            return direction, crowds
        # The step is the distribution of the most extreme of the unit's errors.
        sizes, kinds = np.unique(direction * crowds, return_inverse=True)
        tails = -np.expm1(np.log([[0.25], [0.75]]) / np.maximum(np.abs(sizes), 1))
        widths = np.abs(np.diff(self.links[0](np.where(sizes > 0, 1 - tails, tails)), axis=0))[0]
        is_sharp = self.sigma > widths[kinds.reshape(np.shape(direction))]
        return direction * is_sharp, crowds


def _mean(shares: Array, values: Array) -> Array:
    """A weighted sum over the points. One of no weight adds nothing, even if it is infinite."""
    total = np.einsum("q...,q...->...", shares, values)
    return (
        total if np.isfinite(total).all() else np.where(shares != 0, shares * values, 0).sum(axis=0)
    )
