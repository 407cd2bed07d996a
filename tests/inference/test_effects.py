import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import glmlinks as gl
from tests.support import REFERENCE, build, close, external, simulated

DATA = simulated().assign(w=lambda d: np.exp(3 * d["z"]), d=lambda d: d["wave"] // 2)
STATA = pd.read_csv(REFERENCE / "stata_margins.csv")


def assert_stata(fixture, table):
    expected = STATA.loc[STATA["fixture"] == fixture, ["estimate", "std_error"]]
    assert len(expected)
    close(table.summary_frame()[["estimate", "std_error"]], expected, 0, 1e-5)


@pytest.mark.parametrize(
    ("link", "which"),
    [
        ("logit", "mean"),
        ("probit", "mean"),
        ("cloglog", "mean"),
        ("logit", "linear"),
    ],
)
def test_margins_by_subgroup_match_stata(link, which):
    results = gl.BinomialModel.from_formula(
        "vs ~ hp + wt + C(am)", external("mtcars"), link=link
    ).fit(information="expected")
    prefix = f"{link}{'_link' * (which == 'linear')}_avg_"
    for by, suffix in ((None, ""), ("cyl", "_by")):
        assert_stata(
            f"{prefix}predictions{suffix}", results.get_prediction(which=which, average=True, by=by)
        )
        assert_stata(
            f"{prefix}comparisons_factor{suffix}",
            results.get_margeff(variables="am", which=which, by=by),
        )
        assert_stata(
            f"{prefix}slopes{suffix}", results.get_margeff(variables="hp", which=which, by=by)
        )


def test_the_probit_index_matches_stata_and_its_error_statsmodels():
    """Stata's errors here are 1.5e-5 too small, relatively; statsmodels' agree with ours."""
    results = gl.probit("vs ~ hp + wt + C(am)", external("mtcars")).fit(information="expected")
    table, mean = (
        results.get_prediction(which="linear", average=True),
        results.model.exog.mean(axis=0),
    )
    family = sm.families.Binomial(sm.families.links.Probit())
    theirs = sm.GLM(results.model.endog, results.model.exog, family).fit(tol=1e-14)
    close(
        table.estimate, STATA.query("fixture == 'probit_link_avg_predictions'")["estimate"], 0, 1e-5
    )
    close(table.std_error, np.sqrt(mean @ theirs.cov_params() @ mean), 1e-6)


def test_margins_with_sandwiches_and_weights_match_stata():
    cars, formula = external("mtcars"), "am ~ hp + wt + C(cyl)"
    fits = {
        "logit_vcov_robust": gl.logit(formula, cars).fit(cov_type="robust"),
        "logit_vcov_cluster": gl.logit(formula, cars).fit(
            cov_type="CR1", cov_kwds={"groups": np.arange(32) % 8}
        ),
        "wts_logit_fweight": gl.logit(formula, cars, freq_weights=np.ceil(cars["wt"])).fit(),
    }
    for prefix, results in fits.items():
        assert_stata(f"{prefix}_predictions", results.get_prediction(average=True))
        assert_stata(f"{prefix}_comparisons", results.get_margeff(variables="cyl"))
        assert_stata(f"{prefix}_slopes", results.get_margeff(variables="hp"))
    assert_stata(
        "logit_dydx", gl.logit("am ~ hp + wt + C(vs)", cars).fit().get_margeff(variables="hp")
    )


def test_interactions_and_elasticities_match_stata():
    iris = gl.logit(
        "I(Sepal.Width > 3) ~ Petal.Length * Petal.Width + I(Sepal.Length > 5.85)", external("iris")
    ).fit(cov_type="robust")
    assert_stata("logit_binary", iris.get_margeff(variables="I(Q('Sepal.Length') > 5.85)"))
    assert_stata(
        "logit_interaction_at",
        iris.get_margeff(variables="Petal.Length", atexog={"Petal.Width": [0.5, 1.5, 2.5]}),
    )
    results = gl.logit("y ~ x1*x2", external("me_stats_glm_01")).fit()
    expected = {
        "dydx": (0.1143768927, 0.0378422159),
        "eyex": (-0.1740364737, 0.0869413867),
        "eydx": (0.1976871582, 0.1589495242),
        "dyex": (0.0046535244, 0.0113457416),
    }
    for method, values in expected.items():
        effects = results.get_margeff(method=method, variables="x1")
        close([effects.margeff[0], effects.margeff_se[0]], values, 0, 1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"at": "mean"},
        {"at": "median", "dummy": False},
        {"method": "eyex", "dummy": False},
        {"dummy": False, "atexog": {1: 0.5}},
        {"at": "mean", "count": True},
    ],
)
def test_array_models_match_statsmodels(options):
    x = sm.add_constant(DATA[["x", "z", "d", "n"]].to_numpy())
    ours = gl.BinomialModel(DATA["y"].to_numpy(), x, link="probit").fit().get_margeff(**options)
    theirs = (
        sm.Probit(DATA["y"].to_numpy(), x).fit(disp=0).get_margeff(**{"dummy": True, **options})
    )
    close([*ours.margeff, *ours.margeff_se], [*theirs.margeff, *theirs.margeff_se], 1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    "right",
    [
        "np.log(w) * g",
        "bs(w, df=5)",
        "center(w) + I(np.sqrt(w)):x",
        "poly(log(w), 3)",
        "cr(log(w), df=4) - 1",
    ],
)
def test_a_variable_is_followed_through_its_terms_at_any_scale(right, scale):
    data = DATA.assign(w=DATA["w"] * scale)
    results = gl.logit(f"y1 ~ {right}", data).fit_regularized("cauchy")
    up, down = (results.predict(data.assign(w=data["w"] * np.exp(h))) for h in (1e-4, -1e-4))
    close(
        results.get_margeff("all", "dyex", variables="w").margeff[:, 0],
        (up - down) / 2e-4,
        1e-4,
        1e-7,
    )


def test_slopes_at_zero_at_a_kink_and_at_a_jump():
    data = DATA.assign(k=DATA["n"] - 5.0)
    smooth = gl.logit("y ~ I(k**3) + np.maximum(k, 0) + np.exp(k)", data).fit()
    _, cube, kink, growth = smooth.params
    k = data["k"].to_numpy()
    slopes = smooth.get_margeff("all", which="linear").margeff[:, 0]
    close(slopes, 3 * cube * k**2 + kink * np.heaviside(k, 0.5) + growth * np.exp(k), 1e-7, 1e-9)
    sawtooth = gl.logit("y ~ I(k % 3)", data).fit()
    close(sawtooth.get_margeff("all", which="linear").margeff[:, 0], sawtooth.params.iloc[1])


def test_at_the_mean_sets_variables_before_transforms_and_factors_to_shares():
    results = gl.logit("y ~ x + I(x**2) + g:z", DATA, offset="exposure").fit()
    x, shares = DATA["x"].mean(), DATA["g"].value_counts(normalize=True).sort_index()
    chance = special.expit(
        results.params @ [1, x, x**2, *(shares * DATA["z"].mean())] + DATA["exposure"].mean()
    )
    close(results.get_prediction(at="mean").estimate, chance)
    close(
        results.get_margeff("mean", variables="x").margeff,
        chance * (1 - chance) * (results.params.iloc[1:3] @ [1, 2 * x]),
    )


def test_changes_are_from_the_base_level():
    results = gl.logit("y ~ C(g, Treatment('b')) + d + I(x > 0)", DATA).fit()
    frame = results.get_margeff().summary_frame()
    assert frame[["term", "contrast"]].to_numpy().tolist() == [
        ["g", "a - b"],
        ["g", "c - b"],
        ["I(x > 0)", "True - False"],
        ["d", "1 - 0"],
    ]
    close(
        frame["estimate"][1],
        (results.predict(DATA.assign(g="c")) - results.predict(DATA.assign(g="b"))).mean(),
    )


def test_contrasts_compare_averaged_risks_on_the_log_scale():
    results = gl.probit("y ~ x * g", DATA).fit()
    a, b = (results.predict(DATA.assign(g=level)).mean() for level in "ba")
    for measure, expected in [
        ("difference", a - b),
        ("ratio", a / b),
        ("odds_ratio", a / (1 - a) / (b / (1 - b))),
    ]:
        table = results.contrast({"g": "b"}, measure=measure)
        close(table.estimate, expected)
        assert "marginal" in table.title
    close(np.sqrt(table.conf_int().prod()), expected)
    with pytest.raises(ValueError, match="contrast"):
        results.odds_ratios()


def test_odds_ratios_divide_by_the_links_scale_and_mark_shared_terms():
    plain, scaled = (
        gl.BinomialModel.from_formula("y ~ x + I(x**2) + d", DATA, link=link).fit()
        for link in ("logit", gl.links.Logit(0.4))
    )
    close(scaled.odds_ratios().conf_int(), np.exp(plain.conf_int().iloc[1:]))
    assert plain.odds_ratios().summary_frame()["contrast"].tolist() == ["shared", "shared", ""]
    conditional = plain.contrast({"d": 1}, measure="odds_ratio", at="mean")
    close(conditional.conf_int(), plain.odds_ratios().conf_int()[-1:])


def test_prediction_intervals_match_statsmodels_and_stay_inside():
    results = gl.probit("y ~ x", DATA).fit()
    theirs = sm.Probit(DATA["y"].to_numpy(), results.model.exog).fit(disp=0).get_prediction()
    close(results.get_prediction().conf_int(0.1), theirs.conf_int(alpha=0.1), 1e-6)
    for fit, which in (
        (results, "mean"),
        (build("frank").fit(), "joint"),
        (build("random intercept").fit(), "mean"),
    ):
        frame = (
            fit.get_prediction({"x": [-25, -6, 6, 25], "g": "a"}, which).summary_frame().dropna()
        )
        assert (
            frame["conf_low"].between(0, frame["estimate"])
            & frame["conf_high"].between(frame["estimate"], 1)
        ).all()


def test_conditional_effects_follow_from_conditional_predictions():
    results = build("t8").fit()
    up, down = (
        results.predict(DATA.assign(z=DATA["z"] + h), given={"y1": 0}).mean() for h in (1e-5, -1e-5)
    )
    frame = results.get_margeff(variables="z", given={"y1": 0}).summary_frame()
    assert frame["outcome"].tolist() == ["y2 | y1=0"]
    close(frame["estimate"], (up - down) / 2e-5, 1e-6)


def test_the_frame_has_its_columns_and_a_row_per_cell():
    frame = (
        build("bivariate")
        .fit()
        .get_margeff(variables="x", by=["wave", "y"], atexog={"g": ["a", "b"]})
        .summary_frame()
    )
    assert list(frame) == [
        "outcome",
        "term",
        "contrast",
        "wave",
        "y",
        "g",
        "estimate",
        "std_error",
        "statistic",
        "p_value",
        "conf_low",
        "conf_high",
    ]
    assert len(frame) == 2 * 6 * 2


def test_an_offset_that_is_also_a_variable_moves_with_it():
    results = gl.logit("y ~ x + z", DATA, offset="z").fit()
    plain = gl.logit("y ~ x + z", DATA).fit()
    close(results.get_margeff().margeff_se, plain.get_margeff().margeff_se)
    close(results.get_margeff("mean").margeff, plain.get_margeff("mean").margeff)
    close(
        results.contrast({"z": 1}, {"z": 0}).estimate, plain.contrast({"z": 1}, {"z": 0}).estimate
    )


@pytest.mark.parametrize(
    ("steps", "factor"),
    [
        ("I(g == 'b') + I(g == 'c')", "g"),
        ("I(n > 3) + I(n > 6)", "pd.cut(n, [0, 3, 6, 9])"),
        ("np.where(z > 0, 1, 0)", "I(z > 0)"),
        ("n + I((n >= 5) * 1)", "n + I(n >= 5)"),
    ],
)
def test_steps_in_one_variable_are_changed_together(steps, factor):
    ours, expected = (
        gl.logit(f"y ~ {right}", DATA).fit().get_margeff() for right in (steps, factor)
    )
    close([*ours.margeff, *ours.margeff_se], [*expected.margeff, *expected.margeff_se])


def test_averages_over_new_data_use_its_trials_and_say_if_weights_are_lacking():
    counts = gl.logit("s ~ x", DATA, trials="n").fit()
    close(
        counts.get_prediction(DATA[["x", "n"]], average=True).estimate,
        DATA["s"].sum() / DATA["n"].sum(),
    )
    with pytest.warns(UserWarning, match="count equally"):
        gl.logit("y ~ x", DATA, sampling_weights=DATA["w"]).fit().get_prediction(DATA, average=True)
