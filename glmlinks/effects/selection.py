"""Averages in a selection model whose second equation is not known in every row."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import listing
from glmlinks.data.reading.spelling import fold
from glmlinks.data.sample import Sample
from glmlinks.effects.catalogue import Variable, levels_in
from glmlinks.effects.evaluator import Evaluator
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.scenarios import Rows
from glmlinks.effects.variables import Variables
from glmlinks.numerics import Array


@dataclass(frozen=True)
class Coverage:
    """Which rows an average can be taken over.

    Leaving out the unknown rows would bring back the selection that the model is there to remove.

    Attributes
    ----------
    gaps : frozenset of str
        The columns that the second equation lacks in some rows.
    only_selected : bool
        Whether averages are taken over the selected rows.
    notes, reasons : tuple of str
        What a table must always say, and what it must say if it holds a NaN.
    """

    gaps: frozenset[str] = frozenset()
    only_selected: bool = False
    notes: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()


def coverage(dataset: Dataset, predictor: Predictor, given: Mapping[str, Any] | None) -> Coverage:
    """The coverage of the second equation in a dataset, for probabilities that are `given`."""
    spec = dataset.spec
    if not spec.observation.partly_seen:
        return Coverage()
    lacking, unknown, selected = dataset.sample.sum(functools.partial(_counts, predictor))
    if not unknown:
        return Coverage()
    first, second = spec.outcomes
    assert dataset.records is not None
    keys = dataset.records.reduce(
        lambda part: {key for key, rows in part.gaps.items() if rows.any()}, set.union
    )
    gaps = {key: spec.option_columns.get(key) or key for key in keys - set(second.variables)}
    causes = []
    if lacking:
        names = listing(sorted(gaps.values()), quote=False)
        causes.append(f"{lacking:,} rows lack a regressor of {second.name} ({names})")
    if unknown > lacking:
        causes.append(
            f"{unknown - lacking:,} rows have a level or a combination of regressors that no "
            "selected row has"
        )
    cause = " and ".join(causes)
    if selected and given and first.name in given and first.code(given[first.name]) == 1:
        note = f"Only the {selected:,} rows with {first.event} are used, since {cause}."
        return Coverage(only_selected=True, notes=(note,))
    reason = (
        f"{cause}, so what rests on {second.name} in those rows is NaN: the others do not stand "
        f"for the population. Supply or merge those values, average within by= subgroups that "
        f"have none, or describe the selected rows of the fit with "
        f"given={{{first.name!r}: {first.success!r}}}."
    )
    return Coverage(frozenset(gaps.values()), reasons=(reason,))


def with_selected_base(variable: Variable, variables: Variables) -> Variable:
    """A category whose base is a level of a selected row, since no change from another is known."""
    if not variables.spec.observation.partly_seen or not variable.levels or variable.labels:
        return variable
    if not variables.spec.equations[1].design.aliases.size or variable.expression.code:
        return variable
    selected = variables.sample.map(functools.partial(successes_of, 0))
    seen = set(map(fold, levels_in(selected, variable.expression)))
    base = next((level for level in variable.levels if fold(level) in seen), variable.levels[0])
    return replace(variable, levels=(base, *(x for x in variable.levels if x != base)))


def successes_of(outcome: int, sample: Sample) -> Sample:
    """The rows in which an outcome is a success."""
    return sample.take(np.flatnonzero(sample.successes[outcome]))


def _counts(predictor: Predictor, block: Sample) -> Array:
    """The rows that lack a regressor, all whose second index is unknown, and the selected."""
    absent = block.incomplete[1]
    lacking = 0 if absent is None else absent.sum()
    unknown = lacking
    if predictor.spec.equations[1].design.aliases.size:
        evaluator = Evaluator(predictor, np.zeros(predictor.slots[-1].stop))
        side = evaluator.indices(Rows(block, {}), 0).sides[1]
        assert side is not None
        unknown = np.isnan(side).sum()
    selected = np.count_nonzero(block.successes[0]) if block.successes else 0
    return np.array([lacking, unknown, selected])
