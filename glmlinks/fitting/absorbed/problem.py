"""The likelihood of the coefficients, with the absorbed effects at their best for each value."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample, Totals, weigh
from glmlinks.fitting.absorbed.climb import Climb
from glmlinks.fitting.absorbed.panel import Panel, Point, Quadratic, Terms
from glmlinks.fitting.absorbed.partitioned import panel_of
from glmlinks.fitting.absorbed.separation import verdict
from glmlinks.fitting.family import Family
from glmlinks.fitting.problem import Kernel, Problem
from glmlinks.numerics import Array
from glmlinks.numerics.absorption import Unsolved, rank
from glmlinks.numerics.linalg import FULL_LEVERAGE, inverse_within
from glmlinks.numerics.newton import Evaluation, Status
from glmlinks.numerics.parallel import parallel_map, row_slices


@dataclass(frozen=True, eq=False)
class AbsorbedProblem(Problem):
    """A problem whose rows have absorbed factors.

    Attributes
    ----------
    anchor : Point or None
        A theta with its best effects, from which those of any other are sought.
    """

    anchor: Point | None = None
    _latest: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, theta: Array, order: int) -> Evaluation:
        """See `Problem`."""
        if not np.isfinite((terms := self.terms(theta)).value) or not order:
            return _undefined(terms.value, len(theta)) if order else Evaluation(terms.value)
        try:
            found = self.panel.quadratic(terms, 1e-6)
        except Unsolved:
            return _undefined(terms.value, len(theta))
        return Evaluation(terms.value, found.gradient, -found.information)

    def information(self, theta: Array) -> Array:
        """See `Problem.information`."""
        return self.panel.quadratic(self.terms(theta, expected=True), 1e-7).information

    @property
    def kernel(self) -> Kernel:
        """Refuse, since a block's rows do not show its effects. A `tangent` has a kernel."""
        raise ValueError("This is not offered with absorbed effects. Write them as C(...) terms.")

    @property
    def can_stack(self) -> bool:
        """See `Problem.can_stack`."""
        return False

    @property
    def thinned(self) -> None:
        """None, since a subsample has other effects."""

    @functools.cached_property
    def sample(self) -> Sample:
        """All rows, those that are set aside too."""
        return self.rows or self.dataset.sample

    @functools.cached_property
    def totals(self) -> Totals:
        """Those of the rows that are not set aside."""
        informative, sample = verdict(self.dataset).informative, self.dataset.sample
        if informative.all():
            return sample.totals

        def counted(own: Panel) -> Sample:
            return replace(own.sample, frequency=weigh(own.sample.frequency, own.used * 1.0))

        return panel_of(self.dataset, self.family, informative).map(counted).totals

    @functools.cached_property
    def panel(self) -> Panel:
        """The rows that count, for Newton's method."""
        found = verdict(self.dataset)
        used = found.overlapping if self.cones else found.informative
        dataset = self.dataset
        if self.sample is not dataset.sample:
            dataset = replace(dataset, rows=self.sample)
        return panel_of(dataset, self.family, used)

    def best_point(self, theta: Array) -> Point | None:
        """Theta with its best effects; None if they were not found."""
        panel, anchor = self.panel, self.anchor
        if anchor is not None and np.array_equal(theta, anchor.theta) and self.rows is None:
            return anchor
        summit = Climb(panel).nearest(panel.carried(anchor or panel.start(), theta))
        return summit.point if summit.status is Status.CONVERGED else None

    def terms(self, theta: Array, expected: bool = False) -> Terms:
        """The rows' terms at the `best_point`."""
        point = self.best_point(theta) or Point(theta, np.full(self.panel.levels.size, np.nan))
        return self.panel.terms(self.panel.index(point), expected)

    def quadratic(self, theta: Array, expected: bool) -> Quadratic:
        """The approximation at the `best_point`, to full precision."""
        key = (theta.tobytes(), expected and not self.family.has_fixed_curvature)
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = self.panel.quadratic(self.terms(theta, key[1]), 1e-10)
        return self._latest[key]

    def remember(self, theta: Array, quadratic: Quadratic) -> None:
        """Keep a `quadratic` that was found to full precision elsewhere."""
        self._latest[theta.tobytes(), False] = quadratic

    def tangent(self, theta: Array, expected: bool = False) -> Tangent:
        """See `Problem.tangent`."""
        panel, slopes = self.panel, np.ascontiguousarray(self.quadratic(theta, expected).slopes)
        point = self.best_point(theta)
        assert point is not None
        rows = panel.map(functools.partial(Panel.tangent_rows, point=point, slopes=slopes))
        parameters = replace(self.parameters, rotations=(None,), scale=np.ones(len(theta)))
        return Tangent(replace(self.dataset, rows=rows), self.family, parameters, source=self)

    def with_designs(self, names: Any, build: Any) -> Problem:
        """See `Problem.with_designs`."""
        dataset = self.dataset
        if self.cones:
            dataset = replace(dataset, rows=dataset.sample.hiding(~self.panel.used))
        return AbsorbedProblem.of(dataset.with_designs(names, build), self.family)

    def at_limit(self, cones: Any) -> Problem:
        """See `Problem.at_limit`. The anchor's effects suit only the rows that it was found on."""
        problem = super().at_limit(cones)
        return problem if problem is self else replace(problem, anchor=None)  # type: ignore[call-arg]

    def holding(self, rows: Array) -> Problem:
        """See `Problem.holding`."""
        return replace(super().holding(rows), rows=self.rows)

    @functools.cached_property
    def absorbed_rank(self) -> int:
        """Those that the rows which count determine."""
        return rank(self.panel.levels, self.panel.used)


@dataclass(frozen=True, eq=False)
class Tangent(Problem):
    """A plain problem that has an absorbed one's value and two derivatives at one theta.

    Its design is what the levels leave of the columns, so its scores are those of the coefficients
    in the fit with dummies.
    """

    source: AbsorbedProblem = field(kw_only=True)

    @property
    def absorbed_rank(self) -> int:
        """See `Problem.absorbed_rank`."""
        return self.source.absorbed_rank

    def leverage(self, theta: Array, free: Array) -> Array:
        """That of one copy of each row, with its effects' share."""
        self.dataset.require_in_memory("Leverage with absorbed effects, as in HC2 and HC3,")
        panel, found = self.source.panel, self.source.quadratic(theta, expected=True)
        inverse, slopes = (
            inverse_within(found.information, free),
            np.ascontiguousarray(found.slopes),
        )

        def own_variances(rows: slice) -> Array:
            within = panel.matrix[rows] * panel.scale - panel.levels[rows].spread(slopes)
            return np.einsum("ij,ij->i", within @ inverse, within)

        parts = parallel_map(own_variances, row_slices(panel.sample.size, 2**14))
        variances = np.concatenate(list(parts)) + found.equations.variances(panel.levels)
        return variances * found.equations.weights / weigh(panel.sample.frequency, 1.0)

    def inflated(self, leverage: Array, power: float) -> Problem:
        """With each score divided by that `power` of one less its row's leverage."""
        # A row that its own effect fits exactly has no say in the coefficients.
        factors = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf) ** -power
        return self.over(replace(self.sample, sampling=weigh(self.sample.sampling, factors)))


def problem_of(dataset: Dataset, family: Family) -> Problem:
    """The kind of problem that a dataset needs."""
    return (AbsorbedProblem if dataset.spec.absorbed else Problem).of(dataset, family)


def _undefined(value: float, size: int) -> Evaluation:
    return Evaluation(value, np.full(size, np.nan), np.full((size, size), np.nan))
