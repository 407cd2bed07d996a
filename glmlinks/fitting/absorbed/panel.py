"""The log-likelihood in the coefficients and all fixed effects, and its quadratic approximation."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glmlinks.data.absorbed import without_variation
from glmlinks.data.cells import stand_ins
from glmlinks.data.dataset import Dataset, per_dataset
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.family import Family
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.absorption import NormalEquations
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.levels import Levels
from glmlinks.numerics.parallel import add, parallel_map, row_slices


class Point(NamedTuple):
    """The coefficients as theta, and the effect of every level."""

    theta: Array
    effects: Array

    def moved(self, step: Point, length: float = 1.0) -> Point:
        """After so much of a step."""
        return Point(self.theta + length * step.theta, self.effects + length * step.effects)


class Sums(NamedTuple):
    """X'WX and X's; and for each level, the sums of WX and then of the scores s."""

    products: Array
    gradient: Array
    by_level: Array


class Terms(NamedTuple):
    """The log-likelihood; and each row's index, with its weighted score and curvature in that.

    Rows in pieces bring their `sums` along.
    """

    value: float
    indices: Array
    scores: Array
    weights: Array
    sums: Sums | None = None


class Quadratic(NamedTuple):
    """The log-likelihood near a point, with the effects at their best for each theta.

    Attributes
    ----------
    equations : NormalEquations
    own_step : ndarray
        The effects' Newton step while theta is held.
    slopes : ndarray
        How much they fall as theta rises, which is the regression of the columns on the levels.
    gradient, information : ndarray
        In theta.
    own_gain : float
        Twice what `own_step` promises.
    lengths : ndarray
        The columns' weighted lengths, by which to judge what the levels leave of them.
    """

    equations: NormalEquations
    own_step: Array
    slopes: Array
    gradient: Array
    information: Array
    own_gain: float
    lengths: Array

    def least_share(self, free: Array) -> float:
        """The least share of a free direction's weight that is left to inform it."""
        root = linalg.inverse_root((free.T * self.lengths**2) @ free, 1e-300)
        values = np.linalg.eigvalsh((free @ root).T @ self.information @ free @ root)
        return float(values.min(initial=1))


@dataclass(frozen=True, eq=False)
class Panel:
    """A family of one index over rows with absorbed factors.

    Attributes
    ----------
    family : Family
    sample : Sample
    used : ndarray
        The rows that count.
    matrix, scale : ndarray
        The index is ``matrix @ (scale * theta)``, plus the effects and any offset.
    removed : ndarray or None
        What was taken out of each column in each level, if `matrix` is not the design itself.
    """

    family: Family
    sample: Sample
    used: Array
    matrix: Array
    scale: Array
    removed: Array | None = None

    @classmethod
    def of(cls, dataset: Dataset, family: Family, used: Array) -> Panel:
        """Over the `used` rows of a dataset."""
        design, sample = dataset.spec.equations[0].design, dataset.sample
        if not design.is_rotated:
            return cls(family, sample, used, sample.designs[0], design.basis.diagonal())
        matrix, removed = _within_levels(dataset)
        return cls(family, sample, used, matrix, np.ones(len(design.basis)), removed)

    @property
    def levels(self) -> Levels:
        """The sample's."""
        return self.sample.levels

    @property
    def width(self) -> float:
        """A logit on the scale of the index; infinite where there is no link to bend it."""
        return self.family.links[0].width if self.family.links else np.inf

    @functools.cached_property
    def row_weights(self) -> Array | None:
        """Each row's weight, which is zero if it is not used."""
        weights = self.sample.weights
        return weights if self.used.all() else weigh(weights, self.used)

    def start(self) -> Point:
        """No slopes, and effects that give about each level's share of successes."""
        effects, sample = np.zeros(self.levels.size), self.sample
        if self.family.links:
            first = self.levels.first
            counts = sample.successes[0], sample.failures[0]
            won, lost = (first.sums(weigh(sample.frequency, x * self.used)) + 0.1 for x in counts)
            effects[: first.size] = self.family.links[0](won / (won + lost))
        if sample.has_offsets:
            effects -= self.level_means(sample.offset(0))
        return Point(np.zeros(len(self.scale)), effects)

    def reported(self, point: Point) -> Array:
        """The effects that go with the design itself."""
        return point.effects if self.removed is None else point.effects - self.removed @ point.theta

    def point(self, theta: Array, reported: Array) -> Point:
        """The inverse of `reported`."""
        return Point(theta, reported if self.removed is None else reported + self.removed @ theta)

    def level_means(self, values: Array) -> Array:
        """As effects: the mean in each level of the first factor, and zero for the others."""
        first = self.levels.first
        means = first.sums(values * self.used) / np.maximum(first.sums(self.used * 1.0), 1)
        return np.append(means, np.zeros(self.levels.size - first.size))

    def carried(self, point: Point, theta: Array) -> Point:
        """To another theta, with effects that keep each level's mean index, and so stay sane."""
        change = self._combined(Point(theta - point.theta, np.zeros(self.levels.size)))
        return Point(theta, point.effects - self.level_means(change))

    def moves(self, step: Point) -> Array:
        """How a step changes each row's index."""
        return self._combined(step)

    def longest(self, moves: Array) -> float:
        """The largest of the `moves` of the rows that count."""
        return np.abs(moves).max(where=self.used, initial=0)

    def sum(self, function: Callable[[Panel, Array], Any], index: Array) -> Any:
        """`function` of the panel and its index; added up over its pieces, if it has any."""
        return function(self, index)

    def terms_by(self, function: Callable[[Panel, Array], Terms], index: Array) -> Terms:
        """The same for a function that gives terms."""
        return function(self, index)

    def map(self, function: Callable[[Panel], Sample]) -> Sample:
        """The same for one that gives rows."""
        return function(self)

    def _combined(self, step: Point) -> Array:
        columns = slice(None if step.theta.any() else 0)
        slopes = (self.scale * step.theta)[columns]
        return self.levels.combined(self.matrix[:, columns], slopes, step.effects)

    def index(self, point: Point) -> Array:
        """Each row's, with its offset."""
        offset = self.sample.offsets[0]
        return self.moves(point) if offset is None else self.moves(point) + offset

    def terms(self, index: Array, expected: bool = False, values: Array | None = None) -> Terms:
        """With the observed or the `expected` curvature. Each row's share goes into `values`."""
        scores, weights = np.empty(len(index)), np.empty(len(index))

        def fill(task: tuple[slice, Sample]) -> float:
            rows, block = task
            indices = [Jet.variable(index[rows], 0, 2)]
            jet = self.family.loglike(indices, [], block)
            if expected:
                bend = self.family.information(indices, [], block).second[0, 0]
            else:
                bend = -jet.second[0, 0]
            own = None if self.row_weights is None else self.row_weights[rows]
            scores[rows], weights[rows] = _times(own, jet.first[0]), _times(own, bend)
            shares = _times(own, jet.value)
            if values is not None:
                values[rows] = shares
            return shares.sum()

        return Terms(sum(parallel_map(fill, self._blocks)), index, scores, weights)

    def quadratic(
        self,
        terms: Terms,
        tol: float,
        reach: Array | float = np.inf,
        with_theta: bool = True,
        guess: Array | None = None,
    ) -> Quadratic:
        """The approximation at some terms, in which no effect's own step is past its `reach`.

        `guess` is one of its slopes.
        """
        size = len(self.scale) if with_theta else 0
        scale, (products, gradient, right) = self.scale[:size], self.sums(terms, size)
        right[:, :size] *= scale
        equations = NormalEquations(self.levels, terms.weights, np.abs(right[:, size]) / reach)
        products = products * scale * scale[:, None]
        sizes = np.abs(np.append(products.diagonal(), equations.totals.sum()))
        solution, explained = equations.solve(right, sizes, tol, guess if size else None)
        return Quadratic(
            equations,
            solution[:, size],
            solution[:, :size],
            gradient * scale - explained[size, :size],
            products - explained[:size, :size],
            explained[size, size],
            np.sqrt(sizes[:size]),
        )

    def sums(self, terms: Terms, size: int) -> Sums:
        """Those of the first `size` columns."""
        matrix, scores, weights = self.matrix[:, :size], terms.scores, terms.weights
        products, gradient = np.zeros((size, size)), np.zeros(size)

        def of(rows: slice) -> tuple[Array, Array]:
            own = matrix[rows]
            products = linalg.weighted_cross(own, -weights[rows], own)
            return -products, linalg.row_sum(scores[rows], own)

        if size:
            products, gradient = functools.reduce(add, parallel_map(of, self._slices))
        return Sums(products, gradient, self.levels.column_sums(weights, matrix, scores))

    def refreshed(
        self, earlier: Quadratic, terms: Terms, tol: float, reach: Array | float
    ) -> Quadratic:
        """A cheap `quadratic`, with the slopes of an earlier one and its information rescaled."""
        own = self.quadratic(terms, tol, reach, with_theta=False)
        ratio = own.equations.totals.sum() / earlier.equations.totals.sum()
        return own._replace(
            slopes=earlier.slopes,
            gradient=self.gradient(terms, earlier.slopes),
            information=earlier.information * ratio,
            lengths=earlier.lengths,
        )

    def gradient(self, terms: Terms, slopes: Array) -> Array:
        """That in theta, while the effects follow it at these `slopes`."""
        parts = parallel_map(
            lambda rows: linalg.row_sum(terms.scores[rows], self.matrix[rows]), self._slices
        )
        return sum(parts) * self.scale - self.levels.sums(terms.scores) @ slopes

    def tangent_rows(self, point: Point, slopes: Array) -> Sample:
        """Rows with what the levels leave of the columns, and the rest of the index as offset."""
        matrix, offset = np.empty(self.matrix.shape), self.index(point)

        def fill(rows: slice) -> None:
            own = np.multiply(self.matrix[rows], self.scale, out=matrix[rows])
            own -= self.levels[rows].spread(slopes)
            own[~self.used[rows]] = 0.0
            offset[rows] = np.where(self.used[rows], offset[rows] - own @ point.theta, 0.0)

        list(parallel_map(fill, row_slices(len(matrix), 2**14)))
        return replace(self.sample.hiding(~self.used), designs=(matrix,), offsets=(offset,))

    def without_each_cluster(self, point: Point, tangent: Sample) -> Iterator[tuple[Panel, Terms]]:
        """The terms without each cluster of the `tangent_rows`, and a panel for their quadratic.

        There are none if every level lies within a cluster.
        """
        if all(tangent.nested_in("cluster")):
            return
        terms, clusters = self.terms(self.index(point)), tangent.labels["cluster"].codes
        for cluster in np.flatnonzero(np.bincount(clusters[self.used])):
            others = clusters != cluster
            yield self, terms._replace(scores=terms.scores * others, weights=terms.weights * others)

    @functools.cached_property
    def _blocks(self) -> list[tuple[slice, Sample]]:
        responses = replace(self.sample, absorbed=None, replicates=None, loans=())
        return [(rows, responses.take(rows)) for rows in self._slices]

    @property
    def _slices(self) -> list[slice]:
        return row_slices(self.sample.size, min(2**15, 2**19 // (len(self.scale) + 1)))


@per_dataset
def _within_levels(dataset: Dataset) -> tuple[Array, Array]:
    """The design in theta's coordinates, less its regression on the levels; and that regression."""
    basis, (matrix, removed) = dataset.spec.equations[0].design.basis, _residuals(dataset)
    for rows in row_slices(len(matrix), 2**15):
        matrix[rows] = matrix[rows] @ basis
    return matrix, removed @ basis


@per_dataset
def regression_on_levels(dataset: Dataset) -> Array:
    """That of each column of the design."""
    return _residuals(dataset)[1]


def _residuals(dataset: Dataset) -> tuple[Array, Array]:
    assert dataset.spec.absorbed is not None
    used, _ = without_variation(dataset.spec.absorbed, dataset.sample)
    rows, weights = stand_ins(dataset.sample, used)
    return NormalEquations(rows.levels, weights).residuals(rows.designs[0])


def _times(weights: Array | None, values: Array) -> Array:
    """Zero where the weight is, even if the value is not finite."""
    if weights is None:
        return values
    product = weights * values
    return product if np.isfinite(product.sum()) else np.where(weights > 0, product, 0.0)
