"""The linear probability model."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from glmlinks.data.layout import Layout
from glmlinks.data.sample import Sample, weigh
from glmlinks.effects.predictor import Indices, Predictor, Target
from glmlinks.fitting.estimators import unpenalised
from glmlinks.fitting.family import Family
from glmlinks.fitting.fixed_effects import FixedEffects
from glmlinks.fitting.problem import Problem
from glmlinks.inference import tests
from glmlinks.inference.clusters import Clustered, with_labels
from glmlinks.inference.fitted import Inference, remembered
from glmlinks.models.base import Model, dataset_of, passed_on
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet
from glmlinks.results import Results


class SquaredErrors(Family):
    """Half the squared errors, negated, in place of a log-likelihood. There is no link."""

    links = ()
    is_concave = is_least_squares = True
    no_likelihood = "The linear probability model has no binomial likelihood."

    def loglike(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """See `Family.loglike`."""
        fitted, (won,), (lost,) = indices[0].value, block.successes, block.failures
        value = -0.5 * (won * (1 - fitted) ** 2 + lost * fitted**2)
        return indices[0].apply((value, won - (won + lost) * fitted, -(won + lost)))

    def information(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """The trials."""
        return Jet(np.zeros(block.size), {}, {(0, 0): block.trials()}, 2)

    def predictor(self, plain: Predictor, fit: Any, which: Any, given: Any) -> Predictor:
        """See `HasPredictor`."""
        return LinearPredictor(
            plain.spec, self, plain.slots, plain.separation, absorbed=plain.absorbed
        )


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


class LinearInference(Inference):
    """The statistics of statsmodels' OLS."""

    @property
    @remembered("scale")
    def scale(self) -> float:
        """The residual variance."""
        return -2 * self.loglike / self.lr_df

    @property
    def variance_factor(self) -> float:
        """For clusters, the further correction that Stata and statsmodels have for OLS."""
        own = self.covariance
        corrects = isinstance(own, Clustered) and own.corrects and not own.is_jackknife
        return (self.nobs - 1) / (self.df_resid + self._nested_effects()) if corrects else 1.0

    def _nested_effects(self) -> int:
        """The absorbed effects that lie within clusters, which fixest does not count."""
        if not self.fit.absorbed:
            return 0
        sizes = self.dataset.sample.by_cell.levels.sizes
        ways = (with_labels(self.dataset, {"cluster": way}) for way in self.covariance.ways)
        is_nested = np.any([way.sample.nested_in("cluster") for way in ways], axis=0)
        nested = int(np.subtract(sizes, 1) @ is_nested)
        return min(nested, self.fit.absorbed_rank - 1)

    @property
    def df(self) -> float:
        """Classical errors count individuals, and sandwiches the rows."""
        is_classical = self.covariance.use_t and not self.covariance.is_sandwich
        return self.lr_df if is_classical else super().df

    @property
    def lr_df(self) -> float:
        """The individuals less the parameters."""
        return self.totals["trials"] - self.fit.parameters.size - self.fit.absorbed_rank

    @property
    def saturated_loglike(self) -> float:
        """No squared errors."""
        return 0.0

    def as_reported(self, loglike: float) -> float:
        """The normal log-likelihood, which does not compare with a binomial one."""
        variance = -2 * loglike / self.totals["weight"]
        return float(-self.totals["trials"] / 2 * (np.log(2 * np.pi * variance) + 1))

    @property
    def rsquared(self) -> tuple[float, float]:
        """Plain, and adjusted for the number of parameters."""
        null, slopes = self.null_loglike, self.df_model
        if self.fit.absorbed:
            null, slopes = self._loglike_of_a_constant, slopes + self.fit.absorbed_rank - 1
        unexplained = self.loglike / null
        return 1 - unexplained, 1 - unexplained * (self.lr_df + slopes) / self.lr_df

    @property
    @remembered("constant_loglike")
    def _loglike_of_a_constant(self) -> float:
        """Without the absorbed effects, which `null_loglike` has."""
        dataset = replace(self.dataset, spec=replace(self.dataset.spec, absorbed=None))
        problem = Problem.of(dataset, self.fit.problem.family).with_designs(
            [["const"]], lambda rows: [np.ones((rows.size, 1))]
        )
        return unpenalised(problem).fit(problem).value

    @property
    @remembered("n_outside")
    def outside(self) -> int:
        """How many fitted values lie outside [0, 1]."""
        count = functools.partial(_count_outside, self.fit.unbounded, self.fit.absorbed)
        return int(self.dataset.sample.sum(count))

    def fit_facts(self) -> list[tuple[str, str]]:
        """See `Inference.fit_facts`."""
        within = [("Within R-squared", f"{1 - self.loglike / self.null_loglike:.4f}")]
        return [
            ("R-squared", f"{self.rsquared[0]:.4f}"),
            *(within if self.fit.absorbed else []),
            ("Adjusted R-squared", f"{self.rsquared[1]:.4f}"),
            ("Fitted outside [0, 1]", f"{self.outside:,}"),
        ]


def _count_outside(params: Array, effects: FixedEffects | None, block: Sample) -> float:
    fitted = block.designs[0] @ params + block.offset(0)
    if effects is not None and block.absorbed is not None:
        fitted += block.absorbed.spread(effects.values)
    return weigh(block.frequency, np.abs(fitted - 0.5) > 0.5 + 1e-12).sum()


class LinearResults(Results, stored_as="linear results"):
    """Results with the statistics of statsmodels' OLS. `llf` is the normal log-likelihood."""

    inference_class = LinearInference
    inference: LinearInference

    @property
    def ssr(self) -> float:
        """The sum of squared residuals."""
        return self.deviance

    @property
    def rsquared(self) -> float:
        """The share of the squared deviations that the model explains."""
        return self.inference.rsquared[0]

    prsquared = rsquared
    resid = Results.resid_response

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the number of parameters."""
        return self.inference.rsquared[1]

    @property
    def fvalue(self) -> float:
        """The F statistic for no slopes, with the fit's covariance."""
        test = tests.wald(self.inference, tests.no_slopes(self.inference))
        return test.statistic / (1 if self.use_t else self.df_model)

    @property
    def f_pvalue(self) -> float:
        """The p-value of the test for no slopes."""
        return tests.wald(self.inference, tests.no_slopes(self.inference)).pvalue

    @property
    def resid_pearson(self) -> Any:
        """The residuals over their standard deviation, as for OLS."""
        return self.resid_dev / np.sqrt(self.scale)

    @property
    def resid_dev(self) -> Any:
        """The residuals, times the root of their trials."""
        return self._residuals(lambda scored: scored.excess / np.sqrt(scored.trials))

    resid_deviance = resid_dev
    pearson_chi2 = ssr

    @property
    def n_outside(self) -> int:
        """How many fitted values lie outside [0, 1]."""
        return self.inference.outside


class LinearProbabilityModel(Model[LinearResults], stored_as="linear"):
    """Ordinary least squares for a binary outcome, with HC1 errors and t tests by default.

    Parameters
    ----------
    endog, exog, trials, absorb, offset, freq_weights, sampling_weights, subset, missing, success
        As for `BinomialModel`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    See Also
    --------
    BinomialModel

    References
    ----------
    Angrist and Pischke (2009), *Mostly Harmless Econometrics*, section 3.4.2.

    Examples
    --------
    >>> import glmlinks as gl
    >>> swiss = gl.datasets.load("swiss_labor")
    >>> results = gl.LinearProbabilityModel.from_formula("participation ~ .", swiss).fit()
    """

    title = "Linear probability model"
    results_class = LinearResults

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        trials: Any = None,
        absorb: Any = None,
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
        super().__init__(
            dataset_of(
                locals(), Layout("LinearProbabilityModel", has_link=False), "trials", "absorb"
            ),
            SquaredErrors(),
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        trials: Any = None,
        absorb: Any = None,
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
        trials, absorb, offset, freq_weights, sampling_weights, missing, success
            As for `LinearProbabilityModel`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))

    def loglike(self, params: Any) -> float:
        """The normal log-likelihood at `params`, with the variance at its estimate."""
        halves = self.problem(self.problem.parameters.theta(params), 0).value
        return float(halves * self._precision + self.dataset.sample.totals.trials * self._constant)

    def loglikeobs(self, params: Any) -> Array:
        """Each row's share of `loglike` at `params`."""
        sample = self.dataset.sample
        halves = super().loglikeobs(params) - weigh(sample.weights, sample.log_combinations())
        return (
            halves * self._precision
            + sample.individuals / sample.totals.mean_weight * self._constant
        )

    @functools.cached_property
    def _precision(self) -> float:
        """The trials over the least sum of squares."""
        least = unpenalised(self.problem).fit(self.problem).value
        return self.dataset.sample.totals.trials / (-2 * least)

    @property
    def _constant(self) -> float:
        """The log of the normal density's constant."""
        return np.log(self._precision * self.dataset.sample.totals.mean_weight / (2 * np.pi)) / 2
