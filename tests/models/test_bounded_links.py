"""The log and identity links, against R, closed forms and a general constrained optimiser."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

import glmlinks as gl
from tests.support import build, close

R = {
    "log": (
        -1235.80654,
        [-1.51907976, 0.408697391, 0.589098234, 0.650930919, 0.533139984],
        [0.0775862922, 0.0539528075, 0.0922857689, 0.0934633164, 0.0846064752],
    ),
    "identity": (
        -1232.62679,
        [0.189903741, 0.183062646, 0.212168347, 0.242665462, 0.185862135],
        [0.0189403588, 0.0241220378, 0.0317376733, 0.033521872, 0.0254169448],
    ),
}
links = pytest.mark.parametrize("link", R)


def model(formula, data, link, **options):
    return gl.BinomialModel.from_formula(formula, data, link=link, **options)


def near_one(seed, rows=120):
    rng = np.random.default_rng(seed)
    x, z, g = (
        rng.random(rows),
        rng.exponential(size=rows),
        rng.choice(list("abc"), rows, p=[0.6, 0.3, 0.1]),
    )
    chance = np.minimum(np.exp(-0.7 + 0.75 * x + 0.2 * (g == "c") - 0.05 * z), 1)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": (rng.random(rows) < chance) * 1})


def by_slsqp(y, x, link):
    """The log-likelihood that SciPy reaches from a constant, with its point made valid."""
    inverse = np.exp if link == "log" else np.positive

    def loss(params):
        chances = np.clip(inverse(x @ params), 1e-300, 1)
        return -np.sum(
            special.xlogy(y, chances) + (1 - y) * np.log(np.maximum(1 - chances, 1e-300))
        )

    start = np.eye(x.shape[1])[0] * gl.links.resolve(link)(y.mean())
    bounds = optimize.LinearConstraint(x, *gl.links.resolve(link).support)
    found = optimize.minimize(
        loss, start, method="SLSQP", constraints=bounds, options={"ftol": 1e-12}
    )
    return -loss(start + (1 - 1e-7) * (found.x - start)) if found.success else -np.inf


@links
def test_contraception_matches_r(link):
    women, (llf, params, errors) = gl.datasets.load("contraception"), R[link]
    theirs = getattr(sm.families.links, link.capitalize())()
    results = model("use ~ urban + livch", women, theirs).fit(information="expected")
    close([results.llf, *results.params, *results.bse], [llf, *params, *errors], 1e-6)
    if link == "log":
        close(results.risk_ratios().estimate, np.exp(params[1:]), 1e-6)
        close(results.contrast({"urban": "Y"}, measure="ratio").estimate, np.exp(params[1]), 1e-6)
    else:
        effects = results.get_margeff()
        close([effects.estimate, effects.std_error], [params[1:], errors[1:]], 1e-6)


@links
@pytest.mark.filterwarnings("ignore::glmlinks.SeparationWarning")
def test_risks_near_one_always_reach_the_constrained_maximum(link):
    on_boundary = 0
    for seed in range(40):
        own = model("y ~ x + z + g", near_one(seed), link)
        results = own.fit()
        assert results.converged and results.predict().between(0, 1).all()
        assert results.llf > by_slsqp(own.endog, own.exog, link) - 1e-7
        on_boundary += results.predict().max() == 1
    assert on_boundary > 20


@links
def test_a_boundary_is_named_and_has_the_exact_profile(link):
    data = pd.DataFrame({"g": list("ab"), "s": [10, 20], "n": 20}, index=["first", "second"])
    results = model("cbind(s, n - s) ~ 0 + g", data, link).fit()
    assert "1 row(s) (second)" in " ".join(str(results.summary()).split())
    least = np.exp(-stats.chi2.ppf(0.95, 1) / 40)  # at which 20 successes are just plausible
    close(results.conf_int().iloc[1], results.model.link([least, 1.0]), 1e-5, 1e-7)


@links
def test_predictions_outside_are_nan_but_effects_are_not(link):
    results = model("y ~ x + g", near_one(1), link).fit()
    with pytest.warns(RuntimeWarning, match=r"leaves \[0, 1\]"):
        table = results.get_prediction(pd.DataFrame({"x": [0.5, 5], "g": "a"})).conf_int()
    assert 0 < table[0, 0] < table[0, 1] <= 1 and np.isnan(table[1]).all()
    assert np.isfinite(results.get_margeff().estimate).all()


def test_only_a_level_of_failures_is_infinite_and_only_under_the_log_link():
    data = near_one(0).assign(y=lambda d: d["y"].mask(d["g"] == "b", 0).mask(d["g"] == "c", 1))
    assert not gl.detect_separation(model("y ~ x + g", data, "identity"))
    assert model("y ~ x + g", data, "identity").fit().converged
    with pytest.warns(gl.SeparationWarning):
        results = model("y ~ x + g", data, "log").fit()
    assert list(np.isinf(results.params)) == [False, True, False, False]
    close(
        results.params.drop("g[T.b]"),
        model("y ~ x + g", data.query("g != 'b'"), "log").fit().params,
        1e-6,
        1e-8,
    )
    assert "inf" in str(results.summary())


@links
def test_the_rest_of_the_library_takes_a_boundary_fit(link):
    data = near_one(1, 300).assign(f=lambda d: d.index % 2 + 1, o=lambda d: -0.02 * d["z"])
    own = model("y ~ x + g", data, link, freq_weights="f", offset="o")
    results = own.fit()
    repeated = data.loc[data.index.repeat(data["f"])]
    close(results.params, model("y ~ x + g", repeated, link, offset="o").fit().params, 1e-6, 1e-8)
    for kind in ("HC1", "HC3"):
        close(own.fit(cov_type=kind).bse["x"], results.bse["x"], 0.5)
    close(
        own.fit(cov_type="bootstrap", cov_kwds={"reps": 99, "seed": 1}).bse["x"],
        results.bse["x"],
        0.6,
    )
    posterior = gl.bayes.sample(own, seed=1, progress=False)
    assert posterior.converged and (posterior.predict() <= 1).all()
    comparison = gl.compare_links(own, ["logit", link], splits=5, seed=1)
    assert comparison.test_error.notna().all().all() and "Rule" in str(comparison)


def test_hazard_ratios_and_refusals():
    results = build("binary").fit()
    close(results.hazard_ratios().estimate, np.exp(results.params[1:]))
    with pytest.raises(ValueError, match="link='log'"):
        results.risk_ratios()
    for name in ("bivariate", "heteroskedastic", "beta-binomial", "random intercept", "nested"):
        with pytest.raises(ValueError, match="no latent distribution"):
            build(name, link="log")
    with pytest.raises(ValueError, match="absorbed"):
        model("y ~ x | g", near_one(0), "identity")


def test_errors_on_the_boundary_are_on_the_safe_side_where_a_level_has_only_successes():
    results = model("y ~ x + z + g", near_one(1), "log").fit()
    low, high = results.conf_int().to_numpy().T
    assert (results.bse / ((high - low) / 3.92)).between(1, 2).all()
    assert (results.get_margeff(variables="g").pvalues > 0.05).all()


def test_offsets_that_leave_no_valid_fit_are_refused():
    data = near_one(0).assign(shift=lambda d: 2 * d["x"])
    with pytest.raises(ValueError, match="No coefficients keep"):
        model("y ~ z", data, "identity", offset="shift").fit()
    results = model("y ~ x", data, "identity", offset="shift").fit()
    close(results.llf, model("y ~ x", data, "identity").fit().llf)
    assert results.llnull == -np.inf and "Converged" in str(results.summary())
