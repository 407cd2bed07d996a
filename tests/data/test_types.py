"""Columns mean what they mean to the library that holds them."""

import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import glmlinks as gl
from tests.support import close, simulated

DATA = simulated()[["y", "x", "z", "g", "n", "unit"]]


def identifiers(start):
    return [None, *(start + int(unit) for unit in DATA["unit"][1:])]


def columns():
    return DATA[["y", "x"]].to_dict("list")


LONG_LABELS = {
    "polars": lambda: pl.DataFrame({**columns(), "id": identifiers(10**18)}),
    "arrow": lambda: pa.table({**columns(), "id": identifiers(10**18)}),
    "lists": lambda: {**columns(), "id": identifiers(10**18)},
    "unsigned": lambda: DATA.assign(id=pd.array(identifiers(2**63 + 5), "UInt64")),
    "21 digits": lambda: DATA.assign(id=pd.Series(identifiers(10**20), dtype=object)),
    "decimals": lambda: DATA.assign(id=[i and decimal.Decimal(i) for i in identifiers(10**20)]),
}


@pytest.mark.parametrize("kind", LONG_LABELS)
def test_long_identifiers_stay_distinct(kind):
    def fit(data, groups):
        return gl.logit("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": groups})

    data = LONG_LABELS[kind]()
    close(fit(data, "id").bse, fit(DATA[1:], "unit").bse)
    grouped = gl.RandomInterceptModel.from_formula("y ~ x", data, groups="id").fit()
    labels = pickle.loads(pickle.dumps(grouped)).random_effects.index
    assert len(labels) == 100
    assert labels[0] >= 10**18


def test_identifiers_that_were_already_rounded_are_refused():
    with pytest.raises(ValueError, match="too long for float64"):
        gl.RandomInterceptModel.from_formula("y ~ x", DATA, groups=DATA["unit"] * 64 + 1e18)


def test_an_arrow_dictionary_keeps_its_order():
    ordered = pd.Categorical(DATA["g"], ["c", "a", "b"], ordered=True)
    table = pa.Table.from_pandas(DATA.assign(g=ordered))
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert gl.logit("y ~ g", data).exog_names == ["Intercept", "g[T.a]", "g[T.b]"]
        close(gl.logit("y ~ I(g > 'a')", data).exog[:, 1], DATA["g"] == "b")


def test_polars_times_keep_their_zone():
    times = pd.date_range("2021", periods=len(DATA), freq="h", tz="Asia/Tokyo")
    frame = pl.from_pandas(DATA[["y"]].assign(t=times))
    close(gl.logit("y ~ I(t.dt.hour)", frame).exog[:, 1], times.hour)


@pytest.mark.parametrize("top", ["10+", "10 or more", ">9"])
def test_a_top_coded_count_is_a_factor_in_the_order_of_its_counts(top):
    data = DATA.assign(kids=np.resize(["2", "9", top, "3"], len(DATA)))
    names = gl.logit("y ~ kids", data).exog_names
    assert names[1:] == ["kids[T.3]", "kids[T.9]", f"kids[T.{top}]"]


def test_a_top_coded_measurement_is_still_refused():
    ages = [*map(str, range(18, 90)), "90+"]
    with pytest.raises(ValueError, match=r"'age'.*'90\+'"):
        gl.logit("y ~ age", DATA.assign(age=np.resize(ages, len(DATA))))


def test_levels_of_the_index_are_variables_but_not_part_of_the_dot():
    panel, options = DATA.set_index(["unit", "g"]), {"groups": "unit"}
    ours, expected = (
        gl.logit("y ~ x + g", d).fit("cluster", cov_kwds=options) for d in (panel, DATA)
    )
    close(ours.bse, expected.bse)
    close(ours.predict(panel).to_numpy(), expected.predict())
    assert gl.logit("y ~ .", panel).exog_names == ["Intercept", "x", "z", "n"]


def test_a_series_is_a_column_by_its_name_or_a_row_by_its_index():
    results = gl.logit("y ~ x", DATA).fit()
    close(results.predict(DATA["x"][5:9]), results.fittedvalues[5:9])
    close(results.predict(DATA.iloc[4]).to_numpy(), results.fittedvalues[4])
    with pytest.raises(ValueError, match="'z' is neither a row nor one of the variables 'x'"):
        results.predict(DATA["z"])


def test_tables_of_every_kind_are_matched_by_name():
    swapped = DATA[["z", "x"]]
    for exog in (DATA[["x", "z"]], pa.table(DATA[["x", "z"]].to_dict("list"))):
        results = gl.BinomialModel(DATA["y"], exog).fit()
        expected = 1 / (1 + np.exp(-swapped @ results.params))
        for new in (
            pa.table(swapped.to_dict("list")),
            pl.DataFrame(swapped.to_dict("list")),
            swapped.to_records(index=False),
        ):
            close(results.predict(new), expected)
        with pytest.raises(ValueError, match="no column 'x'"):
            results.predict(swapped.rename(columns=str.upper))


def test_plain_lists_serve_as_arrays():
    weights = DATA["n"].tolist()
    ours = gl.BinomialModel(
        DATA["y"].tolist(), DATA[["x"]].to_numpy().tolist(), freq_weights=weights
    )
    close(ours.fit().params, gl.logit("y ~ 0 + x", DATA, freq_weights="n").fit().params)
