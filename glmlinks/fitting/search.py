"""One climb over a model's parameters, some of which may end on the boundary of their range."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmlinks.fitting.parameters import Parameters
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_within, restricted
from glmlinks.numerics.newton import Maximum, Objective, maximize


@dataclass(frozen=True)
class Controls:
    """The settings of a search. `start` is in theta, and `hessian` a rough one there."""

    tol: float = 1e-8
    maxiter: int = 200
    start: Array | None = None
    hessian: Array | None = None
    #: Whether to look for other maxima, where there may be some.
    explores: bool = True
    #: Whether the maximum over a subsample will do.
    is_rough: bool = False


#: For a climb that only has to come near.
ROUGH = Controls(tol=1e-3, maxiter=40)


class Peak(NamedTuple):
    """Where a climb ended, and the directions that were free there."""

    maximum: Maximum
    free: Array


def search(
    objective: Objective,
    parameters: Parameters,
    start: Array,
    controls: Controls,
    free: Array,
    hessian: Array | None = None,
) -> Peak:
    """Maximise within the span of `free`, and move a scalar to an edge if that is no worse."""
    low, high = parameters.edges
    found = maximize(
        objective,
        start,
        free=None if free.shape[1] == len(start) else free,
        hessian=hessian,
        tol=controls.tol,
        maxiter=controls.maxiter,
        max_step=parameters.longest_steps,
        escaped=lambda theta: bool(parameters.scalars and ((theta < low) | (theta > high)).any()),
    )
    was_cut_short = controls.maxiter < 30 and found.iterations >= controls.maxiter
    if not parameters.scalars or was_cut_short:
        return Peak(found, free)
    variances = inverse_within(-found.hessian, free).diagonal()
    for i in sorted(parameters.scalars, key=lambda i: -abs(found.point[i])):
        u = found.point[i]
        edge, is_inside = high[i] if u > 0 else low[i], low[i] < u < high[i]
        is_clear = found.converged and variances[i] < 4 and is_inside
        if is_clear or abs(u) < 1 or np.isinf(edge) or not free[i].any():
            continue
        moved = found.point.copy()
        moved[i] = edge
        is_held = parameters.meaningless(moved) | (np.arange(len(start)) == i)
        rest = restricted(free, np.eye(len(start))[is_held])
        held, rest = search(objective, parameters, moved, controls, rest)
        if held.value >= found.value - 1e-6 - 1e-12 * abs(found.value) or not is_inside:
            return Peak(replace(held, iterations=found.iterations + held.iterations), rest)
    return Peak(found, free)
