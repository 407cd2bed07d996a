"""The two ways in: formulas with a table, and arrays. Both come down to a `Source`."""

import ast
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula import text
from glmlinks.data.formula.design import Design, design_of_columns
from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.scope import Scope
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.borrowing import MOST_COPIED, Loan, blocks_of, checksums
from glmlinks.data.reading.columns import Cleaned
from glmlinks.data.reading.foreign import headers
from glmlinks.data.reading.table import Table
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import parallel_map
lazy from glmlinks.data.distributed import PartitionedTable


@dataclass(frozen=True)
class Formulas:
    """What `from_formula` was given."""

    formula: str | Sequence[str]
    data: Any
    namespace: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Source:
    """A model's outcomes and right-hand sides, before any row has been read.

    Attributes
    ----------
    table : Table
    responses : list of tuple
        Each outcome's name, and its one expression or its two counts.
    sides : list
        Each equation's terms, or its ready design. The scale's comes last.
    factors : dict
        The expression of each factor that the terms name.
    vectors : dict
        Variables that are not columns of the table.
    matrices : list of ndarray
        Ready design matrices for all rows, if there are any.
    formula : str
        Empty for arrays.
    loans : list of Loan
        Of the matrices that are the user's own.
    views : dict
        The loan of each variable that is a column of such a matrix.
    absorbed : list of tuple
        The columns of each factor after a formula's ``|``.
    random : list of RandomText
        The random terms, whose sides come after the outcomes'.
    further : list of str
        The regressors that the sides after the outcomes' explain.
    """

    table: Any
    responses: list[tuple[str, tuple[Expression, ...]]]
    sides: list[Any]
    factors: dict[str, Expression] = field(default_factory=dict)
    vectors: dict[str, Cleaned] = field(default_factory=dict)
    matrices: list[Array] = field(default_factory=list)
    formula: str = ""
    loans: list[Loan] = field(default_factory=list)
    views: dict[str, Loan] = field(default_factory=dict)
    absorbed: list[tuple[str, ...]] = field(default_factory=list)
    random: list[text.RandomText] = field(default_factory=list)
    further: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """Those of the outcomes."""
        return [name for name, _ in self.responses]

    @property
    def offset_keys(self) -> list[str]:
        """What each outcome's offset is called among the row-wise options."""
        return [f"offset of {name}" for name in self.names] if len(self.names) > 1 else ["offset"]

    def expressions(self, equation: int) -> list[Expression]:
        """The factors of one equation."""
        side = self.sides[equation]
        if isinstance(side, Design):
            return [factor.expression for factor in side.factors]
        return [self.factors[name] for name in dict.fromkeys(*term for term in side)]

    def expressions_without(self, outcomes: Container[int]) -> list[Expression]:
        """All responses and then all factors, but for those of some outcomes."""
        groups = [parts for j, (_, parts) in enumerate(self.responses) if j not in outcomes]
        groups += [tuple(self.expressions(k)) for k in range(len(self.sides)) if k not in outcomes]
        return [*group for group in groups]


def open_table(data: Any) -> Any:
    """A `Table`, or its stand-in for a Dask DataFrame."""
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return PartitionedTable(data)
    return Table(data)


def from_formulas(given: Formulas, reserved: Sequence[str], scale_formula: str | None) -> Source:
    """Read the formulas. `reserved` are the columns that options name, which ``.`` skips."""
    table = open_table(given.data)
    formulas = list(given.formula) if isinstance(given.formula, list | tuple) else [given.formula]
    scope = Scope(table, given.namespace)
    responses, rights, absorbed, random = [], [], [], []
    for formula in formulas:
        outcomes, right = text.split(formula, table.names)
        right, own = text.split_absorbed(right)
        right, mixed = text.split_random(right)
        absorbed += own
        random += mixed
        if not outcomes:
            raise ValueError(f"The formula {formula!r} needs an outcome to the left of '~'.")
        responses += [_response(outcome, scope) for outcome in outcomes]
        rights += [right] * len(outcomes)
    rights += [term.right for term in random]
    if scale_formula is not None:
        tilde = "" if "~" in str(scale_formula) else "~"
        rights.append(text.split(tilde + scale_formula, table.names)[1] + " + 1")
    taken = {name for _, parts in responses for part in parts for name in part.variables}
    taken.update(name.strip() for name in reserved)
    taken.update(*absorbed, *(term.grouping for term in random))
    dot = [name for name in table.column_names if name not in taken]
    sides: dict[str, list[text.Term]] = {}
    factors: dict[str, Expression] = {}
    for right in dict.fromkeys(rights):
        sides[right], removed = text.terms(right, dot)
        if "Unnamed: 0" not in right and ("Q('Unnamed: 0')",) in sides[right]:
            raise ValueError(
                "'.' takes in the column 'Unnamed: 0', which is a saved index. Read the file with "
                "index_col=0, or drop that column."
            )
        for name in removed:
            scope.expression(name)  # so that a misspelt one is an error too
        factors |= {name: scope.expression(name) for term in sides[right] for name in term}
    vectors = {name: table.rowwise(name, value) for name, value in scope.vectors.items()}
    described = "; ".join(map(str, formulas))
    terms = [sides[right] for right in rights]
    return Source(
        table, responses, terms, factors, vectors, [], described, absorbed=absorbed, random=random
    )


def _response(source: str, scope: Scope) -> tuple[str, tuple[Expression, ...]]:
    if not source.replace(" ", "").startswith("cbind("):
        expression = scope.expression(source)
        return source if expression.code else expression.variables[0], (expression,)
    try:
        counts = ast.parse(source, mode="eval").body.args  # type: ignore[attr-defined]
    except SyntaxError, AttributeError:
        counts = []
    if len(counts) != 2:
        raise ValueError(f"{source} must have the form cbind(successes, failures).")
    return source, tuple(scope.expression(ast.unparse(count)) for count in counts)


def from_arrays(endog: Any, exog: Any, several: bool, scale_exog: Any = None) -> Source:
    """Name the columns of arrays. Two response columns are counts unless outcomes are `several`."""
    if isinstance(endog, str):
        raise ValueError("For a formula, call from_formula(formula, data).")
    if np.ndim(endog) not in (1, 2):
        raise ValueError("endog must be a vector, or a matrix with a column per outcome.")
    exogs = split_matrices(np.ones(len(endog)) if exog is None else exog)
    indexed = [x for x in (*exogs, endog) if isinstance(x, pd.Series | pd.DataFrame)]
    table = Table(pd.DataFrame(index=indexed[0].index if indexed else range(len(endog))))
    table.is_indexed = bool(indexed)
    vectors: dict[str, Cleaned] = {}

    def register(name: str, column: Cleaned, owner: str) -> str:
        """Columns of one name are one variable only if they are equal."""
        if name in vectors and not _equal(vectors[name].values, column.values):
            name = f"{owner}~{name}"
        vectors[name] = column
        return name

    given = _columns_of(_aligned(table, "endog", endog))
    numbered = [f"y{j + 1}" for j in range(len(given))] if len(given) > 1 else ["y"]
    names = _column_names(endog) or numbered
    variables = [register(n, cols.clean(x), "second") for n, x in zip(names, given, strict=True)]
    parts = tuple(map(Expression.of_column, variables))
    responses: list[tuple[str, tuple[Expression, ...]]] = [(p.name, (p,)) for p in parts]
    if len(parts) == 2 and not several:
        if len({name.partition("[")[0] for name in names}) == 1 and names[0].endswith("]"):
            raise ValueError(
                f"{names[0]} and {names[1]} are the dummies of one outcome, and would be read as "
                "successes and failures. Pass only the column of the level to model."
            )
        responses = [(f"cbind({', '.join(names)})", parts)]
    if len(exogs) not in (1, len(responses)):
        raise ValueError(f"exog has {len(exogs)} matrices for {len(responses)} outcome(s).")

    def outcome_in(column: Cleaned) -> str | None:
        """Of several outcomes, the one that a column repeats. That makes a model recursive."""
        for name in variables if len(responses) > 1 else ():
            values = vectors[name].values
            # Most columns differ within their first rows.
            if _equal(values[:64], column.values[:64]) and _equal(values, column.values):
                return name
        return None

    designs = []
    matrices = []
    loans = []
    views: dict[str, Loan] = {}
    owners = [name for name, _ in responses][: len(exogs)]
    scales = [] if scale_exog is None else [("scale", scale_exog)]
    for owner, values in [*zip(owners, exogs, strict=True), *scales]:
        matrix = _as_matrix(_aligned(table, "exog", values))
        is_small = matrix.size <= MOST_COPIED
        matrix = matrix.copy(order="K") if is_small else matrix
        columns, constant, sums = _inspect(matrix)
        prefix = "z" if owner == "scale" else "x"
        numbered = [f"{prefix}{j + 1}" for j in range(len(columns))]
        if constant is not None:
            numbered = [*numbered[:constant], "const", *numbered[constant:-1]]
        labels = _column_names(values) or numbered
        if len(set(labels)) < len(labels):
            raise ValueError("exog has two columns of the same name. Rename one.")
        own = [
            None if j == constant else outcome_in(column) or register(label, column, owner)
            for j, (label, column) in enumerate(zip(labels, columns, strict=True))
        ]
        designs.append(design_of_columns(labels, own))
        matrices.append(matrix)
        if not is_small:
            loans.append(Loan("the scale's matrix" if owner == "scale" else "exog", matrix, sums))
            views |= {name: loans[-1] for name in own if name and name not in variables}
    for _ in range(len(responses) - len(exogs)):  # further outcomes share the first matrix
        designs.insert(0, designs[0])
        matrices.insert(0, matrices[0])
    return Source(table, responses, designs, {}, vectors, matrices, loans=loans, views=views)


def split_matrices(exog: Any) -> list[Any]:
    """One matrix, or a list with a matrix for each equation, as a list."""
    is_several = isinstance(exog, list | tuple) and len(exog) > 0 and np.ndim(exog[0]) == 2
    return list(exog) if is_several else [exog]


def read_matrix(given: Any) -> tuple[Array, list[Cleaned], int | None]:
    """A matrix of floats, uncopied if it is one; its columns; and which of them is all ones."""
    matrix = _as_matrix(given)
    return matrix, *_inspect(matrix)[:2]


def _as_matrix(given: Any) -> Array:
    if np.ndim(given) not in (1, 2):
        raise ValueError("exog must be a dense matrix with a row for each observation.")
    kinds = given.dtypes if isinstance(given, pd.DataFrame) else [np.asarray(given).dtype]
    are_numbers = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds)
    if np.ma.isMaskedArray(given) or not are_numbers:
        frame = pd.DataFrame(given)
        given = np.array([_floats(label, column) for label, column in frame.items()]).T
    matrix = np.asarray(given, dtype=float)
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _inspect(matrix: Array) -> tuple[list[Cleaned], int | None, list[Array]]:
    """In one pass: the columns, which of them is all ones, and the checksums."""
    # Only a column that is 1 in some fifty rows needs to be checked in all.
    candidates = np.flatnonzero((matrix[:: len(matrix) // 50 + 1] == 1).all(axis=0))

    def inspect(rows: slice) -> tuple[Array, bool, list[bool]]:
        block = matrix[rows]
        return *checksums(block), [bool((block[:, j] == 1).all()) for j in candidates]

    sums, are_finite, are_ones = zip(*parallel_map(inspect, blocks_of(matrix)), strict=True)
    columns = [Cleaned(column) if all(are_finite) else cols.clean(column) for column in matrix.T]
    constant = next((int(j) for j in candidates[np.all(are_ones, axis=0)]), None)
    return columns, constant, list(sums)


def _floats(label: Any, column: pd.Series) -> Array:
    values, missing, _ = cols.clean(column)
    values = cols.numbers(f"The column {label!r} of exog", values)
    return values if missing is None else np.where(missing, np.nan, values)


def _aligned(table: Table, name: str, values: Any) -> Any:
    if isinstance(values, pd.Series | pd.DataFrame):
        return table.align(name, values)
    if len(values) != len(table):
        raise ValueError(f"endog and exog differ in length: {len(table)} and {len(values)} rows.")
    return values


def _columns_of(values: Any) -> list[Any]:
    if np.ndim(values) == 1:
        return [values]
    if isinstance(values, pd.DataFrame):
        return [column for _, column in values.items()]
    return list(np.asanyarray(values).T)


def _column_names(values: Any) -> list[str]:
    if names := headers(values):
        return names
    return [str(values.name)] if getattr(values, "name", None) else []


def _equal(left: cols.Column, right: cols.Column) -> bool:
    if not (cols.is_number(left, "biuf") and cols.is_number(right, "biuf")):
        return pd.Series(left).equals(pd.Series(right))
    return np.array_equal(left, right, equal_nan=True)
