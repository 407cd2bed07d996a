"""The textbook analysis of Swiss labour participation, with R's conventions for errors."""

import pandas as pd

import glmlinks as gl

swiss = gl.datasets.load("swiss_labor")
formula = "participation ~ . + I(age^2)"
logit = gl.logit(formula, swiss).fit()
probit = gl.probit(formula, swiss).fit(information="expected")
print(logit.summary(), probit.summary(), sep="\n\n")
print(f"Deviance {logit.deviance:.1f}; null deviance {logit.null_deviance:.1f}")
print("Deviance residuals:", logit.resid_dev.quantile([0, 0.25, 0.5, 0.75, 1]).round(3).tolist())

woman = {"income": 11, "age": 3.3, "education": 12, "youngkids": 1, "oldkids": 1}
predictions = logit.predict({**woman, "foreign": ["no", "yes"]})
print("\nA Swiss and a foreign woman who are otherwise alike:", predictions.round(4).tolist())

crude = gl.logit("participation ~ foreign", swiss).fit()
print("\nThe crude ratio, and then those that hold the other terms constant:")
print(crude.odds_ratios(), logit.odds_ratios(), sep="\n\n")

# Age has two terms, so its odds ratio depends on where it is taken. It is in decades.
a_year_older = {
    age: logit.contrast({"age": age + 0.1}, {"age": age}, "odds_ratio", at="mean") for age in (3, 5)
}
print("", *a_year_older.values(), logit.get_margeff(), sep="\n\n")

larger = gl.logit(formula + " + I(education^2)", swiss).fit()
wald, lr = larger.wald_test("I(education ** 2) = 0"), gl.lrtest(logit, larger)
print(f"\nA square of education: Wald {wald.statistic:.2f}, LR {lr.statistic:.2f}")
print(f"McFadden's R-squared: logit {logit.prsquared:.4f}, probit {probit.prsquared:.4f}")
print("Observed, in rows, by predicted:", logit.pred_table(), probit.pred_table(), sep="\n")
print("Probit probabilities:", probit.fittedvalues.describe().round(4).to_dict())

sandwich = probit.model.fit(cov_type="HC0", information="expected")
table = {"logit / probit": logit.params / probit.params, "sandwich error": sandwich.bse}
print("", pd.DataFrame(table).round(4), probit.roc(), sep="\n\n")

figures = {"effects": probit.plot_effects(), "diagnostics": probit.plot_diagnostics()}
if __name__ == "__main__":
    for name, figure in figures.items():
        figure.savefig(f"swiss_{name}.png", dpi=110)
