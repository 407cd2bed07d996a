"""What an expression learns from the rows of a fit: means, knots, and whether it is row-wise."""

import ast
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula import syntax, transforms
from glmlinks.data.formula.expressions import Expression, values_of
from glmlinks.data.formula.witness import Witness
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Column, Selected
from glmlinks.data.reading.records import Records
from glmlinks.numerics import Array

_MOST_INDIVIDUALS = 10**8
_MOST_PROBED_ROWS = 4096


def learned(expressions: Sequence[Expression], records: Records) -> list[Expression]:
    """The expressions as they are to be evaluated from now on, on these rows and on others."""
    frozen = [_frozen(expression, records) for expression in expressions]
    return [_witnessed(expression, records) for expression in _examined(frozen, records)]


def _frozen(expression: Expression, records: Records) -> Expression:
    """The same expression with means, knots and the like fixed at their values in `records`."""
    if not expression.code:
        return expression
    if expression.compares or ".cat." in expression.code:
        orders = records.reduce(functools.partial(_orders, expression.variables), _fuller)
        expression = replace(expression, orders=orders)
    if expression.is_arithmetic:
        return expression
    freezer = _Freezer(expression, records)
    return freezer.part(freezer.visit(syntax.parse(expression.code)), expression.variables)


def _orders(names: tuple[str, ...], records: Records) -> dict[str, list[Any]]:
    columns = {name: records.columns[name] for name in names}
    return {n: c.categories.tolist() for n, c in columns.items() if getattr(c, "ordered", False)}


def _fuller(ours: dict[str, list[Any]], theirs: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The longer of two pieces' lists of levels, since a piece may know only those it holds."""
    return {name: max(order, theirs.get(name, []), key=len) for name, order in ours.items()}


class _Freezer(ast.NodeTransformer):
    """Replaces each call that depends on all rows, from the inside out, by what it learns."""

    def __init__(self, expression: Expression, records: Records) -> None:
        self.expression, self.records = expression, records
        self.namespace = dict(expression.namespace)

    def part(self, node: ast.AST, variables: tuple[str, ...] = ()) -> Expression:
        """A node as an expression of its own."""
        code = ast.unparse(node)
        names = syntax.used_by(node, self.namespace)
        variables = variables or syntax.variables(node)
        return replace(self.expression, code=code, variables=variables, namespace=names)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if syntax.quoted(node) is not None or not syntax.variables(node):
            return node
        name = syntax.called(node)
        if name in transforms.AGGREGATES:
            return self.aggregate(name, node)
        function = self.callers_function(node.func)
        if function is None and isinstance(node.func, ast.Name) and name in transforms.LEARNERS:
            return self.learn(name, node)
        if ours := transforms.learner_for(function):
            return self.learn(ours, node)
        if kind := getattr(function, "__patsy_stateful_transform__", None):
            return self.memorize(kind(), node)
        return node

    def callers_function(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self.callers_function(node.value), node.attr, None)
        return self.namespace.get(getattr(node, "id", ""))

    def over_individuals(self, node: ast.AST, purpose: str) -> Any:
        """The value of a node when each row is repeated as often as it counts."""
        part = self.part(node)
        if not part.variables:
            return part.evaluate({})
        whole = self.records.whole(f"{purpose} in a formula")
        repeats = whole.repeats(part.variables)
        if repeats.sum() > max(_MOST_INDIVIDUALS, whole.size):
            raise ValueError(f"{purpose} would repeat the rows too often. Write its value instead.")
        rows = np.repeat(np.arange(whole.size), repeats.astype(int))
        return part.evaluate(Selected(whole.columns, rows), whole.labels[rows])

    def aggregate(self, name: str, node: ast.Call) -> ast.AST:
        """The value of a call such as ``x.mean()``, if that is a single one."""
        value = self.over_individuals(node, f"{name}()")
        if isinstance(value, int | np.integer) and abs(int(value)) > 2**53:
            return ast.Constant(int(value))
        if isinstance(value, float | int | np.number) and np.isfinite(value):
            return syntax.parse(repr(float(value)))
        if pd.api.types.is_scalar(value):
            return syntax.stand_in(node, value, self.namespace)
        return node

    def learn(self, name: str, node: ast.Call) -> ast.AST:
        """The row-wise code that one of `transforms.LEARNERS` gives for a call."""
        if not node.args:
            raise ValueError(f"In {self.expression.name}, give the variable without a keyword.")
        # Every argument of a tensor product is a basis; elsewhere all but the first are settings.
        slot = syntax.call("_te", *node.args) if name == "te" else node.args[0]
        settings = [] if name == "te" else node.args[1:]
        purpose = f"A setting of {name}() that is computed"
        arguments = [self.over_individuals(value, purpose) for value in settings]
        options = {str(k.arg): self.over_individuals(k.value, purpose) for k in node.keywords}
        (part,) = _examined([self.part(slot)], self.records)
        evaluate = functools.partial(_finite_values, part)
        argument = transforms.Argument(self.records, evaluate, part.variables)
        try:
            template = transforms.LEARNERS[name](argument, *arguments, **options)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Cannot evaluate {self.expression.name}: {error}") from error

        def substitute(child: ast.AST) -> ast.AST:
            is_slot = isinstance(child, ast.Name) and child.id == "_"
            return slot if is_slot else syntax.map_children(child, substitute)

        return substitute(syntax.parse(template))

    def memorize(self, transform: Any, node: ast.Call) -> ast.AST:
        """Show the rows to a stateful transform of the user's, by patsy's protocol."""
        whole = self.records.whole(f"The stateful transform in {self.expression.name}")
        name = syntax.stand_in(node, transform, self.namespace)

        def method(attribute: str) -> ast.Call:
            return ast.Call(ast.Attribute(name, attribute), node.args, node.keywords)

        part = self.part(method("memorize_chunk"))
        rows = np.flatnonzero(whole.repeats(part.variables))
        part.evaluate(Selected(whole.columns, rows), whole.labels[rows])
        transform.memorize_finish()
        return method("transform")


def _finite_values(expression: Expression, records: Records) -> Array:
    values = np.asarray(expression.on(records), dtype=float)
    if not np.isfinite(values).all():
        raise ValueError(f"its argument is not finite in {np.sum(~np.isfinite(values))} row(s).")
    return values


def _examined(expressions: list[Expression], records: Records) -> list[Expression]:
    """The expressions, with those marked that look at other rows."""
    if all(expression.is_arithmetic for expression in expressions):
        return expressions
    flags = records.reduce(
        lambda part: [works_by_row(expression, part) for expression in expressions], np.logical_and
    )
    for expression, is_rowwise in zip(expressions, flags, strict=True):
        if not is_rowwise:
            records.whole(f"{expression.name}, which depends on other rows than its own,")
    return [replace(e, is_rowwise=bool(flag)) for e, flag in zip(expressions, flags, strict=True)]


def works_by_row(expression: Expression, records: Records) -> bool:
    """Whether rows give, without the others and without their labels, what they give among all."""
    if expression.is_arithmetic or not records.size:
        return True
    try:
        whole = values_of(expression.on(records))
    except ValueError:
        replace(expression, is_rowwise=False).on(records)  # raises, unless it needed the labels
        return False
    if np.ndim(whole) not in (1, 2) or len(whole) != records.size:
        return False
    for rows in _probes([records.columns[name] for name in expression.variables], whole):
        try:
            alone = values_of(expression.evaluate(Selected(records.columns, rows)))
        except ValueError:
            return False
        if not cols.are_alike(alone, whole[rows]):
            return False
    return True


def _probes(columns: list[Column], whole: Column) -> list[Array]:
    """Sets of rows that show up what ranks, clips, counts or fills in by the other rows."""
    size = len(whole)
    notable = []
    for column in columns:
        if cols.is_number(column):
            # Where values are missing, argmin finds the first of them.
            known = np.nan_to_num(column, nan=column[np.argmin(np.isnan(column))])
            notable += [np.argmin(column), np.argmin(known), np.argmax(known)]
    differs = np.asarray(whole != whole[0]).reshape(size, -1).any(axis=1)
    few = np.union1d(np.arange(0, size, size // 12 + 2), np.array(notable, dtype=np.intp))
    # At most every other row, and backwards, so that neither neighbours nor order are kept.
    many = np.arange(size - 1, -1, -(size // _MOST_PROBED_ROWS + 2))
    return [few[::-1], many, np.array([0]), np.array([np.argmax(differs)])]


def _witnessed(expression: Expression, records: Records) -> Expression:
    """The expression with a record of what it gives now, if it calls the user's code."""
    if not (expression.is_rowwise and expression.calls_users_code):
        return expression

    def witness(part: Records) -> Witness:
        columns = {name: part.columns[name] for name in expression.variables}
        return Witness.of(expression.plain_values, columns)

    return replace(expression, witness=records.reduce(witness, lambda first, _: first))
