"""Intervals and tests: Wald, likelihood ratio and score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from glmlinks.data.messages import check_choice, check_fraction, suggestion, warn
from glmlinks.data.sample import Sample
from glmlinks.data.sources import read_matrix
from glmlinks.fitting.search import Controls
from glmlinks.fitting.separation import SeparationWarning
from glmlinks.inference.hypotheses import HypothesisTest, Restriction, wald_statistic
from glmlinks.inference.uncertainty import critical_value
from glmlinks.models.results.limits import Limits
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import serial_blas


class Testing(Limits):
    """Tests of linear hypotheses.

    A hypothesis is text such as ``"age = 0, educ = income"``, a matrix R, or a pair (R, q).
    """

    @serial_blas
    def conf_int(self, alpha: float = 0.05, method: str | None = None, params: Any = None) -> Any:
        """Confidence intervals.

        Parameters
        ----------
        alpha : float
            One minus their level.
        method : {"wald", "profile"}, optional
            By default Wald's, and the profile's where normal theory fails: for an infinite or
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
        check_choice("method", method, ["wald", "profile", None])
        names = self.model.param_names
        chosen = names if params is None else [params] if isinstance(params, str) else list(params)
        for name in chosen:
            if name not in names:
                raise ValueError(f"{name!r} is not a parameter. {suggestion(name, names)}")
        positions, critical = (
            [names.index(name) for name in chosen],
            critical_value(alpha, self._df),
        )
        if method == "profile":
            self._warn_if_clustered()
            ends = np.array([self._profile(i, critical) for i in positions])
        elif method == "wald":
            ends = self._wald_limits(alpha)[positions]
        else:
            ends = self._default_limits(alpha, positions)
        for row, i in zip(ends, positions, strict=True):
            if (number := i - self.model.coordinates.coefficients) >= 0:
                row[:] = self.model.family.scalars[number].reported(row)
        return pd.DataFrame(ends, chosen) if self.model.spec.is_labelled else ends

    def t_test(self, r_matrix: Any, use_t: bool | None = None) -> ContrastResults:
        """Test each row of a hypothesis on its own, as statsmodels does."""
        matrix, values = self._constraints(r_matrix)
        sides = self._sides(matrix)
        with np.errstate(all="ignore"):
            effect = np.where(sides == 0, self._combine(matrix), sides * np.inf)
            error = np.linalg.norm(self._loadings(matrix), axis=1)
            statistic = (effect - values) / error
        df = self._df if self.use_t else self.df_resid
        if self.use_t if use_t is None else use_t:
            return ContrastResults(effect=effect, t=statistic, sd=error, df_denom=df)
        return ContrastResults(
            effect=effect, statistic=statistic, sd=error, df_denom=df, distribution="norm"
        )

    def wald_test(
        self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True
    ) -> ContrastResults:
        """Test all rows of a hypothesis together, as statsmodels does."""
        matrix, values = self._independent(*self._constraints(r_matrix))
        statistic, df = (
            wald_statistic(
                self._combine(matrix) - values,
                self._loadings(matrix),
                matrix @ self.model.coordinates.basis,
            ),
            len(matrix),
        )
        if self._sides(matrix).any():
            warn("An infinite coefficient has no Wald test. Use lr_test.", SeparationWarning)
        elif np.isnan(statistic):
            warn(
                "The covariance of the tested combinations is singular or undefined.",
                RuntimeWarning,
            )
        if self.use_t if use_f is None else use_f:
            return ContrastResults(
                F=statistic / df, df_denom=self._df if self.use_t else self.df_resid, df_num=df
            )
        return ContrastResults(
            chi2=statistic, df_denom=df, statistic=statistic, distribution="chi2", distargs=(df,)
        )

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """`wald_test` with the F distribution."""
        return self.wald_test(r_matrix, use_f=True)

    def lr_test(self, r_matrix: Any = None) -> HypothesisTest:
        """The likelihood-ratio test of a hypothesis; penalised, if the fit is.

        Parameters
        ----------
        r_matrix : optional
            By default the model's own: no dependence, no overdispersion or a constant scale;
            or, where it has none, that all slopes are zero.

        Returns
        -------
        HypothesisTest
        """
        self._warn_if_clustered()
        if r_matrix is None:
            return self._lr(self.model._own_hypothesis() or self._no_slopes())
        return self._lr(self._restriction(r_matrix))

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
        if self._penalty:
            raise ValueError("A penalised fit has no score test. Use wald_test or lr_test.")
        if r_matrix is not None:
            return self._score(self._restriction(r_matrix), observed)
        extra, spec = self._extra_columns(exog_extra), self.model.spec
        gets = [eq.outcome is not None for eq in spec.equations]
        if outcome is not None:
            gets = [i == spec.outcome_number(outcome) for i in range(len(gets))]
        added = [f"added {j}" for j in range(extra.shape[1])]
        larger = self._refit(
            [eq.design.names + added * get for eq, get in zip(spec.equations, gets, strict=True)],
            lambda rows: [
                np.hstack([m, extra]) if get else m
                for m, get in zip(rows.designs, gets, strict=True)
            ],
        )
        is_added = [name.rpartition("~")[2] in added for name in larger.model.param_names]
        if not any(is_added):
            raise ValueError(
                "exog_extra adds nothing: its columns are combinations of the model's."
            )
        matrix = np.eye(len(is_added))[is_added]
        return larger._score(
            Restriction("the added columns", matrix, np.zeros(len(matrix))), observed
        )

    def link_test(self) -> HypothesisTest:
        """Pregibon's test: refit on the index and its square, and test the square.

        Returns
        -------
        HypothesisTest
            Its ``table`` has the refitted coefficients.
        """
        params, slots = self._uncertainty.params, self.model.coordinates.slots
        equations = self.model.spec.equations

        def powers(rows: Sample) -> list[Array]:
            return [
                matrix
                if eq.outcome is None
                else np.vander(matrix @ params[slot], 3, increasing=True)
                for eq, matrix, slot in zip(equations, rows.designs, slots, strict=True)
            ]

        names = [
            eq.design.names if eq.outcome is None else ["const", "hat", "hatsq"] for eq in equations
        ]
        refit = self._refit(names, powers)
        is_square = [name.endswith("hatsq") for name in refit.model.param_names]
        if not any(is_square):
            raise ValueError("The index takes at most two values, so any link fits equally well.")
        matrix = np.eye(len(is_square))[is_square]
        test = refit._wald(Restriction("", matrix, np.zeros(len(matrix))))
        table = pd.DataFrame(
            {"coef": np.asarray(refit.params), "std err": np.asarray(refit.bse)},
            refit.model.param_names,
        )
        notes = ["A small p-value points to a wrong link or to missing terms."]
        return replace(test, name="Pregibon's link test", table=table, notes=notes)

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
        return self._by_term(self._wald, skip_single, combine_terms, marginality)

    def lr_test_terms(
        self,
        skip_single: bool = False,
        combine_terms: Sequence[str] = (),
        *,
        marginality: bool = True,
    ) -> WaldTestResults:
        """`wald_test_terms` with likelihood-ratio tests."""
        self._warn_if_clustered()
        return self._by_term(self._lr, skip_single, combine_terms, marginality)

    def score_test_terms(
        self,
        skip_single: bool = False,
        combine_terms: Sequence[str] = (),
        *,
        marginality: bool = True,
    ) -> WaldTestResults:
        """`wald_test_terms` with score tests."""
        return self._by_term(self._score, skip_single, combine_terms, marginality)

    def t_test_pairwise(self, *arguments: Any, **options: Any) -> None:
        """Not offered: `contrast` compares two levels, and `t_test` their coefficients."""
        raise ValueError("To compare two levels, use contrast({'g': 'b'}, {'g': 'a'}) or t_test.")

    @property
    def llr(self) -> float:
        """The likelihood-ratio statistic against the model of `llnull`."""
        return self._overall_lr().statistic

    @property
    def llr_pvalue(self) -> float:
        """The p-value of `llr`."""
        return self._overall_lr().pvalue

    def _by_term(
        self,
        test: Callable[[Restriction], HypothesisTest],
        skip_single: bool,
        combine: Sequence[str],
        marginality: bool,
    ) -> WaldTestResults:
        spec, identity = self.model.spec, np.eye(self.model.nparams)
        terms = {
            spec.qualified(equation, term): identity[slot.start + positions]
            for equation, slot in zip(spec.equations, self.model.coordinates.slots, strict=True)
            for term, positions in equation.design.terms.items()
        }
        containing: dict[str, set[str]] = {name: set() for name in terms}
        untested = {name for name, rows in terms.items() if skip_single and len(rows) == 1}
        for equation in spec.equations if marginality else ():
            factors: dict[str, set[str]] = {}
            for part in equation.design.estimated_parts:
                own = factors.setdefault(spec.qualified(equation, part.term), set())
                own.update(factor.name for factor in part.factors)
            for name, own in factors.items():
                containing[name] = {other for other in factors if own and own < factors[other]}
            if any(containing[name] for name in factors):
                untested.update(name for name, own in factors.items() if not own)
        tested = {name: [name] for name in terms if name not in untested}
        for text in combine or ():
            tested[text] = [name for name in terms if text in name]
            if not tested[text]:
                raise ValueError(f"No term's name contains {text!r}. {suggestion(text, terms)}")
        tests = []
        for title, names in tested.items():
            rows = np.vstack([terms[name] for name in names])
            others = set().union(*(containing[name] for name in names)) - set(names)
            given = np.vstack([terms[other] for other in sorted(others)]) if others else None
            tests.append(test(Restriction(title, rows, np.zeros(len(rows)), given=given)))
        columns = ["statistic", "pvalue", "df_constraint"]
        table = pd.DataFrame([tuple(result) for result in tests], list(tested), columns)
        if is_f := any(result.df_denom < np.inf for result in tests):
            table["df_denom"] = tests[0].df_denom
        return WaldTestResults(None, "F" if is_f else "chi2", None, table=table)

    def _extra_columns(self, extra: Any) -> Array:
        if isinstance(extra, str) or (isinstance(extra, list) and isinstance(extra[0], str)):
            columns = [extra] if isinstance(extra, str) else extra
        elif isinstance(extra, pd.Series | pd.DataFrame):
            columns = [column for _, column in pd.DataFrame(extra).items()]
        else:
            columns = list(read_matrix(extra)[0].T)
        found = [self._dataset.column("exog_extra", column) for column in columns]
        if any(column.missing is not None and column.missing.any() for column in found):
            raise ValueError("exog_extra has missing values in rows of the fit.")
        return read_matrix(pd.DataFrame(dict(enumerate(column.values for column in found))))[0]

    def _refit(
        self, names: Sequence[Sequence[str]], build: Callable[[Sample], Sequence[Array]]
    ) -> Testing:
        """The same kind of fit with other matrices, on the rows not predicted perfectly."""
        dataset = self.model._limit_dataset(self._estimate.separation).with_designs(names, build)
        model = self.model.clone(dataset)
        with serial_blas:
            estimate = model._estimate(Controls(), self._penalty)
        return type(self)(
            model._as_fitted(estimate),
            estimate,
            self._settings,
            {"scale": self.scale, "nobs": self.nobs},
        )
