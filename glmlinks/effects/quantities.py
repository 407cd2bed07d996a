"""Quantities such as risks, row by row and on average."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special

from glmlinks.data.formula.expressions import Expression
from glmlinks.data.messages import warn
from glmlinks.data.reading.columns import Column
from glmlinks.data.sample import Sample
from glmlinks.effects.bounded import OUTSIDE
from glmlinks.effects.evaluator import Evaluator
from glmlinks.effects.predictor import Indices, Predictor, Target
from glmlinks.effects.scenarios import Rows, TypicalRow, left_out
from glmlinks.inference.uncertainty import IDENTITY, Scale
from glmlinks.links import Logit
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.parallel import add, parallel_map, row_slices

LOG_ODDS = Scale.of(Logit())


class Label(NamedTuple):
    """What one quantity is. It exists only in the rows that have the number that it `needs`."""

    target: Target
    term: str
    contrast: str
    needs: Expression | None = None


class Quantities(Protocol):
    """Functions of the parameters with a value in each row."""

    @property
    def labels(self) -> list[Label]:
        """One for each quantity."""

    def jets(self, evaluator: Evaluator, rows: Rows, order: int) -> Iterator[tuple[Jet, Scale]]:
        """Each quantity, on the scale for its interval, in the order of `labels`."""


@dataclass(frozen=True)
class Risks:
    """The targets themselves. With `unbounded`, probabilities come on an index scale."""

    targets: Sequence[Target]
    unbounded: bool = False
    #: Whether they must be probabilities, as those of single rows must.
    is_strict: bool = False

    @property
    def labels(self) -> list[Label]:
        """One for each target."""
        return [Label(target, "prediction", "") for target in self.targets]

    def jets(self, evaluator: Evaluator, rows: Rows, order: int) -> Iterator[tuple[Jet, Scale]]:
        """Each target."""
        indices = evaluator.indices(rows, order)
        for target in self.targets:
            if target.is_bounded:
                yield self._bounded(target, indices)
            elif not (self.unbounded and target.is_log):
                yield target.value(indices), IDENTITY
            elif target.link and target.margin and (margin := target.margin(indices)) is not None:
                yield margin, Scale.of(target.link)
            else:
                log = target.log(indices)
                yield log - log.log1mexp(), LOG_ODDS

    def _bounded(self, target: Target, indices: Indices) -> tuple[Jet, Scale]:
        jet, scale = target.value(indices), IDENTITY
        is_outside = np.abs(jet.value - 0.5) > 0.5
        if self.unbounded and target.link and target.margin:
            link, margin = target.link, target.margin(indices)
            assert margin is not None
            jet = margin
            scale = Scale(
                lambda z: link.inverse(np.clip(z, *link.support)), link.inverse_deriv, False
            )
        if self.is_strict and is_outside.any():
            warn(OUTSIDE, RuntimeWarning)
            return jet * np.where(is_outside, np.nan, 1.0), scale
        return jet, scale


def averages(
    predictor: Predictor, rows: Rows, quantities: Quantities, params: Array, order: int
) -> tuple[Array, Array | None]:
    """The weighted mean of each quantity, along the last axis, and the means' Jacobian."""

    def sums(part: Rows) -> tuple[Array, Array | None, Array]:
        values, gradients, totals = plain_sums(part, Evaluator(predictor, params), order)
        if terms := predictor.absorbed and predictor.absorbed.correction(part):
            corrected = sum(
                weight * plain_sums(part, Evaluator(predictor, coefficients, nudge), 0)[0]
                for weight, coefficients, nudge in terms
            )
            # Where every row is certain, the weights would only add their round-off.
            values = np.where(
                np.isclose(corrected, values, 1e-9, 0) | np.isinf(values), values, corrected
            )
        return values, gradients, totals

    def plain_sums(part: Rows, evaluator: Evaluator, order: int) -> tuple[Array, Any, Array]:
        weights = part.weights
        values, gradients, totals = [], [], []
        for label, (jet, _) in zip(
            quantities.labels, quantities.jets(evaluator, part, order), strict=True
        ):
            own = weights
            if not isinstance(part, TypicalRow):
                masks = left_out(part.block, label.target.equations)
                for absent in [*masks, part.lacks(label.needs)] if label.needs else masks:
                    jet, own = jet.where(~absent), own * ~absent
            jet.value = _for_each_row(jet, params, part)
            values.append(jet.value @ own)
            totals.append(own.sum())
            gradients.append(evaluator.gradient(jet, own) if order else 0.0)
        return np.stack(values, axis=-1), np.array(gradients) if order else None, np.array(totals)

    with np.errstate(all="ignore"):
        if isinstance(rows, TypicalRow):
            values, jacobian, totals = sums(rows)
        else:
            chunks = functools.partial(
                _in_chunks, sums, rows.fixed, rows.gaps, params, predictor.family.cost
            )
            values, jacobian, totals = rows.block.sum(lambda b: functools.reduce(add, chunks(b)))
        if jacobian is None:
            return values / totals, None
        jacobian = jacobian * (predictor.absorbed.inflation if predictor.absorbed else 1.0)
        own, further = np.hsplit(jacobian / totals[:, None], [params.shape[-1]])
        return values / totals, np.hstack([own, predictor.shift_loadings(further)])


def by_row(
    predictor: Predictor,
    rows: Rows,
    quantities: Quantities,
    params: Array,
    order: int,
    summarize: Callable[[Array, Any, Scale], Array],
) -> Array:
    """`summarize` of each quantity in each row: an array of quantities by rows."""

    def summaries(part: Rows) -> Array:
        evaluator = Evaluator(predictor, params)
        return np.array(
            [
                summarize(
                    _for_each_row(jet, params, part),
                    evaluator.jacobian(jet, part.size) if order else None,
                    scale,
                )
                for jet, scale in quantities.jets(evaluator, part, order)
            ]
        )

    if isinstance(rows, TypicalRow):
        with np.errstate(all="ignore"):
            return summaries(rows)
    chunks = functools.partial(
        _in_chunks, summaries, rows.fixed, rows.gaps, params, predictor.family.cost
    )
    return np.concatenate(
        [*parts for parts in rows.block.each(lambda block: list(chunks(block)))], axis=1
    )


def in_one_row(
    predictor: Predictor, row: Rows, quantities: Quantities, params: Array
) -> tuple[Array, Array, list[Scale]]:
    """The values of the quantities in a single row, their Jacobian and their scales."""
    evaluator = Evaluator(predictor, params)
    jets, scales = zip(*quantities.jets(evaluator, row, 1), strict=True)
    values = np.concatenate([_for_each_row(jet, params, row) for jet in jets])
    return values, np.vstack([evaluator.jacobian(jet, 1) for jet in jets]), list(scales)


@np.errstate(all="ignore")
def log_odds(values: Array, jacobian: Array | None) -> tuple[Array, Array | None]:
    """Probabilities and their Jacobian on the scale `LOG_ODDS`."""
    values = np.minimum(values, 1)
    slope = None if jacobian is None else jacobian / (values * (1 - values))[:, None]
    return special.logit(values), slope


def _for_each_row(jet: Jet, params: Array, rows: Rows) -> Array:
    shape = (*params.shape[:-1], rows.size)
    return jet.value if np.shape(jet.value) == shape else np.broadcast_to(jet.value, shape)


def _in_chunks(
    function: Callable[[Rows], Any],
    fixed: Mapping[str, Column],
    gaps: frozenset[str],
    params: Array,
    cost: int,
    block: Sample,
) -> Iterator[Any]:
    """`function` of a block's rows, few enough at a time for many draws to fit in the cache."""
    slices = row_slices(block.size, max(2**18 // (params[..., 0].size * cost), 4))
    if len(slices) == 1:
        return iter([function(Rows(block, fixed, gaps))])
    return parallel_map(lambda rows: function(Rows(block.take(rows), fixed, gaps)), slices)
