"""Derivatives of row-wise functions that are given only as code."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmlinks.numerics import Array


@np.errstate(all="ignore")
def rowwise_slope(function: Callable[[Array, Array | slice], Array], x: Array) -> Array:
    """The derivative of each row of a function in that row's `x`, to about 1e-10.

    Each row's step shrinks until two central differences agree, so the scale of `x` does not
    matter. The result is NaN at a jump or at the edge of the function's domain.

    Parameters
    ----------
    function : callable
        ``function(values, rows)`` is a matrix with one row for each of `rows`, at `values`.
    x : ndarray
    """
    size = np.abs(x)
    typical = np.median(size[:: len(x) // 200 + 1]) or size.mean() or 1.0
    step = 1e-4 * np.minimum(np.maximum(size, typical), np.ptp(x) or np.inf)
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
        rows, step = np.arange(len(x))[rows][unsettled], step[unsettled] / 32
        if not len(rows):
            return best
    assert best is not None
    best[rows] = np.where(improvements[rows, None] > 1, best[rows], np.nan)
    return best


def _central(
    function: Callable[[Array, Array | slice], Array], x: Array, step: Array, rows: Array | slice
) -> Array:
    above, below = x + step, x - step
    return (function(above, rows) - function(below, rows)) / (above - below)[:, None]
