"""The Anderson-Rubin set for the coefficient of a probit's endogenous regressor.

The instruments' slopes in the outcome's reduced form are one ratio times those in the first stage.
That can be tested for any ratio, however weak the instruments are. The coefficient follows from the
ratio, the first stage's sigma and the reduced form's correlation. The data determine the last two
well, and they may spend what the ratio leaves of the critical value (Stock and Wright, 2000).
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from glmlinks.numerics import Array

#: Ratios are searched as angles, which reach both infinities.
_RIGHT_ANGLE = 1.57079


@dataclass(frozen=True, eq=False)
class ReducedForm:
    """Estimates and their covariance.

    Attributes
    ----------
    params : ndarray
        The instruments' slopes in the outcome's reduced form and in the first stage, the log of
        sigma, and the inverse tanh of the reduced form's correlation.
    covariance : ndarray
    """

    params: Array
    covariance: Array

    def confidence_set(self, alpha: float, df: float) -> Array:
        """A row for each interval, given the degrees of freedom of the covariance."""
        if not np.isfinite(self.covariance).all():
            return np.full((1, 2), np.nan)
        count = len(self.params) // 2 - 1
        critical = special.chdtri(count, alpha)
        if df < np.inf:
            critical = count * special.fdtri(count, df, 1 - alpha)
        merged: list[list[float]] = []
        spans = self._accepted_angles(critical)
        for low, high in sorted(self._coefficients(a, b, critical) for a, b in spans):
            if merged and low <= merged[-1][1]:
                merged[-1][1] = max(high, merged[-1][1])
            else:
                merged.append([low, high])
        return np.reshape(merged, (-1, 2))

    def _accepted_angles(self, critical: float) -> Array:
        def excess(angle: float) -> float:
            return float(self._given(np.array([angle]))[0][0] - critical)

        own, first = np.split(self.params[:-2], 2)
        centre = np.arctan(np.exp(self.params[-2]) * (own @ first) / (first @ first))
        near = centre + np.outer([-1, 1], np.geomspace(1e-5, 0.5, 100)).ravel()
        grid = np.concatenate([np.linspace(-2, 2, 1001), [centre], near])
        grid = np.unique(np.clip(grid, -_RIGHT_ANGLE, _RIGHT_ANGLE))
        is_kept = self._given(grid)[0] <= critical
        changes = np.flatnonzero(np.diff(is_kept))
        ends = [optimize.brentq(excess, grid[i], grid[i + 1]) for i in changes]
        return np.reshape([*grid[:1][is_kept[:1]], *ends, *grid[-1:][is_kept[-1:]]], (-1, 2))

    def _given(self, angles: Array) -> tuple[Array, Array, Array]:
        """For each ratio: its statistic, and the mean and covariance of the last two parameters."""
        count = len(self.params) // 2 - 1
        picks = np.eye(len(self.params))
        contrasts = picks[:count] - self._ratios(angles)[:, None, None] * picks[count:-2]
        gaps, shared = contrasts @ self.params, contrasts @ self.covariance
        inverse = np.linalg.pinv(shared @ contrasts.transpose(0, 2, 1), hermitian=True)
        slopes = shared[:, :, -2:].transpose(0, 2, 1) @ inverse
        return (
            np.einsum("ai,aij,aj->a", gaps, inverse, gaps),
            self.params[-2:] - np.einsum("aij,aj->ai", slopes, gaps),
            self.covariance[-2:, -2:] - slopes @ shared[:, :, -2:],
        )

    def _ratios(self, angles: Array) -> Array:
        return np.tan(angles) / np.exp(self.params[-2])

    def _coefficients(self, start: float, stop: float, critical: float) -> tuple[float, float]:
        """The extremes over a span of ratios, and the rim of each one's ellipse of the rest."""
        turn = np.linspace(0, 2 * np.pi, 360, endpoint=False)
        angles = start + (stop - start) * np.sin(np.linspace(0, np.pi / 2, 600)) ** 2
        statistics, means, covariances = self._given(angles)
        values, vectors = np.linalg.eigh(covariances)
        radii = np.sqrt(np.maximum(values, 0) * np.maximum(critical - statistics, 0)[:, None])
        rims = means[:, :, None] + vectors * radii[:, None] @ [np.cos(turn), np.sin(turn)]
        ratios, sigma, rho = self._ratios(angles)[:, None], np.exp(rims[:, 0]), np.tanh(rims[:, 1])
        found = ratios / np.sqrt((ratios * sigma - rho) ** 2 + 1 - rho**2)
        return found.min(), found.max()
