"""Keys of labels and of their combinations, which are the same in any piece of the data."""

import numpy as np
import pandas as pd

from glmlinks.data.reading.columns import ranked
from glmlinks.numerics import Array


def level_keys(labels: pd.Categorical) -> Array:
    """A hash of each level that depends on its value alone, and so is the same in any piece."""
    levels = np.asarray(labels.categories.values)
    if levels.dtype.kind in "mM":  # whose unit may differ between pieces
        seconds = levels.astype(f"{levels.dtype.kind}8[s]")
        rest = (levels - seconds).astype("m8[ns]")
        return _number_keys(seconds.view(np.int64)) + rest.view(np.uint64)
    if levels.dtype.kind in "biuf":
        return _number_keys(levels)
    keys = pd.util.hash_array(np.array(list(map(str, levels)), dtype=object))
    numeric = [i for i, x in enumerate(levels) if isinstance(x, int | float) and abs(x) < 2**53]
    keys[numeric] = _number_keys(levels[numeric].astype(float))
    return keys


@np.errstate(invalid="ignore")
def _number_keys(values: Array) -> Array:
    whole = values.astype(np.int64)
    is_whole = values.dtype.kind != "f" or whole == values
    return pd.util.hash_array(np.where(is_whole, whole, values.astype(float).view(np.int64)))


def paired(left: Array, right: Array) -> Array:
    """A key for each ordered pair of keys."""
    return left * np.uint64(1_000_003) + right


def crossed(labels: list[pd.Categorical]) -> pd.Categorical:
    """A label for each combination of labels that occurs, the same in any piece of the data."""
    first, *others = labels
    for other in others:
        count = len(other.categories)
        codes, pairs = ranked(first.codes.astype(np.int64) * count + other.codes)
        left, right = level_keys(first)[pairs // count], level_keys(other)[pairs % count]
        first = pd.Categorical.from_codes(codes, paired(left, right), validate=False)
    return first
