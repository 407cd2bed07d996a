"""A fit and its covariance as plain values. The keys here are the file format, and never change."""

from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.fitting.absorbed.estimators import anchored
from glmlinks.fitting.estimators import PENALISED, Ridge, unpenalised
from glmlinks.fitting.fit import Approximation, Fit, LinkShape
from glmlinks.fitting.problem import Problem
from glmlinks.inference.choice import COVARIANCES
from glmlinks.inference.clusters import Grouping
from glmlinks.inference.covariance import Covariance
from glmlinks.inference.fitted import Inference
from glmlinks.numerics.newton import Status

#: Each status is stored as a text that starts with these words.
_STATUSES = {
    "the log-likelihood is flat": Status.FLAT,
    "the limit of": Status.STOPPED,
    "no step raises": Status.STUCK,
    "the log-likelihood or a derivative": Status.NOT_FINITE,
    "a parameter left": Status.ESCAPED,
    "the adjusted score": Status.UNSOLVED,
    "the quadrature": Status.INACCURATE,
    "sigma tends": Status.UNBOUNDED,
    "": Status.CONVERGED,
}
#: The fields of covariances that are stored, each under its own name.
_SETTINGS = (
    *("cov_type", "information", "scale", "use_t"),
    *("corrects", "is_jackknife", "effective"),
    *("reps", "seed", "progress", "in_survey"),
)


def stored(inference: Inference) -> dict[str, Any]:
    """All of it but the problem, which its model gives again."""
    fit, covariance = inference.fit, inference.covariance
    estimate = {
        "theta": fit.theta,
        "value": fit.value,
        "hessian": fit.hessian,
        "free": fit.free,
        "iterations": fit.iterations,
        "failure": next(words for words, status in _STATUSES.items() if status is fit.status),
        "separation": fit.cones,
        "details": _details(fit),
    }
    settings = {key: getattr(covariance, key) for key in _SETTINGS if hasattr(covariance, key)}
    settings["profiles"] = inference.profiles
    if ways := covariance.ways:
        settings["clusters"], settings["labels"] = map(list, zip(*ways, strict=True))
    return {"estimate": estimate, "settings": settings, "record": inference.record}


def restored(kind: type[Inference], problem: Problem, state: dict[str, Any]) -> Inference:
    """The inverse of `stored`, for every format."""
    estimate, settings, details = state["estimate"], state["settings"], state["estimate"]["details"]
    estimator, approximation, shape = unpenalised(problem, "corrected" in details), None, None
    if penalty := details.get("penalty"):
        estimator = (
            Ridge(penalty["alpha"]) if "alpha" in penalty else PENALISED[penalty["method"]]()
        )
    if "points" in details:
        approximation = Approximation(details["points"], details["error"], details.get("groups", 0))
    if own := details.get("shape"):
        shape = LinkShape(own["note"], own.get("drift"), own.get("links"), own.get("rate", 0.0))
    rivals = [(np.asarray(point), value) for point, value in details.get("rivals", [])]
    fit = Fit(
        problem.at_limit(estimate["separation"]),
        estimator,
        estimate["theta"],
        estimate["value"],
        estimate["hessian"],
        estimate["free"],
        next(s for words, s in _STATUSES.items() if estimate["failure"].startswith(words)),
        estimate["iterations"],
        rivals if details.get("is_multimodal") else None,
        approximation,
        shape,
        details.get("fixed effects"),
    )
    covariance = _covariance(settings, problem.dataset)
    return kind(anchored(fit), covariance, state["record"], settings.get("profiles", False))


def _details(fit: Fit) -> dict[str, Any]:
    details: dict[str, Any] = {}
    for method, kind in PENALISED.items():
        if type(fit.estimator) is kind:
            strength = {"alpha": fit.estimator.alpha} if isinstance(fit.estimator, Ridge) else {}
            details["penalty"] = {"method": method, **strength}
    if fit.absorbed is not None:
        details["fixed effects"] = fit.absorbed
    if fit.estimator.corrects_bias:
        details["corrected"] = True
    if fit.rivals is not None:
        details |= {"is_multimodal": True, "rivals": fit.rivals}
    if found := fit.approximation:
        details |= {"points": found.points, "error": found.error, "groups": found.groups}
    if shape := fit.shape:
        details["shape"] = {
            "note": shape.note,
            "drift": shape.drift,
            "links": shape.links,
            "rate": shape.rate,
        }
    return details


def _covariance(settings: dict[str, Any], dataset: Dataset) -> Covariance:
    kind = COVARIANCES[settings["cov_type"]][0]
    own = {key: settings[key] for key in _SETTINGS if key in settings and hasattr(kind, key)}
    if isinstance(columns := settings.get("clusters"), list):
        own["ways"] = tuple(
            map(Grouping, columns, settings.get("labels", [None] * len(columns)), strict=True)
        )
    elif settings["cov_type"] == "cluster":  # format 1 had one way, with its labels among the rows
        labels = None if dataset.rows is None else dataset.rows.labels["cluster"]
        own["ways"] = (Grouping(columns or "", labels),)
    return kind(**own)
