"""From indices to the probabilities that users ask for, with their limits."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from glmlinks.data.dataset import Dataset
from glmlinks.data.formula.design import Design
from glmlinks.data.messages import check_choice
from glmlinks.data.reading.columns import Column
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects.absorbed import AbsorbedShifts
from glmlinks.effects.scenarios import Rows
from glmlinks.effects.shifts import Shift
from glmlinks.fitting.family import Family
from glmlinks.links import Link
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.cone import Cone
from glmlinks.numerics.jet import Jet

#: The value, 0 or 1, of some outcomes, by their position.
Event = Mapping[int, Any]


class Indices(NamedTuple):
    """The indices of some rows.

    Attributes
    ----------
    linear, scalars : list of Jet
        The indices are followed by any columns that have random slopes.
    sides : list
        For each index: None, or for each row 0 if it is finite, 1 or -1 if it is infinite, and
        NaN if it is not determined.
    rows : Rows
    shifts : sequence of Jet
        Each row's predicted random effects, where the probabilities are conditional on them.
    """

    linear: list[Jet]
    scalars: list[Jet]
    sides: list[Array | None]
    rows: Rows
    shifts: Sequence[Jet] = ()

    def select(self, views: Sequence[int]) -> Indices:
        """Some of the indices."""
        return self._replace(
            linear=[self.linear[v] for v in views], sides=[self.sides[v] for v in views]
        )


@dataclass(frozen=True, eq=False)
class Target:
    """Something to predict.

    Attributes
    ----------
    label : str
    function : callable
        From `Indices` to the log of a probability; or, unless `is_log`, to the value itself.
    equations : tuple of int
        Those that it depends on.
    is_log : bool
    link, margin : optional
        A link, and a function like `function` that gives that link of the probability.
    is_bounded : bool
        Whether it is a probability only while it lies in [0, 1].
    """

    label: str
    function: Callable[[Indices], Jet]
    equations: tuple[int, ...]
    is_log: bool = True
    link: Link | None = None
    margin: Callable[[Indices], Jet | None] | None = None
    is_bounded: bool = False

    def value(self, indices: Indices) -> Jet:
        """The probability or index."""
        return self.function(indices).exp() if self.is_log else self.function(indices)

    def log(self, indices: Indices) -> Jet:
        """Its logarithm."""
        return self.function(indices) if self.is_log else self.function(indices).log()


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model as predictions and effects see it.

    Attributes
    ----------
    spec : Specification
    family : Family
    slots : tuple of slice
        Each equation's coefficients.
    separation : tuple
        Each equation's cone of separating directions, or None.
    absorbed : AbsorbedShifts or None
    """

    spec: Specification
    family: Family
    slots: tuple[slice, ...]
    separation: tuple[Cone | None, ...]
    absorbed: AbsorbedShifts | None = field(default=None, kw_only=True)

    #: Values of ``which`` that a subclass adds.
    further_choices: ClassVar[tuple[str, ...]] = ()

    @property
    def views(self) -> list[tuple[int, dict[str, Column]]]:
        """The indices that probabilities need: an equation, and values that it is taken at."""
        return [(equation, {}) for equation in range(len(self.spec.equations))]

    @functools.cached_property
    def cones(self) -> list[Cone | None]:
        """What separation and aliasing leave undetermined, over all columns of each design."""
        designs = [equation.design for equation in self.spec.equations]
        return list(map(_whole_cone, designs, self.separation, strict=True))

    def log_probability(self, indices: Indices, event: Event) -> Jet:
        """The log-probability of an event; an infinite index makes its outcome certain."""
        signs: list[Numeric] = [0] * len(self.spec.outcomes)
        possible: Numeric = True
        determined: Numeric = True
        for equation, side in zip(self.spec.equations, indices.sides, strict=True):
            outcome = equation.outcome
            if outcome in event:
                assert outcome is not None
                signs[outcome] = sign = 2 * event[outcome] - 1
                if side is not None:
                    signs[outcome], possible = sign * (side == 0), possible & (side != -sign)
            if side is not None and (outcome is None or outcome in event):
                determined = determined & ~np.isnan(side)
        result = self.family.log_probability(indices.linear, indices.scalars, signs)
        if not np.all(determined):
            result = result * np.where(determined, 1.0, np.nan)
        return result if np.all(possible) else result.where(possible, -np.inf)

    def margin(self, indices: Indices, outcome: int) -> Jet | None:
        """The link of an outcome's probability, if the family has it in closed form."""
        margin = self.family.margin(outcome, indices.linear, indices.scalars)
        for equation in self.equations_of([outcome]) if margin is not None else ():
            margin = at_limit(margin, indices.sides[equation])  # type: ignore[arg-type]
        return margin

    def equations_of(self, outcomes: Sequence[int]) -> tuple[int, ...]:
        """The equations that the probabilities of some outcomes depend on."""
        return tuple(
            i for i, eq in enumerate(self.spec.equations) if eq.outcome in (*outcomes, None)
        )

    def simulate(self, indices: Indices, rng: np.random.Generator) -> list[Array]:
        """Draw each outcome's successes, one outcome after another given those before."""
        block = indices.rows.block
        if len(self.spec.outcomes) == 1:
            chance = np.exp(self.log_probability(indices, {0: 1}).value)
            scalars = np.array([scalar.value[0] for scalar in indices.scalars])
            counts = self.family.count_distribution(block.trials(), np.nan_to_num(chance), scalars)
            return [np.where(np.isnan(chance), np.nan, counts.rvs(block.size, random_state=rng))]
        event: dict[int, Any] = {}
        so_far = np.zeros(block.size)
        for j in range(len(self.spec.outcomes)):
            success = self.log_probability(indices, {**event, j: 1}).value
            chance = np.minimum(np.exp(success - so_far), 1)
            event[j] = np.where(np.isnan(chance), np.nan, rng.random(block.size) < chance)
            so_far = np.where(event[j] == 1, success, so_far + np.log1p(-chance))
        return list(event.values())

    @property
    def is_conditional(self) -> bool:
        """Whether the probabilities are conditional on a `shift`."""
        return self.absorbed is not None

    def shift(self, rows: Rows, order: int) -> Shift | None:
        """The fixed or random effects that the probabilities are conditional on, if any."""
        return None if self.absorbed is None else self.absorbed.at(rows, order)

    def shift_loadings(self, sums: Array) -> Array:
        """From rows of `Shift.sums` to their loadings on independent standard errors."""
        return sums if self.absorbed is None else self.absorbed.loadings(sums)

    def uncertain(self, sample: Sample) -> Sample:
        """The rows that are not predicted perfectly; all rows if there are none such."""
        if self.absorbed is not None:
            return self.absorbed.uncertain(sample)
        if not any(self.separation):
            return sample

        def is_open(block: Sample) -> Array:
            pairs = zip(self.separation, block.designs, strict=True)
            return ~np.any([cone.moves(matrix) for cone, matrix in pairs if cone], axis=0)

        if not sample.sum(lambda block: is_open(block).sum()):
            return sample
        return sample.map(lambda rows: rows.take(np.flatnonzero(is_open(rows))))

    def placeholders(self, which: Any) -> dict[str, Column]:
        """Values for the variables that new data need not have."""
        return {}

    def labels_needed(self, which: Any) -> list[str]:
        """The labels that new data must have."""
        return []

    def caveats(self, which: Any) -> list[str]:
        """Notes on what the probabilities are."""
        return [] if self.absorbed is None else self.absorbed.caveats

    @property
    def data_spec(self) -> Specification:
        """The specification by which data are read, before they are `arranged`."""
        return self.spec

    def index(self, dataset: Dataset) -> pd.Index:
        """The labels of the rows that the targets refer to."""
        return dataset.index

    def arranged(self, sample: Sample) -> Sample:
        """A sample in the rows that the targets refer to."""
        return sample

    def targets(self, which: Any, given: Mapping[str, Any] | None) -> list[Target]:
        """What ``which`` and ``given`` ask for."""
        names = self.spec.outcome_names
        condition = self._event(given or {})
        if isinstance(which, Mapping):
            return [self._target(self._event(which), condition)]
        several = ["any", "all", "joint"] if len(names) > 1 else []
        check_choice("which", which, ["mean", "linear", *several, *self.further_choices])
        if which == "linear":
            if condition:
                raise ValueError("given= conditions a probability; the index has no use for it.")
            return [
                Target(name, functools.partial(_index, j), (j,), is_log=False)
                for j, name in enumerate(names)
            ]
        free = [j for j in range(len(names)) if j not in condition]
        if not free:
            raise ValueError("given= fixes every outcome, so nothing is left to predict.")
        if which == "mean":
            return [self._target({j: 1}, condition, names[j]) for j in free]
        if which == "all":
            return [self._target(dict.fromkeys(range(len(names)), 1), condition, "all")]
        if which == "any":
            none = self._target(dict.fromkeys(range(len(names)), 0), condition, "any")
            return [replace(none, function=lambda indices: none.function(indices).log1mexp())]
        patterns = itertools.product((0, 1), repeat=len(free))
        return [self._target(dict(zip(free, p, strict=True)), condition) for p in patterns]

    def _event(self, values: Mapping[str, Any]) -> dict[int, int]:
        if not isinstance(values, Mapping):
            raise ValueError(f"An event is a dict such as {{'y1': 1}}, not {values!r}.")
        return {
            (j := self.spec.outcome_number(name)): self.spec.outcomes[j].code(value)
            for name, value in values.items()
        }

    def _target(self, event: Event, condition: Event, label: str = "") -> Target:
        def describe(values: Event) -> str:
            outcomes = self.spec.outcomes
            return ", ".join(
                f"{outcomes[j].name}={outcomes[j].shown(v)}" for j, v in values.items()
            )

        def function(indices: Indices) -> Jet:
            joint = self.log_probability(indices, {**condition, **event})
            if any(event.get(j, value) != value for j, value in condition.items()):
                joint = joint.where(False, -np.inf)
            if not condition:
                return joint
            ratio = joint - self.log_probability(indices, condition)
            return replace(ratio, value=np.minimum(ratio.value, 0))

        if not event:
            raise ValueError("which= needs at least one outcome, as in {'y1': 1}.")
        label = (label or describe(event)) + (f" | {describe(condition)}" if condition else "")
        target = Target(label, function, self.equations_of([*event, *condition]))
        if condition or list(event.values()) != [1] or not self.family.links:
            return target
        (outcome,) = event
        link = self.family.links[outcome]
        return replace(target, link=link, margin=lambda indices: self.margin(indices, outcome))


def at_limit(jet: Jet, side: Array | None) -> Jet:
    """An index with its infinite and undetermined rows set so."""
    if side is None:
        return jet
    return replace(jet, value=np.where(side == 0, jet.value, side * np.inf))


def _index(equation: int, indices: Indices) -> Jet:
    return at_limit(indices.linear[equation], indices.sides[equation])


def _whole_cone(design: Design, separation: Cone | None) -> Cone | None:
    aliases = design.aliases
    if separation is None:
        return Cone(aliases, np.zeros((0, aliases.shape[1]))) if aliases.size else None
    null = np.zeros((len(design.kept), separation.null.shape[1]))
    null[design.kept] = separation.null
    generators = block_diag(separation.generators, np.zeros((0, aliases.shape[1])))
    return Cone(np.hstack([null, aliases]), generators)
