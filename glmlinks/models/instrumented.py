"""The likelihood of a probit with continuous endogenous regressors, and its reduced form."""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.observation import Observation
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects.predictor import Predictor
from glmlinks.fitting.family import Family, NoExpectedInformation, SingleIndex
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.parameters import Parameters, Restriction, ScalarBlock
from glmlinks.inference import redesigned, tests
from glmlinks.inference.anderson_rubin import ReducedForm
from glmlinks.inference.fitted import Inference, remembered
from glmlinks.links import Probit, link_log_probability
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.jet import Jet, correlation_root
from glmlinks.numerics.scalars import CORRELATION, Scalar, positive

#: Below this first-stage F, Wald's intervals are not to be trusted.
_WEAK = 10


class Instrumented(Observation):
    """One binary outcome. Each further equation explains one of its continuous regressors."""

    name = "instrumented"
    has_first_stages = True


class Triangular(Family):
    """A probit and linear first stages, with normal errors.

    A first stage has its regressor, negated, as its offset: so its index is its residual, negated.

    Attributes
    ----------
    spreads : sequence of float
        The regressors' standard deviations, which are the units of their equations.
    """

    is_concave = True
    no_prior = (
        "The first stages are on the scales of their regressors, which no default prior fits."
    )
    separation_advice = "For finite estimates, drop or merge those terms."

    def __init__(self, spec: Specification, spreads: Sequence[float]) -> None:
        self.links, self.spreads, self.cost = (Probit(),), spreads, 2 * len(spreads) + 1
        *names, outcome = [equation.name for equation in (*spec.equations[1:], spec.equations[0])]
        is_one, edges = len(names) == 1, (-15.0, 15.0) if len(names) == 1 else (-np.inf, np.inf)
        self._pairs = list(itertools.combinations(range(len(names) + 1), 2))
        labels = (
            f"{names[a]},{names[b]}" if b < len(names) else f"{outcome},{names[a]}"
            for a, b in self._pairs
        )
        self.scalars = (
            *(
                Scalar("sigma" if is_one else f"sigma({name})", positive(spread), is_searched=False)
                for name, spread in zip(names, spreads, strict=True)
            ),
            *(
                Scalar(
                    "rho" if is_one else f"rho({label})",
                    CORRELATION,
                    0.0,
                    edges,
                    0.0,
                    is_searched=is_one,
                )
                for label in labels
            ),
        )

    def loglike(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """The density of the residuals, times the outcome's probability given them."""
        count = len(self.spreads)
        root, is_valid = correlation_root(
            dict(zip(self._pairs, scalars[count:], strict=True)), count + 1
        )
        normals: list[Jet] = []
        terms, index = [], indices[0]
        for a, spread in enumerate(self.spreads):
            own = indices[1 + a] * ((-scalars[a]).exp() * (-1 / spread))
            own = functools.reduce(
                operator.sub, (root[a, b] * e for b, e in enumerate(normals)), own
            )
            normals.append(own / root[a, a] if a else own)
            e, constant = normals[-1], np.log(spread * np.sqrt(2 * np.pi))
            terms.append(e.apply((-0.5 * e.value**2 - constant, -e.value, -1.0)))
            terms.append(-(scalars[a] + root[a, a].log()))
            index = index + root[count, a] * e
        total = sum(
            terms, link_log_probability(self.links[0], index / root[count, count], block.signs[0])
        )
        return total if np.all(is_valid) else total.where(is_valid, -np.inf)

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Any:
        """Refuse, since a regressor's values cannot be listed."""
        raise NoExpectedInformation("The endogenous regressors are continuous.")

    def applies_link_to_index(self, equations: int) -> bool:
        """The average structural function does."""
        return True

    def blocks(self) -> list[ScalarBlock]:
        """All are one block."""
        return [ScalarBlock("errors", self.scalars)]

    def parameters(self, spec: Specification) -> Parameters:
        """With each first stage in units of its regressor."""
        units = zip(spec.equations, [1.0, *self.spreads], strict=True)
        designs = [replace(eq.design, basis=eq.design.basis * unit) for eq, unit in units]
        return Parameters.of(designs, spec.coefficient_names, self.blocks())

    def hypotheses(self, parameters: Parameters) -> list[Restriction]:
        """That no regressor's error is correlated with the outcome's."""
        count = len(self.spreads)
        rows = np.eye(parameters.size)[-len(self._pairs) :][[b == count for _, b in self._pairs]]
        return [Restriction.of_zeros("rho = 0 (exogeneity)" if count == 1 else "exogeneity", rows)]

    def starts(self, start: Array, parameters: Parameters, dataset: Dataset) -> list[Array]:
        """Each first stage by least squares, and no endogeneity."""
        start, count = start.copy(), len(self.spreads)
        matrix = parameters.basis[parameters.slots[1], parameters.slots[1]]

        def products(block: Sample) -> Array:
            columns = np.column_stack(
                [block.designs[1] @ matrix, *(-block.offset(1 + a) for a in range(count))]
            )
            return linalg.weighted_cross(columns, block.individuals, columns)

        sample, size = dataset.sample.thinned or dataset.sample, len(matrix)
        cross = sample.sum(products) / sample.sum(lambda block: block.individuals.sum())
        slopes = np.linalg.lstsq(cross[:size, :size], cross[:size, size:])[0]
        residual, deviations = linalg.unit_diagonal(
            cross[size:, size:] - cross[size:, :size] @ slopes
        )
        for a, slot in enumerate(parameters.slots[1:]):
            start[slot] = slopes[:, a] * self.spreads[0] / self.spreads[a]
        rhos = [np.arctanh(0.999 * residual[a, b]) if b < count else 0.0 for a, b in self._pairs]
        start[parameters.coefficients :] = [*np.log(deviations / self.spreads), *rhos]
        return [start]

    def predictor(self, plain: Predictor, fit: Fit, which: Any, given: Any) -> Predictor:
        """See `HasPredictor`."""
        spec = replace(plain.spec, equations=plain.spec.equations[:1])
        return StructuralPredictor(
            spec, SingleIndex(Probit()), plain.slots[:1], plain.separation[:1]
        )


class StructuralPredictor(Predictor):
    """The outcome's own equation, which needs no instruments."""

    def caveats(self, which: Any) -> list[str]:
        """See `Predictor.caveats`."""
        return ["The average structural function: the probability if the regressors were set so."]


def excluded_instruments(spec: Specification) -> list[str]:
    """The first stages' columns that the outcome's equation lacks."""
    own, first = (equation.design for equation in spec.equations[:2])
    return [name for name in first.names if name not in own.all_names]


class InstrumentedInference(Inference):
    """Adds what the reduced form says of the instruments."""

    @property
    @remembered("reduced_form")
    def reduced_form(self) -> dict[str, Any]:
        """Each first stage's ``F``, and the ``params`` and covariance ``root`` of `ReducedForm`."""
        spec = self.dataset.spec
        names = [equation.design.names for equation in spec.equations[1:]]
        reduced = redesigned.refit(
            self, [names[0], *names], lambda rows: [rows.designs[1], *rows.designs[1:]]
        )
        parameters, places = reduced.fit.parameters, []
        for equation in spec.equations:
            own = (f"{equation.name}~{name}" for name in excluded_instruments(spec))
            places.append([parameters.names.index(name) for name in own])
        identity, values = np.eye(parameters.size), reduced.fit.unbounded.copy()
        walds = (tests.wald(reduced, Restriction.of_zeros("", identity[own])) for own in places[1:])
        # Maximum likelihood does not discount the first stage's degrees of freedom.
        factor = 1 - len(names[0]) / self.nobs
        statistics = [factor * t.statistic / (t.df if t.df_denom == np.inf else 1) for t in walds]
        values[parameters.coefficients] = np.log(reduced.fit.params[parameters.coefficients])
        chosen = [*places[0], *places[1], parameters.coefficients, parameters.size - 1]
        root = reduced.loadings(identity[chosen], is_unbounded=True)
        return {"F": statistics, "params": values[chosen], "root": root}

    @property
    def why_no_anderson_rubin(self) -> str:
        """Empty if there is that interval."""
        spec = self.dataset.spec
        own, first, *others = spec.equations
        is_once = set(own.design.names) - set(first.design.names) == {first.name}
        if others or not is_once or own.offset:
            return "needs one endogenous regressor, in one term, and no offset"
        return ""

    def anderson_rubin(self, alpha: float) -> Array:
        """A row for each interval of the coefficients that the test does not reject."""
        params, root = self.reduced_form["params"], self.reduced_form["root"]
        return ReducedForm(params, root @ root.T).confidence_set(alpha, self.df)

    def fit_facts(self) -> list[tuple[str, str]]:
        """See `Inference.fit_facts`. A density has no pseudo-R-squared."""
        stages = zip(self.dataset.spec.equations[1:], self.reduced_form["F"], strict=True)
        return super().fit_facts()[:-1] + [
            (f"First-stage F, {eq.name}", f"{f:.2f}") for eq, f in stages
        ]

    def notes(self) -> list[str]:
        """See `Inference.notes`."""
        spec, notes = self.dataset.spec, []
        if not self.why_no_anderson_rubin:
            found = " and ".join(f"{a:.4g} to {b:.4g}" for a, b in self.anderson_rubin(0.05))
            found = found or "empty, so the instruments contradict each other"
            notes.append(f"Anderson-Rubin 95% interval for {spec.equations[1].name}: {found}.")
        if min(self.reduced_form["F"]) < _WEAK:
            notes.append("The instruments are weak, so the table's intervals may be too narrow.")
        return [f"Excluded instruments: {', '.join(excluded_instruments(spec))}.", *notes]
