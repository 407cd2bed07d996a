"""The search for the highest of several maxima.

Under a heavy-tailed link, each choice of which outlying rows to give up has its own maximum.
Firth's penalty has one for each far row that it can keep informative, and a dependence and a
regressor's effect can stand in for each other. So where the data leave room for that, the search
starts from places that differ in kind: the fit without the far rows, points that fit some of
those rows, jumps from the maxima found so far, and a grid of the scalar.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from glmlinks.data.sample import Sample
from glmlinks.fitting import constrained, outliers
from glmlinks.fitting.parameters import Parameters
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import ROUGH, Controls, Peak, search
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_root, inverse_within, square_root
from glmlinks.numerics.newton import Evaluation, Maximum, Objective, Status, best_of, maximize_many
from glmlinks.numerics.parallel import row_slices
from glmlinks.numerics.progress import progress_bar

#: Standard errors past which a likelihood is too far from quadratic to be sure of one maximum:
#: that of some row's index, in logits, and that of the scalar, on its unbounded scale.
_LOOSE_INDEX, _LOOSE_SCALAR = 0.8, 0.2
#: Maxima that differ by less than this in value, and by under a standard error, are one.
_SAME = 1e-3
#: Other maxima within this much of the highest matter to intervals and posteriors.
NEAR = 8.0
#: Starts in a row that find nothing better: where one maximum is likely, and where several are.
_PROBES, _PATIENCE = 16, 128
#: The link evaluations that a step from all those starts may take. Larger problems get fewer
#: starts, but not many fewer once a second maximum has been met.
_WORK, _FEWEST, _LEAST_PATIENCE = 2**19, 6, 48
_MOST_ROUNDS, _STACKED_CELLS = 12, 2**19


@dataclass(frozen=True, eq=False)
class Landscape:
    """An objective, with what tells where its maxima may lie.

    Attributes
    ----------
    problem : Problem
    objective_of : callable
        The objective that goes with the problem over these or other rows: that, plus any penalty.
    is_concave : bool
        Whether it is concave in the coefficients, when the scalars are held.
    effort : float
        The share of the usual random starts to try.
    on_evaluation : callable
        Called at each evaluation, to show progress.
    """

    problem: Problem
    objective_of: Callable[[Problem], Objective]
    is_concave: bool
    effort: float = 1.0
    on_evaluation: Callable[[], object] = lambda: None

    def objective(self, theta: Array, order: int) -> Evaluation:
        """That of all rows."""
        self.on_evaluation()
        return self._objective(theta, order)

    @functools.cached_property
    def _objective(self) -> Objective:
        return self.objective_of(self.problem)

    def climb(self, start: Array, controls: Controls, hessian: Array | None = None) -> Peak:
        """The maximum above one start."""
        problem = self.problem
        if constrained.bounds_of(problem):
            return constrained.search(self.objective, problem, start, controls)
        if finest := problem.family.finest_tol:
            controls = replace(
                controls, tol=max(controls.tol, finest), maxiter=min(controls.maxiter, 50)
            )
        return search(self.objective, problem.parameters, start, controls, problem.free, hessian)

    def highest(
        self,
        starts: list[Array],
        controls: Controls,
        subsample: Problem | None,
        more_starts: Callable[[], list[Array]] = list,
    ) -> list[Peak]:
        """The maxima, from the highest. A large problem's `subsample` narrows the starts down."""
        family, free, hessian = self.problem.family, self.problem.free, controls.hessian
        if subsample is not None and controls.start is None:
            smaller = replace(self, problem=subsample)
            rough, *others = distinct(smaller.climb(start, ROUGH) for start in starts)
            # A subsample can end on a boundary that the whole sample would leave.
            if rough.maximum.converged and rough.free.shape == free.shape:
                if controls.is_rough:
                    return [rough]
                starts = [peak.maximum.point for peak in (rough, *others[:1])]
                # With costly rows and few parameters, a Hessian costs little more than a gradient.
                # Nor does it where a pass must read its rows again, as on Dask.
                is_cheap = len(free) ** 2 <= 100 * (family.cost - 1)
                is_cheap |= len(free) < 100 and not isinstance(self.problem.sample, Sample)
                if family.has_costly_hessian or not is_cheap:
                    hessian = rough.maximum.hessian
        with progress_bar("Fitting", "evaluations", enabled=family.has_costly_hessian) as bar:
            counted = replace(self, on_evaluation=bar.update)
            peaks = distinct(counted.climb(start, controls, hessian) for start in starts)
            return counted.explore(peaks, controls, more_starts) if controls.explores else peaks

    def explore(
        self, peaks: list[Peak], controls: Controls, more_starts: Callable[[], list[Array]] = list
    ) -> list[Peak]:
        """The known `peaks`, which are `distinct`, and whichever others can be found.

        `more_starts` gives starts that are worth trying only if the search must be wide.
        """
        is_hopeless = self.problem.family.has_costly_hessian or not np.isfinite(
            peaks[0].maximum.value
        )
        if is_hopeless or not self.problem.free.size:
            return peaks
        if self.is_rugged(peaks):
            peaks = distinct([*peaks, *(self.climb(start, controls) for start in more_starts())])
            peaks = self._jump(peaks, controls)
        for position in self.loose_scalars(peaks):
            starts = self._along_a_scalar(position, peaks[0].maximum)
            peaks = distinct([*peaks, *(self.climb(start, controls) for start in starts)])
        return peaks

    def patience(self, is_multimodal: bool, has_far_rows: bool = False) -> int:
        """How many starts in a row must find nothing better."""
        affordable = self._affordable
        if is_multimodal:
            count = max(min(affordable, _PATIENCE), min(16 * affordable, _LEAST_PATIENCE))
        else:
            count = min(affordable, _PATIENCE if has_far_rows else _PROBES)
        return int(max(count * self.effort, _FEWEST))

    @property
    def is_large(self) -> bool:
        """Whether each further start costs about as much as a small problem's whole search."""
        return self._affordable < 2 * _FEWEST

    @property
    def _affordable(self) -> float:
        cells = self.problem.sample.totals.rows * (1 + len(self.problem.free) ** 2 / 200)
        return _WORK / (cells * self.problem.family.cost**1.5)

    def is_rugged(self, peaks: list[Peak]) -> bool:
        """Whether other coefficients may give another maximum."""
        return not self.is_concave and (
            bool(outliers.fences(self.problem.dataset))
            or len(peaks) > 1
            or self._is_loose(peaks[0])
        )

    def _is_loose(self, peak: Peak) -> bool:
        """Whether the data pin some row's index down only roughly."""
        problem = self.problem
        root = square_root(inverse_within(-peak.maximum.hessian, peak.free))
        root *= np.sqrt(_precision_of_a_row(problem.sample))
        errors = functools.partial(_largest_index_error, problem.parameters, root)
        error = (problem.thinned or problem).sample.reduce(errors, max) / problem.family.links[
            0
        ].width
        return not (peak.maximum.converged and error < _LOOSE_INDEX)

    def loose_scalars(self, peaks: list[Peak]) -> list[int]:
        """The positions of the scalars whose profiles may have another hump."""
        positions = [
            i
            for i, scalar in self.problem.parameters.scalars.items()
            if scalar.is_searched and self.problem.free[i].any()
        ]
        best, free = peaks[0]
        if not positions or len(peaks) > 1 or not best.converged:
            return positions
        variances = (
            inverse_within(-best.hessian, free).diagonal() * self.problem.sample.totals.mean_weight
        )
        return [i for i in positions if not 0 < variances[i] < _LOOSE_SCALAR**2]

    def _along_a_scalar(self, position: int, best: Maximum) -> list[Array]:
        """The other humps of a scalar's profile, on a grid that is walked out from `best`."""
        axis, here = np.eye(len(best.point))[position], best.point[position]
        held = replace(self, problem=self.problem.holding(axis[None]))
        grid, humps = self.problem.parameters.scalars[position].grid, []
        for side in (grid[grid < here][::-1], grid[grid > here]):
            path = [best]
            for u in side:
                path.append(held.climb(np.where(axis, u, path[-1].point), ROUGH).maximum)
            heights = np.nan_to_num([step.value for step in path] + [-np.inf], nan=-np.inf)
            humps += [
                path[i].point
                for i in range(1, len(path))
                if heights[i - 1] + _SAME < heights[i] >= heights[i + 1] - _SAME
            ]
        return humps

    def _jump(self, peaks: list[Peak], controls: Controls) -> list[Peak]:
        """Climb from rounds of random starts, until they stop finding anything better."""
        rng, best = np.random.default_rng(0), peaks[0].maximum
        starts = Starts.of(self, best.point, best.hessian)
        misses = 0
        for _ in range(_MOST_ROUNDS):
            patience = self.patience(len(peaks) > 1, len(starts.far_rows) > 0)
            if misses >= patience:
                break
            count = min(patience - misses, max(patience // 2, _PROBES))
            points = starts.draw([peak.maximum.point for peak in peaks], count, rng)
            ends = self._climb_many(points, peaks[0].maximum.value - NEAR)
            misses += count
            if ends[top := best_of(ends)].value > peaks[0].maximum.value + _SAME:
                peaks = [*peaks, self.climb(ends.pop(top).point, controls)]
                misses = 0 if peaks[-1].maximum.converged else misses
            level = max(peak.maximum.value for peak in peaks)
            lower = [end for end in ends if end.converged and end.value < level - _SAME / 10]
            peaks = distinct([*peaks, *(Peak(end, self.problem.free) for end in lower)])
        return peaks

    def _climb_many(self, starts: Array, floor: float) -> list[Maximum]:
        """Roughly, and as many at once as the memory of one block allows."""
        sample = self.problem.sample
        size = _STACKED_CELLS // (sample.totals.rows * len(self.problem.free))
        low, high = self.problem.parameters.edges

        def evaluate(points: Array, which: Array) -> Evaluation:
            inside = np.clip(points, low, high)
            if size > 1 and self.problem.can_stack:
                parts = [self.objective(inside[at], 2) for at in row_slices(len(points), size)]
                value, gradient, hessian = map(np.concatenate, zip(*parts, strict=True))
            else:
                parts = [self.objective(point, 2) for point in inside]
                value, gradient, hessian = map(np.array, zip(*parts, strict=True))
            return Evaluation(
                np.where((inside == points).all(axis=1), value, -np.inf), gradient, hessian
            )

        steps = self.problem.parameters.longest_steps
        ends = maximize_many(evaluate, starts, 60, self.problem.free, steps, floor)
        return [
            Maximum(
                point, value, hessian, step, 0, Status.CONVERGED if converged else Status.STOPPED
            )
            for point, value, hessian, step, converged in zip(*ends, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class Starts:
    """Random starts for a landscape.

    Attributes
    ----------
    origin : ndarray
        The maximum without the far rows.
    root : ndarray
        A square root of its covariance, which says what a small move is.
    far_rows : ndarray
        Each row times theta is the index of a far row.
    """

    landscape: Landscape
    origin: Array
    root: Array
    far_rows: Array

    @classmethod
    def of(cls, landscape: Landscape, point: Array, hessian: Array) -> Starts:
        """Given the best point so far, and the Hessian there."""
        problem, free = landscape.problem, landscape.problem.free
        parameters, far_rows = problem.parameters, [np.zeros((0, len(free)))]
        if fences := outliers.fences(problem.dataset):
            muted = problem.over(problem.sample.map(fences.muted))
            best = replace(landscape, problem=muted).climb(point, ROUGH).maximum
            point, hessian = best.point, best.hessian
            far_rows += [
                fences.examples(problem.sample, i) @ parameters.basis[slot]
                for i, slot in enumerate(parameters.slots)
            ]
        root = free @ inverse_root(np.nan_to_num(free.T @ hessian @ free))
        root *= np.sqrt(_precision_of_a_row(problem.sample))
        # Where the objective is flat, a standard error says nothing of how far to go.
        lengths = np.linalg.norm(root, axis=0)
        root *= np.minimum(1, (1 + np.abs(point).max()) / lengths)
        return cls(landscape, point, root, np.vstack(far_rows))

    def draw(self, known: list[Array], count: int, rng: np.random.Generator) -> Array:
        """Jump from the origin or a good maximum, steepen it, and make it fit some far rows."""
        free, parameters = self.landscape.problem.free, self.landscape.problem.parameters
        places = np.array([self.origin] * 2 + known[:1] + known[:4])
        bases = places[rng.integers(len(places), size=count)]
        noise = rng.standard_normal((count, self.root.shape[1])) @ self.root.T
        points = bases + noise * rng.choice([0.5, 1, 2, 4], (count, 1))
        points[:, : parameters.coefficients] *= rng.choice([1, 1, 1, 3, 10], (count, 1))
        # Some instead move one coordinate, by enough to change the index of an ordinary row.
        lone = np.flatnonzero(rng.random(count) < 0.25)
        moved, rows = (
            rng.integers(len(free), size=len(lone)),
            self.landscape.problem.sample.totals.rows,
        )
        points[lone] = bases[lone]
        points[lone, moved] += rng.normal(0, rows**0.5 * np.linalg.norm(self.root[moved], axis=1))
        bases[0] = points[0] = self.origin
        points = bases + (points - bases) @ free @ free.T
        for point in points[1:] if len(self.far_rows) else ():
            far = self.far_rows[rng.integers(len(self.far_rows), size=rng.geometric(0.4) - 1)]
            point -= self.root @ np.linalg.lstsq(far @ self.root, far @ point, 1e-2)[0]
        for i, scalar in parameters.scalars.items():
            if free[i].any():
                points[:, i] = np.clip(points[:, i], scalar.start - 2, scalar.start + 2)
        return points


def distinct(peaks: Iterable[Peak]) -> list[Peak]:
    """The best of the peaks, and then the other maxima, each once and from the highest."""
    peaks = list(peaks)
    kept = [peaks[best_of([peak.maximum for peak in peaks], _SAME / 100)]]
    others = (peak for peak in peaks if peak.maximum.converged)
    for peak in sorted(others, key=lambda peak: -peak.maximum.value):
        if not any(_are_one(peak.maximum, known.maximum) for known in kept):
            kept.append(peak)
    return kept


def _are_one(ours: Maximum, theirs: Maximum) -> bool:
    gap = ours.point - theirs.point
    return abs(ours.value - theirs.value) < _SAME + 1e-9 * abs(ours.value) and (
        min(-gap @ ours.hessian @ gap, -gap @ theirs.hessian @ gap) < 1
    )


def _precision_of_a_row(sample: Sample) -> float:
    """Its mean weight times its trials. However precise it is, it is one row to give up."""
    return sample.totals.mean_weight * sample.totals.trials / sample.totals.nobs


def _largest_index_error(parameters: Parameters, root: Array, block: Sample) -> float:
    loadings = (
        matrix @ (parameters.basis[slot] @ root)
        for matrix, slot in zip(block.designs, parameters.slots, strict=True)
    )
    return max(np.sqrt(np.einsum("ij,ij->i", rows, rows).max(initial=0)) for rows in loadings)
