import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import glmlinks as gl
from tests.support import RATS, SWISS, R, build, close, from_r, simulated

DATA = simulated()


def test_residuals_influence_and_tests_of_fit_match_statsmodels(rats):
    ours = gl.probit(RATS, rats).fit(information="expected")
    family = sm.families.Binomial(sm.families.links.Probit())
    theirs = sm.GLM(np.c_[rats["R"], rats["N"] - rats["R"]], ours.model.exog, family).fit(tol=1e-13)
    close(
        [*ours.resid_pearson, *ours.resid_dev],
        [*theirs.resid_pearson, *theirs.resid_deviance],
        1e-5,
    )
    close(ours.resid_response, rats["R"] / rats["N"] - theirs.fittedvalues, 1e-5)
    close(
        [ours.pearson_test().statistic, ours.deviance_test().statistic],
        [theirs.pearson_chi2, theirs.deviance],
        1e-6,
    )
    influence, expected = ours.get_influence(), theirs.get_influence(observed=False)
    close(influence.hat_matrix_diag, expected.hat_matrix_diag, 1e-5)
    close(influence.cooks_distance[0], expected.cooks_distance[0], 1e-4)


@pytest.mark.parametrize("name", ["bivariate", "random intercept"])
def test_influence_approximates_leaving_a_unit_out(name):
    results = build(name).fit()
    influence = results.get_influence()
    unit = influence.summary_frame()["cooks_d"].idxmax()
    without = build(
        name, subset=(DATA.index if name == "bivariate" else DATA["unit"]) != unit
    ).fit()
    close(influence.dfbetas[unit], (results.params - without.params) / results.bse, 0, 0.08)
    close(influence.hat_matrix_diag.sum(), len(results.params))


def test_the_pseudo_r_squared_follow_their_definitions():
    results = gl.logit("y ~ x + g", DATA, offset="exposure").fit()
    null = gl.logit("y ~ 1", DATA, offset="exposure").fit().llf
    y, p, spread, n = (
        DATA["y"],
        results.fittedvalues,
        results.predict(which="linear").var(ddof=0),
        len(DATA),
    )
    cox_snell = 1 - np.exp(2 * (null - results.llf) / n)
    expected = {
        "mcfadden": 1 - results.llf / null,
        "mckelvey_zavoina": spread / (spread + np.pi**2 / 3),
        "cox_snell": cox_snell,
        "nagelkerke": cox_snell / (1 - np.exp(2 * null / n)),
        "tjur": p[y == 1].mean() - p[y == 0].mean(),
        "efron": 1 - np.mean((y - p) ** 2) / y.var(ddof=0),
    }
    close(results.fit_statistics(), pd.Series(expected))
    close(build("bivariate").fit().llnull, gl.biprobit("y1 + y2 ~ 1", DATA).fit().llf)


def test_mckelvey_zavoina_is_undefined_for_the_cauchit():
    results = gl.BinomialModel.from_formula("y ~ x", DATA, link="cauchit").fit()
    with pytest.warns(RuntimeWarning, match="no finite variance"):
        assert np.isnan(results.pseudo_rsquared("mckelvey_zavoina"))
    assert "no finite variance" in repr(results.fit_statistics())


def test_the_roc_area_and_delongs_error_with_ties_on_held_out_data():
    data = DATA.assign(x=DATA["x"].round())
    results, held_out = gl.logit("y ~ x + g", data.iloc[:150]).fit(), data.iloc[150:]
    p, y = results.predict(held_out).round(12).to_numpy(), held_out["y"].to_numpy()
    wins = np.heaviside(p[y == 1, None] - p[y == 0], 0.5)
    error = np.sqrt(
        wins.mean(axis=1).var(ddof=1) / len(wins) + wins.mean(axis=0).var(ddof=1) / len(wins.T)
    )
    curve = results.roc(held_out)
    close(
        [curve.auc, curve.std_error, np.trapezoid(curve.tpr, curve.fpr)],
        [wins.mean(), error, wins.mean()],
    )
    for cutoff, accuracy in zip(curve.thresholds[:-1], curve.accuracy, strict=False):
        close(
            [
                np.mean((p > cutoff + 1e-9) == y),
                np.trace(results.pred_table(cutoff + 1e-9, held_out)) / 150,
            ],
            [accuracy] * 2,
        )


def test_hosmer_lemeshow_uses_deciles_of_risk():
    results = gl.logit("y ~ x + g", DATA).fit()
    p = results.fittedvalues
    sums = (
        pd.DataFrame({"o": DATA["y"], "e": p, "n": 1}).groupby(pd.qcut(p, 10), observed=True).sum()
    )
    expected = ((sums["o"] - sums["e"]) ** 2 / (sums["e"] * (1 - sums["e"] / sums["n"]))).sum()
    close(tuple(results.hosmer_lemeshow()), [expected, stats.chi2(8).sf(expected), 8])
    assert results.hosmer_lemeshow(data=DATA).df == 10


def test_quantile_residuals_are_normal_only_under_the_right_model():
    data = simulated(4000)
    right, wrong = (
        kind.from_formula("cbind(s, n - s) ~ x + g", data, link="probit").fit()
        for kind in (gl.BetaBinomialModel, gl.BinomialModel)
    )
    assert (
        stats.kstest(wrong.resid_quantile(1), "norm").pvalue
        < 1e-6
        < 0.01
        < stats.kstest(right.resid_quantile(1), "norm").pvalue
    )


def test_profile_intervals_match_r(swiss):
    intervals = gl.logit(SWISS, swiss).fit().conf_int(method="profile")
    for column, end in enumerate(["low", "high"]):
        close(intervals[column], from_r(R["swiss_labor_logit_profile_interval"][end]), 0, 1e-4)


def test_the_three_tests_agree_with_refits_and_statsmodels():
    large, small = gl.logit("y ~ x + g + z", DATA).fit(), gl.logit("y ~ x + z", DATA).fit()
    close(large.lr_test_terms().table.loc["g", "statistic"], 2 * (large.llf - small.llf))
    dummies = large.model.exog[:, 1:3]
    theirs = sm.GLM(DATA["y"].to_numpy(), small.model.exog, sm.families.Binomial()).fit(tol=1e-13)
    expected = theirs.score_test(dummies)[0]
    close(
        [small.score_test(dummies).statistic, large.score_test_terms().table.loc["g", "statistic"]],
        np.repeat(expected, 2),
        1e-6,
    )
    wald = (
        sm.Logit(DATA["y"].to_numpy(), large.model.exog)
        .fit(disp=0)
        .wald_test(np.eye(5)[1:3], scalar=True)
    )
    close(large.wald_test_terms().table.loc["g", "statistic"], wald.statistic, 1e-6)
    assert "y2~g" in build("bivariate").fit().wald_test_terms().table.index


def test_the_link_test_is_statas():
    results = gl.logit("y ~ x + g", DATA).fit()
    refit = gl.logit("y ~ hat + I(hat**2)", DATA.assign(hat=results.predict(which="linear"))).fit()
    close(results.link_test().pvalue, refit.pvalues.iloc[-1])
