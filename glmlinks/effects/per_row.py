"""Settings with a value for each row: a Series, or a function of what was observed."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import listing
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Cleaned, Column
from glmlinks.data.sample import Sample


@dataclass(frozen=True)
class PerRow:
    """Stands for the column `key` of a sample, which a table calls `label`."""

    key: str
    label: str

    def __str__(self) -> str:
        return self.label


def is_per_row(value: Any) -> bool:
    """Whether a user's setting is of this kind."""
    return callable(value) or isinstance(value, pd.Series)


def attached(dataset: Dataset, settings: list[dict[str, Any]]) -> Dataset:
    """The dataset with a column for each such value, which a `PerRow` replaces in `settings`."""
    sample, made = dataset.sample, dict[tuple[str, int], PerRow]()
    for setting in settings:
        for name, value in [item for item in setting.items() if is_per_row(item[1])]:
            if name not in dataset.spec.variables:
                raise ValueError(f"Only a column of the formula takes a value per row, not {name}.")
            if (name, id(value)) not in made:
                made[name, id(value)] = own = PerRow(f"{name} {len(made)}\0", _label(name, value))
                given = value if callable(value) else _aligned(dataset, name, value)
                add = functools.partial(_with_column, name, own.key, given)
                sample = sample.map(functools.partial(add, is_piece=not isinstance(sample, Sample)))
            setting[name] = made[name, id(value)]
    return replace(dataset, rows=sample) if made else dataset


def _aligned(dataset: Dataset, name: str, values: pd.Series) -> Cleaned:
    remedy = "A Series is one value for each row; for a grid of values, pass .tolist()."
    dataset.require_in_memory(f"A Series of values for {name}")
    if not (values.index.equals(dataset.index) or dataset.index.isin(values.index).all()):
        raise ValueError(f"The Series for {name} lacks some rows of the data. {remedy}")
    if values.index.equals(dataset.index):
        return cols.clean(values)
    return dataset.column(name, values)


def _with_column(name: str, key: str, given: Any, sample: Sample, is_piece: bool) -> Sample:
    like = sample.columns[name]
    if callable(given):
        function, given = given, _applied(name, given, like)
        if is_piece and not np.array_equal(_applied(name, function, like[:3])[0], given[0][:3]):
            raise ValueError(f"On Dask, the function for {name} must work row by row.")
    values, missing, infinite = given
    if infinite is not None or (missing is not None and (missing & ~pd.isna(like)).any()):
        raise ValueError(f"The new values of {name} are missing or infinite in some rows.")
    if isinstance(like, pd.Categorical):
        if len(unknown := pd.Index(values).dropna().unique().difference(like.categories)):
            raise ValueError(f"{name} has no level {listing(unknown)} in the data of the fit.")
        values = pd.Categorical(np.asarray(values), dtype=like.dtype)
    elif cols.is_number(like, "biuf") and not cols.is_number(values, "biuf"):
        raise ValueError(f"{name} holds numbers, so its new values must be numbers too.")
    return replace(sample, columns=ChainMap({key: values.copy()}, sample.columns))  # type: ignore[arg-type]


def _applied(name: str, function: Callable[[pd.Series], Any], column: Column) -> Cleaned:
    observed = pd.Series(column, name=name, copy=True)
    # Narrow integers would wrap around.
    is_narrow = cols.is_number(column, "iu") and column.itemsize < 8
    values = function(observed.astype(np.int64) if is_narrow else observed)
    if np.shape(values) != observed.shape:
        raise ValueError(f"The function for {name} must give one value for each row.")
    return cols.clean(pd.Series(values))


def _label(name: str, value: Any) -> str:
    """Such as "observed + 1", where a function is as simple as that."""
    if not callable(value):
        return "as given" if value.name in (None, name) else str(value.name)
    probe = pd.Series([-1e6, -7.5, 0.25, 3.0, 40.0, 1e6])
    try:
        with np.errstate(all="ignore"):
            moved, alone = (
                np.asarray(value(x), dtype=float).reshape(len(x)) for x in (probe, probe[3:4])
            )
    except Exception:  # it may be meant for text or dates
        moved = alone = np.full(6, np.nan)
    if np.allclose(moved - probe, alone[0] - 3):
        return f"observed {'-' if alone[0] < 3 else '+'} {abs(alone[0] - 3):g}"
    if np.allclose(moved / probe, alone[0] / 3):
        return f"observed x {alone[0] / 3:g}"
    own = getattr(value, "__name__", "<lambda>")
    return "shifted" if own == "<lambda>" else f"{own}({name})"


def resolved(fixed: Mapping[str, Any], columns: Mapping[str, Column]) -> Mapping[str, Column]:
    """Some `columns`, with those of the `fixed` settings in their place."""
    own = {name: columns[v.key] if isinstance(v, PerRow) else v for name, v in fixed.items()}
    return ChainMap(own, columns)  # type: ignore[arg-type]
