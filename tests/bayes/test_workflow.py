"""Priors by name, predictive draws, draws of effects, and the checks of a posterior."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import glmlinks as gl
from glmlinks.bayes import Prior, sampling
from glmlinks.bayes.log_prior import LogPrior
from tests.support import build, close, simulated

DATA = simulated()


def sample(model, prior=None, **options):
    return gl.bayes.sample(model, prior, seed=1, progress=False, **options)


def test_named_priors_match_direct_integration():
    data = DATA[:40].assign(d=lambda d: d["z"] > 0)
    prior = Prior(coef={"Intercept": stats.norm(0, 2), "d": stats.t(4, 1, 0.3)})
    posterior = pickle.loads(pickle.dumps(sample(gl.logit("y ~ d", data), prior)))
    a, b = np.meshgrid(*[np.linspace(-5, 5, 401)] * 2)
    index = a[..., None] + b[..., None] * data["d"].to_numpy()
    logs = special.log_expit(index * (2 * data["y"].to_numpy() - 1)).sum(axis=2)
    density = np.exp(logs) * stats.norm(0, 2).pdf(a) * stats.t(4, 1, 0.3).pdf(b)
    close(posterior.params, [np.average(x, weights=density) for x in (a, b)], 0, 0.01)
    close(float(posterior.log_marginal_likelihood()), np.log(density.sum() / 40**2), 0, 0.02)


def test_the_rest_keep_their_default_given_the_named_in_any_order():
    data, prior = DATA.assign(w=DATA["x"] + DATA["z"] + 5), Prior(coef={"x": stats.norm(1, 0.2)})

    def log_prior(formula, own, **params):
        problem = gl.logit(formula, data).problem
        theta = problem.parameters.theta(pd.Series({"Intercept": 0.3, "x": 0.8, **params}))
        return (
            LogPrior(own, problem)(theta, 0).value - np.linalg.slogdet(problem.parameters.basis)[1]
        )

    close(log_prior("y ~ x + w", prior, w=0.5), log_prior("y ~ w + x", prior, w=0.5))
    close(
        *(np.diff([log_prior("y ~ x + w", own, w=w) for w in (0, 2)]) for own in (prior, Prior()))
    )


@pytest.mark.slow
def test_priors_of_sigma_and_rho_reweight_the_default_posterior():
    for name, column, prior, ratio in (
        ("bivariate", "rho", {"rho": (own := stats.beta(9, 9, -1, 2))}, own.pdf),
        (
            "random intercept",
            "sigma",
            {"sigma": (half := stats.halfnorm(scale=0.8))},
            lambda x: half.pdf(x) / stats.t(3, scale=2.5).pdf(x),
        ),
    ):
        draws = sample(build(name)).draws[column]
        posterior = sample(build(name), Prior(**prior))
        close(posterior.params[column], np.average(draws, weights=ratio(draws)), 0.03)


@pytest.mark.parametrize(
    ("name", "prior", "message"),
    [
        ("binary", {"coef": {"xx": stats.norm()}}, "Did you mean 'x'"),
        ("binary", {"sigma": stats.halfnorm()}, "no such parameter"),
        ("bivariate", {"rho": stats.beta(2, 2)}, "from -1 to 1"),
        ("multivariate", {"rho": stats.beta(2, 2, -1, 2)}, "constrain each other"),
    ],
)
def test_priors_that_do_not_fit_are_refused(name, prior, message):
    with pytest.raises(ValueError, match=message):
        sample(build(name), Prior(**prior))


def test_a_prior_that_drives_the_result_is_flagged():
    model = gl.logit("y ~ x + z", DATA)
    assert "drives" not in str(sample(model).summary())
    posterior = sample(model, Prior(coef={"x": stats.norm(-1, 0.15)}))
    assert "The prior drives the result for" in str(posterior.summary())
    assert posterior.prior_sensitivity().loc["x", "diagnosis"] == "prior-data conflict"


def test_tables_have_the_draws_behind_them():
    posterior = sample(gl.logit("y ~ x + g", DATA), draws=1000)
    draws = posterior.draws.to_numpy()
    close(posterior.odds_ratios(per={"x": 2}).draws, np.exp(draws[:, 1:] * [1, 1, 2]))
    risks = posterior.get_prediction(average=True, atexog={"g": ["a", "b"]})
    close(
        risks.draws["g = a"],
        special.expit(draws[:, :1] + draws[:, 3:] * DATA["x"].to_numpy()).mean(1),
    )
    close(risks.pairwise().conf_int(), posterior.contrast({"g": "b"}).conf_int())
    close(posterior.get_prediction(DATA[:3]).draws.mean(), posterior.predict(DATA[:3]))
    close(posterior.nlcom(lambda b: b["x"] > 0.6).estimate, np.mean(draws[:, 3] > 0.6))
    close(posterior.roc().auc, posterior.model.fit().roc().auc, 0.01)
    assert "95% intervals" in str(gl.table([posterior, posterior.odds_ratios()]))


def test_predictive_draws_of_an_intercept_are_beta_binomial():
    data = pd.DataFrame({"y": [0, 1], "n": [14, 6]})
    posterior = sample(gl.logit("y ~ 1", data, freq_weights="n"), Prior(coef=stats.logistic()))
    totals = posterior.simulate(1, draws=4000).sum(axis=1)
    close([totals.mean(), totals.var()], stats.betabinom(20, 7, 15).stats(), 0.06)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize(
    "name",
    [
        "counts",
        "selection",
        pytest.param("random intercept", marks=pytest.mark.slow),
        "wide intercept",
    ],
)
def test_arviz_gets_what_its_checks_need(name):
    arviz = pytest.importorskip("arviz")
    posterior = sample(build(name, DATA[:120], freq_weights="repeats"), draws=500, max_draws=8000)
    data = posterior.to_arviz(draws=250)
    found = arviz.loo(data)
    close(getattr(found, "elpd_loo", None) or found.elpd, posterior.loo().elpd, 0, 1.5)
    for outcome, drawn in data["posterior_predictive"].items():
        close(drawn.mean(), data["observed_data"][outcome].mean(), 0.1)
    assert len(posterior.plot_predictive("g", draws=50).axes) == 2 * len(data["observed_data"])


def test_arviz_gets_the_same_draws_in_every_group_and_so_raises_no_false_alarm():
    arviz = pytest.importorskip("arviz")
    posterior = sample(build("bivariate", DATA[:120]))
    data = posterior.to_arviz(draws=250)
    kept = data["log_likelihood"]["draw"].to_numpy()
    for group in ("posterior", "sample_stats", "posterior_predictive"):
        assert data[group]["draw"].to_numpy().tolist() == kept.tolist()
    chains = posterior.draws["rho"].to_numpy().reshape(4, -1)
    close(data["full_posterior"]["rho"], chains)
    close(data["posterior"]["rho"], chains[:, kept])
    assert arviz.loo(data, pointwise=True).pareto_k.max() < 0.6


def test_arviz_can_leave_out_a_row_that_no_parameter_moves():
    arviz = pytest.importorskip("arviz")
    posterior = sample(gl.logit("y ~ 0 + I(x * (z > 0))", DATA[:120]))
    found = arviz.loo(posterior.to_arviz(), pointwise=True)
    close(getattr(found, "elpd_loo", None) or found.elpd, posterior.loo().elpd, 0, 0.2)
    assert found.pareto_k.max() < 0.6


def test_arviz_gets_a_selected_outcome_as_the_success_of_both():
    pytest.importorskip("arviz")
    data = sample(build("selection", DATA[:120])).to_arviz(draws=50)
    close(data["observed_data"]["y1 & seen"], DATA["both"][:120])
    drawn = data["posterior_predictive"]
    assert drawn["y1 & seen"].dtype == int and (drawn["y1 & seen"] <= drawn["y1"]).all()


def test_arviz_gets_the_likelihood_of_matched_sets():
    arviz = pytest.importorskip("arviz")
    model = gl.clogit("case ~ spontaneous", gl.datasets.load("infert"), groups="stratum")
    posterior = sample(model)
    found = arviz.loo(posterior.to_arviz())
    close(getattr(found, "elpd_loo", None) or found.elpd, posterior.loo().elpd, 0, 0.2)


def test_a_groups_conditional_probability_matches_a_grid():
    model = gl.RandomInterceptModel.from_formula("y ~ x", DATA, groups="unit")
    posterior, rows = sample(model), DATA[DATA.groupby("unit")["y"].transform("sum") == 3][:3]
    intercept, slope, sigma = posterior.draws.to_numpy()[::4].T[:, :, None, None]
    z = np.linspace(-5, 5, 201)[:, None]
    chances = special.expit(intercept + slope * rows["x"].to_numpy() + sigma * z)
    weights = chances.prod(axis=2, keepdims=True) * stats.norm.pdf(z)
    weights /= weights.sum(axis=(1, 2), keepdims=True) * len(weights)
    mean, square = ((weights * chances**k).sum(axis=(0, 1)) for k in (1, 2))
    table = posterior.get_prediction(rows, which="conditional")
    close([table.estimate, table.std_error], [mean, np.sqrt(square - mean**2)], 0, 0.015)


def test_hamiltonian_monte_carlo_counts_its_divergences(monkeypatch):
    monkeypatch.setattr(sampling, "_LEAST_MIXTURE_EFFICIENCY", 2)
    model = gl.logit("y ~ x", DATA)
    assert sample(model).divergences == 0 and "Divergences" in str(sample(model).summary())
    # A wall in the prior is too steep for any step.
    wall = Prior(coef={"x": stats.gennorm(200, 0, 0.5)})
    with pytest.warns(Warning) as caught:
        posterior = sample(model, wall, draws=100, chains=16)
    assert posterior.divergences > 0 and any("diverged" in str(w.message) for w in caught)
