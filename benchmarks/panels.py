"""Bias and coverage with absorbed effects: python -m benchmarks.panels [replications]."""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy import stats

import glmlinks as gl
from benchmarks.common import print_header, print_row

PERSONS, SLOPES = 2000, np.array([0.5, 0.5])
ERRORS = {"logit": stats.logistic, "probit": stats.norm}


def study(design, runs):
    """The predictors, one normal and one binary, are fixed and correlated with the effects."""
    (link, waves), rng = design, np.random.default_rng(0)
    person, year = np.divmod(np.arange(PERSONS * waves), waves)
    effect, errors = rng.normal(size=PERSONS)[person], ERRORS[link]
    x, latent = rng.normal(size=(2, len(person))) + effect / 2
    frame = pd.DataFrame({"id": person, "year": year, "x": x, "d": (latent > 0) * 1})
    base = SLOPES[0] * x + effect + rng.normal(0, 0.3, waves)[year]
    index = base + SLOPES[1] * frame["d"]
    change = errors.cdf(base + SLOPES[1]) - errors.cdf(base)
    truth = np.array([*SLOPES, SLOPES[0] * errors.pdf(index).mean(), change.mean()])
    plain, estimates, covered = [], [], []
    for _ in range(runs):
        frame["y"] = index > errors.rvs(size=len(index), random_state=rng)
        model = gl.BinomialModel.from_formula("y ~ x + d | id + year", frame, link=link)
        results = model.fit()
        effects = results.get_margeff()
        low, high = np.vstack([results.conf_int(), effects.conf_int()]).T
        plain.append(model.fit(bias_correction=False).params / SLOPES)
        estimates.append(np.append(results.params, effects.estimate) / truth)
        covered.append((low <= truth) & (truth <= high))
    biases = 100 * np.append(np.mean(plain, axis=0), np.mean(estimates, axis=0)) - 100
    numbers = np.append(biases, 100 * np.mean(covered, axis=0)).reshape(-1, 2)
    return [link, waves, *(f"{first:.1f}, {second:.1f}" for first, second in numbers)]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    designs = list(itertools.product(ERRORS, (6, 20)))
    biases = ["Uncorrected bias", "Bias", "Bias of effects"]
    print_header("Link", "Waves", *biases, "Coverage", "Coverage of effects")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(study, designs, [runs] * len(designs)):
            print_row(*row)
