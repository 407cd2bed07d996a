"""Long data, with a row for each unit and outcome, turned into a row for each unit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from glmlinks.data.messages import listing, plain
from glmlinks.data.reading.columns import Column, tidy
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
    parts = [sample.take(column) for column in np.where(absent, any_row[:, None], rows).T]
    whole, lacks = sample.take(any_row), list(absent.T)
    return Sample(
        len(rows),
        tuple(part.designs[0] for part in parts),
        tuple(part.offsets[0] for part in parts),
        tuple(
            lack if p.incomplete[0] is None else lack | p.incomplete[0]
            for p, lack in zip(parts, lacks, strict=True)
        ),
        tuple(won * ~lack for p, lack in zip(parts, lacks, strict=True) for won in p.successes),
        tuple(lost * ~lack for p, lack in zip(parts, lacks, strict=True) for lost in p.failures),
        sample.is_binary and not absent.any(),
        whole.frequency,
        whole.sampling,
        _Shared([part.columns for part in parts]),
        {name: whole.labels[name] for name in whole.labels if name not in ("groups", "outcome")},
        tuple(part.columns for part in parts),
    )


class _Shared(Mapping[str, Column]):
    """The variables of a unit, which exist only if all its rows agree."""

    def __init__(self, columns: list[Mapping[str, Column]]) -> None:
        self._columns, self._agreed = columns, dict[str, Column]()

    def __getitem__(self, name: str) -> Column:
        if name not in self._agreed:
            first, *others = (columns[name] for columns in self._columns)
            if not all(np.array_equal(first, other) for other in others):
                raise ValueError(
                    f"{name} differs between a group's rows, so a joint probability has no one "
                    "value of it. Use the default at='overall' and method='dydx'."
                )
            self._agreed[name] = first
        return self._agreed[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns[0])

    def __len__(self) -> int:
        return len(self._columns[0])
