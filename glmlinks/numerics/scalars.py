"""Bounded parameters, and the unbounded scales on which they are estimated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmlinks.numerics import Numeric


@dataclass(frozen=True)
class Transform:
    """An increasing map from the real line to a parameter's range.

    Attributes
    ----------
    natural, unbounded : callable
        The map and its inverse.
    log_slope, log_slope_derivative : callable
        The log of the map's derivative, and the derivative of that.
    name : str
        That of the inverse, for messages.
    """

    natural: Callable[[Numeric], Numeric]
    unbounded: Callable[[Numeric], Numeric]
    log_slope: Callable[[Numeric], Numeric]
    log_slope_derivative: Callable[[Numeric], Numeric]
    name: str = "logit"

    def slope(self, u: Numeric) -> Numeric:
        """The derivative of the map."""
        return np.exp(self.log_slope(u))


SINH = Transform(np.sinh, np.arcsinh, lambda u: np.logaddexp(u, -u) - np.log(2), np.tanh, "asinh")
POSITIVE = Transform(np.exp, np.log, np.positive, np.ones_like, "log")
UNBOUNDED = Transform(np.positive, np.positive, np.zeros_like, np.zeros_like, "")


def positive(unit: float) -> Transform:
    """The map ``unit * exp(u)``."""
    shift = np.log(unit)
    return Transform(
        lambda u: unit * np.exp(u),
        lambda x: np.log(x) - shift,
        lambda u: u + shift,
        np.ones_like,
        "log",
    )


def between(low: float, high: float, rate: float = 1.0) -> Transform:
    """The logistic map ``low + (high - low) * expit(rate * u)``."""
    width = high - low
    return Transform(
        lambda u: low + width * special.expit(rate * u),
        lambda x: special.logit((x - low) / width) / rate,
        lambda u: np.log(width * rate) + special.log_expit(rate * u) + special.log_expit(-rate * u),
        lambda u: -rate * np.tanh(rate * u / 2),
    )


FRACTION = between(0, 1)
_TANH = between(-1, 1, rate=2)
CORRELATION = Transform(np.tanh, np.arctanh, _TANH.log_slope, _TANH.log_slope_derivative, "atanh")


@dataclass(frozen=True)
class Scalar:
    """A parameter that is not a coefficient. All its numbers are on the unbounded scale.

    Attributes
    ----------
    name : str
    transform : Transform
    start : float
    edges : tuple of float
        Where it is, for all purposes, at the ends of its range; inf for an end that no
        maximum can lie on.
    null : float or None
        The value that the summary tests, which may be an edge.
    null_meaning : str
        What holds at that value.
    is_spread : bool
        Whether it is a standard deviation, so that the likelihood is regular in its square.
    is_searched : bool
        Whether a fit looks across its range for other maxima.
    needs : tuple of str
        The standard deviations without which it has no meaning.
    """

    name: str
    transform: Transform
    start: float = 0.0
    edges: tuple[float, float] = (-np.inf, np.inf)
    null: float | None = None
    null_meaning: str = ""
    is_spread: bool = False
    is_searched: bool = True
    needs: tuple[str, ...] = ()

    @property
    def grid(self) -> Numeric:
        """Values from across its range, between which its profile has at most one hump."""
        steps = np.array([0.6, 1.3, 2.2, 3.5, 5.5, 9.0])
        values = self.start + np.concatenate([-steps[::-1], [0.0], steps])
        # The integral over a very wide random intercept is not accurate enough to explore.
        highest = 2.5 if self.is_spread else self.edges[1]
        return values[(self.edges[0] < values) & (values < highest)]

    def reported(self, u: Numeric) -> Numeric:
        """The natural value, which at an edge is the end of the range itself."""
        beyond = np.where(u <= self.edges[0], -np.inf, np.where(u >= self.edges[1], np.inf, u))
        return self.transform.natural(beyond)


def log_share_positive_definite(size: int) -> float:
    """The share of the cube that correlation matrices fill (Lewandowski and others, 2009)."""
    k = np.arange(1, size)
    return float(np.sum(k * ((k - 1) * np.log(2) + special.betaln((k + 1) / 2, (k + 1) / 2))))
