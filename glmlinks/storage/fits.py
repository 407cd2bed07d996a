"""A fit and its covariance as plain values. The keys here are the file format, and never change."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.fitting.estimators import PENALISED, Ridge, unpenalised
from glmlinks.fitting.fit import Approximation, Fit, LinkShape
from glmlinks.fitting.problem import Problem
from glmlinks.inference.covariance import Clustered, Covariance, Sandwich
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
    settings = {
        "cov_type": covariance.cov_type,
        "information": covariance.information,
        "scale": covariance.scale,
        "use_t": covariance.use_t,
        "profiles": inference.profiles,
    }
    if isinstance(covariance, Clustered):
        settings |= {
            "corrects": covariance.corrects,
            "clusters": covariance.column,
            "labels": covariance.labels,
        }
    return {"estimate": estimate, "settings": settings, "record": inference.record}


def restored(kind: type[Inference], problem: Problem, state: dict[str, Any]) -> Inference:
    """The inverse of `stored`, for every format."""
    estimate, settings, details = state["estimate"], state["settings"], state["estimate"]["details"]
    estimator, approximation, shape = unpenalised(problem.family), None, None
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
    )
    covariance = _covariance(settings, problem.dataset)
    return kind(fit, covariance, state["record"], settings.get("profiles", False))


def _details(fit: Fit) -> dict[str, Any]:
    details: dict[str, Any] = {}
    for method, kind in PENALISED.items():
        if type(fit.estimator) is kind:
            strength = {"alpha": fit.estimator.alpha} if isinstance(fit.estimator, Ridge) else {}
            details["penalty"] = {"method": method, **strength}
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
    options = settings["cov_type"], settings["information"], settings["scale"], settings["use_t"]
    if settings["cov_type"] != "cluster":
        return (Covariance if settings["cov_type"] == "nonrobust" else Sandwich)(*options)
    labels = settings.get("labels")
    if labels is None and dataset.rows is not None:
        labels = dataset.rows.labels["cluster"]  # format 1 stored them among the rows
    return Clustered(*options, settings["corrects"], settings.get("clusters", ""), labels)
