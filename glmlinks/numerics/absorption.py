"""Weighted least squares on the dummies D of absorbed factors.

The first factor's block of D'WD is diagonal, so it is eliminated exactly. What that leaves for the
other factors is solved directly if they have few levels, and else by conjugate gradients.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmlinks.numerics import Array, linalg
from glmlinks.numerics.levels import Levels
from glmlinks.numerics.parallel import parallel_map, row_slices

#: Up to so many levels beyond the first factor, solving is direct; and variances are exact.
_MOST_DIRECT, MOST_EXACT = 300, 2000
#: A direction with under this share of its levels' weight is one that the rows leave open.
_SINGULAR = 1e-11
_QUICK_STEPS, _MOST_STEPS = 25, 20_000


class Unsolved(ArithmeticError):
    """The equations are not positive semidefinite, or iterations do not solve them."""


class NormalEquations:
    """D'WD, which is singular whenever there are several factors.

    Attributes
    ----------
    levels : Levels
    weights : ndarray
    totals : ndarray
        The diagonal. It is raised to any `least` values that were given, which damps a solution.
    is_damped : bool
    """

    def __init__(self, levels: Levels, weights: Array, least: Array | float = 0.0) -> None:
        self.levels, self.weights = levels, weights
        own = levels.sums(weights)
        self.totals, self.is_damped = np.maximum(own, least), bool((own < least).any())
        self._first, self._others = levels.sizes[0], levels.size - levels.sizes[0]
        self._inverse = _reciprocal(self.totals)[:, None]
        self._roots = np.sqrt(self._inverse[: self._first])
        # The weights between the first factor and the others, with each row over its total's root.
        self._table = self._crossed([(0, k) for k in range(1, len(levels.sizes))])
        if isinstance(self._table, np.ndarray):
            self._table *= self._roots
        elif self._others:
            self._table.data = self._table.data * self._roots[:, 0].take(self._table.row)

    def solve(
        self, right: Array, sizes: Array, tol: float, guess: Array | None = None
    ) -> tuple[Array, Array]:
        """A solution for each column of `right`; and ``right.T @`` those, to the square of `tol`.

        `right` holds sums of columns whose weighted squares are about `sizes`, which tells its
        round-off. The solutions take its place. A `guess` may be given for the first of them.
        """
        first, own = self._first, right[: self._first]
        own *= self._roots
        products = own.T @ own
        if self._others and right.size:
            reduced = right[first:] - self._table.T @ own
            if self._others <= _MOST_DIRECT:
                others, residual = self._root @ (self._root.T @ reduced), 0 * reduced
            else:
                start = np.zeros(reduced.shape)
                if guess is not None:
                    start[:, : guess.shape[1]] = guess[first:]
                others, residual = self._iterate_in_parts(reduced, start, tol, 1e-28 * sizes)
            products += others.T @ (reduced + residual)
            right[first:] = others
            own -= (others.T @ self._table.T).T  # stored by columns, as `right` is
        own *= self._roots
        return right, (products + products.T) / 2

    def residuals(self, matrix: Array) -> tuple[Array, Array]:
        """What the dummies leave of each column, to round-off; and their coefficients."""
        left, total = np.array(matrix, order="C"), np.zeros((self.levels.size, matrix.shape[1]))
        for _ in range(2):  # the second pass removes the first one's error
            sizes = np.einsum("i,ij,ij->j", self.weights, left, left)
            found, _ = self.solve(self.levels.column_sums(self.weights, left), sizes, 1e-10)
            found = np.ascontiguousarray(found)
            for rows in row_slices(len(left), 2**15):
                left[rows] -= self.levels[rows].spread(found)
            total += found
        return left, total

    def null_probes(self, count: int) -> Array:
        """Random values of the levels that add up to zero in every row that has a weight."""
        values = np.random.default_rng(0).normal(size=(self.levels.size, count))
        return values - self.residuals(self.levels.spread(values))[1]

    def loadings(self, sums: Any) -> Any:
        """``sums @ R``, where R is a root of a generalised inverse.

        Past `MOST_EXACT` levels, those of the later factors count as uncorrelated given the first.
        """
        first = sums[:, : self._first] * self._roots[:, 0]
        if not self._others:
            return [first]
        reduced = sums[:, self._first :] - first @ self._merged
        if self._others <= MOST_EXACT:
            return [first, reduced @ self._root]
        return [first, reduced * np.sqrt(_reciprocal(self._diagonal))]

    def variances(self, levels: Levels) -> Array:
        """For some rows, the squared length of the `loadings` of their dummies."""

        def of(rows: slice) -> Array:
            parts = self.loadings(levels[rows].dummies())
            return np.sum([np.ravel((part * part).sum(axis=1)) for part in parts], axis=0)

        size = 2**22 // np.clip(self._others, 64, MOST_EXACT)
        return np.concatenate(list(map(of, row_slices(levels.rows, size))))

    @property
    def rank(self) -> int:
        """How many effects the rows determine. It takes the cube of the later factors' levels."""
        return int(np.count_nonzero(self._roots)) + (self._root.shape[1] if self._others else 0)

    def _crossed(self, pairs: list[tuple[int, int]]) -> Any:
        """The weights of pairs of levels, with a column for each level beyond the first factor."""
        if not pairs:
            return None
        levels, height = self.levels, self._others if pairs[0][0] else self._first
        starts = [max(part.start - self._first, 0) for part in levels.parts]
        placed = [c + start if start else c for c, start in zip(levels.codes, starts, strict=True)]
        weights, rows, columns = (
            np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
            for arrays in zip(
                *((self.weights, placed[j], placed[k]) for j, k in pairs), strict=True
            )
        )
        table = sparse.coo_array((weights, (rows, columns)), (height, self._others))
        return table.toarray() if height * self._others <= 4 * levels.rows else table

    @functools.cached_property
    def _between_others(self) -> Any:
        table = self._crossed(list(itertools.combinations(range(1, len(self.levels.sizes)), 2)))
        return None if table is None else table + table.T

    @functools.cached_property
    def _merged(self) -> Any:
        """The table with one entry for each pair of levels, which takes a sort."""
        return self._table if isinstance(self._table, np.ndarray) else self._table.tocsr()

    @functools.cached_property
    def _diagonal(self) -> Array:
        """That of the other factors' equations, once the first is eliminated."""
        totals = self.totals[self._first :]
        left = totals - (self._merged**2).sum(axis=0)
        return np.where(left > _SINGULAR * totals, left, 0.0)

    @functools.cached_property
    def _root(self) -> Array:
        """A root of the pseudo-inverse of those equations."""
        matrix = np.diag(self.totals[self._first :]) - self._merged.T @ self._merged
        matrix = matrix if self._between_others is None else matrix + self._between_others
        scale = np.sqrt(self._inverse[self._first :])
        values, vectors = np.linalg.eigh(scale * matrix * scale.T)
        if values[0] < -100 * _SINGULAR:
            raise Unsolved
        return scale * vectors[:, values > _SINGULAR] / np.sqrt(values[values > _SINGULAR])

    def _iterate_in_parts(
        self, right: Array, start: Array, tol: float, noise: Array
    ) -> tuple[Array, Array]:
        def iterate(columns: slice) -> tuple[Array, Array]:
            return self._iterate(
                right[:, columns].copy(), start[:, columns].copy(), tol, noise[columns]
            )

        parts = row_slices(right.shape[1], (right.shape[1] + 1) // 2)
        solutions, residuals = zip(*parallel_map(iterate, parts), strict=True)
        return np.hstack(solutions), np.hstack(residuals)

    def _iterate(
        self, residual: Array, solution: Array, tol: float, noise: Array
    ) -> tuple[Array, Array]:
        """Conjugate gradients for each right side, from a start: the solutions and residuals."""
        table, plain = self._table, self._inverse[self._first :]
        goal = np.maximum(tol**2 * _dots(residual, plain * residual), noise)
        if solution.any():
            residual -= self._reduced_times(table, solution)
        scaling, direction, previous = plain, np.zeros_like(solution), np.full(len(goal), np.inf)
        for step in range(_MOST_STEPS):
            is_open = _dots(residual, plain * residual) > goal
            if not is_open.any():
                return solution, residual
            if step == _QUICK_STEPS:  # few rows link the levels, so the true diagonal is worth it
                table, scaling = self._merged, _reciprocal(self._diagonal)[:, None]
                previous = np.full_like(previous, np.inf)
            size = _dots(residual, scaled := scaling * residual)
            direction = (scaled + direction * (size / previous)) * is_open
            image = np.zeros_like(direction)
            image[:, is_open] = self._reduced_times(table, direction[:, is_open])
            curvature = np.where(is_open, _dots(direction, image), np.inf)
            if not (curvature > 0).all():
                break
            solution += direction * (size / curvature)
            residual -= image * (size / curvature)
            previous = np.where(is_open, size, np.inf)
        raise Unsolved

    def _reduced_times(self, table: Any, values: Array) -> Array:
        """The product with the other factors' equations, once the first is eliminated."""
        image = self.totals[self._first :, None] * values - table.T @ (table @ values)
        return image if self._between_others is None else image + self._between_others @ values


def rank(levels: Levels, used: Array) -> int:
    """How many effects the `used` rows determine; an upper bound, for three large factors."""
    count, others = len(levels.sizes), levels.size - levels.sizes[0]
    if count > 2 and others <= MOST_EXACT:
        return NormalEquations(levels, used * 1.0).rank
    levels = levels if used.all() else levels[used]
    if count == 1:
        return int(np.count_nonzero(np.bincount(levels.codes[0])))
    # Each connected set of two factors' levels can trade a constant between them. A level without
    # rows is such a set on its own.
    sets = levels.components(0, 1)[0]
    if count == 3:
        sizes = [np.bincount(levels.codes[j], minlength=levels.sizes[j]) for j in (0, 1)]
        empty = [int(np.sum(own == 0)) for own in sizes]
        sets += max(levels.components(j, 2)[0] - empty[j] for j in (0, 1))
    return int(levels.size - sets)


class Absorption(NamedTuple):
    """Which combinations of some columns the dummies explain exactly, in the rows with a weight.

    Attributes
    ----------
    kept : ndarray
        The columns that the dummies and the earlier columns do not explain.
    null, effects : ndarray
        For each other column, a combination with ``matrix @ null + D @ effects == 0``.
    triangle : ndarray
        That of what the dummies leave of the columns.
    """

    kept: Array
    null: Array
    effects: Array
    triangle: Array

    @classmethod
    def of(cls, equations: NormalEquations, matrix: Array) -> Absorption:
        """Under the weights of the equations."""
        left, coefficients = equations.residuals(matrix)
        left *= np.sqrt(equations.weights)[:, None]
        parts = (linalg.triangle(left[rows]) for rows in row_slices(len(left), 2**15))
        factor = functools.reduce(linalg.stack_triangles, parts)
        lengths = np.sqrt(np.einsum("i,ij,ij->j", equations.weights, matrix, matrix))
        factor *= np.linalg.norm(factor, axis=0) > linalg.ALIASING_TOLERANCE * lengths
        kept = linalg.independent_columns(factor, lengths=lengths)
        null = linalg.null_vectors(factor, kept)
        return cls(kept, null, -coefficients @ null, factor)


def _reciprocal(values: Array) -> Array:
    """Zero for a level without weight."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 1e-280)


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
