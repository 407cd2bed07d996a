"""Separation beside absorbed effects, which may take part in it.

Levels without variation go first. If a logit on the other rows then settles, its residuals prove
that they overlap (see `fitting.separation`). If it does not, the rows that it predicts well are the
suspects. A separating direction is zero on all other rows, which leaves few enough unknowns for a
linear program.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import lsqr

from glmlinks.data.absorbed import without_variation
from glmlinks.data.dataset import Dataset, per_dataset
from glmlinks.fitting.absorbed.climb import Climb, Summit
from glmlinks.fitting.absorbed.panel import Panel, Point
from glmlinks.fitting.absorbed.partitioned import PartitionedPanel, panel_of
from glmlinks.fitting.family import SingleIndex
from glmlinks.links import Logit
from glmlinks.numerics import Array
from glmlinks.numerics.absorption import Absorption, NormalEquations
from glmlinks.numerics.cone import Cone, cleaned, distinct_rows, unit_rows
from glmlinks.numerics.newton import Status

#: In turn: the gain at which a climb is given up, and the residual that makes a row a suspect.
_STAGES = ((1e-3, 0.05), (1e-6, 0.01), (1e-9, 1e-3))
#: Margins below this are ties.
TIE = 1e-7
_PROBES = 12


class _Logistic(SingleIndex):
    is_concave = True


class Verdict(NamedTuple):
    """Which rows are predicted perfectly, and how.

    Attributes
    ----------
    informative : ndarray
        The rows that the effects alone do not predict.
    overlapping : ndarray
        Those among them that no coefficients help to predict.
    constant, direction : ndarray
        Effects that predict the rows of levels without variation; and the other rows that effects
        alone predict.
    cone : Cone or None
        The coefficients' directions.
    row_cone, cancelling
        The same for rows, whose points are ``x @ null`` plus their levels' rows of `cancelling`.
    logit : Summit or None
        A logit fit to the overlapping rows.
    """

    informative: Array
    overlapping: Array
    constant: Array
    direction: Array
    cone: Cone | None = None
    row_cone: Cone | None = None
    cancelling: Array | None = None
    logit: Summit | None = None


@per_dataset
def verdict(dataset: Dataset) -> Verdict:
    """Decide it for a dataset."""
    absorbed = dataset.spec.absorbed
    assert absorbed is not None
    varying, constant = without_variation(absorbed, dataset.sample)
    found = Verdict(varying, varying, constant, np.zeros_like(constant))
    if not absorbed.sets_aside:
        return found
    panel = panel_of(dataset, _Logistic(Logit()), varying)
    free, logit, start = np.eye(len(panel.scale)), None, panel.start()
    while panel.used.any():
        logit, separated = _separated(dataset, panel, start, free)
        if not separated.any():
            break
        panel = Panel.of(dataset, panel.family, panel.used & ~separated)
        start, logit = panel.start(), None
        kept = Absorption.of(NormalEquations(panel.levels, panel.used * 1.0), panel.matrix).kept
        free = np.eye(len(kept))[:, kept]
    found = found._replace(overlapping=panel.used, logit=logit)
    return found if np.array_equal(panel.used, varying) else _described(dataset, panel, found)


def _separated(dataset: Dataset, panel: Panel, start: Point, free: Array) -> tuple[Summit, Array]:
    """A logit fit, and some separated rows if there are any."""
    sample = panel.sample
    least = 1.0 if sample.sampling is None else sample.sampling.min()
    separated = np.zeros(sample.size, dtype=bool)
    for patience, residual in _STAGES[-1:] if isinstance(panel, PartitionedPanel) else _STAGES:
        summit = Climb(panel, free, patience=patience * least).nearest(start)
        if summit.status is Status.CONVERGED and summit.move < 0.01:
            assert summit.quadratic is not None
            if not free.size or summit.quadratic.least_share(free) > 1e-10:
                break
        dataset.require_in_memory("Separation with absorbed effects, unlike that with C(...),")
        start, margins = summit.point, np.sign(sample.signs[0]) * panel.index(summit.point)
        has_one_result = (sample.successes[0] > 0) != (sample.failures[0] > 0)
        suspects = panel.used & has_one_result & (margins > -np.log(residual))
        if (margins[panel.used] > 0).all() and has_one_result[panel.used].all():
            return summit, panel.used
        if suspects.any():
            program = _Program.of(panel, panel.used & ~suspects, np.flatnonzero(suspects))
            separated[suspects] = program.widest(with_coefficients=True)[1]
        if separated.any():
            break
    return summit, separated


def _described(dataset: Dataset, panel: Panel, found: Verdict) -> Verdict:
    """The verdict with its directions, once the `panel` has only the overlapping rows."""
    rows = np.flatnonzero(found.informative & ~panel.used)
    design = dataset.spec.equations[0].design
    own = Panel(panel.family, panel.sample, panel.used, panel.sample.designs[0], panel.scale)
    program = _Program.of(own, panel.used, rows)
    count = program.null.shape[1]
    alone, is_by_effects = program.widest(with_coefficients=False)
    informative = found.informative.copy()
    informative[rows[is_by_effects]] = False
    found = found._replace(informative=informative, direction=program.effects @ alone[count:])
    if not count or not len(design.basis):
        return found
    rows, program = rows[~is_by_effects], program.without(is_by_effects)
    cancelling, row_generators = program.cancelling, np.zeros((0, count))
    if len(rows):
        # Levels that only separated rows are left in follow the direction that was found.
        coefficients, freed = np.split(program.widest(with_coefficients=True)[0], [count])
        cancelling = cancelling + np.outer(
            program.effects @ freed, coefficients / (coefficients @ coefficients)
        )
        points = own.matrix[rows] @ program.null + own.levels[rows].spread(cancelling)
        row_generators = distinct_rows(unit_rows(points * np.sign(own.sample.signs[0][rows, None])))
    axes = unit_rows(program.null[program.null.any(axis=1)])
    generators = [axis for axis in np.vstack([axes, -axes]) if len(rows) and program.raises(axis)]
    return found._replace(
        cone=Cone(program.null, np.reshape(generators, (-1, count))),
        row_cone=Cone(program.null, row_generators),
        cancelling=cancelling,
    )


@dataclass(frozen=True, eq=False)
class _Program:
    """Some rows, signed by their results, in the directions that other rows leave open.

    Attributes
    ----------
    null, cancelling : ndarray
        The open directions of the coefficients, with the effects that go with them.
    effects : sparse array
        Those of the effects alone.
    rows : sparse array
        With a column for each of both.
    """

    null: Array
    cancelling: Array
    effects: Any
    rows: Any

    @classmethod
    def of(cls, panel: Panel, fixed: Array, rows: Array) -> _Program:
        equations, levels = NormalEquations(panel.levels, fixed * 1.0), panel.levels[rows]
        found, matrix = Absorption.of(equations, panel.matrix), panel.matrix[rows]
        sizes = np.abs(matrix) @ np.abs(found.null) + np.abs(found.effects).mean(axis=0)
        points = cleaned(np.stack([matrix @ found.null + levels.spread(found.effects), sizes]))
        # Typical sizes, not extreme ones, so that one outlier cannot make the rest look tied.
        logs = np.log(np.abs(points) + (points == 0)).sum(axis=0)
        units = np.exp(-logs / np.maximum(np.count_nonzero(points, axis=0), 1))
        effects = _open_effects(equations)
        moves = sparse.csr_array(levels.dummies() @ effects)
        moves.data[np.abs(moves.data) < 1e-8] = 0.0
        moves.eliminate_zeros()
        is_moved = np.bincount(moves.indices, minlength=moves.shape[1]) > 0
        both = sparse.hstack([sparse.csr_array(points * units), moves[:, is_moved]], format="csr")
        signed = sparse.csr_array(both * np.sign(panel.sample.signs[0][rows, None]))
        return cls(found.null * units, found.effects * units, effects[:, is_moved], signed)

    def without(self, rows: Array) -> _Program:
        return _Program(self.null, self.cancelling, self.effects, self.rows[np.flatnonzero(~rows)])

    def widest(self, with_coefficients: bool) -> tuple[Array, Array]:
        """A direction that predicts every row that can be predicted, and those rows."""
        total, is_predicted = np.zeros(self.rows.shape[1]), np.zeros(self.rows.shape[0], dtype=bool)
        while (aim := ~is_predicted @ self.rows).any():
            direction = self._best(aim, with_coefficients)
            is_new = (self.rows @ direction > TIE) & ~is_predicted
            if not is_new.any():
                break
            total, is_predicted = total + direction, is_predicted | is_new
        return total, is_predicted

    def raises(self, axis: Array) -> bool:
        """Whether a combination of the coefficients' directions rises in every separating one."""
        aim = np.append(axis, np.zeros(self.effects.shape[1]))
        return bool(aim @ self._best(-aim, True) > -TIE and aim @ self._best(aim, True) > TIE)

    def _best(self, aim: Array, with_coefficients: bool) -> Array:
        """The direction in the unit cube that goes farthest along `aim`, and lowers no row."""
        limits = np.ones(len(aim))
        limits[: self.null.shape[1]] = with_coefficients
        probe = self.rows @ np.random.default_rng(0).normal(size=len(aim))
        rows = self.rows[np.unique(np.round(probe, 11), return_index=True)[1]]
        solved = optimize.linprog(
            -aim / np.abs(aim).max(),
            -rows,
            np.zeros(rows.shape[0]),
            bounds=np.column_stack([-limits, limits]),
            options={"primal_feasibility_tolerance": 1e-9},
        )
        if solved.status:
            raise RuntimeError("The linear program for separation did not finish.")
        return solved.x


def _open_effects(equations: NormalEquations) -> Any:
    """Columns that span the effects which add up to zero in every row that has a weight."""
    levels = equations.levels
    fixed = levels[np.flatnonzero(equations.weights)]
    columns = [sparse.eye_array(levels.size, format="csc")[:, equations.totals == 0]]
    for j, k in itertools.combinations(range(len(levels.sizes)), 2):
        count, labels = fixed.components(j, k)
        places = np.r_[levels.parts[j], levels.parts[k]]
        signs = np.repeat([1.0, -1.0], [levels.sizes[j], levels.sizes[k]])
        columns.append(sparse.csc_array((signs, (places, labels)), (levels.size, count)))
    pairwise = sparse.hstack(columns, format="csc")
    if len(levels.sizes) < 3:
        return pairwise
    # Three factors can trade in ways that no two of them show. Random probes find what is left.
    probes = equations.null_probes(_PROBES).T
    left = [x - pairwise @ lsqr(pairwise, x, atol=1e-13, btol=1e-13)[0] for x in probes]
    _, sizes, directions = np.linalg.svd(left, full_matrices=False)
    further = directions[sizes > 1e-4] * np.sqrt(levels.size)
    return sparse.hstack([pairwise, sparse.csc_array(further.T)], format="csc")
