"""The integral over nested random effects for each group, with its derivatives.

A row's index is shifted by the sum of its loadings times standard normal variables, of which each
group has its own. Given those of a group, its subgroups are independent, so one `Integral` holds
the next. The points of each add a first axis to arrays; rows or groups run along the last.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.family import SingleIndex
from glmlinks.links import Link, link_log_probability
from glmlinks.numerics import Array, Numeric, hermite
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.jet import Jet, compose
from glmlinks.numerics.linalg import gram

#: Subgroups get so few points while the mode of their group is sought.
_LOCATING_POINTS = 5
#: First and second derivatives, by the numbers of their variables.
Derivatives = tuple[list[Array], dict[tuple[int, int], Array]]


class Tier(NamedTuple):
    """One level of groups.

    Attributes
    ----------
    starts : ndarray or None
        The first row of each; None if each row is a group.
    loadings : list of Jet
    points : int
        For each of its variables.
    is_intercept : bool
        Whether one variable shifts all of a group's rows the same way.
    """

    starts: Array | None
    loadings: list[Jet]
    points: int
    is_intercept: bool = True


@dataclass(frozen=True, eq=False)
class Responses:
    """The rows' outcomes, with their links and their indices before any random effect."""

    links: Sequence[Link]
    indices: Sequence[Jet]
    signs: Sequence[Numeric]
    block: Sample | None = None

    @property
    def frequency(self) -> Array | None:
        """What repeats a row within its group."""
        is_grouped = self.block is not None and "groups" in self.block.labels
        return self.block.frequency if self.block is not None and is_grouped else None

    def at(self, shift: Numeric, order: int) -> list[Jet]:
        """For each outcome, each row's log-probability, with derivatives in the shift."""
        jets = [Jet.variable(index.value + shift, 0, order) for index in self.indices]
        if self.block is not None and self.block.has_counts:
            return [SingleIndex(self.links[0]).loglike(jets, [], self.block)]
        return list(map(link_log_probability, self.links, jets, self.signs, strict=True))


class Terms:
    """The rows given all their random effects: what lies within the innermost `Integral`."""

    starts = None

    def __init__(self, responses: Responses, shift: Numeric, order: int) -> None:
        self.jets, self._frequency = responses.at(shift, order), responses.frequency

    @property
    def log(self) -> Array:
        """Each row's log-probability, times its frequency."""
        return self._total([jet.value for jet in self.jets])

    @functools.cached_property
    def slope(self) -> Array:
        """Its derivative in the shift."""
        return self._total([jet.first[0] for jet in self.jets])

    def along(self, columns: Sequence[Numeric]) -> Derivatives:
        """See `Integral.along`."""
        bend = self._total([jet.second[0, 0] for jet in self.jets])
        second = {(b, c): bend * (columns[b] * columns[c]) for b, c in _pairs(len(columns))}
        return [self.slope * column for column in columns], second

    def derivatives(self, order: int) -> Derivatives:
        """See `Integral.derivatives`."""
        second = {(j, j): jet.second[0, 0] for j, jet in enumerate(self.jets) if order == 2}
        return [jet.first[0] for jet in self.jets], second

    def mean_terms(self) -> list[Array]:
        """See `Integral.mean_terms`."""
        return [jet.value for jet in self.jets]

    def _total(self, values: Sequence[Array]) -> Array:
        return weigh(self._frequency, functools.reduce(np.add, values))


class Integral:
    """The probability of each group of the first tier, averaged over its variables.

    Attributes
    ----------
    log : ndarray
        The log of each group's probability.
    u : list of ndarray
        Each variable's points.
    shares, shift : ndarray
        Their weights given the group's data; and what they add to each row's index.
    inner : Integral or Terms
        What lies within, at each point.
    """

    log: Array
    inner: Integral | Terms

    def __init__(
        self,
        responses: Responses,
        tiers: Sequence[Tier],
        order: int,
        shift: Numeric = 0.0,
        near: Integral | Terms | None = None,
    ) -> None:
        """`shift` is that of the outer tiers, and `near` an integral at a similar one."""
        self.responses, self.tiers, self.order, self._shift = responses, tiers, order, shift
        self.starts, self._loadings = tiers[0].starts, [jet.value for jet in tiers[0].loadings]
        values = [index.value for index in responses.indices]
        shape = np.broadcast(shift, *self._loadings, *values, *responses.signs).shape
        self.rows = shape[-1]
        if self.starts is not None:
            self.sizes = np.diff(self.starts, append=self.rows)
            shape = (*shape[:-1], len(self.starts))
        self._has_heavy_tails = not all(link.log_concave for link in responses.links)
        self._near = near.inner if isinstance(near, Integral) and len(tiers) > 1 else None
        self.steps, crowds = self._steps()
        start = [np.zeros(shape)] * len(self._loadings)
        if isinstance(near, Integral) and near.log.shape == shape[-near.log.ndim :]:
            start = [np.broadcast_to(mode, shape) for mode in near.location.mode]
        self.location: hermite.Location = hermite.locate(self._integrand, start, self.steps, crowds)
        if self._has_heavy_tails:
            # By parts, a tail would never end. Stretched points that centre on the step serve.
            self.steps = np.zeros(1)
        self.use([tier.points for tier in tiers])

    def use(self, points: Sequence[int]) -> None:
        """Integrate with so many points in each tier."""
        self.points = tuple(points)
        nodes = hermite.nodes(self.location, points[0], self._has_heavy_tails)
        self.u, self._row_u = nodes.points, [self.by_row(u) for u in nodes.points]
        self.shift = self._shifted(self._row_u)
        self.inner = self._within(self.shift, points[1:], max(self.order, int(self.steps.any())))
        self.log, self.shares = hermite.integrate(
            nodes, self.total(self.inner.log), self._rise if self.steps.any() else None, self.steps
        )

    def release(self) -> None:
        """Free all that has a value for each row and point, until `use` is called again."""
        del self._row_u, self.shift, self.inner, self.u, self.shares
        self._near = None

    @property
    def nest(self) -> list[Integral]:
        """The integral itself, and those within it."""
        return [self, *(self.inner.nest if isinstance(self.inner, Integral) else [])]

    def total(self, values: Array) -> Array:
        """Add up values of what lies within, for each group."""
        return values if self.starts is None else np.add.reduceat(values, self._members, axis=-1)

    def total_of_rows(self, values: Array) -> Array:
        """The same for values of rows."""
        values = weigh(self.responses.frequency, values)
        return values if self.starts is None else np.add.reduceat(values, self.starts, axis=-1)

    def by_row(self, values: Array) -> Array:
        """Give each row its group's value."""
        return values if self.starts is None else np.repeat(values, self.sizes, axis=-1)

    def by_subgroup(self, values: Array, inner: Integral) -> Array:
        """Give each group of an integral within this one its group's value."""
        if inner is self:
            return values
        assert self.starts is not None and inner.starts is not None
        return values.take(np.searchsorted(self.starts, inner.starts, "right") - 1, axis=-1)

    def along(self, columns: Sequence[Numeric]) -> Derivatives:
        """The derivatives of `log` in the coefficients of further columns in the index."""
        first, second = self._totals(self.inner.along(columns))
        means = [mean(self.shares, slope) for slope in first]
        return means, {
            (b, c): mean(self.shares, bend + first[b] * first[c]) - means[b] * means[c]
            for (b, c), bend in second.items()
        }

    def derivatives(self, order: int) -> Derivatives:
        """Each row's, averaged given the data: in its indices, then its loadings from within."""
        slopes, bends = self.inner.derivatives(order)
        count, outcomes = len(slopes), range(len(self.responses.indices))
        shares, rise = self.by_row(self.shares), functools.reduce(np.add, slopes[: len(outcomes)])
        moved = [shares * u for u in self._row_u]
        first = [mean(shares, slope) for slope in slopes] + [mean(w, rise) for w in moved]
        second = {pair: mean(shares, bend) for pair, bend in bends.items()}
        if order < 2:
            return first, second
        # A loading acts as a shift of every index, times its variable.
        with_shift = [
            functools.reduce(np.add, (bends[j, k] for j in outcomes if (j, k) in bends))
            for k in range(count)
        ]
        for b, weights in enumerate(moved):
            second |= {(k, count + b): mean(weights, bend) for k, bend in enumerate(with_shift)}
        twice = functools.reduce(np.add, with_shift[: len(outcomes)])
        for b, c in _pairs(len(moved)):
            second[count + b, count + c] = mean(moved[b] * self._row_u[c], twice)
        if self.starts is None:  # otherwise this variance is in `coupling`
            slopes = [*slopes, *(u * rise for u in self.u)]
            for k, m in _pairs(len(slopes)):
                spread = mean(shares * slopes[k], slopes[m]) - first[k] * first[m]
                second[k, m] = second.get((k, m), 0.0) + spread
        return first, second

    @property
    def variables(self) -> list[Jet]:
        """Those of `derivatives`."""
        loadings = (jet for tier in reversed(self.tiers) for jet in tier.loadings)
        return [*self.responses.indices, *loadings]

    def jet(self) -> Jet:
        """The derivatives, row by row. For groups, the Hessian also needs `coupling`."""
        value = self.log if self.starts is None else np.zeros((*self.log.shape[:-1], self.rows))
        if not self.order:
            return Jet(value, {}, {}, 0)
        return compose(self.variables, value, *self.derivatives(self.order))

    def scores(self, chain: Chain) -> list[Array]:
        """For each integral of the `nest`: each group's score at each point, by parameter."""
        nest = self.nest
        last, terms = nest[-1], nest[-1].inner
        assert isinstance(terms, Terms)
        scores = np.zeros((len(chain.params), *last.shares.shape))
        tasks: list[tuple[Array, list[tuple[Jet, Numeric]]]] = [
            (weigh(self.responses.frequency, jet.first[0]), [(index, 1.0)])
            for jet, index in zip(terms.jets, self.responses.indices, strict=True)
        ]
        tasks += [(terms.slope, [])] if len(tasks) > 1 else []
        for own in nest:
            tasks[-1][1].extend(
                (jet, own.by_subgroup(u, last))
                for jet, u in zip(own.tiers[0].loadings, own.u, strict=True)
            )
        for slope, variables in tasks:
            sums = last.column_sums(slope)
            for jet, factor in variables:
                for key, rate in jet.first.items():
                    for matrix, positions in chain.pieces[key]:
                        scores[positions] += sums(matrix, rate) * factor
        found = [scores]
        for outer, inner in itertools.pairwise(nest[::-1]):
            found.append(inner.total(mean(outer.shares, found[-1].swapaxes(0, 1))))
        return found[::-1]

    def coupling(self, scores: list[Array], weights: Array | None) -> Array:
        """The sum over groups of the variance of their `scores`, given their data."""
        total: Numeric = 0.0
        chances = np.ones(self.log.shape) if weights is None else weights
        for outer, own, values in zip([self, *self.nest], self.nest, scores, strict=False):
            roots = np.sqrt(chances := outer.by_subgroup(chances, own))
            means = mean(own.shares, values.swapaxes(0, 1)) * roots
            scaled = values * (roots := np.sqrt(chances := chances * own.shares))
            scaled = scaled if np.isfinite(scaled.sum()) else np.where(roots > 0, scaled, 0.0)
            total += gram(scaled.reshape(len(values), -1).T) - gram(
                means.reshape(len(values), -1).T
            )
        return np.asarray(total)

    def own_moments(self) -> Derivatives:
        """The means of each group's variables and of their products, given its data."""
        first = [mean(self.shares, u) for u in self.u]
        second = {(b, c): mean(self.shares, self.u[b] * self.u[c]) for b, c in _pairs(len(first))}
        if self.steps.any():  # Stein's identity gives integrands that vanish where G is 1
            is_plain, rise = self.steps == 0, self._rise
            first[0] = np.where(is_plain, first[0], mean(self.shares, rise))
            second[0, 0] = np.where(is_plain, second[0, 0], 1 + mean(self.shares, self.u[0] * rise))
        return first, second

    def moments(self) -> Derivatives:
        """The same row by row, for the variables of all tiers from the first."""
        own, products = self.own_moments()
        first, second = (
            list(map(self.by_row, own)),
            {k: self.by_row(v) for k, v in products.items()},
        )
        if isinstance(self.inner, Integral):
            shares, (means, squares) = self.by_row(self.shares), self.inner.moments()
            count = len(first)
            first += [mean(shares, value) for value in means]
            second |= {(count + b, count + c): mean(shares, v) for (b, c), v in squares.items()}
            for (b, u), (c, value) in itertools.product(enumerate(self._row_u), enumerate(means)):
                second[b, count + c] = mean(shares * u, value)
        return first, second

    def mean_slopes(self, scores: list[Array]) -> list[list[tuple[Array, Array]]]:
        """For each variable of each tier: each group's mean, and its derivatives by parameter.

        Those are its covariances with the `scores`.
        """
        values = scores[0].swapaxes(0, 1)
        centre = mean(self.shares, values)
        own = zip(self.u, self.own_moments()[0], strict=True)
        found = [[(m, mean(self.shares * u, values) - m * centre) for u, m in own]]
        if isinstance(self.inner, Integral):
            for inner, tier in zip(
                self.inner.nest, self.inner.mean_slopes(scores[1:]), strict=True
            ):
                shares, gaps = (self.by_subgroup(x, inner) for x in (self.shares, values - centre))
                found.append(
                    [
                        (mean(shares, m), mean(shares, slopes.swapaxes(0, 1) + m[:, None] * gaps))
                        for m, slopes in tier
                    ]
                )
        return found

    def mean_terms(self) -> list[Array]:
        """For each outcome, each row's conditional log-probability, averaged given the data."""
        return [mean(self.by_row(self.shares), term) for term in self.inner.mean_terms()]

    def mean_shift(self) -> Array:
        """Each row's sum of random effects, averaged given the data."""
        loadings = (jet.value for tier in self.tiers for jet in tier.loadings)
        return sum(a * u for a, u in zip(loadings, self.moments()[0], strict=True))  # type: ignore[return-value]

    @functools.cached_property
    def _members(self) -> Any:
        """Where each group starts among what lies within it."""
        own, *inner = (tier.starts for tier in self.tiers)
        return np.searchsorted(np.asarray(inner[0]), np.asarray(own)) if inner else own

    @property
    def _rise(self) -> Array:
        """The derivative in an intercept's variable of each group's conditional log-probability."""
        assert isinstance(self.inner, Terms)
        return self._loadings[0] * self.total(self.inner.slope)

    def _shifted(self, row_u: Sequence[Array]) -> Array:
        shifts = (a * u for a, u in zip(self._loadings, row_u, strict=True))
        shift = functools.reduce(np.add, shifts)
        return shift + self._shift if np.ndim(self._shift) else shift

    def _within(self, shift: Array, points: Sequence[int], order: int) -> Any:
        if len(self.tiers) == 1:
            return Terms(self.responses, shift, order)
        tiers = [tier._replace(points=n) for tier, n in zip(self.tiers[1:], points, strict=True)]
        return Integral(self.responses, tiers, order, shift, self._near)

    def _totals(self, found: Derivatives) -> Derivatives:
        return list(map(self.total, found[0])), {k: self.total(v) for k, v in found[1].items()}

    def _integrand(self, u: Sequence[Array]) -> tuple[Callable[[], Array], list[Array], Any]:
        points = [min(tier.points, _LOCATING_POINTS) for tier in self.tiers[1:]]
        inner = self._near = self._within(self._shifted(list(map(self.by_row, u))), points, 2)
        return lambda: self.total(inner.log), *self._totals(inner.along(self._loadings))

    def column_sums(self, slope: Array) -> Callable[[Array, Numeric], Array]:
        """Gives each group's sum of the `slope` at each point, times each column and a rate."""
        groups = self.shares.shape[-1]
        members = self.by_row(np.arange(groups))
        plain = functools.cache(lambda: self.total(slope))
        flat = functools.cache(lambda: np.ascontiguousarray(slope.reshape(-1, self.rows).T))

        def sums(matrix: Array, rate: Numeric) -> Array:
            if len(matrix) == 1 and np.size(rate) == 1:
                return np.multiply.outer(np.ravel(matrix) * rate, plain())
            # One sparse product sums every column times every point's slope within each group.
            columns, width = np.asarray(matrix) * np.reshape(rate, (-1, 1)), matrix.shape[1]
            places = (members[:, None] + groups * np.arange(width)).ravel()
            layout = (columns.ravel(), places, np.arange(self.rows + 1) * width)
            summed = sparse.csc_array(layout, (groups * width, self.rows)) @ flat()
            return summed.reshape(width, groups, -1).mT.reshape(width, *self.shares.shape)

        return sums

    def _steps(self) -> tuple[Array, Array]:
        """The groups whose probability is a step that is sharp beside sigma, and their trials."""
        block, link = self.responses.block, self.responses.links[0]
        if len(self.tiers) > 1 or not self.tiers[0].is_intercept:
            return np.zeros(1), np.ones(1)
        if block is not None:
            won, lost = (self.total_of_rows(sum(x)) for x in (block.successes, block.failures))  # type: ignore[arg-type]
        else:
            signs = np.array(np.broadcast_arrays(*self.responses.signs))
            won, lost = np.sum(signs > 0, axis=0), np.sum(signs < 0, axis=0)
        direction, crowds = (lost == 0) * 1.0 - (won == 0), np.maximum(won + lost, 1)
        if not direction.any():
            return direction, crowds
        # The step is the distribution of the most extreme of the group's errors.
        sizes, kinds = np.unique(direction * crowds, return_inverse=True)
        tails = -np.expm1(np.log([[0.25], [0.75]]) / np.maximum(np.abs(sizes), 1))
        widths = np.abs(np.diff(link(np.where(sizes > 0, 1 - tails, tails)), axis=0))[0]
        is_sharp = self._loadings[0] > widths[kinds.reshape(np.shape(direction))]
        return direction * is_sharp, crowds


def mean(shares: Array, values: Array) -> Array:
    """A weighted sum over the points. One of no weight adds nothing, even if it is infinite."""
    if values.ndim > shares.ndim:
        shares = shares[:, None]
    total = np.einsum("q...,q...->...", shares, values)
    if np.isfinite(total).all():
        return total
    return np.where(shares != 0, shares * values, 0).sum(axis=0)


def _pairs(count: int) -> list[tuple[int, int]]:
    return list(itertools.combinations_with_replacement(range(count), 2))
