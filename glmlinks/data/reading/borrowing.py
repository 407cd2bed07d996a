"""Arrays that the user may change later: small ones are copied, and large ones are watched."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from glmlinks.data.messages import listing
from glmlinks.data.reading.columns import Column, ColumnView, is_long, is_number
from glmlinks.data.reading.records import Records
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import row_sum
from glmlinks.numerics.parallel import current_computation, parallel_map, row_slices

#: Data of up to so many values are copied.
MOST_COPIED = 2**17
_BLOCK_ROWS, _BLOCK_CELLS = 2**16, 2**19


class Loan:
    """A large array of the user's, with checksums that show whether it has changed since."""

    def __init__(self, name: str, array: Array, sums: Sequence[Array] | None = None) -> None:
        self._name = name
        self._array = array
        self.is_vector = array.ndim == 1
        self._sums = np.array(self._current_sums() if sums is None else sums)
        self._checked_in = current_computation()

    def require_unchanged(self) -> None:
        """Refuse to go on with other values than the model was built from."""
        computation = current_computation()
        if self._checked_in is computation:
            return
        # BLAS need not add up in the same order each time.
        slack = 1e-12 * np.abs(self._sums).max(axis=0)
        changed = ~(np.abs(self._current_sums() - self._sums) <= slack).all(axis=0)
        if changed.any():
            where = f" in column {listing(np.flatnonzero(changed))}" if len(changed) > 1 else ""
            raise ValueError(
                f"The values of {self._name} have changed{where} since the model was built. Data "
                "this large are not copied: build the model again, or give it a .copy() of them."
            )
        self._checked_in = computation

    def _current_sums(self) -> list[Array]:
        matrix = self._array.reshape(len(self._array), -1)
        return list(parallel_map(lambda rows: checksums(matrix[rows])[0], blocks_of(matrix)))


def blocks_of(matrix: Array) -> list[slice]:
    """The rows that each set of `checksums` is of."""
    return row_slices(len(matrix), min(_BLOCK_ROWS, _BLOCK_CELLS // max(matrix.shape[1], 1)))


def checksums(block: Array) -> tuple[Array, bool]:
    """A sum for each column that changes with any value or swap; and whether all are finite."""
    weights = _weights()[: len(block)]
    sums = row_sum(weights, block.astype(float, copy=False))
    if np.isfinite(sums).all():
        return sums, True
    return row_sum(weights, np.nan_to_num(block, nan=np.e, posinf=np.pi, neginf=-np.pi)), False


@functools.cache
def _weights() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, _BLOCK_ROWS)


class Watched(ColumnView):
    """Columns, each of which is checked against its loan when it is asked for."""

    def __init__(self, columns: Mapping[str, Column], loans: Mapping[str, Loan]) -> None:
        self._columns, self.loans = columns, loans

    def __getitem__(self, name: str) -> Column:
        if name in self.loans:
            self.loans[name].require_unchanged()
        return self._columns[name]


def secured(records: Records, views: Mapping[str, Loan]) -> Records:
    """Records with copies of their small columns, and with loans for the large ones.

    `views` are the columns that are part of a matrix, with its loan.
    """
    if records.positions is not None:  # leaving rows out has copied the others
        return records
    is_small = records.size * len(records.columns) <= MOST_COPIED

    def secure(columns: Mapping[str, Column], loans: dict[str, Loan]) -> Mapping[str, Column]:
        own = dict(columns)
        for name in own.keys() - loans.keys():
            # Checksums are floats, so they serve neither text nor long integers.
            if is_small or not is_number(own[name], "biuf") or is_long(own[name]):
                own[name] = own[name].copy()
            else:
                loans[name] = Loan(repr(name), own[name])
        return Watched(own, loans) if loans else own

    columns = secure(records.columns, dict(views))
    return replace(records, columns=columns, options=secure(records.options, {}))


def loans_of(columns: Mapping[str, Column], names: Iterable[str]) -> list[Loan]:
    """The loans behind those of the named columns that are still the user's."""
    loans = columns.loans if isinstance(columns, Watched) else {}
    return [loans[name] for name in names if name in loans]


def with_column(columns: Mapping[str, Column], name: str, own: Column) -> Mapping[str, Column]:
    """The columns and one of our own, with the others watched as before."""
    joined = {**columns, name: own}
    if not isinstance(columns, Watched):
        return joined
    return Watched(joined, {key: loan for key, loan in columns.loans.items() if key != name})
