"""Rows in pieces, summed by cell: each combination of absorbed levels that occurs."""

from dataclasses import replace

import numpy as np
import pandas as pd

from glmlinks.data.sample import Sample, weigh
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.levels import Levels

#: Every pass brings back a few sums for each cell.
MOST_CELLS = 100_000


def cells_of(sample: Sample) -> Sample:
    """A row of means for each cell, whose frequency is that of its observed rows."""

    def sums(block: Sample) -> tuple[pd.DataFrame, tuple[int, ...]]:
        counts = block.successes[0], block.failures[0]
        columns = [np.ones(block.size), *counts, block.offset(0), block.designs[0]]
        weighted = np.column_stack(columns) * _frequency(block)[:, None]
        return pd.DataFrame(weighted).groupby(_keys(block.levels)).sum(), block.levels.sizes

    table, sizes = sample.reduce(sums, lambda a, b: (a[0].add(b[0], fill_value=0), a[1]))
    table = table.sort_index()
    frequency = table[0].to_numpy()
    means = table.to_numpy()[:, 1:] / np.where(frequency > 0, frequency, 1)[:, None]
    won, lost, offset = means[:, :3].T
    return Sample(
        len(table),
        (means[:, 3:],),
        (offset,),
        (None,),
        (won,),
        (lost,),
        is_binary=False,
        frequency=frequency,
        absorbed=Levels(np.unravel_index(table.index.to_numpy(), sizes), sizes),
    )


def cell_numbers(cells: Levels, block: Sample) -> Array:
    """The position of each row's cell."""
    return np.searchsorted(_keys(cells), _keys(block.levels))


def stand_ins(sample: Sample, used: Array) -> tuple[Sample, Array]:
    """Few rows with weights, whose columns and levels have the products of all `used` ones.

    `used` is a mask of the rows of `Sample.by_cell`.
    """
    cells = sample.by_cell
    if cells is sample:
        return sample, used * 1.0
    levels, (means,), weights = cells.levels, cells.designs, weigh(cells.frequency, used)

    def triangle(block: Sample) -> Array:
        own = cell_numbers(levels, block)
        roots = np.sqrt(_frequency(block) * used[own])
        return linalg.triangle((block.designs[0] - means[own]) * roots[:, None])

    # One cell gives its weight to pairs of rows around its mean, which vary as all rows do.
    within, host = sample.reduce(triangle, linalg.stack_triangles), np.argmax(weights)
    if not within.size:
        return cells, weights
    moves = np.vstack([within, -within]) * np.sqrt(len(within) / weights[host])
    rows = cells.take(np.append(np.arange(cells.size), np.full(len(moves), host)))
    weights = np.append(weights, np.full(len(moves), weights[host] / len(moves)))
    weights[host] = 0.0
    return replace(rows, designs=(np.vstack([means, means[host] + moves]),)), weights


def _keys(levels: Levels) -> Array:
    return np.ravel_multi_index(levels.codes, levels.sizes)


def _frequency(block: Sample) -> Array:
    return weigh(block.frequency, 1.0 * (block.trials() > 0))
