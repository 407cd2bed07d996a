"""What all models share: how they are built from their arguments, and fitted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from glmlinks.data import new_data
from glmlinks.data.dataset import Dataset
from glmlinks.data.formula.text import caller_namespace
from glmlinks.data.layout import Layout
from glmlinks.data.messages import check_keywords
from glmlinks.data.preparation import COMMON_OPTIONS, by_outcome, prepare
from glmlinks.data.sources import Formulas
from glmlinks.fitting import estimators, separation
from glmlinks.fitting.absorbed.problem import problem_of
from glmlinks.fitting.family import Family
from glmlinks.fitting.fit import Estimator
from glmlinks.fitting.search import Controls
from glmlinks.inference import covariance
from glmlinks.inference.choice import choose
from glmlinks.inference.fitted import Inference
from glmlinks.links import Link, resolve
from glmlinks.models.likelihood import LikelihoodModel
from glmlinks.results import Results
from glmlinks.storage.codec import Storable

#: Keywords that statsmodels users type by habit, and that change nothing here.
_HABITS = "disp method full_output skip_hessian warn_convergence gtol xtol ftol"
_FIT_KEYWORDS = "start_params cov_type cov_kwds information scale maxiter tol use_t bias_correction"


class Model[ResultsType: Results](Storable, LikelihoodModel):
    """The base of all models.

    A subclass prepares its `Dataset`, chooses its `Family`, and passes both here with its own
    options. Its constructor must accept a dataset in place of `endog`.

    Attributes
    ----------
    dataset : Dataset
    family : Family
    problem : Problem
        The two together, with the parameters.
    options : dict
        The model's own options, such as its link.
    """

    title: str
    results_class: ClassVar[Any] = Results

    def __init__(self, dataset: Dataset, family: Family, **options: Any) -> None:
        super().__init__(problem_of(dataset, family))
        self.options = options

    @classmethod
    def from_formula(
        cls,
        formula: Any,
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
            The rows to use: a condition such as ``"age > 40"``, truth values, a column of them,
            or index labels.
        eval_env : int or mapping, optional
            Where the formula finds names that are not columns. By default, where it is called.
        **options
            Those of the class. Row-wise ones take a column name, an array or a Series.

        Returns
        -------
        Model
        """
        if isinstance(formula, _FormulaOf):
            return formula.model.clone(new_data.read(formula.model.spec, data))
        given = Formulas(formula, data, caller_namespace(eval_env, 1))
        return cls(given, subset=subset, **options)  # type: ignore[arg-type]

    def clone(self, dataset: Dataset | None = None, **options: Any) -> Self:
        """The same model with some of its own options changed.

        Parameters
        ----------
        dataset : Dataset, optional
            Other rows, which have been read already.
        **options
            Such as ``link="probit"``.
        """
        check_keywords(options, self.options)
        return type(self)(dataset or self.dataset, **{**self.options, **options})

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
        bias_correction: bool | None = None,
        **habits: Any,
    ) -> ResultsType:
        """Fit by maximum likelihood, after an exact check for separation.

        Parameters
        ----------
        start_params : array_like, optional
            Climb from here, and look for no other maximum.
        cov_type : str, optional
            "nonrobust"; "HC0" to "HC3"; "robust", which is HC0 times n / (n - 1); "cluster",
            which is Stata's "CR1" with many clusters and the jackknife "CR3" with few; or
            "bootstrap". By default "nonrobust", "robust" under sampling weights, and the design's
            own in a survey.
        cov_kwds : dict, optional
            For clusters, ``{"groups": "state"}``, or a list for several ways. Rows that lack a
            label are dropped. "bootstrap" takes ``groups``, ``reps``, ``seed`` and ``progress``.
        information : {"observed", "expected"}
            "expected" gives R's standard errors.
        scale : "X2" or float, optional
            Quasi-binomial: multiply the covariance by Pearson's dispersion, or by this number.
        maxiter : int
            The most Newton steps of a climb.
        tol : float
            The search ends when a Newton step would gain under ``tol**2`` of the log-likelihood.
        use_t : bool, optional
            Whether to use t and F in place of normal and chi-square distributions.
        bias_correction : bool, optional
            With absorbed effects, whether to correct the bias that estimating them causes in the
            coefficients and the average effects. That is the default; False gives fixest's.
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

        See Also
        --------
        fit_regularized : Finite estimates under separation.
        glmlinks.bayes.sample : The posterior.

        References
        ----------
        McCullagh and Nelder (1989), *Generalized Linear Models*, second edition, chapter 4.

        Examples
        --------
        >>> import glmlinks as gl
        >>> model = gl.logit("resp ~ age + smoke", gl.datasets.load("ohio"))
        >>> results = model.fit(cov_type="cluster", cov_kwds={"groups": "id"})
        >>> float(results.bse["smoke"].round(3))
        0.178
        """
        if isinstance(start_params, str):  # the covariance type, given first
            start_params, cov_type = None, start_params
        check_keywords(habits, f"{_HABITS} {_FIT_KEYWORDS}".split())
        if (method := str(habits.get("method")).lower()) in estimators.PENALISED:
            raise ValueError(f"fit has no penalty. Use fit_regularized({method!r}).")
        separation.require_variation(self.problem)
        controls = self._controls(start_params, maxiter, tol)
        estimator = estimators.unpenalised(self.problem, bias_correction)
        return self._fitted(estimator, controls, cov_type, cov_kwds, information, scale, use_t)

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
    ) -> ResultsType:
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

        See Also
        --------
        glmlinks.detect_separation

        References
        ----------
        Firth (1993), Bias reduction of maximum likelihood estimates, *Biometrika* 80.

        Examples
        --------
        >>> import glmlinks as gl
        >>> states = gl.datasets.load("murder_rates")
        >>> model = gl.logit("I(executions > 0) ~ time + southern", states)
        >>> ratios = model.fit_regularized("firth").odds_ratios()
        """
        self.dataset.require_no_absorbed("A penalty", "it would not reach the effects")
        if self.family.no_prior:
            raise ValueError(f"{self.family.no_prior} So there is no penalised fit.")
        estimator = estimators.penalised(method, alpha, self.family)
        controls = self._controls(start_params, maxiter, tol)
        return self._fitted(estimator, controls, cov_type, cov_kwds, "observed", None, use_t)

    def _fitted(
        self,
        estimator: Estimator,
        controls: Controls,
        cov_type: str | None,
        cov_kwds: Any,
        information: str,
        scale: Any,
        use_t: bool | None,
    ) -> ResultsType:
        chosen, dataset = choose(self.problem, cov_type, cov_kwds, information, scale, use_t)
        model = self if dataset is self.dataset else self.clone(dataset)
        return self.results_class.of(model, estimator.fit(model.problem, controls), chosen)

    def _controls(self, start_params: ArrayLike | None, maxiter: int, tol: float) -> Controls:
        if not tol > 0 or maxiter < 0:
            raise ValueError("tol must be positive, and maxiter must not be negative.")
        # A looser tolerance would let an unfinished search pass for converged.
        controls = Controls(float(np.clip(tol, 1e-12, 1e-4)), int(maxiter), explores=maxiter >= 30)
        if start_params is None:
            return controls
        start = self.problem.parameters.theta(start_params)
        if not np.isfinite(start).all():
            raise ValueError("start_params must be finite, and inside each parameter's range.")
        return replace(controls, start=start, explores=False)

    def predict(self, params: ArrayLike, exog: Any = None, **options: Any) -> Any:
        """`Results.predict` at any parameters.

        Parameters
        ----------
        params : array_like
        exog : DataFrame or ndarray, optional
            New data; or, as an array, rows of the design, such as ``model.exog``.
        **options
            As in `Results.predict`.
        """
        fit = estimators.unpenalised(self.problem).at(
            self.problem, self.problem.parameters.theta(params)
        )
        record = {"covariance": {"matrix": fit.hessian, "clusters": 0}}
        results = self.results_class(self, Inference(fit, covariance.Covariance(), record))
        first = exog[0] if isinstance(exog, list) and exog else exog
        is_design = isinstance(first, np.ndarray) and not first.dtype.names
        return results.predict(exog, **{"transform": not is_design, **options})

    def get_distribution(self, params: ArrayLike, exog: Any = None, scale: Any = None) -> Any:
        """The SciPy distribution of one trial in each row.

        Parameters
        ----------
        params, exog
            As in `predict`.
        scale
            Accepted for statsmodels' sake.
        """
        return stats.bernoulli(np.clip(np.asarray(self.predict(params, exog)), 0, 1))

    def __repr__(self) -> str:
        columns = f"{self.endog_names} on {len(self.spec.coefficient_names)} columns"
        return f"<{type(self).__name__}: {self.spec.formula or columns}>"

    def stored_state(self) -> dict[str, Any]:
        """See `Storable`."""
        return {"endog": self.dataset, **self.options}

    def _get_init_kwds(self) -> dict[str, Any]:
        """What statsmodels' Mediation passes when it builds the model again on changed rows."""
        if (
            self.spec.option_columns
            or len(self.spec.equations) > 1
            or self.dataset.sample.has_counts
        ):
            raise ValueError(
                "statsmodels builds a model again from endog and exog alone, which would lose its "
                "weights, offsets, trials, groups or further equations. Use plain binary rows."
            )
        return self.options | ({"formula": _FormulaOf(self)} if self.spec.formula else {})


class _FormulaOf:
    """Stands for a model's formula as it was learned, with its levels, knots and columns."""

    def __init__(self, model: Any) -> None:
        self.model = model


def model_of(given: Any) -> Model:
    """A model, or the model of some results."""
    model = getattr(given, "model", given)
    if not isinstance(model, Model):
        raise ValueError(f"Expected a glmlinks model or its results, not {type(given).__name__}.")
    return model


def dataset_of(arguments: Mapping[str, Any], layout: Layout, *own: str) -> Dataset:
    """The dataset for a constructor's `arguments`, among which `own` are row-wise too."""
    options = {name: arguments[name] for name in COMMON_OPTIONS} | arguments["unknown"]
    if isinstance(options.get("formula"), _FormulaOf):
        del options["formula"]
    rowwise = {name: arguments[name] for name in own}
    return prepare(arguments["endog"], arguments["exog"], layout, options, **rowwise)


def passed_on(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The `arguments` of a function that spells out the options of `Model.from_formula`, for it."""
    options = {name: value for name, value in arguments.items() if name not in ("cls", "__class__")}
    options["eval_env"] = caller_namespace(options["eval_env"], 2)
    return options.pop("unknown") | options


def links_of(
    dataset: Dataset, link: Any, default: str, may_be_bounded: bool = False
) -> tuple[Link, ...]:
    """Each outcome's link, from one for all or a dict keyed by outcome."""
    links = tuple(map(resolve, by_outcome("link", link, dataset.spec.outcome_names, default)))
    for own in links:
        if own.is_bounded and (dataset.spec.absorbed or not may_be_bounded):
            raise ValueError(
                f"The {own.name} link is no latent distribution on the whole line, which this "
                "model needs. It serves BinomialModel and FractionalModel without absorbed "
                "effects. For risk ratios and differences under another link, use contrast()."
            )
    return links
