"""Draws of the random effects, given the data and each draw of the parameters.

Each starts as normal, with the right mean and covariance. Metropolis steps then add the skewness
that a small group's posterior has.
"""

import numpy as np

from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.fit import Estimator
from glmlinks.fitting.problem import Problem
from glmlinks.links import Link
from glmlinks.models.mixed.family import Mixed
from glmlinks.models.mixed.posterior import predicted_effects, root_matrices
from glmlinks.numerics import Array
from glmlinks.numerics.progress import progress_bar

_SWEEPS = 6


@np.errstate(all="ignore")
def drawn_effects(problem: Problem, thetas: Array, rng: np.random.Generator) -> list[Array]:
    """For each grouping: by draw, level and effect. The last level stands for any new group."""
    found = []
    with progress_bar("Random effects", "draws", len(thetas)) as bar:
        for theta in thetas:
            found.append(_one_draw(problem, theta, rng))
            bar.update()
    return [np.array(own) for own in zip(*found, strict=True)]


def _one_draw(problem: Problem, theta: Array, rng: np.random.Generator) -> list[Array]:
    fit, family, sample = Estimator().at(problem, theta), problem.family, problem.dataset.sample
    assert isinstance(family, Mixed)
    predicted, (codes, columns) = predicted_effects(fit), _memberships(family, sample)
    normals = rng.standard_normal(predicted[0].errors.shape[1])
    effects = [own.means + (own.errors @ normals).reshape(own.means.shape) for own in predicted]
    indices = np.array([jet.value for jet in problem.parameters.jets(sample, theta, 0)[1]])
    indices += sum(
        np.sum(b[c] * z, axis=1) for b, c, z in zip(effects, codes, columns, strict=True)
    )
    logs = _loglikes(family.links, indices, sample)
    groupings = [
        (b, c, z, np.linalg.pinv(root), 1.5 * own.deviations / np.sqrt(b.shape[1]))
        for b, c, z, root, own in zip(
            effects, codes, columns, root_matrices(fit), predicted, strict=True
        )
    ]
    for own, code, matrix, whitening, steps in groupings * _SWEEPS:
        moves = steps * rng.standard_normal(own.shape)
        change = np.sum(moves[code] * matrix, axis=1)
        there = _loglikes(family.links, indices + change, sample)
        before, after = (np.sum((b @ whitening.T) ** 2, axis=1) / 2 for b in (own, own + moves))
        gains = np.bincount(code, there - logs, len(own)) + before - after
        is_taken = gains > -rng.standard_exponential(len(own))
        own += moves * is_taken[:, None]
        indices += change * is_taken[code]
        logs = np.where(is_taken[code], there, logs)
    return effects


def _memberships(family: Mixed, sample: Sample) -> tuple[list[Array], list[Array]]:
    """For each grouping, the rows' levels and their columns."""
    if sample.random is None:
        return [sample.unit_codes], [np.ones((sample.size, 1))]
    terms = zip(family.random.terms, sample.random.slopes, strict=True)
    return list(sample.random.codes), [term.matrix(slopes) for term, slopes in terms]


def _loglikes(links: tuple[Link, ...], indices: Array, sample: Sample) -> Array:
    total = sum(
        won * link.logcdf(index) + lost * link.logsf(index)
        for link, index, won, lost in zip(
            links, indices, sample.successes, sample.failures, strict=True
        )
    )
    return weigh(sample.frequency if "groups" in sample.labels else None, total)
