"""Covariances of the estimates: what each one offers, the model-based one, and the sandwich."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.fitting import separation
from glmlinks.fitting.absorbed.problem import Tangent
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Problem
from glmlinks.inference import sandwich
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_root, inverse_within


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
    use_t: bool | None = False
    #: The ways in which rows are clustered, where a subclass has any.
    ways: tuple[Any, ...] = ()
    #: Whether the errors hold without the likelihood being right.
    is_sandwich: ClassVar[bool] = False
    #: Whether they hold for rows that depend on each other. No other test may then ignore that.
    allows_dependence: ClassVar[bool] = False
    #: Whether joint tests lose a degree of freedom for each further restriction, as in surveys.
    adjusts_wald: ClassVar[bool] = False
    #: Whether they come from refits, and so exist at the estimate only.
    is_resampled: ClassVar[bool] = False

    def settled(self, fit: Fit) -> Covariance:
        """The same, with any choices made that had to wait for the fit."""
        return self

    def estimate(self, fit: Fit, dispersion: float) -> dict[str, Any]:
        """The ``matrix`` in theta and the number of ``clusters``, as plain values.

        A sandwich adds ``blind``, if there are directions that it cannot see.
        """
        bread = inverse_within(self.information_of(fit, fit.problem), fit.free)
        return {"matrix": bread * dispersion, "clusters": 0}

    def around(self, problem: Problem, theta: Array, bread: Array, free: Array) -> dict[str, Any]:
        """The `estimate` at any point, given the inverse information there."""
        return {"matrix": bread, "clusters": 0}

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

    def notes(self, errors: Mapping[str, Any]) -> list[str]:
        """What a table adds about it, given its `estimate`."""
        return []

    def unit_column(self, dataset: Dataset) -> str | None:
        """The column of the independent clusters: empty if none holds them; None without any."""
        return None

    def labelled(self, dataset: Dataset) -> Dataset:
        """The dataset of the fit, with the independent clusters as its labels "cluster"."""
        return dataset

    def with_labels(self, problem: Problem) -> Problem:
        """The problem over the `labelled` dataset."""
        return replace(problem, dataset=self.labelled(problem.dataset), rows=None)


class Sandwich(Covariance):
    """Robust to the variance of each unit being wrong."""

    is_sandwich = True

    def estimate(self, fit: Fit, dispersion: float) -> dict[str, Any]:
        """See `Covariance.estimate`."""
        information = self.information_of(fit, fit.problem)
        fit = fit.tangent(self.uses_expected(fit))
        problem = fit.problem
        bread = inverse_within(information, fit.free)
        errors = self.around(problem, fit.theta, bread, fit.free)
        weight = problem.dataset.sample.totals.mean_weight
        if fit.estimator.is_penalised and (cones := separation.cones(problem)):
            # Separated rows have hardly any residual, and would make the errors vanish. They and
            # the penalty enter with the variance that the model gives them.
            known = self.information_of(fit, problem.at_limit(cones))
            errors["matrix"] = errors["matrix"] + bread @ (information - known) @ bread * weight
        if np.isfinite(errors["matrix"]).all():
            root = fit.free @ inverse_root(fit.free.T @ information @ fit.free)
            blind = self._blind(fit, errors, root * np.sqrt(weight * dispersion))
            errors |= {"blind": blind} if blind.size else {}
        return errors

    def around(self, problem: Problem, theta: Array, bread: Array, free: Array) -> dict[str, Any]:
        """See `Covariance.around`."""
        inverse, rank = None, free.shape[1] + problem.absorbed_rank
        power = {"HC2": 0.5, "HC3": 1.0}.get(self.cov_type, 0.0)
        if power and isinstance(problem, Tangent):
            problem = problem.inflated(problem.leverage(theta, free), power)
        elif power:
            inverse = inverse_within(problem.information(theta), free)
        meat, count = sandwich.unit_products(problem, theta, inverse, power)
        if count <= rank:
            raise ValueError(
                f"cov_type={self.cov_type!r} is undefined with {count:g} independent units and "
                f"{rank} parameters. Use cov_type='nonrobust', or give the data as one row per "
                "individual."
            )
        lost = {"HC1": rank, "robust": 1}.get(self.cov_type, 0)
        return {"matrix": bread @ meat @ bread * count / (count - lost), "clusters": 0}

    def _blind(self, fit: Fit, errors: Mapping[str, Any], root: Array) -> Array:
        """The part of `root`, a root of the model-based covariance, that the errors cannot see."""
        count = errors["clusters"]
        # Few clusters make a sandwich singular in any case, and a penalty hides its zeros.
        if count and (count <= root.shape[1] or fit.estimator.is_penalised):
            return sandwich.within_one_cluster(self.with_labels(fit.problem), fit.theta, root)
        return sandwich.without_variance(errors["matrix"], root)
