"""Counts that vary more than a binomial's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import special, stats

from glmlinks.data.layout import Layout
from glmlinks.data.sample import Sample
from glmlinks.fitting.family import NoExpectedInformation, SingleIndex, repeated
from glmlinks.models.base import Model, dataset_of, links_of, passed_on
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.gamma import log_rising_ratio
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.scalars import FRACTION, Scalar
from glmlinks.results import Results

_MOST_TRIALS_TO_SUM = 1000


class BetaBinomial(SingleIndex):
    """Each row's probability is a beta variable, so that its trials have the correlation rho."""

    scalars = (
        Scalar("rho", FRACTION, -2.5, (-36.0, 18.0), null=-36.0, null_meaning="binomial variation"),
    )
    cost = 8
    has_dependent_trials = True
    scalar_heading = "correlation within a row"

    def loglike(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """The binomial's, plus a correction that vanishes with rho."""
        log_precision = -scalars[0]
        total = -log_rising_ratio(log_precision, block.trials())
        for sign, count in ((1, block.successes[0]), (-1, block.failures[0])):
            log_chance = self.log_probability(indices, scalars, [sign]).where(count > 0)
            total = (
                total
                + repeated(log_chance, count)
                + log_rising_ratio(log_chance + log_precision, count)
            )
        return total

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Iterator[tuple[Jet, Numeric]]:
        """Every count of successes."""
        trials = block.trials()
        if trials.max() > _MOST_TRIALS_TO_SUM:
            raise NoExpectedInformation(f"Some row has over {_MOST_TRIALS_TO_SUM} trials.")
        for count in range(int(trials.max()) + 1):
            won = np.minimum(count, trials)
            result = replace(block, successes=(won,), failures=(trials - won,))
            yield (
                self.loglike(indices, scalars, result) + result.log_combinations(),
                count <= trials,
            )

    def variance_inflation(self, trials: Array, scalars: Array) -> Numeric:
        """``1 + (trials - 1) rho``."""
        return 1 + (trials - 1) * special.expit(scalars[0])

    def count_distribution(self, trials: Array, probability: Array, scalars: Array) -> Any:
        """The beta-binomial; or the binomial, once scipy could not tell the two apart."""
        precision = np.exp(-scalars[0])
        if precision > 1e9:
            return super().count_distribution(trials, probability, scalars)
        shapes = (np.maximum(share * precision, 1e-300) for share in (probability, 1 - probability))
        return stats.betabinom(trials.astype(np.int64), *shapes)


class BetaBinomialModel(Model[Results], stored_as="beta-binomial"):
    """Regression for overdispersed counts, with any link for their mean.

    A count of m trials has the variance ``m p (1 - p) (1 + (m - 1) rho)``.

    Parameters
    ----------
    endog, exog, link, trials, offset, freq_weights, sampling_weights, subset, missing, success
        As for `BinomialModel`. Some rows must have more than one trial.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    See Also
    --------
    BinomialModel, RandomInterceptModel

    References
    ----------
    Williams (1975), Biometrics 31, on toxicological experiments with litters.

    Examples
    --------
    >>> import glmlinks as gl
    >>> rats = gl.datasets.load("lirat")
    >>> results = gl.BetaBinomialModel.from_formula("cbind(R, N - R) ~ hb", rats).fit()
    """

    title = "Beta-binomial regression"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "logit",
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
        dataset = dataset_of(locals(), Layout("BetaBinomialModel", keywords=("link",)), "trials")
        if dataset is not endog and dataset.sample.totals.trials == dataset.sample.totals.nobs:
            raise ValueError(
                "Each row is one trial, so overdispersion is not identified. Give counts as "
                "cbind(successes, failures), or use RandomInterceptModel for grouped rows."
            )
        (link,) = links_of(dataset, link, "logit")
        super().__init__(dataset, BetaBinomial(link), link=link)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        link: Any = "logit",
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
        link, trials, offset, freq_weights, sampling_weights, missing, success
            As for `BetaBinomialModel`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))
