"""Hahn and Soyer's (2008) study of links for correlated outcomes: all 32 cells.

The data are a reconstruction, since the paper does not say how the discordant pairs fall across
the levels of x. Its "logit" is the bivariate t(8) in the multivariate link model, and the logistic
of scale 2/pi in the random effects model, whose DIC is conditional on the intercepts.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import glmlinks as gl

PRIOR = gl.bayes.Prior(coef=stats.norm(0, 50**0.5), precision=stats.gamma(0.05, scale=20))
LINKS = {"probit": "probit", "t8": "t8", "logistic(2/pi)": gl.links.Logit(2 / np.pi)}
MODELS = {"multivariate_link": gl.BivariateModel, "random_effects": gl.RandomInterceptModel}
designs = gl.datasets.load("hahn_soyer")
paper = pd.read_csv(Path(__file__).with_name("hahn_soyer_tables.csv"), index_col=[0, 1, 2, 3])

print(
    "Chambers and Cox (1967) showed that links differ most at an extreme level (EI) of x: one at\n"
    "the end of its range, which holds most of the sample, and where nearly everyone succeeds.\n"
    "The links' tails then decide the fit. The NEI designs have no such level.\n"
)
for name, cells in designs.groupby("design"):
    (neither, second), (first, both) = table = cells.pivot_table(
        "count", "y1", "y2", "sum"
    ).to_numpy()
    phi = (both * neither - first * second) / np.sqrt(table.sum(0).prod() * table.sum(1).prod())
    top = cells[cells["x"] == cells["x"].max()]
    share, rate = top["count"].sum() / 90, np.average(top["y1"], weights=top["count"])
    print(
        f"{name:13} phi {phi:.3f}; the top level has {share:.0%} of the units, {rate:.0%} successes"
    )


def run_cell(design, n, model, link):
    cells = designs[designs["design"] == design].assign(count=lambda d: d["count"] * n // 90)
    built = MODELS[model].from_formula("y1 + y2 ~ x", cells, link=LINKS[link], freq_weights="count")
    posterior = gl.bayes.sample(built, PRIOR, draws=10_000, seed=1, progress=False)
    dic = posterior.dic(focus="conditional")
    return dic.dbar, dic.pd, dic.dic, float(posterior.log_marginal_likelihood())


ours = pd.DataFrame([run_cell(*cell) for cell in paper.index], paper.index, paper.columns)
beside = pd.concat({"ours": ours, "paper": paper}, axis=1).swaplevel(axis=1)
for number, n in ((1, 90), (2, 450)):
    print(f"\nTable {number}: fit at n = {n}")
    print(beside.xs(n, level="n")[["dic", "dbar", "pd"]].round(1).to_string())
print("\nTable 3: log marginal likelihoods")
print(beside["log_marginal_likelihood"].unstack("n").round(1).to_string())

is_probit = ours.index.get_level_values("link") == "probit"
gap = (
    ours["dic"][~is_probit].droplevel("link") - ours["dic"][is_probit].droplevel("link")
).unstack()
print("\nDIC of the logit less that of the probit; under 3 is indecisive", gap.round(1), sep="\n")

size = gap.abs().unstack("n")
claims = {
    "1. Extreme levels widen the gap": pd.concat(
        [size.loc[f"EI_{level}"] - size.loc[f"NEI_{level}"] for level in ("moderate", "high")]
    ),
    "2. Higher correlation narrows it": pd.concat(
        [size.loc[f"{kind}_moderate"] - size.loc[f"{kind}_high"] for kind in ("NEI", "EI")]
    ),
    "3. With random effects the probit is no worse": gap[["random_effects"]]
    .stack()
    .swaplevel(0, 2),
}
for claim, margins in claims.items():
    print(f"\n{claim}:")
    for model, margin in margins.groupby(level=0):
        # Half a point of DIC is about the Monte Carlo error of a difference of differences.
        agree, disagree = (margin > 0.5).sum(), (margin < -0.5).sum()
        verdict = "holds" if agree > 1 and not disagree else "does not hold in general"
        print(f"   {model}: {verdict} ({agree} of {len(margin)} for, {disagree} against)")

shares = np.arange(1, 1000) / 1000
logistic, student = LINKS["logistic(2/pi)"](shares), gl.links.StudentT(8)(shares)
slope = np.polyfit(logistic, student, 1)[0]
figure, ax = plt.subplots(figsize=(4.2, 4), layout="constrained")
ax.plot(logistic, student, ".", markersize=3)
ax.plot(logistic, slope * logistic, color="0.3", linewidth=0.8, label=f"slope {slope:.4f}")
ax.set(
    xlabel="Logistic(2/pi) quantile", ylabel="t(8) quantile", title="Probabilities 0.001 to 0.999"
)
ax.legend(frameon=False)
print(f"\nFigure 1: the t(8) quantiles are {slope:.4f} times the logistic's.")
if __name__ == "__main__":
    figure.savefig("hahn_soyer_figure_1.png", dpi=110)
