import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import glmlinks as gl
from tests.support import close, simulated

DATA = simulated()[["y", "x", "g", "exposure", "repeats", "cluster"]]


def test_missing_values_are_dropped_together_and_counted():
    data = DATA.astype({"repeats": float, "cluster": float})
    for row, name in enumerate(["y", "x", "exposure", "repeats", "cluster"]):
        data.loc[row, name] = np.nan

    def fit(rows, labels):
        model = gl.logit(
            "y ~ center(x)", rows, offset="exposure", freq_weights="repeats", subset=rows.index != 9
        )
        return model.fit(cov_type="cluster", cov_kwds={"groups": labels})

    expected = fit(data.dropna(), "cluster")
    for labels in ("cluster", data["cluster"].iloc[::-1], data["cluster"].to_numpy()):
        close(
            [*(results := fit(data, labels)).params, *results.bse],
            [*expected.params, *expected.bse],
        )
        assert "1 outside the subset; 5 with missing values" in str(results.summary())
    with pytest.raises(ValueError, match="missing in x"):
        gl.logit("y ~ x", data.iloc[1:], missing="raise")


def test_a_series_is_aligned_on_the_index():
    options = {
        "offset": DATA["exposure"],
        "freq_weights": DATA["repeats"],
        "subset": DATA["g"] != "c",
    }
    shuffled = {name: values.sample(frac=1, random_state=1) for name, values in options.items()}
    close(
        gl.logit("y ~ x", DATA, **shuffled).fit().params,
        gl.logit("y ~ x", DATA, **options).fit().params,
    )
    with pytest.raises(ValueError, match="index of offset"):
        gl.logit("y ~ x", DATA.set_axis(DATA.index + 100), offset=DATA["exposure"])


def test_offsets_and_weights_match_statsmodels():
    ours = gl.logit("y ~ x", DATA, offset="exposure", freq_weights="repeats").fit()
    options = {"offset": DATA["exposure"], "freq_weights": DATA["repeats"]}
    theirs = sm.GLM(DATA["y"], ours.model.exog, sm.families.Binomial(), **options).fit(tol=1e-13)
    close(
        [*ours.params, *ours.bse, ours.llf, ours.df_resid],
        [*theirs.params, *theirs.bse, theirs.llf, theirs.df_resid],
    )
    close(ours.null_deviance, theirs.null_deviance)


def test_a_dot_skips_the_columns_of_options():
    assert gl.logit("y ~ .", DATA, offset="exposure", freq_weights="repeats").spec.variables == [
        "g",
        "x",
        "cluster",
    ]


def test_predict_uses_the_offset_column_or_asks_for_it():
    named = gl.logit("y ~ x", DATA, offset="exposure").fit()
    close(named.predict(DATA), named.fittedvalues)
    unnamed = gl.logit("y ~ x", DATA, offset=DATA["exposure"].to_numpy()).fit()
    with pytest.raises(ValueError, match="offset="):
        unnamed.predict(DATA)
    close(unnamed.predict(DATA, offset=DATA["exposure"]), named.fittedvalues)


def test_predict_keeps_incomplete_rows_and_names_unseen_levels():
    results = gl.logit("y ~ bs(x, df=4) + g", DATA).fit()
    new = pd.DataFrame({"x": [0, np.nan, 1, 9], "g": ["a", "b", None, " B"]}, index=list("pqrs"))
    assert results.predict(new).isna().to_dict() == {"p": False, "q": True, "r": True, "s": False}
    assert results.predict(new.iloc[[2]]).isna().all()
    with pytest.raises(ValueError, match="level 'd'"):
        results.predict({"x": 0, "g": "d"})


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"x": DATA["x"].mask(DATA.index == 3, np.inf)}, {}, "'x' holds inf"),
        ({"x": np.nan}, {}, "No rows are left.*x"),
        ({}, {"ofset": "exposure"}, "'ofset'.*'offset'"),
        ({}, {"offset": "exposur"}, "'exposur'.*'exposure'"),
        ({}, {"offset": [1, 2]}, "offset has the shape"),
        ({}, {"freq_weights": "exposure"}, "whole numbers.*sampling_weights"),
        ({}, {"sampling_weights": "exposure"}, "negative"),
        ({}, {"sampling_weights": "g"}, "must hold numbers"),
        ({"x": pd.Timestamp("2020") + pd.to_timedelta(DATA.index, "D")}, {}, "x holds datetime"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises(ValueError, match=message):
        gl.logit("y ~ x", DATA.assign(**changes), **options)


def test_rows_counts_and_frequency_weights_agree():
    rows = DATA.assign(x=DATA["x"].round())[["y", "x", "g"]]
    weighted = rows.value_counts().reset_index()
    counts = rows.groupby(["x", "g"])["y"].agg(s="sum", n="size").reset_index()
    right = "center(x) + g"
    fits = [
        gl.probit(f"y ~ {right}", rows).fit(),
        gl.probit(f"y ~ {right}", weighted, freq_weights="count").fit(),
        gl.probit(f"cbind(s, n - s) ~ {right}", counts).fit(),
    ]

    def numbers(fit):
        effects = [
            fit.get_margeff(at).summary_frame().iloc[:, 2:4].to_numpy().ravel()
            for at in ("overall", "mean", "median")
        ]
        others = [
            fit.roc().auc,
            fit.roc().std_error,
            fit.hosmer_lemeshow(5).statistic,
            fit.llr,
            fit.bic + 2 * fit.llf,
        ]
        return np.concatenate(
            [
                fit.params,
                fit.bse,
                *effects,
                fit.fit_statistics()[-6:],
                fit.pred_table().ravel(),
                others,
            ]
        )

    for fit in fits[1:]:
        close(numbers(fit), numbers(fits[0]), atol=1e-10)
    assert [fit.nobs for fit in fits] == [len(rows), len(rows), len(counts)]


def test_arrays_give_arrays_and_frames_give_labels():
    x = sm.add_constant(DATA[["x", "exposure"]])
    labelled, bare = (
        gl.BinomialModel(DATA["y"].iloc[::-1], x).fit(),
        gl.BinomialModel(DATA["y"].to_numpy(), x.to_numpy()).fit(),
    )
    assert list(labelled.params.index) == ["const", "x", "exposure"]
    assert bare.model.exog_names == ["const", "x1", "x2"]
    assert isinstance(bare.params, np.ndarray)
    close(bare.params, labelled.params.to_numpy())
    close(bare.predict(x.to_numpy()[:4]), labelled.predict(x.iloc[:4, ::-1]).to_numpy())
    assert bare.roc((DATA["y"].to_numpy(), x.to_numpy())).auc == pytest.approx(bare.roc().auc)
    with pytest.raises(ValueError, match="fitted with 3"):
        bare.predict(x.to_numpy()[:, 1:])


def test_the_users_data_are_never_changed():
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 2), g=" " + DATA["g"])
    before = data.copy()
    results = gl.logit("y ~ standardize(x) + g", data, offset="exposure").fit()
    results.get_margeff(atexog={"x": 1}), results.predict(data), results.simulate(1)
    pd.testing.assert_frame_equal(data, before)


def test_a_subset_is_never_guessed():
    flags = (DATA["x"] > 0) * 1
    assert gl.logit("y ~ x", DATA, subset=flags[:200]).nobs == flags[:200].sum()
    assert gl.logit("y ~ x", DATA, subset=DATA.index[flags == 1]).nobs == flags.sum()
    for data, subset in ((DATA, DATA["repeats"]), (pd.concat([DATA, DATA]), [5, 6, 7, 8])):
        with pytest.raises(ValueError, match="subset must be"):
            gl.logit("y ~ x", data, subset=subset)


def test_labelled_new_data_are_never_matched_by_position():
    x = sm.add_constant(DATA[["x", "exposure"]])
    results = gl.BinomialModel(DATA["y"], x).fit()
    close(np.asarray(results.predict(x.iloc[0, ::-1])), results.fittedvalues[0])
    with pytest.raises(ValueError, match="no column 'exposure'"):
        results.predict(x.rename(columns={"exposure": "other"}))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("x > 0 and g == 'a'", lambda d: (d["x"] > 0) & (d["g"] == "a")),
        ("`my z` < 1 & g != 'a'", lambda d: (d["my z"] < 1) & d["g"].isin(["b", "c"])),
        ("not `my z` > 0", lambda d: d["my z"] <= 0),
        ("`my z` > 0 or wave in [0, 1]", lambda d: (d["my z"] > 0) | (d["wave"] < 2)),
        ("g != 'a' or x > 1", lambda d: d["g"].isin(["b", "c"]) | (d["x"] > 1)),
        ("g.notna()", lambda d: d["g"].notna()),
    ],
)
def test_a_subset_may_be_a_condition_which_missing_values_do_not_meet(condition, expected):
    data = simulated().rename(columns={"z": "my z"})
    data.loc[::7, "my z"], data.loc[::5, "g"] = np.nan, None
    for frame in (data, data.astype({"g": "category"})):
        rows = gl.logit("y ~ x", frame, subset=condition).fit().fittedvalues.index
        assert rows.equals(data.index[expected(data)])


@pytest.mark.parametrize(
    ("formula", "subset", "message"),
    [
        ("y ~ x", "xx > 0", "'xx' is not defined"),
        ("y ~ x", "x + 1", "not true or false"),
        ("y ~ x + strata(unit)", None, "gl.clogit"),
        ("y ~ s(x)", None, r"ns\(x, df=4\)"),
        ("y ~ x + offset(z)", None, "offset='column'"),
    ],
)
def test_rs_habits_and_bad_conditions_get_our_form(formula, subset, message):
    with pytest.raises(ValueError, match=message):
        gl.logit(formula, simulated(), subset)
