"""A problem in the shape of statsmodels' likelihood models, which its tools rely on."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModel

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.problem import Problem
from glmlinks.links import Link
from glmlinks.numerics import Array


class LikelihoodModel(GenericLikelihoodModel):
    """The likelihood and the data of a problem, in the parameters as they are reported."""

    def __init__(self, problem: Problem) -> None:
        # statsmodels' constructor would copy and decompose the data; the dataset replaces it.
        self.problem, self.family = problem, problem.family
        self.dataset, self.spec = problem.dataset, problem.spec
        self.param_names, self.nparams = problem.parameters.names, problem.parameters.size
        self.k_extra = len(self.family.scalars)
        self.k_constant = sum(bool(eq.design.constant.any()) for eq in self.spec.equations)
        self.df_model = self.nparams - self.k_extra - self.k_constant
        self.data = _Data(self.param_names, self.dataset)

    def loglike(self, params: ArrayLike) -> float:
        """The log-likelihood at `params`, with binomial coefficients."""
        value = self.problem(self.problem.parameters.theta(params), 0).value
        return float(value + self.dataset.sample.totals.log_combinations)

    def loglikeobs(self, params: ArrayLike) -> Array:
        """Each unit's weighted share of `loglike` at `params`."""
        theta = self.problem.parameters.theta(params)
        problem = self.problem.tangent(theta)

        def shares(block: Sample) -> Array:
            units = problem.kernel.units(block, theta) + block.unit_log_combinations()
            return weigh(block.unit_weights, units)

        return problem.sample.collect(shares, units=True)

    def score(self, params: ArrayLike) -> Array:
        """The gradient of `loglike` at `params`."""
        theta, inverse = self._at(params)
        return self.problem(theta, 1).gradient @ inverse * self._precision

    def score_obs(self, params: ArrayLike) -> Array:
        """Each unit's weighted share of `score` at `params`."""
        theta, inverse = self._at(params)
        problem = self.problem.tangent(theta)
        scores = problem.sample.collect(
            lambda b: problem.kernel.scores(b, theta, b.unit_weights), True
        )
        return scores @ inverse * self._precision

    def hessian(self, params: ArrayLike) -> Array:
        """The Hessian of `loglike` at `params`."""
        theta, inverse = self._at(params)
        _, gradient, hessian = self.problem(theta, 2)
        for i, scalar in self.problem.parameters.scalars.items():
            hessian[i, i] -= gradient[i] * scalar.transform.log_slope_derivative(theta[i])
        return inverse.T @ hessian @ inverse * self._precision

    def information(self, params: ArrayLike) -> Array:
        """The expected information at `params`."""
        theta, inverse = self._at(params)
        return inverse.T @ self.problem.information(theta) @ inverse * self._precision

    def hessian_factor(
        self, params: ArrayLike, scale: float | None = None, observed: bool = True
    ) -> Array:
        """Each row's weight w in the information ``exog.T @ diag(w) @ exog`` of one index.

        Parameters
        ----------
        params : array_like
        scale : float, optional
            A dispersion to divide by.
        observed : bool
            Whether it is the observed information, or the expected.
        """
        _, curvature, information = self.problem.index_derivatives(self._at(params)[0])
        factors = -curvature if observed else information
        return weigh(self.dataset.sample.weights, factors) * self._precision / (scale or 1)

    def initialize(self) -> None:
        """Nothing, since a model is complete once it is built."""

    def expandparams(self, params: ArrayLike) -> Array:
        """The same `params`, since none is held fixed."""
        return np.asarray(params)

    reduceparams = expandparams

    @property
    def formula(self) -> str:
        """The formulas. As in statsmodels, a model built from arrays has no such attribute."""
        if not self.spec.formula:
            raise AttributeError("A model built from arrays has no formula.")
        return self.spec.formula

    @property
    def exog(self) -> Any:
        """The design matrix; a list of them if the equations have different ones."""
        first, *others = designs = self.dataset.sample.designs
        return (
            np.asarray(first) if all(x is first for x in others) else list(map(np.asarray, designs))
        )

    @property
    def endog(self) -> Array:
        """The share of successes in each row, with a column per outcome if there are several."""
        sample = self.dataset.sample
        with np.errstate(invalid="ignore"):
            shares = [won / sample.trials(j) for j, won in enumerate(sample.successes)]
        return shares[0] if len(shares) == 1 else np.column_stack(shares)

    @property
    def freq_weights(self) -> Array:
        """How often each unit of `score_obs` occurs, which statsmodels' sandwiches read."""
        return self.problem.sample.collect(
            lambda block: weigh(block.unit_frequency, block.per_unit(np.ones(block.size))), True
        )

    @property
    def link(self) -> Link | dict[str, Link] | None:
        """The link; a dict by outcome if the outcomes have different ones."""
        links = self.family.links
        if len(set(links)) > 1:
            return dict(zip(self.spec.outcome_names, links, strict=True))
        return links[0] if links else None

    @property
    def nobs(self) -> int:
        """The rows used, times their frequency weights."""
        return int(self.problem.totals.nobs)

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of parameters."""
        return self.nobs - self.nparams - self.problem.absorbed_rank

    @property
    def _precision(self) -> float:
        """The factor from the family's objective to the log-likelihood."""
        return 1.0

    def _at(self, params: ArrayLike) -> tuple[Array, Array]:
        """Theta, and its derivative in the reported parameters."""
        theta = self.problem.parameters.theta(params)
        return theta, np.linalg.inv(self.problem.parameters.jacobian(theta))


class _Data:
    """The names and the frame that statsmodels' tools read from ``model.data``."""

    def __init__(self, names: list[str], dataset: Dataset) -> None:
        self.xnames = self.param_names = self.cov_names = names
        self.ynames, self._dataset = ", ".join(dataset.spec.outcome_names), dataset

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        self._dataset.require_in_memory("model.data.frame")
        assert self._dataset.records is not None
        return pd.DataFrame(dict(self._dataset.records.columns), self._dataset.index)
