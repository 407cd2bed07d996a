"""The random effects given the data: their means, their errors, and how theta moves them."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from glmlinks.data.sample import Sample
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Kernel, Problem
from glmlinks.models.mixed.crossed import Crossed, Laplace
from glmlinks.models.mixed.family import Mixed
from glmlinks.models.mixed.integral import Derivatives, Integral
from glmlinks.models.mixed.structure import as_matrix
from glmlinks.numerics import Array
from glmlinks.numerics.chain import Chain
from glmlinks.numerics.differences import central_jacobian
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.levels import run_starts


@dataclass(frozen=True, eq=False)
class Predicted:
    """One grouping's effects. After its levels comes one more, which stands for any new group.

    Attributes
    ----------
    means : ndarray
        By level and effect.
    errors : sparse array
        With a row for each entry of those: its loadings on independent standard normal errors,
        which all groupings share.
    """

    means: Array
    errors: Any

    @property
    def deviations(self) -> Array:
        """The standard deviation of each effect."""
        return np.sqrt(self.errors.power(2).sum(axis=1)).reshape(self.means.shape)


def integral_at(
    problem: Problem | Kernel, block: Sample, theta: Array, order: int = 0
) -> tuple[Chain, Integral]:
    """The integrals of a block's units, and the chain that takes their derivatives to theta."""
    chain, indices, scalars = problem.parameters.jets(block, theta, order)
    family = family_of(problem)
    return chain, family.integral(indices, family.roots(scalars)[0], block)


def laplace_at(problem: Problem, theta: Array, is_rough: bool = False) -> Laplace:
    """The approximation for crossed effects. If it `is_rough`, one from very near will do."""
    family = problem.family
    assert isinstance(family, Crossed)
    family = family.changed(points=family.points[-1:])

    def of(block: Sample) -> Laplace:
        latest = block.memo.get("laplace")
        if is_rough and latest and latest.is_near(theta * problem.parameters.scale):
            return latest
        chain, (index,), scalars = problem.parameters.jets(block, theta, 0)
        return family.laplace(chain, index, scalars, block)

    return next(problem.sample.each(of, units=True))


def root_matrices(fit: Fit) -> list[Array]:
    """For each grouping, a root of its covariance. A variance at its edge is exactly zero."""
    edges = fit.parameters.edges[0, fit.parameters.coefficients :]
    values = np.where(
        (fit.scalars <= edges) & [s.is_spread for s in fit.parameters.scalars.values()],
        -np.inf,
        fit.scalars,
    )
    roots = family_of(fit.problem).roots([Jet(np.array([u]), {}, {}, 0) for u in values])[0]
    return list(map(as_matrix, roots))


def predicted_effects(fit: Fit) -> list[Predicted]:
    """For each grouping."""
    family, roots = family_of(fit.problem), root_matrices(fit)
    means, factors, owners = (_of_crossed if isinstance(family, Crossed) else _of_nested)(
        fit.problem, fit.theta
    )
    starts = np.cumsum([0, *((len(own) + 1) * own.shape[1] for own in means)])
    found = []
    for k, root in enumerate(roots):
        levels, size = means[k].shape
        # A level's errors load on its own variables, and on those of the groups that hold it.
        columns = np.hstack(
            [
                starts[j] + codes[:, None] * len(roots[j]) + np.arange(len(roots[j]))
                for j, codes in owners[k]
            ]
        )
        entries = (root @ factors[k]).ravel(), columns.repeat(size, axis=0).ravel()
        known = sparse.csr_array(
            (*entries, np.arange(levels * size + 1) * columns.shape[1]), (levels * size, starts[-1])
        )
        new = sparse.csr_array(root) @ sparse.eye_array(size, starts[-1], k=starts[k + 1] - size)
        errors = sparse.vstack([known, new], format="csr")
        found.append(Predicted(np.vstack([means[k] @ root.T, np.zeros(size)]), errors))
    return found


def effect_slopes(fit: Fit) -> list[Array]:
    """The derivatives of their means in the unbounded parameters: by level, effect, parameter."""
    problem, family = fit.problem, family_of(fit.problem)

    def of_block(block: Sample) -> list[Array]:
        chain, integral = integral_at(problem, block, fit.theta, 1)
        roots = family.roots([chain.scalar(i, 1) for i in fit.parameters.scalars])[0]
        keys = dict(
            zip(
                fit.parameters.scalars,
                range(len(chain.pieces) - len(family.scalars), len(chain.pieces)),
                strict=True,
            )
        )
        found = []
        for k, tier in zip(
            family.random.order, integral.mean_slopes(integral.scores(chain)), strict=True
        ):
            means, slopes = map(np.array, zip(*tier, strict=True))
            total = np.einsum("ab,bpg->gap", as_matrix(roots[k]), slopes)
            for position, key in keys.items():
                total[:, :, position] += means.T @ as_matrix(roots[k], key).T
            found.append(total * fit.parameters.scale)
        return found

    def crossed_means(theta: Array) -> Array:
        roots = root_matrices(fit.estimator.at(problem, theta))
        means = _of_crossed(problem, theta)[0]
        return np.concatenate(
            [(own @ root.T).ravel() for own, root in zip(means, roots, strict=True)]
        )

    terms = family.random.terms
    if isinstance(family, Crossed):
        whole = central_jacobian(crossed_means, fit.theta, 1e-2)
        parts = np.split(whole, np.cumsum([term.size for term in terms])[:-1])
        slopes = [
            part.reshape(term.levels, -1, len(fit.theta))
            for part, term in zip(parts, terms, strict=True)
        ]
    else:
        slopes = _by_level(problem, of_block)
    inverse = np.linalg.inv(fit.parameters.basis)
    return [np.concatenate([own, 0 * own[:1]]) @ inverse for own in slopes]


#: For each grouping: its variables' means; their loadings; and the levels that those load on.
_Moments = tuple[list[Array], list[Array], list[list[tuple[int, Array]]]]


def _of_nested(problem: Problem, theta: Array) -> _Moments:
    family = family_of(problem)
    order, edges = family.random.order, np.cumsum([0, *family.dimensions])

    def of_block(block: Sample) -> list[Array]:
        integral = integral_at(problem, block, theta)[1]
        means, factors = _means_and_factors(integral.moments())
        codes = (
            np.array([block.random.codes[k] for k in order]).T
            if block.random
            else np.zeros((block.size, 1))
        )
        found = []
        for tier, (own, a, b) in enumerate(zip(integral.nest, edges, edges[1:], strict=False)):
            rows = slice(None) if own.starts is None else own.starts
            loadings = factors[rows, a:b, :b].reshape(-1, (b - a) * b)
            found.append(np.hstack([means[rows, a:b], loadings, codes[rows, :tier]]))
        return found

    means, factors, owners = [], [], []
    for k, table in enumerate(_by_level(problem, of_block)):
        tier = order.index(k)
        size, width = family.dimensions[tier], edges[tier + 1]
        own, loadings, outer = np.hsplit(table, [size, size + size * width])
        means.append(own)
        factors.append(loadings.reshape(-1, size, width))
        owners.append(
            [*zip(order, outer.T.astype(np.intp), strict=False), (k, np.arange(len(own)))]
        )
    return means, factors, owners


def _of_crossed(problem: Problem, theta: Array) -> _Moments:
    """The errors of different levels are taken as independent, given theta."""
    family, found = family_of(problem), laplace_at(problem, theta)
    terms, (*outer, inner) = family.random.terms, family.random.order
    means: dict[int, Array] = {}
    factors: dict[int, Array] = {}
    for k, at in zip(
        outer, itertools.accumulate((terms[k].size for k in outer), initial=0), strict=False
    ):
        places = np.arange(at, at + terms[k].size).reshape(terms[k].levels, -1)
        means[k] = found.mode[places]
        factors[k] = np.linalg.cholesky(found.covariance[places[:, :, None], places[:, None, :]])
    parts = list(found.each(lambda _, integral: _means_and_factors(integral.own_moments())))
    rows = problem.sample.random
    assert rows is not None
    order = np.argsort(rows.codes[inner][run_starts(rows.codes[inner])])
    means[inner], factors[inner] = (np.concatenate(own)[order] for own in zip(*parts, strict=True))
    each = range(len(terms))
    return (
        [means[k] for k in each],
        [factors[k] for k in each],
        [[(k, np.arange(terms[k].levels))] for k in each],
    )


def _means_and_factors(moments: Derivatives) -> tuple[Array, Array]:
    """Means, and Cholesky factors of covariances, with the variables along the last axes."""
    means = np.array(moments[0]).T
    covariance = np.zeros((*means.shape, means.shape[1]))
    for (b, c), product in moments[1].items():
        covariance[:, b, c] = covariance[:, c, b] = product - means[:, b] * means[:, c]
    return means, np.linalg.cholesky(covariance + 1e-12 * np.eye(means.shape[1]))


def _by_level(problem: Problem, function: Any) -> list[Array]:
    """From a block's values for the groups of each tier to each grouping's, by its levels."""
    family = family_of(problem)

    def with_codes(block: Sample) -> list[tuple[Array, Array | None]]:
        if block.random is None:
            return [(function(block)[0], None)]
        codes = (block.random.codes[k] for k in family.random.order)
        return [
            (values, own[run_starts(own)])
            for values, own in zip(function(block), codes, strict=True)
        ]

    found = {}
    tiers = zip(*problem.sample.each(with_codes, units=True), strict=True)
    for k, parts in zip(family.random.order, tiers, strict=True):
        values, codes = zip(*parts, strict=True)
        found[k] = np.concatenate(values)
        if codes[0] is not None:
            found[k] = found[k][np.argsort(np.concatenate(codes))]
    return [found[k] for k in sorted(found)]


def family_of(problem: Problem | Kernel) -> Mixed:
    """Its family, which has random effects."""
    assert isinstance(problem.family, Mixed)
    return problem.family
