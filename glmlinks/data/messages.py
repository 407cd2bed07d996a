"""Wording shared by error messages and warnings."""

import difflib
import numbers
import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that a user would type."""
    return value.item() if isinstance(value, np.generic) else value


def listing(values: Iterable[Any], most: int = 8, quote: bool = True) -> str:
    """The first few values, comma-separated."""
    values = list(values)
    shown = ", ".join(repr(plain(value)) if quote else str(value) for value in values[:most])
    return shown + (f" and {len(values) - most} more" if len(values) > most else "")


def suggestion(name: Any, known: Iterable[Any]) -> str:
    """A sentence that offers the closest known name, or lists them."""
    known = list(known)
    if not known:
        return "Without a table, give the values themselves."
    folded = {str(candidate).casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    return f"Did you mean {folded[close[0]]!r}?" if close else f"Choose from {listing(known, 14)}."


def check_choice(option: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a value that is not among `choices`."""
    choices = list(choices)
    if not (value is None or np.isscalar(value)) or value not in choices:
        raise ValueError(f"{option} cannot be {value!r}. Choose from {listing(choices, 20)}.")


def check_keywords(given: Iterable[str], known: Iterable[str]) -> None:
    """Refuse a keyword that is not among `known`."""
    known = list(known)
    for name in given:
        if name in ("weights", "var_weights"):
            raise ValueError(
                f"{name}= is ambiguous. Use freq_weights=, sampling_weights= or trials=."
            )
        if name not in known:
            raise ValueError(f"Unknown keyword {name!r}. {suggestion(name, known)}")


def check_fraction(option: str, value: float) -> None:
    """Refuse a value outside the open unit interval."""
    if not 0 < value < 1:
        raise ValueError(f"{option} must lie between 0 and 1, not {value!r}.")


def check_count(option: str, value: Any, least: int, most: int | None = None) -> None:
    """Refuse what is not a whole number in a range."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= (most or int(value)):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{option} must be a whole number {allowed}, not {value!r}.")


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's own line."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__") in ("contextlib", "functools")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
