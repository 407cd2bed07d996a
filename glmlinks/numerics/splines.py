"""Cubic splines that are linear beyond their outer knots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from glmlinks.numerics import Array


def natural(x: Any, knots: Sequence[float], intercept: bool) -> Array:
    """The combinations of B-splines that have no curvature at the ends, in the basis of R's ns."""
    x, ends = np.asarray(x, dtype=float), [knots[0], knots[-1]]
    padded, columns = sorted([*knots, *ends * 3]), np.eye(len(knots) + 2)[:, int(not intercept) :]
    curvatures = BSpline(padded, columns, 3)(ends, 2)
    spline = BSpline(padded, columns @ np.linalg.qr(curvatures.T, "complete")[0][:, 2:], 3)
    inside = np.clip(x, knots[0], knots[-1])
    values, beyond = spline(inside), np.flatnonzero(x != inside)
    values[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return values


def restricted_cubic(x: Any, knots: Any) -> Array:
    """The variable itself, and Harrell's truncated cubes, which have its units."""
    x, (*inner, second, last) = np.asarray(x, dtype=float), np.asarray(knots, dtype=float)
    # Past the last knot the cubes would cancel, so the line is added to their values there.
    inside, beyond = np.minimum(x, last), np.maximum(x - last, 0)

    def cube(knot: float) -> Array:
        gap = np.maximum(inside - knot, 0)
        return gap * gap * (gap + 3 * beyond)

    bends = (cube(knot) - cube(second) * (last - knot) / (last - second) for knot in inner)
    return np.array([x, *(bend / (last - inner[0]) ** 2 for bend in bends)]).T
