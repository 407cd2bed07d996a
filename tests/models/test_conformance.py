"""What must hold for every model."""

import functools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.iolib.summary2 import summary_col

import glmlinks as gl
from glmlinks.diagnostics import goodness
from tests.support import (
    ABSORBED,
    BOUNDED,
    LINEAR,
    MIXED,
    MODELS,
    WITHOUT_PRIOR,
    build,
    close,
    numerical_jacobian,
    simulated,
)

DATA = simulated().assign(slight=lambda data: data["exposure"] / 4)
pytestmark = pytest.mark.parametrize("name", MODELS)


def offset_for(name):
    """Whole offsets would push some risks to the bounds of the identity link."""
    return "slight" if name == "identity" else "exposure"


@functools.cache
def fitted(name):
    return build(name, DATA, offset=offset_for(name)).fit()


def numbers(results):
    return np.concatenate(
        [results.params, results.bse, [results.llf], results.get_margeff().margeff_se]
    )


@settings(max_examples=2)
@given(seed=st.integers(1, 1000))
def test_derivatives_are_those_of_the_likelihood(name, seed):
    points = {"points": (40,)} if name == "slopes" else {}
    model = build(name, DATA, offset=offset_for(name), freq_weights="repeats", **points)
    params = np.asarray(fitted(name).params) * np.random.default_rng(seed).uniform(
        0.8, 1.05, model.nparams
    )
    close(model.score(params), numerical_jacobian(model.loglike, params), 1e-5, 1e-5)
    close(model.hessian(params), numerical_jacobian(model.score, params), 1e-4, 1e-3)
    close(model.score_obs(params), numerical_jacobian(model.loglikeobs, params), 1e-5, 1e-6)
    close(model.loglikeobs(params).sum(), model.loglike(params))


@settings(max_examples=2)
@given(seed=st.integers(1, 1000), scale=st.sampled_from([1e-8, 1e8]))
def test_row_order_and_units_do_not_matter(name, seed, scale):
    other = build(
        name,
        DATA.sample(frac=1, random_state=seed).assign(x=DATA["x"] * scale),
        offset=offset_for(name),
    ).fit()
    density = len(DATA) * np.log(scale) * (name == "instrumented")
    close([other.llf + density, *other.tvalues], [fitted(name).llf, *fitted(name).tvalues], 1e-5)
    close(other.get_margeff().tvalues, fitted(name).get_margeff().tvalues, 1e-5)
    close(other.fittedvalues.sort_index(), fitted(name).fittedvalues, 1e-5)


def test_a_frequency_weight_repeats_its_row(name):
    repeated = DATA.loc[DATA.index.repeat(DATA["repeats"])]
    if name == "long":
        repeated = repeated.assign(
            unit=repeated["unit"] * 10 + repeated.groupby(level=0).cumcount()
        )
    for options in (
        {},
        {"cov_type": "HC1"},
        {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}},
    ):
        weighted, expected = (
            build(name, freq_weights="repeats").fit(**options),
            build(name, repeated).fit(**options),
        )
        close(numbers(weighted), numbers(expected), 1e-5)
    close(weighted.fit_statistics(), expected.fit_statistics(), 1e-5)


def test_missing_rows_are_dropped_everywhere(name):
    offset = offset_for(name)
    holes = DATA.assign(
        x=DATA["x"].mask(DATA.index % 41 == 0), **{offset: DATA[offset].mask(DATA.index == 7)}
    )
    ours, expected = (
        build(name, data, offset=offset_for(name)).fit()
        for data in (holes, holes.dropna(subset=["x", offset]))
    )
    close(numbers(ours), numbers(expected))
    assert "9 with missing values" in str(ours.summary())
    assert pd.DataFrame(ours.predict(holes)).isna().any(axis=1).sum() == 9


def test_the_sandwich_is_made_of_the_scores(name):
    model = build(name, sampling_weights=DATA["repeats"] * 2.5)
    results = model.fit(cov_type="HC0")
    model = results.model  # with the points that the fit chose
    bread, scores = np.linalg.inv(model.hessian(results.params)), model.score_obs(results.params)
    close(results.cov_params(), bread @ scores.T @ scores @ bread, 1e-3, 1e-7)


def test_effects_and_their_errors_follow_from_predictions(name):
    if name == "absorbed":
        pytest.skip("its errors add those of the effects, and are tested against dummies")
    results = fitted(name)
    which = "all" if name == "long" or len(results.model.spec.outcomes) > 1 else "mean"

    trials = DATA["n"] if name in COUNTS | MIXED else None  # a row of counts stands for so many

    def mean(params, shift):
        predicted = results.model.predict(params, DATA.assign(x=DATA["x"] + shift), which=which)
        return np.average(predicted, weights=trials)

    def slope(params):
        return (mean(params, 1e-4) - mean(params, -1e-4)) / 2e-4

    effects = results.get_margeff(variables="x", which=which)
    gradient = numerical_jacobian(slope, results.params, 1e-4)
    close(effects.margeff, slope(results.params), 1e-5)
    close(effects.margeff_se, np.sqrt(gradient @ results.cov_params() @ gradient), 2e-3)


def test_simulated_outcomes_have_the_fitted_means(name):
    if name == "fractional":
        pytest.skip("it has no distribution, and refuses")
    results, rng = fitted(name), np.random.default_rng(0)
    drawn = np.array([np.asarray(results.simulate(rng), dtype=float) for _ in range(30)])
    scores = goodness.scores(results.inference)
    expected = [
        np.average(s.probability * (s.trials if "cbind" in s.name else 1), weights=s.trials > 0)
        for s in scores
    ]
    close(np.ravel(np.nanmean(drawn, axis=(0, 1))), expected, 0.04)
    np.testing.assert_array_equal(results.simulate(1), results.simulate(1))


ALWAYS = [
    "params",
    "bse",
    "tvalues",
    "pvalues",
    "conf_int",
    "cov_params",
    "llf",
    "llnull",
    "deviance",
    "fittedvalues",
    "resid_response",
    "resid_pearson",
    "resid_dev",
    "pearson_chi2",
    "get_hat_matrix_diag",
    "get_influence",
    "predict",
    "get_prediction",
    "wald_test_terms",
    "summary",
    "summary2",
    "fit_statistics",
    "get_margeff",
    "plot_effects",
]
EVERY = set(MODELS)
COUNTS = {"counts", "beta-binomial"} | BOUNDED
ONE_INDEX = {"binary", "counts", "linear", "fractional"} | ABSORBED | BOUNDED
ONE_RESPONSE = (
    ONE_INDEX | COUNTS | MIXED | {"heteroskedastic", "product", "random intercept", "long"}
)
NO_RATIO = "bias that this fit corrects|no likelihood"
#: For the other members: the models that refuse them, and words of the reason.
REFUSALS = {
    "odds_ratios": (
        EVERY - {"beta-binomial", "plackett", "random intercept", "nested"},
        "log odds ratios",
    ),
    "treatment_effect": (EVERY - {"recursive"}, "needs a recursive"),
    "t_test_pairwise": (EVERY, "use contrast"),
    "resid_quantile": (LINEAR | {"fractional"}, "no (binomial )?likelihood"),
    "link_test": (ABSORBED | {"instrumented"}, "absorbed effects|endogenous"),
    "plot_diagnostics": ({"instrumented"}, "endogenous"),
    **dict.fromkeys(["aic", "bic"], ({"fractional"}, "no likelihood")),
    **dict.fromkeys(["llr", "llr_pvalue", "lr_test_terms"], ({"absorbed", "fractional"}, NO_RATIO)),
    "score_test_terms": ({"absorbed"}, NO_RATIO),
    "lr_test": ({"absorbed", "fractional", *MIXED}, f"{NO_RATIO}|several hypotheses"),
    **dict.fromkeys(["resid_generalized", "resid_working"], (EVERY - ONE_INDEX, "one index")),
    **dict.fromkeys(
        ["roc", "pred_table"], (EVERY - ONE_RESPONSE - {"instrumented"}, "several outcomes")
    ),
    **dict.fromkeys(
        ["plot_calibration", "plot_binned_residuals"],
        (EVERY - ONE_RESPONSE, "several outcomes|endogenous"),
    ),
    "hosmer_lemeshow": (
        EVERY - ONE_RESPONSE | {"fractional"},
        "several outcomes|endogenous|no likelihood",
    ),
    **dict.fromkeys(
        ["overdispersion", "pearson_test", "deviance_test"],
        (EVERY - COUNTS, "one trial|rows of counts|no (binomial )?likelihood"),
    ),
}
#: Where a value is undefined in part: for unselected rows, and without a binomial likelihood.
PARTLY_NAN = {
    "selection": {"resid_response", "resid_pearson", "resid_dev", "resid_quantile"},
    **dict.fromkeys([*LINEAR, *BOUNDED, "fractional"], ("fit_statistics",)),
    "instrumented": {"fit_statistics", "tvalues", "pvalues", "summary2"},  # sigma has no test
}


def member_of(results, name):
    value = getattr(results, name)
    return value() if callable(value) else value


def test_each_model_refuses_what_it_should_and_no_more(name):
    results = fitted(name)
    for member in [*ALWAYS, *REFUSALS]:
        refusing, reason = REFUSALS.get(member, ((), ""))
        if name in refusing:
            with pytest.raises(ValueError, match=reason):
                member_of(results, member)
        else:
            has_nan = bool(re.search(r"\bnan\b", str(member_of(results, member)).lower()))
            assert has_nan == (member in PARTLY_NAN.get(name, ())), member
    if name not in ("fractional", "instrumented"):
        assert np.isfinite(results.prsquared)
    results = results.model.fit(bias_correction=False) if name == "absorbed" else results
    slope = results.model.param_names[1]
    close(results.wald_test(f"{slope} = 0").pvalue, results.t_test(f"{slope} = 0").pvalue)
    assert results.score_test(DATA["repeats"].to_numpy()).df == len(results.model.spec.outcomes)
    assert slope in str(summary_col([results, results], stars=True))
    method = None if name == "fractional" else "profile"
    low, high = results.conf_int(method=method, params=results.model.param_names[-1]).iloc[0]
    assert low < results.params.iloc[-1] < high


def test_leverage_and_expected_information_fade_in_a_large_sample(name):
    model = build(name, simulated(4000))
    if name in ("recursive", "random intercept", "instrumented", *MIXED):
        for options in ({"information": "expected"}, {"cov_type": "HC3"}):
            with pytest.raises(ValueError, match="no expected information"):
                model.fit(**options)
    else:
        close(model.fit(information="expected").bse, model.fit().bse, 0.1)
        close(model.fit(cov_type="HC3").bse, model.fit(cov_type="HC0").bse, 0.03)


def test_links_can_be_compared_and_the_posterior_sampled(name):
    model = build(name)
    if name in WITHOUT_PRIOR:
        with pytest.raises(ValueError, match=r"no (binomial )?likelihood|absorbed|default prior"):
            gl.bayes.sample(model)
        return
    results = model.fit()
    posterior = gl.bayes.sample(model, draws=500, max_draws=40_000, seed=1, progress=False)
    assert posterior.converged
    assert np.abs((posterior.params - results.params) / results.bse).max() < 0.8
    close([posterior.dic().dic, posterior.waic().ic], [results.aic] * 2, 0.02)
    close(posterior.predict(DATA.iloc[:6]), results.predict(DATA.iloc[:6]), 0, 0.05)
    if "link" in model.options:
        comparison = gl.compare_links(model, ["probit", "logit"], splits=2, seed=1)
        assert comparison.test_error.shape == (2, 2)
        assert "Rule" in str(comparison)
