import copy
import pickle

import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from glmlinks import links

SIZES = [1e-9, 0.1, 0.7, 1.3, 2.4, 2.9, 3.1, 4.2, 4.99, 5.01, 6.3, 9, 21, 36.5, 41, 100, 690, 1000]
INDICES = np.array([0.0, *SIZES, *(-np.array(SIZES))])


def student(df):
    df = mp.mpf(df)
    constant = 1 / (mp.sqrt(df) * mp.beta(df / 2, 0.5))

    def at(z):
        tail = mp.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2
        density = constant * (1 + z * z / df) ** (-(df + 1) / 2)
        return *((tail, 1 - tail) if z < 0 else (1 - tail, tail)), density, slope(z)

    def slope(z):
        return -(df + 1) * z / (df + z * z)

    return at


def aranda_ordaz(alpha, scale=1):
    def at(z):
        x = mp.exp(z / scale)
        hazard, rate = mp.log1p(alpha * x) / alpha if alpha else x, x / (1 + alpha * x)
        slope = 1 / (1 + alpha * x) - rate
        return -mp.expm1(-hazard), mp.exp(-hazard), rate * mp.exp(-hazard) / scale, slope / scale

    return at


def loglog(z):
    lower, upper, density, slope = aranda_ordaz(0)(-z)
    return upper, lower, density, -slope


# Each gives F, 1 - F, the density and its log's slope.
EXACT = {
    links.Logit(): aranda_ordaz(1),
    links.Logit(0.625): aranda_ordaz(1, 0.625),
    links.Probit(): lambda z: (mp.ncdf(z), mp.ncdf(-z), mp.npdf(z), -z),
    links.CLogLog(): aranda_ordaz(0),
    links.LogLog(): loglog,
    links.Cauchit(): student(1),
    **{links.StudentT(df): student(df) for df in (0.5, 2, 3, 7.3, 8, 12, 25, 40, 300)},
    **{links.ArandaOrdaz(a): aranda_ordaz(mp.mpf(a)) for a in (0, 1e-4, 0.3, 1, 25)},
}
ALL = [*EXACT, links.FromDistribution(stats.hypsecant())]


@pytest.mark.parametrize("link", EXACT, ids=repr)
def test_logs_and_derivatives_match_mpmath(link):
    ours = np.array([link.logcdf_derivatives(INDICES), link.logsf_derivatives(INDICES)])
    for i, z in enumerate(INDICES):
        with mp.workdps(40 if isinstance(link, links.StudentT) else 800):
            lower, upper, density, slope = EXACT[link](mp.mpf(z))
            for side, (tail, rest, sign) in enumerate([(lower, upper, 1), (upper, lower, -1)]):
                first = sign * density / tail
                value = mp.log(tail) if tail < 0.5 else mp.log1p(-rest)
                exact = [float(x) for x in (value, first, first * (slope - first))]
                np.testing.assert_allclose(
                    ours[side, :, i], exact, rtol=1e-12, atol=1e-305, err_msg=f"z={z}"
                )


@pytest.mark.parametrize("link", ALL, ids=repr)
@given(p=st.floats(1e-6, 1 - 1e-3))
def test_the_six_statsmodels_methods_agree(link, p):
    z, h = link(p), 1e-5 * min(p, 1 - p)
    assert link.inverse(z) == pytest.approx(p, rel=1e-9)
    assert link.deriv(p) == pytest.approx((link(p + h) - link(p - h)) / (2 * h), rel=1e-5)
    assert link.deriv(p) * link.inverse_deriv(z) == pytest.approx(1)
    bend = (link.deriv(p + h) - link.deriv(p - h)) / (2 * h)
    assert link.deriv2(p) == pytest.approx(bend, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("link", ALL, ids=repr)
def test_links_work_in_glm_and_gee(link):
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=300))
    y = (rng.random(300) < link.inverse(x @ [0.2, 0.6])).astype(float)
    family = sm.families.Binomial(link)
    glm = sm.GLM(y, x, family).fit(tol=1e-12)
    gee = sm.GEE(y, x, np.arange(300) // 3, family=family).fit()
    score = x.T @ link.log_probability(x @ glm.params, 2 * y - 1, 1)[1]
    np.testing.assert_allclose(score, 0, atol=1e-4)
    np.testing.assert_allclose(gee.params, glm.params, atol=1e-4)
    slope = link.inverse_deriv(x @ glm.params).mean() * glm.params[1]
    assert glm.get_margeff().margeff[0] == pytest.approx(slope)


@pytest.mark.parametrize("link", [links.Logit(2), links.CLogLog(), links.ArandaOrdaz(0.4)])
def test_stated_variances_match_integration(link):
    assert link.variance == pytest.approx(links.Link.variance.func(link), rel=1e-6)


def test_from_distribution_matches_the_built_in_link():
    z = np.linspace(-8, 8, 33)
    ours = links.FromDistribution(stats.gumbel_r()).logsf_derivatives(z)
    np.testing.assert_allclose(ours, links.LogLog().logsf_derivatives(z), rtol=1e-7, atol=1e-10)


def test_names_and_statsmodels_links_resolve():
    assert links.resolve(" Compit") == links.CLogLog()
    assert links.resolve("t2.5").df == 2.5
    assert links.resolve(sm.families.links.Probit()) == links.Probit()
    assert links.resolve(sm.families.links.Cauchy()) == links.Cauchit()
    assert links.resolve(sm.families.links.CDFLink(stats.laplace)).name == "laplace()"


@pytest.mark.parametrize("bad", ["logt", "t0", sm.families.links.Sqrt(), None])
def test_unknown_links_are_refused(bad):
    with pytest.raises(ValueError, match=r"link|df"):
        links.resolve(bad)


def test_bounded_distributions_are_refused():
    with pytest.raises(ValueError, match="whole real line"):
        links.FromDistribution(stats.expon())


def test_a_statsmodels_link_is_its_distribution_whatever_its_class():
    z, theirs = np.linspace(-4, 4, 9), sm.families.links
    for link in (theirs.Probit(dbn=stats.t(2)), theirs.Probit(stats.logistic), theirs.Cauchy()):
        np.testing.assert_allclose(links.resolve(link).inverse(z), link.inverse(z))
    assert links.resolve(theirs.Probit()) == links.Probit()


@pytest.mark.parametrize(
    ("variable", "cdf"),
    [
        (stats.Normal(), stats.norm.cdf),
        (stats.Normal(mu=1 / 3, sigma=2), stats.norm(1 / 3, 2).cdf),
        (2 * stats.make_distribution(stats.t)(df=3) + 1, stats.t(3, 1, 2).cdf),
        (stats.log(stats.make_distribution(stats.gamma)(a=2)), stats.loggamma(2).cdf),
        (
            stats.Mixture([stats.Normal(), stats.Normal(mu=2)], weights=[1 / 3, 2 / 3]),
            lambda z: stats.norm.cdf(z) / 3 + 2 * stats.norm.cdf(z - 2) / 3,
        ),
    ],
)
def test_scipys_random_variables_are_links_that_can_be_copied(variable, cdf):
    z, link = np.linspace(-3, 2, 11), links.FromDistribution(variable)
    for twin in (link, copy.deepcopy(link), pickle.loads(pickle.dumps(link))):
        np.testing.assert_allclose(twin.inverse(z), cdf(z), rtol=1e-10)
        np.testing.assert_allclose(twin(cdf(z)), z, atol=1e-8)
        slope = (cdf(z + 1e-5) - cdf(z - 1e-5)) / 2e-5
        np.testing.assert_allclose(twin.inverse_deriv(z), slope, rtol=1e-6)
