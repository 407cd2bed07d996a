"""Clustered errors: Stata's, the jackknife, several ways, and the tests that go with them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import glmlinks as gl
from glmlinks.inference import jackknife
from tests.support import ABSORBED, MODELS, build, close, numerical_jacobian, simulated

WAGES, DATA = gl.datasets.load("wagepan"), simulated()
UNION = "union ~ married + lwage + black"


def clustered(model, groups, kind="cluster", **options):
    return model.fit(cov_type=kind, cov_kwds={"groups": groups}, **options)


def pieces(results, labels):
    """A logit's score and information in each cluster, from their textbook formulas."""
    x, y = results.model.exog, results.model.endog
    p = special.expit(x @ results.params.to_numpy())
    rows = [np.asarray(labels == label) for label in np.unique(labels)]
    scores = np.array([x[own].T @ (y - p)[own] for own in rows])
    return scores, np.array([x[own].T * (p * (1 - p))[own] @ x[own] for own in rows])


@pytest.mark.parametrize("column", ["year", "nr"])
@pytest.mark.parametrize("cells", [2**22, 100])
def test_the_jackknife_is_one_newton_step_without_each_cluster(column, cells, monkeypatch):
    monkeypatch.setattr(jackknife, "_MOST_CELLS", cells * (1 if column == "year" else 30))
    results = clustered(gl.logit(UNION, WAGES), column, "CR3")
    scores, parts = pieces(results, WAGES[column])
    steps = np.linalg.solve(parts.sum(axis=0) - parts, scores[..., None])[..., 0]
    count = len(steps)
    close(results.cov_params(), steps.T @ steps * (count - 1) / count, 1e-7)
    close(results.pvalues, 2 * stats.t.sf(np.abs(results.tvalues), count - 1))
    assert results.wald_test("married = 0, black = 0").df_denom == count - 1


def test_the_references_of_sandwich():
    model = gl.logit(UNION, WAGES)
    two_way = clustered(model, ["nr", "year"], "CR1")
    close(two_way.bse, [0.218526439, 0.129591155, 0.135221789, 0.200116643], 1e-6)
    assert "545 x 8 clusters" in str(two_way.summary())
    for same in (WAGES[["nr", "year"]], WAGES[["year", "nr"]].to_numpy(), [WAGES["nr"], "year"]):
        close(clustered(model, same, "CR1").bse, two_way.bse)
    # vcovJK refits, where we take one step.
    close(clustered(model, "year").bse, [0.114459978, 0.0720877297, 0.0769738711, 0.0858886], 0.01)


def test_the_default_follows_the_effective_clusters():
    model = gl.logit("union ~ married + lwage", WAGES)
    many = clustered(model, "nr")
    close(many.bse, clustered(model, "nr", "CR1").bse, 1e-12)
    assert not many.use_t
    rare = gl.logit("union ~ married + poorhlth", WAGES)
    few = clustered(rare, "nr")
    _, parts = pieces(few, WAGES["nr"])
    bread = np.linalg.inv(parts.sum(axis=0))
    shares = np.einsum("ij,gjk,ik->gi", bread, parts, bread)
    effective = (shares.sum(axis=0) ** 2 / (shares**2).sum(axis=0)).min()
    assert effective < 50
    assert f"rests on {effective:.1f} effective clusters" in " ".join(few.summary().notes)
    close(few.conf_int(), clustered(rare, "nr", "CR3").conf_int())
    assert "P>|t|" in str(few.get_margeff())
    assert not clustered(rare, "nr", use_t=False).use_t


@pytest.mark.parametrize("name", [n for n in MODELS if n not in ABSORBED])  # those equal dummies
def test_every_model_has_the_jackknife(name):
    # Fewer rows of a product leave the likelihood without a maximum nearby.
    data = simulated(3000) if name == "product" else DATA.copy()
    data["block"] = data["unit"] % 5
    results = clustered(build(name, data), "block")
    params, model = results.params.to_numpy(), results.model
    theta, steps = results.fit.theta, []
    labels = data["block"].to_numpy()[:: 3 if len(model.score_obs(params)) == 100 else 1]

    def rest(theta, block):
        jacobian = results.fit.parameters.jacobian(theta)
        scores = model.score_obs(results.fit.parameters.reported(theta)) @ jacobian
        return scores[labels != block].sum(axis=0)

    for block in range(5):
        hessian = numerical_jacobian(lambda at, block=block: rest(at, block), theta, 1e-4)
        steps.append(
            results.fit.parameters.jacobian(theta) @ np.linalg.solve(hessian, rest(theta, block))
        )
    close(results.bse, np.sqrt(0.8 * np.sum(np.square(steps), axis=0)), 2e-3)


@pytest.mark.parametrize("kind", ["cluster", "CR1", "bootstrap"])
@pytest.mark.filterwarnings("ignore:.*replicates are left out")
def test_a_coefficient_that_rests_on_one_cluster_has_no_error(kind):
    results = clustered(gl.logit("union ~ lwage + I(year == 1983)", WAGES), "year", kind)
    assert results.bse.isna().tolist() == [False, True, False]
    assert "rests on one cluster" in " ".join(results.summary().notes)
    assert np.isnan(results.wild_test([0, 1, 0], reps=99).pvalue)


@settings(max_examples=5)
@given(seed=st.integers(0, 100), unit=st.sampled_from([1e-6, 1e6]))
def test_several_ways_are_repaired_whatever_the_units(seed, unit):
    data = DATA.assign(a=DATA.index % 4, b=DATA.index // 75)
    plain, other = (
        clustered(gl.logit("y1 ~ x + z + g", own), ["a", "b"], "CR1")
        for own in (data, data.sample(frac=1, random_state=seed).assign(x=data["x"] * unit))
    )
    assert "repaired" in str(plain.summary())
    assert np.linalg.eigvalsh(plain.cov_params()).min() > 0
    close(other.tvalues, plain.tvalues, 1e-6)


def test_rows_without_either_label_are_dropped():
    holes = DATA.assign(a=DATA["cluster"].mask(DATA.index < 4), b=DATA["n"].mask(DATA.index == 9))
    model = gl.logit("y ~ x", holes)
    expected = clustered(gl.logit("y ~ x", holes.dropna(subset=["a", "b"])), ["a", "b"])
    close(clustered(model, ["a", "b"]).bse, expected.bse)
    with pytest.raises(ValueError, match="changes the estimates"):
        model.fit().get_robustcov_results("cluster", groups="a")


def test_errors_change_without_a_refit():
    model = gl.probit(UNION, WAGES)
    plain = model.fit()
    other = plain.get_robustcov_results("cluster", groups="year")
    assert other.fit is plain.fit
    close(other.conf_int(), clustered(model, "year").conf_int())
    close(other.get_robustcov_results("nonrobust").conf_int(), plain.conf_int())


def test_likelihood_ratios_are_adjusted():
    model = gl.logit(UNION, WAGES)
    plain, results = model.fit(), clustered(model, "nr", "CR1")
    hypothesis, tested = "married = 0, black = 0", ["married", "black"]
    effects = np.linalg.eigvals(
        np.linalg.solve(*(fit.cov_params(column=tested) for fit in (plain, results)))
    ).real
    df = effects.sum() ** 2 / (effects**2).sum()
    expected = stats.chi2.sf(plain.lr_test(hypothesis).statistic / effects.sum() * df, df)
    close(results.lr_test(hypothesis).pvalue, expected)
    close(gl.lrtest(gl.logit("union ~ lwage", WAGES).fit(), results).pvalue, expected)
    close(results.conf_int(method="profile"), results.conf_int(), 0, 0.02)
    close(results.llr_pvalue, results.lr_test().pvalue, 1e-6)
    terms = clustered(gl.logit("union ~ married * black", WAGES), "nr", "CR1")
    close(terms.lr_test_terms().table["statistic"], terms.wald_test_terms().table["statistic"], 0.2)
    with pytest.raises(ValueError, match="cannot be adjusted"):
        clustered(build("random intercept"), "cluster").lr_test()
    with pytest.raises(ValueError, match="independent rows"):
        clustered(build("counts"), "cluster").pearson_test()
    assert np.isnan(clustered(model, ["nr", "year"]).roc().std_error)


def test_the_wild_test_is_that_of_all_sign_changes():
    data = WAGES.assign(block=WAGES["nr"] % 13)
    results = clustered(gl.logit(UNION, data), "block")
    null = gl.logit("union ~ lwage + black", data).fit().predict().to_numpy()
    x = results.model.exog
    row = np.linalg.inv(x.T * (null * (1 - null)) @ x)[1]
    scores = pd.Series((data["union"] - null) * (x @ row)).groupby(data["block"]).sum().to_numpy()
    signs = 1 - 2 * (np.arange(2**13)[:, None] >> np.arange(13) & 1)
    exact = np.mean(np.abs(signs @ scores) >= abs(scores.sum()) * (1 - 1e-9))
    test = results.wild_test("married = 0", reps=99_999, seed=1)
    close(test.pvalue, exact, 0, 0.005)
    close(test.statistic, scores.sum() ** 2 / (scores @ scores), 1e-6)
    test = results.wild_test("married = 0", seed=1)
    for end in test.conf_int(0.1):
        close(results.wild_test(f"married = {end}", seed=1).pvalue, 0.1, 0, 0.002)
    assert "13 clusters" in str(test)


def test_the_wild_test_of_several_restrictions_or_a_scalar():
    results = clustered(build("bivariate"), "n")
    joint = results.wild_test("y1~x = 0, y2~x = 0", reps=999, seed=1)
    assert joint.df == 2
    assert "Webb" in str(joint)
    with pytest.raises(ValueError, match="one restriction"):
        joint.conf_int()
    low, high = results.wild_test("rho = 0", reps=999, seed=1).conf_int(0.1)
    assert -1 <= low < results.params["rho"] < high <= 1
    with pytest.raises(ValueError, match="clustered one way"):
        build("binary").fit().wild_test("x = 0")


def test_two_few_ways_never_cancel_to_almost_nothing():
    rng, ratios = np.random.default_rng(1), []
    for _ in range(40):
        data = DATA.assign(a=DATA.index % 7, b=DATA.index // 25, z=rng.normal(size=300))
        results = clustered(gl.logit("y1 ~ x + z", data), ["a", "b"])
        single = [results.get_robustcov_results("cluster", groups=way).bse for way in "ab"]
        ratios.append(results.bse / np.minimum(*single))
    assert np.min(ratios) > 0.6
