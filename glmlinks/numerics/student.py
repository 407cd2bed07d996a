"""The normal and Student t distributions, accurate far into the tails.

Throughout, ``df = inf`` is the normal distribution.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from glmlinks.numerics import Array, Numeric

MAX_CLOSED_FORM_DF = 40


def has_closed_form(df: float) -> bool:
    """Whether the distribution functions for `df` are short finite sums."""
    return df <= MAX_CLOSED_FORM_DF and df == int(df)


def log_density(t: Numeric, df: float) -> Array:
    """The log of the density."""
    if df == np.inf:
        return -0.5 * t * t - 0.5 * math.log(2 * math.pi)
    a = df / 2
    if a < 50:
        excess = math.log(math.gamma(a + 0.5) / math.gamma(a) / math.sqrt(a))
    else:  # the ratio's asymptotic series, since the gamma functions overflow
        excess = -1 / (8 * a) + 1 / (192 * a**3) - 1 / (640 * a**5) + 17 / (14336 * a**7)
    return excess - 0.5 * math.log(2 * math.pi) - (a + 0.5) * np.log1p(t * t / df)


def log_density_slope(t: Numeric, df: float) -> Array:
    """The derivative of `log_density`."""
    return -t if df == np.inf else -(df + 1) * t / (df + t * t)


def power_integrals(y: Array, last: float) -> Iterator[Array]:
    """Yield the integral of ``(1 + x**2) ** -j`` up to `y`, for j = 1 or 3/2, ..., `last`."""
    shrink = 1 / (1 + y * y)
    if last == int(last):
        j, integral, edge = 1.0, np.arctan2(1, -y), y * shrink
    else:
        sine = y * np.sqrt(shrink)
        j, integral, edge = 1.5, 1 + sine, sine * shrink
    while j <= last:
        yield integral
        if j < last:
            integral = (1 - 0.5 / j) * integral + (0.5 / j) * edge
            edge = edge * shrink
        j += 1


def cdf(t: Array, df: float, floor: float = 0.01) -> Array:
    """The distribution function. Closed forms cancel, so they serve only above `floor`."""
    if df == np.inf:
        return special.ndtr(t)
    if df == 1:
        return np.arctan2(1, -t) / np.pi
    if not has_closed_form(df):
        return special.stdtr(df, t)
    *_, integral = power_integrals(t / math.sqrt(df), (df + 1) / 2)
    result = np.asarray(integral / special.beta(df / 2, 0.5))
    doubtful = ~(result > floor) | (t > 1e100)
    if doubtful.any():
        result[doubtful] = special.stdtr(df, t[doubtful])
    return result


def log_cdf(t: Array, df: float, order: int = 0) -> list[Array]:
    """The log of the distribution function, followed by `order` derivatives."""
    tail = cdf(-np.abs(t), df)
    # Arithmetic stands in for `where`, which is slow on a condition that follows no pattern.
    upper = (t >= 0) * 1.0
    probability = np.abs(upper - tail)
    result = [np.log(probability) + (np.abs(upper - probability) - tail) / probability]
    if order >= 1:
        result.append(np.exp(log_density(t, df)) / probability)
    if order == 2:
        result.append(result[1] * (log_density_slope(t, df) - result[1]))
    far = np.flatnonzero(t < (-5 if df > 12 else -1e15))
    if len(far):
        result = [np.asarray(part) for part in result]
        for part, accurate in zip(result, _far_log_cdf(-np.take(t, far), df), strict=False):
            part.put(far, accurate)
    return result


def _far_log_cdf(distance: Array, df: float) -> tuple[Array, Array, Array]:
    """`log_cdf` at ``-distance`` by Gauss's continued fraction, where the plain forms cancel."""
    inverse_square = distance**-2.0
    excess = np.zeros_like(distance)
    e = 1 / df
    for k in range(min(int(8 + 130 / distance.min()), 34), 0, -1):
        coefficient = k * (1 + (k - 1) * e) / ((1 + 2 * (k - 1) * e) * (1 + 2 * k * e))
        excess = coefficient * inverse_square / (1 + excess)
    leading = 1 / (1 / distance + distance * e)
    hazard = leading * (1 + excess)
    value = np.where(distance < np.inf, log_density(distance, df) - np.log(hazard), -np.inf)
    return value, hazard, hazard * leading * (e - excess)


def quantile_of_log(log_probability: Array, df: float) -> Array:
    """The quantile at a log-probability of at most log(1/2)."""
    if df == np.inf:
        return special.ndtri_exp(log_probability)
    probability = np.exp(log_probability)
    # The leading term of the tail is exact once the quantile is huge, where scipy's is not.
    far = -np.sqrt(df) * np.exp((log_density(0.0, df) - 0.5 * math.log(df) - log_probability) / df)
    return np.where(far < -1e8 * np.sqrt(df), far, special.stdtrit(df, probability))
