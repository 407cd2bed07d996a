"""Where most of a column's values lie, whatever its tails or miscoded values do."""

from typing import NamedTuple

import numpy as np
from scipy import special

from glmlinks.numerics import Array

#: A column is skewed if its standard deviation is this many times the spread of its bulk.
_SKEWED = 3.0


class Bulk(NamedTuple):
    """A column's centre and spread: its mean and standard deviation, unless it is skewed."""

    centre: float
    spread: float
    is_skewed: bool = False


def bulk(values: Array, counts: Array | None = None) -> Bulk:
    """The bulk of `values`, each of which occurs `counts` times.

    For a skewed column it is that of the normal distribution which is as dense as the column's
    densest quarter.
    """
    levels, positions = np.unique(values, return_inverse=True)
    masses = np.bincount(positions, counts) * 1.0
    mean = masses @ levels / masses.sum()
    deviation = np.sqrt(masses @ (levels - mean) ** 2 / masses.sum())
    if len(levels) < 3:
        return Bulk(mean, deviation)
    # A pile of zeros, or of top-coded values, says nothing of how the other values are spread.
    masses = np.minimum(masses, np.sort(masses)[-min(len(levels), 4)])
    # A small sample's densest quarter is dense by chance, so take more of it.
    share = min(0.25 + masses.sum() ** -0.5, 0.5)
    ends = np.cumsum(masses)
    last = np.searchsorted(ends, ends - masses + share * ends[-1], side="right")
    first = np.flatnonzero(last < len(levels))
    lengths = levels[last[first]] - levels[first]
    is_shortest = lengths <= lengths.min() * (1 + 1e-9)
    spread = lengths.min() / (2 * special.ndtri(0.5 + share / 2))
    if deviation <= _SKEWED * spread:
        return Bulk(mean, deviation)
    return Bulk(levels[first[is_shortest]].mean() + lengths.min() / 2, spread, True)
