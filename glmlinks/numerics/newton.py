"""A safeguarded Newton method for smooth functions that need not be concave."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.linalg import inverse_root, solve_positive, unit_diagonal, within
from glmlinks.numerics.parallel import add


class Evaluation(NamedTuple):
    """A function's value at a point, and the derivatives that were asked for."""

    value: Any
    gradient: Any = None
    hessian: Any = None

    def along(self, basis: Array) -> Evaluation:
        """The derivatives in the coordinates of the columns of `basis`."""
        return Evaluation(
            self.value,
            None if self.gradient is None else self.gradient @ basis,
            None if self.hessian is None else within(self.hessian, basis),
        )

    def is_finite(self) -> bool:
        """Whether the value and every derivative are finite."""
        return all(part is None or np.isfinite(part).all() for part in self)


#: Takes a point and the number of derivatives wanted.
Objective = Callable[[Array, int], Evaluation]


def plus(first: Objective, second: Objective) -> Objective:
    """The sum of two objectives."""
    return lambda point, order: Evaluation(*add(first(point, order), second(point, order)))


class Status(enum.Enum):
    """How a search ended. Each value says why it did not converge."""

    CONVERGED = ""
    FLAT = "the log-likelihood is flat in some direction"
    STOPPED = "the limit of iterations was reached"
    STUCK = "no step raises the log-likelihood"
    NOT_FINITE = "the log-likelihood or a derivative is not finite"
    ESCAPED = "a parameter left its range"
    UNSOLVED = "the adjusted score equations were not solved"
    INACCURATE = "the quadrature is not accurate enough"
    UNBOUNDED = "sigma tends to infinity, since the outcome hardly varies within groups"


@dataclass(frozen=True)
class Maximum:
    """Where a search ended.

    Attributes
    ----------
    point, value, hessian
        The last point, with the value and the Hessian there.
    step : ndarray
        The last Newton step that was computed.
    iterations : int
    status : Status
    """

    point: Array
    value: float
    hessian: Array
    step: Array
    iterations: int
    status: Status = Status.CONVERGED

    @property
    def converged(self) -> bool:
        """Whether the point is a strict local maximum, to the tolerance."""
        return self.status is Status.CONVERGED


def maximize(
    objective: Objective,
    start: Array,
    *,
    free: Array | None = None,
    hessian: Array | None = None,
    tol: float = 1e-8,
    maxiter: int = 200,
    max_step: Numeric = np.inf,
    escaped: Callable[[Array], bool] = lambda point: False,
) -> Maximum:
    """Maximise `objective` from `start`.

    Convergence needs an exact, negative definite Hessian and a Newton step that is short and
    would gain less than ``tol**2`` of the value. That last step is then taken.

    Parameters
    ----------
    objective : callable
        Coordinates should be scaled so that a step of one is a sizeable move.
    start : ndarray
    free : ndarray, optional
        Its columns span the directions in which the point may move; all by default.
    hessian : ndarray, optional
        An approximation at `start`. Giving one says that Hessians are costly: they are then
        computed only when secant updates stop paying, and at the end.
    tol, maxiter
    max_step : float or ndarray
        The longest move of each coordinate in one iteration.
    escaped : callable
        Ends the search, unconverged, at a point where it is true.
    """
    thrifty = hessian is not None
    point, here = start, objective(start, 1 if thrifty else 2)
    step, previous_gain, iterations = np.zeros_like(start), np.inf, 0
    failure = None if here.is_finite() else Status.NOT_FINITE
    while failure is None:
        exact = here.hessian is not None
        hessian = here.hessian if exact else hessian
        step, concave = _newton_step(here._replace(hessian=hessian), free)
        gain = here.gradient @ step
        negligible = tol**2 * (abs(here.value) + 1e-10)
        size = 1 + np.abs(point).max(initial=0)
        if exact and gain <= negligible and np.abs(step).max(initial=0) <= 0.1 * tol**0.5 * size:
            if concave and _is_curved(objective, point + step, here, free):
                return Maximum(point + step, here.value + gain / 2, here.hessian, step, iterations)
            step = _rising_direction(here, free)
            if concave or not step.any():
                failure = Status.FLAT
                break
        if iterations >= maxiter:
            failure = Status.STOPPED
            break

        shrinkage = gain / (abs(here.value) or 1.0) if exact else gain / previous_gain
        secant_pays = shrinkage < 0.2 and (iterations == 0 or gain * shrinkage > negligible)
        reach = np.max(np.abs(step) / np.minimum(max_step, 10 * size), initial=1)
        moved = _line_search(objective, point, here, step / reach, 2 - (thrifty and secant_pays))
        if moved is None and exact:
            failure = Status.STUCK
        elif moved is None:
            here = objective(point, 2)
        else:
            if moved[1].hessian is None:
                hessian = _secant(hessian, moved[0] - point, moved[1].gradient - here.gradient)
            (point, here), previous_gain = moved, gain or np.inf
            iterations += 1
            if escaped(point):
                failure = Status.ESCAPED
    if here.hessian is None:
        here = objective(point, 2)
    return Maximum(point, here.value, here.hessian, step, iterations, failure)


class Maxima(NamedTuple):
    """Where each of many searches ended, with its last step."""

    point: Array
    value: Array
    hessian: Array
    step: Array
    converged: Array


def maximize_many(
    objective: Callable[[Array, Array], Evaluation],
    starts: Array,
    maxiter: int = 25,
    free: Array | None = None,
    max_step: Numeric = np.inf,
    floor: float = -np.inf,
) -> Maxima:
    """Newton's method for a stack of small problems at once. Hard ones are left unconverged.

    ``objective(points, which)`` evaluates the problems numbered `which`, with two derivatives.
    A search that crawls far below `floor` is given up. The other arguments are those of `maximize`.
    """
    points, steps = starts.copy(), np.zeros_like(starts)
    hessians = np.zeros((*starts.shape, starts.shape[1]))
    values, converged = np.full(len(starts), -np.inf), np.zeros(len(starts), dtype=bool)
    active = np.arange(len(starts))
    hopes = np.zeros(len(starts))
    for iteration in range(maxiter):
        if not len(active):
            break
        value, gradient, hessian = objective(points[active] + steps[active], active)
        rose = np.isfinite(value) & np.isfinite(hessian).all(axis=(1, 2))
        rose[rose] = value[rose] >= values[active[rose]] - 1e-12 * np.abs(value[rose])
        steps[active[~rose]] /= 4
        moved, here = active[rose], Evaluation(value[rose], gradient[rose], hessian[rose])
        points[moved] += steps[moved]
        values[moved], hessians[moved] = here.value, here.hessian
        step, concave = _modified_step(here if free is None else here.along(free))
        step = step if free is None else step @ free.T
        gains = np.sum(here.gradient * step, axis=1)
        limits = np.minimum(max_step, 3 + 3 * np.abs(points[moved]).max(axis=1, keepdims=True))
        steps[moved] = step / np.max(np.abs(step) / limits, axis=1, initial=1, keepdims=True)
        done = concave & (gains < np.minimum(1e-8 * np.abs(here.value), 1e-4))
        points[moved[done]] += steps[moved[done]]
        values[moved[done]] += gains[done] / 2
        converged[moved[done]] = True
        hopes[moved] = gains * (maxiter - iteration) if iteration > 15 else np.inf
        is_hopeless = (values == -np.inf) | (values + hopes < floor)
        active = active[~(converged | is_hopeless)[active]]
    return Maxima(points, values, hessians, steps, converged)


def best_of(searches: list[Maximum], tie: float = 0.0) -> int:
    """Which search ended highest; among those that `tie`, the first that converged."""
    values = [-np.inf if np.isnan(search.value) else search.value for search in searches]
    level = max(values) - 1e-9 * abs(max(values)) - tie
    return max(range(len(values)), key=lambda i: (values[i] >= level, searches[i].converged))


def _newton_step(here: Evaluation, free: Array | None) -> tuple[Array, bool]:
    """An uphill step, and whether it is Newton's own because the function is concave here."""
    if free is not None:
        step, concave = _newton_step(here.along(free), None)
        return free @ step, concave
    solved = solve_positive(-here.hessian, here.gradient)
    if solved is not None:
        return solved, True
    return _modified_step(here)[0], False


def _modified_step(here: Evaluation) -> tuple[Array, Array]:
    """Newton's step with every curvature made negative, and whether all were; also for a stack."""
    scaled, scale = unit_diagonal(-here.hessian)
    values, vectors = np.linalg.eigh(scaled)
    along = np.einsum("...i,...ij->...j", here.gradient / scale, vectors)
    step = np.einsum("...ij,...j->...i", vectors, along / np.maximum(np.abs(values), 1e-11))
    return step / scale, values[..., 0] > 1e-11


def _is_curved(objective: Objective, point: Array, here: Evaluation, free: Array | None) -> bool:
    """Whether the value falls, along its weakest curvature, as the Hessian says that it will.

    Beside a level ridge, the Hessian is definite only by the little that the point is off it.
    """
    curvature = -here.hessian if free is None else -here.along(free).hessian
    if solve_positive(curvature, curvature[:, :1], least=1e-5) is not None:
        return True
    fall = 1e-8 * (abs(here.value) + 1e-10)
    move = inverse_root(curvature, least=0)[:, 0] * np.sqrt(2 * fall)
    move = move if free is None else free @ move
    top, *sides = (objective(point + sign * move, 0).value for sign in (0, 1, -1))
    return bool(0.25 * fall < top - np.mean(sides) < 4 * fall)


def _rising_direction(here: Evaluation, free: Array | None) -> Array:
    """The way out of a saddle point; zero if the function is merely flat."""
    if free is not None:
        return free @ _rising_direction(here.along(free), None)
    values, vectors = np.linalg.eigh(here.hessian)
    return vectors[:, -1] * (values[-1] > 1e-7 * np.abs(values).max())


def _line_search(
    objective: Objective, point: Array, here: Evaluation, step: Array, order: int
) -> tuple[Array, Evaluation] | None:
    """Shorten `step` until the value rises, as far as its own error lets us tell."""
    # Round-off excuses only a step that promised little. Any step is lost in it once it is short.
    is_slight = here.gradient @ step < 1e-6 * (1 + abs(here.value))
    round_off = 1e-13 * abs(here.value) * (1 if is_slight else -1)
    for _ in range(30):
        there, promised = objective(point + step, order), here.gradient @ step
        if there.is_finite():
            rise = there.value - here.value
            if rise >= 1e-4 * promised - round_off:
                return point + step, there
            # Near the top, quadrature error can hide a rise that the slope still shows.
            if max(promised, -rise) < 1e-3 and abs(there.gradient @ step) < promised / 2:
                return point + step, there
        step = step * (0.5 if there.value > here.value - abs(here.value) else 0.1)
    return None


def _secant(hessian: Any, move: Array, change: Array) -> Array:
    """The BFGS update, skipped unless both curvatures along the move are negative."""
    expected = hessian @ move
    if move @ change >= 0 or move @ expected >= 0:
        return hessian
    return (
        hessian
        + np.outer(change, change) / (move @ change)
        - np.outer(expected, expected) / (move @ expected)
    )
