"""What the rows of a table are, so that tables can be filtered and set side by side."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from glmlinks.data.formula.design import Design, Part
from glmlinks.data.messages import suggestion
from glmlinks.fitting.problem import Problem
from glmlinks.numerics import Array

#: What ``keep`` and ``drop`` take.
Patterns = str | Iterable[str] | None
Facts = list[tuple[str, str]]


class View(NamedTuple):
    """Which rows a summary shows, and with how many decimals."""

    keep: Patterns = None
    drop: Patterns = None
    digits: int | None = None


class Row(NamedTuple):
    """One row.

    Attributes
    ----------
    name : str
        As in ``params``.
    heading : str
        Its outcome, or its block of further parameters.
    term : str
        The term or variable that it belongs to.
    label : str
        What it is called beside other tables. A level's coefficient and its effect share theirs.
    variables : tuple of str
    place : int
        That of its term in the formula.
    reference : str
        The label of the level that it is compared with, if any.
    is_basis : bool
        Whether it is a column of a spline or the like, which means nothing by itself.
    """

    name: str
    heading: str
    term: str
    label: str
    variables: tuple[str, ...] = ()
    place: int = 0
    reference: str = ""
    is_basis: bool = False


class Legend(NamedTuple):
    """A table's rows, the names of its model's equations, and what is to be said of its fit."""

    rows: Sequence[Row] = ()
    equations: Sequence[str] = ()
    facts: Sequence[tuple[str, str]] = ()

    @classmethod
    def of_parameters(cls, problem: Problem, facts: Facts) -> Legend:
        """A row for each parameter."""
        parameters, equations = problem.parameters, problem.spec.equations
        names = iter(parameters.names)
        rows = [
            row._replace(name=next(names), heading=equation.name)
            for equation in equations
            for row in _columns(equation.design)
        ]
        for block in parameters.blocks:
            rows += [Row(s.name, block.heading, s.name, s.name) for s in block.scalars]
        return cls(rows, [equation.name for equation in equations], facts)


def _columns(design: Design) -> Iterator[Row]:
    for part in design.parts:
        variables = tuple(name for factor in part.factors for name in factor.variables)
        is_basis = any(factor.levels is None and factor.width > 1 for factor in part.factors)
        names, kept = design.all_names[part.start : part.stop], design.kept[part.start : part.stop]
        labels, reference = _levels(part) or (names, "")
        for label, is_kept in zip(labels, kept, strict=True):
            if is_kept:
                yield Row("", "", part.term, label, variables, part.place, reference, is_basis)


def _levels(part: Part) -> tuple[list[str], str] | None:
    """If its columns are the dummies of one factor: their labels, and that of the base level."""
    if len(part.factors) != 1 or (coding := part.contrasts[0]) is None:
        return None
    (factor,), is_base = part.factors, np.count_nonzero(coding, axis=1) == 0
    if is_base.sum() != 1 or not np.array_equal(coding[~is_base], np.eye(coding.shape[1])):
        return None
    name = factor.variables[0] if factor.is_its_column else factor.name
    if list(map(str, factor.levels or ())) == ["False", "True"] and is_base[0]:
        return [name], ""
    labels = np.array([f"{name}: {level}" for level in factor.levels or ()])
    return labels[~is_base].tolist(), labels[is_base].item()


def chosen(rows: Sequence[Row], keep: Patterns, drop: Patterns) -> Array:
    """Which rows to show."""
    is_kept = np.ones(len(rows), dtype=bool) if keep is None else _matching(rows, keep)
    is_kept = is_kept if drop is None else is_kept & ~_matching(rows, drop)
    if not is_kept.any():
        raise ValueError("keep and drop leave no row to show.")
    return is_kept


def omission_notes(rows: Sequence[Row], is_shown: Array) -> list[str]:
    """Say which terms have rows that are not shown."""
    terms = dict.fromkeys(row.term for row, shown in zip(rows, is_shown, strict=True) if not shown)
    return [f"Not shown: {', '.join(terms)}."] if terms else []


def _matching(rows: Sequence[Row], patterns: str | Iterable[str]) -> Array:
    """A pattern is a row or a term; or else a variable; or else a regular expression."""
    found = np.zeros(len(rows), dtype=bool)
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [_tight(pattern) in map(_tight, (r.name, r.term, r.label)) for r in rows]
        if not any(matches):
            matches = [pattern in row.variables for row in rows]
        if not any(matches):
            matches = [_search(pattern, row.name) for row in rows]
        if not any(matches):
            terms = dict.fromkeys(row.term for row in rows)
            raise ValueError(f"No row matches {pattern!r}. {suggestion(pattern, terms)}")
        found |= matches
    return found


def _tight(name: str) -> str:
    return str(name).replace(" ", "")


def _search(pattern: str, name: str) -> bool:
    try:
        return bool(re.search(pattern, name))
    except re.error:
        return pattern in name
