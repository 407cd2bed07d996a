"""What all models share: construction, the statsmodels interface, and `fit`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModel

from glmlinks.data.dataset import Dataset
from glmlinks.data.formula.text import caller_namespace
from glmlinks.data.messages import check_choice, check_keywords
from glmlinks.data.preparation import by_outcome
from glmlinks.data.sample import Sample, weigh
from glmlinks.data.sources import Formulas
from glmlinks.fitting import separation
from glmlinks.fitting.family import Family
from glmlinks.fitting.maxima import Landscape
from glmlinks.fitting.outliers import Fences
from glmlinks.fitting.problem import Coordinates, Kernel, Likelihood
from glmlinks.fitting.search import Controls, Estimate, edges
from glmlinks.inference.labels import by_label
from glmlinks.links import Link, resolve
from glmlinks.models import estimation, penalties
from glmlinks.models.description import Description
from glmlinks.models.results import Results
from glmlinks.models.settings import Settings
from glmlinks.models.standardized import Standardized
from glmlinks.numerics import Array
from glmlinks.numerics.cone import Cone
from glmlinks.numerics.parallel import serial_blas
from glmlinks.storage.codec import Storable

#: Keywords that statsmodels users type by habit, and that change nothing here.
_HABITS = (
    "disp",
    "method",
    "full_output",
    "skip_hessian",
    "warn_convergence",
    "gtol",
    "xtol",
    "ftol",
)


class Model(Description, Storable, GenericLikelihoodModel):
    """The base of all models.

    A subclass prepares its `Dataset`, chooses its `Family`, and passes both here with its own
    options. Its constructor must accept a dataset in place of `endog`.

    Attributes
    ----------
    dataset : Dataset
    family : Family
    options : dict
        The model's own options, such as its link.
    """

    results_class: ClassVar[type[Results]] = Results
    #: Whether quasi-complete separation leaves a limit that can be reported.
    _has_limit = True
    _has_dispersion = False
    #: Why there are no likelihood-based methods, for a model that has none.
    _no_likelihood = ""
    _failure_advice = "Try other start_params or a larger maxiter, or simplify the model."
    _default_cov_type = "nonrobust"
    _default_use_t = False
    _separation_advice = (
        "For finite estimates, use fit_regularized('cauchy'), or drop or merge those terms."
    )

    def __init__(self, dataset: Dataset, family: Family, **options: Any) -> None:
        # statsmodels' constructor would copy and decompose the data; the dataset replaces it.
        self.dataset, self.spec, self.family, self.options = dataset, dataset.spec, family, options
        self.param_names = self.spec.coefficient_names + [s.name for s in family.scalars]
        if len(set(self.param_names)) < len(self.param_names):
            raise ValueError(
                f"A term is named {self.param_names[-1]!r}, as a parameter is. Rename it."
            )
        # What depends on the data alone, and so serves clones with other options too.
        self._of_data: dict[str, Any] = {}
        designs = [equation.design for equation in self.spec.equations]
        self.k_extra, self.nparams = len(family.scalars), len(self.param_names)
        self.k_constant = sum(bool(design.constant.any()) for design in designs)
        self.df_model = self.nparams - self.k_extra - self.k_constant
        self.coordinates = Coordinates.of(designs, self.k_extra)
        names, outcomes = self.param_names, ", ".join(self.spec.outcome_names)
        self.data = SimpleNamespace(
            xnames=names, param_names=names, cov_names=names, ynames=outcomes
        )

    @classmethod
    def from_formula(
        cls,
        formula: str | Sequence[str],
        data: Any,
        subset: Any = None,
        *,
        eval_env: Any = None,
        **options: Any,
    ) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str or list of str
            In patsy's language, with R's ``.``, ``cbind``, backticks, ``^`` and ``poly``.
            Several outcomes are written ``"y1 + y2 ~ x"``, or one formula each.
        data : DataFrame
            From pandas, polars or Dask; or a dict of columns. It is never changed.
        subset : array_like or str, optional
            The rows to use: truth values, a column of them, or index labels.
        eval_env : int or mapping, optional
            Where the formula finds names that are not columns. By default, where it is called.
        **options
            Those of the class. Row-wise ones take a column name, an array or a Series.

        Returns
        -------
        Model
        """
        given = Formulas(formula, data, caller_namespace(eval_env, 1))
        return cls(given, subset=subset, **options)  # type: ignore[arg-type]

    def clone(self, dataset: Dataset | None = None, **options: Any) -> Self:
        """The same model with some of its own options changed, such as ``link="probit"``."""
        check_keywords(options, self.options)
        model = type(self)(dataset or self.dataset, **{**self.options, **options})
        if dataset is None:
            model._of_data = self._of_data
        return model

    def fit(
        self,
        start_params: ArrayLike | None = None,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        information: str = "observed",
        scale: str | float | None = None,
        maxiter: int = 200,
        tol: float = 1e-8,
        use_t: bool | None = None,
        **habits: Any,
    ) -> Any:
        """Fit by maximum likelihood, after an exact check for separation.

        Parameters
        ----------
        start_params : array_like, optional
        cov_type : str, optional
            "nonrobust"; "HC0" to "HC3"; "robust", which is HC0 times n / (n - 1); or "cluster".
            By default "nonrobust", or "robust" under sampling weights.
        cov_kwds : dict, optional
            For "cluster", ``{"groups": "state"}``. Rows that lack a label are dropped.
        information : {"observed", "expected"}
            "expected" gives R's standard errors.
        scale : "X2" or float, optional
            Quasi-binomial: multiply the covariance by Pearson's dispersion, or by this number.
        maxiter : int
        tol : float
            The search ends when a Newton step would gain under ``tol**2`` of the log-likelihood.
        use_t : bool, optional
            Whether to use t and F in place of normal and chi-square distributions.
        **habits
            statsmodels' ``disp``, ``method`` and ``full_output`` are accepted and ignored.

        Returns
        -------
        Results

        Raises
        ------
        SeparationError
            If the data are completely separated.

        Warns
        -----
        SeparationWarning
            If some coefficients are infinite.
        ConvergenceWarning
            If the search did not converge.
        """
        if isinstance(start_params, str):  # the covariance type, given first
            start_params, cov_type = None, start_params
        check_keywords(habits, [*_HABITS, *Settings.KEYWORDS, "start_params", "maxiter", "tol"])
        model, settings = Settings.resolve(self, cov_type, cov_kwds, information, scale, use_t)
        model._require_variation()
        return model._fitted(settings, model._controls(start_params, maxiter, tol), {})

    def fit_regularized(
        self,
        method: str = "firth",
        *,
        alpha: float | None = None,
        start_params: ArrayLike | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        maxiter: int = 200,
        tol: float = 1e-8,
        use_t: bool | None = None,
        disp: Any = None,
    ) -> Any:
        """Fit with a penalty or a bias adjustment, which gives finite estimates under separation.

        Parameters
        ----------
        method : {"firth", "jeffreys", "cauchy", "ridge"}
            Firth's mean bias reduction, or Jeffreys's penalty; the two agree for the logit, and
            serve `BinomialModel` only. "cauchy" is the weakly informative prior of Gelman and
            others (2008). "ridge" subtracts ``alpha / 2`` times the sum of squared slopes.
        alpha : float
            For "ridge" only. The slopes are those of standardised columns.
        start_params, cov_type, cov_kwds, maxiter, tol, use_t, disp
            As in `fit`.

        Returns
        -------
        Results
        """
        check_choice("method", method, penalties.METHODS)
        model, settings = Settings.resolve(self, cov_type, cov_kwds, "observed", None, use_t)
        controls = model._controls(start_params, maxiter, tol)
        return model._fitted(settings, controls, penalties.describe(model, method, alpha))

    @serial_blas
    def _fitted(self, settings: Settings, controls: Controls, penalty: dict[str, Any]) -> Results:
        return self.results_class.of(self, self._estimate(controls, penalty), settings)

    # The interface of statsmodels' likelihood models, in the parameters as they are reported.

    def loglike(self, params: ArrayLike) -> float:
        """The log-likelihood, with binomial coefficients."""
        value = self._likelihood()(self._theta(params), 0).value
        return float(value + self.dataset.sample.totals.log_combinations)

    def loglikeobs(self, params: ArrayLike) -> Array:
        """Each unit's weighted share of `loglike`."""
        likelihood, theta = self._likelihood(), self._theta(params)

        def shares(block: Sample) -> Array:
            units = likelihood.kernel.units(block, theta) + block.unit_log_combinations()
            return weigh(block.unit_weights, units)

        return likelihood.sample.collect(shares, units=True)

    def score(self, params: ArrayLike) -> Array:
        """The gradient of `loglike`."""
        theta = self._theta(params)
        return self._likelihood()(theta, 1).gradient @ np.linalg.inv(self._jacobian(theta))

    def score_obs(self, params: ArrayLike) -> Array:
        """Each unit's weighted share of `score`."""
        likelihood, theta = self._likelihood(), self._theta(params)
        scores = likelihood.sample.collect(
            lambda block: weigh(block.unit_weights, likelihood.kernel.scores(block, theta).T).T,
            True,
        )
        return scores @ np.linalg.inv(self._jacobian(theta))

    def hessian(self, params: ArrayLike) -> Array:
        """The Hessian of `loglike`."""
        theta = self._theta(params)
        _, gradient, hessian = self._likelihood()(theta, 2)
        for i, scalar in enumerate(self.family.scalars, self.coordinates.coefficients):
            hessian[i, i] -= gradient[i] * scalar.transform.log_slope_derivative(theta[i])
        inverse = np.linalg.inv(self._jacobian(theta))
        return inverse.T @ hessian @ inverse

    def information(self, params: ArrayLike) -> Array:
        """The expected information."""
        theta = self._theta(params)
        inverse = np.linalg.inv(self._jacobian(theta))
        return inverse.T @ self._likelihood().information(theta) @ inverse

    def predict(self, params: ArrayLike, exog: Any = None, **options: Any) -> Any:
        """`Results.predict` at any parameters."""
        at = Estimate.at(self._theta(params))
        record = {"covariance": {"matrix": at.hessian, "clusters": 0}}
        return self.results_class(self, at, Settings(), record).predict(exog, **options)

    @property
    def formula(self) -> str | None:
        """The formulas; None for a model built from arrays."""
        return self.spec.formula or None

    @property
    def exog(self) -> Any:
        """The design matrix; a list of them if the equations have different ones."""
        first, *others = designs = self.dataset.sample.designs
        return first if all(matrix is first for matrix in others) else list(designs)

    @property
    def endog(self) -> Array:
        """The share of successes in each row, with a column per outcome if there are several."""
        sample = self.dataset.sample
        with np.errstate(invalid="ignore"):
            shares = [won / sample.trials(j) for j, won in enumerate(sample.successes)]
        return shares[0] if len(shares) == 1 else np.column_stack(shares)

    @property
    def link(self) -> Link | dict[str, Link]:
        """The link; a dict by outcome if the outcomes have different ones."""
        links = self.family.links
        return (
            links[0]
            if len(set(links)) == 1
            else dict(zip(self.spec.outcome_names, links, strict=True))
        )

    @property
    def nobs(self) -> int:
        """The rows used, times their frequency weights."""
        return int(self.dataset.sample.totals.nobs)

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of parameters."""
        return self.nobs - self.nparams

    def __repr__(self) -> str:
        what = self.formula or f"{self.endog_names} on {len(self.spec.coefficient_names)} columns"
        return f"<{type(self).__name__}: {what}>"

    def _state(self) -> dict[str, Any]:
        return {"endog": self.dataset, **self.options}

    # What a subclass may change.

    def _estimate(self, controls: Controls, penalty: dict[str, Any] | None = None) -> Estimate:
        """Maximum likelihood, or its penalised form."""
        if penalty:
            return self._refined(functools.partial(penalties.estimate, penalty=penalty), controls)
        return self._refined(estimation.maximum_likelihood, controls)

    def _refined(self, estimate: Any, controls: Controls) -> Estimate:
        """Run ``estimate(model, controls)``; again and again, for a model that approximates."""
        return estimate(self, controls)

    def _as_fitted(self, estimate: Estimate) -> Self:
        """The model with the settings that its fit arrived at."""
        return self

    def _starts(self, start: Array) -> list[Array]:
        """Where to search from, given the pilots' suggestion."""
        return [start]

    def _accurate_at(self, thetas: Array | None) -> Self:
        """The model with an approximation that is good enough for a posterior around `thetas`."""
        return self

    def _likelihood(self, cones: Sequence[Cone | None] = ()) -> Likelihood:
        """The likelihood, or its limit along the cones."""
        sample = separation.limit_sample(self.dataset.sample, cones)
        return Likelihood(Kernel(self.family, self.coordinates), sample)

    # Shared plumbing.

    def _landscape(
        self, likelihood: Likelihood, penalty: dict[str, Any], free: Array | None = None
    ) -> Landscape:
        """The likelihood plus the penalty, if there is one, as the search for maxima sees it."""
        return Landscape(
            likelihood,
            functools.partial(penalties.objective, self, penalty=penalty),
            self.family.is_concave and penalty.get("method", "ridge") == "ridge",
            self._fences,
            np.eye(self.nparams) if free is None else free,
        )

    def _require_variation(self) -> None:
        totals = self.dataset.sample.totals
        for name, won, lost in zip(
            self.spec.outcome_names, totals.successes, totals.failures, strict=True
        ):
            if not (won and lost):
                raise separation.SeparationError(
                    f"{name} is a {'success' if won else 'failure'} in every row used, so the "
                    "likelihood has no maximum. Check the subset and the rows lost to missing "
                    f"values. {self._separation_advice}"
                )

    def _fences(self) -> Fences | None:
        if "fences" not in self._of_data:
            self._of_data["fences"] = Fences.of(self.dataset.sample)
        return self._of_data["fences"]

    @functools.cached_property
    def _standardized(self) -> Standardized:
        return Standardized.of(self)

    @functools.cached_property
    def _typical(self) -> Standardized:
        return Standardized.of(self, by_bulk=True)

    def _limit_dataset(self, cones: Sequence[Cone | None]) -> Dataset:
        """The dataset without the responses that the cones make certain."""
        return replace(self.dataset, rows=separation.limit_sample(self.dataset.sample, cones))

    @property
    def _equation_samples(self) -> list[Sample]:
        """Each outcome's equation on its own."""
        sample = self.dataset.sample
        if len(self.spec.equations) == 1 and "groups" not in self.spec.option_columns:
            return [sample]
        if "samples" not in self._of_data:
            equations = range(len(self.spec.outcomes))
            self._of_data["samples"] = [
                sample.map(functools.partial(Sample.equation, equation=j)) for j in equations
            ]
        return self._of_data["samples"]

    @property
    def _pilots(self) -> list[separation.Pilot]:
        """For each equation, whether it is separated, and a start. A scale's never is."""
        if "pilots" not in self._of_data:
            designs = [equation.design for equation in self.spec.equations]
            pilots = list(map(separation.examine, self._equation_samples, designs))
            self._of_data["pilots"] = pilots + [separation.Pilot(None)] * (
                len(designs) - len(pilots)
            )
        return self._of_data["pilots"]

    def _directions(self, cones: Sequence[Cone | None]) -> Array:
        """For each parameter: 0 if it is finite, inf or -inf, or NaN if its sign is open."""
        result = np.zeros(self.nparams)
        for slot, cone in zip(self.coordinates.slots, cones, strict=False):
            result[slot] = separation.directions(cone, slot.stop - slot.start)
        return result

    def _infinite_terms(self, cones: Sequence[Cone | None]) -> list[str]:
        return [
            f"{name} ({'sign not determined' if np.isnan(limit) else f'{limit:+}'})"
            for name, limit in zip(self.param_names, self._directions(cones), strict=True)
            if limit
        ]

    def _null_directions(self, cones: Sequence[Cone | None]) -> Array:
        """Columns that span the directions in which the cones leave the parameters open."""
        columns = [np.zeros((self.nparams, 0))]
        for slot, cone in zip(self.coordinates.slots, cones, strict=False):
            if cone is not None:
                columns.append(np.zeros((self.nparams, cone.null.shape[1])))
                columns[-1][slot] = cone.null
        return np.hstack(columns)

    def _controls(self, start_params: ArrayLike | None, maxiter: int, tol: float) -> Controls:
        if not tol > 0 or maxiter < 0:
            raise ValueError("tol must be positive, and maxiter must not be negative.")
        # A looser tolerance would let an unfinished search pass for converged.
        controls = Controls(float(np.clip(tol, 1e-12, 1e-4)), int(maxiter), explores=maxiter >= 30)
        if start_params is None:
            return controls
        start = self._theta(start_params)
        if not np.isfinite(start).all():
            raise ValueError("start_params must be finite, and inside each parameter's range.")
        return replace(controls, start=start, explores=False)

    def _theta(self, params: Any) -> Array:
        values = np.array(by_label("The parameters", params, self.param_names), dtype=float)
        if values.shape != (self.nparams,):
            raise ValueError(f"Expected {self.nparams} parameters: {', '.join(self.param_names)}.")
        first = self.coordinates.coefficients
        theta = self.coordinates.theta(np.concatenate([values[:first], np.zeros(self.k_extra)]))
        with np.errstate(all="ignore"):
            for i, scalar in enumerate(self.family.scalars, first):
                theta[i] = np.clip(scalar.transform.unbounded(values[i]), *scalar.edges)
        return theta

    @property
    def _edges(self) -> Array:
        """The least and the greatest value of each entry of theta."""
        return edges(self.family.scalars, self.nparams)

    def _params(self, theta: Array) -> Array:
        """The parameters as they are reported, for one theta or a row per draw."""
        params = theta @ self.coordinates.basis.T
        for i, scalar in enumerate(self.family.scalars, self.coordinates.coefficients):
            params[..., i] = scalar.reported(theta[..., i])
        return params

    def _jacobian(self, theta: Array) -> Array:
        """The derivative of `_params`."""
        jacobian = self.coordinates.basis.copy()
        for i, scalar in enumerate(self.family.scalars, self.coordinates.coefficients):
            jacobian[i, i] = scalar.transform.slope(theta[i])
        return jacobian


def links_of(dataset: Dataset, link: Any, default: str) -> tuple[Link, ...]:
    """Each outcome's link, from one for all or a dict keyed by outcome."""
    return tuple(map(resolve, by_outcome("link", link, dataset.spec.outcome_names, default)))
