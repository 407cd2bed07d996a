"""Two correlated binary outcomes: joint, recursive, with selection, or seen only as a product."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from glmlinks import copulas
from glmlinks.copulas import Copula
from glmlinks.data.dataset import Dataset
from glmlinks.data.formula.text import caller_namespace
from glmlinks.data.messages import check_choice
from glmlinks.data.preparation import Layout, prepare
from glmlinks.data.reading.columns import Column
from glmlinks.data.sample import Sample
from glmlinks.effects.predictor import Event, Indices, Predictor
from glmlinks.effects.scenarios import constant_column
from glmlinks.fitting.family import Family, NoExpectedInformation
from glmlinks.fitting.search import Estimate
from glmlinks.fitting.separation import success_share
from glmlinks.links import Link, link_log_probability
from glmlinks.models.base import Model, links_of
from glmlinks.models.observations import OBSERVATIONS
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.jet import Jet


class Bivariate(Family):
    """Two links joined by a copula."""

    cost = 6

    def __init__(self, links: tuple[Link, ...], copula: Copula) -> None:
        self.links, self.copula, self.scalars = links, copula, (copula.scalar,)
        self.is_concave = all(link.log_concave for link in links) and copula.name == "gaussian"

    def log_probability(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], signs: Sequence[Numeric]
    ) -> Jet:
        """See `Family.log_probability`."""
        if np.all(signs[0]) and np.all(signs[1]):
            return self.copula.log_cell(self.links, indices, signs, scalars[0])
        margins = [
            link_log_probability(link, index, sign)
            for link, index, sign in zip(self.links, indices, signs, strict=True)
            if np.any(sign)
        ]
        alone = sum(margins[1:], margins[0]) if margins else indices[0] * 0.0
        if not np.any(both := signs[0] * signs[1] != 0):
            return alone
        # Rows with one outcome get a harmless index, since their cell is not used.
        filled = [np.where(both, sign, 1.0) for sign in signs]
        cell = self.copula.log_cell(
            self.links, [i.where(both) for i in indices], filled, scalars[0]
        )
        return cell.where(both, alone)


class Recursive(Bivariate):
    """One outcome is a regressor of the other. The likelihood is the usual one."""

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Any:
        """Refuse, since other results would change the design."""
        raise NoExpectedInformation("In a recursive model the design depends on an outcome.")


class Selection(Bivariate):
    """The second outcome is seen only after a success in the first."""

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Iterator[tuple[Jet, Numeric]]:
        """See `Family.possible_results`."""
        is_whole = (block.trials(0) > 0).all() and (block.trials(1) == block.successes[0]).all()
        if not is_whole or any(rows is not None and rows.any() for rows in block.incomplete):
            raise NoExpectedInformation("Some rows have a missing or infinite index.")
        return (
            (self.log_probability(indices, scalars, s), 1.0) for s in [(1, 1), (1, -1), (-1, 0)]
        )


class Product(Bivariate):
    """All that is seen is whether both outcomes are successes."""

    def __init__(self, links: tuple[Link, ...], copula: Copula) -> None:
        super().__init__(links, copula)
        self.is_concave = False

    def loglike(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """See `Family.loglike`."""
        both = self.log_probability(indices, scalars, (1, 1))
        return both.where(block.successes[0] > 0, both.log1mexp())

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Iterator[tuple[Jet, Numeric]]:
        """See `Family.possible_results`."""
        both = self.log_probability(indices, scalars, (1, 1))
        return iter([(both, 1.0), (both.log1mexp(), 1.0)])


class RecursivePredictor(Predictor):
    """The reduced form: the affected outcome's index is taken at each value of its cause."""

    @property
    def views(self) -> list[tuple[int, dict[str, Column]]]:
        """The two equations as observed, then the affected one at a failure and at a success."""
        affected = self._roles[1]
        return [(0, {}), (1, {}), (affected, self._cause_at(0)), (affected, self._cause_at(1))]

    def log_probability(self, indices: Indices, event: Event) -> Jet:
        """See `Predictor.log_probability`."""
        cause, affected = self._roles

        def through(value: int) -> Jet:
            views = [cause, 2 + value][:: affected - cause]
            return Predictor.log_probability(self, indices.select(views), {**event, cause: value})

        if cause in event:
            return (
                through(1).where(event[cause] == 1, through(0))
                if np.ndim(event[cause])
                else through(event[cause])
            )
        return through(0).logaddexp(through(1))

    def margin(self, indices: Indices, outcome: int) -> Jet | None:
        """Only the cause has a closed form."""
        return super().margin(indices, outcome) if outcome == self._roles[0] else None

    def equations_of(self, outcomes: Sequence[int]) -> tuple[int, ...]:
        """The affected outcome depends on both."""
        return (0, 1) if self._roles[1] in outcomes else (self._roles[0],)

    def placeholders(self, which: Any) -> dict[str, Column]:
        """Only the index uses the cause's observed value."""
        return {} if which == "linear" else self._cause_at(0)

    def caveats(self, which: Any) -> list[str]:
        """State the estimand."""
        cause, affected = (self.spec.outcome_names[j] for j in self._roles)
        if which == "linear":
            return [f"The index of {affected} holds {cause} at its observed value."]
        return [
            f"Reduced form: a variable acts on {affected} both directly and through {cause}. "
            f"Setting {cause} itself is an intervention on the equation of {affected}."
        ]

    @property
    def _roles(self) -> tuple[int, int]:
        assert self.spec.recursion is not None
        return self.spec.recursion

    def _cause_at(self, value: int) -> dict[str, Column]:
        outcome = self.spec.outcomes[self._roles[0]]
        return {
            outcome.name: constant_column(
                outcome.name, outcome.success if value else outcome.failure, None
            )
        }


class BivariateModel(Model, stored_as="bivariate"):
    """Two correlated binary outcomes, with any margins and a copula.

    If one outcome is on the other's right-hand side, the model is recursive, and its results
    have a ``treatment_effect``.

    Parameters
    ----------
    endog : array_like
        Two columns. In formulas: ``"y1 + y2 ~ x"`` or ``["y1 ~ x", "y2 ~ x + z"]``.
    exog : array_like, or a list of two
    link : Link, str, or a dict of them keyed by outcome
    copula : str, optional
        "gaussian", "t<df>", "plackett", "frank" or "clayton". By default the t copula of the same
        degrees of freedom if both links are one t, and else the Gaussian.
    observed : {"both", "selection", "product"}
        With "selection" the second outcome is seen only where the first is a success; elsewhere
        it and its own regressors may be missing. With "product" only their product is recorded:
        write it as the outcome of both formulas.
    **options
        As for `BinomialModel`. ``offset`` and ``success`` also take a dict keyed by outcome.

    Examples
    --------
    >>> import glmlinks as gl
    >>> health = gl.datasets.load("health_insurance")
    >>> model = gl.BivariateModel.from_formula("health + insurance ~ age", health, link="t8")
    >>> results = model.fit()
    """

    family: Bivariate
    _scalar_heading = "dependence"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "probit",
        copula: str | None = None,
        observed: str = "both",
        **options: Any,
    ) -> None:
        check_choice("observed", observed, OBSERVATIONS)
        keywords = ("link", "copula", "observed")
        observation = OBSERVATIONS[observed]
        layout = Layout("BivariateModel", 2, 2, keywords, False, observed == "both", observation)
        dataset = prepare(endog, exog, layout, options)
        if dataset.spec.observation.name != observed:
            raise ValueError("observed= changes how the data are read. Build the model again.")
        links, is_recursive = links_of(dataset, link, "probit"), dataset.spec.recursion is not None
        kind = {
            "both": Recursive if is_recursive else Bivariate,
            "selection": Selection,
            "product": Product,
        }
        family = kind[observed](links, copulas.resolve(copula, links))
        link = dict(zip(dataset.spec.outcome_names, links, strict=True))
        super().__init__(dataset, family, link=link, copula=copula, observed=observed)
        self.title = {
            Bivariate: "Bivariate model",
            Recursive: "Recursive bivariate model",
            Selection: "Bivariate model with sample selection",
            Product: "Bivariate model with partial observability",
        }[type(family)]
        self._predictor_class = RecursivePredictor if is_recursive else Predictor
        if observed == "product":
            self._has_limit = False
            self._failure_advice = (
                "With only a product observed, this usually means that the data do not identify "
                "the model. Each equation needs strong continuous regressors that the other lacks."
            )
            if not isinstance(endog, Dataset) and not (self._exclusions(0) or self._exclusions(1)):
                raise ValueError(
                    "The model is not identified: with only the product observed and the same "
                    "variables in both equations, the two cannot be told apart. Give one equation "
                    "a variable that the other lacks."
                )

    @property
    def copula(self) -> str:
        """The name of the copula in use."""
        return self.family.copula.name

    def _exclusions(self, equation: int) -> set[str]:
        ours, theirs = (self.spec.equations[j].design.variables for j in (equation, 1 - equation))
        return set(ours) - set(theirs)

    def _starts(self, start: Array) -> list[Array]:
        if self.spec.observation.name == "product":
            return self._product_starts(start)
        starts = super()._starts(start)
        if type(self.family) is not Bivariate:
            # Dependence and a regressor's effect can stand in for each other, with a maximum each.
            starts += [np.append(start[:-1], start[-1] + shift) for shift in (-1.0, 1.0)]
        return starts

    def _product_starts(self, start: Array) -> list[Array]:
        """Share the product's probability and slopes out between the equations in several ways."""
        share, starts = success_share(self.dataset.sample), []
        for first in (0.5, 0.2, 0.8):
            for shift in (0.0, -0.7, 0.7):
                theta = start.copy()
                parts = zip(
                    self.spec.equations,
                    self.coordinates.slots,
                    self.family.links,
                    (first, 1 - first),
                    strict=True,
                )
                for equation, slot, link, power in parts:
                    constant = np.linalg.solve(equation.design.basis, equation.design.constant)
                    theta[slot] += (link(share**power) - link(share)) * constant
                theta[-1] += shift
                starts.append(theta)
        return starts

    def _scored(self) -> list[tuple[str, Any, Any]]:
        first, second = super()._scored()
        if self.spec.observation.name == "product":
            return [(self._product_name, "all", None)]
        return [
            first,
            (*second[:2], first[1] if self.spec.observation.name == "selection" else None),
        ]

    @property
    def _product_name(self) -> str:
        return " * ".join(dict.fromkeys(outcome.sources[0].name for outcome in self.spec.outcomes))

    def _simulate(
        self, estimate: Estimate, sample: Sample, rng: np.random.Generator
    ) -> dict[str, Array]:
        drawn = super()._simulate(estimate, sample, rng)
        first, second = drawn.values()
        if self.spec.observation.name == "product":
            return {self._product_name: first * second}
        if self.spec.observation.name == "selection":
            second[first == 0] = np.nan
        return drawn

    def _extends(self, other: Any) -> bool:
        return super()._extends(other) and other.copula == self.copula

    def _facts(self) -> list[tuple[str, str]]:
        return [("Margins", self._link_name), ("Copula", self.copula)]

    def _derived(self) -> dict[str, Callable[[float], float]]:
        return {"Kendall's tau": self.family.copula.kendall_tau}

    def _notes(self) -> list[str]:
        names, notes = self.spec.outcome_names, []
        if self.spec.observation.name == "product":
            return [f"Only {self._product_name} is observed."]
        if self.spec.observation.name == "selection":
            notes.append(f"{names[1]} is observed only where {self.spec.outcomes[0].event}.")
        first = self.spec.recursion[0] if self.spec.recursion else 0
        if type(self.family) is not Bivariate and not self._exclusions(first):
            notes.append(
                f"No variable explains {names[first]} without also explaining {names[1 - first]}, "
                "so the dependence is identified by the model's functional form alone."
            )
        return notes


def biprobit(
    formula: str | Sequence[str], data: Any, subset: Any = None, **options: Any
) -> BivariateModel:
    """`BivariateModel.from_formula`, whose default is the bivariate probit."""
    options["eval_env"] = caller_namespace(options.get("eval_env"), 1)
    return BivariateModel.from_formula(formula, data, subset, **options)
