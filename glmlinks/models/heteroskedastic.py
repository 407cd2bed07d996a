"""Binary regression whose latent error has a scale that varies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.layout import Layout
from glmlinks.data.sample import Sample
from glmlinks.data.sources import Formulas
from glmlinks.data.specification import Specification
from glmlinks.fitting.family import SingleIndex
from glmlinks.fitting.fit import Fit, Run
from glmlinks.fitting.parameters import Parameters, Restriction
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls
from glmlinks.models.base import Model, dataset_of, links_of, passed_on
from glmlinks.numerics import Numeric
from glmlinks.numerics.jet import Jet
from glmlinks.results import Results

#: Below this, the derivatives of an index over its scale would overflow.
_LEAST_LOG_SCALE = -150.0


class Heteroskedastic(SingleIndex):
    """The first index over the exponential of the second."""

    cost = 2
    failure_advice = (
        "The scale of some rows may be tending to zero or infinity. Simplify scale_formula, or "
        "use fit_regularized('cauchy')."
    )

    def margin(self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]) -> Jet:
        """See `Family.margin`."""
        log_scale = indices[1].where(~(indices[1].value < _LEAST_LOG_SCALE), _LEAST_LOG_SCALE)
        return indices[0] * (-log_scale).exp()

    def loglike(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """A row whose scale is all but zero is either certain or impossible."""
        rows = super().loglike(indices, scalars, block)
        has_no_scale = indices[1].value < _LEAST_LOG_SCALE
        if not has_no_scale.any():
            return rows
        return rows.where(~has_no_scale, np.where(rows.value > -1e-20, 0.0, -np.inf))

    def latent_variance(
        self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]
    ) -> Numeric:
        """See `Family.latent_variance`."""
        return self.links[0].variance * np.exp(2 * indices[1].value)

    def fit_in_stages(self, problem: Problem, run: Run, controls: Controls) -> Fit:
        """Start from a fit with the scale's columns centred, if they lie far from zero.

        Otherwise the coefficients must grow as the exponential of the scale's, along a curved
        ridge that Newton's method follows slowly.
        """
        total, rows = problem.sample.sum(lambda block: (block.designs[1].sum(axis=0), block.size))
        mean, slot = total / rows, problem.parameters.slots[1]
        if controls.start is None and (np.abs(mean) * problem.parameters.scale[slot] > 0.9).any():
            centred = problem.with_designs(
                [equation.design.names for equation in problem.spec.equations],
                lambda rows: [rows.designs[0], rows.designs[1] - mean],
            )
            params = run(centred, controls).unbounded
            with np.errstate(over="ignore"):
                params[: slot.start] *= np.exp(mean @ params[slot])
            if np.abs(params).max() < 1e100:
                controls = replace(controls, start=problem.parameters.theta(params))
        return run(problem, controls)

    def hypotheses(self, parameters: Parameters) -> list[Restriction]:
        """See `Family.hypotheses`."""
        return [
            Restriction.of_zeros("a constant scale", np.eye(parameters.size)[parameters.slots[1]])
        ]

    def notes(self, spec: Specification) -> list[str]:
        """See `Family.notes`."""
        return ["The scale's coefficients are those of the log standard deviation."]


class HeteroskedasticModel(Model[Results], stored_as="heteroskedastic"):
    """Regression with ``P(success) = F(x'b / exp(z'g))``.

    Parameters
    ----------
    endog, exog : array_like
    link : Link or str
    scale_formula : str
        The terms z of the log standard deviation, such as ``"~ z"``. It has no intercept.
    exog_scale : array_like
        The same as a matrix, for a model built from arrays.
    trials, offset, freq_weights, sampling_weights, subset, missing, success
        As for `BinomialModel`. An offset is part of x'b.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    See Also
    --------
    BinomialModel

    References
    ----------
    Harvey (1976), Econometrica 44, on multiplicative heteroscedasticity.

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

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "probit",
        scale_formula: str | None = None,
        exog_scale: Any = None,
        trials: Any = None,
        offset: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        strata: Any = None,
        psu: Any = None,
        fpc: Any = None,
        replicate_weights: Any = None,
        replicate_scale: float | None = None,
        missing: str = "drop",
        success: Any = None,
        subset: Any = None,
        **unknown: Any,
    ) -> None:
        scale = scale_formula if isinstance(endog, Formulas) else exog_scale
        has_both = scale_formula is not None and exog_scale is not None
        if not isinstance(endog, Dataset) and (scale is None or has_both):
            raise ValueError("Give scale_formula='~ z' with a formula, or exog_scale= with arrays.")
        layout = Layout("HeteroskedasticModel", keywords=("link", "scale_formula"), scale=scale)
        dataset = dataset_of(locals(), layout, "trials")
        if not dataset.spec.equations[1].design.names:
            raise ValueError(
                "The scale needs a term that varies. For a constant one, use BinomialModel."
            )
        (link,) = links_of(dataset, link, "probit")
        super().__init__(dataset, Heteroskedastic(link), link=link)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        link: Any = "probit",
        scale_formula: str | None = None,
        trials: Any = None,
        offset: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        strata: Any = None,
        psu: Any = None,
        fpc: Any = None,
        replicate_weights: Any = None,
        replicate_scale: float | None = None,
        missing: str = "drop",
        success: Any = None,
        eval_env: Any = None,
        **unknown: Any,
    ) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula, data, subset, eval_env
            As in `Model.from_formula`.
        link, scale_formula, trials, offset, freq_weights, sampling_weights, missing, success
            As for `HeteroskedasticModel`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))
