"""The application in section 5 of Hahn and Soyer (2008), on health and insurance.

Their survey sample is not available. This keeps its form: two outcomes, and years of education,
which we assign from each person's highest degree.
"""

import numpy as np
import pandas as pd
from scipy import stats

import glmlinks as gl

YEARS = {
    "none": 10,
    "ged": 12,
    "highschool": 12,
    "other": 14,
    "bachelor": 16,
    "master": 18,
    "phd": 20,
}
PRIOR = gl.bayes.Prior(coef=stats.norm(0, 50**0.5), precision=stats.gamma(0.05, scale=20))

health = gl.datasets.load("health_insurance")
health["years"] = health["education"].map(YEARS) - 12
formula = "health + insurance ~ years"
models = {
    "bivariate t8": gl.BivariateModel.from_formula(formula, health, link="t8"),
    "bivariate probit": gl.BivariateModel.from_formula(formula, health),
    "random logit": gl.RandomInterceptModel.from_formula(
        formula, health, link=gl.links.Logit(2 / np.pi)
    ),
    "random probit": gl.RandomInterceptModel.from_formula(formula, health, link="probit"),
}
posteriors = {name: gl.bayes.sample(model, PRIOR, seed=1) for name, model in models.items()}

table = {}
for name, posterior in posteriors.items():
    draws = posterior.draws
    if "sigma" in draws:
        draws = draws.drop(columns="sigma").assign(**{"intercept variance": draws["sigma"] ** 2})
    table[name] = draws.apply(lambda values: f"{values.mean():.2f} ({values.std():.2f})")
print("Posterior means (sd)", pd.DataFrame(table).fillna("").to_string(), sep="\n")

columns = ["dic", "pd", "dic_verdict", "elpd_loo", "log_marginal_likelihood", "bayes_factor"]
print(
    "\nWith the intercepts integrated out",
    gl.bayes.compare(posteriors)[columns].round(2).to_string(),
    sep="\n",
)

conditional = {name: p.dic("conditional") for name, p in posteriors.items() if "random" in name}
print("\nConditional DIC:", {name: round(dic.dic, 1) for name, dic in conditional.items()})
shares = pd.DataFrame({name: dic.contributions.sum(axis=1) for name, dic in conditional.items()})
largest = health[["health", "insurance", "education"]].join(shares.round(2)).drop_duplicates()
print(
    "\nThe largest contributions to the deviance",
    largest.nlargest(4, "random probit").to_string(),
    sep="\n",
)
