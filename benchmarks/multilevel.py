"""The multilevel workloads of `targets`. Answers are coefficients; the peers' are approximate."""

import os

import numpy as np
import pandas as pd

import glmlinks as gl
from benchmarks.common import as_frame, design, timed

ROWS = 100_000


def simulated(effects, **groups):
    rng = np.random.default_rng(0)
    x = design(ROWS, 5, rng)
    index = x @ rng.normal(0, 0.3, 6) + effects(
        x, lambda name, sd: rng.normal(0, sd, ROWS)[groups[name]]
    )
    return as_frame((index + rng.logistic(size=ROWS) > 0) * 1.0, x, **groups)


def ours(formula, frame):
    def fit():
        results = gl.logit(formula, frame).fit()
        results.bse  # noqa: B018
        assert results.converged
        return np.sort(results.params[: -results.model.k_extra])

    return timed(fit)


def glmm(formula, frame, groups, points=1):
    import glmm

    frame = frame.astype(dict.fromkeys(groups, str))
    return timed(lambda: np.sort(glmm.fit(frame, formula, "binomial", nagq=points).beta))


def gpboost(frame, right, groups):
    import gpboost

    x = np.column_stack([np.ones(len(frame)), frame[right.split(" + ")]])

    def fit():
        model = gpboost.GPModel(group_data=frame[groups].to_numpy(), likelihood="bernoulli_logit")
        model.fit(y=frame["y"].to_numpy(), X=x)
        return np.sort(np.asarray(model.get_coef(std_err=True))[0])

    return timed(fit)


def slope():
    groups = np.arange(ROWS) // 50
    frame, right = simulated(lambda x, draw: draw("g", 1) + x[:, 1] * draw("g", 0.5), g=groups)
    formula = f"y ~ {right} + (1 + x1 | g)"
    return ours(formula, frame), {"glmm, 5 points": lambda: glmm(formula, frame, ["g"], 5)}


def nested():
    groups = {"a": np.arange(ROWS) // 200, "b": np.arange(ROWS) // 5}
    frame, right = simulated(lambda x, draw: draw("a", 0.5) + draw("b", 1), **groups)
    formula = f"y ~ {right} + (1 | a) + (1 | b)"
    return ours(formula, frame), {"GPBoost": lambda: gpboost(frame, right, ["a", "b"])}


def crossed():
    groups = {"a": np.arange(ROWS) // 20, "b": np.random.default_rng(1).integers(200, size=ROWS)}
    frame, right = simulated(lambda x, draw: draw("a", 1) + draw("b", 0.5), **groups)
    formula = f"y ~ {right} + (1 | a) + (1 | b)"
    return ours(formula, frame), {"glmm": lambda: glmm(formula, frame, ["a", "b"])}


def contraception():
    women = gl.datasets.load("contraception")
    women = women.assign(use=(women["use"] == "Y") * 1.0, age2=women["age"] ** 2)
    women["town"] = (women["urban"] == "Y") * 1.0
    formula = "use ~ age + age2 + town + livch + (1 + town | district)"
    return ours(formula, women), {"glmm, 5 points": lambda: glmm(formula, women, ["district"], 5)}


def verbagg():
    """Needs verbagg.csv, from lme4, in the folder GLMLINKS_EXTERNAL_DATA."""
    answers = pd.read_csv(os.path.join(os.environ["GLMLINKS_EXTERNAL_DATA"], "verbagg.csv"))
    answers["r2"] = (answers["r2"] == "Y") * 1.0
    formula = "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
    return ours(formula, answers), {"glmm": lambda: glmm(formula, answers, ["id"])}


WORKLOADS = {
    "multilevel: a slope, 100,000 x 5 in 2,000 groups": (slope, 6, 1e-2),
    "multilevel: 20,000 groups of 5 within 500": (nested, 2, 1e-1),
    "multilevel: 5,000 by 200 crossed levels": (crossed, 2, 1e-2),
    "multilevel: contraception with a slope": (contraception, 2, 1e-2),
}
if "GLMLINKS_EXTERNAL_DATA" in os.environ:
    WORKLOADS["multilevel: verbagg, crossed"] = (verbagg, 1, 1e-2)
