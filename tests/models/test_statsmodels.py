"""Our models and results in the hands of statsmodels' tools, and of its users' habits."""

import inspect

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.base.model import GenericLikelihoodModel, LikelihoodModelResults
from statsmodels.imputation import mice
from statsmodels.stats import sandwich_covariance
from statsmodels.stats.mediation import Mediation

import glmlinks as gl
from tests.support import build, close, simulated

DATA = simulated()
FORMULA = "y ~ x + g"
PROBIT = sm.families.Binomial(sm.families.links.Probit())


def pair(**options):
    """The same probit, ours and statsmodels' GLM."""
    ours = gl.probit(FORMULA, DATA, **options).fit()
    theirs = sm.GLM(DATA["y"], ours.model.exog, PROBIT, **options).fit(method="newton", tol=1e-12)
    return ours, theirs


@pytest.mark.parametrize("options", [{}, {"freq_weights": DATA["repeats"]}])
def test_the_habits_of_glm(options):
    ours, theirs = pair(**options)
    params = theirs.params.to_numpy()
    close(ours.resid_working, theirs.resid_working, 1e-6)
    close(ours.pearson_chi2, theirs.pearson_chi2, 1e-6)
    close(ours.info_criteria("aic", dk_params=2), theirs.info_criteria("aic", dk_params=2))
    close(ours.model.predict(params, ours.model.exog), theirs.predict())
    close(ours.predict(ours.model.exog[:5], transform=False), theirs.predict()[:5], 1e-6)
    for observed in (True, False):
        close(
            ours.model.hessian_factor(params, observed=observed),
            theirs.model.hessian_factor(params, observed=observed),
            1e-6,
        )


def test_the_habits_of_probit():
    ours, glm = pair()
    theirs = sm.Probit(DATA["y"], ours.model.exog).fit(disp=0)
    close(ours.resid_generalized, theirs.resid_generalized, 1e-6)
    close(ours.info_criteria("bic"), theirs.bic)
    close(ours.get_hat_matrix_diag(), glm.get_hat_matrix_diag(observed=False), 1e-6)
    close(ours.pseudo_rsquared("cs"), glm.pseudo_rsquared("cs"), 1e-6)
    close(ours.pseudo_rsquared("mcf"), theirs.prsquared, 1e-6)
    matrix, other = np.eye(4)[1:3], 2 * theirs.cov_params().to_numpy()
    for test in ("wald_test", "t_test", "f_test"):
        options = {"scalar": True} if test == "wald_test" else {}
        close(
            getattr(ours, test)(matrix, cov_p=other).pvalue,
            getattr(theirs, test)(matrix, cov_p=other, **options).pvalue,
            1e-5,
        )


def test_sandwiches_of_statsmodels_count_frequency_weights():
    weighted = gl.probit(FORMULA, DATA, freq_weights="repeats")
    repeated = smf.probit(FORMULA, DATA.loc[DATA.index.repeat(DATA["repeats"])])
    expected = repeated.fit(cov_type="HC0", disp=0).cov_params()
    close(sandwich_covariance.cov_white_simple(weighted.fit(), False), expected, 1e-5)
    plain = gl.probit(FORMULA, DATA)
    clustered = plain.fit(cov_type="cluster", cov_kwds={"groups": "cluster", "use_correction": 0})
    found = sandwich_covariance.cov_cluster(plain.fit(), DATA["cluster"], use_correction=False)
    close(found, clustered.cov_params())


def test_multiple_imputation_is_that_of_logit():
    holes = DATA[["y", "x", "z"]].assign(x=DATA["x"].mask(DATA.index % 7 == 0))

    def pooled(kind, **options):
        imputed = mice.MICEData(holes, rng=0)
        return mice.MICE("y ~ x + z", kind, imputed, **options).fit(2, 3)

    ours, theirs = pooled(gl.BinomialModel), pooled(sm.Logit, fit_kwds={"disp": 0})
    close([ours.params, ours.bse], [theirs.params, theirs.bse], 1e-6)
    assert "BinomialModel" in str(ours.summary())


@pytest.mark.parametrize("by_formula", [True, False])
@pytest.mark.parametrize("method", ["parametric", "boot"])
def test_mediation_is_that_of_probit(by_formula, method):
    data = DATA.assign(m=DATA["x"] + DATA["y1"])

    def effects(kind, **options):
        if by_formula:
            outcome = kind.from_formula("y ~ m + y1 + g", data, **options)
            models = outcome, smf.ols("m ~ y1 + z", data), "y1", "m"
        else:
            outcome = kind(
                data["y"].to_numpy(), sm.add_constant(data[["m", "y1"]]).values, **options
            )
            models = (
                outcome,
                sm.OLS(data["m"].values, sm.add_constant(data["y1"].values)),
                [2, 1],
                1,
            )
        mediation = Mediation(*models, outcome_fit_kwargs={"disp": 0})
        return mediation.fit(method, 8, rng=0).summary()

    close(effects(gl.BinomialModel, link="probit"), effects(sm.Probit), 1e-5, 1e-8)


def test_mediation_refuses_what_it_would_lose():
    outcome = gl.logit("y ~ x + y1", DATA, offset="exposure")
    with pytest.raises(ValueError, match="would lose its weights, offsets"):
        Mediation(outcome, smf.ols("x ~ y1", DATA), "y1", "x").fit(method="boot", n_rep=2)


def public(kind):
    return sorted(name for name in dir(kind) if not name.startswith("_"))


@pytest.mark.parametrize("name", ["binary", "linear", "beta-binomial", "bivariate", "long"])
def test_every_inherited_member_works_or_refuses(name):
    results = build(name).fit()
    params, row = results.params.to_numpy(), np.eye(len(results.params))[1]
    arguments = {"params": params, "r_matrix": row, "model": results.model, "term_name": "g"}
    refused = set()
    for owner, base in [(results.model, GenericLikelihoodModel), (results, LikelihoodModelResults)]:
        for member in set(public(base)) - {"from_formula", "save", "load", "remove_data"}:
            try:
                if callable(value := getattr(owner, member)):
                    needed = inspect.signature(value).parameters.values()
                    value(
                        *(arguments[p.name] for p in needed if p.default is p.empty and p.kind < 2)
                    )
            except ValueError as error:
                assert "se " in str(error)  # it says what to use instead
                refused.add(member)
    several = set() if name in ("binary", "linear") else {"hessian_factor"}
    assert refused == {"initialize", "t_test_pairwise"} | several
    close(results.model.reduceparams(results.model.expandparams(params)), params)
    assert isinstance(results.params, pd.Series)
