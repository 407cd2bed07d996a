"""Covariances of the estimates: model-based, sandwich and clustered.

A new one subclasses `Covariance`, and is named in `choose` and in ``storage/fits.py``.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import check_choice, check_keywords
from glmlinks.data.sample import Sample, require_constant_in_groups
from glmlinks.fitting import separation
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Problem
from glmlinks.inference import sandwich
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_root, inverse_within

COVARIANCE_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "robust", "cluster")


@dataclass(frozen=True, eq=False)
class Covariance:
    """The inverse information, times any dispersion; and the base of the others.

    Attributes
    ----------
    cov_type, information, scale, use_t
        As in ``fit``.
    """

    cov_type: str = "nonrobust"
    information: str = "observed"
    scale: str | float | None = None
    use_t: bool = False
    #: Whether the errors hold without the likelihood being right.
    is_sandwich: ClassVar[bool] = False

    def estimate(self, fit: Fit, dispersion: float) -> dict[str, Any]:
        """The ``matrix`` in theta and the number of ``clusters``, as plain values.

        A sandwich adds ``blind``, if there are directions that it cannot see.
        """
        bread = inverse_within(self.information_of(fit, fit.problem), fit.free)
        return {"matrix": bread * dispersion, "clusters": 0}

    def around(
        self, problem: Problem, theta: Array, bread: Array, free: Array
    ) -> tuple[Array, int]:
        """The covariance at any point, given the inverse information; and the clusters in it."""
        return bread, 0

    def information_of(self, fit: Fit, problem: Problem) -> Array:
        """The observed or the expected information of a problem, at a fit."""
        if self.uses_expected(fit):
            return problem.information(fit.theta)
        return -(fit.hessian if problem is fit.problem else problem(fit.theta, 2).hessian)

    def uses_expected(self, fit: Fit) -> bool:
        """Whether the information is the expected one."""
        return self.information == "expected" or fit.estimator.reduces_bias

    def name(self, errors: Mapping[str, Any]) -> str:
        """What a table calls it, given its `estimate`."""
        return self.cov_type

    def df(self, errors: Mapping[str, Any], df_resid: float) -> float:
        """The degrees of freedom of t and F tests, given its `estimate`."""
        return df_resid

    def labelled(self, dataset: Dataset) -> Dataset:
        """The dataset of the fit, with any labels that this covariance needs."""
        return dataset


class Sandwich(Covariance):
    """Robust to the variance of each unit being wrong."""

    is_sandwich = True

    def estimate(self, fit: Fit, dispersion: float) -> dict[str, Any]:
        """See `Covariance.estimate`."""
        problem, information = fit.problem, self.information_of(fit, fit.problem)
        bread = inverse_within(information, fit.free)
        matrix, clusters = self.around(problem, fit.theta, bread, fit.free)
        weight = problem.dataset.sample.totals.mean_weight
        if fit.estimator.is_penalised and (cones := separation.cones(problem.dataset)):
            # Separated rows have hardly any residual, and would make the errors vanish. They and
            # the penalty enter with the variance that the model gives them.
            known = self.information_of(fit, problem.at_limit(cones))
            matrix = matrix + bread @ (information - known) @ bread * weight
        errors = {"matrix": matrix, "clusters": clusters}
        if np.isfinite(matrix).all():
            root = fit.free @ inverse_root(fit.free.T @ information @ fit.free)
            root *= np.sqrt(weight * dispersion)
            # Few clusters make a sandwich singular in any case, and a penalty hides its zeros.
            if clusters and (clusters <= root.shape[1] or fit.estimator.is_penalised):
                blind = sandwich.within_one_cluster(self._with_labels(problem), fit.theta, root)
            else:
                blind = sandwich.without_variance(matrix, root)
            errors |= {"blind": blind} if blind.size else {}
        return errors

    def around(
        self, problem: Problem, theta: Array, bread: Array, free: Array
    ) -> tuple[Array, int]:
        """See `Covariance.around`."""
        inverse, rank = None, free.shape[1]
        if power := {"HC2": 0.5, "HC3": 1.0}.get(self.cov_type, 0.0):
            inverse = inverse_within(problem.information(theta), free)
        meat, count = sandwich.unit_products(problem, theta, inverse, power)
        if count <= rank:
            raise ValueError(
                f"cov_type={self.cov_type!r} is undefined with {count:g} independent units and "
                f"{rank} parameters. Use cov_type='nonrobust', or give the data as one row per "
                "individual."
            )
        lost = {"HC1": rank, "robust": 1}.get(self.cov_type, 0)
        return bread @ meat @ bread * count / (count - lost), 0

    def _with_labels(self, problem: Problem) -> Problem:
        return replace(problem, dataset=self.labelled(problem.dataset), rows=None)


@dataclass(frozen=True, eq=False)
class Clustered(Sandwich):
    """Robust to any dependence within clusters.

    Attributes
    ----------
    corrects : bool
        Whether it has the small-sample factor G / (G - 1).
    column : str
        The column of the labels; empty if they were an array.
    labels : Categorical or None
        Those of the fit's rows. None if the rows are not in memory.
    """

    corrects: bool = True
    column: str = ""
    labels: Any = None

    def around(
        self, problem: Problem, theta: Array, bread: Array, free: Array
    ) -> tuple[Array, int]:
        """See `Covariance.around`."""
        meat, count = sandwich.cluster_products(self._with_labels(problem), theta)
        if count < 2:
            raise ValueError("Clustered errors need at least two clusters.")
        return bread @ meat @ bread * (count / (count - 1) if self.corrects else 1), int(count)

    def name(self, errors: Mapping[str, Any]) -> str:
        """See `Covariance.name`."""
        return f"{errors['clusters']:,} clusters"

    def df(self, errors: Mapping[str, Any], df_resid: float) -> float:
        """See `Covariance.df`."""
        return errors["clusters"] - 1

    def labelled(self, dataset: Dataset) -> Dataset:
        """See `Covariance.labelled`."""
        if self.labels is None:
            return replace(dataset, rows=dataset.labelled(cluster=self.column))
        labels = {**dataset.sample.labels, "cluster": self.labels}
        return replace(dataset, rows=replace(dataset.sample, labels=labels))


def choose(
    problem: Problem,
    cov_type: str,
    cov_kwds: Mapping[str, Any] | None,
    information: str,
    scale: Any,
    use_t: bool,
) -> tuple[Covariance, Dataset]:
    """The covariance that the arguments of ``fit`` ask for, and the rows that it can use."""
    cov_type = {kind.lower(): kind for kind in COVARIANCE_TYPES}.get(
        str(cov_type).lower(), cov_type
    )
    check_choice("cov_type", cov_type, COVARIANCE_TYPES)
    check_choice("information", information, ["observed", "expected"])
    keywords = dict(cov_kwds or {})
    if (cov_type == "cluster") != bool(keywords) or (keywords and "groups" not in keywords):
        raise ValueError(
            "cov_type='cluster' and cov_kwds={'groups': 'column'} go together; "
            "no other covariance takes cov_kwds."
        )
    if keywords.pop("df_correction", True) is not True:
        raise ValueError("With clusters, t tests always have G - 1 degrees of freedom.")
    check_keywords(keywords, ["groups", "use_correction"])
    options = cov_type, information, _checked_scale(problem, scale, cov_type), use_t
    if cov_type != "cluster":
        return (Covariance if cov_type == "nonrobust" else Sandwich)(*options), problem.dataset
    groups, corrects = keywords["groups"], bool(keywords.get("use_correction", True))
    dataset, sample = _with_clusters(problem.dataset, groups)
    labels = sample.labels["cluster"] if isinstance(sample, Sample) else None
    return Clustered(*options, corrects, groups if isinstance(groups, str) else "", labels), dataset


def _checked_scale(problem: Problem, scale: Any, cov_type: str) -> str | float | None:
    if scale is None or scale == 1:
        return None
    if not problem.family.is_binomial:
        raise ValueError("scale= is for BinomialModel; this model does not take it.")
    if cov_type != "nonrobust":
        raise ValueError("Sandwich errors already allow for overdispersion. Leave out scale=.")
    if isinstance(scale, str) and scale.upper() == "X2":
        problem.dataset.require_in_memory("scale='X2', unlike cov_type='robust',")
        return "X2"
    if isinstance(scale, str) or not 0 < scale < np.inf:
        raise ValueError(f"scale must be 'X2' or a positive number, not {scale!r}.")
    return float(scale)


def _with_clusters(dataset: Dataset, groups: Any) -> tuple[Dataset, Sample]:
    """The dataset of the rows that have a label, and its sample with the labels."""
    if np.ndim(groups) == 2 and np.shape(groups)[1] > 1:
        raise ValueError("Errors are clustered one way only. Give one label per row.")
    sample = dataset.labelled(cluster=groups)
    if sample.sum(lambda block: np.sum(block.labels["cluster"].codes < 0)):
        dataset = dataset.without_unlabelled(groups)
        sample = dataset.sample
    if "groups" in dataset.spec.option_columns:
        require_constant_in_groups(
            sample,
            lambda block: block.labels["cluster"].codes,
            "Each group must lie within one cluster. Cluster on the groups or on something larger.",
        )
    return dataset, sample
