import os
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import glmlinks as gl
from tests.support import close, simulated

pytestmark = [
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning",
        "ignore:Port:UserWarning",
        "ignore::pytest.PytestUnraisableExceptionWarning",
    ),
    pytest.mark.xdist_group("dask"),
]

DATA = simulated(12_000).assign(g=lambda d: d["g"].mask(d.index >= 11_900, "rare"))
DATA.loc[::97, "x"] = np.nan
DATA.loc[:1999, "z"] = np.nan  # so that one partition has no complete row


def partitioned(data=DATA, load=lambda part: part):
    parts = [
        data.iloc[a:b] for a, b in [(0, 0), (0, 2000), (2000, 7000), (7000, 7000), (7000, None)]
    ]
    return dd.from_map(load, parts, meta=data.iloc[:0])


@pytest.fixture(scope="module")
def cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options, silence_logs=50) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def in_process():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_same(ours, expected):
    close(ours.params, expected.params, 1e-8, 1e-10)
    close(ours.bse, expected.bse, 1e-7)
    close(ours.get_margeff().margeff_se, expected.get_margeff().margeff_se, 1e-7)
    assert str(ours.summary()) == str(expected.summary())


def test_a_bivariate_fit_on_a_cluster_equals_the_one_in_memory(cluster):
    def fit(data):
        model = gl.biprobit(["y1 ~ center(x) + z", "y2 ~ x + g"], data, offset={"y2": "exposure"})
        return model.fit(cov_type="cluster", cov_kwds={"groups": "wave"})

    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        ours = fit(partitioned())
        assert_same(ours, expected := fit(DATA))
        lazy = ours.predict(partitioned())
        assert isinstance(lazy, dd.DataFrame)
        close(lazy.compute(), expected.predict(DATA))


def test_a_large_fit_reads_the_partitions_a_few_times():
    data, reads = simulated(120_000), []

    def load(part):
        reads.append(len(part))
        return part

    assert gl.biprobit("y1 + y2 ~ x + g", partitioned(data, load)).fit().converged
    assert sum(reads) <= 7 * len(data)


def test_a_worker_may_be_lost_in_mid_fit(cluster, tmp_path):
    armed = tmp_path / "armed"

    def load(part):
        if armed.exists() and len(part) > 4000:
            try:
                armed.unlink()
            except FileNotFoundError:
                return part
            os._exit(1)
        return part

    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        model = gl.probit("y ~ x + g", partitioned(load=load))
        gl.detect_separation(model)  # so that the worker dies in the fit itself
        armed.touch()
        close(model.fit().params, gl.probit("y ~ x + g", DATA).fit().params, 1e-8)
    assert not armed.exists()
    cluster.wait_for_workers(2, timeout=60)


@pytest.mark.parametrize(
    ("formula", "options", "cov_type"),
    [
        ("y ~ bs(x, knots=[0]) + standardize(z) + g", {"freq_weights": "repeats"}, "HC3"),
        (
            "cbind(s, n - s) ~ poly(x, 2) + C(wave)",
            {"link": "cloglog", "sampling_weights": "repeats"},
            None,
        ),
    ],
)
def test_binomial_fits_equal_those_in_memory(formula, options, cov_type):
    ours, expected = (
        gl.BinomialModel.from_formula(formula, data, **options).fit(cov_type=cov_type)
        for data in (partitioned(), DATA)
    )
    assert_same(ours, expected)
    close(ours.fittedvalues.compute(), expected.fittedvalues)
    for request in ({"at": "mean"}, {"by": "g", "variables": "x"}):
        close(ours.get_margeff(**request).margeff, expected.get_margeff(**request).margeff, 1e-6)


@pytest.mark.parametrize(
    ("kind", "formula", "options", "fitting"),
    [
        (gl.BinomialModel, "y ~ np.tanh(x)", {"link": "log"}, {}),
        (gl.BinomialModel, "y ~ np.tanh(x) + g", {"link": "identity"}, {"cov_type": "HC0"}),
        (gl.FractionalModel, "I(s / n) ~ x + g", {"link": "probit"}, {}),
        (gl.BinomialModel, "cbind(s, n - s) ~ x + g", {"freq_weights": "repeats"}, {"scale": "X2"}),
        (gl.BinomialModel, "cbind(9 * s, 9 * (n - s)) ~ x", {}, {}),  # which warns
    ],
)
@pytest.mark.filterwarnings("ignore:The counts vary")
def test_other_links_and_outcomes_equal_those_in_memory(kind, formula, options, fitting):
    assert_same(
        *(kind.from_formula(formula, d, **options).fit(**fitting) for d in (partitioned(), DATA))
    )


def test_a_maximum_on_the_boundary_equals_the_one_in_memory():
    ours, expected = (
        gl.BinomialModel.from_formula("y ~ x", data, link="log").fit()
        for data in (partitioned(), DATA)
    )
    close(ours.params, expected.params)
    close(ours.bse, expected.bse)
    assert "exactly 0 or 1 in 1 row(s)." in " ".join(ours.inference.notes())


@pytest.mark.parametrize(
    ("formula", "options", "fitting"),
    [
        ("y ~ x + g", {"groups": "unit"}, {}),
        ("y1 + y2 ~ x", {}, {}),
        ("y ~ x + (1 | unit)", {}, {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}),
        ("cbind(s, n - s) ~ z + (1 | n:g)", {}, {}),
    ],
)
def test_random_intercepts_equal_those_in_memory(formula, options, fitting):
    kind = gl.MixedModel if "|" in formula else gl.RandomInterceptModel
    ours, expected = (
        kind.from_formula(formula, data, **options).fit(**fitting)
        for data in (partitioned(), DATA)  # whose partitions cut through groups
    )
    close(ours.llf, expected.llf, 0, 1e-3)
    close(ours.params, expected.params, 1e-4)
    close(ours.bse, expected.bse, 1e-4)
    close(ours.get_margeff().margeff_se, expected.get_margeff().margeff_se, 1e-4)
    assert ours.summary().sections[0] == expected.summary().sections[0]


PANEL = DATA.assign(state=DATA["unit"] % 23, far=1e6 + DATA["x"], level=DATA["unit"] % 23 * 0.1)
PANEL["y"] = PANEL["y"].mask(PANEL["state"] == 5, 0)


def by(*columns):
    return {"cov_type": "cluster", "cov_kwds": {"groups": list(columns)}}


@pytest.mark.parametrize(
    ("kind", "formula", "options", "fitting"),
    [
        (gl.BinomialModel, "y ~ x + g | state + wave", {}, by("state")),
        (gl.BinomialModel, "y ~ x | state:wave + g", {"link": "probit"}, by("cluster", "n")),
        (gl.BinomialModel, "y ~ far + level + z | state", {"offset": "exposure"}, {}),
        (gl.BinomialModel, "y ~ x | state", {"link": "cloglog", "sampling_weights": "n"}, {}),
        (
            gl.BinomialModel,
            "cbind(s, n - s) ~ x | state",
            {"freq_weights": "repeats"},
            {"scale": "X2"},
        ),
        (gl.FractionalModel, "I(s / n) ~ x | state + g", {}, {}),
        (gl.LinearProbabilityModel, "y ~ x | unit + wave", {}, by("unit")),
    ],
)
@pytest.mark.filterwarnings("ignore:.*level")
def test_absorbed_effects_equal_those_in_memory(kind, formula, options, fitting):
    ours, expected = (
        kind.from_formula(formula, data, **options).fit(**fitting)
        for data in (partitioned(PANEL), PANEL)
    )
    close(ours.params, expected.params, 1e-6)
    close(ours.bse, expected.bse, 1e-6)
    assert str(ours.summary()) == str(expected.summary())
    for at in ("overall", "mean"):
        assert str(ours.get_margeff(at)) == str(expected.get_margeff(at))
    close(ours.fittedvalues.compute(), expected.fittedvalues, 1e-6)


@pytest.mark.slow
def test_panels_on_a_cluster_equal_those_in_memory(cluster):
    data = simulated(24_000)[["y", "x", "unit", "wave"]].assign(state=lambda d: d["unit"] % 23)

    def reports(rows):
        absorbed = gl.probit("y ~ x | state + wave", rows).fit(**by("state"))
        random = gl.probit("y ~ x + (1 | unit)", rows).fit()
        return [str(own.get_margeff()) for own in (absorbed, random)]

    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        assert reports(partitioned(data)) == reports(data)


def retyped(column, types):
    """The data in as many parts, each with another type of labels."""
    parts = [DATA.iloc[3000:4500][i :: len(types)] for i in range(len(types))]
    parts = [
        part.assign(label=convert(part[column])) for part, convert in zip(parts, types, strict=True)
    ]
    lazy = dd.from_map(lambda part: part, parts, meta=parts[0].iloc[:0], enforce_metadata=False)
    return lazy, pd.concat(parts)


def days(unit):
    return lambda ids: pd.to_datetime(ids, unit="D").dt.as_unit(unit)


@pytest.mark.parametrize(
    "types",
    [
        [days("ns"), days("ms"), days("s")],
        [lambda ids: ids, lambda ids: ids.mask(ids == ids.max(), 0.5), lambda ids: ids * 1.0],
    ],
)
def test_a_label_is_the_same_whatever_its_type_in_each_partition(types):
    def errors(data):
        clustered = gl.logit("y ~ x", data).fit(**by("label", "wave"))
        return [*gl.logit("y ~ x + (1 | label)", data).fit().bse, *clustered.bse]

    close(*map(errors, retyped("unit", types)), 1e-4)


@pytest.mark.parametrize("other", [lambda ids: ids, lambda ids: ids.astype(str) + " "])
def test_labels_that_partitions_spell_in_different_ways_are_refused(other):
    data, _ = retyped("cluster", [lambda ids: ids.astype(str), other])
    for call in (
        lambda: gl.logit("y ~ x", data).fit(**by("label")),
        lambda: gl.logit("y ~ x", data, psu="label"),
        lambda: gl.logit("y ~ x | label", data),
        lambda: gl.RandomInterceptModel.from_formula("y ~ x", data, groups="label"),
    ):
        with pytest.raises(ValueError, match="differ only in"):
            call()


def test_errors_do_not_depend_on_the_partitions_when_many_rows_lie_on_a_bound():
    data = DATA.iloc[:1500].assign(y=lambda d: d["y"].mask(d["g"] == "c", 1))
    ours, expected = (
        gl.BinomialModel.from_formula("y ~ x + g", rows, link="log").fit().bse
        for rows in (dd.from_pandas(data, 3), data)
    )
    close(ours, expected, 1e-5)


def test_a_comparison_of_links_equals_the_one_in_memory(cluster):
    def compared(data):
        return gl.compare_links(gl.logit("y ~ x + g", data), ["logit", "cauchit"])

    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        assert str(compared(partitioned())) == str(compared(DATA))


def test_separation_and_missing_clusters_across_partitions():
    data = DATA.assign(
        y=DATA["y"].mask(DATA["g"] == "rare", 1), cluster=DATA["cluster"].mask(DATA.index % 50 == 1)
    )
    with pytest.warns(gl.SeparationWarning, match="rare"):
        ours, expected = (
            gl.logit("y ~ x + g", d).fit(cov_type="cluster", cov_kwds={"groups": "cluster"})
            for d in (partitioned(data), data)
        )
    assert_same(ours, expected)
    ours.remove_data()
    pd.testing.assert_series_equal(
        pickle.loads(pickle.dumps(ours)).predict(data), expected.predict(data)
    )


def test_what_needs_all_rows_says_so():
    data = partitioned()
    results = gl.logit("y ~ x", data).fit()
    for call in (
        lambda: gl.logit("y ~ bs(x, df=4)", data),
        lambda: gl.logit("y ~ I(x.rank())", data),
        lambda: gl.logit("y ~ x", data, offset=np.zeros(len(DATA))),
        lambda: gl.logit("y ~ x + (x | unit)", data),
        lambda: gl.logit("y ~ x + (1 | unit) + (1 | n)", data),
        lambda: gl.BinomialModel.from_formula("y ~ x | n", data, link="cauchit").fit(),
        lambda: gl.logit("y ~ x | n", data).fit("HC3"),
        lambda: gl.logit("y ~ x + w | n", data.assign(w=data["y"] * (data["z"] > 2))).fit(),
        lambda: gl.clogit("y ~ x", data, groups="unit"),
        lambda: gl.MultivariateProbit.from_formula("y ~ x", data, groups="unit", outcome="wave"),
        lambda: gl.bayes.sample(results),
        lambda: gl.compare_links(results, splits=5),
        lambda: results.resid_dev,
        lambda: results.get_prediction(data),
        lambda: pickle.dumps(results),
        results.roc,
        results.get_influence,
        results.get_prediction,
    ):
        with pytest.raises(ValueError, match="Dask"):
            call()


def test_a_model_outlives_its_client():
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "silence_logs": 50}
    with Client(**options), dask.config.set(scheduler="distributed"):
        model = gl.logit("y ~ x + g", partitioned())
        first = model.fit()
    assert model.dataset.sample.thinned is not None
    close(model.fit().params, first.params)
    close(model.clone(link="probit").fit().params, gl.probit("y ~ x + g", DATA).fit().params)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda part: part[1:], "rows"),
        (lambda part: part.assign(x=part["x"].to_numpy()[::-1]), "'x'"),
        (lambda part: part.assign(x=part["x"].mask(part.index == 7001, 0.0)), "'x'"),
        (lambda part: part.assign(g=part["g"].replace("a", "b")), "'g'"),
        (lambda part: part.assign(cluster=part["cluster"] // 2), "'cluster'"),
    ],
)
def test_partitions_that_change_are_refused(edit, message):
    edits = []
    data = partitioned(load=lambda part: edits[0](part) if edits else part)
    results = gl.logit("y ~ x + g", data).fit(cov_type="cluster", cov_kwds={"groups": "cluster"})
    edits.append(edit)
    with pytest.raises(ValueError, match=f"not the same.*{message}"):
        results.get_margeff(), results.score_test(r_matrix="x = 0")  # only this reads the clusters


def test_partitions_may_come_in_any_order_but_not_at_random():
    shuffled = partitioned(load=lambda part: part.sample(frac=1))
    close(gl.logit("y ~ x + g", shuffled).fit().params, gl.logit("y ~ x + g", DATA).fit().params)
    noisy = partitioned(load=lambda part: part.assign(x=np.random.default_rng().random(len(part))))
    with pytest.raises(ValueError, match="persist"):
        gl.logit("y ~ x", noisy)


def test_an_ordered_response_whose_first_partition_has_one_level():
    data = DATA.sort_values("y", ignore_index=True)
    labels = pd.Categorical.from_codes(data["y"], ["low", "high"], ordered=True)
    ours = gl.logit("y ~ x", partitioned(data.assign(y=labels))).fit()
    close(ours.params, gl.logit("y ~ x", data).fit().params)


def test_the_index_is_a_variable_and_a_callers_series_is_refused():
    data = partitioned(DATA.set_index("wave"))
    close(gl.logit("y ~ x + wave", data).fit().params, gl.logit("y ~ x + wave", DATA).fit().params)
    with pytest.raises(ValueError, match="must be the name of a column"):
        gl.logit("y ~ I(x * DATA['z'])", data)


def test_conditions_and_shifts_equal_those_in_memory():
    ours, expected = (gl.logit("y ~ x + n", data, "z > 0").fit() for data in (partitioned(), DATA))
    for shift in ({"x": lambda x: x.clip(0) + 1}, {"n": lambda n: n + 1}):
        assert str(ours.contrast(shift)) == str(expected.contrast(shift))
    with pytest.raises(ValueError, match="own value alone"):
        ours.contrast({"n": lambda n: n.clip(upper=n.median())})
