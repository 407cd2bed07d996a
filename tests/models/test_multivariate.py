import numpy as np
import pytest
from scipy import stats

import glmlinks as gl
from tests.support import build, close, simulated

Model = gl.MultivariateProbit


def test_six_cities(ohio):
    results = Model.from_formula("resp ~ age*smoke", ohio, groups="id", outcome="age").fit()
    close(
        results.params,
        [-1.122, -0.078, 0.157, 0.038, 0.581, 0.523, 0.578, 0.682, 0.558, 0.624],
        0,
        0.008,
    )
    assert -794.750 < results.llf < -794.73
    assert 0 < results.simulation_error < 1e-3
    joint = results.predict(ohio.iloc[:20], which="joint")
    assert joint.shape == (5, 16)
    close(joint.sum(axis=1), 1)
    close(
        results.predict(ohio, which={-2: 1}).to_numpy(),
        results.predict()[ohio["age"] == -2].to_numpy(),
    )


def test_two_outcomes_are_the_bivariate_probit():
    ours, expected = (
        Model.from_formula("y1 + y2 ~ x + g", simulated()).fit(),
        build("bivariate").fit(),
    )
    close([*ours.params, *ours.bse, ours.llf], [*expected.params, *expected.bse, expected.llf])


def test_a_patterns_probability_matches_scipy():
    results = Model.from_formula("y + y1 + y2 + y3 ~ x", simulated(), points=4096).fit()
    signs, index = (
        np.array([1, -1, 1, -1]),
        results.predict({"x": 0.5}, which="linear").iloc[0].to_numpy(),
    )
    exact = stats.multivariate_normal(cov=results.correlation * np.outer(signs, signs), seed=0).cdf(
        signs * index
    )
    close(results.predict({"x": 0.5}, which={"y": 1, "y1": 0, "y2": 1, "y3": 0}), exact, 1e-3)


def test_long_data_may_be_unbalanced_and_unsorted():
    data = simulated(6000)
    rows = (
        data.reset_index().melt(["index", "x"], ["y1", "y2", "y3"]).sample(frac=0.8, random_state=0)
    )
    long = Model.from_formula(
        "value ~ 0 + variable + variable:x", rows, groups="index", outcome="variable", points=32
    ).fit()
    wide = build("multivariate", data).fit()
    assert (
        np.abs((long.params - wide.params.to_numpy()[[0, 2, 4, 1, 3, 5, 6, 7, 8]]) / long.bse).max()
        < 2
    )


def test_the_same_seed_gives_the_same_fit():
    formula, data = "y + y1 + y2 + y3 ~ x", simulated()
    first, again, other = (
        Model.from_formula(formula, data, points=64, seed=seed).fit() for seed in (0, 0, 1)
    )
    assert first.llf == again.llf != other.llf
    assert abs(first.llf - other.llf) < 6 * first.simulation_error


def test_too_many_outcomes_and_repeated_rows_are_refused():
    with pytest.raises(ValueError, match="2 to 12"):
        Model(np.random.default_rng(0).integers(2, size=(50, 13)))
    with pytest.raises(ValueError, match="more than one row"):
        Model.from_formula("y ~ x", simulated(), groups="cluster", outcome="wave")
