"""Which linear functions run off to infinity along a cone of directions."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from glmlinks.numerics import Array
from glmlinks.numerics.parallel import row_slices

_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Cone:
    """Coefficients that are not determined, except that some functions of them tend to +inf.

    Attributes
    ----------
    null : ndarray
        Its columns span the directions in which the coefficients are not determined.
    generators : ndarray
        Each row is ``x @ null`` for an x whose index tends to +inf, scaled to length one.
    """

    null: Array
    generators: Array

    def project(self, matrix: Array, columns: Array | slice = slice(None)) -> Array:
        """``matrix @ null`` stacked on the size of its terms. Projections of columns add up."""
        null = self.null[columns]
        used = np.flatnonzero(null.any(axis=1))
        matrix, null = matrix[:, used], null[used]
        return np.stack([matrix @ null, np.abs(matrix) @ np.abs(null)])

    def moves(self, matrix: Array) -> Array:
        """Which rows have an index that is infinite or not determined."""
        parts = row_slices(len(matrix), 2**20 // max(self.null.shape[1], 1) + 1)
        return np.concatenate([cleaned(self.project(matrix[rows])).any(axis=1) for rows in parts])

    def sides(self, projection: Array) -> Array:
        """For each row: 0 if its index is finite, 1 or -1 if it is infinite, else NaN."""
        points = cleaned(projection)
        sides = np.zeros(len(points))
        rows = np.flatnonzero(points.any(axis=1))
        sides[rows] = np.nan
        rows = rows[np.isfinite(points[rows]).all(axis=1)]
        if len(rows) and len(self.generators):
            points = unit_rows(points[rows])
            rises = self._contains(points)
            sides[rows[rises]] = 1.0
            sides[rows[~rises][self._contains(-points[~rises])]] = -1.0
        return sides

    @functools.cached_property
    def _inverse(self) -> Array | None:
        """That of the generators, if they are a basis: as they are where only whole levels are."""
        if self.generators.shape[0] != self.generators.shape[1]:
            return None
        try:
            inverse = np.linalg.inv(self.generators)
        except np.linalg.LinAlgError:
            return None
        return inverse if np.abs(inverse).max() < 1e4 else None

    def _contains(self, points: Array) -> Array:
        """Which points are sums of generators. Each proof is reused for all points it fits."""
        if (inverse := self._inverse) is not None:
            return (points @ inverse).min(axis=1) >= -_TOLERANCE
        inside = np.zeros(len(points), dtype=bool)
        undecided = np.arange(len(points))
        while len(undecided):
            rest = points[undecided]
            weights, _ = optimize.nnls(self.generators.T, rest[0], maxiter=100 * rest.shape[1])
            residual = rest[0] - weights @ self.generators
            distance = np.linalg.norm(residual)
            if distance > 10 * _TOLERANCE:
                decided = rest @ residual > distance * min(distance / 2, 1e-6)
                decided[0] = True
            else:
                support = self.generators[weights > 0]
                shares = rest @ np.linalg.pinv(support)
                decided = (shares >= -_TOLERANCE).all(axis=1)
                decided &= np.abs(shares @ support - rest).max(axis=1) <= _TOLERANCE
                decided[0] = True
                inside[undecided[decided]] = True
            undecided = undecided[~decided]
        return inside


def cleaned(projection: Array) -> Array:
    """The points of a projection, with round-off set to zero."""
    points, sizes = projection
    return np.where(np.abs(points) <= _TOLERANCE * sizes, 0.0, points)


def unit_rows(points: Array) -> Array:
    """Rows scaled to length one."""
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def distinct(points: Array) -> Array:
    """The position of one of each kind of unit row, by a projection that others will not share."""
    probe = np.random.default_rng(0).standard_normal(len(points.T))
    return np.unique(np.round(points @ probe, 13), return_index=True)[1]


def distinct_rows(points: Array) -> Array:
    """Unit rows without repeats."""
    return points[distinct(points)]
