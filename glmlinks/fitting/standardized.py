"""Units in which a penalty or a prior means the same in any data, and under any link."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from glmlinks.data.dataset import Dataset, per_dataset
from glmlinks.data.sample import Sample
from glmlinks.fitting.problem import Problem
from glmlinks.numerics import Array
from glmlinks.numerics.bulk import bulk
from glmlinks.numerics.linalg import column_ends
from glmlinks.numerics.parallel import add


@dataclass(frozen=True, eq=False)
class Standardized:
    """The coefficients in such units.

    ``matrix @ theta + shift`` has an entry for each coefficient. For an intercept, it is the index
    at the columns' centres, less the link's median. For a slope, it is the index's change over a
    typical change of the column.

    Attributes
    ----------
    matrix, shift : ndarray
    widths : ndarray
        The width of each coefficient's link, that of the logit being 1.
    is_scale : ndarray of bool
        Whether the coefficient belongs to an equation for the scale.
    is_intercept : ndarray of bool
    centres, deviations : ndarray
        Each column's mean and standard deviation.
    is_skewed : ndarray of bool
        Whether those are its bulk's instead.
    changes : ndarray
        Each column's typical change: its range if it has two values, the spread of its bulk if
        it is skewed, and else two standard deviations. 1 for an intercept.
    """

    matrix: Array
    shift: Array
    widths: Array
    is_scale: Array
    is_intercept: Array
    centres: Array
    deviations: Array
    is_skewed: Array
    changes: Array

    @classmethod
    def of(cls, problem: Problem, by_bulk: bool = False) -> Standardized:
        """From the columns of a problem's dataset, with each individual counted once.

        With `by_bulk`, a skewed column has the centre and spread of its `bulk`.
        """
        blocks, parts = [], []
        for i, equation in enumerate(problem.spec.equations):
            offset, *columns = _columns(problem.dataset, i, by_bulk)
            is_intercept, centres, *_, changes = columns
            blocks.append(np.where(is_intercept[:, None], centres, np.diag(changes)))
            is_scale = equation.outcome is None
            link = problem.family.links[0 if is_scale else i]
            shift, width = (offset - link(0.5)) * is_intercept, 1.0 if is_scale else link.width
            parts.append(np.broadcast_arrays(shift, width, is_scale, *columns))
        matrix = block_diag(*blocks) @ problem.parameters.basis[: problem.parameters.coefficients]
        return cls(matrix, *map(np.concatenate, zip(*parts, strict=True)))


def observed(block: Sample, equation: int) -> tuple[Array, Array, Array]:
    """An equation's design, weights and offset in the rows where its outcome is observed."""
    seen: Any = slice(None) if block.is_binary or block.has_counts else block.trials(equation) > 0
    return block.designs[equation][seen], block.individuals[seen], block.offset(equation)[seen]


@per_dataset
def _columns(dataset: Dataset, equation: int, by_bulk: bool) -> tuple[Any, ...]:
    """The mean offset, and the last five attributes of `Standardized`."""

    def sums(block: Sample) -> tuple[Any, ...]:
        matrix, weights, offset = observed(block, equation)
        return (weights.sum(), weights @ matrix, weights @ offset), column_ends(matrix)

    def squares(block: Sample) -> Array:
        matrix, weights, _ = observed(block, equation)
        return weights @ (matrix - mean) ** 2

    (weight, total, offset), (below, above) = dataset.sample.reduce(
        sums, lambda a, b: (add(a[0], b[0]), np.maximum(a[1], b[1]))
    )
    mean = total / weight
    deviation = np.sqrt(dataset.sample.sum(squares) / weight)
    is_intercept, is_skewed = above == -below, np.zeros(len(mean), dtype=bool)
    two_valued = np.isclose(deviation**2, (above - mean) * (mean + below), rtol=1e-9, atol=0)
    if by_bulk:
        matrix, weights, _ = observed(dataset.sample, equation)
        for j in np.flatnonzero(~(is_intercept | two_valued)):
            mean[j], deviation[j], is_skewed[j] = bulk(matrix[:, j], weights)
    kinds = [is_intercept, two_valued, is_skewed]
    change = np.select(kinds, [1.0, above + below, deviation], 2 * deviation)
    return offset / weight, is_intercept, mean, deviation, is_skewed, change
