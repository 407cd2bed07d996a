"""The size of tests with few clusters, and the coverage of survey intervals."""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy import special

import glmlinks as gl
from benchmarks.common import print_header, print_row

CLUSTERS = [(count, is_equal) for count in (6, 12, 24, 50, 100) for is_equal in (True, False)]
SURVEYS = ["linearised", "with fpc", "domain", "replicates", "bootstrap"]


def clustered_data(count, is_equal, rng):
    """About 60 rows a cluster. A treatment of whole clusters has no effect."""
    sizes = np.ones(count) if is_equal else np.geomspace(1, 20, count)
    cluster = np.repeat(np.arange(count), np.round(60 * sizes / sizes.mean()).astype(int))
    treated = rng.permutation(count) < count / (2 if is_equal else 3)
    x, shared, own, other = rng.normal(size=(4, len(cluster)))
    index = 0.5 * x + rng.normal(0, 0.6, (3, count))[:, cluster]
    outcomes = {
        "y": index[0] + rng.logistic(size=len(x)) > 0,
        "y1": index[1] / 1.7 + (shared + own) / 2**0.5 > 0,
        "y2": index[2] / 1.7 + (shared + other) / 2**0.5 > 0,
    }
    return pd.DataFrame({"cluster": cluster, "x": x, "d": treated[cluster], **outcomes}) * 1


def sizes(design, runs):
    warnings.simplefilter("ignore")
    rng, p_values = np.random.default_rng(design), []
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}}
    for _ in range(runs):
        data = clustered_data(*design, rng)
        logit = gl.logit("y ~ d + x", data).fit(**options)
        p_values.append(
            [
                logit.get_robustcov_results("CR1", groups="cluster").pvalues["d"],
                logit.pvalues["d"],
                logit.get_margeff(variables="d").pvalues[0],
                gl.biprobit("y1 + y2 ~ d + x", data).fit(**options).pvalues["y1~d"],
                logit.lr_test("d = 0").pvalue,
                logit.wild_test("d = 0", reps=399, seed=rng).pvalue,
            ]
        )
    shares = 100 * np.mean(np.less_equal(p_values, 0.05), axis=0)
    return [design[0], "equal" if design[1] else "unequal", *(f"{s:.1f}" for s in shares)]


def population():
    """15 strata of 12 PSUs of 200 people. The slope varies by PSU, and x is skewed."""
    rng = np.random.default_rng(0)
    psu = np.repeat(np.arange(180), 200)
    x = rng.gamma(3, 0.6, len(psu)) + rng.normal(0, 0.4, 180)[psu]
    z, domain = rng.random((2, len(psu))) < [[0.4], [0.3]]
    level, slope = rng.normal(0, [[0.5], [0.2]], (2, 180))[:, psu]
    index = -1.5 + psu // 12 / 15 + level + (0.5 + slope) * x + 0.4 * z
    y = rng.random(len(psu)) < special.expit(index)
    columns = {"stratum": psu // 12, "psu": psu, "x": x, "z": z * 1, "y": y * 1, "domain": domain}
    return pd.DataFrame(columns)


def surveyed(people, kind, rng):
    """Whole PSUs without replacement; or with it, and then people at rates that depend on y."""
    if kind == "with fpc":
        drawn = rng.permuted(np.arange(180).reshape(15, 12), axis=1)[:, :4].ravel()
    else:
        drawn = np.repeat(np.arange(15) * 12, 2) + rng.integers(12, size=30)
    rows = people.iloc[(drawn[:, None] * 200 + np.arange(200)).ravel()].reset_index()
    rows["psu"] = rows.index // 200
    rates = np.ones(len(rows)) if kind == "with fpc" else np.where(rows["y"], 0.5, 0.25)
    rows = rows.assign(weight=1 / rates)[rng.random(len(rows)) < rates]
    design, options = {"strata": "stratum", "psu": "psu"}, {}
    if kind == "with fpc":
        design["fpc"] = 12
    elif kind == "domain":
        design["subset"] = "domain"
    elif kind == "bootstrap":
        options = {"cov_type": "bootstrap", "cov_kwds": {"reps": 199, "seed": rng}}
    elif kind == "replicates":  # JK2: in one stratum at a time, one PSU stands for both
        is_own = rows[["stratum"]].to_numpy() == np.arange(15)
        factors = np.where(is_own, 2 * (rows[["psu"]] % 2), 1)
        design = {"replicate_weights": factors * rows[["weight"]].to_numpy(), "replicate_scale": 1}
    return gl.logit("y ~ x + z", rows, sampling_weights="weight", **design).fit(**options)


def coverage(kind, runs):
    people, rng, covered = population(), np.random.default_rng(1), []
    census = gl.logit("y ~ x + z", people, subset="domain" if kind == "domain" else None).fit()
    truth = np.concatenate([census.params, census.get_margeff().margeff])
    for _ in range(runs):
        results = surveyed(people, kind, rng)
        low, high = np.vstack([results.conf_int(), results.get_margeff().conf_int()]).T
        covered.append((low <= truth) & (truth <= high))
    shares = np.split(100 * np.mean(covered, axis=0), [3])
    return [kind, *(f"{part.min():.1f} to {part.max():.1f}" for part in shares)]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1500
    with ProcessPoolExecutor() as pool:
        tests = ["Stata's", "Logit", "Average effect", "Bivariate probit", "LR", "Wild"]
        print_header("Clusters", "Sizes", *tests)
        for row in pool.map(sizes, CLUSTERS, [runs] * len(CLUSTERS)):
            print_row(*row)
        print_header("Survey errors", "Coefficients", "Average effects")
        for row in pool.map(coverage, SURVEYS, [runs] * len(SURVEYS)):
            print_row(*row)
