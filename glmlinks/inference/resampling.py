"""Errors from refits: under a survey's replicate weights, and in bootstrap samples."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import warn
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting import separation
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Problem
from glmlinks.inference.clusters import Grouping, with_labels
from glmlinks.inference.covariance import Sandwich
from glmlinks.inference.refits import Weights, refit_all
from glmlinks.inference.sandwich import within_one_cluster
from glmlinks.inference.surveys import with_psus
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import gram, inverse_root

#: Fewer replicates have no tail of 5%.
FEWEST_REPS = 19


class Resampled(Sandwich):
    """The spread of the estimates over replicates that differ only in their weights."""

    is_resampled = True

    def notes(self, errors: Mapping[str, Any]) -> list[str]:
        """See `Covariance.notes`."""
        if not (lost := errors["separated"] + errors["failed"]):
            return []
        return [
            f"{lost:,} of {errors['replicates']:,} replicates are left out: "
            f"{errors['separated']:,} were separated, and {errors['failed']:,} lacked a level or "
            "did not converge. Errors may be too small without them. Merge rare levels, or use "
            "errors that need no refits."
        ]

    def uses_expected(self, fit: Fit) -> bool:
        """No information is used."""
        return False

    def _refitted(
        self, fit: Fit, sample: Sample, weights: Weights, count: int, progress: bool
    ) -> tuple[Array, Array, dict[str, Any]]:
        """The replicates' thetas, their deviations from the fit's, and the counts."""
        thetas, separated, failed = refit_all(fit, sample, weights, count, progress)
        counts = {"clusters": 0, "replicates": count, "separated": separated, "failed": failed}
        if separated or failed:
            warn(Resampled.notes(self, counts)[0], ConvergenceWarning)
        deviations = thetas - fit.theta
        # A scalar deviates on its reported scale, where a replicate on the boundary is not far.
        for i, scalar in fit.parameters.scalars.items():
            change = scalar.reported(thetas[:, i]) - scalar.reported(fit.theta[i])
            slope = np.inf if fit.on_boundary[i] else scalar.transform.slope(fit.theta[i])
            deviations[:, i] = change / slope
        # With most replicates gone, the rest say nothing of the spread.
        deviations *= 1.0 if len(thetas) > max(count / 2, 1) else np.nan
        return thetas, deviations @ fit.free @ fit.free.T, counts


class Replicated(Resampled):
    """A survey's scale times the sum of the squared deviations of its replicates."""

    allows_dependence = adjusts_wald = True

    @np.errstate(all="ignore")
    def estimate(self, fit: Fit, dispersion: float) -> dict[str, Any]:
        """See `Covariance.estimate`."""
        design, sample = fit.problem.spec.survey, fit.problem.dataset.sample
        assert design is not None
        _, deviations, counts = self._refitted(fit, sample, _replicate, design.replicates, True)
        mean = gram(deviations) / np.float64(len(deviations))
        errors = {"matrix": mean * design.replicates * design.replicate_scale, **counts}
        return errors | _unseen(fit, dispersion, fit.problem, _by_replicates)

    def name(self, errors: Mapping[str, Any]) -> str:
        """See `Covariance.name`."""
        return f"{errors['replicates']:,} replicate weights"

    def df(self, errors: Mapping[str, Any], df_resid: float) -> float:
        """See `Covariance.df`."""
        return errors["replicates"] - 1

    def unit_column(self, dataset: Dataset) -> str | None:
        """The weights do not tell which rows belong together."""
        return ""


def _unseen(
    fit: Fit, dispersion: float, clustered: Problem | None, *numbers: Any
) -> dict[str, Any]:
    """The directions in which every replicate repeats the sample, and so shows no variance.

    One cluster alone may determine them; or the penalty, since an empty cell is always empty.
    """
    dataset, found = fit.problem.dataset, [np.zeros((len(fit.theta), 0))]
    if clustered is not None and fit.converged:
        root = fit.free @ inverse_root(fit.free.T @ fit.hessian @ fit.free)
        found.append(within_one_cluster(clustered.tangent(fit.theta), fit.theta, root, *numbers))
    if fit.estimator.is_penalised and (cones := separation.cones(fit.problem)):
        null = fit.parameters.open_directions(cones)
        found.append(null @ inverse_root(null.T @ fit.hessian @ null))
    blind = np.hstack(found) * np.sqrt(dataset.sample.totals.mean_weight * dispersion)
    return {"blind": blind} if blind.size else {}


def _by_replicates(sample: Sample) -> Array:
    """A number that is the same for rows whose weights every replicate multiplies alike."""
    assert sample.replicates is not None
    count = sample.replicates.shape[1]
    mixture = np.random.default_rng(0).normal(0, 0.1 / np.sqrt(count), count)
    return np.exp(np.tanh(sample.replicates @ mixture / sample.sampling))


def _replicate(number: int, sample: Sample) -> Array:
    assert sample.replicates is not None
    return sample.replicates[:, number]


@dataclass(frozen=True, eq=False)
class Bootstrap(Resampled):
    """Units or clusters drawn with replacement; in a survey, PSUs within their strata.

    Attributes
    ----------
    ways : tuple of Grouping
        The clusters, if there are any.
    reps, seed, progress
        As in ``cov_kwds``.
    in_survey : bool
    """

    ways: tuple[Grouping, ...] = ()
    reps: int = 999
    seed: int = 0
    progress: bool = True
    in_survey: bool = False

    @property
    def allows_dependence(self) -> bool:  # type: ignore[override]
        """See `Covariance`."""
        return bool(self.ways) or self.in_survey

    @property
    def adjusts_wald(self) -> bool:  # type: ignore[override]
        """See `Covariance`."""
        return self.in_survey

    @np.errstate(all="ignore")
    def estimate(self, fit: Fit, dispersion: float) -> dict[str, Any]:
        """See `Covariance.estimate`. It adds the ``draws`` of theta."""
        dataset = self.labelled(fit.problem.dataset)
        urn = Urn(dataset)
        weights = functools.partial(urn.weights, self.seed)
        draws, deviations, counts = self._refitted(
            fit, dataset.sample, weights, self.reps, self.progress
        )
        centred = deviations - deviations.sum(axis=0) / len(draws)
        errors = {"matrix": gram(centred) / np.float64(len(draws) - 1 or np.nan), **counts}
        errors |= {"clusters": len(urn.sizes) if self.ways else 0, "df": urn.df}
        if not np.isfinite(errors["matrix"]).all():
            return errors
        has_clusters = "cluster" in dataset.sample.labels
        errors |= _unseen(fit, dispersion, self.with_labels(fit.problem) if has_clusters else None)
        return errors | {"draws": draws}

    def name(self, errors: Mapping[str, Any]) -> str:
        """See `Covariance.name`."""
        if self.ways:
            return f"bootstrap, {errors['clusters']:,} clusters"
        return "survey bootstrap" if self.in_survey else "bootstrap"

    def df(self, errors: Mapping[str, Any], df_resid: float) -> float:
        """See `Covariance.df`."""
        return errors["df"] if self.allows_dependence else df_resid

    def notes(self, errors: Mapping[str, Any]) -> list[str]:
        """See `Covariance.notes`."""
        own = (
            f"Errors and percentile intervals are from {self.reps:,} replicates, seed {self.seed}."
        )
        return [own, *super().notes(errors)]

    def unit_column(self, dataset: Dataset) -> str | None:
        """See `Covariance.unit_column`."""
        if self.ways:
            return self.ways[0].column
        return "" if "psu" in dataset.spec.option_columns else None

    def labelled(self, dataset: Dataset) -> Dataset:
        """See `Covariance.labelled`."""
        return with_labels(dataset, {"cluster": self.ways[0]}) if self.ways else with_psus(dataset)


class Urn:
    """What a bootstrap draws from: entries, each of which stands for one unit or for several.

    In a survey, one PSU fewer than were sampled is drawn in each stratum, and the weights are
    rescaled (Rao and Wu, 1988). The PSUs that have no row in the fit are drawn too.
    """

    def __init__(self, dataset: Dataset) -> None:
        sample, self.design = dataset.sample, dataset.spec.survey
        label = sample.dependence_label
        self.entries = sample.labels[label].codes if label else np.arange(sample.size)
        self.sizes = np.ones(int(self.entries.max()) + 1)
        if label is None and sample.frequency is not None:
            self.sizes = sample.frequency
        strata = np.zeros(len(self.sizes), dtype=np.intp)
        if self.design is not None:
            strata[self.entries] = self.design.stratum_of(sample)
        self.members = {int(h): np.flatnonzero(strata == h) for h in np.unique(strata)}
        self.df = max(int(self.sizes.sum()) - len(self.members), 1)
        if self.sizes.sum() < 2:
            raise ValueError("The bootstrap needs at least two units or clusters to draw from.")

    def weights(self, seed: int, number: int, sample: Sample) -> Array:
        """Each row's sampling weight in one replicate."""
        rng, factors = np.random.default_rng([seed, number]), np.ones(len(self.sizes))
        for stratum, own in self.members.items():
            sizes = self.sizes[own]
            if self.design is None:
                factors[own] = _times_drawn(sizes, int(sizes.sum()), int(sizes.sum()), rng) / sizes
            elif (sampled := int(self.design.psus[stratum])) > 1:
                rates = _times_drawn(sizes, sampled, sampled - 1, rng) / sizes
                spread = np.sqrt(1 - self.design.fractions[stratum])
                factors[own] += spread * (rates * sampled / (sampled - 1) - 1)
        return weigh(sample.sampling, np.where(factors > 1e-12, factors, 0.0)[self.entries])


def _times_drawn(sizes: Array, total: int, draws: int, rng: np.random.Generator) -> Array:
    """How many `draws` from `total` units fall on each entry, which holds `sizes` of them."""
    if sizes.max() == 1:
        return np.bincount(rng.integers(total, size=draws), minlength=total)[: len(sizes)]
    return rng.multinomial(draws, np.append(sizes, total - sizes.sum()) / total)[:-1]
