"""The probabilities of a model with normal random effects."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import special

from glmlinks.data.dataset import Dataset
from glmlinks.data.random_terms import RandomEffects
from glmlinks.data.sample import Sample
from glmlinks.fitting.family import Contributions, Family, NoExpectedInformation, SingleIndex
from glmlinks.fitting.parameters import Parameters, Restriction, ScalarBlock
from glmlinks.links import Link, StudentT, link_log_probability
from glmlinks.models.mixed.integral import Integral, Responses, Tier
from glmlinks.models.mixed.structure import Root, blocks_of, loadings, moment_spreads
from glmlinks.numerics import Array, Numeric
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.levels import run_starts

#: Predictions have no fit to check their error, so they get enough points for about 1e-7.
_PREDICTION_POINTS = 48
#: About so many rows times points make a block.
_BLOCK_CELLS = 2**19


class Mixed(Family):
    """Outcomes that are independent given the normal effects of their nested groups.

    In predictions, the outcomes' indices are followed by the columns that have random slopes.

    Attributes
    ----------
    random : RandomEffects
    points : tuple of int
        For each tier of the quadrature, from the outermost.
    is_free : bool
        Whether the scalars are the free ones of `structure`, which only a search uses.
    """

    can_stack = False
    failure_advice = (
        "A slope's variable may be too skewed for its random effect, and better logged. Or else, "
        "simplify the random terms."
    )
    odds_ratio_meaning = (
        "Each ratio is conditional: it compares two rows with the same random effects. For the "
        "population-averaged ratio, use contrast(..., measure='odds_ratio')."
    )

    def __init__(
        self,
        links: tuple[Link, ...],
        random: RandomEffects,
        points: tuple[int, ...],
        is_free: bool = False,
    ) -> None:
        self.links, self.random, self.points, self.is_free = links, random, points, is_free
        self.is_concave = all(link.log_concave for link in links)
        self.structure = [blocks_of(term) for term in random.terms]
        self.scalars = tuple(scalar for block in self.blocks() for scalar in block.scalars)
        self.finest_tol = 1e-6 if len(self.scalars) == 1 else 1e-5
        self.has_costly_profiles = max(len(term.names) for term in random.terms) > 2
        self.cost = len(links) * (self.nodes(points) + 6)

    def changed(self, **changes: Any) -> Self:
        """The same with other `points`, or other scalars."""
        return type(self)(
            self.links, self.random, **{"points": self.points, "is_free": self.is_free, **changes}
        )

    @property
    def dimensions(self) -> list[int]:
        """The variables that a group of each tier has."""
        return [len(self.random.terms[k].names) for k in self.random.order]

    def nodes(self, points: Sequence[int]) -> int:
        """At how many points each row is evaluated."""
        return math.prod(count**size for count, size in zip(points, self.dimensions, strict=True))

    def roots(self, scalars: Sequence[Jet]) -> tuple[list[Root], Any]:
        """For each grouping, a root of its covariance; and whether the scalars are valid."""
        roots, is_valid, at = [], True, 0
        for blocks in self.structure:
            whole: Root = {}
            for block in blocks:
                own, at = scalars[at : at + block.size], at + block.size
                root, is_fine = (block.free_root(own), True) if self.is_free else block.root(own)
                start = len({a for a, _ in whole})
                whole |= {(start + a, start + b): entry for (a, b), entry in root.items()}
                is_valid = is_valid & is_fine
            roots.append(whole)
        return roots, is_valid

    def tiers(self, roots: list[Root], block: Sample) -> list[Tier]:
        """Those of a block of whole units."""
        if block.random is None:
            return [Tier(block.unit_starts, loadings(roots[0], [None]), self.points[0])]
        return [
            self._tier(k, roots[k], block, n)
            for k, n in zip(self.random.order, self.points, strict=True)
        ]

    def _tier(self, k: int, root: Root, block: Sample, points: int) -> Tier:
        assert block.random is not None
        term, starts = self.random.terms[k], run_starts(block.random.codes[k])
        return Tier(
            starts,
            loadings(root, term.columns(block.random.slopes[k].T)),
            points,
            term.is_intercept,
        )

    def integral(self, indices: Sequence[Jet], roots: list[Root], block: Sample) -> Integral:
        """That of a block of whole units."""
        responses = Responses(self.links, indices, block.signs, block)
        return Integral(responses, self.tiers(roots, block), indices[0].order)

    def contributions(
        self, chain: Chain, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Contributions:
        """See `Family.contributions`."""
        roots, is_valid = self.roots(scalars)
        integral, coupling = self.integral(indices, roots, block), None
        if block.unit_starts is not None and integral.order == 2:
            coupling = integral.coupling(integral.scores(chain), block.unit_weights)
        return Contributions(np.where(is_valid, integral.log, -np.inf), integral.jet(), coupling)

    def arranged(self, sample: Sample) -> Sample:
        """With the rows of each group together, in blocks that suit the points."""
        if not isinstance(sample, Sample) or sample.random is None:
            return sample
        order = np.lexsort([sample.random.codes[k] for k in reversed(self.random.order)])
        sample = sample if (np.diff(order) == 1).all() else sample.take(order)
        return replace(sample, block_rows=2 * max(_BLOCK_CELLS // self.cost, 200))

    def variance(self, indices: Sequence[Jet], scalars: Sequence[Jet]) -> Jet:
        """That of the sum of each row's random effects."""
        slopes = iter(indices[len(self.links) :])
        squares = (
            loading * loading
            for term, root in zip(self.random.terms, self.roots(scalars)[0], strict=True)
            for loading in loadings(root, term.columns(slopes))
        )
        return functools.reduce(operator.add, squares)

    def margin(self, outcome: int, indices: Sequence[Jet], scalars: Sequence[Jet]) -> Jet | None:
        """Only a probit stays one when it is averaged over the random effects."""
        link = self.links[outcome]
        if isinstance(link, StudentT) and link.df == np.inf:
            return indices[outcome] * (1 + self.variance(indices, scalars)) ** -0.5
        return None

    def applies_link_to_index(self, equations: int) -> bool:
        """It does, given the random effects."""
        return True

    def log_probability(
        self, indices: Sequence[Jet], scalars: Sequence[Jet], signs: Sequence[Numeric]
    ) -> Jet:
        """The population average, with each row as a unit of its own."""
        j, *others = [j for j, sign in enumerate(signs) if np.any(sign)] or [0]
        if not others and (margin := self.margin(j, indices, scalars)) is not None:
            return link_log_probability(self.links[j], margin, signs[j])
        spread = (self.variance(indices, scalars) + 1e-30) ** 0.5
        tiers = [Tier(None, [spread], max(self.points[-1], _PREDICTION_POINTS))]
        order = min(indices[j].order, spread.order)
        if others:
            result = Integral(
                Responses(self.links, indices[: len(signs)], signs), tiers, order
            ).jet()
            result.value = np.minimum(result.value, 0)
            return result
        # Integrate the less likely result, whose relative error then serves both.
        side = np.where(indices[j].value < self.links[j](0.5), 1.0, -1.0)
        tail = Integral(Responses([self.links[j]], [indices[j]], [side]), tiers, order).jet()
        return tail.where(side == signs[j], tail.log1mexp()).where(signs[j] != 0)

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
        """The link's and the random effects'."""
        return self.links[outcome].variance + self.variance(indices, scalars).value

    @property
    def error_variance(self) -> float:
        """That of the links, if they have one that is finite; else NaN."""
        variance, *others = {link.variance for link in self.links}
        return np.nan if others or variance == np.inf else variance

    def blocks(self) -> list[ScalarBlock]:
        """A lone intercept comes with its intraclass correlation."""
        blocks = [*own for own in self.structure]
        if self.is_free:
            return [block.free() for block in blocks]
        is_alone = sum(block.size for block in blocks) == 1
        found, variance = [block.reported(is_alone) for block in blocks], self.error_variance
        if is_alone and self.random.terms[0].is_intercept and np.isfinite(variance):
            icc = {"icc": lambda u: float(special.expit(2 * u - np.log(variance)))}
            return [replace(found[0], derived=icc)]
        return found

    def hypotheses(self, parameters: Parameters) -> list[Restriction]:
        """That each standard deviation is zero."""
        found = []
        for i, scalar in parameters.scalars.items():
            if scalar.is_spread:
                meaning = f" ({scalar.null_meaning})" if scalar.null_meaning else ""
                row, value = np.eye(parameters.size)[[i]], np.array([scalar.null])
                own = Restriction(f"{scalar.name} = 0{meaning}", row, value, on_boundary=True)
                found.append(parameters.with_dependants(own))
        return found

    def nests(self, other: Family) -> bool:
        """Whether it has every random effect and correlation of another family."""
        if not isinstance(other, Mixed):
            return False
        if other.random.terms[0].grouping is None:
            return any("Intercept" in term.names for term in self.random.terms)
        return other.random.entries <= self.random.entries

    def starts(self, start: Array, parameters: Parameters, dataset: Dataset) -> list[Array]:
        """Random effects flatten the slopes that a pooled fit sees."""
        width, count = self.links[0].width, parameters.coefficients
        spreads, steepening = [np.array([1.3 * width])], 1.25
        if dataset.spec.random is not None and isinstance(dataset.sample, Sample):
            indices = parameters.jets(dataset.sample, start, 2)[1]
            rows = SingleIndex(self.links[0]).loglike(indices, [], dataset.sample)
            spreads, steepening = moment_spreads(self.random, dataset.sample, rows, width)
        blocks, slopes = (
            [*own for own in self.structure],
            steepening * start[:count],
        )
        edges = np.cumsum([len(block.names) for block in blocks])[:-1]
        parts = np.split(np.concatenate(spreads), edges)
        starts = [block.start(own) for block, own in zip(blocks, parts, strict=True)]
        if not self.is_free:
            starts = [block.as_reported(free) for block, free in zip(blocks, starts, strict=True)]
        return [np.concatenate([slopes, *starts])]

    @property
    def tuning(self) -> dict[str, Any]:
        """See `Family.tuning`."""
        return {"points": self.points if self.random.terms[0].grouping else self.points[0]}

    def facts(self) -> list[tuple[str, str]]:
        """With the number of each grouping's levels."""
        named = (term for term in self.random.terms if term.grouping)
        return super().facts() + [("Groups", f"{term.levels:,} of {term.name}") for term in named]

    def approximation_notes(self, points: int, error: float) -> list[str]:
        """See `Family.approximation_notes`."""
        note = f"{self.method}; log-likelihood error about {error:.0e}."
        if np.isnan(self.error_variance):
            note += " There is no intraclass correlation, for lack of one finite error variance."
        return [note]

    @property
    def method(self) -> str:
        """How the likelihood is computed."""
        grids = (
            " x ".join([str(n)] * size)
            for n, size in zip(self.points, self.dimensions, strict=True)
        )
        return f"Adaptive quadrature with {', then '.join(grids)} points"
