"""From rows and parameters to probabilities, with their derivatives and their limits."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from glmlinks.data.dataset import Dataset
from glmlinks.data.formula.design import Design, Part
from glmlinks.data.formula.factors import Factor
from glmlinks.data.messages import check_choice
from glmlinks.data.reading.columns import Column
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification, keep_columns
from glmlinks.effects import subterms
from glmlinks.effects.scenarios import Rows
from glmlinks.fitting.family import Family
from glmlinks.links import Link
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.chain import Chain, Piece
from glmlinks.numerics.cone import Cone
from glmlinks.numerics.jet import Jet

#: The value, 0 or 1, of some outcomes, by their position.
Event = Mapping[int, Any]


class Indices(NamedTuple):
    """The indices of some rows.

    Attributes
    ----------
    linear, scalars : list of Jet
    sides : list
        For each index: None, or for each row 0 if it is finite, 1 or -1 if it is infinite, and
        NaN if it is not determined.
    rows : Rows
    shift : Jet or None
        Each row's predicted random effect, where the probabilities are conditional on it.
    """

    linear: list[Jet]
    scalars: list[Jet]
    sides: list[Array | None]
    rows: Rows
    shift: Jet | None = None

    def select(self, views: Sequence[int]) -> Indices:
        """Some of the indices."""
        return self._replace(
            linear=[self.linear[v] for v in views], sides=[self.sides[v] for v in views]
        )


class Shift(NamedTuple):
    """The predicted random effect of some rows.

    Attributes
    ----------
    value : ndarray
    slopes : ndarray or None
        Its derivatives in the parameters.
    errors : sparse array
        Its loadings on the independent standard normal errors of the units' predictions.
    """

    value: Array
    slopes: Array | None
    errors: Any


@dataclass(frozen=True, eq=False)
class Target:
    """Something to predict.

    Attributes
    ----------
    label : str
    function : callable
        From a `Indices` to the log of a probability; or, unless `is_log`, to the value itself.
    equations : tuple of int
        Those that it depends on.
    is_log : bool
    link, margin : optional
        A link, and a function like `function` that gives that link of the probability.
    """

    label: str
    function: Callable[[Indices], Jet]
    equations: tuple[int, ...]
    is_log: bool = True
    link: Link | None = None
    margin: Callable[[Indices], Jet | None] | None = None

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
    """

    spec: Specification
    family: Family
    slots: tuple[slice, ...]
    separation: tuple[Cone | None, ...]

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
        return list(map(_whole_cone, designs, self.separation))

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
        return False

    def shift(self, rows: Rows, order: int) -> Shift | None:
        """The random effect that the probabilities are conditional on, if there is one."""
        return None

    def uncertain(self, sample: Sample) -> Sample:
        """The rows that are not predicted perfectly; all rows if there are none such."""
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
        return []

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


class _Linear(NamedTuple):
    """Some columns times their coefficients, and their projection on the cone if there is one."""

    piece: Piece
    value: Array
    projection: Numeric


class Evaluator:
    """One block of rows at given parameters. Changed copies of the rows share its work."""

    def __init__(self, predictor: Predictor, params: Array) -> None:
        self.predictor, self.chain = predictor, Chain(params)
        self._unchanged: dict[int, tuple[list[Part], _Linear]] = {}
        self._errors: dict[int, Any] = {}

    def indices(self, rows: Rows, order: int) -> Indices:
        """The indices of `rows`, with `order` derivatives."""
        linear, sides = [], []
        for view, (equation, presets) in enumerate(self.predictor.views):
            viewed = rows.set({**presets, **rows.fixed}) if presets else rows
            index, side = self._jet(equation, self._summands(view, equation, viewed), order)
            if (offset := self._offset(equation, viewed)) is not None:
                index = index + offset
            linear.append(index)
            sides.append(_unknown_where(rows.incomplete(equation), side))
        positions = range(self.predictor.slots[-1].stop, self.chain.params.shape[-1])
        indices = Indices(linear, [self.chain.scalar(i, order) for i in positions], sides, rows)
        if (shift := self.predictor.shift(rows, order)) is None:
            return indices
        pieces = [] if shift.slopes is None else [Piece(shift.slopes, slice(shift.slopes.shape[1]))]
        self._errors[len(self.chain.pieces)] = shift.errors
        return indices._replace(shift=self.chain.variable(pieces, shift.value, order))

    def gradient(self, jet: Jet, weights: Array) -> Array:
        """That of a weighted sum of rows, followed by its loadings on any `Shift.errors`."""
        gradient = self.chain.gradient(jet, weights)
        return np.append(gradient, weights @ self._loadings(jet)) if self._errors else gradient

    def jacobian(self, jet: Jet, rows: int) -> Array:
        """Each row's gradient, followed by the standard deviation from any `Shift.errors`."""
        jacobian = self.chain.jacobian(jet, rows)
        if not self._errors:
            return jacobian
        return np.column_stack([jacobian, np.sqrt(self._loadings(jet).power(2).sum(axis=1))])

    def _loadings(self, jet: Jet) -> Any:
        terms = (
            errors * np.broadcast_to(jet.first.get(key, 0.0), errors.shape[0])[:, None]
            for key, errors in self._errors.items()
        )
        return functools.reduce(operator.add, terms)

    def slope(self, quantity: Jet, indices: Indices, variable: str) -> Jet:
        """The derivative in a variable of a `quantity` that was computed at `point`."""
        terms, is_subterm = [], variable not in self.predictor.spec.variables
        for (equation, presets), index in zip(self.predictor.views, indices.linear, strict=True):
            rows = indices.rows.set({**presets, **indices.rows.fixed}) if presets else indices.rows
            summands = [
                self._linear(equation, matrix, np.arange(part.start, part.stop))
                for part in self._live_parts(equation)
                if is_subterm or part.uses([variable])
                for matrix in _part_slopes(part, equation, rows, variable)
            ]
            (key,), is_offset = index.first, self.predictor.spec.offset_column(equation) == variable
            if is_offset and key in quantity.first:
                terms.append(quantity.derivative(key))
            if summands and key in quantity.first:
                rate, side = self._jet(equation, summands, quantity.order - 1)
                sensitivity = quantity.derivative(key)
                side = _unknown_where(rows.incomplete(equation), side)
                if side is not None:
                    rate = rate * np.where((side == 0) | (sensitivity.value == 0), 1.0, np.nan)
                terms.append(sensitivity * rate)
        return functools.reduce(Jet.__add__, terms) if terms else Jet(np.zeros(1), {}, {}, 1)

    def _live_parts(self, equation: int) -> list[Part]:
        """Those with a coefficient, or with a column whose aliasing must be checked."""
        design = self.predictor.spec.equations[equation].design
        if not design.aliases.size:
            return design.estimated_parts
        live = design.kept | design.aliases.any(axis=1)
        return [part for part in design.parts if live[part.start : part.stop].any()]

    def _summands(self, view: int, equation: int, rows: Rows) -> list[_Linear]:
        design = self.predictor.spec.equations[equation].design
        rebuilt = [
            part
            for part in self._live_parts(equation)
            if not rows.has_matrices
            or rows.changes(part)
            or design.aliases[part.start : part.stop].any()
        ]
        encode = functools.partial(rows.encode, equation)
        summands = [
            self._linear(equation, part.build(encode), np.arange(part.start, part.stop))
            for part in rebuilt
        ]
        if rows.has_matrices or not summands:
            # The levels of one variable come together, so the latest is all that is worth keeping.
            if self._unchanged.get(view, [None])[0] != rebuilt:
                rest = design.kept.copy()
                for part in rebuilt:
                    rest[part.start : part.stop] = False
                whole = rows.block.designs[equation] if rows.has_matrices else np.zeros((1, 0))
                matrix = keep_columns(whole, rest[design.kept])
                self._unchanged[view] = (
                    rebuilt,
                    self._linear(equation, matrix, np.flatnonzero(rest)),
                )
            summands.append(self._unchanged[view][1])
        return summands

    def _linear(self, equation: int, matrix: Array, columns: Array) -> _Linear:
        design, cone = (
            self.predictor.spec.equations[equation].design,
            self.predictor.cones[equation],
        )
        kept = design.kept[columns]
        positions = self.predictor.slots[equation].start + design.ranks[columns[kept]]
        piece = Piece(keep_columns(matrix, kept), positions)
        return _Linear(piece, self.chain.value(piece), cone and cone.project(matrix, columns))

    def _jet(self, equation: int, summands: list[_Linear], order: int) -> tuple[Jet, Array | None]:
        pieces, values, projections = zip(*summands, strict=True)
        jet = self.chain.variable(pieces, functools.reduce(np.add, values), order)
        cone = self.predictor.cones[equation]
        return jet, None if cone is None else cone.sides(functools.reduce(np.add, projections))

    def _offset(self, equation: int, rows: Rows) -> Array | None:
        column = self.predictor.spec.offset_column(equation)
        if column in rows.fixed:
            return rows.fixed[column]
        return None if column is None else rows.quantity(lambda block: block.offset(equation))


def _unknown_where(absent: Array | None, side: Array | None) -> Array | None:
    return side if absent is None else np.where(absent, np.nan, 0.0 if side is None else side)


def _moves_with(factor: Factor, variable: str) -> bool:
    if factor.levels is not None or (factor.is_indicator and len(factor.variables) == 1):
        return False
    return variable in factor.variables or variable in subterms.subterm_names(factor)


def _part_slopes(part: Part, equation: int, rows: Rows, variable: str) -> list[Array]:
    """The terms of the product rule. Categories do not move with a variable."""

    def with_slope_of(moving: Any) -> Array:
        return part.build(
            lambda factor, contrast: (
                rows.slope(equation, factor, variable)
                if factor is moving
                else rows.encode(equation, factor, contrast)
            )
        )

    return [with_slope_of(f) for f in part.factors if _moves_with(f, variable)]
