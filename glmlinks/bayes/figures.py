"""The figures of a posterior. This module is imported only to draw, so that matplotlib is too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage, sparse

from glmlinks.bayes.predictive import Replicates
from glmlinks.data.sample import Sample
from glmlinks.effects.fitted_values import scored
from glmlinks.fitting.fit import Fit
from glmlinks.inference import plots
from glmlinks.numerics import Array

_BINS, _MOST_LEVELS = 10, 30


def chains(draws: Sequence[tuple[str, Array]]) -> Any:
    """Each named parameter's densities and traces, from its draws by chain."""
    axes = np.reshape(plots.panels(2 * len(draws), columns=2, size=(4.0, 1.35)), (-1, 2))
    for (name, values), (left, right) in zip(draws, axes, strict=True):
        edges = np.linspace(np.quantile(values, 0.0005), np.quantile(values, 0.9995), 201)
        shown = np.arange(0, values.shape[1], values.shape[1] // 500 + 1)
        for i, chain in enumerate(values):
            heights = np.histogram(chain, edges)[0] / (len(chain) * (edges[1] - edges[0]))
            smooth = ndimage.gaussian_filter1d(heights, 30 * len(chain) ** -0.2)
            left.plot((edges[1:] + edges[:-1]) / 2, smooth, linewidth=1, **plots.style(i))
            right.plot(shown, chain[shown], color=plots.style(i)["color"], linewidth=0.4, alpha=0.6)
        left.set_title(plots.text(name), loc="left", fontsize="medium")
        left.set(yticks=[], ylim=(0, None))
    axes[-1, 0].set_xlabel("Value")
    axes[-1, 1].set_xlabel("Draw")
    return axes[0, 0].figure


def predictive_check(fit: Fit, replicates: Replicates, by: Any, ax: Any) -> Any:
    """For each outcome: its shares in bins, and the distribution of its units' successes."""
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
