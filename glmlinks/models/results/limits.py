"""Where a fit's tables give likelihood-ratio tests and limits in place of Wald's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from glmlinks.data.messages import listing
from glmlinks.fitting.search import Controls, edges
from glmlinks.inference.region import Region
from glmlinks.inference.uncertainty import critical_value
from glmlinks.models import penalties
from glmlinks.models.results.restrictions import Restrictions
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_root
from glmlinks.numerics.newton import Evaluation, Objective
from glmlinks.storage.codec import recorded

#: Past so many infinite coefficients, or parameters in all, the limits would take minutes.
MOST_PROFILED, MOST_PARAMETERS = 20, 150
#: A second maximum this near the first, in log-likelihood, lies within every 95% interval.
_RIVAL = 1.92


class Limits(Restrictions):
    """The profile likelihood, where normal theory fails.

    It does at an infinite or boundary estimate, under Firth's penalty, and beside a second maximum.
    """

    @property
    def tvalues(self) -> Any:
        """The estimates over their errors; where `conf_int` profiles, the signed root of the LR."""
        values = np.array(super().tvalues)
        if self._profiled:
            values[self._profiled] = self._signed_roots
        return self._named(values)

    def _wald_limits(self, alpha: float) -> Array:
        """With the scalars on their unbounded scale."""
        spread = np.linalg.norm(self._loadings(np.eye(self.model.nparams), natural=False), axis=1)
        return self._uncertainty.params[:, None] + np.outer(spread, [-1, 1]) * critical_value(
            alpha, self._df
        )

    def _default_limits(self, alpha: float, positions: list[int]) -> Array:
        ends = self._wald_limits(alpha)
        if alpha == 0.05 and set(self._profiled) <= set(positions) and self._profiled:
            ends[self._profiled] = self._profile_limits
        else:
            for i in set(positions).intersection(self._profiled):
                ends[i] = self._profiler._profile(i, critical_value(alpha, self._df))
        return ends[positions]

    @property
    def _trusts_likelihood(self) -> bool:
        is_costly = self.model.family.has_costly_hessian and len(self.model.family.links) > 2
        return not (self._settings.is_sandwich or self._is_weighted or self._shape or is_costly)

    @property
    def _has_limit(self) -> bool:
        return not self._is_regular.all()

    @recorded
    def _is_curved(self) -> bool:
        """Whether the objective is too far from quadratic for Wald's limits, at a finite fit."""
        if not (self._settings.profiles and self.converged and self._trusts_likelihood):
            return False
        if self._penalty.get("method") in ("firth", "jeffreys"):
            return True
        return bool(self._penalty) and any(pilot.cone for pilot in self.model._pilots)

    @property
    def _close_rivals(self) -> list[Array]:
        level = self._estimate.value - _RIVAL
        return [point for point, value in self._estimate.rivals if value > level]

    @property
    def _profiled(self) -> list[int]:
        """The parameters whose limits and tests are the profile's by default."""
        if self._is_curved:
            return list(range(self.model.nparams))
        basis, theta = self.model.coordinates.basis, self._estimate.theta
        is_doubtful, spread = ~self._is_regular, np.linalg.norm(self._uncertainty.root, axis=1)
        for rival in self._close_rivals:
            is_doubtful = is_doubtful | (np.abs(basis @ (rival - theta)) > spread)
        positions = np.flatnonzero(is_doubtful).tolist()
        can_profile = self._settings.profiles and self.converged and self._trusts_likelihood
        is_quick = len(positions) <= MOST_PROFILED and self.model.nparams <= MOST_PARAMETERS
        return positions if can_profile and is_quick else []

    @functools.cached_property
    def _profiler(self) -> Limits:
        """The fit itself; or Jeffreys's, for a bias reduction that maximises nothing."""
        if self._penalty.get("method") != "firth" or self.model.family.links[0].is_logistic:
            return self
        estimate = self.model._estimate(Controls(), {"method": "jeffreys"})
        return type(self)(self.model, estimate, self._settings, {})

    @recorded
    def _profile_limits(self) -> Array:
        critical = critical_value(0.05, self._df)
        return np.array([self._profiler._profile(i, critical) for i in self._profiled])

    @recorded
    def _signed_roots(self) -> Array:
        fit, roots = self._profiler, np.full(len(self._profiled), np.nan)
        for k, i in enumerate(self._profiled):
            if np.isfinite(null := self._nulls[i]):
                found, _ = fit._restricted(np.eye(self.model.nparams)[[i]], np.array([null]))
                side = np.nan_to_num(np.sign(self._limits[i] or fit._uncertainty.params[i] - null))
                roots[k] = side * np.sqrt(np.maximum(fit._drop(found), 0))
        return roots

    @functools.cached_property
    def _region(self) -> Region | None:  # type: ignore[override]
        if not (self._settings.profiles and self.converged) or "drift" in self._shape:
            return None
        if not (self._has_limit or self._is_curved or self._close_rivals):
            return None
        has_rows = self._dataset.rows is not None
        is_possible = has_rows and self._trusts_likelihood and self.model.nparams <= MOST_PARAMETERS
        fit = self._profiler if is_possible else self
        centre, held = self._inside if self._has_limit else (fit._estimate.theta, None)
        objective = fit._fall() if is_possible else None
        starts = [centre, *fit._close_rivals]
        return Region(
            self._uncertainty,
            self.model.coordinates.basis,
            starts,
            held,
            objective,
            self._is_curved,
        )

    def _fall(self) -> Objective:
        """The objective over all rows, less its maximum and over the dispersion."""
        whole = penalties.objective(self.model, self.model._likelihood(), self._penalty)
        top, scale, ends = (
            self._estimate.value,
            self.scale,
            edges(self.model.family.scalars, self.model.nparams),
        )

        def fall(theta: Array, order: int) -> Evaluation:
            inside = np.clip(theta, *ends)
            value, gradient, hessian = whole(inside, order)
            return Evaluation(
                (value - top) / scale,
                gradient * (inside == theta) / scale if order else None,
                hessian / scale if order == 2 else None,
            )

        return fall

    @recorded
    def _inside(self) -> list[Array]:
        """A finite theta beside the limit, and `Region.held` there."""
        model, estimate = self.model, self._estimate
        if estimate.separation:
            # This prior leaves each empty cell about half an event.
            found = model._estimate(Controls(tol=1e-4, explores=False), {"method": "cauchy"})
            null = model.coordinates.theta(model._null_directions(estimate.separation))
            root = null @ inverse_root(null.T @ found.hessian @ null)
            root *= np.sqrt(self._dataset.sample.totals.mean_weight * self.scale)
            theta = np.where(self._on_boundary, np.clip(found.theta, -3, 3), found.theta)
            return [theta, model.coordinates.basis @ root]
        i, theta = int(np.argmax(self._on_boundary)), estimate.theta
        grid = model.family.scalars[i - model.coordinates.coefficients].grid
        # The first point of the grid, on the way to the edge, that is within about one error.
        for u in grid if theta[i] > 0 else grid[::-1]:
            if u * np.sign(theta[i]) > -1:
                found, _ = self._restricted(np.eye(len(theta))[[i]], np.array([u]), explores=False)
                if estimate.value - found.value < self._dataset.sample.totals.mean_weight:
                    break
        return [found.point, np.zeros((len(theta), 0))]

    def _record_all(self) -> None:
        super()._record_all()
        self._region  # noqa: B018  (it records the point inside)

    def _limit_notes(self) -> list[str]:
        """What a table of coefficients says of its likelihood-ratio limits."""
        if self._is_curved:
            kind = "Jeffreys-penalised " if self._penalty.get("method") == "firth" else ""
            kind = kind or ("penalised " if self._penalty else "")
            return [f"Tests and limits are those of the {kind}profile likelihood."]
        if self._profiled:
            names = listing((self.model.param_names[i] for i in self._profiled), quote=False)
            return [f"Tests and limits are the profile likelihood's for {names}."]
        if self._has_limit and self._trusts_likelihood and self.converged:
            return ["conf_int(method='profile', params=...) gives the limits that are NaN here."]
        return []
