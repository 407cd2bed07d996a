"""Long data, with a row for each unit and outcome, turned into a row for each unit."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glmlinks.data.messages import listing, plain
from glmlinks.data.reading.columns import Column, ColumnView, any_of
from glmlinks.data.reading.spelling import tidy
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.numerics import Array


def widen_specification(spec: Specification) -> Specification:
    """An outcome and an equation for each level of the outcome column."""
    (outcome,), (equation,) = spec.outcomes, spec.equations
    names = list(map(str, spec.outcome_levels))
    return replace(
        spec,
        outcomes=tuple(replace(outcome, name=name) for name in names),
        equations=tuple(replace(equation, name=name, outcome=j) for j, name in enumerate(names)),
    )


def layout(sample: Sample, levels: tuple[object, ...]) -> Array:
    """The row of each unit and outcome; -1 where there is none."""
    groups, outcomes = sample.labels["groups"], sample.labels["outcome"]
    if (groups.codes < 0).any() or (outcomes.codes < 0).any():
        raise ValueError("Joint probabilities need a group and an outcome label in every row.")
    found = [tidy(plain(level)) for level in outcomes.categories]
    if unseen := [level for level in found if level not in levels]:
        raise ValueError(
            f"The outcome {listing(unseen)} was not in the fit, which had {listing(levels)}."
        )
    columns = np.array([levels.index(level) for level in found])[outcomes.codes]
    present, units = np.unique(groups.codes, return_inverse=True)
    rows = np.full((len(present), len(levels)), -1)
    rows[units, columns] = np.arange(sample.size)
    if (overwritten := rows[units, columns] != np.arange(sample.size)).any():
        first = int(np.argmax(overwritten))
        raise ValueError(
            f"The group {plain(groups[first])!r} has more than one row for the outcome "
            f"{plain(outcomes[first])!r}. Each group may have each outcome once."
        )
    return rows


def widen(sample: Sample, levels: tuple[object, ...]) -> Sample:
    """A row for each group. An outcome that a group lacks is unobserved and incomplete."""
    rows = layout(sample, levels)
    absent, any_row = rows < 0, rows.max(axis=1)
    # Another row of the group stands in for an absent one, so that every value is valid.
    parts = [sample.take(column) for column in np.where(absent, any_row[:, None], rows).T]
    whole = sample.take(any_row)
    with_gaps = list(zip(parts, absent.T, strict=True))
    return Sample(
        len(rows),
        tuple(part.designs[0] for part in parts),
        tuple(part.offsets[0] for part in parts),
        tuple(any_of(gap, part.incomplete[0]) for part, gap in with_gaps),
        tuple(np.where(gap, 0.0, won) for part, gap in with_gaps for won in part.successes),
        tuple(np.where(gap, 0.0, lost) for part, gap in with_gaps for lost in part.failures),
        sample.is_binary and not absent.any(),
        whole.frequency,
        whole.sampling,
        _Shared([part.columns for part in parts]),
        {name: whole.labels[name] for name in whole.labels if name not in ("groups", "outcome")},
        tuple(part.columns for part in parts),
        replicates=whole.replicates,
    )


class _Shared(ColumnView):
    """The variables of a unit, which exist only if all its rows agree."""

    def __init__(self, columns: list[Mapping[str, Column]]) -> None:
        self._columns, *self._others = columns
        self._agreed: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._agreed:
            first = self._columns[name]
            if not all(np.array_equal(first, other[name]) for other in self._others):
                raise ValueError(
                    f"{name} differs between a group's rows, so a joint probability has no one "
                    "value of it. Use the default at='overall' and method='dydx'."
                )
            self._agreed[name] = first
        return self._agreed[name]
