"""From rows and parameters to indices, with their derivatives in both."""

import functools
from typing import Any, NamedTuple

import numpy as np

from glmlinks.data.formula.design import Part
from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.reading.columns import Column
from glmlinks.data.specification import keep_columns
from glmlinks.effects import subterms
from glmlinks.effects.predictor import Indices, Predictor
from glmlinks.effects.scenarios import Rows
from glmlinks.effects.shifts import Shift
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.chain import Chain, Piece
from glmlinks.numerics.jet import Jet


class _Linear(NamedTuple):
    """Some columns times their coefficients, and their projection on the cone if there is one."""

    piece: Piece
    value: Array
    projection: Numeric


class Evaluator:
    """One block of rows at given parameters. Changed copies of the rows share its work."""

    def __init__(self, predictor: Predictor, params: Array, nudge: Numeric | None = None) -> None:
        """`nudge` is added to any absorbed effects."""
        self.predictor, self.chain, self._nudge = predictor, Chain(params), nudge
        self._unchanged: dict[int, tuple[list[Part], _Linear]] = {}
        self._shifts: dict[bool, Shift | None] = {}
        self._shifted: dict[int, list[int]] = {}  # the variables that hold each of its values

    def indices(self, rows: Rows, order: int) -> Indices:
        """The indices of `rows`, with `order` derivatives."""
        linear, sides, shift = [], [], self._shift(rows, order)
        for view, (equation, presets) in enumerate(self.predictor.views):
            viewed = _with_presets(rows, presets)
            summands = self._summands(view, equation, viewed)
            if shift is not None and self.predictor.absorbed:
                index, side = self._with_absorbed(summands, shift, viewed, order)
            else:
                index, side = self._jet(equation, summands, order)
            if (offset := self._offset(equation, viewed)) is not None:
                index = index + offset
            linear.append(index)
            sides.append(_unknown_where(rows.incomplete(equation), side))
        for part in self._sloped_parts:
            matrix = part.build(functools.partial(rows.encode, 0))
            linear += [self.chain.variable([], column, order) for column in matrix.T]
        positions = range(self.predictor.slots[-1].stop, self.chain.params.shape[-1])
        indices = Indices(linear, [self.chain.scalar(i, order) for i in positions], sides, rows)
        if shift is None or self.predictor.absorbed:
            return indices
        shifts = []
        for i, value in enumerate(shift.values):
            self._shifted.setdefault(i, []).append(len(self.chain.pieces))
            shifts.append(self.chain.variable([_piece(shift, i)], value, order))
        return indices._replace(shifts=shifts)

    def gradient(self, jet: Jet, weights: Array) -> Array:
        """That of a weighted sum of rows, followed by its `Shift.sums`."""
        gradient, shift = self.chain.gradient(jet, weights), self._shifts.get(True)
        if shift is None or shift.sums is None:
            return gradient
        return np.append(gradient, shift.sums([weights * rate for rate in self._rates(jet)]))

    def jacobian(self, jet: Jet, rows: int) -> Array:
        """Each row's gradient, followed by the standard deviation that any shift adds."""
        jacobian, shift = self.chain.jacobian(jet, rows), self._shifts.get(True)
        if shift is None or shift.deviations is None:
            return jacobian
        return np.column_stack(
            [jacobian, shift.deviations([np.ones(rows) * rate for rate in self._rates(jet)])]
        )

    def _rates(self, jet: Jet) -> list[Numeric]:
        """The derivative in each value of the shift."""
        return [sum(jet.first.get(key, 0.0) for key in keys) for keys in self._shifted.values()]

    @property
    def _sloped_parts(self) -> list[Part]:
        random = self.predictor.spec.random
        return random.sloped_parts if random else []

    def _shift(self, rows: Rows, order: int) -> Shift | None:
        has_errors = order > 0 and self._nudge is None
        if has_errors not in self._shifts:
            self._shifts[has_errors] = self.predictor.shift(rows, int(has_errors))
        return self._shifts[has_errors]

    def _with_absorbed(
        self, summands: list[_Linear], shift: Shift, rows: Rows, order: int
    ) -> tuple[Jet, Array | None]:
        piece, design = _piece(shift, 0), self.predictor.spec.equations[0].design
        if (cone := self.predictor.separation[0]) is not None:
            is_infinite = np.zeros(len(design.kept), dtype=bool)
            is_infinite[design.kept] = cone.null.any(axis=1)
            if any(rows.changes(p) and is_infinite[p.start : p.stop].any() for p in design.parts):
                piece = piece._replace(matrix=piece.matrix * np.nan)  # a limit has no error
        value = shift.values[0] if self._nudge is None else shift.values[0] + self._nudge
        self._shifted.setdefault(0, []).append(len(self.chain.pieces))
        index, side = self._jet(0, [*summands, _Linear(piece, value, shift.projection)], order)
        if shift.side is None:
            return index, side
        return index, shift.side if side is None else np.where(shift.side == 0, side, shift.side)

    def slope(self, quantity: Jet, indices: Indices, variable: str) -> Jet:
        """The derivative in a variable of a `quantity` that was computed from `indices`."""
        terms, is_subterm = [], variable not in self.predictor.spec.variables
        for (equation, presets), index in zip(self.predictor.views, indices.linear, strict=False):
            rows = _with_presets(indices.rows, presets)
            summands = [
                self._linear(equation, matrix, np.arange(part.start, part.stop))
                for part in self._live_parts(equation)
                if is_subterm or part.uses([variable])
                for matrix in _part_slopes(part, equation, rows, variable)
            ]
            (key,), is_offset = index.first, self.predictor.spec.offset_column(equation) == variable
            if is_offset and key in quantity.first:
                terms.append(quantity.derivative(key))
            if summands and key in quantity.first:
                rate, side = self._jet(equation, summands, quantity.order - 1)
                sensitivity = quantity.derivative(key)
                side = _unknown_where(rows.incomplete(equation), side)
                if side is not None:
                    rate = rate * np.where((side == 0) | (sensitivity.value == 0), 1.0, np.nan)
                terms.append(sensitivity * rate)
        columns = iter(indices.linear[len(self.predictor.views) :])
        for part in self._sloped_parts:
            keys = [key for _ in range(part.start, part.stop) for key in next(columns).first]
            for matrix in _part_slopes(part, 0, indices.rows, variable):
                rates = zip(keys, matrix.T, strict=True)
                terms += [quantity.derivative(k) * rate for k, rate in rates if k in quantity.first]
        return functools.reduce(Jet.__add__, terms) if terms else Jet(np.zeros(1), {}, {}, 1)

    def _live_parts(self, equation: int) -> list[Part]:
        """Those with a coefficient, or with a column whose aliasing must be checked."""
        design = self.predictor.spec.equations[equation].design
        if not design.aliases.size:
            return design.estimated_parts
        live = design.kept | design.aliases.any(axis=1)
        return [part for part in design.parts if live[part.start : part.stop].any()]

    def _summands(self, view: int, equation: int, rows: Rows) -> list[_Linear]:
        design = self.predictor.spec.equations[equation].design
        rebuilt = [
            part
            for part in self._live_parts(equation)
            if not rows.has_matrices
            or rows.changes(part)
            or design.aliases[part.start : part.stop].any()
        ]
        encode = functools.partial(rows.encode, equation)
        summands = [
            self._linear(equation, part.build(encode), np.arange(part.start, part.stop))
            for part in rebuilt
        ]
        if rows.has_matrices or not summands:
            # The levels of one variable come together, so the latest is all that is worth keeping.
            if self._unchanged.get(view, [None])[0] != rebuilt:
                rest = design.kept.copy()
                for part in rebuilt:
                    rest[part.start : part.stop] = False
                whole = rows.block.designs[equation] if rows.has_matrices else np.zeros((1, 0))
                matrix = keep_columns(whole, rest[design.kept])
                self._unchanged[view] = (
                    rebuilt,
                    self._linear(equation, matrix, np.flatnonzero(rest)),
                )
            summands.append(self._unchanged[view][1])
        return summands

    def _linear(self, equation: int, matrix: Array, columns: Array) -> _Linear:
        design = self.predictor.spec.equations[equation].design
        cone = self.predictor.cones[equation]
        kept = design.kept[columns]
        positions = self.predictor.slots[equation].start + design.ranks[columns[kept]]
        piece = Piece(keep_columns(matrix, kept), positions)
        return _Linear(piece, self.chain.value(piece), cone and cone.project(matrix, columns))

    def _jet(self, equation: int, summands: list[_Linear], order: int) -> tuple[Jet, Array | None]:
        pieces, values, projections = zip(*summands, strict=True)
        jet = self.chain.variable(pieces, functools.reduce(np.add, values), order)
        cone = self.predictor.cones[equation]
        return jet, None if cone is None else cone.sides(functools.reduce(np.add, projections))

    def _offset(self, equation: int, rows: Rows) -> Array | None:
        column = self.predictor.spec.offset_column(equation)
        if column in rows.fixed:
            return rows.value(Expression.of_column(str(column)))
        return None if column is None else rows.quantity(lambda block: block.offset(equation))


def _with_presets(rows: Rows, presets: dict[str, Column]) -> Rows:
    """The rows as one of `Predictor.views` sees them. What they set themselves prevails."""
    return rows.set({**presets, **rows.fixed}) if presets else rows


def _piece(shift: Shift, i: int) -> Piece:
    slopes = np.zeros((1, 0)) if shift.slopes is None else shift.slopes[i]
    return Piece(slopes, slice(slopes.shape[1]))


def _unknown_where(absent: Array | None, side: Array | None) -> Array | None:
    return side if absent is None else np.where(absent, np.nan, 0.0 if side is None else side)


def _moves_with(factor: Factor, variable: str) -> bool:
    if factor.levels is not None or (factor.is_indicator and len(factor.variables) == 1):
        return False
    return variable in factor.variables or variable in subterms.subterm_names(factor)


def _part_slopes(part: Part, equation: int, rows: Rows, variable: str) -> list[Array]:
    """The terms of the product rule. Categories do not move with a variable."""

    def with_slope_of(moving: Any) -> Array:
        return part.build(
            lambda factor, contrast: (
                rows.slope(equation, factor, variable)
                if factor is moving
                else rows.encode(equation, factor, contrast)
            )
        )

    return [with_slope_of(f) for f in part.factors if _moves_with(f, variable)]
