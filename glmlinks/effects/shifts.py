"""Estimated intercepts of groups, as predictions add them to an index."""

from collections.abc import Callable
from typing import NamedTuple

from glmlinks.numerics import Array


class Shift(NamedTuple):
    """The fixed effects, or the predicted random ones, of some rows.

    Attributes
    ----------
    values : list of ndarray
        One for each kind of effect, such as an intercept and a slope.
    slopes : list of ndarray or None
        Their derivatives in the parameters.
    sums : callable or None
        From weights for each of the values to the derivatives of their sum in the effects' errors.
    deviations : callable or None
        From the same to each row's standard error, for given parameters.
    side, projection : ndarray or None
        Where a fixed effect is infinite or not determined; its share of a row's point in a cone.
    """

    values: list[Array]
    slopes: list[Array] | None = None
    sums: Callable[[list[Array]], Array] | None = None
    deviations: Callable[[list[Array]], Array] | None = None
    side: Array | None = None
    projection: Array | None = None
