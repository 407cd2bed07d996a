"""The last link of the chain rule: from linear indices back to the parameters."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.linalg import indices, row_sum, weighted_cross

_ONE = np.ones((1, 1))


class Piece(NamedTuple):
    """``matrix @ params[positions]``. A matrix of one row stands for all rows."""

    matrix: Array
    positions: Any


class Chain:
    """Makes jets of linear functions of `params`, and takes derivatives back to `params`.

    Rows run along the last axis. `params` may have leading axes, for many vectors at once.
    """

    def __init__(self, params: Array) -> None:
        self.params = params
        self.pieces: list[Sequence[Piece]] = []

    def of_rows(self, rows: slice) -> Chain:
        """The same variables, over some of the rows."""
        chain = Chain(self.params)
        chain.pieces = [
            [Piece(matrix if len(matrix) == 1 else matrix[rows], at) for matrix, at in pieces]
            for pieces in self.pieces
        ]
        return chain

    def value(self, piece: Piece) -> Array:
        """The value of one piece."""
        return indices(piece.matrix, self.params[..., piece.positions])

    def variable(self, pieces: Sequence[Piece], value: Numeric, order: int) -> Jet:
        """A new variable: the sum of `pieces` and of a constant, which comes to `value`."""
        self.pieces.append(pieces)
        return Jet.variable(value, len(self.pieces) - 1, order)

    def scalar(self, position: int, order: int) -> Jet:
        """A new variable that is one of the parameters."""
        positions = slice(position, position + 1)
        return self.variable([Piece(_ONE, positions)], self.params[..., positions], order)

    def gradient(self, jet: Jet, weights: Array | None) -> Array:
        """The gradient of the weighted sum of a jet's rows."""
        total = np.zeros(self.params.shape)
        for key, slope in jet.first.items():
            slope = _weighted(slope, jet, weights)
            for matrix, positions in self.pieces[key]:
                total[..., positions] += row_sum(_condensed(slope, len(matrix)), matrix)
        return total

    def hessian(self, jet: Jet, weights: Array | None) -> Array:
        """The Hessian of the weighted sum of a jet's rows. Positions must be slices."""
        total = np.zeros((*self.params.shape, self.params.shape[-1]))
        for (k, m), curvature in jet.second.items():
            curvature = _weighted(curvature, jet, weights)
            for (left, rows), (right, columns) in itertools.product(self.pieces[k], self.pieces[m]):
                if len(left) == len(right):
                    block = weighted_cross(left, _condensed(curvature, len(left)), right)
                elif len(right) == 1:
                    block = row_sum(curvature, left)[..., None] * right
                else:
                    block = left.T * row_sum(curvature, right)[..., None, :]
                total[..., rows, columns] += block
                if k != m:
                    total[..., columns, rows] += block.mT
        return total

    def jacobian(self, jet: Jet, rows: int) -> Array:
        """The gradient of each of a jet's `rows`. It may be a design itself: do not change it."""
        terms = [(piece, slope) for key, slope in jet.first.items() for piece in self.pieces[key]]
        if len(terms) == 1:
            (matrix, positions), slope = terms[0]
            is_dense = isinstance(matrix, np.ndarray) and matrix.shape == (rows, len(self.params))
            if is_dense and (isinstance(positions, slice) or (np.diff(positions) > 0).all()):
                is_one = np.ndim(slope) == 0 and slope == 1
                return matrix if is_one else matrix * np.reshape(slope, (-1, 1))
        total = np.zeros((self.params.shape[-1], rows))
        for (matrix, positions), slope in terms:
            total[positions] += matrix.T * slope
        return total.T

    def summed_jacobian(self, jet: Jet, weights: Array | None, members: Any) -> Array:
        """``members @`` the weighted `jacobian`. Each column of that CSC matrix has a single 1."""
        total, scaled = np.zeros((members.shape[0], self.params.shape[-1])), members.copy()
        for key, slope in jet.first.items():
            scaled.data = np.ascontiguousarray(_weighted(slope, jet, weights), dtype=float)
            for matrix, positions in self.pieces[key]:
                rows = members.shape[1]
                whole = matrix if len(matrix) == rows else np.repeat(matrix, rows, axis=0)
                total[:, positions] += row_sum(scaled, whole)
        return total


def _weighted(derivative: Numeric, jet: Jet, weights: Array | None) -> Array:
    if np.shape(derivative) != np.shape(jet.value):
        derivative = np.broadcast_to(derivative, np.shape(jet.value))
    return derivative if weights is None else derivative * weights


def _condensed(values: Array, rows: int) -> Array:
    return values if values.shape[-1] == rows else values.sum(axis=-1, keepdims=True)
