"""Gunduz and Fokoue's (2015) comparison of four links, with fits that all converge.

The simulation settings are our own: 199 evenly spaced x in [-3, 3], and a cauchit truth with the
intercept 1 and the slope 2. The first argument is the number of splits of spam, by default 10.
"""

import sys

import numpy as np
import pandas as pd

import glmlinks as gl

LINKS = ["probit", "compit", "cauchit", "logit"]
rng, x = np.random.default_rng(1), np.linspace(-3, 3, 199)


def simulated():
    return pd.DataFrame({"x": x, "y": 1 + 2 * x > rng.standard_cauchy(len(x))})


models = [gl.logit("y ~ x", simulated()) for _ in range(200)]
slopes = np.array(
    [[m.clone(link=k).fit().params["x"] for k in ("logit", "probit")] for m in models]
)
line, r_squared = np.polyfit(*slopes.T, 1), np.corrcoef(slopes.T)[0, 1] ** 2
print(
    f"200 samples: probit slope = {line[1]:.3f} + {line[0]:.3f} x logit slope, "
    f"R-squared {r_squared:.3f}"
)

pima = gl.logit("type ~ .", gl.datasets.load("pima"))
crabs = gl.logit("sex ~ FL + RW + CL + BD", gl.datasets.load("crabs"), success="M")
for name, model in (("pima", pima), ("crabs", crabs)):
    comparison = gl.compare_links(model, ["logit", "probit"])
    print(
        f"\nProbit over logit coefficients on {name}, against {np.sqrt(np.pi / 8):.3f} in theory:"
    )
    print(comparison.coef_ratios["probit"].round(3).to_dict())

grid = np.linspace(-15, 15, 10_000)
classes = np.array([gl.links.resolve(link).inverse(grid) > 0.5 for link in LINKS])
disagreement = pd.DataFrame((classes[:, None] != classes).mean(axis=2), LINKS, LINKS)
print("\nShare of indices in [-15, 15] classified differently", disagreement.round(3), sep="\n")

spam = gl.logit("type ~ .", gl.datasets.load("spam"), success="spam")
spam_splits = int(sys.argv[1]) if __name__ == "__main__" and len(sys.argv) > 1 else 10
runs = {"simulated data": (models[0], 1000), "pima": (pima, 1000), "spam": (spam, spam_splits)}
comparisons = {n: gl.compare_links(m, LINKS, splits, seed=1) for n, (m, splits) in runs.items()}
for name, comparison in comparisons.items():
    print(
        f"\nTest error on {name}", comparison.split_summary().round(3), comparison.verdict, sep="\n"
    )

separated = comparisons["spam"].penalized_splits
print(
    f"\nOn spam, {separated} of {spam_splits} training sets were separated.\n"
    "The paper reports mean errors of 0.10 for probit and 0.13 for compit. Neither appears here,\n"
    "so those most likely measure fits that failed. The links differ much more in likelihood:"
)
print(comparisons["spam"].table[["llf", "delta_aic"]].round(1))
if __name__ == "__main__":
    comparisons["pima"].plot().savefig("pima_links.png", dpi=110)
