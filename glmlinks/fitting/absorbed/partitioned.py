"""A panel whose rows are held by Dask. Each block of them is an ordinary panel."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glmlinks.data.cells import cell_numbers
from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample
from glmlinks.fitting.absorbed.panel import Panel, Point, Sums, Terms, regression_on_levels
from glmlinks.fitting.family import Family
from glmlinks.numerics import Array
from glmlinks.numerics.levels import is_nested


def panel_of(dataset: Dataset, family: Family, used: Array) -> Panel:
    """Over the `used` rows of the dataset's `Sample.by_cell`."""
    sample, design = dataset.sample, dataset.spec.equations[0].design
    if sample.by_cell is sample:
        return Panel.of(dataset, family, used)
    if not family.is_concave:
        raise ValueError(
            f"On a Dask DataFrame, absorbed effects do not go with the {family.links[0].name} "
            "link, which can have several maxima. Use the logit, probit or cloglog (in "
            "compare_links, pass those as links=), or write the factors as C(...) terms."
        )
    removed = regression_on_levels(dataset) if design.is_rotated else None
    piece = functools.partial(_piece, family, sample.by_cell.levels, used, design.basis, removed)
    return PartitionedPanel(**vars(piece(sample.by_cell)), rows=sample, piece=piece)


@dataclass(frozen=True, eq=False)
class PartitionedPanel(Panel):
    """The panel of the cells, which reads the rows for whatever is not the same across a cell.

    In place of each row's index it has theta followed by the effects. Its `Terms` have the sums of
    each cell's scores and weights.

    Attributes
    ----------
    rows : Sample
        In pieces.
    piece : callable
        From a block of those to its own panel.
    """

    rows: Any = field(kw_only=True)
    piece: Callable[[Sample], Panel] = field(kw_only=True)

    def moves(self, step: Point) -> Array:
        """See `Panel.moves`."""
        return np.concatenate(step)

    def index(self, point: Point) -> Array:
        """See `Panel.index`."""
        return self.moves(point)

    def longest(self, moves: Array) -> float:
        """A bound on it, which takes no pass."""
        step = self._point(moves)
        return super().longest(super().moves(step)) + self._farthest @ np.abs(step.theta)

    def sum(self, function: Callable[[Panel, Array], Any], index: Array) -> Any:
        """See `Panel.sum`."""
        return self.rows.sum(functools.partial(_on_piece, self.piece, function, self._point(index)))

    def map(self, function: Callable[[Panel], Sample]) -> Sample:
        """See `Panel.map`."""
        piece = self.piece
        return self.rows.map(lambda rows: function(piece(rows)))

    def terms(self, index: Array, expected: bool = False, values: Array | None = None) -> Terms:
        """See `Panel.terms`."""
        return self.terms_by(functools.partial(Panel.terms, expected=expected), index)

    def terms_by(self, function: Callable[[Panel, Array], Terms], index: Array) -> Terms:
        """See `Panel.terms_by`."""
        return self._terms(self.sum(functools.partial(_flat, self.levels, function), index), index)

    def sums(self, terms: Terms, size: int) -> Sums:
        """See `Panel.sums`."""
        assert terms.sums is not None
        products, gradient, by_level = terms.sums
        return Sums(products[:size, :size], gradient[:size], by_level[:, [*range(size), -1]])

    def gradient(self, terms: Terms, slopes: Array) -> Array:
        """See `Panel.gradient`."""
        _, gradient, by_level = self.sums(terms, len(self.scale))
        return gradient * self.scale - by_level[:, -1] @ slopes

    def without_each_cluster(self, point: Point, tangent: Sample) -> Iterator[tuple[Panel, Terms]]:
        """See `Panel.without_each_cluster`. One pass over the tangent's rows serves them all."""
        family, levels, ones = self.family, self.levels, np.ones(len(self.scale))
        start = Point(point.theta, np.zeros(levels.size))

        def flat(block: Sample) -> Array:
            piece = Panel(family, block, block.trials() > 0, block.designs[0], ones)
            return _flat(levels, Panel.terms, piece, piece.index(start))

        def by_cluster(block: Sample, _: Any) -> Array:
            return np.array([flat(rows) for rows in block.split("cluster").values()])

        sums = tangent.reduce_sums_by("cluster", by_cluster, np.asarray)
        sums = sums[sums.any(axis=1)]
        clusters, cells = np.nonzero([self._terms(own, ones).weights for own in sums])
        if all(is_nested(codes[cells], clusters) for codes in levels.codes):
            return
        # Added up, not subtracted from the whole, so that a level without rows has exactly nothing.
        none = np.zeros((1, sums.shape[1]))
        before = np.cumsum(np.vstack([none, sums[:-1]]), axis=0)
        after = np.cumsum(np.vstack([none, sums[:0:-1]]), axis=0)[::-1]
        for others in before + after:
            yield replace(self, scale=ones), self._terms(others, ones)

    def _point(self, index: Array) -> Point:
        return Point(*np.split(index, [len(self.scale)]))

    def _terms(self, flat: Array, index: Array) -> Terms:
        """The inverse of `_flat`."""
        size, cells = len(self.scale), self.sample.size
        edges = np.cumsum([1, cells, cells, size**2, size])
        (value,), scores, weights, products, gradient, by_level = np.split(flat, edges)
        sums = Sums(products.reshape(size, size), gradient, by_level.reshape(-1, size + 1))
        return Terms(value, index, scores, weights, sums)

    @functools.cached_property
    def _farthest(self) -> Array:
        """For each entry of theta, the most that it moves a row away from its cell's mean."""
        piece, levels, means = self.piece, self.levels, self.matrix

        def farthest(block: Sample) -> Array:
            own = piece(block)
            gaps = np.abs(own.matrix - means[cell_numbers(levels, block)])
            return gaps.max(axis=0, where=own.used[:, None], initial=0)

        return self.rows.reduce(farthest, np.maximum) * np.abs(self.scale)


def _piece(
    family: Family, cells: Any, used: Array, basis: Array, removed: Array | None, block: Sample
) -> Panel:
    used = used[cell_numbers(cells, block)] & (block.trials() > 0)
    if removed is None:
        return Panel(family, block, used, block.designs[0], basis.diagonal())
    matrix = (block.designs[0] - block.levels.spread(removed)) @ basis
    return Panel(family, block, used, matrix, np.ones(len(basis)), removed @ basis)


def _on_piece(piece: Callable[[Sample], Panel], function: Any, point: Point, block: Sample) -> Any:
    panel = piece(block)
    return function(panel, panel.index(point))


def _flat(cells: Any, function: Any, piece: Panel, index: Array) -> Array:
    """All that is kept of a block's terms, in one array that adds up over the blocks."""
    terms, own = function(piece, index), cell_numbers(cells, piece.sample)
    by_cell = [np.bincount(own, values, cells.rows) for values in (terms.scores, terms.weights)]
    parts = terms.value, *by_cell, *piece.sums(terms, len(piece.scale))
    return np.concatenate([np.ravel(part) for part in parts])
