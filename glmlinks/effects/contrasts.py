"""Risks at some values against those at others: differences, ratios and odds ratios."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from glmlinks.effects import quantities as q
from glmlinks.effects.per_row import PerRow
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.queries import Query
from glmlinks.effects.scenarios import Rows, TypicalRow
from glmlinks.effects.variables import Variables, settings
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.uncertainty import IDENTITY, LOG
from glmlinks.numerics import Array

MEASURES = {
    "difference": ("Risk difference", "{} - {}"),
    "ratio": ("Risk ratio", "{} / {}"),
    "odds_ratio": ("Odds ratio", "odds({}) / odds({})"),
}


def table(query: Query, values: Any, reference: Any, measure: str) -> Estimates:
    """The risks at `values` against those at `reference`, by one of the `MEASURES`."""
    known = query.variables
    ours = _one_setting(known, values)
    if reference is None:
        bases = {
            name: known.base_level(name) for name, v in ours.items() if not isinstance(v, PerRow)
        }
        reference = {name: base for name, base in bases.items() if base is not None}
    theirs = _one_setting(known, reference)
    changed = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
    if not changed:
        raise ValueError("values and reference are the same, so there is nothing to compare.")
    shifted = [
        name for name, value in (*ours.items(), *theirs.items()) if isinstance(value, PerRow)
    ]
    if both := set(shifted).intersection(query.set_by_user):
        raise ValueError(f"{min(both)} is both set and shifted. Give its two values instead.")
    risks, sides = q.Risks(query.targets), [known.columns(ours), known.columns(theirs)]

    @functools.cache
    def scenarios(rows: Rows) -> list[Rows]:
        if isinstance(rows, TypicalRow):
            return [rows.set(known.centred(query.at, rows.block, side)) for side in sides]
        return [rows.set(side) for side in sides]

    @np.errstate(all="ignore")
    def gaps(predictor: Predictor, rows: Rows, params: Array, order: int) -> tuple[Array, Any]:
        (a, da), (b, db) = (
            _TO_SCALE[measure](*q.averages(predictor, side, risks, params, order))
            for side in scenarios(rows)
        )
        return a - b, None if da is None else da - db

    numbers = query.pooled(gaps, IDENTITY if measure == "difference" else LOG)
    title, pattern = MEASURES[measure]
    texts = [", ".join(str(side.get(n, "observed")) for n in changed) for side in (ours, theirs)]
    if measure != "odds_ratio":
        texts = [f"({text})" if shifted and " " in text else text for text in texts]
    labels = [q.Label(t, ", ".join(changed), pattern.format(*texts)) for t in query.targets]
    if held := [f"{name} = {value}" for name, value in ours.items() if name not in changed]:
        query.notes.append(f"Held at {', '.join(held)}.")
    query.note_offsets([*ours, *theirs])
    return query.table(labels, numbers, title, float(measure != "difference"))


def kind(predictor: Predictor, which: Any, at: str) -> str:
    """For a title. With random effects, "conditional" and "marginal" would refer to those."""
    if which == "conditional":
        return (
            "conditional on the random effects"
            if predictor.spec.random
            else "conditional on the intercepts"
        )
    if at == "overall":
        return "marginal"
    if "conditional" in predictor.further_choices:
        return "population average for a typical row"
    return "conditional"


def _one_setting(variables: Variables, values: Mapping[str, Any]) -> dict[str, Any]:
    setting, *more = settings(variables.spec, values, variables)
    if more:
        raise ValueError("A contrast takes one value per variable. For a grid, use atexog=.")
    return setting


_TO_SCALE: dict[str, Callable[..., tuple[Array, Any]]] = {
    "difference": lambda values, jacobian: (values, jacobian),
    "ratio": lambda v, jacobian: (np.log(v), None if jacobian is None else jacobian / v[:, None]),
    "odds_ratio": q.log_odds,
}
