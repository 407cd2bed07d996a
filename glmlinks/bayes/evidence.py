"""The marginal likelihood, by bridge sampling or by the Laplace-Metropolis approximation."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmlinks.bayes import diagnostics
from glmlinks.bayes.density import Density
from glmlinks.bayes.modes import find_modes
from glmlinks.bayes.proposals import Mixture, Modes
from glmlinks.bayes.samplers import Independence
from glmlinks.numerics import Array

_MOST_DRAWS = 10_000


@dataclass(frozen=True, repr=False)
class Evidence:
    """A log marginal likelihood. ``float()`` gives its value.

    Attributes
    ----------
    value : float
    error : float
        The Monte Carlo error. For "laplace-metropolis" it leaves out the approximation's own.
    method : str
    """

    value: float
    error: float
    method: str

    def __float__(self) -> float:
        return self.value

    def __format__(self, specification: str) -> str:
        return format(self.value, specification) if specification else repr(self)

    def __repr__(self) -> str:
        error = f"Monte Carlo error {self.error:.3f}"
        return f"Log marginal likelihood {self.value:.3f} ({error}; {self.method})"


def bridge(
    density: Density, thetas: Array, densities: Array, modes: Modes | None, rng: np.random.Generator
) -> Evidence:
    """Meng and Wong's optimal bridge. Half of each chain fits the mixture, and half is bridged."""
    chains, count, size = thetas.shape
    stride = -(-chains * count // (2 * _MOST_DRAWS))
    fitting = thetas[:, : count // 2 : stride].reshape(-1, size)
    fitting = fitting[:: len(fitting) // max(3000, 50 * size) + 1]
    mixture = (modes or Mixture).fitted(fitting, np.ones(len(fitting)), rng)
    kept, kept_densities = thetas[:, count // 2 :: stride], densities[:, count // 2 :: stride]
    ours = kept_densities - mixture.log_density(kept.reshape(-1, size)).reshape(chains, -1)
    proposals = mixture.draw(ours.size, rng)
    theirs = density.logs(proposals)[1] - mixture.log_density(proposals)
    value = float(np.median(ours))
    for _ in range(200):
        rising, falling = special.expit(theirs - value), special.expit(value - ours)
        change = math.log(rising.mean() / falling.mean())
        value += change
        if abs(change) < 1e-9:
            break
    # Fruehwirth-Schnatter's (2004) error, with the chain's autocorrelation.
    variance = (
        rising.var() / rising.mean() ** 2 / rising.size
        + (diagnostics.mean_error(falling) / falling.mean()) ** 2
    )
    return Evidence(value, float(np.sqrt(variance)), "bridge")


def afresh(density: Density, rng: np.random.Generator) -> float:
    """The log marginal likelihood from draws of its own; NaN if no mixture fits the density."""
    modes = find_modes(density)
    sampler = Independence(density, modes, rng, None)
    if sampler.efficiency < 0.02:
        return np.nan
    draws = sampler.run(4, 1000)
    return bridge(density, draws.thetas, draws.densities, modes, rng).value


def laplace_metropolis(density: Density, thetas: Array) -> Evidence:
    """Lewis and Raftery's (1997), at the posterior mean of the unbounded parameters."""
    flat = thetas.reshape(-1, thetas.shape[2])
    parts = [flat, *np.array_split(flat, 4)]
    heights = density.logs(np.array([part.mean(axis=0) for part in parts]))[1]
    volumes = [
        np.linalg.slogdet(2 * np.pi * np.atleast_2d(np.cov(part.T)))[1] / 2 for part in parts
    ]
    value, *quarters = heights + volumes
    return Evidence(float(value), float(np.std(quarters, ddof=1) / 2), "laplace-metropolis")
