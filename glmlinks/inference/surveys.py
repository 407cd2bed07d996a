"""Errors for a sample of PSUs within strata, by linearisation (Binder, 1983)."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample, clustered_by, weigh
from glmlinks.data.survey import SurveyDesign
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Problem
from glmlinks.inference import sandwich
from glmlinks.inference.covariance import Sandwich
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import gram


def with_psus(dataset: Dataset) -> Dataset:
    """The dataset with its PSUs as the labels "cluster". Their labels may repeat across strata."""
    if "psu" not in dataset.spec.option_columns:
        return dataset
    return replace(
        dataset, rows=dataset.sample.map(functools.partial(clustered_by, ["strata", "psu"]))
    )


class Linearised(Sandwich):
    """The variance of the PSUs' sums of scores about their stratum's mean.

    A PSU without rows in the fit has a sum of zero, and still counts in its stratum. The degrees
    of freedom are the PSUs less the strata that have such rows, as Korn and Graubard advise.
    """

    allows_dependence = adjusts_wald = True

    def around(self, problem: Problem, theta: Array, bread: Array, free: Array) -> dict[str, Any]:
        """See `Covariance.around`."""
        design, problem = problem.spec.survey, self.with_labels(problem)
        assert design is not None
        kernel, sample = problem.kernel, problem.sample
        if "psu" in problem.spec.option_columns:

            def sums(block: Sample, members: Any) -> Array:
                scores = kernel.summed_scores(block, theta, members)
                strata = np.zeros(len(scores))
                strata[members.indices] = block.per_unit(design.stratum_of(block))
                # A PSU's rows of different blocks are added up, so count those too.
                return np.column_stack([np.ones(len(scores)), strata, scores])

            def of_psus(rows: Array) -> tuple[Array, ...]:
                strata = np.rint(rows[:, 1] / rows[:, 0]).astype(np.intp)
                return _moments(design, strata, rows[:, 2:], None)

            squares, totals, counts = sample.reduce_sums_by("cluster", sums, of_psus)
        else:
            squares, totals, counts = sample.sum(functools.partial(_of_rows, design, kernel, theta))
        meat = squares - gram(totals * np.sqrt(design.factors / design.psus)[:, None])
        clusters = int(counts.sum()) if "psu" in problem.spec.option_columns else 0
        errors = {"matrix": bread @ meat @ bread, "clusters": clusters}
        return errors | {"psus": int(counts.sum()), "strata": int(np.count_nonzero(counts))}

    def _blind(self, fit: Fit, errors: Mapping[str, Any], root: Array) -> Array:
        blind = sandwich.without_variance(errors["matrix"], root)
        if not (blind.size or fit.estimator.is_penalised):
            return blind
        # Few degrees of freedom, or strata that were drawn whole, give zeros too.
        if errors["clusters"]:
            return sandwich.within_one_cluster(self.with_labels(fit.problem), fit.theta, root)
        return Sandwich("HC0").estimate(fit, 1.0).get("blind", root[:, :0])

    def name(self, errors: Mapping[str, Any]) -> str:
        """See `Covariance.name`."""
        return f"survey, {errors['psus']:,} PSUs"

    def df(self, errors: Mapping[str, Any], df_resid: float) -> float:
        """See `Covariance.df`."""
        return max(errors["psus"] - errors["strata"], 1)

    def notes(self, errors: Mapping[str, Any]) -> list[str]:
        """See `Covariance.notes`."""
        strata = f" in {errors['strata']:,} strata" if errors["strata"] > 1 else ""
        return [f"{errors['psus']:,} PSUs{strata} give {self.df(errors, 0):,} degrees of freedom."]

    def unit_column(self, dataset: Dataset) -> str | None:
        """See `Covariance.unit_column`."""
        return "" if "psu" in dataset.spec.option_columns else None

    def labelled(self, dataset: Dataset) -> Dataset:
        """See `Covariance.labelled`."""
        return with_psus(dataset)


def _of_rows(design: SurveyDesign, kernel: Any, theta: Array, block: Sample) -> tuple[Array, ...]:
    scores = kernel.scores(block, theta, block.sampling)
    return _moments(design, design.stratum_of(block), scores, block.frequency)


def _moments(
    design: SurveyDesign, strata: Array, scores: Array, repeats: Array | None
) -> tuple[Array, ...]:
    """Of some PSUs: their scaled outer products, and each stratum's sum and count."""
    size = len(design.psus)
    squares = gram(scores * np.sqrt(weigh(repeats, design.factors[strata]))[:, None])
    totals = [np.bincount(strata, weigh(repeats, column), size) for column in scores.T]
    return squares, np.column_stack(totals), np.bincount(strata, repeats, size)
