"""From a table to the records that some expressions need: for a fit and for new data alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from glmlinks.data.formula.expressions import Expression
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Cleaned
from glmlinks.data.reading.records import Records, gather
from glmlinks.data.reading.table import Table


def read_rows(
    expressions: Sequence[Expression],
    vectors: Mapping[str, Cleaned],
    options: Mapping[str, Any],
    optional: set[str],
    table: Table,
    subset: Any = None,
    missing: str = "drop",
) -> Records:
    """The rows of `subset` that are complete, but for the `optional` variables and options.

    A variable is one of the `vectors` or else a column of the table. The row-wise `options` are
    in any form that `Table.rowwise` takes.
    """
    required = required_variables(expressions)
    exact = {name for expression in expressions for name in expression.exact_variables}
    bare = {expression.variables[0] for expression in expressions if not expression.code}
    columns = {}
    for name in variables_of(expressions):
        column = vectors[name] if name in vectors else table.column(name)
        if name not in required:
            column = _holding_its_gaps(name, column)
        is_narrow = cols.is_number(column.values, "f") and name not in exact
        if is_narrow or (cols.is_number(column.values, "O") and name in bare):
            column = column._replace(values=column.values.astype(float, copy=False))
        columns[name] = column
    rowwise = {key: table.rowwise(key, value) for key, value in options.items()}
    chosen = None if subset is None else table.mask(subset)
    return gather(table.frame.index, columns, rowwise, chosen, missing, optional)


def variables_of(expressions: Iterable[Expression]) -> list[str]:
    """The variables that the expressions read, in order."""
    return list(dict.fromkeys(name for e in expressions for name in e.variables))


def required_variables(expressions: Iterable[Expression]) -> set[str]:
    """The variables whose missing values no expression deals with."""
    return set(variables_of(e for e in expressions if not e.handles_missing))


def _holding_its_gaps(name: str, column: Cleaned) -> Cleaned:
    """A column that holds its missing values itself, as NaN, for a term to fill in."""
    if column.missing is None or not cols.is_number(column.values, "biuO"):
        return column._replace(missing=None)
    if cols.is_long(column.values):
        raise ValueError(
            f"{name} holds integers too long for floats, and missing values. Fill those in the "
            "data, and not in the formula."
        )
    return Cleaned(column.with_nan())
