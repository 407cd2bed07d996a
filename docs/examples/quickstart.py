"""A probit with its effects, and then two outcomes together under two links."""

import glmlinks as gl

swiss = gl.datasets.load("swiss_labor")
results = gl.probit("participation ~ . + I(age**2)", swiss).fit()
print(results.summary(), results.get_margeff().summary(), sep="\n\n")

health = gl.datasets.load("health_insurance")
for link in ("probit", "t8"):
    model = gl.BivariateModel.from_formula("health + insurance ~ age + married", health, link=link)
    results = model.fit()
    print("", results.summary(), "", results.get_margeff().summary(), sep="\n")
