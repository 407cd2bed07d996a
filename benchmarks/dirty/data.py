"""Data as they really are: skewed, small, with miscoded rows and unequal trials."""

from typing import NamedTuple

import numpy as np

SHAPES = [
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: rng.lognormal(0, 1, n),
    lambda rng, n: rng.lognormal(0, 1.5, n).round(2),
    lambda rng, n: rng.exponential(size=n),
    lambda rng, n: rng.poisson(2, n) * 1.0,
    lambda rng, n: (rng.random(n) < 0.4) * 1.0,
]
CODES = [99, 999, 9999, -99]


class Predictors(NamedTuple):
    """The columns that make the outcomes, and the same as they were recorded."""

    true: np.ndarray
    recorded: np.ndarray


def predictors(rng, least, most):
    rows = round(np.exp(rng.uniform(np.log(30), np.log(2000))))
    count = rng.integers(least, most + 1)
    true = np.column_stack([SHAPES[i](rng, rows) for i in rng.integers(len(SHAPES), size=count)])
    recorded = true.copy()
    if rng.random() < 0.8:
        chosen = rng.choice(rows, max(1, int(rng.uniform(0, 0.02) * rows)), replace=False)
        codes, layout = rng.choice(CODES, count), rng.choice(["one", "apart", "together"])
        for row in chosen:
            columns = {
                "one": [0],
                "apart": [rng.integers(count)],
                "together": np.flatnonzero(rng.random(count) < 0.7),
            }[layout]
            recorded[row, columns] = codes[columns]
    return Predictors(true, recorded)


def index(rng, columns, strength=1.0):
    """A linear index with its median near zero."""
    values = columns @ rng.normal(0, strength, columns.shape[1])
    return values - np.median(values) + rng.normal(0, 0.5)


def trials(rng, rows):
    """Mostly a few trials a row; in half of the data sets, some rows have thousands."""
    counts = 2 + rng.poisson(rng.lognormal(1, 1, rows))
    is_large = rng.random(rows) < rng.choice([0, 0.1])
    return np.where(is_large, rng.integers(500, 5000, rows), counts)
