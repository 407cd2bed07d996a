"""The user's data, whose columns are found by name and aligned with row-wise options."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from glmlinks.data.messages import listing, suggestion
from glmlinks.data.reading.columns import Cleaned, clean, is_number
from glmlinks.data.reading.conditions import evaluated, is_condition, names_in
from glmlinks.data.reading.foreign import to_frame
from glmlinks.numerics import Array


class Table:
    """A user's data, never changed: a pandas or polars frame, or a dict of columns."""

    def __init__(self, data: Any) -> None:
        self.is_indexed = isinstance(data, pd.DataFrame)
        self.frame = to_frame(data)
        self._labels: dict[str, list[Any]] = {}
        for label in self.frame.columns.tolist():
            self._labels.setdefault(str(label).strip(), []).append(label)
        self._levels = {
            name.strip(): level
            for level, name in enumerate(self.frame.index.names)
            if isinstance(name, str) and name.strip() not in self._labels
        }

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        """The names of the columns and then of the index's levels, without stray spaces."""
        return [*self._labels, *self._levels]

    @property
    def column_names(self) -> list[str]:
        """Those of the columns alone."""
        return list(self._labels)

    def __contains__(self, name: str) -> bool:
        return name.strip() in self._labels or name.strip() in self._levels

    def read(self, reader: Callable[[Table], Any], variables: Any, options: Any) -> Any:
        """Apply `reader` to the table; one in pieces loads only the columns that are named."""
        return reader(self)

    def keep_together(self, names: Any) -> None:
        """See that no group of these columns is cut apart, which only a table in pieces can be."""

    def column(self, name: str) -> Cleaned:
        """The column, or the level of the index, called `name`."""
        return clean(self.raw(name))

    def raw(self, name: str) -> Any:
        """The same, as the user has it."""
        if name not in self:
            raise ValueError(f"The data have no column {name!r}. {suggestion(name, self.names)}")
        if name.strip() in self._levels:
            return self.frame.index.get_level_values(self._levels[name.strip()])
        labels = self._labels[name.strip()]
        if len(labels) > 1:
            raise ValueError(f"The data have {len(labels)} columns named {name!r}. Rename one.")
        return self.frame[labels[0]]

    def rowwise(self, option: str, value: Any) -> Cleaned:
        """A row-wise option, given as a column name, a number, an array or a Series."""
        if isinstance(value, Cleaned):
            return value
        if isinstance(value, str):
            return self.column(value)
        if isinstance(value, pd.DataFrame) and value.shape[1] == 1:
            value = value.iloc[:, 0]
        if isinstance(value, pd.Series) and self.is_indexed:
            return clean(self.align(option, value))
        if np.ndim(value) == 0:
            value = np.full(len(self), value)
        if np.shape(value) not in ((len(self),), (len(self), 1)):
            raise ValueError(
                f"{option} has the shape {np.shape(value)}, but the data have {len(self)} rows. "
                "Give one value for each row of the data, or a column name."
            )
        return clean(np.ravel(value) if np.ndim(value) == 2 else value)

    def align(self, option: str, values: Any) -> Any:
        """Put a Series or DataFrame in the order of the data's index."""
        index = self.frame.index
        if values.index.equals(index):
            return values
        theirs = values.index
        if theirs.is_unique and (index.isin(theirs).all() or theirs.isin(index).all()):
            return values.reindex(index)
        raise ValueError(
            f"The index of {option} does not match that of the data. Make it a column of the "
            "data, or pass .to_numpy() if the rows are in the same order."
        )

    def mask(self, subset: Any) -> Array:
        """The rows that `subset` selects: by truth values, a column, a condition or labels."""
        index = self.frame.index
        if is_condition(subset, self):
            subset = evaluated(subset, {name: self.raw(name) for name in names_in(subset, self)})
        if isinstance(subset, slice):
            subset = index[index.slice_indexer(subset.start, subset.stop, subset.step)]
        if not isinstance(subset, str | pd.Series):
            subset = np.asarray(subset)
        if not isinstance(subset, str):
            labels = pd.Index(subset)
            are_flags = len(labels) > 2 and labels.dropna().isin([0, 1]).all()
            if types.infer_dtype(subset) != "boolean" and not are_flags:
                if not (labels.is_unique and index.is_unique and labels.isin(index).all()):
                    raise ValueError(
                        "subset must be true or false in each row, or list labels of a unique "
                        f"index once each. It holds {listing(labels, 5)}."
                    )
                return index.isin(labels)
        values, missing, _ = self.rowwise("subset", subset)
        known = np.ones(len(self), dtype=bool) if missing is None else ~missing
        if not is_number(values, "biuf") or not np.isin(values[known], [0, 1]).all():
            raise ValueError("subset must be true or false in each row, as data['age'] > 30 is.")
        return known & (values == 1)
