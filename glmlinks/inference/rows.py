"""Rows at which to predict: observed ones with some variables changed, or one typical row."""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from glmlinks.data import columns as cols
from glmlinks.data.columns import Column
from glmlinks.data.design import apply_contrast
from glmlinks.data.factors import Factor
from glmlinks.data.messages import listing
from glmlinks.data.sample import Sample
from glmlinks.numerics import Array


class Rows:
    """A block of a sample in which some variables, or whole factors, are set to other values.

    Attributes
    ----------
    block : Sample
    fixed : dict
        Columns of one value, or of one per row.
    """

    has_matrices = True

    def __init__(self, block: Sample, fixed: Mapping[str, Column]) -> None:
        self.block, self.fixed = block, dict(fixed)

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

    def value(self, variable: str) -> Column:
        """A variable's column."""
        return self.fixed[variable] if variable in self.fixed else self.block.columns[variable]

    def incomplete(self, equation: int) -> Array | None:
        """The rows that lack a variable of an equation."""
        return self.block.incomplete[equation]

    def quantity(self, function: Callable[[Sample], Array]) -> Array:
        """Numbers that belong to the rows, such as an offset."""
        return function(self.block)

    def encode(self, equation: int, factor: Factor, contrast: Array | None) -> Array:
        """A factor's columns in an equation."""
        if factor.levels is not None and factor.name in self.fixed:
            return apply_contrast(factor.read(self.fixed[factor.name]), contrast)
        return apply_contrast(factor.values(self._columns(equation)), contrast)

    def slope(self, equation: int, factor: Factor, variable: str) -> Array:
        """The derivative of a numeric factor's columns in a variable."""
        return factor.slope(self._columns(equation), variable)

    def _columns(self, equation: int) -> Mapping[str, Column]:
        return ChainMap(self.fixed, self.block.columns_of(equation))  # type: ignore[arg-type]


class TypicalRow(Rows):
    """One row in which whatever is not fixed is at its average over a sample."""

    has_matrices = False

    def __init__(self, sample: Sample, fixed: Mapping[str, Column]) -> None:
        super().__init__(sample, fixed)
        self._averages: dict[Any, Array] = {}

    @property
    def size(self) -> int:
        """One."""
        return 1

    @property
    def weights(self) -> Array:
        """One."""
        return np.ones(1)

    def incomplete(self, equation: int) -> None:
        """Incomplete rows are simply left out of the averages."""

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
        fixed = {k: v for k, v in self.fixed.items() if k in (factor.name, *factor.variables)}
        if factor.name in fixed or set(factor.variables) <= set(fixed):
            return method(self, equation, factor, argument)
        how = argument if isinstance(argument, str) else id(argument)
        key = (equation, factor.name, how, *((name, value[0]) for name, value in fixed.items()))
        if key not in self._averages:
            self._averages[key] = self.quantity(
                lambda block: method(Rows(block, fixed), equation, factor, argument)
            )
        return self._averages[key]


def complete_weights(block: Sample) -> Array:
    """Each row's weight in an average; zero where it lacks a value."""
    weights = block.individuals
    for absent in block.incomplete:
        weights = weights if absent is None else weights * ~absent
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
        known = known or [x for x in like.categories if cols.fold(x) == cols.fold(value)]
        if known:
            return pd.Categorical(known[:1], dtype=like.dtype)
    column, missing, infinite = cols.clean(pd.Series([value]))
    if missing is not None or infinite is not None:
        raise ValueError(f"{name} cannot be set to {value!r}.")
    if cols.is_number(like, "biuf") and not cols.is_number(column, "biuf"):
        raise ValueError(f"{name} holds numbers, so it cannot be set to {listing([value])}.")
    return column
