"""Normal orthant probabilities by the GHK simulator, with their derivatives."""

import functools

import numpy as np
from scipy import special
from scipy.stats import qmc

from glmlinks.numerics import Array, student
from glmlinks.numerics.parallel import parallel_map, row_slices


@functools.lru_cache(maxsize=32)
def sobol_points(dimensions: int, count: int, seed: int) -> Array:
    """Scrambled Sobol points, a row per dimension."""
    points = qmc.Sobol(dimensions, rng=np.random.default_rng(seed)).random(count)
    return np.ascontiguousarray(points.T) + 2.0**-31


def log_orthant(
    means: Array, signs: Array, correlation: Array, points: Array, slopes: bool
) -> tuple[Array, Array]:
    """The log-chance that correlated normals have given signs.

    All rows share the points. The simulated chances of all patterns then add up to one, so the
    errors of a log-likelihood largely cancel.

    Parameters
    ----------
    means, signs : ndarray, rows by outcomes
        A sign of 0 leaves its outcome free.
    correlation : ndarray
        A stack of one matrix, or of one for each row.
    points : ndarray
        From `sobol_points`, with one dimension fewer than there are outcomes.
    slopes : bool
        Whether to differentiate.

    Returns
    -------
    value : ndarray
        NaN where the matrix is not positive definite.
    gradient : ndarray
        For each row: in the means, then in the correlations above the diagonal, row by row.
    """
    size = means.shape[1]
    valid = np.linalg.eigvalsh(np.nan_to_num(correlation))[:, 0] > 1e-10
    factor = np.linalg.cholesky(np.where(valid[:, None, None], correlation, np.eye(size)))

    def part(rows: slice) -> tuple[Array, Array]:
        own = factor if len(factor) == 1 else factor[rows]
        return _simulate(means[rows], signs[rows], own, points, slopes)

    values, gradients = zip(
        *parallel_map(part, row_slices(len(means), 2**14 // points.shape[1] + 1)), strict=True
    )
    return np.where(valid, np.concatenate(values), np.nan), np.concatenate(gradients)


def _simulate(
    means: Array, signs: Array, factor: Array, points: Array, slopes: bool
) -> tuple[Array, Array]:
    (rows, size), count = means.shape, points.shape[1]
    draws = np.zeros((rows, size, count))
    directions = np.where(signs == 0, 1.0, signs)[:, :, None]
    rates = directions / np.einsum("njj->nj", factor)[:, :, None]
    bounds, log_chances = [], []
    for j in range(size):
        centre = means[:, j, None] + ((factor[:, j : j + 1, :j] @ draws[:, :j])[:, 0] if j else 0.0)
        bound = centre * rates[:, j]
        bound[signs[:, j] == 0] = 30.0
        is_far = bound.min(initial=0) < -30
        chance = special.ndtr(bound)
        bounds.append(bound)
        log_chances.append(special.log_ndtr(bound) if is_far else np.log(chance))
        if j < size - 1:
            quantile = (
                special.ndtri_exp(np.log(points[j]) + log_chances[j])
                if is_far
                else special.ndtri(points[j] * chance)
            )
            draws[:, j] = -directions[:, j] * quantile
    logs = sum(log_chances[1:], log_chances[0])
    top = logs.max(axis=1, keepdims=True)
    weights = np.exp(logs - top)
    total = weights.sum(axis=1, keepdims=True)
    value = (top + np.log(total / count))[:, 0]
    if not slopes:
        return value, np.zeros((rows, 0))

    # The same steps backwards, carrying the derivative in each conditional mean.
    weights /= total
    pulls, diagonal = np.empty_like(draws), np.empty((rows, size))
    for j in reversed(range(size)):
        pull = weights * np.exp(student.log_density(bounds[j], np.inf) - log_chances[j])
        if j < size - 1:
            later = (factor[:, j + 1 :, j : j + 1].mT @ pulls[:, j + 1 :])[:, 0]
            pull -= (
                later
                * directions[:, j]
                * points[j]
                * np.exp((draws[:, j] ** 2 - bounds[j] ** 2) / 2)
            )
        pulls[:, j] = pull * rates[:, j]
        diagonal[:, j] = -(pulls[:, j] * bounds[j]).sum(axis=1) * directions[:, j, 0]
    by_factor = np.tril(pulls @ draws.mT, -1) + diagonal[:, :, None] * np.eye(size)
    inner = np.tril(factor.mT @ by_factor) * (1 - np.eye(size) / 2)
    inverse = np.linalg.inv(factor)
    by_matrix = inverse.mT @ (inner + inner.mT) @ inverse
    return value, np.hstack([pulls.sum(axis=2), by_matrix[:, *np.triu_indices(size, 1)]])
