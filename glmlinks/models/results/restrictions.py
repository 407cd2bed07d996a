"""Fits under linear restrictions, on which tests and profile intervals rest."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag, null_space

from glmlinks.data.formula.text import constraints
from glmlinks.fitting.maxima import Peak, distinct
from glmlinks.fitting.search import Controls, restricted, satisfying
from glmlinks.inference.covariance import sandwich, score_products
from glmlinks.inference.hypotheses import (
    HypothesisTest,
    Restriction,
    limit_by_newton,
    profile_limit,
    wald_statistic,
)
from glmlinks.inference.labels import by_label
from glmlinks.models import penalties
from glmlinks.models.results.core import BLIND_NOTE, Fit
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import independent_columns, inverse_within, square_root
from glmlinks.numerics.newton import Maximum
from glmlinks.numerics.parallel import serial_blas


class Restrictions(Fit):
    """The three classical statistics, and the profile likelihood."""

    def _overall_lr(self) -> HypothesisTest:
        if self._penalty:
            return self._lr(self._no_slopes())
        self._require_likelihood("likelihood-ratio test")
        drop = 2 * (self._loglike - self._null_loglike) / self.scale
        return HypothesisTest.of("LR test of no slopes", drop, self.df_model, self._lr_df)

    @property
    def _lr_df(self) -> float:
        return self.df_resid if self._settings.scale == "X2" else np.inf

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

    def _constraints(self, hypothesis: Any) -> tuple[Array, Array]:
        names = self.model.param_names
        if isinstance(hypothesis, tuple) and len(hypothesis) == 2:
            hypothesis = by_label("The columns", hypothesis[0], names), hypothesis[1]
        return constraints(by_label("The columns", hypothesis, names), names)

    def _restriction(self, hypothesis: Any) -> Restriction:
        matrix, values = self._independent(*self._constraints(hypothesis))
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

    def _wald(self, restriction: Restriction) -> HypothesisTest:
        name, matrix, _, on_boundary, given = restriction
        statistic = self._wald_statistic(restriction.with_given())
        if given is not None:
            statistic -= self._wald_statistic(restriction.only_given())
        df = np.inf if on_boundary else self._df
        return HypothesisTest.of(
            f"Wald test of {name}", statistic, len(matrix), df, on_boundary=on_boundary
        )

    def _wald_statistic(self, restriction: Restriction) -> float:
        matrix, rows = restriction.matrix, restriction.matrix @ self.model.coordinates.basis
        if restriction.on_boundary:
            # On the unbounded scale the null is infinitely far, so use the variance's own.
            power = 2 if self.model.family.scalars[0].is_spread else 1
            return wald_statistic(self._combine(matrix) / power, self._loadings(matrix), rows)
        gaps = matrix @ self._uncertainty.params - restriction.values
        return wald_statistic(gaps, self._loadings(matrix, natural=False), rows)

    @serial_blas
    def _lr(self, restriction: Restriction) -> HypothesisTest:
        name, matrix, _, on_boundary, given = restriction

        def fall(part: Restriction) -> float:
            return self._drop(
                self._restricted(part.matrix, part.values, "likelihood-ratio test")[0]
            )

        drop = fall(restriction.with_given()) - (
            0 if given is None else fall(restriction.only_given())
        )
        title = f"{'Penalised LR' if self._penalty else 'LR'} test of {name}"
        notes = ["This test trusts the likelihood. Wald and score tests use the sandwich."]
        return HypothesisTest.of(
            title,
            drop,
            len(matrix),
            self._lr_df,
            on_boundary=on_boundary,
            notes=notes * self._settings.is_sandwich,
        )

    @serial_blas
    def _score(self, restriction: Restriction, observed: bool | None = None) -> HypothesisTest:
        """The Wald statistic of one Newton step from the restricted maximum."""
        if restriction.on_boundary or self._penalty:
            raise ValueError("There is no score test on a boundary or with a penalty. Use lr_test.")
        matrix, settings, whole = restriction.matrix, self._settings, restriction.with_given()
        found, free = self._restricted(whole.matrix, whole.values)
        if restriction.given is not None:
            free = restricted(free, restriction.given @ self.model.coordinates.basis)
        likelihood = (
            self.model._likelihood() if self._sides(whole.matrix).any() else self._likelihood
        )
        _, gradient, hessian = likelihood(found.point, 2)
        observed = settings.information == "observed" if observed is None else observed
        bread, notes = (
            inverse_within(-hessian if observed else likelihood.information(found.point), free),
            [],
        )
        if np.isnan(bread).any():
            bread = inverse_within(score_products(likelihood, found.point), free)
            notes = ["The Hessian is indefinite under the null, so score products replace it."]
        covariance = bread * self.scale
        if settings.is_sandwich:
            covariance, _ = sandwich(
                likelihood, found.point, bread, free, settings.cov_type, settings.corrects
            )
        matrix = matrix @ self.model.coordinates.basis
        statistic = wald_statistic(
            matrix @ bread @ gradient, matrix @ square_root(covariance), matrix
        )
        if (
            settings.is_sandwich
            and np.isnan(self._loadings(restriction.matrix)).any()
            and not self._sides(restriction.matrix).any()
        ):
            statistic, notes = np.nan, [BLIND_NOTE]
        title = f"Score test of {restriction.name}"
        return HypothesisTest.of(title, statistic, len(matrix), self._df, notes=notes)

    def _restricted(
        self,
        matrix: Array,
        values: Array,
        needs_likelihood: str = "",
        near: Array | None = None,
        explores: bool = True,
    ) -> tuple[Maximum, Array]:
        """The maximum under a restriction, and the directions that were free without it."""
        model, estimate = self.model, self._estimate
        if needs_likelihood:
            self._require_profile(needs_likelihood)
        # A restriction on an infinite coefficient brings the separated rows back in.
        is_limit = not self._sides(matrix).any()
        likelihood = self._likelihood if is_limit else model._likelihood()
        identity = np.eye(model.nparams)
        free = np.hstack([estimate.free, identity[:, self._on_boundary]]) if is_limit else identity
        rows, scalars = matrix @ model.coordinates.basis, model.family.scalars

        landscape = model._landscape(likelihood, self._penalty, restricted(free, rows))
        inside = (estimate.theta if near is None else near).copy()
        inside[self._on_boundary] = np.clip(inside[self._on_boundary], -2, 2)
        centre = np.zeros(model.nparams)
        centre[model.coordinates.coefficients :] = [scalar.start for scalar in scalars]
        starts = [satisfying(point, rows, values, free @ free.T) for point in (inside, centre)]
        covariance = inverse_within(-estimate.hessian, estimate.free)
        is_far = rows[:, model.coordinates.coefficients :].any() and np.abs(values).max() > 5
        if is_limit and not (is_far or self._on_boundary.any()) and np.isfinite(covariance).all():
            # Follow the other parameters' regression on these, while that is a fair guess.
            starts.insert(0, satisfying(inside, rows, values, covariance))
        enough = estimate.value - 0.05 * abs(estimate.value) - 10
        heights = []
        for start in starts:
            heights.append(np.nan_to_num(landscape.objective(start, 0).value, nan=-np.inf))
            if heights[-1] > enough:
                break
        peaks = [landscape.climb(starts[int(np.argmax(heights))], Controls())]
        if explores:
            for point, _ in estimate.rivals[:3]:
                peaks.append(
                    landscape.climb(satisfying(point, rows, values, free @ free.T), Controls())
                )
            # The other maxima of the fit lead to most of those under a restriction.
            peaks = distinct(peaks)
            if not landscape.is_large:
                peaks = replace(landscape, effort=0.25).explore(peaks, Controls())
        found = peaks[0].maximum
        if not is_limit or "flat" in found.failure:
            # Other coefficients may still run off to infinity; the value converges regardless.
            found = replace(found, failure="")
        return found, free

    def _require_profile(self, what: str) -> None:
        self._require_likelihood(what)
        if "drift" in self._shape:
            raise ValueError(
                f"A {what} would take the link's estimated shape as known. Use Wald tests and "
                "intervals, which allow for it."
            )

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

        def root_drop(value: float, explores: bool = False) -> float:
            found, _ = self._restricted(
                row, np.array([value]), "profile likelihood", latest[0], explores
            )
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
        self._require_profile("profile likelihood")
        objective = penalties.objective(self.model, self._likelihood, self._penalty)
        level = self._estimate.value - critical**2 / 2 * self.scale
        rivals = [point for point, value in self._estimate.rivals if value > level and not limit]
        ends = []
        for sign, edge in zip((-1, 1), edges, strict=True):
            if sign * limit > 0 or inside == edge:
                ends.append(edge)
                continue
            # The interval reaches past every maximum that is about as high as the best.
            start, latest[0] = inside, None
            for point in rivals:
                if sign * (basis @ point - start) > 0:
                    start, latest[0] = basis @ point, point
            point = self._estimate.theta if latest[0] is None else latest[0]
            if (
                self._is_regular.all()
                and (
                    found := limit_by_newton(
                        objective, point, self._estimate.free, sign * basis, level
                    )
                )
                is not None
                and edges[0] < basis @ found < edges[1]
            ):
                end, latest[0] = basis @ found, found
            else:
                end = profile_limit(root_drop, start, sign * step, critical, edge)
            # That followed one maximum. Where another is higher at the end, go on along the best.
            may_go_on = np.isfinite(end) and end != edge and not self._has_one_maximum
            if may_go_on and root_drop(end, explores=True) < critical - 1e-3:
                widely = functools.partial(root_drop, explores=True)
                end = profile_limit(widely, end, sign * step / 4, critical, edge)
            ends.append(end)
        return ends

    @functools.cached_property
    def _has_one_maximum(self) -> bool:
        """Whether the fit had no call to search widely. Its profiles then have none either."""
        estimate = self._estimate
        landscape = self.model._landscape(self._likelihood, self._penalty, estimate.free)
        peak = Peak(
            Maximum(estimate.theta, estimate.value, estimate.hessian, 0 * estimate.theta, 0),
            estimate.free,
        )
        if landscape.is_large:
            return True  # the other maxima of the fit must do
        is_plain = not (self._on_boundary.any() or "is_multimodal" in estimate.details)
        return is_plain and not (landscape.is_rugged([peak]) or landscape.has_loose_scalar([peak]))
