"""Regression with a normal intercept that the rows of a group, or a row's outcomes, share."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from glmlinks.data.dataset import Dataset
from glmlinks.data.layout import Layout
from glmlinks.data.random_terms import RandomEffects
from glmlinks.data.sample import require_one_weight_per_group
from glmlinks.models.base import Model, dataset_of, links_of, passed_on
from glmlinks.models.mixed.model import NestedFamily, QuadratureResults


class RandomInterceptResults(QuadratureResults, stored_as="random-intercept results"):
    """Results with the intraclass correlation and the predicted intercepts."""

    @property
    def icc(self) -> float:
        """The intercept's share of the latent variance; NaN unless that is finite."""
        if (share := self.fit.parameters.blocks[0].derived.get("icc")) is None:
            return np.nan
        return 0.0 if self.fit.on_boundary[-1] else share(self.fit.theta[-1])

    @property
    def random_effects(self) -> pd.Series:
        """The mean of each unit's intercept, given its data and the estimates."""
        return pd.Series(
            self._predicted[0].means[:-1, 0], self.model.dataset.unit_index, name="random_effects"
        )

    @property
    def random_effects_sd(self) -> pd.Series:
        """The standard deviation that goes with `random_effects`."""
        return pd.Series(
            self._predicted[0].deviations[:-1, 0], self.model.dataset.unit_index, name="sd"
        )

    def plot_random_effects(self, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot the predicted intercepts in order, with their intervals, and return the figure.

        Parameters
        ----------
        alpha : float
        ax : matplotlib Axes, optional
        """
        means, spreads = self.random_effects, self.random_effects_sd
        return self._caterpillar(
            means.to_frame("Intercept"), spreads.to_frame("Intercept"), alpha, ax
        )


class RandomInterceptModel(Model[RandomInterceptResults], stored_as="random-intercept"):
    """Regression with a normal random intercept, under any link.

    The fit adds quadrature points until its log-likelihood is right to 0.001. Predictions and
    effects are population averages, unless ``which="conditional"``.

    Parameters
    ----------
    endog, exog : array_like
        One outcome, with `groups`; or several, written ``"y1 + y2 ~ x"``, whose row shares one
        intercept.
    groups : array_like or str, optional
        In any order, and of any sizes.
    link : Link, str, or a dict of them keyed by outcome
    points : int
        The quadrature points of `loglike`. A fit chooses its own.
    trials, offset, freq_weights, sampling_weights, subset, missing, success
        As for `BinomialModel`. A frequency weight repeats its row within its group; sampling
        weights must be constant within groups.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    See Also
    --------
    BetaBinomialModel, MultivariateProbit

    References
    ----------
    Liu and Pierce (1994), A note on Gauss-Hermite quadrature, *Biometrika* 81.

    Examples
    --------
    >>> import glmlinks as gl
    >>> ohio = gl.datasets.load("ohio")
    >>> results = gl.RandomInterceptModel.from_formula("resp ~ smoke", ohio, groups="id").fit()
    """

    title = "Random-intercept regression"
    results_class = RandomInterceptResults
    family: NestedFamily

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        groups: Any = None,
        link: Any = "logit",
        trials: Any = None,
        points: int = 54,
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
        layout = Layout("RandomInterceptModel", most=50, keywords=("link", "points"))
        dataset = dataset_of(locals(), layout, "groups", "trials")
        if points not in range(2, 301):
            raise ValueError(f"points must be a whole number from 2 to 300, not {points!r}.")
        if dataset is not endog:
            _check_groups(dataset)
        links = links_of(dataset, link, "logit")
        link = dict(zip(dataset.spec.outcome_names, links, strict=True))
        family = NestedFamily(links, RandomEffects.of_units(), (points,))
        super().__init__(dataset, family, link=link, points=points)

    @classmethod
    def from_formula(
        cls,
        formula: str | Sequence[str],
        data: Any,
        subset: Any = None,
        *,
        groups: Any = None,
        link: Any = "logit",
        trials: Any = None,
        points: int = 54,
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
        groups, link, trials, points, offset, freq_weights, sampling_weights, missing, success
            As for `RandomInterceptModel`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))


def _check_groups(dataset: Dataset) -> None:
    sample = dataset.sample
    if "groups" not in dataset.spec.option_columns:
        if len(dataset.spec.outcomes) == 1:
            raise ValueError("Give groups=, or several outcomes as in 'y1 + y2 ~ x'.")
        return
    groups = len(dataset.unit_index)
    if groups < 2 or (groups == sample.totals.trials and len(dataset.spec.outcomes) == 1):
        raise ValueError(
            f"There are {groups:,} group(s) for {sample.totals.trials:,.0f} trials, so sigma is "
            "not identified. It needs several groups, some with more than one trial."
        )
    require_one_weight_per_group(sample)
