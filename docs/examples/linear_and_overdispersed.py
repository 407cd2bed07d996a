"""A linear probability model against a probit, and three ways to treat overdispersed counts."""

import pandas as pd

import glmlinks as gl

swiss, formula = gl.datasets.load("swiss_labor"), "participation ~ . + I(age**2)"
linear = gl.LinearProbabilityModel.from_formula(formula, swiss).fit()
fits = {"linear": linear, "probit": gl.probit(formula, swiss).fit()}
effects = {
    n: f.get_margeff().summary_frame().set_index("term")["estimate"] for n, f in fits.items()
}
print(linear.summary(), "\nAverage effects agree:", pd.DataFrame(effects).round(4), sep="\n")
print("\nFitted values do not, at the extremes:")
print(pd.DataFrame({name: fit.fittedvalues.describe() for name, fit in fits.items()}).round(3))

rats, formula = gl.datasets.load("lirat"), "cbind(R, N - R) ~ hb + C(grp)"
model = gl.logit(formula, rats)
fits = {
    "binomial": model.fit(),
    "quasi": model.fit(scale="X2"),
    "robust": model.fit(cov_type="HC3"),
    "beta-binomial": gl.BetaBinomialModel.from_formula(formula, rats).fit(),
}
print("", fits["binomial"].overdispersion(), fits["beta-binomial"].summary(), sep="\n\n")
print("\nThe binomial's errors are too small:")
print(pd.DataFrame({name: fit.bse for name, fit in fits.items()}).dropna().round(3))
