"""Results never follow a later change of the data: they stay as they were, or refuse."""

import contextlib
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest

import glmlinks as gl
from glmlinks.data import sources
from glmlinks.data.reading import borrowing
from tests.support import MODELS, build, close, simulated

QUESTIONS = [
    lambda r: r.get_margeff().margeff,
    lambda r: r.get_margeff(at="mean").margeff,
    lambda r: r.predict(),
    lambda r: r.llnull,
    lambda r: r.model.fit().params,
    lambda r: r.model.loglike(r.params),
    lambda r: r.model.score_obs(r.params),
    lambda r: r.lr_test_terms().summary_frame().select_dtypes("number"),
    lambda r: pickle.loads(pickle.dumps(r)).get_margeff().margeff,
]
OF_ONE_OUTCOME = [
    lambda r: r.resid_pearson,
    lambda r: r.roc().auc,
    lambda r: r.get_margeff(at="median").margeff,
    lambda r: r.get_influence().summary_frame(),
    lambda r: r.conf_int(method="profile"),
    lambda r: r.model.fit_regularized("firth").params,
    lambda r: r.model.endog,
    lambda r: r.simulate(seed=1),
]


@pytest.fixture(params=["copied", "watched"])
def or_refused(request, monkeypatch):
    """Small data must give the same answers. Large data may refuse instead."""
    if request.param == "copied":
        return contextlib.nullcontext
    for module in (borrowing, sources):
        monkeypatch.setattr(module, "MOST_COPIED", 0)

    @contextlib.contextmanager
    def refusal():
        try:
            yield
        except ValueError as error:
            assert "since the model was built" in str(error)

    return refusal


def arrays():
    return {name: column.to_numpy().copy() for name, column in simulated().items()}


def ask(questions, results, untouched, or_refused):
    for question in questions:
        with or_refused():
            close(question(results), question(untouched), atol=1e-12)


@pytest.mark.parametrize("name", ["binary", "counts", "heteroskedastic", "selection", "long"])
@pytest.mark.parametrize("changed", ["x", "exposure"])
def test_a_frame_that_shares_its_memory(name, changed, or_refused):
    columns = arrays()
    results = build(name, pd.DataFrame(columns, copy=False), offset="exposure").fit()
    columns[changed] *= 3
    questions = QUESTIONS[:1] + QUESTIONS[2:] if "groups" in MODELS[name][2] else QUESTIONS
    ask(questions, results, build(name, offset="exposure").fit(), or_refused)


@pytest.mark.parametrize("changed", ["endog", "exog", "offset", "freq_weights"])
def test_arrays(changed, or_refused):
    def given():
        data = arrays()
        return {
            "endog": data["y"] * 1.0,
            "exog": np.column_stack([np.ones(300), data["x"], data["z"]]),
            "offset": data["exposure"],
            "freq_weights": data["repeats"] * 1.0,
        }

    ours = given()
    results = gl.BinomialModel(**ours).fit()
    ours[changed][:] = ours[changed][::-1]
    questions = QUESTIONS + OF_ONE_OUTCOME
    ask(questions, results, gl.BinomialModel(**given()).fit(), or_refused)


def test_a_frame_changed_by_pandas_before_rows_without_a_cluster_are_dropped(or_refused):
    def given():
        data = simulated()
        return data.assign(
            cluster=data["cluster"].mask(data.index < 9), g=pd.Categorical(data["g"])
        )

    data, options = given(), {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}}
    model = gl.logit("y ~ x + g", data)
    data["x"] *= 10
    data.loc[:99, "g"] = "a"
    with or_refused():
        close(model.fit(**options).params, gl.logit("y ~ x + g", given()[9:]).fit().params)


def test_a_large_array_is_not_copied_and_one_changed_value_is_noticed():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400_000, 20)), rng.integers(0, 2, 400_000)
    tracemalloc.start()
    model = gl.BinomialModel(y, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    results, original = model.fit(), x[123_456, 7]
    expected = results.predict(x[:3])
    x[123_456, 7] += 1e-3
    for call in (model.fit, results.get_margeff, results.predict, results.lr_test_terms):
        with pytest.raises(ValueError, match="exog have changed in column 7"):
            call()
    close(results.predict(x[:3]), expected)
    x[123_456, 7] = original
    close(model.fit().params, results.params)


@pytest.mark.parametrize("name", ["binary", "bivariate", "random intercept"])
def test_a_fits_rows_are_freed_without_the_garbage_collector(name):
    gc.disable()
    try:
        results = build(name).fit()
        rows = weakref.ref(results.model.dataset.sample)
        del results
        assert rows() is None
    finally:
        gc.enable()
