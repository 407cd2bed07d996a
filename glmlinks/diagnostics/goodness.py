"""A fit's predictions beside the outcomes, and the residuals, tests and plots made of those."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from glmlinks.data import new_data
from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import check_choice, listing
from glmlinks.data.sample import Sample
from glmlinks.effects.fitted_values import scored, scorer
from glmlinks.fitting.fit import Fit
from glmlinks.inference.calibration import Calibration
from glmlinks.inference.classification import Scored
from glmlinks.inference.fitted import Inference, remembered
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.roc import Roc
from glmlinks.numerics import Array
lazy from glmlinks.inference import plots


@dataclass(frozen=True, repr=False)
class Overdispersion(HypothesisTest):
    """Pearson's test of fit, read as a test of overdispersion."""

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over its degrees of freedom; 1 for binomial variation."""
        return self.statistic / self.df


def scores(inference: Inference, data: Any = None) -> list[Scored]:
    """Each observed outcome beside its predictions, in the fit's rows or in held-out `data`."""
    if data is None:
        return _own_scores(inference)
    return _with_units(inference, new_data.read(inference.dataset.spec, data, purpose="score"))


def score_of(inference: Inference, outcome: str | None, data: Any) -> Scored:
    """The `scores` of one outcome, which need not be named if it is the only one."""
    found = {own.name: own for own in scores(inference, data)}
    if outcome is None and len(found) > 1:
        raise ValueError(f"The model has several outcomes. Pass outcome= one of {listing(found)}.")
    check_choice("outcome", outcome, [*found, None])
    return found[outcome or next(iter(found))]


def require_fitted_risks(inference: Inference) -> None:
    """Refuse to judge the calibration of what is not meant to match the observed shares."""
    if inference.dataset.spec.observation.has_first_stages:
        raise ValueError(
            "With endogenous regressors, predictions are of what would happen if those were set. "
            "They need not match the observed shares, so there is no calibration to judge."
        )


@remembered("scores", "cache")
def _own_scores(inference: Inference) -> list[Scored]:
    return _with_units(inference, inference.covariance.labelled(inference.dataset))


def _with_units(inference: Inference, dataset: Dataset) -> list[Scored]:
    """The scores, with the independent units if those are not single trials."""
    covariance, sample = inference.covariance, dataset.sample
    found = scored(inference.fit, sample, inference.draws)
    found = [replace(own, index=dataset.index) for own in found]
    label, column = "groups", dataset.spec.option_columns.get("groups")
    if (own_column := covariance.unit_column(inference.dataset)) is not None:
        label, column = "cluster", own_column
    if column is not None:
        if label not in sample.labels and dataset.table is not None and column in dataset.table:
            sample = dataset.labelled(**{label: column})
        units = sample.labels[label].codes if label in sample.labels else np.full(sample.size, -1)
        return [replace(own, units=units) for own in found]
    is_binomial = not (
        covariance.scale
        or covariance.is_sandwich
        or inference.fit.problem.family.has_dependent_trials
    )
    if sample.has_counts and not is_binomial:
        return [replace(own, units=np.arange(sample.size), units_are_rows=True) for own in found]
    return found


def quantile_residuals(fit: Fit, rng: np.random.Generator, own: Scored) -> Array:
    """Randomised quantile residuals, each from its smaller tail."""
    require_binomial(fit, "So it has no quantile residuals.")
    counts = fit.problem.family.count_distribution(own.trials, own.probability, fit.scalars)
    won, share = own.successes, rng.random(len(own.trials))
    mass = counts.pmf(won)
    below, above = counts.cdf(won - 1) + share * mass, counts.sf(won) + (1 - share) * mass
    normal = np.where(below < above, special.ndtri(below), -special.ndtri(above))
    return np.where(own.trials > 0, normal, np.nan)


def _sum_of_squares(
    inference: Inference, name: str, residuals: Callable[[Scored], Array]
) -> tuple[float, float, float]:
    """That of the `residuals`, its degrees of freedom, and the share of rows that expect few."""
    fit, spec = inference.fit, inference.dataset.spec
    require_binomial(fit, "For this test, use BinomialModel.")
    inference.require_likelihood(f"{name.lower()} test")
    has_groups = "groups" in spec.option_columns or inference.covariance.allows_dependence
    if len(spec.outcomes) > 1 or has_groups:
        raise ValueError("This test needs independent rows of counts. Use hosmer_lemeshow().")
    score, sample = scorer(fit, inference.draws), inference.dataset.sample

    def sums(block: Sample) -> Array:
        (own,) = score(block)
        expected = own.trials * np.minimum(own.probability, own.complement)
        squares, counted = (own.frequency * x for x in (residuals(own) ** 2, expected > 0))
        return np.array([x.sum() for x in (squares, counted, expected < 5, own.trials > 1)])

    statistic, rows, sparse, several = sample.sum(sums)
    if not several:
        raise ValueError(
            "Each row is one trial, and a binary outcome's variance is fixed by its mean: "
            "dispersion is not identified, and Pearson and deviance tests mean nothing. Group "
            "the rows as cbind(successes, failures), or use hosmer_lemeshow()."
        )
    if (df := rows - fit.free.shape[1] - fit.absorbed_rank) < 1:
        raise ValueError("The model has a parameter for every row, so its fit cannot be tested.")
    return statistic, df, sparse / sample.totals.rows


def dispersion(inference: Inference) -> float:
    """Pearson's statistic over its degrees of freedom."""
    statistic, df, _ = _sum_of_squares(inference, "Overdispersion", Scored.pearson_residuals)
    return float(statistic / df)


def count_test(
    inference: Inference,
    name: str,
    residuals: Callable[[Scored], Array],
    kind: Any = HypothesisTest,
) -> Any:
    """The test of fit whose statistic is the sum of the squared `residuals`."""
    statistic, df, sparse = _sum_of_squares(inference, name, residuals)
    test = kind.of(f"{name} test", statistic, df)
    if sparse <= 0.2:
        return test
    fit, (own,) = inference.fit, scores(inference)
    note = (
        f"An expected count is under 5 in {sparse:.0%} of rows, so the p-value is that of a "
        "scaled chi-square with the statistic's own mean and variance."
    )
    counts = functools.partial(fit.problem.family.count_distribution, scalars=fit.scalars)
    return replace(test, notes=[note], moment_ratios=own.moment_ratios(residuals, counts))


def overdispersion(inference: Inference) -> Overdispersion:
    """Pearson's test, with the dispersion and its remedies."""
    test = count_test(inference, "Overdispersion", Scored.pearson_residuals, Overdispersion)
    note = (
        f"Dispersion {test.dispersion:.4f}. If it is well above 1, use fit(scale='X2'), "
        "robust errors or BetaBinomialModel."
    )
    return replace(test, notes=[note, *test.notes])


def require_binomial(fit: Fit, consequence: str) -> None:
    """Refuse a fit whose fitted values need not be probabilities."""
    if reason := fit.problem.family.no_likelihood:
        raise ValueError(f"{reason} {consequence}")


def plot_all(outcomes: list[Scored]) -> Any:
    """For each outcome a row of four panels: ROC curve, accuracy, calibration and residuals."""
    axes = plots.panels(4 * len(outcomes), columns=4)
    for own, row in zip(outcomes, np.reshape(axes, (-1, 4)), strict=True):
        curve = Roc(own)
        curve.plot(row[0])
        curve.plot_accuracy(row[1])
        Calibration(own, True).plot(row[2])
        own.plot_residuals(None, row[3])
        for axis in row if len(outcomes) > 1 else ():
            axis.set_title(f"{axis.get_title()}: {plots.text(own.name)}")
    return axes[0].figure
