"""Mixtures of multivariate t distributions, fitted to a posterior."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmlinks.numerics import Array

#: The share, degrees of freedom and width of the component that keeps every weight bounded.
_GUARD_SHARE, _GUARD_DF, _GUARD_WIDTH = 0.07, 3.0, 1.8


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components with shares, centres, Cholesky factors of their scales, and degrees of freedom."""

    shares: Array
    centres: Array
    factors: Array
    dfs: Array

    @classmethod
    def guarded(cls, shares: Array, centres: Array, covariances: Array, df: float) -> Mixture:
        """The components, and a wide one with heavy tails over them all."""
        centre = shares @ centres
        apart = centres - centre
        whole = np.tensordot(shares, covariances, 1) + (apart.T * shares) @ apart
        return cls(
            np.append((1 - _GUARD_SHARE) * shares, _GUARD_SHARE),
            np.vstack([centres, centre]),
            np.linalg.cholesky(np.concatenate([covariances, [_GUARD_WIDTH**2 * whole]])),
            np.append(np.full(len(shares), df), _GUARD_DF),
        )

    @classmethod
    def joined(cls, shares: Array, parts: list[Mixture]) -> Mixture:
        """Mixtures side by side. None gets so small a share that its mass could be missed."""
        shares = 0.8 * shares + 0.2 / len(shares)
        return cls(
            np.concatenate(
                [share * part.shares for share, part in zip(shares, parts, strict=True)]
            ),
            np.concatenate([part.centres for part in parts]),
            np.concatenate([part.factors for part in parts]),
            np.concatenate([part.dfs for part in parts]),
        )

    @classmethod
    def fitted(cls, points: Array, weights: Array, rng: np.random.Generator) -> Mixture:
        """By weighted EM, with as many components as the weights' effective size can pay for."""
        weights = weights / weights.sum()
        size, effective = points.shape[1], 1 / (weights @ weights)
        count = int(np.clip(effective / (2.5 * size * (size + 3)), 1, 6))
        centre = weights @ points
        overall = ((points - centre).T * weights) @ (points - centre)
        overall = overall + np.diag(overall.diagonal()) * 1e-10
        df = 12.0 + size / 2
        shares, covariances = np.full(count, 1 / count), np.array([overall] * count)
        centres = points[rng.choice(len(points), count, p=weights)] if count > 1 else centre[None]
        for _ in range(20 if count > 1 else 0):
            logs, distances = cls(
                shares, centres, np.linalg.cholesky(covariances), np.full(count, df)
            ).components(points)
            owned = special.softmax(logs, axis=0) * weights
            pulls = owned * (df + size) / (df + distances)
            shares = (owned.sum(axis=1) + 1e-3) / (1 + count * 1e-3)
            centres = (pulls @ points + 1e-9 * centre) / (pulls.sum(axis=1)[:, None] + 1e-9)
            apart = points - centres[:, None]
            # A few imaginary points from the overall shape keep a small component from collapsing.
            prior = size / effective
            covariances = ((apart.mT * pulls[:, None]) @ apart + prior * overall / count) / (
                shares + prior
            )[:, None, None]
        return cls.guarded(shares, centres, covariances, df)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws."""
        which = rng.choice(len(self.shares), count, p=self.shares / self.shares.sum())
        points = rng.standard_normal((count, self.centres.shape[1]))
        points /= np.sqrt(rng.chisquare(self.dfs[which]) / self.dfs[which])[:, None]
        for k, (centre, factor) in enumerate(zip(self.centres, self.factors, strict=True)):
            points[which == k] = centre + points[which == k] @ factor.T
        return points

    def log_density(self, points: Array) -> Array:
        """The normalised log-density."""
        logs = self.components(points)[0]
        top = logs.max(axis=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))

    def components(self, points: Array) -> tuple[Array, Array]:
        """Each component's weighted log-density, and its squared distances from the points."""
        size, dfs = points.shape[1], self.dfs[:, None]
        white = np.linalg.inv(self.factors) @ (
            np.ascontiguousarray(points.T) - self.centres[:, :, None]
        )
        distances = np.einsum("kdn,kdn->kn", white, white)
        constants = np.log(self.shares) - np.log(np.einsum("kdd->kd", self.factors)).sum(axis=1)
        constants += special.gammaln((self.dfs + size) / 2) - special.gammaln(self.dfs / 2)
        constants -= size / 2 * np.log(self.dfs * math.pi)
        return constants[:, None] - (dfs + size) / 2 * np.log1p(distances / dfs), distances


@dataclass(frozen=True, eq=False)
class Modes:
    """A posterior's modes, with the normal approximation at each. The first has the most mass.

    Modes can differ a thousandfold in width, so each gets a mixture of its own.
    """

    shares: Array
    centres: Array
    covariances: Array

    def first_guess(self) -> Mixture:
        """The normal approximations, with heavier tails."""
        return Mixture.joined(self.shares, [self._around(k) for k in range(len(self.shares))])

    def fitted(self, points: Array, weights: Array, rng: np.random.Generator) -> Mixture:
        """A mixture for the weighted points around each mode, where there are enough of them."""
        if len(self.shares) == 1:
            return Mixture.fitted(points, weights, rng)
        logs = [self._around(k).log_density(points) for k in range(len(self.shares))]
        nearest, parts = np.argmax(logs, axis=0), []
        for k in range(len(self.shares)):
            own = (nearest == k) & (weights > 1e-100)
            # A chain repeats its points, and the repeats say nothing more of a shape.
            masses = np.bincount(np.unique(points[own, 0], return_inverse=True)[1], weights[own])
            is_enough = masses.sum() ** 2 > 5 * (points.shape[1] + 1) * (masses @ masses)
            parts.append(
                Mixture.fitted(points[own], weights[own], rng) if is_enough else self._around(k)
            )
        return Mixture.joined(np.bincount(nearest, weights, len(parts)) / weights.sum(), parts)

    def _around(self, k: int) -> Mixture:
        return Mixture.guarded(np.ones(1), self.centres[[k]], self.covariances[[k]], 30.0)


def efficiency(log_weights: Array) -> float:
    """The effective size of importance weights, as a share of their number."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / (weights**2).mean())
