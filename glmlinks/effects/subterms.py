"""Pieces of a term's code, such as ``date.dt.year``, that can be read and set like columns."""

import ast
import copy
import functools
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula import syntax
from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.formula.transforms import CONTINUOUS, Declared
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Column

#: Values for some variables, factors or subterms, by their names.
Setting = Mapping[str, Column]

#: Calls that change only the type of their argument.
_WRAPPERS = {"I", "_number", "_truth"}
#: Calls and operators that are known to have no jumps. Anything else is tried on the data.
_CONTINUOUS_CALLS = {*_WRAPPERS, *CONTINUOUS, "fillna", "nan_to_num"}
_CONTINUOUS_OPERATORS = (*syntax.ARITHMETIC, ast.USub, ast.UAdd)
#: What is inside these cannot be evaluated on its own.
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ARRAYS = (pd.Series, pd.Index, np.ndarray, pd.api.extensions.ExtensionArray)


def whole(expression: Expression) -> Expression:
    """An expression under the name that it has as a subterm, which is without ``I()``."""
    return _subterm(expression, expression.code) if expression.code else expression


def operands(expression: Expression) -> list[Expression]:
    """The largest pieces of an expression that read the data."""
    nodes = _operands(syntax.parse(expression.code)) if expression.code else ()
    return [_subterm(expression, ast.unparse(node)) for node in nodes]


def subterm_names(factor: Factor) -> Mapping[str, str]:
    """The code of each subterm by its name. Only the whole of ``C(...)`` can be set."""
    return _codes(factor.expression.code, not factor.expression.is_declared)


def subterm(factor: Factor, name: str) -> Expression:
    """The subterm of a factor that is called `name`."""
    return _subterm(factor.expression, subterm_names(factor)[name])


def reading(expression: Expression, names: Container[str]) -> Expression:
    """The expression with its subterms among `names` read from columns of those names."""
    inside = _codes(expression.code, not expression.is_declared)
    if not (chosen := frozenset(name for name in inside if name in names)):
        return expression
    code, variables = _cut(expression.code, chosen)
    return replace(expression, code=code, variables=variables, witness=None)


def factor_reading(factor: Factor, names: Container[str]) -> Factor:
    """`reading`, for a factor."""
    expression = reading(factor.expression, names)
    return factor if expression is factor.expression else replace(factor, expression=expression)


def evaluate(expression: Expression, columns: Mapping[str, Column]) -> Column | None:
    """An expression's value as a column; None if it is something else, such as a matrix."""
    value = expression.evaluate(columns)
    while isinstance(value, Declared):
        value = value.data
    if not isinstance(value, _ARRAYS) or np.ndim(value) != 1:
        return None
    cleaned = cols.clean(value)
    return cleaned.with_nan() if cols.is_number(cleaned.values, "iu") else cleaned.values


def column(expression: Expression, columns: Mapping[str, Column]) -> Column:
    """The value of an expression that is known to be a column."""
    return evaluate(expression, columns) if expression.code else columns[expression.variables[0]]


def is_continuous(expression: Expression, moving: Iterable[str]) -> bool:
    """Whether the code alone shows that there is no jump in the `moving` variables."""
    own_functions = frozenset(expression.namespace)
    return not expression.code or _is_continuous(expression.code, frozenset(moving), own_functions)


@functools.lru_cache(maxsize=1024)
def _is_continuous(code: str, moving: frozenset[str], own_functions: frozenset[str]) -> bool:
    def check(node: ast.AST) -> bool:
        if syntax.quoted(node) is not None or moving.isdisjoint(syntax.variables(node)):
            return True
        parts = list(ast.iter_child_nodes(node))
        match node:
            case ast.Call():
                is_known = syntax.called(node) in _CONTINUOUS_CALLS - own_functions
                parts = [*node.args, *node.keywords, *ast.iter_child_nodes(node.func)]
            case ast.BinOp() | ast.UnaryOp():
                is_known = isinstance(node.op, _CONTINUOUS_OPERATORS)
            case ast.Subscript():
                is_known = not syntax.variables(node.slice)
            case _:
                is_known = isinstance(node, ast.keyword)
        return is_known and all(map(check, parts))

    return check(syntax.parse(code))


def _subterm(expression: Expression, code: str) -> Expression:
    name, code, variables = _described(code)
    return replace(expression, name=name, code=code, variables=variables, witness=None)


@functools.lru_cache(maxsize=1024)
def _described(code: str) -> tuple[str, str, tuple[str, ...]]:
    """The name, the code and the variables of a subterm."""
    node = _unwrapped(syntax.parse(code))
    if (name := syntax.quoted(node)) is not None:
        return name, "", (name,)
    return _name(node), ast.unparse(node), syntax.variables(node)


@functools.lru_cache(maxsize=1024)
def _codes(code: str, with_inner: bool) -> dict[str, str]:
    """The code of an expression by its name; and `with_inner`, that of all its subterms."""
    codes = {}
    nodes = [_unwrapped(syntax.parse(code))] if code else []
    while nodes:
        if syntax.quoted(node := nodes.pop()) is None:
            codes[_name(node)] = ast.unparse(node)
            if with_inner:
                nodes.extend(_operands(node))
    return codes


@functools.lru_cache(maxsize=1024)
def _cut(code: str, names: frozenset[str]) -> tuple[str, tuple[str, ...]]:
    """The code that reads the named subterms as columns, and its variables."""

    def cut(node: ast.AST) -> ast.AST:
        if isinstance(node, ast.expr) and node is _unwrapped(node) and _name(node) in names:
            return syntax.quote(_name(node))
        return syntax.map_children(node, cut)

    tree = cut(_unwrapped(syntax.parse(code)))
    return "" if syntax.quoted(tree) is not None else ast.unparse(tree), syntax.variables(tree)


def _name(node: ast.expr) -> str:
    """A subterm as a user would write it: without ``Q()`` and without wrappers."""

    def as_written(part: Any) -> ast.AST:
        if (name := syntax.quoted(part := _unwrapped(part))) is not None:
            return ast.Name(name if name.isidentifier() else f"`{name}`")
        return syntax.map_children(part, as_written)

    return ast.unparse(as_written(copy.deepcopy(node)))


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, _SCOPES):
        return
    for child in ast.iter_child_nodes(node):
        is_method = child is getattr(node, "func", None)
        is_value = isinstance(child, ast.expr) and not isinstance(child, ast.Starred | ast.Slice)
        if is_method or not is_value:
            yield from _operands(child)
        elif isinstance(child, ast.expr) and syntax.variables(child):
            yield _unwrapped(child)


def _unwrapped(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Call) and getattr(node.func, "id", None) in _WRAPPERS:
        node = node.args[0]
    return node
