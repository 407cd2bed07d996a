"""A probit with its effects, and then two outcomes together under two links."""

import textwrap

import glmlinks as gl

swiss = gl.datasets.load("swiss_labor")
results = gl.probit("participation ~ . + I(age**2)", swiss).fit()
print(results.get_margeff())  # results.summary() has the coefficients

health = gl.datasets.load("health_insurance")
model = gl.biprobit("health + insurance ~ age + married", health)
print("\nHealth and insurance, modelled together: does the link matter?")
print(textwrap.fill(gl.compare_links(model, ["probit", "t8"]).verdict, 78))
