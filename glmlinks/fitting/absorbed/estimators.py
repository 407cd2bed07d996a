"""Maximum likelihood with absorbed effects, and the correction of its bias."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.absorbed.climb import Climb, Summit
from glmlinks.fitting.absorbed.panel import Panel, Point, Terms
from glmlinks.fitting.absorbed.partitioned import PartitionedPanel
from glmlinks.fitting.absorbed.problem import AbsorbedProblem
from glmlinks.fitting.absorbed.separation import verdict
from glmlinks.fitting.firth import information_factors
from glmlinks.fitting.fit import Estimator, Fit
from glmlinks.fitting.fixed_effects import MOST_STRAIN, FixedEffects
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls, Peak
from glmlinks.fitting.separation import SeparationError
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.absorption import NormalEquations, rank
from glmlinks.numerics.newton import Maximum, Status
from glmlinks.numerics.parallel import parallel_map, row_slices

#: The expansion behind the correction fails for an effect whose variance, in logits, is past this:
#: its rows are all but certain, and cause no bias. Its share of the correction fades from there.
_MOST_VARIANCE = 1000.0


class Absorbing(Estimator):
    """The maximum over the coefficients and all effects, or its limit under separation."""

    def run(self, problem: Problem, controls: Controls) -> Fit:
        """See `Estimator.run`."""
        problem = _at_its_limit(problem)
        summit, rivals = self._summit(problem, controls)
        return self._fit(problem, summit, rivals)

    def at(self, problem: Problem, theta: Array) -> Fit:
        """See `Estimator.at`. The effects are the best for that theta."""
        assert isinstance(problem, AbsorbedProblem)
        if (point := problem.best_point(theta)) is None:
            raise ValueError("No fixed effects were found for these parameters.")
        fit = super().at(replace(problem, anchor=point), theta)
        return replace(fit, absorbed=_fixed_effects(problem, point))

    def _summit(self, problem: AbsorbedProblem, controls: Controls) -> tuple[Summit, Any]:
        panel, logit = problem.panel, verdict(problem.dataset).logit
        climb = Climb(panel, problem.free, controls.tol, controls.maxiter)
        if logit is not None and _is_the_fit(logit, problem, controls):
            return logit, None
        start = panel.start()
        if controls.start is not None:
            start = problem.best_point(controls.start) or start
        elif logit is not None and controls.explores:
            (link,) = problem.family.links
            carried = Point(*(part * link.width for part in logit.point))
            carried.effects[panel.levels.parts[0]] += link(0.5)
            # A light-tailed link can find a logit's outliers all but impossible.
            if panel.terms(panel.index(carried)).value > 1.2 * logit.value:
                start = carried
        summit = climb.highest(start)
        if panel.family.is_concave or not controls.explores or summit.quadratic is None:
            return summit, None
        return self._explored(problem, summit, climb)

    def _explored(
        self, problem: AbsorbedProblem, summit: Summit, climb: Climb
    ) -> tuple[Summit, Any]:
        """Look for other maxima in the coefficients, as a fit without absorbed effects does."""
        assert summit.quadratic is not None
        anchored, theta = replace(problem, anchor=summit.point), summit.point.theta
        hessian = -summit.quadratic.information
        known = Peak(
            Maximum(theta, summit.value, hessian, 0 * theta, 0, summit.status), problem.free
        )
        landscape = replace(self.landscape(anchored), effort=0.25)
        peaks = landscape.explore([known], Controls(tol=1e-4))
        if peaks[0] is not known and (start := anchored.best_point(peaks[0].maximum.point)):
            other = climb.highest(start)
            summit = other if other.value > summit.value else summit
        return summit, [] if len(peaks) > 1 else None

    def _fit(self, problem: AbsorbedProblem, summit: Summit, rivals: Any) -> Fit:
        point, value = summit.point, summit.value
        problem = replace(problem, anchor=point)
        if summit.is_fresh and summit.quadratic is not None:
            hessian = -summit.quadratic.information
        else:
            hessian = problem(point.theta, 2).hessian
        if summit.quadratic is not None and problem.family.is_least_squares:
            problem.remember(point.theta, summit.quadratic._replace(gradient=0 * point.theta))
            value = problem.terms(point.theta).value  # a long step's promise loses digits
        found = point.theta, value, hessian, problem.free, summit.status, summit.iterations
        return Fit(problem, self, *found, rivals, absorbed=_fixed_effects(problem, point))


class AbsorbingLeastSquares(Absorbing):
    """The same for a family whose objective is quadratic, which has no bias to correct."""

    name = "least squares"


class BiasCorrected(Absorbing):
    """Fernandez-Val and Weidner's (2016) analytic correction. The value stays the maximum."""

    name = "bias-corrected ML"
    corrects_bias = True

    def run(self, problem: Problem, controls: Controls) -> Fit:
        """See `Estimator.run`."""
        problem = _at_its_limit(problem)
        summit, rivals = self._summit(problem, controls)
        if summit.status is not Status.CONVERGED:
            return self._fit(problem, summit, rivals)
        change, slopes = _correction(problem, summit)
        start = Point(summit.point.theta + change, summit.point.effects - slopes @ change)
        refit = Climb(problem.panel).highest(start, slopes)
        if not (strain := _strain(summit, refit)) < MOST_STRAIN:
            refit = _solve_corrected_score(problem, summit, change / np.fmin(strain, 10))
        refit = refit._replace(value=summit.value, iterations=summit.iterations)
        fit = self._fit(problem, refit, rivals)
        assert fit.absorbed is not None
        maximum = [summit.point.theta, problem.panel.reported(summit.point)]
        return replace(fit, absorbed=replace(fit.absorbed, uncorrected=maximum, strain=strain))


def _is_the_fit(logit: Summit, problem: Problem, controls: Controls) -> bool:
    """Whether the logit that decided separation is what was asked for."""
    is_close_enough = controls.tol >= Climb.tol and logit.iterations <= controls.maxiter
    is_logit = problem.family.links[0].name == "logit"
    return is_logit and is_close_enough and logit.status is Status.CONVERGED


def _correction(problem: AbsorbedProblem, summit: Summit) -> tuple[Array, Array]:
    """The change of theta that removes its bias, and how the effects fall as theta rises."""
    panel, found = problem.panel, summit.quadratic
    assert found is not None
    terms = Noise.of(panel, panel.index(summit.point)).terms
    if summit.is_fresh and problem.family.has_fixed_curvature:
        gradient = panel.gradient(terms, found.slopes)
    else:
        found = panel.quadratic(terms, 1e-5, guess=found.slopes)
        gradient = found.gradient
    return linalg.inverse_within(found.information, problem.free) @ gradient, found.slopes


def _strain(top: Summit, refit: Summit) -> float:
    """How many times as far the likelihood falls over the correction as its quadratic says."""
    assert top.quadratic is not None
    change = refit.point.theta - top.point.theta
    expected = change @ top.quadratic.information @ change / 2
    if refit.status is not Status.CONVERGED:
        return np.inf
    return float((top.value - refit.value) / expected) if expected > 1e-6 else 1.0


def _solve_corrected_score(problem: AbsorbedProblem, top: Summit, guess: Array) -> Summit:
    """Where the score less its bias is zero: to first order, the same as one step of correction."""
    anchored, panel, free = replace(problem, anchor=top.point), problem.panel, problem.free

    def step(move: Array) -> Array:
        terms = anchored.terms(top.point.theta + free @ move)
        if not np.isfinite(terms.value):
            return np.full(len(move), 1e3)
        found = panel.quadratic(Noise.of(panel, terms.indices).terms, 1e-8)
        score = found.gradient + panel.gradient(terms, found.slopes)
        return free.T @ linalg.inverse_within(found.information, free) @ score

    solved = optimize.root(step, free.T @ guess, options={"eps": 1e-8, "xtol": 1e-7, "factor": 1})
    point = anchored.best_point(top.point.theta + free @ solved.x)
    if point is None or not np.abs(solved.fun).max() < 1e-5:
        return top._replace(status=Status.UNSOLVED)
    return top._replace(point=point, is_fresh=False)


class Noise(NamedTuple):
    """The errors of the estimated effects, and what they do to each row's score.

    Attributes
    ----------
    variances : ndarray
        That of each effect.
    terms : Terms
        With the expected information as weights, and as scores their bias, negated.
    """

    variances: Array
    terms: Terms

    @classmethod
    def of(cls, panel: Panel, index: Array) -> Noise:
        """At the rows' `index`."""
        if isinstance(panel, PartitionedPanel):  # whose rows are read once for each of two steps
            sums = panel.sum(lambda *own: _Bends.of(*own).level_sums, index)
            variances, ties = _variances(panel, index, *sums)
            terms = panel.terms_by(lambda *own: _Bends.of(*own).terms(variances, ties), index)
            return cls(variances, terms)
        bends = _Bends.of(panel, index)
        variances, ties = _variances(panel, index, *bends.level_sums)
        return cls(variances, bends.terms(variances, ties))


class _Bends(NamedTuple):
    """Each row's information, and what multiplies the variance of its effects in its score."""

    sample: Sample
    indices: Array
    weights: Array
    bends: Array
    ties: Array | None

    @classmethod
    def of(cls, panel: Panel, index: Array) -> _Bends:
        sample, (link,) = panel.sample, panel.family.links
        weights, bends, individuals = np.empty(len(index)), np.empty(len(index)), sample.individuals
        ties = None if sample.sampling is None else np.empty(len(index))

        def fill(rows: slice) -> None:
            used = panel.used[rows]
            factors = information_factors(link, index[rows] * used, is_jeffreys=False)
            information, slope, bend = (factor * (individuals[rows] * used) for factor in factors)
            weights[rows], bends[rows] = information, bend / 2
            if ties is not None:
                ties[rows] = slope - bend

        list(parallel_map(fill, row_slices(sample.size, 2**15)))
        return cls(sample, index, weights, bends, ties)

    @property
    def level_sums(self) -> tuple[Array, Array]:
        """Those of the information, and of that times the sampling weights."""
        levels, sampling = self.sample.levels, self.sample.sampling
        totals = levels.sums(self.weights)
        return totals, totals if sampling is None else levels.sums(self.weights * sampling)

    def terms(self, variances: Array, unweighted: Array) -> Terms:
        of_rows = self.sample.levels.spread(variances)
        scores = np.multiply(self.bends, of_rows, out=self.bends)
        if self.ties is not None:
            # Unequal weights tie an effect's error more closely to the heavier rows' own.
            own = self.sample.sampling * self.sample.levels.spread(unweighted)
            scores -= self.ties * (own - of_rows)
        return Terms(0.0, self.indices, scores, self.weights)


@np.errstate(all="ignore")
def _variances(panel: Panel, index: Array, totals: Array, squares: Array) -> tuple[Array, Array]:
    """Those of the effects; and what they would be if the weights were frequencies."""
    variances = squares / totals**2
    fading = np.minimum(1, (_MOST_VARIANCE * panel.width**2 / variances) ** 2)
    fading *= dispersion_of(panel, index)
    return np.nan_to_num(variances * fading), np.nan_to_num(fading / totals)


def dispersion_of(panel: Panel, index: Array) -> float:
    """The variance of shares over that of single trials, by Pearson's statistic; else 1."""
    if not panel.family.is_quasi:
        return 1.0
    rows = weigh(panel.sample.frequency, panel.used).sum()
    df = max(rows - rank(panel.levels, panel.used) - len(panel.scale), 1)
    return float(panel.sum(_pearson, index) / df)


def _pearson(panel: Panel, index: Array) -> float:
    terms = panel.terms(index, expected=True)
    weights = weigh(panel.sample.sampling, terms.weights)
    return np.divide(terms.scores**2, weights, out=np.zeros(len(index)), where=weights > 0).sum()


def _at_its_limit(problem: Problem) -> AbsorbedProblem:
    found = verdict(problem.dataset)
    limit = problem.at_limit((found.cone,))
    assert isinstance(limit, AbsorbedProblem)
    if not found.overlapping.any():
        raise SeparationError(
            "The terms and the fixed effects together predict every row perfectly, so the "
            f"likelihood has no maximum. {problem.family.separation_advice}"
        )
    return limit


def _fixed_effects(problem: AbsorbedProblem, point: Point) -> FixedEffects:
    found, panel, sample = verdict(problem.dataset), problem.panel, problem.dataset.sample.by_cell
    values = panel.reported(point)
    count, probe = problem.at_limit(()).absorbed_rank, np.zeros(len(values))
    # Ordinarily each factor but one trades a constant with the others, and nothing else is open.
    if count != np.sum(found.constant == 0) - len(panel.levels.sizes) + 1 or found.direction.any():
        probe = NormalEquations(panel.levels, found.informative * 1.0).null_probes(1)[:, 0]
    set_aside = float(weigh(sample.frequency, ~found.informative).sum())
    limits = found.constant, found.direction, probe, found.row_cone, found.cancelling
    return FixedEffects(values, count, set_aside, *limits)


def anchored(fit: Fit) -> Fit:
    """A restored fit, whose problem knows its effects again."""
    problem = fit.problem
    if fit.absorbed is None or problem.dataset.rows is None:
        return fit
    assert isinstance(problem, AbsorbedProblem)
    anchor = problem.panel.point(fit.theta, fit.absorbed.values)
    return replace(fit, problem=replace(problem, anchor=anchor))
