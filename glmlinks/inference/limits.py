"""Each parameter's test and interval: Wald's, or the profile likelihood's where that fails.

Normal theory fails at an infinite or boundary estimate, under Firth's penalty, and beside a second
maximum.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.data.messages import listing
from glmlinks.fitting import separation
from glmlinks.fitting.constrained import bounds_of
from glmlinks.fitting.estimators import CauchyPrior
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.parameters import Restriction
from glmlinks.fitting.search import Controls
from glmlinks.inference import tests
from glmlinks.inference.fitted import Inference, remembered
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.profiles import drop, profile_interval, restricted_maximum
from glmlinks.inference.region import Region
from glmlinks.inference.uncertainty import critical_value, percentile_ends, two_sided
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_root
from glmlinks.numerics.newton import Evaluation, Objective

#: Past so many profiled parameters, or parameters in all, the limits would take minutes.
MOST_PROFILED, MOST_PARAMETERS = 20, 150
#: The ``method`` of ``conf_int`` and of ratios.
METHODS = ("wald", "profile", "percentile", None)
#: A second maximum this near the first, in log-likelihood, lies within every 95% interval.
_RIVAL = 1.92
#: The stored name of each field of a test under a summary, beside the name that it has today.
_TEST_FIELDS = {key: key for key in ("name", "statistic", "df", "df_denom", "on_boundary", "notes")}


def statistics(
    inference: Inference, method: str | None = None, chosen: list[int] | None = None
) -> tuple[Array, Array]:
    """The z or t of each or some parameters, and the p-value, to go with a method's `intervals`."""
    fit = inference.fit
    with np.errstate(all="ignore"):
        values = (fit.unbounded - fit.parameters.nulls) / inference.standard_errors(
            is_unbounded=True
        )
    chosen = list(range(len(values))) if chosen is None else chosen
    if method == "profile":
        values[chosen] = [_signed_root(_profiler(inference), i) for i in chosen]
    elif method is None and (positions := profiled(inference)):
        values[positions] = _signed_roots(inference)
    p_values = two_sided(values, inference.df)
    at_edge = [i for i, scalar in fit.parameters.scalars.items() if scalar.null in scalar.edges]
    if at_edge and fit.converged:
        own = (test for test in summary_tests(inference) if test.on_boundary)
        for i, test in zip(at_edge, own, strict=False):
            values[i], p_values[i] = np.sqrt(test.statistic), test.pvalue
    return values[chosen], p_values[chosen]


def intervals(
    inference: Inference, alpha: float, method: str | None, positions: list[int]
) -> Array:
    """The two ends for some parameters, by the `method` of ``conf_int``."""
    critical = critical_value(alpha, inference.df)
    margins = np.outer(inference.standard_errors(is_unbounded=True), [-critical, critical])
    ends = inference.fit.unbounded[:, None] + margins
    doubtful = [] if method else profiled(inference)
    if method == "percentile" and "draws" not in inference.errors:
        raise ValueError("Percentile intervals need the replicates of cov_type='bootstrap'.")
    if (
        method in (None, "percentile")
        and "draws" in inference.errors
        and inference.fit.drift is None
    ):
        draws = inference.errors["draws"] @ inference.fit.parameters.basis.T
        is_known = np.isfinite(margins[:, :1]) | inference.fit.on_boundary[:, None]
        ends = np.where(is_known, percentile_ends(draws, alpha, inference.df).T, np.nan)
    elif method == "profile":
        ends[positions] = [profile_interval(inference, i, critical) for i in positions]
    elif doubtful and alpha == 0.05 and set(doubtful) <= set(positions):
        ends[doubtful] = _profile_limits(inference)
    else:
        for i in set(positions).intersection(doubtful):
            ends[i] = profile_interval(_profiler(inference), i, critical)
    for i, scalar in inference.fit.parameters.scalars.items():
        ends[i] = scalar.reported(ends[i])
    return ends[positions]


def summary_tests(inference: Inference) -> list[HypothesisTest]:
    """The test of no slopes, and those of the family's own hypotheses."""
    stored = _summary_tests(inference)
    return [
        HypothesisTest(**{name: test[key] for key, name in _TEST_FIELDS.items()}) for test in stored
    ]


@remembered("summary_tests")
def _summary_tests(inference: Inference) -> list[dict[str, Any]]:
    fit, found = inference.fit, []
    is_robust = inference.covariance.is_sandwich or inference.is_weighted
    is_robust |= fit.problem.spec.observation.has_first_stages  # only the outcome's slopes count
    if inference.df_model and is_curved(inference):
        found.append(tests.overall(_profiler(inference)))
    elif inference.df_model and (
        is_robust or fit.estimator.is_penalised or fit.estimator.corrects_bias
    ):
        found.append(tests.wald(inference, tests.no_slopes(inference)))
    elif inference.df_model:
        found.append(tests.overall(inference))
    test = tests.likelihood_ratio if inference.trusts_likelihood else tests.wald
    found += [test(inference, own) for own in fit.problem.family.hypotheses(fit.parameters)]
    return [{key: getattr(test, name) for key, name in _TEST_FIELDS.items()} for test in found]


@remembered("is_curved")
def is_curved(inference: Inference) -> bool:
    """Whether a penalised objective is too far from quadratic for Wald's limits."""
    estimator = inference.fit.estimator
    if not (estimator.is_penalised and _can_profile(inference)):
        return False
    return estimator.reduces_bias or bool(separation.cones(inference.fit.problem))


def profiled(inference: Inference) -> list[int]:
    """The parameters whose limits and tests are the profile's by default."""
    fit, size = inference.fit, inference.fit.parameters.size
    if is_curved(inference):
        return list(range(size))
    is_doubtful = ~fit.is_regular & ~fit.parameters.meaningless(fit.theta)
    is_doubtful |= inference.boundary_rows["count"] > 0
    # On the log scale, a spread that is within an error of zero would get an absurd upper limit.
    is_spread = fit.parameters.each(False, lambda s: s.is_spread and not s.is_searched)
    if is_spread.any():
        is_doubtful |= is_spread & (inference.standard_errors(is_unbounded=True) > 0.7)
    for rival in _close_rivals(fit):
        gaps = fit.parameters.basis @ rival - fit.unbounded
        is_doubtful |= np.abs(gaps) > inference.standard_errors(is_unbounded=True)
    is_possible = _is_quick(is_doubtful) and _can_profile(inference)
    return np.flatnonzero(is_doubtful).tolist() if is_possible else []


def notes(inference: Inference) -> list[str]:
    """What a table of coefficients says of its likelihood-ratio limits."""
    fit = inference.fit
    if is_curved(inference):
        penalty = "Jeffreys-penalised" if fit.estimator.reduces_bias else "penalised"
        return [f"Tests and limits are those of the {penalty} profile likelihood."]
    if positions := profiled(inference):
        names = listing((fit.parameters.names[i] for i in positions), quote=False)
        return [f"Tests and limits are the profile likelihood's for {names}."]
    if not fit.is_regular.all() and inference.trusts_likelihood and fit.converged:
        return ["conf_int(method='profile', params=...) gives the limits that are NaN here."]
    return []


@remembered("region", "cache")
def region(inference: Inference) -> Region | None:
    """The parameters that the likelihood allows, for effects; None if normal theory serves."""
    fit, has_limit = inference.fit, not inference.fit.is_regular.all()
    if not (inference.profiles and fit.converged) or fit.drift is not None or fit.absorbed:
        return None
    if not (has_limit or is_curved(inference) or _close_rivals(fit)):
        return None
    objective = None
    has_rows = inference.dataset.rows is not None
    is_quick = _is_quick(~fit.is_regular)
    if has_rows and _can_profile(inference) and is_quick and not bounds_of(fit.problem):
        fit, objective = _profiler(inference).fit, _fall(_profiler(inference))
    centre, held = _inside(inference) if has_limit else (fit.theta, None)
    starts, basis = [centre, *_close_rivals(fit)], fit.parameters.basis
    return Region(inference.delta, basis, starts, held, objective, is_curved(inference))


def without_limits(inference: Inference) -> Inference:
    """For effects and their errors alone: likelihood-ratio limits, which are slow, are NaN."""
    if (found := region(inference)) is None:
        return inference
    plain = replace(inference)
    plain.cache.update(inference.cache, region=replace(found, objective=None))
    return plain


def _can_profile(inference: Inference) -> bool:
    return (
        inference.profiles
        and inference.fit.converged
        and inference.trusts_likelihood
        and not inference.fit.problem.family.has_costly_profiles
    )


def _is_quick(is_profiled: Array) -> bool:
    return is_profiled.sum() <= MOST_PROFILED and len(is_profiled) <= MOST_PARAMETERS


def _close_rivals(fit: Fit) -> list[Array]:
    return [point for point, value in fit.rivals or () if value > fit.value - _RIVAL]


@remembered("profiler", "cache")
def _profiler(inference: Inference) -> Inference:
    """The fit whose objective gives the profiles; see `Estimator.for_profiles`."""
    fit = inference.fit
    estimator = fit.estimator.for_profiles(fit.problem)
    if estimator is fit.estimator:
        return inference
    return replace(inference, fit=estimator.fit(fit.problem), record={})


@remembered("profile_limits")
def _profile_limits(inference: Inference) -> Array:
    profiler, critical = _profiler(inference), critical_value(0.05, inference.df)
    return np.array([profile_interval(profiler, i, critical) for i in profiled(inference)])


@remembered("signed_roots")
def _signed_roots(inference: Inference) -> Array:
    return np.array([_signed_root(_profiler(inference), i) for i in profiled(inference)])


def _signed_root(profiler: Inference, i: int) -> float:
    fit, nulls = profiler.fit, profiler.fit.parameters.nulls
    if np.isnan(nulls[i]):
        return np.nan
    row = np.eye(len(nulls))[[i]]
    fall = np.maximum(drop(profiler, restricted_maximum(fit, row, nulls[[i]])), 0)
    if profiler.covariance.allows_dependence:
        fall /= profiler.design_effects(Restriction.of_zeros("", row))[0]
    return np.nan_to_num(np.sign(fit.limits[i] or fit.unbounded[i] - nulls[i])) * np.sqrt(fall)


def _fall(inference: Inference) -> Objective:
    """The objective over all rows, less its maximum and over the dispersion."""
    fit, scale = inference.fit, inference.scale
    whole = fit.estimator.objective(fit.problem.at_limit(()))

    def fall(theta: Array, order: int) -> Evaluation:
        inside = np.clip(theta, *fit.parameters.edges)
        value, gradient, hessian = whole(inside, order)
        return Evaluation(
            (value - fit.value) / scale,
            gradient * (inside == theta) / scale if order else None,
            hessian / scale if order == 2 else None,
        )

    return fall


@remembered("inside")
def _inside(inference: Inference) -> list[Array]:
    """A finite theta beside a fit's limit, and `Region.held` there."""
    fit, weight = inference.fit, inference.dataset.sample.totals.mean_weight
    if fit.cones:
        # This prior leaves each empty cell about half an event.
        finite = CauchyPrior().fit(fit.problem.at_limit(()), Controls(tol=1e-4, explores=False))
        null = fit.parameters.open_directions(fit.cones)
        # Without the prior's curvature, which would swamp the likelihood's in a heavy tail.
        hessian = fit.estimator.objective(finite.problem)(finite.theta, 2).hessian
        root = null @ inverse_root(null.T @ hessian @ null) * np.sqrt(weight * inference.scale)
        theta = np.where(fit.on_boundary, np.clip(finite.theta, -3, 3), finite.theta)
        return [theta, fit.parameters.basis @ root]
    i = int(np.argmax(fit.on_boundary))
    side, row = np.sign(fit.theta[i]), np.eye(len(fit.theta))[[i]]
    # The first point of the grid, on the way to the edge, that is within about one error.
    for u in sorted(side * fit.parameters.scalars[i].grid):
        if u > -1:
            found = restricted_maximum(fit, row, np.array([side * u]), explores=False)
            if fit.value - found.value < weight:
                break
    return [found.point, np.zeros((len(fit.theta), 0))]
