"""The subterms that have no slope in the data's columns, found by trying them on some rows.

A *score* is a number of many values, such as ``np.floor(age)`` or ``date.dt.year``. A *switch* is
a category, a comparison or a number of few values, such as ``np.sign(x)``.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Column
from glmlinks.data.sample import Sample
from glmlinks.effects import subterms
from glmlinks.numerics import Array

_PROBE_ROWS = 1000
_MOST_VALUES_OF_A_SWITCH = 3

#: The least and the greatest value of a variable, for each pattern of some switches' values.
Spans = dict[tuple[Any, ...], tuple[Any, Any]]


@dataclass(frozen=True)
class Step:
    """A score or a switch. `factor` is the categorical factor that it is, if it is one."""

    expression: Expression
    is_score: bool = False
    factor: Factor | None = None

    @property
    def name(self) -> str:
        """As a table shows it."""
        return (self.factor or self.expression).name


def is_time(column: Column | None) -> bool:
    """Whether a column holds dates or durations."""
    return column is not None and column.dtype.kind in "mM"


def is_ordered(column: Column) -> bool:
    """Whether a column holds numbers or times."""
    return cols.is_number(column) or is_time(column)


class Steps:
    """The steps of factors, as they are in a sample that has some `variables`."""

    def __init__(self, sample: Sample, variables: Sequence[str]) -> None:
        self.sample, self._variables = sample, variables
        self._probes: dict[tuple[str, ...], dict[str, Column]] = {}
        self._steps: dict[str, list[Step]] = {}

    @functools.cached_property
    def kinds(self) -> dict[str, Column]:
        """Each variable as a column without rows, which shows its type and its levels."""
        names = self._variables
        return self.sample.reduce(lambda b: {n: b.columns[n][:0] for n in names}, lambda a, _: a)

    def of(self, factor: Factor) -> list[Step]:
        """A factor's steps. None of them is inside another."""
        if factor.name not in self._steps:
            steps, expression = [], subterms.whole(factor.expression)
            if factor.levels is not None:
                steps = [Step(expression, factor=factor)]
            elif self._needs_trying(factor):
                steps = _steps(expression, self.probe(factor.variables))
            self._steps[factor.name] = steps
        return self._steps[factor.name]

    def has_slope(self, factor: Factor, name: str) -> bool:
        """Whether a factor moves with a number between its steps."""
        if factor.levels is not None or not cols.is_number(self.kinds[name]):
            return False
        if not self._needs_trying(factor):
            return True
        rest, columns = _between(factor.expression, self.of(factor), self.probe(factor.variables))
        return name in rest.variables and not _is_flat(rest, columns, name)

    def opaque(self, factor: Factor, name: str) -> list[Expression]:
        """The subterms of one number that may hide jumps, as a user's function or ``%`` may."""

        def search(expression: Expression) -> list[Expression]:
            rest = subterms.reading(expression, steps)
            if subterms.is_continuous(rest, [name]):
                return []
            if rest.variables == (name,) and _numbers(expression, probe) is not None:
                return [expression]
            return [found for part in subterms.operands(expression) for found in search(part)]

        if factor.levels is not None or not self._needs_trying(factor):
            return []
        steps = [step.name for step in self.of(factor)]
        probe = self.probe(factor.variables)
        return search(subterms.whole(factor.expression))

    def reads_time(self, factor: Factor) -> bool:
        """Whether a factor takes something from a date or a duration."""
        is_converted = ".dt." in factor.expression.code  # as in pd.to_datetime(text).dt.year
        return is_converted or any(is_time(self.kinds[name]) for name in factor.variables)

    def probe(self, names: tuple[str, ...]) -> dict[str, Column]:
        """Some rows of the named columns, which span the distinct values of each."""
        if names not in self._probes:
            frame = self.sample.reduce(
                lambda block: _thinned(pd.DataFrame({n: block.columns[n] for n in names})),
                lambda upper, lower: _thinned(pd.concat([upper, lower])),
            )
            self._probes[names] = {name: cols.clean(frame[name]).values for name in names}
        return self._probes[names]

    def spans(self, switches: Sequence[Step]) -> Spans:
        """The spans of the one variable of some switches, in rising order."""
        expressions = [switch.expression for switch in switches]
        spans = self.sample.reduce(functools.partial(_spans, expressions), _merge_spans)
        return dict(sorted(spans.items(), key=lambda item: item[1]))

    def is_trend(self, score: Step) -> bool:
        """Whether a score moves in one direction with its one variable, as a month does not."""
        name, *others = score.expression.variables
        probe = self.probe(score.expression.variables)
        values = pd.Series(subterms.evaluate(score.expression, probe), probe[name])
        values = values[values.index.notna()].sort_index()
        return not others and (values.is_monotonic_increasing or values.is_monotonic_decreasing)

    def _needs_trying(self, factor: Factor) -> bool:
        """Whether only evaluating a factor can show if it has steps."""
        if not factor.expression.code or not factor.is_rowwise:
            return False
        moving = [name for name in factor.variables if is_ordered(self.kinds[name])]
        return self.reads_time(factor) or not subterms.is_continuous(factor.expression, moving)


def _steps(expression: Expression, probe: Mapping[str, Column]) -> list[Step]:
    """The steps inside an expression; or itself, if it is flat even in those."""
    parts = subterms.operands(expression)
    inner = list({step.name: step for part in parts for step in _steps(part, probe)}.values())
    value = _column(expression, probe)
    if not expression.code or value is None or is_time(value):
        return inner
    if any(_is_time_or_its_accessor(part, probe) for part in parts):
        return [Step(expression, is_score=cols.is_number(value))]
    rest, columns = _between(expression, inner, probe)
    inputs = [name for name in rest.variables if cols.is_number(columns[name])]
    if not inputs:
        # Switches of different variables stay apart, so that each variable keeps its own rows.
        is_step = bool(inner) and len(expression.variables) == 1
    else:
        is_step = not cols.is_number(value) or all(_is_flat(rest, columns, n) for n in inputs)
    if not is_step:
        return inner
    has_many = cols.is_number(value) and pd.Series(value).nunique() > _MOST_VALUES_OF_A_SWITCH
    return [Step(expression, is_score=has_many)]


def _is_time_or_its_accessor(expression: Expression, probe: Mapping[str, Column]) -> bool:
    if (value := _column(expression, probe)) is not None:
        return is_time(value)
    return any(_is_time_or_its_accessor(part, probe) for part in subterms.operands(expression))


def _between(
    expression: Expression, steps: Sequence[Step], probe: Mapping[str, Column]
) -> tuple[Expression, dict[str, Column]]:
    """What is left of an expression once its steps are columns, and the columns that it reads."""
    values = {step.name: subterms.evaluate(step.expression, probe) for step in steps}
    return subterms.reading(expression, values), {**probe, **values}


def _is_flat(expression: Expression, columns: Mapping[str, Column], name: str) -> bool:
    """Whether the value is constant, or undefined, just above a number's value in every row."""
    if subterms.is_continuous(expression, [name]):
        return False
    x = pd.Series(columns[name], dtype=float)
    nudge = np.maximum(1e-7 * (x.max() - x.min() or 1.0), 1e-12 * x.abs())
    nudged = [{**columns, name: (x + i * nudge).to_numpy()} for i in (1, 2, 3)]
    first, second, third = (_numbers(expression, point) for point in nudged)
    if first is None or second is None or third is None:
        return True
    # A jump may fall between two of the three points, but not between both pairs.
    same = functools.partial(np.isclose, rtol=0, atol=0, equal_nan=True)
    return bool((same(first, second) | same(second, third)).all())


def _column(expression: Expression, probe: Mapping[str, Column]) -> Column | None:
    """The value in each row of a probe; None if there is no such thing."""
    try:
        value = subterms.evaluate(expression, probe)
    except ValueError:
        return None
    return value if value is not None and len(value) == len(next(iter(probe.values()))) else None


def _numbers(expression: Expression, columns: Mapping[str, Column]) -> Array | None:
    try:
        return np.asarray(expression.evaluate(columns), dtype=float)
    except TypeError, ValueError:
        return None


def _thinned(frame: pd.DataFrame) -> pd.DataFrame:
    """For each column, rows that are spread evenly over its distinct values."""
    rows = []
    for name in frame:
        codes = pd.factorize(frame[name], sort=frame[name].dtype.kind in "iufmM")[0]
        firsts = np.unique(codes, return_index=True)[1]
        # The first may be a missing value, so the second is needed for the least.
        places = np.r_[min(1, len(firsts) - 1), np.linspace(0, len(firsts) - 1, _PROBE_ROWS)]
        rows.append(firsts[places.astype(int)])
    return frame.iloc[np.unique(np.concatenate(rows))]


def _spans(switches: Sequence[Expression], block: Sample) -> Spans:
    values = pd.Series(block.columns[switches[0].variables[0]])
    patterns = [subterms.evaluate(switch, block.columns) for switch in switches]
    groups = values.groupby([pd.Series(pattern) for pattern in patterns], observed=True)
    return {key: (part.min(), part.max()) for key, part in groups if part.count()}


def _merge_spans(ours: Spans, theirs: Spans) -> Spans:
    ends = {key: (*ours.get(key, ()), *theirs.get(key, ())) for key in ours | theirs}
    return {key: (min(values), max(values)) for key, values in ends.items()}
