import numpy as np
import pandas as pd
import pytest

import glmlinks as gl
from glmlinks.comparison import splits
from tests.support import MURDER, build, close, simulated

DATA = simulated()


def test_criteria_side_by_side():
    fits = {
        "small": gl.logit("y ~ x", DATA).fit(),
        "large": gl.probit("y ~ x + g", DATA.iloc[::-1]).fit(),
    }
    table = gl.compare(fits)
    close(table["aic"].to_numpy(), [fit.aic for fit in fits.values()])
    close(
        table["akaike_weight"].iloc[0],
        1 / (1 + np.exp((fits["small"].aic - fits["large"].aic) / 2)),
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (gl.logit("y ~ x + g", DATA.iloc[1:]), "different rows"),
        (gl.logit("y1 ~ x + g", DATA), "different rows or responses"),
        (gl.logit("y ~ x + g", DATA, freq_weights="repeats"), "different rows"),
        (gl.logit("y ~ z + g", DATA), "not nested"),
        (gl.logit("y ~ x + g", DATA, offset="exposure"), "not nested"),
        (gl.probit("y ~ x + g", DATA), "links differ"),
    ],
)
def test_lrtest_refuses_what_it_cannot_test(other, message):
    with pytest.raises(ValueError, match=message):
        gl.lrtest(gl.logit("y ~ x", DATA).fit(), other.fit())


def test_lrtest_across_kinds_of_model():
    plain, scaled = gl.probit("y2 ~ x + g", DATA).fit(), build("heteroskedastic").fit()
    close(tuple(gl.lrtest(plain, scaled)), tuple(scaled.lr_test()))
    plain, mixed = gl.logit("y ~ x + g", DATA).fit(), build("random intercept").fit()
    close(tuple(gl.lrtest(plain, mixed)), tuple(mixed.lr_test()), 1e-5)


def test_pima_reproduces_the_papers_test_errors():
    comparison = gl.compare_links(
        gl.logit("type ~ .", gl.datasets.load("pima")),
        ["probit", "compit", "cauchit", "logit"],
        1000,
        seed=1,
    )
    summary = comparison.split_summary()
    close(summary.loc["mean"], pd.Series([0.252, 0.245, 0.261, 0.253], list(summary)), 0, 0.006)
    assert summary.loc["sd"].between(0.042, 0.048).all()
    close(comparison.structure["theory"].iloc[[0, 2]].to_numpy(), [np.sqrt(np.pi / 8), np.pi / 4])
    assert not comparison.matters
    assert len(comparison.plot().axes) == 4


def test_stacked_splits_equal_separate_fits_whatever_the_threads(monkeypatch):
    model = gl.logit("cbind(s, n - s) ~ x + g", DATA, offset="exposure")
    stacked = gl.compare_links(model, splits=6, seed=3)
    monkeypatch.setattr(splits, "_MOST_CELLS_TO_STACK", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    separate = gl.compare_links(model, splits=6, seed=3)
    for name in ("test_error", "log_loss", "split_aic"):
        close(getattr(stacked, name), getattr(separate, name), 1e-6)
    close((stacked.test_error * round(DATA["n"].sum() / 3)).round(6) % 1, 0)


def test_separated_splits_are_counted_and_kept(murder):
    with pytest.warns(gl.SeparationWarning) as caught:
        comparison = gl.compare_links(gl.logit(MURDER, murder), splits=5, seed=1)
    assert len(caught) == 1
    assert comparison.penalized_splits == 5
    assert comparison.test_error.notna().all(axis=None)


@pytest.mark.filterwarnings("ignore::glmlinks.SeparationWarning")
def test_effects_under_separation_are_those_of_each_fit(murder):
    comparison = gl.compare_links(gl.logit(MURDER, murder), ["logit", "probit"])
    for link, results in comparison.results.items():
        own = results.get_margeff()
        close(comparison.effects[link].to_numpy(), own.estimate)
        close(comparison.effect_errors[link].to_numpy(), own.std_error)
        assert np.isnan(own.std_error).any() and np.isfinite(own.conf_int()).all()


def test_groups_stay_whole():
    population = splits.Population.of(build("random intercept"), 0.3)
    test = population.part(population.draw(np.random.SeedSequence(1)))
    assert np.bincount(test.labels["groups"].codes).tolist() == [3] * 30


def shaped(link, rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 2, rows).round(1)
    return (
        pd.DataFrame({"x": x, "y": rng.random(rows) < link.inverse(0.5 + x)})
        .value_counts()
        .reset_index()
    )


@pytest.mark.parametrize(("family", "shape"), [(gl.links.StudentT, 3), (gl.links.ArandaOrdaz, 0.4)])
def test_profile_link_recovers_a_known_shape(family, shape):
    model = gl.logit("y ~ x", shaped(family(shape), 30_000, 1), freq_weights="count")
    profile = gl.profile_link(model, family)
    low, high = profile.conf_int()
    assert 0.6 * shape < low < shape < high < 1.6 * shape
    close(
        [
            2 * (profile.results.llf - model.clone(link=family(end)).fit().llf)
            for end in (low, high)
        ],
        3.841459,
        1e-4,
    )
    assert (profile.tests["pvalue"] < 0.001).all()
    assert profile.plot().axes[0].lines


def test_errors_allow_for_the_estimated_shape():
    model = gl.logit("y ~ x", shaped(gl.links.ArandaOrdaz(0.6), 5000, 2), freq_weights="count")
    profile = gl.profile_link(model, gl.links.ArandaOrdaz)
    point, steps = np.append(profile.results.params, profile.shape), 1e-4 * np.eye(3)

    def at(p):
        return model.clone(link=gl.links.ArandaOrdaz(p[2]))

    def loglike(p):
        return at(p).loglike(p[:2])

    hessian = [
        [
            (
                loglike(point + a + b)
                - loglike(point + a - b)
                - loglike(point - a + b)
                + loglike(point - a - b)
            )
            / 4e-8
            for b in steps
        ]
        for a in steps
    ]
    covariance = np.linalg.inv(-np.array(hessian))
    close(profile.results.bse, np.sqrt(covariance.diagonal()[:2]), 2e-3)
    gradient = (
        np.array(
            [
                at(point + h).predict((point + h)[:2], {"x": 1})[0]
                - at(point - h).predict((point - h)[:2], {"x": 1})[0]
                for h in steps
            ]
        )
        / 2e-4
    )
    close(
        profile.results.get_prediction({"x": 1}).std_error,
        np.sqrt(gradient @ covariance @ gradient),
        5e-3,
    )
    close(profile.results.aic, -2 * profile.results.llf + 6)


def test_results_bring_their_clusters_and_their_penalty(murder):
    copies = DATA.iloc[:60].assign(person=range(60)).loc[lambda d: d.index.repeat(20)]
    copies = copies.reset_index(drop=True)
    clustered = gl.logit("y ~ x", copies).fit(cov_type="cluster", cov_kwds={"groups": "person"})
    comparison = gl.compare_links(clustered, splits=5, seed=1)
    close(comparison.effect_errors["logit"].to_numpy(), clustered.get_margeff().margeff_se)
    # Whole clusters are held out, so the copies change nothing.
    once = gl.logit("y ~ x", copies[::20]).fit(cov_type="cluster", cov_kwds={"groups": "person"})
    close(comparison.log_loss, gl.compare_links(once, splits=5, seed=1).log_loss, 1e-4)
    assert "not counted" in comparison.verdict
    with pytest.raises(ValueError, match="cannot keep"):
        gl.profile_link(clustered)

    firth = gl.logit(MURDER, murder).fit_regularized("firth")
    comparison = gl.compare_links(firth, ["logit", "probit"], splits=3.0, seed=1)
    close(comparison.results["logit"].params, firth.params)
    assert comparison.penalized_splits == 0


def test_a_saturated_model_has_one_test_error_for_all_links():
    small = DATA.iloc[:45]
    errors = gl.compare_links(gl.logit("y3 ~ g", small), splits=100, seed=1).test_error
    assert (errors.nunique(axis=1) == 1).mean() > 0.97


def test_nesting_needs_the_same_groups_links_and_terms():
    import dask.dataframe as dd

    fit = lambda *given, **options: gl.RandomInterceptModel.from_formula(*given, **options).fit()  # noqa: E731
    with pytest.raises(ValueError, match="groups differ"):
        gl.lrtest(fit("y ~ x", DATA, groups="cluster"), fit("y ~ x + z", DATA, groups="unit"))
    one, other = {"y1": "logit", "y2": "probit"}, {"y1": "probit", "y2": "logit"}
    with pytest.raises(ValueError, match="links differ"):
        gl.lrtest(fit("y1 + y2 ~ x", DATA, link=one), fit("y1 + y2 ~ x + z", DATA, link=other))
    with pytest.raises(ValueError, match="mixed links"):
        gl.compare_links(gl.biprobit("y1 + y2 ~ x", DATA), [one, "probit"])

    pieces = dd.from_pandas(DATA, npartitions=2)
    large = gl.logit("y ~ x + z", pieces).fit()
    with pytest.raises(ValueError, match="a term"):
        gl.lrtest(gl.logit("y ~ exposure", pieces).fit(), large)
    close(gl.lrtest(gl.logit("y ~ x", DATA).fit(), large).statistic, large.lr_test("z = 0")[0])


def test_a_product_compares_with_a_probit_of_the_same_outcome():
    data = simulated(2000)
    product = gl.biprobit(["both ~ z + x", "both ~ x + g"], data, observed="product").fit()
    table = gl.compare([gl.probit("both ~ z + x + g", data).fit(), product])
    assert table["delta_aic"].iloc[0] > 10
