"""Simulation-based calibration of the sampler: python -m benchmarks.calibration [replications].

Parameters come from the prior and data from the model. If the sampler is right, the truth's rank
among the posterior's draws is uniform.
"""

import sys
import warnings

import numpy as np
from scipy import special, stats

import glmlinks as gl

PRIOR = gl.bayes.Prior(coef=stats.norm(0, 0.8), precision=stats.gamma(2))
X = np.column_stack([np.ones(48), np.resize([-1.0, 0, 1], 48)])


def binomial(rng):
    b = PRIOR.coef.rvs(2, random_state=rng)
    return b, lambda: gl.BinomialModel(
        X @ b > np.log(rng.standard_exponential(48)), X, link="cloglog"
    )


def bivariate(rng):
    b, rho = PRIOR.coef.rvs((2, 2), random_state=rng), rng.uniform(-1, 1)
    errors = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 48)
    return [*b.ravel(), rho], lambda: gl.BivariateModel(X @ b.T + errors > 0, X)


def random_intercept(rng):
    b, sigma = PRIOR.coef.rvs(2, random_state=rng), PRIOR.precision.rvs(random_state=rng) ** -0.5
    groups = np.arange(48) // 3
    y = rng.random(48) < special.expit(X @ b + sigma * rng.normal(size=16)[groups])
    return [*b, sigma], lambda: gl.RandomInterceptModel(y, X, groups=groups)


CASES = {"binomial": binomial, "bivariate": bivariate, "random intercept": random_intercept}


def ranks(name, replications):
    rng, found = np.random.default_rng(0), []
    while len(found) < replications:
        truth, model = CASES[name](rng)
        try:
            model = model()
        except ValueError:  # a constant outcome; choosing on the data alone keeps ranks uniform
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the chains are short on purpose
            draws = gl.bayes.sample(model, PRIOR, draws=250, seed=rng, progress=False).draws
        found.append((draws < truth).mean())
    return np.array(found)


def uniformity(found):
    """A Kolmogorov-Smirnov p-value for each parameter."""
    return stats.kstest(found, "uniform").pvalue


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(
        "| Model | Least p-value of uniform ranks | Truth inside the 90% interval |\n|---|---|---|"
    )
    for case in CASES:
        shares = ranks(case, count)
        inside = 100 * (np.abs(shares - 0.5) < 0.45).mean(axis=0)
        print(
            f"| {case} | {uniformity(shares).min():.2f} | "
            f"{inside.min():.1f}% to {inside.max():.1f}% |"
        )
