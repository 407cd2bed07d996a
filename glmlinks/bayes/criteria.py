"""Predictive criteria: DIC, WAIC and leave-one-out cross-validation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from arviz_stats.base import array_stats

from glmlinks.bayes.density import Density
from glmlinks.data.sample import Sample, weigh
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.models.mixed.posterior import integral_at
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import add
from glmlinks.numerics.progress import progress_bar

#: Pointwise criteria use at most so many draws, and hold so many log-likelihoods at once.
_MOST_DRAWS, _MOST_CELLS = 8000, 2**20
_BATCHES = 20
#: Past this Pareto k a unit's importance weights fail, and up to so many units are then refitted.
_MOST_PARETO_K, _MOST_REFITS = 0.7, 30


class Dic(Summarized):
    """The deviance information criterion. ``float()`` gives its value; lower is better.

    Attributes
    ----------
    dic, dbar, pd : float
        The criterion, the mean deviance, and that less the deviance at the posterior means.
    mcse, dbar_mcse, pd_mcse : float
        Their Monte Carlo errors, from 20 batches of the draws.
    focus : {"marginal", "conditional"}
    contributions : Series or DataFrame
        Each unit's share of `dbar`. With a conditional focus on several outcomes, a column each.
    """

    def __init__(
        self, means: Array, plug_ins: Array, focus: str, contributions: Callable[[], Any]
    ) -> None:
        """`means` has each batch's mean deviance; `plug_ins` the overall one and then theirs."""
        self.focus, self._contributions = focus, contributions
        self.dbar = float(means.mean())
        self.pd = self.dbar - float(plug_ins[0])
        self.dic = self.dbar + self.pd
        batches = [2 * means - plug_ins[1:], means, means - plug_ins[1:]]
        self.mcse, self.dbar_mcse, self.pd_mcse = (
            np.std(batches, axis=1, ddof=1) / np.sqrt(len(means))
        ).tolist()

    @functools.cached_property
    def contributions(self) -> Any:
        """See the attributes."""
        return self._contributions()

    def __float__(self) -> float:
        return self.dic

    def summary(self) -> Summary:
        """A printable table."""
        values = [
            ("DIC", self.dic, self.mcse),
            ("mean deviance", self.dbar, self.dbar_mcse),
            ("pD", self.pd, self.pd_mcse),
        ]
        rows = [[name, f"{value:.2f}", f"{error:.2f}"] for name, value, error in values]
        notes = []
        if self.focus == "conditional":
            notes.append(
                "Conditional on the random intercepts: compare it only with others that are."
            )
        if self.pd < 0:
            notes.append("pD is negative, so the posterior means are a poor summary. Use loo().")
        return Summary(
            "Deviance information criterion",
            [Section(["", "estimate", "MC error"], rows, "lrr")],
            notes,
        )


def batches(values: Array) -> Array:
    """Draws in order, cut into equal batches."""
    size = len(values) // _BATCHES
    return values[: size * _BATCHES].reshape(_BATCHES, size, *values.shape[1:])


def marginal_dic(density: Density, thetas: Array, loglikes: Array) -> Dic:
    """With any random intercepts integrated out."""
    parameters = density.problem.parameters
    means = batches(parameters.reported(thetas)).mean(axis=1)
    plug_ins = np.array([parameters.theta(params) for params in (means.mean(axis=0), *means)])

    def contributions() -> pd.Series:
        used = batches(thetas).reshape(-1, thetas.shape[1])
        values = _pointwise(density, used, lambda logs: logs.mean(axis=0), "Contributions")
        return pd.Series(
            -2 * density.by_unit(values) * density.repeats,
            density.problem.dataset.unit_index,
            name="deviance",
        )

    return Dic(
        -2 * batches(loglikes).mean(axis=1),
        -2 * density.logs(plug_ins)[0],
        "marginal",
        contributions,
    )


def conditional_dic(density: Density, thetas: Array) -> Dic:
    """Given the random intercepts, whose means are taken by quadrature within each draw."""
    problem = density.problem
    _require_units(density, "conditional DIC")
    grouped = batches(density.inside(thetas))
    centres = np.vstack([grouped.mean(axis=(0, 1)), grouped.mean(axis=1)])

    def of_block(block: Sample) -> tuple[Array, Array]:
        def sums(batch: Array) -> tuple[Array, Array]:
            integral = integral_at(problem, block, batch)[1]
            logs = [integral.total_of_rows(term).sum(axis=0) for term in integral.mean_terms()]
            return np.stack(logs, axis=-1), integral.mean_shift().sum(axis=0)

        totals = [
            functools.reduce(add, density.in_batches(sums, batch, block.size)) for batch in grouped
        ]
        logs, intercepts = (
            np.array(parts) / grouped.shape[1] for parts in zip(*totals, strict=True)
        )
        integral = integral_at(problem, block, centres)[1]
        at_means = integral.responses.at(np.vstack([intercepts.mean(axis=0), intercepts]), 0)
        plugged = (
            integral.total_of_rows(np.sum([term.value for term in at_means], axis=0))
            + block.unit_log_combinations()
        )
        return logs + np.reshape(block.unit_log_combinations(), (-1, 1)), plugged

    logs, plugged = (
        np.concatenate(parts, axis=1)
        for parts in zip(*map(of_block, density.sample.unit_blocks(2048)), strict=True)
    )
    weights = density.sample.collect(
        lambda block: weigh(block.unit_weights, block.per_unit(np.ones(block.size))), units=True
    )

    def contributions() -> Any:
        values = -2 * (density.by_unit(logs.mean(axis=0)).T * density.repeats).T
        frame = pd.DataFrame(values, density.problem.dataset.unit_index, problem.spec.outcome_names)
        return frame if frame.shape[1] > 1 else frame.iloc[:, 0].rename("deviance")

    return Dic(
        -2 * logs.sum(axis=2) @ weights, -2 * plugged @ weights, "conditional", contributions
    )


class Elpd(Summarized):
    """The expected log predictive density of new units. ``float()`` gives it; higher is better.

    Attributes
    ----------
    elpd, se : float
        The estimate, and its standard error over the units.
    p : float
        The effective number of parameters.
    ic : float
        ``-2 * elpd``, on the scale of DIC.
    pointwise : Series
        The elpd of one copy of each unit.
    pareto_k : Series or None
        For leave-one-out, the tail of each unit's importance weights. Above 0.7 they fail, and
        the posterior is sampled again without the unit; for over 30 such units, all is NaN.
    """

    def __init__(self, name: str, columns: Array, density: Density) -> None:
        index = density.problem.dataset.unit_index
        self.name, self._repeats = name, np.ones(len(index)) * density.repeats
        self.pointwise = pd.Series(columns[:, 0], index, name="elpd")
        self.pareto_k = (
            pd.Series(columns[:, 2], index, name="pareto_k") if columns.shape[1] > 2 else None
        )
        self.elpd, self.p = (self._repeats @ columns[:, :2]).tolist()
        self.ic, self.se = -2 * self.elpd, self.error_of(columns[:, 0])

    def error_of(self, pointwise: Array) -> float:
        """The standard error of a sum over the units."""
        mean = np.average(pointwise, weights=self._repeats)
        return float(np.sqrt(self._repeats @ (pointwise - mean) ** 2))

    @property
    def unreliable(self) -> int:
        """How many units have a Pareto k above 0.7."""
        return 0 if self.pareto_k is None else int(self._repeats @ (self.pareto_k > _MOST_PARETO_K))

    def __float__(self) -> float:
        return self.elpd

    def summary(self) -> Summary:
        """A printable table."""
        rows = [
            ["elpd", f"{self.elpd:.2f}", f"{self.se:.2f}"],
            ["-2 elpd", f"{self.ic:.2f}", f"{2 * self.se:.2f}"],
            ["effective parameters", f"{self.p:.2f}", ""],
        ]
        notes = [f"Over {self._repeats.sum():,.0f} units; a group is one unit."]
        if self.unreliable:
            outcome = "too many to refit; use dic()" if np.isnan(self.elpd) else "and were refitted"
            notes.append(f"{self.unreliable:,} have a Pareto k above 0.7, {outcome}.")
        return Summary(self.name, [Section(["", "estimate", "std err"], rows, "lrr")], notes)


def waic(density: Density, thetas: Array) -> Elpd:
    """Watanabe's criterion."""

    def terms(logs: Array) -> Array:
        penalty = logs.var(axis=0, ddof=1)
        return np.column_stack([_log_mean(logs) - penalty, penalty])

    columns = _pointwise(density, spread_out(thetas), terms, "WAIC")
    return Elpd("WAIC", density.by_unit(columns), density)


def loo(density: Density, thetas: Array, evidence: Callable[[Density], float]) -> Elpd:
    """Leave-one-out by Pareto-smoothed importance sampling, or exactly where that fails.

    A unit's exact value is the log marginal likelihood, as `evidence` gives it, less that of the
    other units.
    """
    if len(thetas) < 100:
        raise ValueError("Leave-one-out needs at least 100 draws in all. Sample more.")

    def terms(logs: Array) -> Array:
        rows = np.ascontiguousarray(logs.T)
        # A unit that hardly varies, or whose tail is all ties, keeps its raw weights.
        weights, shapes = special.log_softmax(-rows, axis=1), np.zeros(len(rows))
        if len(varying := np.flatnonzero(np.ptp(rows, axis=1) > 0.1)):
            smoothed, found = array_stats.psislw(rows[varying])
            is_smooth = np.isfinite(smoothed).all(axis=1)
            weights[varying[is_smooth]] = smoothed[is_smooth]
            shapes[varying] = np.where(is_smooth, found, np.inf)
        elpd = special.logsumexp(weights + rows, axis=1)
        return np.column_stack([elpd, _log_mean(logs) - elpd, shapes])

    columns = _pointwise(density, spread_out(thetas), terms, "LOO")
    failed = np.flatnonzero(columns[:, 2] > _MOST_PARETO_K)
    if len(failed):
        exact = np.full(len(failed), np.nan)
        if len(failed) <= _MOST_REFITS:
            exact = evidence(density) - np.array(
                [evidence(density.without(i)) for i in failed.tolist()]
            )
        columns[failed, 1] += columns[failed, 0] - exact
        columns[failed, 0] = exact
    return Elpd("Leave-one-out cross-validation", density.by_unit(columns), density)


def _require_units(density: Density, name: str) -> None:
    if density.problem.family.no_sandwich:
        raise ValueError(
            f"With crossed effects there are no independent groups, and so no {name}. Compare by "
            "the marginal dic() or by log_marginal_likelihood()."
        )


def _log_mean(logs: Array) -> Array:
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).mean(axis=0))


def spread_out(thetas: Array, most: int = _MOST_DRAWS) -> Array:
    """At most so many of the draws, evenly spaced."""
    return thetas[:: math.ceil(len(thetas) / most)]


def _pointwise(
    density: Density, thetas: Array, function: Callable[[Array], Array], name: str
) -> Array:
    """`function` of the draws-by-units log-likelihoods, a few distinct units at a time."""
    _require_units(density, name)
    parts = []
    with progress_bar(name, "rows", density.sample.size) as bar, np.errstate(all="ignore"):
        for block in density.sample.unit_blocks(max(_MOST_CELLS // len(thetas), 8)):
            parts.append(function(density.unit_loglikes(thetas, block)))
            bar.update(block.size)
    return np.concatenate(parts)
