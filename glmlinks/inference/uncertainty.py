"""From a function of the parameters to its estimate, error and interval."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import special

from glmlinks.links import Link
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.linalg import product

COLUMNS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]

#: An error is given only if what a sandwich cannot see would add under a tenth to it.
_MOST_UNSEEN = 0.45


class Scale(NamedTuple):
    """The scale on which an interval is made.

    Attributes
    ----------
    back, slope : callable
        The map to the reported scale, and its derivative.
    tests_here : bool
        Whether the test is of zero on this scale, as that of a ratio is on the log scale. If not,
        normal theory makes no test.
    """

    back: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    tests_here: bool = True

    @classmethod
    def of(cls, link: Link) -> Scale:
        """The scale of a link's index, for probabilities."""
        return cls(link.inverse, link.inverse_deriv, False)


IDENTITY = Scale(np.positive, np.ones_like)
LOG = Scale(np.exp, np.exp)


class Uncertainty(Protocol):
    """The delta method, or the draws of a bootstrap or a posterior."""

    @property
    def params(self) -> Array:
        """Where to evaluate: one vector, or a row per draw. Scalars are unbounded."""

    @property
    def order(self) -> int:
        """How many derivatives `summarize` needs."""

    @property
    def statistic(self) -> str:
        """The name of the test statistic; empty if there is no test."""

    @property
    def notes(self) -> list[str]:
        """What a table should say of its errors."""

    @property
    def complete_df(self) -> float | None:
        """The degrees of freedom that pooling starts from; None if it cannot be pooled."""

    @property
    def df(self) -> float:
        """Those of t and F tests; inf for normal and chi-square ones."""

    @property
    def adjusts_wald(self) -> bool:
        """Whether joint tests are a survey's."""

    @property
    def root(self) -> Array:
        """A square root of the covariance of `params`."""

    def of(self, values: Array, jacobian: Array | None) -> Uncertainty:
        """That of some quantities, as if they were the parameters."""

    def summarize(self, values: Array, jacobian: Array | None, scale: Scale, alpha: float) -> Array:
        """A row of `COLUMNS` for each entry along the last axis of `values`."""


@dataclass(frozen=True, eq=False)
class DeltaMethod:
    """Normal theory.

    Attributes
    ----------
    params : ndarray
    root : ndarray
        A square root of their covariance, which loses half as many digits as that would.
    df : float
        For t inference; inf for normal.
    notes : list of str
    blind : ndarray or None
        A root of the model-based covariance within the directions that a sandwich cannot see.
    complete_df : float
    adjusts_wald : bool
    """

    params: Array
    root: Array
    df: float
    notes: list[str]
    blind: Array | None = None
    complete_df: float = np.inf
    adjusts_wald: bool = False
    order = 1

    @property
    def statistic(self) -> str:
        """The name of the test statistic."""
        return "z" if self.df == np.inf else "t"

    def loadings(self, jacobian: Array) -> Array:
        """Each quantity's loadings on independent standard errors; NaN if it has no error.

        Columns of `jacobian` beyond the parameters are such loadings already.
        """
        own, further = jacobian[:, : len(self.root)], jacobian[:, len(self.root) :]
        loadings = product(own, self.root)
        if self.blind is not None:
            unseen = np.linalg.norm(own @ self.blind, axis=1)
            loadings[unseen > _MOST_UNSEEN * np.linalg.norm(loadings, axis=1)] = np.nan
        return np.hstack([loadings, further]) if further.size else loadings

    def of(self, values: Array, jacobian: Array | None) -> DeltaMethod:
        """See `Uncertainty.of`."""
        assert jacobian is not None
        return replace(self, params=values, root=self.loadings(jacobian), blind=None)

    def spread(self, values: Array, jacobian: Array) -> Array:
        """The standard errors."""
        return self.lengths(values, self.loadings(jacobian))

    @staticmethod
    def lengths(values: Array, loadings: Array) -> Array:
        """The standard errors that go with some loadings. What is at a limit has none."""
        spread = np.sqrt(np.einsum("ij,ij->i", loadings, loadings))
        spread[~np.isfinite(values) | (spread == 0)] = np.nan
        return spread

    @np.errstate(all="ignore")
    def summarize(self, values: Array, jacobian: Array | None, scale: Scale, alpha: float) -> Array:
        """A row of `COLUMNS` for each value."""
        assert jacobian is not None
        return self.with_spread(values, self.spread(values, jacobian), scale, alpha)

    @np.errstate(all="ignore")
    def with_spread(self, values: Array, spread: Array, scale: Scale, alpha: float) -> Array:
        """`summarize`, given the standard errors."""
        estimate, error = scale.back(values), scale.slope(values) * spread
        statistic = values / spread if scale.tests_here else np.full(len(values), np.nan)
        p_value = two_sided(statistic, self.df) if scale.tests_here else statistic
        margin = critical_value(alpha, self.df) * spread
        ends = scale.back(values - margin), scale.back(values + margin)
        return np.array([estimate, error, statistic, p_value, *ends]).T


@dataclass(frozen=True, eq=False)
class Sampled:
    """What a bootstrap and a posterior share: `params` has a row for each draw."""

    params: Array
    order = 0

    @property
    def draws(self) -> Array:
        """The rows that are draws."""
        return self.params

    @property
    def root(self) -> Array:
        """See `Uncertainty.root`."""
        return (self.draws - self.draws.mean(axis=0)).T / np.sqrt(len(self.draws) - 1)

    def of(self, values: Array, jacobian: Array | None) -> Self:
        """See `Uncertainty.of`."""
        return replace(self, params=values)


@dataclass(frozen=True, eq=False)
class OverDraws(Sampled):
    """A posterior."""

    notes: list[str]
    statistic = ""
    complete_df = None
    df = np.inf
    adjusts_wald = False

    @np.errstate(all="ignore")
    def summarize(self, values: Array, jacobian: Array | None, scale: Scale, alpha: float) -> Array:
        """The mean (of a ratio, the median), the sd and the equal-tailed interval; no test."""
        draws = scale.back(values)
        no_test = np.full((2, draws.shape[1]), np.nan)
        ends = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0)
        # A ratio need not have a posterior mean.
        centre = np.median(draws, axis=0) if scale is LOG else draws.mean(axis=0)
        return np.vstack([centre, draws.std(axis=0, ddof=1), no_test, ends]).T


@dataclass(frozen=True, eq=False)
class Percentiles(Sampled):
    """The bootstrap. The first row of `params` is the estimate, and the others its replicates."""

    df: float
    notes: list[str]
    complete_df: float
    adjusts_wald: bool = False

    @property
    def draws(self) -> Array:
        """See `Sampled.draws`."""
        return self.params[1:]

    @property
    def statistic(self) -> str:
        """The name of the test statistic."""
        return "z" if self.df == np.inf else "t"

    @np.errstate(all="ignore")
    def summarize(self, values: Array, jacobian: Array | None, scale: Scale, alpha: float) -> Array:
        """The estimate, the spread of the replicates, its test, and their percentiles."""
        estimate, draws = scale.back(values[0]), scale.back(values[1:])
        # A ratio's spread is that of its logarithm, since it need not have a variance itself.
        spread = (values[1:] if scale.tests_here else draws).std(axis=0, ddof=1)
        spread[np.ptp(values, axis=0) == 0] = np.nan
        statistic = (values[0] if scale.tests_here else estimate) / spread
        error = scale.slope(values[0]) * spread if scale.tests_here else spread
        ends = percentile_ends(draws, alpha, self.df)
        return np.array([estimate, error, statistic, two_sided(statistic, self.df), *ends]).T


def percentile_ends(draws: Array, alpha: float, df: float) -> Array:
    """Of 999 draws, the 25th and the 975th for an `alpha` of 0.05; wider as t is than z."""
    tail = special.ndtr(-critical_value(alpha, df))
    return np.quantile(draws, [tail, 1 - tail], axis=0, method="weibull")


def critical_value(alpha: float, df: float = np.inf) -> float:
    """The two-sided critical value of the t or normal distribution."""
    return -float(special.ndtri(alpha / 2) if df == np.inf else special.stdtrit(df, alpha / 2))


def two_sided(statistic: Numeric, df: float = np.inf) -> Numeric:
    """The two-sided p-value of a t or normal statistic."""
    below = -np.abs(statistic)
    return 2 * (special.ndtr(below) if df == np.inf else special.stdtr(df, below))
