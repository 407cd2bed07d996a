"""Pseudo-R-squared measures. All count individuals, so that the layout of the data is no matter."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.messages import check_choice, warn
from glmlinks.data.sample import Sample
from glmlinks.diagnostics import goodness
from glmlinks.effects.evaluator import Evaluator
from glmlinks.effects.fitted_values import predictor_of
from glmlinks.effects.scenarios import Rows
from glmlinks.inference.classification import Scored
from glmlinks.inference.fitted import Inference
from glmlinks.inference.summary import NotedSeries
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


def one(inference: Inference, kind: str) -> Any:
    """A number, or a Series by outcome; NaN with a warning where it is undefined."""
    kind = {"mcf": "mcfadden", "cs": "cox_snell"}.get(kind, kind)
    check_choice("kind", kind, KINDS)
    if reason := _why_undefined(inference, kind):
        warn(reason, RuntimeWarning)
    values = _by_outcome(inference, kind)
    return float(values.iloc[0]) if len(values) == 1 else values


def after(values: dict[str, float], inference: Inference) -> NotedSeries:
    """Other statistics followed by every kind, with the reasons for those that are undefined."""
    for kind in KINDS:
        found = _by_outcome(inference, kind)
        values |= {f"{kind} ({name})" if len(found) > 1 else kind: v for name, v in found.items()}
    notes = list(dict.fromkeys(filter(None, (_why_undefined(inference, kind) for kind in KINDS))))
    if np.isnan(values["aic"]):
        notes.append("There is no true likelihood, and so no AIC or BIC.")
    return NotedSeries.of(values, notes)


def _why_undefined(inference: Inference, kind: str) -> str:
    family = inference.fit.problem.family
    if family.no_likelihood and kind not in OF_SCORES:
        return f"{family.no_likelihood} Of the pseudo-R-squared, it has Tjur's and Efron's."
    if inference.dataset.spec.observation.has_first_stages and kind in OF_LIKELIHOOD:
        return "A likelihood that holds a density has no pseudo-R-squared."
    if family.no_probabilities and kind not in OF_LIKELIHOOD:
        return "The model has no probabilities, and so only the pseudo-R-squared of its likelihood."
    if kind != "mckelvey_zavoina":
        return ""
    if heavy := [link.name for link in family.links if not np.isfinite(link.variance)]:
        return f"McKelvey and Zavoina's R-squared is undefined: {heavy[0]} has no finite variance."
    if inference.fit.cones or (inference.fit.absorbed and inference.fit.absorbed.set_aside):
        return "McKelvey and Zavoina's R-squared is undefined where the index is infinite."
    return ""


def _by_outcome(inference: Inference, kind: str) -> pd.Series:
    if _why_undefined(inference, kind):
        return pd.Series([np.nan])
    if kind in OF_LIKELIHOOD:
        arguments = inference.loglike, inference.null_loglike, inference.totals["weight"]
        return pd.Series([OF_LIKELIHOOD[kind](*arguments)])
    if kind in OF_SCORES:
        return pd.Series({own.name: OF_SCORES[kind](own) for own in goodness.scores(inference)})
    return pd.Series(_mckelvey_zavoina(inference), inference.dataset.spec.outcome_names)


def _mckelvey_zavoina(inference: Inference) -> Array:
    """The explained share of each latent variable's variance."""
    predictor, params = predictor_of(inference.fit, "linear"), inference.fit.unbounded

    def moments(block: Sample) -> Array:
        indices, sums = Evaluator(predictor, params).indices(Rows(block, {}), 0), []
        for j in range(len(block.successes)):
            weights, index = block.individuals * (block.trials(j) > 0), indices.linear[j].value
            noise = predictor.family.latent_variance(j, indices.linear, indices.scalars)
            sums.append([np.sum(weights * term) for term in (1.0, index, index * index, noise)])
        return np.array(sums).T

    weight, *sums = inference.dataset.sample.sum(moments)
    mean, square, noise = sums / weight
    explained = np.maximum(square - mean**2, 0)
    return explained / (explained + noise)
