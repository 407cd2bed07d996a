"""Add a saved fixture for each model that lacks one in the current format. None is replaced."""

import json
from pathlib import Path

import numpy as np

import glmlinks as gl
from glmlinks.models.storage import FORMAT
from tests.support import MODELS, build, simulated

FOLDER = Path(__file__).parent
data = simulated(240)
separated = data.assign(y=data["y"].mask(data["g"] == "c", 1))
fits = {name: lambda name=name: build(name, data, offset="exposure").fit() for name in MODELS}
fits["separated"] = lambda: gl.logit("y ~ bs(x, df=4) + g + np.exp(z)", separated).fit()
fits["firth"] = lambda: gl.probit("y ~ poly(x, 2) + C(g, Sum)", separated).fit_regularized("firth")
fits["posterior"] = lambda: gl.bayes.sample(build("bivariate", data), draws=50, seed=1)

record = FOLDER / "expected.json"
expected = json.loads(record.read_text()) if record.exists() else {}
for name, fit in fits.items():
    if (key := f"format{FORMAT}_{name.replace(' ', '_')}") not in expected:
        results = fit()
        results.save(FOLDER / f"{key}.pickle")
        expected[key] = {
            "params": results.params.tolist(),
            "effect_errors": results.get_margeff().margeff_se.tolist(),
            "predictions": np.ravel(results.predict())[:3].tolist(),
        }
lines = (f"{json.dumps(key)}: {json.dumps(values)}" for key, values in expected.items())
record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
