"""Records or a sample in the pieces that Dask holds, and the passes over them.

A partition goes through the very code that a pandas frame does, anew in each pass, so a worker
needs memory for a few partitions only. What comes back is small: sums, levels, triangles and
a subsample. Each pass also brings back `Moments`, which show whether it read the same data.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from glmlinks.data.cells import cells_of
from glmlinks.data.label_keys import level_keys
from glmlinks.data.reading.columns import categorical, labels, sort_key
from glmlinks.data.reading.moments import MeasuredTable, Moments, Reference
from glmlinks.data.reading.records import Question, Records
from glmlinks.data.reading.table import Table
from glmlinks.data.sample import FEWEST_GROUPS, RARE, RandomRows, Sample, Totals, subsample_size
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import add

Step = Callable[[Any], Any]

_MOST_SUBSAMPLE_CELLS = 2**22


def refusal(purpose: str) -> ValueError:
    """The error for what needs all rows in one place."""
    return ValueError(
        f"{purpose} needs all rows in memory, and so is not supported for a Dask DataFrame. "
        "For that, fit a pandas DataFrame, such as data.sample(frac=0.01).compute()."
    )


class _Outline(NamedTuple):
    """What one pass shows of a sample before any fit. `width` is that of its widest design."""

    totals: Totals
    has_offsets: bool
    width: int
    subsample: Sample

    @classmethod
    def of(cls, rows: int, piece: Sample) -> _Outline:
        width = max(1, *(matrix.shape[1] for matrix in piece.designs))
        wanted = _subsample_size(rows, width)
        count = piece.size * wanted // rows if rows >= 4 * wanted else 0
        return cls(piece.totals, piece.has_offsets, width, _bare(piece.thin(max(count, 2))))

    def merge(self, other: _Outline) -> _Outline:
        totals = Totals(*add(self.totals, other.totals))
        return self._replace(totals=totals, subsample=_stack(self.subsample, other.subsample))


@dataclass(frozen=True, eq=False)
class Partitioned:
    """Records or a sample in pieces: each piece is `steps` applied in turn to one of `parts`."""

    parts: Sequence[Any]
    steps: tuple[Step, ...]
    reference: Reference
    _foreseen: dict[Question, Any] = field(default_factory=dict, init=False, repr=False)

    def map(self, function: Step) -> Partitioned:
        """Transform each piece that has rows."""
        return replace(self, steps=(*self.steps, function))

    def reduce(self, function: Step, combine: Any, units: bool = False) -> Any:
        """Combine `function` of each piece, or of each of its blocks, on the workers."""
        options = {"units": True} if units else {}
        return self._pass(lambda piece: piece.reduce(function, combine, **options), combine)

    def sum(self, function: Step, units: bool = False) -> Any:
        """Add up `function` of each block."""
        return self.reduce(function, add, units)

    def ask(self, questions: Sequence[Question]) -> list[Any]:
        """See `Records.ask`. What the `census` has answered takes no pass."""
        answers = dict(self._foreseen)
        if new := [question for question in questions if question not in answers]:
            found = self._pass(lambda records: records.ask(new), functools.partial(_joined, new))
            answers.update(zip(new, found, strict=True))
        return [answers[question] for question in questions]

    def census(self, foreseen: Sequence[Question] = ()) -> list[tuple[int, Counter[str]]]:
        """See `Records.census`."""
        pieces, answers = self._pass(
            lambda records: (records.census(), records.ask(foreseen) if records.size else []),
            lambda a, b: (a[0] + b[0], _joined(foreseen, a[1], b[1])),
            with_empty=True,
        )
        self._foreseen.update(zip(foreseen, answers, strict=False))
        return pieces

    def labelled_only(self, keys: Sequence[str], most: float = np.inf) -> Records:
        """See `Records.labelled_only`."""

        def merged(frame: pd.DataFrame) -> pd.DataFrame:
            frame = frame.groupby(list(keys), observed=True, sort=False, as_index=False).sum()
            if len(frame) > most:
                raise refusal(f"A model with over {most:,} combinations of absorbed levels")
            return frame

        def counted(records: Records) -> pd.DataFrame:
            columns = {key: records.options[key] for key in keys}
            return merged(pd.DataFrame({**columns, "freq_weights": records.repeats()}))

        table = Table(self._pass(counted, lambda a, b: merged(pd.concat([a, b]))))
        return Records(len(table), {}, {name: table.column(name).values for name in table.names})

    def reduce_sums_by(self, label: str, function: Any, finish: Step) -> Any:
        """See `Sample.reduce_sums_by`. The sums of the levels stay on the workers."""

        def sums(sample: Sample) -> pd.DataFrame:
            return pd.DataFrame(sample.sum_by(label, function), sample.labels[label].categories)

        def finished(frame: pd.DataFrame) -> Any:
            labels(label, frame.index.to_numpy())  # refuses what pieces spell in different ways
            return finish(frame.to_numpy())

        return self._pass(
            sums,
            lambda a, b: pd.concat([a, b]).groupby(level=0, sort=False).sum(),
            finish=finished,
        )

    def split(self, label: str) -> dict[Any, Partitioned]:
        """The rows of each level of a label."""
        levels = self.reduce(lambda block: set(block.labels[label].dropna().unique()), set.union)
        return {
            level: self.map(functools.partial(_rows_labelled, label, level))
            for level in sorted(levels, key=sort_key)
        }

    @functools.cached_property
    def totals(self) -> Totals:
        """See `Sample.totals`."""
        return Totals(*self._pass(lambda sample: sample.totals, add))

    @property
    def has_offsets(self) -> bool:
        """See `Sample.has_offsets`."""
        return self._outline.has_offsets

    @functools.cached_property
    def thinned(self) -> Sample | None:
        """A subsample from every piece. It is kept here, so it outlives any cluster."""
        totals, _, width, subsample = self._outline
        if totals.rows < 4 * _subsample_size(totals.rows, width):
            return None
        if totals.rows < 0.8 * (self.reference.rows or 0):  # it was drawn at too low a rate
            subsample = self._outlined(totals.rows).subsample
        groups = subsample.labels.get("groups")
        if groups is not None and len(groups.categories) < FEWEST_GROUPS:
            return None
        vars(subsample)["thinned"] = None  # it is not to be thinned again
        return subsample

    def equation(self, equation: int) -> Partitioned:
        """See `Sample.equation`. It shares the subsample, unless its outcome needs its own."""
        part = self.map(functools.partial(Sample.equation, equation=equation))
        totals, subsample = self.totals, self.thinned
        won, lost = totals.successes[equation], totals.failures[equation]
        if subsample is not None and (not equation or min(won, lost) > RARE * (won + lost)):
            vars(part)["thinned"] = subsample.equation(equation)
            vars(part.thinned)["thinned"] = None
        return part

    @functools.cached_property
    def by_cell(self) -> Sample:
        """See `Sample.by_cell`."""
        return cells_of(self)  # type: ignore[arg-type]

    def nested_in(self, name: str, among: str = "labels") -> list[bool]:
        """See `Sample.nested_in`."""

        def ends(block: Sample) -> Array:
            """Each level's largest key of a label, and the complement of its smallest."""
            levels, labels = block.levels, categorical(getattr(block, among)[name])
            keys, found = level_keys(labels)[labels.codes], np.zeros((levels.size, 2), np.uint64)
            for codes, part in zip(levels.codes, levels.parts, strict=True):
                np.maximum.at(found[part], codes, np.column_stack([keys, ~keys]))
            return found

        largest, others = self.reduce(ends, np.maximum).T
        return [bool((largest <= ~others)[part].all()) for part in self.by_cell.levels.parts]

    @property
    def for_products(self) -> Partitioned:
        """See `Sample.for_products`."""
        return self

    @property
    def collapsed(self) -> Partitioned:
        """The same, since rows repeat across pieces."""
        return self

    def whole(self, purpose: str) -> Any:
        """Refuse."""
        raise refusal(purpose)

    def __getattr__(self, name: str) -> Any:
        """Refuse whatever else a `Sample` offers."""
        if name.startswith("_") or name not in (*dir(Sample), *Sample.__dataclass_fields__):
            raise AttributeError(name)
        raise refusal("A result that is made from each row or group")

    @functools.cached_property
    def _outline(self) -> _Outline:
        """The rows are not yet counted, so the subsample is drawn as if none were left out."""
        outline = self._outlined(self.reference.rows or 1)
        vars(self)["totals"] = outline.totals
        return outline

    def _outlined(self, rows: int) -> _Outline:
        return self._pass(functools.partial(_Outline.of, rows), _Outline.merge)

    def _pass(
        self, function: Step, combine: Any, with_empty: bool = False, finish: Step | None = None
    ) -> Any:
        """Merge in a fixed order, so that the result does not depend on the workers."""
        run = task(functools.partial(_run, self.steps, function, with_empty))
        merge = task(functools.partial(_merge, combine))
        tasks = [run(part) for part in self.parts]
        while len(tasks) > 1:
            tasks = [merge(*tasks[i : i + 8]) for i in range(0, len(tasks), 8)]
        last = tasks[0]
        if finish:
            last = task(lambda merged: (finish(merged[0]), merged[1]))(last)
        result, moments = last.compute()
        self.reference.require_same(moments)
        return result


def task(function: Any) -> Any:
    """The function as one that Dask calls."""
    return dask.delayed(function, pure=False, traverse=False)


def follow(steps: Sequence[Step], piece: Any) -> Any:
    """Apply the steps in turn, for as long as rows are left."""
    for step in steps:
        if piece is None or (not isinstance(piece, Table) and not piece.size):
            break
        piece = step(piece)
    return piece


def _run(steps: Sequence[Step], function: Step, with_empty: bool, part: Any) -> Any:
    table = MeasuredTable(part)
    piece = follow(steps, table)
    has_result = piece is not None and (piece.size or with_empty)
    return function(piece) if has_result else None, table.moments


def _merge(combine: Any, *parts: tuple[Any, Moments]) -> tuple[Any, Moments]:
    present = [result for result, _ in parts if result is not None]
    moments = functools.reduce(Moments.merge, (moments for _, moments in parts))
    return functools.reduce(combine, present) if present else None, moments


def _joined(questions: Sequence[Question], ours: list[Any], theirs: list[Any]) -> list[Any]:
    """The answers of two pieces, of which one without rows has none."""
    if not (ours and theirs):
        return ours or theirs
    return [q.combine(a, b) for q, a, b in zip(questions, ours, theirs, strict=True)]


def _subsample_size(rows: int, width: int) -> int:
    return min(subsample_size(rows, width), _MOST_SUBSAMPLE_CELLS // width)


def _rows_labelled(label: str, level: Any, sample: Sample) -> Sample:
    return sample.take(np.flatnonzero(sample.labels[label] == level))


def _bare(sample: Sample) -> Sample:
    """Without the variables, which would keep the whole partition alive."""
    labels = {}
    if "groups" in sample.labels:
        labels["groups"] = categorical(sample.labels["groups"].codes)
    return replace(
        sample, columns={}, labels=labels, incomplete=(None,) * len(sample.designs), replicates=None
    )


def _stack(upper: Sample, lower: Sample) -> Sample:
    def join(a: Array | None, b: Array | None) -> Any:
        return None if a is None or b is None else np.concatenate([a, b])

    def join_each(a: tuple, b: tuple) -> Any:
        return tuple(map(join, a, b, strict=True))

    if "groups" in upper.labels:
        ours, theirs = upper.labels["groups"], lower.labels["groups"]
        codes = join(ours.codes, theirs.codes.astype(int) + len(ours.categories))
        upper = replace(upper, labels={"groups": categorical(codes)})
    if (a := upper.random) and (b := lower.random):
        random = RandomRows(join_each(a.codes, b.codes), join_each(a.slopes, b.slopes))
        upper = replace(upper, random=random)
    each = ("designs", "offsets", "successes", "failures")
    return replace(
        upper,
        size=upper.size + lower.size,
        frequency=join(upper.frequency, lower.frequency),
        sampling=join(upper.sampling, lower.sampling),
        **{name: join_each(getattr(upper, name), getattr(lower, name)) for name in each},
    )
