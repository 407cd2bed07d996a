"""The conditional logit, against survival's clogit and against sums over all outcomes."""

import itertools
import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import glmlinks as gl
from tests.support import close, numerical_jacobian

WAGES, WOMEN = gl.datasets.load("wagepan"), gl.datasets.load("infert")


def ragged(seed=0, groups=60):
    """Groups of 1 to 9 rows in no order, whose intercepts follow a skewed predictor."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(groups), rng.integers(1, 10, groups)))
    level, (z, exposure) = rng.normal(size=groups)[g], rng.normal(size=(2, len(g)))
    x = rng.exponential(size=len(g)) + level
    y = (x - 0.5 * z + level - 1 + rng.logistic(size=len(g)) > 0) * 1
    return pd.DataFrame({"g": g, "x": x, "z": z, "y": y, "exposure": exposure, "w": 1 + g % 3})


def by_enumeration(data, params):
    total = 0.0
    for _, rows in data.groupby("g"):
        index = (rows[["x", "z"]] @ params + rows["exposure"]).to_numpy()
        ways = itertools.combinations(index, rows["y"].sum())
        total += rows["w"].iloc[0] * (index @ rows["y"] - special.logsumexp(list(map(sum, ways))))
    return total


def test_matched_sets_are_as_in_survival():
    results = gl.clogit("case ~ spontaneous + induced", WOMEN, groups="stratum").fit()
    close([results.params, results.bse], [[1.98587552, 1.40901163], [0.35244354, 0.360712436]])
    close([results.llf, results.llnull], [-64.2022369, -90.7793549])
    close(results.odds_ratios().estimate, np.exp(results.params))
    low, high = results.conf_int(method="profile").loc["induced"]
    close([results.lr_test(f"induced = {end}").pvalue for end in (low, high)], 0.05, 1e-4)


def test_a_panel_is_as_in_survival():
    results = gl.clogit("union ~ married + lwage + C(year)", WAGES, groups="nr").fit()
    close(results.params[["married", "lwage"]], [0.230957325, 0.689742312], 1e-6)
    close(results.bse[["married", "lwage"]], [0.171751633, 0.167683205], 1e-6)
    close([results.llf, results.llnull, results.nobs], [-723.335571, -740.781466, 1968])
    assert "2,392 in 299 group(s) whose outcome never varies" in str(results.summary())


@settings(max_examples=4)
@given(seed=st.integers(0, 1000), size=st.sampled_from([1.0, 300.0]))
def test_the_likelihood_is_the_sum_over_all_outcomes(seed, size):
    data, params = ragged(seed, 25), size * np.random.default_rng(seed).normal(size=2)
    model = gl.clogit("y ~ x + z", data, groups="g", offset="exposure", sampling_weights="w")
    close(model.loglike(params), by_enumeration(data, params), 1e-11)
    close(model.score(params), numerical_jacobian(model.loglike, params), 1e-5, 1e-5)
    close(model.hessian(params), numerical_jacobian(model.score, params), 1e-5, 1e-6)
    close(model.score_obs(params).sum(axis=0), model.score(params), 1e-9, 1e-9)


def test_long_groups_lose_no_digits():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 4, 200)
    y = (x + rng.logistic(size=200) > 0) * 1
    with mpmath.workdps(50):
        sums = [mpmath.mpf(1)] + [0] * 200
        for odds in map(mpmath.exp, x):
            sums = [a + odds * b for a, b in zip(sums, [0, *sums], strict=False)]
        expected = float(mpmath.fsum(x[y == 1]) - mpmath.log(sums[y.sum()]))
    close(gl.ConditionalLogit(y, x[:, None], groups=np.zeros(200)).loglike([1.0]), expected, 1e-12)


def test_order_origin_and_frequencies_do_not_matter():
    data = ragged().assign(f=lambda data: 1 + data.index % 2)
    expected = gl.clogit("y ~ x + z", data.loc[data.index.repeat(data["f"])], groups="g").fit("HC0")
    moved = data.sample(frac=1, random_state=1).eval("x = x + 1e6 * g")
    results = gl.clogit("y ~ x + z", moved, groups="g", freq_weights="f").fit("HC0")
    close([results.params, results.bse], [expected.params, expected.bse], 1e-6)


def test_pairs_are_a_logit_of_differences_under_every_covariance():
    pairs = WAGES[WAGES["year"].isin([1980, 1987])]
    change = pairs.groupby("nr")[["union", "married", "lwage"]].diff().dropna().query("union != 0")
    model = gl.clogit("union ~ married + lwage", pairs, groups="nr")
    other = gl.logit("I(union > 0) ~ 0 + married + lwage", change.join(pairs["educ"]))
    for kind in ("CR1", "CR3", "cluster"):
        ours, expected = (m.fit(kind, cov_kwds={"groups": "educ"}) for m in (model, other))
        close(ours.conf_int(), expected.conf_int(), 1e-6)
    close(
        model.fit().score_test(r_matrix="married = 0")[0],
        other.fit().score_test(r_matrix="married = 0")[0],
    )
    resampled = model.fit("bootstrap", cov_kwds={"reps": 49, "seed": 1})
    close(resampled.bse, model.fit("HC0").bse, 0.3)


def test_what_is_constant_within_groups_is_left_out_and_named():
    with pytest.warns(Warning, match="Left out black, exper"):
        model = gl.clogit("union ~ black + year + exper + married", WAGES, groups="nr")
    close(model.fit().params, gl.clogit("union ~ year + married", WAGES, groups="nr").fit().params)
    with pytest.raises(ValueError, match="No term varies within groups"):
        gl.clogit("union ~ black", WAGES, groups="nr")


def test_separation_within_groups_is_found_and_its_limit_reported():
    data = ragged()
    # Pooled, the marker overlaps. Within groups, it is never lower in a success than in a failure.
    is_marked = (data["y"] == 1) & (data.index % 5 == 0)
    data["marker"] = is_marked + data["g"] % 7
    assert gl.detect_separation(gl.logit("y ~ x + marker", data)).kind == "none"
    model = gl.clogit("y ~ x + marker", data, groups="g")
    found = gl.detect_separation(model)
    assert found.directions.tolist() == [0, np.inf]
    with pytest.warns(gl.SeparationWarning, match="marker"):
        results = model.fit()
    rest = gl.clogit("y ~ x", data[~is_marked], groups="g")
    close([results.params["x"], results.bse["x"]], [rest.fit().params["x"], rest.fit().bse["x"]])
    assert set(found.rows) == set(model.dataset.index) - set(rest.dataset.index)
    low, high = results.conf_int().loc["marker"]
    assert 0 < low < high == np.inf
    assert np.isfinite(model.fit_regularized("cauchy").params).all()
    with pytest.raises(gl.SeparationError, match="completely"):
        gl.clogit("y ~ marker", data.assign(marker=data["y"] + data["g"]), groups="g").fit()


def test_it_says_why_it_has_no_effects_and_does_the_rest():
    model = gl.clogit("case ~ spontaneous + induced", WOMEN, groups="stratum")
    results = model.fit()
    posterior = gl.bayes.sample(model, seed=1)
    for call in (results.get_margeff, results.predict, results.roc, posterior.get_margeff):
        with pytest.raises(ValueError, match="does not estimate the groups' intercepts"):
            call()
    with pytest.raises(ValueError, match="do not compare"):
        gl.compare([results, gl.logit("case ~ spontaneous + induced", WOMEN).fit()])
    smaller = gl.clogit("case ~ spontaneous", WOMEN, groups="stratum").fit()
    close(gl.lrtest(smaller, results)[0], results.lr_test_terms().table.loc["induced", "statistic"])
    close(smaller.score_test("induced")[0], results.score_test(r_matrix="induced = 0")[0], 1e-6)
    close(posterior.params, results.params, 0, 0.15)
    close(results.fit_statistics()["mcfadden"], 1 - 64.2022369 / 90.7793549)
    close(results.get_influence().hat_matrix_diag.sum(), 2)
    assert results.link_test().df == 1
    close(pickle.loads(pickle.dumps(results)).model.fit().params, results.params)
    results.remove_data()
    assert "Groups:" in str(pickle.loads(pickle.dumps(results)).summary())
