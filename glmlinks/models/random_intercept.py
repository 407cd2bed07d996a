"""Regression with a normal intercept that the rows of a group, or a row's outcomes, share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import plain
from glmlinks.data.preparation import Layout, prepare
from glmlinks.data.sample import Sample, weigh
from glmlinks.effects.predictor import Indices, Predictor, Shift, Target, at_limit
from glmlinks.effects.scenarios import Rows, TypicalRow
from glmlinks.fitting.problem import Likelihood
from glmlinks.fitting.search import Controls, Estimate
from glmlinks.links import link_log_probability
from glmlinks.models.base import Model, links_of
from glmlinks.models.intercept_family import Integral, RandomIntercept
from glmlinks.models.results import Results
from glmlinks.models.settings import require_constant_in_groups
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet

#: The numbers of quadrature points that are tried in turn.
POINTS = (7, 11, 16, 24, 36, 54, 80, 120, 180, 270)
#: Two rules must agree this well, which leaves a margin below the promised 0.001.
_AGREEMENT = 3e-4


@dataclass(frozen=True, eq=False)
class InterceptPredictor(Predictor):
    """Population averages; or, given the predicted `intercepts`, probabilities within a group."""

    intercepts: pd.DataFrame | None = None
    #: Gives the derivatives of the predicted intercepts in the parameters.
    slopes: Callable[[], Array] | None = None
    further_choices = ("conditional",)

    @property
    def is_conditional(self) -> bool:
        """See `Predictor.is_conditional`."""
        return self.intercepts is not None

    def shift(self, rows: Rows, order: int) -> Shift | None:
        """The intercept of each row's unit; for a typical row, their average."""
        if self.intercepts is None or self.slopes is None:
            return None
        if isinstance(rows, TypicalRow):
            shares = rows.block.sum(lambda block: block.individuals @ self._members(block))
            members = sparse.csr_array(shares[None] / shares.sum())
        else:
            members = self._members(rows.block)
        means, deviations = self.intercepts.to_numpy().T
        # At sigma = 0 the intercepts only look certain.
        errors = members * np.where(deviations > 0, deviations, np.nan)
        return Shift(members @ means, members @ self.slopes() if order else None, errors)

    def targets(self, which: Any, given: Mapping[str, Any] | None) -> list[Target]:
        """See `Predictor.targets`."""
        if which != "conditional":
            return super().targets(which, given)
        if given:
            raise ValueError(
                "Given its intercept, a unit's outcomes are independent. Leave out given=."
            )

        def target(j: int, name: str) -> Target:
            def margin(indices: Indices) -> Jet:
                return at_limit(indices.linear[j] + indices.shift, indices.sides[j])

            link = self.family.links[j]
            return Target(
                name, lambda indices: self._within(j, margin(indices)), (j,), True, link, margin
            )

        return [target(j, name) for j, name in enumerate(self.spec.outcome_names)]

    def simulate(self, indices: Indices, rng: np.random.Generator) -> list[Array]:
        """Draw an intercept for each unit, and then the outcomes."""
        block = indices.rows.block
        units = block.labels["groups"].codes if "groups" in block.labels else np.arange(block.size)
        shifts = np.exp(indices.scalars[0].value) * rng.standard_normal(units.max() + 1)[units]
        chances = [
            np.exp(self._within(j, at_limit(index + shifts, side)).value)
            for j, (index, side) in enumerate(zip(indices.linear, indices.sides, strict=True))
        ]
        return [
            rng.binomial(block.trials(j).astype(np.int64), chance)
            for j, chance in enumerate(chances)
        ]

    def labels_needed(self, which: Any) -> list[str]:
        """The groups, for their intercepts."""
        return ["groups"] if which == "conditional" else []

    def caveats(self, which: Any) -> list[str]:
        """Say what is done with the intercepts."""
        if which == "conditional":
            assert self.intercepts is not None
            if not self.intercepts["sd"].any():
                return ["Conditional on intercepts of zero; with sigma at 0, they have no errors."]
            return ["Conditional on each unit's predicted intercept, whose own error is included."]
        return [
            "The index leaves out the intercept."
            if which == "linear"
            else "Population averages over the intercept."
        ]

    def arranged(self, sample: Sample) -> Sample:
        """Where the units are the rows of the fit, label each by its position."""
        if self.intercepts is None or "groups" in sample.labels:
            return sample
        if sample.size != len(self.intercepts):
            raise ValueError("In the wide form, which='conditional' cannot be split by subgroup.")
        return replace(sample, labels={**sample.labels, "unit": np.arange(sample.size)})

    def _within(self, outcome: int, index: Jet) -> Jet:
        finite = np.isfinite(index.value)
        certain = np.where(index.value > 0, 0.0, index.value)
        return link_log_probability(self.family.links[outcome], index.where(finite), 1).where(
            finite, certain
        )

    def _members(self, block: Sample) -> Any:
        """A row for each row, with a 1 in the column of its unit; NaN if it has no group."""
        assert self.intercepts is not None
        starts, shape = np.arange(block.size + 1), (block.size, len(self.intercepts))
        if "groups" not in block.labels:
            return sparse.csr_array((np.ones(block.size), block.labels["unit"], starts), shape)
        groups = block.labels["groups"]
        positions = np.append(self.intercepts.index.get_indexer(groups.categories), 0)[groups.codes]
        if (positions < 0).any():
            raise ValueError(
                f"The group {plain(groups[np.argmin(positions)])!r} was not in the fit, so it has "
                "no predicted intercept. Use which='mean' for the population average."
            )
        return sparse.csr_array((np.where(groups.codes < 0, np.nan, 1.0), positions, starts), shape)


class RandomInterceptResults(Results, stored_as="random-intercept results"):
    """Results with the intraclass correlation and the predicted intercepts."""

    model: RandomInterceptModel

    @property
    def icc(self) -> float:
        """The intercept's share of the latent variance; NaN unless that is finite."""
        share = self.model._derived().get("icc")
        return (
            np.nan if share is None else 0.0 if self._on_boundary[-1] else share(self._scalars[0])
        )

    @property
    def random_effects(self) -> pd.Series:
        """The mean of each unit's intercept, given its data and the estimates."""
        return self.model._intercepts(self._estimate)["random_effects"]

    @property
    def random_effects_sd(self) -> pd.Series:
        """The standard deviation that goes with `random_effects`."""
        return self.model._intercepts(self._estimate)["sd"]

    @property
    def integration_error(self) -> float:
        """How far `llf` moves when more quadrature points are used."""
        return self._estimate.details["error"]

    def _notes(self) -> list[str]:
        points, error = self._estimate.details["points"], self.integration_error
        note = f"Adaptive quadrature with {points} points; log-likelihood error about {error:.0e}."
        if "icc" not in self.model._derived():
            note += " There is no intraclass correlation, for lack of one finite error variance."
        return [*super()._notes(), note]

    def _right_facts(self) -> list[tuple[str, str]]:
        first, *others = super()._right_facts()
        groups = self._estimate.details["groups"]
        return [first, *[("Groups", f"{groups:,}")] * bool(groups), *others]


class RandomInterceptModel(Model, stored_as="random-intercept"):
    """Regression with a normal random intercept, under any link.

    The fit adds quadrature points until its log-likelihood is right to 0.001. Predictions and
    effects are population averages, unless ``which="conditional"``.

    Parameters
    ----------
    endog, exog : array_like
        One outcome, with `groups`; or several, written ``"y1 + y2 ~ x"``, whose row shares one
        intercept.
    groups : array_like or str, optional
        In any order, and of any sizes.
    link : Link, str, or a dict of them keyed by outcome
    points : int
        The quadrature points of `loglike`. A fit chooses its own.
    trials, **options
        As for `BinomialModel`. A frequency weight repeats its row within its group; sampling
        weights must be constant within groups.

    Examples
    --------
    >>> import glmlinks as gl
    >>> ohio = gl.datasets.load("ohio")
    >>> results = gl.RandomInterceptModel.from_formula("resp ~ smoke", ohio, groups="id").fit()
    """

    title = "Random-intercept regression"
    results_class = RandomInterceptResults
    family: RandomIntercept
    _scalar_heading = "random intercept"
    _odds_ratio_meaning = (
        "Each ratio is conditional: it compares two rows with the same intercept. For the "
        "population-averaged ratio, use contrast(..., measure='odds_ratio')."
    )

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        groups: Any = None,
        link: Any = "logit",
        trials: Any = None,
        points: int = 54,
        **options: Any,
    ) -> None:
        layout = Layout("RandomInterceptModel", most=50, keywords=("link", "points"))
        dataset = prepare(endog, exog, layout, options, groups=groups, trials=trials)
        if points not in range(2, 301):
            raise ValueError(f"points must be a whole number from 2 to 300, not {points!r}.")
        if not isinstance(endog, Dataset):
            _check_groups(dataset)
        links = links_of(dataset, link, "logit")
        link = dict(zip(dataset.spec.outcome_names, links, strict=True))
        super().__init__(dataset, RandomIntercept(links, points), link=link, points=points)

    def _refined(self, estimate: Any, controls: Controls) -> Estimate:
        """Fit roughly, choose the points there, fit, and go on while more points disagree."""
        rough = replace(
            controls, tol=1e-2, maxiter=min(controls.maxiter, 10), explores=False, is_rough=True
        )
        rung = self._lowest_rung + 1
        found = estimate(self.clone(points=POINTS[rung]), rough)
        # The last Newton step is still taken, and a finer tolerance is lost in the quadrature.
        controls = replace(controls, tol=max(controls.tol, 1e-6), maxiter=min(controls.maxiter, 50))
        likelihood = self._likelihood(found.separation)
        guide = likelihood.thinned or likelihood
        while True:
            while rung < len(POINTS) - 2 and _disagreement(guide, found.theta, rung) > _AGREEMENT:
                rung += 1
            start = np.append(found.theta[:-1], np.clip(found.theta[-1], -2.5, 5))
            before = found
            found = estimate(self.clone(points=POINTS[rung]), replace(controls, start=start))
            found = replace(found, details=before.details | found.details)
            controls = replace(controls, explores=False)
            found = replace(found, iterations=before.iterations + found.iterations)
            error, guide = _disagreement(likelihood, found.theta, rung), likelihood
            if error <= _AGREEMENT or rung == len(POINTS) - 2 or not controls.maxiter:
                break
            rung += 1
        failure = found.failure
        if not error <= 1e-3:
            failure = failure or f"the quadrature is right only to about {error:.1g}"
        if found.theta[-1] >= (5 if failure else self.family.scalars[0].edges[1] - 3):
            failure = "sigma tends to infinity, since the outcome hardly varies within groups"
        groups = len(self.dataset.unit_index) * ("groups" in self.spec.option_columns)
        details = {**found.details, "points": POINTS[rung], "error": error, "groups": groups}
        return replace(found, failure=failure, details=details)

    @property
    def _lowest_rung(self) -> int:
        """Under heavy tails the points are stretched, and so more are needed."""
        return 0 if all(link.log_concave for link in self.family.links) else 2

    def _as_fitted(self, estimate: Estimate) -> Self:
        return self.clone(points=estimate.details["points"])

    def _accurate_at(self, thetas: Array | None) -> Self:
        """Errors of 0.003 in the log-likelihood, even where sigma is large, change no posterior."""
        if thetas is None:
            return self.clone(points=POINTS[self._lowest_rung + 2])
        likelihood, order = self._likelihood(), np.argsort(thetas[:, -1])
        checked = np.clip(thetas[order[[len(order) // 2, len(order) * 19 // 20]]], *self._edges)
        for rung in range(self._lowest_rung, len(POINTS) - 1):
            if all(_disagreement(likelihood, theta, rung) < 10 * _AGREEMENT for theta in checked):
                break
        return self.clone(points=POINTS[rung])

    def _starts(self, start: Array) -> list[Array]:
        """An intercept as wide as the link flattens the slopes that the pilots saw."""
        return [np.append(1.25 * start[:-1], np.log(1.3 * self.family.links[0].width))]

    def _predictor(self, estimate: Estimate, which: Any, given: Any) -> Predictor:
        base = super()._predictor(estimate, which, given)
        predictor = InterceptPredictor(base.spec, base.family, base.slots, base.separation)
        if which != "conditional":
            return predictor
        slopes = functools.cache(lambda: self._intercept_slopes(estimate))
        return replace(predictor, intercepts=self._intercepts(estimate), slopes=slopes)

    def _intercept_slopes(self, estimate: Estimate) -> Array:
        """The derivative of each unit's predicted intercept in the parameters."""

        def slopes(block: Sample) -> Array:
            chain, indices, scalars = self.coordinates.jets(block, estimate.theta, 1)
            integral = self.family.integral(indices, scalars, block)
            found = integral.total([chain.jacobian(integral.mean_slopes(), block.size).T]).T
            found[:, -1] += integral.moments()[0]
            return found * self.coordinates.scale

        in_theta = self._likelihood(estimate.separation).sample.collect(slopes, units=True)
        return in_theta @ np.linalg.inv(self.coordinates.basis)

    def _intercepts(self, estimate: Estimate) -> pd.DataFrame:
        def moments(block: Sample) -> Array:
            return np.column_stack(self._integral(block, estimate.theta, 1).moments())

        values = self._likelihood(estimate.separation).sample.collect(moments, units=True)
        values = values * (estimate.theta[-1] > self.family.scalars[0].edges[0])
        return pd.DataFrame(values, self.dataset.unit_index, ["random_effects", "sd"])

    def _integral(self, block: Sample, theta: Array, order: int = 0) -> Integral:
        return self.family.integral(*self.coordinates.jets(block, theta, order)[1:], block)

    def _derived(self) -> dict[str, Callable[[float], float]]:
        variance, *others = {link.variance for link in self.family.links}
        if others or variance == np.inf:
            return {}
        return {"icc": lambda u: float(special.expit(2 * u - np.log(variance)))}


def _disagreement(likelihood: Likelihood, theta: Array, rung: int) -> float:
    """How far the log-likelihood moves from one rule to the next, even if errors cancel."""
    family = RandomIntercept(likelihood.family.links, POINTS[rung])

    def gaps(block: Sample) -> Array:
        integral = family.integral(*likelihood.coordinates.jets(block, theta, 0)[1:], block)
        coarse = integral.log
        integral.use(POINTS[rung + 1])
        gap = coarse - integral.log
        return np.array([weigh(block.unit_weights, power).sum() for power in (gap, gap * gap)])

    total, squares = likelihood.summed.sum(gaps, units=True) / likelihood.sample.totals.mean_weight
    return float(np.nan_to_num(abs(total) + np.sqrt(squares), nan=np.inf))


def _check_groups(dataset: Dataset) -> None:
    sample = dataset.sample
    if "groups" not in dataset.spec.option_columns:
        if len(dataset.spec.outcomes) == 1:
            raise ValueError("Give groups=, or several outcomes as in 'y1 + y2 ~ x'.")
        return
    groups = len(dataset.unit_index)
    if groups < 2 or (groups == sample.totals.trials and len(dataset.spec.outcomes) == 1):
        raise ValueError(
            f"There are {groups:,} group(s) for {sample.totals.trials:,.0f} trials, so sigma is "
            "not identified. It needs several groups, some with more than one trial."
        )
    if sample.sampling is not None:
        message = (
            "sampling_weights must be constant within each group, since the group is the unit."
        )
        require_constant_in_groups(sample, lambda block: block.sampling, message)
