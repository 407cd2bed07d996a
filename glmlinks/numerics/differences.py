"""Derivatives of functions that are given only as code."""

from collections.abc import Callable

import numpy as np

from glmlinks.numerics import Array


@np.errstate(all="ignore")
def rowwise_slope(function: Callable[[Array, Array | slice], Array], x: Array) -> Array:
    """The derivative of each row of a function in that row's `x`, to about 1e-10.

    Each row's step shrinks until two central differences agree, so the scale of `x` does not
    matter. At a jump or at the edge of the function's domain, the result is the slope on the side
    where the function is continuous. It is NaN if there is none, and zero where `x` is missing.

    Parameters
    ----------
    function : callable
        ``function(values, rows)`` is a matrix with one row for each of `rows`, at `values`.
    x : ndarray
    """
    if not (is_present := ~np.isnan(x)).all():
        present = np.flatnonzero(is_present)
        slopes = np.zeros_like(function(x, slice(None)))
        if len(present):
            slopes[present] = rowwise_slope(lambda v, rows: function(v, present[rows]), x[present])
        return slopes
    size = np.abs(x)
    typical = np.median(size[:: len(x) // 200 + 1]) or size.mean() or 1.0
    step = first_step = 1e-4 * np.minimum(np.maximum(size, typical), np.ptp(x) or np.inf)
    rows: Array | slice = slice(None)
    best, best_error, improvements = None, np.full(len(x), np.inf), np.zeros(len(x))
    for _ in range(16):
        wide, narrow = (_central(function, x[rows], h, rows) for h in (step, step / 2))
        error = np.abs(wide - narrow).max(axis=1)
        best = np.full_like(narrow, np.nan) if best is None else best
        better = error < best_error[rows]
        best[rows] = np.where(better[:, None], narrow + (narrow - wide) / 3, best[rows])
        best_error[rows] = np.where(better, error, best_error[rows])
        improvements[rows] += better
        # Once round-off makes things worse, a fair estimate is the best there will be.
        tolerance = np.where(better, 1e-7, 1e-3)
        unsettled = ~(best_error[rows] <= tolerance * np.abs(best[rows]).max(axis=1))
        if not unsettled.any():
            return best
        rows, step = np.arange(len(x))[rows][unsettled], step[unsettled] / 32
    assert best is not None
    best[rows] = np.where(improvements[rows, None] > 1, best[rows], np.nan)
    for side in (1, -1):
        if len(rows := np.flatnonzero(np.isnan(best).any(axis=1))):
            best[rows] = _one_sided(function, x[rows], side * first_step[rows] / 32, rows)
    return best


def _one_sided(
    function: Callable[[Array, Array | slice], Array], x: Array, step: Array, rows: Array
) -> Array:
    """The slope in the direction of `step`; NaN unless two differences agree."""
    start = function(x, rows)
    wide, narrow = ((function(x + h, rows) - start) / h[:, None] for h in (step, step / 2))
    agrees = np.abs(wide - narrow).max(axis=1) <= 1e-3 * np.abs(narrow).max(axis=1)
    return np.where((agrees & np.isfinite(narrow).all(axis=1))[:, None], 2 * narrow - wide, np.nan)


def _central(
    function: Callable[[Array, Array | slice], Array], x: Array, step: Array, rows: Array | slice
) -> Array:
    above, below = x + step, x - step
    return (function(above, rows) - function(below, rows)) / (above - below)[:, None]


def central_jacobian(function: Callable[[Array], Array], point: Array, step: float) -> Array:
    """The derivatives of a smooth function of a well-scaled vector, with a column an entry."""
    moves = step * np.eye(len(point))
    return np.column_stack([function(point + h) - function(point - h) for h in moves]) / (2 * step)
