"""Data sets drawn from a posterior, and their plot against the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmlinks.data.sample import Sample
from glmlinks.effects.fitted_values import one_row_each, scored, simulated
from glmlinks.fitting.fit import Fit
from glmlinks.numerics import Array

#: Draws times rows: what a default keeps within, and what is refused.
USUAL_CELLS, _MOST_CELLS = 10**7, 3 * 10**8
_BINS, _MOST_LEVELS = 10, 30


@dataclass(frozen=True, eq=False)
class Replicates:
    """For each observed outcome, an array of draws by rows; and those rows, with their labels."""

    drawn: dict[str, Array]
    sample: Sample
    index: pd.Index

    @classmethod
    def of(cls, fit: Fit, draws: Array, seed: Any) -> Replicates:
        """One data set for each draw of the unbounded parameters."""
        dataset = fit.problem.dataset
        if len(draws) * dataset.sample.totals.nobs > _MOST_CELLS:
            raise ValueError(
                f"Draws times rows would be over {_MOST_CELLS:,}. Ask for fewer draws."
            )
        drawn, index = simulated(fit, draws, np.random.default_rng(seed))
        return cls(drawn, one_row_each(dataset)[0], index)

    def frame(self) -> pd.DataFrame:
        """A row for each draw."""
        frames = {name: pd.DataFrame(own, columns=self.index) for name, own in self.drawn.items()}
        whole = pd.concat(frames, axis=1) if len(frames) > 1 else next(iter(frames.values()))
        return whole.rename_axis("draw")

    @property
    def observed(self) -> dict[str, Array]:
        """The data in the same form."""
        found = {}
        for j, name in enumerate(self.drawn):
            won, is_seen = self.sample.successes[j], self.sample.trials(j) > 0
            found[name] = won.astype(int) if is_seen.all() else np.where(is_seen, won, np.nan)
        return found


def plot(fit: Fit, replicates: Replicates, by: Any, ax: Any) -> Any:
    """For each outcome: its shares in bins, and the distribution of its units' successes."""
    from glmlinks.inference import plots

    sample, dataset = replicates.sample, fit.problem.dataset
    axes = np.reshape(
        plots.panels(2 * len(replicates.drawn), ax, columns=2, size=(4.2, 3.2)), (-1, 2)
    )
    if by is not None:
        values = pd.Series(dataset.column("by", by).with_nan())
        values = (
            values
            if dataset.sample.frequency is None
            else values.repeat(dataset.sample.frequency.astype(int))
        )
    for j, (own, (left, right)) in enumerate(zip(scored(fit, sample), axes, strict=True)):
        stack = np.vstack([replicates.observed[own.name], replicates.drawn[own.name]])
        trials = np.isfinite(stack) * (own.trials if sample.has_counts else 1.0)
        stack = np.nan_to_num(stack)
        codes, places, names = _bins(pd.Series(own.probability) if by is None else values)
        with np.errstate(invalid="ignore"):
            shares = _sums(stack, codes) / _sums(trials, codes)
        plots.predictive(left, places, shares[1:], shares[0], names)
        along = by if isinstance(by, str) else getattr(by, "name", None) or "by"
        left.set(xlabel="Predicted probability" if by is None else plots.text(along))
        left.set(ylabel=f"Share of {plots.text(own.name)}")
        _plot_totals(right, stack, sample, fit.problem.family.no_sandwich)
        if j == 0:
            left.legend(frameon=False, fontsize="small")
    return axes[0, 0].figure


def _plot_totals(ax: Any, stack: Array, sample: Sample, is_crossed: Any) -> None:
    """These show overdispersion and dependence; for single trials, there is only the total."""
    from glmlinks.inference import plots

    unit = "row" if sample.has_counts else ""
    if sample.random is not None and is_crossed:
        stack, unit = _sums(stack, sample.random.codes[0]), "group"
    elif "groups" in sample.labels:
        stack, unit = _sums(stack, sample.labels["groups"].codes), "group"
    if not unit:
        totals = stack.sum(axis=1)
        width = np.ceil((np.ptp(totals) + 1) / 25)
        edges = np.arange(totals.min() - 0.5, totals.max() + width, width)
        ax.hist(totals[1:], edges, color=plots.COLOURS[5])
        ax.axvline(totals[0], color="black")
        ax.set(xlabel="Successes in all rows", ylabel="Draws")
        return
    width = np.ceil((stack[0].max() + 1) / 20)
    bins = np.minimum(stack, stack[0].max() + width) // width
    places = np.arange(bins.max() + 1)
    counts = np.array([np.bincount(row.astype(int), minlength=len(places)) for row in bins])
    plots.predictive(ax, places * width + (width - 1) / 2, counts[1:], counts[0])
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel=f"Successes in a {unit}", ylabel=f"{unit.capitalize()}s")


def _bins(values: pd.Series) -> tuple[Array, Array, Any]:
    """Each row's bin, -1 for none; where the bins are drawn; and any names of levels."""
    if values.dtype.kind not in "iuf":
        codes, names = pd.factorize(values, sort=True)
        if len(names) > _MOST_LEVELS:
            raise ValueError(f"by= has {len(names):,} levels, and {_MOST_LEVELS} fit. Merge some.")
        return codes, np.arange(len(names)), list(names)
    values = values.astype(float)
    ranks = (
        values.round(12)
        if values.round(12).nunique() <= _BINS
        else np.ceil(values.rank(pct=True) * _BINS)
    )
    codes = pd.factorize(ranks, sort=True)[0]
    return codes, values.groupby(codes).median().loc[0:].to_numpy(), None


def _sums(stack: Array, codes: Array) -> Array:
    rows = np.flatnonzero(codes >= 0)
    members = np.ones(len(rows)), (rows, codes[rows])
    return stack @ sparse.csr_array(members, (len(codes), int(codes.max()) + 1))
