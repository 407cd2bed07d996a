"""Values that users give for each parameter, which go by their labels if they have any."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from glmlinks.data.messages import listing


def by_label(what: str, values: Any, names: Sequence[str]) -> Any:
    """A Series, or a DataFrame's columns, as an array in the order of `names`.

    Labels go by position only where that contradicts none of them.
    """
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    labels = values.axes[-1].tolist()
    if len(labels) == len(names) and set(labels) == set(names):
        return values[list(names)].to_numpy()
    is_misplaced = any(
        label in names and label != name for label, name in zip(labels, names, strict=False)
    )
    if is_misplaced or (len(labels) != len(names) and not set(names).isdisjoint(labels)):
        raise ValueError(
            f"{what} are labelled {listing(labels)}, but the model has {listing(names, 30)}. "
            "Give one value for each of those."
        )
    return values.to_numpy()
