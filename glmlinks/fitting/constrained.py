"""The maximum over the coefficients that keep every fitted probability in [0, 1].

Under the log and identity links that is a linear constraint for each row. Each Newton step solves a
quadratic program on the few rows that it would otherwise violate, found by passes over all.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from glmlinks.data.sample import Sample
from glmlinks.fitting.parameters import Parameters
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls, Peak
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.newton import Evaluation, Maximum, Objective, Status

#: A row may pass its bound by this much, which the links take for the bound itself.
_SLACK = 1e-10
_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class Bounds:
    """The range of the index. It travels to the blocks, and finds their worst rows.

    A constraint is a row of numbers: ``row[:-2] @ theta <= row[-2]``. Its last entry is 1 if it
    must hold strictly, since the row has the result that is impossible at that bound.
    """

    parameters: Parameters
    low: float
    high: float

    def violated(self, theta: Array, margin: float, is_strict: bool, block: Sample) -> Array:
        """The worst constraints that theta fails. Strict ones count with a `margin`, if at all."""
        index, found = self.parameters.jets(block, theta, 0)[1][0].value, []
        for sign, bound, other in ((1, self.high, block.failures), (-1, self.low, block.successes)):
            excess = sign * (index - bound)
            rows = np.flatnonzero(excess > min(-margin, 0) + _SLACK * (margin <= 0))
            has_other = other[0][rows] > 0
            rows = rows[
                np.where(has_other, is_strict, excess[rows] > _SLACK) & (block.trials()[rows] > 0)
            ]
            excess = excess[rows] + margin * (other[0][rows] > 0)
            rows = rows[_largest(excess, len(theta))]
            matrix = sign * np.asarray(block.designs[0][rows]) @ self.parameters.basis
            limits = sign * (bound - block.offset(0)[rows])
            found.append(np.column_stack([matrix, limits, other[0][rows] > 0]))
        return _worst(theta, margin, *found)

    def on_a_bound(self, theta: Array, block: Sample) -> Array:
        """Which rows have a probability of exactly 0 or 1."""
        index = self.parameters.jets(block, theta, 0)[1][0].value
        return (np.minimum(self.high - index, index - self.low) < 10 * _SLACK) & (
            block.trials() > 0
        )


def bounds_of(problem: Problem) -> Bounds | None:
    """Those of a problem's link, if it has any."""
    links = problem.family.links
    return Bounds(problem.parameters, *links[0].support) if links and links[0].is_bounded else None


@np.errstate(all="ignore")
def search(objective: Objective, problem: Problem, start: Array, controls: Controls) -> Peak:
    """Maximise along the problem's free directions, from a start that need not be valid."""
    free, size = problem.free, len(start)
    point, here = _valid_start(objective, problem, start)
    if not here.is_finite():  # no coefficients are valid under a restriction
        return Peak(Maximum(point, -np.inf, np.full((size, size), np.nan), 0 * point, 0), free)
    rows, status, step = np.zeros((0, size + 2)), Status.STOPPED, 0 * point
    for iteration in range(controls.maxiter + 1):
        step, rows, holding = _step(problem, point, here, rows)
        gain = here.gradient @ step
        round_off = 1e-13 * abs(here.value)
        if gain <= controls.tol**2 * (abs(here.value) + 1e-10) + round_off * bool(len(holding)):
            here = _with_slopes_as_curvature(here, holding, problem)
            is_strict = linalg.condition_number(-here.along(free).hessian) < 1e12
            status = Status.CONVERGED if is_strict else Status.FLAT
            point = point + step
            break
        if iteration == controls.maxiter:
            break
        for length in 0.5 ** np.arange(60):
            there = objective(point + length * step, 2)
            if there.is_finite() and there.value - here.value >= 1e-4 * length * gain - round_off:
                point, here = point + length * step, there
                break
        else:
            status = Status.STUCK
            break
    return Peak(Maximum(point, here.value, here.hessian, step, iteration, status), free)


def _with_slopes_as_curvature(here: Evaluation, holding: Array, problem: Problem) -> Evaluation:
    """A Hessian that also knows how fast the value falls away from the constraints that hold.

    Where only successes lie, the log link has no curvature at all. A slope of s loses 1.92 over
    about the same distance as a curvature of s squared does, so errors follow the profile.
    """
    free = problem.free
    pulls = holding.T * np.linalg.lstsq((holding @ free).T, here.gradient @ free)[0]
    weight = problem.sample.totals.mean_weight
    return here._replace(hessian=here.hessian - pulls @ pulls.T / weight)


def _violated(
    problem: Problem, theta: Array, margin: float = 0.0, is_strict: bool = False
) -> Array:
    bounds = bounds_of(problem)
    assert bounds is not None
    return problem.sample.reduce(
        functools.partial(bounds.violated, theta, margin, is_strict),
        functools.partial(_worst, theta, margin),
    )


def _worst(theta: Array, margin: float, *constraints: Array) -> Array:
    """The most violated ones. They are the same however the rows are cut into blocks."""
    rows = np.vstack(constraints)
    excess = rows[:, :-2] @ theta - rows[:, -2] + margin * rows[:, -1]
    return rows[_largest(excess, len(theta))]


def _largest(excess: Array, size: int) -> Array:
    return np.unique(-excess, return_index=True)[1][: 4 * size + 10]


def _step(
    problem: Problem, point: Array, here: Evaluation, rows: Array
) -> tuple[Array, Array, Array]:
    """The best valid step of the quadratic; the constraints met so far; and those that hold it."""
    free = problem.free
    curvature = -here.along(free).hessian
    # A little more curvature changes the steps, but not where they end.
    floor = 1e-7 * np.abs(curvature.diagonal()).max(initial=0) + 1e-9
    root = free @ linalg.inverse_root(curvature + floor * np.eye(len(curvature)), 1e-12)
    newton, holding = root.T @ here.gradient, rows[:0, :-2]
    for _ in range(_MOST_ROUNDS):
        step = root @ newton
        if len(rows):
            # A strict constraint may lose only nine tenths of its room.
            room = np.maximum(rows[:, -2] - rows[:, :-2] @ point, 0) * (1 - 0.1 * rows[:, -1])
            move, is_active = _nearest(rows[:, :-2] @ root, room, newton)
            step, holding = root @ move, rows[is_active, :-2]
            if len(holding):  # remove the round-off of a badly scaled program
                step += (
                    free
                    @ np.linalg.lstsq(holding @ free, room[is_active] - holding @ step, 1e-9)[0]
                )
        more = _violated(problem, point + step, is_strict=True)
        more = more[[not (rows == row).all(axis=1).any() for row in more]]
        if not len(more):
            break
        rows = np.vstack([rows, more])
    return step, rows, holding


def _nearest(matrix: Array, limits: Array, target: Array) -> tuple[Array, Array]:
    """The point nearest `target` with ``matrix @ point <= limits``, and the constraints that bind.

    Lawson and Hanson's (1974) reduction to non-negative least squares.
    """
    lengths = np.linalg.norm(matrix, axis=1) + 1e-300
    excess = (matrix @ target - limits) / lengths
    if not (size := excess.max()) > 0:
        return target, np.zeros(len(matrix), dtype=bool)
    system = np.vstack([-(matrix.T / lengths), np.maximum(excess / size, -1e6)])
    goal = np.eye(len(system))[-1]
    weights, _ = optimize.nnls(system, goal, maxiter=50 * len(matrix) + 100)
    residual = system @ weights - goal
    return target - size * residual[:-1] / residual[-1], weights > 0


def _valid_start(objective: Objective, problem: Problem, start: Array) -> tuple[Array, Evaluation]:
    """The start; or else, a point on the way to it from the one that is farthest inside."""
    if not len(rows := _violated(problem, start, 1e-6, is_strict=True)):
        return start, objective(start, 2)
    free, inside = problem.free, start
    for _ in range(_MOST_ROUNDS):
        # The unknowns are a move, as the difference of two positive parts, and the margin.
        along = rows[:, :-2] @ free
        found = optimize.linprog(
            np.append(np.full(2 * free.shape[1], 1e-3), -1),
            np.column_stack([along, -along, rows[:, -1]]),
            rows[:, -2] - rows[:, :-2] @ start,
            bounds=[(0, None)] * (2 * free.shape[1]) + [(1e-8, 0.05)],
            options={"primal_feasibility_tolerance": _SLACK},
        )
        if found.status:
            return start, Evaluation(-np.inf)
        inside = start + free @ np.subtract(*np.split(found.x[:-1], 2))
        if not len(more := _violated(problem, inside, found.x[-1] / 2, is_strict=True)):
            break
        rows = np.vstack([rows, more])
    return inside, objective(inside, 2)
