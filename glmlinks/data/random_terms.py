"""Random effects as data: each grouping with its columns, and whether the groupings nest."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from glmlinks.data.formula.design import Design, Part
from glmlinks.data.groupings import MISSING, GroupingFactor
from glmlinks.data.reading.columns import any_of
from glmlinks.data.reading.records import Records, label_key
from glmlinks.data.sample import RandomRows
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.levels import is_nested

_MOST_EFFECTS = 6


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """The random effects of one grouping.

    Attributes
    ----------
    grouping : GroupingFactor or None
        None for the one intercept of the units, which no formula names.
    designs : tuple of Design
    blocks : tuple of int
        How many adjacent columns are correlated with each other.
    moments : ndarray
        The means of the products of the columns.
    levels : int
        How many the grouping has.
    """

    grouping: GroupingFactor | None
    designs: tuple[Design, ...]
    blocks: tuple[int, ...]
    moments: Array
    levels: int = 0

    @property
    def name(self) -> str:
        """The grouping's."""
        return self.grouping.name if self.grouping else ""

    @functools.cached_property
    def names(self) -> list[str]:
        """Those of the columns."""
        return [name for design in self.designs for name in design.names] or ["Intercept"]

    @property
    def is_intercept(self) -> bool:
        """Whether that is all it has."""
        return self.names == ["Intercept"]

    @property
    def size(self) -> int:
        """How many effects they have in all."""
        return self.levels * len(self.names)

    def columns(self, slopes: Iterable[Any]) -> list[Any]:
        """None for an intercept, and for each other column the next of the `slopes`."""
        slopes = iter(slopes)
        return [None if name == "Intercept" else next(slopes) for name in self.names]

    def matrix(self, slopes: Array) -> Array:
        """All columns, given those with slopes."""
        return np.column_stack(
            [np.ones(len(slopes)) if x is None else x for x in self.columns(slopes.T)]
        )

    def sparse_design(self, codes: Array, slopes: Array) -> Any:
        """The matrix that takes all its effects, level by level, to the rows."""
        count = len(self.names)
        places = (codes[:, None] * count + np.arange(count)).ravel()
        layout = self.matrix(slopes).ravel(), places, np.arange(len(codes) + 1) * count
        return sparse.csr_array(layout, (len(codes), self.size))


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """A model's random terms, and whether each grouping lies within those of fewer levels."""

    terms: tuple[RandomTerm, ...]
    is_nested: bool = True

    @classmethod
    def of_units(cls) -> RandomEffects:
        """One intercept for each unit."""
        return cls((RandomTerm(None, (), (1,), np.ones((1, 1))),))

    def without_labels(self) -> RandomEffects:
        """The same without the groups' labels, which only conditional predictions need."""
        bare = (
            t.grouping and GroupingFactor(t.grouping.variables, (), np.zeros(0)) for t in self.terms
        )
        return replace(
            self, terms=tuple(replace(t, grouping=g) for t, g in zip(self.terms, bare, strict=True))
        )

    @functools.cached_property
    def order(self) -> list[int]:
        """The terms' positions, from the one with the fewest levels."""
        if len(self.terms) == 1:
            return [0]
        return sorted(range(len(self.terms)), key=lambda k: self.terms[k].levels)

    @property
    def designs(self) -> list[Design]:
        """Those of all terms."""
        return [design for term in self.terms for design in term.designs]

    @property
    def entries(self) -> set[tuple[frozenset[str], frozenset[str]]]:
        """The variances and covariances that are estimated, by grouping and by columns."""
        return {
            (frozenset(term.grouping.variables), frozenset(pair))
            for term in self.terms
            for block in np.split(term.names, np.cumsum(term.blocks)[:-1])
            for pair in itertools.product(block, repeat=2)
            if term.grouping
        }

    @property
    def sloped_parts(self) -> list[Part]:
        """The parts that hold the columns with random slopes, in their order."""
        return [part for design in self.designs for part in design.parts if part.factors]

    @property
    def label_keys(self) -> list[str]:
        """The row-wise options that hold the groups."""
        names = (name for term in self.terms if term.grouping for name in term.grouping.variables)
        return list(dict.fromkeys(map(label_key, names)))

    def rows(self, records: Records, strict: bool) -> tuple[RandomRows, Array | None]:
        """The rows' groups and columns, and the rows that lack one of those columns."""
        has_labels = all(key in records.options for key in self.label_keys)
        codes = [
            term.grouping.codes(records)
            if term.grouping and has_labels
            else np.full(records.size, MISSING)
            for term in self.terms
        ]
        slopes, lacking = zip(
            *(_slopes(term.designs, records, strict) for term in self.terms), strict=True
        )
        return RandomRows(tuple(codes), slopes), any_of(*lacking)


def learn_random(
    given: Sequence[tuple[GroupingFactor, Design, bool]], records: Records
) -> RandomEffects:
    """From each term's grouping, design and whether its effects are correlated."""
    terms, codes, weights = [], [], records.repeats()
    by_grouping: dict[frozenset[str], list[Any]] = {}
    for entry in given:
        by_grouping.setdefault(frozenset(entry[0].variables), []).append(entry)
    for entries in by_grouping.values():
        (grouping, *_), designs, are_correlated = zip(*entries, strict=True)
        sizes = (len(design.names) for design in designs)
        blocks = [[n] if whole else [1] * n for n, whole in zip(sizes, are_correlated, strict=True)]
        term = RandomTerm(
            grouping, designs, tuple(itertools.chain(*blocks)), np.eye(1), len(grouping.cells)
        )
        matrix = term.matrix(_slopes(designs, records, True)[0])
        _check(term, matrix, weights.sum())
        moments = linalg.weighted_cross(matrix, weights, matrix) / weights.sum()
        terms.append(replace(term, moments=moments))
        codes.append(grouping.codes(records))
        _require_identified(terms[-1], matrix, codes[-1])
    order = RandomEffects(tuple(terms)).order
    for j, k in itertools.combinations(order, 2):
        is_same = terms[j].levels == terms[k].levels and is_nested(codes[j], codes[k])
        if is_same and set(terms[j].names) & set(terms[k].names):
            raise ValueError(
                f"{terms[j].name} and {terms[k].name} put the rows into the same groups, so their "
                "variances cannot be told apart. Keep one of them."
            )
    return RandomEffects(
        tuple(terms), all(is_nested(codes[k], codes[j]) for j, k in itertools.pairwise(order))
    )


def _slopes(
    designs: Sequence[Design], records: Records, strict: bool
) -> tuple[Array, Array | None]:
    matrices, lacking = zip(
        *(d.without_intercept().matrix(records, strict) for d in designs), strict=True
    )
    return np.hstack(matrices), any_of(*lacking)


def _check(term: RandomTerm, matrix: Array, trials: float) -> None:
    if not 1 < term.levels < trials:
        raise ValueError(
            f"{term.name} has {term.levels:,} level(s) for {trials:,.0f} trials, so its variance "
            "is not identified. It needs several groups, some with more than one trial."
        )
    if len(term.names) > _MOST_EFFECTS:
        raise ValueError(
            f"{term.name} has {len(term.names)} random effects; the limit is {_MOST_EFFECTS}. "
            f"For the levels of a factor f, write (1 | {term.name}) + (1 | {term.name}:f)."
        )
    if not (is_own := linalg.independent_columns(linalg.triangle(matrix), 1e-7)).all():
        raise ValueError(
            f"Among the random effects of {term.name}, {term.names[int(np.argmin(is_own))]} is "
            "constant or repeats the others. For a slope without an intercept, write (0 + x | g)."
        )


def _require_identified(term: RandomTerm, matrix: Array, codes: Array) -> None:
    """A group shows the covariance only within the span of its own rows; together, all must."""
    size = len(term.names)
    if size == 1:
        return
    rotation = np.linalg.inv(np.linalg.cholesky(term.moments)).T
    columns = (matrix @ rotation).T
    grams = np.array([[np.bincount(codes, a * b) for a in columns] for b in columns]).T
    grams /= np.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-300
    block, root = np.repeat(range(len(term.blocks)), term.blocks), np.linalg.inv(rotation)
    entries = zip(*np.nonzero(np.triu(block[:, None] == block)), strict=True)
    moves = np.array([np.outer(root[:, a], root[:, b]) for a, b in entries])
    moves = np.linalg.qr((moves + moves.transpose(0, 2, 1)).reshape(len(moves), -1).T)[0]
    products = np.einsum("gab,gcd->acbd", grams, grams, optimize=True).reshape(size**2, -1)
    if linalg.condition_number(moves.T @ products @ moves) > 1e12:
        raise ValueError(
            f"The covariance of {', '.join(term.names)} within {term.name} is not identified, "
            "since a slope's variable has too few values and does not vary within the groups. "
            f"Drop that slope, or its correlation, as in (x || {term.name})."
        )
