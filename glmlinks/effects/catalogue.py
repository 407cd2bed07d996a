"""Which variables a model has, so that each column and each jump has a row in its effects."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.messages import listing, plain
from glmlinks.data.reading import columns as cols
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects import subterms
from glmlinks.effects.jumps import Jump, JumpFinder, is_hinge, shown
from glmlinks.effects.steps import Step, Steps, is_ordered, is_time
from glmlinks.numerics import Array

_TESTS_FOR_MISSING = re.compile(r"\b(isna|isnull|notna|notnull|isnan)\(")
_MOST_HIDDEN_JUMPS = 20


@dataclass(frozen=True, eq=False)
class Variable:
    """A column of the data; or a term or subterm that has no slope in its columns.

    Attributes
    ----------
    expression : Expression
        What it is made of, under its name.
    equations : frozenset of int
        Those that it enters.
    levels : tuple or None
        The base level first. None for a number.
    labels : tuple of str
        For a number that acts only through steps: the range that each of `levels` stands for.
    has_slope, is_dummy, is_count : bool
        For a number: whether it has a slope, is always 0 or 1, and is always whole.
    has_gaps, has_indicator : bool
        Whether it is missing in some rows of the fit, and whether a term says in which.
    jumps : tuple of Jump
    notes : tuple of str
        What a table must say for its rows to be understood.
    """

    expression: Expression
    equations: frozenset[int]
    levels: tuple[Any, ...] | None = None
    labels: tuple[str, ...] = ()
    has_slope: bool = False
    is_dummy: bool = False
    is_count: bool = False
    has_gaps: bool = False
    has_indicator: bool = False
    jumps: tuple[Jump, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """As a table shows it."""
        return self.expression.name

    @property
    def is_discrete(self) -> bool:
        """Whether it takes only its `levels`, or only 0 and 1."""
        return bool(self.levels) or self.is_dummy

    def enters(self, equations: Iterable[int]) -> bool:
        """Whether it is in any of them."""
        return not self.equations.isdisjoint(equations)


class _Use(NamedTuple):
    equation: int
    factor: Factor
    contrast: Array | None


class Catalogue:
    """Works out the variables of a specification from the steps of its factors in a sample."""

    def __init__(self, spec: Specification, sample: Sample) -> None:
        self.spec = spec
        self.sample = sample
        self.steps = Steps(sample, spec.variables)

    @functools.cached_property
    def _uses(self) -> dict[str, list[_Use]]:
        """Where each column enters the model."""
        uses: dict[str, list[_Use]] = {}
        for i, equation in enumerate(self.spec.equations):
            for part in equation.design.estimated_parts:
                for factor, contrast in zip(part.factors, part.contrasts, strict=True):
                    for name in factor.variables:
                        uses.setdefault(name, []).append(_Use(i, factor, contrast))
        return uses

    @functools.cached_property
    def variables(self) -> dict[str, Variable]:
        """All of them, in the order of their columns."""
        variables = {v.name: v for name in self._uses for v in self._of_column(name)}
        numbers = [v.expression for v in variables.values() if v.has_slope]
        flags = self.sample.reduce(functools.partial(_flags, numbers), np.logical_and)
        for number, (is_count, is_dummy) in zip(numbers, flags.tolist(), strict=True):
            found = replace(variables[number.name], is_count=is_count, is_dummy=is_dummy)
            variables[number.name] = replace(found, has_gaps=self._has_gaps(number))
        return variables

    @functools.cached_property
    def numbers(self) -> list[Expression]:
        """What a typical row sets to a centre: numeric columns, and numbers taken from times."""
        numbers = {}
        for name in self._uses:
            if cols.is_number(self.steps.kinds[name]):
                if not self.is_flat(name) and name not in self.spec.outcome_names:
                    numbers[name] = Expression.of_column(name)
                continue
            for factor in filter(self.steps.reads_time, self._factors(name)):
                numbers |= {s.name: s.expression for s in self.steps.of(factor) if s.is_score}
        return list(numbers.values())

    def is_flat(self, name: str) -> bool:
        """Whether a column enters only by its levels, or by the ranges that comparisons make."""
        factors = self._factors(name)
        return (
            any(factor.is_its_column for factor in factors)
            or all(factor.levels is not None for factor in factors)
            or all(factor.is_flat and factor.variables == (name,) for factor in factors)
        )

    def _factors(self, name: str) -> list[Factor]:
        return list({use.factor.name: use.factor for use in self._uses[name]}.values())

    def _has_gaps(self, expression: Expression) -> bool:
        """Whether a column or subterm is missing in rows that were kept, since terms fill it in."""
        for name in expression.variables:
            if all(factor.expression.handles_missing for factor in self._factors(name)):
                gaps = self.sample.sum(
                    lambda b: pd.isna(subterms.column(expression, b.columns)).sum()
                )
                return bool(gaps)
        return False

    def _of_column(self, name: str) -> Iterator[Variable]:
        """The variables that a column gives rise to: itself, some of its steps, or both."""
        uses, factors = self._uses[name], self._factors(name)
        offsets = [i for i in range(len(self.spec.equations)) if self.spec.offset_column(i) == name]
        equations = frozenset([*(use.equation for use in uses), *offsets])
        column = Variable(Expression.of_column(name), equations)
        if direct := [use for use in uses if use.factor.is_its_column]:
            yield replace(column, levels=_base_first(direct))
            return
        steps = self._steps(name)
        is_alone = all(factor.variables == (name,) for factor in factors)
        are_terms = all(f.levels is not None for f in factors) and (len(steps) == 1 or not is_alone)
        if are_terms and not offsets:
            yield from map(self._of_step, steps)
            return
        if any(_TESTS_FOR_MISSING.search(factor.expression.code) for factor in factors):
            column = replace(column, has_indicator=self._has_gaps(column.expression))
        if is_ordered(self.steps.kinds[name]):
            has_slope = bool(offsets) or any(self.steps.has_slope(f, name) for f in factors)
            yield from self._of_ordered(replace(column, has_slope=has_slope), steps)
        elif all(map(self.steps.reads_time, factors)):
            yield from map(self._of_step, steps)
        else:
            yield replace(column, levels=levels_in(self.sample, column.expression))

    def _steps(self, name: str) -> list[Step]:
        """The steps that read a column. One that is also a factor goes by the factor's name."""
        steps: dict[str, Step] = {}
        for step in itertools.chain.from_iterable(map(self.steps.of, self._factors(name))):
            key = step.expression.name
            if name in step.expression.variables and (step.factor or key not in steps):
                steps[key] = step
        return list(steps.values())

    def _of_ordered(self, column: Variable, steps: list[Step]) -> Iterator[Variable]:
        """A number or a time, and those of its steps that must be changed on their own."""
        name = column.name
        scores = [step for step in steps if step.is_score]
        switches = [step for step in steps if not step.is_score and _follows(step, name)]
        apart = [step for step in steps if step not in scores + switches]
        apart = [step for step in apart if not is_hinge(self.steps, step, self._factors_of(step))]
        only_switches = switches and not (column.has_slope or scores or apart)
        if only_switches and (ranges := self._ranges(column, switches)):
            yield ranges
            return
        opaque = [e for factor in self._factors(name) for e in self.steps.opaque(factor, name)]
        if is_time(self.steps.kinds[name]):
            column = replace(column, has_indicator=False)  # its indicator is changed as a term
        if column.has_indicator:
            switches = [switch for switch in switches if len(self.steps.spans([switch])) > 1]
        if switches or opaque:
            column, others = self._with_jumps(column, switches, scores, opaque)
            apart += others
        yield from map(self._of_step, scores)
        if column.has_slope or column.jumps or column.has_indicator:
            yield column
        elif not (scores or apart):
            yield _unlocated(column, "acts only in steps, inside a function of several columns")
        yield from map(self._of_step, apart)

    def _with_jumps(
        self, column: Variable, switches: list[Step], scores: list[Step], opaque: list[Expression]
    ) -> tuple[Variable, list[Step]]:
        """A column with its jumps, and the switches that have no one place to jump at."""
        finder = JumpFinder(self.steps, column.name, self._factors(column.name))
        found = {switch: finder.of_switch(switch) for switch in switches}
        crossings = {switch: places for switch, places in found.items() if places is not None}
        if len(crossings) == 1 and not (column.has_slope or any(map(self.steps.is_trend, scores))):
            crossings = {}  # nothing else moves across it, so its levels can be compared
        others = [switch for switch in switches if switch not in crossings]
        hidden = [finder.of_opaque(expression) for expression in opaque]
        has_too_many = any(len(places) > _MOST_HIDDEN_JUMPS for places in hidden)
        places = list(crossings.values()) if has_too_many else [*crossings.values(), *hidden]
        if places:
            held = [step for step in scores + others if _follows(step, column.name)]
            column = replace(column, jumps=tuple(finder.jumps(places, list(crossings), held)))
        return _unlocated(column, "has too many jumps to list") if has_too_many else column, others

    def _ranges(self, column: Variable, switches: list[Step]) -> Variable | None:
        """Switches changed together, since one at a time would make rows that cannot exist."""
        spans = self.steps.spans(switches)
        column = replace(column, levels=tuple(low for low, _ in spans.values()))
        is_dated = is_time(self.steps.kinds[column.name])
        if is_dated and any(_overlap(self.steps.spans([switch])) for switch in switches):
            return None  # a month or a weekday can change on its own
        if len(switches) == 1 and (_overlap(spans) or len(spans) == 1):
            return self._of_step(switches[0])
        if not _overlap(spans):
            ends = spans.values()
            labels = (shown(a) if a == b else f"[{shown(a)}, {shown(b)}]" for a, b in ends)
            return replace(column, labels=tuple(labels))
        names = listing([switch.name for switch in switches], len(switches), quote=False)
        return replace(
            column,
            labels=tuple(f"({listing(pattern, len(pattern), quote=False)})" for pattern in spans),
            notes=(f"The levels of {column.name} are the values of {names}.",),
        )

    def _of_step(self, step: Step) -> Variable:
        """A step as a variable of its own, as if it had been computed as a column."""
        uses = self._uses_of(step)
        expression = replace(step.expression, name=step.name)
        variable = Variable(expression, frozenset(use.equation for use in uses))
        if step.is_score:
            variable = replace(variable, has_slope=True)
        elif step.factor is not None:
            own = [use for use in uses if use.factor.name == step.name]
            variable = replace(variable, levels=_base_first(own))
        else:
            variable = replace(variable, levels=levels_in(self.sample, step.expression))
        holders = {use.factor.name for use in uses}
        shared = [n for n in expression.variables if {f.name for f in self._factors(n)} - holders]
        if shared:
            note = f"{step.name} changes alone, with other terms of {listing(shared, quote=False)}"
            variable = replace(variable, notes=(f"{note} held fixed.",))
        return variable

    def _uses_of(self, step: Step) -> list[_Use]:
        """The uses of the factors that are the step, or hold it."""
        name = step.expression.name
        uses = self._uses[step.expression.variables[0]]
        return [
            u for u in uses if u.factor is step.factor or name in subterms.subterm_names(u.factor)
        ]

    def _factors_of(self, step: Step) -> list[Factor]:
        return [use.factor for use in self._uses_of(step)]


def levels_in(sample: Sample, expression: Expression) -> tuple[Any, ...]:
    """The values that a column or a subterm takes in a sample, in order."""

    def levels(block: Sample) -> set[Any]:
        return set(cols.present_levels(subterms.column(expression, block.columns)))

    return tuple(sorted(map(plain, sample.reduce(levels, set.union)), key=cols.sort_key))


def _follows(step: Step, name: str) -> bool:
    """Whether a step can be worked out from one value of one column."""
    return step.expression.variables == (name,) and (step.factor is None or step.factor.is_rowwise)


def _overlap(spans: dict[Any, tuple[Any, Any]]) -> bool:
    return any(high >= low for (_, high), (low, _) in itertools.pairwise(spans.values()))


def _unlocated(column: Variable, reason: str) -> Variable:
    """A column with a row of NaN for jumps that cannot be listed, and a note that says why."""
    note = f"{column.name} {reason}, so that row is NaN. Compare chosen values with contrast()."
    return replace(column, jumps=(*column.jumps, Jump("jumps")), notes=(*column.notes, note))


def _base_first(uses: list[_Use]) -> tuple[Any, ...]:
    """A factor's levels. The base is the one that some contrast codes as all zeros."""
    for _, factor, contrast in uses:
        if len(bases := np.flatnonzero(~np.asarray(contrast).any(axis=1))):
            levels = list(factor.levels or ())
            base = levels.pop(bases[0])
            return base, *levels
    return uses[0].factor.levels or ()


def _flags(numbers: Sequence[Expression], block: Sample) -> Array:
    """For each number: whether it is always whole, and always 0 or 1, where it is not missing."""
    flags = np.zeros((len(numbers), 2), dtype=bool)
    for row, number in zip(flags, numbers, strict=True):
        values = subterms.column(number, block.columns)
        # The first few values usually show a fraction, and spare a pass over the rest.
        if not any((np.abs(part - np.round(part)) > 0).any() for part in (values[:16], values)):
            row[:] = True, not ((values < 0) | (values > 1)).any()
    return flags
