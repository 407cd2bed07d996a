"""A fit with its covariance: what every test, table and effect is a function of."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.constrained import bounds_of
from glmlinks.fitting.estimators import unpenalised
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.parameters import Restriction
from glmlinks.inference.covariance import Covariance
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.uncertainty import DeltaMethod, Percentiles
from glmlinks.numerics import Array
from glmlinks.numerics.absorption import rank
from glmlinks.numerics.linalg import inverse_root, product, square_root
from glmlinks.numerics.newton import Status
from glmlinks.numerics.parallel import serial_blas

BLIND_NOTE = (
    "An error is NaN where it rests on one cluster or row, or on rows that are fitted perfectly: "
    "neither residuals nor replicates show any of their variance."
)


def remembered[Value](
    key: str, store: str = "record"
) -> Callable[[Callable[[Any], Value]], Callable[[Any], Value]]:
    """Compute a function of an object once, and keep it under `key` in the object's `store`.

    What is in its ``record`` is saved, and so outlives the rows. The key is then part of the file
    format, and the value must be plain.
    """

    def decorate(compute: Callable[[Any], Value]) -> Callable[[Any], Value]:
        @functools.wraps(compute)
        def get(owner: Any) -> Value:
            kept = getattr(owner, store)
            if key not in kept:
                with serial_blas:
                    kept[key] = compute(owner)
            return kept[key]

        return get

    return decorate


@dataclass(frozen=True, eq=False)
class Inference:
    """A fit, its covariance, and the likelihood's statistics.

    Attributes
    ----------
    fit : Fit
    covariance : Covariance
    record : dict
        The `remembered` values that are saved.
    profiles : bool
        Whether tables give likelihood-ratio limits where normal theory fails. Fits stored in
        format 1 had none, and keep the intervals that they were saved with.
    draws : ndarray or None
        For a posterior: unbounded parameters, over which fitted probabilities are averaged.
    cache : dict
        The `remembered` values that are not saved.
    """

    fit: Fit
    covariance: Covariance
    record: dict[str, Any] = field(default_factory=dict)
    profiles: bool = True
    draws: Array | None = None
    cache: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def dataset(self) -> Dataset:
        """The fit's."""
        return self.fit.problem.dataset

    @property
    @remembered("covariance")
    def errors(self) -> dict[str, Any]:
        """See `Covariance.estimate`."""
        errors = self.covariance.estimate(self.fit, self.scale)
        matrix = errors["matrix"] * self.variance_factor
        if (drift := self.fit.drift) is not None:
            matrix = matrix + np.outer(drift, drift)
        return errors | {"matrix": matrix}

    @property
    def variance_factor(self) -> float:
        """A model's own correction of its covariance."""
        return 1.0

    @property
    @remembered("scale")
    def scale(self) -> float:
        """The dispersion. Pearson's estimate is put in the record by whoever can compute it."""
        return float(self.covariance.scale or 1)

    @functools.cached_property
    def delta(self) -> DeltaMethod:
        """Normal theory for the unbounded parameters."""
        basis, blind = self.fit.parameters.basis, self.errors.get("blind")
        notes = [f"Delta-method errors; covariance: {self.covariance_name}."]
        if not self.fit.converged:
            notes.append("The fit did not converge, so these numbers are not reliable.")
        if blind is not None:
            notes, blind = [*notes, BLIND_NOTE], basis @ blind
        root = product(basis, square_root(self.errors["matrix"]))
        rest = self.complete_df, self.covariance.adjusts_wald
        return DeltaMethod(self.fit.unbounded, root, self.df, notes, blind, *rest)

    @functools.cached_property
    def percentiles(self) -> Percentiles | None:
        """The bootstrap's draws of the unbounded parameters, where they tell the whole spread."""
        fit, errors = self.fit, self.errors
        if "draws" not in errors or "blind" in errors or fit.cones or fit.drift is not None:
            return None
        params = np.vstack([fit.theta, errors["draws"]]) @ fit.parameters.basis.T
        notes = [*self.covariance.notes(errors), *self.delta.notes[1:]]
        return Percentiles(params, self.df, notes, self.complete_df, self.covariance.adjusts_wald)

    @functools.cached_property
    def delta_with_shape(self) -> DeltaMethod:
        """`delta`, with an estimated shape of the link as one more parameter, in its own errors."""
        if self.fit.drift is None:
            return self.delta
        basis = self.fit.parameters.basis
        root = linalg.block_diag(basis @ square_root(self.fit.inverse), 1.0)
        root[:-1, -1] = basis @ self.fit.drift
        return replace(self.delta, params=np.append(self.delta.params, 0.0), root=root)

    def loadings(self, matrix: Array, is_unbounded: bool = False) -> Array:
        """A root of the covariance of combinations of the reported, or the unbounded, parameters.

        A combination that has no normal theory gets NaN.
        """
        fit = self.fit
        is_regular = (fit.sides(matrix) == 0) & ~matrix[:, fit.on_boundary].any(axis=1)
        matrix = matrix if is_unbounded else matrix * fit.parameters.slopes(fit.theta)
        return np.where(is_regular[:, None], self.delta.loadings(matrix), np.nan)

    def standard_errors(self, is_unbounded: bool = False) -> Array:
        """Those of the reported, or the unbounded, parameters."""
        identity = np.eye(self.fit.parameters.size)
        return np.linalg.norm(self.loadings(identity, is_unbounded), axis=1)

    @property
    def covariance_name(self) -> str:
        """What tables call the covariance."""
        name = self.covariance.name(self.errors)
        return f"{name}, expected information" if self.covariance.uses_expected(self.fit) else name

    @property
    def df(self) -> float:
        """The degrees of freedom of t and F tests; inf for normal and chi-square ones."""
        return self.complete_df if self.covariance.use_t else np.inf

    @property
    def complete_df(self) -> float:
        """Those that the covariance has, whether or not tests use them."""
        return self.covariance.df(self.errors, self.df_resid)

    def joint_test(self, name: str, chi_square: float, size: int, **more: Any) -> HypothesisTest:
        """The Wald test of so many restrictions."""
        is_survey = self.covariance.adjusts_wald
        return HypothesisTest.of_wald(name, chi_square, size, self.df, is_survey, **more)

    @property
    def lr_df(self) -> float:
        """The same for a likelihood-ratio test."""
        return self.df_resid if self.covariance.scale == "X2" else np.inf

    @property
    @remembered("nobs")
    def nobs(self) -> int:
        """The rows used, times their frequency weights; without any that are set aside."""
        return int(self.fit.problem.totals.nobs)

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of parameters."""
        return self.nobs - self.fit.parameters.size - self.fit.absorbed_rank

    @property
    def df_model(self) -> int:
        """The number of slopes."""
        intercepts = sum(bool(eq.design.constant.any()) for eq in self.dataset.spec.equations)
        return self.fit.parameters.coefficients - intercepts

    @property
    def parameter_count(self) -> int:
        """With an estimated shape of the link, and any absorbed effects."""
        absorbed = self._all_rows["effects"] if self.fit.absorbed else 0
        return self.fit.parameters.size + absorbed + (self.fit.shape is not None)

    @property
    @remembered("all_rows")
    def _all_rows(self) -> dict[str, Any]:
        """The ``effects`` and ``trials`` of criteria, which count what is set aside too."""
        sample = self.dataset.sample
        effects = rank(sample.by_cell.levels, np.ones(sample.by_cell.size, dtype=bool))
        return {"effects": effects, "trials": float(sample.totals.trials)}

    @property
    @remembered("totals")
    def totals(self) -> dict[str, float]:
        """The ``trials``, their ``weight``, and the binomial coefficients' ``log_combinations``."""
        totals = self.fit.problem.totals
        return {
            "trials": float(totals.trials),
            "weight": float(totals.successes[0] + totals.failures[0]),
            "log_combinations": float(totals.log_combinations),
        }

    @property
    def mean_weight(self) -> float:
        """The mean sampling weight of an individual."""
        return self.totals["weight"] / self.totals["trials"]

    @property
    @remembered("fingerprint")
    def fingerprint(self) -> tuple[int, ...]:
        """See `Dataset.fingerprint`."""
        return self.dataset.fingerprint()

    @property
    @remembered("loglike")
    def loglike(self) -> float:
        """Without any penalty or binomial coefficients, so the same for rows and for counts."""
        fit = self.fit
        return float(fit.problem(fit.theta, 0).value) if fit.estimator.is_penalised else fit.value

    @property
    @remembered("null_loglike")
    def null_loglike(self) -> float:
        """That of the model with only its intercepts or absorbed effects, offsets and scalars."""
        totals = self.dataset.sample.totals
        if not (totals.successes.all() and totals.failures.all()):
            return np.nan  # an outcome that never varies has no finite intercept
        widths = [int(eq.design.constant.any()) for eq in self.dataset.spec.equations]
        problem = self.fit.problem.at_limit(()).with_designs(
            [["const"] * width for width in widths],
            lambda rows: [np.ones((rows.size, width)) for width in widths],
        )
        null = unpenalised(problem).fit(problem)
        # Intercepts alone may not identify rho, but the maximum is still the maximum.
        return null.value if null.status in (Status.CONVERGED, Status.FLAT) else np.nan

    @property
    @remembered("saturated_loglike")
    def saturated_loglike(self) -> float:
        """That of a perfect binomial fit to each row."""
        return float(self.dataset.sample.sum(_saturated))

    def as_reported(self, loglike: float) -> float:
        """One of those three with its constant, as ``llf`` has it."""
        return loglike + self.totals["log_combinations"]

    def deviance(self, loglike: float) -> float:
        """Twice a log-likelihood's shortfall from the saturated one."""
        return float(np.maximum(2 * (self.saturated_loglike - loglike), 0.0))

    def criterion(self, name: str, further: int = 0) -> float:
        """The "AIC" or the "BIC"; NaN for a quasi-binomial fit."""
        self.require_likelihood(name)
        if self.covariance.scale is not None:
            return np.nan
        trials = (self._all_rows if self.fit.absorbed else self.totals)["trials"]
        charge = 2.0 if name == "AIC" else np.log(trials)
        return float(
            -2 * self.as_reported(self.loglike) + charge * (self.parameter_count + further)
        )

    def fit_facts(self) -> list[tuple[str, str]]:
        """What a summary says of how well the model fits."""
        llf = f"{self.as_reported(self.loglike):.3f}"
        if self.covariance.scale:
            deviance = self.deviance(self.loglike)
            facts = [("Dispersion", f"{self.scale:.4f}"), ("Deviance", f"{deviance:.2f}")]
        elif self.fit.problem.family.is_quasi:
            explained = 1 - self.deviance(self.loglike) / self.deviance(self.null_loglike)
            return [("Quasi-log-lik.", llf), ("Deviance R-squared", f"{explained:.4f}")]
        elif self.is_weighted:
            facts = [("Pseudo-log-lik.", llf)]
        else:
            criteria = [(name, f"{self.criterion(name):.2f}") for name in ("AIC", "BIC")]
            facts = [("Log-likelihood", llf), *criteria]
        mcfadden = round(1 - self.loglike / self.null_loglike, 4) + 0.0  # never minus zero
        return [*facts, ("McFadden R-squared", f"{mcfadden:.4f}")]

    def notes(self) -> list[str]:
        """What a summary adds below its table."""
        if not (found := self.boundary_rows)["count"]:
            return []
        more = ", ..." if found["count"] > len(found["labels"]) else ""
        named = f" ({', '.join(found['labels'])}{more})" if found["labels"] else ""
        return [
            f"The maximum is on the boundary: the fitted probability is exactly 0 or 1 in "
            f"{found['count']:,} row(s){named}. Standard errors, and so the intervals of effects, "
            "tend to be too wide there."
        ]

    @property
    def boundary_rows(self) -> dict[str, Any]:
        """Under a bounded link: the ``count`` of the rows at a bound, and the first ``labels``."""
        return self._boundary_rows if bounds_of(self.fit.problem) else {"count": 0}

    @property
    @remembered("boundary_rows")
    def _boundary_rows(self) -> dict[str, Any]:
        bounds, sample = bounds_of(self.fit.problem), self.fit.problem.sample
        assert bounds is not None
        find = functools.partial(bounds.on_a_bound, self.fit.theta)
        labels = self.dataset.index[sample.collect(find)][:8] if isinstance(sample, Sample) else []
        return {"count": int(sample.sum(lambda b: find(b).sum())), "labels": list(map(str, labels))}

    @property
    def is_weighted(self) -> bool:
        """See `Specification.is_weighted`."""
        return self.dataset.spec.is_weighted

    @property
    def trusts_likelihood(self) -> bool:
        """Whether likelihood-ratio tests say what the covariance does."""
        is_maximum = self.fit.drift is None and not self.fit.estimator.corrects_bias
        return is_maximum and not (self.covariance.is_sandwich or self.is_weighted)

    def require_likelihood(self, what: str) -> None:
        """Refuse `what` under sampling weights, a survey design or a quasi-likelihood."""
        if (family := self.fit.problem.family).is_quasi:
            raise ValueError(
                f"{family.no_likelihood} So there is no {what}. Use Wald or score tests."
            )
        if self.is_weighted:
            raise ValueError(
                "With sampling weights or a survey design there is no true likelihood, and so no "
                f"plain {what}. Use Wald tests, such as wald_test and wald_test_terms."
            )

    def design_effects(self, restriction: Restriction) -> Array:
        """The eigenvalues of a restriction's covariance over that which the likelihood assumes.

        A likelihood ratio is a sum of chi-squares with these weights (Rao and Scott, 1984).
        """
        fit, matrix = self.fit, restriction.matrix
        assumed = fit.parameters.basis @ fit.inverse @ fit.parameters.basis.T * self.scale
        is_plain = not (restriction.on_boundary or fit.estimator.is_penalised)
        if (given := restriction.given) is not None and np.isfinite(assumed).all():
            # Only what is left of the rows after their regression on what is given is tested.
            slopes = matrix @ assumed @ given.T @ np.linalg.pinv(given @ assumed @ given.T)
            matrix = matrix - slopes @ given
        loadings = self.loadings(matrix, is_unbounded=True)
        if not (is_plain and np.isfinite(loadings).all()):
            raise ValueError(
                "A likelihood ratio takes the rows as independent. It cannot be adjusted for "
                "clusters or a survey design under a penalty, on a boundary, or for an estimate "
                "that has no error. Use wald_test or score_test."
            )
        whitened = inverse_root(matrix @ assumed @ matrix.T, 1e-15).T @ loadings
        return np.linalg.eigvalsh(whitened @ whitened.T)


def _saturated(block: Sample) -> float:
    if not block.has_counts:
        return 0.0
    counts = (block.successes[0], block.failures[0])
    return weigh(block.weights, sum(special.xlogy(c, c / block.trials()) for c in counts)).sum()
