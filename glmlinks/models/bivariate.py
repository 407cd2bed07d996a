"""Two correlated binary outcomes: joint, recursive, with selection, or seen only as a product."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from glmlinks import copulas
from glmlinks.copulas import Copula
from glmlinks.data.dataset import Dataset
from glmlinks.data.layout import Layout
from glmlinks.data.messages import check_choice
from glmlinks.data.reading.columns import Column
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects.predictor import Event, Indices, Predictor
from glmlinks.effects.scenarios import constant_column
from glmlinks.fitting.family import Family, NoExpectedInformation
from glmlinks.fitting.parameters import Parameters, ScalarBlock
from glmlinks.links import Link, link_log_probability
from glmlinks.models.base import Model, dataset_of, links_of, passed_on
from glmlinks.models.observations import OBSERVATIONS
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.jet import Jet
from glmlinks.results import Results


class Bivariate(Family):
    """Two links joined by a copula."""

    cost = 6
    title = "Bivariate model"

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

    def blocks(self) -> list[ScalarBlock]:
        """See `Family.blocks`."""
        return [ScalarBlock("dependence", self.scalars, {"Kendall's tau": self.copula.kendall_tau})]

    def nests(self, other: Family) -> bool:
        """See `Family.nests`."""
        return isinstance(other, Bivariate) and other.copula.name == self.copula.name

    def facts(self) -> list[tuple[str, str]]:
        """See `Family.facts`."""
        return [("Margins", super().facts()[0][1]), ("Copula", self.copula.name)]


class OneAfterAnother(Bivariate):
    """The first outcome affects the second, or whether it is seen."""

    def starts(self, start: Array, parameters: Parameters, dataset: Dataset) -> list[Array]:
        """Dependence and a regressor's effect can stand in for each other, with a maximum each."""
        return [np.append(start[:-1], start[-1] + shift) for shift in (0.0, -1.0, 1.0)]

    def notes(self, spec: Specification) -> list[str]:
        """See `Family.notes`."""
        first, second = spec.recursion or (0, 1)
        if _has_own_variable(spec, first):
            return []
        names = spec.outcome_names
        return [
            f"No variable explains {names[first]} without also explaining {names[second]}, "
            "so the dependence is identified by the model's functional form alone."
        ]


class Recursive(OneAfterAnother):
    """One outcome is a regressor of the other. The likelihood is the usual one."""

    title = "Recursive bivariate model"

    def predictor(self, plain: Predictor, fit: Any, which: Any, given: Any) -> Predictor:
        """See `HasPredictor`."""
        return RecursivePredictor(plain.spec, self, plain.slots, plain.separation)

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Any:
        """Refuse, since other results would change the design."""
        raise NoExpectedInformation("In a recursive model the design depends on an outcome.")


class Selection(OneAfterAnother):
    """The second outcome is seen only after a success in the first."""

    title = "Bivariate model with sample selection"

    def observed_events(self, spec: Specification) -> list[tuple[str, Any, Any]]:
        """The second is judged given selection."""
        first, (name, which, _) = super().observed_events(spec)
        return [first, (name, which, first[1])]

    def as_observed(self, drawn: list[Array], spec: Specification) -> dict[str, Array]:
        """See `Family.as_observed`."""
        return super().as_observed([drawn[0], np.where(drawn[0] == 0, np.nan, drawn[1])], spec)

    def notes(self, spec: Specification) -> list[str]:
        """See `Family.notes`."""
        first, second = spec.outcomes
        return [f"{second.name} is observed only where {first.event}.", *super().notes(spec)]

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

    title = "Bivariate model with partial observability"
    has_limit = False
    failure_advice = (
        "With only a product observed, this usually means that the data do not identify the "
        "model. Each equation needs strong continuous regressors that the other lacks."
    )

    def __init__(self, links: tuple[Link, ...], copula: Copula) -> None:
        super().__init__(links, copula)
        self.is_concave = False

    def starts(self, start: Array, parameters: Parameters, dataset: Dataset) -> list[Array]:
        """Share the product's probability out between the equations in several ways."""
        share, starts = dataset.sample.totals.success_share, []
        for first, shift in itertools.product((0.5, 0.2, 0.8), (0.0, -0.7, 0.7)):
            theta = np.append(start[:-1], start[-1] + shift)
            for j, power in enumerate((first, 1 - first)):
                design, link = dataset.spec.equations[j].design, self.links[j]
                constant = np.linalg.solve(design.basis, design.constant)
                theta[parameters.slots[j]] += (link(share**power) - link(share)) * constant
            starts.append(theta)
        return starts

    def observed_events(self, spec: Specification) -> list[tuple[str, Any, Any]]:
        """The product alone."""
        return [(_product_name(spec), "all", None)]

    def as_observed(self, drawn: list[Array], spec: Specification) -> dict[str, Array]:
        """See `Family.as_observed`."""
        return {_product_name(spec): drawn[0] * drawn[1]}

    def notes(self, spec: Specification) -> list[str]:
        """See `Family.notes`."""
        return [f"Only {_product_name(spec)} is observed."]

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
            views = [cause, 2 + value] if cause < affected else [2 + value, cause]
            return Predictor.log_probability(self, indices.select(views), {**event, cause: value})

        if cause not in event:
            return through(0).logaddexp(through(1))
        if np.ndim(event[cause]):
            return through(1).where(event[cause] == 1, through(0))
        return through(event[cause])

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


class BivariateModel(Model[Results], stored_as="bivariate"):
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
    offset, freq_weights, sampling_weights, subset, missing, success
        As for `BinomialModel`. ``offset`` and ``success`` also take a dict keyed by outcome.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    See Also
    --------
    biprobit, MultivariateProbit

    References
    ----------
    Ashford and Sowden (1970), Multi-variate probit analysis, *Biometrics* 26.

    Examples
    --------
    >>> import glmlinks as gl
    >>> health = gl.datasets.load("health_insurance")
    >>> model = gl.BivariateModel.from_formula("health + insurance ~ age", health, link="t8")
    >>> results = model.fit()
    """

    family: Bivariate

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "probit",
        copula: str | None = None,
        observed: str = "both",
        offset: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        strata: Any = None,
        psu: Any = None,
        fpc: Any = None,
        replicate_weights: Any = None,
        replicate_scale: float | None = None,
        missing: str = "drop",
        success: Any = None,
        subset: Any = None,
        **unknown: Any,
    ) -> None:
        check_choice("observed", observed, OBSERVATIONS)
        keywords, observation = ("link", "copula", "observed"), OBSERVATIONS[observed]
        layout = Layout("BivariateModel", 2, 2, keywords, False, observed == "both", observation)
        dataset = dataset_of(locals(), layout)
        spec, links = dataset.spec, links_of(dataset, link, "probit")
        if spec.observation != observation:
            raise ValueError("observed= changes how the data are read. Build the model again.")
        kinds = {"selection": Selection, "product": Product}
        kind = kinds.get(observed, Recursive if spec.recursion else Bivariate)
        if kind is Product and not (_has_own_variable(spec, 0) or _has_own_variable(spec, 1)):
            raise ValueError(
                "The model is not identified: with only the product observed and the same "
                "variables in both equations, the two cannot be told apart. Give one equation "
                "a variable that the other lacks."
            )
        link, self.title = dict(zip(spec.outcome_names, links, strict=True)), kind.title
        family = kind(links, copulas.resolve(copula, links))
        super().__init__(dataset, family, link=link, copula=copula, observed=observed)

    @classmethod
    def from_formula(
        cls,
        formula: str | Sequence[str],
        data: Any,
        subset: Any = None,
        *,
        link: Any = "probit",
        copula: str | None = None,
        observed: str = "both",
        offset: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        strata: Any = None,
        psu: Any = None,
        fpc: Any = None,
        replicate_weights: Any = None,
        replicate_scale: float | None = None,
        missing: str = "drop",
        success: Any = None,
        eval_env: Any = None,
        **unknown: Any,
    ) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula, data, subset, eval_env
            As in `Model.from_formula`.
        link, copula, observed, offset, freq_weights, sampling_weights, missing, success
            As for `BivariateModel`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))

    @property
    def copula(self) -> str:
        """The name of the copula in use."""
        return self.family.copula.name


def biprobit(
    formula: str | Sequence[str],
    data: Any,
    subset: Any = None,
    *,
    link: Any = "probit",
    copula: str | None = None,
    observed: str = "both",
    offset: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    strata: Any = None,
    psu: Any = None,
    fpc: Any = None,
    replicate_weights: Any = None,
    replicate_scale: float | None = None,
    missing: str = "drop",
    success: Any = None,
    eval_env: Any = None,
    **unknown: Any,
) -> BivariateModel:
    """A model of two outcomes; by default the bivariate probit.

    Parameters
    ----------
    formula, data, subset, eval_env
        As in `Model.from_formula`.
    link, copula, observed, offset, freq_weights, sampling_weights, missing, success
        As for `BivariateModel`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    Returns
    -------
    BivariateModel

    See Also
    --------
    MultivariateProbit, RandomInterceptModel

    Examples
    --------
    >>> import glmlinks as gl
    >>> people = gl.datasets.load("health_insurance")
    >>> results = gl.biprobit("health + insurance ~ age", people).fit()
    """
    return BivariateModel.from_formula(**passed_on(locals()))


def _has_own_variable(spec: Specification, equation: int) -> bool:
    ours, theirs = (spec.equations[j].design.variables for j in (equation, 1 - equation))
    return not set(ours) <= set(theirs)


def _product_name(spec: Specification) -> str:
    return " * ".join(dict.fromkeys(outcome.sources[0].name for outcome in spec.outcomes))
