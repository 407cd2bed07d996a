"""Estimated intercepts of groups, as predictions add them to an index."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from glmlinks.numerics import Array


class Shift(NamedTuple):
    """The fixed effects, or the predicted random ones, of some rows.

    Attributes
    ----------
    value : ndarray
    slopes : ndarray or None
        Its derivatives in the parameters.
    sums : callable or None
        From a weight for each row to the derivatives of their weighted sum in all the effects.
    deviations : callable or None
        Gives each row's standard error, for given parameters.
    side, projection : ndarray or None
        Where it is infinite or not determined; and its share of the row's point in a cone.
    """

    value: Array
    slopes: Array | None = None
    sums: Callable[[Array], Array] | None = None
    deviations: Callable[[], Array] | None = None
    side: Array | None = None
    projection: Array | None = None
