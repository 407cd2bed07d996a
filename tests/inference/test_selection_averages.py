"""Averages in a selection model whose second equation is unknown in some unselected rows."""

import dask.dataframe as dd
import numpy as np
import pytest

import glmlinks as gl
from tests.support import close, simulated

FULL = simulated(600)
LOST = (FULL["y1"] == 0) & (FULL["wave"] > 0)
SELECTED = FULL[FULL["y1"] == 1]
CASES = {
    "lack a regressor of seen (exposure)": FULL.assign(exposure=FULL["exposure"].mask(LOST)),
    "lack a regressor of seen (g)": FULL.assign(g=FULL["g"].mask(LOST)),
    "that no selected row has": FULL.assign(g=FULL["g"].mask(LOST, "d")),
}
pytestmark = pytest.mark.filterwarnings("ignore:Left out g|Left out seen")


def fit(data):
    formulas = ["y1 ~ x + z", "seen ~ x * exposure + g"]
    return gl.biprobit(formulas, data, observed="selection").fit()


COMPLETE = fit(FULL)


def numbers(table, query=None):
    frame = table.summary_frame()
    return (frame.query(query) if query else frame)[["estimate", "std_error"]].to_numpy()


@pytest.mark.parametrize("at", ["overall", "mean", "median"])
@pytest.mark.parametrize("reason", CASES)
def test_only_what_rests_on_the_unknown_rows_is_nan(reason, at):
    results = fit(CASES[reason])
    for ask in (
        lambda r, **more: r.get_margeff(at, variables="x", **more),
        lambda r, **more: r.get_prediction(at=at, **more),
        lambda r, **more: r.contrast({"x": 1}, at=at, **more),
    ):
        table = ask(results)
        assert np.isnan(numbers(table, "outcome == 'seen'")).all()
        assert reason in " ".join(table.notes)
        assert "given={'y1': 1}" in " ".join(table.notes)
        close(numbers(table, "outcome == 'y1'"), numbers(ask(COMPLETE), "outcome == 'y1'"), 1e-5)
        ours, theirs = (numbers(ask(r, by="wave"), "wave == 0") for r in (results, COMPLETE))
        close(ours, theirs, 1e-5)


@pytest.mark.parametrize("reason", CASES)
def test_averages_given_selection_are_over_the_selected_rows(reason):
    results, given = fit(CASES[reason]), {"y1": 1}
    up, down = (
        COMPLETE.predict(SELECTED.assign(x=SELECTED["x"] + h), given=given) for h in (1e-5, -1e-5)
    )
    table = results.get_margeff(variables="x", given=given)
    close(table.estimate, (up - down).mean() / 2e-5, 1e-5)
    assert f"Only the {len(SELECTED)} rows" in " ".join(table.notes)
    close(results.get_prediction(average=True, given=given).estimate, up.mean(), 1e-4)
    assert np.isnan(results.get_prediction(average=True, given={"y1": 0}).estimate).all()


@pytest.mark.parametrize("at", ["overall", "mean"])
@pytest.mark.parametrize("reason", CASES)
def test_setting_the_unknown_column_determines_the_average(reason, at):
    results = fit(CASES[reason])
    setting = {"exposure": 0.1} if "exposure" in reason else {"g": "b"}
    ours, theirs = (r.get_margeff(at, atexog=setting, variables="x") for r in (results, COMPLETE))
    close(numbers(ours), numbers(theirs), 1e-5)


def test_a_base_level_that_no_selected_row_has_gives_way():
    results = fit(FULL.assign(g=FULL["g"].mask(LOST, "A0")))
    frame = results.get_margeff(variables="g").summary_frame()
    assert frame["contrast"].tolist() == ["A0 - a", "b - a", "c - a"]
    close(frame["estimate"], [np.nan, *COMPLETE.get_margeff(variables="g").estimate], 1e-5)


def test_a_slope_of_the_index_does_not_use_a_stand_in_for_a_missing_value():
    results = fit(CASES["lack a regressor of seen (exposure)"])
    slopes = results.get_margeff("all", variables="x", which="linear").estimate
    assert (np.isnan(slopes[:, 1]) == LOST).all()


@pytest.mark.parametrize("reason", CASES)
def test_dask_agrees_even_if_a_partition_has_no_value(reason):
    data = CASES[reason].iloc[np.argsort(LOST, kind="stable")].reset_index(drop=True)
    ours, theirs = fit(dd.from_pandas(data, npartitions=6)), fit(data)
    for options in ({}, {"given": {"y1": 1}}, {"at": "mean"}):
        close(numbers(ours.get_margeff(**options)), numbers(theirs.get_margeff(**options)), 1e-5)


def test_a_posterior_and_new_data_follow_the_same_rule():
    data = CASES["lack a regressor of seen (exposure)"]
    results = fit(data)
    posterior = gl.bayes.sample(results.model, seed=1)
    for table in (
        posterior.get_prediction(at="mean"),
        results.get_prediction(data, average=True),
    ):
        assert np.isnan(table.estimate).tolist() == [False, True]


def test_new_data_keep_the_unselected_rows_that_lack_the_second_offset():
    data = simulated().assign(e=lambda data: data["exposure"].where(data["y1"] == 1))
    formulas = ["y1 ~ x + z", "seen ~ x"]
    results = gl.biprobit(formulas, data, observed="selection", offset={"seen": "e"}).fit()
    own, new = (results.get_prediction(rows, average=True) for rows in (None, data))
    close(new.estimate, own.estimate)
    close(results.roc(data, outcome="y1").auc, results.roc(outcome="y1").auc)
