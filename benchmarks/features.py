"""Every public feature at three sizes, and fits to data of awkward shapes."""

import copy
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col

import glmlinks as gl
from benchmarks import targets
from benchmarks.common import (
    as_frame,
    binary,
    correlated,
    grouped,
    peak_megabytes,
    print_header,
    print_row,
    seconds,
    timed,
)


class Case:
    """Ten predictors, with a response of each kind, through one interface."""

    def __init__(self, rows, by_formula):
        self.rows, self.by_formula = rows, by_formula
        self.y, self.x, self.groups = grouped(rows, 10, rows // 10, seed=5)
        self.many = correlated(rows, 10, outcomes=3, seed=5)[0]
        rng = np.random.default_rng(5)
        chance = gl.links.Logit().inverse(self.x[:, 1] / 2 + rng.normal(0, 0.5, rows))
        won = rng.binomial(12, chance)
        self.counts = np.column_stack([won, 12 - won])
        more = {"y": self.y, "g": self.groups, "s": won, "f": 12 - won}
        self.frame, self.right = as_frame(self.many, self.x, **more)
        self.rare = (rng.random(rows) < 0.3 + 0.1 * np.tanh(self.x[:, 1:4].sum(axis=1))) * 1.0
        self.common = (rng.random(rows) < 0.8 + 0.1 * self.x[:, 1]) * 1.0
        self.frame = self.frame.assign(rare=self.rare, common=self.common, share=won / 12)
        self.frame["w"] = self.x[:, 1] + self.y + rng.normal(size=rows)
        self.frame["item"] = rng.integers(40, size=rows)
        self.frame["site"] = self.groups // 10
        self.frame["weight"] = rng.uniform(1, 3, rows)

    def column(self, name):
        return name if self.by_formula else self.frame[name].to_numpy()

    def multilevel(self, terms):
        return gl.logit(f"y ~ {self.right} + {terms}", self.frame).fit().bse

    def model(self, kind, left="y", **options):
        if self.by_formula:
            return kind.from_formula(f"{left} ~ {self.right}", self.frame, **options)
        responses = {"y": self.y, "cbind(s, f)": self.counts, "y1 + y2": self.many[:, :2]}
        responses |= {"rare": self.rare, "common": self.common, "share": self.counts[:, 0] / 12}
        return kind(responses.get(left, self.many), self.x, **options)

    def two_equations(self, observed):
        frame = self.frame.assign(z=self.frame["y1"] * self.frame["y2"])
        left = ("z", "z") if observed == "product" else ("y1", "y2")
        cause = " + y1" if observed == "both" else ""
        formulas = [f"{left[0]} ~ {self.right} - x1", f"{left[1]} ~ {self.right} - x2{cause}"]
        return gl.biprobit(formulas, frame, observed=observed)

    def peer(self, kind, **options):
        if self.by_formula:
            return getattr(smf, kind.lower())(f"y ~ {self.right}", self.frame, **options)
        return getattr(sm, kind)(self.y, self.x, **options)

    @property
    def new(self):
        return self.frame if self.by_formula else self.x

    @cached_property
    def fit(self):
        return self.model(gl.BinomialModel).fit()

    @cached_property
    def joint(self):
        return self.model(gl.BivariateModel, "y1 + y2").fit()

    @cached_property
    def mixed(self):
        return self.model(gl.RandomInterceptModel, groups=self.groups).fit()

    @cached_property
    def posterior(self):
        return gl.bayes.sample(self.fit, seed=1, progress=False)

    @cached_property
    def theirs(self):
        return self.peer("Logit").fit(disp=0)

    def fresh(self):
        """The fit without anything that it has remembered."""
        fit = self.fit
        return type(fit)(
            fit.model, replace(fit.inference, record={"covariance": fit.inference.errors})
        )

    def their_fresh(self):
        self.theirs._cache.clear()
        return self.theirs


def _cluster(case):
    return {"cov_type": "cluster", "cov_kwds": {"groups": case.groups, "use_correction": False}}


def _few_clusters(case):
    return case.fit.get_robustcov_results("cluster", groups=case.column("item"))


def _design(case):
    columns = {"sampling_weights": "weight", "strata": "site", "psu": "g"}
    return {option: case.column(name) for option, name in columns.items()}


def _auc(case):
    from sklearn.metrics import roc_auc_score

    return roc_auc_score(case.y, case.their_fresh().predict())


def _ridge(case):
    from sklearn.linear_model import LogisticRegression

    scaled = (case.x[:, 1:] - case.x[:, 1:].mean(axis=0)) / (
        deviations := case.x[:, 1:].std(axis=0)
    )
    return LogisticRegression(C=1.0, tol=1e-8).fit(scaled, case.y).coef_[0] / deviations


def _summary_llnull(results):
    results.summary().as_text()
    return results.llnull


def _ratio(params):
    return np.asarray(params)[1] / np.asarray(params)[2]


def _their_spline(case):
    spline = "cr(x1, knots=[0, 1], lower_bound=-1, upper_bound=2, constraints='center')"
    return smf.logit(f"y ~ {spline} + {case.right} - x1", case.frame).fit(disp=0).llf


def _their_calibration(case):
    chances = case.their_fresh().predict()
    logs = np.log(chances / (1 - chances))
    level = sm.Logit(case.y, case.x[:, :1], offset=logs).fit(disp=0, cov_type="HC0")
    slope = sm.Logit(case.y, sm.add_constant(logs)).fit(disp=0, cov_type="HC0")
    return np.mean((case.y - chances) ** 2), level.params[0], slope.params[1]


def _classified(case, is_ours):
    from sklearn.linear_model import LogisticRegression

    from glmlinks.sklearn import BinaryClassifier

    classifier = BinaryClassifier() if is_ours else LogisticRegression(C=np.inf, tol=1e-8)
    return classifier.fit(case.x[:, 1:], case.y).coef_


_FACTS = {name: lambda fit, name=name: getattr(fit, name) for name in ("nobs", "aic", "prsquared")}
B = gl.BinomialModel
# Each feature: ours, the best Python peer's if there is one, and the most rows to try.
FEATURES = {
    "logit fit": (lambda c: c.model(B).fit().bse, lambda c: c.peer("Logit").fit(disp=0).bse),
    "probit fit": (
        lambda c: c.model(B, link="probit").fit().bse,
        lambda c: c.peer("Probit").fit(disp=0).bse,
    ),
    "t8 fit": (lambda c: c.model(B, link="t8").fit().bse,),
    "log fit": (lambda c: c.model(B, "rare", link="log").fit().bse,),
    "identity fit": (lambda c: c.model(B, "rare", link="identity").fit().bse,),
    "log fit on the boundary": (lambda c: c.model(B, "common", link="log").fit().bse,),
    "identity fit on the boundary": (lambda c: c.model(B, "common", link="identity").fit().bse,),
    "fractional fit": (lambda c: c.model(gl.FractionalModel, "share").fit().bse,),
    "IV probit fit": (
        lambda c: gl.ivprobit([f"y ~ w + {c.right} - x1", f"w ~ {c.right}"], c.frame).fit().bse,
    ),
    "effective doses": (lambda c: c.fit.effective_dose("x1", [0.5, 0.9]),),
    "HC0 fit": (
        lambda c: c.model(B).fit(cov_type="HC0").bse,
        lambda c: c.peer("Logit").fit(disp=0, cov_type="HC0").bse,
    ),
    "HC3 fit": (lambda c: c.model(B).fit(cov_type="HC3").bse,),
    "clustered fit": (
        lambda c: c.model(B).fit(**_cluster(c)).bse,
        lambda c: c.peer("Logit").fit(disp=0, **_cluster(c)).bse,
    ),
    "quasi-binomial fit": (
        lambda c: c.model(B, "cbind(s, f)").fit(scale="X2").params,
        lambda c: sm.GLM(c.counts, c.x, sm.families.Binomial()).fit(scale="X2").params,
    ),
    "Firth probit fit": (lambda c: c.model(B, link="probit").fit_regularized("firth").bse,),
    "Cauchy prior fit": (lambda c: c.model(B).fit_regularized("cauchy").bse,),
    "ridge fit": (
        lambda c: np.asarray(c.model(B).fit_regularized("ridge", alpha=1).params)[1:],
        _ridge,
    ),
    "linear fit": (
        lambda c: c.model(gl.LinearProbabilityModel).fit().bse,
        lambda c: c.peer("OLS").fit(cov_type="HC1").bse,
    ),
    "beta-binomial fit": (lambda c: c.model(gl.BetaBinomialModel, "cbind(s, f)").fit().bse,),
    "heteroskedastic fit": (
        lambda c: (
            c.model(
                gl.HeteroskedasticModel,
                **({"scale_formula": "~ x1"} if c.by_formula else {"exog_scale": c.x[:, 1]}),
            )
            .fit()
            .bse
        ),
    ),
    "bivariate probit fit": (lambda c: c.model(gl.BivariateModel, "y1 + y2").fit().bse,),
    "bivariate Frank fit": (
        lambda c: c.model(gl.BivariateModel, "y1 + y2", copula="frank").fit().bse,
    ),
    "recursive fit": (lambda c: c.two_equations("both").fit().bse,),
    "selection fit": (lambda c: c.two_equations("selection").fit().bse,),
    "product fit": (lambda c: c.two_equations("product").fit().bse,),
    "random-intercept fit": (
        lambda c: c.model(gl.RandomInterceptModel, groups=c.groups).fit().bse,
    ),
    "trivariate probit fit": (lambda c: c.model(gl.MultivariateProbit, "y1 + y2 + y3").fit().bse,),
    "random slope fit": (lambda c: c.multilevel("(x1 | site)"),),
    "nested fit": (lambda c: c.multilevel("(1 | site/g)"),),
    "crossed fit": (lambda c: c.multilevel("(1 | g) + (1 | item)"),),
    "absorbed fit": (lambda c: c.model(B, absorb=[c.column("g"), c.column("item")]).fit().bse,),
    "conditional fit": (lambda c: c.model(gl.ConditionalLogit, groups=c.column("g")).fit().bse,),
    "survey fit": (lambda c: c.model(B, **_design(c)).fit().bse,),
    "cluster jackknife": (lambda c: _few_clusters(c).bse,),
    "two-way clusters": (
        lambda c: c.fit.get_robustcov_results("CR1", groups=[c.column("g"), c.column("item")]).bse,
    ),
    "wild test": (lambda c: _few_clusters(c).wild_test("x1 = 0", seed=1),),
    "bootstrap, 20 refits": (
        lambda c: c.fit.get_robustcov_results("bootstrap", reps=20, seed=1, progress=False).bse,
    ),
    "pooling five fits": (lambda c: gl.pool([c.fresh() for _ in range(5)]).bse,),
    "separation check": (lambda c: gl.detect_separation(c.model(B)).kind,),
    "summary": (lambda c: _summary_llnull(c.fresh()), lambda c: _summary_llnull(c.their_fresh())),
    "predict": (lambda c: c.fit.predict(c.new), lambda c: c.theirs.predict(c.new)),
    "prediction intervals": (
        lambda c: c.fit.get_prediction(c.new).conf_int(),
        lambda c: c.theirs.get_prediction(c.new).conf_int(),
    ),
    "average effects": (
        lambda c: c.fit.get_margeff().margeff_se,
        lambda c: c.theirs.get_margeff().margeff_se,
    ),
    "effects at the mean": (
        lambda c: c.fit.get_margeff("mean").margeff_se,
        lambda c: c.theirs.get_margeff("mean").margeff_se,
    ),
    "joint effects": (lambda c: c.joint.get_margeff(which="all").margeff,),
    "population-averaged effects": (lambda c: c.mixed.get_margeff().margeff,),
    "contrast": (lambda c: c.fit.contrast({"x1": 1}, {"x1": 0}, "ratio").estimate,),
    "a shift": (lambda c: c.fit.contrast({"x1": lambda x: x + 1}).estimate,),
    "pairs of risks": (
        lambda c: c.fit.get_prediction(average=True, atexog={"x1": [0, 1, 2]}).pairwise(),
    ),
    "test between effects": (
        lambda c: c.fit.get_margeff().t_test("b1 = b0").sd,
        lambda c: np.sqrt(np.diff(np.diff(c.theirs.get_margeff().margeff_cov[:2, :2]), axis=0))[0],
    ),
    "nlcom": (lambda c: c.fit.nlcom(_ratio).std_error,),
    "odds ratios": (lambda c: c.fit.odds_ratios(per={"x1": 10}),),
    "table": (
        lambda c: bool(gl.table([c.fresh(), c.fresh()]).as_latex()),
        lambda c: bool(summary_col([c.their_fresh()] * 2, info_dict=_FACTS).as_latex()),
    ),
    "natural spline fit": (
        lambda c: gl.logit(f"y ~ rcs(x1, [-1, 0, 1, 2]) + {c.right} - x1", c.frame).fit().llf,
        _their_spline,
    ),
    "subset by a condition": (
        lambda c: gl.logit(f"y ~ {c.right}", c.frame, "x1 > -1").fit().bse,
        lambda c: smf.logit(f"y ~ {c.right}", c.frame.query("x1 > -1")).fit(disp=0).bse,
    ),
    "calibration": (lambda c: c.fresh().calibration().estimate, _their_calibration),
    "paired ROC test": (lambda c: c.fresh().roc().compare(c.fresh().roc()),),
    "validation, 20 refits": (lambda c: c.fit.validate(20, 1, progress=False),),
    "classifier": (lambda c: _classified(c, True), lambda c: _classified(c, False)),
    "fit statistics": (lambda c: c.fresh().fit_statistics(),),
    "confusion matrix": (lambda c: c.fresh().pred_table(), lambda c: c.their_fresh().pred_table()),
    "ROC area": (lambda c: c.fresh().roc().auc, _auc),
    "Hosmer-Lemeshow": (lambda c: c.fresh().hosmer_lemeshow(),),
    "deviance residuals": (lambda c: c.fresh().resid_dev, lambda c: c.their_fresh().resid_dev),
    "leverage": (
        lambda c: c.fit.get_influence().hat_matrix_diag,
        lambda c: c.theirs.get_influence().hat_matrix_diag,
    ),
    "LR tests of terms": (lambda c: c.fit.lr_test_terms(),),
    "profile intervals": (lambda c: c.fit.conf_int(method="profile"),),
    "link test": (lambda c: c.fit.link_test(),),
    "simulate": (lambda c: c.fit.simulate(1),),
    "pickle and load": (lambda c: pickle.loads(pickle.dumps(c.fit)),),
    "compare_links": (lambda c: gl.compare_links(c.fit),),
    "10 splits": (lambda c: gl.compare_links(c.fit, splits=10, seed=1, progress=False),),
    "profile_link": (lambda c: gl.profile_link(c.fit, gl.links.ArandaOrdaz),),
    "posterior": (lambda c: gl.bayes.sample(c.fit, seed=1, progress=False),),
    "DIC and Bayes factor": (
        lambda c: (c.posterior.dic(), c.posterior.log_marginal_likelihood()),
        None,
        10**5,
    ),
    "100 predictive draws": (lambda c: c.posterior.simulate(1, draws=100), None, 10**5),
    "prior sensitivity": (lambda c: copy.copy(c.posterior).prior_sensitivity(), None, 10**5),
    "to_arviz": (lambda c: c.posterior.to_arviz(draws=25), None, 10**5),
    "WAIC": (lambda c: c.posterior.waic(), None, 10**5),
}


def _measure(ours, theirs, case):
    ours(case)  # builds whatever the feature starts from
    took, answer = timed(lambda: ours(case), budget=0.4)
    if theirs is None:
        return took, seconds(took)
    theirs(case)
    peer, expected = timed(lambda: theirs(case), budget=0.4)
    agrees = np.allclose(np.asarray(answer), np.asarray(expected), rtol=1e-4, atol=1e-6)
    return took, f"{seconds(took)} ({peer / took:.2g}x{'' if agrees else ', DISAGREE'})"


def every_feature(pattern, sizes):
    command = [sys.executable, "-c"]
    imports = [
        timed(lambda n=n: subprocess.run([*command, f"import {n}"]))[0]
        for n in ("glmlinks", "statsmodels.formula.api")
    ]
    print(
        f"\nimport glmlinks: {seconds(imports[0])}; "
        f"import statsmodels.formula.api: {seconds(imports[1])}"
    )
    cases = [Case(rows, by_formula) for rows in sizes for by_formula in (True, False)]
    names = [f"{case.rows:,}, {'formula' if case.by_formula else 'arrays'}" for case in cases]
    print_header("Feature", *names, "Last growth", "Peak memory / design")
    for name, (ours, theirs, most) in (
        (n, (*f, *(None, np.inf)[len(f) - 1 :])) for n, f in FEATURES.items()
    ):
        if re.search(pattern, name):
            tried = [case for case in cases if case.rows <= most]
            times, cells = zip(*(_measure(ours, theirs, case) for case in tried), strict=True)
            growth = f"{sum(times[-2:]) / sum(times[-4:-2]):.1f}" if len(times) > 2 else ""
            largest = tried[-2]
            memory = peak_megabytes(lambda: ours(largest)) / (largest.x.nbytes / 1e6)  # noqa: B023
            print_row(name, *cells, *[""] * (len(cases) - len(tried)), growth, f"{memory:.2f}")


def _sorted_by_response():
    y, x = binary(10**6, 20, seed=7)
    order = np.argsort(y, kind="stable")
    return targets.array_fit(y[order], x[order], "logit")


def _many_levels():
    frame, right = as_frame(*binary(200_000, 5, seed=8))
    shares = 1 / np.arange(5, 205)
    frame["level"] = np.random.default_rng(8).choice(200, len(frame), p=shares / shares.sum())
    return targets.formula_fit(frame, f"y ~ C(level) + {right}")


def _dummies(levels, each):
    frame, right = as_frame(*binary(levels * each, 5, seed=8))
    frame["level"] = np.arange(len(frame)) // each
    return _alone(lambda: gl.logit(f"y ~ C(level) + {right}", frame))


def _separated_million():
    y, x = binary(10**6, 20, seed=9)
    x[:, -1] = y * (np.arange(len(y)) % 50 == 0)
    return timed(lambda: gl.BinomialModel(y, x).fit().llf), {}


def _alone(model):
    return timed(lambda: model().fit().llf), {}


def _huge_groups():
    y, x, groups = grouped(200_000, 10, 8, seed=11)
    return _alone(lambda: gl.RandomInterceptModel(y, x, groups=groups, link="probit"))


def _joint(kind, *arguments, **options):
    y, x = correlated(*arguments, **options)
    return _alone(lambda: kind(y, x))


def awkward_shapes(pattern, external):
    shapes = {
        "logit, a factor of 1,000 levels, 50,000 rows": lambda: _dummies(1000, 50),
        "logit, a factor of 2,000 levels, 100,000 rows": lambda: _dummies(2000, 50),
        "logit, a factor of 545 levels, two rows each": lambda: _dummies(545, 2),
        "logit, a factor of 200 levels, 200,000 rows": _many_levels,
        "logit, predictors correlated at 0.99, 1,000,000 x 20": lambda: targets.array_fit(
            *binary(10**6, 20, seed=5, correlation=0.99), "logit"
        ),
        "logit, 1% events, the same size": lambda: targets.array_fit(
            *binary(10**6, 20, seed=6, intercept=-5.4), "logit"
        ),
        "logit, rows sorted by the response": _sorted_by_response,
        "logit, quasi-separated": _separated_million,
        "bivariate probit, rho 0.95, 100,000 x 10": lambda: _joint(
            gl.BivariateModel, 10**5, 10, rho=0.95, seed=10
        ),
        "random intercepts, 8 groups of 25,000": _huge_groups,
        "multivariate probit, 5 outcomes, 10,000 x 5": lambda: _joint(
            gl.MultivariateProbit, 10**4, 5, 5, seed=12
        ),
    }
    if external:
        union, health, scotch = (
            pd.read_csv(Path(external, f"{n}.csv")) for n in ("union", "german_health", "scotch")
        )
        terms, visits = "age + grade + not_smsa + south*year", "I(docvis > 0) + I(hospvis > 0)"
        shapes |= {
            "union, logit": lambda: targets.formula_fit(union, f"union ~ {terms}"),
            "union, random intercepts": lambda: _alone(
                lambda: gl.RandomInterceptModel.from_formula(
                    f"union ~ {terms}", union, groups="idcode"
                )
            ),
            "german_health, logit": lambda: targets.formula_fit(
                health, "working ~ female + age + hhinc + hhkids + educ + married"
            ),
            "german_health, bivariate probit": lambda: _alone(
                lambda: gl.biprobit(
                    f"{visits} ~ female + age + hhinc + hhkids + educ + married", health
                )
            ),
            "scotch, ten brands": lambda: _alone(
                lambda: gl.MultivariateProbit(scotch.iloc[:, :10])
            ),
        }
    print_header("Data", "glmlinks", "Fastest peer", "Ratio", "Largest difference")
    for name, workload in shapes.items():
        if re.search(pattern, name):
            ours, peer, theirs, gap = targets.race(workload, 1e-3)
            print_row(
                name, seconds(ours), *((peer, f"{theirs / ours:.3g}", gap) if gap else ("", "", ""))
            )
