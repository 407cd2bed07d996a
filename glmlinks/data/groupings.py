"""Columns whose values put the rows into groups, for absorbed or random effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmlinks.data.messages import plain
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.records import Records, label_key
from glmlinks.numerics import Array

#: The codes of a level that was not in the fit, and of a missing label.
UNSEEN, MISSING = -1, -2


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """A column, or several crossed, with effects for each level.

    Attributes
    ----------
    variables : tuple of str
    categories : tuple of pandas.Index
        Each variable's values.
    cells : ndarray
        The combinations that occur, as flat positions in the table of all.
    is_nested : bool
        Whether another absorbed factor divides its levels further, and so leaves it nothing to add.
    """

    variables: tuple[str, ...]
    categories: tuple[pd.Index, ...]
    cells: Array
    is_nested: bool = False

    @property
    def name(self) -> str:
        """As in a formula."""
        return ":".join(self.variables)

    @property
    def index(self) -> pd.Index:
        """The labels of its levels."""
        if len(self.variables) == 1:
            return self.categories[0].rename(self.name)
        codes = np.unravel_index(self.cells, [len(own) for own in self.categories])
        return pd.MultiIndex(self.categories, codes, names=self.variables)

    def codes(self, records: Records) -> Array:
        """Each row's level, or else `UNSEEN` or `MISSING`."""
        found, keys = [], list(map(label_key, self.variables))
        for name, key, known in zip(self.variables, keys, self.categories, strict=True):
            labels = cols.categorical(records.options[key])
            codes = labels.codes.astype(np.int32)
            if not labels.categories.equals(known):
                places = known.get_indexer(labels.categories)
                _refuse_other_types(name, known, labels.categories[places < 0])
                codes = np.append(places, UNSEEN).astype(np.int32)[codes]
            found.append(codes)
        if len(found) > 1:
            cells = np.ravel_multi_index(found, [len(own) for own in self.categories], mode="clip")
            codes = pd.Index(self.cells).get_indexer(cells).astype(np.int32)
            codes[np.min(found, axis=0) < 0] = UNSEEN
        absent = records.incomplete(keys)
        return codes if absent is None else np.where(absent, MISSING, codes)


def _refuse_other_types(name: str, known: pd.Index, new: pd.Index) -> None:
    """A label such as "7" for the fit's 7 would silently make a new group."""
    if len(new) and len(alike := new[new.astype(str).isin(known.astype(str))]):
        raise ValueError(
            f"{name} has the label {plain(alike[0])!r}, which the fit had in another type "
            f"({known.dtype}). Convert the column, so that its groups are recognised."
        )


def learn_groupings(
    names: Sequence[tuple[str, ...]], records: Records, most: float = np.inf
) -> tuple[list[GroupingFactor], Records]:
    """The factors; and the records with their labels as Categoricals, which are quick to read.

    Of records in pieces, those are `Records.labelled_only`, with at `most` so many rows.
    """
    every = list(dict.fromkeys(*own for own in names))
    records = records.labelled_only(list(map(label_key, every)), most)
    labels: Mapping[str, pd.Categorical] = {
        name: cols.labels(name, records.options[label_key(name)]) for name in every
    }
    factors = []
    for variables in names:
        categories = tuple(labels[name].categories for name in variables)
        cells = np.arange(len(categories[0]))
        if len(variables) > 1:
            places = [labels[name].codes for name in variables]
            cells = cols.ranked(np.ravel_multi_index(places, list(map(len, categories))))[1]
        factors.append(GroupingFactor(variables, categories, cells))
    options = {**records.options, **{label_key(name): own for name, own in labels.items()}}
    return factors, replace(records, options=options)
