"""Absorbed factors: how they are named and read, and which of their levels say nothing."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmlinks.data.cells import MOST_CELLS
from glmlinks.data.groupings import GroupingFactor, learn_groupings
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.records import Records, label_key
from glmlinks.data.sample import Sample
from glmlinks.numerics import Array
from glmlinks.numerics.levels import Levels, is_nested

_MOST_FACTORS = 3
#: Longer chains of levels that leave each other without variation are left to the general check.
_MOST_ROUNDS = 60


@dataclass(frozen=True, eq=False)
class Absorbed:
    """A model's absorbed factors.

    Attributes
    ----------
    factors : tuple of GroupingFactor
    sets_aside : bool
        Whether a level without variation has an infinite effect, as it has under any link.
    aliases : ndarray or None
        For each of the design's aliases, the effects that cancel it in the rows of the fit.
    """

    factors: tuple[GroupingFactor, ...]
    sets_aside: bool
    aliases: Array | None = None

    @functools.cached_property
    def estimated(self) -> list[GroupingFactor]:
        """Those that have effects, in the order of `Levels`."""
        return sorted((f for f in self.factors if not f.is_nested), key=lambda f: -len(f.cells))

    @property
    def variables(self) -> list[str]:
        """Those of all factors."""
        return list(dict.fromkeys(name for factor in self.factors for name in factor.variables))

    def levels(self, records: Records) -> tuple[Levels, Array | None]:
        """The rows' levels, and the rows that have none of the fit's."""
        codes = [factor.codes(records) for factor in self.estimated]
        unseen = cols.any_of(*(own < 0 for own in codes if own.min(initial=0) < 0))
        codes = codes if unseen is None else [np.maximum(own, 0) for own in codes]
        return Levels(tuple(codes), tuple(len(f.cells) for f in self.estimated)), unseen


def absorbed_options(in_formula: Sequence[tuple[str, ...]], given: Any) -> dict[str, Any]:
    """The row-wise option of each variable; and under "absorb", each factor's variables."""
    if in_formula and given is not None:
        raise ValueError("Name the absorbed factors once: after '|', or in absorb=.")
    values = {name: name for names in in_formula for name in names}
    factors = list(in_formula)
    for i, labels in enumerate(() if given is None else cols.label_columns(given)):
        name = labels if isinstance(labels, str) else getattr(labels, "name", None)
        name = name if isinstance(name, str) and name not in values else f"factor{i + 1}"
        values[name] = labels
        factors.append((name,))
    if not 0 < len(factors) <= _MOST_FACTORS:
        raise ValueError(
            f"One to {_MOST_FACTORS} factors can be absorbed, not {len(factors)}. Write those with "
            "the fewest levels as terms, such as C(year)."
        )
    options = {label_key(name): labels for name, labels in values.items()}
    return options | {"absorb": list(dict.fromkeys(factors))}


def learn_absorbed(
    names: Sequence[tuple[str, ...]], records: Records, sets_aside: bool
) -> tuple[Absorbed, Records]:
    """See `learn_groupings`."""
    factors, labelled = learn_groupings(names, records, MOST_CELLS)
    codes = [factor.codes(labelled) for factor in factors] if len(factors) > 1 else []
    order = sorted(range(len(factors)), key=lambda k: -len(factors[k].cells))
    for place, k in enumerate(order):
        if any(is_nested(codes[finer], codes[k]) for finer in order[:place]):
            factors[k] = replace(factors[k], is_nested=True)
    return Absorbed(tuple(factors), sets_aside), labelled if isinstance(
        records, Records
    ) else records


def without_variation(absorbed: Absorbed, sample: Sample) -> tuple[Array, Array]:
    """Set aside, again and again, the levels whose remaining rows all have one result.

    Returns the rows of `Sample.by_cell` that remain, and a direction in which the effects predict
    the others: the sooner a level is set aside, the larger its entry, so that it prevails.
    """
    sample = sample.by_cell
    levels = sample.levels
    remain, direction = sample.trials() > 0, np.zeros(levels.size)
    if not absorbed.sets_aside:
        return remain, direction
    results = np.ceil(sample.successes[0]), np.ceil(sample.failures[0])  # shares too add up exactly
    won, lost = map(levels.sums, results)
    size = 1.0
    for _ in range(_MOST_ROUNDS):
        if ((won > 0) == (lost > 0)).all():
            break
        for codes, part in zip(levels.codes, levels.parts, strict=True):
            sides = np.sign(won[part]) - np.sign(lost[part])
            if sides.any():
                direction[part] += size * sides
                size /= 4
                rows = np.flatnonzero((sides != 0).take(codes) & remain)
                remain[rows] = False
                won -= levels[rows].sums(results[0][rows])
                lost -= levels[rows].sums(results[1][rows])
    return remain, direction
