"""The value of a variable at which the probability is p, with Fieller's limits.

Those hold the values at which a test does not reject that the probability is p. For an index
that is linear in a transform of the variable, that is Fieller's theorem.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize

from glmlinks.effects import quantities as q
from glmlinks.effects.queries import Numbers, Query
from glmlinks.effects.scenarios import Rows
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.uncertainty import DeltaMethod, Scale, critical_value
from glmlinks.numerics import Array

#: From a value of the variable to the index's distance from its goal, and that index's error.
Curve = Callable[[float], tuple[float, float]]


def table(query: Query, name: str, shares: Sequence[float], delta: DeltaMethod) -> Estimates:
    """A row for each of the `shares` and each cell."""
    variable, *others = query.variables.along(query.chosen(name))
    if name in query.variables:
        variable, others = query.variables[name], []
    if others or variable.is_discrete:
        raise ValueError(f"{name} must be one continuous variable, to have an effective dose.")
    if len(query.targets) > 1:
        raise ValueError("Name one probability, as in which={'y1': 1}.")
    if variable.name in query.set_by_user:
        raise ValueError(f"{name} is what is solved for. Leave it out of atexog.")
    inside = np.array(query.variables.grid(variable, 25), dtype=float)
    grid, risks = _grid(inside), q.Risks(query.targets, unbounded=True)

    def at(rows: Rows, dose: float) -> tuple[Array, Array, list[Scale]]:
        row = rows.set({variable.name: np.array([dose])})
        return q.in_one_row(query.predictor, row, risks, delta.params)

    @np.errstate(all="ignore")
    def numbers(rows: Rows, alpha: float) -> Array:
        @functools.cache
        def index(dose: float) -> tuple[float, float, Callable[[Array], Array]]:
            values, jacobian, (scale,) = at(rows, dose)
            return values[0], delta.spread(values, jacobian)[0], scale.back

        def row(share: float) -> list[float]:
            back = index(inside[0])[2]
            goal = optimize.brentq(lambda z: back(np.sinh(z)) - share, -30, 30, xtol=1e-15)
            return _solve(
                lambda d: (index(d)[0] - np.sinh(goal), index(d)[1]), grid, inside, critical
            )

        critical = critical_value(alpha, delta.df)
        return np.array(list(map(row, shares)))

    @np.errstate(all="ignore")
    def measure(rows: Rows) -> tuple[Array, Array]:
        """A dose moves against its index, if that rises. Only the direction is needed."""
        doses, errors = numbers(rows, 0.05)[:, :2].T
        jacobian = np.full((len(doses), len(delta.params)), np.nan)
        for i in np.flatnonzero(np.isfinite(errors)):
            here, beyond = (at(rows, doses[i] + 1e-4 * step) for step in (0, errors[i]))
            jacobian[i] = here[1][0] * np.sign(here[0] - beyond[0])
        return doses, jacobian

    query.notes.append(
        "Limits are Fieller's, and errors the delta method's. A limit is the end of the range if "
        "the data do not rule out a flat curve; a dose is NaN if the curve never reaches p."
    )
    labels = [q.Label(query.targets[0], variable.name, f"p = {share:g}") for share in shares]
    return query.table(labels, Numbers(numbers, measure), "Effective doses", None)


def _grid(inside: Array) -> Array:
    """The observed range, and from there ever farther: to both infinities, and down to zero."""
    low, high = inside.min(), inside.max()
    steps = np.append(2.0 ** np.arange(-3, 8), 10.0 ** np.arange(3, 40, 4))
    small = low / (1 + steps) if low > 0 else []
    return np.unique(
        np.concatenate([inside, small, low - (high - low) * steps, high + (high - low) * steps])
    )


def _solve(curve: Curve, grid: Array, inside: Array, critical: float) -> list[float]:
    """The crossing nearest the observed values, its error, no test, and its limits."""
    is_defined = np.isfinite([curve(dose)[0] for dose in grid])
    # A log is defined down to zero; any other end of a domain is known only as far as the grid.
    lowest = 0.0 if grid[is_defined][:1].sum() < 1e-20 else np.nan
    ends = -np.inf if is_defined[0] else lowest, np.inf
    grid = grid[is_defined]
    crossings = np.flatnonzero(np.diff(np.sign([curve(dose)[0] for dose in grid])))
    if not len(crossings):
        return [np.nan] * 6
    beyond = np.abs(grid[crossings] - np.clip(grid[crossings], inside.min(), inside.max()))
    low, high = grid[crossings[np.argmin(beyond)] :][:2]
    dose = _root(lambda d: curve(d)[0], low, high)
    step = min(1e-5 * (high - low), 1e-4 * abs(dose) or np.inf)
    error = curve(dose)[1] * 2 * step / abs(curve(dose + step)[0] - curve(dose - step)[0])
    if not abs(curve(dose)[0]) < 1e-6 or np.isnan(error):  # as where the curve jumps past p
        return [dose, *[np.nan] * 5]

    def excess(value: float) -> float:
        gap, spread = curve(value)
        return abs(gap) - critical * spread

    paths = [dose, *grid[grid < dose][::-1]], [dose, *grid[grid > dose]]
    rejected = [next((j for j, x in enumerate(path) if excess(x) > 0), 0) for path in paths]
    limits = []
    for path, j, end in zip(paths, rejected, ends, strict=True):
        # A set that is open on one side comes back from infinity on the other.
        if not j or (not all(rejected) and excess(path[-1]) <= 0):
            limits.append(path[-1] if np.isnan(end) else end)
        else:
            limits.append(_root(excess, path[j - 1], path[j]))
    return [dose, error, np.nan, np.nan, *limits]


def _root(function: Callable[[float], float], a: float, b: float) -> float:
    return float(optimize.brentq(function, a, b, xtol=1e-18 * abs(b - a), rtol=1e-13, maxiter=500))
