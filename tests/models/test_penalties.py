import numpy as np
import pytest
from scipy import optimize, stats

import glmlinks as gl
from tests.support import (
    MODELS,
    MURDER,
    WITHOUT_PRIOR,
    R,
    build,
    close,
    external,
    from_r,
    simulated,
)


@pytest.mark.parametrize("method", ["firth", "jeffreys"])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_murder_rates_match_brglm2(murder, method, link):
    results = gl.BinomialModel.from_formula(MURDER, murder, link=link).fit_regularized(method)
    expected = R[f"murder_rates_{method}"][link]
    close(results.params, from_r(expected["params"]), 1e-6)
    close(results.bse, from_r(expected["bse_expected"]), 1e-6)


def test_profile_intervals_and_tests_match_logistf():
    results = gl.logit("HG ~ NV + PI + EH", external("endometrial")).fit_regularized("firth")
    close(results.params[["NV", "EH"]].to_numpy(), [2.92927330, -2.60416387], 1e-6)
    close(
        results.conf_int(method="profile").loc[["NV", "EH"]],
        [[0.6097244, 7.85463171], [-4.3651832, -1.23272106]],
        1e-5,
    )
    results = gl.logit(
        "case ~ age + oc + vic + vicl + vis + dia", external("sex2")
    ).fit_regularized("firth")
    found = [results.params["dia"], *results.conf_int(method="profile").loc["dia"]]
    close(found, [3.09601166, 0.7745682, 8.03029352], 1e-5)

    # logistf's p-value, 0.00484687, is not that of its own profile, so maximise directly.
    def loss(b):
        x, p = results.model.exog, results.model.predict(b).to_numpy()
        return -results.model.loglike(b) - np.linalg.slogdet(x.T * (p * (1 - p)) @ x)[1] / 2

    held = optimize.minimize(lambda b: loss(np.append(b, 0)), np.zeros(6)).fun
    close(results.lr_test("dia = 0").statistic, 2 * (held - loss(results.params)), 1e-6)


def test_firth_adds_a_half_to_each_cell_even_for_a_level_of_one_row():
    data = simulated(30_000).assign(g=lambda d: d["g"].mask(d.index == 0, "alone"))
    for rows in (data, data.iloc[:40]):
        cells = rows.groupby("g")["y"].agg(["sum", "size"])
        results = gl.logit("y ~ g", rows).fit_regularized("firth")
        close(
            results.predict(cells.reset_index()).to_numpy(),
            ((cells["sum"] + 0.5) / (cells["size"] + 1)).to_numpy(),
        )


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "loglog", "cauchit", "t8"])
@pytest.mark.parametrize("method", ["firth", "jeffreys", "cauchy"])
def test_estimates_are_finite_under_complete_separation(link, method):
    data = simulated(40).assign(g=lambda d: d["g"].mask(d.index == 0, "alone"))
    results = gl.BinomialModel.from_formula("I(x > 0) ~ x + g", data, link=link).fit_regularized(
        method
    )
    assert results.converged
    assert np.isfinite(results.get_margeff().margeff_se).all()


def test_bias_reduction_has_no_profile_but_for_the_logit(murder):
    with pytest.raises(ValueError, match="jeffreys"):
        gl.probit(MURDER, murder).fit_regularized("firth").conf_int(method="profile")


@pytest.mark.parametrize("method", ["cauchy", "ridge"])
def test_the_penalties_are_the_documented_ones(murder, method):
    model = gl.logit(MURDER, murder)
    x = model.exog

    def loss(b):
        if method == "ridge":
            return 2.0 / 2 * np.sum((b[1:] * x[:, 1:].std(axis=0)) ** 2) - model.loglike(b)
        slopes = b[1:] * np.r_[1, 2 * x[:, 2:].std(axis=0)]
        return (
            -model.loglike(b)
            - stats.cauchy(0, 10).logpdf(x.mean(axis=0) @ b)
            - stats.cauchy(0, 2.5).logpdf(slopes).sum()
        )

    results = model.fit_regularized(method, alpha=2.0 if method == "ridge" else None)
    root = np.linalg.cholesky(results.cov_params())
    best = optimize.minimize(
        lambda step: loss(results.params.to_numpy() + root @ step), np.full(6, 0.3)
    )
    close(best.x, 0, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in WITHOUT_PRIOR])
def test_a_vanishing_ridge_is_maximum_likelihood_in_every_model(name):
    model = build(name)
    close(model.fit_regularized("ridge", alpha=1e-8).params, model.fit().params, 1e-4, 1e-6)
    assert "Cauchy" in str(model.fit_regularized("cauchy").summary())


@pytest.mark.parametrize("method", ["firth", "cauchy"])
def test_a_sandwich_does_not_shrink_the_error_of_a_separated_term(method):
    data = simulated(1000).assign(d=lambda d: d["y"] * (d.index % 9 == 0))
    plain = gl.logit("y ~ x + d", data).fit_regularized(method)
    close(
        gl.logit("y ~ x + d", data, sampling_weights=30).fit_regularized(method).bse, plain.bse, 0.1
    )
