"""Conditions such as ``subset="age > 40"``, in the language of pandas' ``query``."""

import ast
import functools
import operator
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

#: A string, which is passed over; a name in backticks; or a bare name or an operator.
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|`([^`]*)`|((?<![\w.])[^\W\d]\w*|[&|])""")
_TESTS_FOR_MISSING = re.compile(r"\.(isna|isnull|notna|notnull|fillna)\(")


def is_condition(subset: Any, columns: Any) -> bool:
    """Whether a subset is text that names no column, and is no mistyped name of one."""
    return isinstance(subset, str) and subset not in columns and not subset.isidentifier()


def names_in(condition: str, columns: Any) -> list[str]:
    """The columns that it reads."""
    names = (quoted or bare for quoted, bare in _TOKEN.findall(condition))
    return list(dict.fromkeys(name for name in names if name and name in columns))


def evaluated(condition: str, columns: Mapping[str, Any]) -> Any:
    """Its truth values. As in R, a row for which missing values leave it open is not chosen."""
    keys = {name: f"_{i}" for i, name in enumerate(columns)}
    frame = pd.DataFrame({keys[name]: pd.Series(own).array for name, own in columns.items()})
    # As in pandas, these bind less tightly than a comparison.
    words = keys | {"&": " and ", "|": " or "}
    text = _TOKEN.sub(lambda found: words.get(found[1] or found[2], found[0]), condition)
    try:
        return _truth(ast.parse(text.strip(), mode="eval").body, frame).fillna(False).to_numpy(bool)
    except Exception as error:
        raise ValueError(
            f"Cannot evaluate subset={condition!r}: {error}. Write it with the data's columns, as "
            """in "age > 40 and sex == 'F'", or pass truth values."""
        ) from error


def _truth(node: ast.expr, frame: pd.DataFrame) -> pd.Series:
    """True, false or missing. On its own, pandas takes a missing value to differ from any."""
    if isinstance(node, ast.BoolOp):
        combine = operator.and_ if isinstance(node.op, ast.And) else operator.or_
        return functools.reduce(combine, (_truth(part, frame) for part in node.values))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert):
        return ~_truth(node.operand, frame)
    text = ast.unparse(node)
    values = frame.eval(text, engine="python", local_dict={}, global_dict={})
    if not (isinstance(values, pd.Series) and values.dropna().isin([0, 1]).all()):
        raise TypeError("it is not true or false in each row")
    used = [] if _TESTS_FOR_MISSING.search(text) else names_in(text, frame)
    return values.astype("boolean").mask(frame[used].isna().any(axis=1))
