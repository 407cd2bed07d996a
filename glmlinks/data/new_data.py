"""Other rows than the fit's, read as the fit's were: for predictions and held-out checks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.dataset import Dataset
from glmlinks.data.formula.expressions import not_rowwise
from glmlinks.data.formula.learning import works_by_row
from glmlinks.data.messages import listing, warn
from glmlinks.data.reading.columns import Cleaned, Column
from glmlinks.data.reading.foreign import headers, to_frame
from glmlinks.data.reading.records import label_key
from glmlinks.data.reading.table import Table
from glmlinks.data.rows import read_rows, variables_of
from glmlinks.data.sample import weigh
from glmlinks.data.sources import read_matrix, split_matrices
from glmlinks.data.specification import Specification
from glmlinks.numerics import Array

#: The names that we, pandas and polars give to columns that have none.
_DEFAULT_NAME = re.compile(r"(.*~)?([xyz]|column_)?\d+|const")


def read(
    spec: Specification,
    data: Any,
    *,
    purpose: str = "rows",
    offset: Any = None,
    fixed: Mapping[str, Column] | None = None,
    labels: Sequence[str] = (),
) -> Dataset:
    """Read new data.

    Parameters
    ----------
    spec : Specification
    data
        A table. For a model built from arrays, also ``exog`` or, to be scored, ``(endog, exog)``.
    purpose : {"rows", "average", "score"}
        "rows" keeps every row and marks those that lack a value. The others drop those rows and
        use the fit's weight columns where the data have them; "score" needs the outcomes too.
    offset
        As in the fit. Needed if that was not a column name.
    fixed : dict
        Columns of one value, which stand in for the data's.
    labels : sequence of str
        Options such as "groups" to read too.
    """
    endog = None
    if purpose == "score" and not spec.formula and isinstance(data, tuple):
        endog, data = data
    if isinstance(data, pd.Series):
        data = _row_or_column(spec, data)
    vectors: dict[str, Cleaned] = {}
    matrices: list[Array] = []
    if spec.formula or isinstance(data, Mapping) or _is_matched_by_name(spec, headers(data)):
        table = Table(data)
    else:
        table, vectors, matrices = _read_arrays(spec, data)
    responses = [source for outcome in spec.outcomes for source in outcome.sources]
    if endog is not None:
        given = pd.DataFrame(endog)
        for j, source in enumerate(responses):  # a single column can stand for all outcomes
            vectors[source.name] = table.rowwise("endog", given.iloc[:, min(j, given.shape[1] - 1)])
    repeated = np.zeros(len(table), dtype=np.intp)
    vectors |= {name: Cleaned(value[repeated]) for name, value in (fixed or {}).items()}

    with_outcomes = purpose == "score" or (purpose == "average" and _has_counts(spec, table))
    options = _offsets(spec, offset) | {name: _option_column(spec, name) for name in labels}
    for key in map(label_key, spec.absorbed.variables if spec.absorbed else ()):
        options[key] = _absorbed_column(spec, key)
    if "trials" in spec.option_columns and with_outcomes:
        options["trials"] = _option_column(spec, "trials")
    if purpose != "rows":
        options |= _weight_columns(spec, table)
    for key, value in options.items():
        if isinstance(value, str) and value in vectors:
            options[key] = vectors[value]

    expressions = [factor.expression for factor in spec.factors]
    for factor in spec.factors:
        factor.require_rowwise()
    if with_outcomes:
        for source in responses:
            source.require_rowwise()
        expressions += responses
    variables = set(variables_of(expressions))
    optional = variables | set(options) if purpose == "rows" else variables - _always_needed(spec)
    optional |= {str(spec.equations[j].offset) for j in spec.observation.partly_seen}
    records = read_rows(expressions, vectors, options, optional, table)
    if not records.size and purpose != "rows":
        raise ValueError("The data have no complete row.")
    for expression in expressions:
        # Clipping or filling in by the other rows may have had nothing to do in the fit.
        if not works_by_row(expression, records):
            raise not_rowwise(expression.name)
    sample = spec.sample(
        records, [] if fixed else matrices, with_outcomes, strict=purpose != "rows"
    )
    if purpose == "score" and spec.absorbed and (unseen := sample.incomplete[0]) is not None:
        raise ValueError(
            f"{unseen.sum():,} row(s) have an absorbed level that was not in the fit, and so no "
            "prediction. Leave them out."
        )
    if "trials" in options and not with_outcomes:
        sample = replace(sample, frequency=weigh(sample.frequency, records.options["trials"]))
    return Dataset(spec, records.dropped, sample, records, table)


def _has_counts(spec: Specification, table: Table) -> bool:
    """Whether the response is counts, and the table has all their columns."""
    names = spec.outcomes[0].variables
    if "trials" in spec.option_columns:
        names.append(spec.option_columns["trials"])
    return spec.outcomes[0].form != "binary" and all(name in table for name in names)


def _weight_columns(spec: Specification, table: Table) -> dict[str, str]:
    """Those of the fit's columns of weights and trials that the table has."""
    found = {}
    for key in ("freq_weights", "sampling_weights", "trials"):
        if spec.option_columns.get(key) and spec.option_columns[key] in table:
            found[key] = spec.option_columns[key]
    if lacking := {"freq_weights", "sampling_weights"} & set(spec.option_columns) - set(found):
        warn(
            f"The fit had {lacking.pop()}, but the new data have no such column, so their rows "
            "count equally. To weight them, name a column in the fit and include it here.",
            UserWarning,
        )
    return found


def _always_needed(spec: Specification) -> set[str]:
    """The variables of the outcomes that are seen in every row, and of their equations."""
    partly_seen = spec.observation.partly_seen
    designs = [eq.design for eq in spec.equations if eq.outcome not in partly_seen]
    outcomes = [outcome for j, outcome in enumerate(spec.outcomes) if j not in partly_seen]
    designs += spec.random.designs if spec.random else []
    return set().union(*(d.variables for d in designs), *(o.variables for o in outcomes))


def _row_or_column(spec: Specification, series: pd.Series) -> Any:
    if series.index.isin(spec.variables).any():
        return to_frame(series)
    if isinstance(series.name, str) and series.name.strip() in spec.variables:
        return series.to_frame()
    if spec.formula and spec.variables:
        raise ValueError(
            f"The Series {series.name!r} is neither a row nor one of the variables "
            f"{listing(spec.variables)}. Pass a DataFrame with those columns."
        )
    return series


def _is_matched_by_name(spec: Specification, names: list[str]) -> bool:
    """Columns go by position only if either the fit's or the new ones have no names to go by."""
    if not names:
        return False
    if not spec.variables or not set(names).isdisjoint(spec.variables):
        return True
    fit_has_names = not all(_DEFAULT_NAME.fullmatch(name) for name in spec.variables)
    return fit_has_names and not all(_DEFAULT_NAME.fullmatch(name) for name in names)


def _option_column(spec: Specification, option: str) -> str:
    if not spec.option_columns.get(option):
        message = (
            f"This needs {option} for the new rows. Fit the model by formula with {option}= the "
            "name of a column, and give the new data that column."
        )
        if option == "groups":
            message += " The wide form has intercepts only for the rows of the fit."
        raise ValueError(message)
    return spec.option_columns[option]


def _absorbed_column(spec: Specification, key: str) -> str:
    if not spec.option_columns[key]:
        raise ValueError(
            "New rows need their levels of the absorbed factors. Fit by formula, as in "
            "'y ~ x | id'; or add up params and fixed_effects yourself."
        )
    return spec.option_columns[key]


def _offsets(spec: Specification, offset: Any) -> dict[str, Any]:
    keys = {equation.name: equation.offset for equation in spec.equations if equation.offset}
    if offset is not None and not keys:
        raise ValueError("The model was fitted without an offset, so it cannot take one.")
    given = {}
    for name, key in keys.items():
        value = offset.get(name) if isinstance(offset, Mapping) else offset
        if value is None and not spec.option_columns[key]:
            raise ValueError(
                "The model was fitted with an offset that is not a column of the data. "
                "Pass offset= for the new rows; offset=0 leaves it out."
            )
        given[key] = spec.option_columns[key] if value is None else value
    return given


def _read_arrays(spec: Specification, exog: Any) -> tuple[Table, dict[str, Cleaned], list[Array]]:
    """Matrices for a model that was built from arrays, matched by position."""
    given = split_matrices(exog)
    if len(given) not in (1, len(spec.equations)):
        raise ValueError(
            f"Give one matrix, or one for each of the {len(spec.equations)} equations."
        )
    if len(given) == 1:
        given = given * len(spec.equations)
    vectors, matrices = {}, []
    for equation, values in zip(spec.equations, given, strict=True):
        design, width = equation.design, len(equation.design.all_names)
        is_one_row = width > 1 and np.ndim(values) == 1
        matrix, columns, _ = read_matrix(np.atleast_2d(values) if is_one_row else values)
        if matrix.shape[1] != width:
            raise ValueError(
                f"The new data have {matrix.shape[1]} column(s), but {equation.name} was fitted "
                f"with {width}, any constant included. For equations with different matrices, "
                "pass a list of them."
            )
        for part, column in zip(design.parts, columns, strict=True):
            if part.factors:
                vectors[part.factors[0].name] = column
            elif (column.values != 1).any():
                raise ValueError(f"Column {part.start} was the constant, and must be all ones.")
        matrices.append(matrix)
    is_indexed = isinstance(given[0], pd.DataFrame)
    table = Table(pd.DataFrame(index=given[0].index if is_indexed else range(len(matrices[0]))))
    table.is_indexed = is_indexed
    return table, vectors, matrices
