"""Fits under linear restrictions, and the profile likelihood that they trace."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize

from glmlinks.fitting.fit import Fit
from glmlinks.fitting.maxima import distinct
from glmlinks.fitting.parameters import Restriction
from glmlinks.fitting.search import Controls, Peak
from glmlinks.inference.fitted import Inference, remembered
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_within, satisfying
from glmlinks.numerics.newton import Maximum, Objective, Status


def restricted_maximum(
    fit: Fit, matrix: Array, values: Array, near: Array | None = None, explores: bool = True
) -> Maximum:
    """The maximum where ``matrix @ params == values``, searched from `near` or else the fit."""
    require_maximum(fit)
    # A restriction on an infinite coefficient brings the separated rows back in.
    is_limit = not fit.sides(matrix).any()
    problem, parameters = fit.problem if is_limit else fit.problem.at_limit(()), fit.parameters
    rows, metric = matrix @ parameters.basis, problem.free @ problem.free.T
    landscape = fit.estimator.landscape(problem.holding(rows))
    inside = fit.off_the_boundary(fit.theta if near is None else near)
    starts = [satisfying(point, rows, values, metric) for point in (inside, parameters.origin)]
    is_far = rows[:, parameters.coefficients :].any() and np.abs(values).max() > 5
    if is_limit and not (is_far or fit.on_boundary.any()) and np.isfinite(fit.inverse).all():
        # Follow the other parameters' regression on these, while that is a fair guess.
        starts.insert(0, satisfying(inside, rows, values, fit.inverse))
    heights = []
    for start in starts:
        heights.append(np.nan_to_num(landscape.objective(start, 0).value, nan=-np.inf))
        if heights[-1] > fit.value - 0.05 * abs(fit.value) - 10:
            break
    starts = [starts[int(np.argmax(heights))]]
    if explores:
        starts += [satisfying(point, rows, values, metric) for point, _ in (fit.rivals or [])[:3]]
    peaks = distinct(landscape.climb(start, Controls()) for start in starts)
    if explores and not landscape.is_large:
        # The other maxima of the fit lead to most of those under a restriction.
        peaks = replace(landscape, effort=0.25).explore(peaks, Controls())
    found = peaks[0].maximum
    # Other coefficients may still run off to infinity; the value converges regardless.
    has_value = not is_limit or found.status is Status.FLAT
    return replace(found, status=Status.CONVERGED) if has_value else found


def drop(inference: Inference, found: Maximum) -> float:
    """Twice the fall of the objective to a restricted maximum, over the dispersion."""
    return 2 * (inference.fit.value - found.value) / inference.scale if found.converged else np.nan


def require_maximum(fit: Fit) -> None:
    """Refuse to compare maxima of the likelihood for a fit that has left its own."""
    if fit.estimator.corrects_bias:
        raise ValueError(
            "Likelihood-ratio, score and wild tests and profiles rest on maxima of the likelihood, "
            "which have the bias that this fit corrects. Use Wald tests or the bootstrap; or, with "
            "many rows in each level, fit(bias_correction=False)."
        )


def require_profile(inference: Inference, what: str) -> None:
    """Refuse `what`, which rests on restricted fits, where those would mislead."""
    require_maximum(inference.fit)
    if not inference.covariance.allows_dependence:  # or else its design effects adjust it
        inference.require_likelihood(what)
    if inference.fit.drift is not None:
        raise ValueError(
            f"A {what} would take the link's estimated shape as known. Use Wald tests and "
            "intervals, which allow for it."
        )


def profile_interval(inference: Inference, position: int, critical: float) -> list[float]:
    """The two ends for one unbounded parameter, at which the root of the drop is `critical`."""
    require_profile(inference, "profile likelihood")
    fit, objective = inference.fit, inference.fit.estimator.objective(inference.fit.problem)
    row, basis = np.eye(len(fit.theta))[[position]], fit.parameters.basis[position]
    (low, high), limit = fit.parameters.edges[:, position], fit.limits[position]
    if inference.covariance.allows_dependence:
        critical *= np.sqrt(inference.design_effects(Restriction.of_zeros("", row))[0])
    if np.isnan(limit):
        return [-np.inf, np.inf]
    latest: Array | None = None

    def root_drop(value: float, explores: bool = False) -> float:
        nonlocal latest
        found = restricted_maximum(fit, row, np.array([value]), latest, explores)
        latest = found.point if fit.is_regular[position] and found.converged else None
        return float(np.sqrt(np.maximum(drop(inference, found), 0)))

    inside, level = fit.unbounded[position], fit.value - critical**2 / 2 * inference.scale
    step = critical * np.sqrt(basis @ fit.inverse @ basis * inference.scale)
    if not (fit.is_regular[position] and step > 0):
        step = np.linalg.norm(basis)
    if (scalar := fit.parameters.scalars.get(position)) and scalar.is_spread:
        step = min(step, 1.0)
        if inside == low:  # from zero, the drop is about linear in the spread, not in its log
            zero = np.exp(low)
            end = profile_limit(lambda sd: root_drop(np.log(sd)), zero, 0.4, critical, np.exp(high))
            return [low, float(np.log(end))]
    if limit:
        trials = np.sign(limit) * step * 2.0 ** np.arange(30)
        inside = next((value for value in trials if root_drop(value) < critical), np.nan)
    tops = [fit.theta, *(point for point, value in fit.rivals or () if value > level)]
    ends = []
    for sign, edge in ((-1, low), (1, high)):
        if sign * limit > 0 or inside == edge:
            ends.append(edge)
            continue
        # The interval reaches past every maximum that is about as high as the best.
        top = latest = fit.theta if limit else tops[int(np.argmax(sign * (tops @ basis)))]
        found = None
        if fit.is_regular.all() and not inference.boundary_rows["count"]:
            found = _limit_by_newton(objective, top, fit.free, sign * basis, level)
        if found is not None and low < basis @ found < high:
            end, latest = basis @ found, found
        else:
            end = profile_limit(
                root_drop, inside if limit else basis @ top, sign * step, critical, edge
            )
        # That followed one maximum. Where another is higher at the end, go on along the best.
        may_go_on = np.isfinite(end) and end != edge and _may_have_other_maxima(inference)
        if may_go_on and root_drop(end, explores=True) < critical - 1e-3:
            widely = functools.partial(root_drop, explores=True)
            end = profile_limit(widely, end, sign * step / 4, critical, edge)
        ends.append(end)
    return ends


@remembered("other maxima", "cache")
def _may_have_other_maxima(inference: Inference) -> bool:
    """Whether the fit had to search widely, and its profiles can afford to."""
    fit = inference.fit
    landscape = fit.estimator.landscape(fit.problem)
    if landscape.is_large:
        return False
    peaks = [Peak(Maximum(fit.theta, fit.value, fit.hessian, 0 * fit.theta, 0), fit.free)]
    return (
        fit.rivals is not None or landscape.is_rugged(peaks) or bool(landscape.loose_scalars(peaks))
    )


def _limit_by_newton(
    objective: Objective, start: Array, free: Array, direction: Array, level: float
) -> Array | None:
    """The point that goes farthest in `direction` while the objective stays at `level`.

    Each step goes to that point of the quadratic approximation, after Venzon and Moolgavkar
    (1988). None if that does not settle, as it need not far from a quadratic.
    """
    point = start
    for _ in range(8):
        value, gradient, hessian = objective(point, 2)
        covariance = inverse_within(-hessian, free) if np.isfinite(value) else np.nan * hessian
        climb, reach = covariance @ gradient, covariance @ direction
        room = 2 * (value - level) + gradient @ climb
        if not room > 0:
            return None
        step = climb + reach * np.sqrt(room / (direction @ reach))
        point = point + step
        if -step @ hessian @ step < 1e-8 * room:
            return point
    return None


def profile_limit(
    root_drop: Callable[[float], float], inside: float, step: float, critical: float, edge: float
) -> float:
    """Where the root of the profile's drop reaches `critical`, going from `inside` by `step`.

    The limit is `edge`, which may be infinite, if the drop never gets there.
    """
    seen: dict[float, float] = {}

    def excess(value: float) -> float:
        if value not in seen:
            seen[value] = root_drop(value) - critical
        return seen[value]

    near, distance = inside, 1.0
    for _ in range(40):
        far = inside + distance * step
        far = edge if (far - edge) * step >= 0 else far
        if np.isnan(excess(far)):
            # The fit failed there, so come back halfway.
            distance = ((near + far) / 2 - inside) / step
            if abs(far - near) < 0.01 * abs(step):
                return np.nan
            continue
        if excess(far) > 0:
            if excess(near) > 0:
                return near
            tolerance = 1e-7 * abs(far - inside)
            root = optimize.brentq(lambda x: np.nan_to_num(excess(x)), near, far, xtol=tolerance)
            return np.nan if np.isnan(excess(root)) else float(root)  # a failed fit is no root
        if far == edge or distance > 1e12:
            return edge
        # The root is nearly linear, so aim just past where that puts the limit.
        near = far
        distance *= np.clip(1.05 * critical / max(excess(far) + critical, 1e-9), 1.05, 4)
    return np.nan if np.isnan(list(seen.values())).any() else edge
