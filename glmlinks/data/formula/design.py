"""Design matrices: patsy chooses the columns and their names, and NumPy fills them."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import patsy
from scipy import sparse

from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.formula.text import Term
from glmlinks.data.reading.columns import any_of
from glmlinks.data.reading.records import Records
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import parallel_map, row_slices
from glmlinks.numerics.split import SplitMatrix

MAX_COLUMNS = 4000
#: A term is held as a sparse matrix from so many columns, if under this share of it is not zero.
_FEWEST_SPARSE, _MOST_FILLED = 100, 0.1

#: Gives a factor's columns under a contrast: a row for each row, or one row for all.
Encoder = Callable[[Factor, Array | None], Array]


@dataclass(frozen=True, eq=False)
class Part:
    """Adjacent columns that are the products of some factors' columns."""

    term: str
    factors: tuple[Factor, ...]
    contrasts: tuple[Array | None, ...]
    start: int
    stop: int
    #: That of its term in the formula, which patsy does not keep to.
    place: int = 0

    def uses(self, names: Iterable[str]) -> bool:
        """Whether any of `names` is one of its variables or factors."""
        return not self._names.isdisjoint(names)

    @functools.cached_property
    def _names(self) -> set[str]:
        return {name for factor in self.factors for name in (factor.name, *factor.variables)}

    def build(self, encode: Encoder) -> Array:
        """Its columns, with the first factor varying fastest."""
        encoded = [encode(*pair) for pair in zip(self.factors, self.contrasts, strict=True)]
        return functools.reduce(_cross, encoded) if encoded else np.ones((1, 1))

    @functools.cached_property
    def is_sparse(self) -> bool:
        """Whether it has many columns, of which a row fills few."""
        codings = [contrast for contrast in self.contrasts if contrast is not None]
        is_wide = self.stop - self.start >= _FEWEST_SPARSE and bool(codings)
        return is_wide and math.prod(float(np.mean(c != 0)) for c in codings) < _MOST_FILLED

    def build_sparse(self, values: Mapping[str, Array]) -> Any:
        """`build`, from what `Factor.read` gave for each factor."""
        encoded = [
            sparse.csr_array(values[f.name]) if c is None else sparse.csr_array(c)[values[f.name]]
            for f, c in zip(self.factors, self.contrasts, strict=True)
        ]
        return functools.reduce(_cross_sparse, encoded)


def _cross_sparse(left: Any, right: Any) -> Any:
    ours, theirs = np.arange(left.shape[1]), np.arange(right.shape[1])
    return left[:, np.tile(ours, len(theirs))] * right[:, np.repeat(theirs, len(ours))]


def _cross(left: Array, right: Array) -> Array:
    product = right[:, :, None] * left[:, None, :]
    return product.reshape(len(product), left.shape[1] * right.shape[1])


def apply_contrast(values: Array, contrast: Array | None) -> Array:
    """A factor's columns, from what `Factor.values` gave."""
    return values if contrast is None else contrast[values]


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of one equation.

    Attributes
    ----------
    parts : tuple of Part
    all_names : tuple of str
    kept : ndarray of bool
        The columns that have a coefficient. The others are aliased.
    aliases : ndarray
        Vectors over all columns. A row that is not orthogonal to them cannot be predicted.
    basis : ndarray
        The coefficients are ``basis @ theta``, where theta is well scaled.
    is_rotated : bool
        Whether the columns are so nearly dependent that `basis` must be applied to them first.
    constant : ndarray
        Coefficients that give 1 in every row; zeros if there are none.
    """

    parts: tuple[Part, ...]
    all_names: tuple[str, ...]
    kept: Array
    aliases: Array
    basis: Array
    is_rotated: bool
    constant: Array

    @classmethod
    def of(cls, parts: Sequence[Part], names: Sequence[str]) -> Design:
        """A design whose columns have not been examined yet."""
        size = len(names)
        kept, aliases = np.ones(size, dtype=bool), np.zeros((size, 0))
        return cls(tuple(parts), tuple(names), kept, aliases, np.eye(size), False, np.zeros(size))

    def without_intercept(self) -> Design:
        """For a model whose absorbed effects take its place."""
        kept = self.kept.copy()
        kept[[part.start for part in self.parts if not part.factors]] = False
        return replace(self, kept=kept)

    @functools.cached_property
    def names(self) -> list[str]:
        """The names of the kept columns."""
        return [name for name, kept in zip(self.all_names, self.kept, strict=True) if kept]

    @functools.cached_property
    def ranks(self) -> Array:
        """For each column, and for the end, how many kept columns come before it."""
        return np.concatenate([[0], np.cumsum(self.kept)]).astype(np.intp)

    @functools.cached_property
    def factors(self) -> list[Factor]:
        """All factors, in order."""
        return list({f.name: f for part in self.parts for f in part.factors}.values())

    @functools.cached_property
    def variables(self) -> list[str]:
        """All variables, in order."""
        return list(dict.fromkeys(name for f in self.factors for name in f.variables))

    @functools.cached_property
    def estimated_parts(self) -> list[Part]:
        """The parts that have a kept column."""
        return [part for part in self.parts if self.kept[part.start : part.stop].any()]

    @functools.cached_property
    def terms(self) -> dict[str, Array]:
        """Each term's positions among the kept columns."""
        owners = np.array([p.term for p in self.parts for _ in range(p.start, p.stop)])[self.kept]
        return {str(term): np.flatnonzero(owners == term) for term in dict.fromkeys(owners)}

    def matrix(self, records: Records, strict: bool = True) -> tuple[Array, Array | None]:
        """The kept columns over `records`, and the rows that are zero for lack of a value."""
        incomplete = records.incomplete(self.variables)
        values = {}
        for factor in self.factors:
            value = values[factor.name] = factor.read(factor.expression.on(records))
            if factor.expression.code:
                undefined: Any = value < 0 if factor.levels else ~np.isfinite(value).all(axis=1)
                undefined = undefined if incomplete is None else undefined & ~incomplete
                if undefined.any():
                    if strict:
                        raise _undefined(factor.expression, records, undefined)
                    incomplete = any_of(incomplete, undefined)

        is_sparse = {part: part.is_sparse for part in self.estimated_parts}
        parts = [part for part in is_sparse if not is_sparse[part]]
        matrix = self._dense_columns(parts, values, records.size)
        if incomplete is not None:
            matrix[incomplete] = 0.0
        if not any(is_sparse.values()):
            return matrix, incomplete
        pieces = [p.build_sparse(values)[:, self._kept(p)] for p in is_sparse if is_sparse[p]]
        dummies = sparse.hstack(pieces, format="csr")
        if incomplete is not None:
            dummies.data[np.repeat(incomplete, np.diff(dummies.indptr))] = 0.0
        mask = np.repeat(list(is_sparse.values()), [self._kept(part).sum() for part in is_sparse])
        return cast(Array, SplitMatrix(matrix, dummies, mask)), incomplete

    def _kept(self, part: Part) -> Array:
        return self.kept[part.start : part.stop]

    def _dense_columns(
        self, parts: Sequence[Part], values: Mapping[str, Array], size: int
    ) -> Array:
        edges = np.cumsum([0, *(self._kept(part).sum() for part in parts)]).tolist()
        matrix = np.empty((size, edges[-1]), order="F")

        def fill(rows: slice) -> None:
            for part, start, stop in zip(parts, edges, edges[1:], strict=False):
                built = part.build(lambda f, c: apply_contrast(values[f.name][rows], c))
                is_whole = stop - start == built.shape[1]
                matrix[rows, start:stop] = built if is_whole else built[:, self._kept(part)]

        widest = max((part.stop - part.start for part in parts), default=1)
        list(parallel_map(fill, row_slices(size, 2**17 // max(widest, 1))))
        return matrix


def _undefined(expression: Expression, records: Records, rows: Array) -> ValueError:
    first = int(np.argmax(rows))
    where = ", ".join(f"{name} = {records.columns[name][first]}" for name in expression.variables)
    return ValueError(
        f"{expression.name} is inf or undefined in {rows.sum()} row(s), the first where {where}. "
        "Change the term, or leave those rows out with subset=."
    )


def design_of_columns(names: Sequence[str], variables: Sequence[str | None]) -> Design:
    """The design of a ready matrix: each column is a variable, or None for the intercept."""
    parts = []
    for j, (name, variable) in enumerate(zip(names, variables, strict=True)):
        factors = () if variable is None else (Factor(Expression.of_column(variable)),)
        parts.append(Part(name, factors, (None,) * len(factors), j, j + 1))
    return Design.of(parts, names)


def design_of_terms(
    terms: Sequence[Term], factors: Mapping[str, Factor], contrasts: Mapping[str, Any], rows: int
) -> Design:
    """The design of a formula's terms, for at most `rows` rows at a time."""
    if () in terms and ("Intercept",) in terms:
        raise ValueError(
            "The formula has an intercept and a column named Intercept. Drop the column."
        )
    _refuse_excess([[factors[name] for name in term] for term in terms], rows)
    used = {name: _Prototype(factors[name], contrasts[name]) for term in terms for name in term}
    patsy_terms = [patsy.Term([used[name] for name in term]) for term in terms]
    environment = patsy.EvalEnvironment([])
    try:
        (info,) = patsy.design_matrix_builders([patsy_terms], lambda: [{}], environment)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(f"Cannot code the formula's factors: {error}") from None
    parts, start, places = [], 0, {term: i for i, term in enumerate(patsy_terms)}
    for term, subterms in info.term_codings.items():
        for subterm in subterms:
            codings = [subterm.contrast_matrices.get(factor) for factor in subterm.factors]
            matrices = tuple(None if coding is None else coding.matrix for coding in codings)
            own = tuple(prototype.factor for prototype in subterm.factors)
            stop = start + subterm.num_columns
            parts.append(Part(term.name(), own, matrices, start, stop, places[term]))
            start = stop
    return Design.of(parts, info.column_names)


@dataclass(eq=False)
class _Prototype:
    """Shows patsy a factor's kind, through its protocol for factors, without any data."""

    factor: Factor
    contrast: Any
    origin = None

    def name(self) -> str:
        return self.factor.name

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        if self.factor.levels is None:
            return np.zeros((1, self.factor.width))
        return patsy.builtins.C([], self.contrast, self.factor.levels)


def _refuse_excess(terms: Sequence[Sequence[Factor]], rows: int) -> None:
    sizes = [math.prod(len(f.levels) if f.levels else f.width for f in term) for term in terms]
    memory = np.inf
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cells = sum(
        math.prod(f.width for f in term) if size > _FEWEST_SPARSE else size
        for term, size in zip(terms, sizes, strict=True)
    )
    if sum(sizes) > MAX_COLUMNS or 8 * rows * cells > 0.7 * memory:
        widest = ":".join(factor.name for factor in terms[int(np.argmax(sizes))])
        raise ValueError(
            f"The formula would need about {sum(sizes):,} columns, of which {widest} takes "
            f"{max(sizes):,}. The limits are {MAX_COLUMNS:,} columns and 70% of memory. If it "
            "identifies rows, remove it. For fixed effects, absorb it, as in 'y ~ x | id'."
        )
