"""A fit in stages: roughly, then with as many points as its log-likelihood needs."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting import separation
from glmlinks.fitting.fit import Approximation, Fit, Run, in_turn
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls
from glmlinks.models.mixed.crossed import Crossed
from glmlinks.models.mixed.family import Mixed
from glmlinks.models.mixed.posterior import family_of, integral_at, laplace_at
from glmlinks.models.mixed.structure import Block
from glmlinks.numerics import Array
from glmlinks.numerics.differences import central_jacobian
from glmlinks.numerics.linalg import inverse_within
from glmlinks.numerics.newton import Status

#: The numbers of points that are tried in turn: for one variable, and for each of several.
_LADDER = (3, 5, 7, 11, 16, 24, 36, 54, 80, 120, 180, 270)
_GRID_LADDER = (3, 4, 5, 7, 9, 12, 16, 21, 28, 37, 50, 66, 88)
#: Two rules must agree this well, which leaves a margin below the promised 0.001.
_AGREEMENT, _PROMISED = 3e-4, 1e-3
#: The most points for a row: where accuracy is promised, and times the rows where it is not.
_MOST_NODES, _MOST_WORK = 25_000, 2 * 10**7
#: Past so many, no more is sought than the promise needs.
_MANY_NODES = 300


def fit_in_stages(problem: Problem, run: Run, controls: Controls) -> Fit:
    """Fit roughly, choose the points there, fit, and go on while more points disagree."""
    reported = family_of(problem)
    is_alone, count = len(reported.scalars) == 1, problem.parameters.coefficients
    search = problem if is_alone else _freed(problem)
    if controls.start is not None and not is_alone:
        controls = replace(controls, start=_by_block(reported, Block.freed, controls.start, count))
    points = first_points(reported, 3 if is_alone or isinstance(reported, Crossed) else 2)
    rough = replace(
        controls, tol=1e-2, maxiter=min(controls.maxiter, 10), explores=False, is_rough=True
    )
    tenth = None if is_alone or controls.start is not None else _over_a_tenth(search)
    if tenth is not None and not separation.cones(tenth):
        fit = run(_with_points(tenth, points), rough)
        rough = replace(rough, start=fit.theta if fit.converged else None)
    fit = run(_with_points(search, points), rough)
    if not is_alone and _has_constant_groups(problem):
        approximation = Approximation(points[-1], np.nan, 0)
        return _as_reported(replace(fit, status=Status.UNBOUNDED, approximation=approximation))
    tol, agreement = (0.0, _AGREEMENT) if is_alone else _tolerances(problem)
    controls = replace(controls, tol=max(controls.tol, tol))
    guide = fit.problem if tenth is None else fit.problem.over(tenth.sample)
    points = enough_points(guide.thinned or guide, fit.theta, points, agreement)[0]
    while True:
        start = fit.theta
        if is_alone:
            start = np.append(start[:-1], np.clip(start[-1], -2.5, 5))
        fit = in_turn(fit, run(_with_points(fit.problem, points), replace(controls, start=start)))
        if not is_alone and fit.status is Status.STOPPED and controls.maxiter >= 50:
            fit = _from_a_lower_rank(fit, run, controls)
        needed, error = enough_points(fit.problem, fit.theta, points, agreement)
        if not is_alone and fit.converged:
            needed = _points_for_profiles(fit, needed)
        if needed == points or not controls.maxiter:
            break
        points, controls = needed, replace(controls, explores=False)
    if fit.converged and not error <= _PROMISED and _is_promised(reported):
        fit = replace(fit, status=Status.INACCURATE)
    spread = np.exp(fit.theta[-1]) if is_alone else np.abs(fit.theta[count:]).max()
    if spread >= (400 if fit.converged else 150):
        fit = replace(fit, status=Status.UNBOUNDED)
    if isinstance(reported, Crossed) and not reported.is_exact and np.isfinite(fit.value):
        error += laplace_at(fit.problem, fit.theta, is_rough=True).error()
        fit = _with_exact_hessian(fit) if reported.has_rough_hessian(problem.sample.size) else fit
    is_named = reported.random.terms[0].grouping is not None
    groups = len(problem.dataset.unit_index) if "groups" in problem.spec.option_columns else 0
    fit = replace(fit, approximation=Approximation(points[-1], error, 0 if is_named else groups))
    return fit if is_alone else _as_reported(fit)


def _has_constant_groups(problem: Problem) -> bool:
    """Whether the outcome varies within no level of some grouping."""
    sample = problem.dataset.sample
    return sample.random is not None and any(
        not np.bincount(codes, sample.successes[0]) @ np.bincount(codes, sample.failures[0])
        for codes in sample.random.codes
    )


def _from_a_lower_rank(fit: Fit, run: Run, controls: Controls) -> Fit:
    """Where its first entry is near zero, a factor can only crawl to a singular covariance."""
    start = _by_block(
        family_of(fit.problem), Block.flattened, fit.theta, fit.parameters.coefficients
    )
    other = run(fit.problem, replace(controls, start=start))
    return in_turn(fit, other) if other.value > fit.value - 1e-6 else fit


def _tolerances(problem: Problem) -> tuple[float, float]:
    """That of the search, and the agreement of two rules. Errors need small ones in each group."""
    random = family_of(problem).random
    groups = random.terms[random.order[0 if random.is_nested else -1]].levels
    return 1e-4 if problem.dataset.sample.size > 5000 else 0.0, min(2 * _AGREEMENT, 1e-6 * groups)


def _points_for_profiles(fit: Fit, points: tuple[int, ...]) -> tuple[int, ...]:
    """Enough also for the larger variances that the data allow, which tests and limits visit."""
    count = fit.parameters.coefficients
    margins = np.minimum(2 * np.sqrt(fit.inverse.diagonal()[count:]), 1.5)
    if margins.max() < 0.5 * fit.problem.family.links[0].width:
        return points
    wide = np.append(fit.theta[:count], np.abs(fit.theta[count:]) + margins)
    return enough_points(fit.problem, wide, points, _PROMISED, _MANY_NODES)[0]


def _with_exact_hessian(fit: Fit) -> Fit:
    hessian = central_jacobian(lambda theta: fit.problem(theta, 1).gradient, fit.theta, 2e-3)
    return replace(fit, hessian=(hessian + hessian.T) / 2)


def _over_a_tenth(problem: Problem) -> Problem | None:
    """The problem over a tenth of many groups, weighted to stand for all; else None."""
    dataset = problem.dataset
    if dataset.sample.size < 30_000 or len(dataset.unit_index) < 300:
        return None
    rows = dataset.sample.thin(dataset.sample.size // 10)
    return Problem.of(replace(dataset, rows=rows), problem.family)


def default_points(family: Mixed) -> tuple[int, ...]:
    """Those of a model that has not been fitted, which are ample for ordinary variances."""
    points = first_points(family, 3)
    for _, tier in itertools.product(range(6), range(len(points))):
        finer = _finer(family, points, tier)
        points = finer if family.nodes(finer) < 500 else points
    return points


def points_for_posterior(problem: Problem, thetas: Array | None) -> tuple[int, ...]:
    """Errors of 0.003 in the log-likelihood, even at large variances, change no posterior."""
    family = family_of(problem)
    if thetas is None:
        return first_points(family, 4 if len(family.scalars) == 1 else 3)
    spreads = [i for i, scalar in problem.parameters.scalars.items() if scalar.is_spread]
    order = np.argsort(thetas[:, spreads].sum(axis=1))
    points = family.points if isinstance(family, Crossed) else first_points(family, 2)
    for theta in np.clip(
        thetas[order[[len(order) // 2, len(order) * 19 // 20]]], *problem.parameters.edges
    ):
        points = enough_points(problem, theta, points, 10 * _AGREEMENT)[0]
    return points


def first_points(family: Mixed, rung: int) -> tuple[int, ...]:
    """The fewest for outer tiers, and those of a `rung` for a lone innermost variable."""
    # Under heavy tails the points are stretched, and so more are needed.
    more = 0 if family.is_concave else 2
    *outer, size = family.dimensions
    inner = _LADDER[rung + more] if size == 1 else _GRID_LADDER[(size < 4) * (1 + more)]
    return (*(_LADDER[more // 2 * (own < 3)] for own in outer), inner)


def enough_points(
    problem: Problem,
    theta: Array,
    points: tuple[int, ...],
    agreement: float,
    most: float = _MOST_NODES,
) -> tuple[tuple[int, ...], float]:
    """Add points to a tier while that moves the log-likelihood; also give the remaining error."""
    family = family_of(problem)
    if not _is_promised(family):
        most = min(most, _MOST_WORK / problem.dataset.sample.totals.rows)
    while True:
        errors = _disagreements(_with_points(problem, points), theta)
        finer = _finer(family, points, int(np.argmax(errors)))
        is_last = (
            finer == _finer(family, finer, int(np.argmax(errors))) or family.nodes(finer) > most
        )
        is_costly = family.nodes(finer) > _MANY_NODES and errors.sum() <= 2 * _AGREEMENT
        if errors.sum() <= agreement or is_last or is_costly:
            return points, float(errors.sum())
        points = finer


def _is_promised(family: Mixed) -> bool:
    """Whether a fit counts as converged only if its log-likelihood is right to 0.001."""
    return sum(family.dimensions) <= 3 and len(family.dimensions) <= 2


def _finer(family: Mixed, points: tuple[int, ...], tier: int) -> tuple[int, ...]:
    ladder = _LADDER if family.dimensions[tier] == 1 else _GRID_LADDER
    count = next((count for count in ladder if count > points[tier]), points[tier])
    return (*points[:tier], count, *points[tier + 1 :])


def _with_points(problem: Problem, points: tuple[int, ...]) -> Problem:
    family = family_of(problem)
    if points == family.points:
        return problem
    # Crossed rows keep their chunks and their latest mode.
    rows = problem.sample if isinstance(family, Crossed) else problem.rows
    return replace(problem, family=family.changed(points=points), rows=rows)


def _disagreements(problem: Problem, theta: Array) -> Array:
    """How far the log-likelihood moves as each tier takes its next rule, even if errors cancel."""
    family = family_of(problem)
    rules = [_finer(family, family.points, tier) for tier in range(len(family.points))]

    def gaps(integral: Any, weights: Array | None) -> Array:
        if integral.points != family.points:
            integral.use(family.points)
        coarse, found = integral.log, []
        for points in rules:
            integral.use(points)
            gap = coarse - integral.log
            found.append([weigh(weights, power).sum() for power in (gap, gap * gap)])
        return np.array(found)

    if isinstance(family, Crossed) and not family.is_exact:
        found = laplace_at(problem, theta, is_rough=True)
        sums = sum(found.each(lambda _, own: gaps(own, None)), np.zeros((1, 2)))
    else:
        kernel = problem.kernel

        def of_block(block: Sample) -> Array:
            return gaps(integral_at(kernel, block, theta)[1], block.unit_weights)

        sums = problem.summed.sum(of_block, units=True)
    total, squares = sums.T / problem.dataset.sample.totals.mean_weight
    return np.nan_to_num(np.abs(total) + np.sqrt(squares), nan=np.inf)


def _freed(problem: Problem) -> Problem:
    return Problem.of(problem.dataset, family_of(problem).changed(is_free=True))


def _by_block(family: Mixed, method: Any, theta: Array, count: int, part: Any = None) -> Array:
    """Theta with a method of each block applied to its scalars."""
    blocks = list(itertools.chain(*family.structure))
    parts = np.split(theta[count:], np.cumsum([block.size for block in blocks])[:-1])
    found = [method(block, own) for block, own in zip(blocks, parts, strict=True)]
    return np.concatenate([theta[:count], *(found if part is None else (x[part] for x in found))])


def _as_reported(fit: Fit) -> Fit:
    """A fit in the free scalars, as one in standard deviations and correlations."""
    family, count = family_of(fit.problem).changed(is_free=False), fit.parameters.coefficients
    problem = Problem.of(fit.problem.dataset, family).at_limit(fit.cones)
    point = _by_block(family, Block.cleaned, fit.theta, count, 0)
    is_held = _by_block(family, Block.cleaned, fit.theta, count, 1) != 0
    is_held[:count] = False

    def reported(theta: Array) -> Array:
        return _by_block(family, Block.as_reported, theta, count)

    # At a maximum the covariance carries over exactly, and costs no pass over the rows.
    jacobian = central_jacobian(reported, point, 1e-6) * ~is_held[:, None]
    free = problem.holding(np.eye(len(point))[is_held]).free if is_held.any() else problem.free
    hessian = -inverse_within(jacobian @ fit.inverse @ jacobian.T, free)
    rivals = fit.rivals and [(reported(theta), value) for theta, value in fit.rivals]
    return replace(
        fit, problem=problem, theta=reported(point), hessian=hessian, free=free, rivals=rivals
    )
