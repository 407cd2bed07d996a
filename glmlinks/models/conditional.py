"""The conditional logit, for matched sets and for panels with fixed effects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.layout import Layout
from glmlinks.data.sample import Sample, require_one_weight_per_group, weigh
from glmlinks.data.specification import Specification
from glmlinks.fitting.family import Contributions, NoExpectedInformation, SingleIndex
from glmlinks.fitting.fit import Approximation, Fit, Run
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls
from glmlinks.links import Logit
from glmlinks.models.base import Model, dataset_of, passed_on
from glmlinks.models.matched import Matched
from glmlinks.numerics import Array
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.subsets import ABSENT, GivenTotals
from glmlinks.results import Results

#: The most that a group's rows times the count of its rarer result may be.
_MOST_STATES = 2 * 10**7


class Conditional(SingleIndex):
    """The logit's likelihood of which rows succeed, given how many of each group do."""

    is_concave = True
    can_stack = False
    odds_ratio_meaning = "Each ratio compares rows of one group, with the other terms constant."
    no_probabilities = (
        "A conditional logit does not estimate the groups' intercepts, so it has no probabilities, "
        "residuals or marginal effects. Use odds_ratios(); or, for effects on the probability, "
        "absorb the groups: gl.logit('y ~ x | id', data)."
    )

    def arranged(self, sample: Sample) -> Sample:
        """With each row as often as its frequency, and the size of a column's mean no matter."""
        if sample.frequency is not None:
            rows = np.repeat(np.arange(sample.size), sample.frequency.astype(np.intp))
            sample = replace(sample.take(rows), frequency=None)
        # Contrasts take a second design, so they are made only where digits would be lost.
        glimpse = sample.thinned or sample
        contrasts = Matched().contrasts(glimpse)
        if glimpse is sample:
            return contrasts
        sizes, gaps = (np.abs(np.asarray(x.designs[0])).mean(axis=0) for x in (glimpse, contrasts))
        is_safe = isinstance(sample.designs[0], np.ndarray) and (sizes < 100 * gaps).all()
        return sample if is_safe else Matched().contrasts(sample)

    def contributions(
        self, chain: Chain, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Contributions:
        """See `Family.contributions`."""
        index, starts, matrix = indices[0], block.unit_starts, chain.pieces[0][0].matrix
        assert starts is not None
        sizes, is_seen = np.diff(starts, append=block.size), block.trials() > 0
        totals, seen = (np.add.reduceat(x, starts) for x in (block.successes[0], is_seen * 1))
        # Placing a group's rarer result takes less work, and is the same with the signs turned.
        turned = np.repeat(2 * totals > seen, sizes)
        signs, is_placed = 1 - 2.0 * turned, (block.successes[0] > 0) ^ turned
        totals = np.minimum(totals, seen - totals).astype(np.intp)
        log_odds = np.where(is_seen, signs * index.value, ABSENT)
        units = np.add.reduceat(np.where(is_placed & is_seen, log_odds, 0.0), starts, axis=-1)
        slopes = (is_placed & is_seen) * np.ones(log_odds.shape)
        coupling = np.zeros((matrix.shape[1],) * 2)
        weights = weigh(block.unit_weights, np.ones(len(starts)))
        columns = np.ascontiguousarray(np.asarray(matrix).T if index.order == 2 else [])
        for groups in _alike(sizes, totals):
            steps = np.arange(sizes[groups].max())[:, None]
            is_row = steps < sizes[groups]
            rows = starts[groups] + steps * is_row
            own = np.moveaxis(np.where(is_row, log_odds[..., rows], ABSENT), -2, 0)
            given = GivenTotals(own, totals[groups])
            units[..., groups] -= given.log_normaliser
            if index.order:
                slopes[..., rows[is_row]] -= np.moveaxis(given.chances(), 0, -2)[..., is_row]
            if index.order == 2 and coupling.size:
                values = columns.take(rows, axis=1).swapaxes(0, 1)
                coupling -= given.covariance(values, weights[groups])
        first = {0: signs * slopes} if index.order else {}
        return Contributions(units, Jet(index.value, first, {}, index.order), coupling)

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Any:
        """Refuse, since the unit is the group."""
        raise NoExpectedInformation("The rows of a group depend on each other.")

    def fit_in_stages(self, problem: Problem, run: Run, controls: Controls) -> Fit:
        """One stage, whose likelihood is exact. This adds the number of groups."""
        groups = len(problem.dataset.unit_index)
        return replace(run(problem, controls), approximation=Approximation(0, 0.0, groups))

    def notes(self, spec: Specification) -> list[str]:
        """See `Family.notes`."""
        return ["The groups' intercepts drop out, as does whatever is constant within groups."]


def _alike(sizes: Array, totals: Array) -> Iterator[Array]:
    """The groups that have successes to place, in sets of about equal size and total."""
    # Small sets would cost more in Python's overhead than filling up short groups does.
    classes = np.log1p(np.array([sizes, totals]) / 8) // np.log([[1.5], [2.0]])
    keys = np.where(totals > 0, 100 * classes[0] + classes[1], -1)
    return (np.flatnonzero(keys == key) for key in np.unique(keys[keys >= 0]))


class ConditionalLogit(Model[Results], stored_as="conditional logit"):
    """A logit with an intercept for each group, which drops out given the group's successes.

    The likelihood is exact for any number of successes, and the estimates are consistent however
    small the groups are. Groups whose outcome never varies are set aside and counted.

    Parameters
    ----------
    endog, exog : array_like
        A binary outcome, and the design. Columns that are constant within groups are left out.
    groups : array_like or str
        The matched sets, or the persons of a panel, in any order.
    offset, freq_weights, sampling_weights, subset, missing, success
        As for `BinomialModel`. A frequency weight repeats its row within its group; sampling
        weights must be constant within groups.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    See Also
    --------
    clogit, RandomInterceptModel

    References
    ----------
    Chamberlain (1980), Analysis of covariance with qualitative data, *Review of Economic Studies*
    47.

    Examples
    --------
    >>> import glmlinks as gl
    >>> wages = gl.datasets.load("wagepan")
    >>> results = gl.ConditionalLogit(wages["union"], wages[["lwage"]], groups=wages["nr"]).fit()
    """

    title = "Conditional logit"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        groups: Any = None,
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
        if groups is None and not isinstance(endog, Dataset):
            raise ValueError("Give groups=, the column of the matched sets or of the persons.")
        layout = Layout("ConditionalLogit", takes_counts=False, observation=Matched())
        dataset = dataset_of(locals(), layout, "groups")
        if dataset is not endog:
            _check_groups(dataset.sample)
        super().__init__(dataset, Conditional(Logit()))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        groups: Any = None,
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
        groups, offset, freq_weights, sampling_weights, missing, success
            As for `ConditionalLogit`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))


def clogit(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    groups: Any = None,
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
) -> ConditionalLogit:
    """A conditional logit, for matched sets or a panel.

    Parameters
    ----------
    formula, data, subset, eval_env
        As in `Model.from_formula`.
    groups, offset, freq_weights, sampling_weights, missing, success
        As for `ConditionalLogit`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    Returns
    -------
    ConditionalLogit

    Examples
    --------
    >>> import glmlinks as gl
    >>> women = gl.datasets.load("infert")
    >>> results = gl.clogit("case ~ spontaneous + induced", women, groups="stratum").fit()
    >>> round(results.llf, 3)
    -64.202
    """
    return ConditionalLogit.from_formula(**passed_on(locals()))


def _check_groups(sample: Sample) -> None:
    codes = sample.labels["groups"].codes
    results = (sample.successes[0], sample.failures[0])
    won, lost = (np.bincount(codes, weigh(sample.frequency, own)) for own in results)
    if (states := (won + lost) * np.minimum(won, lost)).max() > _MOST_STATES:
        raise ValueError(
            f"A group has {(won + lost)[states.argmax()]:,.0f} rows, too many of them with each "
            "result to condition on. In groups so large, a logit with C(group) has no bias."
        )
    require_one_weight_per_group(sample)
