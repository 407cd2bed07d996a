"""Tables and columns of other libraries as pandas objects, with nothing lost on the way."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy import pyarrow


def to_frame(data: Any) -> pd.DataFrame:
    """A pandas, polars or Arrow table, a dict of columns or a record array as a DataFrame."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    if isinstance(data, pd.Series):
        return data.to_frame().T.infer_objects()
    if hasattr(data, "map_partitions"):
        raise ValueError(
            "A Dask DataFrame can be fitted and passed to predict. Here, call .compute() first."
        )
    if _library(data) == "polars" and hasattr(data, "get_columns"):
        return pd.DataFrame({column.name: to_column(column) for column in data.get_columns()})
    if _library(data) == "pyarrow":
        return _from_arrow(data)
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if isinstance(data, Mapping):
        one_row = all(np.ndim(value) == 0 for value in data.values())
        columns = {
            name: value if isinstance(value, pd.Series) else to_column(value)
            for name, value in data.items()
        }
        return pd.DataFrame(columns, index=[0] if one_row else None)
    if getattr(getattr(data, "dtype", None), "names", None):
        return pd.DataFrame(data)
    raise ValueError(f"The data must be a DataFrame or a dict, not {type(data).__name__}.")


def headers(data: Any) -> list[str]:
    """The column names of any kind of table; none for an array."""
    if isinstance(data, np.ndarray):
        return list(data.dtype.names or ())
    names = getattr(data, "column_names" if _library(data) == "pyarrow" else "columns", ())
    return [str(name) for name in names]


def to_column(values: Any) -> Any:
    """A column in a form that pandas reads faithfully. Most are in one already."""
    library = _library(values)
    if library == "polars":
        return _from_polars(values)
    if library == "pyarrow":
        return _from_arrow(values).array
    if isinstance(values, list | tuple) and any(value is None for value in values):
        return np.array(values, dtype=object)  # pandas would round integers to floats
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        return _from_arrow(pyarrow.array(values)).array  # a dictionary, with its order
    return values


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _from_arrow(values: Any) -> Any:
    return values.to_pandas(integer_object_nulls=True)


def _from_polars(column: Any) -> Any:
    """Without polars' own conversion, which would need pyarrow."""
    kind = type(column.dtype).__name__
    if kind == "Enum":
        return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list(), ordered=True)
    if kind in ("Int128", "UInt128"):
        return np.array(column.to_list(), dtype=object)
    if column.dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(zone).array
    return column.to_numpy()
