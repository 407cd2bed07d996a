"""Likelihood-ratio limits for any function of the parameters, where the delta method fails.

No successes in five trials make a coefficient infinite, and the delta method then takes that
probability as known to be zero. The likelihood still allows a third. The limits here are the least
and the greatest value of a function over all parameters whose likelihood is near the maximum.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from glmlinks.inference.uncertainty import DeltaMethod, Scale, critical_value, two_sided
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_root
from glmlinks.numerics.newton import Objective

#: From the parameters to the values of some quantities and their Jacobian.
Measure = Callable[[Array], tuple[Array, Array]]
#: What is held at a limit changes no interval until it adds this share of a standard error.
_MATERIAL = 0.3
#: The delta method serves where the objective at its limits gives their z to within this share.
_NEARLY_QUADRATIC = 0.02


@dataclass(frozen=True, eq=False)
class Region:
    """The parameters that a likelihood, or a penalised one, leaves plausible.

    Attributes
    ----------
    delta : DeltaMethod
        What serves wherever it can.
    basis : ndarray
        The parameters are ``basis @ theta``.
    starts : list of ndarray
        Finite thetas inside the region: one for each of its separate parts.
    held : ndarray or None
        For a fit at a limit: a root of the covariance at the first start, within the directions
        in which the coefficients are infinite.
    objective : callable or None
        Zero at the maximum, and in units of the dispersion. None where there is no likelihood
        to trust, or no rows to compute it from.
    may_be_curved : bool
        Whether to check that the objective is nearly quadratic.
    """

    delta: DeltaMethod
    basis: Array
    starts: list[Array]
    held: Array | None
    objective: Objective | None
    may_be_curved: bool

    @property
    def centre(self) -> Array:
        """The parameters at the first start."""
        return self.basis @ self.starts[0]

    def rests_on_a_limit(self, values: Array, spread: Array, inside: Array, moves: Array) -> Array:
        """Which values depend on what the fit holds at a limit, by enough to matter.

        `inside` are the values at the `centre`, and `moves` their `held_spread` there.
        """
        assert self.held is not None
        shift = moves if self.held.size else np.abs(inside - values)
        return ~np.isnan(values) & (shift > 0) & ~(shift < _MATERIAL * spread)

    def held_spread(self, jacobian: Array) -> Array:
        """The standard deviations that the infinite coefficients would add, were they finite."""
        assert self.held is not None
        return np.linalg.norm(jacobian[:, : len(self.held)] @ self.held, axis=1)

    @np.errstate(all="ignore")
    def summarize(
        self, values: Array, jacobian: Array, measure: Measure, scale: Scale, alpha: float
    ) -> Array:
        """`DeltaMethod.summarize`, with likelihood-ratio tests and limits where they are needed."""
        numbers = self.delta.summarize(values, jacobian, scale, alpha)
        spread, doubtful = self.delta.spread(values, jacobian), np.zeros(len(values), dtype=bool)
        if self.held is not None:
            inside, slopes = measure(self.centre)
            doubtful = self.rests_on_a_limit(values, spread, inside, self.held_spread(slopes))
            numbers[doubtful, 1] = np.nan
        for rival in self.starts[1:]:
            doubtful |= np.abs(measure(self.basis @ rival)[0] - values) > spread
        if self.may_be_curved and self.objective is not None:
            doubtful |= np.isfinite(spread) & [self._is_curved(row, alpha) for row in jacobian]
        for i in np.flatnonzero(doubtful).tolist():
            numbers[i, 2:] = self._test_and_limits(measure, i, values[i], scale, alpha)
        return numbers

    def _is_curved(self, gradient: Array, alpha: float) -> bool:
        """Whether the objective is far from quadratic between a quantity's Wald limits."""
        assert self.objective is not None
        loadings, critical = gradient @ self.delta.root, critical_value(alpha, self.delta.df)
        move = np.linalg.solve(self.basis, self.delta.root @ loadings) / np.linalg.norm(loadings)
        if not np.isfinite(move).all():
            return False
        falls = [
            self.objective(self.starts[0] + side * critical * move, 0).value for side in (-1, 1)
        ]
        return not (np.abs(np.sqrt(-2 * np.array(falls)) / critical - 1) < _NEARLY_QUADRATIC).all()

    def _test_and_limits(
        self, measure: Measure, i: int, value: float, scale: Scale, alpha: float
    ) -> list[float]:
        if self.objective is None:
            return [np.nan] * 4
        paths = [
            _Path(self, measure, i, *pair) for pair in zip(self.starts, self._roots, strict=True)
        ]
        level, ends = -(critical_value(alpha, self.delta.df) ** 2) / 2, []
        for sign in (-1, 1):
            reached = (
                [np.inf] if sign * value == np.inf else [p.farthest(sign, level) for p in paths]
            )
            ends.append(sign * np.maximum(np.fmax.reduce(reached), sign * value))
        statistic = 0.0 if scale.tests_here else np.nan
        if scale.tests_here and value != 0:
            height = np.fmax.reduce([path.height_at_zero() for path in paths])
            statistic = float(np.sign(value) * np.sqrt(np.maximum(-2 * height, 0)))
        return [statistic, two_sided(statistic, self.delta.df), *scale.back(np.array(ends))]

    @functools.cached_property
    def _roots(self) -> list[Array]:
        assert self.objective is not None
        return [inverse_root(self.objective(start, 2).hessian) for start in self.starts]


class _Path:
    """One quantity and the objective, in coordinates of about one standard error from a start."""

    def __init__(self, region: Region, measure: Measure, i: int, start: Array, root: Array) -> None:
        self.size = root.shape[1]

        @functools.lru_cache(maxsize=1)
        def evaluate(step: tuple[float, ...]) -> tuple[float, Array, float, Array]:
            assert region.objective is not None
            theta = start + root @ step
            values, jacobian = measure(region.basis @ theta)
            height, gradient, _ = region.objective(theta, 1)
            parts = values[i], jacobian[i] @ region.basis @ root, height, gradient @ root
            if all(np.isfinite(part).all() for part in parts):
                return parts
            return 0.0, np.zeros(self.size), -1e10, -np.array(step)

        self.evaluate = lambda step: evaluate(tuple(step))
        self.unit = np.linalg.norm(self.evaluate(np.zeros(self.size))[1]) or 1.0

    def farthest(self, sign: int, level: float) -> float:
        """The greatest value of `sign` times the quantity, where the objective is above `level`."""
        found = self._solve(
            lambda step: [-sign * part / self.unit for part in self.evaluate(step)[:2]],
            lambda step: [self.evaluate(step)[2] - level, self.evaluate(step)[3]],
            "ineq",
        )
        return -found * self.unit

    def height_at_zero(self) -> float:
        """The greatest objective where the quantity is zero."""
        return -self._solve(
            lambda step: [-part for part in self.evaluate(step)[2:]],
            lambda step: [part / self.unit for part in self.evaluate(step)[:2]],
            "eq",
        )

    def _solve(
        self, loss: Callable[[Array], list], bound: Callable[[Array], list], kind: str
    ) -> float:
        constraint = {"type": kind, "fun": lambda x: bound(x)[0], "jac": lambda x: bound(x)[1]}
        step = np.zeros(self.size)

        def augmented(x: Array) -> list:
            """Without a charge for missing the bound, SLSQP's line search can only crawl to it."""
            (value, gradient), (gap, slope) = loss(x), bound(x)
            gap = gap if kind == "eq" else min(gap, 0)
            return [value + gap**2 / 2, gradient + gap * slope]

        for _ in range(4):  # a restart forgets a stale curvature
            found = optimize.minimize(
                augmented,
                step,
                jac=True,
                method="SLSQP",
                constraints=constraint,
                options={"ftol": 1e-8, "maxiter": 50},
            )
            # Far out in a heavy tail, a search ends on the bound with no descent left to it.
            is_at_rest = (found.x == step).all() and abs(bound(step)[0]) < 1e-6
            if found.success or is_at_rest:
                return float(found.fun)
            step = found.x
        return np.nan
