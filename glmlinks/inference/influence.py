"""Leverage and Cook's distance."""

from __future__ import annotations

from dataclasses import dataclass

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


def of(inference: Inference) -> Influence:
    """The influence of each unit on a fit."""
    if reason := inference.fit.problem.family.no_sandwich:
        raise ValueError(reason)
    fit, index = inference.fit, inference.dataset.unit_index
    leverage, scores, inverse = _leverage_and_scores(fit)
    pulls, rank = scores @ inverse, fit.free.shape[1]
    distances = np.sum(pulls * scores, axis=1) / inference.scale / rank
    changes = pulls @ fit.parameters.jacobian(fit.theta).T
    changes[:, ~fit.is_regular] = np.nan
    cooks = distances, special.fdtrc(rank, inference.df_resid, distances)
    return Influence(
        leverage, cooks, changes, changes / inference.standard_errors(), index, fit.parameters.names
    )


def _leverage_and_scores(fit: Fit) -> tuple[Array, Array, Array]:
    """Each unit's leverage and its score as if it were left out; and the inverse information.

    Without an expected information, leverage comes from the outer products of the scores.
    """
    problem, theta = fit.problem.tangent(fit.theta, expected=True), fit.theta
    kernel, sample = problem.kernel, problem.sample
    if isinstance(problem, Tangent):
        leverage = problem.leverage(theta, fit.free)
        rows = problem.inflated(leverage, 1.0).sample
        scores = rows.collect(lambda block: kernel.scores(block, theta, block.sampling))
        return leverage, scores, inverse_within(problem.information(theta), fit.free)

    def measure(block: Sample) -> Array:
        hat = Hat.of(kernel, theta, inverse, block)
        scores = weigh(block.sampling, hat.adjusted_scores(1.0).T).T
        scores[hat.shares.max(axis=1) > 1 - 1e-7] = np.nan
        return np.column_stack([hat.shares.sum(axis=1), scores])

    try:
        inverse = inverse_within(fit.problem.information(theta), fit.free)
    except NoExpectedInformation:
        scores = sample.collect(
            lambda b: kernel.scores(b, theta, b.per_unit(b.sampling)), units=True
        )
        products = inverse_within(unit_products(fit.problem, theta)[0], fit.free)
        return np.sum(scores @ products * scores, axis=1), scores, fit.inverse
    measures = sample.collect(measure)
    return measures[:, 0], measures[:, 1:], inverse
