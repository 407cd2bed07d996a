"""Choosing a sampler, and running it until its draws are good."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning
lazy from arviz_stats.base import array_stats

from glmlinks.bayes import diagnostics
from glmlinks.bayes.density import Density
from glmlinks.bayes.log_prior import LogPrior
from glmlinks.bayes.modes import find_modes
from glmlinks.bayes.posterior import Posterior
from glmlinks.bayes.priors import Prior
from glmlinks.bayes.samplers import Draws, Hamiltonian, Independence
from glmlinks.data.messages import check_count, warn
from glmlinks.fitting.problem import Problem
from glmlinks.models.base import Model, model_of
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import serial_blas
from glmlinks.numerics.progress import progress_bar

DEFAULT_MAX_DRAWS = 40_000
#: Below these efficiencies, as a mixture and then as a chain, gradients are worth their cost.
_LEAST_MIXTURE_EFFICIENCY, _LEAST_CHAIN_EFFICIENCY = 0.1, 0.03


@serial_blas
def sample(
    model: Model,
    prior: Prior | None = None,
    draws: int | None = None,
    max_draws: int | None = None,
    chains: int = 4,
    seed: Any = None,
    *,
    progress: bool = True,
) -> Posterior:
    """Draw from a model's exact posterior, with nothing to tune.

    By default the chains run until every parameter has an R-hat under 1.01, a bulk ESS of 1,000
    and a tail ESS of 400.

    Parameters
    ----------
    model : Model
        Any likelihood model, or its results.
    prior : Prior, optional
    draws : int, optional
        For each chain. If given without `max_draws`, exactly so many. By default from 1,000, where
        draws are costly, to 10,000.
    max_draws : int, optional
        For each chain: the cap on further draws, by default 40,000.
    chains : int
    seed : int, optional
        The draws then do not depend on the number of threads.
    progress : bool
        Whether a long run shows a progress bar.

    Returns
    -------
    Posterior

    Warns
    -----
    ConvergenceWarning
        If the draws are not good at the cap, or Hamiltonian Monte Carlo had divergences.

    Examples
    --------
    >>> import glmlinks as gl
    >>> swiss = gl.datasets.load("swiss_labor")
    >>> posterior = gl.bayes.sample(gl.probit("participation ~ .", swiss), seed=1)
    """
    model, prior = model_of(model), Prior() if prior is None else prior
    model.dataset.require_no_absorbed("A posterior", "flat priors on them would keep their bias")
    _check(model, prior, draws, max_draws, chains)
    prior = prior.aligned(model.spec.coefficient_names)
    cap = max_draws or draws or DEFAULT_MAX_DRAWS
    rng = np.random.default_rng(seed)
    with progress_bar("Sampling", "draws", enabled=progress) as bar:
        model = _tuned(model, None)
        log_prior = LogPrior(prior, model.problem)
        rough_density = Density(model.problem, log_prior)
        modes = find_modes(rough_density)
        sampler: Any = Independence(rough_density, modes, rng, bar)
        rough_draws, model = sampler.rough_draws, _tuned(model, sampler.rough_draws)
        density = sampler.density = Density(model.problem, log_prior)
        found = None
        if sampler.efficiency >= _LEAST_MIXTURE_EFFICIENCY:
            count = min(draws or int(np.clip(1e7 / density.work, 1000, 10_000)), cap)
            found = _run_without_sticking(sampler, chains, count)
        if found is None:
            starts = rough_draws[rng.integers(len(rough_draws), size=chains)]
            # Chains that start in different modes, and stay there, show it in R-hat.
            if len(heavy := modes.centres[modes.shares > 0.01][:chains]) > 1:
                starts[: len(heavy)] = heavy
            sampler = Hamiltonian(density, starts, modes.covariances[0], rng, bar)
            found = sampler.run(chains, min(draws or 1000, cap))
        while not (converged := _is_good(found)) and (count := found.loglikes.shape[1]) < cap:
            found = found.extended(sampler.run(chains, min(count, cap - count)))

    record = {"sampler": sampler.name, "converged": converged, "seed": int(rng.integers(2**63))}
    record |= {"prior": log_prior.describe(), "default_prior": log_prior.default}
    if len(modes.shares) > 1:
        record["modes"] = [modes.shares, modes.centres, modes.covariances]
    if isinstance(sampler, Hamiltonian):
        record["diverged"] = found.diverged
    posterior = Posterior(model, prior, found.thetas, found.loglikes, found.densities, record)
    if not converged:
        warn(posterior.failure_note, ConvergenceWarning)
    for note in posterior.divergence_notes:
        warn(note, ConvergenceWarning)
    return posterior


@runtime_checkable
class Approximated(Protocol):
    """A family whose likelihood is integrated or simulated."""

    def tuning_for_posterior(self, problem: Problem, thetas: Array | None) -> dict[str, Any]:
        """Its model's options for a posterior around `thetas`; for None, a first guess."""


def _tuned(model: Model, thetas: Array | None) -> Model:
    if isinstance(model.family, Approximated):
        tuning = model.family.tuning_for_posterior(model.problem, thetas)
        return model if tuning == model.family.tuning else model.clone(**tuning)
    return model


def _check(model: Model, prior: Any, draws: Any, max_draws: Any, chains: Any) -> None:
    if model.family.no_likelihood:
        raise ValueError(f"{model.family.no_likelihood} So it has no posterior; use BinomialModel.")
    if model.family.no_prior:
        raise ValueError(f"{model.family.no_prior} So there is no posterior.")
    if model.spec.is_weighted:
        raise ValueError("With sampling weights there is no true likelihood, and so no posterior.")
    if not isinstance(prior, Prior):
        raise ValueError("prior must be a gl.bayes.Prior, such as Prior(coef=stats.norm(0, 5)).")
    for name, value, least in (
        ("draws", draws, 20),
        ("max_draws", max_draws, draws or 20),
        ("chains", chains, 1),
    ):
        if value is not None:
            check_count(name, value, least)
    model.dataset.require_in_memory("A posterior")


def _run_without_sticking(sampler: Independence, chains: int, count: int) -> Draws | None:
    """Draws from a mixture that has proved to cover the posterior; None if none does."""
    for least in (0.2, 0.1, _LEAST_CHAIN_EFFICIENCY):
        found = sampler.run(chains, count)
        sizes = array_stats.ess(found.thetas.transpose(2, 0, 1), method="mean")
        if sizes.min() >= least * found.loglikes.size or found.loglikes.size < 400:
            return found
        sampler.restart()
    return None


def _is_good(found: Draws) -> bool:
    """Ranking all draws can take longer than making them, so try every few first."""
    stride = found.loglikes.shape[1] // 600
    attempts = [found.thetas[:, ::stride], found.thetas] if stride > 1 else [found.thetas]
    return any(diagnostics.is_good(diagnostics.convergence(draws)) for draws in attempts)
