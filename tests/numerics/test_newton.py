import numpy as np
from scipy import optimize

from glmlinks.numerics.newton import Evaluation, Status, maximize


def test_climbs_a_curved_ridge_that_is_not_concave():
    def objective(x, order):
        return Evaluation(-1 - optimize.rosen(x), -optimize.rosen_der(x), -optimize.rosen_hess(x))

    found = maximize(objective, np.array([-1.2, 3.0, 0.5]))
    assert found.converged
    np.testing.assert_allclose(found.point, 1, atol=1e-10)


def test_leaves_a_saddle_point():
    def objective(p, order):
        x, y = p
        gradient, hessian = np.array([-2 * x, 2 * y - 4 * y**3]), np.diag([-2, 2 - 12 * y**2])
        return Evaluation(-1 - x**2 + y**2 - y**4, gradient, hessian)

    found = maximize(objective, np.zeros(2))
    assert found.converged
    np.testing.assert_allclose(np.abs(found.point), [0, 0.5**0.5], atol=1e-10)


def test_a_supremum_at_infinity_is_not_convergence():
    def objective(x, order):
        return Evaluation(-1 - np.exp(-x[0]), np.exp(-x), -np.exp(-x)[None])

    assert not maximize(objective, np.zeros(1)).converged


def test_a_flat_ridge_is_not_convergence():
    def objective(x, order):
        return Evaluation(-1 - x.sum() ** 2, np.full(2, -2 * x.sum()), np.full((2, 2), -2.0))

    assert maximize(objective, np.array([1.0, 2.0])).status is Status.FLAT


def test_a_gradient_that_the_values_do_not_bear_out_ends_the_search_at_once():
    points = []

    def objective(point, order):
        points.append(point)
        return Evaluation(-100 - 1e-3 * point.sum(), np.ones(1), -100 * np.eye(1))

    assert maximize(objective, np.ones(1)).status is Status.STUCK
    assert len(points) < 40
