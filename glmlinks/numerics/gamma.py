"""Rising factorials over powers, which stay accurate as the base grows without bound."""

import numpy as np
from scipy import special

from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet

#: Stirling's series: the remainder of log gamma is the sum of these over z, z^3, z^5, ...
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_POWERS = np.arange(1, 12, 2)
_LARGE = 15
#: Up to so many factors are multiplied out, unless the base is so small that they overflow.
_MOST_FACTORS, _LEAST_LOG = 30, -18


def log_rising_ratio(log_base: Jet, count: Array) -> Jet:
    """``log(a (a + 1) ... (a + count - 1) / a ** count)`` for ``a = exp(log_base)``."""
    if np.size(log_base.value) == 1 and (most := int(count.max(initial=0))) + 1 < len(count):
        table = log_rising_ratio(Jet.variable(log_base.value, 0, 2), np.arange(most + 1.0))
        parts = table.value, table.first[0], table.second[0, 0]
        return log_base.apply([part.take(count.astype(np.intp), axis=-1) for part in parts])
    log, steps = np.broadcast_arrays(log_base.value, count)
    if count.max(initial=0) <= _MOST_FACTORS and log.min(initial=0) > _LEAST_LOG:
        return log_base.apply(_by_factors(log, count, log_base.order))
    found = np.zeros((log_base.order + 1, *log.shape))
    is_large = log > np.log(_LARGE)
    for method, rows in ((_by_stirling, is_large), (_by_gamma, ~is_large)):
        rows = rows & (steps > 1)
        found[:, rows] = method(log[rows], steps[rows], log_base.order)
    return log_base.apply(list(found))


def _by_factors(log: Array, k: Array, order: int) -> list[Array]:
    inverse = np.exp(-log)
    excess, slope, bend = np.zeros((3, *log.shape))
    for j in range(1, int(k.max(initial=0))):
        x = inverse * ((k > j) * float(j))
        factor = 1 + x
        excess *= factor
        excess += x  # the product less one, which keeps its digits as the base grows
        if order:
            x /= factor
            slope -= x
            x /= factor
            bend += x
    return [np.log1p(excess), slope, bend]


def _by_gamma(log: Array, k: Array, order: int) -> list[Array]:
    a = np.exp(log)
    parts = [special.gammaln(a + k) - special.gammaln(a + 1) - (k - 1) * log]
    if order >= 1:
        spread = a * (special.digamma(a + k) - special.digamma(a + 1))
        parts.append(spread - (k - 1))
    if order == 2:
        parts.append(spread + a * a * (special.zeta(2, a + k) - special.zeta(2, a + 1)))
    return parts


def _by_stirling(log: Array, k: Array, order: int) -> list[Array]:
    a = np.exp(log)
    x = k / a

    def remainder(coefficients: Array, extra_power: int) -> Array:
        at = [
            z ** -(1.0 + extra_power) * np.polyval(coefficients[::-1], z**-2.0) for z in (a + k, a)
        ]
        return at[0] - at[1]

    series = -x * x * np.polyval([(-1) ** j / (j + 2) for j in range(10, -1, -1)], x)
    curve = a * np.where(x < 0.03, series, np.log1p(x) - x)
    parts = [curve + (k - 0.5) * np.log1p(x) + remainder(_STIRLING, 0)]
    if order >= 1:
        parts.append(curve + 0.5 * x / (1 + x) - a * remainder(_STIRLING * _POWERS, 1))
    if order == 2:
        rest = a * a * remainder(_STIRLING * _POWERS * (_POWERS + 1), 2)
        parts.append(parts[1] + x / (1 + x) * (k - (1 + x / 2) / (1 + x)) + rest)
    return parts
