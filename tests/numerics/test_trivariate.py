"""Trivariate normal probabilities, against closed forms and one-factor integrals."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from glmlinks.numerics.jet import Jet
from glmlinks.numerics.trivariate import log_orthant
from tests.support import close, numerical_jacobian

PAIRS = list(itertools.combinations(range(3), 2))


def orthant(point, signs, order=0):
    jets = [Jet.variable(np.atleast_1d(value), key, order) for key, value in enumerate(point)]
    return log_orthant(jets[:3], jets[3:], signs)


@pytest.mark.parametrize("rhos", [(0, 0, 0), (0.5, -0.3, 0.6), (-0.499, -0.5, -0.5), (0.9999,) * 3])
def test_means_of_zero_give_sheppards_formula(rhos):
    expected = 1 / 8 + np.arcsin(rhos).sum() / (4 * np.pi)
    close(np.exp(orthant([0.0, 0.0, 0.0, *rhos], [1, 1, 1]).value), expected, 0, 1e-13)


@pytest.mark.parametrize("loadings", [(0.7, 0.7, 0.7), (0.3, -0.9, 0.6), (0.99, 0.98, -0.1)])
@pytest.mark.parametrize("spread", [1, 4, 12])
def test_one_factor_matches_its_integral_far_into_the_tails(loadings, spread):
    rng, loadings = np.random.default_rng(0), np.array(loadings)[:, None, None]
    means, signs = rng.normal(0, spread, (3, 30)), rng.choice([-1, 1, 1, -1, 0], (3, 30))
    z = np.linspace(-60, 60, 24001)
    scores = signs[..., None] * (means[..., None] + loadings * z) / np.sqrt(1 - loadings**2)
    logs = (special.log_ndtr(scores) * np.abs(signs)[..., None]).sum(axis=0) + stats.norm.logpdf(z)
    rhos = [(loadings[j] * loadings[k]).item() for j, k in PAIRS]
    expected = special.logsumexp(logs, axis=1, b=0.005)
    close(orthant([*means, *rhos], list(signs)).value, expected, 1e-8, 2e-8)


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), spread=st.sampled_from([1, 4]))
def test_derivatives(seed, spread):
    rng = np.random.default_rng(seed)
    matrix, signs = np.corrcoef(rng.normal(size=(3, 8))), rng.choice([-1, 1, 1, -1, 0], 3)
    point = np.append(rng.normal(0, spread, 3), [matrix[pair] for pair in PAIRS])

    def gradient(at):
        return np.ravel([orthant(at, signs, 1).first[key] for key in range(6)])

    second = orthant(point, signs, 2).second
    hessian = [[second[min(a, b), max(a, b)][0] for a in range(6)] for b in range(6)]
    close(
        gradient(point),
        numerical_jacobian(lambda at: orthant(at, signs).value[0], point),
        1e-4,
        1e-5,
    )
    close(hessian, numerical_jacobian(gradient, point), 1e-3, 1e-4)
