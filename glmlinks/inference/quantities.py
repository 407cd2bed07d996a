"""Risks and marginal effects row by row, and their averages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from glmlinks.data.columns import Column
from glmlinks.data.sample import Sample
from glmlinks.inference.predictor import Point, Predictor, Scene, Target
from glmlinks.inference.rows import Rows, TypicalRow
from glmlinks.inference.uncertainty import IDENTITY, Scale, Uncertainty
from glmlinks.inference.variables import Variable
from glmlinks.links import Logit
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.parallel import add, parallel_map, row_slices

LOG_ODDS = Scale.of(Logit())
SLOPE_LABELS = {"dydx": "dy/dx", "eyex": "ey/ex", "dyex": "dy/ex", "eydx": "ey/dx"}


class Label(NamedTuple):
    """What one quantity is."""

    target: Target
    term: str
    contrast: str


class Quantities(Protocol):
    """Functions of the parameters with a value in each row."""

    @property
    def labels(self) -> list[Label]:
        """One for each quantity."""

    def jets(self, scene: Scene, rows: Rows, order: int) -> Iterator[tuple[Jet, Scale]]:
        """Each quantity, on the scale for its interval, in the order of `labels`."""


@dataclass(frozen=True)
class Risks:
    """The targets themselves. With `unbounded`, probabilities come on an index scale."""

    targets: Sequence[Target]
    unbounded: bool = False

    @property
    def labels(self) -> list[Label]:
        """One for each target."""
        return [Label(target, "prediction", "") for target in self.targets]

    def jets(self, scene: Scene, rows: Rows, order: int) -> Iterator[tuple[Jet, Scale]]:
        """Each target."""
        point = scene.point(rows, order)
        for target in self.targets:
            if not (self.unbounded and target.is_log):
                yield target.value(point), IDENTITY
            elif target.link and target.margin and (margin := target.margin(point)) is not None:
                yield margin, Scale.of(target.link)
            else:
                log = target.log(point)
                yield log - log.log1mexp(), LOG_ODDS


@dataclass(frozen=True)
class Effects:
    """Slopes and changes of the targets, by variable.

    Attributes
    ----------
    targets, variables : sequence
    levels : dict
        For each variable that changes by levels, the columns of those, base first.
    counts : set of str
        The variables that change by one each way.
    method : str
        A key of `SLOPE_LABELS`.
    """

    targets: Sequence[Target]
    variables: Sequence[Variable]
    levels: Mapping[str, Sequence[Column]]
    counts: set[str]
    method: str

    @functools.cached_property
    def labels(self) -> list[Label]:
        """By variable, then level, then target. A target that a variable cannot move has none."""
        return [
            Label(target, variable.name, contrast)
            for variable in self.variables
            for contrast in self._contrasts(variable)
            for target in self._moved_by(variable)
        ]

    def jets(self, scene: Scene, rows: Rows, order: int) -> Iterator[tuple[Jet, Scale]]:
        """Each effect."""
        point = functools.cache(lambda: scene.point(rows, order + 1))
        at_point = functools.cache(lambda target: self._measure(target, point()))
        for variable in self.variables:
            name, targets = variable.name, self._moved_by(variable)
            if name in self.levels:
                changes = self._changes(scene, rows, order, variable, self.levels[name])
            elif name in self.counts:
                steps = [rows.value(name) - 1.0, rows.value(name) + 1.0]
                changes = (jet * 0.5 for jet in self._changes(scene, rows, order, variable, steps))
            else:
                changes = (self._slope(scene, at_point(t), point(), name) for t in targets)
            for change in changes:
                is_relative = self.method.endswith("ex") and name not in self.levels
                yield change * rows.value(name) if is_relative else change, IDENTITY

    def _slope(self, scene: Scene, measure: Jet, point: Point, name: str) -> Jet:
        slope = scene.slope(measure, point, name)
        if self.method.startswith("ey") and not (defined := measure.value > -np.inf).all():
            return slope * np.where(defined, 1.0, np.nan)
        return slope

    def _changes(
        self, scene: Scene, rows: Rows, order: int, variable: Variable, values: Sequence[Column]
    ) -> Iterator[Jet]:
        targets = self._moved_by(variable)
        points = (scene.point(rows.set({variable.name: value}), order) for value in values)
        first = next(points)
        bases = [-self._measure(target, first) for target in targets]
        for point in points:
            for target, base in zip(targets, bases, strict=True):
                yield self._measure(target, point) + base

    def _measure(self, target: Target, point: Point) -> Jet:
        return target.log(point) if self.method.startswith("ey") else target.value(point)

    def _moved_by(self, variable: Variable) -> list[Target]:
        return [t for t in self.targets if not variable.equations.isdisjoint(t.equations)]

    def _contrasts(self, variable: Variable) -> list[str]:
        if variable.name not in self.levels:
            return [SLOPE_LABELS[self.method] + " (unit)" * (variable.name in self.counts)]
        base, *others = variable.labels or variable.levels or (0, 1)
        pattern = "ln({} / {})" if self.method.startswith("ey") else "{} - {}"
        return [pattern.format(level, base) for level in others]


def averages(
    predictor: Predictor, rows: Rows, quantities: Quantities, uncertainty: Uncertainty
) -> tuple[Array, Array | None]:
    """The weighted mean of each quantity, along the last axis, and the means' Jacobian."""
    params, order = uncertainty.params, uncertainty.order

    def sums(part: Rows) -> tuple[Array, Array | None, Array]:
        scene, weights = Scene(predictor, params), part.weights
        values, gradients, totals = [], [], []
        for label, (jet, _) in zip(
            quantities.labels, quantities.jets(scene, part, order), strict=True
        ):
            own = weights
            for absent in map(part.incomplete, label.target.equations):
                if absent is not None:
                    jet, own = jet.where(~absent), own * ~absent
            jet.value = _for_each_row(jet, params, part)
            values.append(jet.value @ own)
            totals.append(own.sum())
            gradients.append(scene.chain.gradient(jet, own) if order else 0.0)
        return np.stack(values, axis=-1), np.array(gradients) if order else None, np.array(totals)

    with np.errstate(all="ignore"):
        if isinstance(rows, TypicalRow):
            values, jacobian, totals = sums(rows)
        else:
            chunks = functools.partial(_in_chunks, sums, rows.fixed, params, predictor.family.cost)
            values, jacobian, totals = rows.block.sum(lambda b: functools.reduce(add, chunks(b)))
        return values / totals, None if jacobian is None else jacobian / totals[:, None]


def by_row(
    predictor: Predictor,
    rows: Rows,
    quantities: Quantities,
    params: Array,
    order: int,
    summarize: Callable[[Array, Array | None, Scale], Array],
) -> Array:
    """`summarize` of each quantity in each row: an array of quantities by rows."""

    def summaries(part: Rows) -> Array:
        scene = Scene(predictor, params)
        return np.array(
            [
                summarize(
                    _for_each_row(jet, params, part),
                    scene.chain.jacobian(jet, part.size) if order else None,
                    scale,
                )
                for jet, scale in quantities.jets(scene, part, order)
            ]
        )

    if isinstance(rows, TypicalRow):
        with np.errstate(all="ignore"):
            return summaries(rows)
    chunks = functools.partial(_in_chunks, summaries, rows.fixed, params, predictor.family.cost)
    return np.concatenate(
        [x for block in rows.block.each(lambda b: list(chunks(b))) for x in block], axis=1
    )


def _for_each_row(jet: Jet, params: Array, rows: Rows) -> Array:
    shape = (*params.shape[:-1], rows.size)
    return jet.value if np.shape(jet.value) == shape else np.broadcast_to(jet.value, shape)


def _in_chunks(
    function: Callable[[Rows], Any],
    fixed: Mapping[str, Column],
    params: Array,
    cost: int,
    block: Sample,
) -> Iterator[Any]:
    """`function` of a block's rows, few enough at a time for many draws to fit in the cache."""
    slices = row_slices(block.size, max(2**18 // (params[..., 0].size * cost), 4))
    if len(slices) == 1:
        return iter([function(Rows(block, fixed))])
    return parallel_map(lambda rows: function(Rows(block.take(rows), fixed)), slices)
