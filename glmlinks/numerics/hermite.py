"""Adaptive Gauss-Hermite quadrature over a normal variable that shifts all of a group's rows.

Each group needs the mean of G(z), the product of its rows' probabilities, over a standard normal
z. If the group's rows all succeed or all fail, G is a step, and for a wide shift no polynomial
follows it. Such a group is integrated by parts: G' is a bump, as are all derivatives of G.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from glmlinks.numerics import Array, student

#: From z to the first two derivatives of log G, for each group.
Integrand = Callable[[Array], tuple[Array, Array]]


class Nodes(NamedTuple):
    """Points for each group, along a new first axis, with the logs of their weights."""

    points: Array
    log_weights: Array


@functools.cache
def _rule(count: int) -> tuple[Array, Array]:
    points, weights = special.roots_hermitenorm(count)
    return points, np.log(weights) + points**2 / 2


def nodes(mode: Array, spread: Array, count: int, has_heavy_tails: bool = False) -> Nodes:
    """`count` points for each group, centred and scaled on its integrand."""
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
    return Nodes(mode + spread * points, log_weights + np.log(spread))


def locate(
    integrand: Integrand, shape: tuple[int, ...], steps: Array, crowds: Array
) -> tuple[Array, Array]:
    """The mode and the spread of each group's integrand.

    Parameters
    ----------
    integrand : callable
    shape : tuple of int
        That of the groups.
    steps : ndarray
        1 or -1 for a group to integrate by parts, as G rises or falls; else 0.
    crowds : ndarray
        How many factors each group's G has.
    """
    mode, low, high = np.zeros(shape), np.full(shape, -np.inf), np.full(shape, np.inf)
    previous, reach = np.full(shape, np.inf), 1.0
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
    rise, bend = integrand(z)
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
    plain = log_terms + student.log_density(nodes.points, np.inf)
    terms = plain
    if steps.any():
        assert log_g_slope is not None
        by_parts = log_terms + np.log(np.abs(log_g_slope)) + special.log_ndtr(-steps * nodes.points)
        terms = np.where(steps == 0, plain, np.where(log_g == -np.inf, -np.inf, by_parts))
    top = terms.max(axis=0)
    log_integral = top + np.log(np.exp(terms - top).sum(axis=0))
    return log_integral, np.exp(plain - log_integral)
