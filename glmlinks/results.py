"""The results of a fit, in statsmodels' shape. Functions of the fit do the work."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults, WaldTestResults
from statsmodels.tools.sm_exceptions import ConvergenceWarning, SpecificationWarning

from glmlinks.data.messages import check_choice, check_fraction, suggestion, warn
from glmlinks.diagnostics import goodness, r_squared, validation
from glmlinks.diagnostics.performance import Performance
from glmlinks.effects import doses, fitted_values
from glmlinks.effects.absorbed import AbsorbedShifts
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.queries import Subject, ask
from glmlinks.effects.reports import Reports
from glmlinks.fitting.family import Reshaped
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.separation import SeparationWarning
from glmlinks.inference import classification, influence, limits, redesigned, tables, tests
from glmlinks.inference.choice import choose
from glmlinks.inference.classification import Scored
from glmlinks.inference.covariance import Covariance
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.fitted import Inference
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.legend import Patterns, View
from glmlinks.inference.panel_notes import short_panel_note
from glmlinks.inference.ratios import Ratios
from glmlinks.inference.summary import Summary
from glmlinks.inference.wild import WildTest
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import serial_blas
from glmlinks.storage import fits
from glmlinks.storage.files import Saved


class Results(Reports, Performance, Saved, LikelihoodModelResults, stored_as="results"):
    """The results of any model's ``fit`` or ``fit_regularized``.

    Values are pandas objects, unless the model was built from NumPy arrays. A hypothesis is text
    such as ``"age = 0, educ = income"``, a matrix R, or a pair (R, q).

    Attributes
    ----------
    model : Model
    inference : Inference
        The fit and its covariance, of which all the rest is a function.
    fit : Fit
    converged : bool
    cov_type : str
    df_model : int

    See Also
    --------
    glmlinks.compare, glmlinks.lrtest, glmlinks.compare_links

    Examples
    --------
    >>> import glmlinks as gl
    >>> results = gl.logit("participation ~ .", gl.datasets.load("swiss_labor")).fit()
    >>> round(results.llf, 2)
    -526.4
    >>> effects = results.get_margeff()
    """

    inference_class: ClassVar[type[Inference]] = Inference

    def __init__(self, model: Any, inference: Inference) -> None:
        # statsmodels' constructor would only store what the properties here derive.
        self.model, self.inference, self.fit = model, inference, inference.fit
        self.cov_type, self.converged = inference.covariance.cov_type, inference.fit.converged
        self.k_constant, self.df_model = model.k_constant, inference.df_model
        self.mle_retvals = {"converged": self.converged, "iterations": inference.fit.iterations}

    @classmethod
    @serial_blas
    def of(cls, model: Any, fit: Fit, covariance: Covariance) -> Self:
        """Results with their covariance computed, and a warning for whatever needs one."""
        if fit.converged and fit.value == -np.inf:
            raise ValueError(
                "No coefficients keep every probability in [0, 1]. Under this link, the offsets "
                "vary too widely or the model needs an intercept."
            )
        inference = cls.inference_class(fit, covariance.settled(fit))
        if covariance.scale == "X2":
            inference.record["scale"] = goodness.dispersion(inference)
        inference.errors  # noqa: B018  (so that a covariance that is undefined fails here)
        if not fit.converged:
            warn(tables.failure_note(fit), ConvergenceWarning)
        if fit.cones:
            warn(tables.separation_note(fit), SeparationWarning)
        for note in filter(
            None, [short_panel_note(inference), tables.overdispersion_note(inference)]
        ):
            warn(note, SpecificationWarning)
        tuning = fit.problem.family.tuning
        return cls(model.clone(**tuning) if tuning else model, inference)

    def initialize(self, model: Any, params: Any, **options: Any) -> None:
        """Not offered, since results do not change. For other parameters, use ``model.predict``."""
        raise ValueError("Results cannot be given other parameters. Use model.predict(params).")

    def __repr__(self) -> str:
        return f"<Results of {repr(self.model)[1:-1]}; see summary()>"

    # The estimates and their errors.

    @property
    def params(self) -> Any:
        """The estimates. Under separation, inf or -inf, or NaN if even the sign is open."""
        return self._named(self.fit.params)

    @property
    def bse(self) -> Any:
        """Their standard errors; NaN for an infinite or boundary estimate."""
        return self._named(self.inference.standard_errors())

    @property
    def tvalues(self) -> Any:
        """The estimates over their errors.

        Where `conf_int` profiles, or a scalar's null is the end of its range, the signed root of
        the likelihood ratio. Other scalars are tested at their null, on their unbounded scale.
        """
        return self._named(limits.statistics(self.inference)[0])

    @property
    def pvalues(self) -> Any:
        """The p-values of `tvalues`: two-sided, but for a null at the end of a range."""
        return self._named(limits.statistics(self.inference)[1])

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use t and F."""
        return bool(self.inference.covariance.use_t)

    @use_t.setter
    def use_t(self, value: bool) -> None:
        covariance = replace(self.inference.covariance, use_t=bool(value))
        self.inference = replace(self.inference, covariance=covariance)

    @property
    def scale(self) -> float:
        """The dispersion: 1, unless the fit is quasi-binomial or linear."""
        return self.inference.scale

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """The covariance of the estimates.

        Parameters
        ----------
        r_matrix : array_like, optional
            Give that of ``r_matrix @ params``.
        column : int, str or a list of them, optional
            Give that of these parameters.
        scale, cov_p, other : optional
            As in statsmodels.
        """
        if not (scale is None and cov_p is None and other is None):
            cov_p = self.normalized_cov_params * (scale or self.scale) if cov_p is None else cov_p
            return super().cov_params(r_matrix, column, cov_p=np.asarray(cov_p), other=other)
        names, identity = self.model.param_names, np.eye(self.model.nparams)
        if column is not None:
            chosen = np.atleast_1d(column).tolist()
            r_matrix = identity[[names.index(c) if isinstance(c, str) else c for c in chosen]]
        loadings = self.inference.loadings(
            identity if r_matrix is None else np.atleast_2d(r_matrix)
        )
        covariance = loadings @ loadings.T
        if r_matrix is None and self.model.spec.is_labelled:
            return pd.DataFrame(covariance, names, names)
        return covariance[0, 0] if np.isscalar(column) else covariance

    @property
    def normalized_cov_params(self) -> Any:
        """`cov_params` over `scale`."""
        return self.cov_params() / self.scale

    @serial_blas
    def conf_int(self, alpha: float = 0.05, method: str | None = None, params: Any = None) -> Any:
        """Confidence intervals.

        Parameters
        ----------
        alpha : float
            One minus their level.
        method : {"wald", "profile", "percentile"}, optional
            After a bootstrap, by default the percentiles of its replicates. Otherwise
            Wald's, and the profile's where normal theory fails: for an infinite or
            boundary estimate, under Firth's penalty or any under separation, and beside a second
            maximum. Wald intervals for rho, theta and sigma are made on an unbounded scale. A
            penalised fit profiles its penalised likelihood.
        params : str or list of str, optional
            Only these.

        Returns
        -------
        DataFrame or ndarray
            The lower and upper ends.
        """
        check_fraction("alpha", alpha)
        check_choice("method", method, limits.METHODS)
        names = self.model.param_names
        chosen = names if params is None else [params] if isinstance(params, str) else list(params)
        if unknown := [name for name in chosen if name not in names]:
            raise ValueError(f"{unknown[0]!r} is not a parameter. {suggestion(unknown[0], names)}")
        ends = limits.intervals(self.inference, alpha, method, list(map(names.index, chosen)))
        return pd.DataFrame(ends, chosen) if self.model.spec.is_labelled else ends

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **cov_kwds: Any
    ) -> Self:
        """The same estimates with other errors, without fitting again.

        Parameters
        ----------
        cov_type, use_t, **cov_kwds
            As in ``fit``.

        Returns
        -------
        Results

        Examples
        --------
        >>> import glmlinks as gl
        >>> plain = gl.logit("resp ~ age + smoke", gl.datasets.load("ohio")).fit()
        >>> clustered = plain.get_robustcov_results("cluster", groups="id")
        """
        problem, information = self.model.problem, self.inference.covariance.information
        cov_kwds = {**(cov_kwds.pop("cov_kwds", None) or {}), **cov_kwds}
        covariance, dataset = choose(problem, cov_type, cov_kwds, information, None, use_t)
        if dataset is not problem.dataset:
            raise ValueError(
                "Some rows of the fit have no cluster label, and leaving them out changes the "
                "estimates. Use model.fit(cov_type=..., cov_kwds=...)."
            )
        return self.of(self.model, self.fit, covariance)

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """For each absorbed factor, the effects of its levels; inf or -inf where set aside.

        In every factor but the first, the first finite level has zero.
        """
        if self.fit.absorbed is None:
            raise AttributeError("The model has no absorbed factors. Write them as 'y ~ x | id'.")
        return self.fit.absorbed.by_factor(self.model.spec.absorbed)

    # The likelihood.

    @property
    def nobs(self) -> int:
        """The rows used, times their frequency weights."""
        return self.inference.nobs

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of parameters."""
        return self.inference.df_resid

    @property
    def llf(self) -> float:
        """The log-likelihood, with binomial coefficients and without any penalty."""
        return self.inference.as_reported(self.inference.loglike)

    @property
    def llnull(self) -> float:
        """That of the model with only its intercepts, offsets, and rho, theta or sigma."""
        return self.inference.as_reported(self.inference.null_loglike)

    @property
    def llr(self) -> float:
        """The likelihood-ratio statistic against the model of `llnull`."""
        return tests.overall(self.inference).statistic

    @property
    def llr_pvalue(self) -> float:
        """The p-value of `llr`."""
        return tests.overall(self.inference).pvalue

    @property
    def aic(self) -> float:
        """Akaike's criterion; NaN for a quasi-binomial fit."""
        return self.info_criteria("aic")

    @property
    def bic(self) -> float:
        """Schwarz's criterion, whose n is the total of trials; NaN for a quasi-binomial fit."""
        return self.info_criteria("bic")

    def info_criteria(self, crit: str, dk_params: int = 0) -> float:
        """An information criterion.

        Parameters
        ----------
        crit : {"aic", "bic"}
        dk_params : int
            Further parameters to count.
        """
        check_choice("crit", str(crit).lower(), ["aic", "bic"])
        return self.inference.criterion(crit.upper(), dk_params)

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from that of a perfect binomial fit to each row."""
        return self.inference.deviance(self.inference.loglike)

    @property
    def null_deviance(self) -> float:
        """The `deviance` of the model of `llnull`."""
        return self.inference.deviance(self.inference.null_loglike)

    # Tables.

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        *,
        keep: Patterns = None,
        drop: Patterns = None,
        digits: int | None = None,
    ) -> Summary:
        """The estimates, with what is needed to read them.

        Parameters
        ----------
        yname, xname, title : optional
            Other names for the outcome, the parameters and the table.
        alpha : float
            One minus the level of the intervals.
        keep, drop, digits : optional
            As in `glmlinks.table`.

        Returns
        -------
        Summary
            Print it, or call ``as_html()``, ``as_latex()`` or ``as_csv()``.
        """
        view = View(keep, drop, digits)
        return tables.summary(self.inference, title or self.model.title, yname, xname, alpha, view)

    def summary2(
        self, title: str | None = None, alpha: float = 0.05, float_format: str = "%.4f"
    ) -> tables.Summary2:
        """The summary as statsmodels' second kind, whose ``tables`` are DataFrames.

        Parameters
        ----------
        title, alpha
            As in `summary`.
        float_format : str
            For the table of coefficients.
        """
        return tables.Summary2(self.inference, title or self.model.title, alpha, float_format)

    def coefficients(self) -> Estimates:
        """The parameters as a table of estimates, which can be plotted and compared."""
        return tables.of_parameters(self.inference)

    @serial_blas
    def _ratios(self, kind: str, alpha: float, per: Any, method: str | None) -> Estimates:
        check_choice("method", method, limits.METHODS)
        ratios = Ratios.of(self.fit.problem, kind, per, self._subject.facts())
        return ratios.of_fit(self.inference, alpha, method)

    @serial_blas
    def effective_dose(
        self,
        variable: str,
        p: float | Sequence[float] = 0.5,
        atexog: Mapping[str, Any] | None = None,
        *,
        by: Any = None,
        which: Any = "mean",
    ) -> Estimates:
        """The value of a variable at which the probability is `p`, with Fieller's limits.

        Parameters
        ----------
        variable : str
            A column, whatever transform of it the formula has.
        p : float or list of float
        atexog, by, which
            As in `get_prediction`. Other variables are at their means.

        Returns
        -------
        Estimates

        Examples
        --------
        >>> import glmlinks as gl
        >>> moths = gl.datasets.load("budworm")
        >>> results = gl.logit("cbind(dead, n - dead) ~ sex + np.log(dose)", moths).fit()
        >>> doses = results.effective_dose("dose", [0.5, 0.9], {"sex": ["F", "M"]})
        """
        for share in (shares := np.atleast_1d(p).tolist()):
            check_fraction("p", share)
        delta = self.inference.delta_with_shape
        subject = replace(self._subject, region=lambda: None, replicates=None)
        return doses.table(ask(subject, which, None, "mean", by, atexog), variable, shares, delta)

    # Tests.

    def t_test(
        self, r_matrix: Any, use_t: bool | None = None, *, cov_p: Any = None
    ) -> ContrastResults:
        """Test each row of a hypothesis on its own, as statsmodels does.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
        use_t : bool, optional
            Whether to use t in place of the normal; by default as the fit does.
        cov_p : array_like, optional
            Another covariance of the parameters than the fit's.
        """
        return tests.each_row(self.inference, r_matrix, cov_p, use_t)

    def wald_test(
        self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True, *, cov_p: Any = None
    ) -> ContrastResults:
        """Test all rows of a hypothesis together, as statsmodels does.

        Parameters
        ----------
        r_matrix, cov_p
            As in `t_test`.
        use_f : bool, optional
            Whether to use F in place of the chi-square; by default as the fit does.
        scalar : bool
            Accepted for statsmodels' sake.
        """
        return tests.all_rows(self.inference, r_matrix, cov_p, use_f)

    def f_test(self, r_matrix: Any, cov_p: Any = None) -> ContrastResults:
        """`wald_test` with the F distribution.

        Parameters
        ----------
        r_matrix, cov_p
            As in `t_test`.
        """
        return self.wald_test(r_matrix, use_f=True, cov_p=cov_p)

    def lr_test(self, r_matrix: Any = None) -> HypothesisTest:
        """The likelihood-ratio test of a hypothesis; penalised, if the fit is.

        Under clusters or a survey design, it has Rao and Scott's second-order adjustment.

        Parameters
        ----------
        r_matrix : optional
            By default the model's own: no dependence, no overdispersion or a constant scale;
            or, where it has none, that all slopes are zero.

        Returns
        -------
        HypothesisTest
        """
        return tests.likelihood_ratio(self.inference, tests.read_or_own(self.inference, r_matrix))

    def score_test(
        self,
        exog_extra: Any = None,
        *,
        r_matrix: Any = None,
        outcome: str | None = None,
        observed: bool | None = None,
    ) -> HypothesisTest:
        """The score test of further columns, or of a hypothesis, with the fit's kind of covariance.

        Parameters
        ----------
        exog_extra : array_like, str or list of str, optional
            Numeric columns to add, or their names in the data.
        r_matrix : optional
            A hypothesis to test instead.
        outcome : str, optional
            The equation that gets the columns; by default every outcome's.
        observed : bool, optional
            Whether to use the observed or the expected information; by default as the fit did.

        Returns
        -------
        HypothesisTest
        """
        if (exog_extra is None) == (r_matrix is None):
            raise ValueError(
                "Give either exog_extra, the columns to add, or r_matrix, a hypothesis."
            )
        if r_matrix is None:
            return redesigned.added_columns(self.inference, exog_extra, outcome, observed)
        return tests.score(self.inference, tests.read(self.fit.parameters, r_matrix), observed)

    def wild_test(self, r_matrix: Any, reps: int = 9999, seed: Any = None) -> WildTest:
        """The wild cluster score bootstrap of a hypothesis, for a fit that is clustered one way.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
        reps : int
            The replicates. None is refitted, so many are cheap.
        seed : int or numpy Generator, optional

        Returns
        -------
        WildTest
            With ``pvalue``; and ``conf_int()``, which inverts the test.

        References
        ----------
        Kline and Santos (2012), A score based approach to wild bootstrap inference, *Journal of
        Econometric Methods* 1.

        Examples
        --------
        >>> import glmlinks as gl
        >>> model = gl.logit("union ~ married + lwage", gl.datasets.load("wagepan"))
        >>> results = model.fit(cov_type="cluster", cov_kwds={"groups": "year"})
        >>> test = results.wild_test("married = 0", seed=1)
        """
        return WildTest(self.inference, r_matrix, reps, seed)

    def link_test(self) -> HypothesisTest:
        """Pregibon's test: refit on the index and its square, and test the square.

        Returns
        -------
        HypothesisTest
            Its ``table`` has the refitted coefficients.
        """
        return redesigned.pregibon(self.inference)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        combine_terms: Sequence[str] = (),
        scalar: bool = True,
        *,
        marginality: bool = True,
    ) -> WaldTestResults:
        """Test each term of each equation, given all others but the interactions that hold it.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have one coefficient.
        combine_terms : list of str
            For each text, also test together all terms whose names contain it.
        scalar : bool
            Accepted for statsmodels' sake.
        marginality : bool
            True gives Type II tests, which no choice of origin or base level changes; an equation
            with interactions then has no test of its intercept. False tests each term given all
            others, as statsmodels does.

        Returns
        -------
        statsmodels.stats.contrast.WaldTestResults
            See its ``table``.
        """
        return tests.by_term(self.inference, tests.wald, skip_single, combine_terms, marginality)

    def lr_test_terms(
        self,
        skip_single: bool = False,
        combine_terms: Sequence[str] = (),
        *,
        marginality: bool = True,
    ) -> WaldTestResults:
        """`wald_test_terms` with likelihood-ratio tests.

        Parameters
        ----------
        skip_single, combine_terms, marginality
            As in `wald_test_terms`.
        """
        test = tests.likelihood_ratio
        return tests.by_term(self.inference, test, skip_single, combine_terms, marginality)

    def score_test_terms(
        self,
        skip_single: bool = False,
        combine_terms: Sequence[str] = (),
        *,
        marginality: bool = True,
    ) -> WaldTestResults:
        """`wald_test_terms` with score tests.

        Parameters
        ----------
        skip_single, combine_terms, marginality
            As in `wald_test_terms`.
        """
        return tests.by_term(self.inference, tests.score, skip_single, combine_terms, marginality)

    def t_test_pairwise(self, *arguments: Any, **options: Any) -> None:
        """Not offered: `contrast` compares two levels, and `t_test` their coefficients."""
        raise ValueError("To compare two levels, use contrast({'g': 'b'}, {'g': 'a'}) or t_test.")

    # Residuals and goodness of fit. With several outcomes, residuals have a column for each.

    @property
    def fittedvalues(self) -> Any:
        """The fitted probabilities."""
        return self.predict()

    @property
    def resid_response(self) -> Any:
        """The observed share of successes less its probability."""
        return self._residuals(Scored.response_residuals)

    @property
    def resid_pearson(self) -> Any:
        """`resid_response` over its standard deviation."""
        return self._residuals(Scored.pearson_residuals)

    @property
    def resid_dev(self) -> Any:
        """The signed root of each row's deviance."""
        return self._residuals(Scored.deviance_residuals)

    resid_deviance = resid_dev

    @property
    def resid_generalized(self) -> Any:
        """The derivative of each row's log-likelihood in its index, for a model of one index."""
        return self._residuals(lambda _: self.fit.problem.index_derivatives(self.fit.theta)[0])

    @property
    @np.errstate(all="ignore")
    def resid_working(self) -> Any:
        """`resid_response` over the link's density, for a model of one index."""
        scores, _, information = self.fit.problem.index_derivatives(self.fit.theta)
        return self._residuals(lambda _: scores / information)

    def resid_quantile(self, seed: Any = None) -> Any:
        """Randomised quantile residuals, which are standard normal if the model is right.

        Parameters
        ----------
        seed : int or numpy Generator, optional
        """
        rng = np.random.default_rng(seed)
        return self._residuals(functools.partial(goodness.quantile_residuals, self.fit, rng))

    @property
    def pearson_chi2(self) -> float:
        """The weighted sum of the squares of `resid_pearson`, over all outcomes."""
        return sum(own.pearson_statistic() for own in goodness.scores(self.inference))

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo-R-squared."""
        return self.pseudo_rsquared("mcfadden")

    def pseudo_rsquared(self, kind: str = "mcfadden") -> Any:
        """A pseudo-R-squared. It is the same for rows, counts and frequency weights.

        Parameters
        ----------
        kind : {"mcfadden", "cox_snell", "nagelkerke", "mckelvey_zavoina", "tjur", "efron"}
            Also statsmodels' "mcf" and "cs".

        Returns
        -------
        float or Series
            With several outcomes, the last three kinds have a value for each. One that is
            undefined is NaN, with a warning that says why.
        """
        return r_squared.one(self.inference, kind)

    def fit_statistics(self) -> pd.Series:
        """The likelihood, the information criteria, the deviance and the six pseudo-R-squared.

        What is undefined is NaN, and the printed Series says why.
        """
        names = ["nobs", "df_model", "llf", "llnull", "aic", "bic", "deviance"]
        undefined = (
            ("aic", "bic") if self.inference.is_weighted or self.model.family.is_quasi else ()
        )
        values = {name: np.nan if name in undefined else getattr(self, name) for name in names}
        return r_squared.after(values, self.inference)

    def validate(
        self,
        reps: int = 200,
        seed: Any = None,
        *,
        outcome: str | None = None,
        progress: bool = True,
    ) -> validation.Validation:
        """The AUC, Brier score and calibration that new data would give, by the bootstrap.

        Each sample repeats the whole fit, with its penalty and the knots of its splines. Clusters
        and groups are drawn whole.

        Parameters
        ----------
        reps : int
        seed : int or numpy Generator, optional
        outcome : str, optional
            The one to judge, if the model has several.
        progress : bool
            Whether a long run shows a progress bar.

        Returns
        -------
        Validation

        References
        ----------
        Harrell, Lee and Mark (1996), Multivariable prognostic models, *Statistics in Medicine* 15.

        Examples
        --------
        >>> import glmlinks as gl
        >>> results = gl.logit("type ~ rcs(glu, 4) + bmi + age", gl.datasets.load("pima")).fit()
        >>> shrinkage = results.validate(reps=50, seed=1).slope
        """
        return validation.validate(self.inference, outcome, reps, seed, progress)

    def hosmer_lemeshow(
        self, groups: int = 10, data: Any = None, *, outcome: str | None = None
    ) -> HypothesisTest:
        """Test calibration. Clusters and overdispersion are allowed for by a design effect.

        Parameters
        ----------
        groups : int
            Of similar probability. Ties stay in one group.
        data, outcome
            As in `pred_table`.
        """
        goodness.require_fitted_risks(self.inference)
        self.inference.require_likelihood("Hosmer-Lemeshow test")
        scored = goodness.score_of(self.inference, outcome, data)
        return classification.hosmer_lemeshow(scored, groups, data is not None)

    def pearson_test(self) -> HypothesisTest:
        """Pearson's chi-square test of fit, for rows of counts."""
        return goodness.count_test(self.inference, "Pearson", Scored.pearson_residuals)

    def deviance_test(self) -> HypothesisTest:
        """The deviance test of fit, for rows of counts."""
        return goodness.count_test(self.inference, "Deviance", Scored.deviance_residuals)

    def overdispersion(self) -> goodness.Overdispersion:
        """Pearson's estimate of the dispersion, ``.dispersion``, and the test that it is 1."""
        return goodness.overdispersion(self.inference)

    def get_influence(self) -> influence.Influence:
        """Leverage, Cook's distance and the change in each parameter, for each unit."""
        return influence.Influence(self.inference)

    def get_hat_matrix_diag(self) -> Array:
        """Each unit's leverage, from the expected information."""
        return self.get_influence().hat_matrix_diag

    def simulate(self, seed: Any = None) -> Any:
        """Draw new outcomes from the fitted model, at the predictors of the fit.

        Parameters
        ----------
        seed : int or numpy Generator, optional

        Returns
        -------
        Series, DataFrame or ndarray
            1 for a success and 0 for a failure, or counts of successes. A row with a frequency
            weight appears that many times. What would not be observed is NaN.
        """
        rng = np.random.default_rng(seed)
        drawn, index = fitted_values.simulated(self.fit, [self.fit.unbounded], rng)
        return self._by_outcome({name: values[0] for name, values in drawn.items()}, index)

    def plot_binned_residuals(
        self,
        groups: int | None = None,
        data: Any = None,
        *,
        outcome: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Plot mean residuals in groups of similar probability, and return the figure.

        Parameters
        ----------
        groups, data, outcome, ax
            As in `plot_calibration`. By default there are about as many groups as rows in each.
        """
        goodness.require_fitted_risks(self.inference)
        return goodness.score_of(self.inference, outcome, data).plot_residuals(groups, ax)

    def plot_diagnostics(self, data: Any = None, *, outcome: str | None = None) -> Any:
        """Plot the ROC curve, accuracy, calibration and binned residuals; return the figure.

        Parameters
        ----------
        data, outcome
            As in `pred_table`. By default each outcome gets a row of panels.
        """
        goodness.require_fitted_risks(self.inference)
        if outcome is None:
            return goodness.plot_all(goodness.scores(self.inference, data))
        return goodness.plot_all([goodness.score_of(self.inference, outcome, data)])

    # What `Reports`, `Saved` and statsmodels' own tools ask for.

    @property
    def _subject(self) -> Subject:
        inference = self.inference
        region = functools.partial(limits.region, inference)
        delta, replicates = inference.delta_with_shape, inference.percentiles
        return Subject(
            inference.dataset,
            self._predictor,
            lambda which: delta,
            lambda: operator.add(*tables.facts(inference)),
            region,
            replicates,
        )

    def _predictor(self, which: Any, given: Any) -> Predictor:
        predictor, shape = fitted_values.predictor_of(self.fit, which, given), self.fit.shape
        if predictor.absorbed:
            return replace(predictor, absorbed=AbsorbedShifts.of(self.inference))
        if shape is None or shape.links is None:
            return predictor
        low, high = (self.model.clone(link=link).family for link in shape.links)
        return replace(predictor, family=Reshaped(predictor.family, low, high, shape.rate))

    @property
    def _results(self) -> Self:
        """Statsmodels wraps its results, and its tools reach for the unwrapped ones."""
        return self

    @property
    def fingerprint(self) -> tuple[int, ...]:
        """A key of the rows and responses, which is equal for fits that can be compared."""
        return self.inference.fingerprint

    def stored_state(self) -> dict[str, Any]:
        """See `Storable`."""
        return {"model": self.model, **fits.stored(self.inference)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """See `Storable`."""
        model = state["model"]
        return cls(model, fits.restored(cls.inference_class, model.problem, state))

    def _record_all(self) -> None:
        self.inference.parameter_count  # noqa: B018
        self.summary(), self.null_deviance, self.fingerprint, limits.region(self.inference)

    def _named(self, values: Array) -> Any:
        return pd.Series(values, self.model.param_names) if self.model.spec.is_labelled else values

    def _residuals(self, function: Callable[[Scored], Array]) -> Any:
        columns = {own.name: function(own) for own in goodness.scores(self.inference)}
        return self._by_outcome(columns, self.inference.dataset.index)

    def _by_outcome(self, columns: dict[str, Array], index: pd.Index) -> Any:
        frame = pd.DataFrame(columns, index)
        result = frame.iloc[:, 0] if len(columns) == 1 else frame
        return result if self.model.spec.is_labelled else result.to_numpy()
