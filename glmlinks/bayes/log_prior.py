"""A prior for one model, with its defaults, as a normalised density of theta."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import block_diag

from glmlinks.bayes.priors import Prior, has_support
from glmlinks.data.messages import check_choice, suggestion
from glmlinks.data.sample import Sample
from glmlinks.fitting.parameters import ScalarBlock
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.standardized import Standardized, observed
from glmlinks.inference.legend import Legend
from glmlinks.links import distribution_name
from glmlinks.numerics import Array, student
from glmlinks.numerics.linalg import stack_triangles, triangle
from glmlinks.numerics.newton import Evaluation
from glmlinks.numerics.scalars import Scalar

#: In logits: the sd of an intercept and of a slope's effect over a typical change; sigma's scale.
_COEFFICIENT_SD, _SIGMA_SCALE = 5.0, 2.5
_SCALE_EQUATION_SD, _THETA_SCALE = 1.0, 1.5
#: Beside a skewed column: how much wider an intercept's prior is, and the spreads that count.
_SKEWED_INTERCEPT, _FARTHEST = 4.0, 7.0


class LogPrior:
    """A prior for one model: independent densities of ``matrix @ theta + shift``.

    Attributes
    ----------
    default : list of ndarray
        The coefficients' rows of `matrix` and `shift` under the default prior; else empty.
    """

    def __init__(self, prior: Prior, problem: Problem, default: list[Array] | None = None) -> None:
        self.prior = prior
        self.scalars = problem.parameters.scalars
        self.blocks = problem.parameters.blocks
        self.count, self.width = problem.parameters.coefficients, problem.family.links[0].width
        self.matrix, self.shift = problem.parameters.basis.copy(), np.zeros(problem.parameters.size)
        self.default, self.names = [], problem.parameters.names
        self.own = _by_position(prior, problem)
        self.named = {i: own for i, own in self.own.items() if i < self.count}
        if prior.of_all is None:
            if not default:
                default = standard_scores(problem, Standardized.of(problem, by_bulk=True))
                default = (
                    _given_the_named(default, [*self.named], problem) if self.named else default
                )
            self.default = default
            self.matrix[: self.count], self.shift[: self.count] = self.default
        elif np.size(prior.coef.median()) not in (1, self.count):
            raise ValueError(
                f"The prior's arrays need an entry for each of the {self.count} coefficients."
            )
        self.constant = np.linalg.slogdet(self.matrix)[1]
        self.constant -= sum(block.log_valid_share for block in self.blocks)
        self.steps = np.full(problem.parameters.size, 1e-4)
        for where, own in self._coefficient_priors:
            self.steps[where] *= own.ppf(0.75) - own.ppf(0.25)

    @functools.cached_property
    def _coefficient_priors(self) -> list[tuple[Any, Any]]:
        """The user's distributions, each with the coefficients that it is for."""
        whole = self.prior.of_all
        return list(self.named.items()) if whole is None else [(slice(self.count), whole)]

    @np.errstate(all="ignore")
    def __call__(self, theta: Array, order: int) -> Evaluation:
        """The log-density and `order` derivatives, which only guide the search and the sampler."""
        z = theta @ self.matrix.T + self.shift
        if not order:
            return Evaluation(self._densities(z).sum(axis=-1) + self.constant)
        below, middle, above = self._densities(np.stack([z - self.steps, z, z + self.steps]))
        gradient = (above - below) / (2 * self.steps) @ self.matrix
        hessian = (
            self.matrix.T
            * ((above - 2 * middle + below) / self.steps**2)[..., None, :]
            @ self.matrix
            if order == 2
            else None
        )
        return Evaluation(middle.sum(axis=-1) + self.constant, gradient, hessian)

    @property
    def is_concave(self) -> bool:
        """Whether it is known to be, in the coefficients."""
        return all(own.dist.name == "norm" for _, own in self._coefficient_priors)

    def describe(self) -> str:
        """The prior in words."""
        parts = [f"{self.names[i]} {distribution_name(own)}" for i, own in self.named.items()]
        if self.prior.of_all is not None:
            parts.append(f"each coefficient {distribution_name(self.prior.coef)}")
        elif len(self.named) < self.count:
            parts.append(
                f"{'otherwise ' if parts else ''}normal with sd {_COEFFICIENT_SD * self.width:.3g} "
                "for the index at the means, and for each slope times its column's range (if it "
                "has two values) or two sd, made wider for correlated or skewed columns"
            )
        blocks = (block for block in self.blocks for _ in block.scalars)
        for (i, scalar), block in zip(self.scalars.items(), blocks, strict=True):
            own = self.own.get(i)
            parts.append(
                f"{scalar.name} {distribution_name(own)}" if own else self._describe(block, scalar)
            )
        return f"Prior: {'; '.join(dict.fromkeys(parts))}."

    def _densities(self, z: Array) -> Array:
        logs = student.log_density(z, np.inf)
        for where, own in self._coefficient_priors:
            logs[..., where] = own.logpdf(z[..., where])
        for i, scalar in self.scalars.items():
            logs[..., i] = self._scalar_density(scalar, z[..., i], self.own.get(i))
        return logs

    def _scalar_density(self, scalar: Scalar, u: Array, own: Any) -> Array:
        if own is not None:
            inside = np.clip(u, *scalar.edges)  # beyond, a correlation would round to 1
            return (
                own.logpdf(scalar.transform.natural(inside))
                + scalar.transform.log_slope(inside)
                - np.abs(u - inside)
            )
        if scalar.is_spread and self.prior.precision is not None:
            log_sd = scalar.transform.log_slope(u)
            return self.prior.precision.logpdf(np.exp(-2 * log_sd)) + math.log(2) - 2 * log_sd
        if scalar.is_spread:
            relative = u - math.log(_SIGMA_SCALE * self.width)
            return math.log(2) + student.log_density(np.exp(relative), 3) + relative
        if np.isfinite(span := _span(scalar)):
            return scalar.transform.log_slope(u) - math.log(span)
        return (
            special.log_expit(u / _THETA_SCALE)
            + special.log_expit(-u / _THETA_SCALE)
            - math.log(_THETA_SCALE)
        )

    def _describe(self, block: ScalarBlock, scalar: Scalar) -> str:
        if scalar.is_spread and self.prior.precision is not None:
            return f"1/{scalar.name}^2 {distribution_name(self.prior.precision)}"
        if scalar.is_spread:
            scale = _SIGMA_SCALE * self.width * scalar.transform.natural(0.0)
            return f"{scalar.name} half-t3 with scale {scale:.3g}"
        if np.isfinite(_span(scalar)):
            return f"{block.name} jointly uniform" if block.name else f"{scalar.name} uniform"
        return f"{scalar.transform.name}({scalar.name}) logistic with scale {_THETA_SCALE}"


def _by_position(prior: Prior, problem: Problem) -> dict[int, Any]:
    """The distribution of each parameter that has one of its own."""
    parameters, found = problem.parameters, dict[int, Any]()
    rows = Legend.of_parameters(problem, []).rows[: parameters.coefficients]
    # A coefficient's own name wins over that of its term.
    given = prior.coef if isinstance(prior.coef, Mapping) else {}
    for name in sorted(given, key=lambda name: name in parameters.names):
        own = [i for i, r in enumerate(rows) if name in (r.name, r.term, f"{r.heading}~{r.term}")]
        if not own:
            known = suggestion(name, (row.name for row in rows))
            raise ValueError(f"The prior names {name!r}, which is no coefficient or term. {known}")
        found |= dict.fromkeys(own, given[name])
    for kind in ("sigma", "rho"):
        if (given := getattr(prior, kind)) is None:
            continue
        places = {
            scalar.name: i
            for i, scalar in parameters.scalars.items()
            if (scalar.is_spread if kind == "sigma" else scalar.name.startswith("rho"))
        }
        if not places:
            raise ValueError(f"The prior has {kind}=, but the model has no such parameter.")
        for name, own in (
            given if isinstance(given, Mapping) else dict.fromkeys(places, given)
        ).items():
            check_choice(f"A name in the prior's {kind}", name, places)
            ends = parameters.scalars[places[name]].transform.natural(np.array([-np.inf, np.inf]))
            if not has_support(own, ends):
                raise ValueError(f"The prior of {name} must reach from {ends[0]:g} to {ends[1]:g}.")
            found[places[name]] = own
    for block in (block for block in parameters.blocks if block.log_valid_share):
        if any(
            i in found and not parameters.scalars[i].is_spread for i in parameters.positions(block)
        ):
            raise ValueError(
                "The correlations of three or more variables constrain each other, so they have no "
                "priors of their own. Leave out rho=."
            )
    return found


def _given_the_named(scores: list[Array], named: list[int], problem: Problem) -> list[Array]:
    """Default `standard_scores` with the `named` coefficients themselves in place of their own.

    The other slopes keep their default given the named ones, whatever the order of the columns.
    """
    (matrix, shift), basis = (part.copy() for part in scores), problem.parameters.basis
    is_slope = np.concatenate([eq.design.constant == 0 for eq in problem.spec.equations])
    slopes = np.array(sorted(np.flatnonzero(is_slope), key=lambda i: i in named), dtype=int)
    in_coefficients = np.linalg.solve(basis.T, matrix.T).T
    rotation = np.linalg.qr(in_coefficients[np.ix_(slopes, slopes)])[0].T
    matrix[slopes], shift[slopes] = rotation @ matrix[slopes], rotation @ shift[slopes]
    matrix[named], shift[named] = basis[named], 0.0
    return [matrix, shift]


def standard_scores(problem: Problem, units: Standardized) -> list[Array]:
    """The matrix and shift that take theta to coefficients that are standard normal a priori."""
    deviations = np.where(units.is_scale, _SCALE_EQUATION_SD, _COEFFICIENT_SD * units.widths)
    blocks = []
    for i, slot in enumerate(problem.parameters.slots[: len(problem.spec.equations)]):
        blocks.append(_decorrelation(problem.dataset.sample, i, units, slot))
        # A skewed column's bulk can lie far from where the outcome changes.
        if units.is_skewed[slot].any():
            deviations[slot] *= np.where(units.is_intercept[slot], _SKEWED_INTERCEPT, 1)
    return [block_diag(*blocks) @ units.matrix / deviations[:, None], units.shift / deviations]


def _decorrelation(sample: Sample, equation: int, units: Standardized, slot: slice) -> Array:
    """A root of the slopes' columns' correlation matrix, and 1 for an intercept.

    Columns such as x and x**2 need large coefficients that offset each other. A prior whose
    precision is that matrix allows them, and still holds the index itself in check.
    """
    slopes, skewed = np.flatnonzero(~units.is_intercept[slot]), units.is_skewed[slot]
    order = np.concatenate([np.flatnonzero(units.is_intercept[slot]), slopes])

    def weighted(block: Sample) -> Array:
        matrix, weights, _ = observed(block, equation)
        # Far rows are drawn in, or a few miscoded ones would make the correlations.
        gaps = (matrix[:, skewed] - units.centres[slot][skewed]) / units.deviations[slot][skewed]
        excess = np.abs(gaps / _FARTHEST).max(axis=1, initial=1)
        return triangle(matrix[:, order] * (np.sqrt(weights) / excess)[:, None])

    skipped = len(order) - len(slopes)
    root = sample.reduce(weighted, stack_triangles)[skipped:, skipped:]
    block = np.eye(len(order))
    block[np.ix_(slopes, slopes)] = root / np.linalg.norm(root, axis=0)
    return block


def _span(scalar: Scalar) -> float:
    return float(scalar.transform.natural(np.inf) - scalar.transform.natural(-np.inf))
