"""Factors: expressions that are known to give so many numbers, or one of so many levels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula.expressions import Expression, not_rowwise, values_of
from glmlinks.data.formula.learning import learned
from glmlinks.data.formula.transforms import Declared
from glmlinks.data.messages import listing, plain
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Column
from glmlinks.data.reading.records import Question, Records
from glmlinks.data.reading.spelling import (
    fold,
    refuse_near_duplicates,
    refuse_numbers_as_text,
    tidy,
    top_coded_order,
)
from glmlinks.numerics import Array
from glmlinks.numerics.differences import rowwise_slope

_UNSEEN = -2
#: The start of ``C(Q('name'))`` or ``C(Q('name'), ...)``.
_DECLARED_COLUMN = re.compile(r"""(C|factor)\(Q\((['"])((?!\2).)*\2\)[,)]""")


@dataclass(frozen=True)
class Factor:
    """An expression on the right-hand side.

    Attributes
    ----------
    expression : Expression
    levels : tuple or None
        None for a numeric factor.
    width : int
        The columns of a numeric factor.
    is_rowwise : bool
        Whether each row's value depends on that row alone, as it does not for a rank.
    is_indicator : bool
        Whether it is a comparison turned into 0 and 1.
    """

    expression: Expression
    levels: tuple[Any, ...] | None = None
    width: int = 1
    is_rowwise: bool = True
    is_indicator: bool = False

    @property
    def is_flat(self) -> bool:
        """Whether it changes only in steps, and so has no slope."""
        return self.levels is not None or self.is_indicator

    @property
    def is_its_column(self) -> bool:
        """Whether its levels are the values of a column, as those of ``C(stage)`` are."""
        code = self.expression.code
        return self.levels is not None and (not code or bool(_DECLARED_COLUMN.match(code)))

    @property
    def name(self) -> str:
        """As in the names of parameters."""
        return self.expression.name

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return self.expression.variables

    def values(self, columns: Mapping[str, Column]) -> Array:
        """A matrix of numbers or a vector of level numbers, at rows other than the fit's."""
        self.require_rowwise()
        return self.read(self.expression.evaluate(columns))

    def require_rowwise(self) -> None:
        """Refuse to evaluate on other rows what depends on the rows of the fit."""
        if not self.is_rowwise:
            raise not_rowwise(self.name)

    def read(self, value: Any) -> Array:
        """Turn what the expression gave into numbers or level numbers; -1 is missing."""
        if self.levels is None:
            if isinstance(value, pd.Categorical):
                value = cols.numbers(f"The column {self.name!r}", value)
            value = np.asarray(value, dtype=float)
            return value[:, None] if value.ndim == 1 else value
        data = values_of(value)
        if cols.is_number(data, "b") and self.levels == (False, True):
            return data.astype(np.intp)
        data = cols.categorical(data)
        exact = {level: i for i, level in enumerate(self.levels)}
        loose = {_loosely(level): i for level, i in exact.items()}
        loose = loose if len(loose) == len(exact) else {}
        places = [exact.get(x, loose.get(_loosely(x), _UNSEEN)) for x in data.categories]
        numbers = np.array([*places, -1])[data.codes]  # the code of a missing value is -1
        if (unseen := numbers == _UNSEEN).any():
            raise ValueError(
                f"{self.name} has the level {plain(data[np.argmax(unseen)])!r}, which was not in "
                f"the data of the fit. Its levels are {listing(self.levels)}."
            )
        return numbers

    def slope(self, columns: Mapping[str, Column], variable: str) -> Array:
        """The derivative of a numeric factor in one of its variables."""
        if not self.expression.code:
            return np.ones((1, 1))
        own = {name: columns[name] for name in self.variables}
        size = max(map(len, own.values()))

        def moved(values: Array, rows: Any) -> Array:
            others = {name: c[rows] if len(c) == size else c for name, c in own.items()}
            return self.values(others | {variable: values})

        return rowwise_slope(moved, np.broadcast_to(own[variable], size).astype(float))


def _loosely(level: Any) -> Any:
    """Text without regard to case, and a fraction without regard to its float type."""
    is_fraction = isinstance(level, float | np.floating) and level % 1 > 0
    return float(np.float32(level)) if is_fraction else fold(level)


@dataclass(frozen=True)
class Findings:
    """What an expression gave on some rows.

    `levels` are those that occur, and None for numbers. `order` is all levels as the data or the
    user order them, and `is_listed` says that the user did, in ``C(..., levels=)``.
    """

    levels: list[Any] | None = None
    width: int = 1
    contrast: Any = None
    order: Sequence[Any] = ()
    is_listed: bool = False
    is_text: bool = False
    is_indicator: bool = False

    def merge(self, other: Findings) -> Findings:
        """What it gave on both sets of rows."""
        is_indicator = self.is_indicator and other.is_indicator
        merged = replace(other if self.levels is None else self, is_indicator=is_indicator)
        if self.levels is None or other.levels is None:
            return merged
        found = {*self.levels, *other.levels}
        order = self.order if list(self.order) == list(other.order) else ()
        levels = [x for x in order if x in found] or sorted(found, key=cols.sort_key)
        return replace(merged, levels=levels, order=order)


def learn_factors(
    given: Mapping[str, Expression], records: Records
) -> tuple[dict[str, Factor], dict[str, Any]]:
    """By name, the factor that each expression is in `records` and the contrast it asks for."""
    expressions = dict(zip(given, learned(list(given.values()), records), strict=True))
    answers = records.ask([findings_question(expression) for expression in expressions.values()])
    findings = dict(zip(expressions, answers, strict=True))
    factors = {name: _factor(e, findings[name]) for name, e in expressions.items()}
    return factors, {name: found.contrast for name, found in findings.items()}


def findings_question(expression: Expression) -> Question:
    """That of what an expression gives."""
    return Question(_findings_of, expression, Findings.merge)


def _factor(expression: Expression, finding: Findings) -> Factor:
    if finding.levels is None:
        return Factor(expression, None, finding.width, expression.is_rowwise, finding.is_indicator)
    reference = getattr(finding.contrast, "reference", None)
    is_number = isinstance(reference, int | float) and not isinstance(finding.levels[0], str)
    if is_number and reference not in finding.levels:
        # patsy would take the number for a position among the levels.
        raise ValueError(
            f"The reference level of {expression.name} is not in the rows used, which have "
            f"{listing(finding.levels)}."
        )
    if finding.is_listed:
        return Factor(expression, tuple(finding.levels), 1, expression.is_rowwise)
    found = finding.levels
    if finding.is_text and not expression.code:
        counts = top_coded_order(found)
        if counts is None:
            refuse_numbers_as_text(expression.name, found)
        elif found == sorted(found, key=cols.sort_key):  # the user chose no other order
            found = counts
    remedy = f"If they are distinct, list the levels: C({expression.variables[0]}, levels=[...])."
    refuse_near_duplicates(expression.name, finding.levels, remedy)
    levels = tuple(tidy(plain(level)) for level in found)
    return Factor(expression, levels, 1, expression.is_rowwise)


def _findings_of(expression: Expression, records: Records) -> Findings:
    value = expression.on(records)
    if not expression.code and cols.is_number(value):
        return Findings()
    declared = value if isinstance(value, Declared) else Declared(value)
    data = values_of(value)
    if np.ndim(data) not in (1, 2) or len(data) != records.size:
        raise ValueError(f"{expression.name} does not give one value for each row of the data.")
    if not isinstance(value, Declared):
        if cols.is_number(data, "iufO"):
            is_indicator = expression.compares and data.ndim == 1 and np.isin(data, [0, 1]).all()
            width = 1 if data.ndim == 1 else data.shape[1]
            return Findings(width=width, is_indicator=bool(is_indicator))
        if data.dtype.kind in "mMc":
            raise ValueError(
                f"{expression.name} holds {data.dtype} values. Turn them into real numbers, such "
                f"as days since a start, or write C({expression.name}) for categories."
            )
    order = declared.levels
    if order is None and isinstance(data, pd.Categorical):
        order = data.categories.tolist()
    found = cols.present_levels(data)
    if declared.levels is not None:
        if unlisted := set(found) - set(declared.levels):
            raise ValueError(f"{expression.name} does not list the level {listing(unlisted)}.")
        found = [level for level in declared.levels if level in set(found)]
    is_text = isinstance(data, pd.Categorical) and data.categories.dtype == object
    is_text = is_text and not data.ordered and any(isinstance(level, str) for level in found)
    listed = declared.levels is not None
    return Findings(found, 1, declared.contrast, order or (), listed, is_text)
