"""Priors, as normalised densities of theta."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import block_diag

from glmlinks.data.sample import Sample
from glmlinks.fitting.parameters import ScalarBlock, by_label
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.standardized import Standardized, observed
from glmlinks.links import distribution_name
from glmlinks.numerics import Array, student
from glmlinks.numerics.linalg import stack_triangles, triangle
from glmlinks.numerics.newton import Evaluation
from glmlinks.numerics.scalars import Scalar
from glmlinks.storage.codec import Storable

#: In logits: the sd of an intercept and of a slope's effect over a typical change; sigma's scale.
_COEFFICIENT_SD, _SIGMA_SCALE = 5.0, 2.5
_SCALE_EQUATION_SD, _THETA_SCALE = 1.0, 1.5
#: Beside a skewed column: how much wider an intercept's prior is, and the spreads that count.
_SKEWED_INTERCEPT, _FARTHEST = 4.0, 7.0


@dataclass(frozen=True, repr=False)
class Prior(Storable, stored_as="prior"):
    """The prior of `sample`. What is left out keeps its default.

    The defaults are proper and weakly informative. They are scaled to the predictors and to the
    link, so that neither units nor a link's mere width move a Bayes factor. Correlations are
    uniform.

    Parameters
    ----------
    coef : frozen scipy.stats distribution, optional
        For each coefficient, in the data's own units. It must cover the real line. Its
        parameters may be arrays, with an entry for each coefficient, or Series labelled by them.
    precision : frozen scipy.stats distribution, optional
        For ``1 / sigma**2`` of a random intercept.

    Examples
    --------
    Hahn and Soyer's:

    >>> from scipy import stats
    >>> prior = Prior(coef=stats.norm(0, 50**0.5), precision=stats.gamma(0.05, scale=20))
    """

    coef: Any = None
    precision: Any = None

    def __post_init__(self) -> None:
        for name, lowest, example in (
            ("coef", -np.inf, "norm(0, 5)"),
            ("precision", 0, "gamma(1)"),
        ):
            given = getattr(self, name)
            if given is None:
                continue
            is_frozen = hasattr(given, "dist") and hasattr(given, "logpdf")
            if (
                not is_frozen
                or np.any(given.support()[0] != lowest)
                or np.any(given.support()[1] != np.inf)
            ):
                raise ValueError(
                    f"{name} must be a frozen scipy distribution from {lowest} to inf, such as "
                    f"scipy.stats.{example}."
                )

    def aligned(self, names: Sequence[str]) -> Prior:
        """The same prior with its labelled parameters in the order of the coefficients' `names`."""
        if self.coef is None:
            return self

        def align(values: Any) -> Any:
            return by_label("The prior's parameters", values, names)

        options = {key: align(values) for key, values in self.coef.kwds.items()}
        return replace(self, coef=self.coef.dist(*map(align, self.coef.args), **options))

    def stored_state(self) -> dict[str, Any]:
        """See `Storable`."""
        return {"coef": self.coef, "precision": self.precision}

    def __repr__(self) -> str:
        given = (
            f"{k}={distribution_name(v)}" for k, v in self.stored_state().items() if v is not None
        )
        return f"Prior({', '.join(given)})"


class LogPrior:
    """A prior for one model: independent densities of ``matrix @ theta + shift``.

    Attributes
    ----------
    default : list of ndarray
        The coefficients' rows of `matrix` and `shift` under the default prior; else empty.
    """

    def __init__(self, prior: Prior, problem: Problem, default: list[Array] | None = None) -> None:
        self.prior, self.scalars, self.blocks = (
            prior,
            problem.parameters.scalars,
            problem.parameters.blocks,
        )
        self.count, self.width = problem.parameters.coefficients, problem.family.links[0].width
        self.matrix, self.shift = problem.parameters.basis.copy(), np.zeros(problem.parameters.size)
        self.default = []
        if prior.coef is None:
            self.default = default or standard_scores(
                problem, Standardized.of(problem, by_bulk=True)
            )
            self.matrix[: self.count], self.shift[: self.count] = self.default
        elif np.size(prior.coef.median()) not in (1, self.count):
            raise ValueError(
                f"The prior's arrays need an entry for each of the {self.count} coefficients."
            )
        self.constant = np.linalg.slogdet(self.matrix)[1]
        self.constant -= sum(block.log_valid_share for block in self.blocks)
        self.steps = np.full(problem.parameters.size, 1e-4)
        if prior.coef is not None:
            self.steps[: self.count] *= prior.coef.ppf(0.75) - prior.coef.ppf(0.25)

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
        return self.prior.coef is None or self.prior.coef.dist.name == "norm"

    def describe(self) -> str:
        """The prior in words."""
        text = (
            f"each coefficient {distribution_name(self.prior.coef)}"
            if self.prior.coef is not None
            else f"normal with sd {_COEFFICIENT_SD * self.width:.3g} for the index at the "
            "means, and for each slope times its column's range (if it has two values) or two "
            "sd, made wider for correlated or skewed columns"
        )
        return (
            "; ".join(
                [
                    f"Prior: {text}",
                    *dict.fromkeys(self._describe(b, s) for b in self.blocks for s in b.scalars),
                ]
            )
            + "."
        )

    def _densities(self, z: Array) -> Array:
        logs, coefficients = np.empty_like(z), z[..., : self.count]
        coef = self.prior.coef
        logs[..., : self.count] = (
            student.log_density(coefficients, np.inf) if coef is None else coef.logpdf(coefficients)
        )
        for i, scalar in self.scalars.items():
            logs[..., i] = self._scalar_density(scalar, z[..., i])
        return logs

    def _scalar_density(self, scalar: Scalar, u: Array) -> Array:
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
