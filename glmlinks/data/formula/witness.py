"""Noticing that a user's function no longer gives what it gave in the fit.

A function may read any variable, attribute or file, so it cannot be copied. It can be asked again.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Column
from glmlinks.numerics.parallel import current_computation

Function = Callable[[Mapping[str, Column]], Column]
#: Some columns, and what the function gave for them.
Trial = tuple[dict[str, Column], Column]

_MOST_ROWS, _MOST_TYPICAL = 4096, 32
#: A typical value is shared by, or the mean of, at least so many rows.
_FEWEST_ALIKE = 5


class Witness:
    """What a function gave on rows of the fit, and on typical values.

    Only the second is saved, so that a file holds no rows that it should not.
    """

    def __init__(self, typical: Trial | None, observed: Trial | None = None) -> None:
        self.typical, self._observed = typical, observed
        self._agreed_in: object = None  # one check is enough for each computation

    @classmethod
    def of(cls, function: Function, columns: Mapping[str, Column]) -> Witness:
        """Try the function on the `columns` of a fit."""
        size = max(map(len, columns.values()))
        rows = np.linspace(0, size - 1, min(size, _MOST_ROWS)).astype(np.intp)
        observed = {name: column[rows] for name, column in columns.items()}
        typical = {name: _typical(column) for name, column in observed.items()}
        on_typical = None
        if all(map(len, typical.values())):
            steps = np.arange(_MOST_TYPICAL)  # columns with fewer values repeat them
            on_typical = _trial(function, {n: c[steps % len(c)] for n, c in typical.items()})
        return cls(on_typical, _trial(function, observed))

    def agrees(self, function: Function) -> bool:
        """Whether the function still gives the same."""
        trial = self._observed or self.typical
        if trial is None or self._agreed_in is current_computation():
            return True
        again = _trial(function, trial[0])
        if again is None or not cols.are_alike(again[1], trial[1]):
            return False
        self._agreed_in = current_computation()
        return True


def _trial(function: Function, columns: dict[str, Column]) -> Trial | None:
    try:
        return columns, function(columns).copy()
    except ValueError:
        return None


def _typical(column: Column) -> Any:
    """The common values of a column; or, for numbers that vary, the means of its slices."""
    codes, found = pd.factorize(column)
    if cols.is_number(column) and len(found) > _MOST_TYPICAL:
        count = min(_MOST_TYPICAL, len(column) // _FEWEST_ALIKE)
        slices = np.sort(column)[: len(column) // count * count].reshape(count, -1)
        return slices.mean(axis=1).astype(column.dtype)
    is_common = np.bincount(codes[codes >= 0], minlength=len(found)) >= _FEWEST_ALIKE
    values = found[is_common][:_MOST_TYPICAL]
    return values.remove_unused_categories() if isinstance(values, pd.Categorical) else values
