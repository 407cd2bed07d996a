"""The plot of predictions against each variable, with the data behind them."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.sample import Sample, weigh
from glmlinks.effects import subterms
from glmlinks.effects.catalogue import Variable
from glmlinks.effects.queries import Subject, subgroups
from glmlinks.effects.variables import Variables
from glmlinks.inference import plots
from glmlinks.inference.estimates import Estimates

_MOST_CURVES, _MOST_BINS = 12, 10


def plot(
    subject: Subject,
    known: Variables,
    names: Any,
    predict: Callable[[dict[str, Any], Any], Estimates],
    by: Any,
    observed: bool,
    alpha: float,
    ax: Any,
) -> Any:
    """A panel for each named variable. `predict` takes an ``atexog`` and a ``by``."""
    groups = subgroups(subject.dataset, by)
    if len(groups) > _MOST_CURVES:
        raise ValueError(f"by= makes {len(groups):,} curves, and {_MOST_CURVES} fit. Use pd.cut.")
    chosen = known.along(known.select(names))
    chosen = [variable for variable in chosen if names or variable.name not in groups[0][0]]
    if not chosen:
        raise ValueError("The model has no variable to plot.")
    axes = plots.panels(len(chosen), ax, sharey=True)
    for axis, variable in zip(axes, chosen, strict=True):
        # Likelihood-ratio limits take a search at each point.
        grid = known.grid(variable, 50 if subject.region() is None else 15)
        if is_logged := _is_logged(variable, known) and grid[0] > 0:
            grid = list(np.geomspace(grid[0], grid[-1], len(grid)))
        table = predict({variable.name: grid}, by)
        frame = table.summary_frame(alpha)
        *keys, along = (name for name in table.labels if name not in ("term", "contrast"))
        levels = (variable.labels or grid) if variable.is_discrete else None
        plots.curves(axis, frame, along, keys, axis is axes[0], levels)
        if observed and isinstance(known.sample, Sample) and _has_plain_shares(known):
            _add_data(axis, known, variable, [part for _, part in groups], levels and grid)
        if is_logged:
            plots.log_axis(axis)
        if ax is not None or axis.get_subplotspec().is_first_col():
            axis.set_ylabel(table.title)
    return axes[0].figure


def _is_logged(variable: Variable, known: Variables) -> bool:
    """Whether a number enters every term as its logarithm."""
    column = re.escape(f"Q({variable.name!r})")
    codes = [f.expression.code for f in known.spec.factors if variable.name in f.variables]
    rest = (re.sub(rf"\blog(2|10)?\({column}\)", "", code) for code in codes)
    is_number = not (variable.is_discrete or variable.jumps)
    return is_number and bool(codes) and all(codes) and not any(re.search(column, x) for x in rest)


def _has_plain_shares(known: Variables) -> bool:
    """Whether each curve has an outcome that is observed in every row."""
    spec = known.spec
    is_whole = len(spec.outcomes[spec.observation.distinct]) == len(spec.outcomes)
    return is_whole and not (spec.outcome_levels or spec.observation.partly_seen)


def _add_data(
    axis: Any, known: Variables, variable: Variable, parts: list[Sample], levels: Any
) -> None:
    """The observed shares for each outcome and subgroup, in the order of their curves."""
    count = len(known.spec.outcomes) * len(parts)
    for i, (j, part) in enumerate((j, x) for j in range(len(known.spec.outcomes)) for x in parts):
        values = _on_the_axis(variable, part)
        if variable.labels:
            return  # its points stand for ranges of a number
        if levels:
            values = pd.Series(pd.Index(levels, dtype=object).get_indexer(values.astype(object)))
        won, trials = (weigh(part.weights, x) for x in (part.successes[j], part.trials(j)))
        rows = pd.DataFrame({"value": values, "won": won, "n": trials}).dropna()
        most = int(np.clip(part.totals.trials // 20, 3, _MOST_BINS))
        bins = rows["value"] if levels else np.ceil(rows["value"].rank(pct=True) * most)
        sums = rows.groupby(bins.to_numpy()).agg({"value": "median", "won": "sum", "n": "sum"})
        shift = plots.dodge(i, count) + 0.07 if levels else 0.0
        plots.observed(axis, sums.assign(share=sums["won"] / sums["n"]), i, shift)
    if not levels:
        plots.rug(axis, _on_the_axis(variable, known.sample))


def _on_the_axis(variable: Variable, sample: Sample) -> pd.Series:
    values = pd.Series(subterms.column(variable.expression, sample.columns))
    return values / pd.Timedelta(days=1) if values.dtype.kind == "m" else values
