import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmlinks.numerics import bivariate, student
from glmlinks.numerics.jet import Jet

CASES = [
    (0.3, -0.8, 0.5), (1.1, 1.1, 0.9999), (0.4, -0.4, -0.9999), (0, 0, -0.7), (2.5, 3, -0.95),
    (-6, -5, 0.3), (-6, 5.9, -0.9999), (-3, -3, -0.9), (-30, -20, 0.99), (-12, 8, -0.6),
    (-1, -1.2, -0.9999), (7, 8, 0.4), (5, 30, -0.9999), (-200, -150, 0.2), (-1e-3, 1e-4, -0.9999),
]  # fmt: skip


def conditional_form(h, k, rho, df):
    """The integral over the first variable, which shares nothing with the code under test."""
    h, k, rho = mp.mpf(min(h, k)), mp.mpf(max(h, k)), mp.mpf(rho)
    root = mp.sqrt(1 - rho**2)
    if df == np.inf:

        def integrand(x):
            return mp.npdf(x) * mp.ncdf((k - rho * x) / root)
    else:
        nu, constant = mp.mpf(df), 1 / (mp.sqrt(df) * mp.beta(mp.mpf(df) / 2, 0.5))

        def integrand(x):
            t = (k - rho * x) / root
            tail = mp.betainc((nu + 1) / 2, 0.5, 0, (nu + x * x) / (nu + x * x + t * t), True) / 2
            return constant * (1 + x * x / nu) ** (-(nu + 1) / 2) * (tail if t < 0 else 1 - tail)

    near = [h - mp.mpf(8) ** j for j in range(-4, 3)]
    step = [k / rho + root * j for j in (-300, -30, -4, 0, 4, 30, 300)]
    points = sorted({h, *near, *(x for x in step if x < h)})
    top = max(map(integrand, points))
    body = mp.quad(lambda x: integrand(x) / top, points, method="gauss-legendre", maxdegree=5)
    return top * (body + mp.quad(lambda x: integrand(x) / top, [-mp.inf, points[0]]))


def distribution(x, df):
    return np.exp(student.log_cdf(np.array(x, dtype=float), df)[0])


@pytest.mark.parametrize("df", [np.inf, 8, 3, 4.5])
def test_matches_mpmath_in_the_middle_and_the_tails(df):
    for h, k, rho in CASES:
        with mp.workdps(20), np.errstate(all="ignore"):
            if min(h, k) > 4:  # by the complement, whose relative error is that of the log
                outside = distribution([-h, -k], df).sum() - conditional_form(-h, -k, rho, df)
                exact = mp.log1p(-outside)
            else:
                exact = mp.log(conditional_form(h, k, rho, df))
        ours = bivariate.log_cdf(h, k, np.arctanh(rho), df)
        assert ours == pytest.approx(float(exact), rel=1e-8, abs=0), (h, k, rho)
        assert abs(np.exp(ours) - float(mp.exp(exact))) < 1e-14, (h, k, rho)


@pytest.mark.parametrize("df", [np.inf, 1, 2, 8, 9, 6.5])
@given(h=st.floats(-8, 8), k=st.floats(-8, 8), u=st.floats(-5, 5))
def test_the_four_cells_add_up(df, h, k, u):
    a, b = np.array([1, 1, -1, -1.0]), np.array([1, -1, 1, -1.0])
    assert np.exp(bivariate.log_cdf(a * h, b * k, u, df, a * b)).sum() == pytest.approx(
        1, abs=1e-14
    )


@pytest.mark.parametrize("df", [np.inf, 1, 8, 6.5])
@given(
    point=st.tuples(st.floats(-7, 7), st.floats(-7, 7), st.floats(-2, 2)),
    sign=st.sampled_from([-1, 1]),
)
def test_derivatives(df, point, sign):
    def at(x):
        with np.errstate(all="ignore"):
            jets = (Jet.variable(np.array([value]), i, 2) for i, value in enumerate(x))
            return bivariate.log_cdf_jet(*jets, df, sign)

    here = at(point)
    for i, step in enumerate(1e-4 * np.eye(3)):
        above, below = at(point + step), at(point - step)
        assert here.first[i] == pytest.approx(
            (above.value - below.value) / 2e-4, rel=1e-5, abs=1e-6
        )
        for j in range(i, 3):
            change = (above.first[j] - below.first[j]) / 2e-4
            assert here.second[i, j] == pytest.approx(change, rel=1e-4, abs=1e-5)


def test_infinite_limits_give_a_margin():
    values = np.exp(bivariate.log_cdf([np.inf, -np.inf, np.inf], [0.5, 0.5, np.inf], 0.3))
    np.testing.assert_allclose(values, [0.6914624612740131, 0, 1], rtol=1e-15)
