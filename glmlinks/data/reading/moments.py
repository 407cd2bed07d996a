"""Sums by which a pass over partitions shows whether it read the same data as the first.

They depend neither on the order of the rows nor on where partitions end, since Dask may change
both from one pass to the next.
"""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.messages import listing
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Cleaned
from glmlinks.data.reading.table import Table
from glmlinks.numerics import Array


@dataclass(frozen=True)
class Moments:
    """The rows, and for each column a weighted sum and the round-off that it may have.

    A sum's key is the column that gave the weights, and its own column.
    """

    rows: int
    sums: dict[tuple[str, str], Array]

    def merge(self, other: Moments) -> Moments:
        """Those of both sets of rows."""
        names = self.sums | other.sums
        sums = {name: self.sums.get(name, 0) + other.sums.get(name, 0) for name in names}
        return Moments(self.rows + other.rows, sums)  # type: ignore[arg-type]


class MeasuredTable(Table):
    """A partition that sums each column that is read from it. The first is mostly the outcome."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.moments = Moments(len(self), {})
        self._weights: Array | None = None
        self._first = ""

    def column(self, name: str) -> Cleaned:
        """See `Table.column`."""
        column = super().column(name)
        values = _as_numbers(column)
        if self._weights is None:
            # Weights that follow the outcome show when values have moved between rows.
            self._first, self._weights = name, 1 + 1 / (np.pi + np.abs(values))
        total = values @ self._weights
        typical = np.abs(values[:: len(values) // 64 + 1]).max(initial=0)
        slack = 1e-12 * (abs(total) + len(values) * typical)
        self.moments.sums[self._first, name] = np.array([total, slack])
        return column


class Reference:
    """The moments of the first pass that read each column."""

    def __init__(self) -> None:
        self.rows: int | None = None
        self._sums: dict[tuple[str, str], Array] = {}

    def require_same(self, moments: Moments) -> None:
        """Refuse a pass that read other data."""
        if self.rows is None:
            self.rows = moments.rows
        if moments.rows != self.rows:
            raise _refusal(f"they had {self.rows:,} rows, and now have {moments.rows:,}")
        self._sums = moments.sums | self._sums
        changed = [
            key[1]
            for key, (total, slack) in moments.sums.items()
            if abs(total - self._sums[key][0]) > slack + self._sums[key][1]
        ]
        if changed:
            raise _refusal(f"the values differ in {listing(changed)}")


def _refusal(difference: str) -> ValueError:
    return ValueError(
        f"The partitions are not the same as when the model first read them: {difference}. If "
        "their files have changed, build the model again. If they are drawn at random, fix them "
        "first with data.persist(), or write them to files."
    )


def _as_numbers(column: Cleaned) -> Array:
    values, missing, infinite = column
    if cols.is_number(values, "biuf"):
        numbers = values.astype(float, copy=False)
    elif values.dtype.kind in "mM":
        numbers = _fractions(pd.util.hash_pandas_object(pd.Series(values), index=False).to_numpy())
    else:
        labels = cols.categorical(values)
        keys = [zlib.crc32(str(level).encode(errors="replace")) for level in labels.categories]
        numbers = _fractions(np.array([*keys, 0]))[labels.codes]
    for mask in (missing, infinite):
        numbers = numbers if mask is None else np.where(mask, np.e, numbers)
    return numbers


def _fractions(keys: Array) -> Array:
    return (keys % 2**32) / 2**32
