"""Absorbed effects in predictions: their values, their errors, and the bias that those cause."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample, weigh
from glmlinks.effects.scenarios import Rows, TypicalRow
from glmlinks.effects.shifts import Shift
from glmlinks.fitting.absorbed.estimators import Noise, dispersion_of
from glmlinks.fitting.absorbed.panel import Panel, Point
from glmlinks.fitting.absorbed.problem import AbsorbedProblem
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.fixed_effects import FixedEffects
from glmlinks.inference.fitted import Inference
from glmlinks.numerics import Array
from glmlinks.numerics.absorption import NormalEquations

_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class AbsorbedShifts:
    """A fit's effects, as an addition to each row's index.

    Their errors are the model's own, given the coefficients: a level's scores add up to zero, so no
    sandwich can see them.

    Attributes
    ----------
    fit : Fit
    expected : bool
        Whether errors rest on the expected information.
    dispersion : float
    inflation : float
        What multiplies the errors of averages, for the degrees of freedom that the effects take.
    """

    fit: Fit
    expected: bool = False
    dispersion: float = 1.0
    inflation: float = 1.0

    @classmethod
    def of(cls, inference: Inference) -> AbsorbedShifts:
        """With the errors that go with a fit's covariance."""
        fit, covariance, trials = inference.fit, inference.covariance, inference.totals["trials"]
        dispersion = 1.0 if inference.scale == 1 else inference.scale / inference.mean_weight
        if (
            isinstance(problem := fit.problem, AbsorbedProblem)
            and problem.family.is_quasi
            and problem.anchor
        ):
            dispersion = dispersion_of(problem.panel, problem.panel.index(problem.anchor))
        # An average is taken at the maximum, which varies more than its information says. Errors
        # from clusters show that by themselves.
        is_too_small = fit.estimator.corrects_bias and not covariance.allows_dependence
        inflation = (1 - fit.absorbed_rank / trials) ** -0.5 if is_too_small else 1.0
        return cls(fit, covariance.uses_expected(fit), dispersion, inflation).portable(True)

    def portable(self, with_errors: bool) -> AbsorbedShifts:
        """The same without rows that Dask holds, so that it can travel to them."""
        problem = self.fit.problem
        if isinstance(problem.dataset.rows, Sample | None):
            return self
        bare = AbsorbedProblem(Dataset(problem.spec, Counter()), problem.family, problem.parameters)
        found = replace(self, fit=replace(self.fit, problem=bare))
        if with_errors:
            vars(found).update(_slopes=self._slopes, _equations=self._equations)
            vars(found).update({"_noise": self._noise} if self.effects.uncorrected else {})
        return found

    @property
    def effects(self) -> FixedEffects:
        """The fit's."""
        assert self.fit.absorbed is not None
        return self.fit.absorbed

    def at(self, rows: Rows, order: int) -> Shift:
        """Those of some rows; for a typical row, their average."""
        effects, cancelling = self.effects, self._cancelling
        spread: Callable[[Array], Array]
        if isinstance(rows, TypicalRow):
            shares = rows.block.sum(lambda block: block.levels.sums(block.individuals))
            members = shares[None] / rows.block.sum(lambda block: block.individuals.sum())
            spread, side = functools.partial(np.matmul, members), None
            if (sides := effects.sides(rows.block.by_cell.levels)) is not None and sides.any():
                side = np.array([sides[0] if (sides == sides[0]).all() else np.nan])
        else:
            levels = rows.block.levels
            spread, side = levels.spread, effects.sides(levels)
        projection = None
        if cancelling.size:
            sizes = spread(np.abs(cancelling)) + np.abs(cancelling).mean(axis=0)
            projection = np.stack([spread(cancelling), sizes])
        shift = Shift([spread(effects.values)], side=side, projection=projection)
        if not order:
            return shift
        if isinstance(rows, TypicalRow):
            return shift._replace(
                slopes=[spread(self._slopes)],
                sums=lambda weights: weights[0] @ members,
                deviations=lambda rates: rates[0] * np.linalg.norm(self.loadings(members), axis=1),
            )
        return shift._replace(
            slopes=[spread(self._slopes)],
            sums=lambda weights: levels.sums(weights[0]),
            deviations=lambda rates: (
                rates[0] * np.sqrt(self._equations.variances(levels) * self.dispersion)
            ),
        )

    def loadings(self, sums: Array) -> Array:
        """From derivatives in the effects to loadings on independent standard errors."""
        return np.hstack(self._equations.loadings(sums)) * np.sqrt(self.dispersion)

    def uncertain(self, sample: Sample) -> Sample:
        """The rows whose effects are finite; all rows if there are none such."""
        sides = self.effects.sides
        if (found := sides(sample.by_cell.levels)) is None or found.all():
            return sample
        return sample.map(lambda rows: rows.take(np.flatnonzero(sides(rows.levels) == 0)))

    @property
    def caveats(self) -> list[str]:
        """What a table says of the effects."""
        notes = ["Given each row's fixed effects, whose own errors are included."]
        if self.effects.set_aside:
            notes.append(
                "Rows that were set aside stay at 0 or 1: they count in averages, and add zero to "
                "effects. A typical row is that of the others."
            )
        if self.fit.estimator.corrects_bias:
            notes.append("Averages are corrected for the bias from estimating the fixed effects.")
        if self.fit.cones:
            notes.append("What rests on an infinite coefficient has no error.")
        return notes

    def correction(self, rows: Rows) -> list[tuple[float, Array, Array]]:
        """An average without its bias, as a weighted sum of plain ones; empty if there is none.

        Each has a weight, coefficients, and an addition to the rows' effects. The bias is what the
        errors of the estimates add to the average at the maximum of the likelihood: a small share
        more of those errors shows it. Taken at the corrected estimates, as Fernandez-Val and
        Weidner take it, it is the same to first order, but several percent too large at six waves.
        """
        if self.effects.uncorrected is None or isinstance(rows, TypicalRow):
            return []
        theta, basis = self.effects.uncorrected[0], self.fit.parameters.basis
        gap, bias, variance = rows.block.levels.spread(self._noise).T
        centre, spread = gap + _SHARE * bias, np.sqrt(_SHARE * variance)
        further = basis @ (theta + _SHARE * (theta - self.fit.theta))
        return [
            (1 + 1 / _SHARE, basis @ theta, gap),
            (-0.5 / _SHARE, further, centre + spread),
            (-0.5 / _SHARE, further, centre - spread),
        ]

    @property
    def _problem(self) -> AbsorbedProblem:
        assert isinstance(self.fit.problem, AbsorbedProblem)
        if self.fit.problem.dataset.rows is None:
            raise ValueError(
                "The errors of the fixed effects need the rows of the fit, which were removed. "
                "predict() gives the probabilities alone."
            )
        return self.fit.problem

    @functools.cached_property
    def _cancelling(self) -> Array:
        """Each level's share of a row's point in the cone of separation and aliases."""
        absorbed = self.fit.problem.spec.absorbed
        assert absorbed is not None
        return np.hstack([x for x in (self.effects.cancelling, absorbed.aliases) if x is not None])

    @functools.cached_property
    def _slopes(self) -> Array:
        """The derivatives of the effects in the coefficients."""
        slopes = self._problem.quadratic(self.fit.theta, self.expected).slopes
        removed = self._problem.panel.removed
        slopes = slopes if removed is None else slopes + removed
        return np.ascontiguousarray(-slopes @ np.linalg.inv(self.fit.parameters.basis))

    @functools.cached_property
    def _equations(self) -> NormalEquations:
        problem, theta, expected = self._problem, self.fit.theta, self.expected
        equations = problem.quadratic(theta, expected).equations
        if not problem.spec.is_weighted:
            return equations

        def weighted(panel: Panel, index: Array) -> Array:
            weights = panel.terms(index, expected).weights
            return panel.levels.sums(weigh(panel.sample.sampling, weights))

        # Rescaled so that each level of the first factor has its variance under these weights.
        levels, weights, point = equations.levels, equations.weights, problem.best_point(theta)
        assert point is not None
        squares = problem.panel.sum(weighted, problem.panel.index(point))
        factors = equations.totals / np.where(squares > 0, squares, 1)
        return NormalEquations(levels, weights * factors.take(levels.codes[0]))

    @functools.cached_property
    def _noise(self) -> Array:
        """For each level at the maximum: its effect less the fit's, its bias and its variance."""
        assert self.effects.uncorrected is not None
        panel, (theta, values) = self._problem.panel, self.effects.uncorrected
        noise = Noise.of(panel, panel.index(panel.point(theta, values)))
        found, excess = panel.quadratic(noise.terms, 1e-8), theta - self.fit.theta
        bias = panel.reported(Point(excess, -found.own_step - found.slopes @ excess))
        return np.column_stack([values - self.effects.values, bias, noise.variances])
