"""Maximising over a model's parameters, some of which may end on the boundary of their range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg import null_space

from glmlinks.numerics import Array
from glmlinks.numerics.cone import Cone
from glmlinks.numerics.linalg import inverse_within
from glmlinks.numerics.newton import Maximum, Objective, maximize
from glmlinks.numerics.scalars import Scalar


@dataclass(frozen=True)
class Controls:
    """The settings of a search. `start` is in theta, and `hessian` a rough one there."""

    tol: float = 1e-8
    maxiter: int = 200
    start: Array | None = None
    hessian: Array | None = None
    #: Whether to look for other maxima, where there may be some.
    explores: bool = True
    #: Whether the maximum of a subsample of the sample will do.
    is_rough: bool = False


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fit, in theta.

    Attributes
    ----------
    theta, value, hessian
        The point, with the objective and its Hessian there.
    free : ndarray
        Its columns span the directions that were estimated. The others are held by
        separation or by a boundary.
    iterations : int
    failure : str
        Why the search did not converge; empty if it did.
    separation : tuple
        For each equation, its cone of separating directions or None. Empty if there are none.
    details : dict
        Plain values that only the model reads, such as its penalty or its quadrature points.
    """

    theta: Array
    value: float
    hessian: Array
    free: Array
    iterations: int = 0
    failure: str = ""
    separation: tuple[Cone | None, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def at(cls, theta: Array) -> Estimate:
        """A point that was not found by a search."""
        return cls(theta, np.nan, np.zeros((len(theta),) * 2), np.eye(len(theta)))

    @property
    def rivals(self) -> list[tuple[Array, float]]:
        """The points and values of other maxima that come near this one, from the highest."""
        return [(point, value) for point, value in self.details.get("rivals", [])]

    @classmethod
    def of(cls, found: Maximum, free: Array, **more: Any) -> Estimate:
        """From where a search ended."""
        return cls(
            found.point,
            float(found.value),
            found.hessian,
            free,
            found.iterations,
            found.failure,
            **more,
        )


def search(
    objective: Objective,
    scalars: Sequence[Scalar],
    start: Array,
    controls: Controls = Controls(),
    free: Array | None = None,
    hessian: Array | None = None,
) -> tuple[Maximum, Array]:
    """Maximise, and move a scalar to an edge of its range if that is no worse.

    Returns
    -------
    Maximum
    free : ndarray
        `free` without the scalars that ended on an edge.
    """
    first = len(start) - len(scalars)
    low, high = edges(scalars, len(start))
    found = maximize(
        objective,
        start,
        free=free,
        hessian=hessian,
        tol=controls.tol,
        maxiter=controls.maxiter,
        max_step=longest_steps(scalars, len(start)),
        escaped=lambda theta: bool(scalars and ((theta < low) | (theta > high)).any()),
    )
    free = np.eye(len(start)) if free is None else free
    if not scalars or found.iterations >= controls.maxiter < 30:
        return found, free
    variances = inverse_within(-found.hessian, free).diagonal()
    for i in sorted(range(first, len(start)), key=lambda i: -abs(found.point[i])):
        u = found.point[i]
        edge = high[i] if u > 0 else low[i]
        is_clear = found.converged and variances[i] < 4 and low[i] < u < high[i]
        if is_clear or abs(u) < 1 or np.isinf(edge) or not free[i].any():
            continue
        moved = found.point.copy()
        moved[i] = edge
        held, rest = search(
            objective, scalars, moved, controls, restricted(free, np.eye(len(start))[[i]])
        )
        if held.value >= found.value - 1e-6 - 1e-12 * abs(found.value) or not low[i] < u < high[i]:
            return replace(held, iterations=found.iterations + held.iterations), rest
    return found, free


def edges(scalars: Sequence[Scalar], size: int) -> Array:
    """The least and the greatest value of each entry of theta."""
    unbounded = [(-np.inf, np.inf)] * (size - len(scalars))
    return np.array(unbounded + [scalar.edges for scalar in scalars]).reshape(-1, 2).T


def longest_steps(scalars: Sequence[Scalar], size: int) -> Array:
    """How far each entry of theta may move at once: a scalar soon reaches its flat tails."""
    return np.repeat([np.inf, 1.5], [size - len(scalars), len(scalars)])


def restricted(free: Array, constraints: Array) -> Array:
    """The part of the span of `free` in which ``constraints @ theta`` does not change."""
    lengths = np.linalg.norm(constraints, axis=1, keepdims=True)
    basis = free @ null_space(constraints / lengths @ free)
    # Held parameters must not move at all.
    basis[np.abs(basis).max(axis=1, initial=0) < 1e-13] = 0.0
    return basis


def satisfying(theta: Array, constraints: Array, values: Array, metric: Array) -> Array:
    """The point with ``constraints @ point == values`` that is nearest in a covariance `metric`."""
    axes, triangle = np.linalg.qr(constraints.T)
    constraints, gap = axes.T, np.linalg.solve(triangle.T, values - constraints @ theta)
    pull = metric @ constraints.T
    return theta + pull @ np.linalg.solve(constraints @ pull, gap)
