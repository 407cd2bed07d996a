"""Separation: the diagnosis and each remedy. Every southern state had an execution."""

import warnings

import pandas as pd

import glmlinks as gl

murder = gl.datasets.load("murder_rates")
model = gl.logit("I(executions > 0) ~ time + income + noncauc + lfp + southern", murder)
print(gl.detect_separation(model))

# If the separation is real, report the limit: the other estimates are those of the other states.
with warnings.catch_warnings():
    warnings.simplefilter("ignore", gl.SeparationWarning)
    limit = model.fit()
low, high = limit.conf_int(method="profile").loc["southern[T.yes]"]
print("", limit.summary(), f"Profile interval for southern: {low:.2f} to {high}", sep="\n")

# If it is an accident of a small sample, shrink.
fits = {
    "limit": limit,
    "firth": model.fit_regularized("firth"),
    "jeffreys": model.fit_regularized("jeffreys"),
    "cauchy": model.fit_regularized("cauchy"),
    "ridge": model.fit_regularized("ridge", alpha=1),
}
print("", pd.DataFrame({name: fit.params for name, fit in fits.items()}).round(3), sep="\n")
print("\nPenalised profile intervals for Firth's fit:")
print(fits["firth"].conf_int(method="profile").round(3))
print("", fits["firth"].get_margeff(), sep="\n")
