"""Crossed random effects: quadrature for the grouping with the most levels, Laplace for the rest.

Given the other groupings' effects, the levels of that one are independent, and are integrated
exactly. The other groupings have fewer levels, and so more rows in each, which is where Laplace's
approximation is good. With w their standard normal variables and F the log of the integrand, the
log-likelihood is F at its mode, less half the log-determinant of H, its negated Hessian in w.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.family import Contributions
from glmlinks.models.mixed.family import Mixed
from glmlinks.models.mixed.integral import Integral, Responses, Terms, Tier, mean
from glmlinks.models.mixed.structure import Root, as_matrix, loadings
from glmlinks.numerics import Array
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.jet import Jet, compose
from glmlinks.numerics.levels import run_starts
from glmlinks.numerics.parallel import add, parallel_map

#: The most effects under Laplace's approximation, and the most pairs of them within groups.
MOST_EFFECTS, _MOST_PAIRS = 3000, 5 * 10**8
#: The search for a mode ends at this gain.
_MODE_TOLERANCE = 1e-7
_CHUNK_ROWS, _CHUNK_PAIRS = 2**14, 2**20
#: Past so many rows times points, the chunks' values are computed again instead of being kept.
_KEPT_CELLS = 2**21


class Crossed(Mixed):
    """Groupings that are not nested. All rows together are one unit."""

    no_sandwich = (
        "With crossed effects all rows depend on each other, so there are no independent units "
        "for a sandwich, a bootstrap or a split. Use the model's own errors."
    )

    @property
    def outer(self) -> list[int]:
        """The groupings but for the one with the most levels."""
        return self.random.order[:-1]

    @functools.cached_property
    def effect_count(self) -> int:
        """How many effects those have."""
        return sum(self.random.terms[k].size for k in self.outer)

    def has_rough_hessian(self, rows: int) -> bool:
        """Whether the log-determinant bends enough to move some error by about a percent."""
        groups = self.random.terms[self.random.order[-1]].levels
        return self.effect_count > min(groups / 10, rows / 100)

    @property
    def is_exact(self) -> bool:
        """Whether those are so few that they get a quadrature too, as the first tier."""
        return len(self.points) == 2

    @property
    def overhead(self) -> int:  # type: ignore[override]
        """Each parameter vector has a search of its own for the mode."""
        return 0 if self.is_exact else 10**5

    @property
    def dimensions(self) -> list[int]:
        """See `Mixed.dimensions`."""
        return [self.effect_count, super().dimensions[-1]][-len(self.points) :]

    def tiers(self, roots: list[Root], block: Sample) -> list[Tier]:
        """See `Mixed.tiers`."""
        inner = self._tier(
            self.random.order[-1], roots[self.random.order[-1]], block, self.points[-1]
        )
        if not self.is_exact:
            return [inner]
        assert block.random is not None
        each = [
            loading * (block.random.codes[k] == level)
            for k in self.outer
            for level in range(self.random.terms[k].levels)
            for loading in self._tier(k, roots[k], block, 0).loadings
        ]
        return [Tier(np.zeros(1, dtype=np.intp), each, self.points[0], False), inner]

    def arranged(self, sample: Sample) -> Sample:
        """With the groups in the order of their size."""
        assert sample.random is not None
        codes = sample.random.codes[self.random.order[-1]]
        return sample.take(np.lexsort([codes, np.bincount(codes)[codes]]))

    def contributions(
        self, chain: Chain, indices: Sequence[Jet], scalars: Sequence[Jet], block: Sample
    ) -> Contributions:
        """See `Family.contributions`."""
        if self.is_exact:
            return super().contributions(chain, indices, scalars, block)
        (index,), order = indices, indices[0].order
        if chain.params.ndim > 1:
            values = [
                self.contributions(
                    Chain(params), [Jet(row, {}, {}, 0)], _constants(params, scalars), block
                ).units
                for params, row in zip(chain.params, index.value, strict=True)
            ]
            return Contributions(np.array(values), index)
        if order:  # the gradient of a log-determinant takes second derivatives
            index, *scalars = (replace(jet, order=2) for jet in (index, *scalars))
        found, empty = self.laplace(chain, index, scalars, block), Jet(index.value, {}, {}, order)
        if not (order and np.isfinite(found.value)):
            size = len(chain.params)
            return Contributions(np.array([found.value]), empty, np.full((size, size), np.nan))
        gradient, hessian = found.derivatives()
        block.memo["laplace"] = found  # the next one starts from it
        return Contributions(np.array([found.value]), empty, hessian, gradient)

    def laplace(self, chain: Chain, index: Jet, scalars: Sequence[Jet], block: Sample) -> Laplace:
        """The approximation at the chain's parameters."""
        if "crossing" not in block.memo:
            block.memo["crossing"] = _Crossing.of(self, block)
        return Laplace(
            self, block.memo["crossing"], chain, index, scalars, block.memo.get("laplace")
        )

    @property
    def method(self) -> str:
        """See `Mixed.method`."""
        if self.is_exact:
            return super().method
        *outer, inner = (self.random.terms[k].name for k in self.random.order)
        return f"{super().method} for {inner}, and Laplace's approximation for {', '.join(outer)}"


class _Chunk(NamedTuple):
    """Whole groups of about one size, each padded to the same number of cells.

    A cell is an outer effect that occurs in a group. `cells` adds up rows within those, times
    their columns; `effects` has each cell's number among all outer effects.
    """

    rows: slice
    block: Sample
    cells: Any
    effects: Array

    def of_cells(self, values: Array) -> Array:
        """From values for points and rows to sums for groups, cells and points."""
        return (self.cells @ values.T).reshape(*self.effects.shape, -1)


@dataclass(frozen=True, eq=False)
class _Crossing:
    """A sample's outer effects: their sparse design, and the chunks of rows."""

    design: Any
    chunks: list[_Chunk]

    @classmethod
    def of(cls, family: Crossed, block: Sample) -> _Crossing:
        assert block.random is not None
        terms, rows = family.random.terms, block.random
        parts = [terms[k].sparse_design(rows.codes[k], rows.slopes[k]) for k in family.outer]
        design, codes = sparse.hstack(parts, format="csr"), rows.codes[family.random.order[-1]]
        starts = run_starts(codes)
        sizes = np.diff(starts, append=block.size)
        pairs = np.minimum(sizes * design.nnz / block.size, design.shape[1]) ** 2
        if design.shape[1] > MOST_EFFECTS or pairs.sum() > _MOST_PAIRS:
            raise ValueError(
                f"Beside the grouping with the most levels there are {design.shape[1]:,} crossed "
                f"effects, with {pairs.sum():,.0f} pairs within its groups. The limits are "
                f"{MOST_EFFECTS:,} and {_MOST_PAIRS:,}. Absorb the factors: 'y ~ x | a + b'."
            )
        marks = [starts // _CHUNK_ROWS, np.cumsum(pairs) // _CHUNK_PAIRS, np.log2(sizes + 12) // 1]
        edges = [*starts[np.diff(marks, prepend=-1).any(axis=0)].tolist(), block.size]
        chunks = [
            _chunk(slice(a, b), block, design[a:b].tocoo(), codes[a:b])
            for a, b in itertools.pairwise(edges)
        ]
        return cls(design, chunks)


def _chunk(rows: slice, block: Sample, entries: Any, codes: Array) -> _Chunk:
    groups, count = np.cumsum(np.diff(codes, prepend=-1) != 0) - 1, entries.shape[1]
    kinds, cells = np.unique(groups[entries.row] * count + entries.col, return_inverse=True)
    owners = kinds // count
    places = np.arange(len(kinds)) - np.searchsorted(owners, owners)
    effects = np.zeros((groups[-1] + 1, places.max() + 1), dtype=np.intp)
    effects[owners, places] = kinds % count
    positions = (owners * effects.shape[1] + places)[cells]
    table = sparse.csr_array((entries.data, (positions, entries.row)), (effects.size, len(codes)))
    return _Chunk(rows, block.take(rows), table, effects)


class Laplace:
    """The approximation at one theta.

    Attributes
    ----------
    value : float
    mode : ndarray
        That of w.
    root : sparse array
        From w to the outer effects.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        family: Crossed,
        crossing: _Crossing,
        chain: Chain,
        index: Jet,
        scalars: Sequence[Jet],
        earlier: Laplace | None,
    ) -> None:
        self.family, self.crossing, self._chain, self._index = family, crossing, chain, index
        self._roots, is_valid = family.roots(scalars)
        self.root, self.mode, factor = self._whole(as_matrix), np.zeros(family.effect_count), None
        self._integrals: list[Any] = [None] * len(crossing.chunks)
        if earlier is not None:
            self.mode, factor = earlier.guess(chain.params)
            self._integrals = list(earlier._integrals)  # noqa: SLF001
        self._keeps_all = crossing.design.shape[0] * family.nodes(family.points) <= _KEPT_CELLS
        self._tiers = [family.tiers(self._roots, chunk.block) for chunk in crossing.chunks]
        self.value = self._climb(factor) if np.all(is_valid) else -np.inf

    def guess(self, params: Array) -> tuple[Array, Any]:
        """The mode at other parameters, by its `derivatives`; and H's factor, if that is near."""
        change = self._rates @ (params - self._chain.params)
        distance = np.abs(change).max()
        return self.mode + change / max(1, distance / 2), self._factor if distance < 1 else None

    def each(self, function: Callable[[_Chunk, Integral], Any]) -> Iterator[Any]:
        """`function` of each chunk and its integral at the mode."""

        def of(i: int) -> Any:
            integral = self._integrals[i]
            if not self._keeps_all:
                integral.use(self.family.points)
            return self._releasing(integral, function(self.crossing.chunks[i], integral))

        return parallel_map(of, [i for i, own in enumerate(self._integrals) if own])

    def _releasing(self, integral: Integral, result: Any) -> Any:
        if not self._keeps_all:
            integral.release()
        return result

    def is_near(self, params: Array) -> bool:
        """Whether other parameters differ too little to change its errors."""
        return bool(np.abs(params - self._chain.params).max() < 0.2)

    @functools.cached_property
    def covariance(self) -> Array:
        """That of w, given the data."""
        return linalg.cho_solve(self._factor, np.eye(len(self.mode)), check_finite=False)

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient, which is exact; and the Hessian, but for the rows' information changing."""
        root, covariance = self.root, self.covariance
        outer = root @ (root @ covariance).T
        parts = self.each(functools.partial(self._chunk_derivatives, outer=outer))
        gradient, hessian, mixed, drift = functools.reduce(add, parts)
        mixed, keys = (
            root.T @ mixed,
            sorted({k for r in self._outer_roots for j in r.values() for k in j.first}),
        )
        places = [self._chain.pieces[key][0].positions.start for key in keys]
        slopes = [self._whole(functools.partial(as_matrix, key=key)) for key in keys]
        half = covariance @ (root.T @ self._information)
        changes = [
            half @ slope + (covariance @ slope.T) @ (self._information @ root) for slope in slopes
        ]
        for a, (key, i) in enumerate(zip(keys, places, strict=True)):
            mixed[:, i] += slopes[a].T @ self._pulls
            gradient[i] -= np.trace(changes[a]) / 2
            for b, (other, j) in enumerate(zip(keys, places, strict=True)):
                bend = self._whole(functools.partial(_second, key, other))
                direct = np.sum((slopes[a] @ covariance) * (self._information @ slopes[b]))
                hessian[i, j] += (
                    np.sum(changes[a] * changes[b].T) / 2 - direct - (bend * half.T).sum()
                )
        rates = self._rates = covariance @ mixed
        return gradient + (root.T @ drift) @ rates, hessian + mixed.T @ rates

    def error(self) -> float:
        """The next term of the expansion, with each effect taken on its own."""

        def derivatives(chunk: _Chunk, integral: Integral) -> tuple[Array, Array]:
            step, shift = 0.01 * self.family.links[0].width, integral.mean_shift()
            low, middle, high = (
                weigh(chunk.block.frequency, integral.responses.at(shift + h, 2)[0].second[0, 0])
                for h in (-step, 0, step)
            )
            columns = self.crossing.design[chunk.rows] @ self.root
            squares = columns * columns
            return (
                (high - low) / (2 * step) @ (squares * columns),
                (high - 2 * middle + low) / step**2 @ (squares * squares),
            )

        third, fourth = functools.reduce(add, self.each(derivatives))
        variances = 1 / (self._factor[0] ** 2).sum(axis=0)
        terms = fourth * variances**2 / 8 + 5 * third**2 * variances**3 / 24
        return float(np.abs(terms).sum())

    @property
    def _outer_roots(self) -> list[Root]:
        return [self._roots[k] for k in self.family.outer]

    def _whole(self, matrix_of: Any) -> Any:
        """A matrix of each outer root, repeated for each of its levels along the diagonal."""
        blocks = [
            _repeated(matrix_of(root), self.family.random.terms[k].levels)
            for k, root in zip(self.family.outer, self._outer_roots, strict=True)
        ]
        return blocks[0] if len(blocks) == 1 else sparse.block_diag(blocks, format="csr")

    def _climb(self, factor: Any) -> float:
        """Newton's method in w, with an old Hessian for as long as that serves."""
        height, previous, tol = self._visit(self.mode), np.inf, _MODE_TOLERANCE
        for _ in range(100):
            gradient = self.root.T @ self._pulls - self.mode
            if not np.isfinite(height):
                break
            gain = np.inf if factor is None else gradient @ linalg.cho_solve(factor, gradient)
            if not tol <= gain < 0.02 * previous:
                factor = self._curvature()
            step = linalg.cho_solve(factor, gradient, check_finite=False)
            if (previous := gradient @ step) < tol:
                return height + previous / 2 - np.log(factor[0].diagonal()).sum()
            for length in 0.4 ** np.arange(20):
                # The quadrature's own error hides a small rise.
                if (higher := self._visit(self.mode + length * step)) > height or previous < 0.1:
                    break
            self.mode, height = self.mode + length * step, higher
        return -np.inf

    def _visit(self, w: Array) -> float:
        """F at some w. It keeps the integrals there, and the gradient in the outer effects."""
        index, links = self._index.value + self.crossing.design @ (self.root @ w), self.family.links

        def integrate(i: int) -> tuple[Integral, Array]:
            chunk = self.crossing.chunks[i]
            own = [Jet(index[chunk.rows], {}, {}, 0)]
            responses = Responses(links, own, chunk.block.signs, chunk.block)
            found = Integral(responses, self._tiers[i], 2, near=self._integrals[i])
            slope = mean(found.by_row(found.shares), _terms(found).slope)
            return found, self._releasing(found, slope)

        self._integrals, slopes = map(
            list, zip(*parallel_map(integrate, range(len(self._integrals))), strict=True)
        )
        self._pulls = np.concatenate(slopes) @ self.crossing.design
        return float(sum(integral.log.sum() for integral in self._integrals) - w @ w / 2)

    def _curvature(self) -> Any:
        """The Cholesky factor of H. It keeps the information in the outer effects."""
        size, design = len(self.mode), self.crossing.design

        def of(chunk: _Chunk, integral: Integral) -> tuple[Array, Array, Array]:
            terms, shares = _terms(integral), integral.shares.T[:, None, :]
            bends = mean(integral.by_row(integral.shares), terms.jets[0].second[0, 0])
            slopes = chunk.of_cells(_finite(terms.slope))
            centre = slopes @ shares.mT
            spread = np.dstack([slopes * shares, -centre]) @ np.dstack([slopes, centre]).mT
            pairs = chunk.effects[:, :, None] * size + chunk.effects[:, None, :]
            return weigh(chunk.block.frequency, bends), pairs.ravel(), spread.ravel()

        total, bends = np.zeros(size**2), []
        for own, pairs, spread in self.each(of):
            np.subtract.at(total, pairs, spread)
            bends.append(own)
        own = design.T @ (design * np.concatenate(bends)[:, None])
        self._information = total.reshape(size, size) - own.toarray()
        whole = self.root.T @ (self.root.T @ self._information).T
        try:
            self._factor = linalg.cholesky(whole + np.eye(size), check_finite=False), False
        except linalg.LinAlgError:  # heavy tails can bend F upwards, away from its mode
            values, vectors = np.linalg.eigh(whole)
            self._factor = linalg.cholesky((vectors * (1 + np.abs(values))) @ vectors.T), False
        return self._factor

    def _chunk_derivatives(
        self, chunk: _Chunk, integral: Integral, outer: Array
    ) -> tuple[Array, ...]:
        """With w held: the gradient with the log-determinant's change, and F's Hessian.

        Also that Hessian between the outer effects and theta, and the log-determinant's share of
        the gradient in those effects.
        """
        chain, weights = self._chain.of_rows(chunk.rows), chunk.block.frequency
        index, shift = self._shifted_index(chain, chunk)
        integral.responses = replace(integral.responses, indices=[index])
        rows, scores = integral.jet(), integral.scores(chain)
        hessian = chain.hessian(rows, weights) + integral.coupling(scores, None)
        design, terms = self.crossing.design[chunk.rows], _terms(integral)
        mixed = (
            design.T @ weigh(weights, chain.jacobian(rows.derivative(shift), chunk.block.size).T).T
        )
        slopes, shares = chunk.of_cells(_finite(terms.slope)), integral.shares.T[:, None, :]
        by_point, centre = _finite(scores[0]).transpose(2, 1, 0), slopes @ shares.mT
        spread = (slopes * shares) @ by_point - centre @ (shares @ by_point)
        places = chunk.effects.ravel()
        mixed += np.column_stack(
            [np.bincount(places, x, len(outer)) for x in spread.reshape(len(places), -1).T]
        )

        # The log-determinant changes as the trace of `outer` times the Hessian in the effects.
        own = outer[chunk.effects[:, :, None], chunk.effects[:, None, :]]
        pulled, (term,) = own @ (slopes - centre), terms.jets
        variances, step = _row_variances(design, outer), 1e-6 * self.family.links[0].width
        bend, row_shares = _finite(term.second[0, 0]), integral.by_row(integral.shares)
        third = (
            _finite(integral.responses.at(integral.shift + step, 2)[0].second[0, 0] - bend) / step
        )
        trace = (
            integral.total_of_rows(bend * variances)
            + (pulled * (slopes - centre) - centre * (own @ centre)).sum(axis=1).T
        )
        trace -= mean(integral.shares, trace)
        change = third * variances + 2 * bend * (chunk.cells.T @ pulled.reshape(len(places), -1)).T
        change = (change + integral.by_row(trace) * _finite(term.first[0])) * (row_shares / 2)
        first = [
            change.sum(axis=0),
            *((change * integral.by_row(u)).sum(axis=0) for u in integral.u),
        ]
        drift = compose(
            [replace(jet, order=1) for jet in integral.variables], rows.value, first, {}
        )
        gradient = chain.gradient(rows, weights) + chain.gradient(drift, weights)
        return gradient, hessian, mixed, weigh(weights, first[0]) @ design

    def _shifted_index(self, chain: Chain, chunk: _Chunk) -> tuple[Jet, int]:
        """A chunk's index with the outer effects; and the number of a variable that shifts it."""
        rows, order, at = chunk.block.random, self._index.order, 0
        assert rows is not None
        terms = [Jet(self._index.value[chunk.rows], self._index.first, {}, order)]
        for k, root in zip(self.family.outer, self._outer_roots, strict=True):
            term = self.family.random.terms[k]
            w, at = self.mode[at : at + term.size].reshape(term.levels, -1), at + term.size
            own = loadings(root, term.columns(rows.slopes[k].T))
            terms += map(operator.mul, own, w[rows.codes[k]].T, strict=True)
        shift = chain.variable([], 0.0, order)
        return functools.reduce(operator.add, terms, shift), len(chain.pieces) - 1


def _terms(integral: Integral) -> Terms:
    assert isinstance(integral.inner, Terms)
    return integral.inner


def _finite(values: Array) -> Array:
    """A derivative overflows only at points that have no weight."""
    return values if np.isfinite(values.sum()) else np.where(np.isfinite(values), values, 0.0)


def _constants(params: Array, scalars: Sequence[Jet]) -> list[Jet]:
    return [Jet(np.array([u]), {}, {}, 0) for u in params[-len(scalars) :]]


def _second(key: int, other: int, root: Root) -> Array:
    """A root's second derivatives in two variables."""
    return as_matrix({place: jet.derivative(key) for place, jet in root.items()}, other)


def _repeated(matrix: Array, times: int) -> Any:
    size = len(matrix)
    columns = np.arange(size * times).reshape(times, 1, size).repeat(size, axis=1).ravel()
    starts = np.arange(size * times + 1) * size
    return sparse.csr_array((np.tile(matrix.ravel(), times), columns, starts), (size * times,) * 2)


def _row_variances(design: Any, covariance: Array) -> Array:
    """The diagonal of ``design @ covariance @ design.T``, whose rows have equally many entries."""
    columns, values = (x.reshape(design.shape[0], -1) for x in (design.indices, design.data))
    return np.einsum(
        "na,nab,nb->n", values, covariance[columns[:, :, None], columns[:, None, :]], values
    )
