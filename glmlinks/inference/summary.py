"""Summaries: one description of a table, rendered as text, HTML, LaTeX or CSV."""

import csv
import functools
import html
import io
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary as sm_summary
from statsmodels.iolib.table import SimpleTable

from glmlinks.data.messages import check_count

_WIDTH = 78
_SIDES = {"l": "left", "r": "right", "c": "center; white-space: nowrap; padding: 0 0.7em"}
_NUMBER = r"-?(?:inf|\d[\d.,]*(?:e[+-]\d+)?)"
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Section:
    """One table of a summary.

    Attributes
    ----------
    header : list of str
        Empty for none.
    rows : list of list of str
        A row of one cell is a heading, and an empty one a rule.
    align : str
        "l" or "r" for each column; or "c" for numbers with stars and brackets.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str

    @classmethod
    def of_facts(cls, left: Sequence[tuple[str, str]], right: Sequence[tuple[str, str]]) -> Section:
        """Two lists of labelled values, side by side."""
        size = max(len(left), len(right))
        sides = [[(f"{k}:", v) for k, v in side] + [("", "")] * size for side in (left, right)]
        return cls([], [[*a, *b] for a, b in zip(*sides, strict=False)][:size], "lllr")

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, heading: str | None = None) -> Section:
        """A frame with its index; numbers are formatted and set to the right."""
        cells = [[cell(value) for value in row] for row in frame.astype(object).to_numpy()]
        rows = [[str(label), *row] for label, row in zip(frame.index, cells, strict=True)]
        header = [heading or "", *map(str, frame.columns)]
        return cls(header, rows, "l" + "r" * frame.shape[1])

    def padded(self, row: Sequence[str]) -> list[str]:
        """A row in fixed-width text, where stars and brackets hang to the right."""
        return [
            text.ljust(len(text.rstrip("*)]")) + 3) if side == "c" else text
            for text, side in zip(row, self.align, strict=False)
        ]

    def widths(self) -> list[int]:
        """The display width of each column."""
        rows = [self.padded(r) for r in (self.header, *self.rows) if len(r) == len(self.align)]
        return [max((_width(row[j]) for row in rows), default=0) for j in range(len(self.align))]


class Summary(sm_summary.Summary):
    """A printable summary. Users' text is escaped in every format.

    Attributes
    ----------
    title : str
    sections : list of Section
    notes : list of str
    """

    def __init__(self, title: str, sections: Iterable[Section], notes: Iterable[str] = ()) -> None:
        self.title, self.sections, self.notes = title, list(sections), list(notes)

    @property
    def tables(self) -> list[SimpleTable]:
        """The sections as statsmodels tables."""
        return [
            _Table([[*row, *[""] * (len(s.align) - len(row))] for row in s.rows], s)
            for s in self.sections
        ]

    @property
    def extra_txt(self) -> str:
        """The notes."""
        return "\n".join(self.notes)

    def add_extra_txt(self, etext: Iterable[str]) -> None:
        """Add notes."""
        self.notes.extend(etext)

    def as_text(self) -> str:
        """The summary in fixed-width text."""
        width = max([_WIDTH, *(sum(s.widths()) + 2 * len(s.align) - 2 for s in self.sections)])
        lines = [line.center(width).rstrip() for line in textwrap.wrap(self.title, width)]
        for section in self.sections:
            lines.append("=" * width)
            if section.header:
                lines += [*_text_rows(section, [section.header], width), "-" * width]
            lines += _text_rows(section, section.rows, width)
        lines.append("=" * width)
        for note in self.notes:
            lines += textwrap.wrap(note, width, subsequent_indent="  ", break_on_hyphens=False)
        return "\n".join(lines)

    def as_html(self) -> str:
        """The summary as HTML tables."""
        parts = [f"<p><strong>{html.escape(self.title)}</strong></p>"] if self.title else []
        for section in self.sections:
            head = (
                f"<thead>{_html_row(section, section.header, 'th')}</thead>\n"
                if section.header
                else ""
            )
            body = "\n".join(_html_row(section, row, "td") for row in section.rows)
            parts.append(f'<table class="simpletable">\n{head}<tbody>\n{body}\n</tbody>\n</table>')
        return "\n".join(parts + [f"<p>{html.escape(note)}</p>" for note in self.notes])

    def as_latex(self) -> str:
        """The summary as LaTeX tables, which need the booktabs package."""
        lines = [r"\begin{center}", rf"\textbf{{{_latex(self.title)}}}\par\nopagebreak\smallskip"]
        for section in self.sections:
            lines += [rf"\begin{{tabular}}{{{section.align}}}", r"\toprule"]
            if section.header:
                lines += [_latex_row(section, section.header), r"\midrule"]
            lines += [_latex_row(section, row) for row in section.rows]
            lines += [r"\bottomrule", r"\end{tabular}\par\smallskip"]
        lines.append(r"\end{center}")
        return "\n".join(lines + [rf"{{\small\noindent {_latex(n)}\par}}" for n in self.notes])

    def as_csv(self) -> str:
        """The summary as comma-separated values."""
        rows = [row for s in self.sections for row in (s.header, *s.rows) if row]
        output = io.StringIO()
        rows = [[self.title], *rows, *([note] for note in self.notes)]
        csv.writer(output).writerows(map(_not_a_formula, row) for row in rows)
        return output.getvalue()

    def __str__(self) -> str:
        return self.as_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.as_html()

    def _repr_latex_(self) -> None:
        return None  # notebooks would prefer it, and cannot render tabular


class _Table(SimpleTable):
    """A section for code that expects statsmodels' tables, whose own output escapes nothing."""

    def __init__(self, rows: list[list[str]], section: Section) -> None:
        super().__init__(rows, headers=list(section.header) or None)
        self._summary = Summary("", [section])

    def as_html(self, **options: Any) -> str:
        return self._summary.as_html()

    def as_latex_tabular(self, center: bool = True, **options: Any) -> str:
        return self._summary.as_latex()


class Summarized:
    """Shows its `summary` when printed, and in a notebook."""

    def summary(self) -> Summary:
        """A printable summary."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


class NotedSeries(pd.Series):
    """A Series that prints notes below itself."""

    @classmethod
    def of(cls, values: dict[str, float], notes: list[str]) -> NotedSeries:
        """Make one; the notes are in its ``attrs``."""
        series = cls(values, dtype=float)
        series.attrs["notes"] = notes
        return series

    def __repr__(self) -> str:
        return "\n".join(
            [self.to_string(float_format="{:.4f}".format), *self.attrs.get("notes", [])]
        )


def number(value: float, decimals: int = 4) -> str:
    """A number with fixed decimals, unless those would hide its digits."""
    is_fixed = value == 0 or 10.0 ** (1 - decimals) <= abs(value) < 1e7 or not np.isfinite(value)
    return f"{value + 0.0:.{decimals}f}" if is_fixed else f"{value:.2e}"


def row_format(
    errors: Any, digits: int | None = None
) -> Callable[[float, Sequence[float]], list[str]]:
    """Formats a row's numbers, given its error. By default the least error sets the decimals."""
    if digits is not None:
        check_count("digits", digits, 0, 15)
        return functools.partial(_with_digits, digits)
    usable = [error for error in np.ravel(errors) if error >= 1e-5]
    decimals = int(np.clip(1 - np.floor(np.log10(min(usable, default=1))), 4, 6))

    def show(error: float, values: Sequence[float]) -> list[str]:
        if 1e-5 <= error < 1e6:
            return [f"{round(value, decimals) + 0.0:.{decimals}f}" for value in values]
        return [f"{value:.3e}" if error > 0 else number(value) for value in values]

    return show


def _with_digits(digits: int, error: float, values: Sequence[float]) -> list[str]:
    """A row whose error would round to zero gets the decimals that show two of its digits."""
    if 0 < error < 0.5 * 10.0**-digits:
        digits = int(1 - np.floor(np.log10(error)))
    if digits > 15 or error > 1e7:
        return [f"{value:.2e}" for value in values]
    return [
        f"{round(value, digits) + 0.0:.{digits}f}" if abs(value) < 1e12 else f"{value:.2e}"
        for value in values
    ]


def p_value(value: float) -> str:
    """A p-value to three decimals."""
    return "<0.001" if value < 0.0005 else f"{value:.3f}"


def cell(value: Any) -> str:
    """Any value as the text of a cell."""
    return number(float(value)) if isinstance(value, float | np.floating) else str(value)


def label_text(value: Any) -> str:
    """A level or a setting as text, without a float's trailing digits."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def interval_header(alpha: float) -> list[str]:
    """The headings of an interval's two ends."""
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def _text_rows(section: Section, rows: Iterable[Sequence[str]], width: int) -> list[str]:
    widths = section.widths()
    # Spare room goes before the numbers, or between the two lists of facts.
    gaps = [j for j in range(1, len(widths)) if section.align[j] != "l"] or [len(widths) - 1]
    gaps = [2] if section.align == "lllr" and not section.header else gaps
    share, extra = divmod(width - sum(widths) - 2 * (len(widths) - 1), len(gaps))
    spaces = [0] + [2 + share if j in gaps else 2 for j in range(1, len(widths))]
    spaces[gaps[0]] += extra
    lines = []
    for row in rows:
        if len(row) < 2:
            lines.append(
                f"-- {row[0]} " + "-" * (width - _width(row[0]) - 4) if row else "-" * width
            )
            continue
        line, cells = "", section.padded(row)
        for text, space, own, align in zip(cells, spaces, widths, section.align, strict=False):
            padding = " " * (own - _width(text))
            line += " " * space + (text + padding if align == "l" else padding + text)
        lines.append(line.rstrip())
    return lines


def _not_a_formula(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = text.startswith(tuple("=+-@")) and not re.fullmatch(rf"{_NUMBER}\**", text)
    return f"'{text}" if is_formula else text


def _html_row(section: Section, row: Sequence[str], tag: str) -> str:
    if not row:
        span = f'colspan="{len(section.align)}" style="padding: 0; border-top: 1px solid"'
        return f"<tr><td {span}></td></tr>"
    if len(row) == 1:
        span = f'colspan="{len(section.align)}" style="text-align: left"'
        return f"<tr><th {span}>{html.escape(row[0])}</th></tr>"
    cells = (
        f'<{tag} style="text-align: {_SIDES[side]}">{html.escape(text)}</{tag}>'
        for text, side in zip(row, section.align, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"


def _latex(text: str) -> str:
    if found := re.fullmatch(r"(-?\d+\.?\d*)(\*+)", text):
        return rf"${found[1]}$\rlap{{$^{{{found[2]}}}$}}"
    if re.fullmatch(r"-[\d.]+|\[-?[\d.]+, -?[\d.]+\]", text):
        return "$" + text.replace(" ", "\\ ") + "$"
    return "".join(_LATEX.get(character, character) for character in text)


def _latex_row(section: Section, row: Sequence[str]) -> str:
    if not row:
        return r"\midrule"
    if len(row) == 1:
        return rf"\multicolumn{{{len(section.align)}}}{{l}}{{\textit{{{_latex(row[0])}}}}} \\"
    return " & ".join(map(_latex, row)) + r" \\"
