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
