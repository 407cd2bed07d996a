"""No table claims more certainty than the data give."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import glmlinks as gl
from glmlinks.inference.profiles import profile_limit
from tests.support import build, close, miscoded, simulated

pytestmark = pytest.mark.filterwarnings("ignore::glmlinks.SeparationWarning")
CELLS = {"arm": ["a", "b"], "won": [30, 0], "n": [150, 6]}
TWO_ARMS = "cbind(won, n - won) ~ arm"
HALF_CHI_SQUARE = stats.chi2(1).ppf(0.95) / 2


def fall(risk_of_b):
    """The profile's drop when arm b's risk is that function of arm a's."""

    def loss(p):
        return -stats.binom.logpmf(30, 150, p) - stats.binom.logpmf(
            0, 6, np.clip(risk_of_b(p), 0, 1)
        )

    found = optimize.minimize_scalar(loss, bounds=(0.01, 0.5), options={"xatol": 1e-10})
    return found.fun + stats.binom.logpmf(30, 150, 0.2)


@pytest.mark.parametrize("link", ["logit", "cloglog", "t4"])
def test_an_empty_cell_gets_likelihood_ratio_limits(link):
    results = gl.BinomialModel.from_formula(TWO_ARMS, CELLS, link=link).fit()
    gap, ratio = (results.contrast({"arm": "b"}, measure=m) for m in ("difference", "ratio"))
    close(fall(lambda p: p + gap.conf_int()[0, 1]), HALF_CHI_SQUARE, 1e-4)
    close(fall(lambda p: p * ratio.conf_int()[0, 1]), HALF_CHI_SQUARE, 1e-4)
    assert ratio.conf_int()[0, 0] == 0 and np.isnan(gap.std_error).all()
    p_value = stats.chi2(1).sf(2 * fall(lambda p: p))
    close([*gap.pvalues, *ratio.pvalues, *results.get_margeff().pvalues], p_value, 1e-4)
    close(results.pvalues.iloc[1], p_value, 1e-4)
    for table in (results.get_prediction(), results.get_prediction(by="arm")):
        close(table.conf_int()[1], [0, -np.expm1(-HALF_CHI_SQUARE / 6)], 1e-4)
    assert "profile likelihood" in gap.summary_frame().attrs["notes"][-1]


@pytest.mark.parametrize("link", ["t2", "cauchit"])
@pytest.mark.parametrize(
    ("won", "size", "empty"), [(3, 200, 50), (1, 30, 30), (300, 1000, 40), (10, 5000, 1000)]
)
def test_heavy_tails_give_an_empty_cell_the_same_test_and_limits(link, won, size, empty):
    cells = {"arm": ["a", "b"], "won": [won, 0], "n": [size, empty]}
    gap = gl.BinomialModel.from_formula(TWO_ARMS, cells, link=link).fit().contrast({"arm": "b"})
    table = [[won, size - won], [0, empty]]
    close(gap.pvalues, stats.chi2_contingency(table, False, "log-likelihood").pvalue, 1e-4)
    # The difference is least where the empty cell's risk is zero.
    heights = stats.binom.logpmf(won, size, [won / size, -gap.conf_int()[0, 0]])
    close(heights[0] - heights[1], HALF_CHI_SQUARE, 1e-4)


def test_a_fit_that_fails_is_not_taken_for_a_limit():
    def root_drop(value):
        return np.nan if 0.5 < value < 2.5 else value

    assert np.isnan(profile_limit(root_drop, 0.0, 3.0, 1.96, np.inf))


def test_an_infinite_odds_ratio_has_one_limit():
    table = gl.logit(TWO_ARMS, CELLS).fit().odds_ratios()
    low, high = table.conf_int()[0]
    close(fall(lambda p: special.expit(special.logit(p) + np.log(high))), HALF_CHI_SQUARE, 1e-5)
    assert table.estimate[0] == low == 0


def test_without_a_likelihood_to_trust_those_limits_are_nan():
    data = (
        simulated().assign(y=lambda d: d["y"].mask(d["g"] == "c", 1)).drop(index=range(9, 300, 2))
    )
    data = data[(data["g"] != "c") | (data.index < 12)]
    results, file = gl.logit("y ~ x + g", data).fit("HC0"), io.BytesIO()
    effects = results.get_margeff().summary_frame().set_index("contrast")
    assert effects["conf_low"].isna().to_dict() == {"b - a": False, "c - a": True, "dy/dx": False}
    plain = gl.logit("y ~ x + g", data).fit()
    plain.save(file, remove_data=True)
    loaded = gl.load(io.BytesIO(file.getvalue()))
    assert str(loaded.summary()) == str(plain.summary())
    assert np.isnan(loaded.get_prediction(data[data["g"] == "c"], average=True).conf_int()).all()


def test_a_typical_row_leaves_the_separated_rows_out():
    data = simulated().assign(lone=lambda d: d.index == d["y"].idxmax())
    ours = gl.logit("y ~ x + lone", data).fit().get_margeff("mean", variables="x")
    rest = gl.logit("y ~ x", data[~data["lone"]]).fit().get_margeff("mean")
    close([ours.estimate, ours.std_error], [rest.estimate, rest.std_error], 1e-6)


def test_a_pattern_that_never_occurs_is_not_known_to_be_impossible():
    cells = {"a": [1, 1, 0], "b": [1, 0, 0], "n": [20, 15, 25]}
    results = gl.biprobit("a + b ~ 1", cells, freq_weights="n").fit()
    table = results.get_prediction(average=True, which={"a": 0, "b": 1})
    close(table.conf_int()[0], [0, -np.expm1(-HALF_CHI_SQUARE / 60)], 1e-3, 1e-6)
    assert 0.5 < results.conf_int().loc["rho", 0] < results.params["rho"] == 1


def test_firths_tables_agree_with_its_test():
    results = gl.logit(TWO_ARMS, CELLS | {"won": [15, 0], "n": [150, 60]}).fit_regularized()
    ratios, contrast = results.odds_ratios(), results.contrast({"arm": "b"}, measure="odds_ratio")
    ends = results.conf_int(method="profile").to_numpy()[1]
    for table in (ratios, contrast):
        close(table.conf_int()[0], np.exp(ends), 1e-3)
        close(table.pvalues, results.lr_test("arm[T.b] = 0").pvalue, 1e-4)
    assert ends[1] < 0 < results.conf_int(method="wald").iloc[1, 1]
    probit = gl.probit(TWO_ARMS, CELLS)
    close(probit.fit_regularized().conf_int(), probit.fit_regularized("jeffreys").conf_int())


def test_an_interval_covers_a_second_maximum_that_is_about_as_high():
    model = gl.BinomialModel.from_formula("y ~ x", miscoded(120, 4, 70.0), link="cauchit")
    results, other = model.fit(), model.fit([0, 1.5])
    assert 0 < results.llf - other.llf < HALF_CHI_SQUARE
    low, high = results.conf_int().loc["x"]
    assert low < results.params["x"] < 0.01 < other.params["x"] < high
    assert results.get_margeff().conf_int()[0, 1] > other.get_margeff().estimate[0]


def test_a_groups_interval_includes_the_error_of_its_intercept():
    rng, covered = np.random.default_rng(0), []
    group = np.repeat(np.arange(60), [2, 10, 200] * 20)
    for _ in range(10):
        truth = rng.normal(0.3, 1, 60)
        data = {"g": group, "y": truth[group] + rng.logistic(size=len(group)) > 0}
        results = gl.RandomInterceptModel.from_formula("y ~ 1", data, groups="g").fit()
        table = results.get_prediction(by="g", which="conditional")
        low, high = special.logit(table.conf_int().T)
        covered.append((low < truth) & (truth < high))
    close(np.mean(np.reshape(covered, (-1, 3)), axis=0), 0.95, 0, 0.04)
    by_row = results.get_prediction(which="conditional").conf_int()
    close(by_row[np.unique(group, return_index=True)[1]], table.conf_int(), 1e-6)
    # A large group is known about as well as its own rows say, whatever the overall intercept is.
    chance = table.estimate[2::3]
    close(table.std_error[2::3], np.sqrt(chance * (1 - chance) / 200), 0.06)


def test_an_error_that_rests_on_one_cluster_is_nan():
    data = simulated(600).assign(treated=lambda d: d["cluster"] == 3, site=lambda d: d["unit"] % 5)

    def errors(formula, groups, fit="fit"):
        method = getattr(gl.logit(formula, data), fit)
        return method(cov_type="cluster", cov_kwds={"groups": groups})

    for fit in ("fit", "fit_regularized"):
        assert errors("y ~ x + treated", "cluster", fit).bse.isna().tolist() == [False, True, False]
    fixed = errors("y ~ x + C(site)", "site")
    assert fixed.bse.notna().to_dict() == {name: name == "x" for name in fixed.params.index}
    assert fixed.get_margeff().summary_frame()["std_error"].notna().sum() == 1
    assert "rests on one cluster" in str(fixed.summary())
    assert errors("y ~ x + z + n + g", "site").bse.notna().all()


def test_so_is_a_linear_models_for_a_cell_without_variation():
    data = {"t": [0] * 200 + [1] * 5, "y": [1] * 20 + [0] * 185}
    assert gl.LinearProbabilityModel.from_formula("y ~ t", data).fit().pvalues.isna().tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("test", ["wald", "lr", "score"])
def test_no_origin_or_base_level_changes_a_terms_test(test):
    data = simulated()

    def table(formula, data, **options):
        return getattr(gl.logit(formula, data).fit(), f"{test}_test_terms")(**options).table

    moved = data.assign(x=data["x"] + 7, g=data["g"].replace("a", "z"))
    close(table("y ~ g * x + z", moved), table("y ~ g * x + z", data), 1e-6)
    assert "Intercept" in table("y ~ g * x", data, marginality=False).index
    if test != "wald":
        close(table("y ~ g * x", data).loc[["g", "x"]], table("y ~ g + x", data).iloc[1:], 1e-6)


def test_the_powers_of_a_year_can_be_tested():
    early, late = (
        gl.logit(
            "y ~ t + I(t**2) + I(t**3)", simulated().assign(t=lambda d, s=start: d["n"] + s)
        ).fit()
        for start in (0, 2010)
    )
    for test in ("wald_test", "lr_test", "score_test"):
        close(
            *(getattr(fit, test)(r_matrix=np.eye(4)[1:]).statistic for fit in (late, early)), 1e-4
        )


def test_a_scalar_is_tested_at_its_null_and_a_prediction_not_at_all():
    plackett = build("plackett").fit()
    low, high = np.log(plackett.conf_int().loc["theta"])
    close(plackett.tvalues["theta"], (high + low) / (high - low) * 1.959964, 1e-6)
    mixed = build("random intercept").fit()
    close(mixed.pvalues["sigma"], mixed.lr_test().pvalue)
    assert plackett.get_prediction(average=True).summary_frame()["p_value"].isna().all()


def test_a_labelled_hypothesis_goes_by_its_labels():
    results = gl.logit("y ~ x + z", simulated()).fit()
    hypothesis = pd.DataFrame({"z": [1], "x": [0], "Intercept": [0]})
    close(results.t_test(hypothesis).tvalue, results.tvalues["z"])


def test_copies_within_a_cluster_sharpen_neither_the_roc_area_nor_calibration():
    data = simulated().assign(row=np.arange(300))
    plain = gl.logit("y ~ x", data).fit()
    copies = gl.logit("y ~ x", pd.concat([data] * 8)).fit("cluster", cov_kwds={"groups": "row"})
    close(copies.roc().std_error, plain.roc().std_error, 0.01)
    close(copies.roc(pd.concat([data] * 3)).std_error, plain.roc().std_error, 0.01)
    close(copies.hosmer_lemeshow().pvalue, plain.hosmer_lemeshow().pvalue, 0, 0.06)
    assert "not independent" in str(copies.roc(data.drop(columns="row")))
    assert np.isnan(copies.hosmer_lemeshow(data=data.drop(columns="row")).pvalue)


def test_tests_of_fit_keep_their_size_on_clustered_rows_and_sparse_counts():
    rng, clustered, sparse = np.random.default_rng(0), [], []
    for _ in range(150):
        x, shared = rng.normal(size=(2, 80))
        rows = {"x": np.repeat(x, 8), "unit": np.repeat(np.arange(80), 8)}
        rows["y"] = rows["x"] + 0.8 * np.repeat(shared, 8) + 0.6 * rng.normal(size=640) > 0
        fit = gl.probit("y ~ x", rows).fit("cluster", cov_kwds={"groups": "unit"})
        clustered.append(fit.hosmer_lemeshow().pvalue)
        counts = {"x": x, "won": rng.binomial(3, special.expit(x - 1))}
        fit = gl.logit("cbind(won, 3 - won) ~ x", counts).fit()
        sparse.append([fit.pearson_test().pvalue, fit.deviance_test().pvalue])
    assert np.mean(np.less(clustered, 0.1)) < 0.15
    close(np.mean(np.less(sparse, 0.1), axis=0), 0.1, 0, 0.05)


def test_firth_fits_data_without_events():
    rows = gl.logit("y ~ t", {"y": [0] * 30, "t": [0] * 10 + [1] * 20})
    for model in (rows, gl.logit("cbind(0 * n, n) ~ t", {"n": [10, 20], "t": [0, 1]})):
        results = model.fit_regularized("firth")
        close(results.params, np.log([0.5 / 10.5, 10.5 / 20.5]), 1e-6)
        assert "profile likelihood" in str(results.summary())
        with pytest.raises(gl.SeparationError, match="failure in every row"):
            model.fit()


@pytest.mark.parametrize("third", ["y1", "1 - y1", "y1 * y3"])
def test_a_multivariate_probit_refuses_outcomes_that_determine_each_other(third):
    with pytest.raises(ValueError, match=r"No row has y1 = . with y3 = ."):
        gl.MultivariateProbit.from_formula(
            "y1 + y2 + y3 ~ x", simulated().eval(f"y3 = {third}")
        ).fit()
