import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import glmlinks as gl
from tests.support import R, build, close, external, from_r, simulated

MULTINOMIAL_CONSTANT = 12757.484593


def from_vgam(values, outcomes):
    params = from_r(values)
    names = [
        f"{outcomes[int(name[-1]) - 1]}~{name[:-2]}" for name in params.index if name[-1] != "3"
    ]
    return params.drop("Intercept:3").set_axis(names), params["Intercept:3"]


def miners():
    counts = gl.datasets.load("coalminers").melt("age")
    return counts.assign(
        b=counts["variable"].str[0] == "B", w=~counts["variable"].str.endswith("nW")
    )


def test_health_matches_vgam(health):
    results = gl.biprobit(
        "health + insurance ~ age + gender + married + selfemp + family", health
    ).fit()
    params, dependence = from_vgam(R["health_insurance_probit"]["params"], ["health", "insurance"])
    close(results.params, params, 0, 1e-6)
    close(results.params["rho"], np.tanh(dependence / 2), 0, 1e-6)
    close(results.llf, R["health_insurance_probit"]["llf"], 1e-7)
    # VGAM's log-likelihood is 1e-4 too high, by Owen's formula for the cells.
    signs = 2 * results.model.endog - 1
    (h, k), rho = (
        (signs * results.predict(which="linear").to_numpy()).T,
        results.params["rho"] * signs.prod(axis=1),
    )
    owen = sum(special.owens_t(a, (b / a - rho) / np.sqrt(1 - rho**2)) for a, b in ((h, k), (k, h)))
    close(
        results.llf,
        np.log((special.ndtr(h) + special.ndtr(k) - (h * k < 0)) / 2 - owen).sum(),
        1e-12,
    )


@pytest.mark.parametrize(
    ("key", "options", "natural"),
    [
        ("coalminers_probit", {}, lambda x: np.tanh(x / 2)),
        ("coalminers_odds_ratio", {"link": "logit", "copula": "plackett"}, np.exp),
    ],
)
def test_coal_miners_match_vgam(key, options, natural):
    results = gl.BivariateModel.from_formula(
        "b + w ~ age", miners(), freq_weights="value", **options
    ).fit()
    params, dependence = from_vgam(R[key]["params"], ["b", "w"])
    close(results.params, params, 1e-6)
    close(
        [results.params.iloc[-1], results.llf + MULTINOMIAL_CONSTANT],
        [natural(dependence), R[key]["llf"]],
        1e-6,
    )


def test_school_and_german_health_match_gretl():
    school = gl.biprobit("private + vote ~ years + logptax + loginc", external("school")).fit()
    names = ["rho", "private~Intercept", "vote~logptax"]
    close(
        [*school.params[names], *school.bse[names]],
        [-0.269619, -4.18469, -1.28871, 0.223675, 4.83782, 0.575227],
        5e-6,
    )
    close([school.llf, school.lr_test().statistic], [-89.25403, 1.38444], 5e-6)
    formula = (
        "I(docvis > 0) + I(hospvis > 0) ~ female + age + I(hhinc/10000) + hhkids + educ + married"
    )
    german = gl.biprobit(formula, external("german_health")).fit()
    close(
        [german.llf, german.params["rho"], german.bse["rho"], german.params.iloc[1]],
        [-25285.07, 0.298122, 0.0138926, 0.355108],
        5e-6,
    )


def test_the_recursive_fit_matches_gretl(health):
    results = gl.biprobit(
        [
            "insurance ~ age + gender + married + selfemp + family",
            "health ~ insurance + age + gender",
        ],
        health,
    ).fit()
    names = ["rho", "health~insurance[T.yes]"]
    close(
        [results.llf, *results.params[names], *results.bse[names]],
        [-6270.980, 0.188361, -0.0286915, 0.0972635, 0.166013],
        2e-5,
    )


def test_selection_matches_sample_selection():
    results = gl.biprobit(
        ["ys ~ xs", "yo ~ xo"], external("selection_sim"), observed="selection"
    ).fit()
    close(results.params, [-0.122, 3.329, -1.055, 1.987, 0.817], 0, 6e-4)
    assert round(results.llf) == -398


def test_the_t8_likelihood_is_that_of_scipys_bivariate_t():
    model = gl.BivariateModel(np.array([[1, 0], [0, 1]]), link="t8")
    chance = stats.multivariate_t([0, 0], [[1, -0.6], [-0.6, 1]], df=8, seed=0).cdf(
        [0.4, 0.9], maxpts=10**6
    )
    close(np.exp(model.loglikeobs([0.4, -0.9, 0.6])[0]), chance, 1e-4)


def test_the_summary_says_which_independence_is_tested():
    assert "rho = 0 (independence)" in str(build("bivariate").fit().summary())
    assert "not independence" in " ".join(build("t8").fit().summary().notes)


def test_a_given_copula_stays_when_the_link_changes():
    assert build("frank").clone(link="t8").copula == "frank"
    assert build("bivariate").clone(link="t8").copula == "t8"


@pytest.mark.parametrize(
    ("options", "limit"),
    [({}, 1), ({"link": "t8"}, 1), ({"copula": "plackett"}, np.inf), ({"copula": "frank"}, np.inf)],
)
def test_an_estimate_on_the_boundary_is_reported_so(options, limit):
    data = simulated().assign(y2=lambda d: d["y1"] * d["y2"])
    results = gl.BivariateModel.from_formula("y1 + y2 ~ 1", data, **options).fit()
    shares = data.groupby(["y1", "y2"]).size() / len(data)
    assert results.converged
    assert results.params.iloc[-1] == limit
    assert np.isnan(results.bse).tolist() == [False, False, True]
    close(results.llf, len(data) * (shares * np.log(shares)).sum(), 1e-8)
    assert "on the boundary" in str(results.summary())
    low, high = results.conf_int(method="profile").iloc[-1]
    assert 0 < low < high == limit


def test_clayton_without_positive_dependence_ends_at_independence():
    data = simulated().assign(y2=lambda d: 1 - d["y2"])
    results = build("clayton", data).fit()
    assert (results.params["theta"], results.lr_test().pvalue) == (0, 1)


def latent(rows, rho, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "z"]), *rng.multivariate_normal(
        [0, 0], [[1, rho], [rho, 1]], rows
    ).T


def assert_recovers(results, truth):
    assert np.abs((results.params - truth) / results.bse).max() < 3.3


def test_treatment_effects_recover_the_truth():
    data, u, v = latent(20_000, 0.5, 1)
    treated, untreated_index = 0.8 * data["z"] + 0.4 * data["x"] + u > 0, 0.5 * data["x"] - 0.6 + v
    gain = (untreated_index + 0.7 > 0) * 1.0 - (untreated_index > 0)
    data = data.assign(d=np.where(treated, "yes", "no"), y=untreated_index + 0.7 * treated > 0)
    results = gl.biprobit(["y ~ d + x", "d ~ z + x"], data).fit()
    for kind, truth in (("ate", gain.mean()), ("att", gain[treated].mean())):
        effect = results.treatment_effect(kind)
        assert abs(effect.estimate[0] - truth) < 3 * effect.std_error[0] < 0.06
    effects = results.get_margeff().summary_frame().set_index(["outcome", "term"])["estimate"]
    close(effects["y", "d"], results.treatment_effect().estimate[0])
    moved = [
        results.predict(data[["x", "z"]].assign(z=data["z"] + h))["y"].mean() for h in (1e-4, -1e-4)
    ]
    close(effects["y", "z"], (moved[0] - moved[1]) / 2e-4, 1e-6)
    close(results.predict()["y"].mean(), data["y"].mean(), 5e-3)


def test_selection_recovers_the_truth_and_keeps_unselected_rows():
    data, u, v = latent(8000, -0.5, 2)
    seen = 0.3 + data["z"] + u > 0
    data = data.assign(
        s=seen, y=(0.8 * data["x"] - 0.2 + v > 0).where(seen), x=data["x"].where(seen)
    )
    results = gl.biprobit(["s ~ z", "y ~ x"], data, observed="selection").fit()
    assert results.nobs == len(data)
    assert_recovers(results, [0.3, 1, -0.2, 0.8, -0.5])
    assert results.predict()["y"].isna().equals(~seen)
    assert np.isfinite(results.get_margeff(given={"s": 1}).margeff_se).all()


def test_the_product_model_recovers_the_truth():
    data, u, v = latent(6000, 0.3, 3)
    data["both"] = (0.5 + 1.2 * data["z"] + u > 0) & (0.3 - data["x"] + v > 0)
    assert_recovers(
        gl.biprobit(["both ~ z", "both ~ x"], data, observed="product").fit(),
        [0.5, 1.2, 0.3, -1, 0.3],
    )


def test_an_unidentified_product_model_says_so():
    data = simulated().assign(d=lambda d: d["z"] > 0)
    with pytest.raises(ValueError, match="not identified"):
        gl.biprobit(["both ~ x + z", "both ~ z + x"], data, observed="product")
    with pytest.warns(UserWarning, match="do not identify"):
        assert not gl.biprobit(["both ~ d", "both ~ 1"], data, observed="product").fit().converged


@pytest.mark.parametrize(
    ("copula", "theta"), [("plackett", 5.0), ("frank", -4.0), ("clayton", 1.5)]
)
def test_each_copulas_parameter_is_recovered(copula, theta):
    rng = np.random.default_rng(4)
    x, first, share = rng.normal(size=6000), *rng.random((2, 6000))
    # The second uniform inverts the textbook conditional distribution.
    if copula == "clayton":
        second = (1 + first**-theta * (share ** (-theta / (1 + theta)) - 1)) ** (-1 / theta)
    elif copula == "frank":
        second = (
            -np.log1p(share * np.expm1(-theta) / (share + (1 - share) * np.exp(-theta * first)))
            / theta
        )
    else:
        a = share * (1 - share)
        root = np.sqrt(theta * (theta + 4 * a * first * (1 - first) * (1 - theta) ** 2))
        second = (
            2 * a * (first * theta**2 + 1 - first) + theta * (1 - 2 * a) - (1 - 2 * share) * root
        ) / (2 * (theta + a * (theta - 1) ** 2))
    data = pd.DataFrame(
        {"x": x, "a": first < stats.norm.cdf(0.5 * x), "b": second < stats.norm.cdf(0.3 - x)}
    )
    assert_recovers(gl.biprobit("a + b ~ x", data, copula=copula).fit(), [0, 0.5, 0.3, -1, theta])


def test_outcomes_that_explain_each_other_are_refused():
    with pytest.raises(ValueError, match="each explain the other"):
        gl.biprobit(["y1 ~ y2 + x", "y2 ~ y1 + z"], simulated())


def test_events_and_conditions_are_consistent():
    results = build("t8").fit()
    joint, margins = results.predict(which="joint"), results.predict()
    close(joint.sum(axis=1), 1)
    close(joint["y1=1, y2=0"] + joint["y1=1, y2=1"], margins["y1"])
    close(results.predict(which="any"), 1 - joint["y1=0, y2=0"])
    close(results.predict(given={"y1": 0}), joint["y1=0, y2=1"] / (1 - margins["y1"]))
    close(results.predict(which="all", given={"y2": 0}), 0)


def test_an_outcome_among_unnamed_columns_makes_the_model_recursive():
    data = simulated(600)
    shared = np.column_stack([np.ones(600), data.x])
    exogs = [np.column_stack([shared, data.z]), np.column_stack([shared, data.y1])]
    ours = gl.BivariateModel(data[["y1", "y2"]].to_numpy(), exogs).fit()
    named = gl.biprobit(["y1 ~ x + z", "y2 ~ x + y1"], data).fit()
    close(ours.treatment_effect().estimate, named.treatment_effect().estimate)
    close(ours.predict(exogs), named.predict())


def test_selection_reads_no_unselected_outcome_and_says_whose_average_it_is():
    data = simulated(600)
    formulas = ["y1 ~ x + z", "seen ~ x + exposure"]
    clean = gl.biprobit(formulas, data, observed="selection").fit()
    coded = data.assign(seen=data.seen.fillna(-9), exposure=data.exposure.where(data.y1 == 1))
    results = gl.biprobit(formulas, coded, observed="selection").fit()
    close(results.params, clean.params, 1e-6)
    assert f"{(data.y1 == 0).sum()} rows lack a regressor" in " ".join(results.get_margeff().notes)
