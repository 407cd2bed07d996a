"""ROC curves, with the errors of their areas and of the difference of two."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.messages import check_fraction
from glmlinks.inference import joint
from glmlinks.inference import summary as tables
from glmlinks.inference.classification import NO_UNITS, Scored
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.legend import Legend, Row
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.inference.uncertainty import DeltaMethod, critical_value
from glmlinks.numerics import Array
lazy from glmlinks.inference import plots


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
        won, lost = (weights[::-1] for weights in scored.weight_by_level)
        if not (won.any() and lost.any()):
            raise ValueError(f"A ROC curve needs both successes and failures of {scored.name}.")
        self.name, self.auc, self._scored = scored.name, scored.auc, scored
        self.thresholds = np.append(scored.thresholds[::-1], -np.inf)
        self.tpr, self.fpr = (np.append(0, np.cumsum(x)) / x.sum() for x in (won, lost))
        share = won.sum() / (won.sum() + lost.sum())
        self.accuracy = share * self.tpr + (1 - share) * (1 - self.fpr)

    @functools.cached_property
    def _pulls(self) -> Array:
        """How a success and how a failure in each row moves the area."""
        won, lost = self._scored.weight_by_level
        beaten = (1 - (self.fpr[1:] + self.fpr[:-1]) / 2 - self.auc) / won.sum()
        beating = ((self.tpr[1:] + self.tpr[:-1]) / 2 - self.auc) / lost.sum()
        return np.array([[self._scored.by_row(values[::-1])] for values in (beaten, beating)])

    @functools.cached_property
    def _variance(self) -> tuple[Array, float]:
        return self._scored.covariance(*self._pulls)

    @functools.cached_property
    def _units(self) -> float:
        return self._variance[1]

    @functools.cached_property
    def std_error(self) -> float:
        """See the attributes."""
        return float(np.sqrt(self._variance[0].item())) if 1e-12 < self.auc < 1 - 1e-12 else np.nan

    def compare(self, other: Roc) -> AreaDifference:
        """DeLong's paired test of this area less another, for the same rows.

        Parameters
        ----------
        other : Roc

        Returns
        -------
        AreaDifference
            With ``difference``, ``statistic``, ``pvalue`` and ``conf_int()``.

        Examples
        --------
        >>> import glmlinks as gl
        >>> mroz = gl.datasets.load("mroz")
        >>> first, second = (gl.logit(f"inlf ~ {x}", mroz).fit().roc() for x in ("exper", "educ"))
        >>> test = first.compare(second)
        """
        if not isinstance(other, Roc):
            raise ValueError("Compare with another curve, as in a.roc().compare(b.roc()).")
        ours, theirs = self._scored, other._scored
        fields = ("index", "successes", "failures", "frequency", "sampling")
        if not all(np.array_equal(getattr(ours, f), getattr(theirs, f)) for f in fields):
            raise ValueError(
                "A paired test needs the same rows, outcomes and weights, in the same order. The "
                f"curves have {len(ours.successes):,} and {len(theirs.successes):,} rows. Drop the "
                "rows with missing values first."
            )
        clustered = theirs if ours.units is None else ours
        given = [x.units for x in (ours, theirs) if x.units is not None]
        if len(given) == 2 and not np.array_equal(given[0], given[1]):
            raise ValueError("The two fits have different clusters. Give both the same.")
        variance, units = clustered.covariance(*(self._pulls - other._pulls))
        return AreaDifference(self.name, [self.auc, other.auc], np.sqrt(variance.item()), units)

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
        notes = [_method(self._units)]
        if np.isnan(self.std_error) and not np.isnan(self._units):
            notes = ["The placements do not vary, so the area has no error."]
        return Summary(f"ROC curve for {self.name}", [Section(header, [row], "lrrrr")], notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the curve, on `ax` if one is given, and return the figure."""
        label = "AUC {:.3f} ({:.3f} to {:.3f})".format(self.auc, *self.conf_int())
        return plots.roc(self.summary_frame(), label, ax)

    def plot_accuracy(self, ax: Any = None) -> Any:
        """Draw accuracy and the two rates against the cutoff, and return the figure."""
        return plots.accuracy(self.summary_frame(), ax)


class AreaDifference(Estimates):
    """One ROC area less another, on the same rows.

    Attributes
    ----------
    difference, statistic, pvalue : float
    """

    def __init__(self, name: str, areas: list[float], error: float, units: float) -> None:
        delta = DeltaMethod(np.subtract(areas[:1], areas[1]), np.array([[error]]), units - 1, [])
        super().__init__(
            pd.DataFrame({"term": ["AUC"], "contrast": "{:.4f} - {:.4f}".format(*areas)}),
            functools.partial(joint.summarized, delta),
            lambda: delta,
            f"Paired test of two ROC areas for {name}",
            [_method(units), "For nested models on the rows of their fit, test the terms instead."],
            legend=Legend([Row("AUC", name, "AUC", "AUC")], [name]),
            statistic=delta.statistic,
        )
        self.difference, self.statistic, self.pvalue = (
            values.item() for values in (self.estimate, self.tvalues, self.pvalues)
        )


def _method(units: float) -> str:
    if np.isnan(units):
        return NO_UNITS
    if units < np.inf:
        return f"The error is Obuchowski's, from {units:,.0f} independent units."
    return "The error is DeLong's."
