"""Firth's adjusted scores for a binomial model with any link.

With w the information in a row's index and q that index's variance, the adjustment adds
``q * c / 2`` to the row's score. For Jeffreys's penalty c is the derivative of w. For mean bias
reduction it is w times the slope of the log density. Under the logit these are the same.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmlinks.data.sample import Sample
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Kernel, Problem
from glmlinks.fitting.search import Controls
from glmlinks.links import Link
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import row_sum, solve_positive, unit_diagonal, weighted_cross
from glmlinks.numerics.newton import Evaluation, Status
from glmlinks.numerics.parallel import row_slices

#: The exact Jacobian takes rows times parameters cubed. Past this, an approximation is enough.
_EXACT_WORK = 1e8


@dataclass(frozen=True, eq=False)
class Adjusted:
    """The penalised log-likelihood. Unless `is_jeffreys`, only the adjusted score has a meaning."""

    problem: Problem
    is_jeffreys: bool = True

    def __call__(self, theta: Array, order: int) -> Evaluation:
        """The value, the adjusted score and its Jacobian, for one theta or a stack of them."""
        sample, parameters = self.problem.sample, self.problem.parameters
        size, strength = theta.shape[-1], self.problem.dataset.sample.totals.mean_weight
        exact = sample.totals.rows * size**3 < _EXACT_WORK
        # A copy without the sample, since these calls may travel to where the rows are.
        terms = _Terms(self.problem.kernel, theta, self.is_jeffreys)
        value, information = sample.sum(terms.value_and_information)
        scaled, lengths = unit_diagonal(np.nan_to_num(information, posinf=0, neginf=0))
        values, vectors = np.linalg.eigh(scaled)
        is_regular = values[..., 0] > 1e-15
        values = np.where(is_regular[..., None], values, 1.0)
        logs = np.log(values) / 2 + np.log(lengths * parameters.scale)
        value = np.where(is_regular, value + strength * logs.sum(axis=-1), -np.inf)[()]
        if order == 0:
            return Evaluation(value)
        whitener = vectors.mT / np.sqrt(values)[..., None] / lengths[..., None, :]
        score, jacobian, left, right = sample.sum(
            functools.partial(terms.derivatives, whitener, strength / 2, order, exact)
        )
        if order == 1:
            return Evaluation(value, score * parameters.scale)
        jacobian = jacobian - (strength / 2 * left.mT @ right if exact else information)
        return Evaluation(value, score * parameters.scale, parameters.rescaled(jacobian))


@dataclass(frozen=True, eq=False)
class _Terms:
    kernel: Kernel
    theta: Array
    is_jeffreys: bool

    def indices(self, block: Sample, order: int) -> tuple[Array, Array, Any]:
        chain, indices, _ = self.kernel.parameters.jets(block, self.theta, order)
        return (
            chain.pieces[0][0].matrix,
            indices[0].value,
            self.kernel.family.loglike(indices, [], block),
        )

    def factors(self, index: Array) -> tuple[Array, Array, Array]:
        return information_factors(self.kernel.family.links[0], index, self.is_jeffreys)

    def value_and_information(self, block: Sample) -> tuple[float, Array]:
        matrix, index, rows = self.indices(block, 0)
        weights = block.individuals * self.factors(index)[0]
        value = rows.value.sum(axis=-1) if block.weights is None else rows.value @ block.weights
        return value, -weighted_cross(matrix, -weights, matrix)

    def derivatives(
        self, whitener: Array, half: float, order: int, exact: bool, block: Sample
    ) -> tuple[Any, ...]:
        matrix, index, rows = self.indices(block, order)
        weights, trials = 1.0 if block.weights is None else block.weights, block.individuals
        information, slope, adjustment = (trials * factor for factor in self.factors(index))
        white = whitener @ matrix.T
        variance = np.einsum("...pn,...pn->...n", white, white)
        score = row_sum(weights * rows.first[0] + half * variance * adjustment, matrix)
        if order == 1:
            return score, None, None, None
        curvature = weights * rows.second[0, 0]
        if not exact:
            # Only the departure from the information, for the rows in which it is not slight. The
            # adjustment acts as further trials, in proportion to a row's leverage.
            extra = curvature + information * (1 - 2 * half * variance * information / trials)
            at = np.atleast_2d(np.abs(extra) > 0.01 * information).any(axis=0)
            return score, weighted_cross(matrix[at], extra[..., at], matrix[at]), None, None
        step = 1e-5 * self.kernel.family.links[0].width
        bend = trials * (self.factors(index + step)[2] - self.factors(index - step)[2]) / (2 * step)
        curvature = curvature + half * variance * bend
        size = matrix.shape[1]
        left = right = np.zeros((size**2, size))
        for part in row_slices(block.size, 2**18 // (size * self.theta.size) + 1):
            pairs = white[..., :, None, part] * white[..., None, :, part]
            pairs = pairs.reshape(*white.shape[:-2], size**2, -1)
            left = left + pairs @ (matrix[part] * adjustment[..., part, None])
            right = right + pairs @ (matrix[part] * slope[..., part, None])
        return score, weighted_cross(matrix, curvature, matrix), left, right


def information_factors(link: Link, index: Array, is_jeffreys: bool) -> tuple[Array, Array, Array]:
    """For one trial: w, its derivative, and c."""
    _, rise, rise_slope = link.logcdf_derivatives(index)
    if link.is_logistic:
        slope = -rise_slope * (2 * rise - 1 / getattr(link, "scale", 1))
        return -rise_slope, slope, slope
    _, fall, fall_slope = link.logsf_derivatives(index)
    information, slope = -rise * fall, -rise_slope * fall - rise * fall_slope
    adjustment = slope if is_jeffreys else -fall * rise_slope + information * rise
    vanishes = ~(information > 0)
    if vanishes.any():
        information[vanishes] = slope[vanishes] = adjustment[vanishes] = 0.0
    return information, slope, adjustment


def reduce_bias(near: Fit, controls: Controls) -> Fit:
    """Solve the adjusted score equations, starting from the Jeffreys estimate."""
    adjusted = Adjusted(near.problem, is_jeffreys=False)

    def evaluate(theta: Array) -> tuple[Array, Array]:
        value, score, jacobian = adjusted(theta, 2)
        return (
            (np.full(len(theta), 1e100), np.eye(len(theta)))
            if value == -np.inf
            else (score, jacobian)
        )

    def newton(theta: Array) -> Array | None:
        """The root, if Newton's method closes in on it from here."""
        previous = np.inf
        for _ in range(controls.maxiter):
            score, jacobian = evaluate(theta)
            step = np.linalg.lstsq(-jacobian, score, rcond=None)[0]
            if not (size := np.abs(step).max()) < min(previous, 1e3):
                return None
            theta, previous = theta + step, size
            if size < controls.tol * (1 + np.abs(theta).max()) and abs(score @ step) < 1e-9 * abs(
                near.value
            ):
                return theta
        return None

    # Where Newton's method fails, damped scoring is slow but sure to bring it within reach.
    theta = near.theta
    for iteration in range(controls.maxiter):
        if iteration % 5 == 0 and (root := newton(theta)) is not None:
            return replace(
                near, theta=root, hessian=-near.problem.information(root), status=Status.CONVERGED
            )
        step = solve_positive(near.problem.information(theta), evaluate(theta)[0])
        if step is None:
            break
        theta = theta + step / max(2, 2 * np.abs(step).max())
    return replace(near, theta=theta, status=Status.UNSOLVED)
