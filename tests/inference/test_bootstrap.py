"""The bootstrap, against refits of resampled data and against the sandwiches that it estimates."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import glmlinks as gl
from tests.support import MODELS, build, close, simulated

DATA = simulated(900)


def bootstrap(model, reps=999, seed=1, **keywords):
    return model.fit(cov_type="bootstrap", cov_kwds={"reps": reps, "seed": seed, **keywords})


def test_errors_and_percentiles_are_those_of_refits():
    results, refits, effects = bootstrap(gl.logit("y ~ x", DATA), 39, groups="cluster"), [], []
    clusters = [rows for _, rows in DATA.groupby("cluster")]
    for number in range(39):
        drawn = np.random.default_rng([1, number]).integers(len(clusters), size=len(clusters))
        rows = pd.concat([clusters[i] for i in drawn])
        refit = sm.Logit(rows["y"], sm.add_constant(rows["x"])).fit(disp=0)
        chance = refit.predict(sm.add_constant(DATA["x"]))
        refits.append(refit.params)
        effects.append(np.mean(chance * (1 - chance)) * refit.params["x"])
    wider, results.use_t = results.conf_int(0.1), False
    assert (wider[0] < results.conf_int(0.1)[0]).all()
    close(results.cov_params(), np.cov(np.transpose(refits)), 1e-5)
    close(results.conf_int(0.1), np.sort(refits, axis=0)[[1, -2]].T, 1e-5)
    table = results.get_margeff()
    close(table.conf_int(0.1)[0], np.sort(effects)[[1, -2]], 1e-5)
    close(table.margeff_se, np.std(effects, ddof=1), 1e-5)
    close(table.margeff, gl.logit("y ~ x", DATA).fit().get_margeff().margeff)
    close(results.odds_ratios().conf_int()[0], np.exp(results.conf_int().iloc[1]))
    close(results.predict(), gl.logit("y ~ x", DATA).fit().predict())


@pytest.mark.parametrize("name", [name for name in MODELS if name != "product"])
def test_every_model_can_be_resampled(name):
    model = build(name, DATA)
    results, sandwich = bootstrap(model, 24), model.fit(cov_type="HC0")
    close(np.mean(results.bse / sandwich.bse), 1, 0.3)
    close(np.mean(results.get_margeff().margeff_se / sandwich.get_margeff().margeff_se), 1, 0.35)


def test_frequency_weights_are_individuals_and_penalties_keep_their_strength():
    model = gl.logit("y ~ x", DATA, freq_weights="repeats")
    close(bootstrap(model).bse, model.fit(cov_type="HC0").bse, 0.08)
    options = {"cov_type": "bootstrap", "cov_kwds": {"reps": 99, "seed": 1}}
    ridge = gl.logit("y ~ x", DATA).fit_regularized("ridge", alpha=300, **options)
    close(ridge.conf_int().mean(axis=1), ridge.params, 0, 0.5 * ridge.bse.min())


def test_psus_are_drawn_within_strata():
    data = gl.datasets.load("nhanes")
    design = {"sampling_weights": "WTMEC2YR", "strata": "SDMVSTRA", "psu": "SDMVPSU", "fpc": 0.3}
    model = gl.logit("HI_CHOL ~ RIAGENDR", data, subset=data["race"] == 3, **design)
    results = bootstrap(model)
    close(results.bse, model.fit().bse, 0.08)
    assert results.inference.df == 15


def test_a_seed_repeats_it_and_one_that_was_drawn_is_shown():
    model = gl.logit("y ~ x", DATA)
    first = bootstrap(model, 19, None)
    seed = first.inference.covariance.seed
    assert f"seed {seed}" in " ".join(first.summary().notes)
    close(bootstrap(model, 19, seed).bse, first.bse, 0)
    assert not np.allclose(bootstrap(model, 19, seed + 1).bse, first.bse)


def test_separated_replicates_are_counted():
    data = DATA[:100].assign(rare=lambda data: (data.index < 8) * 1)
    data.loc[:7, "y"] = [0, 0, 1, 1, 1, 1, 1, 1]
    draws = [np.random.default_rng([1, i]).integers(100, size=100) for i in range(99)]
    lost = sum(not ((own < 2).any() and ((own >= 2) & (own < 8)).any()) for own in draws)
    with pytest.warns(ConvergenceWarning, match=f"{lost} of 99 replicates are left out"):
        results = bootstrap(gl.logit("y ~ x + rare", data), 99)
    assert "were separated" in " ".join(results.summary().notes)
    assert "left out" in " ".join(results.get_margeff().notes)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"reps": 3}, "at least 19"), ({"rep": 99}, "reps"), ({"groups": ["n", "g"]}, "one way")],
)
def test_wrong_options_are_refused(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gl.logit("y ~ x", DATA).fit(cov_type="bootstrap", cov_kwds=keywords)


def test_an_empty_cell_under_a_penalty_has_no_error():
    data = DATA.assign(rare=(DATA["y"] == 1) & (DATA.index % 100 == 0))
    model, keywords = gl.logit("y ~ rare + x", data), {"reps": 29, "seed": 1}
    results = model.fit_regularized("cauchy", cov_type="bootstrap", cov_kwds=keywords)
    assert results.conf_int()[0].isna().tolist() == [False, True, False]
    with pytest.raises(ValueError, match="fit_regularized"):
        model.fit(method="firth")
