"""A fit, and what every estimator that makes one shares."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from glmlinks.fitting.fixed_effects import FixedEffects
from glmlinks.fitting.maxima import NEAR, Landscape
from glmlinks.fitting.parameters import Cones, Parameters
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls, Peak
from glmlinks.links import Link
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_within
from glmlinks.numerics.newton import Objective, Status
from glmlinks.numerics.parallel import serial_blas

_MOST_RIVALS = 10


class Approximation(NamedTuple):
    """The points of a quadrature or a simulation, its error in the log-likelihood, its groups."""

    points: int
    error: float
    groups: int = 0


class LinkShape(NamedTuple):
    """What estimating the link's shape adds to a fit.

    Attributes
    ----------
    note : str
    drift : ndarray or None
        How theta moves with one standard error of the shape; None if the shape has none.
    links : list of Link
        The links at two nearby shapes.
    rate : float
        That standard error over the distance between those shapes.
    """

    note: str
    drift: Array | None = None
    links: list[Link] | None = None
    rate: float = 0.0


@dataclass(frozen=True, eq=False)
class Fit:
    """Where an estimator ended.

    Attributes
    ----------
    problem : Problem
        At its limit, under separation; and with the family at its final accuracy.
    estimator : Estimator
    theta, value, hessian
        The point, with the objective and its Hessian there.
    free : ndarray
        Its columns span the directions that were estimated. The others are held by separation
        or by a boundary.
    status : Status
    iterations : int
    rivals : list or None
        The points and values of other maxima that come near this one; None if none was met.
    approximation : Approximation or None
    shape : LinkShape or None
    absorbed : FixedEffects or None
    """

    problem: Problem
    estimator: Estimator
    theta: Array
    value: float
    hessian: Array
    free: Array
    status: Status = Status.CONVERGED
    iterations: int = 0
    rivals: list[tuple[Array, float]] | None = None
    approximation: Approximation | None = None
    shape: LinkShape | None = None
    absorbed: FixedEffects | None = None

    @classmethod
    def of(cls, problem: Problem, estimator: Estimator, peaks: list[Peak]) -> Fit:
        """The first of the peaks, which is the highest."""
        best, *others = (peak.maximum for peak in peaks)
        near = [(m.point, float(m.value)) for m in others if m.value > best.value - NEAR]
        found = best.point, float(best.value), best.hessian, peaks[0].free, best.status
        rivals = near[:_MOST_RIVALS] if others else None
        return cls(problem, estimator, *found, best.iterations, rivals)

    @property
    def converged(self) -> bool:
        """Whether the point is the estimate."""
        return self.status is Status.CONVERGED

    @property
    def parameters(self) -> Parameters:
        """The problem's."""
        return self.problem.parameters

    @property
    def cones(self) -> Cones:
        """The problem's."""
        return self.problem.cones

    @functools.cached_property
    def unbounded(self) -> Array:
        """The unbounded parameters. Under separation, the infinite ones are arbitrary."""
        return self.parameters.basis @ self.theta

    @property
    def params(self) -> Array:
        """The reported parameters, with the infinite ones at their `limits`."""
        params = np.where(self.limits == 0, self.parameters.reported(self.theta), self.limits)
        return np.where(self.parameters.meaningless(self.theta), np.nan, params)

    @property
    def scalars(self) -> Array:
        """The scalars, unbounded."""
        return self.theta[self.parameters.coefficients :]

    @functools.cached_property
    def limits(self) -> Array:
        """For each parameter: 0 if it is finite, inf or -inf, or NaN if even its sign is open."""
        return self.parameters.limits(self.cones)

    @functools.cached_property
    def on_boundary(self) -> Array:
        """Which parameters are scalars at an edge of their range."""
        return self.parameters.each(False, lambda scalar: True) & ~self.free.any(axis=1)

    @property
    def is_regular(self) -> Array:
        """Which parameters are finite and inside their range."""
        return (self.limits == 0) & ~self.on_boundary

    @property
    def drift(self) -> Array | None:
        """See `LinkShape`."""
        return None if self.shape is None else self.shape.drift

    @functools.cached_property
    def inverse(self) -> Array:
        """The inverse of the negated Hessian, within the free directions."""
        return inverse_within(-self.hessian, self.free)

    @property
    def absorbed_rank(self) -> int:
        """How many absorbed effects were estimated beside the parameters."""
        return 0 if self.absorbed is None else self.absorbed.rank

    def off_the_boundary(self, theta: Array) -> Array:
        """A start for another search, which could not leave a scalar's boundary by itself."""
        return np.where(self.on_boundary, np.clip(theta, -2, 2), theta)

    def tangent(self, expected: bool = False) -> Fit:
        """The same over its `Problem.tangent`."""
        problem = self.problem.tangent(self.theta, expected)
        return self if problem is self.problem else replace(self, problem=problem)

    def sides(self, matrix: Array) -> Array:
        """See `Parameters.sides`."""
        return self.parameters.sides(matrix, self.cones)


#: One run of an estimator, on the family at a given accuracy.
Run = Callable[[Problem, Controls], Fit]


@runtime_checkable
class Staged(Protocol):
    """A family that is fitted in stages, such as from a rough approximation to a fine one."""

    def fit_in_stages(self, problem: Problem, run: Run, controls: Controls) -> Fit:
        """The final fit, from as many runs of the estimator as it takes."""


@dataclass(frozen=True)
class Estimator:
    """A way to get a `Fit` from a `Problem`. A new one defines `run`, and often `objective`.

    Attributes
    ----------
    name, note : str
        What a summary calls it, and adds about it.
    is_penalised : bool
    is_concave : bool
        Whether its objective is concave wherever the likelihood is.
    reduces_bias : bool
        Whether it is Firth's or Jeffreys's, whose errors use the expected information and whose
        tables use the profile.
    corrects_bias : bool
        Whether it moves away from the maximum, so that no test can rest on its objective.
    """

    name: ClassVar[str] = "maximum likelihood"
    is_penalised: ClassVar[bool] = False
    is_concave: ClassVar[bool] = True
    reduces_bias: ClassVar[bool] = False
    corrects_bias: ClassVar[bool] = False

    @property
    def note(self) -> str:
        """See the attributes."""
        return ""

    @serial_blas
    def fit(self, problem: Problem, controls: Controls = Controls()) -> Fit:
        """The estimate."""
        if isinstance(problem.family, Staged):
            return problem.family.fit_in_stages(problem, self.run, controls)
        return self.run(problem, controls)

    def run(self, problem: Problem, controls: Controls) -> Fit:
        """The estimate for the family as it stands."""
        raise NotImplementedError

    def at(self, problem: Problem, theta: Array) -> Fit:
        """A point that was not found by a search, to predict from."""
        return Fit(problem, self, theta, np.nan, np.zeros((len(theta),) * 2), problem.free)

    def objective(self, problem: Problem) -> Objective:
        """What is maximised, and what tests and profiles rest on."""
        return problem

    def landscape(self, problem: Problem) -> Landscape:
        """The objective, as the search for maxima sees it."""
        return Landscape(problem, self.objective, self.is_concave and problem.family.is_concave)

    def for_profiles(self, problem: Problem) -> Estimator:
        """The same estimator; or its nearest relative, if it maximises nothing."""
        return self


def in_turn(earlier: Fit, later: Fit) -> Fit:
    """A later stage's fit, with the iterations and the other maxima of the earlier one."""
    rivals = earlier.rivals if later.rivals is None else later.rivals
    return replace(later, iterations=earlier.iterations + later.iterations, rivals=rivals)
