"""Finding rows that repeat, by 64-bit keys."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmlinks.numerics import Array


def row_keys(arrays: Sequence[Array]) -> Array:
    """A key for each row of some vectors and matrices; equal only for equal rows, in practice."""
    keys = np.zeros(len(arrays[0]), dtype=np.uint64)
    for array in arrays:
        for column in np.atleast_2d(array.T):
            keys = pd.util.hash_array(keys ^ pd.util.hash_array(column + 0.0)) + np.uint64(1)
    return keys
