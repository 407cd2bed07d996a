"""Observed outcomes against predicted probabilities: tables, bins and residuals."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from glmlinks.data.formula.transforms import quantiles
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.numerics import Array, Numeric
lazy from glmlinks.inference import plots

_MOST_COUNTS = 60
NO_UNITS = (
    "NaN, since the rows are not independent and these data do not say which belong together. "
    "That takes one column of clusters or groups, named in the fit and included here."
)


@dataclass(frozen=True, eq=False)
class Scored:
    """One outcome's counts beside its predictions, row by row.

    Attributes
    ----------
    name : str
    successes, failures : ndarray
    probability, complement : ndarray
        Each is accurate where it is small.
    frequency, sampling : ndarray or float
    inflation : ndarray or float
        The variance of a count over the binomial's.
    units : ndarray or None
        Where trials are not independent, the number of each row's independent unit: its cluster,
        its group or itself. -1 where that is not known.
    units_are_rows : bool
    index : pandas.Index or None
        The labels of the rows.
    """

    name: str
    successes: Array
    failures: Array
    probability: Array
    complement: Array
    frequency: Numeric = 1.0
    sampling: Numeric = 1.0
    inflation: Numeric = 1.0
    units: Array | None = None
    units_are_rows: bool = False
    index: pd.Index | None = None

    def with_sampling(self, weights: Array) -> Scored:
        """The same rows under other sampling weights, which need no new sort."""
        other = replace(self, sampling=weights)
        vars(other)["_order"] = self._order
        return other

    @functools.cached_property
    def trials(self) -> Array:
        """Successes and failures together."""
        return self.successes + self.failures

    @property
    def excess(self) -> Array:
        """Successes less their expected number."""
        return self.successes * self.complement - self.failures * self.probability

    @property
    def log_loss(self) -> float:
        """The mean over the trials of minus the log of their probability."""
        logs = special.xlogy(self.successes, self.probability)
        return -self.mean(logs + special.xlogy(self.failures, self.complement))

    @property
    def brier(self) -> float:
        """The mean over the trials of the squared error."""
        return self.mean(self.successes * self.complement**2 + self.failures * self.probability**2)

    @functools.cached_property
    def weight_by_level(self) -> list[Array]:
        """That of the successes and of the failures at each of the `thresholds`."""
        return [self._by_level(x * self.sampling) for x in (self.successes, self.failures)]

    @property
    @np.errstate(all="ignore")
    def auc(self) -> float:
        """The chance that a success has a higher probability than a failure. Ties count half."""
        won, lost = self.weight_by_level
        return float(won @ (np.cumsum(lost) - lost / 2) / (won.sum() * lost.sum()))

    def mean(self, sums: Array) -> float:
        """The weighted mean over the trials, given each row's sum."""
        weights = self.frequency * self.sampling * (self.trials > 0)
        return float(np.sum((weights * sums)[weights > 0]) / (weights @ self.trials))

    @np.errstate(all="ignore")
    def response_residuals(self) -> Array:
        """The observed share less the probability; NaN where nothing was observed."""
        return self.excess / self.trials

    @np.errstate(all="ignore")
    def pearson_residuals(self) -> Array:
        """`excess` over its standard deviation; zero for a perfect prediction."""
        variance = self.trials * self.probability * self.complement * self.inflation
        return np.where(self.response_residuals() == 0, 0.0, self.excess / np.sqrt(variance))

    @np.errstate(all="ignore")
    def deviance_residuals(self) -> Array:
        """The signed root of each row's binomial deviance, over that of its inflation."""
        trials, deviance = self.trials, 0.0
        if (trials == 1).all() and (self.successes * self.failures == 0).all():
            chance = self.successes * self.probability + self.failures * self.complement
            signs = self.successes - self.failures
            return signs * np.sqrt(np.maximum(np.log(chance) * -2, 0) / self.inflation) + 0.0
        for count, chance in ((self.successes, self.probability), (self.failures, self.complement)):
            absent = count == 0  # such a term is zero, whatever its probability
            deviance = deviance + 2 * count * np.log((count + absent) / (trials * chance + absent))
        return np.sign(self.response_residuals()) * np.sqrt(
            np.maximum(deviance, 0) / self.inflation
        )

    @np.errstate(all="ignore")
    def moment_ratios(
        self, residuals: Callable[[Scored], Array], counts: Callable[[Array, Array], Any]
    ) -> tuple[float, float]:
        """The mean and the variance of a sum of squared residuals, over a chi-square's.

        Small rows are summed over their possible `counts`. After McCullagh (1986), the variance is
        that given the fit's level and slope.
        """
        trials, is_rare = self.trials, self.probability < 0.5
        spread = np.sqrt(trials * self.probability * self.complement * self.inflation)
        distribution, moments = counts(trials, self.probability), np.zeros((4, len(trials)))
        for count in range(min(int(trials.max()), _MOST_COUNTS) + 1):
            won = np.where(is_rare, count, trials - count)
            other = replace(self, successes=won, failures=trials - won)
            chance, square = distribution.pmf(won), residuals(other) ** 2
            terms = chance * [
                np.ones_like(square),
                square,
                square**2,
                square * other.excess / spread,
            ]
            moments += np.where(chance > 0, terms, 0)
        rows = spread > 0
        # A row with more possible counts than those is as good as normal.
        _, mean, square, skew = np.where(moments[0] > 1 - 1e-6, moments, [[1], [1], [3], [0]])[
            :, rows
        ]
        copies = np.broadcast_to(self.frequency, rows.shape)[rows]
        index = np.log(self.probability / self.complement)[rows]
        fitted = np.column_stack([spread[rows], spread[rows] * index]) * np.sqrt(copies)[:, None]
        explained = fitted @ np.linalg.lstsq(fitted, skew * np.sqrt(copies))[0]
        variance = copies @ (square - mean**2) - explained @ explained
        return copies @ mean / copies.sum(), variance / (2 * copies.sum())

    @functools.cached_property
    def _order(self) -> tuple[Array, Array]:
        """The observed rows from the least probable, and where each distinct probability starts."""
        seen = np.flatnonzero(self.trials > 0)
        self.require_determined()
        # Probabilities that round to 1 still differ in their complements.
        with np.errstate(all="ignore"):
            inside = (self.probability >= 0) & (self.complement >= 0)
            rank = (
                np.log(self.probability) - np.log(self.complement)
                if inside[seen].all()
                else self.probability
            )
            rows = seen[np.argsort(rank[seen])]
            # Equal rows can differ in the last digits, which must not break their tie.
            starts = np.flatnonzero(np.diff(rank[rows], prepend=-np.inf) > 1e-11)
        return rows, starts if len(starts) and starts[0] == 0 else np.insert(starts, 0, 0)

    def by_row(self, values: Array) -> Array:
        """From a value for each of the `levels` to one for each row; zero if it is not observed."""
        rows, starts = self._order
        result = np.zeros((len(self.successes), *values.shape[1:]), values.dtype)
        result[rows] = np.repeat(values, np.diff(starts, append=len(rows)), axis=0)
        return result

    @np.errstate(all="ignore")
    def covariance(self, of_success: Array, of_failure: Array) -> tuple[Array, float]:
        """That of sums over the trials, given each one's terms; and the number of units.

        Both arguments have a row for each sum. Independent trials count as infinitely many units.
        """
        if self.units is None:
            matrix = np.zeros((len(of_success),) * 2)
            for count, terms in ((self.successes, of_success), (self.failures, of_failure)):
                rows, size = np.flatnonzero(count), np.sum(count * self.frequency)
                squares = (count * (self.frequency * self.sampling**2)).take(rows)
                used = terms.take(rows, axis=1)
                matrix += used * squares @ used.T * (size / (size - 1))
            return matrix, np.inf
        terms = self.successes * of_success + self.failures * of_failure
        matrix, units = self.unit_products(np.where(self.trials > 0, terms, 0.0))
        return matrix * (units / (units - 1) if units > 1 else np.nan), units

    def unit_products(self, values: Array) -> tuple[Array, float]:
        """The products of the `units`' sums of each row of `values`; and how many there are."""
        assert self.units is not None
        if (self.units < 0).any():
            return np.full((len(values),) * 2, np.nan), np.nan
        weights = self.frequency * self.sampling
        sums = np.array([np.bincount(self.units, weights * row) for row in values], ndmin=2)
        sizes = np.bincount(self.units, self.frequency * (self.trials > 0))
        if self.units_are_rows:
            # The copies of a row with a frequency weight are units of their own.
            return sums / np.maximum(sizes, 1) @ sums.T, sizes.sum()
        return sums @ sums.T, int(np.count_nonzero(sizes))

    def _by_level(self, values: Array) -> Array:
        rows, starts = self._order
        ordered = (values * self.frequency).take(rows)
        return ordered if len(starts) == len(rows) else np.add.reduceat(ordered, starts)

    @functools.cached_property
    def thresholds(self) -> Array:
        """The distinct probabilities, from the lowest."""
        return self.probability[self._order[0][self._order[1]]]

    @functools.cached_property
    def levels(self) -> pd.DataFrame:
        """Sums for each distinct probability, from the lowest."""
        (rows, starts), total = self._order, self._by_level
        return pd.DataFrame(
            {
                "probability": self.thresholds,
                "complement": self.complement[rows[starts]],
                "successes": self.weight_by_level[0],
                "failures": self.weight_by_level[1],
                "individuals": total(self.trials),
                "inflated": total(self.trials * self.inflation * self.sampling**2),
            }
        )

    def confusion(self, threshold: float) -> Array:
        """Observed failures and successes, in rows, by predicted ones."""
        if np.ndim(threshold) or not 0 <= threshold <= 1:
            raise ValueError("threshold must be a probability. Pass held-out data as data=.")
        self.require_determined()
        # A probability that equals the threshold but for rounding is not above it.
        above = (self.probability > threshold * (1 + 1e-10)) * 1.0
        weights = self.frequency * self.sampling
        counts = [weights * self.failures, weights * self.successes]
        return np.array([[count @ (1 - above), count @ above] for count in counts])

    def require_determined(self) -> None:
        """Refuse probabilities that are NaN."""
        if (np.isnan(self.probability) & (self.trials > 0)).any():
            raise ValueError(
                f"The fit does not determine the probability of {self.name} in some rows, because "
                "of an infinite or aliased coefficient. Leave those rows out, or penalise the fit."
            )

    def _bin_of_levels(self, count: int) -> Array:
        if not isinstance(count, int | np.integer) or count < 2:
            raise ValueError("groups must be a whole number above 1. Pass held-out data as data=.")
        levels = self.levels
        position = np.arange(len(levels), dtype=float)
        cuts = quantiles(position, levels["individuals"].to_numpy(), np.arange(1, count) / count)
        return np.unique(np.searchsorted(cuts + 1e-9, position), return_inverse=True)[1]

    def design_effect(self, count: int, is_fitted: bool = False) -> tuple[float, float]:
        """How many times the binomial's variance the `bins`' residuals have; and on how many units.

        If `is_fitted`, the level and the slope of the residuals are left out, as a fit makes
        them zero.
        """
        if self.units is None:
            return 1.0, np.inf
        bins, own = self.bins(count), self.by_row(self._bin_of_levels(count))
        deviations = np.sqrt(bins["variance"].to_numpy())
        axes = np.eye(len(bins))[:, deviations > 0]
        with np.errstate(all="ignore"):
            if is_fitted:
                index = np.nan_to_num(
                    np.log(bins["expected"] / bins["expected_failures"]), posinf=0, neginf=0
                )
                axes = axes @ linalg.null_space([deviations, deviations * index] @ axes)
            contrasts = np.nan_to_num(axes / deviations[:, None])
        products, units = self.unit_products(self.excess * contrasts[own].T)
        return np.trace(products) / max(axes.shape[1], 1) * units / max(units - 1, 1), units

    def bins(self, count: int) -> pd.DataFrame:
        """Sums within `count` groups of about equal size, by probability. Ties stay together."""
        levels = self.levels
        weight = levels["successes"] + levels["failures"]
        sums = pd.DataFrame(
            {
                "n": weight,
                "observed": levels["successes"],
                "expected": weight * levels["probability"],
                "expected_failures": weight * levels["complement"],
                "variance": levels["inflated"] * levels["probability"] * levels["complement"],
                "squares": levels["inflated"],
            }
        )
        return sums.groupby(self._bin_of_levels(count)).sum().reset_index(drop=True)

    def pearson_statistic(self) -> float:
        """The weighted sum of the squared Pearson residuals."""
        squares = self.frequency * self.sampling * self.pearson_residuals() ** 2
        return float(squares[self.trials > 0].sum())

    def plot_residuals(self, count: int | None, ax: Any) -> Any:
        """Draw the mean residuals in so many `bins`."""
        count = count or int(np.clip(np.sqrt(self.levels["individuals"].sum()), 3, 60))
        return plots.binned_residuals(self.bins(count), self.design_effect(count)[0], ax)


def hosmer_lemeshow(scored: Scored, groups: int, is_held_out: bool) -> HypothesisTest:
    """Observed against expected successes in groups of similar probability."""
    bins = scored.bins(groups)
    df = len(bins) - (0 if is_held_out else 2)
    if df < 1:
        raise ValueError(
            f"The Hosmer-Lemeshow test needs at least three groups of distinct probabilities, "
            f"and there are {len(bins)}."
        )
    gaps = (bins["observed"] - bins["expected"]) ** 2
    variances = bins["expected"] * bins["expected_failures"] * bins["squares"] / bins["n"] ** 2
    statistic = (gaps / variances)[gaps > 0].sum()
    table = bins[["n", "observed", "expected"]].astype({"n": int, "observed": int})
    table.index = pd.RangeIndex(1, len(table) + 1, name="group")
    name = f"Hosmer-Lemeshow test for {scored.name}"
    if scored.units is None:
        return HypothesisTest.of(name, statistic, df, table=table)
    effect, units = scored.design_effect(groups, not is_held_out)
    if np.isnan(effect):
        return HypothesisTest.of(name, np.nan, df, table=table, notes=[NO_UNITS])
    note = f"Divided by a design effect of {effect:.2f} from {units:,.0f} independent units."
    return HypothesisTest.of(
        name, statistic / effect, df, df * (units - 1), table=table, notes=[note]
    )


class Confusion(np.ndarray):
    """A confusion matrix: an array that prints with the names of its rows and columns."""

    labels: tuple[str, str] = ("0", "1")

    def summary_frame(self) -> pd.DataFrame:
        """The counts as a DataFrame."""
        rows, columns = (pd.Index(self.labels, name=name) for name in ("observed", "predicted"))
        return pd.DataFrame(np.asarray(self), rows, columns)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        if "labels" not in vars(self):  # a transposed or reshaped view
            return repr(np.asarray(self))
        return self.summary_frame().to_string(float_format="{:.10g}".format)

    __str__ = __repr__
