"""How much each cluster matters: its leverage, and the step that leaving it out would cause."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.data.label_keys import level_keys
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.absorbed.problem import Tangent
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Kernel, Problem
from glmlinks.inference.sandwich import informative
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import gram, square_root
from glmlinks.numerics.parallel import add

#: The most entries of the clusters' Hessians that are held at once.
_MOST_CELLS = 2**22
#: The most clusters times rows for which absorbed effects are found again without each cluster.
_MOST_REFITTED_ROWS = 10**7


def effective_clusters(fit: Fit, problem: Problem) -> float:
    """The least, over the finite coefficients, of (sum of L)^2 / sum of L^2.

    L is a cluster's share of the coefficient's model-based variance.
    """
    parameters = fit.parameters
    finite = np.flatnonzero(fit.limits[: parameters.coefficients] == 0)
    directions = fit.inverse @ parameters.basis[finite].T
    curvatures = functools.partial(_curvatures, problem.kernel, fit.theta, directions)
    sums, squares = problem.sample.reduce_sums_by(
        "cluster",
        lambda block, members: members @ curvatures(block),
        lambda shares: (shares.sum(axis=0), (shares**2).sum(axis=0)),
    )
    return float(np.min(sums[squares > 0] ** 2 / squares[squares > 0], initial=np.inf))


@np.errstate(all="ignore")
def _curvatures(kernel: Kernel, theta: Array, directions: Array, block: Sample) -> Array:
    """Each unit's information along each direction."""
    if block.unit_starts is not None or kernel.family.has_costly_hessian:
        # These have no second derivatives unit by unit. Squared scores estimate the same.
        return weigh(block.unit_weights, (kernel.scores(block, theta) @ directions).T ** 2).T
    chain, indices, scalars = kernel.parameters.jets(block, theta, 2)
    rows = kernel.family.contributions(chain, indices, scalars, block).rows
    scaled = directions * kernel.parameters.scale[:, None]
    moves = [piece.matrix @ scaled[piece.positions] for (piece,) in chain.pieces]
    total = np.zeros((block.size, directions.shape[1]))
    for (a, b), second in rows.second.items():
        bend = np.reshape(weigh(block.weights, second if a == b else 2 * second), (-1, 1))
        total -= bend * moves[a] * moves[b]
    return total


def squared_steps(problem: Problem, theta: Array, bread: Array) -> tuple[Array, int]:
    """The sum of the outer products of the Newton steps without each cluster; and their number."""
    size, sample = len(theta), problem.sample
    if isinstance(problem, Tangent) and (exact := _with_effects(problem, theta)) is not None:
        return _steps(square_root(bread), exact)
    count = sample.reduce_sums_by("cluster", lambda _, members: members.sum(axis=1)[:, None], len)
    batches = count * size**2 // _MOST_CELLS + 1
    parts = (
        sample if batches == 1 else sample.map(functools.partial(_batch, number, batches))
        for number in range(batches)
    )
    sums = functools.partial(_derivatives, problem.kernel, theta)
    finish = functools.partial(_steps, square_root(bread))
    return functools.reduce(
        add, (part.reduce_sums_by("cluster", sums, finish) for part in parts if part.totals.rows)
    )


def _with_effects(problem: Tangent, theta: Array) -> Array | None:
    """The rows of `_derivatives`, where the effects that span clusters move without each too.

    None if there are no such effects, or so many clusters that each hardly moves them.
    """
    source, sample = problem.source, problem.sample
    count = sample.reduce_sums_by(
        "cluster", lambda block, members: members @ block.trials()[:, None], np.count_nonzero
    )
    if count > 50 and count * sample.totals.rows > _MOST_REFITTED_ROWS:
        return None
    point, sums = source.best_point(theta), []
    assert point is not None
    for panel, terms in source.panel.without_each_cluster(point, sample):
        whole, rest = source.quadratic(theta, expected=False), panel.quadratic(terms, 1e-7)
        hessian = rest.information - whole.information
        sums.append([1.0, *whole.gradient - rest.gradient, *hessian.ravel()])
    return np.array(sums) if sums else None


def _batch(number: int, batches: int, sample: Sample) -> Sample:
    labels = sample.labels["cluster"]
    part = sample.take(np.flatnonzero((level_keys(labels) % batches == number)[labels.codes]))
    own = part.labels["cluster"].remove_unused_categories()
    return replace(part, labels={**part.labels, "cluster": own})


def _derivatives(kernel: Kernel, theta: Array, block: Sample, members: Any) -> Array:
    """A row for each cluster of a block: whether it counts, its gradient, and its Hessian."""

    def gradients(point: Array) -> Array:
        return kernel.summed_scores(block, point, members)

    size, count = len(theta), members.shape[0]
    if count <= 2 * size * max(1, block.size * size // 50_000):
        codes = block.labels["cluster"].codes
        order = np.argsort(codes, kind="stable")
        clusters = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
        hessians = [kernel.evaluate(block.take(rows), theta, 2).hessian for rows in clusters]
    else:
        # For many small clusters, differences of all their gradients at once are far quicker.
        changes = [gradients(theta + h) - gradients(theta - h) for h in 1e-5 * np.eye(size)]
        hessians = np.stack(changes, axis=1) / 2e-5
    flat = np.reshape(hessians, (count, -1))
    return np.column_stack([members @ informative(block), gradients(theta), flat])


def _steps(root: Array, sums: Array) -> tuple[Array, int]:
    """In the coordinates of `root`, the information of all clusters together is the identity."""
    size = len(root)
    steps = sums[:, 1 : size + 1] @ root
    shares = -root.T @ sums[:, size + 1 :].reshape(-1, size, size) @ root
    is_heavy = np.linalg.norm(shares, axis=(1, 2)) > 0.5
    rest = np.eye(size) - shares
    steps[~is_heavy] = np.linalg.solve(rest[~is_heavy], steps[~is_heavy, :, None])[..., 0]
    # What one cluster alone determines cannot be estimated without it, and so takes no step.
    values, vectors = np.linalg.eigh(rest[is_heavy])
    along = np.einsum("gi,gij->gj", steps[is_heavy], vectors)
    along /= np.where(np.abs(values) < 1e-7, np.inf, np.abs(values))
    steps[is_heavy] = np.einsum("gij,gj->gi", vectors, along)
    return gram(steps @ root.T), int(np.count_nonzero(sums[:, 0]))
