"""Aliased columns, and coordinates in which a fit is accurate at any scale of the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from glmlinks.data.formula.design import Design
from glmlinks.data.sample import Sample
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.absorption import Absorption, NormalEquations
from glmlinks.numerics.split import SplitMatrix

#: Past this condition of X'X, standard errors computed from it would lose their ninth digit.
_WELL_CONDITIONED = 1e7
#: The same for the share of a column's square that absorbed factors leave.
_LEAST_WITHIN = 1e-5


def examine(design: Design, sample: Sample, equation: int, outcome: int | None) -> Design:
    """Find the design's aliased columns, its constant and its basis.

    Only rows in which `outcome` is observed count. An equation of no outcome models a scale,
    and so loses its intercept.
    """

    def columns(block: Sample) -> Array:
        """The design and then a column of ones, which shows whether it spans a constant."""
        matrix = block.designs[equation]
        if outcome is not None and not block.is_binary:
            matrix = matrix[block.trials(outcome) > 0]
        if isinstance(matrix, SplitMatrix):
            return matrix.with_ones()
        return np.column_stack([matrix, np.ones(len(matrix))])

    # Columns that are clearly independent in some rows are so in all.
    intercept = [part.start for part in design.parts if not part.factors]
    others = slice(-1 if intercept else None)  # the added ones would only repeat an intercept
    for rows in filter(None, [sample.thinned, sample]):
        products = rows.for_products.sum(lambda block: linalg.gram(columns(block)))
        _require_finite(products, design.all_names)
        if linalg.condition_number(products[others, others]) < _WELL_CONDITIONED:
            factor, kept = None, design.kept
            constant = np.zeros(len(kept))
            constant[intercept] = 1.0
            break
    else:
        factor = sample.for_products.reduce(
            lambda b: linalg.triangle(columns(b)), linalg.stack_triangles
        )
        kept = linalg.independent_columns(factor)
        null = linalg.null_vectors(factor, kept)
        # If the ones are aliased, the last null vector says how the columns make them up.
        constant = np.zeros(len(kept) - 1) if kept[-1] else -null[:-1, -1]
        aliases = null[:-1] if kept[-1] else null[:-1, :-1]
        kept = kept[:-1]
        design = replace(design, kept=kept)
        design = replace(design, aliases=aliases[:, _still_in_model(design)[~kept]])

    if outcome is None:
        kept, constant = kept.copy(), np.zeros_like(constant)
        kept[intercept] = False
    positions, count = np.flatnonzero(kept), products[-1, -1]
    products = products[np.ix_(positions, positions)]
    rotated = factor is not None and linalg.condition_number(products) > _WELL_CONDITIONED
    if factor is not None and rotated:
        basis = solve_triangular(linalg.triangle(factor[:, positions]), np.eye(len(positions)))
    else:
        basis = np.diag(products.diagonal() ** -0.5)
    return replace(
        design, kept=kept, basis=basis * count**0.5, is_rotated=rotated, constant=constant[kept]
    )


def examine_within_levels(design: Design, sample: Sample, used: Array) -> tuple[Design, Array]:
    """The same beside absorbed factors, under the weights `used`; with effects that cancel aliases.

    Such a design `is_rotated` if the factors must be taken out of its columns before any product.
    """
    levels, (matrix,) = sample.levels, sample.designs
    design = replace(design, constant=np.zeros(matrix.shape[1]))
    # Columns that are clearly independent within some levels are so in all rows.
    few = np.flatnonzero((used > 0) & (levels.codes[0] <= levels.sizes[0] * 20_000 // sample.size))
    for rows in (few, slice(None)):
        own, weights = matrix[rows], used[rows]
        products = linalg.weighted_cross(own, weights, own)
        _require_finite(products, design.names)
        sums = levels[rows].column_sums(weights, own)
        within = (
            products
            - NormalEquations(levels[rows], weights).solve(sums, products.diagonal(), 1e-6)[1]
        )
        lengths = linalg.unit_diagonal(products)[1]
        if (np.linalg.eigvalsh(within / lengths / lengths[:, None]) > _LEAST_WITHIN).all():
            basis = np.diag(np.sqrt(weights.sum() / within.diagonal()))
            return replace(design, basis=basis), np.zeros((levels.size, 0))
    found = Absorption.of(NormalEquations(levels, used), matrix)
    kept, aliases = design.kept.copy(), np.zeros((len(design.kept), found.null.shape[1]))
    kept[design.kept], aliases[design.kept] = found.kept, found.null
    factor = linalg.triangle(found.triangle[:, found.kept])
    basis = solve_triangular(factor, np.eye(len(factor))) * used.sum() ** 0.5
    live = _still_in_model(replace(design, kept=kept))[design.kept & ~kept]
    design = replace(design, kept=kept, aliases=aliases[:, live], constant=np.zeros(len(basis)))
    return replace(design, basis=basis, is_rotated=True), found.effects[:, live]


def _require_finite(products: Array, names: Sequence[str]) -> None:
    if not np.isfinite(products).all():
        name = names[int(np.argmax(~np.isfinite(products.diagonal())))]
        raise ValueError(f"{name} holds values too large to square. Rescale it.")


def _still_in_model(design: Design) -> Array:
    """Columns whose variables all keep a column. A variable that keeps none is simply left out."""
    present = {name for p in design.estimated_parts for f in p.factors for name in f.variables}
    flags = [all(present.issuperset(f.variables) for f in part.factors) for part in design.parts]
    return np.repeat(flags, [part.stop - part.start for part in design.parts]).astype(bool)
