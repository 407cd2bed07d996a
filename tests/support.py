"""Reference values, simulated data, and one small case of every model."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glmlinks as gl

REFERENCE = Path(__file__).parent / "reference"
R = json.loads((REFERENCE / "r_values.json").read_text())
SWISS = "participation ~ . + I(age**2)"
MURDER = "I(executions > 0) ~ time + income + noncauc + lfp + southern"
RATS = "cbind(R, N - R) ~ hb + factor(grp)"


def external(name):
    path = Path(os.environ.get("GLMLINKS_EXTERNAL_DATA", "absent"), f"{name}.csv")
    if not path.exists():
        pytest.skip(f"{name}.csv is not shipped")
    return pd.read_csv(path)


def from_r(values):
    """R's coefficients under patsy's names."""
    names = (name.replace("(Intercept)", "Intercept").replace("^2", " ** 2") for name in values)
    names = (re.sub(r"(yes|male|(?<=grp\))\d)(:\d)?$", r"[T.\1]\2", name) for name in names)
    return pd.Series(list(values.values()), list(names))


def close(actual, expected, rtol=1e-7, atol=0.0):
    if isinstance(expected, pd.Series) and isinstance(actual, pd.Series):
        actual = actual[expected.index]
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def numerical_jacobian(function, x, step=1e-5):
    x = np.asarray(x, dtype=float)
    columns = [
        np.subtract(function(x + h), function(x - h)) / (2 * step) for h in step * np.eye(len(x))
    ]
    return np.array(columns).T


def simulated(rows=300, seed=0):
    """Predictors, options and every kind of response, all with some dependence."""
    rng = np.random.default_rng(seed)
    x, z, shared = rng.normal(size=(3, rows))
    g, unit = rng.choice(["a", "b", "c"], rows), np.arange(rows) // 3
    index, trials = 0.2 + 0.7 * x + 0.4 * (g == "b"), rng.integers(2, 9, rows)

    def outcome(latent):
        return (latent + rng.normal(size=rows) > 0) * 1

    def by_unit(latent):
        intercepts, slopes = rng.normal(size=(2, rows))[:, unit]
        return gl.links.Logit().inverse(latent + intercepts + 0.8 * slopes * x)

    first = outcome(1.3 * z + 0.3 * x + 0.5 + 0.8 * shared)
    second = outcome(1.5 * index + 0.8 * shared)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "unit": unit,
            "wave": np.arange(rows) % 3,
            "cluster": unit // 4,
            "exposure": rng.normal(0, 0.2, rows),
            "repeats": rng.integers(1, 4, rows)[unit],
            "y": outcome(index + rng.normal(size=rows)[unit]),
            "y1": first,
            "y2": second,
            "y3": outcome(-0.3 * x + 0.6 * shared),
            "both": first * second,
            "seen": np.where(first, second, np.nan),
            "n": trials,
            "s": rng.binomial(trials, gl.links.Probit().inverse(index + 0.6 * shared)),
            "m": rng.binomial(trials, by_unit(index + 0.8 * shared)),
            "instrument": x + rng.normal(size=rows),
            "r": rng.binomial(trials, 0.4 + 0.15 * np.tanh(x / 2) + 0.08 * (g == "b")),
        }
    )


MODELS = {
    "binary": (gl.BinomialModel, "y ~ x + g", {"link": "cloglog"}),
    "counts": (gl.BinomialModel, "cbind(s, n - s) ~ x + g", {"link": "t8"}),
    "beta-binomial": (gl.BetaBinomialModel, "cbind(s, n - s) ~ x + g", {}),
    "heteroskedastic": (gl.HeteroskedasticModel, "y2 ~ x + g", {"scale_formula": "~ z"}),
    "linear": (gl.LinearProbabilityModel, "y ~ x + g", {}),
    "absorbed": (gl.BinomialModel, "y ~ x + g | n + wave", {"link": "probit"}),
    "absorbed linear": (gl.LinearProbabilityModel, "y ~ x + g | wave", {}),
    "log": (gl.BinomialModel, "cbind(r, n - r) ~ x + g", {"link": "log"}),
    "identity": (gl.BinomialModel, "cbind(r, n - r) ~ x + g", {"link": "identity"}),
    "fractional": (gl.FractionalModel, "I(s / n) ~ x + g", {"link": "probit"}),
    "instrumented": (gl.IVProbit, ["y2 ~ x + g", "x ~ g + instrument"], {}),
    "bivariate": (gl.BivariateModel, "y1 + y2 ~ x + g", {}),
    "t8": (gl.BivariateModel, ["y1 ~ x + z", "y2 ~ x + g"], {"link": "t8"}),
    "mixed margins": (gl.BivariateModel, "y1 + y2 ~ x", {"link": {"y1": "logit", "y2": "cloglog"}}),
    "plackett": (gl.BivariateModel, "y1 + y2 ~ x", {"link": "logit", "copula": "plackett"}),
    "frank": (gl.BivariateModel, "y1 + y2 ~ x", {"copula": "frank"}),
    "clayton": (gl.BivariateModel, "y1 + y2 ~ x", {"copula": "clayton"}),
    "recursive": (gl.BivariateModel, ["y1 ~ x + z", "y2 ~ y1 + x"], {}),
    "selection": (gl.BivariateModel, ["y1 ~ x + z", "seen ~ x"], {"observed": "selection"}),
    "product": (gl.BivariateModel, ["both ~ z", "both ~ x"], {"observed": "product"}),
    "random intercept": (gl.RandomInterceptModel, "y ~ x + g", {"groups": "unit"}),
    "slopes": (gl.MixedModel, "cbind(m, n - m) ~ x + g + (x | unit)", {"link": "probit"}),
    "nested": (gl.MixedModel, "cbind(m, n - m) ~ x + g + (1 | unit/wave)", {}),
    "wide intercept": (gl.RandomInterceptModel, "y1 + y2 + y3 ~ x", {"link": "probit"}),
    "multivariate": (gl.MultivariateProbit, "y1 + y2 + y3 ~ x", {"points": 64}),
    "long": (
        gl.MultivariateProbit,
        "y ~ x",
        {"groups": "unit", "outcome": "wave", "points": 64, "correlation": "exchangeable"},
    ),
}

ABSORBED = {"absorbed", "absorbed linear"}
LINEAR = {"linear", "absorbed linear"}
BOUNDED = {"log", "identity"}
WITHOUT_PRIOR = {"linear", "fractional", "instrumented", *ABSORBED}
MIXED = {"slopes", "nested"}


def build(name, data=None, **more):
    kind, formula, options = MODELS[name]
    return kind.from_formula(formula, simulated() if data is None else data, **options | more)


def miscoded(rows, wrong=1, code=9999.0):
    """A strong effect of x, which in a few failures is recorded as `code`."""
    rng = np.random.default_rng(5)
    x, z = rng.normal(size=(2, rows))
    y = (1.6 * x + rng.logistic(size=rows) > 0) * 1
    x[:wrong], y[:wrong] = code, 0
    return pd.DataFrame({"x": x, "z": z, "y": y})
