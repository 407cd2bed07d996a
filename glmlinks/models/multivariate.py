"""The multivariate probit, by simulated maximum likelihood."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from glmlinks.copulas import Elliptical
from glmlinks.data import long_form
from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import check_choice
from glmlinks.data.preparation import Layout, prepare
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects.predictor import Predictor
from glmlinks.fitting.family import Family, NoExpectedInformation, SingleIndex
from glmlinks.fitting.problem import Kernel, Likelihood
from glmlinks.fitting.search import Controls, Estimate, search
from glmlinks.links import Probit, link_log_probability
from glmlinks.models.base import Model
from glmlinks.models.bivariate import Bivariate
from glmlinks.models.results import Results
from glmlinks.models.settings import require_constant_in_groups
from glmlinks.numerics import Array, Numeric, ghk
from glmlinks.numerics.cone import Cone
from glmlinks.numerics.jet import Jet, compose
from glmlinks.numerics.scalars import CORRELATION, Scalar, between

MAX_OUTCOMES = 12
_PAIR = Bivariate((Probit(), Probit()), Elliptical(np.inf))


class Multivariate(Family):
    """Probits with correlated errors. One or two outcomes are exact; more are simulated."""

    has_costly_hessian = is_concave = True

    def __init__(self, names: Sequence[str], exchangeable: bool, points: int, seed: int) -> None:
        size = len(names)
        self.links, self.points, self.seed = (Probit(),) * size, points, seed
        self.pairs = list(itertools.combinations(range(size), 2))
        self.cost = 6 if size == 2 else points * size
        one = Scalar(
            "rho",
            CORRELATION,
            0.0,
            (-15.0, 15.0) if size == 2 else (-np.inf, np.inf),
            0.0,
            "independence",
        )
        if exchangeable and size > 2:
            transform = between(-1 / (size - 1), 1, rate=2)
            zero = float(transform.unbounded(0.0))
            self.scalars = (replace(one, transform=transform, start=zero, null=zero),)
        elif exchangeable:
            self.scalars = (one,)
        else:
            self.scalars = tuple(
                replace(one, name=f"rho({names[j]},{names[k]})") for j, k in self.pairs
            )

    def log_probability(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], signs: Sequence[Numeric]
    ) -> Jet:
        """See `Family.log_probability`."""
        used = [j for j, sign in enumerate(signs) if np.any(sign)] or [0]
        if len(used) == 1:
            return link_log_probability(self.links[0], indices[used[0]], signs[used[0]])
        if len(self.links) == 2:
            return _PAIR.log_probability(indices, scalars, signs)
        rhos = [self._correlation(scalars, pair) for pair in itertools.combinations(used, 2)]
        own, sides = [indices[j] for j in used], [signs[j] for j in used]
        if len(used) == 2:
            return _PAIR.log_probability(own, [((1 + rhos[0]) / (1 - rhos[0])).log() * 0.5], sides)
        return self._simulated([*own, *rhos], sides)

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Any:
        """Refuse where there are too many patterns to simulate each."""
        if len(self.links) > 4:
            raise NoExpectedInformation(
                "With over four outcomes there are too many patterns to sum."
            )
        return super().possible_results(indices, scalars, block)

    def _correlation(self, scalars: Sequence[Jet], pair: tuple[int, int]) -> Jet:
        number = self.pairs.index(pair) % len(scalars)
        u, transform = scalars[number], self.scalars[number].transform
        slope = transform.slope(u.value)
        return u.apply(
            (transform.natural(u.value), slope, slope * transform.log_slope_derivative(u.value))
        )

    def _simulated(self, arguments: list[Jet], signs: list[Numeric]) -> Jet:
        size, order = len(signs), min(jet.order for jet in arguments)
        values = [jet.value for jet in arguments]
        shape = np.broadcast_shapes(*map(np.shape, (*values, *signs)))

        def columns(parts: Sequence[Numeric]) -> Array:
            return np.stack([np.broadcast_to(part, shape).ravel() for part in parts], axis=1)

        means, sides = columns(values[:size]), columns(signs)
        rhos = (
            np.reshape(values[size:], (1, -1)) if values[-1].size == 1 else columns(values[size:])
        )

        def simulate(means: Array, rhos: Array, points: int) -> tuple[Array, Array]:
            matrix = np.ones((len(rhos), size, size))
            rows, cols = np.triu_indices(size, 1)
            matrix[:, rows, cols] = matrix[:, cols, rows] = rhos
            draws = ghk.sobol_points(size - 1, self.points, self.seed)[:, :points]
            return ghk.log_orthant(means, sides, matrix, draws, order > 0)

        value, gradient = simulate(means, rhos, self.points)
        first, second = [column.reshape(shape) for column in gradient.T], {}
        if order == 2:
            # Differences of the analytic gradient. Errors need fewer points than estimates do.
            fewer = min(self.points, max(self.points // 8, 64))
            base = simulate(means, rhos, fewer)[1]
            moved = [
                simulate(means + step[:size], rhos + step[size:], fewer)[1]
                for step in 1e-6 * np.eye(len(first))
            ]
            for a, b in itertools.combinations_with_replacement(range(len(first)), 2):
                second[a, b] = (
                    (moved[a][:, b] - base[:, b] + moved[b][:, a] - base[:, a]) / 2e-6
                ).reshape(shape)
        return compose(arguments, value.reshape(shape), first, second)


@dataclass(frozen=True, eq=False)
class LongPredictor(Predictor):
    """Joint probabilities from long data, with a row for each group."""

    long_spec: Specification | None = None

    @property
    def data_spec(self) -> Specification:
        """That of the long data."""
        assert self.long_spec is not None
        return self.long_spec

    def index(self, dataset: Dataset) -> pd.Index:
        """The groups."""
        return dataset.unit_index

    def labels_needed(self, which: Any) -> list[str]:
        """The groups and the outcomes."""
        return ["groups", "outcome"]

    def arranged(self, sample: Sample) -> Sample:
        """A row for each group."""
        return long_form.widen(sample, self.data_spec.outcome_levels)

    def caveats(self, which: Any) -> list[str]:
        """Say what a row is."""
        return ["Each row is a group, and a variable changes in all of its outcomes at once."]

    def _event(self, values: Mapping[str, Any]) -> dict[int, int]:
        return super()._event({str(name): value for name, value in values.items()})


class MultivariateResults(Results, stored_as="multivariate results"):
    """Results with the correlation matrix and the simulation's error."""

    model: MultivariateProbit

    @property
    def correlation(self) -> pd.DataFrame:
        """The correlations of the latent errors."""
        names = self.model._wide_spec.outcome_names
        matrix, upper = np.eye(len(names)), np.triu_indices(len(names), 1)
        matrix[upper] = matrix.T[upper] = self._finite_params[self.model.coordinates.coefficients :]
        return pd.DataFrame(matrix, names, names)

    @property
    def simulation_error(self) -> float:
        """The standard deviation of `llf` over other scrambles of the points."""
        return self._estimate.details["error"]

    def _notes(self) -> list[str]:
        note = (
            f"GHK simulation with {self._estimate.details['points']:,} scrambled Sobol points; the "
            f"log-likelihood's simulation error is {self.simulation_error:.2g}. points= reduces it."
        )
        return super()._notes() + [note] * (len(self.model.family.links) > 2)


class MultivariateProbit(Model, stored_as="multivariate"):
    """Two to twelve binary outcomes whose latent errors are jointly normal.

    Parameters
    ----------
    endog, exog : array_like
        Wide data have a column per outcome, written ``"y1 + y2 + y3 ~ x"`` or a formula each.
        Long data have one outcome, whose coefficients all of a group's rows share.
    groups, outcome : array_like or str, optional
        For long data: each row's unit, and which outcome it is. A unit may lack some outcomes.
    correlation : {"unstructured", "exchangeable"}
    points : int, optional
        Sobol points for the GHK simulator: a power of two. By default from 256 for many distinct
        rows to 16,384 for few.
    seed : int
        Scrambles the points. Results are the same in every run with the same seed.
    **options
        As for `BivariateModel`.

    Examples
    --------
    >>> import glmlinks as gl
    >>> ohio = gl.datasets.load("ohio")
    >>> model = gl.MultivariateProbit.from_formula("resp ~ smoke", ohio, groups="id", outcome="age")
    >>> results = model.fit()
    """

    title = "Multivariate probit"
    results_class = MultivariateResults
    family: Multivariate
    _scalar_heading = "correlations"
    _failure_advice = (
        "The correlation matrix may be tending to a singular one, as it does when some pattern of "
        "two outcomes never occurs. Drop or merge an outcome, or use correlation='exchangeable'."
    )

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        groups: Any = None,
        outcome: Any = None,
        correlation: str = "unstructured",
        points: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        check_choice("correlation", correlation, ["unstructured", "exchangeable"])
        if points is not None and points not in [2**power for power in range(4, 21)]:
            raise ValueError(f"points must be a power of two from 16 to 2**20, not {points!r}.")
        if (groups is None) != (outcome is None):
            raise ValueError("Long data need both groups= and outcome=.")
        span = (2, MAX_OUTCOMES) if groups is None else (1, 1)
        layout = Layout(
            "MultivariateProbit", *span, ("correlation", "points", "seed"), takes_counts=False
        )
        dataset = prepare(endog, exog, layout, options, groups=groups, outcome=outcome)
        spec = dataset.spec
        self._wide_spec = long_form.widen_specification(spec) if spec.outcome_levels else spec
        names = self._wide_spec.outcome_names
        if not 2 <= len(names) <= MAX_OUTCOMES:
            raise ValueError(
                f"MultivariateProbit takes 2 to {MAX_OUTCOMES} outcomes, not {len(names)}. "
                "RandomInterceptModel takes any number, with one correlation."
            )
        if groups is not None:
            _check_long(dataset, correlation)
        if points is None:
            rows = self._widen(dataset.sample, spec).collapsed.size
            points = 2 ** int(np.clip(np.log2(6e6 / (rows * len(names))), 8, 14))
        family = Multivariate(names, correlation == "exchangeable", points, seed)
        super().__init__(dataset, family, correlation=correlation, points=points, seed=seed)

    @staticmethod
    def _widen(sample: Sample, spec: Specification) -> Sample:
        return long_form.widen(sample, spec.outcome_levels) if spec.outcome_levels else sample

    def _likelihood(self, cones: Sequence[Cone | None] = ()) -> Likelihood:
        likelihood, copies = super()._likelihood(cones), len(self.spec.outcome_levels) or 1
        shared = replace(
            self.coordinates,
            slots=self.coordinates.slots * copies,
            rotations=self.coordinates.rotations * copies,
        )
        return Likelihood(Kernel(self.family, shared), self._widen(likelihood.sample, self.spec))

    def _refined(self, estimate: Any, controls: Controls) -> Estimate:
        """Climb with few points, finish with all, and measure the error with other scrambles."""
        if len(self.family.links) == 2:
            found, error = estimate(self, controls), 0.0
        else:
            self._refuse_perfect_correlations()
            rough = estimate(
                self.clone(points=min(self.family.points, 32)),
                replace(controls, tol=1e-3, is_rough=True),
            )
            finish = replace(controls, start=rough.theta, hessian=rough.hessian, explores=False)
            found = estimate(self, finish)
            found = replace(found, iterations=rough.iterations + found.iterations)
            others = [self.clone(seed=self.family.seed + 1000 + i) for i in range(6)]
            error = float(
                np.std(
                    [m._likelihood(found.separation)(found.theta, 0).value for m in others], ddof=1
                )
            )
        return replace(
            found, details={**found.details, "points": self.family.points, "error": error}
        )

    def _refuse_perfect_correlations(self) -> None:
        """Find at once, from the exact likelihood of a pair, what simulation would crawl to."""
        if self.options["correlation"] == "exchangeable":
            return
        likelihood, names = self._likelihood(), self._wide_spec.outcome_names
        shown = np.array([likelihood.sample.failures, likelihood.sample.successes])
        for position, (j, k) in enumerate(self.family.pairs, self.coordinates.coefficients):
            counts = shown[:, j] @ shown[:, k].T
            if counts.all():
                continue
            slots, identity = likelihood.coordinates.slots, np.eye(self.nparams)
            free = identity[:, np.unique(np.r_[slots[j], slots[k], position])]
            pair = replace(likelihood, sample=_only(likelihood.sample, (j, k)))
            found, _ = search(
                pair, self.family.scalars, np.zeros(self.nparams), Controls(1e-6, 25), free
            )
            if not found.converged and abs(found.point[position]) > 2:
                first, second = np.argwhere(counts == 0)[0]
                raise ValueError(
                    f"No row has {names[j]} = {first} with {names[k]} = {second}, and their "
                    f"correlation tends to {np.sign(found.point[position]):g}, so the likelihood "
                    "has no maximum. Drop or merge one of them, use correlation='exchangeable', "
                    "or fit the two with BivariateModel."
                )

    def _accurate_at(self, thetas: Array | None) -> Self:
        """Simulation error hardly changes across a posterior, so few points serve it."""
        return self.clone(points=min(self.family.points, 128))

    def _predictor(self, estimate: Estimate, which: Any, given: Any) -> Predictor:
        base, copies = super()._predictor(estimate, which, given), len(self.spec.outcome_levels)
        if not copies:
            return base
        is_own = isinstance(which, Mapping) and list(which) == self.spec.outcome_names
        if (which in ("mean", "linear") or is_own) and not given:
            return replace(base, family=SingleIndex(Probit()))
        return LongPredictor(
            self._wide_spec, self.family, base.slots * copies, base.separation * copies, self.spec
        )

    def _simulate(
        self, estimate: Estimate, sample: Sample, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Draw the latent errors themselves, which needs no simulated probability."""
        size, params = len(self.family.links), self._params(estimate.theta)
        matrix = np.eye(size)
        matrix[np.triu_indices(size, 1)] = matrix.T[np.triu_indices(size, 1)] = params[
            -self.k_extra :
        ]
        units, columns = np.arange(sample.size)[:, None], np.arange(size)
        if self.spec.outcome_levels:
            # A weight repeats a row, and the repeats of a group's rows are new groups.
            keys = pd.DataFrame({name: sample.labels[name].codes for name in ("groups", "outcome")})
            keys["copy"] = keys.groupby(["groups", "outcome"]).cumcount()
            units = keys.groupby(["groups", "copy"]).ngroup().to_numpy()[:, None]
            columns = keys[["outcome"]].to_numpy()
        errors = rng.multivariate_normal(np.zeros(size), matrix, units.max() + 1, method="eigh")
        latent = self._indices(estimate, sample) + errors[units, columns]
        return dict(zip(self.spec.outcome_names, (latent.T > 0) * 1.0, strict=True))

    def _extends(self, other: Any) -> bool:
        return super()._extends(other) and other.k_extra <= self.k_extra

    def _facts(self) -> list[tuple[str, str]]:
        return [("Correlation", self.options["correlation"])]

    def _outcome_facts(self, name: str | None = None) -> list[tuple[str, str]]:
        facts = super()._outcome_facts(name)
        return facts + [("Outcomes per group", str(len(self.family.links)))] * (
            len(self.spec.outcomes) == 1
        )


def _only(sample: Sample, outcomes: tuple[int, ...]) -> Sample:
    """The sample with the other outcomes unobserved."""

    def kept(counts: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(own * (j in outcomes) for j, own in enumerate(counts))

    return replace(
        sample, successes=kept(sample.successes), failures=kept(sample.failures), is_binary=False
    )


def _check_long(dataset: Dataset, correlation: str) -> None:
    sample, levels = dataset.sample, dataset.spec.outcome_levels
    if sample.weights is not None:
        message = "Weights must be constant within each group, since the group is the unit."
        require_constant_in_groups(sample, lambda block: block.weights, message)
    seen = (long_form.layout(sample, levels) >= 0) * 1.0
    together = (seen.T @ seen)[np.triu_indices(len(levels), 1)] > 0
    if not (together.all() if correlation == "unstructured" else together.any()):
        first, second = list(itertools.combinations(levels, 2))[int(np.argmin(together))]
        raise ValueError(
            f"No group has both the outcomes {first!r} and {second!r}, so their correlation is not "
            "identified. Check groups=, or use correlation='exchangeable'."
        )
