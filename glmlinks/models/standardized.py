"""Units in which a penalty or a prior means the same in any data, and under any link."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from glmlinks.data.sample import Sample
from glmlinks.numerics import Array
from glmlinks.numerics.bulk import bulk
from glmlinks.numerics.linalg import column_ends
from glmlinks.numerics.parallel import add

if TYPE_CHECKING:
    from glmlinks.models.base import Model


@dataclass(frozen=True, eq=False)
class Standardized:
    """The coefficients in units that mean the same in any data, and under any link.

    ``matrix @ theta + shift`` has an entry for each coefficient. For an intercept, it is the index
    at the columns' means, less the link's median. For a slope, it is the index's change over a
    typical change of the column: its range if it has two values, the spread of its bulk if that
    stands in, and else two standard deviations.

    Attributes
    ----------
    matrix, shift : ndarray
    is_intercept : ndarray of bool
    centres, deviations : ndarray
        Each column's mean and standard deviation.
    is_skewed : ndarray of bool
        Whether those are its bulk's instead.
    changes : ndarray
        Each column's typical change; 1 for an intercept.
    widths : ndarray
        The width of each coefficient's link, that of the logit being 1.
    is_scale : ndarray of bool
        Whether the coefficient belongs to an equation for the scale.
    """

    matrix: Array
    shift: Array
    is_intercept: Array
    centres: Array
    deviations: Array
    is_skewed: Array
    changes: Array
    widths: Array
    is_scale: Array

    @classmethod
    def of(cls, model: Model, by_bulk: bool = False) -> Standardized:
        """From the columns of a model, with each individual counted once.

        With `by_bulk`, a skewed column has the centre and spread of its `bulk` in place of its
        mean and standard deviation.
        """
        blocks, parts = [], []
        for i, equation in enumerate(model.spec.equations):
            mean, deviation, low, high, offset = _moments(model.dataset.sample, i)
            is_intercept, is_scale = low == high, equation.outcome is None
            two_valued = np.isclose(deviation**2, (high - mean) * (mean - low), rtol=1e-9, atol=0)
            is_skewed = np.zeros(len(mean), dtype=bool)
            if by_bulk:
                matrix, weights, _ = observed(model.dataset.sample, i)
                for j in np.flatnonzero(~(is_intercept | two_valued)):
                    mean[j], deviation[j], is_skewed[j] = bulk(matrix[:, j], weights)
            change = np.select(
                [is_intercept, two_valued, is_skewed], [1.0, high - low, deviation], 2 * deviation
            )
            blocks.append(np.where(is_intercept[:, None], mean, np.diag(change)))
            link = model.family.links[0 if is_scale else i]
            shift = (offset - link(0.5)) * is_intercept
            width = 1.0 if is_scale else link.width
            parts.append(
                np.broadcast_arrays(
                    shift, is_intercept, mean, deviation, is_skewed, change, width, is_scale
                )
            )
        matrix = block_diag(*blocks) @ model.coordinates.basis[: model.coordinates.coefficients]
        return cls(matrix, *map(np.concatenate, zip(*parts, strict=True)))


def observed(block: Sample, equation: int) -> tuple[Array, Array, Any]:
    """An equation's design, weights and offset in the rows where its outcome is observed."""
    weights, offset = block.individuals, block.offsets[equation]
    if block.is_binary or block.has_counts:
        return block.designs[equation], weights, offset
    seen = block.trials(equation) > 0
    return block.designs[equation][seen], weights[seen], None if offset is None else offset[seen]


def _moments(sample: Sample, equation: int) -> tuple[Array, Array, Array, Array, float]:
    def sums(block: Sample) -> tuple[Any, ...]:
        matrix, weights, offset = observed(block, equation)
        ends = column_ends(matrix)
        return (weights.sum(), weights @ matrix, 0.0 if offset is None else weights @ offset), ends

    (weight, total, offset), ends = sample.reduce(
        sums, lambda a, b: (add(a[0], b[0]), np.maximum(a[1], b[1]))
    )
    mean = total / weight
    squares = sample.sum(
        lambda block: (rows := observed(block, equation))[1] @ (rows[0] - mean) ** 2
    )
    return mean, np.sqrt(squares / weight), -ends[0], ends[1], offset / weight
