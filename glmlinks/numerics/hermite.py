"""Adaptive Gauss-Hermite quadrature over the standard normal variables of each group.

Each group needs the mean of G(z), the product of its rows' probabilities, over a standard normal
z. If the group's rows all succeed or all fail, G is a step, and for a wide shift no polynomial
follows it. Such a group is integrated by parts: G' is a bump, as are all derivatives of G.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from glmlinks.numerics import Array, student

#: From the variables to log G (when called) and its first and second derivatives, for each group.
Integrand = Callable[
    [Sequence[Array]], tuple[Callable[[], Array], list[Array], dict[tuple[int, int], Array]]
]
#: A grid leaves out the corners whose squared distance exceeds that of its axes' ends by this.
_CORNER = 25.0


class Location(NamedTuple):
    """Each group's mode and its spreads: along the variables, or along the columns of `axes`."""

    mode: list[Array]
    spreads: list[Array]
    axes: Array | None = None


class Nodes(NamedTuple):
    """Each variable's points for each group, along a new first axis, with their weights' logs."""

    points: list[Array]
    log_weights: Array


@functools.cache
def _rule(count: int) -> tuple[Array, Array]:
    points, weights = special.roots_hermitenorm(count)
    return points, np.log(weights) + points**2 / 2


@functools.cache
def _grid(count: int, size: int) -> Array:
    """For each of `size` variables, the place in its rule of each point of their grid."""
    places = np.indices((count,) * size).reshape(size, -1)
    squares = _rule(count)[0] ** 2
    return places[:, squares[places].sum(axis=0) < squares.max() + _CORNER]


def nodes(location: Location, count: int, has_heavy_tails: bool) -> Nodes:
    """`count` points for each variable and group, centred and scaled on its integrand."""
    mode, spreads, axes = location
    if axes is None:
        points, log_weights = _along_an_axis(mode[0], spreads[0], count, has_heavy_tails)
        return Nodes([points], log_weights)
    # A rotation leaves standard normal variables as they are, so each axis has a rule of its own.
    centres, grid = np.einsum("...ab,a...->b...", axes, np.array(mode)), _grid(count, len(mode))
    rules = [
        _along_an_axis(*own, count, has_heavy_tails) for own in zip(centres, spreads, strict=True)
    ]
    along, logs = (
        [rule[part][at] for rule, at in zip(rules, grid, strict=True)] for part in (0, 1)
    )
    points_of = (sum(axes[..., a, b] * x for b, x in enumerate(along)) for a in range(len(mode)))
    return Nodes(list(map(np.asarray, points_of)), np.sum(logs, axis=0))


def _along_an_axis(
    mode: Array, spread: Array, count: int, has_heavy_tails: bool
) -> tuple[Array, Array]:
    points, log_weights = (part.reshape(-1, *[1] * mode.ndim) for part in _rule(count))
    if has_heavy_tails:
        # A narrow peak can stand on tails as wide as the normal's. A sinh stretches the outer
        # points over those, and leaves the inner ones where they are.
        covering = (7 + np.abs(mode)) / points.max()
        spread = np.minimum(spread, covering)  # points beyond the normal's reach are wasted
        shortfall, rate = covering / spread, np.ones_like(spread)
        for _ in range(4):
            rate = np.arcsinh(shortfall * rate)
        rate = np.maximum(rate, 1e-3) / points.max()
        points, log_weights = (
            np.sinh(rate * points) / rate,
            log_weights + np.log(np.cosh(rate * points)),
        )
    return mode + spread * points, log_weights + np.log(spread)


def locate(integrand: Integrand, start: list[Array], steps: Array, crowds: Array) -> Location:
    """The mode and the spreads of each group's integrand.

    Parameters
    ----------
    integrand : callable
    start : list of ndarray
        Each variable's, for each group.
    steps : ndarray
        1 or -1 for a group to integrate by parts, as G rises or falls; else 0.
    crowds : ndarray
        How many factors each group's G has.
    """
    if len(start) > 1:
        return _locate_several(integrand, np.stack(start, axis=-1))
    mode, spread = _locate_one(integrand, start[0], steps, crowds)
    return Location([mode], [spread])


def _locate_several(integrand: Integrand, mode: Array) -> Location:
    """Newton's method, in which each group comes back by half from a step that lowered it."""
    best, step, size = np.full(mode.shape[:-1], -np.inf), np.zeros_like(mode), mode.shape[-1]
    spreads, axes = np.ones_like(mode), np.zeros((*mode.shape, size)) + np.eye(size)
    for _ in range(60):
        point = mode + step
        value, first, second = integrand(list(np.moveaxis(point, -1, 0)))
        height, bends = value() - (point * point).sum(axis=-1) / 2, np.empty_like(axes)
        for (b, c), bend in second.items():
            bends[..., b, c] = bends[..., c, b] = -bend
        rose = (height >= best - 0.01) & np.isfinite(bends.sum(axis=(-2, -1)))
        values, axes[rose] = np.linalg.eigh(bends[rose])
        mode[rose], best[rose], spreads[rose] = (
            point[rose],
            height[rose],
            (1 + np.maximum(values, 0)) ** -0.5,
        )
        slope = np.einsum("...a,...ab->...b", np.stack(first, axis=-1) - point, axes)
        newton = np.einsum("...ab,...b->...a", axes, slope * spreads**2)
        step = np.where(
            rose[..., None],
            newton / np.maximum(1, np.abs(newton).max(axis=-1, keepdims=True) / 2),
            step / 2,
        )
        if rose.all() and np.abs(slope * spreads).max() < 0.05:
            break
    return Location([*np.moveaxis(mode + step, -1, 0)], [*np.moveaxis(spreads, -1, 0)], axes)


def _locate_one(
    integrand: Integrand, mode: Array, steps: Array, crowds: Array
) -> tuple[Array, Array]:
    low, high = np.full(mode.shape, -np.inf), np.full(mode.shape, np.inf)
    previous, reach = np.full(mode.shape, np.inf), 1.0
    for _ in range(100):
        slope, curvature = _slope_and_curvature(integrand, mode, steps, crowds)
        low, high = np.where(slope > 0, mode, low), np.where(slope < 0, mode, high)
        move = slope / curvature
        move = np.clip(np.where(np.isnan(move), np.sign(slope) * reach, move), -reach, reach)
        settled = ~(np.abs(move) * np.sqrt(curvature) > 0.03) & (curvature < np.inf)
        if settled.all():
            return mode + move, curvature**-0.5
        # Newton's step crawls down an exponential wall, and can overshoot a bend.
        is_slow = ~settled & (np.abs(move) > 0.5 * np.abs(previous))
        is_out = ~settled & ((mode + move <= low) | (mode + move >= high))
        has_bracket = np.isfinite(high - low)
        move = np.where(is_slow & ~has_bracket, np.clip(2 * previous, -reach, reach), move)
        previous = np.where((is_slow | is_out) & has_bracket, (low + high) / 2 - mode, move)
        mode, reach = mode + previous, 2 * reach
    return mode, curvature**-0.5


def _slope_and_curvature(
    integrand: Integrand, z: Array, steps: Array, crowds: Array
) -> tuple[Array, Array]:
    _, (rise,), second = integrand([z])
    bend = second[0, 0]
    slope, curvature = rise - z, 1 + np.maximum(-bend, 0)
    if steps.any():
        _, hazard, hazard_bend = student.log_cdf(-steps * z, np.inf, 2)
        # Where G has reached 1 its derivatives underflow, and the bump lies behind us.
        turn = np.where(rise != 0, bend / rise, -steps * 1e6)
        slope = np.where(steps == 0, slope, rise + turn - steps * hazard)
        # The bend of log |G'/G| would need a third derivative. This is exact for a logistic.
        own = np.maximum(-bend, 0) * (1 + 1 / crowds) + 1e-3 * turn**2 - hazard_bend
        curvature = np.where(steps == 0, curvature, own)
    return slope, curvature


def integrate(
    nodes: Nodes, log_g: Array, log_g_slope: Array | None, steps: Array
) -> tuple[Array, Array]:
    """The log of each group's integral, and weights that average over z given the group.

    For a group that is integrated by parts, they serve only what vanishes where G is 1.
    """
    log_terms = nodes.log_weights + log_g
    plain = log_terms + sum(student.log_density(u, np.inf) for u in nodes.points)
    terms = plain
    if steps.any():
        assert log_g_slope is not None
        by_parts = (
            log_terms + np.log(np.abs(log_g_slope)) + special.log_ndtr(-steps * nodes.points[0])
        )
        terms = np.where(steps == 0, plain, np.where(log_g == -np.inf, -np.inf, by_parts))
    top = terms.max(axis=0)
    log_integral = top + np.log(np.exp(terms - top).sum(axis=0))
    return log_integral, np.exp(plain - log_integral)
