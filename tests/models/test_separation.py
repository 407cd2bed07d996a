import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from statsmodels.tools.sm_exceptions import PerfectSeparationError

import glmlinks as gl
from tests.support import (
    BOUNDED,
    LINEAR,
    MODELS,
    MURDER,
    R,
    build,
    close,
    external,
    from_r,
    simulated,
)


def limit_fit(model, **options):
    with pytest.warns(gl.SeparationWarning, match="fit_regularized") as caught:
        results = model.fit(**options)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    return results


def test_murder_rates_give_the_limit(murder):
    results, expected = limit_fit(gl.logit(MURDER, murder)), R["murder_rates_limit"]
    assert results.params["southern[T.yes]"] == np.inf
    assert np.isnan(results.bse["southern[T.yes]"])
    close(results.params, from_r(expected["params"]))
    close(results.bse, from_r(expected["bse"]), 1e-6)
    close(results.llf, expected["llf"])
    assert "southern[T.yes] (+inf)" in str(results.summary())
    found = gl.detect_separation(results)
    assert (found.kind, found.directions.tolist()) == ("quasi-complete", [0, np.inf, 0, 0, 0, 0])
    assert found.rows.equals(murder.index[murder["southern"] == "yes"])


def test_a_separated_base_level_still_predicts_and_tests(murder):
    usual = limit_fit(gl.logit(MURDER, murder))
    flipped = limit_fit(
        gl.logit(MURDER.replace("southern", "C(southern, Treatment('yes'))"), murder)
    )
    assert flipped.params.iloc[:2].tolist() == [np.inf, -np.inf]
    close(flipped.predict(murder), usual.predict(murder))
    assert (usual.predict(murder)[murder["southern"] == "yes"] == 1).all()
    close(flipped.get_margeff().margeff, usual.get_margeff().margeff * [-1, 1, 1, 1, 1])
    close(flipped.t_test([1, 1, 0, 0, 0, 0]).sd, usual.bse["Intercept"])
    close(flipped.t_test("time = 0").tvalue, usual.tvalues["time"])
    assert np.isnan(usual.wald_test_terms().table["pvalue"]).tolist() == [
        False,
        True,
        False,
        False,
        False,
        False,
    ]


def test_an_infinite_coefficient_has_an_lr_test_and_a_one_sided_interval(murder):
    results = limit_fit(gl.logit(MURDER, murder))
    without = gl.logit(MURDER + " - southern", murder).fit()
    close(results.lr_test("southern[T.yes] = 0").statistic, 2 * (results.llf - without.llf), 1e-6)
    low, high = results.conf_int(method="profile").loc["southern[T.yes]"]
    held = gl.logit(
        MURDER + " - southern", murder, offset=low * (murder["southern"] == "yes")
    ).fit()
    assert high == np.inf
    close(2 * (results.llf - held.llf), 3.841459, 1e-5)


def test_published_cases():
    results = limit_fit(gl.logit("HG ~ NV + PI + EH", external("endometrial")))
    close(results.params, [4.3045178, np.inf, -0.0421834, -2.9026056], 2e-6)
    found = gl.detect_separation(gl.logit("y ~ ghqs", external("silvapulle1981")))
    assert (found.kind, found.directions.tolist()) == ("quasi-complete", [-np.inf, np.inf])
    assert not gl.detect_separation(gl.logit("cbind(grahami, opalinus) ~ .", external("lizards")))


def test_complete_separation_is_an_error():
    model = gl.logit("I(x + z > 0) ~ x + z + g", simulated())
    assert gl.detect_separation(model).kind == "complete"
    with pytest.raises(PerfectSeparationError, match=r"completely.*x \(\+inf\).*fit_regularized"):
        model.fit()


def test_a_saturated_fit_to_counts_is_not_separated():
    counts = pd.DataFrame({"g": list("abc"), "s": [1, 5, 9], "f": [9, 5, 1]})
    close(gl.logit("cbind(s, f) ~ g", counts).fit().fittedvalues, [0.1, 0.5, 0.9])


def test_what_the_limit_leaves_open_is_nan():
    data = simulated().assign(y=lambda d: d["y"].mask(d["g"] == "c", 1))
    results = limit_fit(gl.logit("y ~ g * x", data))
    assert np.isnan(results.params["g[T.c]:x"])
    predicted = results.predict({"g": ["c", "c", "a"], "x": [0, 50, 50]})
    assert predicted[0] == 1
    assert np.isnan(predicted).tolist() == [False, True, False]


def test_separation_by_a_combination_in_a_large_sample():
    data = simulated(40_000).assign(x=lambda d: d["x"].round(), z=lambda d: d["z"].round())
    data = data.assign(
        y=np.where(data["x"] == data["z"], data["y"], data["x"] > data["z"]),
        z=data["z"] * 1e7 + 3e7,
    )
    results = limit_fit(gl.probit("y ~ x + z + exposure", data), cov_type="robust")
    tied = gl.probit("y ~ x + exposure", data, subset=data["x"] * 1e7 + 3e7 == data["z"]).fit(
        cov_type="robust"
    )
    assert results.params.iloc[:3].tolist() == [np.inf, np.inf, -np.inf]
    close(
        [results.params["exposure"], results.bse["exposure"]],
        [tied.params["exposure"], tied.bse["exposure"]],
    )


TESTED_APART = {*LINEAR, *BOUNDED, "product", "fractional", "instrumented"}


@pytest.mark.parametrize("name", [n for n in MODELS if n not in TESTED_APART])
def test_every_model_reaches_the_limit_that_a_huge_offset_gives(name):
    kind, formula, options = MODELS[name]
    data = simulated()
    formulas = [formula] if isinstance(formula, str) else list(formula)
    left, right = formulas[0].split(" ~ ")
    first, *others = left.split(" + ")
    certain = (data[first[6]] == data["n"]) if "cbind" in first else data[first] == 1
    data["d"] = certain & (data.index % 7 == 0)
    rest = [f"{other} ~ {right}" for other in others] + formulas[1:]
    results = limit_fit(kind.from_formula([f"{first} ~ d + {right}", *rest], data, **options))
    offset = {first: data["d"] * (25 if results.model.family.links[0].log_concave else 1e4)}
    expected = kind.from_formula(
        [f"{first} ~ {right}", *rest], data, offset=offset, **options
    ).fit()
    assert np.isinf(results.params).sum() == 1
    close(results.params, expected.params, 2e-4, 1e-5)
    close(results.bse, expected.bse, 2e-3)
    close(results.predict(), expected.predict(), 0, 1e-4)
    assert np.isfinite(results.get_margeff(variables="x").margeff_se).all()
    assert "separation" in str(results.summary())


@pytest.mark.parametrize("name", ["log", "fractional", "instrumented"])
def test_a_level_without_successes_has_an_infinite_coefficient(name):
    data = simulated()
    data.loc[data["g"] == "c", ["r", "s", "y2"]] = 0
    with pytest.warns(gl.SeparationWarning):
        results = build(name, data).fit()
    assert results.params.iloc[2] == -np.inf
    if name != "instrumented":  # whose first stage still uses those rows
        expected = build(name, data.query("g != 'c'")).fit()
        close(results.params, expected.params, 1e-6)
        close(results.bse, expected.bse, 1e-5)
    assert np.isfinite(results.get_margeff(variables="x").margeff_se).all()


def test_a_model_without_a_limit_raises():
    data = simulated().assign(z=lambda d: d["both"] * (d.index % 5 == 0))
    with pytest.raises(gl.SeparationError):
        build("product", data).fit()


@settings(max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_agrees_with_a_plain_linear_program(seed):
    rng = np.random.default_rng(seed)
    rows, width = rng.integers(5, 25), rng.integers(1, 5)
    x = np.column_stack(
        [np.ones(rows), rng.integers(-2, 3, (rows, width)) * (rng.random((rows, width)) < 0.6)]
    )
    trials = rng.choice([1, 1, 1, 2], rows)
    won = rng.binomial(trials, gl.links.Logit().inverse(x @ rng.normal(0, 2, width + 1)))
    if np.linalg.matrix_rank(x) <= width:
        return
    signed, owners = (
        np.vstack([x[won > 0], -x[won < trials]]),
        np.r_[np.flatnonzero(won > 0), np.flatnonzero(won < trials)],
    )
    count = len(signed)
    # As many rows as possible get a margin of one.
    bounds = [(None, None)] * (width + 1) + [(0, 1)] * count
    solved = optimize.linprog(
        np.r_[np.zeros(width + 1), -np.ones(count)],
        np.hstack([-signed, np.eye(count)]),
        np.zeros(count),
        bounds=bounds,
    )
    predicted = sorted(owners[solved.x[width + 1 :] > 0.5])

    def can_move(cost):
        return optimize.linprog(cost, -signed, np.zeros(count), bounds=(-1, 1)).fun < -1e-9

    limits = [
        [[0, -np.inf], [np.inf, np.nan]][int(can_move(-e))][int(can_move(e))]
        for e in np.eye(width + 1)
    ]
    found = gl.detect_separation(
        gl.BinomialModel(np.c_[won, trials - won], x * 10.0 ** rng.integers(-8, 9, width + 1))
    )
    assert found.rows.tolist() == predicted
    assert found.kind == (
        "none" if not predicted else "complete" if len(predicted) == rows else "quasi-complete"
    )
    np.testing.assert_array_equal(found.directions, limits)
