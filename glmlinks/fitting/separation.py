"""Separation: whether the maximum likelihood estimate is finite, decided exactly.

Sign each row by its response. The data are separated if some direction makes no signed index
negative and some positive. By Stiemke's lemma the only alternative is that positive weights make
the signed rows sum to zero. A short logit fit usually yields such weights; when it does not, a
linear program decides.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from statsmodels.tools.sm_exceptions import PerfectSeparationError, PerfectSeparationWarning

from glmlinks.data.dataset import Dataset, per_dataset
from glmlinks.data.formula.design import Design
from glmlinks.data.sample import Sample
from glmlinks.fitting.family import SingleIndex
from glmlinks.fitting.parameters import Cones, Parameters
from glmlinks.fitting.problem import Problem
from glmlinks.links import Logit
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.cone import Cone, cleaned, distinct, distinct_rows, unit_rows
from glmlinks.numerics.newton import Maxima, Maximum, maximize

#: For rows of length one and directions in the unit cube, margins below this are ties.
_TIE = 1e-9
_HIGHS = {
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "presolve": False,
}


class SeparationWarning(PerfectSeparationWarning):
    """Some coefficients are infinite, because some rows are predicted perfectly."""


class SeparationError(PerfectSeparationError, ValueError):
    """The data are separated, and the model has no limit to report."""


class Check(NamedTuple):
    """What a logit fit of one equation showed.

    Attributes
    ----------
    theta : ndarray or None
        Its estimate, if it came near one.
    value : float
        Its log-likelihood.
    is_thinned : bool
        Whether a subsample of the sample was enough.
    cone : Cone or None
        The separating directions, if there are any.
    is_complete : bool
        Whether they predict every row.
    """

    theta: Array | None
    value: float = -np.inf
    is_thinned: bool = False
    cone: Cone | None = None
    is_complete: bool = False


def checks(problem: Problem) -> list[Check]:
    """One for each equation. That of a scale is not checked, and counts as not separated."""
    links = problem.family.links
    if not (links and links[0].is_bounded):
        return _checks(problem.dataset)
    if np.isfinite(links[0].support[0]):
        return [Check(None, is_thinned=True)]  # no index can run off
    return [check._replace(theta=None) for check in _checks(_with_successes_held(problem.dataset))]


@per_dataset
def _with_successes_held(dataset: Dataset) -> Dataset:
    """Under the log link an index can only fall, and so cannot move in a row with a success."""
    rows = dataset.sample.map(lambda s: replace(s, failures=(s.trials(),), is_binary=False))
    return replace(dataset, rows=rows)


@per_dataset
def _checks(dataset: Dataset) -> list[Check]:
    found = [_check(dataset, *equation) for equation in equations(dataset)]
    return found + [Check(None)] * (len(dataset.spec.equations) - len(found))


def cones(problem: Problem) -> Cones:
    """Each equation's cone; empty if the data are not separated."""
    found = tuple(check.cone for check in checks(problem))
    return found if any(found) else ()


@per_dataset
def equations(dataset: Dataset) -> list[tuple[Sample, Design]]:
    """Each outcome's equation on its own, with rows as the units."""
    spec, sample = dataset.spec, dataset.sample
    if pairs := spec.observation.comparisons(sample, are_all=False):
        return [(pairs, spec.equations[0].design)]
    if len(spec.equations) == 1 and "groups" not in spec.option_columns:
        return [(sample, spec.equations[0].design)]
    return [(sample.equation(j), spec.equations[j].design) for j in range(len(spec.outcomes))]


def require_variation(problem: Problem) -> None:
    """Refuse an outcome that never varies, which is the plainest case of separation."""
    totals = problem.dataset.sample.totals
    for name, won, lost in zip(
        problem.spec.outcome_names, totals.successes, totals.failures, strict=True
    ):
        if not (won and lost):
            raise SeparationError(
                f"{name} is a {'success' if won else 'failure'} in every row used, so the "
                "likelihood has no maximum. Check the subset and the rows lost to missing "
                f"values. {problem.family.separation_advice}"
            )


def _check(dataset: Dataset, sample: Sample, design: Design) -> Check:
    logit = Problem(
        dataset, SingleIndex(Logit()), Parameters.of([design], design.names), rows=sample
    )
    # Rows that are not separated, and have full rank, prove it of any sample that holds them.
    attempts = [] if _has_lone_column(sample) else [logit.thinned, logit]
    for attempt in filter(None, attempts):
        start = intercept_alone(attempt.sample, design, special.logit)
        steps = 12 if attempt is logit and logit.thinned else 25
        found = maximize(attempt, start, tol=1e-3, maxiter=steps)
        if found.converged and proves_overlap(attempt.sample, design, found):
            return Check(found.point, found.value, attempt is not logit)
    sample = dataset.spec.observation.comparisons(dataset.sample, are_all=True) or sample
    cone, is_complete = _solve(sample, design)
    return Check(None, cone=cone, is_complete=is_complete)


def _has_lone_column(sample: Sample) -> bool:
    """Whether a column of a sparse design, such as a level's dummy, meets only one result."""
    if sample.for_products is sample:
        return False

    def sums(block: Sample) -> Array:
        return np.array([block.successes[0], block.failures[0]]) @ np.abs(block.designs[0])

    return not sample.for_products.sum(sums).all()


def intercept_alone(sample: Sample, design: Design, link: Callable[[float], Any]) -> Array:
    """Theta with no slopes, which gives about the overall share of successes."""
    level = link(sample.totals.success_share)
    if sample.has_offsets:
        total, rows = sample.sum(lambda block: (block.offset(0).sum(), block.size))
        level = level - total / rows
    return linalg.solve(design.basis, level * design.constant)


def proves_overlap(sample: Sample, design: Design, found: Maximum | Maxima) -> Any:
    """Whether a logit's residuals, corrected by a Newton step, are Stiemke's positive weights.

    The correction multiplies each weight by at least one minus the step's change of its index.
    For a stack of fits, there is an answer for each.
    """
    moves = found.step @ design.basis.T
    largest = (sample.for_products if moves.ndim == 1 else sample).reduce(
        lambda b: np.abs(linalg.indices(b.designs[0], moves)).max(axis=-1, initial=0), np.maximum
    )
    return (largest < 0.5) & (linalg.condition_number(-found.hessian) < 1e10)


@dataclass(frozen=True, eq=False)
class _Geometry:
    """Signed rows in coordinates that suit a linear program."""

    basis: Array
    is_rotated: bool

    @classmethod
    def of(cls, sample: Sample, design: Design) -> _Geometry:
        if design.is_rotated:
            return cls(design.basis, True)

        def log_sizes(block: Sample) -> tuple[Array, Array]:
            matrix, ones = block.designs[0], np.ones(block.size)
            logs = linalg.entrywise(matrix, lambda x: np.log(np.abs(x) + (x == 0)))
            return ones @ logs, ones @ linalg.entrywise(matrix, lambda x: (x != 0) * 1.0)

        # Typical sizes, not extreme ones, so that one outlier cannot make the rest look tied.
        logs, counts = sample.sum(log_sizes)
        return cls(np.diag(np.exp(-logs / np.maximum(counts, 1))), False)

    def rows(self, block: Sample) -> Array:
        """Unit rows: once if they have successes, and once negated if they have failures."""
        matrix, scales = block.designs[0], self.basis.diagonal()
        if self.is_rotated:
            matrix, scales = matrix @ self.basis, np.ones(len(scales))
        lengths = np.sqrt(linalg.entrywise(matrix, np.square) @ scales**2)
        won, lost = block.successes[0] > 0, block.failures[0] > 0
        factors = np.where(won, 1.0, -1.0 * lost) / np.where(lengths > 0, lengths, 1)
        if len(both := np.flatnonzero(won & lost)):
            matrix, factors = matrix[np.r_[: block.size, both]], np.r_[factors, -factors[both]]
        return linalg.scaled(matrix, factors, scales)

    def undecided(self, directions: Array, block: Sample) -> tuple[Array, int]:
        """The sum and the count of the rows that no direction so far predicts."""
        rows = self.rows(block)
        open_rows = ~(rows @ directions > 10 * _TIE).any(axis=1)
        return open_rows @ rows, int(open_rows.sum())

    def violated(self, direction: Array, block: Sample) -> Array:
        """A few rows on the wrong side of `direction`."""
        rows = self.rows(block)
        return _worst(direction, rows[rows @ direction < -_TIE])

    def overlap(self, directions: Array, block: Sample) -> tuple[Array, int]:
        """The triangle and the count of the observed rows that no direction predicts."""
        rows = self.rows(block)[: block.size]
        open_rows = ~(rows @ directions > 10 * _TIE).any(axis=1) & (block.trials() > 0)
        return linalg.triangle(block.designs[0][open_rows]), int(open_rows.sum())


def _worst(direction: Array, rows: Array, more: Array | None = None) -> Array:
    """The most violated rows, and others from across the range, without repeats."""
    rows = rows if more is None else np.vstack([rows, more])
    order = distinct(rows)
    order = order[np.argsort((rows @ direction)[order], kind="stable")]
    count = 2 * len(direction) + 10
    if len(order) > 2 * count:
        order = np.concatenate([order[:count], order[count :: len(order) // count]])
    return np.asarray(rows[order])


def _solve(sample: Sample, design: Design) -> tuple[Cone | None, bool]:
    """Find every row that can be predicted perfectly, with programs on a growing set of rows."""
    whole, sample = sample, sample if design.is_rotated else sample.for_products
    geometry, size = _Geometry.of(sample, design), len(design.basis)
    directions, constraints = np.zeros((size, 0)), np.zeros((0, size))
    remaining = None
    while True:
        total, count = sample.sum(functools.partial(geometry.undecided, directions))
        if count in (0, remaining) or np.abs(total).max() < _TIE:
            break
        remaining = count
        direction, constraints = _best_direction(sample, geometry, total, constraints)
        if direction is None:
            break
        directions = np.column_stack([directions, direction])
    if not directions.size:
        return None, False

    factor, count = sample.reduce(
        functools.partial(geometry.overlap, directions),
        lambda a, b: (linalg.stack_triangles(a[0], b[0]), a[1] + b[1]),
    )
    null = linalg.null_vectors(factor, linalg.independent_columns(factor))
    if not null.size:
        return None, False
    null = null / np.linalg.norm(linalg.solve(geometry.basis, null), axis=0)
    generators = whole.reduce(
        functools.partial(_generators, Cone(null, np.zeros((0, null.shape[1])))),
        lambda a, b: distinct_rows(np.vstack([a, b])),
    )
    return Cone(null, generators), count == 0


def _best_direction(
    sample: Sample, geometry: _Geometry, total: Array, constraints: Array
) -> tuple[Array | None, Array]:
    """Maximise the undecided rows' total margin, adding constraints as they are violated."""
    direction, cost = np.sign(total), -total / np.abs(total).max()
    for _ in range(1000):
        if len(constraints):
            zeros, lowered = np.zeros(len(constraints)), sparse.csr_array(-constraints)
            solved = optimize.linprog(cost, lowered, zeros, bounds=(-1, 1), options=_HIGHS)
            if solved.status:
                solved = optimize.linprog(cost, lowered, zeros, bounds=(-1, 1), method="highs-ipm")
            direction = solved.x
        if total @ direction <= 10 * _TIE:
            return None, constraints
        violated = sample.reduce(
            functools.partial(geometry.violated, direction), functools.partial(_worst, direction)
        )
        # Rows that the program already holds are violated only by its own round-off.
        held = (constraints @ direction).min(initial=0)
        if (violated @ direction).min(initial=0) >= 1.01 * held:
            return direction, constraints
        constraints = np.vstack([constraints, violated])
    raise RuntimeError("The linear program for separation did not finish.")


def _generators(cone: Cone, block: Sample) -> Array:
    points = cleaned(cone.project(block.designs[0])) * np.sign(block.signs[0])[:, None]
    return distinct_rows(unit_rows(points[points.any(axis=1)]))
