"""Dummies for factors of very many levels, without their matrix.

D stands for those dummies. Values for all levels are stacked in one array, factor after factor.
"""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from glmlinks.numerics import Array
from glmlinks.numerics.parallel import parallel_map, row_slices


@dataclass(frozen=True, eq=False)
class Levels:
    """Each row's level in each factor. The factor with the most levels comes first."""

    codes: tuple[Array, ...]
    sizes: tuple[int, ...]

    def __getitem__(self, rows: Any) -> Levels:
        return replace(self, codes=tuple(codes[rows] for codes in self.codes))

    @property
    def rows(self) -> int:
        """How many there are."""
        return len(self.codes[0])

    @property
    def size(self) -> int:
        """The levels of all factors."""
        return sum(self.sizes)

    @functools.cached_property
    def parts(self) -> list[slice]:
        """Each factor's place among all levels."""
        edges = [0, *itertools.accumulate(self.sizes)]
        return [slice(*ends) for ends in itertools.pairwise(edges)]

    @functools.cached_property
    def first(self) -> Levels:
        """The first factor alone."""
        return Levels(self.codes[:1], self.sizes[:1])

    def spread(self, values: Array) -> Array:
        """``D @ values``."""
        total = values.take(self.codes[0], axis=0)
        for codes, part in zip(self.codes[1:], self.parts[1:], strict=True):
            total += values[part].take(codes, axis=0)
        return total

    def sums(self, weights: Array) -> Array:
        """``D.T @ weights``."""
        return self.column_sums(weights, np.zeros((self.rows, 0)), weights)[:, 0]

    def column_sums(self, weights: Array, matrix: Array, more: Array | None = None) -> Array:
        """`sums` of each column times the weights; and then, as it is, of one `more` column."""
        count = matrix.shape[1]
        total = np.empty((self.size, count + (more is not None)), order="F")
        positions = np.arange(self.rows + 1 if count else 0, dtype=self.codes[0].dtype)

        def fill(task: tuple[int, Any]) -> None:
            k, columns = task
            codes, size, part = self.codes[k], self.sizes[k], self.parts[k]
            if columns is None:
                total[part, count] = np.bincount(codes, more, size)
            else:
                table = sparse.csc_array((weights, codes, positions), (size, self.rows))
                total[part, columns] = table @ matrix[:, columns]

        # SciPy would copy a matrix that is stored by columns, so that goes one column at a time.
        columns: list[Any] = (
            [slice(count)] if matrix.flags.c_contiguous and count else [*range(count)]
        )
        tasks = list(
            itertools.product(range(len(self.sizes)), columns + [None] * (more is not None))
        )
        list((parallel_map if self.rows > 2**15 else map)(fill, tasks))
        return total

    def combined(self, matrix: Array, slopes: Array, effects: Array) -> Array:
        """``matrix @ slopes + D @ effects``."""
        total = np.empty((self.rows, *slopes.shape[1:]))

        def fill(rows: slice) -> None:
            np.add(matrix[rows] @ slopes, self[rows].spread(effects), out=total[rows])

        list(parallel_map(fill, row_slices(self.rows, 2**15)))
        return total

    def dummies(self) -> Any:
        """D, as a sparse matrix."""
        columns = np.column_stack(
            [c + p.start for c, p in zip(self.codes, self.parts, strict=True)]
        )
        starts = np.arange(self.rows + 1) * len(self.codes)
        return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        """That of D."""
        return self.rows, self.size

    def components(self, first: int, second: int) -> tuple[int, Array]:
        """The sets of levels of two factors that rows connect: their count, and each level's."""
        ours, theirs, size = self.codes[first], self.codes[second], self.sizes[second]
        # Each level of the first factor is represented by one level of the second that it meets.
        partners = np.full(self.sizes[first], -1, dtype=theirs.dtype)
        partners[ours] = theirs
        ends, present = (partners.take(ours), theirs), np.count_nonzero(np.bincount(theirs))
        for rows in (slice(20 * size), slice(None)):  # a few rows often connect all levels
            edges = ends[0][rows], ends[1][rows]
            graph = sparse.coo_array((np.ones(len(edges[0])), edges), (size, size))
            count, labels = csgraph.connected_components(graph, directed=False)
            if count == size - present + 1:
                break
        own = np.where(partners < 0, count + np.cumsum(partners < 0) - 1, labels[partners])
        return count + int(np.sum(partners < 0)), np.append(own, labels)


def run_starts(codes: Array) -> Array:
    """The first position of each run of equal codes."""
    return np.flatnonzero(np.diff(codes, prepend=-1))


def is_nested(inner: Array, outer: Array) -> bool:
    """Whether the rows of each `inner` code share their `outer` one."""
    outer_of = np.zeros(int(inner.max()) + 1, dtype=outer.dtype)
    # A few rows usually show that they do not.
    for rows in (slice(20_000), slice(None)):
        outer_of[inner[rows]] = outer[rows]
        if (outer_of[inner[rows]] != outer[rows]).any():
            return False
    return True
