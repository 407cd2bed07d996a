import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import glmlinks as gl
from tests.support import RATS, SWISS, R, close, external, from_r, simulated


@pytest.mark.parametrize("link", R["swiss_labor"])
def test_swiss_matches_r(swiss, link):
    expected, model = R["swiss_labor"][link], gl.BinomialModel.from_formula(SWISS, swiss, link=link)
    results = model.fit()
    close(results.params, from_r(expected["params"]), 1e-7)
    close(
        [results.llf, results.aic, results.deviance],
        [expected[k] for k in ("llf", "aic", "deviance")],
        1e-9,
    )
    close(results.bse, from_r(expected["bse_observed"]), 1e-6)
    for key, cov_type in [("expected", None), ("hc0_expected", "HC0"), ("hc3_expected", "HC3")]:
        close(
            model.fit(cov_type=cov_type, information="expected").bse,
            from_r(expected[f"bse_{key}"]),
            1e-6,
        )
    effects = results.get_margeff().summary_frame().set_index("term")
    for row in expected["average_effects"]:
        assert effects.loc[row["term"], "contrast"] == row["contrast"].replace("dY/dX", "dy/dx")
        close(effects.loc[row["term"], "estimate"], row["estimate"], 1e-6)
        close(effects.loc[row["term"], "std_error"], row["std_error"], 1e-5)


def test_the_cloglog_estimate_solves_its_equations_in_high_precision(swiss):
    """R's scoring stops 1.2e-7 short in the intercept, so mpmath is the judge."""
    results = gl.BinomialModel.from_formula(SWISS, swiss, link="cloglog").fit()
    with mp.workdps(30):
        hazards = [mp.exp(mp.fdot(row, results.params)) for row in results.model.exog]
        slopes = [
            t / mp.expm1(t) if y else -t for t, y in zip(hazards, results.model.endog, strict=True)
        ]
        score = [float(mp.fdot(column, slopes)) for column in results.model.exog.T]
    close(results.cov_params() @ score, 0, atol=1e-11)


def test_counts_and_quasi_binomial_match_r(rats):
    expected, model = R["lirat_binomial"], gl.logit(RATS, rats)
    results = model.fit()
    close(results.params, from_r(expected["params"]))
    close(
        [results.llf, results.aic, results.deviance],
        [expected[k] for k in ("llf", "aic", "deviance")],
    )
    close(model.fit(cov_type="HC3").bse, from_r(expected["bse_hc3_expected"]))
    quasi = model.fit(scale="X2")
    close(quasi.bse, from_r(R["lirat_quasi"]["bse"]))
    close([quasi.scale, results.overdispersion().dispersion], [R["lirat_quasi"]["scale"]] * 2)
    assert np.isnan(quasi.aic)
    assert "P>|t|" in str(quasi.summary())
    assert quasi.lr_test("hb = 0").distribution == "F(1, 53)"


def test_dispersion_of_single_trials_is_refused(swiss):
    model = gl.logit(SWISS, swiss)
    for call in (
        model.fit().overdispersion,
        model.fit().pearson_test,
        lambda: model.fit(scale="X2"),
    ):
        with pytest.raises(ValueError, match="not identified"):
            call()


def test_union_matches_stata_with_clusters():
    model = gl.probit("union ~ age + grade + not_smsa + south*year", external("union"))
    results, clustered = model.fit(), model.fit(cov_type="cluster", cov_kwds={"groups": "idcode"})
    close(results.llf, -13544.385, 0, 5e-4)
    close(
        [results.params["grade"], results.bse["grade"], clustered.bse["grade"]],
        [0.0267365, 0.0036689, 0.0078124],
        0,
        5e-8,
    )


@pytest.mark.parametrize(
    ("link", "llf"),
    [("probit", -955.0444), ("cloglog", -990.6377), ("cauchit", -779.7421), ("logit", -907.8827)],
)
def test_spam_reaches_its_maxima_with_no_false_alarm(link, llf):
    results = gl.BinomialModel.from_formula(
        "type ~ .", gl.datasets.load("spam"), link=link, success="spam"
    ).fit()
    assert results.converged
    close(results.llf, llf, 0, 5e-5)
    assert ("several maxima" in str(results.summary())) == (link == "cauchit")


def test_the_probit_is_right_far_in_its_tail():
    model = gl.BinomialModel([1, 0], [[1.0], [0.0]], link="probit")
    close(
        [model.loglikeobs([-10])[0], model.score([-10])[0]],
        [-53.23128515051247, 10.098093233962512],
    )


def test_the_sandwiches_differ_by_their_factors(swiss):
    model = gl.logit(SWISS, swiss)
    variance = {
        kind: model.fit(cov_type=kind).bse ** 2 for kind in ("HC0", "HC1", "HC2", "HC3", "robust")
    }
    close(variance["HC1"], variance["HC0"] * 872 / 864)
    close(variance["robust"], variance["HC0"] * 872 / 871)
    results = model.fit()
    scores = (
        model.score_obs(results.params)
        / np.sqrt(1 - results.get_influence().hat_matrix_diag)[:, None]
    )
    close(variance["HC2"], np.sum((scores @ results.cov_params().to_numpy()) ** 2, axis=0))


def test_a_sandwich_that_is_undefined_is_an_error(rats):
    model = gl.logit("cbind(R, N - R) ~ hb + alone", rats.assign(alone=rats.index == 1))
    with pytest.raises(ValueError, match="leverage 1"):
        model.fit(cov_type="HC3")


def test_sampling_weights_give_robust_errors_and_no_likelihood():
    data = simulated()
    results = gl.logit("y ~ x", data, sampling_weights=data["repeats"] * 1e-6).fit()
    # Repeats that are clustered on their row are the same design.
    repeated = data.loc[data.index.repeat(data["repeats"])]
    expected = gl.logit("y ~ x", repeated).fit(
        cov_type="cluster", cov_kwds={"groups": repeated.index.to_numpy()}
    )
    close([*results.params, *results.bse], [*expected.params, *expected.bse])
    assert "Wald test" in str(results.summary())
    for call in (
        lambda: results.aic,
        lambda: results.llr,
        lambda: results.conf_int(method="profile"),
        lambda: gl.bayes.sample(results),
    ):
        with pytest.raises(ValueError, match="sampling weights"):
            call()


def test_a_fit_that_did_not_converge_says_so(swiss):
    with pytest.warns(ConvergenceWarning, match="limit of iterations"):
        results = gl.probit(SWISS, swiss).fit(start_params=np.zeros(8), maxiter=1)
    assert not results.converged
    assert not results.mle_retvals["converged"]
    assert "did not converge" in str(results.summary())


def test_statsmodels_habits(swiss, capsys):
    model = gl.logit(SWISS, swiss)
    assert isinstance(model, GenericLikelihoodModel)
    close(
        model.fit(disp=1, method="bfgs", full_output=True, use_t=False).params, model.fit().params
    )
    assert capsys.readouterr() == ("", "")
    with pytest.raises(ValueError, match=r"'covtype'.*'cov_type'"):
        model.fit(covtype="HC0")


@pytest.mark.parametrize("link", ["logit", "cloglog", "cauchit"])
def test_a_large_sorted_sample_with_rare_events_and_a_rare_level(link):
    rng = np.random.default_rng(2)
    x = np.column_stack([np.ones(60_000), rng.normal(size=(60_000, 2)), np.arange(60_000) < 6])
    y = np.where(
        x[:, 3], np.arange(60_000) % 2, rng.random(60_000) < gl.links.Logit().inverse(x[:, 1] - 4)
    )
    order = np.argsort(y)
    for columns in (3, 4):
        model = gl.BinomialModel(y[order], x[order, :columns], link=link)
        results = model.fit()
        close(model.score(results.params) * results.bse, 0, atol=1e-8)
        close(results.cov_params(), np.linalg.inv(-model.hessian(results.params)), 1e-6)


def test_one_wild_value_does_not_disturb_the_fit():
    data = simulated()
    wild = data.assign(x=data["x"].mask(data.index == data["y"].idxmax(), 1e9))
    expected = sm.Logit(
        data["y"], sm.add_constant(data["x"]).mask(wild["x"] > 1e8), missing="drop"
    ).fit(disp=0)
    close(gl.logit("y ~ x", wild).fit().params.to_numpy(), expected.params.to_numpy(), 1e-6)
