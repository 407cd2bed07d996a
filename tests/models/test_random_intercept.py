import numpy as np
import pandas as pd
import pytest
from scipy import special

import glmlinks as gl
from tests.support import R, build, close, external, from_r, simulated

Model = gl.RandomInterceptModel


def on_a_grid(results, y, groups, points=12_001):
    """The log-likelihood and the intercepts' means, by the trapezoid rule on a fine grid."""
    z, link = np.linspace(-9, 9, points), results.model.link
    shifted = (
        np.asarray(results.predict(which="linear"))[:, None] + np.asarray(results.params)[-1] * z
    )
    rows = pd.DataFrame(np.where(np.asarray(y)[:, None], link.logcdf(shifted), link.logsf(shifted)))
    logs = (
        rows.groupby(np.asarray(groups)).sum().to_numpy()
        - z**2 / 2
        + np.log((z[1] - z[0]) / np.sqrt(2 * np.pi))
    )
    return special.logsumexp(logs, axis=1).sum(), np.asarray(results.params)[-1] * special.softmax(
        logs, axis=1
    ) @ z


@pytest.mark.parametrize("link", R["ohio_random_intercept"])
def test_ohio_matches_lme4(ohio, link):
    results, expected = (
        Model.from_formula("resp ~ age + smoke", ohio, groups="id", link=link).fit(),
        R["ohio_random_intercept"][link],
    )
    close(results.llf, expected["llf"], 0, 1e-3)
    close([*results.params], [*from_r(expected["params"]), expected["sigma"]], 5e-4)
    close(results.bse, from_r(expected["bse"]), 0.01)


def test_union_and_hospital_match_stata():
    union = Model.from_formula(
        "union ~ age + grade + not_smsa + south*year", external("union"), groups="idcode"
    ).fit()
    data = external("union")
    close(union.llf, on_a_grid(union, data["union"], data["idcode"], 401)[0], 0, 1e-3)
    # Stata's 12 points miss that log-likelihood by 0.76, and the estimates by a little.
    stata = pd.Series({"grade": 0.0870851, "sigma": 2.398116})
    assert ((union.params - stata) / union.bse).abs().max() < 0.05
    close([*union.bse[stata.index], union.icc], [0.0176476, 0.0563577, 0.6361098], 0.01)
    hospital = Model.from_formula(
        "hosp ~ loginc + distance + dropout + college", external("hospital"), groups="mother"
    ).fit()
    found = [
        hospital.params["loginc"],
        hospital.bse["loginc"],
        hospital.params["sigma"],
        hospital.bse["sigma"],
        *hospital.conf_int().loc["sigma"],
    ]
    close(found, [0.5622009, 0.0727497, 1.244335, 0.1966791, 0.912844, 1.696203], 2e-4)
    close([hospital.llf, hospital.lr_test().statistic], [-522.65042, 29.61], 0, 5e-3)


def test_the_average_effect_matches_stata():
    results = Model.from_formula("y ~ x1*x2", external("me_lme4_02"), groups="clus").fit()
    effects = results.get_margeff(variables="x1")
    close([effects.margeff[0], effects.margeff_se[0]], [0.1461091091, 0.0117203780], 1e-4)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "t8", "cauchit"])
@pytest.mark.parametrize("sigma", [0.7, 4, 15])
def test_the_likelihood_is_right_for_any_sigma_and_any_groups(link, sigma):
    rng = np.random.default_rng(5)
    groups = rng.permutation(np.repeat(np.arange(120), [*rng.integers(1, 6, 119), 150]))
    x = np.column_stack([np.ones(len(groups)), rng.normal(size=len(groups))])
    y = rng.random(len(groups)) < gl.links.resolve(link).inverse(
        x @ [0.3, 1] + sigma * rng.normal(size=120)[groups]
    )
    results = Model(y, x, groups=groups, link=link).fit()
    llf, intercepts = on_a_grid(results, y, groups)
    assert results.converged
    close(results.llf, llf, 0, 1e-3)
    close(results.random_effects, intercepts, 2e-3, 2e-3)


def test_counts_weights_and_the_wide_form_are_the_same_model():
    data = simulated()
    counts = Model.from_formula("cbind(s, n - s) ~ x", data, groups="unit").fit()
    cells = pd.concat(
        [data.assign(y=1, count=data["s"]), data.assign(y=0, count=data["n"] - data["s"])]
    )
    weighted = Model.from_formula("y ~ x", cells, groups="unit", freq_weights="count").fit()
    close([*counts.params, *counts.bse], [*weighted.params, *weighted.bse], 1e-5)
    wide = Model.from_formula("y1 + y2 ~ x", data).fit()
    rows = data.reset_index().melt(["index", "x"], ["y1", "y2"])
    long = Model.from_formula("value ~ 0 + variable + variable:x", rows, groups="index").fit()
    close([*wide.params, wide.llf], [*long.params.iloc[[0, 2, 1, 3, 4]], long.llf], 1e-5)


def test_no_group_variance_gives_the_plain_fit():
    data = simulated().assign(unit=lambda d: d.groupby("y").cumcount())
    results, plain = build("random intercept", data).fit(), gl.logit("y ~ x + g", data).fit()
    assert (results.converged, results.params["sigma"], results.icc, results.lr_test().pvalue) == (
        True,
        0,
        0,
        1,
    )
    close(results.bse, plain.bse, 1e-6)
    assert "on the boundary" in str(results.summary())
    assert gl.lrtest(plain, results).on_boundary


def test_outcomes_that_never_vary_within_groups_do_not_pass_for_a_fit():
    data = simulated().assign(y=lambda d: d["unit"] % 2)
    with pytest.warns(UserWarning, match="did not converge"):
        assert not Model.from_formula("y ~ 1", data, groups="unit").fit().converged


def test_predictions_average_over_the_intercept_unless_conditional():
    data, results = simulated(), build("random intercept").fit()
    index, (z, weights) = results.predict(which="linear").to_numpy(), special.roots_hermitenorm(150)
    close(
        results.predict(),
        special.expit(index[:, None] + results.params["sigma"] * z) @ weights / weights.sum(),
        1e-7,
    )
    conditional = special.expit(index + results.random_effects[data["unit"]].to_numpy())
    close(results.predict(data.iloc[::-1], which="conditional").iloc[::-1], conditional)
    slope = np.mean(conditional * (1 - conditional)) * results.params["x"]
    close(results.get_margeff(variables="x", which="conditional").margeff, slope)
    with pytest.raises(ValueError, match="group 999"):
        results.predict(data.assign(unit=999), which="conditional")
    assert "conditional" in str(results.odds_ratios())


@pytest.mark.parametrize(
    ("options", "fit", "message"),
    [
        ({}, {}, "Give groups="),
        ({"groups": np.arange(300)}, {}, "not identified"),
        ({"groups": "unit", "sampling_weights": "n"}, {}, "constant within each group"),
        (
            {"groups": "unit"},
            {"cov_type": "cluster", "cov_kwds": {"groups": "wave"}},
            "within one cluster",
        ),
        ({"groups": "unit"}, {"cov_type": "HC3"}, "no leverage"),
    ],
)
def test_what_breaks_the_group_as_a_unit_is_refused(options, fit, message):
    with pytest.raises(ValueError, match=message):
        Model.from_formula("y ~ x", simulated(), **options).fit(**fit)


@pytest.mark.parametrize("seed", range(4))
def test_a_sigma_of_zero_has_an_upper_profile_limit(seed):
    data = simulated(200, seed).assign(group=np.random.default_rng(seed).integers(0, 40, 200))
    results = Model.from_formula("y1 ~ x + z", data, groups="group").fit()
    upper = results.conf_int(method="profile").iloc[-1, 1]
    close(results.lr_test(f"sigma = {upper}").statistic, 3.841459, 1e-3)
