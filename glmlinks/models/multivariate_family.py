"""The probabilities of the multivariate probit, and how they are fitted and predicted."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.copulas import Elliptical
from glmlinks.data import long_form
from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects.predictor import Indices, Predictor, at_limit
from glmlinks.fitting.family import Family, NoExpectedInformation, SingleIndex
from glmlinks.fitting.fit import Approximation, Fit, Run, in_turn
from glmlinks.fitting.parameters import Parameters, ScalarBlock
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls, search
from glmlinks.links import Probit, link_log_probability
from glmlinks.models.bivariate import Bivariate
from glmlinks.numerics import Array, Numeric, ghk, trivariate
from glmlinks.numerics.jet import Jet, compose
from glmlinks.numerics.scalars import CORRELATION, Scalar, between, log_share_positive_definite

_PAIR = Bivariate((Probit(), Probit()), Elliptical(np.inf))


class Multivariate(Family):
    """Probits with correlated errors. Up to three outcomes are exact; more are simulated."""

    is_concave = True
    failure_advice = (
        "The correlation matrix may be tending to a singular one, as it does when some pattern of "
        "two outcomes never occurs. Drop or merge an outcome, or use correlation='exchangeable'."
    )

    def __init__(self, spec: Specification, correlation: str, points: int, seed: int) -> None:
        self.spec, self.correlation, self.points, self.seed = spec, correlation, points, seed
        self.wide_spec = long_form.widen_specification(spec) if spec.outcome_levels else spec
        names = self.wide_spec.outcome_names
        size = len(names)
        self.links, self.cost = (Probit(),) * size, {2: 6, 3: 20}.get(size, points * size)
        self.has_costly_hessian = self.has_costly_profiles = size > 3
        self.pairs = list(itertools.combinations(range(size), 2))
        edge = 15.0 if size == 2 else np.inf
        one = Scalar("rho", CORRELATION, 0.0, (-edge, edge), 0.0, "independence")
        one = replace(one, is_searched=size == 2)
        if correlation == "unstructured":
            self.scalars = tuple(
                replace(one, name=f"rho({names[j]},{names[k]})") for j, k in self.pairs
            )
        elif size == 2:
            self.scalars = (one,)
        else:
            transform = between(-1 / (size - 1), 1, rate=2)
            zero = float(transform.unbounded(0.0))
            self.scalars = (replace(one, transform=transform, start=zero, null=zero),)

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
        if len(used) == 3:
            return trivariate.log_orthant(own, rhos, sides)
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

    def blocks(self) -> list[ScalarBlock]:
        """All correlations are one block."""
        if len(self.scalars) == 1:
            return [ScalarBlock("correlations", self.scalars)]
        share = log_share_positive_definite(len(self.links))
        return [ScalarBlock("correlations", self.scalars, log_valid_share=share, name="every rho")]

    def parameters(self, spec: Specification) -> Parameters:
        """The outcomes of long data share their one equation's coefficients."""
        own, copies = super().parameters(spec), len(spec.outcome_levels) or 1
        return replace(own, slots=own.slots * copies, rotations=own.rotations * copies)

    def arranged(self, sample: Sample) -> Sample:
        """A row for each group of long data."""
        levels = self.spec.outcome_levels
        return long_form.widen(sample, levels) if levels else sample

    def fit_in_stages(self, problem: Problem, run: Run, controls: Controls) -> Fit:
        """Climb with few points, finish with all, and measure the error with other scrambles."""
        if self.correlation == "unstructured" and len(self.links) > 2:
            _refuse_perfect_correlations(problem, self)
        if len(self.links) <= 3:
            return replace(run(problem, controls), approximation=Approximation(self.points, 0.0))

        def simulated(problem: Problem, points: int, seed: int) -> Problem:
            return replace(problem, family=Multivariate(self.spec, self.correlation, points, seed))

        few = simulated(problem, min(self.points, 32), self.seed)
        rough = run(few, replace(controls, tol=1e-3, is_rough=True))
        fit = in_turn(
            rough, run(problem, replace(controls, start=rough.theta, hessian=rough.hessian))
        )
        others = [simulated(fit.problem, self.points, self.seed + 1000 + i) for i in range(6)]
        error = np.std([other(fit.theta, 0).value for other in others], ddof=1)
        return replace(fit, approximation=Approximation(self.points, float(error)))

    def tuning_for_posterior(self, problem: Problem, thetas: Array | None) -> dict[str, Any]:
        """Simulation error hardly changes across a posterior, so few points serve it."""
        return {"points": min(self.points, 128)}

    def predictor(self, plain: Predictor, fit: Fit, which: Any, given: Any) -> Predictor:
        """See `HasPredictor`."""
        spec, copies = plain.spec, len(self.spec.outcome_levels)
        is_own = isinstance(which, Mapping) and list(which) == spec.outcome_names
        if copies and (given or not (is_own or which in ("mean", "linear"))):
            return LongPredictor(
                self.wide_spec, self, plain.slots * copies, plain.separation * copies, spec
            )
        family = SingleIndex(Probit()) if copies else self
        return RowPredictor(spec, family, plain.slots, plain.separation, self)

    def correlation_matrix(self, scalars: Sequence[float]) -> Array:
        """From the unbounded scalars."""
        matrix, upper = np.eye(len(self.links)), np.triu_indices(len(self.links), 1)
        rhos = [scalar.reported(u) for scalar, u in zip(self.scalars, scalars, strict=True)]
        matrix[upper] = matrix.T[upper] = rhos
        return matrix

    def nests(self, other: Family) -> bool:
        """See `Family.nests`."""
        return super().nests(other) and len(other.scalars) <= len(self.scalars)

    def outcome_facts(self, spec: Specification, name: str | None = None) -> list[tuple[str, str]]:
        """See `Family.outcome_facts`."""
        count = [("Outcomes per group", str(len(self.links)))] if spec.outcome_levels else []
        return super().outcome_facts(spec, name) + count

    def facts(self) -> list[tuple[str, str]]:
        """See `Family.facts`."""
        return [("Correlation", self.correlation)]

    def approximation_notes(self, points: int, error: float) -> list[str]:
        """See `Family.approximation_notes`."""
        note = (
            f"GHK simulation with {points:,} scrambled Sobol points; the log-likelihood's "
            f"simulation error is {error:.2g}. points= reduces it."
        )
        return [note] if error else []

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
class RowPredictor(Predictor):
    """Probabilities for the rows of the data, whose errors have the `joint` family."""

    joint: Multivariate

    def simulate(self, indices: Indices, rng: np.random.Generator) -> list[Array]:
        """Draw the latent errors themselves, which needs no simulated probability."""
        block, size = indices.rows.block, len(self.joint.links)
        units, columns = np.arange(block.size), np.arange(size)[:, None]
        if self.spec.outcome_levels:
            # A weight repeats a row, and the repeats of a group's rows are new groups.
            keys = pd.DataFrame({name: block.labels[name].codes for name in ("groups", "outcome")})
            keys["copy"] = keys.groupby(["groups", "outcome"]).cumcount()
            units = keys.groupby(["groups", "copy"]).ngroup().to_numpy()
            columns = keys["outcome"].to_numpy()[None]
        matrix = self.joint.correlation_matrix([scalar.value[0] for scalar in indices.scalars])
        errors = rng.multivariate_normal(np.zeros(size), matrix, units.max() + 1, method="eigh")
        pairs = zip(indices.linear, indices.sides, errors[units, columns], strict=True)
        return [(at_limit(index, side).value + error > 0) * 1.0 for index, side, error in pairs]


@dataclass(frozen=True, eq=False)
class LongPredictor(Predictor):
    """Joint probabilities from long data, with a row for each group."""

    long_spec: Specification

    @property
    def data_spec(self) -> Specification:
        """That of the long data."""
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


def _refuse_perfect_correlations(problem: Problem, family: Multivariate) -> None:
    """Find at once, from the exact likelihood of a pair, what simulation would crawl to."""
    sample, parameters, names = problem.sample, problem.parameters, family.wide_spec.outcome_names
    shown = np.array([sample.failures, sample.successes])
    for position, (j, k) in zip(parameters.scalars, family.pairs, strict=True):
        counts = shown[:, j] @ shown[:, k].T
        if counts.all():
            continue
        lost, won = shown * np.isin(range(len(names)), (j, k))[:, None]
        pair = replace(sample, successes=tuple(won), failures=tuple(lost), is_binary=False)
        own = np.unique(np.r_[parameters.slots[j], parameters.slots[k], position])
        free = np.eye(parameters.size)[:, own]
        found, _ = search(
            problem.over(pair), parameters, parameters.origin, Controls(1e-6, 25), free
        )
        if not found.converged and abs(found.point[position]) > 2:
            first, second = np.argwhere(counts == 0)[0]
            raise ValueError(
                f"No row has {names[j]} = {first} with {names[k]} = {second}, and their "
                f"correlation tends to {np.sign(found.point[position]):g}, so the likelihood has "
                "no maximum. Drop or merge one of them, use correlation='exchangeable', or fit "
                "the two with BivariateModel."
            )
