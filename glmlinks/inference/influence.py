"""Leverage and Cook's distance."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.absorbed.problem import Tangent
from glmlinks.fitting.family import NoExpectedInformation
from glmlinks.fitting.fit import Fit
from glmlinks.inference.fitted import Inference
from glmlinks.inference.sandwich import Hat, unit_products
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_within


class Influence:
    """How much each unit moves a fit. A row with a frequency weight counts as one of its copies.

    Attributes
    ----------
    hat_matrix_diag : ndarray
        Leverages, which add up to the number of estimated parameters.
    """

    def __init__(self, inference: Inference) -> None:
        if reason := inference.fit.problem.family.no_sandwich:
            raise ValueError(reason)
        self._inference, self.index = inference, inference.dataset.unit_index
        self.names = inference.fit.parameters.names
        self.hat_matrix_diag, self._scores, self._inverse = _leverage_and_scores(inference.fit)

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        """The distances, and their tail areas under the F distribution, as in statsmodels."""
        return self._distances, self._tails

    @functools.cached_property
    def d_params(self) -> Array:
        """Each parameter less its value without the unit, by one Newton step."""
        fit = self._inference.fit
        changes = self._scores() @ (self._inverse @ fit.parameters.jacobian(fit.theta).T)
        changes[:, ~fit.is_regular] = np.nan
        return changes

    @functools.cached_property
    def dfbetas(self) -> Array:
        """`d_params` in standard errors."""
        return self.d_params / self._inference.standard_errors()

    @functools.cached_property
    def _distances(self) -> Array:
        squares = np.einsum("ij,ij->i", self._scores() @ self._inverse, self._scores())
        return squares / self._inference.scale / self._inference.fit.free.shape[1]

    @functools.cached_property
    def _tails(self) -> Array:
        inference = self._inference
        return special.fdtrc(inference.fit.free.shape[1], inference.df_resid, self._distances)

    def __getstate__(self) -> dict[str, Any]:
        self.cooks_distance, self.dfbetas  # noqa: B018
        return {**vars(self), "_scores": None, "_inference": None}

    def summary_frame(self) -> pd.DataFrame:
        """A row per unit, with ``dfb_`` for each parameter, ``cooks_d`` and ``hat_diag``."""
        frame = pd.DataFrame(self.dfbetas, self.index, [f"dfb_{name}" for name in self.names])
        return frame.assign(cooks_d=self._distances, hat_diag=self.hat_matrix_diag)

    def __repr__(self) -> str:
        frame = self.summary_frame()[["cooks_d", "hat_diag"]].nlargest(5, "cooks_d")
        return f"The most influential of {len(self.index):,} units:\n{frame}"


def _leverage_and_scores(fit: Fit) -> tuple[Array, Callable[[], Array], Array]:
    """Each unit's leverage; what gives its score as if it were left out; the inverse information.

    Without an expected information, leverage comes from the outer products of the scores.
    """
    problem, theta = fit.problem.tangent(fit.theta, expected=True), fit.theta
    kernel, sample = problem.kernel, problem.sample

    def plain(rows: Sample) -> Array:
        return rows.collect(lambda b: kernel.scores(b, theta, b.per_unit(b.sampling)), units=True)

    def adjusted(block: Sample) -> Array:
        hat = Hat.of(kernel, theta, inverse, block)
        scores = weigh(block.sampling, hat.adjusted_scores(1.0).T).T
        scores[hat.has_full_leverage] = np.nan
        return scores

    try:
        inverse = inverse_within(problem.information(theta), fit.free)
    except NoExpectedInformation:
        scores = plain(sample)
        products = inverse_within(unit_products(fit.problem, theta)[0], fit.free)
        return np.sum(scores @ products * scores, axis=1), lambda: scores, fit.inverse
    if isinstance(problem, Tangent):
        leverage = problem.leverage(theta, fit.free)
        rows = problem.inflated(leverage, 1.0).sample
        return leverage, functools.cache(lambda: plain(rows)), inverse
    leverage = sample.collect(lambda b: Hat.of(kernel, theta, inverse, b).shares.sum(axis=1))
    return leverage, functools.cache(lambda: sample.collect(adjusted)), inverse
