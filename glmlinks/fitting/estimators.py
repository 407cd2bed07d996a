"""The estimators: maximum likelihood, least squares, and the penalised ones."""

from dataclasses import dataclass, replace

import numpy as np

from glmlinks.data.messages import check_choice
from glmlinks.fitting import firth, separation, starts
from glmlinks.fitting.absorbed.estimators import Absorbing, AbsorbingLeastSquares, BiasCorrected
from glmlinks.fitting.family import Family
from glmlinks.fitting.fit import Estimator, Fit
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls
from glmlinks.fitting.standardized import Standardized
from glmlinks.numerics import Array
from glmlinks.numerics.newton import Evaluation, Objective, plus


class MaximumLikelihood(Estimator):
    """The maximum, or its limit under quasi-complete separation."""

    def run(self, problem: Problem, controls: Controls) -> Fit:
        """See `Estimator.run`."""
        checks = separation.checks(problem)
        problem = problem.at_limit(separation.cones(problem))
        is_complete = any(check.is_complete for check in checks)
        if is_complete or (problem.cones and not problem.family.has_limit):
            raise separation.SeparationError(
                f"The data are {'completely' if is_complete else 'quasi-completely'} separated, "
                "so the likelihood has no maximum. Terms concerned: "
                f"{problem.parameters.infinite_terms(problem.cones)}. "
                + problem.family.separation_advice
            )
        # A subsample that is separated has no maximum to start from.
        is_thinned = all(check.is_thinned for check in checks[: len(problem.spec.outcomes)])
        subsample = problem.thinned if is_thinned else None
        first = [controls.start] if controls.start is not None else None
        first = first or starts.from_logits(subsample or problem)
        peaks = self.landscape(problem).highest(first, controls, subsample)
        return Fit.of(problem, self, peaks)


class LeastSquares(Estimator):
    """For a family whose objective is quadratic."""

    name = "least squares"

    def run(self, problem: Problem, controls: Controls) -> Fit:
        """See `Estimator.run`."""
        peak = self.landscape(problem).climb(problem.parameters.origin, controls)
        return Fit.of(problem, self, [peak])


class Penalised(Estimator):
    """The maximum of the likelihood plus a penalty, which is finite under separation too.

    A penalty grows with the sampling weights, so that their unit is no matter.
    """

    is_penalised = True

    def run(self, problem: Problem, controls: Controls) -> Fit:
        """See `Estimator.run`."""
        first = starts.without_slopes(problem) if controls.start is None else [controls.start]
        peaks = self.landscape(problem).highest(
            first, controls, problem.thinned, lambda: starts.from_logits(problem)[:1]
        )
        return Fit.of(problem, self, peaks)


class CauchyPrior(Penalised):
    """The posterior mode under the weakly informative prior of Gelman and others (2008)."""

    name = "Cauchy prior"
    is_concave = False

    @property
    def note(self) -> str:
        """See `Estimator`."""
        return (
            "Estimates are the posterior mode under Cauchy priors on standardised coefficients: "
            "of scale 2.5, and 10 for intercepts, times the link's width."
        )

    def objective(self, problem: Problem) -> Objective:
        """See `Estimator.objective`."""
        units = Standardized.of(problem)
        precision = 1 / (units.widths * np.where(units.is_intercept, 10, 2.5))
        return _shrunk(problem, units, precision, is_cauchy=True)


@dataclass(frozen=True)
class Ridge(Penalised):
    """Subtracts ``alpha / 2`` times the sum of the squared slopes of standardised columns.

    Given `units` of its own, it goes by those, and is as strong under one link as another.
    """

    alpha: float
    units: Standardized | None = None
    name = "ridge penalty"

    @property
    def note(self) -> str:
        """See `Estimator`."""
        return f"Standardised slopes have a ridge with alpha = {self.alpha:g}."

    def objective(self, problem: Problem) -> Objective:
        """See `Estimator.objective`."""
        units = self.units or Standardized.of(problem)
        precision = np.sqrt(self.alpha) * units.deviations / units.changes * ~units.is_intercept
        precision = precision / units.widths if self.units else precision
        return _shrunk(problem, units, precision, is_cauchy=False)


class Jeffreys(Penalised):
    """Adds half the log-determinant of the information."""

    name = "Jeffreys penalty"
    is_concave = False
    reduces_bias = True

    @property
    def note(self) -> str:
        """See `Estimator`."""
        return "The estimates are finite even under separation."

    def objective(self, problem: Problem) -> Objective:
        """See `Estimator.objective`."""
        return firth.Adjusted(problem)

    def run(self, problem: Problem, controls: Controls) -> Fit:
        """See `Estimator.run`."""
        is_large = controls.start is None and problem.thinned is not None
        if is_large and separation.checks(problem)[0].is_thinned:
            # There the penalty is slight, and the plain likelihood much cheaper.
            plain = MaximumLikelihood().run(problem, replace(controls, tol=1e-3, explores=False))
            controls = replace(controls, start=plain.theta)
        return super().run(problem, controls)


class Firth(Jeffreys):
    """Mean bias reduction. Under the logit it is Jeffreys's; elsewhere it maximises nothing."""

    name = "Firth's bias reduction"

    def objective(self, problem: Problem) -> Objective:
        """See `Estimator.objective`."""
        if not problem.family.links[0].is_logistic:
            raise ValueError(
                "Firth's method maximises a penalised likelihood only under the logit. For profile "
                "intervals and LR tests under this link, use fit_regularized('jeffreys')."
            )
        return super().objective(problem)

    def run(self, problem: Problem, controls: Controls) -> Fit:
        """See `Estimator.run`."""
        near = replace(Jeffreys().run(problem, controls), estimator=self)
        return near if problem.family.links[0].is_logistic else firth.reduce_bias(near, controls)

    def for_profiles(self, problem: Problem) -> Estimator:
        """See `Estimator.for_profiles`."""
        return self if problem.family.links[0].is_logistic else Jeffreys()


#: The methods of ``fit_regularized``.
PENALISED = {"firth": Firth, "jeffreys": Jeffreys, "cauchy": CauchyPrior, "ridge": Ridge}


def penalised(method: str, alpha: float | None, family: Family) -> Estimator:
    """The estimator that the arguments of ``fit_regularized`` ask for, once they are checked."""
    check_choice("method", method, PENALISED)
    if family.no_likelihood:
        raise ValueError(f"{family.no_likelihood} To penalise a fit, use BinomialModel.")
    if issubclass(PENALISED[method], Jeffreys) and not family.is_binomial:
        raise ValueError(f"{method!r} serves BinomialModel only. Here, use 'cauchy' or 'ridge'.")
    if issubclass(PENALISED[method], Jeffreys) and family.links[0].is_bounded:
        raise ValueError(
            f"Under this link, {method!r} is infinite at a bound. Use 'cauchy' or 'ridge'."
        )
    if (method == "ridge") != (alpha is not None):
        raise ValueError("'ridge' needs alpha=, its strength, and no other method takes it.")
    if alpha is not None and not (np.ndim(alpha) == 0 and 0 < alpha < np.inf):
        raise ValueError(
            f"alpha must be one positive number, not {alpha!r}. For no penalty, use fit()."
        )
    return PENALISED[method]() if alpha is None else Ridge(float(alpha))


def unpenalised(problem: Problem, bias_correction: bool | None = False) -> Estimator:
    """The estimator of ``fit``. With None, any bias from absorbed effects is corrected."""
    if problem.spec.absorbed is None:
        if bias_correction:
            raise ValueError(
                "bias_correction is for absorbed effects, as in 'y ~ x | id'. For the bias of a "
                "small sample, use fit_regularized('firth')."
            )
        return LeastSquares() if problem.family.is_least_squares else MaximumLikelihood()
    if problem.family.is_least_squares:
        return AbsorbingLeastSquares()
    return BiasCorrected() if bias_correction or bias_correction is None else Absorbing()


def _shrunk(problem: Problem, units: Standardized, precision: Array, is_cauchy: bool) -> Objective:
    """The likelihood plus independent Cauchy or normal log-densities of the coefficients."""
    matrix, shift = units.matrix * precision[:, None], units.shift * precision
    strength = problem.dataset.sample.totals.mean_weight

    def penalty(theta: Array, order: int) -> Evaluation:
        z = theta @ matrix.T + shift
        if is_cauchy:
            shrink = 1 / (1 + z * z)
            value, slope, bend = np.log(shrink), -2 * z * shrink, 2 * shrink * (1 - 2 * shrink)
        else:
            value, slope, bend = -z * z / 2, -z, -np.ones_like(z)
        return Evaluation(
            strength * value.sum(axis=-1),
            strength * slope @ matrix if order else None,
            strength * (matrix.T * bend[..., None, :]) @ matrix if order == 2 else None,
        )

    return plus(problem, penalty)
