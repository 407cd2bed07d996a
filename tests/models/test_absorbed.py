"""Absorbed fixed effects, against fits with dummies, alpaca, fixest and plain formulas."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from statsmodels.tools.sm_exceptions import CollinearityWarning, SpecificationWarning

import glmlinks as gl
from glmlinks.numerics import absorption
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore:.*rows (for each fixed effect|a level)")
UNION = "union ~ married + lwage + rur | nr + year"
SLOPES = ["x", "d"]
LINEAR = gl.LinearProbabilityModel.from_formula


def panel(persons=40, waves=9, seed=0):
    """Unbalanced and shuffled, with a skewed predictor that is correlated with the effects."""
    rng = np.random.default_rng(seed)
    rows = persons * waves
    person, year = np.repeat(np.arange(persons), waves), np.tile(np.arange(waves), persons)
    effect = rng.normal(0, 0.6, persons)[person]
    x, d = rng.exponential(size=rows) + effect, (rng.random(rows) < 0.4) * 1
    chance, n = (
        special.expit(0.7 * x - 0.5 * d - 0.5 + effect + 0.05 * year),
        rng.integers(1, 6, rows),
    )
    frame = pd.DataFrame(
        {
            "id": person,
            "year": 2000 + year,
            "firm": rng.choice(list("abcde"), rows),
            "state": person // 4,
            "x": x,
            "d": d,
            "y": (rng.random(rows) < chance) * 1,
            "n": n,
            "s": rng.binomial(n, chance),
            "f": rng.integers(1, 4, rows),
            "w": rng.uniform(0.5, 3, rows),
            "o": rng.normal(0, 0.3, rows),
        }
    )
    return frame.sample(frac=0.9, random_state=seed)


def varying(frame):
    return frame[frame.groupby("id")["y"].transform("nunique") == 2]


def both(frame, left="y", factors="id + year", build=gl.logit, fit=None, **options):
    """The uncorrected absorbed fit, and the fit with dummies."""
    dummies = " + ".join(f"C({name.strip()})" for name in factors.split("+"))
    absorbed = build(f"{left} ~ x + d | {factors}", frame, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain = build(f"{left} ~ x + d + {dummies}", frame, **options).fit(**fit or {})
    return absorbed.fit(bias_correction=False, **fit or {}), plain


def assert_same(ours, theirs, rtol=1e-6):
    close(ours.params, theirs.params[ours.params.index], rtol)
    close(ours.bse, theirs.bse[ours.params.index], rtol)
    close(ours.llf, theirs.llf, 1e-9)


@pytest.fixture(params=["direct", "iterative"])
def solver(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(absorption, "_MOST_DIRECT", 0)


ALPACA = {
    "logit": {
        "llf": -990.746168,
        False: [[0.269310347, 0.788685274, 0.182491425], [0.184400923, 0.181706953, 0.310946305]],
        True: [[0.232109906, 0.680740719, 0.158810391], [0.18410867, 0.178260837, 0.309820248]],
        "clustered": [0.210142489, 0.247335724, 0.385104618],
        "effects": [0.0201680315, 0.0587168262, 0.0136813631],
    },
    "probit": {
        "llf": -990.681875,
        False: [[0.153469297, 0.447732069, 0.0762471499], [0.107234468, 0.103368348, 0.177038374]],
        True: [[0.133005098, 0.386761068, 0.0655097812], [0.107115356, 0.101857171, 0.176645149]],
        "clustered": [0.122988822, 0.138029385, 0.219699295],
        "effects": [0.0196906274, 0.0571721349, 0.00978282893],
    },
}


@pytest.mark.parametrize("link", ALPACA)
def test_wagepan_matches_alpaca_and_fixest(link):
    model = gl.BinomialModel.from_formula(UNION, gl.datasets.load("wagepan"), link=link)
    expected = ALPACA[link]
    for corrects in (True, False):
        fit = model.fit(bias_correction=corrects, information="expected")
        # alpaca stops some 3e-6 short of the maximum; see the test against dummies.
        close([fit.params, fit.bse], expected[corrects], 1e-5)
        close(fit.llf, expected["llf"], 1e-9)
    assert fit.nobs == model.nobs == 1968
    close(fit.get_robustcov_results("CR1", groups="nr").bse, expected["clustered"], 1e-5)
    close(fit.get_margeff().estimate, expected["effects"], 1e-5)
    close(model.fit().params, expected[True][0], 1e-5)


def test_linear_model_matches_fixest():
    wages = gl.datasets.load("wagepan")
    fit = LINEAR(UNION, wages).fit(cov_type="CR1", cov_kwds={"groups": "nr"})
    close(fit.params, [0.0235614686, 0.0574503512, 0.0205277833], 1e-8)
    close(fit.bse, [0.0168939328, 0.0162595814, 0.0281968824], 1e-8)
    assert fit.nobs == 4360


@pytest.mark.parametrize("factors", ["id", "id + year", "year + firm + id"])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "t8"])
def test_equals_dummies_under_any_link(link, factors, solver):
    def build(formula, frame):
        return gl.BinomialModel.from_formula(formula, frame, link=link)

    ours, theirs = both(varying(panel()), factors=factors, build=build)
    assert_same(ours, theirs)
    assert ours.converged and ours.df_resid == theirs.df_resid
    close([ours.aic, ours.bic], [theirs.aic, theirs.bic])
    for report in (
        lambda fit: fit.get_margeff(variables=SLOPES),
        lambda fit: fit.get_margeff(at="mean", variables=SLOPES),
        lambda fit: fit.get_prediction(),
        lambda fit: fit.contrast({"d": 1}, measure="ratio", by="state"),
    ):
        close(report(ours).estimate, report(theirs).estimate, 1e-6)
        close(report(ours).std_error, report(theirs).std_error, 1e-6)


COVARIANCES = [
    *({"cov_type": kind} for kind in ("nonrobust", "HC0", "HC1", "HC2", "HC3", "robust")),
    {"cov_type": "HC1", "information": "expected"},
    {"cov_type": "CR1", "cov_kwds": {"groups": "firm"}},
    {"cov_type": "CR3", "cov_kwds": {"groups": "firm"}},
    {"cov_type": "CR3", "cov_kwds": {"groups": "state"}},
]


@pytest.mark.parametrize("fit", COVARIANCES, ids=str)
@pytest.mark.parametrize("build", [gl.probit, LINEAR])
def test_equals_dummies_under_every_covariance(build, fit):
    frame = varying(panel())
    frame.loc[frame.index[:5], "x"] = np.nan
    options = {"freq_weights": "f", "sampling_weights": "w", "offset": "o"}
    assert_same(*both(frame, "cbind(s, n - s)", build=build, fit=fit, **options))


def test_equals_dummies_in_a_survey_and_with_a_dispersion():
    frame = varying(panel())
    assert_same(*both(frame, sampling_weights="w", psu="id", strata=frame["id"] % 2))
    assert_same(*both(frame, "cbind(s, n - s)", fit={"scale": "X2"}))
    replicates = frame[["w"]].to_numpy() * np.random.default_rng(0).uniform(
        0.5, 1.5, (len(frame), 8)
    )
    assert_same(
        *both(frame, sampling_weights="w", replicate_weights=replicates, replicate_scale=1), 1e-5
    )


def test_linear_statistics_equal_those_with_dummies():
    ours, theirs = both(panel(), build=LINEAR, fit={"cov_type": "nonrobust"}, sampling_weights="w")
    for name in ("rsquared", "rsquared_adj", "n_outside", "scale", "df_resid"):
        close(getattr(ours, name), getattr(theirs, name))
    ours, theirs = both(panel(), build=LINEAR, fit={"cov_type": "nonrobust"})
    close(ours.get_prediction().std_error, theirs.get_prediction().std_error)


def test_tests_profiles_and_influence_equal_those_with_dummies(solver):
    ours, theirs = both(varying(panel()), build=gl.probit)
    for report in (
        lambda fit: fit.lr_test("x = 0").statistic,
        lambda fit: fit.score_test(r_matrix="x = 0.2, d = 0").statistic,
        lambda fit: fit.score_test("o").statistic,
        lambda fit: fit.conf_int(method="profile", params=SLOPES),
        lambda fit: fit.get_hat_matrix_diag(),
        lambda fit: fit.get_influence().summary_frame()["dfb_x"],
        lambda fit: fit.resid_generalized,
        lambda fit: fit.resid_dev,
        lambda fit: (
            fit.get_robustcov_results("CR1", groups="state").wild_test("x = 0", 99, 1).pvalue
        ),
    ):
        close(report(ours), report(theirs), 1e-5)
    close(ours.llr, theirs.lr_test("x = 0, d = 0").statistic)
    effects = ours.fixed_effects
    close(effects["year"][1:], theirs.params.filter(like="year").to_numpy(), 1e-6)
    close(effects["id"].iloc[0], theirs.params["Intercept"], 1e-6)


def test_levels_without_variation_are_set_aside_repeatedly():
    frame = panel()
    frame.loc[frame["id"] == 0, "y"] = 0
    # Once person 0 is gone, the first year is all successes; once that is, person 1 all failures.
    frame.loc[frame["id"] == 1, "y"] = 0
    frame.loc[(frame["year"] == 2000) & (frame["id"] > 0), "y"] = 1
    ours, theirs = both(frame)
    assert_same(ours, theirs)
    assert ours.nobs == len(varying(frame.query("year > 2000")))
    assert list(ours.fixed_effects["id"][:2]) == [-np.inf] * 2
    assert ours.fixed_effects["year"][2000] == np.inf
    close(ours.predict(), theirs.predict(), atol=1e-7)
    close(ours.get_margeff().estimate, theirs.get_margeff(variables=SLOPES).estimate, 1e-6)
    close([ours.aic, ours.bic], [theirs.aic, theirs.bic])
    assert np.isfinite(ours.get_margeff(method="eyex").std_error).all()
    assert f"Set aside: {len(frame) - ours.nobs} rows" in str(ours.summary())


def separated_rows(frame, formula):
    """By one linear program on the design with dummies."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        signed = gl.logit(formula, frame).exog * (2 * frame[["y"]].to_numpy() - 1)
    rows, width = signed.shape
    found = optimize.linprog(
        np.r_[np.zeros(width), -np.ones(rows)],
        np.hstack([-signed, np.eye(rows)]),
        np.zeros(rows),
        bounds=[(None, None)] * width + [(0, 1)] * rows,
    )
    return found.x[width:] > 0.5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("factors", [["id"], ["id", "year"], ["id", "year", "firm"]])
def test_separation_agrees_with_a_linear_program(factors, solver):
    kinds = set()
    for seed in range(25):
        frame = panel(9 + seed % 4, 5, seed)
        frame["r"] = (np.random.default_rng(seed).random(len(frame)) < 0.07) * 1
        dummies = " + ".join(f"C({name})" for name in factors)
        expected = separated_rows(frame, f"y ~ x + d + r + {dummies}")
        try:
            fit = gl.logit(f"y ~ x + d + r | {'+'.join(factors)}", frame).fit(bias_correction=False)
        except ValueError:
            assert expected.all()
            continue
        assert fit.converged
        assert np.array_equal(np.isinf(fit.predict(which="linear")), expected), seed
        theirs = gl.logit(f"y ~ {dummies} + x + d + r", frame).fit()
        close(fit.params, theirs.params[fit.params.index], 1e-5)
        kinds.add(bool(np.isfinite(fit.params).all()))
    assert kinds == {True, False}


def test_a_regressor_that_separates_only_with_the_effects():
    frame = varying(panel())
    # Within each of three persons it orders the results, but their thresholds differ.
    frame["z"] = np.where(frame["id"] < 3, frame["y"] + 5 * frame["id"] - 4, 0)
    assert not gl.detect_separation(gl.logit("y ~ x + z", frame))
    model = gl.logit("y ~ x + z | id + year", frame)
    assert set(gl.detect_separation(model).rows) == set(frame.index[frame["id"] < 3])
    with pytest.warns(gl.SeparationWarning, match=r"z \(\+inf\)"):
        fit = model.fit()
    rest = gl.logit("y ~ x | id + year", frame.query("id >= 3")).fit()
    close([fit.params["x"], fit.bse["x"]], [rest.params["x"], rest.bse["x"]], 1e-6)
    assert "Quasi-complete" in str(fit.summary())
    errors = fit.get_margeff().std_error
    assert np.isfinite(errors[0]) and np.isnan(errors[1])
    with pytest.raises(gl.SeparationError, match="every row"):
        gl.logit("y ~ z | id", frame.query("id < 3")).fit()


def test_absorbed_regressors_are_left_out_and_named(solver):
    frame = varying(panel()).assign(born=lambda f: 1960 + f["id"] * 0.37)
    frame["age"] = frame["year"] - frame["born"]
    with pytest.warns(CollinearityWarning, match="born, age"):
        fit = gl.logit("y ~ x + born + age + d | id + year", frame).fit()
    assert_same(fit, gl.logit("y ~ x + d | id + year", frame).fit())
    assert "absorbed or collinear: born, age" in str(fit.summary())
    with pytest.warns(CollinearityWarning):
        fit = gl.logit("y ~ x * born | id", frame).fit()
    assert fit.predict().notna().all()
    for own in (fit, gl.logit("y ~ x + x:born | id", frame).fit()):
        effects = own.get_margeff()
        assert len(effects.estimate) == 1 and "born is absorbed" in str(effects)


def test_a_factor_that_another_divides_adds_nothing():
    fit = gl.logit("y ~ x + d | state + id + year", panel()).fit()
    assert_same(fit, gl.logit("y ~ x + d | id + year", panel()).fit())
    assert not fit.fixed_effects["state"].any()


def test_crossed_factors_and_arrays():
    frame = panel(80).rename(columns={"year": "the year"})
    cells = frame["state"] % 3 * 10_000 + frame["the year"]
    frame["region"] = frame["state"] % 3
    fit = gl.logit("y ~ x + d | id + region:`the year`", frame).fit()
    assert_same(gl.logit("y ~ x + d | C(id) + region^`the year`", frame).fit(), fit)
    assert fit.fixed_effects["region:the year"].index.names == ["region", "the year"]
    arrays = gl.BinomialModel(frame["y"], frame[SLOPES], absorb=[frame["id"], cells]).fit()
    assert_same(arrays, fit)
    with_constant = np.column_stack([np.ones(len(frame)), frame[SLOPES]])
    labels = np.column_stack([frame["id"], cells])
    plain = gl.BinomialModel(frame["y"].to_numpy(), with_constant, absorb=labels).fit()
    close(plain.params, fit.params)
    close(plain.get_margeff().estimate, fit.get_margeff().estimate)


def test_unseen_levels_and_unconnected_pairs_are_not_predicted():
    frame = varying(panel())
    frame["year"] += 100 * (frame["id"] >= 20)
    fit = LINEAR("y ~ x | id + year", frame).fit()
    new = pd.DataFrame({"x": 1.0, "id": [3, 999, np.nan, 3, 25], "year": [2001] * 3 + [2101] * 2})
    assert list(fit.predict(new).isna()) == [False, True, True, True, False]
    assert fit.df_resid == len(frame) - 1 - (frame["id"].nunique() + 18 - 2)
    close(fit.predict(frame), fit.predict())


def test_correction_follows_its_formula_with_dummies():
    frame = varying(panel())
    model = gl.BinomialModel.from_formula("y ~ x + d | id + year", frame, link="cloglog")
    plain = model.fit(bias_correction=False)
    hazard = np.exp(plain.predict(which="linear").to_numpy())
    weights = hazard**2 / np.expm1(hazard)
    dummies = pd.get_dummies(frame[["id", "year"]].astype(str)).to_numpy(float)
    root, x = np.sqrt(weights)[:, None], frame[SLOPES].to_numpy()
    within = x - dummies @ np.linalg.lstsq(dummies * root, x * root, rcond=None)[0]
    bias = (dummies.T @ (within.T * weights * (1 - hazard)).T).T @ (0.5 / (weights @ dummies))
    expected = plain.params + np.linalg.solve(within.T * weights @ within, bias)
    close(model.fit().params, expected, 1e-7)


def test_correction_removes_most_of_the_bias():
    rng = np.random.default_rng(1)
    person, effect = np.arange(120_000) // 6, rng.normal(size=20_000).repeat(6)
    x, w = rng.normal(size=len(person)) + effect / 2, rng.choice([1, 6], len(person))
    y = (0.6 * x + effect / 2 + rng.normal(size=len(person)) > 0) * 1
    frame = pd.DataFrame({"y": y, "x": x, "id": person, "w": w})
    model = gl.probit("y ~ x | id", frame)
    assert model.fit(bias_correction=False).params["x"] > 0.6 * 1.2
    close(model.fit().params, 0.6, 0.05)
    close(
        model.fit().get_margeff().estimate, 0.6 * stats.norm.pdf(0.6 * x + effect / 2).mean(), 0.03
    )
    # Weights that say nothing of the outcome add to the bias, and so to its correction.
    weighted = gl.logit("y ~ x | id", frame, sampling_weights="w")
    assert weighted.fit(bias_correction=False).params["x"] > 1.3
    close(weighted.fit().params, 0.6 * 1.7, 0.07)


def test_a_strong_predictor_does_not_make_the_correction_overshoot():
    rng = np.random.default_rng(0)
    x, person = rng.normal(size=6000), np.arange(6000) // 6
    y = (2 * x + rng.normal(size=1000)[person] + rng.normal(size=6000) > 0) * 1
    with pytest.warns(SpecificationWarning, match="so strong"):
        fit = gl.probit("y ~ x | id", pd.DataFrame({"y": y, "x": x, "id": person})).fit()
    assert fit.converged and "corrected score was solved" in str(fit.summary())
    close(fit.params, 2, 0.15)


def test_a_miscoded_value_does_not_wreck_the_correction():
    frame = panel(200)
    rows = frame.index[frame["id"] == 7]
    frame.loc[rows, "y"] = 0
    clean = gl.logit("y ~ x + d | id + year", frame).fit()
    frame.loc[rows[0], ["x", "y"]] = 9999, 1
    fit = gl.logit("y ~ x + d | id + year", frame).fit()
    assert fit.converged
    assert_same(fit, clean, 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_leave_every_level_at_its_highest_maximum(seed):
    frame = varying(panel(150, 5, seed))
    model = gl.BinomialModel.from_formula("y ~ x + d | id", frame, link="cauchit")
    fit = model.fit(bias_correction=False)
    assert fit.converged
    signs, index = 2 * frame[["y"]].to_numpy() - 1, fit.predict(which="linear").to_numpy()
    shifted = stats.cauchy.logcdf(signs * (index[:, None] + np.linspace(-20, 20, 801)))
    by_level = pd.DataFrame(shifted).groupby(frame["id"].to_numpy()).sum()
    assert by_level.max(axis=1).sum() < fit.llf + 1e-3


@given(st.integers(0, 100), st.floats(-6, 6), st.sampled_from([0, 1e8]))
def test_order_scale_and_layout_do_not_matter(seed, power, between):
    frame = panel(seed=seed)
    fit = gl.probit("cbind(s, n - s) ~ x + d | id + year", frame).fit()
    rows = frame.loc[frame.index.repeat(frame["n"])]
    rows = rows.assign(
        y=(rows.groupby(level=0).cumcount() < rows["s"]) * 1,
        x=(rows["x"] + between * rows["state"] / 10) * 10**power,
        id="p" + rows["id"].astype(str),
    )
    other = gl.probit("y ~ x + d | year + id", rows[::-1]).fit()
    close(other.params * [10**power, 1], fit.params, 1e-5, 1e-7)
    close(other.bse * [10**power, 1], fit.bse, 1e-5)
    close(other.get_margeff().std_error * [10**power, 1], fit.get_margeff().std_error, 1e-4)


def test_bootstrap_draws_whole_panels():
    model = gl.logit("y ~ x + d | id + year", panel(120))
    fit = model.fit(cov_type="bootstrap", cov_kwds={"reps": 99, "seed": 1})
    assert "120 clusters" in str(fit.summary())
    close(fit.bse, model.fit().bse, 0.3)
    close(fit.conf_int().mean(axis=1), fit.params, atol=0.06)


def test_links_are_compared_without_splits():
    model = gl.logit("y ~ x + d | id + year", panel(80))
    comparison = gl.compare_links(model)
    close(comparison.results["probit"].params, model.clone(link="probit").fit().params)
    assert "link" in str(comparison.summary())
    with pytest.raises(ValueError, match="absorbed"):
        gl.compare_links(model, splits=10)


def test_saved_fits_predict_and_keep_their_errors():
    frame = panel()
    fit = gl.probit("y ~ x + d | id + year", frame).fit()
    restored = pickle.loads(pickle.dumps(fit))
    assert str(restored.get_margeff()) == str(fit.get_margeff())
    restored.remove_data()
    assert str(restored.summary()) == str(fit.summary())
    close(restored.predict(frame), fit.predict())
    close(restored.fixed_effects["id"], fit.fixed_effects["id"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: gl.logit("y ~ x | id + year + firm + state", f), "One to 3"),
        (lambda f: gl.logit("y ~ x | log(id)", f), "compute a column"),
        (lambda f: gl.logit("y ~ x | id * year", f), "Cannot group"),
        (lambda f: gl.logit("y ~ x |", f), "factors after it"),
        (lambda f: gl.logit("y ~ x | idd", f), "idd"),
        (lambda f: gl.logit("y ~ x | id", f, absorb="year"), "once"),
        (lambda f: gl.logit("y ~ x | y", f), "never varies"),
        (lambda f: gl.logit("y ~ state | id", f), "No term varies"),
        (lambda f: gl.biprobit("y + d ~ x | id", f), "cannot absorb"),
        (lambda f: gl.logit("y ~ x", f).fit(bias_correction=True), "absorbed"),
        (lambda f: gl.logit("y ~ x | id", f).fit().lr_test("x = 0"), "bias_correction=False"),
        (lambda f: gl.logit("y ~ x | id", f).fit_regularized(), "absorbed"),
        (lambda f: gl.bayes.sample(gl.logit("y ~ x | id", f)), "absorbed"),
        (lambda f: gl.logit("y ~ x:year | year", f).fit().contrast({"year": 1}), "absorbed"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(panel())


def test_short_panels_warn_of_their_bias():
    wages = gl.datasets.load("wagepan").query("year < 1982")
    with pytest.warns(SpecificationWarning, match="clogit"):
        fit = gl.logit("union ~ married | nr + year", wages).fit()
    close(fit.params, gl.clogit("union ~ married + year", wages, groups="nr").fit().params[:1], 0.1)
    with pytest.warns(SpecificationWarning, match=r"y ~ x \| id"):
        gl.logit("y ~ x + C(id)", varying(panel())).fit()
