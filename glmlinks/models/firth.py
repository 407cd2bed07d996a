"""Firth's adjusted scores for a binomial model with any link.

With w the information in a row's index and q that index's variance, the adjustment adds
``q * c / 2`` to the row's score. For Jeffreys's penalty c is the derivative of w. For mean bias
reduction it is w times the slope of the log density. Under the logit these are the same.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, optimize

from glmlinks.data.sample import Sample
from glmlinks.inference.likelihood import Likelihood
from glmlinks.inference.search import Controls, Estimate
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import row_sum, solve_positive, weighted_cross
from glmlinks.numerics.newton import Evaluation
from glmlinks.numerics.parallel import row_slices

#: The exact Jacobian takes rows times parameters cubed. Past this, each row's own part is enough.
_EXACT_WORK = 1e8


@dataclass(frozen=True, eq=False)
class Adjusted:
    """The penalised log-likelihood. Unless `is_jeffreys`, only the adjusted score has a meaning."""

    likelihood: Likelihood
    strength: float
    is_jeffreys: bool = True

    def __call__(self, theta: Array, order: int) -> Evaluation:
        """The value, the adjusted score and its Jacobian."""
        sample, scale = self.likelihood.sample, self.likelihood.coordinates.scale
        # A copy without the sample, since these calls may travel to where the rows are.
        terms = _Terms(self.likelihood.kernel, theta, self.is_jeffreys)
        value, information = sample.sum(terms.value_and_information)
        factor, failed = linalg.lapack.dpotrf(
            self.likelihood.coordinates.rescaled(information), lower=True
        )
        if failed or not np.isfinite(factor).all():
            return Evaluation(-np.inf)
        value += self.strength * np.log(factor.diagonal()).sum()
        if order == 0:
            return Evaluation(value)
        whitener = linalg.solve_triangular(factor, np.diag(scale), lower=True)
        exact = sample.totals.rows * len(theta) ** 3 < _EXACT_WORK
        score, jacobian, left, right = sample.sum(
            functools.partial(terms.derivatives, whitener, self.strength / 2, order, exact)
        )
        if order == 1:
            return Evaluation(value, score * scale)
        jacobian = jacobian - self.strength / 2 * left.T @ right if exact else jacobian
        return Evaluation(value, score * scale, self.likelihood.coordinates.rescaled(jacobian))


@dataclass(frozen=True, eq=False)
class _Terms:
    kernel: Any
    theta: Array
    is_jeffreys: bool

    def indices(self, block: Sample, order: int) -> tuple[Array, Array, Any]:
        chain, indices, _ = self.kernel.coordinates.jets(block, self.theta, order)
        return (
            chain.pieces[0][0].matrix,
            indices[0].value,
            self.kernel.family.loglike(indices, [], block),
        )

    def factors(self, index: Array) -> tuple[Array, Array, Array]:
        """For one trial: w, its derivative, and c."""
        (link,) = self.kernel.family.links
        _, rise, rise_slope = link.logcdf_derivatives(index)
        _, fall, fall_slope = link.logsf_derivatives(index)
        information, slope = -rise * fall, -rise_slope * fall - rise * fall_slope
        adjustment = slope if self.is_jeffreys else -fall * rise_slope + information * rise
        vanishes = ~(information > 0)
        if vanishes.any():
            information[vanishes] = slope[vanishes] = adjustment[vanishes] = 0.0
        return information, slope, adjustment

    def value_and_information(self, block: Sample) -> tuple[float, Array]:
        matrix, index, rows = self.indices(block, 0)
        weights = block.individuals * self.factors(index)[0]
        value = rows.value.sum() if block.weights is None else rows.value @ block.weights
        return value, -weighted_cross(matrix, -weights, matrix)

    def derivatives(
        self, whitener: Array, half: float, order: int, exact: bool, block: Sample
    ) -> tuple[Any, ...]:
        matrix, index, rows = self.indices(block, order)
        weights, trials = 1.0 if block.weights is None else block.weights, block.individuals
        _, slope, adjustment = (trials * factor for factor in self.factors(index))
        white = whitener @ matrix.T
        variance = np.einsum("pn,pn->n", white, white)
        score = row_sum(weights * rows.first[0] + half * variance * adjustment, matrix)
        if order == 1:
            return score, None, None, None
        step = 1e-5 * self.kernel.family.links[0].width
        bend = trials * (self.factors(index + step)[2] - self.factors(index - step)[2]) / (2 * step)
        curvature = weights * rows.second[0, 0] + half * variance * bend
        if not exact:
            curvature -= half * variance**2 * adjustment * slope
            return score, weighted_cross(matrix, curvature, matrix), None, None
        left = right = np.zeros((len(white) ** 2, len(white)))
        for part in row_slices(block.size, 2**18 // len(white) ** 2 + 1):
            pairs = (white[:, None, part] * white[:, part]).reshape(len(white) ** 2, -1)
            left = left + pairs @ (matrix[part] * adjustment[part, None])
            right = right + pairs @ (matrix[part] * slope[part, None])
        return score, weighted_cross(matrix, curvature, matrix), left, right


def reduce_bias(adjusted: Adjusted, near: Estimate, controls: Controls) -> Estimate:
    """Solve the adjusted score equations, starting from the Jeffreys estimate."""

    def score(theta: Array) -> Array:
        gradient = adjusted(theta, 1).gradient
        return np.full(len(theta), 1e100) if gradient is None else gradient

    def is_root(theta: Array) -> tuple[Array, Array, bool]:
        information, gradient = adjusted.likelihood.information(theta), score(theta)
        step = solve_positive(information, gradient)
        if step is None:
            return np.zeros_like(theta), information, False
        is_small = gradient @ step <= controls.tol**2 * abs(near.value)
        return step, information, is_small and np.abs(step).max() < 1e-4

    theta, failure = near.theta, "the adjusted score equations were not solved"
    # Damped scoring is slow but sure; Powell's method finishes from wherever it has got to.
    for iteration in range(controls.maxiter):
        if iteration % 20 == 0:
            solved = optimize.root(score, theta, jac=lambda t: adjusted(t, 2).hessian, tol=1e-13)
            _, information, done = is_root(solved.x)
            if done:
                return replace(
                    near,
                    theta=solved.x,
                    hessian=-information,
                    iterations=near.iterations + solved.nfev,
                    failure="",
                )
        step = is_root(theta)[0]
        theta = theta + step / max(2, 2 * np.abs(step).max())
    return replace(near, theta=theta, failure=failure)
