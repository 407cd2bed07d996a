"""Several fits, posteriors or tables of estimates in one table for a paper."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.messages import check_choice, check_fraction
from glmlinks.effects.reports import Reports
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.legend import Patterns, Row, chosen, omission_notes
from glmlinks.inference.summary import Section, Summary, row_format
from glmlinks.inference.uncertainty import COLUMNS
from glmlinks.results import Results

#: A row's heading and label, by which the rows of different items line up.
_Key = tuple[str, str]
#: Facts that are shown only if they are not this in every column.
_USUAL = {"Converged": "yes", "Method": "maximum likelihood"}
_REFERENCE = "ref."


class Table(Summary):
    """What `table` returns. Print it, or call ``as_html()``, ``as_latex()`` or ``as_csv()``."""

    def __init__(self, title: str, section: Section, notes: list[str], frame: pd.DataFrame) -> None:
        super().__init__(title, [section], notes)
        self._frame = frame

    def summary_frame(self) -> pd.DataFrame:
        """The numbers that are shown, with a row for each ``model``, ``outcome`` and ``term``."""
        return self._frame.copy()


def table(
    items: Mapping[str, Any] | Sequence[Any],
    keep: Patterns = None,
    drop: Patterns = None,
    stars: bool | Sequence[float] = False,
    digits: int = 3,
    *,
    show: str | None = None,
    alpha: float = 0.05,
    labels: Mapping[str, str] | None = None,
    title: str = "",
) -> Table:
    """Set coefficients, ratios or effects side by side.

    Terms keep the order of their formula. A factor's reference level has a row, and a model of one
    equation lines up with the same outcome's equation in a model of several.

    Parameters
    ----------
    items : dict or list
        Fits, posteriors, or tables such as those of ``odds_ratios()`` and ``get_margeff()``. The
        keys head the columns.
    keep, drop : str or list of str, optional
        Each is a row or a term; or else a variable; or else a regular expression.
    stars : bool or list of float
        The levels that p-values are marked at. True gives 0.1, 0.05 and 0.01.
    digits : int
        The decimals. A row whose error would round to zero gets more.
    show : {"errors", "intervals"}, optional
        What stands below each estimate. By default intervals for ratios and posteriors, and else
        standard errors.
    alpha : float
        One minus the level of the intervals.
    labels : dict, optional
        Other names for rows or variables.
    title : str

    Returns
    -------
    Table

    Examples
    --------
    >>> import glmlinks as gl
    >>> women = gl.datasets.load("contraception")
    >>> fit = gl.logit("use ~ age + urban + livch", women).fit()
    >>> both = gl.table({"Odds ratio": fit.odds_ratios(), "Effect": fit.get_margeff()}, stars=True)
    >>> latex = both.as_latex()
    """
    check_choice("show", show, ["errors", "intervals", None])
    check_fraction("alpha", alpha)
    levels = sorted([0.1, 0.05, 0.01] if stars is True else list(stars or ()), reverse=True)
    for level in levels:
        check_fraction("A level of stars", level)
    if not isinstance(items, Mapping):
        items = items if isinstance(items, list | tuple) else [items]
        items = {f"({i + 1})": item for i, item in enumerate(items)}
    if not items:
        raise ValueError("Give a dict of fits, posteriors or tables, keyed by the names to show.")
    columns = [_Column.of(str(name), item, show, alpha) for name, item in items.items()]
    columns = _lined_up(columns)
    known = [row for column in columns for row in column.rows]
    is_shown = chosen(known, keep, drop)
    shown = {_key(row) for row in itertools.compress(known, is_shown)}
    shown |= {(row.heading, row.reference) for row in itertools.compress(known, is_shown)}
    keys = [key for key in _merged(columns) if key in shown]
    has_headings = len({heading for heading, _ in keys}) > 1
    body, heading = [], None if any(c.has_equations for c in columns) else ""
    for key in keys:
        if has_headings and key[0] != heading:
            body.append([heading := key[0]])
        upper, lower = zip(*(column.cells(key, digits, levels) for column in columns), strict=True)
        body.append([_renamed(key[1], labels or {}), *upper])
        body += [["", *lower]] if any(lower) else []
    section = Section(
        ["", *(column.name for column in columns)],
        [*body, [], *_facts(columns)],
        "l" + "c" * len(columns),
    )
    notes = _notes(columns, body, levels, alpha) + omission_notes(known, is_shown)
    frame = pd.DataFrame(
        [
            (column.name, column.outcome(key), key[1], *column.numbers[key])
            for column in columns
            for key in keys
            if key in column.numbers
        ],
        columns=["model", "outcome", "term", *COLUMNS],
    )
    return Table(title, section, notes, frame)


def _key(row: Row) -> _Key:
    return row.heading, row.label


@dataclass(frozen=True, eq=False)
class _Column:
    """One item."""

    name: str
    equations: Sequence[str]
    rows: Sequence[Row]
    values: Any
    facts: Sequence[tuple[str, str]]
    has_intervals: bool

    @classmethod
    def of(cls, name: str, item: Any, show: str | None, alpha: float) -> _Column:
        if not isinstance(item, Reports | Estimates):
            raise ValueError(
                f"{name!r} is a {type(item).__name__}. Give fits, posteriors or their tables."
            )
        own = item.coefficients() if isinstance(item, Reports) else item
        rows, frame = own.described_rows(), own.summary_frame(alpha)
        facts = [("Estimates", own.title), *own.legend.facts]
        facts += item.inference.fit_facts() if isinstance(item, Results) else []
        is_skewed = own.null == 1 or "Sampler" in dict(facts) or frame["std_error"].isna().all()
        has_intervals = is_skewed if show is None else show == "intervals"
        values = frame[COLUMNS].to_numpy()
        return cls(name, own.legend.equations, rows, values, facts, has_intervals)

    @property
    def has_equations(self) -> bool:
        return len(self.equations) > 1

    @functools.cached_property
    def numbers(self) -> dict[_Key, Any]:
        if len(found := dict(zip(map(_key, self.rows), self.values, strict=True))) < len(self.rows):
            raise ValueError(f"{self.name!r} has two rows of the same name.")
        return found

    def outcome(self, key: _Key) -> str:
        """What a row's heading is, where it is shown without one too."""
        return key[0] or self.equations[0]

    def keys(self) -> Iterator[_Key]:
        """In the order of the formulas, with each reference level before the others."""
        headings = list(dict.fromkeys(row.heading for row in self.rows))
        for row in sorted(self.rows, key=lambda row: (headings.index(row.heading), row.place)):
            if row.reference:
                yield row.heading, row.reference
            yield _key(row)

    def cells(self, key: _Key, digits: int, levels: Sequence[float]) -> tuple[str, str]:
        if key not in self.numbers:
            return _REFERENCE if key in self._references else "", ""
        estimate, error, _, p, low, high = self.numbers[key]
        texts = row_format((), digits)(error, [estimate, error, low, high])
        has_interval = self.has_intervals or np.isnan(error)
        below = f"[{texts[2]}, {texts[3]}]" if has_interval else f"({texts[1]})"
        return texts[0] + "*" * sum(p < level for level in levels), below

    @functools.cached_property
    def _references(self) -> set[_Key]:
        return {(row.heading, row.reference) for row in self.rows}


def _lined_up(columns: list[_Column]) -> list[_Column]:
    """Models of one equation share their rows, unless one of several is there to go by."""
    if any(column.has_equations for column in columns):
        return columns
    return [
        replace(c, rows=[r._replace(heading="") if r.heading in c.equations else r for r in c.rows])
        for c in columns
    ]


def _in_one_order[Item](lists: Iterable[Iterable[Item]]) -> list[Item]:
    """All items. A new one goes before the next of its list that has a place already."""
    merged: list[Item] = []
    for items in lists:
        at, places = len(merged), {item: i for i, item in enumerate(merged)}
        before: dict[int, list[Item]] = {}
        for item in reversed(dict.fromkeys(items)):
            if item in places:
                at = min(at, places[item])
            else:
                before.setdefault(at, []).insert(0, item)
        gaps = range(len(merged) + 1)
        merged = [item for i in gaps for item in (*before.get(i, ()), *merged[i : i + 1])]
    return merged


def _merged(columns: list[_Column]) -> list[_Key]:
    """All rows, under their equations and then under the other headings."""
    keys = _in_one_order(column.keys() for column in columns)
    equations = {"", *(name for column in columns for name in column.equations)}
    headings = list(dict.fromkeys(heading for heading, _ in keys))
    return sorted(keys, key=lambda key: (key[0] not in equations, headings.index(key[0])))


def _renamed(label: str, names: Mapping[str, str]) -> str:
    variable, separator, rest = re.split(r"(: |, |$)", label, maxsplit=1)
    return (
        str(names[label]) if label in names else f"{names.get(variable, variable)}{separator}{rest}"
    )


def _facts(columns: list[_Column]) -> Iterator[list[str]]:
    """A row for each fact of any item."""
    facts = [[(name.rstrip(" 0123456789"), text) for name, text in c.facts] for c in columns]
    for name in _in_one_order([name for name, _ in own] for own in facts):
        # Repeated facts, such as several outcomes or groupings, take a line each.
        texts = [[text for key, text in own if key == name] for own in facts]
        is_said = name == "Estimates" and _one_kind(columns)
        if not is_said and any(own not in ([], [_USUAL.get(name)]) for own in texts):
            for i, line in enumerate(itertools.zip_longest(*texts, fillvalue="")):
                yield ["" if i else name, *line]


def _one_kind(columns: list[_Column]) -> str:
    """What all items estimate, if that is the same."""
    kind, *others = {dict(column.facts)["Estimates"] for column in columns}
    return "" if others else kind


def _notes(
    columns: list[_Column], body: list[list[str]], levels: Sequence[float], alpha: float
) -> list[str]:
    cells = [text for row in body for text in row[1:]]
    notes = [f"{kind}."] if (kind := _one_kind(columns)) else []
    if any(text.startswith("(") for text in cells):
        notes.append("Standard errors in parentheses.")
    if any(text.startswith("[") for text in cells):
        notes.append(f"{100 * (1 - alpha):g}% intervals in brackets.")
    if _REFERENCE in cells:
        notes.append(f"{_REFERENCE} marks a reference level.")
    if levels:
        notes.append(", ".join(f"{'*' * i} p < {x:g}" for i, x in enumerate(levels, 1)) + ".")
    if any("inf" in text or "nan" in text for text in cells):
        notes.append("inf marks a limit under separation, and nan what the data do not determine.")
    if failed := [column.name for column in columns if ("Converged", "NO") in column.facts]:
        notes.append(f"Not converged, and so not estimates: {', '.join(failed)}.")
    return [" ".join(notes)]
