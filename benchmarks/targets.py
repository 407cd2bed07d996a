"""The speed targets, each as a ratio to its fastest peer in the same run."""

import functools
import re
import time

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
lazy from arviz_stats.base import array_stats

import glmlinks as gl
from benchmarks import multilevel, programs
from benchmarks.common import (
    as_frame,
    binary,
    correlated,
    grouped,
    panel,
    print_header,
    print_row,
    seconds,
    timed,
)

SWISS = "participation ~ income + age + education + youngkids + oldkids + foreign + I(age**2)"
PAPER = gl.bayes.Prior(coef=stats.norm(0, 50**0.5), precision=stats.gamma(0.05, scale=20))
SM_LINKS = {"logit": "Logit", "probit": "Probit", "cloglog": "CLogLog", "cauchit": "Cauchy"}

# A workload returns our (time, answer), and for each peer a function that returns the same.


def with_errors(model):
    results = model.fit()
    results.bse  # noqa: B018
    return np.asarray(results.params)


def statsmodels_fit(y, x, link):
    if link in ("logit", "probit"):
        results = getattr(sm, SM_LINKS[link])(y, x).fit(disp=0)
    else:
        results = sm.GLM(
            y, x, sm.families.Binomial(getattr(sm.families.links, SM_LINKS[link])())
        ).fit()
    results.bse  # noqa: B018
    return results


def scikit_learn(y, x):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, tol=1e-8, fit_intercept=False, max_iter=10_000)
    return timed(lambda: model.fit(x, y).coef_[0])


def glum(y, x):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", alpha=0, fit_intercept=False, gradient_tol=1e-8
    )
    return timed(lambda: model.fit(x, y).coef_)


def array_fit(y, x, link):
    peers = {"statsmodels": lambda: timed(lambda: statsmodels_fit(y, x, link).params)}
    if link == "logit":
        peers |= {"scikit-learn": lambda: scikit_learn(y, x), "glum": lambda: glum(y, x)}
    return timed(lambda: with_errors(gl.BinomialModel(y, x, link=link))), peers


def formula_fit(frame, formula):
    def theirs():
        results = smf.logit(formula, frame).fit(disp=0)
        results.bse  # noqa: B018
        return results.params.to_numpy()

    return timed(lambda: with_errors(gl.logit(formula, frame))), {
        "statsmodels": lambda: timed(theirs)
    }


def large_formula():
    frame, right = as_frame(*binary(1_000_000, 20))
    return formula_fit(frame, f"y ~ {right}")


def swiss_numeric():
    swiss = gl.datasets.load("swiss_labor")
    return swiss.assign(participation=(swiss["participation"] == "yes") * 1)


def bivariate(link):
    y, x = correlated(100_000, 10)
    frame, right = as_frame(y, x)

    def fit(link):
        return gl.BivariateModel.from_formula(f"y1 + y2 ~ {right}", frame, link=link).fit()

    if link == "t8":
        return timed(lambda: fit("t8").converged), {
            "our probit": lambda: timed(lambda: fit("probit").converged)
        }
    command = f"biprobit y1 y2 const {right.replace('+', '')}"
    return timed(lambda: fit(link).llf), {"gretl": lambda: programs.gretl(frame, "", command)}


def effects(rows, columns, by_formula):
    y, x = binary(rows, columns)
    frame, right = as_frame(y, x)
    ours = (gl.logit(f"y ~ {right}", frame) if by_formula else gl.BinomialModel(y, x)).fit()
    theirs = statsmodels_fit(y, x, "logit")
    return timed(lambda: ours.get_margeff().margeff_se), {
        "statsmodels": lambda: timed(lambda: theirs.get_margeff().margeff_se)
    }


def separation(is_separated):
    y, x = binary(30_000, 10)
    if is_separated:
        x[:, -1] = y * (np.arange(len(y)) % 50 == 0)
    code = """took <- system.time(fit <- glm(y ~ ., binomial, d, method = "detect_separation"))[3]
    cat("RESULT", took, as.numeric(fit$outcome), "\\n")"""
    ours = timed(lambda: float(bool(gl.detect_separation(gl.BinomialModel(y, x)))))
    return ours, {
        "detectseparation": lambda: programs.r(as_frame(y, x)[0], "detectseparation", code)
    }


def firth():
    y, x = binary(100_000, 20)

    def theirs():
        from firthmodels import FirthLogisticRegression

        FirthLogisticRegression().fit(x[:500, 1:], y[:500])  # compiles, if numba is installed
        return timed(lambda: FirthLogisticRegression(fit_intercept=False).fit(x, y).coef_)

    return timed(lambda: gl.BinomialModel(y, x).fit_regularized("firth").params), {
        "firthmodels": theirs
    }


def random_intercept():
    y, x, groups = grouped(100_000, 10, 10_000)
    frame, right = as_frame(y, x, g=groups + 1, t=np.arange(len(y)) % 10 + 1)
    command = f"probit y const {right.replace('+', '')} --random-effects --quadpoints=12"
    model = functools.partial(
        gl.RandomInterceptModel.from_formula, f"y ~ {right}", frame, groups="g", link="probit"
    )
    return timed(lambda: model().fit().llf), {
        "gretl": lambda: programs.gretl(frame, "setobs g t --panel-vars", command)
    }


def per_thousand(took, draws):
    """Seconds for 1,000 effective draws of the slowest parameter, and the posterior means."""
    least = array_stats.ess(np.moveaxis(draws, 2, 0)).min()
    return 1000 * took / least, draws.mean(axis=(0, 1))


def our_posterior(model):
    took, posterior = timed(lambda: gl.bayes.sample(model(), PAPER, seed=1, progress=False))
    return per_thousand(took, posterior.draws.to_numpy().reshape(4, -1, posterior.draws.shape[1]))


def nutpie(build, names):
    """Compilation is not counted."""
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        build(pm)
    compiled = nutpie.compile_pymc_model(model)
    took, trace = timed(
        lambda: nutpie.sample(compiled, draws=4000, chains=4, cores=2, seed=1, progress_bar=False)
    )
    parts = [np.asarray(trace.posterior[name]).reshape(4, 4000, -1) for name in names]
    return per_thousand(took, np.concatenate(parts, axis=2))


def logit_posterior(y, x):
    def build(pm):
        # Orthogonal columns, as an expert would give a sampler with a diagonal metric.
        q, r = np.linalg.qr(x)
        free = pm.Flat("free", shape=x.shape[1])
        b = pm.Deterministic("b", pm.math.dot(np.linalg.inv(r), free))
        pm.Potential("prior", pm.logp(pm.Normal.dist(0, 50**0.5), b).sum())
        pm.Bernoulli("y", logit_p=pm.math.dot(q, free), observed=y)

    return our_posterior(lambda: gl.BinomialModel(y, x)), {"nutpie": lambda: nutpie(build, ["b"])}


def swiss_posterior():
    model = gl.logit(SWISS, swiss_numeric())
    return logit_posterior(model.endog, model.exog)


def study_rows():
    cells = gl.datasets.load("hahn_soyer").query("design == 'EI_moderate'")
    return cells.loc[cells.index.repeat(5 * cells["count"]), ["x", "y1", "y2"]]


def bivariate_posterior():
    rows = study_rows()
    code = """x <- kronecker(cbind(1, d$x), diag(2))[, c(1, 3, 2, 4)]
    data <- list(p = 2, y = c(rbind(d$y1, d$y2)), X = x)
    took <- system.time(capture.output(fit <- rmvpGibbs(data,
                                       Mcmc = list(R = 40000, nprint = 0))))[3]
    s <- fit$sigmadraw
    draws <- cbind(fit$betadraw / sqrt(s[, c(1, 1, 4, 4)]), s[, 2] / sqrt(s[, 1] * s[, 4]))
    cat("RESULT", took, t(draws), "\\n")"""

    def bayesm():
        took, *draws = programs.r(rows, "bayesm", code)
        return per_thousand(took, np.reshape(draws, (1, -1, 5))[:, 1000:])

    return our_posterior(lambda: gl.biprobit("y1 + y2 ~ x", rows)), {"bayesm": bayesm}


def intercept_posterior(y, x):
    def build(pm):
        b = pm.Normal("b", 0, 50**0.5, shape=(2, x.shape[1]))
        sigma = pm.Deterministic("sigma", pm.Gamma("precision", 0.05, 0.05) ** -0.5)
        index = pm.math.dot(x, b.T) + sigma * pm.Normal("z", 0, 1, shape=(len(y), 1))
        pm.Potential("y", pm.logcdf(pm.Normal.dist(), (2 * y - 1) * index).sum())

    ours = our_posterior(lambda: gl.RandomInterceptModel(y, x, link="probit"))
    return ours, {"nutpie": lambda: nutpie(build, ["b", "sigma"])}


def from_r(frame, package, code):
    took, *answer = programs.r(frame, package, code)
    return took, answer


def survey():
    y, x = binary(1_000_000, 10)
    psu, weights = np.arange(len(y)) % 400, np.random.default_rng(1).uniform(1, 5, len(y))
    frame, right = as_frame(y, x, psu=psu, stratum=psu // 4, w=weights)
    design = {"sampling_weights": "w", "strata": "stratum", "psu": "psu"}
    code = f"""took <- system.time({{
      design <- svydesign(~psu, strata = ~stratum, weights = ~w, data = d)
      m <- svyglm(y ~ {right}, design, family = quasibinomial)
    }})[[3]]
    cat("RESULT", took, SE(m), "\\n")"""
    ours = timed(lambda: gl.logit(f"y ~ {right}", frame, **design).fit().bse.to_numpy())
    return ours, {"svyglm": lambda: from_r(frame, "survey", code)}


def bootstrap():
    frame, right = as_frame(*binary(5000, 10), id=np.arange(5000) // 50)
    options = {"cov_type": "bootstrap", "cov_kwds": {"groups": "id", "seed": 1}}
    code = f"""took <- system.time(
      v <- vcovBS(glm(y ~ {right}, binomial, d), cluster = ~id, R = 999))[[3]]
    cat("RESULT", took, sqrt(diag(v)), "\\n")"""
    ours = timed(lambda: gl.logit(f"y ~ {right}", frame).fit(**options).bse.to_numpy())
    return ours, {"vcovBS": lambda: from_r(frame, "sandwich", code)}


def conditional():
    y, x, groups = grouped(1_000_000, 10, 100_000)
    frame, right = as_frame(y, x, id=groups)
    code = f"""took <- system.time(m <- clogit(y ~ {right} + strata(id), d))[[3]]
    cat("RESULT", took, coef(m), "\\n")"""
    ours = timed(lambda: with_errors(gl.clogit(f"y ~ {right}", frame, groups="id")))
    return ours, {"survival": lambda: from_r(frame, "survival", code)}


def absorbed(others, linear=False):
    frame, right = panel(1_000_000, 10, 100_000, others)
    formula = f"y ~ {right} | id + other"
    call = f"feols({formula}, d)" if linear else f"feglm({formula}, d, 'logit')"
    code = f"""setFixest_nthreads(2)
    took <- min(replicate(3, system.time(se(m <<- {call}))[[3]]))
    cat("RESULT", took, coef(m), "\\n")"""
    build = gl.LinearProbabilityModel.from_formula if linear else gl.logit
    took, _ = timed(lambda: with_errors(build(formula, frame)))
    # The time includes our correction; the answer to compare is without it.
    answer = build(formula, frame).fit(bias_correction=False).params.to_numpy()
    return (took, answer), {"fixest": lambda: from_r(frame, "fixest", code)}


def splits():
    model = gl.logit("type ~ .", gl.datasets.load("pima"))
    y, x = model.endog, model.exog

    def loop():
        rng, errors = np.random.default_rng(1), []
        for _ in range(1000):
            test, train = np.split(rng.permutation(len(y)), [67])
            families = (
                sm.families.Binomial(getattr(sm.families.links, name)())
                for name in SM_LINKS.values()
            )
            fits = (sm.GLM(y[train], x[train], family).fit() for family in families)
            errors.append([np.mean((fit.predict(x[test]) > 0.5) != y[test]) for fit in fits])
        return np.mean(errors, axis=0)

    ours = timed(lambda: gl.compare_links(model, splits=1000, seed=1).test_error.mean().to_numpy())
    return ours, {"a loop over sm.GLM": lambda: timed(loop)}


# Each row: the workload, the target ratio, and how closely the answers must agree.
WORKLOADS = {
    "logit, 1,000,000 x 20, arrays": (lambda: array_fit(*binary(10**6, 20), "logit"), 4.5, 1e-5),
    "logit, 100,000 x 200": (lambda: array_fit(*binary(10**5, 200, seed=4), "logit"), 1.2, 1e-5),
    "probit, the same": (lambda: array_fit(*binary(10**6, 20, "probit"), "probit"), 8, 1e-5),
    "cloglog, the same": (lambda: array_fit(*binary(10**6, 20, "cloglog"), "cloglog"), 25, 1e-5),
    "cauchit, the same": (lambda: array_fit(*binary(10**6, 20, "cauchit"), "cauchit"), 25, 1e-5),
    "logit by formula, 1,000,000 x 20": (large_formula, 5, 1e-7),
    "logit by formula, Swiss, 872 x 7": (lambda: formula_fit(swiss_numeric(), SWISS), 3, 1e-7),
    "bivariate probit, 100,000 x 10": (lambda: bivariate("probit"), 10, 1e-3),
    "bivariate t8, the same": (lambda: bivariate("t8"), 0.5, 0),
    "average effects, 1,000,000 x 20": (lambda: effects(10**6, 20, False), 20, 1e-8),
    "average effects by formula, 100,000 x 10": (lambda: effects(10**5, 10, True), 2, 1e-8),
    "separation check, 30,000 x 10": (lambda: separation(False), 300, 0),
    "separation check, separated": (lambda: separation(True), 300, 0),
    "Firth logit, 100,000 x 20": (firth, 2, 1e-4),
    "random-intercept probit, 100,000 x 10": (random_intercept, 30, 5),
    "posterior, Swiss logit": (swiss_posterior, 5, 0.15),
    "posterior, bivariate probit, n = 450": (bivariate_posterior, 100, 0.1),
    "posterior, random-intercept probit, n = 450": (
        lambda: intercept_posterior(
            study_rows()[["y1", "y2"]].to_numpy(), sm.add_constant(study_rows()["x"].to_numpy())
        ),
        20,
        0.15,
    ),
    "posterior, logit, 5,000 x 15 continuous": (
        lambda: logit_posterior(*binary(5000, 15, seed=3)),
        2,
        0.02,
    ),
    "posterior, random intercepts, 450 x 2 continuous": (
        lambda: intercept_posterior(*correlated(450, 2, seed=3)),
        2,
        0.05,
    ),
    "survey logit, 1,000,000 x 10, 400 PSUs": (survey, 30, 1e-7),
    "999 cluster bootstrap refits, 5,000 x 10": (bootstrap, 20, 5e-3),
    "absorbed logit, 1,000,000 x 10, persons and years": (functools.partial(absorbed, 10), 5, 1e-6),
    "absorbed logit, 100,000 and 10,000 crossed levels": (
        functools.partial(absorbed, 10_000),
        5,
        1e-6,
    ),
    "absorbed linear probability, persons and years": (
        functools.partial(absorbed, 10, True),
        2,
        1e-6,
    ),
    "conditional logit, 100,000 groups of 10": (conditional, 20, 1e-5),
    **multilevel.WORKLOADS,
    "1,000 splits x 4 links, pima": (splits, 10, 0.01),
}


def race(workload, tolerance):
    """Our time; and the fastest installed peer, its time, and its answer's distance from ours."""
    (ours, answer), peers = workload()
    runs = []
    for name, peer in peers.items():
        try:
            took, theirs = peer()
        except ImportError:
            continue
        time.sleep(0.2)  # lets the peer's threads stop spinning
        runs.append((took, name, np.abs(np.subtract(answer, theirs, dtype=float)).max()))
    if not runs:
        return ours, "none installed", np.nan, ""
    took, name, gap = min(runs)
    return ours, name, took, f"{gap:.0e}" + " DISAGREE" * (not gap <= tolerance)


def main(pattern):
    print_header(
        "Workload", "glmlinks", "Fastest peer", "Its time", "Ratio", "Target", "Largest difference"
    )
    for name, (workload, target, tolerance) in WORKLOADS.items():
        if re.search(pattern, name):
            ours, peer, theirs, gap = race(workload, tolerance)
            verdict = f"{target:g}" + ", missed" * bool(theirs / ours < target)
            print_row(
                name, seconds(ours), peer, seconds(theirs), f"{theirs / ours:.3g}", verdict, gap
            )
