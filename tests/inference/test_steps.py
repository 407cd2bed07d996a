"""Rounded variables, jumps, dates and imputed values, against `predict` and ready-made columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glmlinks as gl
from tests.support import MODELS, close, simulated

START = pd.Timestamp("2020-01-01")
DATA = simulated(450).assign(
    age=lambda d: 45 + 10 * d["x"],
    date=lambda d: START + pd.to_timedelta((300 * d["z"]).round(), "D"),
    zoned=lambda d: d["date"].dt.tz_localize("UTC"),
    text=lambda d: d["date"].dt.strftime("%Y-%m-%d"),
    wait=lambda d: d["date"] - d["date"].min(),
    dose=lambda d: np.exp(d["x"]) * (d["z"] > -0.5),
    m=lambda d: d["n"].mask(d.index % 7 == 0),
    gm=lambda d: d["g"].mask(d.index % 7 == 0),
)


def halves(values):
    return np.round(2 * values)


def with_bonus(values):
    return np.where(values > 0.5, values + 1, values)


def gated(gate, values):
    return (gate > 0) * values


def fit(right, data=DATA):
    return gl.logit(f"y ~ {right}", data).fit()


def rows(table):
    return [f"{row.term}: {row.contrast}" for row in table.summary_frame().itertuples()]


def assert_same(ours, theirs):
    close([ours.estimate, ours.std_error], [theirs.estimate, theirs.std_error], 1e-6)


def change(results, name, low, high, data=DATA):
    low, high = (results.predict(data.assign(**{name: value})) for value in (low, high))
    return np.mean(np.asarray(high - low), axis=0)


SCORES = {
    "np.floor(age)": np.floor(DATA["age"]),
    "np.round(x, 1)": DATA["x"].round(1),
    "age // 5": DATA["age"] // 5,
    "n // 2": DATA["n"] // 2,
    "halves(x)": halves(DATA["x"]),
    "date.dt.year": DATA["date"].dt.year,
    "zoned.dt.month": DATA["date"].dt.month,
    "pd.to_datetime(text).dt.month": DATA["date"].dt.month,
    "(date - START).dt.days": (DATA["date"] - START).dt.days,
    "wait / pd.Timedelta('7D')": DATA["wait"].dt.days / 7,
}


@pytest.mark.parametrize("score", SCORES)
def test_a_rounded_number_or_a_part_of_a_date_acts_as_a_column(score):
    pattern = "I({0}) * g + np.sin(({0}) / 3)"
    ours, theirs = (
        fit(pattern.format(score)),
        fit(pattern.format("u"), DATA.assign(u=SCORES[score])),
    )
    assert f"{score}: dy/dx" in rows(ours.get_margeff())
    options = [{}, {"method": "eyex"}, {"count": True}, {"by": "wave"}, {"at": "all"}]
    if ".dt." in score or "wait" in score:
        options += [{"at": "mean"}, {"at": "median", "method": "dyex", "count": True}]
    for option in options:
        assert_same(
            ours.get_margeff(variables=score, **option), theirs.get_margeff(variables="u", **option)
        )


def test_a_typical_row_rounds_the_mean_and_a_column_selects_its_rows():
    results = fit("np.floor(age) + z")
    chance = results.predict({"age": DATA["age"].mean(), "z": DATA["z"].mean()}).iloc[0]
    table = results.get_margeff("mean", variables="age")
    close(table.estimate, chance * (1 - chance) * results.params.iloc[1])


@pytest.mark.parametrize(
    ("right", "name", "jumps"),
    [
        ("x * I(x > 0)", "x", {"jump at 0": (-1e-9, 1e-9)}),
        ("x + np.where(x >= 1, z, 0)", "x", {"jump at 1": (1 - 1e-9, 1)}),
        ("x + np.sign(x)", "x", {"jump at 0": (-1e-9, 1e-9)}),
        ("with_bonus(x)", "x", {"jump at 0.5": (0.5, 0.5 + 1e-9)}),
        (
            "x + pd.cut(x, [-9, -1, 0.3, 9])",
            "x",
            {"jump at -1": (-1, -1 + 1e-9), "jump at 0.3": (0.3, 0.3 + 1e-9)},
        ),
        ("dose + I(dose == 0)", "dose", {"jump at 0": (0, 1e-9)}),
        (
            "n + I(n == 4)",
            "n",
            {"jump on reaching 4": (4 - 1e-9, 4), "jump on leaving 4": (4, 4 + 1e-9)},
        ),
        ("I(x * (x > 0))", "x", {}),
        ("np.clip(x, -1, 1)", "x", {}),
    ],
)
def test_each_jump_has_a_row_beside_the_slope(right, name, jumps):
    results = fit(right)
    table = results.get_margeff(variables=name)
    assert rows(table) == [f"{name}: {label}" for label in ("dy/dx", *jumps)]
    expected = [change(results, name, *sides) for sides in jumps.values()]
    close(table.estimate[1:], expected, 1e-6)
    slope = change(results, name, DATA[name] + 1e-7, DATA[name] + 2e-7) / 1e-7
    close(table.estimate[0], slope, 0.05 if "==" in right else 1e-5)


def test_the_jump_in_the_index_is_its_coefficient_wherever_it_is_taken():
    results = fit("z + I(x - 1) * I(x > 1)")
    name = "I(x > 1)[T.True]"
    for options in ({}, {"at": "mean"}, {"method": "dyex"}, {"atexog": {"I(x > 1)": True}}):
        table = results.get_margeff(variables="x", which="linear", **options)
        close([table.estimate[1], table.std_error[1]], [results.params[name], results.bse[name]])


def test_a_jump_without_a_limit_compares_the_nearest_values():
    results = fit("I(dose > 0) + np.where(dose > 0, np.log(dose), 0)")
    least = DATA["dose"][DATA["dose"] > 0].min()
    table = results.get_margeff()
    assert rows(table)[1] == f"dose: jump from 0 to {least:g}"
    close(table.estimate[1], change(results, "dose", 0.0, least))


def test_an_interrupted_trend_has_its_jump():
    results = fit("I((date - START).dt.days) * I(date >= START) + x")
    days = (DATA["date"] - START).dt.days
    ready = fit("days * I(days >= 0) + x", DATA.assign(days=days))
    assert rows(results.get_margeff(variables="date"))[1] == "date: jump at 2020-01-01"
    for at in ("overall", "mean"):
        ours = results.get_margeff(at, variables="date").estimate[1]
        close(ours, ready.get_margeff(at, variables="days").estimate[1])


@pytest.mark.parametrize(
    ("right", "ready"),
    [
        ("np.sign(x)", "I(x > 0)"),
        ("np.where(x > 0, 2, 5)", "I(x > 0)"),
        ("I((x > 0) * z)", "I(x > 0):z"),
        ("I((abs(x) > 1) * 1)", "I(abs(x) > 1)"),
        ("x + z + np.where(x > z, 1, 0)", "x + z + I(x > z)"),
        ("n + I(n % 2 == 0)", "n + even"),
        ("date.dt.year + C(date.dt.quarter)", "year + C(quarter)"),
        ("I(date > START) + C(date.dt.quarter)", "late + C(quarter)"),
    ],
)
def test_switches_have_the_effects_of_categories(right, ready):
    data = DATA.assign(
        even=DATA["n"] % 2 == 0,
        year=DATA["date"].dt.year,
        quarter=DATA["date"].dt.quarter,
        late=DATA["date"] > START,
    )
    results = fit(right)
    if ":" in ready:
        close(results.get_margeff(variables="x").estimate, change(results, "x", -1, 1))
        return
    ours, theirs = results.get_margeff(), fit(ready, data).get_margeff()
    close(np.sort(ours.estimate), np.sort(theirs.estimate), 1e-6)


def test_a_hinge_of_two_variables_has_no_jump():
    assert rows(fit("x + z + I((x > z) * (x - z))").get_margeff()) == ["x: dy/dx", "z: dy/dx"]


def test_ranges_that_overlap_are_not_labelled_as_ranges():
    table = fit("I(n > 4) + n.isin([3, 8])").get_margeff()
    assert rows(table)[0] == "n: (False, True) - (False, False)"


@pytest.mark.parametrize("right", ["I(x % 0.1)", "gated(x, z)"])
def test_jumps_that_cannot_be_listed_are_nan_with_the_reason(right):
    table = fit(right).get_margeff(variables="x")
    assert np.isnan(table.estimate[-1])
    assert "contrast()" in " ".join(table.notes)


def test_a_value_outside_the_bins_is_not_taken_for_the_last_bin():
    results = fit("x + pd.cut(x, [-9, 0, 9])")
    for at in ("overall", "mean"):
        assert np.isnan(results.contrast({"x": -10}, {"x": 0}, at=at).estimate).all()


def test_a_date_can_be_set_in_a_typical_row_and_as_text():
    results = fit("zoned.dt.year + zoned.dt.month + x")
    dates = pd.to_datetime(["2020-03-01", "2021-07-01"], utc=True)
    low, high = results.predict({"zoned": dates, "x": [DATA["x"].mean()] * 2})
    table = results.contrast({"zoned": "2021-07-01"}, {"zoned": "2020-03-01"}, at="mean")
    close(table.estimate, high - low)
    with pytest.raises(ValueError, match="holds times"):
        results.contrast({"zoned": 2021})
    with pytest.raises(ValueError, match="not a variable"):
        fit("np.exp(x)").get_margeff(atexog={"np.exp(x)": 1})


def test_an_imputed_variable_has_its_effects_in_the_rows_that_have_it():
    results, seen = fit("m.fillna(m.mean()) + m.isna() + x"), DATA.dropna(subset="m")
    table, m = results.get_margeff(variables="m"), seen["m"]
    assert rows(table) == ["m: dy/dx", "m: missing - observed"]
    slope = change(results, "m", m - 1e-5, m + 1e-5, seen) / 2e-5
    close(table.estimate, [slope, change(results, "m", m, np.nan, seen)], 1e-6)
    unit = results.get_margeff(variables="m", count=True).estimate[0]
    close(unit, change(results, "m", m - 1, m + 1, seen) / 2)
    each = results.get_margeff("all", variables="m").estimate
    assert (DATA["m"].isna().to_numpy() == np.isnan(each).T).all()
    for at in ("mean", "median"):
        centres = DATA[["m", "x"]].agg(at).to_dict()
        close(results.get_prediction(at=at).estimate, results.predict(centres))


@pytest.mark.parametrize("at", ["overall", "mean", "median", "zero"])
@pytest.mark.parametrize("method", ["dydx", "eyex"])
def test_with_an_indicator_the_fill_value_does_not_matter(at, method):
    ours, theirs = (fit(f"m.fillna({v}) + m.isna() + x").get_margeff(at, method) for v in (0, 9))
    assert np.isfinite(ours.estimate).all()
    assert_same(ours, theirs)


def test_a_missing_category_has_a_row():
    results = fit("gm.fillna('a') + gm.isna()")
    table = results.get_margeff()
    assert rows(table)[-1] == "gm: missing - a"
    close(table.estimate[-1], np.diff(results.predict({"gm": ["a", None]})))


@pytest.mark.parametrize("name", ["heteroskedastic", "linear", "recursive", "random intercept"])
def test_other_models_have_the_jump_too(name):
    kind, formula, options = MODELS[name]
    jump = " + I(x > 0.5)"
    formula = formula + jump if isinstance(formula, str) else [f + jump for f in formula]
    results = kind.from_formula(formula, DATA, **options).fit()
    frame = results.get_margeff().summary_frame().query("contrast == 'jump at 0.5'")
    close(frame["estimate"], change(results, "x", 0.5, 0.5 + 1e-9), 1e-6)


EVERYTHING = "x * I(x > 0) + np.floor(dose) + date.dt.month + m.fillna(0) + m.isna()"


@pytest.mark.parametrize("at", ["overall", "mean"])
def test_dask_gives_the_same_rows(at):
    parts = dd.from_pandas(DATA.sort_values("m", ignore_index=True), npartitions=8)
    ours, theirs = (fit(EVERYTHING, data).get_margeff(at) for data in (parts, DATA))
    assert rows(ours) == rows(theirs)
    assert_same(ours, theirs)


def test_a_posterior_gives_the_same_rows():
    model = gl.logit(f"y ~ {EVERYTHING}", DATA)
    ours, theirs = gl.bayes.sample(model, seed=1).get_margeff(), model.fit().get_margeff()
    assert rows(ours) == rows(theirs)
    assert (np.abs(ours.estimate - theirs.estimate) < 0.5 * theirs.std_error).all()


def test_plots_draw_categories_as_points_and_numbers_as_curves():
    results = fit("C(n) + x * I(x > 0) + np.floor(dose) + date.dt.month")
    panels = {ax.get_xlabel(): ax.lines[0] for ax in results.plot_effects().axes}
    assert {name: line.get_linestyle() for name, line in panels.items()} == {
        "n": "None",
        "x": "-",
        "dose": "-",
        "date.dt.month": "-",
    }
    assert np.diff(panels["x"].get_xdata()).min() < 1e-9  # both sides of the jump
    assert results.get_prediction(by="n").plot().axes[0].lines[0].get_linestyle() == "None"


@pytest.mark.parametrize(
    "right", ["m.fillna(0) + m.isna()", "wait.dt.days + I(wait > '800D')", "np.sign(x)"]
)
def test_plots_have_no_gaps(right):
    for ax in fit(right).plot_effects().axes:
        assert np.isfinite(np.asarray(ax.lines[0].get_ydata())).all()
