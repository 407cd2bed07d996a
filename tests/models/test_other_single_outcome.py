import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import glmlinks as gl
from tests.support import RATS, SWISS, R, close, external, from_r, simulated


def test_the_beta_binomial_matches_vgam(rats):
    results, expected = (
        gl.BetaBinomialModel.from_formula(RATS, rats).fit(),
        R["lirat_beta_binomial"],
    )
    params = from_r(expected["params"]).rename({"Intercept:1": "Intercept", "Intercept:2": "rho"})
    params["rho"] = special.expit(params["rho"])
    close(results.params, params, 1e-6)
    close(results.llf, expected["llf"])


@pytest.mark.parametrize("rho", [1e-14, 1e-9, 1e-4, 0.03, 0.9])
def test_the_beta_binomial_is_stable_for_tiny_rho_and_huge_counts(rho):
    counts = np.array([[3, 9], [0, 40], [1_500_000, 3_500_000]])
    model = gl.BetaBinomialModel(counts)
    with mp.workdps(60):
        a, b = (share * (1 - mp.mpf(rho)) / rho for share in (mp.mpf(3) / 10, mp.mpf(7) / 10))
        exact = [
            float(mp.log(mp.binomial(s + f, s) * mp.beta(a + s, b + f) / mp.beta(a, b)))
            for s, f in counts.tolist()
        ]
    close(model.loglikeobs([special.logit(0.3), rho]), exact, 1e-8)


def test_millions_of_trials_recover_a_tiny_rho():
    rng = np.random.default_rng(0)
    won = rng.binomial(4_000_000, rng.beta(3e5, 7e5, 300))
    results = gl.BetaBinomialModel(np.c_[won, 4_000_000 - won], link="probit").fit()
    low, high = results.conf_int(0.01)[-1]
    assert 5e-7 < low < 1e-6 < high < 2e-6


def test_no_overdispersion_gives_the_binomial_fit():
    data = pd.DataFrame({"x": np.arange(12.0), "s": np.arange(12) // 2 + 2, "n": 10})
    results, binomial = (
        gl.BetaBinomialModel.from_formula("s ~ x", data, trials="n").fit(),
        gl.logit("s ~ x", data, trials="n").fit(),
    )
    assert (results.converged, results.params["rho"], results.lr_test().pvalue) == (True, 0, 1)
    close(results.bse, binomial.bse)
    assert "on the boundary" in str(results.summary())


def test_the_linear_model_is_statsmodels_ols(swiss):
    model = gl.LinearProbabilityModel.from_formula(SWISS, swiss)
    clusters = {"groups": swiss["education"].to_numpy()}
    for options in (
        {"cov_type": "nonrobust"},
        {"cov_type": "HC1"},
        {"cov_type": "HC3"},
        {"cov_type": "cluster", "cov_kwds": clusters},
    ):
        ours, theirs = (
            model.fit(**options | ({"cov_type": "CR1"} if "cov_kwds" in options else {})),
            sm.OLS(model.endog, model.exog).fit(use_t=True, **options),
        )
        for name in (
            "params",
            "bse",
            "pvalues",
            "rsquared",
            "rsquared_adj",
            "llf",
            "aic",
            "bic",
            "fvalue",
            "f_pvalue",
            "resid",
        ):
            close(np.asarray(getattr(ours, name)), getattr(theirs, name), 1e-6)
    results = model.fit()
    assert results.cov_type == "HC1"
    assert results.n_outside == (~results.fittedvalues.between(0, 1)).sum() == 15
    close(results.get_margeff(variables="income").margeff, results.params["income"])


def test_the_linear_model_matches_the_chapter(swiss):
    results = gl.LinearProbabilityModel.from_formula(SWISS, swiss).fit(cov_type="HC0")
    close(
        results.params,
        [1.66368, 0.24960, -0.21284, 0.68254, 0.00666, -0.24063, -0.04931, -0.09703],
        0,
        5e-6,
    )
    close(
        results.bse,
        [0.39725, 0.04017, 0.03554, 0.11997, 0.00579, 0.03007, 0.01743, 0.01452],
        0,
        5e-6,
    )


def test_the_heteroskedastic_probit_matches_glmx():
    formula = (
        "health ~ ethnicity + gender + religion + religiousness + church + erameans + erasupport"
    )
    scale = "~ pros*cons + importance + information + firmness"
    results = gl.HeteroskedasticModel.from_formula(
        formula, external("abortion"), scale_formula=scale
    ).fit()
    names = ["church", "scale~information"]
    close(
        [*results.params[names], *results.bse[names]], [-1.03817, 0.371232, 0.27481, 0.133487], 3e-5
    )
    assert (round(results.llf, 1), round(results.lr_test().statistic, 2)) == (-312.5, 47.75)


def test_a_scale_far_from_zero_gives_the_same_fit():
    data = simulated(2000).assign(year=lambda d: 2000 + 10 * d["z"])
    near, far = (
        gl.HeteroskedasticModel.from_formula("y ~ x + z", data, scale_formula=s).fit()
        for s in ("~ z", "year")
    )
    close(
        [far.llf, 10 * far.params.iloc[-1], 10 * far.bse.iloc[-1]],
        [near.llf, near.params.iloc[-1], near.bse.iloc[-1]],
        1e-6,
    )
    arrays = gl.HeteroskedasticModel(
        near.model.endog, near.model.exog[0], exog_scale=data[["z"]].to_numpy()
    )
    close(arrays.fit().params, near.params.to_numpy())
