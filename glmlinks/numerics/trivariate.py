"""The chance that three correlated normals have given signs, with its derivatives.

By Plackett's identity, the derivative in a correlation is the mixed one in its two means: a
bivariate density times a conditional chance. So the probability is one integral along the path of
correlations from zero, to 1e-15 absolute, and all derivatives have closed forms.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from glmlinks.numerics import Array, Numeric, bivariate, student
from glmlinks.numerics.jet import Jet, compose
from glmlinks.numerics.parallel import row_slices

#: Each pair, and the third variable. Correlations come in this order.
_PAIRS = ((0, 1, 2), (0, 2, 1), (1, 2, 0))
#: Below this, a probability is integrated again, to relative accuracy.
_QUICK_FLOOR = 1e-7
#: The mean that makes a variable whose sign is free certain to be positive.
_FAR = 1e3
_LOG_2PI = math.log(2 * math.pi)


class _Correlations:
    """Three correlations, each a number or an array, and the regressions that they imply."""

    def __init__(self, values: Sequence[Numeric]) -> None:
        self.values, (a, b, c) = values, values
        self.determinant = 1 - a * a - b * b - c * c + 2 * a * b * c

    def __getitem__(self, pair: tuple[int, int]) -> Numeric:
        return self.values[sum(pair) - 1]

    def regression(self, i: int, j: int, k: int) -> tuple[Numeric, Numeric, Numeric]:
        """That of k on i and j: the two slopes, and the deviation that is left."""
        rest = 1 - self[i, j] ** 2
        slopes = ((self[a, k] - self[i, j] * self[b, k]) / rest for a, b in ((i, j), (j, i)))
        return next(slopes), next(slopes), np.sqrt(self.determinant / rest)

    def pair(self, x: Sequence[Array], i: int, j: int, k: int) -> tuple[Array, Array]:
        """The log of the density of i and j, and the standard score of k given them."""
        r, (first, second, deviation) = self[i, j], self.regression(i, j, k)
        gap = x[j] - r * x[i]
        log = gap * gap * (-0.5 / (1 - r * r)) - 0.5 * x[i] * x[i]
        log -= _LOG_2PI + 0.5 * np.log1p(-r * r)
        return log, (x[k] - first * x[i] - second * x[j]) / deviation

    def given(self, x: Sequence[Array], j: int, k: int, i: int) -> tuple[Array, Array, Array]:
        """Given i: the standard scores of j and k, and the inverse tanh of their correlation."""
        deviations = [np.sqrt(1 - self[i, m] ** 2) for m in (j, k)]
        first, second = (
            (x[m] - self[i, m] * x[i]) / d for m, d in zip((j, k), deviations, strict=True)
        )
        partial = (self[j, k] - self[i, j] * self[i, k]) / (deviations[0] * deviations[1])
        return first, second, np.asarray(np.arctanh(partial))


@np.errstate(all="ignore")
def log_orthant(means: Sequence[Jet], rhos: Sequence[Jet], signs: Sequence[Numeric]) -> Jet:
    """Its logarithm; NaN if the correlations cannot go together. A sign of 0 is free."""
    is_valid = _Correlations([rho.value for rho in rhos]).determinant > 1e-12
    r = _Correlations([np.where(is_valid, rho.value, 0.0) for rho in rhos])
    pairs = list(zip(means, signs, strict=True))
    x = np.broadcast_arrays(
        *(m.value if np.all(s) else np.where(s, m.value, _FAR) for m, s in pairs)
    )
    signs = [s if np.all(s) else np.where(s, s, 1.0) for s in signs]
    chance = _along_the_path(x, r, signs)
    value, is_small = np.log(np.minimum(chance, 1)), chance < _QUICK_FLOOR
    if is_small.any():
        value[is_small] = _careful(*_signed(x, r, signs, is_small))
    order = min(jet.order for jet in (*means, *rhos))
    first, second = _derivatives(x, r, signs, value, order) if order else ([], {})
    return compose([*means, *rhos], np.where(is_valid, value, np.nan), first, second)


def _along_the_path(x: Sequence[Array], r: _Correlations, signs: Sequence[Numeric]) -> Array:
    """The nodes are even in the log odds of the way between the two singular ends of the path."""
    a, b, c = np.broadcast_arrays(*r.values)
    steps = np.array([[0 * a, a, b], [a, 0 * a, c], [b, c, 0 * a]])
    steps = np.moveaxis(steps, (0, 1), (-2, -1))
    least, _, most = np.moveaxis(np.linalg.eigvalsh(steps), -1, 0)
    least, most = np.minimum(least, -0.05), np.maximum(most, 0.05)
    reach = np.log((1 + most) / (1 + least))
    nodes, weights = bivariate.legendre(math.ceil(16.5 / math.asinh(np.pi / reach.max())))
    sums: list[Numeric] = [0.0] * 3
    for node, weight in zip(nodes, weights, strict=True):
        odds = np.exp(reach * node)
        rest = most - odds * least
        here = _Correlations([rho * (odds - 1) / rest for rho in r.values])
        rate = weight * reach * odds * (most - least) / rest**2
        for n, (i, j, k) in enumerate(_PAIRS):
            log, score = here.pair(x, i, j, k)
            sums[n] += np.exp(log + np.log(rate)) * special.ndtr(signs[k] * score)
    independent = math.prod(special.ndtr(s * own) for s, own in zip(signs, x, strict=True))
    terms = (sums[n] * (r[i, j] * signs[i] * signs[j]) for n, (i, j, _) in enumerate(_PAIRS))
    return np.asarray(sum(terms, independent))


def _signed(
    x: Sequence[Array], r: _Correlations, signs: Sequence[Numeric], chosen: Array
) -> tuple[Array, Array]:
    """For some rows: the upper limits, and their correlations."""
    limits = (s * own for s, own in zip(signs, x, strict=True))
    rhos = (r[i, j] * signs[i] * signs[j] for i, j, _ in _PAIRS)
    parts = np.array([np.broadcast_to(own, chosen.shape)[chosen] for own in (*limits, *rhos)])
    return parts[:3], parts[3:]


def _careful(limits: Array, rhos: Array) -> Array:
    """Integrate over the variable with the least limit, whose integrand is log-concave."""
    order, rows = np.argsort(limits, axis=0), np.arange(limits.shape[1])
    limits = limits[order, rows]
    rhos = np.array([rhos[order[i] + order[j] - 1, rows] for i, j, _ in _PAIRS])
    parts = (_over_the_first(limits[:, at], rhos[:, at]) for at in row_slices(len(rows), 256))
    return np.concatenate(list(parts))


def _over_the_first(limits: Array, rhos: Array) -> Array:
    r, rows = _Correlations(list(rhos)), np.arange(limits.shape[1])

    def logs(values: Array) -> Array:
        rest = bivariate.log_cdf(*r.given([values, *limits[1:]], 1, 2, 0))
        return student.log_density(values, np.inf) + rest

    # Close in on where the integrand is within a factor of e^30 of its peak.
    low, high = -np.sqrt(60 - 2 * logs(limits[0])), limits[0]
    for _ in range(6):
        grid = np.linspace(low, high, 10)
        heights = logs(grid)
        is_high = heights >= heights.max(axis=0) - 30
        first, last = is_high.argmax(axis=0), 9 - is_high[::-1].argmax(axis=0)
        low, high = grid[np.maximum(first - 1, 0), rows], grid[np.minimum(last + 1, 9), rows]
        if (last - first > 3).all():
            break
    nodes, weights = bivariate.legendre(40)
    heights = logs(low + nodes[:, None] * (high - low))
    return special.logsumexp(heights, axis=0, b=weights[:, None] * (high - low))


def _derivatives(
    x: Sequence[Array], r: _Correlations, signs: Sequence[Numeric], value: Array, order: int
) -> tuple[list[Array], dict[tuple[int, int], Array]]:
    """Those of the log, in the three means and then the three correlations."""
    is_small = value < math.log(_QUICK_FLOOR) / 1.5
    by_mean, by_rho = {}, []
    for i, j, k in _PAIRS:
        first, second, u = r.given(x, i, j, k)
        arguments = signs[i] * first, signs[j] * second, u, np.asarray(signs[i] * signs[j])
        log = student.log_density(x[k], np.inf) - value
        slope = np.exp(log) * bivariate.normal_cdf(*arguments)
        if is_small.any():
            h, other, u, sign = (np.broadcast_to(own, value.shape)[is_small] for own in arguments)
            slope[is_small] = np.exp(log[is_small] + bivariate.log_cdf(h, other, u, sign=sign))
        by_mean[k], (log, score) = signs[k] * slope, r.pair(x, i, j, k)
        chance = student.log_cdf(signs[k] * score, np.inf)[0]
        by_rho.append(arguments[3] * np.exp(log + chance - value))
    slopes = [by_mean[0], by_mean[1], by_mean[2], *by_rho]
    if order == 1:
        return slopes, {}
    # What follows are the second derivatives of the probability, over it.
    density = np.exp(log + student.log_density(score, np.inf) - value) * math.prod(signs)
    density /= r.regression(*_PAIRS[-1])[2]
    pulls = {k: r.pair(x, i, j, k)[1] / r.regression(i, j, k)[2] * density for i, j, k in _PAIRS}
    found = {(i, i): -x[i] * slopes[i] for i in range(3)}
    for n, (i, j, k) in enumerate(_PAIRS, 3):
        rho, own, (on_i, on_j, _) = r[i, j], slopes[n], r.regression(i, j, k)
        gap_i, gap_j = ((x[a] - rho * x[b]) / (1 - rho * rho) for a, b in ((i, j), (j, i)))
        found[i, i] -= rho * own
        found[j, j] -= rho * own
        found[i, j], found[k, n] = own, density
        found[i, n], found[j, n] = -gap_i * own - on_i * density, -gap_j * own - on_j * density
        found[n, n] = rho / (1 - rho * rho) * own - gap_i * found[j, n] + on_i * pulls[j]
    for shared, pair in enumerate(itertools.combinations(range(3, 6), 2)):
        found[pair] = -pulls[shared]
    return slopes, {(a, b): own - slopes[a] * slopes[b] for (a, b), own in found.items()}
