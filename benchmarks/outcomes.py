"""Doses, weak instruments and risks near 1, by simulation: python -m benchmarks.outcomes."""

import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy import special

import glmlinks as gl
from benchmarks.common import print_header, print_row
from tests.models.test_bounded_links import by_slsqp, near_one

RUNS = 1000


def doses(seed):
    rng, dose = np.random.default_rng(seed), 2.0 ** np.arange(6)
    data = pd.DataFrame({"dose": dose, "dead": rng.binomial(20, special.expit(np.log(dose) - 2))})
    table = (
        gl.logit("dead ~ np.log(dose)", data, trials=20).fit().effective_dose("dose", [0.5, 0.9])
    )
    (low, high), truth = table.conf_int().T, np.exp(2 + special.logit([0.5, 0.9]))
    return dict(
        zip(["ED50 covered", "ED90 covered"], (low <= truth) & (truth <= high), strict=True)
    )


def weak_instruments(seed):
    rng, found = np.random.default_rng(seed), {}
    for count in (1, 3):
        z, (v, e) = rng.normal(size=(1000, count)), rng.normal(size=(2, 1000))
        w = z.sum(axis=1) * (2 / 1000) ** 0.5 + v  # so that F is 3 on average
        data = pd.DataFrame(z).add_prefix("z").assign(w=w, y=0.5 * w - 0.8 * v + 0.6 * e > 0)
        results = gl.ivprobit(["y ~ w", f"w ~ {' + '.join(data.columns[:count])}"], data).fit()
        sets = {"Anderson-Rubin": results.anderson_rubin(), "Wald": results.conf_int().iloc[[1]]}
        for name, ends in sets.items():
            low, high = np.asarray(ends).T
            found[f"{name} covered, {count} instrument(s)"] = ((low <= 0.5) & (high >= 0.5)).any()
    return found


def risks_near_one(seed):
    found = {}
    for link in ("log", "identity"):
        model = gl.BinomialModel.from_formula("y ~ x + z + g", near_one(seed), link=link)
        results = model.fit()
        found[f"{link}: converged"] = results.converged
        found[f"{link}: on the boundary"] = results.fittedvalues.max() > 1 - 1e-9
        found[f"{link}: below SLSQP"] = results.llf < by_slsqp(model.endog, model.exog, link) - 1e-8
    return found


if __name__ == "__main__":
    print_header("What", "Percent of runs")
    with ProcessPoolExecutor(initializer=warnings.simplefilter, initargs=["ignore"]) as pool:
        for study in (doses, weak_instruments, risks_near_one):
            for name, share in pd.DataFrame(pool.map(study, range(RUNS))).mean().items():
                print_row(name, f"{100 * share:.1f}")
