"""Python expressions in formulas, reduced to row-wise functions of named columns."""

import ast
import functools
import re
import types
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula import precision, syntax, transforms
from glmlinks.data.formula.precision import Use
from glmlinks.data.formula.transforms import Declared
from glmlinks.data.formula.witness import Witness
from glmlinks.data.reading.columns import Column, Selected, clean, in_order, is_number
from glmlinks.data.reading.records import Records

_HANDLES_MISSING = re.compile(r"\b(fillna|isna|isnull|notna|notnull|isnan|nan_to_num)\(")
_COMPARES = re.compile(r"[<>]|[=!]=|\.(isin|between|isna|notna|eq|ne|lt|le|gt|ge)\(")


@dataclass(frozen=True)
class Expression:
    """A factor or an outcome of a formula.

    Attributes
    ----------
    name : str
        As the user wrote it.
    variables : tuple of str
        The columns that it reads.
    code : str
        Its source with columns written ``Q('name')``; empty if it is just a column.
    namespace : dict
        The user's own functions and constants that `code` names.
    orders : dict
        The levels of its ordered variables, which new data may have as plain text.
    is_rowwise : bool
        Whether each row's value depends on that row alone, and not even on its label.
    keeps_types : bool
        Whether it follows `precision`. Files of format 1 had every number widened to a double.
    witness : Witness or None
        What it gave in the fit, if it calls the user's own code.
    """

    name: str
    variables: tuple[str, ...]
    code: str = ""
    namespace: dict[str, Any] = field(default_factory=dict, compare=False)
    orders: dict[str, list[Any]] = field(default_factory=dict, compare=False)
    is_rowwise: bool = True
    keeps_types: bool = False
    witness: Witness | None = field(default=None, compare=False)

    @classmethod
    def of_column(cls, name: str) -> Expression:
        """The expression that is just a column."""
        return cls(name, (name,))

    @property
    def compares(self) -> bool:
        """Whether it makes a comparison."""
        return bool(_COMPARES.search(self.code))

    @functools.cached_property
    def is_arithmetic(self) -> bool:
        """Whether it calls only functions that are known to work row by row."""
        is_plain = all(v is np or pd.api.types.is_scalar(v) for v in self.namespace.values())
        return not self.code or (is_plain and _is_arithmetic(self.code))

    @property
    def calls_users_code(self) -> bool:
        """Whether it names an object that may act differently later."""
        return not all(map(_is_settled, self.namespace.values()))

    @property
    def exact_variables(self) -> frozenset[str]:
        """The variables that it must see in their own type of float."""
        return self._typed[1]

    @property
    def handles_missing(self) -> bool:
        """Whether the expression itself says what a missing value becomes."""
        return bool(_HANDLES_MISSING.search(self.code))

    @property
    def is_declared(self) -> bool:
        """Whether it is wrapped in ``C(...)``."""
        return self.code.startswith(("C(", "factor("))

    def evaluate(self, columns: Mapping[str, Column], labels: pd.Index | None = None) -> Any:
        """Its value: a Series, an array or `Declared` categories. `labels` index the rows."""
        if not self.code:
            return columns[self.variables[0]]
        self.require_unchanged()
        return self._run(columns, labels)

    def plain_values(self, columns: Mapping[str, Column]) -> Column:
        """Its value as a column or matrix, whether or not the user's code has changed."""
        return values_of(self._run(columns, None))

    def on(self, records: Records) -> Any:
        """Its value over `records`, computed once."""
        if not self.code:
            return self.evaluate(records.columns)
        key = self.code, self.is_rowwise
        if key not in records.evaluated:
            value = self.evaluate(records.columns) if self.is_rowwise else self._among(records)
            records.evaluated[key] = value
        return records.evaluated[key]

    def require_rowwise(self) -> None:
        """Refuse to evaluate on other rows what depends on the rows of the fit."""
        if not self.is_rowwise:
            raise not_rowwise(self.name)

    def require_unchanged(self) -> None:
        """Refuse if the user's code no longer gives what it gave in the fit."""
        if self.witness is not None and not self.witness.agrees(self.plain_values):
            raise ValueError(
                f"{self.name} no longer gives what it gave when the model was built, so something "
                "that its function reads has changed. Restore that, or build the model again. "
                "A value that the formula passes as an argument, as in f(x, cut), is kept."
            )

    @property
    def _typed(self) -> tuple[str, frozenset[str]]:
        if not (self.code and self.keeps_types):
            return self.code, frozenset()
        return precision.typed(self.code, Use.LABEL if self.is_declared else Use.ARITHMETIC)

    def _run(self, columns: Mapping[str, Column], labels: pd.Index | None) -> Any:
        raw = {name: columns[name] for name in self.variables}
        size = max(map(len, raw.values()), default=1)

        @functools.cache
        def series(name: str, use: int | None = None) -> pd.Series:
            return pd.Series(self._as_seen(name, raw[name], size, use), labels, copy=False)

        scope = {**transforms.FUNCTIONS, **self.namespace, "Q": series, "_floats": precision.floats}
        try:
            with np.errstate(all="ignore"):
                return eval(_compile(self._typed[0]), scope)
        except Exception as error:
            text = [name for name, column in raw.items() if isinstance(column, pd.Categorical)]
            hint = "".join(f" The column {n!r} holds text, such as {raw[n][0]!r}." for n in text)
            raise ValueError(f"Cannot evaluate {self.name}: {error}.{hint}") from error

    def _as_seen(self, name: str, column: Column, size: int, use: int | None) -> Column:
        if name in self.orders:
            column = in_order(name, column, self.orders[name])
        if len(column) < size:
            column = column[np.zeros(size, dtype=np.intp)]
        if isinstance(column, pd.Categorical):
            return column if column.ordered or self.is_declared else np.asarray(column)
        if use is not None:
            column = precision.seen_as(column, use)
        elif is_number(column, "f" if self.is_declared else "iufO"):
            column = column.astype(float, copy=False)
        # A function that works in place must change neither the user's data nor ours.
        return column if self.is_arithmetic else column.copy()

    def _among(self, records: Records) -> Any:
        """The value of what may look at other rows, or match them by their labels."""
        absent = records.incomplete(self.variables)
        rows = np.arange(records.size) if absent is None else np.flatnonzero(~absent)
        labels = records.labels[rows]
        value = self.evaluate(Selected(records.columns, rows), labels)
        data = value.data if isinstance(value, Declared) else value
        data = values_of(self._in_order_of(labels, data))
        if np.ndim(data) not in (1, 2) or len(data) != len(rows):
            raise ValueError(f"{self.name} does not give one value for each row of the data.")
        if absent is not None:  # an incomplete row borrows the value of the row before it
            data = data[np.maximum(np.cumsum(~absent) - 1, 0)]
        return value._replace(data=data) if isinstance(value, Declared) else data

    def _in_order_of(self, labels: pd.Index, value: Any) -> Any:
        if not isinstance(value, pd.Series | pd.DataFrame) or value.index.equals(labels):
            return value
        is_numbered = value.index.equals(pd.RangeIndex(len(labels)))
        has_labels = value.index.is_unique and labels.is_unique and labels.isin(value.index).all()
        if is_numbered != has_labels:
            return value if is_numbered else value.reindex(labels)
        raise ValueError(
            f"{self.name} gives a Series whose index is not that of the data, so it is not clear "
            "which value belongs to which row. Compute it as a column of the data and use that."
        )


def not_rowwise(name: str) -> ValueError:
    """The error for a term that has a value only among the rows of the fit."""
    return ValueError(
        f"{name} depends on other rows than its own, so it cannot be evaluated on new or changed "
        "data. Compute it as a column of the data and use that."
    )


def values_of(value: Any) -> Column:
    """The array or Categorical inside what an expression gave."""
    while isinstance(value, Declared):
        value = value.data
    if np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        return np.ma.filled(value.astype(float), np.nan)
    if isinstance(value, pd.Series) or getattr(value, "dtype", None) == np.dtype(object):
        return clean(value).with_nan()
    return value if isinstance(value, pd.api.extensions.ExtensionArray) else np.asarray(value)


@functools.lru_cache(maxsize=1024)
def _compile(code: str) -> Any:
    return compile(code, "<formula>", "eval")


@functools.lru_cache(maxsize=1024)
def _is_arithmetic(code: str) -> bool:
    for node in ast.walk(syntax.parse(code)):
        match node:
            case ast.Call(func=function) if ast.unparse(function) not in transforms.ROWWISE:
                return False
            case ast.Attribute(value=owner) if syntax.variables(owner):
                return False
            case ast.Subscript(value=whole) if syntax.called(whole) not in transforms.BASES:
                return False
            case ast.MatMult() | ast.comprehension() | ast.In() | ast.NotIn():
                return False
    return True


def _is_settled(value: Any) -> bool:
    """Whether an object is a library's, or data of which the expression has its own copy."""
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in ("numpy", "pandas", "scipy", "math")
    if isinstance(value, list | tuple | set):
        return all(map(_is_settled, value))
    return pd.api.types.is_scalar(value) or isinstance(value, np.ufunc | np.ndarray | pd.Series)
