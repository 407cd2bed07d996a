"""The IV probit, against its closed form and a likelihood that is written out here."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

import glmlinks as gl
from tests.support import close, numerical_jacobian

MROZ = gl.datasets.load("mroz")
OWN = "educ + exper + age + kidslt6"


def fit(instruments, data=MROZ, **options):
    return gl.ivprobit([f"inlf ~ {OWN} + nwifeinc", f"nwifeinc ~ {OWN} + {instruments}"], data).fit(
        **options
    )


def test_one_instrument_gives_the_rescaled_control_function():
    results, first = fit("huseduc"), smf.ols(f"nwifeinc ~ {OWN} + huseduc", MROZ).fit()
    second = smf.probit(f"inlf ~ {OWN} + nwifeinc + v", MROZ.assign(v=first.resid)).fit(disp=0)
    sigma = np.sqrt(first.ssr / len(MROZ))
    scale = np.hypot(1, second.params["v"] * sigma)
    expected = [
        *second.params[:-1] / scale,
        *first.params,
        sigma,
        second.params["v"] * sigma / scale,
    ]
    close(results.params.to_numpy(), expected, 1e-7)
    close(results.llf, first.llf + second.llf)
    close(results.first_stage_f, first.tvalues["huseduc"] ** 2, 1e-6)
    assert list(results.params.index[[5, -3, -2, -1]]) == [
        "inlf~nwifeinc",
        "nwifeinc~huseduc",
        "sigma",
        "rho",
    ]
    index = second.model.exog[:, :-1] @ expected[:6]
    close(results.predict(MROZ.drop(columns="huseduc")), stats.norm.cdf(index))
    close(
        results.get_margeff(variables="nwifeinc").estimate,
        stats.norm.pdf(index).mean() * expected[5],
    )
    text = str(results.summary())
    assert "exogeneity" in text and "First-stage F" in text and "Anderson-Rubin" in text
    close(results.anderson_rubin()[0], results.conf_int().loc["inlf~nwifeinc"], 0, 0.004)
    robust = fit("huseduc", cov_type="HC0").first_stage_f
    close(robust, first.get_robustcov_results("HC1").tvalues[-1] ** 2, 1e-5)


def written_out(params, y, x, z, w):
    count = w.shape[1]
    own, first, sigmas, rhos = np.split(params, np.cumsum([x.shape[1], z.shape[1] * count, count]))
    matrix = np.eye(count + 1)
    matrix[np.triu_indices(count + 1, 1)] = rhos
    matrix = (matrix + np.triu(matrix, 1).T) * np.outer([*sigmas, 1], [*sigmas, 1])
    v, slopes = (
        w - z @ first.reshape(count, -1).T,
        np.linalg.solve(matrix[:-1, :-1], matrix[-1, :-1]),
    )
    index = (x @ own + v @ slopes) / np.sqrt(1 - slopes @ matrix[-1, :-1])
    return np.sum(
        stats.norm.logcdf((2 * y - 1) * index)
        + stats.multivariate_normal(cov=matrix[:-1, :-1]).logpdf(v)
    )


@pytest.mark.parametrize("endogenous", [["nwifeinc"], ["nwifeinc", "educ"]])
def test_three_instruments_match_an_independent_likelihood(endogenous):
    left = " + ".join(endogenous)
    results = gl.ivprobit(
        [f"inlf ~ age + {left}", f"{left} ~ age + huseduc + motheduc + fatheduc"], MROZ
    ).fit()
    x, z = results.model.exog[:2]

    def loglike(params):
        return written_out(params, MROZ["inlf"].to_numpy(), x, z, MROZ[endogenous].to_numpy())

    params, errors = results.params.to_numpy(), results.bse.to_numpy()
    close(results.llf, loglike(params), 1e-11)
    best = optimize.minimize(
        lambda step: -loglike(params + step * errors), np.full(len(params), 0.1)
    )
    assert -best.fun < results.llf + 1e-7
    hessian = numerical_jacobian(
        lambda s: numerical_jacobian(lambda t: loglike(params + t * errors), s, 1e-3),
        0 * params,
        1e-3,
    )
    close(np.diag(np.linalg.inv(-hessian)), 1, 2e-3)
    assert results.lr_test().df == len(endogenous)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_regressors_unit_does_not_matter(unit):
    plain, scaled = (
        fit("huseduc + motheduc"),
        fit("huseduc + motheduc", MROZ.assign(nwifeinc=MROZ["nwifeinc"] * unit)),
    )
    close(scaled.tvalues[:-2], plain.tvalues[:-2], 1e-5)
    close(scaled.anderson_rubin() * unit, plain.anderson_rubin(), 1e-5)


@pytest.mark.slow
def test_anderson_rubin_holds_its_level_under_a_weak_instrument():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        z, v, e = rng.normal(size=(3, 400))
        w = 0.07 * z + v
        data = pd.DataFrame({"z": z, "w": w, "y": 0.5 * w - 0.8 * v + 0.6 * e > 0})
        low, high = gl.ivprobit(["y ~ w", "w ~ z"], data).fit().anderson_rubin().T
        covered.append(((low <= 0.5) & (high >= 0.5)).any())
    assert 0.89 < np.mean(covered) < 1


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        (["inlf ~ age + educ", "educ ~ age"], "0 excluded instrument"),
        (["inlf ~ age + educ", "educ ~ huseduc"], "lacks age"),
        (["inlf ~ age + d", "d ~ age + huseduc"], "biprobit"),
        (["inlf ~ age", "educ ~ age + huseduc"], "must be a term"),
        ("inlf ~ age", "first stage"),
    ],
)
def test_refusals_name_the_cause(formulas, message):
    with pytest.raises(ValueError, match=message):
        gl.ivprobit(formulas, MROZ.assign(d=(MROZ["educ"] > 12) * 1))
