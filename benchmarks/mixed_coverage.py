"""Bias and coverage of multilevel fits: python -m benchmarks.mixed_coverage [replications]."""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import glmlinks as gl
from benchmarks.common import print_header, print_row

COEFFICIENTS = [0.2, 0.6]


def slope(rng):
    groups = np.arange(2000) // 20
    x, effects = rng.normal(size=2000), rng.normal(size=(2, 100))[:, groups]
    shift = effects[0] + 0.7 * (0.3 * effects[0] + 0.91**0.5 * effects[1]) * x
    return {"x": x, "a": groups}, shift, "(x | a)", [1, 0.7]


def nested(rng):
    families = np.repeat(np.arange(1200), rng.integers(1, 5, 1200))
    shift = rng.normal(0, 0.8, 100)[families // 12] + rng.normal(0, 1.5, 1200)[families]
    columns = {"x": rng.normal(size=len(shift)), "a": families // 12, "b": families}
    return columns, shift, "(1 | a/b)", [0.8, 1.5]


def crossed(rng):
    persons, items = np.arange(4000) // 4, rng.integers(60, size=4000)
    shift = rng.normal(0, 1.5, 1000)[persons] + rng.normal(0, 0.8, 60)[items]
    return (
        {"x": rng.normal(size=4000), "a": persons, "b": items},
        shift,
        "(1 | a) + (1 | b)",
        [1.5, 0.8],
    )


CASES = {
    "a slope, in 100 groups of 20": slope,
    "1,200 groups of one to four, within 100": nested,
    "1,000 persons of four rows, by 60 items": crossed,
}


def study(name, runs):
    rng, covered, ratios, failures = np.random.default_rng(0), [], [], 0
    for _ in range(runs):
        columns, shift, random, spreads = CASES[name](rng)
        latent = np.polyval(COEFFICIENTS[::-1], columns["x"]) + shift
        frame = pd.DataFrame(columns).assign(y=latent > rng.logistic(size=len(shift)))
        results = gl.logit(f"y ~ x + {random}", frame).fit()
        (low, high), truth = results.conf_int()[:4].to_numpy().T, [*COEFFICIENTS, *spreads]
        covered.append((low <= truth) & (truth <= high))
        ratios.append(results.params[2:4] / spreads)
        failures += not results.converged
    numbers = np.append(np.mean(covered, axis=0), np.mean(ratios, axis=0) - 1).reshape(-1, 2)
    return [name, *(f"{first:.1f}, {second:.1f}" for first, second in 100 * numbers), failures]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print_header("Design", "Coefficients", "Standard deviations", "Their bias", "Not converged")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(study, CASES, [runs] * len(CASES)):
            print_row(*row)
