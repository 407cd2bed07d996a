"""Data that count only by comparison within groups, as a conditional likelihood reads them."""

from dataclasses import replace

import numpy as np

from glmlinks.data.observation import Observation
from glmlinks.data.reading.columns import labels
from glmlinks.data.reading.records import Records
from glmlinks.data.response import Outcome
from glmlinks.data.sample import Sample
from glmlinks.numerics import Array
from glmlinks.numerics.cone import Cone

_MOST_PAIRED_CELLS = 10**8


class Matched(Observation):
    """Each group's number of successes is given. Only which rows have them is evidence."""

    name = "matched"
    is_within_groups = True

    def informative_rows(self, first: Outcome, records: Records) -> Records:
        """Without the groups that are all successes or all failures."""
        codes = labels("groups", records.options["groups"]).codes
        won, lost = (np.bincount(codes, counts) > 0 for counts in first.counts(records))
        reason = f"in {np.sum(~(won & lost)):,} group(s) whose outcome never varies"
        return records.keep((won & lost)[codes], reason)

    def contrasts(self, sample: Sample) -> Sample:
        """Each row less one row of its group, so that what is constant there is exactly zero."""
        codes, matrix = sample.labels["groups"].codes, np.asarray(sample.designs[0])
        bases = np.zeros(len(sample.labels["groups"].categories), dtype=np.intp)
        bases[codes] = np.arange(sample.size)
        return replace(sample, designs=(_differences(matrix, slice(None), bases[codes]),))

    def comparisons(self, sample: Sample, are_all: bool) -> Sample:
        """Successes less failures of their group, as rows that are all successes."""
        cases, controls = _pairs(sample, are_all)
        matrix, offset, ones = np.asarray(sample.designs[0]), sample.offsets[0], np.ones(len(cases))
        gaps = _differences(matrix, cases, controls)
        offset = None if offset is None else offset[cases] - offset[controls]
        return Sample(len(cases), (gaps,), (offset,), (None,), (ones,), (0 * ones,))

    def certain(self, cone: Cone, sample: Sample, equation: int) -> Array:
        """The rows that the cone sets apart from every row of their group with the other result."""
        is_tied = ~cone.moves(self.comparisons(sample, are_all=True).designs[0])
        is_certain = np.ones(sample.size, dtype=bool)
        for rows in _pairs(sample, are_all=True):
            is_certain[rows[is_tied]] = False
        return is_certain


def _differences(matrix: Array, rows: Array | slice, others: Array) -> Array:
    """Some rows less others, column by column so that no second matrix is held."""
    gaps = np.empty((len(others), matrix.shape[1]), order="F")
    for column, gap in zip(matrix.T, gaps.T, strict=True):
        np.subtract(column[rows], column.take(others), out=gap)
    return gaps


def _pairs(sample: Sample, are_all: bool) -> tuple[Array, Array]:
    """A success and a failure of one group: all such pairs, or enough to use every row."""
    groups = sample.labels["groups"]
    members, counts = [], []
    for results in (sample.successes[0], sample.failures[0]):
        rows = np.flatnonzero(results)
        members.append(rows[np.argsort(groups.codes[rows], kind="stable")])
        counts.append(np.bincount(groups.codes[rows], minlength=len(groups.categories)))
    won, lost = counts
    sizes = won * lost if are_all else np.maximum(won, lost) * (won * lost > 0)
    if are_all and sizes.sum() * sample.designs[0].shape[1] > _MOST_PAIRED_CELLS:
        raise ValueError(
            f"The data are separated, or nearly so, and to decide it takes {sizes.sum():,} "
            "pairs of rows, which are too many. Merge or drop rare levels."
        )
    group = np.repeat(np.arange(len(sizes)), sizes)
    number = np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group]
    places = number % won[group], number // won[group] if are_all else number % lost[group]
    cases, controls = (
        rows[(np.cumsum(count) - count)[group] + place]
        for rows, count, place in zip(members, counts, places, strict=True)
    )
    return cases, controls
