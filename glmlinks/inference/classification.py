"""Observed outcomes against predicted probabilities: ROC curves, calibration and residuals."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from glmlinks.data.formula.transforms import quantiles
from glmlinks.data.messages import check_fraction
from glmlinks.inference import summary as tables
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.inference.uncertainty import critical_value
from glmlinks.numerics import Array, Numeric

_MOST_COUNTS = 60
_NO_UNITS = (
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

    @property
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
        self._require_determined()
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

    def unit_squares(self, values: Array) -> tuple[float, float]:
        """The sum of the squares of the `units`' sums of a row's values; and how many there are."""
        assert self.units is not None
        if (self.units < 0).any():
            return np.nan, np.nan
        weights, columns = self.frequency * self.sampling, np.atleast_2d(values.T)
        sums = np.array([np.bincount(self.units, weights * column) for column in columns])
        sizes = np.bincount(self.units, self.frequency * (self.trials > 0))
        if self.units_are_rows:
            # The copies of a row with a frequency weight are units of their own.
            return np.sum(sums**2 / np.maximum(sizes, 1)), sizes.sum()
        return np.sum(sums**2), int(np.count_nonzero(sizes))

    @functools.cached_property
    def levels(self) -> pd.DataFrame:
        """Sums for each distinct probability, from the lowest."""
        rows, starts = self._order

        def total(values: Array) -> Array:
            return np.add.reduceat((values * self.frequency)[rows], starts)

        return pd.DataFrame(
            {
                "probability": self.probability[rows[starts]],
                "complement": self.complement[rows[starts]],
                "successes": total(self.successes * self.sampling),
                "failures": total(self.failures * self.sampling),
                "successes_squared": total(self.successes * self.sampling**2),
                "failures_squared": total(self.failures * self.sampling**2),
                "individuals": total(self.trials),
                "inflated": total(self.trials * self.inflation * self.sampling**2),
            }
        )

    def confusion(self, threshold: float) -> Array:
        """Observed failures and successes, in rows, by predicted ones."""
        if np.ndim(threshold) or not 0 <= threshold <= 1:
            raise ValueError("threshold must be a probability. Pass held-out data as data=.")
        self._require_determined()
        # A probability that equals the threshold but for rounding is not above it.
        above = (self.probability > threshold * (1 + 1e-10)) * 1.0
        weights = self.frequency * self.sampling
        counts = [weights * self.failures, weights * self.successes]
        return np.array([[count @ (1 - above), count @ above] for count in counts])

    def _require_determined(self) -> None:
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
        squares, units = self.unit_squares(self.excess[:, None] * contrasts[own])
        return squares / max(axes.shape[1], 1) * units / max(units - 1, 1), units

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

    def plot_calibration(self, count: int, ax: Any) -> Any:
        """Draw observed shares against predicted ones in so many `bins`."""
        from glmlinks.inference import plots

        return plots.calibration(self.bins(count), self.design_effect(count)[0], ax)

    def plot_residuals(self, count: int | None, ax: Any) -> Any:
        """Draw the mean residuals in so many `bins`."""
        from glmlinks.inference import plots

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
        return HypothesisTest.of(name, np.nan, df, table=table, notes=[_NO_UNITS])
    note = f"Divided by a design effect of {effect:.2f} from {units:,.0f} independent units."
    return HypothesisTest.of(
        name, statistic / effect, df, df * (units - 1), table=table, notes=[note]
    )


class Roc(Summarized):
    """A receiver operating characteristic, with accuracy at every cutoff.

    A row is classified as a success if its probability exceeds the cutoff.

    Attributes
    ----------
    auc : float
        The area under the curve. A tie counts one half.
    std_error : float
        By the method of DeLong and others (1988); for clusters, groups and overdispersed counts,
        by Obuchowski's (1997) extension. NaN for an area of 0 or 1.
    thresholds, fpr, tpr, accuracy : ndarray
        The cutoffs, falling; and the false and true positive rates and the accuracy at each.
    """

    def __init__(self, scored: Scored) -> None:
        levels = {name: column.to_numpy()[::-1] for name, column in scored.levels.items()}
        won, lost = levels["successes"], levels["failures"]
        if not (won.any() and lost.any()):
            raise ValueError(f"A ROC curve needs both successes and failures of {scored.name}.")
        self.name = scored.name
        self.thresholds = np.append(levels["probability"], -np.inf)
        self.tpr, self.fpr = (np.append(0, np.cumsum(x)) / x.sum() for x in (won, lost))
        share = won.sum() / (won.sum() + lost.sum())
        self.accuracy = share * self.tpr + (1 - share) * (1 - self.fpr)

        beaten = 1 - (self.fpr[1:] + self.fpr[:-1]) / 2
        beating = (self.tpr[1:] + self.tpr[:-1]) / 2
        self.auc = float(won @ beaten / won.sum())
        self._units = np.inf
        if scored.units is None:
            variance = 0.0
            for name, placements in (("successes", beaten), ("failures", beating)):
                count = np.sum(getattr(scored, name) * scored.frequency)
                spread = levels[f"{name}_squared"] @ (placements - self.auc) ** 2
                correction = count / (count - 1) if count > 1 else np.nan
                variance += spread / levels[name].sum() ** 2 * correction
        else:
            pulls = scored.successes * scored.by_row(beaten[::-1] - self.auc) / won.sum()
            pulls += scored.failures * scored.by_row(beating[::-1] - self.auc) / lost.sum()
            squares, self._units = scored.unit_squares(pulls)
            variance = squares * self._units / (self._units - 1) if self._units > 1 else np.nan
        self.std_error = float(np.sqrt(variance)) if 1e-12 < self.auc < 1 - 1e-12 else np.nan

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """The interval for the area."""
        check_fraction("alpha", alpha)
        ends = np.clip(
            self.auc + critical_value(alpha, self._units - 1) * self.std_error * np.array([-1, 1]),
            0,
            1,
        )
        return float(ends[0]), float(ends[1])

    def summary_frame(self) -> pd.DataFrame:
        """The columns ``threshold``, ``fpr``, ``tpr`` and ``accuracy``, for every cutoff."""
        return pd.DataFrame(
            {
                "threshold": self.thresholds,
                "fpr": self.fpr,
                "tpr": self.tpr,
                "accuracy": self.accuracy,
            }
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """The area with its interval."""
        row = ["AUC", *map(tables.number, (self.auc, self.std_error, *self.conf_int(alpha)))]
        header = ["", "estimate", "std err", *tables.interval_header(alpha)]
        notes = ["The error is DeLong's."]
        if np.isnan(self._units):
            notes = [_NO_UNITS]
        elif np.isnan(self.std_error):
            notes = ["The placements do not vary, so the area has no error."]
        elif self._units < np.inf:
            notes = [f"The error is Obuchowski's, from {self._units:,.0f} independent units."]
        return Summary(f"ROC curve for {self.name}", [Section(header, [row], "lrrrr")], notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the curve, on `ax` if one is given, and return the figure."""
        from glmlinks.inference import plots

        label = "AUC {:.3f} ({:.3f} to {:.3f})".format(self.auc, *self.conf_int())
        return plots.roc(self.summary_frame(), label, ax)

    def plot_accuracy(self, ax: Any = None) -> Any:
        """Draw accuracy and the two rates against the cutoff, and return the figure."""
        from glmlinks.inference import plots

        return plots.accuracy(self.summary_frame(), ax)
