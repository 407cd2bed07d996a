import time
import tracemalloc

import numpy as np
import pandas as pd

import glmlinks as gl


def timed(function, budget=3.0, most=200):
    """The best time of as many runs as fit in the budget, and the result."""
    best, started = np.inf, time.perf_counter()
    for run in range(most):
        before = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - before)
        if time.perf_counter() - started > budget * (1 if run else 3):
            break
    return best, result


def peak_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def print_header(*names):
    print("\n| " + " | ".join(names) + " |\n|" + "---|" * len(names))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def design(rows, columns, rng, correlation=0.0):
    """A constant, and standard normal predictors."""
    x = rng.standard_normal((rows, columns + 1))
    if correlation:
        x = (1 - correlation) ** 0.5 * x + correlation**0.5 * x[:, :1]
    x[:, 0] = 1
    return x


def binary(rows, columns, link="logit", seed=0, correlation=0.0, intercept=None):
    rng = np.random.default_rng(seed)
    x = design(rows, columns, rng, correlation)
    coefficients = rng.normal(0, 0.3, columns + 1) * min(1, (20 / columns) ** 0.5)
    coefficients[0] = coefficients[0] if intercept is None else intercept
    return (rng.random(rows) < gl.links.resolve(link).inverse(x @ coefficients)) * 1.0, x


def correlated(rows, columns, outcomes=2, rho=0.5, seed=0):
    rng = np.random.default_rng(seed)
    x = design(rows, columns, rng)
    errors = (1 - rho) ** 0.5 * rng.standard_normal((rows, outcomes))
    errors += rho**0.5 * rng.standard_normal((rows, 1))
    return (x @ rng.normal(0, 0.3, (columns + 1, outcomes)) + errors > 0) * 1.0, x


def grouped(rows, columns, count, seed=0):
    rng = np.random.default_rng(seed)
    x, groups = design(rows, columns, rng), np.arange(rows) * count // rows
    latent = x @ rng.normal(0, 0.3, columns + 1) + rng.standard_normal(count)[groups]
    return (latent + rng.standard_normal(rows) > 0) * 1.0, x, groups


def panel(rows, columns, persons, others, seed=0):
    """A frame with effects of "id" and of "other": years if those are few, or else crossed."""
    rng = np.random.default_rng(seed)
    x, person = design(rows, columns, rng), np.arange(rows) * persons // rows
    other = np.arange(rows) % others if others <= 100 else rng.integers(others, size=rows)
    index = x @ rng.normal(0, 0.3, columns + 1) + rng.standard_normal(persons)[person]
    index += rng.normal(0, 0.5, others)[other]
    return as_frame((index + rng.logistic(size=rows) > 0) * 1.0, x, id=person, other=other)


def as_frame(y, x, /, **more):
    """A frame, and the right-hand side of its predictors."""
    predictors = {f"x{j}": x[:, j] for j in range(1, x.shape[1])}
    outcomes = {"y": y} if y.ndim == 1 else {f"y{j + 1}": c for j, c in enumerate(y.T)}
    return pd.DataFrame({**outcomes, **predictors, **more}), " + ".join(predictors)
