"""Survey designs, against R's survey package and against sums written out."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import glmlinks as gl
from tests.support import MODELS, build, close, external, simulated

NHANES = gl.datasets.load("nhanes")
DESIGN = {"sampling_weights": "WTMEC2YR", "strata": "SDMVSTRA", "psu": "SDMVPSU"}
CHOLESTEROL = "HI_CHOL ~ C(race) + agecat + C(RIAGENDR)"
DATA = simulated().assign(
    stratum=lambda data: data["cluster"] % 4, share=lambda data: 1.5 + data["unit"] % 3
)


def test_nhanes_is_as_in_svyglm():
    results = gl.logit(CHOLESTEROL, NHANES, **DESIGN).fit()
    params = [-4.73798323, -0.0848865066, -0.433218644, -0.146212347, 2.27973442, 3.21236043]
    errors = [0.319499403, 0.0798835885, 0.151192862, 0.336416732, 0.327022959, 0.355867847]
    close(results.params, [*params, 3.02996938, 0.212760495], 1e-7)
    close(results.bse, [*errors, 0.350568643, 0.0846125716], 1e-6)
    close(results.pvalues, 2 * stats.t.sf(np.abs(results.tvalues), 16))
    assert "31 PSUs in 15 strata give 16 degrees of freedom" in str(results.summary())


def test_a_domain_keeps_the_whole_design():
    results = gl.logit("HI_CHOL ~ agecat", NHANES, subset=NHANES["race"] == 3, **DESIGN).fit()
    close(results.bse, [0.725729761, 0.616515577, 0.752956208, 0.598542681], 1e-6)
    close(results.pvalues, 2 * stats.t.sf(np.abs(results.tvalues), 15))
    with pytest.raises(ValueError, match=r"one PSU in the stratum 75.*subset=.*merge.*fpc"):
        gl.logit("HI_CHOL ~ agecat", NHANES[NHANES["race"] == 3], **DESIGN)


@pytest.mark.parametrize(
    ("name", "design", "errors", "df"),
    [
        ("strat", {"strata": "stype"}, [0.455620878, 0.0132525102, 0.00919945361, 0.03193458], 197),
        ("cluster", {"psu": "dnum"}, [0.7011359, 0.0125730769, 0.0092107625, 0.0258300826], 14),
    ],
)
def test_finite_populations_are_as_in_svyglm(name, design, errors, df):
    data, formula = external(f"api_{name}"), "`sch.wide` ~ ell + meals + mobility"
    results = gl.logit(formula, data, sampling_weights="pw", fpc="fpc", **design).fit()
    close(results.bse, errors, 1e-6)
    assert results.inference.df == df


def written_out(model, params, strata, psus, fraction=0.0):
    scores = pd.DataFrame(model.score_obs(params)).groupby([strata, psus]).sum()
    meat = sum(len(own) * own.cov().to_numpy() for _, own in scores.groupby(level=0))
    bread = np.linalg.inv(model.hessian(params))
    return (1 - fraction) * bread @ meat @ bread


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_survey_errors(name):
    results = build(name, DATA, sampling_weights="share", strata="stratum", psu="cluster").fit()
    units = DATA[
        :: 3 if "groups" in MODELS[name][2] or "| unit" in MODELS[name][1] else 1
    ].reset_index()
    expected = written_out(results.model, results.params, units["stratum"], units["cluster"])
    close(results.bse, np.sqrt(expected.diagonal()), 1e-3)
    assert np.isfinite(results.get_margeff().margeff_se).all()


def test_rows_as_psus_with_a_correction_of_either_form():
    sizes = DATA.groupby("stratum")["y"].transform("size")
    for fpc in (0.25, 4 * sizes):
        results = gl.logit("y ~ x", DATA, strata="stratum", fpc=fpc).fit()
        expected = written_out(results.model, results.params, DATA["stratum"], DATA.index, 0.25)
        close(results.cov_params(), expected)
    weighted = gl.logit("y ~ x", DATA, strata="stratum", freq_weights="repeats").fit()
    repeated = gl.logit("y ~ x", DATA.loc[DATA.index.repeat(DATA["repeats"])], strata="stratum")
    close(weighted.conf_int(), repeated.fit().conf_int())


def test_joint_tests_are_adjusted():
    results = gl.logit(CHOLESTEROL, NHANES, **DESIGN).fit()
    rows = np.eye(8)[1:4]
    gaps = rows @ results.params
    wald = gaps @ np.linalg.solve(results.cov_params(rows), gaps)
    expected = stats.f.sf(wald * 14 / (16 * 3), 3, 14)
    close(results.wald_test(rows).pvalue, expected)
    close(results.wald_test_terms().table.loc["C(race)", "pvalue"], expected)
    rescaled = gl.logit(CHOLESTEROL, NHANES.eval("WTMEC2YR = WTMEC2YR / 1e4"), **DESIGN).fit()
    close(rescaled.lr_test(rows).pvalue, results.lr_test(rows).pvalue, 1e-6)
    close(results.conf_int(method="profile").iloc[-1], results.conf_int().iloc[-1], 0, 2e-3)
    with pytest.raises(ValueError, match="no true likelihood"):
        _ = results.aic


def with_replicates(count=12):
    rng = np.random.default_rng(0)
    factors = rng.choice([0.0, 0.5, 1.5, 2.0], (len(DATA), count))
    names = [f"w{i}" for i in range(count)]
    return DATA.join(pd.DataFrame(factors * DATA[["share"]].to_numpy(), columns=names)), names


def test_replicate_weights_are_refitted():
    data, names = with_replicates()
    options = {"sampling_weights": "share", "replicate_scale": 0.3}
    results = gl.logit("y ~ x + g", data, replicate_weights=names, **options).fit()
    model = results.model
    refits = [
        sm.GLM(model.endog, model.exog, sm.families.Binomial(), freq_weights=data[name])
        .fit()
        .params
        for name in names
    ]
    gaps = np.array(refits) - results.params.to_numpy()
    close(results.cov_params(), 0.3 * gaps.T @ gaps, 1e-5)
    assert results.inference.df == 11
    for same in (data[names], data[names].to_numpy()):
        close(gl.logit("y ~ x + g", data, replicate_weights=same, **options).fit().bse, results.bse)
    dotted = gl.logit(
        "y ~ .", data[["y", "x", "share", *names]], replicate_weights=names, **options
    )
    assert dotted.param_names == ["Intercept", "x"]
    close(pickle.loads(pickle.dumps(model)).fit().bse, results.bse)


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({"strata": "stratum", "psu": "n", "fpc": "rate"}, {}),
        ({"strata": "g", "subset": "first"}, {}),
        ({"replicate_weights": with_replicates(4)[1], "replicate_scale": 1.0}, {}),
        ({}, {"cov_type": "cluster", "cov_kwds": {"groups": "n"}}),
        ({}, {"cov_type": "cluster", "cov_kwds": {"groups": ["unit", "n"]}}),
    ],
)
def test_dask_gives_the_same(options, errors):
    data = with_replicates(4)[0].assign(rate=0.2, first=DATA["z"] > -1)
    ours, expected = (
        gl.logit("y ~ x", own, sampling_weights="share", **options).fit(**errors)
        for own in (dd.from_pandas(data, npartitions=3), data)
    )
    close(ours.conf_int(), expected.conf_int(), 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": "stratum", "fpc": "share"}, "constant within a stratum"),
        ({"strata": "stratum", "fpc": 5}, "less than the number of PSUs"),
        ({"replicate_weights": ["n", "s"], "sampling_weights": "share"}, "replicate_scale"),
        ({"replicate_weights": ["n", "s"], "replicate_scale": 1}, "sampling_weights="),
        ({"replicate_weights": "n", "replicate_scale": 1}, "two or more"),
        ({"strata": "stratum", "fpc": 1}, "leave out fpc="),
        ({"psu": "clustre"}, "cluster"),
    ],
)
def test_a_wrong_design_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gl.logit("y ~ x", DATA, **options)


def test_nothing_ignores_the_design():
    model = gl.logit("y ~ x", DATA, psu="cluster")
    for call in (lambda: model.fit(cov_type="HC1"), lambda: model.fit(cov_type="nonrobust")):
        with pytest.raises(ValueError, match="ignore the survey's design"):
            call()
    for call in (gl.compare_links, gl.bayes.sample):
        with pytest.raises(ValueError, match=r"[lL]ikelihood"):
            call(model)
    expected = gl.logit("y ~ x", DATA).fit(cov_type="CR1", cov_kwds={"groups": "cluster"})
    close(model.fit().bse, expected.bse)
    close(model.fit().roc().std_error, expected.roc().std_error)


@pytest.mark.filterwarnings("ignore:.*replicates are left out")
@pytest.mark.parametrize("kind", ["linearised", "bootstrap", "Fay", "JK1"])
def test_what_rests_on_one_psu_has_no_error(kind):
    design, options = {"strata": "stratum", "psu": "cluster"}, {}
    if kind == "bootstrap":
        options = {"cov_type": kind, "cov_kwds": {"reps": 49, "seed": 1}}
    elif kind != "linearised":
        fay = np.random.default_rng(0).choice([0.5, 1.5], (25, 25))
        factors = (fay if kind == "Fay" else 1 - np.eye(25))[DATA["cluster"]]
        design = {"replicate_weights": factors * DATA[["share"]].values, "replicate_scale": 0.5}
    model = gl.logit("y ~ x + I(cluster == 3)", DATA, sampling_weights="share", **design)
    assert model.fit(**options).bse.isna().tolist() == [False, True, False]


def test_a_row_is_not_dropped_for_its_design_alone():
    data = DATA.assign(size=np.where(DATA["stratum"] == 0, np.nan, 500))
    with pytest.raises(ValueError, match="fpc is missing in 84 row"):
        gl.logit("y ~ x", data, strata="stratum", fpc="size")
    data["x"] = data["x"].mask(data["size"].isna())
    assert gl.logit("y ~ x", data, strata="stratum", fpc="size").nobs == 216


def test_replicate_weights_keep_groups_whole():
    data, names = with_replicates()
    options = {"sampling_weights": "share", "replicate_weights": names, "replicate_scale": 1}
    with pytest.raises(ValueError, match="constant within each group"):
        build("random intercept", data, **options).fit()
