"""The multivariate probit, by simulated maximum likelihood."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from glmlinks.data import long_form
from glmlinks.data.dataset import Dataset
from glmlinks.data.layout import Layout
from glmlinks.data.messages import check_choice
from glmlinks.data.sample import require_constant_in_groups
from glmlinks.models.base import Model, dataset_of, passed_on
from glmlinks.models.multivariate_family import Multivariate
from glmlinks.results import Results

MAX_OUTCOMES = 12


class MultivariateResults(Results, stored_as="multivariate results"):
    """Results with the correlation matrix and the simulation's error."""

    model: MultivariateProbit

    @property
    def correlation(self) -> pd.DataFrame:
        """The correlations of the latent errors."""
        family = self.model.family
        names = family.wide_spec.outcome_names
        return pd.DataFrame(family.correlation_matrix(list(self.fit.scalars)), names, names)

    @property
    def simulation_error(self) -> float:
        """The standard deviation of `llf` over other scrambles of the points."""
        assert self.fit.approximation is not None
        return self.fit.approximation.error


class MultivariateProbit(Model[MultivariateResults], stored_as="multivariate"):
    """Two to twelve binary outcomes whose latent errors are jointly normal.

    Parameters
    ----------
    endog, exog : array_like
        Wide data have a column per outcome, written ``"y1 + y2 + y3 ~ x"`` or a formula each.
        Long data have one outcome, whose coefficients all of a group's rows share.
    groups, outcome : array_like or str, optional
        For long data: each row's unit, and which outcome it is. A unit may lack some outcomes.
    correlation : {"unstructured", "exchangeable"}
    points : int, optional
        Sobol points for the GHK simulator, which over three outcomes need: a power of two. By
        default from 256 for many distinct rows to 16,384 for few.
    seed : int
        Scrambles the points. Results are the same in every run with the same seed.
    offset, freq_weights, sampling_weights, subset, missing, success
        As for `BivariateModel`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    See Also
    --------
    BivariateModel, RandomInterceptModel

    References
    ----------
    Hajivassiliou, McFadden and Ruud (1996), *Journal of Econometrics* 72, on the GHK simulator.

    Examples
    --------
    >>> import glmlinks as gl
    >>> ohio = gl.datasets.load("ohio")
    >>> model = gl.MultivariateProbit.from_formula("resp ~ smoke", ohio, groups="id", outcome="age")
    >>> results = model.fit()
    """

    title = "Multivariate probit"
    results_class = MultivariateResults
    family: Multivariate

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        groups: Any = None,
        outcome: Any = None,
        correlation: str = "unstructured",
        points: int | None = None,
        seed: int = 0,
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
        check_choice("correlation", correlation, ["unstructured", "exchangeable"])
        if points is not None and points not in [2**power for power in range(4, 21)]:
            raise ValueError(f"points must be a power of two from 16 to 2**20, not {points!r}.")
        if (groups is None) != (outcome is None):
            raise ValueError("Long data need both groups= and outcome=.")
        span = (2, MAX_OUTCOMES) if groups is None else (1, 1)
        layout = Layout(
            "MultivariateProbit", *span, ("correlation", "points", "seed"), takes_counts=False
        )
        dataset = dataset_of(locals(), layout, "groups", "outcome")
        levels = dataset.spec.outcome_levels
        count = len(levels or dataset.spec.outcomes)
        if not 2 <= count <= MAX_OUTCOMES:
            raise ValueError(
                f"MultivariateProbit takes 2 to {MAX_OUTCOMES} outcomes, not {count}. "
                "RandomInterceptModel takes any number, with one correlation."
            )
        if groups is not None:
            _check_long(dataset, correlation)
        if points is None:
            wide = long_form.widen(dataset.sample, levels) if levels else dataset.sample
            points = 2 ** int(np.clip(np.log2(6e6 / (wide.collapsed.size * count)), 8, 14))
        family = Multivariate(dataset.spec, correlation, points, seed)
        super().__init__(dataset, family, correlation=correlation, points=points, seed=seed)

    @classmethod
    def from_formula(
        cls,
        formula: str | Sequence[str],
        data: Any,
        subset: Any = None,
        *,
        groups: Any = None,
        outcome: Any = None,
        correlation: str = "unstructured",
        points: int | None = None,
        seed: int = 0,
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
        groups, outcome, correlation, points, seed
            As for `MultivariateProbit`.
        offset, freq_weights, sampling_weights, missing, success
            Likewise.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))


def _check_long(dataset: Dataset, correlation: str) -> None:
    sample, levels = dataset.sample, dataset.spec.outcome_levels
    if sample.weights is not None:
        message = "Weights must be constant within each group, since the group is the unit."
        require_constant_in_groups(sample, lambda block: block.weights, message)
    seen = (long_form.layout(sample, levels) >= 0) * 1.0
    together = (seen.T @ seen)[np.triu_indices(len(levels), 1)] > 0
    if not (together.all() if correlation == "unstructured" else together.any()):
        first, second = list(itertools.combinations(levels, 2))[int(np.argmin(together))]
        raise ValueError(
            f"No group has both the outcomes {first!r} and {second!r}, so their correlation is not "
            "identified. Check groups=, or use correlation='exchangeable'."
        )
