"""The bivariate normal and t distribution functions.

The correlation enters as ``u = atanh(rho)``, which keeps its precision near 1, and ``df = inf``
is the normal. With ``a = |h - k| / 2`` and ``b = |h + k| / 2``, the derivative of either
function in u is ``g(Q) / (2 pi cosh u)``, where ``Q = a^2 (1 + e^2u) + b^2 (1 + e^-2u)`` and
``g(Q)`` is the chance that the squared radius exceeds Q. A quick method gives 1e-15 absolute.
Where that is not enough, the derivative is integrated from rho = -1, so that nothing cancels.
"""

import functools
import math

import numpy as np
from scipy import special

from glmlinks.numerics import Array, Numeric, student
from glmlinks.numerics.jet import Jet, compose
from glmlinks.numerics.parallel import row_slices

#: The quick methods serve probabilities at least this far from 0 and 1.
_QUICK_FLOOR = 1e-5
_LOG_2PI = math.log(2 * math.pi)


def log_cdf(h: Numeric, k: Numeric, u: Numeric, df: float = np.inf, sign: Numeric = 1.0) -> Array:
    """The log of ``P(X <= h, Y <= k)`` at the correlation ``sign * tanh(u)``.

    The arguments broadcast. Rows that share `u` and differ in `sign` share quadrature nodes.
    """
    h, k, u, sign = (np.asarray(x, dtype=float) for x in (h, k, u, sign))
    with np.errstate(all="ignore"):
        if df == np.inf:
            quick = normal_cdf(h, k, u, sign)
        elif student.has_closed_form(df):
            quick = _closed_form_cdf(h, k, u, sign, df)
        else:
            quick = np.full(np.broadcast(h, k, u, sign).shape, np.nan)
        result = np.asarray(np.log(quick))
        doubtful = ~(np.abs(quick - 0.5) < 0.5 - _QUICK_FLOOR)
        if doubtful.any():
            rows = [np.broadcast_to(x, result.shape)[doubtful] for x in (h, k, u * sign)]
            parts = row_slices(len(rows[0]), 512)
            result[doubtful] = np.concatenate(
                [_careful_log_cdf(rows[0][at], rows[1][at], rows[2][at], df) for at in parts]
            )
    return result


def log_cdf_jet(h: Jet, k: Jet, u: Jet, df: float = np.inf, sign: Numeric = 1.0) -> Jet:
    """`log_cdf` with its derivatives."""
    value = log_cdf(h.value, k.value, u.value, df, sign)
    order = min(h.order, k.order, u.order)
    if order == 0:
        return Jet(value, {}, {}, 0)
    x, y, rho, cosh = h.value, k.value, sign * np.tanh(u.value), np.cosh(u.value)
    # (y - rho x) / sqrt(1 - rho^2) and its mirror, in a form that survives rho near 1.
    x_gap, y_gap = _standardized_gaps(x, y, u.value, sign)
    radius = x * x + y_gap * y_gap
    d_u = np.exp(_log_generator(radius, df) - value - (_LOG_2PI + np.log(cosh)))
    d_x, d_y = _margin_slope(x, y_gap, df, value), _margin_slope(y, x_gap, df, value)
    second = {}
    if order == 2:
        decay = d_u if df == np.inf else d_u / (1 + radius / df)
        density = decay * (cosh * cosh)
        x_pull = rho if df == np.inf else rho + x * y_gap / (cosh * (df + x * x))
        y_pull = rho if df == np.inf else rho + y * x_gap / (cosh * (df + y * y))
        second = {
            (0, 0): d_x * (student.log_density_slope(x, df) - d_x) - x_pull * density,
            (1, 1): d_y * (student.log_density_slope(y, df) - d_y) - y_pull * density,
            (0, 1): density - d_x * d_y,
            (0, 2): -sign * (decay * x_gap * cosh + d_x * d_u),
            (1, 2): -sign * (decay * y_gap * cosh + d_y * d_u),
            (2, 2): decay * x_gap * y_gap - d_u * (rho + d_u),
        }
    return compose([h, k, u], value, (d_x, d_y, sign * d_u), second)


def _standardized_gaps(h: Array, k: Array, u: Array, sign: Numeric) -> tuple[Array, Array]:
    flipped = sign * k
    apart, together = (h - flipped) * (0.5 * np.exp(u)), (h + flipped) * (0.5 * np.exp(-u))
    return together + apart, sign * (together - apart)


def _margin_slope(h: Array, gap: Array, df: float, log_probability: Array) -> Array:
    """The derivative of the log-probability in `h`: a density times a conditional chance."""
    conditional = np.asarray(gap if df == np.inf else gap * np.sqrt((df + 1) / (df + h * h)))
    log_ratio = student.log_density(h, df) - log_probability
    if log_ratio.max(initial=0) < 300:
        return np.exp(log_ratio) * student.cdf(conditional, df + 1, _QUICK_FLOOR * 10)
    return np.exp(log_ratio + student.log_cdf(conditional, df + 1)[0])


def _log_generator(radius: Array, df: float) -> Array:
    return -0.5 * radius if df == np.inf else (-0.5 * df) * np.log1p(radius / df)


@functools.cache
def legendre(points: int) -> tuple[Array, Array]:
    """Gauss's nodes and weights on the unit interval."""
    nodes, weights = special.roots_legendre(points)
    return (nodes + 1) / 2, weights / 2


def normal_cdf(h: Array, k: Array, u: Array, sign: Array) -> Array:
    """To absolute accuracy, by integrating the derivative in u from independence."""
    # The integrand is bounded within pi/4 of the real line, which fixes the number of nodes.
    reach = min(np.abs(u[np.isfinite(u)]).max(initial=1e-3), 20.0)
    nodes, weights = legendre(math.ceil(16.5 / math.asinh(np.pi / 2 / reach)))
    flipped = sign * k
    apart, together = np.square(h - flipped), np.square(h + flipped)
    at = u[..., None] * nodes
    growth = np.exp(2 * at)
    rates = np.stack([-(1 + growth) / 8, -(1 + 1 / growth) / 8], axis=-1)
    weights = u[..., None] * weights / (2 * np.pi * np.cosh(at))
    if u.size == 1:
        squares = np.stack([apart.ravel(), together.ravel()])
        integral = np.empty(apart.size)
        for part in row_slices(apart.size, 4096):
            exponents = rates.reshape(-1, 2) @ squares[:, part]
            integral[part] = weights.ravel() @ np.exp(exponents, out=exponents)
        integral = integral.reshape(np.broadcast(apart, u).shape)
    else:
        integral = functools.reduce(
            np.add,
            (
                weights[..., i] * np.exp(rates[..., i, 0] * apart + rates[..., i, 1] * together)
                for i in range(len(nodes))
            ),
        )
    return special.ndtr(h) * special.ndtr(k) + sign * integral


def _closed_form_cdf(h: Array, k: Array, u: Array, sign: Array, df: float) -> Array:
    """The finite sums of Dunnett and Sobel (1954), for whole `df`."""
    h_gap, k_gap = _standardized_gaps(h, k, u, sign)
    if df % 2 == 0:
        total = np.pi / 2 + sign * np.arctan(np.sinh(u))
    else:
        rise = h * k * np.cosh(u) + df * sign * np.sinh(u)
        total = np.arctan2(np.sqrt(df * (df + h * h + k_gap * k_gap)), -rise)
        total = total + np.arctan(h / math.sqrt(df)) + np.arctan(k / math.sqrt(df))
    for x, gap in ((h, k_gap), (k, h_gap)):
        shrink = df / (df + x * x)
        root = np.sqrt(shrink / df)
        factor = x * root if df % 2 == 0 else x * shrink / math.sqrt(df)
        for integral in student.power_integrals(gap * root, df / 2):
            total = total + factor * integral
            factor = factor * shrink
    return np.where(np.abs(h) + np.abs(k) < 1e100, total / (2 * np.pi), np.nan)


def _careful_log_cdf(h: Array, k: Array, u: Array, df: float) -> Array:
    """Relative accuracy in the probability and in its complement, for flat arrays."""
    low, high = np.minimum(h, k), np.maximum(h, k)
    near_one = low > 1
    low, high = np.where(near_one, -high, low), np.where(near_one, -low, high)
    log_low, log_beyond = student.log_cdf(low, df)[0], student.log_cdf(-high, df)[0]
    at_minus_one = log_low + np.log(-np.expm1(log_beyond - log_low))
    result = np.logaddexp(
        np.where(low + high > 0, at_minus_one, -np.inf), _log_integral(low, high, u, df)
    )
    result = np.where((high == np.inf) | (low == -np.inf), log_low, result)
    outside = np.exp(log_low) + student.cdf(high, df) - np.exp(result)
    return np.where(near_one, np.log1p(-outside), np.minimum(result, log_low))


def _log_integral(h: Array, k: Array, u: Array, df: float) -> Array:
    """The log of the derivative's integral up to `u`, on panels that follow its peak."""
    a, b = np.abs(h - k) / 2, np.abs(h + k) / 2
    least = (a + b) ** 2  # Q = least + w^2, with w = a e^v - b e^-v

    def position(w: Array) -> Array:
        root = np.abs(w) + np.sqrt(w * w + 4 * a[:, None] * b[:, None])
        return np.where(w > 0, np.log(root / (2 * a[:, None])), np.log(2 * b[:, None] / root))

    # Panels end where the generator has fallen by set amounts from its best value...
    nearest = np.minimum(a * np.exp(u) - b * np.exp(-u), 0)[:, None] ** 2
    falls = np.array([1e-6, 1e-3, 0.1, 1, 4, 10, 22, 45])
    if df == np.inf:
        levels = np.sqrt(nearest + 2 * falls)
    else:
        levels = np.sqrt(nearest + (df + least[:, None] + nearest) * np.expm1(2 * falls / df))
    edges = position(np.hstack([-levels, levels]))
    # ...and where 1 / cosh has.
    top = np.minimum(u, 0)[:, None]
    falling = top - np.array([0, 1.5, 3.5, 6, 10, 16, 25, 40])
    rising = np.broadcast_to([1.5, 3.5, 6, 10, 16], (len(u), 5))
    edges = np.hstack([edges, falling, rising, u[:, None]])
    edges = np.sort(np.fmax(np.fmin(edges, u[:, None]), top - 40), axis=1)

    row, panel = np.nonzero(np.diff(edges, axis=1) > 0)
    start, width = edges[row, panel], edges[row, panel + 1] - edges[row, panel]
    nodes, weights = legendre(16)
    growth = np.exp(start + nodes[:, None] * width)
    radius = least[row] + (a[row] * growth - b[row] / growth) ** 2
    peak = _log_generator(least + nearest[:, 0], df)
    heights = np.exp(_log_generator(radius, df) - peak[row]) / (growth + 1 / growth)
    return peak + np.log(np.bincount(row, (weights @ heights) * width, len(u)) / np.pi)
