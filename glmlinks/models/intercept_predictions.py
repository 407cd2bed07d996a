"""Predictions with a random intercept: averaged over it, or given its predicted values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmlinks.data.messages import plain
from glmlinks.data.sample import Sample
from glmlinks.effects.predictor import Indices, Predictor, Target, at_limit
from glmlinks.effects.scenarios import Rows, TypicalRow
from glmlinks.effects.shifts import Shift
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Problem
from glmlinks.links import link_log_probability
from glmlinks.models.intercept_integral import Integral
from glmlinks.numerics import Array
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.jet import Jet


@dataclass(frozen=True, eq=False)
class InterceptPredictor(Predictor):
    """Population averages; or, given the predicted `intercepts`, probabilities within a group."""

    intercepts: pd.DataFrame | None = None
    #: Gives the derivatives of the predicted intercepts in the parameters.
    slopes: Callable[[], Array] | None = None
    further_choices = ("conditional",)

    @property
    def is_conditional(self) -> bool:
        """See `Predictor.is_conditional`."""
        return self.intercepts is not None

    def shift(self, rows: Rows, order: int) -> Shift | None:
        """The intercept of each row's unit; for a typical row, their average."""
        if self.intercepts is None or self.slopes is None:
            return None
        if isinstance(rows, TypicalRow):
            shares = rows.block.sum(lambda block: block.individuals @ self._members(block))
            members = sparse.csr_array(shares[None] / shares.sum())
        else:
            members = self._members(rows.block)
        means, deviations = self.intercepts.to_numpy().T
        # At sigma = 0 the intercepts only look certain.
        errors = members * np.where(deviations > 0, deviations, np.nan)
        return Shift(
            members @ means,
            members @ self.slopes() if order else None,
            lambda weights: weights @ errors,
            lambda: np.sqrt(errors.power(2).sum(axis=1)),
        )

    def targets(self, which: Any, given: Mapping[str, Any] | None) -> list[Target]:
        """See `Predictor.targets`."""
        if which != "conditional":
            return super().targets(which, given)
        if given:
            raise ValueError(
                "Given its intercept, a unit's outcomes are independent. Leave out given=."
            )

        def target(j: int, name: str) -> Target:
            def margin(indices: Indices) -> Jet:
                return at_limit(indices.linear[j] + indices.shift, indices.sides[j])

            link = self.family.links[j]
            return Target(
                name, lambda indices: self._within(j, margin(indices)), (j,), True, link, margin
            )

        return [target(j, name) for j, name in enumerate(self.spec.outcome_names)]

    def simulate(self, indices: Indices, rng: np.random.Generator) -> list[Array]:
        """Draw an intercept for each unit, and then the outcomes."""
        block = indices.rows.block
        units = block.labels["groups"].codes if "groups" in block.labels else np.arange(block.size)
        shifts = np.exp(indices.scalars[0].value) * rng.standard_normal(units.max() + 1)[units]
        chances = [
            np.exp(self._within(j, at_limit(index + shifts, side)).value)
            for j, (index, side) in enumerate(zip(indices.linear, indices.sides, strict=True))
        ]
        return [
            rng.binomial(block.trials(j).astype(np.int64), chance)
            for j, chance in enumerate(chances)
        ]

    def labels_needed(self, which: Any) -> list[str]:
        """The groups, for their intercepts."""
        return ["groups"] if which == "conditional" else []

    def caveats(self, which: Any) -> list[str]:
        """Say what is done with the intercepts."""
        if which == "conditional":
            assert self.intercepts is not None
            if not self.intercepts["sd"].any():
                return ["Conditional on intercepts of zero; with sigma at 0, they have no errors."]
            return ["Conditional on each unit's predicted intercept, whose own error is included."]
        return [
            "The index leaves out the intercept."
            if which == "linear"
            else "Population averages over the intercept."
        ]

    def arranged(self, sample: Sample) -> Sample:
        """Where the units are the rows of the fit, label each by its position."""
        if self.intercepts is None or "groups" in sample.labels:
            return sample
        if sample.size != len(self.intercepts):
            raise ValueError("In the wide form, which='conditional' cannot be split by subgroup.")
        return replace(sample, labels={**sample.labels, "unit": np.arange(sample.size)})

    def _within(self, outcome: int, index: Jet) -> Jet:
        finite = np.isfinite(index.value)
        certain = np.where(index.value > 0, 0.0, index.value)
        return link_log_probability(self.family.links[outcome], index.where(finite), 1).where(
            finite, certain
        )

    def _members(self, block: Sample) -> Any:
        """A row for each row, with a 1 in the column of its unit; NaN if it has no group."""
        assert self.intercepts is not None
        starts, shape = np.arange(block.size + 1), (block.size, len(self.intercepts))
        if "groups" not in block.labels:
            return sparse.csr_array((np.ones(block.size), block.labels["unit"], starts), shape)
        groups = block.labels["groups"]
        positions = np.append(self.intercepts.index.get_indexer(groups.categories), 0)[groups.codes]
        if (positions < 0).any():
            raise ValueError(
                f"The group {plain(groups[np.argmin(positions)])!r} was not in the fit, so it has "
                "no predicted intercept. Use which='mean' for the population average."
            )
        return sparse.csr_array((np.where(groups.codes < 0, np.nan, 1.0), positions, starts), shape)


def predicted_intercepts(fit: Fit) -> pd.DataFrame:
    """The mean and the standard deviation of each unit's intercept, given its data."""

    def moments(block: Sample) -> Array:
        return np.column_stack(integral_at(fit.problem, block, fit.theta, 1)[1].moments())

    values = fit.problem.sample.collect(moments, units=True)
    values = values * (fit.theta[-1] > fit.parameters.edges[0, -1])
    return pd.DataFrame(values, fit.problem.dataset.unit_index, ["random_effects", "sd"])


def intercept_slopes(fit: Fit) -> Array:
    """The derivative of each unit's predicted intercept in the unbounded parameters."""

    def slopes(block: Sample) -> Array:
        chain, integral = integral_at(fit.problem, block, fit.theta, 1)
        found = integral.total([chain.jacobian(integral.mean_slopes(), block.size).T]).T
        found[:, -1] += integral.moments()[0]
        return found * fit.parameters.scale

    return fit.problem.sample.collect(slopes, units=True) @ np.linalg.inv(fit.parameters.basis)


def integral_at(
    problem: Problem, block: Sample, theta: Array, order: int = 0
) -> tuple[Chain, Integral]:
    """The integrals of a block's units, and the chain that takes their derivatives to theta."""
    chain, indices, (log_sigma,) = problem.parameters.jets(block, theta, order)
    links, points = problem.family.links, problem.family.tuning["points"]
    return chain, Integral(links, indices, log_sigma, block.signs, points, block)
