"""The pieces of a sandwich: products of scores, leverage, and the directions that it cannot see."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmlinks.data.label_keys import level_keys
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.problem import Kernel, Problem
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.linalg import FULL_LEVERAGE, condition_number, gram


def unit_products(
    problem: Problem, theta: Array, inverse: Array | None = None, power: float = 0.0
) -> tuple[Array, float]:
    """The sum of the outer products of the units' scores, and how many units there are.

    Given the `inverse` information, each score is divided by that `power` of one less its leverage.
    """
    kernel, sample = problem.kernel, problem.sample
    # A sparse design's scores are not to be written out.
    is_rowwise = inverse is None and sample.for_products is not sample

    def products(block: Sample) -> tuple[Array, float]:
        if is_rowwise:
            count = weigh(block.frequency, informative(block)).sum()
            return kernel.squared_scores(block, theta), count
        if inverse is None:
            scores = kernel.scores(block, theta)
        else:
            hat = Hat.of(kernel, theta, inverse, block)
            if hat.has_full_leverage.any():
                raise ValueError(
                    "HC2 and HC3 are undefined here, because some row has leverage 1: it alone "
                    "determines a coefficient. Use 'HC0' or 'HC1'."
                )
            scores = hat.adjusted_scores(power)
        frequency, scaled = block.unit_frequency, weigh(block.per_unit(block.sampling), scores.T)
        scaled = scaled if frequency is None else scaled * np.sqrt(frequency)
        return gram(scaled.T), weigh(frequency, informative(block)).sum()

    return (sample.for_products if is_rowwise else sample).sum(products, units=True)


def cluster_products(problem: Problem, theta: Array) -> tuple[Array, int]:
    """The same for the sums of the scores within the labels "cluster"."""
    kernel = problem.kernel
    return problem.sample.reduce_sums_by(
        "cluster",
        lambda block, members: np.column_stack(
            [kernel.summed_scores(block, theta, members), members @ informative(block)]
        ),
        lambda sums: (gram(sums[:, :-1]), int(np.count_nonzero(sums[:, -1]))),
    )


def without_variance(covariance: Array, root: Array) -> Array:
    """The part of `root`, a root of the model-based covariance, in which a sandwich is zero.

    Residuals show no variance in what one unit alone determines, or is fitted perfectly.
    """
    whitener = np.linalg.pinv(root)
    ratios, vectors = np.linalg.eigh(whitener @ covariance @ whitener.T)
    return root @ vectors[:, ratios < 1e-8]


def _by_label(sample: Sample) -> Array:
    labels = sample.labels["cluster"]
    return (1 + level_keys(labels) / 2.0**64)[labels.codes]


def within_one_cluster(
    problem: Problem, theta: Array, root: Array, numbers: Callable[[Sample], Array] = _by_label
) -> Array:
    """The part of `root` whose directions a single cluster determines.

    Each row gets its cluster's entry of some `numbers` near 1. A direction lies within one cluster
    if, weighted by the rows' information in it, those numbers have no variance.
    """

    def moment(power: int) -> Array:
        rows = problem.sample.map(
            lambda s: replace(s, sampling=weigh(s.sampling, numbers(s) ** power))
        )
        return -root.T @ problem.over(rows)(theta, 2).hessian @ root

    if condition_number(plain := moment(0)) > 1e12:
        return root[:, :0]
    means, vectors = linalg.eigh(moment(1), plain)
    variances = np.einsum("ij,ij->j", vectors, moment(2) @ vectors) - means**2
    return root @ np.linalg.qr(vectors[:, np.abs(variances) < 1e-9])[0]


def informative(block: Sample) -> Array:
    """1 for each unit with an observed outcome; perfectly predicted ones have none."""
    seen = sum(block.trials(j) for j in range(len(block.successes)))
    seen = seen if block.unit_starts is None else np.add.reduceat(seen, block.unit_starts)
    return np.minimum(seen, 1.0)


class Hat(NamedTuple):
    """Each row's block of the hat matrix: W G, for information W and variance G of its indices.

    Attributes
    ----------
    shares : ndarray
        The eigenvalues of each block. They add up to the row's leverage.
    directions : ndarray
        The square root of W times the eigenvectors.
    variance : ndarray
        G.
    loglike : callable
        Gives the rows' log-likelihood, with its derivatives in the indices.
    jacobians, scale
        The derivative of each index in theta is its Jacobian times the scale.
    """

    shares: Array
    directions: Array
    variance: Array
    loglike: Callable[[], Jet]
    jacobians: list[Array]
    scale: Array

    @classmethod
    def of(cls, kernel: Kernel, theta: Array, inverse: Array, block: Sample) -> Hat:
        """The blocks for one copy of each row, given the inverse information."""
        chain, indices, scalars = kernel.parameters.jets(block, theta, 1)
        variables: list[Jet] = [*indices, *scalars]
        scale = kernel.parameters.scale
        jacobians = [chain.jacobian(x, block.size) for x in variables]
        inverse = inverse * scale * scale[:, None]
        pulls = (jacobian @ inverse for jacobian in jacobians)
        variance = np.array([[np.einsum("np,np->n", a, b) for b in jacobians] for a in pulls]).T
        information = np.zeros_like(variance)
        for (a, b), entry in kernel.family.information(indices, scalars, block).second.items():
            information[:, a, b] = information[:, b, a] = weigh(block.sampling, entry)
        rest = variance, lambda: kernel.family.loglike(indices, scalars, block), jacobians, scale
        if len(variables) == 1 or not np.isfinite(inverse).all():
            return cls((information * variance)[:, 0], np.sqrt(np.abs(information)), *rest)
        values, vectors = np.linalg.eigh(information)
        root = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
        shares, vectors = np.linalg.eigh(root.mT @ variance @ root)
        return cls(shares, root @ vectors, *rest)

    @property
    def has_full_leverage(self) -> Array:
        """Which rows alone determine some combination of the parameters."""
        return self.shares.max(axis=1) > FULL_LEVERAGE

    def adjusted_scores(self, power: float) -> Array:
        """Each row's score, inflated by ``(I - W G) ** -power``."""
        shares = np.maximum(self.shares, 1e-300)
        gains = np.expm1(-power * np.log1p(-shares)) / shares
        slopes = np.zeros(self.variance.shape[:2])
        for a, slope in self.loglike().first.items():
            slopes[:, a] = slope
        moves = np.einsum("nab,nb->na", self.variance, slopes)
        pull = np.einsum("nak,na->nk", self.directions, moves)
        slopes += np.einsum("nak,nk->na", self.directions, gains * pull)
        pairs = zip(self.jacobians, slopes.T, strict=True)
        return sum(jacobian * slope[:, None] for jacobian, slope in pairs) * self.scale
