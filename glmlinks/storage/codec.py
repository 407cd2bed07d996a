"""Saved results, as plain values with a format version.

A pickle of ours names one function, ``glmlinks.restore``, and holds only built-in types. Classes
and fields appear under the names of `storage.names`, so they can move and be renamed.
"""

import copy
import importlib
import types
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from glmlinks.data.dataset import Dataset
from glmlinks.data.formula.expressions import values_of
from glmlinks.data.formula.witness import Witness
from glmlinks.data.observation import Observation
from glmlinks.data.reading.records import Records
from glmlinks.data.reading.table import Table
from glmlinks.data.reading.times import plain_zone, zone_of
from glmlinks.data.specification import Specification
from glmlinks.numerics.random_variables import RandomVariable
from glmlinks.storage import pickles
from glmlinks.storage.names import ADDED, FORMAT, LINKS, RECORDS

_STORABLE: dict[str, type[Storable]] = {}


class Storable:
    """Pickles as the plain form of `stored_state`, which `from_state` reads.

    A subclass gives its stable name as ``class Name(Storable, stored_as="name")``.
    """

    def __init_subclass__(cls, stored_as: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        if stored_as:
            _STORABLE[stored_as] = cls

    def stored_state(self) -> dict[str, Any]:
        """What is stored, under keys that are part of the file format."""
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Any:
        """The inverse of `stored_state`."""
        return cls(**state)

    def __reduce__(self) -> Any:
        return restore, (FORMAT, _Writer().write(self))

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: Any) -> Any:
        return self.from_state({name: _copied(v, memo) for name, v in self.stored_state().items()})


def restore(version: int, plain: Any) -> Any:
    """Rebuild a pickled model, results or posterior. Pickles call this; users need not."""
    if version > FORMAT:
        raise ValueError(f"This file has format {version}. Upgrade glmlinks to open it.")
    return _Reader().read(plain)


restore.__module__ = "glmlinks"


def _copied(value: Any, memo: Any) -> Any:
    return value if isinstance(value, Dataset) else copy.deepcopy(value, memo)


class _Writer:
    """Turns objects into lists, dicts, tagged tuples, text, numbers and bytes."""

    def __init__(self) -> None:
        self._written: dict[int, tuple[Any, Any]] = {}

    def write(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, Observation):
            return value.name
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in self._written:  # what is shared stays shared
            self._written[id(value)] = value, self._convert(value)
        return self._written[id(value)][1]

    def _convert(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.write(item) for item in value]
        if isinstance(value, dict):
            return {key: self.write(item) for key, item in value.items()}
        if isinstance(value, np.ndarray) and value.dtype != object:
            return "array", value.dtype.str, value.shape, value.tobytes()
        tag, *parts = _taken_apart(value)
        return tag, *(part if isinstance(part, bytes) else self.write(part) for part in parts)


def _taken_apart(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    for name, (record, fields) in RECORDS.items():
        if kind is record:
            return "record", name, {key: getattr(value, field) for key, field in fields.items()}
    for name, (link, attributes) in LINKS.items():
        if kind is link:
            return "link", name, [getattr(value, attribute) for attribute in attributes]
    match value:
        case Storable():
            return (
                "object",
                next((n for n, c in _STORABLE.items() if c is kind), kind),
                value.stored_state(),
            )
        case Witness():
            return "witness", value.typical
        case Dataset():
            for expression in value.spec.expressions:
                expression.require_unchanged()
            return "dataset", value.spec, value.dropped, _rows_of(value)
        case np.ndarray():
            return "objects", value.ravel().tolist(), value.shape
        case tuple():
            return "tuple", list(value)
        case types.ModuleType():
            return "module", value.__name__
        case pd.Categorical():
            return "categorical", value.codes, value.categories, bool(value.ordered)
        case pd.MultiIndex():
            return "multi-index", [value.get_level_values(i) for i in range(value.nlevels)]
        case pd.RangeIndex():
            return "range", value.start, value.stop, value.step, value.name
        case pd.DatetimeIndex(tz=zone) if zone is not None:
            return "zoned index", value.tz_convert(None), plain_zone(zone)
        case pd.Index():
            is_plain = isinstance(value.dtype, np.dtype) and value.dtype != object
            return (
                "index",
                value.to_numpy() if is_plain else value.tolist(),
                value.name,
                str(value.dtype),
            )
        case pd.api.extensions.ExtensionArray():
            return "extension", pd.Index(value)
        case pd.Timestamp():
            return "timestamp", value.isoformat(), plain_zone(value.tz)
        case pd.Timedelta():
            return "timedelta", np.array([value.to_timedelta64()])
        case pd.Series():
            return "series", pd.Index(value.array), value.index, value.name
        case RandomVariable():
            return "random variable", value.recipe
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
    name = str(getattr(getattr(value, "dist", None), "name", ""))
    if hasattr(stats, name) and type(getattr(stats, name)) is type(value.dist):
        return "distribution", name, value.args, value.kwds
    return "pickle", pickles.importable(value)


def _rows_of(dataset: Dataset) -> dict[str, Any] | None:
    if dataset.rows is None or dataset.records is None:
        return None
    records = dataset.records.whole("Saving with the rows; pass remove_data=True. That")
    return {
        "index": dataset.index,
        "columns": dict(records.columns),
        "options": dict(records.options),
        "gaps": dict(records.gaps),
        # What is not a function of its own row may not come out the same a second time.
        "values": {
            code: values_of(value)
            for (code, is_rowwise), value in records.evaluated.items()
            if not is_rowwise
        },
    }


class _Reader:
    def __init__(self) -> None:
        self._read: dict[int, Any] = {}

    def read(self, plain: Any) -> Any:
        if isinstance(plain, list):
            return [self.read(item) for item in plain]
        if isinstance(plain, dict):
            return {key: self.read(item) for key, item in plain.items()}
        if not isinstance(plain, tuple):
            return plain
        if id(plain) not in self._read:
            tag, *parts = plain
            self._read[id(plain)] = _BUILDERS[tag](
                *(parts if tag == "array" else map(self.read, parts))
            )
        return self._read[id(plain)]


def _record(name: str, stored: dict[str, Any]) -> Any:
    if name in ("estimate", "settings"):
        return stored  # `fits` reads these
    kind, fields = RECORDS[name]
    if kind is Specification:
        stored = stored | {"observed": Observation.named(stored["observed"])}
    return kind(**{fields[key]: value for key, value in (ADDED.get(name, {}) | stored).items()})


def _dataset(spec: Specification, dropped: dict[str, int], rows: dict[str, Any] | None) -> Dataset:
    if rows is None:
        return Dataset(spec, Counter(dropped))
    records = Records(
        len(rows["index"]),
        rows["columns"],
        rows["options"],
        rows["gaps"],
        index=rows["index"],
        evaluated={(code, False): values for code, values in rows.get("values", {}).items()},
    )
    return Dataset(
        spec,
        Counter(dropped),
        spec.sample(records),
        records,
        Table(pd.DataFrame(index=rows["index"])),
    )


def _index(values: Any, name: Any, dtype: str) -> pd.Index:
    if len(values) and dtype.startswith("datetime64") and "," in dtype:
        # Format 1 names the zone as it printed, which pandas cannot always read.
        unit = dtype.removeprefix("datetime64[").partition(",")[0]
        index = pd.DatetimeIndex(values, name=name).as_unit(unit)
        return index.tz_convert(zone_of(plain_zone(index.tz)))
    return pd.Index(values, name=name, dtype=dtype, tupleize_cols=False)


def _timestamp(text: str, zone: Any) -> pd.Timestamp:
    return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone_of(zone))


_BUILDERS: dict[str, Any] = {
    "array": lambda dtype, shape, content: np.frombuffer(content, dtype).reshape(shape).copy(),
    "objects": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
    "record": _record,
    "link": lambda name, arguments: LINKS[name][0](*arguments),
    "object": lambda kind, state: (_STORABLE[kind] if isinstance(kind, str) else kind).from_state(
        state
    ),
    "dataset": _dataset,
    "witness": Witness,
    "tuple": tuple,
    "module": importlib.import_module,
    "categorical": pd.Categorical.from_codes,
    "multi-index": pd.MultiIndex.from_arrays,
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "index": _index,
    "zoned index": lambda index, zone: index.tz_localize("UTC").tz_convert(zone_of(zone)),
    "extension": lambda index: index.array,
    "series": lambda values, index, name: pd.Series(values.array, index, name=name),
    "timestamp": _timestamp,
    "timedelta": lambda array: pd.Timedelta(array[0]),
    "random variable": RandomVariable.from_recipe,
    "interval": pd.Interval,
    "distribution": lambda name, arguments, options: getattr(stats, name)(*arguments, **options),
    "pickle": pickles.load_embedded,
}
