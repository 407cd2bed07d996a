"""Aliased columns, and coordinates in which a fit is accurate at any scale of the data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from glmlinks.data.formula.design import Design
from glmlinks.data.sample import Sample
from glmlinks.numerics import Array, linalg

#: Past this condition of X'X, standard errors computed from it would lose their ninth digit.
_WELL_CONDITIONED = 1e7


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
        return np.column_stack([matrix, np.ones(len(matrix))])

    # Columns that are clearly independent in some rows are so in all.
    intercept = [part.start for part in design.parts if not part.factors]
    others = slice(-1 if intercept else None)  # the added ones would only repeat an intercept
    for rows in filter(None, [sample.thinned, sample]):
        products = rows.sum(lambda block: linalg.gram(columns(block)))
        if not np.isfinite(products).all():
            name = design.all_names[np.argmax(~np.isfinite(products.diagonal()))]
            raise ValueError(f"{name} holds values too large to square. Rescale it.")
        if linalg.condition_number(products[others, others]) < _WELL_CONDITIONED:
            factor, kept = None, design.kept
            constant = np.zeros(len(kept))
            constant[intercept] = 1.0
            break
    else:
        factor = sample.reduce(lambda b: linalg.triangle(columns(b)), linalg.stack_triangles)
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


def _still_in_model(design: Design) -> Array:
    """Columns whose variables all keep a column. A variable that keeps none is simply left out."""
    present = {name for p in design.estimated_parts for f in p.factors for name in f.variables}
    flags = [all(present.issuperset(f.variables) for f in part.factors) for part in design.parts]
    return np.repeat(flags, [part.stop - part.start for part in design.parts]).astype(bool)
