"""Tests between effects, functions of the parameters, and shifts: against R and by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.stats.multitest import multipletests

import glmlinks as gl
from tests.support import MODELS, build, close, numerical_jacobian, simulated

MROZ = gl.datasets.load("mroz")
WORK = gl.logit("inlf ~ nwifeinc + educ + exper + I(exper^2) + age + kidslt6", MROZ).fit()
WOMEN = gl.datasets.load("contraception")
USE = gl.logit("use ~ urban + age + I(age^2) + livch", WOMEN).fit()
LEVELS = {"livch": ["0", "1", "2", "3+"]}


def numbers(table):
    return np.concatenate([table.estimate, table.std_error])


def test_mroz_matches_r():
    peak = WORK.nlcom(lambda b: -b["exper"] / (2 * b["I(exper ** 2)"]))
    close(numbers(peak), [32.4082132, 6.16016517], 1e-6)
    shift = WORK.contrast({"educ": lambda x: x + 1})
    close(numbers(shift), [0.0384124618, 0.00707037177], 1e-5)
    assert "(observed + 1) - observed" in str(shift)
    test = WORK.get_margeff(variables="educ", atexog={"kidslt6": [0, 2]}).t_test("b1 - b0")
    close([test.effect[0], test.sd[0]], [-0.0150965984, 0.00531436696], 1e-4)


def test_pairs_of_risks_match_emmeans_and_statsmodels():
    risks = USE.get_prediction(average=True, atexog=LEVELS)
    pairs = risks.pairwise("tukey")
    assert pairs.labels["contrast"].tolist()[:4] == ["1 - 0", "2 - 0", "2 - 1", "3+ - 0"]
    close(pairs.estimate[:3], [0.166116251, 0.182782615, 0.0166663639], 1e-6)
    close(pairs.std_error[:3], [0.0327861601, 0.0376998375, 0.0382839244], 1e-5)
    close(pairs.pvalues[[0, 2, 5]], [2.41694125e-06, 0.972384737, 0.988050664], 1e-3)
    close(np.diff(pairs.conf_int()).ravel() / pairs.std_error / 2, 3.633160 / 2**0.5, 1e-6)
    for method in ("holm", "bonferroni"):
        expected = multipletests(risks.pairwise(None).pvalues, method=method)[1]
        close(risks.pairwise(method).pvalues, expected)
    close(USE.get_margeff(variables="livch").bse, pairs.std_error[[0, 1, 3]])


@pytest.mark.parametrize("name", MODELS)
def test_every_models_differences_equal_its_contrasts(name):
    results = build(name).fit()
    risks = results.get_prediction(average=True, atexog={"x": [0, 1]})
    direct, count = results.contrast({"x": 1}, {"x": 0}), len(risks) // 2
    test = risks.t_test(np.kron(np.eye(count), [-1, 1]))
    close([test.effect, test.sd], np.nan_to_num([direct.estimate, direct.std_error]), 1e-6)
    close(results.nlcom(lambda b: 2 * b).std_error, 2 * results.bse, 1e-6)
    shift = results.contrast({"x": lambda x: x + 1e-5})
    close(
        shift.estimate[shift.estimate != 0] / 1e-5,
        results.get_margeff(variables="x").estimate,
        1e-3,
    )
    text = str(gl.table({"fit": results, "effects": results.get_margeff()}))
    assert "Observations" in text


@pytest.mark.parametrize("options", [{"at": "mean"}, {"average": True}, {"data": MROZ[:3]}])
def test_the_covariance_is_the_delta_methods(options):
    def risks(params):
        fit = WORK.model.fit(start_params=params, maxiter=0)
        return fit.get_prediction(atexog={"educ": [8, 16]}, **options).params

    with pytest.warns(Warning, match="converge"):
        jacobian = numerical_jacobian(risks, WORK.params, 1e-7)
    table = WORK.get_prediction(atexog={"educ": [8, 16]}, **options)
    close(table.cov_params(), jacobian @ WORK.cov_params().to_numpy() @ jacobian.T, 1e-4)


def test_joint_tests_follow_the_fits_covariance_and_survive_pickling():
    nhanes = gl.datasets.load("nhanes")
    design = {"strata": "SDMVSTRA", "psu": "SDMVPSU", "sampling_weights": "WTMEC2YR"}
    for results in (USE, gl.logit("HI_CHOL ~ C(race) + agecat", nhanes, **design).fit()):
        table = pickle.loads(pickle.dumps(results.coefficients()))
        ours, theirs = (
            table.wald_test("b1 = 0, b2 = b3"),
            results.wald_test(np.eye(len(table))[[1, 2]] - np.outer([0, 1], np.eye(len(table))[3])),
        )
        close([ours.statistic, ours.pvalue], [theirs.statistic, theirs.pvalue])


def test_an_infinite_coefficient_spoils_only_what_uses_it():
    data = simulated().assign(y=lambda d: d["y"].mask(d["g"] == "c", 1))
    with pytest.warns(gl.SeparationWarning):
        results = gl.logit("y ~ x + g", data).fit()
    table = results.nlcom(lambda b: {"own": b["x"] ** 2, "limit": special.expit(b["g[T.c]"])})
    close(table.std_error, [2 * results.params["x"] * results.bse["x"], np.nan], 1e-6)
    pairs = results.get_prediction(average=True, by="g").pairwise()
    assert np.isfinite(pairs.pvalues).tolist() == [True, False, False]


def test_bootstraps_pools_and_doses_have_covariances():
    resampled = USE.get_robustcov_results("bootstrap", reps=199, seed=1)
    effects = resampled.get_margeff(variables="livch")
    close(effects.pairwise(None).std_error[0], effects.draws.diff(axis=1).iloc[:, 1].std())
    fits = [gl.logit("use ~ livch", WOMEN.sample(frac=0.9, random_state=i)).fit() for i in range(3)]
    direct = gl.pool(fit.contrast({"livch": "2"}, {"livch": "1"}) for fit in fits)
    close(gl.pool(fit.get_margeff() for fit in fits).pairwise().std_error[0], direct.std_error)
    difference = gl.pool(fit.nlcom(lambda b: b.iloc[2] - b.iloc[1]) for fit in fits)
    close(gl.pool(fits).t_test("b2 - b1").sd, difference.std_error, 1e-6)
    moths = gl.logit(
        "cbind(dead, n - dead) ~ sex + np.log(dose)", gl.datasets.load("budworm")
    ).fit()
    potency = moths.effective_dose("dose", by="sex").nlcom(lambda d: d.iloc[0] / d.iloc[1])
    close(numbers(potency), numbers(moths.nlcom(lambda b: np.exp(b.iloc[1] / b.iloc[2]))), 1e-5)


def test_shifts_and_series_give_one_value_to_each_row():
    more = MROZ["exper"] + MROZ["exper"].std()
    expected = (WORK.predict(MROZ.assign(exper=more)) - WORK.predict()).groupby(MROZ["kidslt6"])
    for value in (more.sample(frac=1, random_state=0), lambda x: x + x.std()):
        close(WORK.contrast({"exper": value}, by="kidslt6").estimate, expected.mean())
        close(
            WORK.get_prediction(atexog={"exper": value}).estimate,
            WORK.predict(MROZ.assign(exper=more)),
        )
    at_mean = WORK.contrast({"exper": more.mean()}, at="mean")
    close(numbers(WORK.contrast({"exper": more}, at="mean")), numbers(at_mean))
    observed = USE.contrast({"urban": "Y"}, "observed")
    close(observed.estimate, (USE.predict(WOMEN.assign(urban="Y")) - USE.predict()).mean())
    merged = WOMEN["livch"].replace("3+", "2")
    change = USE.contrast({"livch": lambda x: x.astype(str).replace("3+", "2")})
    close(change.estimate, (USE.predict(WOMEN.assign(livch=merged)) - USE.predict()).mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WORK.get_prediction(atexog={"age": pd.Series([30, 50])}), r"\.tolist\(\)"),
        (lambda: WORK.contrast({"age": lambda x: x.mean()}), "one value for each row"),
        (lambda: WORK.contrast({"age": lambda x: x.where(x > 40)}), "missing or infinite"),
        (lambda: WORK.contrast({"age": lambda x: x + 1}, atexog={"age": 40}), "set and shifted"),
        (lambda: USE.contrast({"livch": lambda x: x.astype(str) + "!"}), "no level"),
        (lambda: WORK.odds_ratios(per={"agee": 10}), "Did you mean 'age'"),
        (lambda: WORK.get_margeff().t_test("b9 = 0"), "b0, b1"),
        (lambda: WORK.get_margeff().draws, "posterior or a bootstrap"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_ratios_per_ten_units_are_those_of_a_rescaled_column():
    decades = gl.logit("inlf ~ age + educ", MROZ.assign(age=MROZ["age"] / 10)).fit()
    table = gl.logit("inlf ~ age + educ", MROZ).fit().odds_ratios(per={"age": 10}, method="profile")
    close(table.conf_int(), np.exp(decades.conf_int(method="profile"))[1:], 1e-6)
    close(numbers(table), numbers(decades.odds_ratios()))
    close(table.pvalues[0], stats.chi2.sf(decades.lr_test("age = 0").statistic, 1), 1e-6)
    assert "per 10" in str(table)


def test_a_shift_sees_the_rows_labels_and_is_named_by_what_it_does():
    data = MROZ.sort_values("age").assign(age=lambda d: d["age"].mask(d.index % 9 == 0))
    results = gl.logit("inlf ~ educ + age", data).fit()

    def mothers(years):
        return years + 4 * (data["kidslt6"] > 0)

    expected = results.predict(data.assign(educ=mothers(data["educ"]))) - results.predict()
    close(results.contrast({"educ": mothers}).estimate, expected.mean())
    shifts = [mothers, lambda x: x.replace(12, 8), lambda x: x.replace(8, 12), lambda x: 1.1 * x]
    table = results.get_prediction(average=True, atexog={"educ": shifts})
    assert table.labels["educ"].tolist() == [
        "mothers(educ)",
        "shifted",
        "shifted 2",
        "observed x 1.1",
    ]


def test_a_ratio_is_tested_against_one_by_default():
    ratios = WORK.odds_ratios()
    close(ratios.t_test("b1").pvalue, ratios.t_test("b1 = 1").pvalue)
    close(ratios.t_test([1, -1, 0, 0, 0, 0]).pvalue, ratios.t_test("b0 = b1").pvalue)
