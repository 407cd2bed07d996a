"""Linear algebra that does not depend on the scale of the columns."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, null_space, solve_triangular

from glmlinks.numerics import Array
from glmlinks.numerics.split import SplitMatrix

#: A column is aliased when less than this share of its length is its own.
ALIASING_TOLERANCE = 1e-11
#: A row with more leverage than this is fitted exactly, but for round-off.
FULL_LEVERAGE = 1 - 1e-7
#: From so many parameters, it pays to spare products and decompositions of square matrices.
_LARGE = 100


def row_sum(weights: Array, matrix: Array) -> Array:
    """``weights @ matrix``. That operator keeps the GIL when its result is small; this does not."""
    if isinstance(matrix, SplitMatrix):
        return np.matmul(weights, matrix)
    if weights.ndim > 1:
        return weights @ matrix
    # `dot` would copy a block of a matrix that is stored by columns.
    return np.dot(weights, matrix) if matrix.flags.forc else np.einsum("n,np->p", weights, matrix)


def weighted_cross(left: Array, weights: Array, right: Array) -> Array:
    """``left.T @ diag(weights) @ right``, for each leading row of `weights` if it has any."""
    if isinstance(left, SplitMatrix) or isinstance(right, SplitMatrix):
        if left is right and weights.ndim == 1:
            return left.cross(weights)
        return weighted_cross(np.asarray(left), weights, np.asarray(right))
    if weights.ndim > 1:
        return (left.T * weights[..., None, :]) @ right
    if left is right and weights.max(initial=0) <= 0:
        # The product of a matrix with itself takes half the work.
        return -gram(left * np.sqrt(-weights)[:, None])
    return (
        np.dot(left.T, right * weights[:, None])
        if left.flags.forc
        else np.dot(left.T * weights, right)
    )


def indices(matrix: Array, coefficients: Array) -> Array:
    """``coefficients @ matrix.T``, which has the rows along its last axis."""
    if isinstance(matrix, SplitMatrix) and coefficients.ndim <= 2:
        return (matrix @ coefficients.T).T
    return coefficients @ matrix.T


def scaled(matrix: Array, rows: Array, columns: Array) -> Array:
    """With each row and each column multiplied by a number."""
    if isinstance(matrix, SplitMatrix):
        return matrix.scaled(rows, columns)
    return matrix * columns * rows[:, None]


def entrywise(matrix: Array, function: Callable[[Array], Array]) -> Array:
    """With a function of each entry, which must leave zeros as they are."""
    return matrix.entrywise(function) if isinstance(matrix, SplitMatrix) else function(matrix)


def gram(matrix: Array) -> Array:
    """``matrix.T @ matrix``, without the GIL."""
    if isinstance(matrix, SplitMatrix):
        return matrix.cross(np.ones(len(matrix)))
    return np.dot(matrix.T, matrix)


def column_ends(matrix: Array) -> Array:
    """Each column's least value, negated, above its greatest; so ``np.maximum`` merges two."""
    matrix = np.asarray(matrix)
    if matrix.flags.c_contiguous and matrix.size and len(matrix) >= 256:
        # NumPy is slow to reduce many short rows, so lay 64 of them end to end first.
        wide = matrix[: len(matrix) // 64 * 64].reshape(-1, 64 * matrix.shape[1])
        folded = np.reshape([wide.min(axis=0), wide.max(axis=0)], (128, -1))
        matrix = np.vstack([folded, matrix[-64:]])
    return np.array([-matrix.min(axis=0, initial=np.inf), matrix.max(axis=0, initial=-np.inf)])


def unit_diagonal(matrix: Array) -> tuple[Array, Array]:
    """Scale a symmetric matrix to a diagonal of ones; also return the divisors."""
    scale = np.sqrt(np.abs(matrix.diagonal(0, -2, -1)))
    scale[scale == 0] = 1.0
    return matrix / scale[..., None, :] / scale[..., None], scale


def condition_number(matrix: Array) -> Any:
    """The condition of symmetric matrices at their best scaling; inf unless positive definite."""
    if not matrix.shape[-1]:
        return 1.0
    is_finite = np.isfinite(matrix).all(axis=(-2, -1), keepdims=True)
    scaled = unit_diagonal(np.where(is_finite, matrix, 0))[0]
    if matrix.ndim == 2 and len(matrix) > 3 * _LARGE and (factor := _cholesky(scaled)) is not None:
        largest = _largest_eigenvalue(lambda x: scaled @ x, len(scaled))
        return largest * _largest_eigenvalue(lambda x: lapack.dpotrs(factor, x)[0], len(scaled))
    values = np.linalg.eigvalsh(scaled)
    is_definite = values[..., 0] > 0
    return np.where(is_definite, values[..., -1] / np.where(is_definite, values[..., 0], 1), np.inf)


def _largest_eigenvalue(times: Callable[[Array], Array], size: int) -> float:
    """By the power method, to well within a factor of two, which serves to judge a condition."""
    vector = np.random.default_rng(0).normal(size=size)
    for _ in range(8):
        vector = times(vector / np.linalg.norm(vector))
    return float(np.linalg.norm(vector))


def solve(matrix: Array, right: Array) -> Array:
    """``np.linalg.solve``, which is quick where the matrix is diagonal, as most bases are."""
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()) == len(matrix):
        return (right.T / matrix.diagonal()).T
    return np.linalg.solve(matrix, right)


def solve_positive(matrix: Array, right: Array, least: float = 1e-13) -> Array | None:
    """Solve by Cholesky's method; None unless every pivot is over `least` of its diagonal entry."""
    if not matrix.size:
        return right
    factor, solution, failed = lapack.dposv(matrix, right)
    if failed or not (factor.diagonal() ** 2 > least * matrix.diagonal()).all():
        return None
    return solution


def _cholesky(matrix: Array) -> Array | None:
    """The upper factor, if the matrix is clearly positive definite."""
    factor, failed = lapack.dpotrf(matrix)
    return (
        None if failed or not (factor.diagonal() ** 2 > 1e-9 * matrix.diagonal()).all() else factor
    )


def _is_identity(matrix: Array) -> bool:
    """Whether a product with it can be skipped."""
    size = len(matrix)
    return matrix.shape[1] == size == np.count_nonzero(matrix) and bool(
        (matrix.diagonal() == 1).all()
    )


def product(left: Array, right: Array) -> Array:
    """``left @ right``, which is quick where `left` is large and mostly zeros."""
    is_sparse = len(right) > _LARGE and np.count_nonzero(left) <= 4 * len(left)
    return sparse.csr_array(left) @ right if is_sparse else left @ right


def within(matrix: Array, basis: Array) -> Array:
    """``basis.T @ matrix @ basis``, for a symmetric matrix or a stack of them."""
    if matrix.ndim > 2 or len(matrix) <= _LARGE:
        return basis.T @ matrix @ basis
    return product(basis.T, product(basis.T, matrix).T)


def inverse_within(matrix: Array, basis: Array) -> Array:
    """Invert a positive definite matrix on the span of `basis`; NaN if it is not one there."""
    if len(matrix) > _LARGE and _is_identity(basis) and (factor := _cholesky(matrix)) is not None:
        upper = lapack.dpotri(factor)[0]
        whole = upper + upper.T
        np.fill_diagonal(whole, upper.diagonal())
        return whole
    solved = solve_positive(within(matrix, basis), basis.T)
    return np.full_like(matrix, np.nan) if solved is None else product(basis, solved)


def square_root(covariance: Array) -> Array:
    """A matrix ``root`` with ``root @ root.T == covariance``, which may be singular."""
    if not np.isfinite(covariance).all():
        return np.full_like(covariance, np.nan)
    if len(covariance) > _LARGE and (factor := _cholesky(covariance)) is not None:
        return factor.T
    scaled, scale = unit_diagonal(covariance)
    values, vectors = np.linalg.eigh(scaled)
    return scale[:, None] * (vectors * np.sqrt(np.where(values > 1e-15, values, 0))) @ vectors.T


def inverse_root(curvature: Array, least: float = 1e-10) -> Array:
    """A square root of the inverse of a symmetric matrix, whatever the signs of its eigenvalues."""
    scaled, scale = unit_diagonal(curvature)
    values, vectors = np.linalg.eigh(scaled)
    return vectors / np.sqrt(np.maximum(np.abs(values), least)) / scale[:, None]


def triangle(matrix: Array) -> Array:
    """The R of a QR decomposition, which has the same column geometry in few rows."""
    if isinstance(matrix, SplitMatrix) and len(matrix):
        few, size = matrix.condensed(), 2 * matrix.shape[1] + 1000
        parts = (triangle(np.asarray(few[at : at + size])) for at in range(0, len(few), size))
        return functools.reduce(stack_triangles, parts)
    return np.asarray(np.linalg.qr(np.asarray(matrix), mode="r"))


def stack_triangles(upper: Array, lower: Array) -> Array:
    """The `triangle` of two sets of rows, from that of each."""
    return triangle(np.vstack([upper, lower]))


def independent_columns(
    matrix: Array, tolerance: float = ALIASING_TOLERANCE, lengths: Array | None = None
) -> Array:
    """Mark each column that is not a combination of those before it.

    The `tolerance` is a share of the columns' `lengths`, which are their own by default.
    """
    lengths = np.linalg.norm(matrix, axis=0) if lengths is None else lengths
    basis, count = np.empty((min(matrix.shape), len(matrix))), 0
    independent = np.zeros(matrix.shape[1], dtype=bool)
    for start in range(0, matrix.shape[1], 64):  # in batches, for products of matrices
        earlier, batch = count, _beyond(basis[:count], matrix[:, start : start + 64].T)
        for j, column in enumerate(batch, start):
            own = _beyond(basis[earlier:count], column)
            length = np.linalg.norm(own)
            if length > tolerance * lengths[j] and count < len(basis):
                independent[j], basis[count], count = True, own / length, count + 1
    return independent


def _beyond(basis: Array, vectors: Array) -> Array:
    """The part of some vectors that is orthogonal to the rows of an orthonormal basis."""
    for _ in range(2):  # a second pass removes the first one's round-off
        vectors = vectors - vectors @ basis.T @ basis
    return vectors


def null_vectors(matrix: Array, independent: Array) -> Array:
    """One vector with ``matrix @ vector == 0`` per dependent column, with exact zeros."""
    vectors = np.eye(len(independent))[:, ~independent]
    if independent.any() and not independent.all():
        q, r = np.linalg.qr(matrix[:, independent])
        vectors[independent] = -solve_triangular(r, q.T @ matrix[:, ~independent])
        shares = np.abs(vectors) * np.linalg.norm(matrix, axis=0)[:, None]
        vectors[independent[:, None] & (shares <= 1e-10 * shares.max(axis=0))] = 0.0
    return vectors


def restricted(free: Array, constraints: Array) -> Array:
    """The part of the span of `free` in which ``constraints @ theta`` does not change."""
    lengths = np.linalg.norm(constraints, axis=1, keepdims=True)
    moves = product(free.T, (constraints / lengths).T).T
    # Directions that no constraint touches stay as they are, which keeps a large basis sparse.
    is_touched = moves.any(axis=0)
    basis = np.hstack(
        [free[:, ~is_touched], free[:, is_touched] @ null_space(moves[:, is_touched])]
    )
    # Held parameters must not move at all.
    basis[np.abs(basis).max(axis=1, initial=0) < 1e-13] = 0.0
    return basis


def satisfying(theta: Array, constraints: Array, values: Array, metric: Array) -> Array:
    """The point with ``constraints @ point == values`` that is nearest in a covariance `metric`."""
    axes, triangle = np.linalg.qr(constraints.T)
    constraints, gap = axes.T, np.linalg.solve(triangle.T, values - constraints @ theta)
    pull = metric @ constraints.T
    return theta + pull @ np.linalg.solve(constraints @ pull, gap)
