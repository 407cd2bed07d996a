import numpy as np
import pandas as pd
import pytest

import glmlinks as gl
from tests.support import close, simulated

DATA = simulated()
CLEAN = gl.logit("y ~ x", DATA).fit()
Y = DATA["y"].to_numpy() == 1
MESSY = np.where(
    Y, np.resize(["Yes", "yes", " YES ", "Y"], len(Y)), np.resize(["No", "n "], len(Y))
)


@pytest.mark.parametrize(
    "column",
    [
        Y,
        pd.array(Y, dtype="boolean"),
        Y.astype(object),
        np.where(Y, "yes", "no"),
        np.where(Y, "TRUE", "FALSE"),
        np.where(Y, "1", "0"),
        np.where(Y, "Success", "Failure"),
        MESSY,
        pd.Categorical(np.where(Y, "yes", "no"), ["yes", "no"]),
        pd.Categorical(np.where(Y, "yes", "no"), ["yes", "no", "unused"], ordered=True),
        pd.Categorical(np.where(Y, "high", "low"), ["low", "high"], ordered=True),
    ],
)
def test_every_spelling_of_success_gives_the_same_fit(column):
    close(gl.logit("y ~ x", DATA.assign(y=column)).fit().params, CLEAN.params)


def test_a_comparison_models_true():
    results = gl.logit("I(y > 0) ~ x", DATA).fit()
    close(results.params, CLEAN.params)
    assert "I(y > 0) = True" in str(results.summary())


def test_other_labels_need_success():
    data = DATA.assign(y=np.where(Y, "case", "control"))
    with pytest.raises(ValueError, match=r"'case', 'control'.*success="):
        gl.logit("y ~ x", data)
    results = gl.logit("y ~ x", data, success="Case").fit()
    close(results.params, CLEAN.params)
    assert "y = case" in str(results.summary())
    close(gl.logit("y ~ x", DATA, success=0).fit().params, -CLEAN.params)


@pytest.mark.parametrize(
    ("formula", "changes", "options", "message"),
    [
        ("y ~ x", {"y": Y + 1}, {}, "1, 2.*success="),
        ("g ~ x", {}, {}, "'a', 'b', 'c'"),
        ("y ~ x", {"y": 1}, {}, "1 in every row"),
        ("y ~ x", {}, {"success": "yep"}, "'yep' is not a value"),
        ("s ~ x", {"n": 2}, {"trials": "n"}, "more successes than trials"),
        ("cbind(s, 2 - s) ~ x", {}, {}, "exceed the trials"),
        ("I(s / n) ~ x", {}, {}, "trials="),
        ("y ~ x", {}, {"trials": "n"}, "count or a proportion"),
        ("p ~ x", {"p": 0.123}, {"trials": "n"}, "not a whole number"),
        ("s + n ~ x", {}, {}, "cbind"),
        ("y ~ x + y", {}, {}, "own right-hand side"),
    ],
)
def test_an_unclear_response_is_refused_with_its_values(formula, changes, options, message):
    with pytest.raises(ValueError, match=message):
        gl.logit(formula, DATA.assign(**changes), **options)


def test_counts_proportions_and_rounded_proportions_agree():
    expected = gl.logit("cbind(s, n - s) ~ x", DATA).fit()
    data = DATA.assign(p=DATA["s"] / DATA["n"], rounded=(DATA["s"] / DATA["n"]).round(2))
    for response in ("s", "p", "rounded"):
        results = gl.logit(f"{response} ~ x", data, trials="n").fit()
        close([*results.params, results.llf], [*expected.params, expected.llf])
    arrays = gl.BinomialModel(np.c_[data["s"], data["n"] - data["s"]], expected.model.exog)
    close(arrays.fit().params, expected.params)


def labelled(*labels):
    """As pd.read_stata gives value labels: ordered by their codes."""
    return DATA.assign(y=pd.Categorical.from_codes(Y * 1, labels, ordered=True))


@pytest.mark.parametrize(
    "labels",
    [
        ("1. Yes", "2. No"),
        ("[1] Male", "[2] Female"),
        ("Voted", "Didn't vote"),
        ("Employed", "Unemployed"),
        ("Agree", "Disagree"),
        ("Smoker", "Non-smoker"),
        ("Yes, always", "Rarely"),
        ("Case", "Control"),
    ],
)
def test_an_order_that_comes_from_codes_does_not_choose_the_success(labels):
    with pytest.raises(ValueError, match="success="):
        gl.logit("y ~ x", labelled(*labels))
    close(gl.logit("y ~ x", labelled(*labels), success=labels[0]).fit().params, -CLEAN.params)


@pytest.mark.parametrize(
    "labels", [("0. No", "1. Yes"), ("Not employed", "Employed"), ("mild", "severe"), (1, 2)]
)
def test_a_rising_order_models_its_last_level(labels):
    close(gl.logit("y ~ x", labelled(*labels)).fit().params, CLEAN.params)


def test_proportions_too_coarse_for_their_trials_are_refused():
    data = {"p": [0.12, 0.31, 0.33], "n": [98_765, 45_678, 1234], "x": [0, 1, 2]}
    with pytest.raises(ValueError, match=r"too few decimals.*0.12 of 98765"):
        gl.logit("p ~ x", data, trials="n")
