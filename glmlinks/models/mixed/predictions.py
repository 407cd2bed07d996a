"""Predictions with random effects: averaged over them, or given their predicted values."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmlinks.data.groupings import MISSING
from glmlinks.data.messages import plain
from glmlinks.data.sample import Sample
from glmlinks.effects.predictor import Indices, Predictor, Target, at_limit
from glmlinks.effects.scenarios import Rows, TypicalRow
from glmlinks.effects.shifts import Shift
from glmlinks.fitting.fit import Fit
from glmlinks.links import link_log_probability
from glmlinks.models.mixed.family import Mixed
from glmlinks.models.mixed.posterior import Predicted, effect_slopes, predicted_effects
from glmlinks.models.mixed.structure import loadings
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet


@dataclass(frozen=True, eq=False)
class MixedPredictor(Predictor):
    """Population averages; or, given the predicted `effects`, probabilities within groups.

    Attributes
    ----------
    effects : list of Predicted or None
    slopes : callable or None
        Gives their derivatives in the parameters.
    units : pandas.Index or None
        The groups of a lone intercept, which no formula names.
    drawn : list of ndarray or None
        For a posterior, what takes the place of the effects' means: see `drawn_effects`.
    """

    family: Mixed
    effects: list[Predicted] | None = None
    slopes: Callable[[], list[Array]] | None = None
    units: pd.Index | None = None
    drawn: list[Array] | None = None
    further_choices = ("conditional",)

    @classmethod
    def of(cls, averaged: Predictor, fit: Fit, which: Any) -> MixedPredictor:
        """In place of the plain predictor of a fit."""
        found = cls(averaged.spec, fit.problem.family, averaged.slots, averaged.separation)  # type: ignore[arg-type]
        if which != "conditional":
            return found
        slopes = functools.cache(lambda: effect_slopes(fit))
        units = None if averaged.spec.random else fit.problem.dataset.unit_index
        return replace(found, effects=predicted_effects(fit), slopes=slopes, units=units)

    @property
    def is_conditional(self) -> bool:
        """See `Predictor.is_conditional`."""
        return self.effects is not None

    def shift(self, rows: Rows, order: int) -> Shift | None:
        """The effects of each row's groups; for a typical row, their averages."""
        if self.effects is None or self.slopes is None:
            return None
        values, slopes, errors = [], [], []
        for k, own in enumerate(self.effects):
            if isinstance(rows, TypicalRow):
                shares = rows.block.sum(lambda b, k=k: b.individuals @ self._members(b, k))  # type: ignore[misc]
                members = sparse.csr_array(shares[None] / shares.sum())
            else:
                members = self._members(rows.block, k)
            size = own.means.shape[1]
            if self.drawn is None:
                values += list((members @ own.means).T)
            else:
                values += [(members @ draws).T for draws in self.drawn[k].T]
            for a in range(size if order else 0):
                slopes.append(members @ self.slopes()[k][:, a])
                errors.append(members @ own.errors[a::size])
        if not order:
            return Shift(values)
        # Without any variance the effects only look certain.
        unit = 1.0 if any(own.errors.count_nonzero() for own in self.effects) else np.nan

        def loaded(rates: Sequence[Array]) -> Any:
            parts = (own * rate[:, None] for own, rate in zip(errors, rates, strict=True))
            return functools.reduce(operator.add, parts)

        return Shift(
            values,
            slopes,
            lambda weights: unit * loaded(weights).sum(axis=0),
            lambda rates: unit * np.sqrt(loaded(rates).power(2).sum(axis=1)),
        )

    def targets(self, which: Any, given: Mapping[str, Any] | None) -> list[Target]:
        """See `Predictor.targets`."""
        if which != "conditional":
            return super().targets(which, given)
        if given:
            raise ValueError(
                "Given its random effects, a unit's outcomes are independent. Leave out given=."
            )

        def target(j: int, name: str) -> Target:
            def margin(indices: Indices) -> Jet:
                columns = (*own for own in self._columns(indices))
                pairs = zip(indices.shifts, columns, strict=True)
                shifts = (effect if x is None else effect * x for effect, x in pairs)
                return at_limit(sum(shifts, indices.linear[j]), indices.sides[j])

            link = self.family.links[j]
            return Target(
                name, lambda indices: self._within(j, margin(indices)), (j,), True, link, margin
            )

        return [target(j, name) for j, name in enumerate(self.spec.outcome_names)]

    def simulate(self, indices: Indices, rng: np.random.Generator) -> list[Array]:
        """Draw the effects of each group, and then the outcomes."""
        block, shifts = indices.rows.block, 0.0
        roots = self.family.roots(indices.scalars)[0]
        for k, (root, columns) in enumerate(zip(roots, self._columns(indices), strict=True)):
            groups = block.unit_codes if block.random is None else block.random.codes[k]
            for loading in loadings(root, columns):
                shifts = shifts + loading.value * rng.standard_normal(int(groups.max()) + 1)[groups]
        chances = [
            np.exp(self._within(j, at_limit(indices.linear[j] + shifts, side)).value)
            for j, side in enumerate(indices.sides)
        ]
        return [
            rng.binomial(block.trials(j).astype(np.int64), chance)
            for j, chance in enumerate(chances)
        ]

    def labels_needed(self, which: Any) -> list[str]:
        """The groups, for their effects."""
        if which != "conditional":
            return []
        return self.spec.random.label_keys if self.spec.random else ["groups"]

    def caveats(self, which: Any) -> list[str]:
        """Say what is done with the random effects."""
        noun = "random effects" if self.spec.random else "intercept"
        if which == "linear":
            return [f"The index leaves out the {noun}."]
        if self.effects is None:
            return [f"Population averages over the {noun}."]
        if not any(own.errors.count_nonzero() for own in self.effects):
            return ["Conditional on effects of zero; with no variance, they have no errors."]
        if self.drawn is not None:
            return [f"Conditional on draws of each unit's {noun}."]
        new = " A new group has effects of zero." if self.spec.random else ""
        return [f"Conditional on each unit's predicted {noun}, whose own error is included.{new}"]

    def arranged(self, sample: Sample) -> Sample:
        """Where the units are the rows of the fit, label each by its position."""
        if self.units is None or "groups" in sample.labels:
            return sample
        if sample.size != len(self.units):
            raise ValueError("In the wide form, which='conditional' cannot be split by subgroup.")
        return replace(sample, labels={**sample.labels, "unit": np.arange(sample.size)})

    def _columns(self, indices: Indices) -> list[list[Any]]:
        slopes = iter(indices.linear[len(self.family.links) :])
        return [term.columns(slopes) for term in self.family.random.terms]

    def _within(self, outcome: int, index: Jet) -> Jet:
        finite = np.isfinite(index.value)
        certain = np.where(index.value > 0, 0.0, index.value)
        return link_log_probability(self.family.links[outcome], index.where(finite), 1).where(
            finite, certain
        )

    def _members(self, block: Sample, k: int) -> Any:
        """A row for each row, with a 1 in the column of its group; NaN if it has no label."""
        assert self.effects is not None
        count = len(self.effects[k].means)
        codes = self._unit_codes(block) if block.random is None else block.random.codes[k]
        entries = np.where(codes == MISSING, np.nan, 1.0), np.where(codes < 0, count - 1, codes)
        return sparse.csr_array((*entries, np.arange(block.size + 1)), (block.size, count))

    def _unit_codes(self, block: Sample) -> Array:
        assert self.units is not None
        if "groups" not in block.labels:
            return block.labels["unit"]
        groups = block.labels["groups"]
        codes = np.append(self.units.get_indexer(groups.categories), MISSING)[groups.codes]
        if (is_new := (codes < 0) & (codes != MISSING)).any():
            raise ValueError(
                f"The group {plain(groups[np.argmax(is_new)])!r} was not in the fit, so it has "
                "no predicted intercept. Use which='mean' for the population average."
            )
        return codes
