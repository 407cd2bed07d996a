"""Pseudo-R-squared measures. All count individuals, so that the layout of the data is no matter."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmlinks.data.sample import Sample
from glmlinks.effects.predictor import Indices
from glmlinks.fitting.family import Family
from glmlinks.inference.classification import Scored
from glmlinks.numerics import Array

KINDS = ("mcfadden", "mckelvey_zavoina", "cox_snell", "nagelkerke", "tjur", "efron")


def _cox_snell(loglike: float, null: float, individuals: float) -> float:
    return float(-np.expm1(2 * (null - loglike) / individuals))


def _weighted(scored: Scored) -> tuple[Array, Array, Array, Array]:
    seen, weights = scored.trials > 0, scored.frequency * scored.sampling
    won, lost = (scored.successes * weights)[seen], (scored.failures * weights)[seen]
    return won, lost, scored.probability[seen], scored.complement[seen]


def _tjur(scored: Scored) -> float:
    won, lost, probability, _ = _weighted(scored)
    return won @ probability / won.sum() - lost @ probability / lost.sum()


def _efron(scored: Scored) -> float:
    won, lost, probability, complement = _weighted(scored)
    return 1 - (won @ complement**2 + lost @ probability**2) * (1 / won.sum() + 1 / lost.sum())


OF_LIKELIHOOD: dict[str, Callable[[float, float, float], float]] = {
    "mcfadden": lambda loglike, null, individuals: 1 - loglike / null,
    "cox_snell": _cox_snell,
    "nagelkerke": lambda loglike, null, n: _cox_snell(loglike, null, n) / _cox_snell(0, null, n),
}
OF_SCORES: dict[str, Callable[[Scored], float]] = {"tjur": _tjur, "efron": _efron}


def latent_moments(family: Family, indices: Indices, block: Sample) -> Array:
    """For each outcome, the sums of 1, the index, its square and the error's variance."""
    sums = []
    for j in range(len(block.successes)):
        weights, index = block.individuals * (block.trials(j) > 0), indices.linear[j].value
        noise = family.latent_variance(j, indices.linear, indices.scalars)
        sums.append([np.sum(weights * term) for term in (1.0, index, index * index, noise)])
    return np.array(sums)


def mckelvey_zavoina(moments: Array) -> Array:
    """The explained share of each latent variable's variance, from `latent_moments`."""
    _, mean, square, noise = moments.T / moments[:, 0]
    explained = np.maximum(square - mean**2, 0)
    return explained / (explained + noise)
