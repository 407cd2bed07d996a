"""A Dask DataFrame as a table, and the dataset that is learned from it."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from glmlinks.data.dataset import Dataset
from glmlinks.data.label_keys import level_keys, paired
from glmlinks.data.partitions import Partitioned, follow, refusal, task
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.moments import Reference
from glmlinks.data.reading.table import Table
from glmlinks.data.sample import Sample

_KEY = "key of the group"


class PartitionedDataset(Dataset):
    """A dataset whose rows are read again from the partitions whenever they are needed."""

    table: Any
    records: Any
    rows: Any

    @functools.cached_property
    def unit_index(self) -> pd.Index:
        """See `Dataset.unit_index`."""
        if (name := self.spec.option_columns.get("groups")) is None:
            return self.index
        groups = self.records.labelled_only(["groups"]).options["groups"]
        return pd.Index(cols.labels(name, groups).categories.tolist(), name=name or None)

    def labelled(self, **labels: Any) -> Any:
        """See `Dataset.labelled`."""
        for option, name in labels.items():
            self.table.require_column(option, name)
        piece = self._piece()

        def read(table: Table) -> Sample | None:
            dataset = piece(table)
            return dataset.labelled(**labels) if dataset else None

        return self.table.pieces(labels.values(), read)

    def clustered_records(self, cluster: Any) -> Any:
        """See `Dataset.clustered_records`."""
        piece, to_records = self._piece(), self.records.steps

        def read(table: Table) -> Any:
            dataset = piece(table)
            return dataset.clustered_records(cluster) if dataset else follow(to_records, table)

        return self.table.pieces([cluster], read)

    def per_row(self, function: Callable[[Dataset], Any], names: Sequence[str]) -> Any:
        """A lazy Series or DataFrame."""
        piece = self._piece()

        def compute(frame: pd.DataFrame) -> Any:
            dataset = piece(Table(frame))
            return None if dataset is None else function(dataset)

        return lazy_per_row(self.table.frame, compute, names)

    def column(self, option: str, value: Any) -> Any:
        """Refuse."""
        raise refusal(option)

    def _piece(self) -> Callable[[Table], Dataset | None]:
        """From a partition to its own dataset."""
        spec = self.spec
        to_records = self.records.steps
        to_sample = self.rows.steps
        # The sample's steps go on from those of the records, unless labels were added later.
        goes_on = to_sample[: len(to_records)] == to_records
        further = to_sample[len(to_records) :]

        def piece(table: Table) -> Dataset | None:
            records = follow(to_records, table)
            if not records.size:
                return None
            sample = follow(further, records) if goes_on else follow(to_sample, table)
            return Dataset(spec, Counter(), sample, records, table)

        return piece


class PartitionedTable:
    """A Dask DataFrame as a table. Row-wise options must be names of its columns."""

    dataset_class = PartitionedDataset

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self._header = Table(frame._meta)  # noqa: SLF001
        self.names = self._header.names
        self.column_names = self._header.column_names
        self._used: set[str] = set()
        self._reference = Reference()

    def __contains__(self, name: str) -> bool:
        return name in self._header

    def require_column(self, option: str, value: Any) -> None:
        """Refuse a row-wise value that is not a column's name."""
        if not isinstance(value, str):
            raise ValueError(f"With a Dask DataFrame, {option} must be the name of a column.")
        self._header.column(value)

    def rowwise(self, option: str, value: Any) -> None:
        """Refuse a vector of the caller's, which cannot be matched to the partitions."""
        self.require_column(option, value)

    def read(
        self, reader: Callable[[Table], Any], variables: Sequence[str], options: dict[str, Any]
    ) -> Partitioned:
        """The records, of which only the named columns are ever loaded."""
        for option, value in options.items():
            self.require_column(option, value)
        return self.pieces([*variables, *options.values()], reader)

    def pieces(self, names: Any, reader: Callable[[Table], Any]) -> Partitioned:
        """`reader` of each partition, with these columns and all that were read before."""
        self._used.update(name.strip() for name in names)
        return Partitioned(self._only(self._used).to_delayed(), (reader,), self._reference)

    def keep_together(self, names: Sequence[Any]) -> None:
        """Shuffle the rows, unless each group that these columns make lies in one partition."""
        for name in names:
            self.require_column("groups", name)
        names = [name.strip() for name in names]

        def keys(part: pd.DataFrame) -> pd.Series:
            """Those of the labels, which may have another dtype in each partition."""
            total, known = np.zeros(len(part), np.uint64), np.ones(len(part), bool)
            for values, missing, _ in map(Table(part).column, names):
                labels = cols.categorical(values)
                own = np.append(level_keys(labels), np.uint64(0))[labels.codes]
                total = paired(total, own)
                known &= True if missing is None else ~missing
            # A row without a label belongs to no group, and may lie anywhere.
            return pd.Series(np.where(known, total >> np.uint64(12), np.nan), part.index)

        found = self._only(names).map_partitions(keys, meta=(None, float))
        parts = dask.compute(*map(task(_distinct), found.to_delayed()))
        if pd.concat(parts).duplicated().any():
            self.frame = self.frame.assign(**{_KEY: found}).shuffle(_KEY).drop(columns=_KEY)

    def _only(self, names: Collection[str]) -> Any:
        columns = [label for label in self.frame.columns if str(label).strip() in names]
        return self.frame if len(columns) == len(self.frame.columns) else self.frame[columns]


def lazy_per_row(data: Any, function: Callable[[pd.DataFrame], Any], names: Sequence[str]) -> Any:
    """`function` of each partition, as a lazy Series or DataFrame with the columns `names`.

    It may give None for a partition of which no row is left.
    """

    def compute(frame: pd.DataFrame) -> Any:
        result = function(frame) if len(frame) else None
        return _empty(frame, names) if result is None else result

    return dd.map_partitions(compute, data, meta=_empty(data._meta, names))  # noqa: SLF001


def _distinct(keys: pd.Series) -> pd.Series:
    return keys.dropna().drop_duplicates()


def _empty(frame: pd.DataFrame, names: Sequence[str]) -> Any:
    empty = pd.DataFrame(index=frame.index[:0], columns=names, dtype=float)
    return empty.iloc[:, 0] if len(names) == 1 else empty
