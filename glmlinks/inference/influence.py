"""Leverage and Cook's distance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.family import NoExpectedInformation
from glmlinks.fitting.problem import Likelihood
from glmlinks.fitting.search import Estimate
from glmlinks.inference.covariance import Hat, score_products
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_within


@dataclass(frozen=True, eq=False, repr=False)
class Influence:
    """How much each unit moves a fit. A row with a frequency weight counts as one of its copies.

    Attributes
    ----------
    hat_matrix_diag : ndarray
        Leverages, which add up to the number of estimated parameters.
    cooks_distance : tuple of ndarray
        The distances, and their tail areas under the F distribution, as in statsmodels.
    d_params : ndarray
        Each parameter less its value without the unit, by one Newton step.
    dfbetas : ndarray
        `d_params` in standard errors.
    """

    hat_matrix_diag: Array
    cooks_distance: tuple[Array, Array]
    d_params: Array
    dfbetas: Array
    index: pd.Index
    names: list[str]

    def summary_frame(self) -> pd.DataFrame:
        """A row per unit, with ``dfb_`` for each parameter, ``cooks_d`` and ``hat_diag``."""
        frame = pd.DataFrame(self.dfbetas, self.index, [f"dfb_{name}" for name in self.names])
        return frame.assign(cooks_d=self.cooks_distance[0], hat_diag=self.hat_matrix_diag)

    def __repr__(self) -> str:
        frame = self.summary_frame()[["cooks_d", "hat_diag"]].nlargest(5, "cooks_d")
        return f"The most influential of {len(self.index):,} units:\n{frame}"


def one_step_changes(likelihood: Likelihood, estimate: Estimate) -> tuple[Array, Array, Array]:
    """Each unit's leverage, its pull on theta, and that pull's squared length in information.

    Without an expected information, leverage comes from the outer products of the scores.
    """
    kernel, theta, sample = likelihood.kernel, estimate.theta, likelihood.sample
    try:
        inverse = inverse_within(likelihood.information(theta), estimate.free)

        def measure(block: Sample) -> Array:
            hat = Hat.of(kernel, theta, inverse, block)
            scores = weigh(block.sampling, hat.adjusted_scores(1.0).T).T
            scores[hat.shares.max(axis=1) > 1 - 1e-7] = np.nan
            return np.column_stack([hat.shares.sum(axis=1), scores])

        measures = sample.collect(measure)
        leverage, scores = measures[:, 0], measures[:, 1:]
    except NoExpectedInformation:
        inverse = inverse_within(-estimate.hessian, estimate.free)
        scores = sample.collect(
            lambda b: weigh(b.per_unit(b.sampling), kernel.scores(b, theta).T).T, units=True
        )
        products = score_products(likelihood, theta)
        leverage = np.sum(scores @ inverse_within(products, estimate.free) * scores, axis=1)
    changes = scores @ inverse
    return leverage, changes, np.sum(changes * scores, axis=1)


def cooks_distance(lengths: Array, rank: int, df_resid: float) -> tuple[Array, Array]:
    """The distances and their tail areas."""
    return lengths / rank, special.fdtrc(rank, df_resid, lengths / rank)
