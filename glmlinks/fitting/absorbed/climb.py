"""Newton's method on the coefficients and all fixed effects at once."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glmlinks.fitting.absorbed.panel import Panel, Point, Quadratic, Terms
from glmlinks.numerics import Array
from glmlinks.numerics.absorption import Unsolved
from glmlinks.numerics.linalg import inverse_root
from glmlinks.numerics.newton import Status

#: How far, in logits, an effect may at first move by its own score. From past 2.17, Newton's steps
#: on a logistic curve grow without bound.
_REACH = 2.0
#: The shifts, in logits, at which a level's likelihood is searched for a higher maximum.
_SHIFTS = np.outer([-1, 1], 0.6 * 1.6 ** np.arange(10)).ravel()


class Summit(NamedTuple):
    """Where a climb ended, with its last approximation and the longest move of its last step.

    It `is_fresh` if that step was so short that the approximation holds at the point itself.
    """

    point: Point
    value: float
    quadratic: Quadratic | None
    move: float
    iterations: int
    status: Status
    is_fresh: bool = False


class _Step(NamedTuple):
    """An uphill step, twice its promise, and whether it is Newton's own."""

    quadratic: Quadratic
    change: Point
    gain: float
    is_newton: bool


@dataclass(frozen=True, eq=False)
class Climb:
    """A search over a panel's effects, and over theta within the span of `free`.

    Attributes
    ----------
    panel : Panel
    free : ndarray or None
        None if theta is held.
    tol, maxiter
        As in ``fit``.
    patience : float
        A climb that still moves far is given up as flat once a step gains less than this.
    """

    panel: Panel
    free: Array | None = None
    tol: float = 1e-8
    maxiter: int = 200
    patience: float = 0.0

    def highest(self, point: Point, slopes: Array | None = None) -> Summit:
        """`nearest`; and again while a level of the first factor has a higher maximum elsewhere."""
        if self.panel.family.is_concave:
            return self.nearest(point, slopes)
        summit = Climb(self.panel, self.free, 1e-2, min(self.maxiter, 10)).nearest(point)
        iterations, is_rough = summit.iterations, True
        for _ in range(self.maxiter // 4):
            moved = _relocated(self.panel, summit.point)
            if moved is None and not is_rough:
                return summit._replace(iterations=iterations)
            summit, is_rough = self.nearest(moved or summit.point), False
            iterations += summit.iterations
        return summit._replace(iterations=iterations, status=Status.STOPPED)

    @np.errstate(all="ignore")
    def nearest(self, point: Point, slopes: Array | None = None) -> Summit:
        """The maximum above a point.

        Given a guess of the `slopes`, it ends with theta's information even if theta is held.
        """
        panel, last = self.panel, None
        earlier: Any = None
        here, reach = panel.terms(panel.index(point)), _Reach(panel)
        move, status = np.inf, Status.STOPPED
        for iteration in range(self.maxiter + 1):
            # A rough solution serves a step that the next will overturn.
            precision = np.clip(move / 1000, 1e-5, 0.03) if panel.family.links else 1e-11
            with_theta = self._moves_theta or (slopes is not None and move < 0.05)
            # While far off, the first steps make do with an earlier one's costly part.
            is_cheap = earlier is not None and iteration < 3 and move > 0.2
            if is_cheap:
                approximate = functools.partial(panel.refreshed, earlier)
            else:
                approximate = functools.partial(
                    panel.quadratic, with_theta=with_theta, guess=slopes
                )
            try:
                step = self._step(
                    here, functools.partial(approximate, tol=precision, reach=reach.limits)
                )
            except Unsolved:
                return Summit(point, here.value, None, move, iteration, Status.NOT_FINITE)
            moves = panel.moves(step.change)
            move = panel.longest(moves) / panel.width
            if not is_cheap and (summit := self._end(point, here.value, step, move, iteration)):
                return summit._replace(is_fresh=summit.is_fresh and with_theta and precision < 1e-4)
            if step.gain < self.patience and move > 0.3:
                status = Status.FLAT
            if status is Status.FLAT or iteration == self.maxiter:
                last = step.quadratic
                break
            reach.follow(step.quadratic.own_step)
            if self._moves_theta:
                slopes = step.quadratic.slopes
                earlier = step.quadratic if step.is_newton and iteration < 2 else None
            value, index, change, gain = here.value, here.indices, step.change, step.gain
            del here, step, approximate  # so that two sets of rows are never held at once
            length, here = _line_search(panel, value, index, moves, gain)
            del index, moves
            if not length:
                return Summit(point, value, None, move, iteration, Status.STUCK)
            point = point.moved(change, length)
        return Summit(point, here.value, last, move, iteration, status)

    @property
    def _moves_theta(self) -> bool:
        return self.free is not None and self.free.size > 0

    def _end(
        self, point: Point, value: float, step: _Step, move: float, count: int
    ) -> Summit | None:
        """The summit, if this step or the next would gain next to nothing."""
        is_last = step.is_newton and move < 0.01 and not step.quadratic.equations.is_damped
        # The next step would gain about the square of this one's move, as a share of its gain.
        left = step.gain * (min(1, 100 * move**2) if is_last else 1)
        if not left <= self.tol**2 * abs(value):
            return None
        status = Status.CONVERGED if step.is_newton else Status.FLAT
        # Over many rows, the errors of an approximation from nearby average out.
        is_near = step.gain < 1e-11 * abs(value) and self.panel.sample.size > 50_000
        is_fresh = step.is_newton and (is_near or not move)
        end = point.moved(step.change) if is_last else point
        return Summit(end, value + step.gain / 2, step.quadratic, move, count, status, is_fresh)

    def _step(self, here: Terms, approximate: functools.partial[Quadratic]) -> _Step:
        if not np.isfinite(here.value):
            raise Unsolved
        if self.panel.family.is_concave:
            return self._towards_the_top(approximate(here))
        # Where the likelihood bends upwards, take it to bend down: in those levels, or everywhere.
        first, bent = self.panel.levels.first, np.abs(here.weights)
        is_convex = first.spread(first.sums(here.weights) < 0)
        with contextlib.suppress(Unsolved):
            weights = np.where(is_convex, bent, here.weights)
            step = self._towards_the_top(approximate(here._replace(weights=weights)))
            if step.is_newton:
                return step._replace(is_newton=not is_convex.any())
        step = self._towards_the_top(approximate(here._replace(weights=bent)))
        return step._replace(is_newton=False)

    def _towards_the_top(self, found: Quadratic) -> _Step:
        if self.free is None or not self._moves_theta:
            change = Point(np.zeros(len(self.panel.scale)), found.own_step)
            return _Step(found, change, found.own_gain, True)
        root = self.free @ inverse_root(self.free.T @ found.information @ self.free, 1e-14)
        theta = root @ (root.T @ found.gradient)
        change = Point(theta, found.own_step - found.slopes @ theta)
        gain = found.own_gain + found.gradient @ theta
        return _Step(found, change, gain, found.least_share(self.free) > 1e-14)


class _Reach:
    """How far each effect may move: farther while it keeps going, less once it turns back."""

    def __init__(self, panel: Panel) -> None:
        self.limits = np.full(panel.levels.size, _REACH * panel.width)
        self._least, self._previous = panel.width / 4, np.zeros(panel.levels.size)

    def follow(self, steps: Array) -> None:
        is_long, agreement = np.abs(steps) > 0.9 * self.limits, steps * self._previous
        self.limits[is_long & (agreement > 0)] *= 2
        turned = np.flatnonzero(is_long & (agreement < 0))
        self.limits[turned] = np.maximum(self.limits[turned] / 2, self._least)
        self._previous = steps.copy()


def _line_search(
    panel: Panel, value: float, index: Array, moves: Array, gain: float
) -> tuple[float, Terms]:
    """The length of a step that raises the `value`, and the terms there; zero if none does."""
    for length in 0.4 ** np.arange(40):
        there = panel.terms(index + moves)
        if there.value - value >= 1e-4 * length * gain - 1e-13 * abs(value):
            return length, there
        moves *= 0.4
    return 0.0, there


@np.errstate(all="ignore")
def _relocated(panel: Panel, point: Point) -> Point | None:
    """With each level of the first factor at the best of its maxima; None if all are."""
    index, first = panel.index(point), panel.levels.first
    values, size = np.empty(len(index)), first.size

    def at(shifts: Array) -> tuple[Array, Array, Array]:
        """Each level's value, its Newton step within a third of the shift, and its promise."""
        terms = panel.terms(index + first.spread(shifts), values=values)
        value, pull, bend = map(first.sums, (values, terms.scores, terms.weights))
        limit = np.abs(shifts) / 3
        step = np.clip(np.nan_to_num(pull / np.maximum(bend, 1e-300)), -limit, limit)
        return value, step, np.where(np.abs(step) < limit, pull * step / 2, -np.inf)

    best, shifts, own = np.full(size, -np.inf), np.zeros(size), at(np.zeros(size))[0]
    for shift in _SHIFTS * panel.width:
        value, step, promise = at(np.full(size, shift))
        # Only a maximum nearby, or a point that is higher as it is, makes a candidate.
        hope = np.where(value > own, value + np.maximum(promise, 0), value + promise)
        shifts, best = np.where(hope > best, shift + step, shifts), np.maximum(hope, best)
    for _ in range(2):
        shifts += at(shifts)[1]
    is_higher = at(shifts)[0] > own + 1e-7 * np.abs(own)
    if not (is_higher & (np.abs(shifts) > 0.1 * panel.width)).any():
        return None
    effects = point.effects.copy()
    effects[:size] += shifts * is_higher
    return point._replace(effects=effects)
