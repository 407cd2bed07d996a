"""The probit with instrumental variables."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from glmlinks.data.dataset import Dataset
from glmlinks.data.layout import Layout
from glmlinks.data.messages import check_fraction, listing
from glmlinks.data.sample import Sample
from glmlinks.models.base import Model, dataset_of, passed_on
from glmlinks.models.instrumented import (
    Instrumented,
    InstrumentedInference,
    Triangular,
    excluded_instruments,
)
from glmlinks.numerics import Array
from glmlinks.results import Results


class IVResults(Results, stored_as="instrumented results"):
    """Results with the strength of the instruments, and an interval that survives weak ones."""

    inference_class = InstrumentedInference
    inference: InstrumentedInference

    @property
    def first_stage_f(self) -> pd.Series:
        """Each first stage's F of the excluded instruments, with the fit's kind of errors."""
        names = [equation.name for equation in self.model.spec.equations[1:]]
        return pd.Series(self.inference.reduced_form["F"], names, name="F")

    def anderson_rubin(self, alpha: float = 0.05) -> Array:
        """The values of the endogenous regressor's coefficient that the reduced form allows.

        Parameters
        ----------
        alpha : float

        Returns
        -------
        ndarray
            A row with the two ends of each interval. Weak instruments can give two intervals, and
            instruments that contradict each other none.
        """
        check_fraction("alpha", alpha)
        if reason := self.inference.why_no_anderson_rubin:
            raise ValueError(f"The Anderson-Rubin interval {reason}.")
        return self.inference.anderson_rubin(alpha)


class IVProbit(Model[IVResults], stored_as="instrumented"):
    """A probit with continuous endogenous regressors, by full maximum likelihood.

    Build it with `from_formula` or `glmlinks.ivprobit`. The outcome's error has variance 1, as in
    Stata, and predictions and effects are those of the average structural function.

    Parameters
    ----------
    endog, exog
        What `from_formula` passes on.
    offset, freq_weights, sampling_weights, subset, missing, success
        As for `BinomialModel`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.
    spreads : list of float, optional
        The units in which the first stages are fitted; by default, the regressors' deviations.

    See Also
    --------
    BivariateModel : For a binary endogenous regressor.

    References
    ----------
    Wooldridge (2010), *Econometric Analysis of Cross Section and Panel Data*, section 15.7.2.

    Examples
    --------
    >>> import glmlinks as gl
    >>> formulas = ["inlf ~ educ + nwifeinc", "nwifeinc ~ educ + huseduc"]
    >>> results = gl.IVProbit.from_formula(formulas, gl.datasets.load("mroz")).fit()
    """

    title = "Probit with instruments"
    results_class = IVResults

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        spreads: Sequence[float] | None = None,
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
        dataset = dataset_of(
            locals(), Layout("IVProbit", takes_counts=False, observation=Instrumented())
        )
        if dataset is not endog:
            _check(dataset)
        if dataset.rows is not None and dataset.rows.sum(lambda block: block.offsets[1] is None):
            own, *stages = dataset.spec.equations
            columns = [own.design.names.index(stage.name) for stage in stages]
            dataset = replace(
                dataset, rows=dataset.rows.map(functools.partial(_with_regressors, columns))
            )
        spreads = spreads or _spreads(dataset)
        super().__init__(dataset, Triangular(dataset.spec, spreads), spreads=spreads)

    @classmethod
    def from_formula(
        cls,
        formula: Sequence[str],
        data: Any,
        subset: Any = None,
        *,
        spreads: Sequence[float] | None = None,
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
        """Build the model from formulas.

        Parameters
        ----------
        formula : list of str
            The outcome's, and then the first stages': ``["y ~ x + w", "w ~ x + z"]``. Several
            regressors may share one, as in ``"w1 + w2 ~ x + z1 + z2"``.
        data, subset, eval_env
            As in `Model.from_formula`.
        spreads, offset, freq_weights, sampling_weights, missing, success
            As for `IVProbit`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))


def ivprobit(
    formula: Sequence[str],
    data: Any,
    subset: Any = None,
    *,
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
) -> IVProbit:
    """A probit with continuous endogenous regressors and their instruments.

    Parameters
    ----------
    formula, data, subset, eval_env
        As in `IVProbit.from_formula`.
    offset, freq_weights, sampling_weights, missing, success
        As for `BinomialModel`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    Returns
    -------
    IVProbit

    Examples
    --------
    >>> import glmlinks as gl
    >>> formulas = ["inlf ~ educ + nwifeinc", "nwifeinc ~ educ + huseduc"]
    >>> interval = gl.ivprobit(formulas, gl.datasets.load("mroz")).fit().anderson_rubin()
    """
    return IVProbit.from_formula(**passed_on(locals()))


def _with_regressors(columns: list[int], sample: Sample) -> Sample:
    return replace(
        sample, offsets=(sample.offsets[0], *(-sample.designs[0][:, j] for j in columns))
    )


def _spreads(dataset: Dataset) -> list[float]:
    sample, stages = dataset.sample, range(1, len(dataset.spec.equations))
    means = sample.sum(lambda b: np.array([b.offset(j).sum() for j in stages])) / sample.totals.rows
    squares = sample.sum(
        lambda b: np.array([np.sum((b.offset(j) - means[j - 1]) ** 2) for j in stages])
    )
    return np.sqrt(squares / sample.totals.rows).tolist()


def _first_values(column: int, block: Sample) -> Array:
    return np.unique(block.designs[0][:, column])[:3]


def _check(dataset: Dataset) -> None:
    own, *stages = dataset.spec.equations
    if not stages:
        raise ValueError(
            "Give a first stage after the outcome's formula: ['y ~ x + w', 'w ~ x + z']."
        )
    endogenous: set[str] = set()
    for stage in stages:
        parts = [part for part in own.design.estimated_parts if part.term == stage.name]
        if not parts:
            raise ValueError(
                f"{stage.name} has a first stage, so it must be a term for {own.name} too."
            )
        (factor,), column = parts[0].factors, own.design.ranks[parts[0].start]
        values = dataset.sample.reduce(functools.partial(_first_values, column), np.union1d)
        if factor.levels is not None or len(values) < 3:
            raise ValueError(
                f"{stage.name} is not continuous. For a binary endogenous regressor, use the "
                f"recursive gl.biprobit(['{stage.name} ~ x + z', '{own.name} ~ {stage.name} + x'])."
            )
        endogenous.update(factor.variables)
    exogenous = [
        name
        for part in own.design.estimated_parts
        if not part.uses(endogenous)
        for name in own.design.all_names[part.start : part.stop]
    ]
    for stage in stages:
        if set(stage.design.variables) & endogenous or stage.design.names != stages[0].design.names:
            raise ValueError(
                "All first stages need the same terms, and no endogenous regressor among them."
            )
        if lacking := [name for name in exogenous if name not in stage.design.all_names]:
            raise ValueError(
                f"The first stage of {stage.name} lacks {listing(lacking, quote=False)}. It "
                "needs every exogenous term of the outcome, or the estimates are inconsistent."
            )
    if len(found := excluded_instruments(dataset.spec)) < len(stages):
        raise ValueError(
            f"There are {len(found)} excluded instrument(s) for {len(stages)} endogenous "
            f"regressor(s). Each needs a term in the first stage that {own.name} does not have."
        )
