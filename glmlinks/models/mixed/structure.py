"""The covariance of each grouping's random effects: its parameters, and a root of it.

Users see standard deviations and correlations. A search does better with the entries of a Cholesky
factor for orthonormal columns: in those a singular covariance is an ordinary point, and no
predictor's scale or origin matters.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmlinks.data.random_terms import RandomEffects, RandomTerm
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.parameters import ScalarBlock
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet, correlation_root
from glmlinks.numerics.linalg import triangle
from glmlinks.numerics.scalars import (
    CORRELATION,
    UNBOUNDED,
    Scalar,
    log_share_positive_definite,
    positive,
)

_ZERO, _ONE = -12.0, 15.0
#: A column of the factor that is shorter than this is zero.
_NEGLIGIBLE = 1e-3
#: A root's entries, by the effect and the standard normal variable.
Root = dict[tuple[int, int], Jet]


@dataclass(frozen=True, eq=False)
class Block:
    """Effects that are correlated with each other, and with no others.

    Attributes
    ----------
    grouping : str
        Empty for the one intercept that is called sigma.
    names : list of str
    moments : ndarray
        The means of the products of their columns.
    """

    grouping: str
    names: list[str]
    moments: Array

    @property
    def size(self) -> int:
        """Its number of parameters."""
        return len(self.names) + len(self._pairs)

    def reported(self, is_alone: bool) -> ScalarBlock:
        """Its standard deviations and correlations. Only a lone one has its range searched."""
        edges = (_ZERO, 9.0 if len(self.names) == 1 else 25.0)
        names = [f"sd({name}|{self.grouping})" if self.grouping else "sigma" for name in self.names]
        meaning = "" if self.grouping else "no group variance"
        spreads = [
            Scalar(name, positive(1 / length), 0.0, edges, _ZERO, meaning, True, is_alone)
            for name, length in zip(names, self._lengths, strict=True)
        ]
        correlations = [
            Scalar(
                f"rho({self.names[a]},{self.names[b]}|{self.grouping})",
                CORRELATION,
                edges=(-_ONE, _ONE),
                null=0.0,
                is_searched=False,
                needs=(names[a], names[b]),
            )
            for a, b in self._pairs
        ]
        return ScalarBlock(
            "random effects" if self.grouping else "random intercept",
            (*spreads, *correlations),
            log_valid_share=log_share_positive_definite(len(names)),
        )

    def free(self) -> ScalarBlock:
        """The entries of its factor."""
        scalars = (
            Scalar(f"{self.grouping} {self.names} {a} {b}", UNBOUNDED, is_searched=False)
            for a, b in zip(*self._lower, strict=True)
        )
        return ScalarBlock("", tuple(scalars))

    def root(self, scalars: Sequence[Jet]) -> tuple[Root, Any]:
        """From the `reported` scalars; and whether their correlations can go together."""
        count = len(self.names)
        angles = dict(zip(self._pairs, scalars[count:], strict=True))
        factor, is_valid = correlation_root(angles, count)
        spreads = [
            u.exp() * (1 / length) for u, length in zip(scalars, self._lengths, strict=False)
        ]
        return {(a, b): entry * spreads[a] for (a, b), entry in factor.items()}, is_valid

    def free_root(self, scalars: Sequence[Jet]) -> Root:
        """From the `free` scalars."""
        root: Root = {}
        for entry, c, b in zip(scalars, *self._lower, strict=True):
            for a in range(c + 1):
                term = entry * self._rotation[a, c]
                root[a, b] = root[a, b] + term if (a, b) in root else term
        return root

    def start(self, spreads: Array) -> Array:
        """The `free` scalars with these spreads of the `orthonormal` columns' effects."""
        return np.diag(spreads)[self._lower]

    def orthonormal(self, columns: Array) -> Array:
        """Its columns, each less its regression on the earlier ones, and of mean square one."""
        return columns @ self._rotation

    def freed(self, reported: Array) -> Array:
        """The `free` scalars for the `reported` ones, a little off any singular covariance."""
        root = as_matrix(self.root([Jet(np.array([u]), {}, {}, 0) for u in reported])[0])
        own = np.linalg.solve(self._rotation, root)
        return np.linalg.cholesky(own @ own.T + 1e-3 * np.eye(len(own)))[self._lower]

    def cleaned(self, free: Array) -> tuple[Array, Array]:
        """A covariance's `free` scalars without round-off, and which `reported` ones it holds."""
        factor = self._factor(free)
        factor *= np.linalg.norm(factor, axis=0) > _NEGLIGIBLE
        rank, count = np.linalg.matrix_rank(factor, _NEGLIGIBLE / 10), len(self.names)
        is_zero = self.as_reported(factor[self._lower])[:count] == _ZERO
        # Beyond the rank, an effect's correlations with the first few settle all its others.
        places = np.cumsum(~is_zero) - 1
        is_held = [
            is_zero[a] or is_zero[b] or places[a] + 1 >= rank < count for a, b in self._pairs
        ]
        return factor[self._lower], np.append(is_zero, is_held).astype(bool)

    def flattened(self, free: Array) -> Array:
        """The `free` scalars of the covariance without its least direction, if that is slight."""
        vectors, lengths, _ = np.linalg.svd(self._factor(free))
        lengths[-1] *= lengths[-1] > 0.5 * lengths[0]
        return triangle((vectors * lengths).T).T[self._lower]

    @np.errstate(all="ignore")
    def as_reported(self, free: Array) -> Array:
        """The `reported` scalars for the `free` ones."""
        root = self._rotation @ self._factor(free) * self._lengths[:, None]
        spreads = np.linalg.norm(root, axis=1)
        units = np.where(spreads[:, None] > np.exp(_ZERO), root / spreads[:, None], 0.0)
        # The inverse tanh of a correlation, without cancelling where that is near 1.
        angles = [
            np.log(np.linalg.norm(units[a] + units[b]) / np.linalg.norm(units[a] - units[b]))
            for a, b in self._pairs
        ]
        return np.append(
            np.maximum(np.log(spreads), _ZERO), np.clip(np.nan_to_num(angles), -_ONE, _ONE)
        )

    def _factor(self, free: Array) -> Array:
        factor = np.zeros_like(self.moments)
        factor[self._lower] = free
        return factor

    @functools.cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(len(self.names)), 2))

    @functools.cached_property
    def _lower(self) -> Any:
        return np.tril_indices(len(self.names))

    @functools.cached_property
    def _lengths(self) -> Array:
        return np.sqrt(self.moments.diagonal())

    @functools.cached_property
    def _rotation(self) -> Array:
        """The columns times this upper triangle are orthonormal."""
        return np.linalg.inv(np.linalg.cholesky(self.moments)).T


def blocks_of(term: RandomTerm) -> list[Block]:
    """Those of one grouping, in the order of its columns."""
    edges = np.cumsum([0, *term.blocks])
    return [
        Block(term.name, term.names[a:b], term.moments[a:b, a:b])
        for a, b in itertools.pairwise(edges)
    ]


@np.errstate(all="ignore")
def moment_spreads(
    random: RandomEffects, sample: Sample, pooled: Jet, width: float
) -> tuple[list[Array], float]:
    """Rough spreads, from how far the groups' scores in a `pooled` fit vary beyond chance.

    Also the factor by which such effects flatten a pooled fit's slopes.
    """
    assert sample.random is not None
    scores, weights = (
        weigh(sample.frequency, x) for x in (pooled.first[0], np.abs(pooled.second[0, 0]))
    )
    variances, around = {}, 0.0
    for k in random.order:
        term, codes = random.terms[k], sample.random.codes[k]
        parts = np.hsplit(term.matrix(sample.random.slopes[k]), np.cumsum(term.blocks)[:-1])
        columns = np.hstack([b.orthonormal(x) for b, x in zip(blocks_of(term), parts, strict=True)])
        pulls = np.array([np.bincount(codes, scores * x) for x in columns.T])
        sizes = np.array([np.bincount(codes, weights * x * x) for x in columns.T])
        variances[k] = np.nan_to_num((pulls**2 - sizes).sum(axis=1) / (sizes**2).sum(axis=1))
        # A nested group's score also holds the effects of the groups around it.
        variances[k][0] -= around
        around += variances[k][0] * (random.is_nested and term.is_intercept)
    shares = [np.clip(variances[k] / width**2, 0.04, 1.5) for k in sorted(variances)]
    steepening = (1 - min(0.346 * sum(map(np.sum, shares)), 0.6)) ** -0.5
    return [np.sqrt(own) * width * steepening for own in shares], steepening


def as_matrix(root: Root, key: int | None = None) -> Array:
    """A root's values at one theta; or their derivatives in a variable."""
    matrix = np.zeros((max(a for a, _ in root) + 1,) * 2)
    for place, jet in root.items():
        matrix[place] = np.ravel(jet.value if key is None else jet.first.get(key, 0.0))[0]
    return matrix


def loadings(root: Root, columns: Sequence[Any]) -> list[Jet]:
    """Each row's loading on each variable, given its columns; None stands for a column of ones."""
    terms: dict[int, list[Jet]] = {}
    for (a, b), entry in root.items():
        terms.setdefault(b, []).append(entry if columns[a] is None else entry * columns[a])
    return [functools.reduce(operator.add, terms[b]) for b in sorted(terms)]
