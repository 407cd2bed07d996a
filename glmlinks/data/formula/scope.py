"""The names in a formula: which are columns, and what is kept of the caller's own objects."""

import ast
import builtins
import copy
import enum
import re
import types
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula import syntax, transforms
from glmlinks.data.formula.expressions import Expression
from glmlinks.data.messages import suggestion
from glmlinks.data.reading.table import Table

_USES_ROW_ORDER = re.compile(r"\.(shift|diff|cum\w+|roll\w*|pct_change|ewm|expanding|[fb]fill)\(")
_TYPE_NAMES = ("int", "float", "bool", "str")
_CONTAINERS = (list, tuple, dict, set, np.ndarray, pd.Series, pd.DataFrame, pd.Index)
_ALIGNING = {"fillna", "where", "mask", "clip", "combine_first", "between", "groupby"}
_ALIGNING |= {"add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge"}
_LOOKING_UP = {"map", "isin", "replace"}
#: Our form of some of R's special terms.
_IN_R = {
    "strata": "For matched sets, use gl.clogit('y ~ x', data, groups='id'); in a survey, strata=.",
    "s": "For a smooth term, write ns(x, df=4) or rcs(x, 4); they are not penalised.",
    "cluster": "Use fit(cov_type='cluster', cov_kwds={'groups': 'id'}).",
}


class _Place(enum.Enum):
    """Where a part of an expression stands."""

    ANY = enum.auto()
    CALLED = enum.auto()
    #: Where pandas matches a Series to the rows by its index.
    ALIGNED = enum.auto()
    #: Where values are a table to look in, however many there are.
    TABLE = enum.auto()


class Scope:
    """Resolves the names in a formula: to columns first, then to the caller's own objects."""

    def __init__(self, table: Any, namespace: Mapping[str, Any]) -> None:
        # Python normalises identifiers, so a typed name can differ from its column's.
        self._columns = {unicodedata.normalize("NFKC", name): name for name in table.names}
        self._columns |= {name: name for name in table.names}
        # The caller's arrays cannot be matched to the rows of a table that is in partitions.
        self._frame = table.frame if isinstance(table, Table) else None
        self._namespace = namespace
        #: The caller's arrays that have a value per row, and so serve as columns.
        self.vectors: dict[str, Any] = {}
        # Of the expression being read: its own variables, and the caller's objects that it names.
        self._local: set[str] = set()
        self._kept: dict[str, Any] = {}

    def expression(self, source: str) -> Expression:
        """Read one factor or outcome."""
        if source in self._columns:
            return Expression(source, (self._columns[source],))
        try:
            tree = syntax.parse(source)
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
        self._kept = {}
        self._local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        self._local |= {n.id for n in syntax.names(tree) if isinstance(n.ctx, ast.Store)}
        body = self._rewrite(tree, _Place.ANY)
        if not (variables := syntax.variables(body)):
            raise ValueError(f"{source} in the formula uses no column of the data.")
        if syntax.quoted(body) is not None:
            return Expression(source, variables)
        namespace = {
            name: copy.deepcopy(value) if isinstance(value, _CONTAINERS) else value
            for name, value in syntax.used_by(body, self._kept).items()
        }
        return Expression(source, variables, ast.unparse(body), namespace, keeps_types=True)

    def _rewrite(self, node: ast.AST, place: _Place) -> ast.AST:
        """A node with its columns as ``Q('name')``, and the caller's data taken out."""
        if (quoted := syntax.quoted(node)) is not None:
            return syntax.quote(self._column(quoted.strip()))
        if isinstance(node, ast.Name) and node.id not in self._local:
            column = self._resolve(node.id, place)
            return node if column is None else syntax.quote(column)
        is_callers = place != _Place.CALLED and self._reads_only_callers_data(node)
        computed = self._computed(node, place) if is_callers else None
        return computed or self._rewrite_children(node, place)

    def _rewrite_children(self, node: ast.AST, place: _Place) -> ast.AST:
        # All places are found first, since rewriting one child changes what the parent looks like.
        places = {id(c): self._place_of(c, node, place) for c in ast.iter_child_nodes(node)}
        return _as_in_r(syntax.map_children(node, lambda c: self._rewrite(c, places[id(c)])))

    def _place_of(self, child: ast.AST, parent: ast.AST, outer: _Place) -> _Place:
        match parent:
            case ast.Call(func=function) if child is function:
                return _Place.CALLED
            case ast.Call() if syntax.called(parent) in _LOOKING_UP:
                # In np.isin(x, table) the first argument is the data; in x.isin(table) it is not.
                is_numpy = ast.unparse(parent.func) == f"np.{syntax.called(parent)}"
                return _Place.ANY if is_numpy and child is parent.args[0] else _Place.TABLE
            case ast.Call() if syntax.called(parent) in _ALIGNING:
                return _Place.ALIGNED
            case ast.BinOp() | ast.Compare():
                return _Place.ALIGNED
            case ast.keyword(arg="knots" | "levels" | "bins" | "labels"):
                return _Place.TABLE
            case ast.Subscript(slice=ast.Name(id=key)) if key in self._columns:
                return _Place.ANY if child is parent.slice else _Place.TABLE
            case ast.keyword() | ast.Attribute() if outer != _Place.CALLED:
                return outer
        return _Place.ANY

    def _reads_only_callers_data(self, node: ast.AST) -> bool:
        """Whether a node, such as ``frame['x'].mean()``, takes something out of an object."""
        if not isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
            return False
        values, functions = [], set()
        for part in ast.walk(node):  # which comes to a call before its function
            if syntax.quoted(part) is not None:
                return False
            if isinstance(part, ast.Call):
                functions.add(id(part.func))
            elif isinstance(part, ast.Name) and id(part) not in functions:
                if part.id in self._columns or part.id in self._local:
                    return False
                values.append(self._namespace.get(part.id))
        return any(map(_holds_data, values)) and not any(map(self._has_a_value_per_row, values))

    def _computed(self, node: ast.AST, place: _Place) -> ast.AST | None:
        """Take the value now, so that the object that it came from is neither kept nor followed."""
        if any(n.id in transforms.LEARNERS for n in syntax.names(node)):
            return None
        source = ast.unparse(node)
        try:
            value = eval(source, transforms.FUNCTIONS | syntax.used_by(node, self._namespace))
        except Exception:  # the expression as a whole will fail too, with a better message
            return None
        if self._is_vector(value, place):
            # What works row by row is kept as a function, so that effects can go through it.
            if isinstance(node, ast.Call) and ast.unparse(node.func) in transforms.ROWWISE:
                within = self._rewrite_children(syntax.parse(source), place)
                if syntax.variables(within):
                    return within
            return syntax.quote(self._same_column(value) or self._vector(source, value))
        is_data = isinstance(value, _CONTAINERS) or pd.api.types.is_scalar(value)
        if is_data and not isinstance(value, transforms.Declared):
            return syntax.stand_in(node, value, self._kept)
        return None

    def _has_a_value_per_row(self, value: Any) -> bool:
        is_array = hasattr(value, "dtype") and hasattr(value, "shape")
        return is_array and self._frame is not None and value.shape == (len(self._frame),)

    def _is_vector(self, value: Any, place: _Place) -> bool:
        if place == _Place.ALIGNED and isinstance(value, pd.Series):
            return True
        return place != _Place.TABLE and self._has_a_value_per_row(value)

    def _vector(self, name: str, value: Any) -> str:
        self.vectors[name] = value
        return name

    def _same_column(self, value: Any) -> str | None:
        """The column that ``data['x']`` is, so that effects move it along with ``x``."""
        if self._frame is None or not isinstance(value, pd.Series):
            return None
        column = self._frame.get(value.name)
        is_same = isinstance(column, pd.Series) and column.equals(value)
        return str(value.name).strip() if is_same else None

    def _column(self, name: str) -> str:
        if name not in self._columns:
            raise ValueError(
                f"The formula uses {name!r}, which is not a column of the data. "
                + suggestion(name, dict.fromkeys(self._columns.values()))
            )
        return self._columns[name]

    def _resolve(self, name: str, place: _Place) -> str | None:
        """The column that `name` stands for; None if it is something else."""
        is_called = place == _Place.CALLED
        if name in self._columns and not is_called:
            return self._columns[name]
        if is_called and name in _IN_R and not callable(self._namespace.get(name)):
            raise ValueError(f"Formulas have no {name}(). {_IN_R[name]}")
        is_ours = name in transforms.FUNCTIONS or name in transforms.LEARNERS
        if name in self._namespace and name not in ("C", "I"):
            value = self._namespace[name]
            if self._is_vector(value, place):
                return self._vector(name, value)
            # Our functions take the place of patsy's and math's, but not of the caller's own.
            home = str(getattr(value, "__module__", "")).partition(".")[0]
            if not is_ours or (callable(value) and home not in ("patsy", "math")):
                self._kept[name] = value
                return None
        if is_ours or (hasattr(builtins, name) and (is_called or name in _TYPE_NAMES)):
            return None
        if is_called:
            known = [n for n in (*transforms.FUNCTIONS, *transforms.LEARNERS) if n[0] != "_"]
            raise ValueError(f"The formula calls the unknown {name}(). {suggestion(name, known)}")
        return self._column(name)


def _holds_data(value: Any) -> bool:
    is_code = isinstance(value, types.ModuleType) or callable(value)
    return not is_code and not pd.api.types.is_scalar(value)


def _as_in_r(node: ast.AST) -> ast.AST:
    """Make truth values add up as numbers, and 0/1 columns combine as truth values."""

    def call(name: str, operand: ast.expr) -> ast.expr:
        return syntax.call(name, operand) if syntax.variables(operand) else operand

    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        node.left = call("_number", node.left)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        node.left, node.right = call("_truth", node.left), call("_truth", node.right)
    return node
