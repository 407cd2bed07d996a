"""A specification together with the rows that it was learned from."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.absorbed import Absorbed, without_variation
from glmlinks.data.cells import stand_ins
from glmlinks.data.conditioning import examine, examine_within_levels
from glmlinks.data.formula.design import Design, design_of_columns
from glmlinks.data.messages import suggestion
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Cleaned
from glmlinks.data.reading.records import Records
from glmlinks.data.reading.table import Table
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification, keep_columns
from glmlinks.numerics import Array
from glmlinks.numerics.hashing import row_keys

#: Calls that make the span of a term depend on the rows.
_LEARNED = re.compile(r"\b(bs|ns|rcs|cr|cc|\w*(mean|median|quantile|percentile))\(")


@dataclass(frozen=True, eq=False)
class Dataset:
    """All that a model knows of its data.

    Attributes
    ----------
    spec : Specification
    dropped : Counter
        The rows left out, by reason.
    rows : Sample or None
        None once the data have been removed; `sample` then says so.
    records : Records or None
        The columns that `rows` were built from.
    table : Table or None
        The user's data, for columns named later. A restored dataset has only its index.
    rebuild : callable, optional
        Gives the dataset again from other records, and any "cluster" option that they have.
    remembered : dict
        The results of `per_dataset` functions. A copy made by `replace` starts without any.
    """

    spec: Specification
    dropped: Counter[str]
    rows: Sample | None = None
    records: Records | None = None
    table: Table | None = None
    rebuild: Callable[[Any, Records], Dataset] | None = None
    remembered: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def sample(self) -> Sample:
        """The arrays of the fit."""
        if self.rows is None:
            raise ValueError(
                "This needs the rows of the fit, which were removed. Only the summary, the "
                "estimates, Wald tests and predictions for new data remain."
            )
        if isinstance(self.rows, Sample):
            # Responses and weights are also read outside passes. Matrices cost too much to check.
            for loan in self.rows.loans:
                if loan.is_vector:
                    loan.require_unchanged()
        return self.rows

    def require_in_memory(self, purpose: str) -> Records:
        """The records. Refuses, naming the `purpose`, if they were removed or are in pieces."""
        assert self.sample is not None and self.records is not None  # `sample` raises the error
        return self.records.whole(purpose)

    def require_no_absorbed(self, purpose: str, reason: str) -> None:
        """Refuse what does not go with absorbed effects."""
        if self.spec.absorbed:
            raise ValueError(
                f"{purpose} does not go with absorbed effects: {reason}. Write the factors as "
                "terms, such as C(year); or use gl.clogit or random intercepts."
            )

    @functools.cached_property
    def index(self) -> pd.Index:
        """The labels of the rows used."""
        return self.require_in_memory("A result for each row").labels

    @property
    def unit_index(self) -> pd.Index:
        """The labels of the units: the groups, if there are any."""
        groups = self.sample.labels.get("groups")
        if groups is None:
            return self.index
        return pd.Index(groups.categories.tolist(), name=self.spec.option_columns["groups"] or None)

    def fingerprint(self) -> tuple[int, ...]:
        """The rows, and keys of the responses that no order of the rows changes.

        The first is of the totals. The second, of each row's label, responses and weight, is
        left off where the rows are not in memory.
        """
        outcomes = self.spec.observation.distinct
        sample = self.sample
        totals = sample.totals
        sums = np.round([totals.successes[outcomes], totals.failures[outcomes]], 3)
        overall = totals.rows, int(row_keys(list(sums)).sum())
        if not isinstance(sample, Sample):
            return overall
        labels = self._row_keys()
        weights = np.ones(sample.size) if sample.weights is None else sample.weights
        keys = [
            pd.util.hash_array(labels ^ row_keys([won, lost, weights]))
            for won, lost in zip(sample.successes[outcomes], sample.failures, strict=False)
        ]
        grouping = self.grouping() if self.spec.observation.is_within_groups else 0
        return *overall, int(np.sum(keys)) ^ grouping

    def grouping(self) -> int:
        """A key of which rows make up each unit, whatever the units are called."""
        keys = self._row_keys()
        return int(pd.util.hash_array(self.sample.unit_keys(keys)).sum())

    def _row_keys(self) -> Array:
        return pd.util.hash_pandas_object(self.index).to_numpy()

    def per_row(self, function: Callable[[Dataset], Any], names: Sequence[str]) -> Any:
        """The Series or DataFrame that `function` makes, in the user's kind of data."""
        labelled = function(self)
        return labelled if self.spec.is_labelled else labelled.to_numpy()

    def column(self, option: str, value: Any) -> Cleaned:
        """A row-wise value for the rows used. It may be given for those or for all rows."""
        assert self.sample is not None and self.table is not None and self.records is not None
        records, table = self.records, self.table
        if isinstance(value, str):
            options = {column: key for key, column in self.spec.option_columns.items()}
            if value in records.columns:
                return Cleaned(records.columns[value], records.gaps.get(value))
            if value in options:
                return Cleaned(records.options[options[value]], records.gaps.get(value))
            if value not in table:
                known = dict.fromkeys([*table.names, *options, *records.columns])
                raise ValueError(f"The data have no column {value!r}. {suggestion(value, known)}")
        elif not isinstance(value, pd.Series) and np.shape(value)[:1] == (records.size,):
            return Table(pd.DataFrame(index=self.index)).rowwise(option, value)
        rows = slice(None) if records.positions is None else records.positions
        return Cleaned(*(x if x is None else x[rows] for x in table.rowwise(option, value)))

    def labelled(self, **labels: Any) -> Sample:
        """The sample with further labels, each a column name or a value per row."""
        extra = {}
        for name, value in labels.items():
            values, missing, _ = self.column(name, value)
            shown = value if isinstance(value, str) else name
            extra[name] = cols.labels(shown, values, missing).copy()
        return replace(self.sample, labels={**self.sample.labels, **extra})

    def without_unlabelled(self, cluster: Any) -> Dataset:
        """The dataset learned afresh from the rows that have a cluster label."""
        if self.rebuild is None:
            raise ValueError(
                "Some cluster labels are missing. Drop those rows and build the model again."
            )
        return self.rebuild(cluster, self.clustered_records(cluster))

    def with_knots_from(self, weights: Array) -> Dataset:
        """The same rows, with the knots and cut points that a resample of them would give."""
        if not any(f.expression.code and _LEARNED.search(f.name) for f in self.spec.factors):
            return self
        if self.rebuild is None or self.records is None:
            raise ValueError("A loaded fit cannot place its knots again. Build the model afresh.")
        counts = np.ceil(weights * self.records.options.get("freq_weights", 1.0) - 1e-9)
        options = {**self.records.options, "freq_weights": counts}
        drawn = replace(self.records, options=options, evaluated={}).keep(counts > 0, "")
        spec = self.rebuild(None, drawn).spec
        whole = replace(self.records, evaluated={})
        return replace(self, spec=spec, rows=replace(spec.sample(whole), labels=self.sample.labels))

    def clustered_records(self, cluster: Any) -> Records:
        """The records with the cluster labels among their options."""
        assert self.records is not None
        labels = self.labelled(cluster=cluster).labels["cluster"]
        return replace(self.records, options={**self.records.options, "cluster": labels})

    def with_designs(
        self, names: Sequence[Sequence[str]], build: Callable[[Sample], Sequence[Array]]
    ) -> Dataset:
        """The same rows with other matrices, for a fit that will not be asked to predict."""
        equations = tuple(
            replace(eq, design=design_of_columns(own, [None if n == "const" else n for n in own]))
            for eq, own in zip(self.spec.equations, names, strict=True)
        )
        sample = self.sample.map(lambda rows: replace(rows, designs=tuple(build(rows))))
        spec, sample = conditioned(replace(self.spec, equations=equations), sample)
        return replace(self, spec=spec, rows=sample)


def per_dataset[T](function: Callable[..., T]) -> Callable[..., T]:
    """Compute ``function(dataset, *args)`` once for each dataset and its hashable `args`."""

    @functools.wraps(function)
    def once(dataset: Dataset, *args: Any) -> T:
        if (once, args) not in dataset.remembered:
            dataset.remembered[once, args] = function(dataset, *args)
        return dataset.remembered[once, args]

    return once


def conditioned(spec: Specification, sample: Sample) -> tuple[Specification, Sample]:
    """Examine each design, and take its aliased columns out of the sample."""
    if spec.absorbed:
        return _conditioned_within_levels(spec, spec.absorbed, sample)
    examined: dict[Any, Design] = {}
    designs = []
    for i, equation in enumerate(spec.equations):
        # Equations that share a design share its examination, if they have the same rows.
        outcome = 0 if spec.observation.has_first_stages else equation.outcome
        is_own = spec.observation.partly_seen or outcome is None
        key = i if is_own else equation.design
        if spec.observation.is_within_groups:
            examined[key] = _examined_within_groups(spec, sample)
        elif key not in examined:
            examined[key] = examine(equation.design, sample, i, outcome)
        designs.append(examined[key])
    if not all(design.kept.all() for design in designs):
        masks = [design.kept for design in designs]
        sample = sample.map(
            lambda rows: replace(
                rows, designs=tuple(map(keep_columns, rows.designs, masks, strict=True))
            )
        )
    equations = (replace(eq, design=d) for eq, d in zip(spec.equations, designs, strict=True))
    return replace(spec, equations=tuple(equations)), sample


def _examined_within_groups(spec: Specification, sample: Sample) -> Design:
    """The one design, without its intercept. That stays a column of ones until it is examined."""
    design, contrasts = spec.equations[0].design, spec.observation.contrasts(sample)
    contrasts.designs[0][:, [part.start for part in design.parts if not part.factors]] = 1.0
    return examine(design, contrasts, 0, None)


def _conditioned_within_levels(
    spec: Specification, absorbed: Absorbed, sample: Sample
) -> tuple[Specification, Sample]:
    (equation,) = spec.equations
    remain, _ = without_variation(absorbed, sample)
    if not remain.any():
        raise ValueError(
            f"{equation.name} never varies within the levels of "
            f"{' and '.join(factor.name for factor in absorbed.estimated)}, so no rows are left."
        )
    design, aliases = examine_within_levels(equation.design, *stand_ins(sample, remain))
    if not (kept := design.kept[equation.design.kept]).all():
        sample = sample.map(lambda rows: replace(rows, designs=(rows.designs[0][:, kept],)))
    equations, absorbed = (replace(equation, design=design),), replace(absorbed, aliases=aliases)
    return replace(spec, equations=equations, absorbed=absorbed), sample
