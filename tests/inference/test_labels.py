"""Tables say what their numbers are."""

import numpy as np
import pytest

import glmlinks as gl
from tests.support import build, close, simulated

DATA = simulated()


def test_ey_of_a_category_is_labelled_as_a_mean_of_log_ratios():
    results = gl.logit("y ~ x + g", DATA).fit()
    table = results.get_margeff(method="eydx", variables="g")
    a, b = (results.predict(DATA.assign(g=level)) for level in "ab")
    close(table.estimate[0], np.log(b / a).mean())
    assert table.summary_frame()["contrast"][0] == "mean ln(b / a)"
    assert "contrast(measure='ratio')" in " ".join(table.notes)
    typical = results.get_margeff("mean", "eydx", variables="g")
    assert typical.summary_frame()["contrast"][0] == "ln(b / a)"


@pytest.mark.parametrize("offset", ["exposure", DATA["exposure"].to_numpy()])
def test_tables_say_that_an_offset_is_held_fixed(offset):
    results = gl.logit("y ~ x", DATA, offset=offset).fit()
    for table, where in [
        (results.get_margeff(), "each row's value"),
        (results.contrast({"x": 1}), "each row's value"),
        (results.get_prediction(atexog={"x": 1}, average=True), "each row's value"),
        (results.get_prediction(at="median"), "its mean"),
    ]:
        assert f"is held fixed at {where}." in " ".join(table.notes)


def test_an_offset_that_is_a_variable_is_said_to_change():
    results = gl.logit("y ~ x + I(z > 0)", DATA, offset="z").fit()
    table = results.get_margeff(variables="z")
    assert "z, changes with that variable" in " ".join(table.notes)
    up, down = (results.predict(DATA.assign(z=DATA["z"] + h)).mean() for h in (1e-6, -1e-6))
    close(table.estimate[0], (up - down) / 2e-6, 1e-6)
    assert "offset" not in " ".join(gl.logit("y ~ x", DATA).fit().get_margeff().notes)


def test_a_contrast_is_titled_by_what_it_does_with_random_intercepts():
    results = build("random intercept").fit()
    assert "(population average" in results.contrast({"g": "b"}, at="mean").title
    assert "(conditional on" in results.contrast({"g": "b"}, which="conditional").title
    assert "(conditional)" in build("binary").fit().contrast({"g": "b"}, at="mean").title


def test_each_outcome_of_long_data_has_effects():
    results = build("long").fit()
    up, down = (
        results.predict(DATA.assign(x=DATA["x"] + h), which={1: 1, 2: 1}) for h in (1e-5, -1e-5)
    )
    close(results.get_margeff(which={1: 1, 2: 1}).estimate, (up - down).mean() / 2e-5, 1e-5)
