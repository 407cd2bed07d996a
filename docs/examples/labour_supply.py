"""Economics: do young children weaken the pull of education into work?"""

from pathlib import Path

import glmlinks as gl

mroz = gl.datasets.load("mroz").assign(young=lambda women: women["kidslt6"] > 0)
terms = "educ * young + exper + I(exper**2) + age + nwifeinc"
first_stage = "nwifeinc ~ educ * young + exper + I(exper**2) + age + huseduc"

# The husband's schooling instruments the family's other income.
fits = {
    "Linear": gl.LinearProbabilityModel.from_formula(f"inlf ~ {terms}", mroz).fit(),
    "Probit": gl.probit(f"inlf ~ {terms}", mroz).fit(cov_type="robust"),
    "IV probit": gl.ivprobit([f"inlf ~ {terms}", first_stage], mroz).fit(cov_type="robust"),
}
names = {
    "educ": "Years of schooling",
    "young": "A child under 6",
    "exper": "Years of work",
    "age": "Age",
    "nwifeinc": "Other income ($1,000)",
}
effects = {name: fit.get_margeff() for name, fit in fits.items()}
table = gl.table(effects, stars=True, labels=names, title="Married women's participation")
print(table)

# An interaction on the probability scale is a difference between two effects.
probit = fits["Probit"]
print(probit.get_margeff(variables="educ", atexog={"young": [False, True]}).pairwise())
print(probit.contrast({"educ": lambda years: years + 4}, by="young"))
peak = probit.nlcom(lambda b: {"peak of exper": -b["exper"] / (2 * b["I(exper ** 2)"])})
print(peak)

figure = probit.plot_effects(["educ", "exper"], by="young", at="overall")
if __name__ == "__main__":
    Path("labour_supply.tex").write_text(table.as_latex())
    figure.savefig("labour_supply.png", dpi=110)
