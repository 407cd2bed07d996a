"""Settings with a value for each row: a Series, or a function of what was observed."""

import functools
import re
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
from glmlinks.numerics import Array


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
                key = f"{name} {len(made)}\0"
                sample = sample.map(_adder(dataset, name, key, value))
                label = _label(sample, name, key, value)
                count = sum(
                    k[0] == name
                    and re.fullmatch(rf"{re.escape(label)}( \d+)?", own.label) is not None
                    for k, own in made.items()
                )
                made[name, id(value)] = PerRow(key, f"{label} {count + 1}" if count else label)
            setting[name] = made[name, id(value)]
    return replace(dataset, rows=sample) if made else dataset


def _adder(dataset: Dataset, name: str, key: str, value: Any) -> Callable[[Sample], Sample]:
    if not callable(value):
        dataset.require_in_memory(f"A Series of values for {name}")
    elif isinstance(dataset.sample, Sample):
        value = _applied(name, value, dataset.sample.columns[name], dataset.index)
    given = value if callable(value) else _aligned(dataset, name, value)
    return functools.partial(_with_column, name, key, given)


def _aligned(dataset: Dataset, name: str, values: pd.Series) -> Cleaned:
    if values.index.equals(dataset.index):
        return cols.clean(values)
    if not dataset.index.isin(values.index).all():
        raise ValueError(
            f"The Series for {name} lacks some rows of the data. A Series is one value for each "
            "row; for a grid of values, pass .tolist()."
        )
    return dataset.column(name, values)


def _in_a_partition(name: str, function: Callable[[pd.Series], Any], column: Column) -> Cleaned:
    """The values must stay the same beside other rows, and under other labels."""
    size, own = len(column), pd.Series(column)
    others = (
        own.astype(float) + np.ptp(column * 1.0) + 1 if cols.is_number(column, "iuf") else own[:1]
    )
    more = pd.concat([own, others, others]).array
    found = _applied(name, function, column, pd.RangeIndex(size))
    again = _applied(name, function, more, pd.RangeIndex(-len(more), 0))[:size]
    if len(found) != size or not found.astype(object).equals(
        again.set_axis(found.index).astype(object)
    ):
        raise ValueError(f"On Dask, the function for {name} must use each row's own value alone.")
    return cols.clean(found)


def _with_column(name: str, key: str, given: Any, sample: Sample) -> Sample:
    like = sample.columns[name]
    if callable(given):
        given = _in_a_partition(name, given, like)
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


def _applied(
    name: str, function: Callable[[pd.Series], Any], column: Column, index: pd.Index
) -> pd.Series:
    observed = pd.Series(column, index, name=name, copy=True)
    # Narrow integers would wrap around.
    values = function(observed.astype(np.int64) if observed.dtype.kind in "iu" else observed)
    if not (isinstance(values, pd.Series) or np.shape(values) == observed.shape):
        raise ValueError(f"The function for {name} must give one value for each row.")
    return values if isinstance(values, pd.Series) else pd.Series(values, index)


def _label(sample: Sample, name: str, key: str, value: Any) -> str:
    """Such as "observed + 1", where a function is as simple as that."""
    if not callable(value):
        return "as given" if value.name in (None, name) else str(value.name)

    def ends(block: Sample) -> Array:
        old, new = block.columns[name], block.columns[key]
        if not cols.is_number(old, "iuf"):
            return np.full((2, 2), np.nan)
        changes = np.array([new - old * 1.0, new / old])
        return np.array([np.fmax.reduce(changes, axis=1), np.fmax.reduce(-changes, axis=1)])

    most, least = sample.reduce(ends, np.fmax) * [[1], [-1]]
    (step, factor), is_constant = most, np.isclose(most, least, 1e-6, 0)
    if is_constant[0]:
        return f"observed {'-' if step < 0 else '+'} {abs(step):.4g}"
    if is_constant[1]:
        return f"observed x {factor:.4g}"
    own = getattr(value, "__name__", "<lambda>")
    return "shifted" if own == "<lambda>" else f"{own}({name})"


def resolved(fixed: Mapping[str, Any], columns: Mapping[str, Column]) -> Mapping[str, Column]:
    """Some `columns`, with those of the `fixed` settings in their place."""
    own = {name: columns[v.key] if isinstance(v, PerRow) else v for name, v in fixed.items()}
    return ChainMap(own, columns)  # type: ignore[arg-type]
