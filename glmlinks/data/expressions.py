"""Python expressions in formulas, reduced to row-wise functions of named columns."""

from __future__ import annotations

import ast
import builtins
import functools
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data import transforms
from glmlinks.data.columns import Column, Selected, in_order, is_number
from glmlinks.data.messages import suggestion
from glmlinks.data.records import Records
from glmlinks.numerics import Array

_HANDLES_MISSING = re.compile(r"\b(fillna|isna|isnull|notna|notnull|isnan|nan_to_num)\(")
_COMPARES = re.compile(r"[<>]|[=!]=|\.(isin|between|isna|notna|eq|ne|lt|le|gt|ge)\(")
_USES_ROW_ORDER = re.compile(r"\.(shift|diff|cum\w+|roll\w*|pct_change|ewm|expanding|[fb]fill)\(")
_MOST_INDIVIDUALS = 10**8


@dataclass(frozen=True)
class Expression:
    """A factor or an outcome of a formula.

    Attributes
    ----------
    name : str
        As the user wrote it.
    variables : tuple of str
        The columns that it reads.
    code : str
        Its source with columns written ``Q('name')``; empty if it is just a column.
    namespace : dict
        The user's own functions and constants that `code` names.
    orders : dict
        The levels of its ordered variables, which new data may have as plain text.
    """

    name: str
    variables: tuple[str, ...]
    code: str = ""
    namespace: dict[str, Any] = field(default_factory=dict, compare=False)
    orders: dict[str, list[Any]] = field(default_factory=dict, compare=False)

    @property
    def compares(self) -> bool:
        """Whether it makes a comparison."""
        return bool(_COMPARES.search(self.code))

    @property
    def is_arithmetic(self) -> bool:
        """Whether it calls only functions that are known to work row by row."""
        called = set(re.findall(r"([\w.]+)\(", self.code))
        return (
            not self.namespace.keys() - {"np"}
            and ")." not in self.code
            and called <= transforms.ROWWISE
        )

    @property
    def handles_missing(self) -> bool:
        """Whether the expression itself says what a missing value becomes."""
        return bool(_HANDLES_MISSING.search(self.code))

    @property
    def is_declared(self) -> bool:
        """Whether it is wrapped in ``C(...)``."""
        return self.code.startswith(("C(", "factor("))

    def evaluate(self, columns: Mapping[str, Column]) -> Any:
        """Its value: a Series, an array or `Declared` categories."""
        if not self.code:
            return columns[self.variables[0]]
        raw = {name: columns[name] for name in self.variables}
        size = max(map(len, raw.values()), default=1)
        series = {name: self._as_series(name, column, size) for name, column in raw.items()}
        scope = {**transforms.FUNCTIONS, **self.namespace, "Q": series.__getitem__}
        try:
            with np.errstate(all="ignore"):
                return eval(_compile(self.code), scope)
        except Exception as error:
            text = [name for name, column in raw.items() if isinstance(column, pd.Categorical)]
            hint = "".join(
                f" The column {name!r} holds text, such as {raw[name][0]!r}." for name in text
            )
            raise ValueError(f"Cannot evaluate {self.name}: {error}.{hint}") from error

    def on(self, records: Records) -> Any:
        """Its value over `records`, computed once."""
        if not self.code:
            return self.evaluate(records.columns)
        if self.code not in records.evaluated:
            records.evaluated[self.code] = self.evaluate(records.columns)
        return records.evaluated[self.code]

    def _as_series(self, name: str, column: Column, size: int) -> pd.Series:
        if name in self.orders:
            column = in_order(name, column, self.orders[name])
        if len(column) < size:
            column = column[np.zeros(size, dtype=np.intp)]
        if not self.is_declared:
            if is_number(column, "iu"):
                column = column.astype(float)  # integer powers overflow silently
            elif isinstance(column, pd.Categorical) and not column.ordered:
                column = np.asarray(column)
        return pd.Series(column, copy=False)

    def frozen(self, records: Records) -> Expression:
        """The same expression with means, knots and the like fixed at their values in `records`."""
        if "(" not in self.name or not self.code:
            return self
        tree = _Freezer(self, records).visit(ast.parse(self.code, mode="eval"))
        orders = {}
        if self.compares or ".cat." in self.code:
            orders = records.reduce(functools.partial(_orders, self.variables), lambda a, b: a)
        return replace(self, code=ast.unparse(tree), orders=orders)


def _orders(names: tuple[str, ...], records: Records) -> dict[str, list[Any]]:
    columns = {name: records.columns[name] for name in names}
    return {n: c.categories.tolist() for n, c in columns.items() if getattr(c, "ordered", False)}


@functools.lru_cache(maxsize=1024)
def _compile(code: str) -> Any:
    return compile(code, "<formula>", "eval")


class Scope:
    """Resolves the names in a formula: to columns first, then to the caller's own objects."""

    def __init__(self, columns: list[str], rows: int | None, namespace: Mapping[str, Any]) -> None:
        # Python normalises identifiers, so a typed name can differ from its column's.
        self._columns = {unicodedata.normalize("NFKC", name): name for name in columns}
        self._columns |= {name: name for name in columns}
        self._rows, self._namespace = rows, namespace
        #: The caller's arrays that have a value per row, and so serve as columns.
        self.vectors: dict[str, Any] = {}

    def expression(self, source: str) -> Expression:
        """Read one factor or outcome."""
        if source in self._columns:
            return Expression(source, (self._columns[source],))
        try:
            tree = ast.parse(source, mode="eval")
        except SyntaxError:
            raise ValueError(
                f"Cannot read {source!r} in the formula. Put a column name that has spaces or "
                "symbols in backticks: `my column`."
            ) from None
        if _USES_ROW_ORDER.search(source):
            raise ValueError(
                f"{source} depends on the order of the rows, some of which a fit may leave out. "
                "Compute it as a column of the data and use that."
            )
        called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        local |= {n.id for n in _names(tree) if isinstance(n.ctx, ast.Store)}
        namespace: dict[str, Any] = {}

        def rewrite(node: ast.AST) -> ast.AST:
            if (quoted := _quoted(node)) is not None:
                return _quote(self._column(quoted.strip()))
            if isinstance(node, ast.Name) and node.id not in local:
                column = self._resolve(node.id, id(node) in called, namespace)
                return node if column is None else _quote(column)
            return _as_in_r(_map_children(node, rewrite))

        body = rewrite(tree.body)
        if not (variables := _variables(body)):
            raise ValueError(f"{source} in the formula uses no column of the data.")
        code = "" if _quoted(body) is not None else ast.unparse(body)
        return Expression(source, variables, code, namespace)

    def _column(self, name: str) -> str:
        if name not in self._columns:
            raise ValueError(
                f"The formula uses {name!r}, which is not a column of the data. "
                + suggestion(name, dict.fromkeys(self._columns.values()))
            )
        return self._columns[name]

    def _resolve(self, name: str, is_called: bool, namespace: dict[str, Any]) -> str | None:
        """The column that `name` stands for; None if it is something else."""
        if name in self._columns and not is_called:
            return self._columns[name]
        is_ours = name in transforms.FUNCTIONS or name in transforms.LEARNERS
        if name in self._namespace and name not in ("C", "I"):
            value = self._namespace[name]
            if isinstance(value, np.ndarray | pd.Series) and value.shape == (self._rows,):
                self.vectors[name] = value
                return name
            home = str(getattr(value, "__module__", "")).partition(".")[0]
            if not is_ours or (callable(value) and home not in ("patsy", "math")):
                namespace[name] = value
                return None
        if is_ours or (hasattr(builtins, name) and (is_called or name in _TYPE_NAMES)):
            return None
        if is_called:
            known = [n for n in (*transforms.FUNCTIONS, *transforms.LEARNERS) if n[0] != "_"]
            raise ValueError(f"The formula calls the unknown {name}(). {suggestion(name, known)}")
        return self._column(name)


_TYPE_NAMES = ("int", "float", "bool", "str")


class _Freezer(ast.NodeTransformer):
    def __init__(self, expression: Expression, records: Records) -> None:
        self.expression, self.records = expression, records

    def part(self, node: ast.expr) -> Expression:
        return replace(self.expression, code=ast.unparse(node), variables=_variables(node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if name in transforms.AGGREGATES and _variables(node):
            whole = self.records.whole(f"{name}() in a formula")
            repeats = whole.repeats(_variables(node))
            if repeats.sum() > max(_MOST_INDIVIDUALS, whole.size):
                raise ValueError(
                    f"{name}() would repeat the rows too often. Write its value instead."
                )
            individuals = Selected(
                whole.columns, np.repeat(np.arange(whole.size), repeats.astype(int))
            )
            value = self.part(node).evaluate(individuals)
            return (
                _parse(repr(float(value))) if isinstance(value, float | int | np.number) else node
            )
        is_learner = isinstance(node.func, ast.Name) and name in transforms.LEARNERS
        if is_learner and node.args and name not in self.expression.namespace:
            return self.learn(name, node)
        return node

    def learn(self, name: str, node: ast.Call) -> ast.AST:
        first = self.part(node.args[0])
        argument = transforms.Argument(
            self.records, functools.partial(_finite_values, first), first.variables
        )
        arguments = [self.part(value).evaluate({}) for value in node.args[1:]]
        options = {str(k.arg): self.part(k.value).evaluate({}) for k in node.keywords}
        try:
            template = transforms.LEARNERS[name](argument, *arguments, **options)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Cannot evaluate {self.expression.name}: {error}") from error

        def substitute(part: ast.AST) -> ast.AST:
            is_slot = isinstance(part, ast.Name) and part.id == "_"
            return node.args[0] if is_slot else _map_children(part, substitute)

        return substitute(_parse(template))


def _finite_values(expression: Expression, records: Records) -> Array:
    values = np.asarray(expression.on(records), dtype=float)
    if not np.isfinite(values).all():
        raise ValueError(f"its argument is not finite in {np.sum(~np.isfinite(values))} row(s).")
    return values


def _as_in_r(node: ast.AST) -> ast.AST:
    """Make truth values add up as numbers, and 0/1 columns combine as truth values."""

    def call(name: str, operand: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(name), [operand], []) if _variables(operand) else operand

    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        node.left = call("_number", node.left)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        node.left, node.right = call("_truth", node.left), call("_truth", node.right)
    return node


def _parse(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def _names(tree: ast.AST) -> list[ast.Name]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name)]


def _quote(name: str) -> ast.Call:
    return ast.Call(ast.Name("Q"), [ast.Constant(name)], [])


def _quoted(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            return str(name)
    return None


def _variables(tree: ast.AST) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in ast.walk(tree) if (name := _quoted(node))))


def _map_children(node: ast.AST, function: Any) -> ast.AST:
    for name, child in ast.iter_fields(node):
        if isinstance(child, ast.AST):
            setattr(node, name, function(child))
        elif isinstance(child, list):
            setattr(node, name, [function(c) if isinstance(c, ast.AST) else c for c in child])
    return node
