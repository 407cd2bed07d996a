"""Rows at which to predict: observed ones with some variables changed, or one typical row."""

import copy
import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from glmlinks.data.formula.design import Part, apply_contrast
from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.messages import listing
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Column
from glmlinks.data.reading.spelling import fold
from glmlinks.data.sample import Sample
from glmlinks.effects import subterms
from glmlinks.effects.per_row import resolved
from glmlinks.effects.steps import is_time
from glmlinks.numerics import Array


class Rows:
    """A block of a sample in which some variables, factors or subterms are set to other values.

    Attributes
    ----------
    block : Sample
    fixed : dict
        Columns of one value or of one per row; or a `PerRow`.
    gaps : frozenset of str
        The columns whose missing values make rows incomplete, where that is known.
    """

    has_matrices = True

    def __init__(
        self, block: Sample, fixed: Mapping[str, Column], gaps: frozenset[str] = frozenset()
    ) -> None:
        self.block, self.fixed, self.gaps = block, dict(fixed), gaps

    @property
    def size(self) -> int:
        """How many rows there are."""
        return self.block.size

    @property
    def weights(self) -> Array:
        """Their weights in an average."""
        return self.block.individuals

    def set(self, values: Mapping[str, Column]) -> Self:
        """The same rows with further values fixed."""
        changed = copy.copy(self)
        changed.fixed = {**self.fixed, **values}
        return changed

    @property
    def is_completed(self) -> bool:
        """Whether every column that has gaps is set, so that no row lacks anything."""
        return bool(self.gaps) and self.gaps <= self.fixed.keys()

    def changes(self, part: Part) -> bool:
        """Whether the block's own matrices do not hold a part's columns for these rows."""
        if part.uses(self.fixed) or self.is_completed:
            return True
        coded = [factor for factor in part.factors if factor.expression.code]
        return any(name in self.fixed for f in coded for name in subterms.subterm_names(f))

    def value(self, variable: Expression) -> Column:
        """The column of a variable or a subterm."""
        columns = resolved(self.fixed, self.block.columns)
        return subterms.column(subterms.reading(variable, self.fixed), columns)

    def lacks(self, variable: Expression) -> Array:
        """The rows in which a number is missing, in any equation."""
        own = subterms.reading(variable, self.fixed)
        values = [subterms.column(own, self._columns(i)) for i in range(len(self.block.designs))]
        return functools.reduce(np.logical_or, map(np.isnan, values))

    def incomplete(self, equation: int) -> Array | None:
        """The rows that lack a variable of an equation."""
        return None if self.is_completed else self.block.incomplete[equation]

    def quantity(self, function: Callable[[Sample], Array]) -> Array:
        """Numbers that belong to the rows, such as an offset."""
        return function(self.block)

    def encode(self, equation: int, factor: Factor, contrast: Array | None) -> Array:
        """A factor's columns in an equation."""
        if factor.levels is not None and factor.name in self.fixed:
            return apply_contrast(factor.read(self._columns(equation)[factor.name]), contrast)
        values = subterms.factor_reading(factor, self.fixed).values(self._columns(equation))
        encoded = apply_contrast(values, contrast)
        if factor.levels is not None and (values < 0).any():
            encoded = np.where(values[:, None] < 0, np.nan, encoded)  # as outside pd.cut's bins
        return self._where_complete(equation, encoded)

    def slope(self, equation: int, factor: Factor, variable: str) -> Array:
        """The derivative of a numeric factor's columns in a variable or a subterm."""
        columns = self._columns(equation)
        if variable in subterms.subterm_names(factor) and variable not in self.fixed:
            own = subterms.reading(subterms.subterm(factor, variable), self.fixed)
            columns = ChainMap({variable: subterms.column(own, columns)}, columns)  # type: ignore[arg-type]
        factor = subterms.factor_reading(factor, {*self.fixed, variable})
        if variable not in factor.variables:
            return np.zeros((1, factor.width))
        return self._where_complete(equation, factor.slope(columns, variable))

    def _where_complete(self, equation: int, matrix: Array) -> Array:
        """Zeros in incomplete rows, whose NaN would spread to the other equations' errors."""
        absent = self.incomplete(equation)
        if absent is None or not np.isnan(matrix).any():
            return matrix
        return np.where(absent[:, None], 0.0, matrix)

    def _columns(self, equation: int) -> Mapping[str, Column]:
        return resolved(self.fixed, self.block.columns_of(equation))


class TypicalRow(Rows):
    """One row with numbers at their `centres`, and all else at its average over a sample.

    Attributes
    ----------
    centred : list of Expression
        The numbers that are still at their centres.
    """

    has_matrices = False

    def __init__(
        self, sample: Sample, centres: Mapping[Expression, float], gaps: frozenset[str]
    ) -> None:
        super().__init__(sample, {n.name: np.array([c]) for n, c in centres.items()}, gaps)
        self.centred = list(centres)
        self._averages: dict[Any, Array] = {}
        self._has_gaps = sample.sum(_incomplete_counts) > 0 if gaps else None

    @property
    def size(self) -> int:
        """One."""
        return 1

    @property
    def weights(self) -> Array:
        """One."""
        return np.ones(1)

    def set(self, values: Mapping[str, Column]) -> Self:
        """See `Rows.set`. A subterm leaves its centre to follow a column that is set."""
        changed = super().set(values)
        unset = [number for number in self.centred if number.name not in values]
        changed.centred = [number for number in unset if values.keys().isdisjoint(number.variables)]
        for number in set(unset) - set(changed.centred):
            del changed.fixed[number.name]
        return changed

    @property
    def is_completed(self) -> bool:
        """See `Rows.is_completed`. The centre of a column with gaps is not known."""
        return super().is_completed and self.gaps.isdisjoint(n.name for n in self.centred)

    def value(self, variable: Expression) -> Column:
        """The value of a variable or a subterm; its average if it is not fixed."""
        own = subterms.reading(variable, self.fixed)
        if set(own.variables) <= self.fixed.keys():
            return subterms.column(own, self.fixed)
        fixed = self.fixed  # Dask's workers get the function, and must not get `self` with it
        return self.quantity(lambda block: Rows(block, fixed).value(variable))

    def lacks(self, variable: Expression) -> Array:
        """Whether a number is missing."""
        return np.isnan(self.value(variable))

    def incomplete(self, equation: int) -> Array | None:
        """The row is incomplete if any that it stands for is."""
        if self._has_gaps is None or self.is_completed or not self._has_gaps[equation]:
            return None
        return np.ones(1, dtype=bool)

    def quantity(self, function: Callable[[Sample], Array]) -> Array:
        """The average of numbers that belong to the rows."""
        return average(self.block, function)

    def encode(self, equation: int, factor: Factor, contrast: Array | None) -> Array:
        """A factor's average columns: for a category, the shares of its levels."""
        return self._average(Rows.encode, equation, factor, contrast)

    def slope(self, equation: int, factor: Factor, variable: str) -> Array:
        """The average derivative of a numeric factor's columns."""
        return self._average(Rows.slope, equation, factor, variable)

    def _columns(self, equation: int) -> Mapping[str, Column]:
        return self.fixed

    def _average(self, method: Any, equation: int, factor: Factor, argument: Any) -> Array:
        """A method of `Rows` at this row if that sets all its inputs, or else its average."""
        names = (factor.name, *factor.variables, *subterms.subterm_names(factor))
        fixed = {name: self.fixed[name] for name in names if name in self.fixed}
        read = subterms.reading(factor.expression, fixed).variables
        if (factor.levels is not None and factor.name in fixed) or set(read) <= set(fixed):
            return method(self, equation, factor, argument)
        how = argument if isinstance(argument, str) else id(argument)  # a variable or a contrast
        key = (equation, factor.name, how, *((name, value[0]) for name, value in fixed.items()))
        if key not in self._averages:
            self._averages[key] = self.quantity(
                lambda block: method(Rows(block, fixed), equation, factor, argument)
            )
        return self._averages[key]


def _incomplete_counts(block: Sample) -> Array:
    return np.array([0 if absent is None else absent.sum() for absent in block.incomplete])


def left_out(block: Sample, equations: Iterable[int]) -> list[Array]:
    """The rows that an average passes over: the groups of long data that lack an outcome."""
    masks = [block.incomplete[equation] for equation in equations] if block.own_columns else []
    return [mask for mask in masks if mask is not None]


def complete_weights(block: Sample) -> Array:
    """Each row's weight in an average over all equations."""
    weights = block.individuals
    for absent in left_out(block, range(len(block.incomplete))):
        weights = np.where(absent, 0.0, weights)
    return weights


def average(sample: Sample, function: Callable[[Sample], Array]) -> Array:
    """The weighted mean of `function`'s rows, as one row."""

    def sums(block: Sample) -> tuple[Array, float]:
        weights, values = complete_weights(block), function(block)
        if not weights.all():
            values = np.where(weights > 0, values.T, 0.0).T
        return weights @ np.broadcast_to(values, (block.size, *values.shape[1:])), weights.sum()

    total, weight = sample.sum(sums)
    return np.asarray(total / weight)[None]


def constant_column(name: str, value: Any, like: Column | None) -> Column:
    """One value as a column of the same kind as `like`."""
    if isinstance(like, pd.Categorical):
        known = [x for x in like.categories if x == value]
        known = known or [x for x in like.categories if fold(x) == fold(value)]
        if known:
            return pd.Categorical(known[:1], dtype=like.dtype)
    if like is not None and is_time(like):
        value = _time(name, value, like)
    column, missing, infinite = cols.clean(pd.Series([value]))
    if missing is not None or infinite is not None:
        raise ValueError(f"{name} cannot be set to {value!r}.")
    if cols.is_number(like, "biuf") and not cols.is_number(column, "biuf"):
        raise ValueError(f"{name} holds numbers, so it cannot be set to {listing([value])}.")
    return column


def _time(name: str, value: Any, like: Column) -> Any:
    """A date or a duration, which may be written as text, in the time zone of `like`."""
    if isinstance(value, int | float | np.number) and not isinstance(value, np.timedelta64):
        raise ValueError(f"{name} holds times, so it cannot be set to {listing([value])}.")
    if like.dtype.kind == "m":
        return pd.Timedelta(value)
    time, zone = pd.Timestamp(value), pd.DatetimeIndex(like).tz
    return time.tz_localize(zone) if time.tzinfo is None else time.tz_convert(zone)
