"""The type in which each part of an expression sees a column of numbers.

Arithmetic is done in double precision, since powers of integers overflow and those of float32
lose their digits. Whatever decides between values sees them as they were given, as in pandas:
widened, the float32 0.3 is above 0.3, and long integers are equal to their neighbours.
"""

import ast
import enum
import functools
from typing import Any

import numpy as np

from glmlinks.data.formula import syntax, transforms
from glmlinks.data.reading.columns import Column, is_long, is_number


class Use(enum.IntEnum):
    """What becomes of a value, from the least to the most demanding of its type."""

    ARITHMETIC = enum.auto()
    #: It is compared, rounded or passed to a function that may do so.
    DECISION = enum.auto()
    #: It is a label, a position or text, for which 1 and 1.0 differ.
    LABEL = enum.auto()


#: Calls that compute with their first argument, and calls that hand their arguments on.
_COMPUTING = {
    *transforms.CONTINUOUS,
    *transforms.LEARNERS,
    *("cbrt", "tan", "arctan", "_te", "mean", "std", "var"),
}
_PASSING = {"I", "_number", "where", "fillna"}


@functools.lru_cache(maxsize=1024)
def typed(code: str, use: Use) -> tuple[str, frozenset[str]]:
    """Code that reads each column as ``Q(name, use)``; and those that are more than numbers."""
    exact: set[str] = set()

    def mark(node: ast.AST, use: Use) -> ast.AST:
        if (name := syntax.quoted(node)) is not None:
            if use != Use.ARITHMETIC:
                exact.add(name)
            return syntax.call("Q", ast.Constant(name), ast.Constant(int(use)))
        inner = _use_within(node, use)
        index = getattr(node, "slice", None)
        syntax.map_children(node, lambda child: mark(child, Use.LABEL if child is index else inner))
        if use != Use.LABEL:
            _widen_operands(node)
        return node

    return ast.unparse(mark(syntax.parse(code), use)), frozenset(exact)


def _use_within(node: ast.AST, use: Use) -> Use:
    """The use of a node's operands, given its own."""
    if isinstance(node, ast.Compare):
        return Use.DECISION
    if isinstance(node, ast.BinOp):
        return use if isinstance(node.op, syntax.ARITHMETIC) else max(use, Use.DECISION)
    if not isinstance(node, ast.Call) or syntax.called(node) in _COMPUTING | _PASSING:
        return use
    makes_text = any(ast.unparse(a).strip("'") in ("str", "string") for a in node.args)
    return Use.LABEL if makes_text else max(use, Use.DECISION)


def _widen_operands(node: ast.AST) -> None:
    """Long integers stay exact in sums and differences, but would overflow in anything more."""

    def widened(operand: ast.expr) -> ast.expr:
        return operand if isinstance(operand, ast.Constant) else syntax.call("_floats", operand)

    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Pow):
        node.left = widened(node.left)
    elif isinstance(node, ast.Call) and syntax.called(node) in _COMPUTING and node.args:
        node.args[0] = widened(node.args[0])


def floats(values: Any) -> Any:
    """A Series of integers as floats; anything else as it is."""
    dtype = getattr(values, "dtype", None)
    if dtype is None or not np.ndim(values):
        return values
    holds_integers = dtype.kind == "O" and isinstance(next(iter(values), None), int)
    return values.astype(float) if dtype.kind in "iu" or holds_integers else values


def seen_as(column: Column, use: int) -> Column:
    """A column in the type that suits its use."""
    if is_number(column, "f"):
        return column.astype(float, copy=False) if use == Use.ARITHMETIC else column
    if use == Use.LABEL or not is_number(column, "iuO"):
        return column
    if not is_long(column):
        return column.astype(float)
    return column.astype(object) if is_number(column, "u") else column  # differences would wrap
