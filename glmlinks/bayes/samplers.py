"""Two exact samplers: independence Metropolis where a mixture fits, and else Hamiltonian."""

from typing import Any, NamedTuple

import numpy as np

from glmlinks.bayes.density import Density
from glmlinks.bayes.proposals import Modes, efficiency
from glmlinks.numerics import Array

#: A path whose energy is off by this much has diverged, as in Stan.
_DIVERGENT = 1000


class Draws(NamedTuple):
    """Arrays whose first two axes are chains and draws."""

    thetas: Array
    loglikes: Array
    densities: Array
    diverged: Array

    def extended(self, more: Draws) -> Draws:
        """These draws and then `more`."""
        return Draws(*(np.concatenate(pair, axis=1) for pair in zip(self, more, strict=True)))


class Independence:
    """Metropolis with proposals from a fixed mixture, all scored at once in matrix products.

    Attributes
    ----------
    efficiency : float
        Of the mixture as an importance sampler, when it was fitted.
    rough_draws : ndarray
        A few hundred rough draws, from that fitting.
    """

    name = "independence Metropolis"

    def __init__(self, density: Density, modes: Modes, rng: np.random.Generator, bar: Any) -> None:
        self.density, self.modes, self.rng, self.bar = density, modes, rng, bar
        self.efficiency, self.rough_draws, self.state = 0.0, modes.centres[:1], None
        size, mixture = modes.centres.shape[1], modes.first_guess()
        count = int(np.clip(2e7 / density.work, 40 * size + 200, 4000))
        for attempt in range(7):
            points = mixture.draw(count if attempt else min(count, 40 * size + 400), rng)
            log_weights = density.logs(points, bar)[1] - mixture.log_density(points)
            if not np.isfinite(log_weights.max()):
                break
            # Each new mixture is judged on fresh draws, so that none is kept for its luck.
            previous, found = self.efficiency, efficiency(log_weights)
            weights = _tempered(log_weights, 8 * size / len(points))
            if found > previous:
                self.mixture, self.efficiency = mixture, found
                self.rough_draws = points[rng.choice(len(points), 400, p=weights / weights.sum())]
            is_hopeless = size > 20 and attempt > 0 and found < 0.05
            if found > 0.75 or (attempt > 1 and 0.4 < found < 1.15 * previous) or is_hopeless:
                break
            mixture = modes.fitted(points, weights, rng)

    def run(self, chains: int, count: int) -> Draws:
        """So many further draws of each chain."""
        warmup = 0 if self.state is not None else int(20 / max(self.efficiency, 0.05))
        points = self.mixture.draw(chains * (warmup + count), self.rng)
        loglikes, densities = self.density.logs(points, self.bar)
        weights = densities - self.mixture.log_density(points)
        self._latest = points, weights
        proposals = [
            x.reshape(chains, warmup + count, *x.shape[1:])
            for x in (points, loglikes, densities, weights)
        ]
        if self.state is not None:
            proposals = [
                np.concatenate(pair, axis=1) for pair in zip(self.state, proposals, strict=True)
            ]
        bars = proposals[3] + self.rng.standard_exponential(proposals[3].shape)
        walks = map(_accepted, proposals[3].tolist(), bars.tolist(), strict=True)
        picks = np.array(list(walks))[:, -count:]
        kept = [x[np.arange(chains)[:, None], picks] for x in proposals]
        self.state = [x[:, -1:] for x in kept]  # type: ignore[assignment]
        return Draws(kept[0], kept[1], kept[2], np.zeros((chains, count), dtype=bool))

    def restart(self) -> None:
        """Forget the chains, and fit the mixture to the last run's proposals.

        So many proposals find the corners that the few of the first fit missed. Flattened
        weights then make the mixture cover those generously.
        """
        points, log_weights = self._latest
        weights = np.exp(0.8 * (log_weights - log_weights.max()))
        chosen = points[self.rng.choice(len(points), 4000, p=weights / weights.sum())]
        self.mixture, self.state = self.modes.fitted(chosen, np.ones(len(chosen)), self.rng), None


def _accepted(weights: list[float], bars: list[float]) -> list[int]:
    """The proposal at which a chain stands after each step."""
    picks, at, level = [], 0, weights[0]
    for i, bar in enumerate(bars):
        if bar > level:
            at, level = i, weights[i]
        picks.append(at)
    return picks


def _tempered(log_weights: Array, least: float) -> Array:
    """Weights, flattened until their efficiency is at least `least`."""
    for power in 0.75 ** np.arange(40):
        if efficiency(power * log_weights) >= least:
            break
    return np.exp(power * (log_weights - log_weights.max()))


class Hamiltonian:
    """Hamiltonian Monte Carlo with a dense metric and random path lengths. Chains move together."""

    name = "Hamiltonian Monte Carlo"

    def __init__(
        self, density: Density, starts: Array, covariance: Array, rng: np.random.Generator, bar: Any
    ) -> None:
        self.density, self.rng, self.bar = density, rng, bar
        self.theta, self.factor = starts, np.linalg.cholesky(covariance)
        self.here = self._evaluate(starts)
        chains, size = starts.shape
        self.step = 0.5 * size**-0.25
        for window in (40, 80, 160, 320):
            draws = self._tune(window)[:, window // 4 :].reshape(-1, size)
            # Shrink toward the last metric, rescaled to the variances that were seen.
            seen, old = np.atleast_2d(np.cov(draws.T)), self.factor @ self.factor.T
            ratio = np.sqrt(np.clip(seen.diagonal() / old.diagonal(), 0.1, 100))
            share = len(draws) / (len(draws) + 8.0 * size)
            self.factor = np.linalg.cholesky(
                share * seen + (1 - share) * old * ratio * ratio[:, None]
            )
        self._tune(max(60, 300 // chains))

    def run(self, chains: int, count: int) -> Draws:
        """So many further draws of each chain."""
        steps = []
        for _ in range(count):
            self._move()
            steps.append((self.theta, self.here[0], self.here[1], self._diverged))
        return Draws(*(np.stack(parts, axis=1) for parts in zip(*steps, strict=True)))

    def _tune(self, count: int) -> Array:
        """Move while steering the step toward an acceptance of 0.85; return the draws."""
        draws = []
        for i in range(count):
            self.step = min(self.step * np.exp((self._move() - 0.85) * 3 / np.sqrt(i + 10)), 1.5)
            draws.append(self.theta)
        return np.stack(draws, axis=1)

    def _evaluate(self, theta: Array) -> tuple[Array, Array, Array]:
        loglike, prior = self.density.loglike(theta, 1), self.density.log_prior(theta, 1)
        return loglike.value, loglike.value + prior.value, loglike.gradient + prior.gradient

    @np.errstate(all="ignore")
    def _move(self) -> float:
        """One transition of every chain; returns their mean chance of acceptance."""
        rng, chains = self.rng, len(self.theta)
        # Now and then a much shorter step frees a chain from a narrow place.
        scale = self.step * (0.25 if rng.random() < 0.05 else 1.0)
        leaps = int(np.clip(np.ceil(rng.uniform(0.8, 2.6) / scale), 1, 256))
        step = scale * rng.uniform(0.7, 1.0, (chains, 1))
        first = rng.standard_normal(self.theta.shape)
        theta, there, momentum, valid = self.theta, self.here, first, np.ones(chains, dtype=bool)
        level = self.here[1] - np.sum(first**2, axis=1) / 2
        self._diverged = np.zeros(chains, dtype=bool)
        for _ in range(leaps):
            momentum = momentum + step / 2 * (there[2] @ self.factor)
            theta = np.where(valid[:, None], theta + step * (momentum @ self.factor.T), self.theta)
            there = self._evaluate(theta)
            momentum = momentum + step / 2 * (there[2] @ self.factor)
            gain = there[1] - np.sum(momentum**2, axis=1) / 2 - level
            # A step out of the parameters' range is only a rejection.
            self._diverged |= valid & np.isfinite(there[1]) & ~(gain > -_DIVERGENT)
            valid &= np.isfinite(gain) & ~self._diverged
            if not valid.any():
                break
        chance = np.where(valid, np.exp(np.minimum(gain, 0)), 0.0)
        moves = rng.random(chains) < chance
        self.theta = np.where(moves[:, None], theta, self.theta)
        self.here = tuple(
            np.where(moves, new.T, old.T).T for new, old in zip(there, self.here, strict=True)
        )
        self.bar.update(chains)
        return float(chance.mean())
