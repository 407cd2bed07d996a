"""Covariances of the estimates: model-based, sandwich and clustered."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.problem import Kernel, Likelihood
from glmlinks.numerics import Array
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.linalg import condition_number, gram, inverse_within

COVARIANCE_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "robust", "cluster")
_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}


def sandwich(
    likelihood: Likelihood,
    theta: Array,
    bread: Array,
    free: Array,
    kind: str,
    corrects: bool = True,
) -> tuple[Array, int]:
    """The sandwich around `bread`, the inverse information, and the number of clusters."""
    kernel, rank = likelihood.kernel, free.shape[1]
    if kind == "cluster":
        weighted = functools.partial(_weighted_scores, kernel, theta)
        meat, count = likelihood.sample.reduce_sums_by("cluster", weighted, _cluster_meat)
        if count < 2:
            raise ValueError("Clustered errors need at least two clusters.")
        return bread @ meat @ bread * (count / (count - 1) if corrects else 1), int(count)
    inverse = None
    if kind in _LEVERAGE_POWERS:
        inverse = inverse_within(likelihood.information(theta), free)
    meat, count = likelihood.sample.sum(
        functools.partial(_meat, kernel, theta, kind, inverse), units=True
    )
    lost = {"HC1": rank, "robust": 1}.get(kind, 0)
    if count <= max(lost, rank):
        raise ValueError(
            f"cov_type={kind!r} is undefined with {count:g} independent units and {rank} "
            "parameters. Use cov_type='nonrobust', or give the data as one row per individual."
        )
    return bread @ meat @ bread * count / (count - lost), 0


def blind_directions(
    likelihood: Likelihood, theta: Array, covariance: Array, root: Array, by_cluster: bool
) -> Array:
    """The part of `root`, a root of the model-based covariance, that a sandwich cannot see.

    Residuals show no variance in a direction that one unit alone determines, or that is fitted
    perfectly. Too few clusters make the sandwich singular in any case, and a penalty hides its
    zeros; then, `by_cluster`, the directions of a single cluster are sought instead.
    """
    if not np.isfinite(covariance).all():
        return root[:, :0]
    if not by_cluster:
        whitener = np.linalg.pinv(root)
        ratios, vectors = np.linalg.eigh(whitener @ covariance @ whitener.T)
        return root @ vectors[:, ratios < 1e-8]
    # Give each cluster a number. A direction lies within one cluster if, weighted by their
    # information in it, those numbers have no variance.
    plain, first, second = (
        -root.T
        @ replace(likelihood, sample=likelihood.sample.map(functools.partial(_numbered, power)))(
            theta, 2
        ).hessian
        @ root
        for power in range(3)
    )
    if condition_number(plain) > 1e12:
        return root[:, :0]
    means, vectors = linalg.eigh(first, plain)
    variances = np.einsum("ij,ij->j", vectors, second @ vectors) - means**2
    return root @ np.linalg.qr(vectors[:, np.abs(variances) < 1e-9])[0]


def _numbered(power: int, sample: Sample) -> Sample:
    """Weighted by a power of a number between 1 and 2, which the cluster's label fixes."""
    labels = sample.labels["cluster"]
    numbers = 1 + pd.util.hash_array(labels.categories.astype(str).to_numpy(object)) / 2.0**64
    return replace(sample, sampling=weigh(sample.sampling, numbers[labels.codes] ** power))


def score_products(likelihood: Likelihood, theta: Array) -> Array:
    """The sum of the outer products of the units' scores."""
    return likelihood.sample.sum(
        functools.partial(_meat, likelihood.kernel, theta, "HC0", None), units=True
    )[0]


def _informative(block: Sample) -> Array:
    """1 for each unit with an observed outcome; perfectly predicted ones have none."""
    seen = sum(block.trials(j) for j in range(len(block.successes)))
    seen = seen if block.unit_starts is None else np.add.reduceat(seen, block.unit_starts)
    return np.minimum(seen, 1.0)


def _weighted_scores(kernel: Kernel, theta: Array, block: Sample) -> Array:
    scores = weigh(block.unit_weights, kernel.scores(block, theta).T).T
    return np.column_stack([scores, _informative(block)])


def _cluster_meat(sums: Array) -> tuple[Array, int]:
    return sums[:, :-1].T @ sums[:, :-1], int(np.count_nonzero(sums[:, -1]))


def _meat(
    kernel: Kernel, theta: Array, kind: str, inverse: Array | None, block: Sample
) -> tuple[Array, float]:
    if inverse is None:
        scores = kernel.scores(block, theta)
    else:
        hat = Hat.of(kernel, theta, inverse, block)
        if hat.shares.max(initial=0) > 1 - 1e-7:
            raise ValueError(
                f"cov_type={kind!r} is undefined here, because some row has leverage 1: it alone "
                "determines a coefficient. Use 'HC0' or 'HC1'."
            )
        scores = hat.adjusted_scores(_LEVERAGE_POWERS[kind])
    frequency = block.unit_frequency
    scaled = weigh(block.per_unit(block.sampling), scores.T)
    scaled = scaled if frequency is None else scaled * np.sqrt(frequency)
    return gram(scaled.T), weigh(frequency, _informative(block)).sum()


class Hat(NamedTuple):
    """Each row's block of the hat matrix: W G, for information W and variance G of its indices.

    Attributes
    ----------
    shares : ndarray
        The eigenvalues of each block. They add up to the row's leverage.
    directions : ndarray
        The square root of W times the eigenvectors.
    variance, slopes : ndarray
        G, and the log-likelihood's derivatives in the indices.
    jacobians : ndarray
        The derivative of each index in theta.
    """

    shares: Array
    directions: Array
    variance: Array
    slopes: Array
    jacobians: Array

    @classmethod
    def of(cls, kernel: Kernel, theta: Array, inverse: Array, block: Sample) -> Hat:
        """The blocks for one copy of each row, given the inverse information."""
        chain, indices, scalars = kernel.coordinates.jets(block, theta, 1)
        variables: list[Jet] = [*indices, *scalars]
        jacobians = np.stack([chain.jacobian(jet, block.size).T for jet in variables])
        jacobians *= kernel.coordinates.scale[:, None]
        variance = np.einsum("apn,bpn->nab", inverse @ jacobians, jacobians)
        information = np.zeros_like(variance)
        for (a, b), entry in kernel.family.information(indices, scalars, block).second.items():
            information[:, a, b] = information[:, b, a] = weigh(block.sampling, entry)
        slopes = np.zeros(variance.shape[:2])
        for a, slope in kernel.family.loglike(indices, scalars, block).first.items():
            slopes[:, a] = slope
        if len(variables) == 1 or not np.isfinite(inverse).all():
            return cls(
                (information * variance)[:, 0],
                np.sqrt(np.abs(information)),
                variance,
                slopes,
                jacobians,
            )
        values, vectors = np.linalg.eigh(information)
        root = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
        shares, vectors = np.linalg.eigh(root.mT @ variance @ root)
        return cls(shares, root @ vectors, variance, slopes, jacobians)

    def adjusted_scores(self, power: float) -> Array:
        """Each row's score, inflated by ``(I - W G) ** -power``."""
        shares = np.maximum(self.shares, 1e-300)
        gains = np.expm1(-power * np.log1p(-shares)) / shares
        pull = np.einsum(
            "nak,na->nk", self.directions, np.einsum("nab,nb->na", self.variance, self.slopes)
        )
        slopes = self.slopes + np.einsum("nak,nk->na", self.directions, gains * pull)
        return np.einsum("apn,na->np", self.jacobians, slopes)
