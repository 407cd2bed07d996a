"""A term sees what pandas would, and keeps the meaning that it had in the fit."""

import io
import pickle
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from scipy.stats import mstats, rankdata  # noqa: F401

import glmlinks as gl
from tests.support import close, simulated

DATA = simulated()[["y", "x", "z", "g", "n"]]
SHUFFLED = DATA.sample(frac=1, random_state=0)
THRESHOLD = 0.0


def column(term, data, **names):
    return gl.logit(f"y ~ 0 + {term}", data, eval_env={**globals(), **names}).exog[:, -1]


def saved(results, **options):
    file = io.BytesIO()
    results.save(file, **options)
    return file.getvalue()


def above(values):
    return np.maximum(values - THRESHOLD, 0)


def times_z(values):
    return values * DATA["z"]


@pytest.mark.parametrize(
    "term",
    [
        "I(x * DATA['z'])",
        "I(x * DATA.z)",
        "I(x * SHUFFLED['z'])",
        "DATA['z'].mul(x)",
        "I(np.log(np.exp(DATA['z'])) * x)",
        "times_z(x)",
    ],
)
def test_a_series_in_a_term_is_matched_by_its_labels(term):
    part = SHUFFLED[20:].assign(x=lambda d: d["x"].mask(d["n"] == 2))
    close(column(term, part), (part["x"] * part["z"]).dropna())


def test_what_is_computed_from_a_whole_frame_includes_the_rows_left_out():
    data = DATA.assign(y=DATA["y"].mask(DATA["n"] == 2))
    close(column("frame['x'].rank()", data, frame=data), DATA["x"].rank()[DATA["n"] > 2])


def test_a_series_for_some_rows_fills_those():
    data = SHUFFLED.assign(x=SHUFFLED["x"].mask(SHUFFLED["n"] == 2))
    imputed = DATA["z"][DATA["n"] == 2]
    close(column("x.fillna(imputed)", data, imputed=imputed), data["x"].fillna(imputed))


def test_a_table_is_looked_up_whatever_its_length():
    table, data = pd.Series(np.sqrt(np.arange(len(DATA)))), SHUFFLED
    for term in ("n.map(table)", "table[n]", "table.loc[n]"):
        close(column(term, data, table=table), np.sqrt(data["n"]))


def test_a_term_sees_the_index_and_its_result_returns_to_its_rows():
    dated = DATA.set_axis(pd.date_range("2020", periods=len(DATA)))
    close(column("I(x * x.index.month)", dated), dated["x"] * dated.index.month)
    close(column("center(x * x.index.month)", dated).mean(), 0, atol=1e-12)
    close(column("x.sort_values()", dated), dated["x"])
    close(column("I(pd.Series(rankdata(x)))", dated), dated["x"].rank())
    close(column("I(pd.Series(np.exp(x.to_numpy())))", SHUFFLED), np.exp(SHUFFLED["x"]))
    with pytest.raises(ValueError, match="which value belongs to which row"):
        column("times_z(x)", SHUFFLED)


def test_a_column_named_through_its_frame_moves_with_the_column():
    ours = gl.logit("y ~ x + I(DATA['x']**2)", DATA).fit().get_margeff()
    close(ours.margeff, gl.logit("y ~ x + I(x**2)", DATA).fit().get_margeff().margeff)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float16"])
def test_decisions_see_a_narrow_float_as_it_is(dtype):
    data = DATA.assign(dose=(DATA["n"] / 10).astype(dtype))
    for term, expected in (
        ("I(dose > 0.3)", data["n"] > 3),
        ("I(dose == 0.7)", data["n"] == 7),
        ("dose.between(0.3, 0.6)", data["n"].between(3, 6)),
        ("np.where(dose <= 0.3, x, 0)", data["x"] * (data["n"] <= 3)),
    ):
        close(column(term, data), expected)
        results = gl.logit(f"y ~ {term}", data).fit()
        close(results.predict(data), results.fittedvalues)
        close(pickle.loads(saved(results)).fittedvalues, results.fittedvalues)


def test_arithmetic_and_slopes_of_float32_are_in_double_precision():
    wide = DATA.assign(year=2000.0 + DATA["n"], x=DATA["x"].astype("float32").astype(float))
    narrow = wide.astype({"year": "float32", "x": "float32"})
    close(column("I(year**3 * (year > 2003))", narrow), wide["year"] ** 3 * (wide["n"] > 3), 1e-14)
    ours, expected = (gl.logit("y ~ x + above(x)", d).fit() for d in (narrow, wide))
    close(ours.get_margeff().margeff, expected.get_margeff().margeff, 1e-6)
    doses = gl.logit("y ~ C(dose)", DATA.assign(dose=(DATA["n"] / 10).astype("float32"))).fit()
    close(doses.predict({"dose": 0.3}).to_numpy(), DATA["y"][DATA["n"] == 3].mean())


@pytest.mark.parametrize("start", [10**18, 2**63, 10**20])
def test_long_integers_are_exact_in_a_term(start):
    data, n = DATA.assign(id=[start + int(n) for n in DATA["n"]]), DATA["n"]
    close(column("I(id % 2)", data), n % 2)
    close(column("I(id == id.max())", data), n == n.max())
    close(column(f"I((id - {start + 5})**3)", data), (n - 5) ** 3)
    close(column("I(id**2)", data), float(start) ** 2)
    close(column("id", data), float(start))


def test_an_integer_becomes_text_without_a_decimal_point():
    close(column("I(n.astype(str) == '3')", DATA), DATA["n"] == 3)


def test_a_function_that_works_in_place_changes_no_data():
    def shifted(values):
        values += 1
        return values

    data = DATA.copy()
    close(
        gl.logit("y ~ x + x:shifted(x)", data).exog[:, 1:].T,
        [DATA["x"], DATA["x"] ** 2 + DATA["x"]],
    )
    pd.testing.assert_frame_equal(data, DATA)


def test_containers_in_a_formula_are_copied():
    chosen, scores, settings = [2, 3], {"a": 0, "b": 1, "c": 5}, {"cut": np.array([0.5])}
    results = gl.logit("y ~ n.isin(chosen) + g.map(scores) + I(x > settings['cut'][0])", DATA).fit()
    chosen.append(7)
    scores["c"], settings["cut"][0] = -1, -1
    close(results.predict(DATA), results.fittedvalues)


def test_a_function_whose_variable_changed_is_refused_until_it_is_restored(monkeypatch):
    results = gl.logit("y ~ above(x)", DATA).fit()
    expected, files = results.predict(DATA), [saved(results), saved(results, remove_data=True)]
    monkeypatch.setattr(sys.modules[__name__], "THRESHOLD", 0.001)
    for call in (
        lambda: results.predict(DATA[:1]),
        lambda: results.contrast({"x": 1}),
        lambda: results.save(io.BytesIO()),
        lambda: pickle.loads(files[0]),
        lambda: pickle.loads(files[1]).predict(DATA),
        results.get_margeff,
    ):
        with pytest.raises(ValueError, match=r"above\(x\) no longer gives"):
            call()
    monkeypatch.undo()
    close(pickle.loads(files[1]).predict(DATA), expected)


@pytest.mark.parametrize(
    "term",
    [
        "mstats.winsorize(x, limits=[0, 0.004])",
        "x.clip(upper=np.sort(x)[-2:][0])",
        "I(x - x[0])",
        "I(x / (x @ x))",
        "z.fillna(z.groupby(g).transform('mean'))",
        "I(x.round(3).duplicated())",
    ],
)
def test_terms_that_look_at_a_few_other_rows_are_noticed(term):
    data = DATA.assign(z=DATA["z"].mask(DATA.index == 17))
    results = gl.logit(f"y ~ {term}", data).fit()
    with pytest.raises(ValueError, match="depends on other rows"):
        results.predict(data[:1])


def test_so_is_one_that_does_it_only_in_new_data():
    results = gl.logit("y ~ z.fillna(z.groupby(g).transform('mean'))", DATA).fit()
    with pytest.raises(ValueError, match="depends on other rows"):
        results.predict(DATA.assign(z=DATA["z"].mask(DATA.index == 17)))


def test_so_is_a_response():
    formula = "I(x.rank(pct=True) > 0.5) ~ z"
    with pytest.raises(ValueError, match="depends on other rows"):
        gl.logit(formula, DATA).fit().roc(DATA[DATA["x"] > 0])
    with pytest.raises(ValueError, match=r"depends on other rows.*Dask"):
        gl.logit(formula, dd.from_pandas(DATA, npartitions=3))


def test_a_rank_is_among_the_rows_that_have_a_value():
    data = simulated().assign(w=lambda d: d["z"].where(d["y1"] == 1))
    model = gl.biprobit(["y1 ~ x", "seen ~ w.rank()"], data, observed="selection")
    close(model.exog[1][data["y1"] == 1, 1], data["w"].rank().dropna())


def test_a_random_term_is_saved_with_the_values_that_it_had():
    results = gl.logit("y ~ I(x + np.random.default_rng().random(len(x)))", DATA).fit()
    close(pickle.loads(saved(results)).fittedvalues, results.fittedvalues)


def lookup(values, frame):
    return values - frame["x"].mean()


def test_removing_the_data_leaves_no_rows_in_the_formula():
    data = DATA.assign(note="secret")
    results = gl.logit("y ~ above(x - data['x'].mean()) + I(z / data.z.std())", data).fit()
    content = saved(results, remove_data=True)
    assert b"secret" not in content
    assert not any(value.tobytes() in content for value in data["x"].to_numpy())
    close(pickle.loads(content).predict(data), results.fittedvalues)
    with pytest.raises(ValueError, match="needs a DataFrame"):
        saved(gl.logit("y ~ lookup(x, data)", data).fit(), remove_data=True)


class Unit:
    """To the unit interval, by patsy's protocol."""

    def memorize_chunk(self, values, power=1):
        self.low, self.high = values.min(), values.max()

    def memorize_finish(self):
        self.span = self.high - self.low

    def transform(self, values, power=1):
        return ((values - self.low) / self.span) ** power


unit = patsy.stateful_transform(Unit)
z_score = patsy.standardize


@pytest.mark.parametrize(
    "right",
    [
        "te(cr(x, df=3), cc(z, df=3), constraints='center')",
        "0 + te(cr(x, df=3), cr(z, df=3))",
        "0 + cr(x, df=5, lower_bound=-2, upper_bound=4)",
        "0 + cc(n, knots=[6, 4], df=3)",
        "cr(x, df=3, constraints=[[1, 2, 3, 4]])",
        "unit(x, power=2) + unit(z)",
        "z_score(x)",
    ],
)
def test_stateful_transforms_predict_as_patsys_do(right):
    design, new = patsy.dmatrix(right, DATA), DATA[:7].assign(x=lambda d: d["x"] / 2)
    results = gl.logit(f"y ~ {right}", DATA).fit()
    close(results.model.exog, np.asarray(design), atol=1e-10)
    (matrix,) = patsy.build_design_matrices([design.design_info], new)
    expected = 1 / (1 + np.exp(-np.asarray(matrix) @ results.params.to_numpy()))
    for fit in (results, pickle.loads(saved(results, remove_data=True))):
        close(fit.predict(new), expected)
    assert np.isfinite(results.get_margeff().margeff).all()


def test_a_centred_spline_and_computed_knots_count_each_individual():
    formula = "y ~ cr(x, df=3, constraints='center') + bs(z, knots=z.quantile([0.3, 0.6]))"
    expected = gl.logit(formula, DATA.loc[DATA.index.repeat(DATA["n"])]).fit()
    close(gl.logit(formula, DATA, freq_weights="n").fit().params, expected.params)
