"""Factors of many levels are held as sparse columns, which must change no result."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special

import glmlinks as gl
from glmlinks.data.formula import design
from glmlinks.numerics.split import SplitMatrix
from tests.support import MODELS, build, close, simulated


def both(monkeypatch, make):
    dense = make()
    monkeypatch.setattr(design, "_FEWEST_SPARSE", 1)
    monkeypatch.setattr(design, "_MOST_FILLED", 2)
    return make(), dense


def numbers(results):
    effects = results.get_margeff()
    return np.concatenate([results.params, results.bse, effects.estimate, effects.std_error])


@pytest.mark.parametrize("name", [name for name in MODELS if "g" in str(MODELS[name][1])])
def test_every_model_gives_the_same(name, monkeypatch):
    def make():
        return build(name, sampling_weights="repeats", offset="exposure").fit()

    close(*map(numbers, both(monkeypatch, make)), 1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("right", ["x * g * C(wave)", "C(g, Sum) + C(cluster) + I(cluster % 3)"])
@pytest.mark.parametrize("fit", [{}, {"cov_type": "CR1", "cov_kwds": {"groups": "unit"}}])
def test_interactions_aliases_and_separation_give_the_same(right, fit, monkeypatch):
    data = simulated()
    data["y"] = data["y"].mask(
        (data["cluster"] < 2) | ((data["g"] == "c") & (data["wave"] == 1)), 1
    )
    ours, theirs = both(monkeypatch, lambda: gl.probit(f"y ~ {right}", data).fit(**fit))
    assert isinstance(ours.model.dataset.sample.designs[0], SplitMatrix)
    close(ours.model.exog, theirs.model.exog)
    close([ours.params, ours.bse], [theirs.params, theirs.bse], 1e-6)
    new = data.assign(x=data["x"].mask(data.index == 3))
    close(ours.predict(new), theirs.predict(new), 1e-6)


def test_memory_does_not_grow_as_rows_times_levels():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=200_000), rng.integers(400, size=200_000)
    frame = pd.DataFrame({"x": x, "g": g, "y": rng.random(len(x)) < special.expit(x + g / 400)})
    tracemalloc.start()
    fit = gl.logit("y ~ x + C(g)", frame).fit(cov_type="HC1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.15 * 8 * 400 * len(x)
    absorbed = gl.logit("y ~ x | g", frame).fit(cov_type="HC1", bias_correction=False)
    close([fit.params["x"], fit.bse["x"]], [absorbed.params["x"], absorbed.bse["x"]], 1e-6)
