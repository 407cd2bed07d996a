"""Splines, calibration, validation, paired ROC tests and the scikit-learn classifier."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

import glmlinks as gl
from glmlinks.numerics import splines
from glmlinks.sklearn import BinaryClassifier
from tests.support import close, simulated

MROZ = gl.datasets.load("mroz")
#: R's ns(c(1, 2, 4, 7, 11, 16, 22, 29), df = 3) at 0, 5 and 40.
NS = [
    0.0517302667432,
    -0.136379794141,
    0.0846495273979,
    -0.13459485527,
    0.467827995063,
    -0.290375996936,
    -1.05851477449,
    0.540629860031,
    1.51788491446,
]
FORMULA = "inlf ~ nwifeinc + educ + exper + I(exper^2) + age + kidslt6"


def test_natural_splines_are_rs_and_harrells_span_the_same():
    natural = gl.logit("inlf ~ ns(age, df=3) + educ", MROZ).fit()
    close(natural.llf, -496.908395, 1e-8)
    knots = [1, 5, 14 + 1 / 3, 29]
    close(splines.natural([0, 5, 40], knots, False).ravel(), NS, 1e-9)
    knots = MROZ["age"].quantile([0, 1 / 3, 2 / 3, 1]).tolist()
    restricted, far = gl.logit(f"inlf ~ rcs(age, {knots}) + educ", MROZ).fit(), MROZ.assign(age=90)
    close(restricted.predict(far, which="linear"), natural.predict(far, which="linear"), 1e-6)
    close(restricted.get_margeff().bse, natural.get_margeff().bse, 1e-5)
    knots = MROZ["age"].quantile([0.05, 0.35, 0.65, 0.95]).tolist()
    close(*(gl.logit(f"inlf ~ rcs(age, {k})", MROZ).fit().params.to_numpy() for k in (4, knots)))
    with pytest.raises(ValueError, match="tied values"):
        gl.logit("inlf ~ ns(kidslt6, df=4)", MROZ)


def test_calibration_on_new_data_matches_statsmodels():
    train, test = MROZ[::2], MROZ[1::2]
    results = gl.probit(FORMULA, train).fit()
    found, logs = results.calibration(test), special.logit(results.predict(test))
    options = {"family": sm.families.Binomial()}
    level = sm.GLM(test["inlf"], np.ones(len(test)), offset=logs, **options).fit(cov_type="HC0")
    slope = sm.GLM(test["inlf"], sm.add_constant(logs), **options).fit(cov_type="HC0")
    brier = brier_score_loss(test["inlf"], results.predict(test))
    expected = [brier, level.params.iloc[0], slope.params.iloc[1]]
    close([found.brier, found.intercept, found.slope], expected, 1e-6)
    close(found.bse[1:].to_numpy(), [level.bse.iloc[0], slope.bse.iloc[1]], 5e-3)


def test_the_calibration_curve_finds_a_bend():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": (x := rng.normal(size=20_000))})
    data["y"] = rng.random(len(x)) < special.expit(x + 0.2 * x**2)
    results = gl.logit("y ~ x", data).fit()
    curve = results.calibration().curve()[15:85]
    x = (special.logit(curve["predicted"]) - results.params.iloc[0]) / results.params["x"]
    close(curve["estimate"], special.expit(x + 0.2 * x**2), 0, 0.025)


def test_delongs_paired_test_matches_proc():
    full, small = (gl.logit(f, MROZ).fit().roc() for f in (FORMULA, "inlf ~ educ + age"))
    close(
        [full.auc, small.auc, full.compare(small).statistic], [0.80170381, 0.609906542, 8.52015661]
    )
    with pytest.raises(ValueError, match="same rows"):
        full.compare(gl.logit(FORMULA, MROZ[1:]).fit().roc())


def test_validation_foretells_a_large_fresh_sample():
    def draw(rows):
        data = pd.DataFrame(rng.normal(size=(rows, 8))).add_prefix("x")
        return data.assign(y=data["x0"] - 0.5 * data["x1"] + rng.logistic(size=rows) > 0)

    rng, gaps = np.random.default_rng(1), []
    fresh = draw(10_000)
    for _ in range(12):
        results = gl.logit("y ~ .", draw(200)).fit()
        found, truth = results.validate(25, rng).summary_frame(), results.calibration(fresh)
        real = [roc_auc_score(fresh["y"], results.predict(fresh)), truth.slope]
        gaps.append(found.loc[["auc", "slope"], ["apparent", "corrected"]].T - real)
    apparent, corrected = np.mean(gaps, axis=0)
    assert (apparent > [0.025, 0.12]).all() and (np.abs(corrected) < apparent / 2).all()


def test_validation_places_knots_again_and_draws_whole_clusters():
    data = simulated()
    model = gl.logit("y ~ rcs(x, 3) + z", data)
    weights = np.random.default_rng(0).poisson(1, len(data))
    expected = gl.logit("y ~ rcs(x, 3) + z", data.loc[data.index.repeat(weights)]).exog
    close(model.dataset.with_knots_from(weights).sample.designs[0].repeat(weights, 0), expected)
    doubled = gl.logit("y ~ rcs(x, 3) + z", pd.concat([data] * 4).reset_index())
    copies = doubled.fit("cluster", cov_kwds={"groups": "index"}).validate(30, 1)
    close(copies.summary_frame(), model.fit().validate(30, 1).summary_frame(), 0.1, 2e-3)


def test_the_confusion_matrix_is_a_labelled_array():
    table = gl.logit("participation ~ .", gl.datasets.load("swiss_labor")).fit().pred_table()
    assert all(word in str(table) for word in ("observed", "predicted", "yes"))
    assert table[1, 1] == table.summary_frame().loc["yes", "yes"] and table.sum() == 872


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"link": "probit", "penalty": "ridge"}])
def test_the_classifier_passes_scikit_learns_checks(options):
    check_estimator(BinaryClassifier(**options))


def test_the_classifier_is_the_fit():
    columns = MROZ[["educ", "age"]]
    classifier = BinaryClassifier("cloglog").fit(columns, MROZ["inlf"].map({0: "no", 1: "yes"}))
    expected = gl.BinomialModel.from_formula("inlf ~ educ + age", MROZ, link="cloglog").fit()
    close(classifier.predict_proba(columns)[:, 1], expected.predict())
    assert ((classifier.predict(columns) == "yes") == (expected.predict() > 0.5)).all()
