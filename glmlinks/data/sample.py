"""The arrays of a fit, and the one pass over them in blocks of whole units."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from glmlinks.data.label_keys import crossed
from glmlinks.data.reading.borrowing import Loan
from glmlinks.data.reading.columns import Column, Selected, ranked
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.hashing import row_keys
from glmlinks.numerics.levels import Levels, is_nested, run_starts
from glmlinks.numerics.parallel import add, parallel_map, row_slices
from glmlinks.numerics.split import SplitMatrix

#: Blocks are large enough to hide Python's overhead and small enough to stay in the cache.
_BLOCK_ROWS, _BLOCK_CELLS = 32768, 2**19
#: Each block of a sparse design costs a whole Hessian, so those are few.
_SPARSE_ROWS = 2**19
#: A result with under this share of the rows is over-represented in a subsample.
RARE = 0.1
#: A subsample with fewer groups gives no fair start.
FEWEST_GROUPS = 200


class Totals(NamedTuple):
    """Sums over a sample.

    Attributes
    ----------
    rows, nobs, trials
        Rows; rows times frequency weights; and those times trials.
    successes, failures
        Weighted sums for each outcome.
    log_combinations
        The binomial coefficients' share of the log-likelihood.
    """

    rows: int
    nobs: float
    trials: float
    successes: Array
    failures: Array
    log_combinations: float

    @property
    def mean_weight(self) -> float:
        """The mean sampling weight of an individual."""
        return float((self.successes[0] + self.failures[0]) / self.trials)

    @property
    def success_share(self) -> float:
        """The share of successes in the first outcome, kept off 0 and 1."""
        share = self.successes[0] / (self.successes[0] + self.failures[0])
        return float(np.clip(share, 1e-9, 1 - 1e-9))


@dataclass(frozen=True, eq=False)
class RandomRows:
    """For each grouping with random effects: the rows' levels, and their columns with slopes."""

    codes: tuple[Array, ...]
    slopes: tuple[Array, ...]

    def __getitem__(self, rows: slice | Array) -> RandomRows:
        return RandomRows(*(tuple(x[rows] for x in own) for own in (self.codes, self.slopes)))


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in the user's order. A block of a sample is a sample too.

    Whatever goes through `reduce`, `sum` and `map` also works on data held by Dask.

    Attributes
    ----------
    size : int
    designs, offsets, incomplete : tuple
        For each equation: its matrix, its offset or None, and the rows that lack one of its
        variables or None.
    successes, failures : tuple of ndarray
        For each outcome. Both are zero where it is not observed.
    is_binary : bool
        Whether every outcome is observed exactly once in every row.
    frequency, sampling : ndarray or None
        The two kinds of weights.
    columns : mapping
        The variables of the formulas.
    labels : mapping
        Categoricals such as "groups", which makes the group the unit, and "cluster".
    own_columns : tuple of mapping
        Each equation's variables, if they differ because the rows came from long data.
    loans : tuple of Loan
        The arrays among these that are still the user's own. Each pass checks them.
    replicates : ndarray or None
        A survey's replicate weights, in columns.
    absorbed : Levels or None
        The rows' levels of the absorbed factors.
    random : RandomRows or None
    block_rows : int or None
        How long its blocks are, where the designs' width does not tell that.
    """

    size: int
    designs: tuple[Array, ...]
    offsets: tuple[Array | None, ...]
    incomplete: tuple[Array | None, ...]
    successes: tuple[Array, ...] = ()
    failures: tuple[Array, ...] = ()
    is_binary: bool = True
    frequency: Array | None = None
    sampling: Array | None = None
    columns: Mapping[str, Column] = field(default_factory=dict)
    labels: Mapping[str, Column] = field(default_factory=dict)
    own_columns: tuple[Mapping[str, Column], ...] = ()
    loans: tuple[Loan, ...] = ()
    replicates: Array | None = None
    absorbed: Levels | None = None
    random: RandomRows | None = None
    block_rows: int | None = None

    def columns_of(self, equation: int) -> Mapping[str, Column]:
        """The variables as one equation sees them."""
        return self.own_columns[equation] if self.own_columns else self.columns

    def offset(self, equation: int) -> Array:
        """An equation's offset; zeros if it has none."""
        offset = self.offsets[equation]
        return np.zeros(self.size) if offset is None else offset

    def trials(self, outcome: int = 0) -> Array:
        """The trials of one outcome."""
        return self.successes[outcome] + self.failures[outcome]

    @property
    def levels(self) -> Levels:
        """`absorbed`, where there are such."""
        assert self.absorbed is not None
        return self.absorbed

    @property
    def by_cell(self) -> Sample:
        """Rows that hold every combination of absorbed levels: all, unless they are in pieces."""
        return self

    def nested_in(self, name: str, among: str = "labels") -> list[bool]:
        """For each absorbed factor, whether each level has one value of a label, or of a column."""
        values = getattr(self, among)[name]
        return [is_nested(codes, getattr(values, "codes", values)) for codes in self.levels.codes]

    @property
    def has_counts(self) -> bool:
        """Whether rows may have several trials."""
        return len(self.successes) == 1 and not self.is_binary

    @property
    def has_offsets(self) -> bool:
        """Whether any equation has an offset."""
        return any(offset is not None for offset in self.offsets)

    def log_combinations(self) -> Numeric:
        """The log of each row's binomial coefficient."""
        if not self.has_counts:
            return 0.0
        (successes,), (failures,) = self.successes, self.failures
        logs = -np.log1p(successes + failures) - special.betaln(successes + 1, failures + 1)
        return np.where((successes >= 1) & (failures >= 1), logs, 0.0)  # a share has none

    def unit_log_combinations(self) -> Numeric:
        """In a block of whole units, each unit's `log_combinations`."""
        if self.unit_starts is None or not self.has_counts:
            return self.log_combinations()
        return np.add.reduceat(weigh(self.frequency, self.log_combinations()), self.unit_starts)

    @property
    def signs(self) -> list[Array]:
        """For binary outcomes: 1 for a success, -1 for a failure and 0 if not observed."""
        return [s - f for s, f in zip(self.successes, self.failures, strict=True)]

    @property
    def weights(self) -> Array | None:
        """Each row's weight, of both kinds together."""
        if self.frequency is None or self.sampling is None:
            return self.sampling if self.frequency is None else self.frequency
        return self.frequency * self.sampling

    @property
    def individuals(self) -> Array:
        """Each row's weight in an average: its weights times its trials."""
        return weigh(self.weights, self.trials() if self.has_counts else np.ones(self.size))

    @functools.cached_property
    def unit_starts(self) -> Array | None:
        """In a block of whole groups, the first row of each; None if rows are the units."""
        if "groups" not in self.labels:
            return None
        return run_starts(self.labels["groups"].codes)

    @property
    def unit_codes(self) -> Array:
        """The number of each row's unit: its group's, or its own."""
        return self.labels["groups"].codes if "groups" in self.labels else np.arange(self.size)

    @property
    def dependence_label(self) -> str | None:
        """The label of the largest sets of rows that depend on each other, if there are any."""
        return next((name for name in ("cluster", "groups") if name in self.labels), None)

    def per_unit(self, values: Any) -> Any:
        """In a block of whole units, each unit's entry of values that are constant within it."""
        return values if values is None or self.unit_starts is None else values[self.unit_starts]

    @property
    def unit_frequency(self) -> Array | None:
        """How often each unit is repeated. Within a group, a frequency repeats only its row."""
        return self.frequency if self.unit_starts is None else None

    @property
    def unit_weights(self) -> Array | None:
        """The weight of each unit's log-likelihood."""
        return self.weights if self.unit_starts is None else self.per_unit(self.sampling)

    @functools.cached_property
    def memo(self) -> dict[str, Any]:
        """Where a family keeps what it has worked out about these rows."""
        return {}

    @property
    def for_products(self) -> Sample:
        """The same rows, in blocks that suit a pass which only multiplies the designs."""
        return self._in_long_blocks or self  # caching `self` would keep the rows from being freed

    @functools.cached_property
    def _in_long_blocks(self) -> Sample | None:
        first = self.designs[0]
        is_split = isinstance(first, SplitMatrix) and all(x is first for x in self.designs)
        if is_split and "groups" not in self.labels:
            return replace(self, block_rows=_SPARSE_ROWS)
        return None

    @functools.cached_property
    def totals(self) -> Totals:
        """Counts and weighted sums."""
        return Totals(*self.sum(_totals))

    def take(self, rows: slice | Array) -> Sample:
        """Some of the rows, by a slice or by their positions."""
        self._require_unchanged()
        return self._cut(rows)

    def subset(self, rows: Array) -> Sample:
        """`take`, without the groups and clusters that have no row left."""
        part = self.take(rows)
        labels = {name: values.remove_unused_categories() for name, values in part.labels.items()}
        return replace(part, labels=labels)

    def hiding(self, rows: Array) -> Sample:
        """The same rows, with no outcome observed in those of a mask."""
        if not rows.any():
            return self
        won, lost = (tuple(x * ~rows for x in both) for both in (self.successes, self.failures))
        return replace(self, successes=won, failures=lost, is_binary=False)

    def _require_unchanged(self) -> None:
        for loan in self.loans:
            loan.require_unchanged()

    def _cut(self, rows: slice | Array) -> Sample:
        cut: dict[int, Any] = {}  # equations that share a matrix go on sharing it

        def of(values: Any) -> Any:
            if id(values) not in cut:
                cut[id(values)] = None if values is None else values[rows]
            return cut[id(values)]

        return Sample(
            len(range(self.size)[rows] if isinstance(rows, slice) else rows),
            tuple(map(of, self.designs)),
            tuple(map(of, self.offsets)),
            tuple(map(of, self.incomplete)),
            tuple(map(of, self.successes)),
            tuple(map(of, self.failures)),
            self.is_binary,
            of(self.frequency),
            of(self.sampling),
            Selected(self.columns, rows),
            Selected(self.labels, rows),
            tuple(Selected(columns, rows) for columns in self.own_columns),
            replicates=of(self.replicates),
            absorbed=of(self.absorbed),
            random=of(self.random),
            block_rows=self.block_rows,
        )

    def equation(self, equation: int) -> Sample:
        """One outcome's equation on its own, with rows as the units."""
        return Sample(
            self.size,
            (self.designs[equation],),
            (self.offsets[equation],),
            (None,),
            (self.successes[equation],),
            (self.failures[equation],),
            self.is_binary,
            self.frequency,
            self.sampling,
            loans=self.loans,
        )

    def map(self, function: Callable[[Sample], Sample]) -> Sample:
        """Transform the sample by a function that works on any set of its rows."""
        return function(self)

    def each(self, function: Callable[[Sample], Any], units: bool = False) -> Iterator[Any]:
        """`function` of each block, in order. With `units`, blocks hold whole groups."""
        self._require_unchanged()
        if units and "groups" in self.labels:
            if self._only_block is not None:
                return parallel_map(function, [self._only_block])
            return parallel_map(lambda rows: function(self._cut(rows)), self._group_rows)
        return parallel_map(function, self._blocks or [self])

    def unit_blocks(self, size: int) -> Iterator[Sample]:
        """Blocks of whole units, of about `size` rows, one after another."""
        self._require_unchanged()
        rows = self._whole_groups(size) if "groups" in self.labels else row_slices(self.size, size)
        return map(self._cut, rows)

    def reduce(self, function: Callable[[Sample], Any], combine: Any, units: bool = False) -> Any:
        """Combine `function` of each block, in an order that no number of threads changes."""
        return functools.reduce(combine, self.each(function, units))

    def sum(self, function: Callable[[Sample], Any], units: bool = False) -> Any:
        """Add up `function` of each block."""
        return self.reduce(function, add, units)

    def collect(self, function: Callable[[Sample], Array], units: bool = False) -> Array:
        """Stack `function` of each block: by row, or with `units` in the order of the groups."""
        return np.concatenate(list(self.each(function, units)))

    def sum_by(self, label: str, function: Callable[[Sample, Any], Array]) -> Array:
        """A row of sums for each level of a label.

        ``function(block, members)`` gives those of the levels in a block, in order. `members` is
        the sparse matrix that adds up the block's units within those levels.
        """

        def partial(block: Sample) -> tuple[Array, Array]:
            codes = block.per_unit(block.labels[label].codes)
            compact, present = ranked(codes)
            entries = (np.ones(len(codes)), compact, np.arange(len(codes) + 1))
            return present, function(block, sparse.csc_array(entries, (len(present), len(codes))))

        sums = None
        for present, rows in self.each(partial, units=True):
            if sums is None:
                sums = np.zeros((len(self.labels[label].categories), rows.shape[1]))
            sums[present] += rows
        return np.asarray(sums)

    def reduce_sums_by(
        self, label: str, function: Callable[[Sample, Any], Array], finish: Callable[[Array], Any]
    ) -> Any:
        """`finish` of `sum_by`, run where the sums are."""
        return finish(self.sum_by(label, function))

    def split(self, label: str) -> dict[Any, Sample]:
        """The rows of each level of a label."""
        self._require_unchanged()
        values = self.labels[label]
        rows = pd.Series(values.codes).groupby(values.codes).indices
        return {values.categories[code]: self._cut(rows[code]) for code in rows if code >= 0}

    @property
    def _block_size(self) -> int:
        if self.block_rows is not None:
            return self.block_rows
        width = max([1, *(matrix.shape[1] for matrix in self.designs)])
        return min(_BLOCK_ROWS, max(_BLOCK_CELLS // width, 2048))

    @functools.cached_property
    def _blocks(self) -> list[Sample]:
        slices = row_slices(self.size, self._block_size)
        return [self._cut(rows) for rows in slices] if len(slices) > 1 else []

    @functools.cached_property
    def _group_rows(self) -> list[slice | Array]:
        return self._whole_groups(self._block_size // 2)

    @functools.cached_property
    def _only_block(self) -> Sample | None:
        return self._cut(self._group_rows[0]) if len(self._group_rows) == 1 else None

    def _whole_groups(self, size: int) -> list[slice | Array]:
        codes = self.labels["groups"].codes
        order = np.argsort(codes, kind="stable")
        ordered = codes[order]
        marks = [rows.start for rows in row_slices(self.size, size)]
        edges = [*np.unique(np.searchsorted(ordered, ordered[marks])).tolist(), self.size]
        slices = [slice(*ends) for ends in itertools.pairwise(edges)]
        return [*slices] if (ordered == codes).all() else [order[rows] for rows in slices]

    def unit_keys(self, keys: Array) -> Array:
        """A key for each unit, from those of its rows in any order."""
        if "groups" not in self.labels:
            return keys
        sums = np.zeros(len(self.labels["groups"].categories), dtype=np.uint64)
        np.add.at(sums, self.labels["groups"].codes, keys)
        return sums

    @functools.cached_property
    def kinds(self) -> tuple[Array, Array] | None:
        """One unit of each kind, and the kind of every unit; None if few units repeat."""
        has_subgroups = self.random is not None and len(self.random.codes) > 1
        if has_subgroups or any(isinstance(matrix, SplitMatrix) for matrix in self.designs):
            return None
        # A column with a new value in nearly each of 100 rows shows at once that few repeat.
        glimpses = (matrix[:: self.size // 100 + 1] for matrix in self.designs)
        if any(len(np.unique(column)) > 90 for rows in glimpses for column in rows.T):
            return None
        parts = [*self.designs, *self.offsets, *self.successes, *self.failures]
        if "groups" in self.labels:
            parts.append(self.frequency)
        parts += [x for x in self.random.slopes if x.size] if self.random else []
        keys = self.unit_keys(row_keys([part for part in parts if part is not None]))
        _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
        return (first, kinds) if len(first) < 0.9 * len(keys) else None

    @property
    def collapsed(self) -> Sample:
        """The same likelihood from one unit of each kind, weighted, in the order of `kinds`."""
        return self if self.kinds is None else self._one_of_each_kind

    @functools.cached_property
    def _one_of_each_kind(self) -> Sample:
        assert self.kinds is not None
        first, kinds = self.kinds
        if "groups" not in self.labels:
            totals = np.bincount(kinds, self.weights).astype(float)
            return replace(self.take(first), frequency=None, sampling=totals)
        codes, weights = self.labels["groups"].codes, np.zeros(len(kinds))
        weights[codes] = 1.0 if self.sampling is None else self.sampling
        rows = np.flatnonzero(first[kinds[codes]] == codes)
        groups = pd.Categorical.from_codes(kinds[codes[rows]], range(len(first)))
        totals = np.bincount(kinds, weights)[groups.codes]
        return replace(self.take(rows), sampling=totals, labels={"groups": groups})

    @functools.cached_property
    def thinned(self) -> Sample | None:
        """A weighted subsample from across the whole sample, or None if that would save little."""
        wanted = subsample_size(self.size, max(matrix.shape[1] for matrix in self.designs))
        groups = len(self.labels["groups"].categories) if "groups" in self.labels else self.size
        if self.size < 4 * wanted or groups * wanted < FEWEST_GROUPS * self.size:
            return None
        part = self.thin(wanted)
        vars(part)["thinned"] = None  # it is not to be thinned again
        return part

    def thin(self, wanted: int) -> Sample:
        """About so many rows, weighted to stand for all."""
        won = self.successes[0] > 0
        if "groups" in self.labels:
            count = len(self.labels["groups"].categories)
            chosen = np.zeros(count, dtype=bool)
            chosen[_spread(count, count * wanted // self.size)] = True
            strata = [(np.flatnonzero(chosen[self.labels["groups"].codes]), self.size)]
        elif RARE < np.count_nonzero(won) / self.size < 1 - RARE:
            strata = [(_spread(self.size, wanted), self.size)]
        else:
            # The rarer result carries most of the information, so it gets half of the rows.
            sides = [rows for rows in (np.flatnonzero(won), np.flatnonzero(~won)) if len(rows)]
            strata = [(rows[_spread(len(rows), wanted // 2)], len(rows)) for rows in sides]
        part = self.take(np.concatenate([rows for rows, _ in strata]))
        counts = np.array([len(rows) for rows, _ in strata])
        inflation = np.repeat([size for _, size in strata], counts) / np.repeat(counts, counts)
        return replace(part, sampling=weigh(part.sampling, inflation))


def subsample_size(rows: int, width: int) -> int:
    """How many rows give a fair start for a fit to all."""
    return max(rows // 40, 60 * width, 2500)


def weigh(weights: Array | None, values: Numeric) -> Numeric:
    """Multiply by weights, if there are any."""
    return values if weights is None else weights * values


def clustered_by(names: Sequence[str], sample: Sample) -> Sample:
    """The sample whose labels "cluster" are the combinations of those of `names` that it has."""
    cells = crossed([sample.labels[name] for name in names if name in sample.labels])
    return replace(sample, labels={**sample.labels, "cluster": cells})


def _spread(size: int, count: int) -> Array:
    """One position from each of `count` equal stretches, jittered against periodic data."""
    count = min(count, size)
    edges = np.arange(count + 1) * size // max(count, 1)
    jitter = np.random.default_rng(0).random(count)
    return edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)


def _totals(block: Sample) -> Totals:
    nobs = block.size if block.frequency is None else block.frequency.sum()
    trials = nobs
    combinations = 0.0
    weights = block.weights
    if block.has_counts:
        trials = weigh(block.frequency, block.trials()).sum()
        combinations = weigh(weights, block.log_combinations()).sum()
    successes = np.array([weigh(weights, counts).sum() for counts in block.successes])
    failures = np.array([weigh(weights, counts).sum() for counts in block.failures])
    return Totals(block.size, nobs, trials, successes, failures, combinations)


def require_constant_in_groups(sample: Sample, values: Any, message: str) -> None:
    """Refuse row-wise values that change within a group."""

    def changes(block: Sample) -> int:
        return np.sum((np.diff(values(block)) != 0) & (np.diff(block.labels["groups"].codes) == 0))

    if sample.sum(changes, units=True):
        raise ValueError(message)


def require_one_weight_per_group(sample: Sample) -> None:
    """Refuse sampling weights that change within a group."""
    if not isinstance(sample, Sample) or sample.sampling is not None:
        message = (
            "sampling_weights must be constant within each group, since the group is the unit."
        )
        require_constant_in_groups(sample, lambda b: weigh(b.sampling, np.ones(b.size)), message)
