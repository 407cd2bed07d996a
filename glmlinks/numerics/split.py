"""A matrix whose columns of mostly zeros, such as the dummies of a large factor, are sparse."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from glmlinks.numerics import Array


@dataclass(frozen=True, eq=False)
class SplitMatrix(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for an array. Products and selections keep it sparse; all else makes it dense.

    Attributes
    ----------
    dense : ndarray
    sparse : csr_array
    is_sparse : ndarray
        For each column, which of the two holds it.
    """

    dense: Array
    sparse: Any
    is_sparse: Array
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return len(self.dense), len(self.is_sparse)

    def __len__(self) -> int:
        return len(self.dense)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        columns = np.flatnonzero(self.is_sparse)[self.sparse.indices]
        whole = sparse.csr_array(
            (self.sparse.data, columns, self.sparse.indptr), self.shape
        ).toarray()
        whole[:, ~self.is_sparse] = self.dense
        return whole

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and inputs[0] is self:
            right = np.asarray(inputs[1])
            return self.dense @ right[~self.is_sparse] + self.sparse @ right[self.is_sparse]
        if ufunc is np.matmul and sparse.issparse(inputs[0]):
            return self._joined(inputs[0] @ self.dense, (inputs[0] @ self.sparse).toarray())
        if ufunc is np.matmul and np.ndim(inputs[0]) <= 2:
            return self._joined(inputs[0] @ self.dense, inputs[0] @ self.sparse)
        if ufunc is np.absolute:
            return self.entrywise(np.abs)
        arrays = (np.asarray(x) if isinstance(x, SplitMatrix) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getitem__(self, key: Any) -> Any:
        """Some rows; and after a comma, some columns in their order."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        dense, own = self.dense[rows], self.sparse[rows]
        if not isinstance(key, tuple):
            return SplitMatrix(dense, own, self.is_sparse)
        kept = np.zeros(len(self.is_sparse), dtype=bool)
        kept[columns] = True
        part = SplitMatrix(
            dense[:, kept[~self.is_sparse]], own[:, kept[self.is_sparse]], self.is_sparse[kept]
        )
        if isinstance(columns, int | np.integer):
            return np.asarray(part)[:, 0]
        return part if part.is_sparse.any() else part.dense

    @property
    def T(self) -> Array:
        """The transpose, as an array."""
        return np.asarray(self).T

    def with_ones(self) -> SplitMatrix:
        """With a last column of ones."""
        dense = np.column_stack([self.dense, np.ones(len(self))])
        return SplitMatrix(dense, self.sparse, np.append(self.is_sparse, False))

    def scaled(self, rows: Array, columns: Array) -> SplitMatrix:
        """With each row and each column multiplied by a number."""
        own = self.sparse.copy()
        own.data *= np.repeat(rows, np.diff(own.indptr)) * columns[self.is_sparse][own.indices]
        return SplitMatrix(
            self.dense * rows[:, None] * columns[~self.is_sparse], own, self.is_sparse
        )

    def entrywise(self, function: Callable[[Array], Array]) -> SplitMatrix:
        """With a function of each entry, which must leave zeros as they are."""
        own = self.sparse.copy()
        own.data = function(own.data)
        return SplitMatrix(function(self.dense), own, self.is_sparse)

    def condensed(self) -> SplitMatrix:
        """Fewer rows with the same products: the means of those that share their sparse part."""
        probe = np.random.default_rng(0).normal(size=self.sparse.shape[1])
        _, first, kinds = np.unique(self.sparse @ probe, return_index=True, return_inverse=True)
        counts = np.bincount(kinds)
        members = sparse.csc_array(
            (1 / counts[kinds], kinds, np.arange(len(self) + 1)), (len(first), len(self))
        )
        means, roots = members @ self.dense, np.sqrt(counts)[:, None]
        within = np.linalg.qr(self.dense - means[kinds], mode="r")
        empty = sparse.csr_array((len(within), self.sparse.shape[1]))
        own = sparse.vstack([self.sparse[first] * roots, empty], format="csr")
        return SplitMatrix(np.vstack([means * roots, within]), own, self.is_sparse)

    def cross(self, weights: Array) -> Array:
        """``self.T @ diag(weights) @ self``."""
        dense, columns = self.dense * weights[:, None], self._transposed
        at, others = np.flatnonzero(self.is_sparse), np.flatnonzero(~self.is_sparse)
        scaled = self.sparse.copy()
        scaled.data *= np.repeat(weights, np.diff(scaled.indptr))
        own, mixed, total = (
            (columns @ scaled).tocoo(),
            columns @ dense,
            np.zeros((self.shape[1],) * 2),
        )
        total[at[own.row], at[own.col]] = own.data
        total[np.ix_(at, others)], total[np.ix_(others, at)] = mixed, mixed.T
        total[np.ix_(others, others)] = self.dense.T @ dense
        return total

    @functools.cached_property
    def _transposed(self) -> Any:
        return self.sparse.T.tocsr()

    def _joined(self, dense: Array, own: Array) -> Array:
        total = np.empty((*dense.shape[:-1], self.shape[1]))
        total[..., ~self.is_sparse], total[..., self.is_sparse] = dense, own
        return total
