"""Priors, as normalised densities of theta."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import block_diag

from glmlinks.data.sample import Sample
from glmlinks.links import distribution_name
from glmlinks.models.base import Model
from glmlinks.models.storage import Storable
from glmlinks.numerics import Array, student
from glmlinks.numerics.linalg import stack_triangles, triangle
from glmlinks.numerics.newton import Evaluation
from glmlinks.numerics.scalars import Scalar

#: In logits: the sd of an intercept and of a slope's effect over a typical change; sigma's scale.
_COEFFICIENT_SD, _SIGMA_SCALE = 5.0, 2.5
_SCALE_EQUATION_SD, _THETA_SCALE = 1.0, 1.5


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
        parameters may be arrays, with an entry for each coefficient.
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

    def _state(self) -> dict[str, Any]:
        return {"coef": self.coef, "precision": self.precision}

    def __repr__(self) -> str:
        given = (f"{k}={distribution_name(v)}" for k, v in self._state().items() if v is not None)
        return f"Prior({', '.join(given)})"


class LogPrior:
    """A prior for one model: independent densities of ``matrix @ theta + shift``."""

    def __init__(self, prior: Prior, model: Model) -> None:
        self.prior, self.scalars = prior, model.family.scalars
        self.count, self.width = model.coordinates.coefficients, model.family.links[0].width
        self.matrix, self.shift = model.coordinates.basis.copy(), np.zeros(model.nparams)
        if prior.coef is None:
            units = model._standardized
            deviations = np.where(
                units.is_scale, _SCALE_EQUATION_SD, _COEFFICIENT_SD * units.widths
            )
            self.matrix[: self.count] = _decorrelation(model) @ units.matrix / deviations[:, None]
            self.shift[: self.count] = units.shift / deviations
        elif np.size(prior.coef.median()) not in (1, self.count):
            raise ValueError(
                f"The prior's arrays need an entry for each of the {self.count} coefficients."
            )
        self.constant = np.linalg.slogdet(self.matrix)[1]
        if len(self.scalars) > 1:
            self.constant -= _log_share_positive_definite(len(model.family.links))
        self.steps = np.full(model.nparams, 1e-4)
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
            self.matrix.T * ((above - 2 * middle + below) / self.steps**2) @ self.matrix
            if order == 2
            else None
        )
        return Evaluation(middle.sum(axis=-1) + self.constant, gradient, hessian)

    def describe(self) -> str:
        """The prior in words."""
        text = (
            f"each coefficient {distribution_name(self.prior.coef)}"
            if self.prior.coef is not None
            else f"normal with sd {_COEFFICIENT_SD * self.width:.3g} for the index at the "
            "means, and for each slope times its column's range (if it has two values) or two "
            "sd, made wider for correlated columns"
        )
        return (
            "; ".join([f"Prior: {text}", *dict.fromkeys(map(self._describe, self.scalars))]) + "."
        )

    def _densities(self, z: Array) -> Array:
        logs, coefficients = np.empty_like(z), z[..., : self.count]
        coef = self.prior.coef
        logs[..., : self.count] = (
            student.log_density(coefficients, np.inf) if coef is None else coef.logpdf(coefficients)
        )
        for i, scalar in enumerate(self.scalars, self.count):
            logs[..., i] = self._scalar_density(scalar, z[..., i])
        return logs

    def _scalar_density(self, scalar: Scalar, u: Array) -> Array:
        if scalar.is_spread and self.prior.precision is not None:
            return self.prior.precision.logpdf(np.exp(-2 * u)) + math.log(2) - 2 * u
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

    def _describe(self, scalar: Scalar) -> str:
        if scalar.is_spread and self.prior.precision is not None:
            return f"1/sigma^2 {distribution_name(self.prior.precision)}"
        if scalar.is_spread:
            return f"sigma half-t3 with scale {_SIGMA_SCALE * self.width:.3g}"
        if np.isfinite(_span(scalar)):
            return (
                f"{scalar.name} uniform"
                if len(self.scalars) == 1
                else "the correlation matrix uniform"
            )
        function = "log" if scalar.transform.natural(0.0) == 1 else "asinh"
        return f"{function}({scalar.name}) logistic with scale {_THETA_SCALE}"


def _decorrelation(model: Model) -> Array:
    """A root of the slopes' columns' correlation matrix, and 1 for an intercept.

    Columns such as x and x**2 need large coefficients that offset each other. A prior whose
    precision is that matrix allows them, and still holds the index itself in check.
    """
    units, blocks = model._standardized, []
    for i, slot in enumerate(model.coordinates.slots):
        slopes, sample = np.flatnonzero(~units.is_intercept[slot]), model.dataset.sample
        order = np.concatenate([np.flatnonzero(units.is_intercept[slot]), slopes])

        def weighted(block: Sample, i: int = i, order: Array = order) -> Array:
            seen = block.trials(i) > 0 if len(block.successes) > 1 else 1
            return triangle(block.designs[i][:, order] * np.sqrt(block.individuals * seen)[:, None])

        skipped = len(order) - len(slopes)
        root = sample.reduce(weighted, stack_triangles)[skipped:, skipped:]
        blocks.append(np.eye(len(order)))
        blocks[-1][np.ix_(slopes, slopes)] = root / np.linalg.norm(root, axis=0)
    return block_diag(*blocks)


def _span(scalar: Scalar) -> float:
    return float(scalar.transform.natural(np.inf) - scalar.transform.natural(-np.inf))


def _log_share_positive_definite(size: int) -> float:
    """The share of the cube that correlation matrices fill (Lewandowski and others, 2009)."""
    k = np.arange(1, size)
    return float(np.sum(k * ((k - 1) * math.log(2) + special.betaln((k + 1) / 2, (k + 1) / 2))))
