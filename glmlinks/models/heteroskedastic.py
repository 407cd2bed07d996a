"""Binary regression whose latent error has a scale that varies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.preparation import Layout, prepare
from glmlinks.data.sample import Sample
from glmlinks.data.sources import Formulas
from glmlinks.fitting.family import SingleIndex
from glmlinks.fitting.search import Controls, Estimate
from glmlinks.inference.hypotheses import Restriction
from glmlinks.links import Link
from glmlinks.models.base import Model, links_of
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.jet import Jet

#: Below this, the derivatives of an index over its scale would overflow.
_LEAST_LOG_SCALE = -150.0


class Heteroskedastic(SingleIndex):
    """The first index over the exponential of the second."""

    cost = 2

    def __init__(self, link: Link) -> None:
        self.links = (link,)

    def margin(self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]) -> Jet:
        """See `Family.margin`."""
        log_scale = indices[1].where(~(indices[1].value < _LEAST_LOG_SCALE), _LEAST_LOG_SCALE)
        return indices[0] * (-log_scale).exp()

    def loglike(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """A row whose scale is all but zero is either certain or impossible."""
        rows, has_no_scale = (
            super().loglike(indices, scalars, block),
            indices[1].value < _LEAST_LOG_SCALE,
        )
        if not has_no_scale.any():
            return rows
        return rows.where(~has_no_scale, np.where(rows.value > -1e-20, 0.0, -np.inf))

    def latent_variance(
        self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]
    ) -> Numeric:
        """See `Family.latent_variance`."""
        return self.links[0].variance * np.exp(2 * indices[1].value)


class HeteroskedasticModel(Model, stored_as="heteroskedastic"):
    """Regression with ``P(success) = F(x'b / exp(z'g))``.

    Parameters
    ----------
    endog, exog : array_like
    link : Link or str
    scale_formula : str
        The terms z of the log standard deviation, such as ``"~ z"``. It has no intercept.
    exog_scale : array_like
        The same as a matrix, for a model built from arrays.
    trials, **options
        As for `BinomialModel`. An offset is part of x'b.

    Examples
    --------
    >>> import glmlinks as gl
    >>> swiss = gl.datasets.load("swiss_labor")
    >>> model = gl.HeteroskedasticModel.from_formula(
    ...     "participation ~ income + age + foreign", swiss, scale_formula="~ age"
    ... )
    >>> results = model.fit()
    """

    title = "Heteroskedastic binary regression"
    _failure_advice = (
        "The scale of some rows may be tending to zero or infinity. Simplify scale_formula, or "
        "use fit_regularized('cauchy')."
    )

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "probit",
        scale_formula: str | None = None,
        exog_scale: Any = None,
        trials: Any = None,
        **options: Any,
    ) -> None:
        scale, other = (scale_formula, exog_scale)[:: 1 if isinstance(endog, Formulas) else -1]
        if not isinstance(endog, Dataset) and (scale is None or other is not None):
            raise ValueError("Give scale_formula='~ z' with a formula, or exog_scale= with arrays.")
        layout = Layout("HeteroskedasticModel", keywords=("link", "scale_formula"), scale=scale)
        dataset = prepare(endog, exog, layout, options, trials=trials)
        if not isinstance(endog, Dataset) and not dataset.spec.equations[1].design.names:
            raise ValueError(
                "The scale needs a term that varies. For a constant one, use BinomialModel."
            )
        (link,) = links_of(dataset, link, "probit")
        super().__init__(dataset, Heteroskedastic(link), link=link)

    def _refined(self, estimate: Any, controls: Controls) -> Estimate:
        """Start from a fit with the scale's columns centred, if they lie far from zero.

        Otherwise the coefficients must grow as the exponential of the scale's, along a curved
        ridge that Newton's method follows slowly.
        """
        mean, slot = self._scale_means(), self.coordinates.slots[1]
        if controls.start is None and (np.abs(mean) * self.coordinates.scale[slot] > 0.9).any():
            equations = self.spec.equations
            centred = self.clone(
                self.dataset.with_designs(
                    [equation.design.names for equation in equations],
                    lambda rows: [rows.designs[0], rows.designs[1] - mean],
                )
            )
            params = centred._params(estimate(centred, controls).theta)
            with np.errstate(over="ignore"):
                params[: slot.start] *= np.exp(mean @ params[slot])
            if np.abs(params).max() < 1e100:
                controls = replace(controls, start=self._theta(params))
        return estimate(self, controls)

    def _scale_means(self) -> Array:
        total, rows = self.dataset.sample.sum(lambda b: (b.designs[1].sum(axis=0), b.size))
        return total / rows

    def _own_hypothesis(self) -> Restriction:
        matrix = np.eye(self.nparams)[self.coordinates.slots[1]]
        return Restriction("a constant scale", matrix, np.zeros(len(matrix)))

    def _notes(self) -> list[str]:
        return ["The scale's coefficients are those of the log standard deviation."]
