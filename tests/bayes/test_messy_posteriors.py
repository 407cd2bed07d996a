"""Posteriors with distant modes, and priors on skewed or labelled coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import glmlinks as gl
from tests.support import close, miscoded, simulated


def by_grid(data, prior):
    """The means, DIC and log marginal likelihood of a cauchit with two coefficients."""
    signs, x = 2 * data["y"].to_numpy() - 1, data["x"].to_numpy()

    def loglike(a, b):
        return np.log(np.arctan2(1, -signs * (a + np.multiply.outer(b, x))) / np.pi).sum(axis=-1)

    intercepts = np.linspace(-3, 3, 121)
    slopes = 1e-5 * np.sinh(np.linspace(-14.6, 14.6, 1601))  # as fine near zero as the spike is
    logs = np.array([loglike(a, slopes) for a in intercepts])
    masses = logs + prior.logpdf(intercepts)[:, None] + prior.logpdf(slopes)
    masses += np.log(np.gradient(slopes) * 0.05)
    shares = special.softmax(masses)
    means = shares.sum(axis=1) @ intercepts, shares.sum(axis=0) @ slopes
    dic = -4 * np.sum(shares * logs) + 2 * loglike(*means)
    return means, dic, special.logsumexp(masses), shares[:, slopes < 0.05].sum()


@pytest.mark.parametrize(("rows", "wrong", "code"), [(150, 2, 999), (100, 2, 9999), (120, 4, 99)])
def test_distant_modes_get_their_shares(rows, wrong, code):
    data, prior = miscoded(rows, wrong, code), stats.norm(0, 3)
    means, dic, evidence, near_zero = by_grid(data, prior)
    model = gl.BinomialModel.from_formula("y ~ x", data, link="cauchit")
    posterior = gl.bayes.sample(model, gl.bayes.Prior(prior), seed=1)
    assert posterior.converged
    close((posterior.draws["x"] < 0.05).mean(), near_zero, 0, 0.015)
    close(posterior.params, means, 0, 0.03)
    close(posterior.dic().dic, dic, 0, 4 * posterior.dic().mcse + 0.05)
    close(float(posterior.log_marginal_likelihood()), evidence, 0, 0.02)


SHAPES = {
    "lognormal": lambda rng: rng.lognormal(0, 2, 500),
    "counts": lambda rng: rng.lognormal(0, 2, 500).round(),
    "mostly zero": lambda rng: rng.lognormal(0, 2, 500) * (rng.random(500) < 0.3),
    "two tails": lambda rng: rng.standard_cauchy(500),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("slope", "threshold"), [(1, 1), (1, 5), (3, 1)])
def test_the_default_prior_yields_to_the_data_of_a_skewed_predictor(shape, slope, threshold):
    rng = np.random.default_rng(1)
    x = SHAPES[shape](rng)
    model = gl.logit("y ~ x", {"x": x, "y": slope * (x - threshold) + rng.logistic(size=500) > 0})
    fit, posterior = model.fit(), gl.bayes.sample(model, draws=1500, max_draws=9000, seed=1)
    assert abs(posterior.params["x"] - fit.params["x"]) < 0.5 * fit.bse["x"]


def test_labelled_values_go_by_their_labels():
    model = gl.logit("y ~ x + z", simulated())
    means = pd.Series({"z": 0.8, "Intercept": 0.0, "x": 0.0})
    prior = gl.bayes.Prior(stats.norm(means, scale=pd.Series([0.01, 5, 5], means.index)))
    close(gl.bayes.sample(model, prior, seed=1).params["z"], 0.8, 0.01)
    assert model.loglike(means) == model.loglike([0, 0, 0.8])
    with pytest.raises(ValueError, match="labelled 'z', 'Intercept', 'w'"):
        gl.bayes.sample(model, gl.bayes.Prior(stats.norm(means.rename({"x": "w"}))))


def test_arviz_gets_parameters_whose_names_it_reserves():
    model = gl.logit("y ~ chain + I(z / 2)", simulated().rename(columns={"x": "chain"}))
    names = list(gl.bayes.sample(model, seed=1).to_arviz().posterior.data_vars)
    assert names == ["Intercept", "chain_", "I(z \N{DIVISION SLASH} 2)"]


def test_leave_one_out_refits_where_importance_sampling_fails():
    data, prior = miscoded(60, 1, 30.0), stats.norm(0, 3)
    loo = gl.bayes.sample(gl.logit("y ~ x", data), gl.bayes.Prior(prior), seed=1).loo()
    a, b = np.meshgrid(np.linspace(-3, 3, 121), np.linspace(-2, 6, 801))
    logs = special.log_expit(
        (2 * data["y"].to_numpy() - 1) * (a[..., None] + b[..., None] * data["x"].to_numpy())
    )
    whole = logs.sum(axis=-1) + prior.logpdf(a) + prior.logpdf(b)
    assert loo.pareto_k[0] > 0.7 and "refitted" in str(loo)
    close(
        loo.pointwise[0],
        special.logsumexp(whole) - special.logsumexp(whole - logs[..., 0]),
        0,
        0.05,
    )
