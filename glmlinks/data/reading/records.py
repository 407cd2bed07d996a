"""The rows that a model uses: selected, complete, and aligned with their options."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmlinks.data.messages import listing
from glmlinks.data.reading.columns import Cleaned, Column, any_of, numbers
from glmlinks.numerics import Array

LABEL_OPTIONS = ("groups", "outcome", "cluster", "strata", "psu")
_MISSING = "with missing values"


class Question(NamedTuple):
    """``function(subject, records)``, and how to `combine` the answers of two pieces."""

    function: Callable[[Any, Records], Any]
    subject: Any
    combine: Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class Records:
    """Clean columns of equal length.

    All that is learned from data goes through `reduce`, `ask` and `map`, so that records held in
    pieces on other machines can stand in for these.

    Attributes
    ----------
    size : int
    columns : dict
        The variables of the formulas.
    options : dict
        Weights, offsets, trials and labels.
    gaps : dict
        For columns that may be missing in kept rows, where they are. Those entries are filled.
    positions : ndarray or None
        Where the rows stood in the user's data; None if all were kept.
    dropped : Counter
        Rows left out, by reason.
    index : pandas.Index or None
        That of the user's data, with the rows that were left out.
    evaluated : dict
        The values of the expressions that have been evaluated on these rows.
    """

    size: int
    columns: Mapping[str, Column]
    options: Mapping[str, Column] = field(default_factory=dict)
    gaps: Mapping[str, Array] = field(default_factory=dict)
    positions: Array | None = None
    dropped: Counter[str] = field(default_factory=Counter)
    index: pd.Index | None = None
    evaluated: dict[tuple[str, bool], Any] = field(default_factory=dict)

    @property
    def labels(self) -> pd.Index:
        """The labels of the rows."""
        if self.index is None:
            return pd.RangeIndex(self.size)
        return self.index if self.positions is None else self.index[self.positions]

    def reduce(self, function: Callable[[Records], Any], combine: Any = None) -> Any:
        """`function` of the records; of each piece, merged by `combine`, if they are in pieces."""
        return function(self)

    def ask(self, questions: Sequence[Question]) -> list[Any]:
        """Their answers."""
        return [function(subject, self) for function, subject, _ in questions]

    def census(self, foreseen: Sequence[Question] = ()) -> list[tuple[int, Counter[str]]]:
        """Each piece's size and rows left out. Pieces answer the `foreseen` in the same pass."""
        return [(self.size, self.dropped)]

    def map(self, function: Callable[[Records], Any]) -> Any:
        """Transform the records, or each of their pieces."""
        return function(self)

    def whole(self, purpose: str) -> Records:
        """All rows at once, for a `purpose` that cannot work piece by piece."""
        return self

    def labelled_only(self, keys: Sequence[str], most: float = np.inf) -> Records:
        """Enough of the rows to learn the labels of these options, and their combinations.

        Pieces give one row for each, with its `repeats` as a frequency, and refuse over `most`.
        """
        return self

    def keep(self, kept: Array, reason: str) -> Records:
        """Leave out the other rows, and count them."""
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        columns, options, gaps = (
            {name: column[rows] for name, column in group.items()}
            for group in (self.columns, self.options, self.gaps)
        )
        positions = rows if self.positions is None else self.positions[rows]
        dropped = self.dropped + Counter({reason: self.size - len(rows)})
        return Records(len(rows), columns, options, gaps, positions, dropped, self.index)

    def without_missing(self, absent: Mapping[str, Array], missing: str) -> Records:
        """Leave out the rows in which any of the masks says that its column is missing."""
        counts = {name: int(count) for name, mask in absent.items() if (count := mask.sum())}
        if not counts:
            return self
        if missing != "drop":
            raise ValueError(
                f"Values are missing in {listing(counts, 6, quote=False)}. "
                "Fill them in, or pass missing='drop'."
            )
        kept = self.keep(~np.logical_or.reduce(list(absent.values())), _MISSING)
        kept.dropped.update({f"{_MISSING} in {name}": count for name, count in counts.items()})
        return kept

    def incomplete(self, names: Iterable[str]) -> Array | None:
        """The rows in which any of the named columns was missing."""
        return any_of(*map(self.gaps.get, names))

    def repeats(self, variables: Iterable[str] = ()) -> Array:
        """How many individuals each row stands for; none where `variables` are missing."""
        counts = np.ones(self.size) * self.options.get("freq_weights", 1.0)
        counts = counts * self.options.get("trials", 1.0)
        absent = self.incomplete(variables)
        return counts if absent is None else np.where(absent, 0.0, counts)


def replicate_key(number: int) -> str:
    """The row-wise option that holds one of a survey's replicate weights."""
    return f"replicate_weights[{number}]"


def label_key(variable: str) -> str:
    """The row-wise option that holds the labels of a variable with absorbed or random effects."""
    return f"the labels {variable}"


def _holds_labels(option: str) -> bool:
    return option in LABEL_OPTIONS or option.startswith(label_key(""))


def gather(
    index: pd.Index,
    columns: Mapping[str, Cleaned],
    options: Mapping[str, Cleaned],
    subset: Array | None,
    missing: str,
    optional: set[str],
) -> Records:
    """Keep the rows of `subset` that are complete, but for the `optional` columns and options."""
    everything = {**columns, **options}
    chosen = np.ones(len(index), dtype=bool) if subset is None else subset
    absent = {name: c.missing for name, c in everything.items() if c.missing is not None}
    required = {name: mask[chosen] for name, mask in absent.items() if name not in optional}
    values = {name: column.values for name, column in columns.items()}
    settings = {name: option.values for name, option in options.items()}
    gaps = {name: mask for name, mask in absent.items() if name in optional}
    records = Records(len(index), values, settings, gaps, index=index)
    records = records.keep(chosen, "outside the subset").without_missing(required, missing)
    rows = slice(None) if records.positions is None else records.positions
    for name, column in everything.items():
        if column.infinite is not None and column.infinite[rows].any():
            raise ValueError(
                f"{name!r} holds inf in {np.sum(column.infinite[rows])} row(s). Correct those "
                "values, or replace them with NaN to leave the rows out."
            )
    return _check_options(_fill_gaps(records))


def _fill_gaps(records: Records) -> Records:
    """Put a valid value in each gap, so that no transform meets a missing one."""

    def filled(name: str, column: Column) -> Column:
        gap = records.gaps.get(name)
        if gap is None or gap.all():
            return column
        return column[np.where(gap, np.argmin(gap), np.arange(len(gap)))]

    columns = {name: filled(name, column) for name, column in records.columns.items()}
    options = {name: filled(name, column) for name, column in records.options.items()}
    return replace(records, columns=columns, options=options)


def _check_options(records: Records) -> Records:
    options = {
        name: column if _holds_labels(name) else numbers(name, column)
        for name, column in records.options.items()
    }
    if "trials" in options:
        options["trials"] = whole_numbers("trials", options["trials"])
    if "freq_weights" in options:
        remedy = " For survey weights, use sampling_weights=."
        options["freq_weights"] = whole_numbers("freq_weights", options["freq_weights"], remedy)
    if (lowest := np.min(options.get("sampling_weights", 0), initial=0)) < 0:
        raise ValueError(f"sampling_weights must not be negative, but holds {lowest:g}.")
    records = replace(records, options=options)
    for name in ("freq_weights", "sampling_weights"):
        if name in options:
            records = records.keep(records.options[name] > 0, "with a weight of zero")
    return records


def whole_numbers(name: str, values: Array, remedy: str = "") -> Array:
    """Counts without their round-off, or an error that shows one that is not a count."""
    rounded = np.round(values)
    wrong = (rounded < 0) | ~(np.abs(values - rounded) <= 1e-7 + 1e-12 * rounded)
    if wrong.any():
        raise ValueError(
            f"{name} must hold whole numbers of zero or more, but holds {values[wrong][0]:g}."
            + remedy
        )
    return rounded


def describe_dropped(dropped: Counter[str]) -> str:
    """How many rows were left out, and why."""
    prefix = f"{_MISSING} in "
    names = sorted(reason.removeprefix(prefix) for reason in dropped if reason.startswith(prefix))
    details = {_MISSING: f" (in {listing(names, 6, quote=False)})"}
    return "; ".join(
        f"{count:,} {reason}{details.get(reason, '')}"
        for reason, count in dropped.items()
        if not reason.startswith(prefix)
    )
