"""The probabilities of a random-intercept model, and how accurately they are integrated."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample, weigh
from glmlinks.effects.predictor import Predictor
from glmlinks.fitting.family import Contributions, Family, NoExpectedInformation
from glmlinks.fitting.fit import Approximation, Fit, Run, in_turn
from glmlinks.fitting.parameters import Parameters, ScalarBlock
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls
from glmlinks.links import Link, StudentT, link_log_probability
from glmlinks.models.intercept_integral import Integral
from glmlinks.models.intercept_predictions import (
    InterceptPredictor,
    integral_at,
    intercept_slopes,
    predicted_intercepts,
)
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.newton import Status
from glmlinks.numerics.scalars import POSITIVE, Scalar

#: The numbers of quadrature points that are tried in turn.
POINTS = (7, 11, 16, 24, 36, 54, 80, 120, 180, 270)
#: Two rules must agree this well, which leaves a margin below the promised 0.001.
_AGREEMENT = 3e-4
#: Predictions have no fit to check their error, so they get enough points for about 1e-7.
_PREDICTION_POINTS = 48


class RandomIntercept(Family):
    """Outcomes that are independent given a normal intercept, which each unit draws once."""

    scalars = (
        Scalar("sigma", POSITIVE, 0.0, (-12.0, 9.0), -12.0, "no group variance", is_spread=True),
    )
    can_stack = False
    odds_ratio_meaning = (
        "Each ratio is conditional: it compares two rows with the same intercept. For the "
        "population-averaged ratio, use contrast(..., measure='odds_ratio')."
    )

    def __init__(self, links: tuple[Link, ...], points: int) -> None:
        self.links, self.points, self.cost = links, points, len(links) * (points + 6)
        self.is_concave = all(link.log_concave for link in links)

    def margin(self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]) -> Jet | None:
        """Only a probit stays one when it is averaged over the intercept."""
        link = self.links[outcome]
        if isinstance(link, StudentT) and link.df == np.inf:
            return indices[outcome] * (1 + (2 * scalars[0]).exp()) ** -0.5
        return None

    def applies_link_to_index(self, equations: int) -> bool:
        """It does, given the intercept."""
        return True

    def log_probability(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], signs: Sequence[Numeric]
    ) -> Jet:
        """The population average, with each row as a unit of its own."""
        points = max(self.points, _PREDICTION_POINTS)
        j, *others = [j for j, sign in enumerate(signs) if np.any(sign)] or [0]
        if others:
            result = Integral(self.links, indices, scalars[0], signs, points).jet()
            result.value = np.minimum(result.value, 0)
            return result
        if (margin := self.margin(j, indices, scalars)) is not None:
            return link_log_probability(self.links[j], margin, signs[j])
        # Integrate the less likely result, whose relative error then serves both.
        side = np.where(indices[j].value < self.links[j](0.5), 1.0, -1.0)
        tail = Integral(self.links[j : j + 1], indices[j : j + 1], scalars[0], [side], points).jet()
        return tail.where(side == signs[j], tail.log1mexp()).where(signs[j] != 0)

    def contributions(
        self, chain: Chain, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Contributions:
        """See `Family.contributions`."""
        integral = Integral(self.links, indices, scalars[0], block.signs, self.points, block)
        coupling = None
        if block.unit_starts is not None and scalars[0].order == 2:
            coupling = integral.coupling(chain, block.unit_weights)
        return Contributions(integral.log, integral.jet(), coupling)

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Any:
        """Only a unit of one row has few enough results to list."""
        if "groups" in block.labels:
            raise NoExpectedInformation("The rows of a group depend on each other.")
        return super().possible_results(indices, scalars, block)

    def latent_variance(
        self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]
    ) -> Numeric:
        """The link's and the intercept's."""
        return self.links[outcome].variance + np.exp(2 * scalars[0].value)

    def blocks(self) -> list[ScalarBlock]:
        """With the intraclass correlation, if the links have one finite variance."""
        variance, *others = {link.variance for link in self.links}
        icc = {"icc": lambda u: float(special.expit(2 * u - np.log(variance)))}
        return [
            ScalarBlock(
                "random intercept", self.scalars, {} if others or variance == np.inf else icc
            )
        ]

    def starts(self, start: Array, parameters: Parameters, dataset: Dataset) -> list[Array]:
        """An intercept as wide as the link flattens the slopes that a pooled fit sees."""
        return [np.append(1.25 * start[:-1], np.log(1.3 * self.links[0].width))]

    @property
    def tuning(self) -> dict[str, Any]:
        """See `Family.tuning`."""
        return {"points": self.points}

    def fit_in_stages(self, problem: Problem, run: Run, controls: Controls) -> Fit:
        """Fit roughly, choose the points there, fit, and go on while more points disagree."""
        rung, last = self._lowest_rung + 1, len(POINTS) - 2
        rough = replace(
            controls, tol=1e-2, maxiter=min(controls.maxiter, 10), explores=False, is_rough=True
        )
        fit = run(_with_points(problem, rung), rough)
        # The last Newton step is still taken, and a finer tolerance is lost in the quadrature.
        controls = replace(controls, tol=max(controls.tol, 1e-6), maxiter=min(controls.maxiter, 50))
        guide = fit.problem.thinned or fit.problem
        while True:
            while rung < last and _disagreement(guide, fit.theta, rung) > _AGREEMENT:
                rung += 1
            start = np.append(fit.theta[:-1], np.clip(fit.theta[-1], -2.5, 5))
            fit = in_turn(fit, run(_with_points(problem, rung), replace(controls, start=start)))
            error, guide = _disagreement(fit.problem, fit.theta, rung), fit.problem
            if error <= _AGREEMENT or rung == last or not controls.maxiter:
                break
            rung, controls = rung + 1, replace(controls, explores=False)
        if fit.converged and not error <= 1e-3:
            fit = replace(fit, status=Status.INACCURATE)
        if fit.theta[-1] >= (self.scalars[0].edges[1] - 3 if fit.converged else 5):
            fit = replace(fit, status=Status.UNBOUNDED)
        groups = len(problem.dataset.unit_index) if "groups" in problem.spec.option_columns else 0
        return replace(fit, approximation=Approximation(POINTS[rung], error, groups))

    def tuning_for_posterior(self, problem: Problem, thetas: Array | None) -> dict[str, Any]:
        """Errors of 0.003 in the log-likelihood, even where sigma is large, change no posterior."""
        if thetas is None:
            return {"points": POINTS[self._lowest_rung + 2]}
        order = np.argsort(thetas[:, -1])
        checked = np.clip(
            thetas[order[[len(order) // 2, len(order) * 19 // 20]]], *problem.parameters.edges
        )
        for rung in range(self._lowest_rung, len(POINTS) - 1):
            if all(_disagreement(problem, theta, rung) < 10 * _AGREEMENT for theta in checked):
                break
        return {"points": POINTS[rung]}

    def predictor(self, plain: Predictor, fit: Fit, which: Any, given: Any) -> Predictor:
        """See `HasPredictor`."""
        averaged = InterceptPredictor(plain.spec, self, plain.slots, plain.separation)
        if which != "conditional":
            return averaged
        slopes = functools.cache(lambda: intercept_slopes(fit))
        return replace(averaged, intercepts=predicted_intercepts(fit), slopes=slopes)

    def approximation_notes(self, points: int, error: float) -> list[str]:
        """See `Family.approximation_notes`."""
        note = f"Adaptive quadrature with {points} points; log-likelihood error about {error:.0e}."
        if not self.blocks()[0].derived:
            note += " There is no intraclass correlation, for lack of one finite error variance."
        return [note]

    @property
    def _lowest_rung(self) -> int:
        """Under heavy tails the points are stretched, and so more are needed."""
        return 0 if all(link.log_concave for link in self.links) else 2


def _with_points(problem: Problem, rung: int) -> Problem:
    return replace(problem, family=RandomIntercept(problem.family.links, POINTS[rung]))


def _disagreement(problem: Problem, theta: Array, rung: int) -> float:
    """How far the log-likelihood moves from one rule to the next, even if errors cancel."""
    coarser = _with_points(problem, rung)

    def gaps(block: Sample) -> Array:
        _, integral = integral_at(coarser, block, theta)
        coarse = integral.log
        integral.use(POINTS[rung + 1])
        gap = coarse - integral.log
        return np.array([weigh(block.unit_weights, power).sum() for power in (gap, gap * gap)])

    total, squares = problem.summed.sum(gaps, units=True) / problem.sample.totals.mean_weight
    return float(np.nan_to_num(abs(total) + np.sqrt(squares), nan=np.inf))
