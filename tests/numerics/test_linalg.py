import numpy as np
import pytest

from glmlinks.numerics import linalg
from tests.support import close


@pytest.mark.parametrize("weakest", [1.0, 1e-4, 1e-8])
def test_the_condition_of_a_large_matrix_is_within_a_factor_of_two(weakest):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(400, 400)))[0]
    matrix = axes * np.append(rng.uniform(1, 50, 399), weakest) @ axes.T
    exact = np.linalg.cond(linalg.unit_diagonal(matrix)[0])
    assert exact / 2 < linalg.condition_number(matrix) < exact * 1.001
    assert linalg.condition_number(matrix - 2 * np.eye(400)) == np.inf
    close(linalg.inverse_within(matrix, np.eye(400)) @ matrix, np.eye(400), 0, 1e-5)


@pytest.mark.parametrize("matrix", [[[2.0, 0], [0, 4]], [[0, 2.0], [4, 0]], [[2.0, 1], [0, 4]]])
@pytest.mark.parametrize("shape", [(2,), (2, 3)])
def test_solving_is_numpys(matrix, shape):
    right = np.random.default_rng(0).normal(size=shape)
    close(linalg.solve(np.array(matrix), right), np.linalg.solve(matrix, right))
