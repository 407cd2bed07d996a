"""The core of all results: estimates, their covariance, and the likelihood."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import block_diag
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.tools.sm_exceptions import ConvergenceWarning, InvalidTestWarning

from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import listing, warn
from glmlinks.data.sample import Sample, weigh
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.reports import Reports
from glmlinks.fitting.family import Reshaped
from glmlinks.fitting.problem import Likelihood
from glmlinks.fitting.search import Controls, Estimate
from glmlinks.fitting.separation import SeparationWarning
from glmlinks.inference.covariance import blind_directions, sandwich
from glmlinks.inference.uncertainty import DeltaMethod, two_sided
from glmlinks.models.settings import Settings
from glmlinks.numerics import Array
from glmlinks.numerics.cone import Cone
from glmlinks.numerics.linalg import inverse_root, inverse_within, square_root
from glmlinks.storage.codec import Saved, recorded

if TYPE_CHECKING:
    from glmlinks.models.base import Model


BLIND_NOTE = (
    "An error is NaN where it rests on one cluster or row, or on rows that are fitted perfectly: "
    "their residuals are zero, so a sandwich shows none of their variance."
)


class Fit(Reports, Saved, LikelihoodModelResults):
    """An estimate with its covariance."""

    def __init__(
        self, model: Model, estimate: Estimate, settings: Settings, record: dict[str, Any]
    ) -> None:
        # statsmodels' constructor would only store what the properties here derive.
        self.model, self._estimate, self._settings, self._record = model, estimate, settings, record
        self.use_t, self.cov_type = settings.use_t, settings.cov_type
        self.k_constant, self.df_model = model.k_constant, model.df_model
        self.converged = not estimate.failure
        self.mle_retvals = {"converged": self.converged, "iterations": estimate.iterations}

    @classmethod
    def of(cls, model: Model, estimate: Estimate, settings: Settings) -> Self:
        """Results with their covariance computed, and a warning for whatever needs one."""
        results = cls(model._as_fitted(estimate), estimate, settings, {})
        results._covariance  # noqa: B018  (so that a covariance that is undefined fails here)
        if estimate.failure:
            warn(results._failure_note, ConvergenceWarning)
        if estimate.separation:
            warn(results._separation_note, SeparationWarning)
        return results

    @property
    def params(self) -> Any:
        """The estimates."""
        return self._named(np.where(self._limits == 0, self._finite_params, self._limits))

    @property
    def bse(self) -> Any:
        """Their standard errors."""
        return self._named(np.linalg.norm(self._loadings(np.eye(self.model.nparams)), axis=1))

    @property
    def tvalues(self) -> Any:
        """The estimates over their errors. A scalar is tested at its null, on its own scale."""
        spread = np.linalg.norm(self._loadings(np.eye(self.model.nparams), natural=False), axis=1)
        with np.errstate(all="ignore"):
            return self._named((self._uncertainty.params - self._nulls) / spread)

    @property
    def _nulls(self) -> Array:
        """What each parameter is tested against; NaN where that is an edge, or nothing."""
        nulls = [
            s.null if s.null not in (None, *s.edges) else np.nan for s in self.model.family.scalars
        ]
        return np.append(
            np.zeros(self.model.coordinates.coefficients), np.array(nulls, dtype=float)
        )

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values of `tvalues`."""
        return two_sided(self.tvalues, self._df)

    def cov_params(self, r_matrix: Any = None, column: Any = None) -> Any:
        """The covariance of the estimates; of ``r_matrix @ params``; or of some `column`."""
        matrix = np.eye(len(self._limits)) if r_matrix is None else np.atleast_2d(r_matrix)
        loadings = self._loadings(matrix)
        covariance = loadings @ loadings.T
        if r_matrix is not None:
            return covariance
        names = self.model.param_names
        if column is not None:
            at = [
                names.index(c) if isinstance(c, str) else c for c in np.atleast_1d(column).tolist()
            ]
            return covariance[at[0], at[0]] if np.ndim(column) == 0 else covariance[np.ix_(at, at)]
        return pd.DataFrame(covariance, names, names) if self.model.spec.is_labelled else covariance

    @property
    def normalized_cov_params(self) -> Any:
        """`cov_params` over `scale`."""
        return self.cov_params() / self.scale

    @recorded
    def scale(self) -> float:
        """The dispersion: 1, unless the fit is quasi-binomial."""
        if self._settings.scale == "X2":
            return float(self.overdispersion().dispersion)
        return float(self._settings.scale or 1)

    @recorded
    def nobs(self) -> int:
        """The rows used, times their frequency weights."""
        return self.model.nobs

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of parameters."""
        return self.nobs - self.model.nparams

    @property
    def llf(self) -> float:
        """The log-likelihood, with binomial coefficients and without any penalty."""
        return self._loglike + self._totals["log_combinations"]

    @property
    def llnull(self) -> float:
        """That of the model with only its intercepts, offsets, and rho, theta or sigma."""
        return self._null_loglike + self._totals["log_combinations"]

    @property
    def aic(self) -> float:
        """Akaike's criterion; NaN for a quasi-binomial fit."""
        return self._criterion("AIC", 2.0)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, whose n is the total of trials; NaN for a quasi-binomial fit."""
        return self._criterion("BIC", np.log(self._totals["trials"]))

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from that of a perfect binomial fit to each row."""
        return max(2 * (self._saturated_loglike - self._loglike), 0.0)

    @property
    def null_deviance(self) -> float:
        """The `deviance` of the model of `llnull`."""
        return 2 * (self._saturated_loglike - self._null_loglike)

    def __repr__(self) -> str:
        return f"<Results of {repr(self.model)[1:-1]}; see summary()>"

    def _state(self) -> dict[str, Any]:
        settings = replace(self._settings, use_t=self.use_t)
        return {
            "model": self.model,
            "estimate": self._estimate,
            "settings": settings,
            "record": self._record,
        }

    @classmethod
    def _from_state(cls, **state: Any) -> Self:
        return cls(state["model"], state["estimate"], state["settings"], state["record"])

    def _record_all(self) -> None:
        self.summary(), self.null_deviance, self._fingerprint

    @recorded
    def _fingerprint(self) -> tuple[int, ...]:
        return self._dataset.fingerprint()

    # What the other methods stand on.

    @property
    def _dataset(self) -> Dataset:  # type: ignore[override]
        return self.model.dataset

    def _predictor(self, which: Any = "mean", given: Any = None) -> Predictor:
        predictor, shape = self.model._predictor(self._estimate, which, given), self._shape
        if "drift" not in shape:
            return predictor
        low, high = (self.model.clone(link=link).family for link in shape["links"])
        return replace(predictor, family=Reshaped(predictor.family, low, high, shape["rate"]))

    @property
    def _shape(self) -> dict[str, Any]:
        """What `profile_link` found, if the link's shape was estimated."""
        return self._estimate.details.get("shape", {})

    @property
    def _parameter_count(self) -> int:
        return self.model.nparams + bool(self._shape)

    @functools.cached_property
    def _report_uncertainty(self) -> DeltaMethod:
        """An estimated shape is one more parameter, in units of its standard error."""
        if "drift" not in self._shape:
            return self._uncertainty
        basis, estimate = self.model.coordinates.basis, self._estimate
        root = block_diag(
            basis @ square_root(inverse_within(-estimate.hessian, estimate.free)), 1.0
        )
        root[:-1, -1] = basis @ self._shape["drift"]
        return replace(
            self._uncertainty, params=np.append(self._uncertainty.params, 0.0), root=root
        )

    @functools.cached_property
    def _likelihood(self) -> Likelihood:
        return self.model._likelihood(self._estimate.separation)

    @functools.cached_property
    def _uncertainty(self) -> DeltaMethod:
        basis, estimate = self.model.coordinates.basis, self._estimate
        notes = [f"Delta-method errors; covariance: {self._covariance_name}."]
        if estimate.failure:
            notes.append("The fit did not converge, so these numbers are not reliable.")
        if (blind := self._covariance.get("blind")) is not None:
            notes.append(BLIND_NOTE)
        root = basis @ square_root(self._covariance["matrix"])
        blind = None if blind is None else basis @ blind
        return DeltaMethod(basis @ estimate.theta, root, self._df, notes, blind)

    @recorded
    def _covariance(self) -> dict[str, Any]:
        estimate, settings = self._estimate, self._settings
        expected = self._information == "expected"
        information = (
            self._likelihood.information(estimate.theta) if expected else -estimate.hessian
        )
        matrix = bread = inverse_within(information, estimate.free)
        clusters = 0
        if settings.is_sandwich:
            matrix, clusters = sandwich(
                self._likelihood,
                estimate.theta,
                bread,
                estimate.free,
                settings.cov_type,
                settings.corrects,
            )
        if (
            settings.is_sandwich
            and self._penalty
            and any(cones := [p.cone for p in self.model._pilots])
        ):
            # Separated rows have hardly any residual, and would make the errors vanish. They and
            # the penalty enter with the variance that the model gives them.
            rest = self.model._likelihood(cones)
            known = (
                rest.information(estimate.theta) if expected else -rest(estimate.theta, 2).hessian
            )
            matrix = (
                matrix
                + bread @ (information - known) @ bread * self._dataset.sample.totals.mean_weight
            )
        record: dict[str, Any] = {"clusters": clusters}
        if settings.is_sandwich and np.isfinite(bread).all():
            root = estimate.free @ inverse_root(estimate.free.T @ information @ estimate.free)
            root *= np.sqrt(self._dataset.sample.totals.mean_weight * self.scale)
            by_cluster = clusters > 0 and (clusters <= root.shape[1] or bool(self._penalty))
            blind = blind_directions(self._likelihood, estimate.theta, matrix, root, by_cluster)
            record |= {"blind": blind} if blind.size else {}
        if "drift" in self._shape:
            matrix = matrix + np.outer(self._shape["drift"], self._shape["drift"])
        return record | {"matrix": matrix * self._covariance_factor()}

    def _covariance_factor(self) -> float:
        return 1.0 if self._settings.is_sandwich else self.scale

    @property
    def _information(self) -> str:
        is_firth = self._penalty.get("method") in ("firth", "jeffreys")
        return "expected" if is_firth else self._settings.information

    @property
    def _covariance_name(self) -> str:
        clusters = self._covariance["clusters"]
        name = f"{clusters:,} clusters" if clusters else self.cov_type
        return name + (", expected information" if self._information == "expected" else "")

    @property
    def _df(self) -> float:
        """The degrees of freedom of t and F tests; inf for normal and chi-square ones."""
        if not self.use_t:
            return np.inf
        return self._covariance["clusters"] - 1 if self._covariance["clusters"] else self.df_resid

    @property
    def _penalty(self) -> dict[str, Any]:
        return self._estimate.details.get("penalty", {})

    @functools.cached_property
    def _finite_params(self) -> Array:
        """Under separation, one point of the limit's line; its infinite entries are arbitrary."""
        return self.model._params(self._estimate.theta)

    @functools.cached_property
    def _limits(self) -> Array:
        return self.model._directions(self._estimate.separation)

    @functools.cached_property
    def _on_boundary(self) -> Array:
        is_scalar = np.arange(self.model.nparams) >= self.model.coordinates.coefficients
        return is_scalar & ~self._estimate.free.any(axis=1)

    @property
    def _is_regular(self) -> Array:
        return (self._limits == 0) & ~self._on_boundary

    def _sides(self, matrix: Array) -> Array:
        """For each combination of the parameters: 0 if it is finite, else 1, -1 or NaN."""
        sides = np.zeros(len(matrix))
        cones: Sequence[Cone | None] = self._estimate.separation
        for slot, cone in zip(self.model.coordinates.slots, cones, strict=False):
            if cone is not None:
                own = cone.sides(cone.project(matrix[:, slot]))
                sides = np.where(sides * own < 0, np.nan, np.sign(sides + own))
        return sides

    def _loadings(self, matrix: Array, natural: bool = True) -> Array:
        """A root of the covariance of combinations, with NaN for those without normal theory.

        Unless `natural`, the combinations are of the scalars on their unbounded scale.
        """
        is_regular = (self._sides(matrix) == 0) & ~matrix[:, self._on_boundary].any(axis=1)
        if natural:
            slopes, first = np.ones(self.model.nparams), self.model.coordinates.coefficients
            slopes[first:] = self.model._jacobian(self._estimate.theta).diagonal()[first:]
            matrix = matrix * slopes
        return np.where(is_regular[:, None], self._uncertainty.loadings(matrix), np.nan)

    def _named(self, values: Array) -> Any:
        return pd.Series(values, self.model.param_names) if self.model.spec.is_labelled else values

    @recorded
    def _totals(self) -> dict[str, float]:
        totals = self._dataset.sample.totals
        return {
            "trials": float(totals.trials),
            "weight": float(totals.successes[0] + totals.failures[0]),
            "log_combinations": float(totals.log_combinations),
        }

    @recorded
    def _loglike(self) -> float:
        """Without binomial coefficients, so that it is the same for rows and counts."""
        if self._penalty:
            return float(self._likelihood(self._estimate.theta, 0).value)
        return self._estimate.value

    @recorded
    def _null_loglike(self) -> float:
        totals = self._dataset.sample.totals
        if not (totals.successes.all() and totals.failures.all()):
            return np.nan  # an outcome that never varies has no finite intercept
        has_constant = [eq.design.constant.any() for eq in self.model.spec.equations]
        dataset = self._dataset.with_designs(
            [["const"] * int(has) for has in has_constant],
            lambda rows: [np.ones((rows.size, int(has))) for has in has_constant],
        )
        estimate = self.model.clone(dataset)._estimate(Controls())
        # Intercepts alone may not identify rho, but the maximum is still the maximum.
        return estimate.value if not estimate.failure or "flat" in estimate.failure else np.nan

    @recorded
    def _saturated_loglike(self) -> float:
        def saturated(block: Sample) -> float:
            if not block.has_counts:
                return 0.0
            counts = (block.successes[0], block.failures[0])
            return weigh(
                block.weights, sum(special.xlogy(c, c / block.trials()) for c in counts)
            ).sum()

        return float(self._dataset.sample.sum(saturated))

    @property
    def _is_weighted(self) -> bool:
        return "sampling_weights" in self.model.spec.option_columns

    def _require_likelihood(self, what: str) -> None:
        if self._is_weighted:
            raise ValueError(
                f"With sampling weights there is no true likelihood, and so no {what}. "
                "Use Wald tests, such as wald_test and wald_test_terms."
            )

    def _warn_if_clustered(self) -> None:
        if self.cov_type == "cluster":
            warn(
                "Likelihood-ratio tests and profile intervals ignore the clusters. Use Wald or "
                "score tests, and Wald intervals.",
                InvalidTestWarning,
            )

    def _criterion(self, name: str, charge: float) -> float:
        self._require_likelihood(name)
        if self._settings.scale is not None:
            return np.nan
        return float(-2 * self.llf + charge * self._parameter_count)

    @property
    def _failure_note(self) -> str:
        return (
            f"The fit did not converge: {self._estimate.failure}. Its numbers are not estimates. "
            + self.model._failure_advice
        )

    @property
    def _separation_note(self) -> str:
        terms = listing(self.model._infinite_terms(self._estimate.separation), quote=False)
        return (
            f"Quasi-complete separation: some rows are predicted perfectly. Not finite: {terms}. "
            "The other estimates are the limits of maximum likelihood. "
            + self.model._separation_advice
        )
