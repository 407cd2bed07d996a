"""Coverage and size by simulation: python -m benchmarks.coverage [replications] [pattern].

The predictors are fixed, and the outcomes come from latent variables that are drawn here, not by
the library. The variable w has no effect, so its tests should reject 5% of the time.
"""

import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy import special, stats

import glmlinks as gl


def predictors(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "w", "z"])
    return frame.assign(unit=np.arange(rows) // 4, index=0.2 + 0.6 * frame["x"])


def normals(rng, rows, rho, size=2):
    return rng.multivariate_normal(np.zeros(size), rho + (1 - rho) * np.eye(size), rows).T


# A case takes predictors and a generator. It returns the model, the truth, and options of `fit`.


def logit(d, rng):
    return (
        gl.logit("y ~ x + w", d.assign(y=d["index"] > rng.logistic(size=len(d)))),
        [0.2, 0.6, 0],
        {},
    )


def clustered(d, rng):
    errors = (rng.normal(size=len(d)) + rng.normal(size=len(d))[d["unit"]]) / 2**0.5
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}
    return gl.probit("y ~ x + w", d.assign(y=d["index"] > errors)), [0.2, 0.6, 0], options


def overdispersed(d, rng):
    chance = special.expit(d["index"])
    return d.assign(n=10, s=rng.binomial(10, rng.beta(4 * chance, 4 * (1 - chance))))


def quasi_binomial(d, rng):
    return gl.logit("s ~ x + w", overdispersed(d, rng), trials="n"), [0.2, 0.6, 0], {"scale": "X2"}


def beta_binomial(d, rng):
    model = gl.BetaBinomialModel.from_formula("s ~ x + w", overdispersed(d, rng), trials="n")
    return model, [0.2, 0.6, 0, 0.2], {}


def linear(d, rng):
    data = d.assign(y=0.5 + 0.1 * d["x"] > rng.random(len(d)))
    return gl.LinearProbabilityModel.from_formula("y ~ x + w", data), [0.5, 0.1, 0], {}


def heteroskedastic(d, rng, slope=0.4):
    data = d.assign(y=d["index"] > np.exp(slope * d["z"]) * rng.normal(size=len(d)))
    return (
        gl.HeteroskedasticModel.from_formula("y ~ x + w", data, scale_formula="~ z"),
        [0.2, 0.6, 0, slope],
        {},
    )


def bivariate(d, rng, rho=0.5, link="probit"):
    u, v = normals(rng, len(d), rho) / (
        np.sqrt(rng.chisquare(8, len(d)) / 8) if link == "t8" else 1
    )
    data = d.assign(a=d["index"] > u, b=-0.4 * d["x"] > v)
    return gl.biprobit(["a ~ x + w", "b ~ x"], data, link=link), [0.2, 0.6, 0, 0, -0.4, rho], {}


def copula(d, rng, name, theta):
    """The second outcome is drawn given the first, from the copula's textbook formula."""
    p, q = stats.norm.cdf([d["index"], -0.4 * d["x"]])
    if name == "clayton":
        both = (p**-theta + q**-theta - 1) ** (-1 / theta)
    elif name == "frank":
        both = -np.log1p(np.expm1(-theta * p) * np.expm1(-theta * q) / np.expm1(-theta)) / theta
    else:
        s = 1 + (theta - 1) * (p + q)
        both = (s - np.sqrt(s * s - 4 * theta * (theta - 1) * p * q)) / (2 * (theta - 1))
    a = rng.random(len(d)) < p
    data = d.assign(a=a, b=rng.random(len(d)) < np.where(a, both / p, (q - both) / (1 - p)))
    return gl.biprobit(["a ~ x + w", "b ~ x"], data, copula=name), [0.2, 0.6, 0, 0, -0.4, theta], {}


def recursive(d, rng, rho=0.4):
    u, v = normals(rng, len(d), rho)
    data = d.assign(b=(b := (d["z"] > v) * 1), a=d["index"] - 0.5 * b > u)
    return gl.biprobit(["a ~ x + w + b", "b ~ z"], data), [0.2, 0.6, 0, -0.5, 0, 1, rho], {}


def selection(d, rng, rho=0.4):
    u, v = normals(rng, len(d), rho)
    data = d.assign(b=0.3 + d["z"] > v, a=d["index"] > u)
    return (
        gl.biprobit(["b ~ z", "a ~ x + w"], data, observed="selection"),
        [0.3, 1, 0.2, 0.6, 0, rho],
        {},
    )


def product(d, rng, rho=0.3):
    u, v = normals(rng, len(d), rho)
    data = d.assign(y=(0.8 + 1.2 * d["x"] > u) & (0.8 + 1.2 * d["z"] > v))
    return (
        gl.biprobit(["y ~ x + w", "y ~ z"], data, observed="product"),
        [0.8, 1.2, 0, 0.8, 1.2, rho],
        {},
    )


def random_intercept(d, rng, sigma=1.5):
    latent = d["index"] + sigma * rng.normal(size=len(d))[d["unit"]]
    data = d.assign(y=latent > rng.logistic(size=len(d)))
    return (
        gl.RandomInterceptModel.from_formula("y ~ x + w", data, groups="unit"),
        [0.2, 0.6, 0, sigma],
        {},
    )


def multivariate(d, rng, rho=0.4):
    u, v, t = normals(rng, len(d), rho, 3)
    data = d.assign(a=d["index"] > u, b=-0.4 * d["x"] > v, c=t < 0.3)
    model = gl.MultivariateProbit.from_formula(["a ~ x + w", "b ~ x", "c ~ 1"], data, points=64)
    return model, [0.2, 0.6, 0, 0, -0.4, 0.3, rho, rho, rho], {}


def bounded(d, rng, link, truth):
    chance = gl.links.resolve(link).inverse(truth[0] + truth[1] * d["x"])
    data = d.assign(y=chance > rng.random(len(d)))
    return gl.BinomialModel.from_formula("y ~ x + w", data, link=link), truth, {}


def fractional(d, rng):
    chance = special.expit(d["index"])
    data = d.assign(y=np.round(rng.beta(2 * chance, 2 * (1 - chance)), 3))
    return gl.FractionalModel.from_formula("y ~ x + w", data), [0.2, 0.6, 0], {}


def instrumented(d, rng, rho=0.4):
    u, v = normals(rng, len(d), rho)
    data = d.assign(e=(e := 0.7 * d["z"] + v), y=d["index"] - 0.5 * e + u > 0)
    model = gl.ivprobit(["y ~ x + w + e", "e ~ x + w + z"], data)
    return model, [0.2, 0.6, 0, -0.5, 0, 0, 0, 0.7, 1, rho], {}


def without(case, **options):
    return lambda d, rng: case(d, rng, **options)


def no_overdispersion(d, rng):
    data = d.assign(n=10, s=rng.binomial(10, special.expit(d["index"])))
    return gl.BetaBinomialModel.from_formula("s ~ x + w", data, trials="n"), None, {}


def independent(name):
    return lambda d, rng: (bivariate(d, rng, 0)[0].clone(copula=name), None, {})


# Each: the rows, the case, and the case in which the model's own null hypothesis holds.
CASES = {
    "logit": (500, logit, None),
    "probit, clustered": (800, clustered, None),
    "quasi-binomial": (200, quasi_binomial, None),
    "beta-binomial": (200, beta_binomial, no_overdispersion),
    "log link": (800, without(bounded, link="log", truth=[-1, 0.2, 0]), None),
    "identity link": (800, without(bounded, link="identity", truth=[0.5, 0.1, 0]), None),
    "fractional": (500, fractional, None),
    "IV probit": (1000, instrumented, without(instrumented, rho=0)),
    "linear probability": (500, linear, None),
    "heteroskedastic probit": (1500, heteroskedastic, without(heteroskedastic, slope=0)),
    "bivariate probit": (800, bivariate, without(bivariate, rho=0)),
    "bivariate t8": (800, without(bivariate, link="t8"), without(bivariate, rho=0, link="t8")),
    "Plackett": (800, without(copula, name="plackett", theta=4), independent("plackett")),
    "Frank": (800, without(copula, name="frank", theta=3), independent("frank")),
    "Clayton": (800, without(copula, name="clayton", theta=1), independent("clayton")),
    "recursive": (1500, recursive, without(recursive, rho=0)),
    "selection": (1500, selection, without(selection, rho=0)),
    "product": (3000, product, without(product, rho=0)),
    "random intercept": (1000, random_intercept, without(random_intercept, sigma=0)),
    "trivariate probit": (600, multivariate, without(multivariate, rho=0)),
}


def study(name, replications):
    warnings.simplefilter("ignore")
    rows, case, null_case = CASES[name]
    data, rng = predictors(rows), np.random.default_rng(1)
    covered, rejected, failures, true_effects = [], [], 0, None
    for _ in range(replications):
        model, truth, options = case(data, rng)
        results = model.fit(**options)
        if true_effects is None or case is instrumented:  # whose regressor is drawn anew
            seen = data.assign(e=model.exog[0][:, -1]) if case is instrumented else data
            up, down = (model.predict(truth, seen.assign(x=seen["x"] + h)) for h in (1e-5, -1e-5))
            slopes = np.atleast_1d(np.mean(up - down, axis=0) / 2e-5)
            true_effects = slopes[np.abs(slopes) > 1e-9]
        low, high = np.vstack([results.conf_int(), results.get_margeff(variables="x").conf_int()]).T
        values = np.concatenate([truth, true_effects])
        covered.append((low <= values) & (values <= high))
        null = next(f"{n} = 0" for n in model.param_names if n.endswith("w"))
        ratio = None if case is fractional else results.lr_test(null)
        tests = [results.wald_test(null), ratio, results.score_test(r_matrix=null)]
        tests += [null_case(data, rng)[0].fit().lr_test()] if null_case else []
        rejected.append([np.nan if test is None else test.pvalue < 0.05 for test in tests])
        failures += not results.converged
    shares = 100 * np.mean(covered, axis=0)
    sizes = ["" if np.isnan(size) else f"{100 * size:.1f}" for size in np.mean(rejected, axis=0)]
    spans = [
        " to ".join(dict.fromkeys([f"{part.min():.1f}", f"{part.max():.1f}"]))
        for part in np.split(shares, [len(truth)])
    ]
    return [name, f"{rows:,}", *spans, *sizes, *[""] * (4 - len(sizes)), failures]


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    names = [name for name in CASES if re.search(sys.argv[2] if len(sys.argv) > 2 else "", name)]
    print(
        "| Model | Rows | Parameters | Average effects | "
        "Wald | LR | Score | Own test | Not converged |"
    )
    print("|---" * 9 + "|")
    with ProcessPoolExecutor() as pool:
        for cells in pool.map(study, names, [count] * len(names)):
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
