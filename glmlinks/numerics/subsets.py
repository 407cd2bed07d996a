"""The distribution of independent Bernoulli trials, given how many of them succeed.

Go through the trials from the last to the first. With j successes left to place among the first i,
trial i takes one with a chance that a recursion over (i, j) gives. That chain yields the
normaliser, each trial's chance and, as a sum of squares, the covariance. So long groups and extreme
odds lose no digits.
"""

import numpy as np

from glmlinks.numerics import Array
from glmlinks.numerics.linalg import gram

#: The log-odds of a trial that only fills a group up to the length of others.
ABSENT = -1e100


class GivenTotals:
    """Many groups of trials at once. Trials run along the first axis, and groups along the last.

    Attributes
    ----------
    log_normaliser : ndarray
        For each group, the log of the sum, over all ways to place its successes, of their odds.
    """

    def __init__(self, log_odds: Array, totals: Array) -> None:
        size, most = len(log_odds), int(totals.max())
        # The numbers of successes, other than none, that the trials up to each one can hold.
        self._bands = [
            slice(max(totals.min() - (size - i), 1), min(i, most) + 1) for i in range(1, size + 1)
        ]
        self._is_total = np.equal.outer(np.arange(most + 1), totals)
        self._is_total = np.expand_dims(self._is_total, tuple(range(1, log_odds.ndim - 1)))
        self._takes: list[tuple[Array, Array]] = []
        sums = np.full((most + 1, *log_odds.shape[1:]), 1e100 * ABSENT)
        sums[0] = 0.0
        for own, band in zip(log_odds, self._bands, strict=True):
            taken, skipped = sums[_below(band)] + own, sums[band]
            lesser, is_likely = np.exp(-np.abs(taken - skipped)), taken > skipped
            sums[band] = np.maximum(taken, skipped) + np.log1p(lesser)
            greater = 1 / (1 + lesser)
            lesser *= greater
            self._takes.append((np.where(is_likely, greater, lesser), lesser * greater))
        self.log_normaliser = np.sum(sums * self._is_total, axis=0)
        self._variances: list[Array] = []

    def chances(self) -> Array:
        """Each trial's chance of success."""
        left = self._is_total * np.ones(self.log_normaliser.shape)
        chances, self._variances = [], []
        for band, (take, variance) in zip(self._bands[::-1], self._takes[::-1], strict=True):
            self._variances.append(left[band] * variance)
            flow = left[band] * take
            left[band] -= flow
            left[_below(band)] += flow
            chances.append(flow.sum(axis=0))
        return np.array(chances[::-1])

    def covariance(self, values: Array, weights: Array) -> Array:
        """The weighted sum, over the groups, of the covariance of the successes' summed `values`.

        Those have the shape (trials, columns, groups). Call `chances` first.
        """
        width = values.shape[1]
        means, total = (
            np.zeros((width, len(self._is_total), len(weights))),
            np.zeros((width, width)),
        )
        steps = zip(values, self._bands, self._takes, self._variances[::-1], strict=True)
        for own, band, (take, _), variance in steps:
            gaps = means[:, _below(band)] - means[:, band]
            gaps += own[:, None]
            means[:, band] += take * gaps
            gaps *= np.sqrt(np.maximum(variance, 0) * weights)
            total += gram(gaps.reshape(width, -1).T)
        return total


def _below(band: slice) -> slice:
    return slice(band.start - 1, band.stop - 1)
