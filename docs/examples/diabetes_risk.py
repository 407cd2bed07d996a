"""Epidemiology: the risk factors for diabetes, and a validated prediction model."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import glmlinks as gl

pima = gl.datasets.load("pima")
pima["weight"] = pd.cut(pima["bmi"], [0, 30, 35, 100], labels=["under 30", "30 to 35", "over 35"])

crude = gl.logit("type ~ weight", pima).fit()
adjusted = gl.logit("type ~ weight + glu + np.log2(ped) + rcs(age, 3)", pima).fit()
ratios = adjusted.odds_ratios(per={"glu": 10}, method="profile")
table = gl.table(
    {"Crude": crude.odds_ratios(method="profile"), "Adjusted": ratios},
    drop="age",
    digits=2,
    labels={"weight": "BMI", "glu": "Glucose", "np.log2(ped)": "Family history, per doubling"},
    title="Diabetes in Pima women",
)
print(table)

risks = adjusted.get_prediction(average=True, atexog={"weight": pima["weight"].cat.categories})
print(risks.pairwise("tukey"))

validation = adjusted.validate(seed=1)
print(validation)

figure, axes = plt.subplots(1, 3, figsize=(11.5, 3.4), layout="constrained")
ratios.plot(axes[0])
adjusted.plot_effects("ped", at="overall", ax=axes[1])
adjusted.calibration().plot(axes[2])
if __name__ == "__main__":
    Path("diabetes_risk.html").write_text(table.as_html())
    figure.savefig("diabetes_risk.png", dpi=110)
