"""Intervals and tests: Wald, likelihood ratio and score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, null_space
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from glmlinks.data.formula import constraints
from glmlinks.data.messages import check_choice, check_fraction, suggestion, warn
from glmlinks.data.sample import Sample
from glmlinks.data.sources import read_matrix
from glmlinks.inference.covariance import sandwich
from glmlinks.inference.hypotheses import HypothesisTest, Restriction, profile_limit, wald_statistic
from glmlinks.inference.search import Controls, restricted, satisfying, search
from glmlinks.inference.uncertainty import critical_value
from glmlinks.models import penalties
from glmlinks.models.results.core import Fit
from glmlinks.models.separation import SeparationWarning
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import independent_columns, inverse_within, square_root
from glmlinks.numerics.newton import Maximum, Objective
from glmlinks.numerics.parallel import serial_blas


class Testing(Fit):
    """Tests of linear hypotheses.

    A hypothesis is text such as ``"age = 0, educ = income"``, a matrix R, or a pair (R, q).
    """

    @serial_blas
    def conf_int(self, alpha: float = 0.05, method: str = "wald", params: Any = None) -> Any:
        """Confidence intervals.

        Parameters
        ----------
        alpha : float
            One minus their level.
        method : {"wald", "profile"}
            Wald intervals for rho, theta and sigma are made on an unbounded scale. A penalised
            fit profiles its penalised likelihood. Profiles also give the finite end for an
            infinite coefficient or a boundary estimate.
        params : str or list of str, optional
            Only these.

        Returns
        -------
        DataFrame or ndarray
            The lower and upper ends.
        """
        check_fraction("alpha", alpha)
        check_choice("method", method, ["wald", "profile"])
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
            ends = np.array([self._profile(i, critical) for i in positions])
        else:
            spread = np.where(
                self._is_regular, np.linalg.norm(self._uncertainty.root, axis=1), np.nan
            )
            ends = (self._uncertainty.params + np.outer([-critical, critical], spread)).T[positions]
        for row, i in zip(ends, positions, strict=True):
            if (number := i - self.model.coordinates.coefficients) >= 0:
                row[:] = self.model.family.scalars[number].reported(row)
        return pd.DataFrame(ends, chosen) if self.model.spec.is_labelled else ends

    def t_test(self, r_matrix: Any, use_t: bool | None = None) -> ContrastResults:
        """Test each row of a hypothesis on its own, as statsmodels does."""
        matrix, values = constraints(r_matrix, self.model.param_names)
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
        """Test all rows of a hypothesis together, as statsmodels does. The statistic is a number."""
        matrix, values = self._independent(*constraints(r_matrix, self.model.param_names))
        statistic, df = (
            wald_statistic(self._combine(matrix) - values, self._loadings(matrix)),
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
        self, skip_single: bool = False, combine_terms: Sequence[str] = (), scalar: bool = True
    ) -> WaldTestResults:
        """Test each term of each equation, given all the others.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have one coefficient.
        combine_terms : list of str
            For each text, also test together all terms whose names contain it.
        scalar : bool
            Accepted for statsmodels' sake.

        Returns
        -------
        statsmodels.stats.contrast.WaldTestResults
            See its ``table``.
        """
        return self._by_term(self._wald, skip_single, combine_terms)

    def lr_test_terms(
        self, skip_single: bool = False, combine_terms: Sequence[str] = ()
    ) -> WaldTestResults:
        """`wald_test_terms` with likelihood-ratio tests."""
        return self._by_term(self._lr, skip_single, combine_terms)

    def score_test_terms(
        self, skip_single: bool = False, combine_terms: Sequence[str] = ()
    ) -> WaldTestResults:
        """`wald_test_terms` with score tests."""
        return self._by_term(self._score, skip_single, combine_terms)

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

    def _overall_lr(self) -> HypothesisTest:
        if self._penalty:
            return self._lr(self._no_slopes())
        self._require_likelihood("likelihood-ratio test")
        drop = 2 * (self._loglike - self._null_loglike) / self.scale
        return HypothesisTest.of("LR test of no slopes", drop, self.df_model, self._lr_df)

    @property
    def _lr_df(self) -> float:
        return (
            self.df_resid if self._settings.scale == "X2" or self.model._no_likelihood else np.inf
        )

    def _combine(self, matrix: Array) -> Array:
        return np.where(matrix != 0, matrix * np.nan_to_num(self._finite_params), 0).sum(axis=1)

    def _independent(self, matrix: Array, values: Array) -> tuple[Array, Array]:
        scaled = matrix @ self.model.coordinates.basis
        kept = independent_columns(scaled.T)
        if (
            not kept.any()
            or independent_columns(np.column_stack([scaled, values]).T).sum() > kept.sum()
        ):
            raise ValueError("The hypothesis is empty or contradicts itself.")
        return matrix[kept], values[kept]

    def _restriction(self, hypothesis: Any) -> Restriction:
        matrix, values = self._independent(*constraints(hypothesis, self.model.param_names))
        on_boundary = False
        for i, scalar in enumerate(self.model.family.scalars, self.model.coordinates.coefficients):
            for row in np.flatnonzero(matrix[:, i]):
                with np.errstate(all="ignore"):
                    u = np.clip(
                        scalar.transform.unbounded(values[row] / matrix[row, i]), *scalar.edges
                    )
                if np.count_nonzero(matrix[row]) > 1 or not np.isfinite(u):
                    raise ValueError(
                        f"This test can only set {scalar.name} to a value in its range."
                    )
                matrix[row, i], values[row] = 1.0, u
                on_boundary |= u in scalar.edges
        name = hypothesis if isinstance(hypothesis, str) else "the hypothesis"
        return Restriction(name, matrix, values, on_boundary)

    def _no_slopes(self) -> Restriction:
        blocks = []
        for equation in self.model.spec.equations:
            constant = equation.design.constant
            is_plain = np.count_nonzero(constant) <= 1
            blocks.append(
                np.eye(len(constant))[constant == 0] if is_plain else null_space([constant]).T
            )
        matrix = block_diag(*blocks, np.zeros((0, self.model.k_extra)))
        return Restriction("no slopes", matrix, np.zeros(len(matrix)))

    def _by_term(
        self,
        test: Callable[[Restriction], HypothesisTest],
        skip_single: bool,
        combine: Sequence[str],
    ) -> WaldTestResults:
        spec, identity = self.model.spec, np.eye(self.model.nparams)
        terms = {
            spec.qualified(equation, term): identity[slot.start + positions]
            for equation, slot in zip(spec.equations, self.model.coordinates.slots, strict=True)
            for term, positions in equation.design.terms.items()
        }
        tested = {name: rows for name, rows in terms.items() if len(rows) > 1 or not skip_single}
        for text in combine or ():
            if not (matching := [rows for name, rows in terms.items() if text in name]):
                raise ValueError(f"No term's name contains {text!r}. {suggestion(text, terms)}")
            tested[text] = np.vstack(matching)
        tests = [
            test(Restriction(name, rows, np.zeros(len(rows)))) for name, rows in tested.items()
        ]
        columns = ["statistic", "pvalue", "df_constraint"]
        table = pd.DataFrame([tuple(result) for result in tests], list(tested), columns)
        if is_f := any(result.df_denom < np.inf for result in tests):
            table["df_denom"] = tests[0].df_denom
        return WaldTestResults(None, "F" if is_f else "chi2", None, table=table)

    def _wald(self, restriction: Restriction) -> HypothesisTest:
        name, matrix, values, on_boundary = restriction
        if on_boundary:
            # On the unbounded scale the null is infinitely far, so use the variance's own.
            power = 2 if self.model.family.scalars[0].is_spread else 1
            statistic = wald_statistic(self._combine(matrix) / power, self._loadings(matrix))
        else:
            gaps = matrix @ self._uncertainty.params - values
            statistic = wald_statistic(gaps, self._loadings(matrix, self._uncertainty.root))
        df = np.inf if on_boundary else self._df
        return HypothesisTest.of(
            f"Wald test of {name}", statistic, len(matrix), df, on_boundary=on_boundary
        )

    @serial_blas
    def _lr(self, restriction: Restriction) -> HypothesisTest:
        name, matrix, values, on_boundary = restriction
        drop = self._drop(self._restricted(matrix, values, "likelihood-ratio test")[0])
        title = f"{'Penalised LR' if self._penalty else 'LR'} test of {name}"
        return HypothesisTest.of(title, drop, len(matrix), self._lr_df, on_boundary=on_boundary)

    @serial_blas
    def _score(self, restriction: Restriction, observed: bool | None = None) -> HypothesisTest:
        """The Wald statistic of one Newton step from the restricted maximum."""
        if restriction.on_boundary or self._penalty:
            raise ValueError("There is no score test on a boundary or with a penalty. Use lr_test.")
        matrix, settings = restriction.matrix, self._settings
        found, free = self._restricted(matrix, restriction.values)
        likelihood = self.model._likelihood() if self._sides(matrix).any() else self._likelihood
        _, gradient, hessian = likelihood(found.point, 2)
        observed = settings.information == "observed" if observed is None else observed
        bread = inverse_within(-hessian if observed else likelihood.information(found.point), free)
        covariance = bread * self.scale
        if settings.is_sandwich:
            covariance, _ = sandwich(
                likelihood, found.point, bread, free, settings.cov_type, settings.corrects
            )
        matrix = matrix @ self.model.coordinates.basis
        statistic = wald_statistic(matrix @ bread @ gradient, matrix @ square_root(covariance))
        notes = ["The information is not positive definite under the null; try observed=False."]
        title = f"Score test of {restriction.name}"
        return HypothesisTest.of(
            title, statistic, len(matrix), self._df, notes=notes * bool(np.isnan(statistic))
        )

    def _restricted(
        self, matrix: Array, values: Array, needs_likelihood: str = "", near: Array | None = None
    ) -> tuple[Maximum, Array]:
        """The maximum under a restriction, and the directions that were free without it."""
        model, estimate = self.model, self._estimate
        if needs_likelihood:
            self._require_likelihood(needs_likelihood)
        # A restriction on an infinite coefficient brings the separated rows back in.
        is_limit = not self._sides(matrix).any()
        likelihood = self._likelihood if is_limit else model._likelihood()
        objective: Objective = penalties.objective(model, likelihood, self._penalty)
        identity = np.eye(model.nparams)
        free = np.hstack([estimate.free, identity[:, self._on_boundary]]) if is_limit else identity
        rows, scalars = matrix @ model.coordinates.basis, model.family.scalars

        inside = (estimate.theta if near is None else near).copy()
        inside[self._on_boundary] = np.clip(inside[self._on_boundary], -2, 2)
        centre = np.zeros(model.nparams)
        centre[model.coordinates.coefficients :] = [scalar.start for scalar in scalars]
        starts = [satisfying(point, rows, values, free @ free.T) for point in (inside, centre)]
        covariance = inverse_within(-estimate.hessian, estimate.free)
        if is_limit and not self._on_boundary.any() and np.isfinite(covariance).all():
            # Follow the other parameters' regression on these, while that is a fair guess.
            if not (rows[:, model.coordinates.coefficients :].any() and np.abs(values).max() > 5):
                starts.insert(0, satisfying(inside, rows, values, covariance))
        enough = estimate.value - 0.05 * abs(estimate.value) - 10
        heights = []
        for start in starts:
            heights.append(np.nan_to_num(objective(start, 0).value, nan=-np.inf))
            if heights[-1] > enough:
                break
        start = starts[int(np.argmax(heights))]
        found, _ = search(objective, scalars, start, Controls(), restricted(free, rows))
        if not is_limit or "flat" in found.failure:
            # Other coefficients may still run off to infinity; the value converges regardless.
            found = replace(found, failure="")
        return found, free

    def _drop(self, found: Maximum) -> float:
        """Twice the fall of the objective to a restricted maximum."""
        return np.nan if found.failure else 2 * (self._estimate.value - found.value) / self.scale

    def _profile(self, position: int, critical: float) -> list[float]:
        row, first = np.eye(self.model.nparams)[[position]], self.model.coordinates.coefficients
        edges = (
            self.model.family.scalars[position - first].edges
            if position >= first
            else (-np.inf, np.inf)
        )
        latest: list[Array | None] = [None]

        def root_drop(value: float) -> float:
            found, _ = self._restricted(row, np.array([value]), "profile likelihood", latest[0])
            latest[0] = found.point if self._is_regular[position] and found.converged else None
            return float(np.sqrt(np.maximum(self._drop(found), 0)))

        inside, limit = self._uncertainty.params[position], self._limits[position]
        basis = self.model.coordinates.basis[position]
        step = critical * np.sqrt(
            basis
            @ inverse_within(-self._estimate.hessian, self._estimate.free)
            @ basis
            * self.scale
        )
        if not self._is_regular[position] or not step > 0:
            step = np.linalg.norm(basis)
        if np.isnan(limit):
            return [-np.inf, np.inf]
        if limit:
            trials = np.sign(limit) * step * 2.0 ** np.arange(30)
            inside = next((value for value in trials if root_drop(value) < critical), np.nan)
        ends = []
        for sign, edge in zip((-1, 1), edges, strict=True):
            latest[0] = None
            is_open = sign * limit > 0 or inside == edge
            ends.append(
                edge if is_open else profile_limit(root_drop, inside, sign * step, critical, edge)
            )
        return ends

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
        """The same kind of fit with other matrices, on the rows that are not predicted perfectly."""
        dataset = self.model._limit_dataset(self._estimate.separation).with_designs(names, build)
        model = self.model.clone(dataset)
        with serial_blas:
            penalty = self._penalty
            estimate = (
                model._penalized_estimate(penalty, Controls())
                if penalty
                else model._estimate(Controls())
            )
        return type(self)(
            model._as_fitted(estimate),
            estimate,
            self._settings,
            {"scale": self.scale, "nobs": self.nobs},
        )
