"""Levels as people type them: stray spaces, letter case, top codes and numbers as text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from glmlinks.data.messages import listing

_NUMBER = re.compile(
    r"[<>~(]?\s*[-+\u2212]?\s*[$€£]?\s*[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s*[%$€£)]?", re.I
)


_NUMBER_AND_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\W\d]\D*)")


_TOP_CODE = re.compile(
    r"(\d+)\s*(?:\+|or (?:more|over|above)|and (?:over|above))|(?:>=?|≥)\s*(\d+)"
)


_MOST_COUNTED_LEVELS = 21


_NO_VALUE = {"na", "n/a", "n.a.", "nan", "null", "#n/a", "-", "--", ".", "?"}


def tidy(level: Any) -> Any:
    """A level without stray spaces, and with accents written one way."""
    return unicodedata.normalize("NFC", level.strip()) if isinstance(level, str) else level


def fold(level: Any) -> Any:
    """A level without regard to letter case or spacing."""
    return " ".join(tidy(level).split()).casefold() if isinstance(level, str) else level


def top_coded_order(levels: Sequence[Any]) -> list[Any] | None:
    """The levels of a short count such as "0", "1", "2+" in order; None for any other levels."""
    counts = [level for level in levels if str(level).strip().isdecimal()]
    others = [level for level in levels if level not in counts]
    top = _TOP_CODE.fullmatch(fold(str(others[0]))) if len(others) == 1 else None
    if not top or len(levels) > _MOST_COUNTED_LEVELS:
        return None
    if any(int(count) > int(top[1] or top[2]) for count in counts):
        return None
    return [*sorted(counts, key=int), *others]


def refuse_numbers_as_text(name: str, levels: Sequence[Any]) -> None:
    """Stop a column that is mostly numbers from becoming a dummy per value."""
    real = [str(level).strip() for level in levels if fold(level) not in _NO_VALUE]
    units = {match and match[1].casefold() for match in map(_NUMBER_AND_UNIT.fullmatch, real)}
    has_one_unit = len(real) > 6 and len(units) == 1 and None not in units
    if has_one_unit or 2 * sum(bool(_NUMBER.fullmatch(text)) for text in real) > len(real):
        raise ValueError(
            f"The column {name!r} holds numbers stored as text {conversion_advice(levels)} "
            f"If the values are categories, write C({name})."
        )


def conversion_advice(levels: Sequence[Any]) -> str:
    """Which of the levels are no numbers, and how to convert them."""
    parsed = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce")
    odd = [level for level, number in zip(levels, parsed, strict=True) if pd.isna(number)]
    return (
        f"such as {listing(odd or levels, 3)}. Convert it with pd.to_numeric, or read the file "
        "with decimal=, thousands= or na_values=."
    )


def refuse_near_duplicates(name: str, levels: Iterable[Any], remedy: str = "") -> None:
    """Stop levels that differ only in letter case or spaces from counting as two."""
    spellings: dict[Any, list[Any]] = {}
    for level in levels:
        spellings.setdefault(fold(str(level)), []).append(level)
    for variants in spellings.values():
        if len(variants) > 1:
            raise ValueError(
                f"The levels {listing(variants)} of {name} differ only in case, spaces or type. "
                f"Merge them, as with .astype(str).str.strip().str.lower(). {remedy}".strip()
            )
