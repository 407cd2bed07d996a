"""Likelihood-ratio limits for the rows of a report, where the delta method fails."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from glmlinks.effects import quantities as q
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.scenarios import Rows, TypicalRow
from glmlinks.inference.region import Region
from glmlinks.numerics import Array

_MOST_ROWS_TO_PROFILE = 25


def without_limits(predictor: Predictor) -> Predictor:
    """For finite parameters, at which no row is predicted perfectly."""
    return replace(predictor, separation=(None,) * len(predictor.separation))


@np.errstate(all="ignore")
def mend_rows(
    table: Array,
    region: Region,
    predictor: Predictor,
    rows: Rows,
    quantities: q.Quantities,
    alpha: float,
) -> None:
    """Give likelihood-ratio limits to the rows that need them, or NaN if those are too many."""
    finite, delta = without_limits(predictor), region.delta

    def mended(row: Rows, k: int) -> Array:
        values, jacobian, scales = q.in_one_row(predictor, row, quantities, delta.params)

        def measure(params: Array) -> tuple[Array, Array]:
            values, jacobian, _ = q.in_one_row(finite, row, quantities, params)
            return values[[k]], jacobian[[k]]

        return region.summarize(values[[k]], jacobian[[k]], measure, scales[k], alpha)[0]

    def with_spread(own: Predictor, params: Array, spread: Callable[..., Array]) -> Array:
        found = q.by_row(own, rows, quantities, params, 1, lambda v, j, _: np.c_[v, spread(v, j)])
        return found.transpose(2, 0, 1)

    if isinstance(rows, TypicalRow):
        table[:, 0] = [mended(rows, k) for k in range(len(table))]
    elif region.held is not None:
        values, spread = with_spread(predictor, delta.params, delta.spread)
        inside, moves = with_spread(finite, region.centre, lambda _, j: region.held_spread(j))
        doubtful = region.rests_on_a_limit(values, spread, inside, moves)
        table[doubtful, 1:] = np.nan
        # Rows that agree at the centre, in value and in spread, are the same row.
        keys = np.c_[np.nonzero(doubtful)[0], inside[doubtful], moves[doubtful]]
        _, first, kinds = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        if 0 < len(first) <= _MOST_ROWS_TO_PROFILE:
            found = [
                mended(Rows(rows.block.take(np.array([i])), rows.fixed, rows.gaps), k)
                for k, i in np.argwhere(doubtful)[first].tolist()
            ]
            table[doubtful] = np.array(found)[kinds.ravel()]


def notes(region: Region | None, by_row: bool) -> list[str]:
    """What a table says of such limits."""
    if region is None or (region.held is None and (by_row or region.objective is None)):
        return []
    if region.held is None:
        return ["Tests and limits are the profile likelihood's where that is far from normal."]
    subject = "What rests on a perfect prediction or a boundary estimate has no error"
    if region.objective is None:
        return [
            f"{subject}. Its likelihood-ratio limits need the rows, model-based errors and a "
            "model of moderate size. Otherwise, penalise or simplify the model."
        ]
    most = f", for up to {_MOST_ROWS_TO_PROFILE} distinct rows" if by_row else ""
    return [f"{subject}: its test and limits are the profile likelihood's{most}."]
