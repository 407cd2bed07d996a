import io

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from statsmodels.tools.sm_exceptions import CollinearityWarning

import glmlinks as gl
from tests.support import close, simulated

DATA = simulated()[["y", "x", "z", "g", "n"]].assign(w=lambda d: np.exp(d["z"]))
CLEAN = gl.logit("y ~ x + g", DATA).fit()


@pytest.mark.parametrize(
    "right",
    [
        "x * g + np.log(w)",
        "0 + g:x + C(n)",
        "C(g, Treatment('b')) * z + I(x > 0)",
        "C(g, Sum) + C(n, Poly) + center(x):standardize(z)",
        "bs(x, df=5) + g:bs(z, knots=[0], degree=1)",
        "cr(x, df=4, constraints='center') + cc(z, df=3, constraints='center')",
        "(x + z + g) ** 2 - x:z",
    ],
)
def test_the_design_is_patsys(right):
    expected, model = patsy.dmatrix(right, DATA), gl.logit(f"y ~ {right}", DATA)
    assert model.exog_names == expected.design_info.column_names
    close(model.exog, np.asarray(expected), atol=1e-12)
    results = model.fit_regularized("cauchy")
    close(results.predict(DATA.iloc[:3]), results.fittedvalues.iloc[:3])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("y ~ . + I(x**2)", "y ~ x + z + g + n + w + I(x**2)"),
        ("y ~ . - n - w", "y ~ x + z + g"),
        ("y ~ x + I(x^2 + 1)", "y ~ x + I(x**2 + 1)"),
        ("y ~ poly(x, 2, raw=TRUE)", "y ~ x + I(x**2)"),
        ("y ~ poly(x, 3)", "y ~ x + I(x**2) + I(x**3)"),
        ("y ~ log(w) + as.factor(n)", "y ~ z + C(n)"),
        ("y ~ (x + z)^2", "y ~ x * z"),
        ("y ~ x +\n z", "y ~ x + z"),
    ],
)
def test_r_spellings(typed, meant):
    assert gl.logit(typed, DATA).fit().llf == pytest.approx(gl.logit(meant, DATA).fit().llf)


def test_orthogonal_polynomials_are_orthonormal():
    columns = gl.logit("y ~ poly(x, 3)", DATA).exog[:, 1:]
    close(columns.T @ columns, np.eye(3), atol=1e-12)


@pytest.mark.parametrize(
    "name", ["my column", "Größe", "年齢", "a.b", "class", "\u00b5g", "C", "log", "a~b+c"]
)
def test_any_column_name_works(name):
    data = DATA[["y", "x", "g"]].rename(columns={"x": name})
    for formula in (f"y ~ `{name}` + g", "y ~ ."):
        results = gl.logit(formula, data).fit()
        close(results.params.to_numpy(), CLEAN.params.to_numpy())
        assert results.get_margeff().summary_frame()["term"].tolist() == ["g", "g", name]


def test_the_callers_functions_and_vectors_are_found():
    def double(values):
        return 2 * values

    shift, outside = 1, DATA["z"].to_numpy()  # noqa: F841
    for model in (
        gl.logit("y ~ double(x + shift) + outside", DATA),
        gl.BinomialModel.from_formula("y ~ double(x) + outside", DATA),
    ):
        assert model.fit().llf == pytest.approx(gl.logit("y ~ x + z", DATA).fit().llf)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x + log(w)^2", r"I\(log\(w\)\*\*2\)"),
        ("y ~ xx", "'xx'.*Did you mean 'x'"),
        ("y ~ . - nn", "'nn'"),
        ("y ~ lgo(w)", "lgo"),
        ("y ~ log(x)", r"log\(x\) is inf or undefined"),
        ("y ~ x * (1 | g)", "for random ones"),
        ("y ~ x + offset(z)", "offset="),
        ("y ~ my column", "backticks"),
        ("y x", "'~'"),
        ("y ~ 0", "no coefficient"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        gl.logit(formula, DATA)


@pytest.mark.parametrize("term", ["center(x)", "bs(x, df=4)", "I(x > 0)", "I(x - x.mean())"])
def test_a_missing_value_costs_one_row(term):
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 5))
    results = gl.logit(f"y ~ {term}", data).fit()
    close(results.params, gl.logit(f"y ~ {term}", data.dropna()).fit().params)
    assert results.nobs == len(DATA) - 1


def test_an_expression_may_handle_its_missing_values():
    data = DATA.assign(x=DATA["x"].mask(DATA.index % 5 == 0))
    results = gl.logit("y ~ I(x.fillna(0)) + I(x.isna())", data).fit()
    assert results.nobs == len(DATA)
    close(results.predict(data), results.fittedvalues)


def test_a_mean_in_a_formula_is_that_of_the_fit():
    results = gl.logit("y ~ I((x - x.mean()) / np.std(x))", DATA).fit()
    close(results.predict(DATA.iloc[:2]), results.fittedvalues.iloc[:2])
    close(results.get_margeff().margeff, gl.logit("y ~ x", DATA).fit().get_margeff().margeff)


def test_a_term_that_depends_on_other_rows_is_never_evaluated_on_new_ones():
    results = gl.logit("y ~ I(x.rank())", DATA).fit()
    with pytest.raises(ValueError, match="depends on other rows"):
        results.predict(DATA.iloc[:5])


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", "polars", "object"])
def test_any_dtype_with_missing_values(backend):
    data = DATA.assign(flag=DATA["z"] > 0).astype({"flag": object})
    for row, name in enumerate(["y", "x", "g", "n", "flag"]):
        data[name] = data[name].mask(data.index == row)
    if backend == "polars":
        other = pl.read_csv(io.StringIO(data.to_csv(index=False)))
    else:
        other = (
            data.astype(object)
            if backend == "object"
            else data.convert_dtypes(dtype_backend=backend)
        )
    formula = "y ~ x + g + I(n**2) + flag"
    close(gl.logit(formula, other).fit().params, gl.logit(formula, data.iloc[5:]).fit().params)


def test_small_integers_do_not_overflow():
    data = DATA.assign(big=DATA["n"] * 100_000, small=DATA["n"].astype(np.int8))
    expected = gl.logit("y ~ I(n**4.0)", data).fit().llf
    assert [
        gl.logit(f"y ~ I({name}**4)", data).fit().llf for name in ("big", "small")
    ] == pytest.approx([expected] * 2)


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (["1,5", "2,25"], "1,5"),
        (["12 %", "3 %"], "12 %"),
        (["1", "2.5", "n/a"], "n/a"),
        (["$1,200", "$80"], r"\$"),
    ],
)
def test_numbers_read_as_text_are_refused_unless_declared(values, shown):
    data = DATA.assign(dose=np.resize(values, len(DATA)))
    with pytest.raises(ValueError, match=f"'dose'.*{shown}"):
        gl.logit("y ~ dose", data)
    assert len(gl.logit("y ~ C(dose)", data).exog_names) == len(values)


def test_levels_that_differ_in_case_or_spaces_are_named():
    data = DATA.assign(g=DATA["g"].mask(DATA.index == 0, "B "))
    for term in ("g", "C(g)"):
        with pytest.raises(ValueError, match="'B ', 'b'"):
            gl.logit(f"y ~ {term}", data)
    assert len(gl.logit("y ~ C(g, levels=['a', 'b', 'c', 'B '])", data).exog_names) == 4


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",", ", "),
        lambda text: text.replace("\n", "\r\n") + ",,\r\n",
        lambda text: "\ufeff" + text + "1,0.5,  \n",
        lambda text: text.replace("\n1,", "\nYES,").replace("\n0,", "\nNo,"),
    ],
)
def test_ordinary_csv_exports(edit):
    text = edit(DATA[["y", "x", "g"]].to_csv(index=False))
    close(gl.logit("y ~ x + g", pd.read_csv(io.BytesIO(text.encode()))).fit().params, CLEAN.params)


def test_unused_levels_vanish_and_the_order_of_levels_is_kept():
    data = DATA.assign(g=pd.Categorical(DATA["g"], ["none", "c", "a", "b"]))
    assert gl.logit("y ~ g", data).exog_names == ["Intercept", "g[T.a]", "g[T.b]"]


def test_the_later_aliased_column_is_left_out_and_named():
    with pytest.warns(CollinearityWarning, match=r"I\(2 \* x\)"):
        results = gl.logit("y ~ x + I(2*x) + g", DATA).fit()
    close(results.params, CLEAN.params)
    close(results.get_margeff().margeff, CLEAN.get_margeff().margeff)
    assert "I(2 * x)" in str(results.summary())


def test_an_empty_cell_is_not_predicted():
    data = DATA.assign(h=(DATA["z"] > 0) & (DATA["g"] != "c"))
    with pytest.warns(CollinearityWarning):
        results = gl.logit("y ~ g * h + x", data).fit()
    assert np.isnan(results.predict({"g": ["c", "c"], "h": [False, True], "x": 0})).tolist() == [
        False,
        True,
    ]
    assert np.isnan(results.get_margeff().margeff).tolist() == [False, True, True, False]


def test_extreme_scales_give_the_standardised_fit():
    data = DATA.assign(tiny=DATA["x"] * 1e-8, huge=DATA["z"] * 1e8, year=2000 + 3 * DATA["n"])
    wild = gl.probit("y ~ tiny + huge + year + I(year**2) + I(year**3)", data).fit(cov_type="HC3")
    tame = gl.probit("y ~ x + z + poly(n, 3)", data).fit(cov_type="HC3")
    close(wild.llf, tame.llf, 1e-9)
    close(wild.tvalues.iloc[[1, 2, 5]].to_numpy(), tame.tvalues.iloc[[1, 2, 5]].to_numpy(), 1e-6)
    close(wild.get_prediction().std_error, tame.get_prediction().std_error, 1e-6)
    close(wild.get_margeff().tvalues, tame.get_margeff().tvalues, 1e-4)


def test_an_identifier_as_a_factor_is_refused_before_it_allocates():
    data = simulated(200_000).assign(id=lambda d: "p" + (d.index // 2).astype(str))
    with pytest.raises(ValueError, match="id takes 100,000"):
        gl.logit("y ~ x + id", data)
    with pytest.raises(ValueError, match="every row"):
        gl.logit("y ~ x + id", data.iloc[:200:2])


def test_a_dot_stands_for_hundreds_of_columns():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 600))).add_prefix("v")
    assert len(gl.logit("y ~ .", wide.assign(y=np.arange(1500) % 2)).exog_names) == 601


@pytest.mark.parametrize(
    "term",
    ["I(g.astype('category').cat.codes)", "pd.cut(n, 2, labels=False)", "I(n / n.nunique())"],
)
def test_terms_that_depend_on_which_values_occur_are_not_evaluated_on_new_rows(term):
    with pytest.raises(ValueError, match="depends on other rows"):
        gl.logit(f"y ~ {term}", DATA).fit().predict(DATA.iloc[:5])


def test_a_lag_and_an_absent_reference_level_are_refused():
    with pytest.raises(ValueError, match="order of the rows"):
        gl.logit("y ~ x.shift(1, fill_value=0)", DATA)
    with pytest.raises(ValueError, match="reference level"):
        gl.logit("y ~ C(n, Treatment(2))", DATA, subset=DATA["n"] > 2)


def test_an_order_of_levels_holds_in_new_data():
    data = DATA.assign(g=pd.Categorical(DATA["g"], ["c", "a", "b"], ordered=True))
    results = gl.logit("y ~ I(g >= 'a')", data).fit()
    close(results.predict(DATA), results.fittedvalues)


def test_truth_values_add_up_and_dummies_combine():
    data = DATA.assign(a=(DATA["x"] > 0) * 1, b=(DATA["z"] > 0) * 1)
    close(gl.logit("y ~ I((x > 0) + (z > 0))", data).exog[:, 1], data["a"] + data["b"])
    close(gl.logit("y ~ I(a & b)", data).exog[:, 1], data["a"] * data["b"])


def test_a_median_counts_each_individual():
    repeated, formula = DATA.loc[DATA.index.repeat(DATA["n"])], "y ~ I(x > x.median())"
    close(
        gl.logit(formula, DATA, freq_weights="n").fit().params,
        gl.logit(formula, repeated).fit().params,
    )


def test_a_hypothesis_may_be_spelled_as_the_formula_was():
    results = gl.logit("y ~ I(x^2) + `my z`", DATA.rename(columns={"z": "my z"})).fit()
    close(results.t_test("I(x^2) = 0, `my z` = 0").tvalue, results.tvalues.to_numpy()[1:])


def test_a_saved_index_and_numbers_with_units_are_refused():
    with pytest.raises(ValueError, match="index_col=0"):
        gl.logit("y ~ .", pd.read_csv(io.StringIO(DATA.to_csv())))
    with pytest.raises(ValueError, match="numbers stored as text"):
        gl.logit("y ~ mass", DATA.assign(mass=DATA["n"].astype(str) + " kg"))


@pytest.mark.parametrize("name", ["class", "lambda", "None", "in"])
def test_backticks_protect_a_keyword_anywhere(name):
    data = DATA.rename(columns={"n": name})
    for term in ("C({})", "I({} > 4)", "{}.clip(3, 6)", "x:log({})", "{}"):
        results = gl.logit("y ~ " + term.format(f"`{name}`"), data).fit()
        close(results.predict(data), gl.logit("y ~ " + term.format("n"), DATA).fit().predict())
    assert results.model.exog_names == ["Intercept", name]


@pytest.mark.parametrize(("eval_env", "expected"), [(None, 1), (0, 1), (1, 1), (2, 2)])
def test_eval_env_counts_frames_as_statsmodels_does(eval_env, expected):
    def build(constructor):
        times = 1  # noqa: F841
        return constructor("y ~ I(times * x)", DATA, eval_env=eval_env)

    times = 2  # noqa: F841
    for constructor in (gl.logit, gl.BinomialModel.from_formula):
        close(build(constructor).exog[:, 1], expected * DATA["x"])
