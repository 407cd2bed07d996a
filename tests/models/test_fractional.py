"""Shares, against R's quasi-binomial fit with sandwich errors, and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special
from statsmodels.tools.sm_exceptions import SpecificationWarning

import glmlinks as gl
from tests.support import close

PLANS = gl.datasets.load("pension_plans").assign(share=lambda d: d["prate"] / 100)
FORMULA = "share ~ mrate + np.log(totemp) + age + sole"
fractional = gl.FractionalModel.from_formula


def test_pension_plans_match_r():
    results = fractional(FORMULA, PLANS).fit()
    close(results.params, [2.37049525, 0.916715834, -0.208002357, 0.0322363916, 0.167686099], 1e-7)
    close(results.bse, [0.192106173, 0.134075284, 0.0258171431, 0.00495448068, 0.0846497534], 1e-6)
    effect = results.get_margeff(variables="mrate")
    close([*effect.estimate, *effect.std_error], [0.0969141341, 0.0140491506], 1e-5)
    assert "AIC" not in str(results.summary()) and "HC0" in str(results.summary())


@pytest.mark.parametrize("link", ["Probit", "CLogLog", "Cauchy"])
def test_other_links_match_statsmodels(link):
    theirs = getattr(sm.families.links, link)()
    results = fractional(FORMULA, PLANS, link=theirs).fit()
    expected = sm.GLM(PLANS["share"], results.model.exog, sm.families.Binomial(theirs)).fit(
        tol=1e-12
    )
    close(results.params, expected.params.to_numpy(), 1e-5)


def test_absorbed_effects_equal_dummies_and_their_correction_follows_the_variance():
    rng = np.random.default_rng(0)
    person, x = np.arange(20_000) // 5, rng.normal(size=20_000)
    mean = special.expit(x + rng.normal(size=4000)[person])
    data = pd.DataFrame({"y": rng.binomial(4, mean) / 4, "x": x, "id": person})
    model = fractional("y ~ x | id", data)
    assert model.fit(bias_correction=False).params["x"] > 1.04
    close(model.fit().params, 1, 0.02)
    assert np.isfinite(model.fit().get_margeff().std_error).all()
    few = data.query("id < 25").groupby("id").filter(lambda own: 0 < own["y"].mean() < 1)
    ours, theirs = (
        fractional("y ~ x | id", few).fit(bias_correction=False),
        fractional("y ~ x + C(id)", few).fit(),
    )
    close([ours.params["x"], ours.bse["x"]], [theirs.params["x"], theirs.bse["x"]], 1e-6)


def test_messages_lead_from_a_binomial_fit_to_this_one():
    with pytest.raises(ValueError, match="FractionalModel"):
        gl.logit(FORMULA, PLANS)
    with pytest.warns(SpecificationWarning, match="FractionalModel"):
        gl.logit(FORMULA, PLANS.assign(share=PLANS["share"].round(3)), trials=1000).fit()
    with pytest.raises(ValueError, match=r"I\(prate / 100\)"):
        fractional("prate ~ mrate", PLANS)
    results = fractional(FORMULA, PLANS).fit()
    for call in (
        lambda: results.aic,
        results.lr_test,
        results.simulate,
        lambda: results.model.fit("nonrobust"),
    ):
        with pytest.raises(ValueError, match="no likelihood"):
            call()
