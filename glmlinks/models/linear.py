"""The linear probability model."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.data.preparation import Layout, prepare
from glmlinks.data.sample import Sample, weigh
from glmlinks.effects.predictor import Indices, Predictor, Target
from glmlinks.fitting.family import SingleIndex
from glmlinks.fitting.search import Controls, Estimate, search
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.links import Logit
from glmlinks.models.base import Model
from glmlinks.models.results import Results
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet
from glmlinks.storage.codec import recorded


class LeastSquares(SingleIndex):
    """Half the squared errors, negated, in place of a log-likelihood."""

    def loglike(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """See `Family.loglike`."""
        fitted, (won,), (lost,) = indices[0].value, block.successes, block.failures
        value = -0.5 * (won * (1 - fitted) ** 2 + lost * fitted**2)
        return indices[0].apply((value, won - (won + lost) * fitted, -(won + lost)))

    def information(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """The trials."""
        return Jet(np.zeros(block.size), {}, {(0, 0): block.trials()}, 2)


class LinearPredictor(Predictor):
    """The index is the probability, wherever it lies."""

    def targets(self, which: Any, given: Mapping[str, Any] | None) -> list[Target]:
        """See `Predictor.targets`."""
        super().targets(which, given)
        (index,) = super().targets("linear", given)
        if isinstance(which, Mapping) and self._event(which) == {0: 0}:
            return [replace(index, function=lambda indices: 1 - index.function(indices))]
        return [index]

    def simulate(self, indices: Indices, rng: np.random.Generator) -> list[Array]:
        """Fitted values outside [0, 1] count as 0 or 1."""
        trials = indices.rows.block.trials().astype(np.int64)
        return [rng.binomial(trials, np.clip(indices.linear[0].value, 0, 1))]


class LinearResults(Results, stored_as="linear results"):
    """Results with the statistics of statsmodels' OLS."""

    @recorded
    def scale(self) -> float:
        """The residual variance."""
        return self.ssr / (self._totals["trials"] - self.model.nparams)

    @property
    def ssr(self) -> float:
        """The sum of squared residuals."""
        return -2 * self._loglike

    @property
    def rsquared(self) -> float:
        """The share of the squared deviations that the model explains."""
        return 1 - self._loglike / self._null_loglike

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the number of parameters."""
        trials = self._totals["trials"]
        return 1 - (1 - self.rsquared) * (trials - self.k_constant) / (trials - self.model.nparams)

    @property
    def fvalue(self) -> float:
        """The F statistic for no slopes, with the fit's covariance."""
        return self._slopes_test.statistic / (1 if self.use_t else self.df_model)

    @property
    def f_pvalue(self) -> float:
        """The p-value of the test for no slopes."""
        return self._slopes_test.pvalue

    @property
    def llf(self) -> float:
        """The normal log-likelihood, as for OLS. It does not compare with a binomial one."""
        return self._normal_loglike(self._loglike)

    @property
    def llnull(self) -> float:
        """The normal log-likelihood of the model with only an intercept."""
        return self._normal_loglike(self._null_loglike)

    @property
    def prsquared(self) -> float:
        """`rsquared`."""
        return self.rsquared

    @property
    def deviance(self) -> float:
        """`ssr`."""
        return self.ssr

    @property
    def resid(self) -> Any:
        """The residuals."""
        return self.resid_response

    @property
    def resid_pearson(self) -> Any:
        """The residuals over their standard deviation, as for OLS."""
        return self.resid_dev / np.sqrt(self.scale)

    @property
    def resid_dev(self) -> Any:
        """The residuals, times the root of their trials."""
        return self._residuals(lambda scored: scored.excess / np.sqrt(scored.trials))

    def resid_quantile(self, seed: Any = None) -> Any:
        """Not defined, since fitted values need not be probabilities."""
        raise ValueError(f"{self.model._no_likelihood} So it has no quantile residuals.")

    def _count_test(self, *arguments: Any) -> Any:
        raise ValueError(f"{self.model._no_likelihood} For this test, use BinomialModel.")

    @recorded
    def n_outside(self) -> int:
        """How many fitted values lie outside [0, 1]."""
        outside = functools.partial(_count_outside, self._uncertainty.params)
        return int(self._dataset.sample.sum(outside))

    @property
    def _slopes_test(self) -> HypothesisTest:
        return self._wald(self._no_slopes())

    @property
    def _saturated_loglike(self) -> float:
        return 0.0

    @property
    def _lr_df(self) -> float:
        return self._totals["trials"] - self.model.nparams

    @property
    def _df(self) -> float:
        """Classical errors count individuals, and sandwiches the rows."""
        return self._lr_df if self.use_t and not self._settings.is_sandwich else super()._df

    def _normal_loglike(self, half_squares: float) -> float:
        variance = -2 * half_squares / self._totals["weight"]
        return float(-self._totals["trials"] / 2 * (np.log(2 * np.pi * variance) + 1))

    def _covariance_factor(self) -> float:
        if self.cov_type == "cluster" and self._settings.corrects:
            return (self.nobs - 1) / self.df_resid  # as Stata and statsmodels have for OLS
        return super()._covariance_factor()

    def _right_facts(self) -> list[tuple[str, str]]:
        return [
            *super()._right_facts()[: 1 + (self._totals["trials"] != self.nobs)],
            ("R-squared", f"{self.rsquared:.4f}"),
            ("Adjusted R-squared", f"{self.rsquared_adj:.4f}"),
            ("Fitted outside [0, 1]", f"{self.n_outside:,}"),
        ]


def _count_outside(params: Array, block: Sample) -> float:
    fitted = block.designs[0] @ params + block.offset(0)
    outside = np.abs(fitted - 0.5) > 0.5 + 1e-12
    return outside.sum() if block.frequency is None else outside @ block.frequency


class LinearProbabilityModel(Model, stored_as="linear"):
    """Ordinary least squares for a binary outcome, with HC1 errors and t tests by default.

    Parameters
    ----------
    endog, exog, trials, **options
        As for `BinomialModel`.

    Examples
    --------
    >>> import glmlinks as gl
    >>> swiss = gl.datasets.load("swiss_labor")
    >>> results = gl.LinearProbabilityModel.from_formula("participation ~ .", swiss).fit()
    """

    title = "Linear probability model"
    results_class = LinearResults
    _predictor_class = LinearPredictor
    _no_likelihood = "The linear probability model has no binomial likelihood."
    _method = "least squares"
    _default_cov_type = "HC1"
    _default_use_t = True

    def __init__(self, endog: Any, exog: Any = None, *, trials: Any = None, **options: Any) -> None:
        dataset = prepare(endog, exog, Layout("LinearProbabilityModel"), options, trials=trials)
        # The link only counts the outcomes: the predictor never applies it.
        super().__init__(dataset, LeastSquares(Logit()))

    @property
    def link(self) -> None:  # type: ignore[override]
        """None."""

    def loglike(self, params: Any) -> float:
        """The normal log-likelihood, with the variance at its estimate, as `llf` has it."""
        totals, halves = (
            self.dataset.sample.totals,
            self._likelihood()(self._theta(params), 0).value,
        )
        variance = 1 / (self._precision * totals.mean_weight)
        return float(halves * self._precision - totals.trials * np.log(2 * np.pi * variance) / 2)

    def loglikeobs(self, params: Any) -> Array:
        """Each row's share of `loglike`."""
        sample = self.dataset.sample
        halves = super().loglikeobs(params) - weigh(sample.weights, sample.log_combinations())
        individuals = sample.individuals / sample.totals.mean_weight
        variance = 1 / (self._precision * sample.totals.mean_weight)
        return halves * self._precision - individuals * np.log(2 * np.pi * variance) / 2

    def score(self, params: Any) -> Array:
        """The gradient of `loglike`."""
        return super().score(params) * self._precision

    def score_obs(self, params: Any) -> Array:
        """Each row's share of `score`."""
        return super().score_obs(params) * self._precision

    def hessian(self, params: Any) -> Array:
        """The Hessian of `loglike`."""
        return super().hessian(params) * self._precision

    def information(self, params: Any) -> Array:
        """The expected information."""
        return super().information(params) * self._precision

    @functools.cached_property
    def _precision(self) -> float:
        """The trials over the least sum of squares."""
        return self.dataset.sample.totals.trials / (-2 * self._estimate(Controls()).value)

    def _estimate(self, controls: Controls, penalty: dict[str, Any] | None = None) -> Estimate:
        return Estimate.of(*search(self._likelihood(), (), np.zeros(self.nparams), controls))

    def _facts(self) -> list[tuple[str, str]]:
        return []
