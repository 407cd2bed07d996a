"""Columns of any dtype, as plain arrays or Categoricals."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from glmlinks.data.messages import listing
from glmlinks.data.reading.foreign import to_column
from glmlinks.data.reading.spelling import (
    conversion_advice,
    fold,
    refuse_near_duplicates,
)
from glmlinks.numerics import Array

#: An array of floats, integers, booleans or dates; or a Categorical, for all text. Integers of
#: over 64 bits are an array of objects.
Column = Any


class Cleaned(NamedTuple):
    """A column with masks of its missing and infinite entries; None where there are none."""

    values: Column
    missing: Array | None = None
    infinite: Array | None = None

    def with_nan(self) -> Column:
        """The values. Integers and booleans that have gaps become floats, to hold them as NaN."""
        if self.missing is None or not is_number(self.values, "biuO"):
            return self.values
        return np.where(self.missing, np.nan, self.values.astype(float))


def clean(values: Any) -> Cleaned:
    """Bring any dtype to a `Column`, and round nothing. Blank text counts as missing."""
    values = to_column(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and not np.ma.is_masked(values):
        return _clean_numbers(np.asarray(values))
    if np.ma.isMaskedArray(values) and values.dtype.kind in "biu":
        return Cleaned(_clean_numbers(values.filled(0)).values, np.ma.getmaskarray(values).copy())
    series = pd.Series(values, copy=False)
    kind = types.infer_dtype(series)
    if kind == "decimal" and _has_long_decimals(series.dropna()):
        kind = "integer"
    if kind in ("floating", "mixed-integer-float", "decimal", "empty"):
        is_single = getattr(series.dtype, "numpy_dtype", None) == np.float32
        filled = series.where(series.notna(), np.nan)
        return clean(filled.to_numpy(np.float32 if is_single else float, na_value=np.nan))
    if kind in ("boolean", "integer"):
        array = series.to_numpy(bool, na_value=False) if kind == "boolean" else _integers(series)
        return Cleaned(array, _or_none(series.isna().to_numpy()))
    if series.dtype.kind in "mM" or kind == "complex":
        return Cleaned(series.array, _or_none(series.isna().to_numpy()))
    text = categorical(series)
    blank = [level for level in text.categories if isinstance(level, str) and not level.strip()]
    text = text.remove_categories(blank) if blank else text
    return Cleaned(text, _or_none(text.codes < 0))


def _clean_numbers(array: Array) -> Cleaned:
    if array.dtype.kind == "b":
        return Cleaned(array)
    if array.dtype.kind != "f":
        fits = array.dtype != np.uint64 or array.max(initial=0) < 2**63
        return Cleaned(array.astype(np.int64, copy=False) if fits else array)
    if array.dtype not in (np.float16, np.float32):
        array = array.astype(float, copy=False)
    with np.errstate(all="ignore"):
        if array.ndim == 1 and np.isfinite(array @ array):  # twice as fast as a sum
            return Cleaned(array)
    return Cleaned(array, _or_none(np.isnan(array)), _or_none(np.isinf(array)))


def _has_long_decimals(values: pd.Series) -> bool:
    """Databases hand over long identifiers as decimals."""
    is_whole = all(value.is_finite() and value == int(value) for value in values)
    return is_whole and any(abs(value) >= 2**53 for value in values)


def _integers(series: pd.Series) -> Array:
    if series.dtype.kind in "iu":
        return _clean_numbers(series.fillna(0).to_numpy(f"{series.dtype.kind}8")).values
    exact = np.array([int(value) for value in series.to_numpy(object, na_value=0)], dtype=object)
    return exact.astype(np.int64) if np.abs(exact).max(initial=0) < 2**63 else exact


def is_long(column: Column) -> bool:
    """Whether a column holds integers that floats cannot tell apart."""
    return is_number(column, "iuO") and bool(
        column.max(initial=0) > 2**53 or column.min(initial=0) < -(2**53)
    )


def categorical(values: Any) -> pd.Categorical:
    """Values as a Categorical, whose levels are sorted unless it is one already."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array if isinstance(values, pd.Series) else values
    if values.dtype == np.float16:  # pandas has no index of that type
        values = values.astype(float)
    if values.dtype.kind in "biufmM":
        return pd.Categorical.from_codes(*ranked(values), validate=False)
    codes, found = pd.factorize(values)
    found = found.tolist()
    order = sorted(range(len(found)), key=lambda i: sort_key(found[i]))
    rank = np.append(np.argsort(order), -1)
    levels = pd.Index([found[i] for i in order], dtype=object)
    return pd.Categorical.from_codes(rank[codes], levels, validate=False)


def ranked(values: Array) -> tuple[Array, Array]:
    """Each value's position among the distinct ones, and those in order."""
    is_counted = isinstance(values, np.ndarray) and values.dtype.kind == "i" and len(values)
    if not (is_counted and values.min() >= 0 and values.max() < len(values)):
        return pd.factorize(values, sort=True)
    # Small whole numbers need no hashing, which takes three times as long.
    occurs = np.zeros(int(values.max()) + 1, dtype=bool)
    occurs[values] = True
    ranks = np.cumsum(occurs, dtype=np.min_scalar_type(-len(occurs) - 1)) - 1
    return ranks.take(values), np.flatnonzero(occurs).astype(values.dtype)


def sort_key(level: Any) -> tuple[bool, Any]:
    """Order levels with numbers before text, and text regardless of stray spaces."""
    return (True, level.strip()) if isinstance(level, str) else (False, level)


def in_order(name: str, values: Column, order: Sequence[Any]) -> pd.Categorical:
    """Values as an ordered Categorical with these levels."""
    values = categorical(values)
    places = {fold(level): i for i, level in enumerate(order)}
    if unseen := [level for level in present_levels(values) if fold(level) not in places]:
        raise ValueError(f"{name} has the level {listing(unseen)}, not among {listing(order)}.")
    codes = np.array([*(places.get(fold(level), -1) for level in values.categories), -1])
    return pd.Categorical.from_codes(codes[values.codes], order, ordered=True)


def labels(name: str, values: Column, missing: Array | None = None) -> pd.Categorical:
    """The labels of groups or clusters, with no unused level."""
    if is_number(values, "f"):
        _refuse_rounded_labels(name, values)
    values = categorical(values)
    if missing is not None:
        values = pd.Categorical.from_codes(np.where(missing, -1, values.codes), dtype=values.dtype)
    if values.categories.dtype.kind not in "biufmM":
        refuse_near_duplicates(name, present_levels(values), "If they are distinct, number them.")
    return values if _level_counts(values).all() else values.remove_unused_categories()


def label_columns(given: Any) -> list[Any]:
    """One or several sets of labels, each as a column name or as values."""
    if isinstance(given, pd.DataFrame):
        return [column for _, column in given.items()]
    if isinstance(given, list | tuple) and len(given) < 10:
        are_several = all(isinstance(way, str) or np.ndim(way) == 1 for way in given)
        return list(given) if are_several else [given]
    return list(np.transpose(given)) if np.ndim(given) == 2 else [given]


def _refuse_rounded_labels(name: str, values: Array) -> None:
    large = values[np.abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1)]
    if len(large):
        raise ValueError(
            f"{name} holds labels such as {large[0]:.0f}, which are too long for {values.dtype}, "
            "so different ones may have been rounded to the same. Read the column as text or "
            "with dtype='Int64'."
        )


def _level_counts(values: pd.Categorical) -> Array:
    return np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)[1:]


def present_levels(values: Column) -> list[Any]:
    """The levels that occur, in the order that `categorical` gives them."""
    values = categorical(values)
    return list(itertools.compress(values.categories.tolist(), _level_counts(values)))


def is_number(column: Column, kinds: str = "iuf") -> bool:
    """Whether a column is an array of one of the NumPy `kinds`."""
    return isinstance(column, np.ndarray) and column.dtype.kind in kinds


def numbers(name: str, column: Column) -> Array:
    """A column as floats, or an error that shows why it cannot be."""
    if is_number(column, "biufO"):
        return column.astype(float, copy=False)
    levels = present_levels(column)
    if all(isinstance(level, int | float) for level in levels):
        return np.asarray(column, dtype=float)
    raise ValueError(f"{name} must hold numbers, but holds text {conversion_advice(levels)}")


def are_alike(left: Column, right: Column) -> bool:
    """Whether two columns or matrices are equal but for round-off."""
    if np.shape(left) != np.shape(right):
        return False
    if is_number(left, "biuf") and is_number(right, "biuf"):
        digits = 1e-5 if np.float32 in (left.dtype, right.dtype) else 1e-9
        largest = np.abs(right[np.isfinite(right)]).max(initial=0)
        return np.allclose(left, right, digits, 1e-13 * largest, equal_nan=True)
    if isinstance(left, pd.Categorical) and isinstance(right, pd.Categorical):
        texts = [np.array([*map(str, x.categories), ""])[x.codes] for x in (left, right)]
        return np.array_equal(*texts)
    return list(map(str, left)) == list(map(str, right))


def any_of(*masks: Array | None) -> Array | None:
    """The rows that are in any of the masks. None stands for no rows."""
    present = [mask for mask in masks if mask is not None]
    return functools.reduce(np.logical_or, present) if present else None


def _or_none(mask: Array) -> Array | None:
    return mask if mask.any() else None


class ColumnView(Mapping[str, Column]):
    """Columns under the same names as others, each worked out only when it is asked for."""

    _columns: Mapping[str, Column]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


class Selected(ColumnView):
    """Some rows of a set of columns."""

    def __init__(self, columns: Mapping[str, Column], rows: slice | Array) -> None:
        self._columns, self._rows = columns, rows

    def __getitem__(self, name: str) -> Column:
        return self._columns[name][self._rows]
