"""Add a saved fixture for each case that lacks one in the current format. None is replaced."""

import json
from pathlib import Path

import numpy as np
from scipy import stats

import glmlinks as gl
from glmlinks.storage.names import FORMAT
from tests.saved.reports import DATA, exog, reported
from tests.support import MODELS, build, simulated

FOLDER = Path(__file__).parent
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}}
RESAMPLED = {"groups": "cluster", "reps": 39, "seed": 1}
REPLICATES = {
    "sampling_weights": "share",
    "replicate_weights": ["n", "repeats"],
    "replicate_scale": 1,
}
separated = DATA.assign(y=DATA["y"].mask(DATA["g"] == "c", 1))


def penalised(method, **options):
    return lambda: gl.logit("y ~ x + g", separated).fit_regularized(method, **options)


def sampled(model, prior=None):
    return lambda: gl.bayes.sample(model, prior, draws=50, seed=1)


fits = {name: lambda name=name: build(name, DATA, offset="exposure").fit() for name in MODELS}
fits |= {
    "identity": lambda: gl.BinomialModel.from_formula("y1 ~ x + z", DATA, link="identity").fit(),
    "separated": lambda: gl.logit("y ~ bs(x, df=4) + g + np.exp(z)", separated).fit(),
    "firth": lambda: gl.probit("y ~ poly(x, 2) + C(g, Sum)", separated).fit_regularized("firth"),
    "firth logit": penalised("firth"),
    "jeffreys": penalised("jeffreys"),
    "cauchy": penalised("cauchy"),
    "ridge": penalised("ridge", alpha=2),
    "clusters": lambda: build("binary", DATA).fit(**CLUSTERS),
    "few clusters": lambda: build("binary", DATA).fit("cluster", cov_kwds={"groups": "n"}),
    "two ways": lambda: build("binary", DATA).fit("CR1", cov_kwds={"groups": ["unit", "n"]}),
    "bootstrap": lambda: build("binary", DATA).fit("bootstrap", cov_kwds=RESAMPLED),
    "survey": lambda: build("binary", DATA, sampling_weights="share", strata="g", psu="n").fit(),
    "replicates": lambda: build("binary", DATA, **REPLICATES).fit(),
    "set aside": lambda: gl.logit("y ~ x + g | unit + n", DATA).fit(),
    "crossed": lambda: gl.logit("y ~ x + (1 | unit) + (1 | n)", DATA).fit(),
    "conditional": lambda: gl.clogit("y ~ x + g", DATA, groups="unit").fit(),
    "frequency weights": lambda: build("binary", DATA, freq_weights="repeats").fit("HC1"),
    "sampling weights": lambda: build("binary", DATA, sampling_weights="share").fit(),
    "dispersion": lambda: build("counts", DATA).fit(scale="X2", information="expected"),
    "shape": lambda: gl.profile_link(gl.logit("y ~ x", DATA)).results,
    "shape at an end": lambda: gl.profile_link(gl.logit("y2 ~ x", simulated(600, 3))).results,
    "arrays": lambda: gl.BinomialModel(DATA["y"].to_numpy(), exog(DATA), link="loglog").fit(),
    "posterior": sampled(build("bivariate", DATA)),
    "skewed posterior": sampled(gl.logit("y1 ~ x + skewed", DATA)),
    "own prior": sampled(
        build("random intercept", DATA),
        gl.bayes.Prior(stats.norm(0, np.arange(1.0, 5)), stats.gamma(2)),
    ),
}
DATA_FREE = ["binary", "linear", "posterior", "firth logit", "separated", "shape"]
for name in [*DATA_FREE, "clusters", "two ways", "bootstrap", "survey"]:
    fits[f"{name} without rows"] = fits[name]

record = FOLDER / "expected.json"
expected = json.loads(record.read_text()) if record.exists() else {}
for name, fit in fits.items():
    if (key := f"format{FORMAT}_{name.replace(' ', '_')}") not in expected:
        results = fit()
        if name.endswith("without rows"):
            results.remove_data()
        results.save(FOLDER / f"{key}.pickle")
        expected[key] = reported(results)
lines = (f"{json.dumps(key)}: {json.dumps(values)}" for key, values in expected.items())
record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
