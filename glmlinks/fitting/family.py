"""What a model states: its probabilities in a few indices and scalars, and what it observes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.fitting.parameters import Parameters, Restriction, ScalarBlock
from glmlinks.links import Link, link_log_probability
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.scalars import Scalar


class Contributions(NamedTuple):
    """A block's share of the log-likelihood.

    Attributes
    ----------
    units : ndarray
        Each unit's log-likelihood, before its weight.
    rows : Jet
        The derivatives, shared out among the rows.
    coupling : ndarray or None
        The part of the Hessian that ties the rows of a unit together.
    pull : ndarray or None
        The part of the gradient that is not shared out, where a block is one unit.
    """

    units: Array
    rows: Jet
    coupling: Array | None = None
    pull: Array | None = None


class Family:
    """The mathematics of a model, without data. Only `log_probability` must be written.

    Indices come in the order of the equations, and scalars on their unbounded scale. Rows run
    along the last axis; leading axes hold many parameter vectors, so all arithmetic broadcasts.

    Attributes
    ----------
    links : tuple of Link
        One for each outcome.
    scalars : tuple of Scalar
    cost : int
        Roughly how many link evaluations a row takes, which sets the size of batches.
    overhead : int
        What each parameter vector takes besides, in the same unit, even within a batch.
    finest_tol : float
        A search with a finer tolerance would be lost in the errors of its approximation.
    has_costly_profiles : bool
        Whether they take minutes, and so are made only on request.
    has_costly_hessian : bool
        Whether second derivatives cost many times as much as first ones.
    can_stack : bool
        Whether it has second derivatives for many parameter vectors at once.
    is_concave : bool
        Whether the log-likelihood is concave in the indices. Unless a family says so, a fit looks
        for several maxima.
    is_binomial : bool
        Whether it is the plain binomial, which alone takes Firth's method and a dispersion.
    is_least_squares : bool
        Whether `loglike` is half the squared errors, negated.
    is_quasi : bool
        Whether `loglike` only gives an equation for the mean, so that errors need a sandwich.
    has_dependent_trials : bool
        Whether the trials of a row depend on each other.
    has_limit : bool
        Whether quasi-complete separation leaves a limit that can be reported.
    no_likelihood, no_probabilities, no_sandwich, no_prior : str
        Why there is no likelihood, prediction, independent unit or default prior; or empty.
    scalar_heading, failure_advice, separation_advice, odds_ratio_meaning : str
        What tables and messages say.
    """

    links: tuple[Link, ...]
    scalars: tuple[Scalar, ...] = ()
    cost, overhead = 1, 0
    finest_tol = 0.0
    has_costly_hessian = is_concave = is_binomial = is_least_squares = has_dependent_trials = False
    can_stack = has_limit = True
    has_costly_profiles = False
    no_likelihood = no_probabilities = no_sandwich = no_prior = ""
    is_quasi = False
    scalar_heading = "other parameters"
    failure_advice = "Try other start_params or a larger maxiter, or simplify the model."
    separation_advice = (
        "For finite estimates, use fit_regularized('cauchy'), or drop or merge those terms."
    )
    odds_ratio_meaning = "Each ratio holds the other terms constant."

    # Its probabilities.

    def log_probability(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], signs: Sequence[Numeric]
    ) -> Jet:
        """The log-probability that each outcome is a success (1), a failure (-1) or either (0)."""
        raise NotImplementedError

    def margin(self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]) -> Jet | None:
        """The link of an outcome's probability of success, if that has a closed form."""
        return indices[outcome]

    def applies_link_to_index(self, equations: int) -> bool:
        """Whether each outcome's own probability is its link's function of its index alone."""
        indices = [Jet(np.ones(1), {}, {}, 0) for _ in range(equations)]
        scalars = [Jet(np.full(1, scalar.start), {}, {}, 0) for scalar in self.scalars]
        return all(self.margin(j, indices, scalars) is indices[j] for j in range(len(self.links)))

    def loglike(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """Each row's log-likelihood, without binomial coefficients."""
        if block.is_binary or len(block.successes) > 1:
            return self.log_probability(indices, scalars, block.signs)
        success, failure = (self.log_probability(indices, scalars, [sign]) for sign in (1, -1))
        return repeated(success, block.successes[0]) + repeated(failure, block.failures[0])

    def contributions(
        self, chain: Chain, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Contributions:
        """The log-likelihood of a block. Families whose units are groups override this."""
        rows = self.loglike(indices, scalars, block)
        return Contributions(rows.value, rows)

    def possible_results(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Iterator[tuple[Jet, Numeric]]:
        """The log-probability of each thing that a row could show, and how many times it could."""
        observed = [block.trials(j) > 0 for j in range(len(self.links))]
        # Patterns that differ only in an unobserved outcome are one result.
        times = block.trials() if block.has_counts else 0.5 ** sum(~seen * 1 for seen in observed)
        for pattern in itertools.product((1, -1), repeat=len(self.links)):
            signs = [
                s if seen.all() else s * seen for s, seen in zip(pattern, observed, strict=True)
            ]
            yield self.log_probability(indices, scalars, signs), times

    def information(self, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample) -> Jet:
        """A jet whose second derivatives are each row's expected information in the indices."""
        total = Jet(np.zeros(block.size), {}, {}, 2)
        for result, times in self.possible_results(indices, scalars, block):
            chance = np.exp(result.value) * times
            for (k, a), (m, b) in itertools.product(result.first.items(), repeat=2):
                if k <= m:
                    term = np.where(chance > 0, chance * a * b, 0.0)
                    total.second[k, m] = total.second.get((k, m), 0.0) + term
        return total

    def latent_variance(
        self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]
    ) -> Numeric:
        """The variance of the error behind an outcome."""
        return self.links[outcome].variance

    def variance_inflation(self, trials: Array, scalars: Array) -> Numeric:
        """The variance of a count over the binomial's."""
        return 1.0

    def count_distribution(self, trials: Array, probability: Array, scalars: Array) -> Any:
        """The scipy distribution of each row's successes."""
        return stats.binom(trials.astype(np.int64), probability)

    @property
    def has_fixed_curvature(self) -> bool:
        """Whether the observed information is the expected one."""
        return self.is_least_squares or (self.is_binomial and self.links[0].is_logistic)

    # Its parameters, and how they are fitted.

    def blocks(self) -> list[ScalarBlock]:
        """The scalars in their blocks; by default one each."""
        return [ScalarBlock(self.scalar_heading, (scalar,)) for scalar in self.scalars]

    def parameters(self, spec: Specification) -> Parameters:
        """By default each equation has coefficients of its own."""
        designs = [equation.design for equation in spec.equations]
        return Parameters.of(designs, spec.coefficient_names, self.blocks())

    def arranged(self, sample: Sample) -> Sample:
        """A dataset's sample, in the rows that the likelihood reads."""
        return sample

    def starts(self, start: Array, parameters: Parameters, dataset: Dataset) -> list[Array]:
        """Where to search from, given a theta that fits each outcome on its own."""
        return [start]

    @property
    def tuning(self) -> dict[str, Any]:
        """The options of its model that a fit chooses for itself."""
        return {}

    def hypotheses(self, parameters: Parameters) -> list[Restriction]:
        """The simpler models that a summary tests: by default, each block at its null."""
        found = []
        for block in parameters.blocks:
            if (one := block.scalars[0]).null is not None:
                value = round(float(one.reported(one.null)), 9) + 0.0  # never minus zero
                meaning = f" ({one.null_meaning})" if one.null_meaning else ""
                rows = np.eye(parameters.size)[parameters.positions(block)]
                nulls = np.array([scalar.null for scalar in block.scalars], dtype=float)
                name = f"{block.name or one.name} = {value:g}{meaning}"
                found.append(Restriction(name, rows, nulls, one.null in one.edges))
        return found

    def nests(self, other: Family) -> bool:
        """Whether its dependence includes that of another family."""
        return type(other) is type(self)

    # What it observes, and what tables say of it.

    def observed_events(self, spec: Specification) -> list[tuple[str, Any, Any]]:
        """For each observed outcome: its name, and the ``which`` and ``given`` that predict it."""
        return [(outcome.name, {outcome.name: outcome.success}, None) for outcome in spec.outcomes]

    def as_observed(self, drawn: list[Array], spec: Specification) -> dict[str, Array]:
        """What would be observed of simulated outcomes."""
        return dict(zip(spec.outcome_names, drawn, strict=True))

    def outcome_facts(self, spec: Specification, name: str | None = None) -> list[tuple[str, str]]:
        """What a summary says of the outcomes, or of the one that a user has named."""
        events = [own.event if own.form == "binary" else own.name for own in spec.outcomes]
        if name is not None or len(events) == 1:
            return [("Outcome", name or events[0])]
        return [(f"Outcome {j + 1}", event) for j, event in enumerate(events)]

    def facts(self) -> list[tuple[str, str]]:
        """What a summary says of the model."""
        names = dict.fromkeys(link.name for link in self.links)
        return [("Link", ", ".join(names))] if names else []

    def notes(self, spec: Specification) -> list[str]:
        """What a summary adds below its table."""
        return []

    def approximation_notes(self, points: int, error: float) -> list[str]:
        """The same, for a fit whose likelihood had so many points and so large an error."""
        return []


class NoExpectedInformation(ValueError):
    """A model's expected information is not a sum over rows that we can form."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"{reason} So there is no expected information, and no leverage for HC2 and HC3. Use "
            "information='observed' with cov_type 'nonrobust', 'robust', 'HC0', 'HC1' or 'cluster'."
        )


class SingleIndex(Family):
    """One outcome whose probability is a link's distribution function of one index."""

    def __init__(self, link: Link) -> None:
        self.links = (link,)

    def log_probability(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], signs: Sequence[Numeric]
    ) -> Jet:
        """See `Family.log_probability`."""
        index = self.margin(0, indices, scalars)
        assert index is not None
        return link_log_probability(self.links[0], index, signs[0])


class Reshaped(Family):
    """For predictions: a family whose link moves with one more scalar, from `low` to `high`."""

    def __init__(self, middle: Family, low: Family, high: Family, rate: float) -> None:
        self.links, self.cost = middle.links, 3 * middle.cost
        self._families, self._rate = (middle, low, high), rate

    def log_probability(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], signs: Sequence[Numeric]
    ) -> Jet:
        """See `Family.log_probability`."""
        middle, low, high = (
            f.log_probability(indices, scalars[:-1], signs) for f in self._families
        )
        return (
            middle
            + (high - low).where(np.isfinite(high.value - low.value)) * self._rate * scalars[-1]
        )

    def margin(self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]) -> None:
        """None, since the link itself is uncertain."""


def repeated(log_probability: Jet, count: Array) -> Jet:
    """A log-probability times a count; zero where the count is, however unlikely the event."""
    product = log_probability * count
    return product if log_probability.value.min(initial=0) > -1e100 else product.where(count > 0)
