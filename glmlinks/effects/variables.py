"""The variables of a model as users think of them, however many columns each takes."""

import functools
import itertools
import operator
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.transforms import quantiles
from glmlinks.data.messages import suggestion
from glmlinks.data.reading.columns import Column, is_number
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects import subterms
from glmlinks.effects.catalogue import Catalogue, Variable
from glmlinks.effects.per_row import PerRow, is_per_row
from glmlinks.effects.scenarios import TypicalRow, average, complete_weights, constant_column
from glmlinks.numerics import Array


class Variables(Mapping[str, Variable]):
    """The variables of a specification, as they are in a sample."""

    def __init__(self, spec: Specification, sample: Sample) -> None:
        self.spec = spec
        self.sample = sample
        self._catalogue = Catalogue(spec, sample)
        self._categorical_terms = [factor for factor in spec.factors if factor.levels is not None]

    def __getitem__(self, name: str) -> Variable:
        return self._catalogue.variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._catalogue.variables)

    def __len__(self) -> int:
        return len(self._catalogue.variables)

    def select(self, names: str | Iterable[str] | None) -> list[Variable]:
        """The named variables; all by default. A column stands for all that are made of it."""
        if names is None:
            return list(self.values())
        chosen: dict[str, Variable] = {}
        for name in [names] if isinstance(names, str) else names:
            found = {k: v for k, v in self.items() if name == k or name in v.expression.variables}
            if not found:
                raise _unknown(name, self)
            chosen |= found
        return list(chosen.values())

    def base_level(self, name: str) -> Any:
        """That of a category or a 0/1 column; None for anything else."""
        if name not in self:
            return None
        variable = self[name]
        if variable.is_dummy:
            return 0
        is_number = variable.labels and not self._catalogue.is_flat(name)
        return None if is_number or not variable.levels else variable.levels[0]

    def is_category(self, name: str) -> bool:
        """Whether a column or term has only levels, with nothing between them."""
        return any(
            name == term.name or (term.variables == (name,) and term.is_its_column)
            for term in self._categorical_terms
        )

    def columns(self, values: Mapping[str, Any]) -> dict[str, Column]:
        """Settings as columns that `Rows` can be set to."""
        kinds = self._catalogue.steps.kinds
        columns = {
            name: value
            if isinstance(value, PerRow)
            else constant_column(name, value, kinds.get(name))
            for name, value in values.items()
        }
        for factor in self._categorical_terms:
            if factor.name in values and factor.levels:
                # I(x > z) is also the x > z inside another term.
                expression = subterms.whole(factor.expression)
                if expression.code and not expression.is_declared:
                    level = factor.levels[factor.read(columns[factor.name])[0]]
                    columns[expression.name] = constant_column(factor.name, level, None)
        return columns

    def missing(self, name: str) -> dict[str, Column]:
        """A missing value as a column that `Rows` can be set to."""
        kind = self._catalogue.steps.kinds[name]
        is_array = isinstance(kind, np.ndarray)
        return {name: np.array([np.nan]) if is_array else kind.take([-1], allow_fill=True)}

    def typical_row(
        self, at: str, sample: Sample, fixed: Mapping[str, Column], gaps: frozenset[str]
    ) -> TypicalRow:
        """Numbers at their mean, their median or zero in `sample`; categories at their shares."""
        numbers, fixed = self._catalogue.numbers, self.centred(at, sample, fixed)
        numbers = [n for n in numbers if fixed.keys().isdisjoint([n.name, *n.variables])]
        centres = np.zeros(len(numbers))
        if at == "mean" and numbers:
            centres = _means(numbers, sample)
        if at == "median":
            centres = np.array([_median(number, sample) for number in numbers])
        row = TypicalRow(sample, dict(zip(numbers, centres, strict=True)), gaps)
        # Unlike a mean, zero is known whatever the column lacks.
        return row.set({**row.fixed, **fixed} if at == "zero" else fixed)

    def centred(self, at: str, sample: Sample, fixed: Mapping[str, Any]) -> dict[str, Column]:
        """For a typical row: settings that have a value per row, at their mean or their median."""
        centres = dict(fixed)
        for name, value in fixed.items():
            if isinstance(value, PerRow):
                if at == "zero" or self.is_category(name) or not self._is_number(name):
                    raise ValueError(
                        f"A typical row has one value of {name}. Give that, or use at='overall'."
                    )
                own = Expression.of_column(value.key)
                centres[name] = (
                    _means([own], sample) if at == "mean" else np.array([_median(own, sample)])
                )
        return centres

    def _is_number(self, name: str) -> bool:
        return is_number(self._catalogue.steps.kinds[name], "iuf")

    def along(self, chosen: Iterable[Variable]) -> list[Variable]:
        """What to plot against for some variables: the column, where it tells the whole story."""
        axes, kinds = {}, self._catalogue.steps.kinds
        for variable in chosen:
            source, *others = variable.expression.variables
            is_score = variable.has_slope and variable.name != source and not others
            if is_score and source in self:
                variable = self[source]
            elif is_score and isinstance(kinds[source], np.ndarray):
                variable = Variable(Expression.of_column(source), variable.equations)
            axes[variable.name] = variable
        return list(axes.values())

    def grid(self, variable: Variable, points: int) -> list[Any]:
        """A variable's levels; or values across its range, with both sides of each jump."""
        if variable.is_discrete:
            return list(variable.levels or (0, 1))
        ends = self.sample.reduce(functools.partial(_ends, variable.expression), operator.add)
        low, high = min(ends), max(ends)
        if variable.expression.code and variable.is_count and high - low < points:
            return list(np.arange(low, high + 1.0))
        grid = [low + (high - low) * share for share in np.linspace(0, 1, points)[:-1]]
        sides = [side for jump in variable.jumps for side in (jump.below, jump.above) if side]
        return sorted({*grid, high, *(side[variable.name][0] for side in sides)})


def settings(
    spec: Specification, values: Mapping[Any, Any] | None, variables: Container[str] = ()
) -> list[dict[str, Any]]:
    """Every combination of chosen values.

    Keys are columns, their positions, categorical terms, or the names of further `variables`.
    """
    if values is None:
        return [{}]
    if not isinstance(values, Mapping):
        raise ValueError(f"Give values as a dict such as {{'age': [30, 50]}}, not {values!r}.")
    terms = [factor.name for factor in spec.factors if factor.levels is not None]
    offsets = map(spec.offset_column, range(len(spec.equations)))
    known = list(dict.fromkeys([*spec.variables, *terms, *filter(None, offsets)]))
    columns = dict(enumerate(spec.equations[0].design.names))
    names = [columns.get(key, key) for key in values]
    for name in names:
        if spec.absorbed and name in spec.absorbed.variables:
            raise ValueError(f"{name} is absorbed, so it cannot be set. For its levels, use by=.")
        if name not in known and name not in variables:
            raise _unknown(name, known)
    grids = [
        [value] if is_per_row(value) or np.ndim(value) == 0 else list(value)
        for value in values.values()
    ]
    if not all(grids):
        raise ValueError("Give at least one value for each variable.")
    return [dict(zip(names, point, strict=True)) for point in itertools.product(*grids)]


def _unknown(name: Any, known: Iterable[str]) -> ValueError:
    return ValueError(f"{name!r} is not a variable of the model. {suggestion(name, known)}")


def _means(numbers: list[Expression], sample: Sample) -> Array:
    """The mean of each number over the rows that have it."""

    def values(block: Sample) -> Array:
        return np.array([subterms.column(number, block.columns) for number in numbers], float).T

    means = average(sample, values)[0]
    if not np.isnan(means).any():
        return means
    with np.errstate(invalid="ignore"):
        shares = average(sample, lambda block: ~np.isnan(values(block)))[0]
        return average(sample, lambda block: np.nan_to_num(values(block)))[0] / shares


def _median(number: Expression, sample: Sample) -> float:
    weights = sample.collect(complete_weights)
    values = np.asarray(subterms.column(number, sample.columns), dtype=float)
    if not (used := (weights > 0) & ~np.isnan(values)).any():
        return np.nan
    # Sampling weights have no natural unit, so the least is made to count once.
    weights = weights if sample.sampling is None else weights / weights[used].min()
    return float(quantiles(values[used], weights[used], 0.5))


def _ends(expression: Expression, block: Sample) -> list[Any]:
    values = pd.Series(subterms.column(expression, block.columns)).dropna()
    return [values.min(), values.max()] if len(values) else []
