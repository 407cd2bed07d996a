"""Penalised fits: a Cauchy prior or a ridge for any model, and the way in to Firth's method."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from glmlinks.fitting.problem import Likelihood
from glmlinks.fitting.search import Controls, Estimate
from glmlinks.models import estimation, firth
from glmlinks.numerics import Array
from glmlinks.numerics.newton import Evaluation, Objective
from glmlinks.numerics.parallel import add

if TYPE_CHECKING:
    from glmlinks.models.base import Model

METHODS = {
    "firth": "Firth's bias reduction",
    "jeffreys": "Jeffreys penalty",
    "cauchy": "Cauchy prior",
    "ridge": "ridge penalty",
}


@dataclass(frozen=True, eq=False)
class Penalty:
    """Independent Cauchy or normal log-densities of ``matrix @ theta + shift``, scaled."""

    matrix: Array
    shift: Array
    is_cauchy: bool
    strength: float = 1.0

    def __call__(self, theta: Array, order: int) -> Evaluation:
        """The penalty, which is never positive, with `order` derivatives."""
        z = theta @ self.matrix.T + self.shift
        if self.is_cauchy:
            shrink = 1 / (1 + z * z)
            value, slope, bend = np.log(shrink), -2 * z * shrink, 2 * shrink * (1 - 2 * shrink)
        else:
            value, slope, bend = -z * z / 2, -z, -np.ones_like(z)
        return Evaluation(
            self.strength * value.sum(axis=-1),
            self.strength * slope @ self.matrix if order else None,
            self.strength * (self.matrix.T * bend[..., None, :]) @ self.matrix
            if order == 2
            else None,
        )


def describe(model: Model, method: str, alpha: float | None) -> dict[str, Any]:
    """A penalty as plain values, once it is checked."""
    if model._no_likelihood:
        raise ValueError(f"{model._no_likelihood} To penalise a fit, use BinomialModel.")
    if method in ("firth", "jeffreys") and not model._has_dispersion:
        raise ValueError(f"{method!r} serves BinomialModel only. Here, use 'cauchy' or 'ridge'.")
    if (method == "ridge") != (alpha is not None):
        raise ValueError("'ridge' needs alpha=, its strength, and no other method takes it.")
    if alpha is not None and not (np.ndim(alpha) == 0 and 0 < alpha < np.inf):
        raise ValueError(
            f"alpha must be one positive number, not {alpha!r}. For no penalty, use fit()."
        )
    return {"method": method} if alpha is None else {"method": method, "alpha": float(alpha)}


def note(penalty: dict[str, Any]) -> str:
    """What a summary says of a penalty."""
    what = {
        "cauchy": "Estimates are the posterior mode under Cauchy priors on standardised "
        "coefficients: of scale 2.5, and 10 for intercepts, times the link's width.",
        "ridge": f"Standardised slopes have a ridge with alpha = {penalty.get('alpha', 0):g}.",
    }.get(penalty["method"], "The estimates are finite even under separation.")
    return f"{what} The log-likelihood, AIC and BIC are without the penalty."


def objective(model: Model, likelihood: Likelihood, penalty: dict[str, Any]) -> Objective:
    """The log-likelihood plus the penalty, if there is one."""
    if not penalty:
        return likelihood
    # A penalty grows with the sampling weights, so that their unit is no matter.
    if penalty["method"] == "firth" and not model.family.links[0].is_logistic:
        raise ValueError(
            "Firth's method maximises a penalised likelihood only under the logit. For profile "
            "intervals and LR tests under this link, use fit_regularized('jeffreys')."
        )
    if penalty["method"] in ("firth", "jeffreys"):
        return firth.Adjusted(likelihood, model.dataset.sample.totals.mean_weight)
    term = shrinkage(model, penalty)
    return lambda theta, order: Evaluation(*add(likelihood(theta, order), term(theta, order)))


def shrinkage(model: Model, penalty: dict[str, Any]) -> Penalty:
    """The Cauchy prior or the ridge. A "scaled" ridge is as weak for any link and column."""
    units = model._typical if penalty.get("scaled") else model._standardized
    if penalty["method"] == "cauchy":
        precision = 1 / (units.widths * np.where(units.is_intercept, 10, 2.5))
    else:
        precision = (
            np.sqrt(penalty["alpha"]) * units.deviations / units.changes * ~units.is_intercept
        )
        precision = precision / (units.widths if penalty.get("scaled") else 1)
    matrix, shift = units.matrix * precision[:, None], units.shift * precision
    return Penalty(
        matrix, shift, penalty["method"] == "cauchy", model.dataset.sample.totals.mean_weight
    )


def estimate(model: Model, controls: Controls, penalty: dict[str, Any]) -> Estimate:
    """The penalised estimate."""
    likelihood = model._likelihood()
    needs_root = penalty["method"] == "firth" and not model.family.links[0].is_logistic
    climbed = {"method": "jeffreys"} if needs_root else penalty
    if (
        penalty["method"] in ("firth", "jeffreys")
        and controls.start is None
        and likelihood.thinned
        and model._pilots[0].is_thinned
    ):
        # In a large sample the adjustment is slight, and the plain likelihood much cheaper.
        plain = estimation.maximum_likelihood(model, replace(controls, tol=1e-3, explores=False))
        controls = replace(controls, start=plain.theta)
    landscape = model._landscape(likelihood, climbed)
    starts = (
        [controls.start]
        if controls.start is not None
        else model._starts(estimation.centred_start(model, likelihood))
    )
    peaks = estimation.climb(
        landscape,
        starts,
        controls,
        more_starts=lambda: model._starts(estimation.pilot_start(model, likelihood))[:1],
    )
    found = estimation.summarised(peaks)
    if needs_root:
        adjusted = firth.Adjusted(likelihood, model.dataset.sample.totals.mean_weight, False)
        found = firth.reduce_bias(adjusted, found, controls)
    return replace(found, details={**found.details, "penalty": penalty})
