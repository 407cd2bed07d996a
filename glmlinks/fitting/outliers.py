"""Rows whose predictors lie far from all the others, as miscoded and very skewed ones do."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from glmlinks.data.dataset import Dataset, per_dataset
from glmlinks.data.sample import Sample, weigh
from glmlinks.numerics import Array
from glmlinks.numerics.bulk import bulk
from glmlinks.numerics.linalg import column_ends

#: A value is far if it lies this many spreads from the centre of its column's bulk.
_FAR = 7.0
_ROWS_TO_JUDGE_BY, _MOST_EXAMPLES = 300, 60


@dataclass(frozen=True, eq=False)
class Fences:
    """For each equation: the columns that have far values, their centres, and their reach."""

    columns: tuple[Array, ...]
    centres: tuple[Array, ...]
    reaches: tuple[Array, ...]

    @classmethod
    def of(cls, sample: Sample) -> Fences | None:
        """The fences of a sample; None if no row lies outside them."""
        ranges = sample.reduce(_ranges, lambda a, b: list(map(np.maximum, a, b, strict=True)))
        bulks = (sample.thinned or sample).sum(functools.partial(_bulks, ranges))
        columns, centres, reaches = [], [], []
        for (below, above), (count, centre, spread) in zip(ranges, bulks, strict=True):
            centre, reach = centre / count, _FAR * spread / count
            is_far = (reach > 0) & (np.maximum(above - centre, centre + below) > reach)
            columns.append(np.flatnonzero(is_far))
            centres.append(centre[is_far])
            reaches.append(reach[is_far])
        if not any(map(len, columns)):
            return None
        return cls(tuple(columns), tuple(centres), tuple(reaches))

    def excess(self, matrix: Array, equation: int) -> Array:
        """How many times as far out as the fence each row of a design lies, by column."""
        values = matrix[:, self.columns[equation]]
        return np.abs(values - self.centres[equation]) / self.reaches[equation]

    def muted(self, sample: Sample) -> Sample:
        """The sample with its far rows moved to the fences, where they hardly count."""
        designs, weights = [], np.ones(sample.size)
        for i, matrix in enumerate(sample.designs):
            columns, centre, reach = self.columns[i], self.centres[i], self.reaches[i]
            designs.append(np.array(matrix) if len(columns) else matrix)
            if len(columns):
                designs[i][:, columns] = np.clip(matrix[:, columns], centre - reach, centre + reach)
                weights[(self.excess(matrix, i) > 1).any(axis=1)] = 1e-3
        return replace(sample, designs=tuple(designs), frequency=weigh(sample.frequency, weights))

    def examples(self, sample: Sample, equation: int) -> Array:
        """The design of the farthest rows in each column, a few dozen at most."""
        count = len(self.columns[equation])

        def far(rows: Array) -> Array:
            return rows[(self.excess(rows, equation) > 1).any(axis=1)]

        def farthest(rows: Array) -> Array:
            excess = self.excess(rows, equation)
            order = np.argsort(-excess, axis=0)[: _MOST_EXAMPLES // max(count, 1) + 1]
            return rows[np.unique(order[np.take_along_axis(excess, order, axis=0) > 1])]

        return sample.reduce(
            lambda block: farthest(far(block.designs[equation])),
            lambda a, b: farthest(np.vstack([a, b])),
        )


@per_dataset
def fences(dataset: Dataset) -> Fences | None:
    """Those of all a dataset's rows."""
    return Fences.of(dataset.sample)


def _ranges(block: Sample) -> list[Array]:
    """For each equation, its columns' least values, negated, and their greatest."""
    return list(map(column_ends, block.designs))


def _bulks(ranges: list[Array], block: Sample) -> list[Array]:
    """For each equation and column: a count, and the centre and the spread times that."""
    found = []
    for matrix, (below, above) in zip(block.designs, ranges, strict=True):
        some = np.sort(matrix[:: block.size // _ROWS_TO_JUDGE_BY + 1], axis=0)
        low, centre, high = some[np.arange(1, 4) * len(some) // 4]
        spread = (high - low) / 1.35
        has_two_values = ((some == -below) | (some == above)).all(axis=0)
        spread[has_two_values] = (above + below)[has_two_values]
        # Quartiles are quick, and clear most columns.
        for j in np.flatnonzero(np.maximum(above - centre, centre + below) > _FAR * spread):
            centre[j], spread[j], _ = bulk(some[:, j])
        found.append(block.size * np.array([np.ones_like(centre), centre, spread]))
    return found
