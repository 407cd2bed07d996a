"""Marginal effects row by row: slopes, changes between levels, and jumps."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from glmlinks.data.formula.expressions import Expression
from glmlinks.effects.catalogue import Variable
from glmlinks.effects.evaluator import Evaluator
from glmlinks.effects.predictor import Indices, Target
from glmlinks.effects.quantities import Label
from glmlinks.effects.scenarios import Rows
from glmlinks.effects.subterms import Setting
from glmlinks.effects.variables import Variables
from glmlinks.inference.uncertainty import IDENTITY, Scale
from glmlinks.numerics.jet import Jet

SLOPE_LABELS = {"dydx": "dy/dx", "eyex": "ey/ex", "dyex": "dy/ex", "eydx": "ey/dx"}


@dataclass(frozen=True, eq=False)
class Effect:
    """Rows of the table that are computed together.

    Attributes
    ----------
    variable : Variable
    kind : {"slope", "unit", "change", "unknown"}
        "unit" is half the change from x - 1 to x + 1.
    contrasts : list of str
        A label for each row.
    settings : list of dict
        For a change: the base, and then a setting for each row.
    needs : Expression or None
        A number whose missing values leave a row without this effect.
    """

    variable: Variable
    kind: str
    contrasts: Sequence[str]
    settings: Sequence[Setting] = ()
    needs: Expression | None = None


@dataclass(frozen=True)
class Planner:
    """Chooses and labels the effects of each variable, by the options of `get_margeff`."""

    variables: Variables
    method: str
    dummy: bool
    count: bool
    is_averaged: bool

    def effects(self, variable: Variable) -> Iterator[Effect]:
        """Those of one variable."""
        name = variable.name
        is_outcome = name in self.variables.spec.outcome_names
        if variable.levels or (variable.is_dummy and (self.dummy or is_outcome)):
            yield self._between_levels(variable)
            return
        needs = variable.expression if variable.has_gaps or variable.has_indicator else None
        if variable.has_slope and self.count and variable.is_count:
            yield Effect(variable, "unit", [f"{SLOPE_LABELS[self.method]} (unit)"], needs=needs)
        elif variable.has_slope:
            yield Effect(variable, "slope", [SLOPE_LABELS[self.method]], needs=needs)
        for jump in variable.jumps:
            label = f"{jump.label}, {self._log} ratio" if self._is_log else jump.label
            if jump.below is None or jump.above is None:
                yield Effect(variable, "unknown", [label])
            else:
                yield Effect(variable, "change", [label], [jump.below, jump.above])
        if variable.has_indicator:
            label = self._compared("missing", "observed")
            yield Effect(variable, "change", [label], [{}, self.variables.missing(name)], needs)

    def notes(self, effects: Sequence[Effect]) -> list[str]:
        """What a table must say for these effects to be understood."""
        notes = [note for effect in effects for note in effect.variable.notes]
        notes += [
            f"The slope of {effect.variable.name}, and any change from its observed value, is "
            "averaged over the rows in which it is not missing."
            for effect in effects
            if effect.needs and self.is_averaged
        ]
        if any(label.startswith("jump ") for effect in effects for label in effect.contrasts):
            notes.append(
                "A jump is the change from just below a value to just above it, with the variable "
                "set there in every row. A slope leaves jumps out; a unit change does not."
            )
        if self._is_log and self.is_averaged and any(e.kind == "change" for e in effects):
            notes.append(
                "mean ln is the mean of the rows' log ratios. For the ratio of the mean risks, "
                "use contrast(measure='ratio')."
            )
        return list(dict.fromkeys(notes))

    def _between_levels(self, variable: Variable) -> Effect:
        levels = variable.levels or (0, 1)
        settings = [self.variables.columns({variable.name: level}) for level in levels]
        base, *others = variable.labels or levels
        if variable.has_indicator:
            settings.append(self.variables.missing(variable.name))
            others.append("missing")
        return Effect(variable, "change", [self._compared(x, base) for x in others], settings)

    def _compared(self, level: object, base: object) -> str:
        return f"{self._log}({level} / {base})" if self._is_log else f"{level} - {base}"

    @property
    def _is_log(self) -> bool:
        return self.method.startswith("ey")

    @property
    def _log(self) -> str:
        return "mean ln" if self.is_averaged else "ln"


@dataclass(frozen=True)
class Effects:
    """Some `effects` on each of the `targets`, by a `method` among `SLOPE_LABELS`."""

    targets: Sequence[Target]
    effects: Sequence[Effect]
    method: str

    @functools.cached_property
    def labels(self) -> list[Label]:
        """By variable, then level, then target. A target that a variable cannot move has none."""
        return [
            Label(target, effect.variable.name, contrast, effect.needs)
            for effect in self.effects
            for contrast in effect.contrasts
            for target in self._moved_by(effect)
        ]

    def jets(self, evaluator: Evaluator, rows: Rows, order: int) -> Iterator[tuple[Jet, Scale]]:
        """Each effect."""
        indices = functools.cache(lambda: evaluator.indices(rows, order + 1))
        at_point = functools.cache(lambda target: self._measure(target, indices()))
        for effect in self.effects:
            variable, targets = effect.variable, self._moved_by(effect)
            if effect.kind == "change":
                changes = self._changes(evaluator, rows, order, targets, effect.settings)
            elif effect.kind == "unit":
                value = rows.value(variable.expression)
                steps = [{variable.name: value - 1.0}, {variable.name: value + 1.0}]
                across = self._changes(evaluator, rows, order, targets, steps)
                changes = (jet * 0.5 for jet in across)
            elif effect.kind == "slope":
                name = variable.name
                changes = (self._slope(evaluator, at_point(t), indices(), name) for t in targets)
            else:
                changes = (Jet(np.full(1, np.nan), {}, {}, order) for _ in targets)
            for change in changes:
                if self.method.endswith("ex") and effect.kind in ("slope", "unit"):
                    change = change * rows.value(variable.expression)
                if effect.needs:
                    change = change * np.where(rows.lacks(effect.needs), np.nan, 1.0)
                yield change, IDENTITY

    def _slope(self, evaluator: Evaluator, measure: Jet, indices: Indices, name: str) -> Jet:
        slope = evaluator.slope(measure, indices, name)
        if self.method.startswith("ey") and not (defined := measure.value > -np.inf).all():
            return slope * np.where(defined, 1.0, np.nan)
        return slope

    def _changes(
        self,
        evaluator: Evaluator,
        rows: Rows,
        order: int,
        targets: Sequence[Target],
        settings: Sequence[Setting],
    ) -> Iterator[Jet]:
        points = (evaluator.indices(rows.set(setting), order) for setting in settings)
        first = next(points)
        bases = [-self._measure(target, first) for target in targets]
        for indices in points:
            for target, base in zip(targets, bases, strict=True):
                yield self._measure(target, indices) + base

    def _measure(self, target: Target, indices: Indices) -> Jet:
        return target.log(indices) if self.method.startswith("ey") else target.value(indices)

    def _moved_by(self, effect: Effect) -> list[Target]:
        return [t for t in self.targets if effect.variable.enters(t.equations)]
