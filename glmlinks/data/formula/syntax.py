"""The syntax trees of expressions, in which a column is written ``Q('name')``."""

import ast
import zlib
from collections.abc import Callable, Mapping
from typing import Any

ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)


def parse(code: str) -> ast.expr:
    """The tree of one expression."""
    return ast.parse(code, mode="eval").body


def call(name: str, *arguments: ast.expr) -> ast.Call:
    """A call of the function `name`."""
    return ast.Call(ast.Name(name), list(arguments), [])


def quote(name: str) -> ast.Call:
    """The node that reads a column."""
    return call("Q", ast.Constant(name))


def quoted(node: ast.AST) -> str | None:
    """The column that a node reads, if that is all it does."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            return str(name)
    return None


def variables(tree: ast.AST) -> tuple[str, ...]:
    """The columns that a tree reads."""
    return tuple(dict.fromkeys(name for node in ast.walk(tree) if (name := quoted(node))))


def names(tree: ast.AST) -> list[ast.Name]:
    """Every use of a name."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name)]


def called(node: ast.AST) -> str:
    """The last name of the function or method that a node calls; empty if it is no call."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", getattr(function, "attr", ""))


def map_children(node: ast.AST, function: Callable[[Any], ast.AST]) -> Any:
    """Replace each child of `node` by `function` of it."""
    for name, child in ast.iter_fields(node):
        if isinstance(child, ast.AST):
            setattr(node, name, function(child))
        elif isinstance(child, list):
            setattr(node, name, [function(c) if isinstance(c, ast.AST) else c for c in child])
    return node


def stand_in(node: ast.AST, value: Any, namespace: dict[str, Any]) -> ast.Name:
    """A name for the `value` of a node. It differs between nodes, so equal code means the same."""
    name = f"_value_{zlib.crc32(ast.unparse(node).encode()):08x}"
    namespace[name] = value
    return ast.Name(name)


def used_by(tree: ast.AST, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `namespace` that a tree names."""
    return {node.id: namespace[node.id] for node in names(tree) if node.id in namespace}
