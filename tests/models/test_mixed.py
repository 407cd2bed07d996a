"""Multilevel models, against plain grids, importance sampling, lme4 and simulation."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import glmlinks as gl
from tests.support import close, external, numerical_jacobian

WOMEN = "use ~ age + I(age**2) + urban + livch + (urban | district)"


def levels(schools=12, classes=3, pupils=5, seed=0, slope=0.7):
    rng = np.random.default_rng(seed)
    rows = schools * classes * pupils
    school, room = np.arange(rows) // (classes * pupils), np.arange(rows) // pupils
    x, z, item = *rng.normal(size=(2, rows)), rng.integers(8, size=rows)
    effects = rng.normal(size=(5, rows))
    index = 0.2 + (0.8 + slope * effects[0, school]) * x + effects[1, school] + effects[2, room]
    index += 0.6 * effects[3, item] + 0.6 * effects[4, school] * z
    frame = pd.DataFrame({"school": school, "room": room % classes, "item": item, "x": x, "z": z})
    frame["n"], frame["f"], frame["o"] = rng.integers(1, 5, rows), rng.integers(1, 3, rows), z / 5
    frame["y"], frame["s"] = (rng.binomial(n, special.expit(index)) for n in (1, frame["n"]))
    return frame.sample(frac=0.9, random_state=seed)


@functools.cache
def fitted(random, link="logit"):
    return gl.MixedModel.from_formula(f"y ~ x + {random}", levels(30), link=link).fit()


def grid(size, points):
    """The trapezoidal rule for standard normal variables: nodes, and the logs of their weights."""
    line = np.linspace(-6.5, 6.5, points)
    nodes = np.array(list(itertools.product(line, repeat=size))).T
    return nodes, (stats.norm.logpdf(nodes) + np.log(line[1] - line[0])).sum(axis=0)


def log_chances(rows, index, link="logit"):
    """The sum over the rows, which run along the first axis."""
    link, is_won = gl.links.resolve(link), rows["y"].to_numpy().reshape(-1, *[1] * (index.ndim - 1))
    return np.where(is_won, link.logcdf(index), link.logsf(index)).sum(axis=0)


def root_of(results, grouping):
    values, vectors = np.linalg.eigh(results.cov_re[grouping])
    return vectors * np.sqrt(np.maximum(values, 0))


def test_contraception_matches_the_exact_maximum():
    results = gl.logit(WOMEN, gl.datasets.load("contraception")).fit()
    assert isinstance(results.model, gl.MixedModel)
    close(results.llf, -1180.0077, 0, 2e-4)
    coefficients = [-1.065912, 0.774557, 0.833134, 0.914337, 0.930661, 0.003061, -0.004491]
    close(results.params, [*coefficients, 0.62671, 0.74899, -0.79144], 2e-4)
    close(
        results.bse[:7], [0.187418, 0.165573, 0.165449, 0.189018, 0.190576, 0.00941, 0.00074], 1e-3
    )
    assert results.params.index[-1] == "rho(Intercept,urban[T.Y]|district)"
    assert "7 x 7 points" in str(results.summary())


def test_guimmun_matches_the_exact_maximum():
    results = gl.logit(
        "immun ~ kid2p + rural + pcInd81 + (1 | comm/mom)", external("guimmun")
    ).fit()
    close(results.llf, -1335.0505, 0, 1e-3)
    close(results.params, [-0.213216, 1.677528, -1.064925, -1.658803, 1.01687, 2.27414], 2e-4)
    close(results.bse[:4], [0.305818, 0.212918, 0.283859, 0.356443], 1e-3)
    assert list(results.params.index[-2:]) == ["sd(Intercept|comm)", "sd(Intercept|comm:mom)"]


def test_verbagg_is_near_lme4():
    formula = "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
    results = gl.logit(formula, external("verbagg")).fit()
    expected = [0.199251, 0.320613, -1.058652, -2.105064, -1.055268, 0.05741, 1.339536, 0.495247]
    close(results.params, expected, 0.01)
    close(results.bse[:6], [0.405703, 0.19158, 0.257063, 0.259017, 0.21053, 0.016792], 0.01)
    assert "Laplace" in str(results.summary())


@pytest.mark.parametrize(
    ("columns", "link"), [("x", "logit"), ("x", "cloglog"), ("x", "t4"), ("x + z", "probit")]
)
def test_slopes_and_their_predictions_match_a_grid(columns, link):
    results, frame = fitted(f"({columns} | school)", link), levels(30)
    names, root = columns.split(" + "), root_of(results, "school")
    nodes, weights = grid(len(root), 81 if len(root) == 2 else 35)
    total, means, spreads = 0.0, [], []
    for _, rows in frame.groupby("school"):
        index = results.predict(rows, which="linear").to_numpy()[:, None]
        index = index + np.column_stack([np.ones(len(rows)), rows[names]]) @ root @ nodes
        logs = log_chances(rows, index, link) + weights
        total += special.logsumexp(logs)
        means.append(root @ nodes @ special.softmax(logs))
        spreads.append(np.sqrt((root @ nodes) ** 2 @ special.softmax(logs) - means[-1] ** 2))
    assert results.converged
    close(results.llf, total, 0, 1e-3)
    close(results.random_effects["school"], means, 0, 1e-3)
    close(results.random_effects_sd["school"], spreads, 0.01)
    rows = frame.head(5)
    index = np.column_stack([np.ones(5), rows[names]]) @ root @ nodes
    index += results.predict(rows, which="linear").to_numpy()[:, None]
    close(results.predict(rows), gl.links.resolve(link).inverse(index) @ np.exp(weights), 1e-4)


def test_nested_levels_match_a_grid():
    results, (line, weights) = fitted("(1 | school/room)"), grid(1, 81)
    outer, inner = results.params.iloc[-2:]
    total, sums = 0.0, {}
    for school, pupils in levels(30).groupby("school"):
        logs = {}
        for room, rows in pupils.groupby("room"):
            index = results.predict(rows, which="linear").to_numpy()[:, None, None]
            logs[room] = log_chances(rows, index + outer * line.T + inner * line) + weights
        margins = {room: special.logsumexp(own, axis=1) for room, own in logs.items()}
        whole = sum(margins.values()) + weights
        total += special.logsumexp(whole)
        for room, own in logs.items():
            shares = special.softmax(own + (whole - margins[room])[:, None])
            both = outer * line.T + inner * line
            sums[school, room] = np.sum(shares * both), np.sum(shares * both**2)
    close(results.llf, total, 0, 1e-3)
    cells = pd.DataFrame(list(sums), columns=["school", "room"]).assign(x=0.0)
    means, squares = np.transpose(list(sums.values()))
    predicted = results.get_prediction(cells, which="conditional")
    close(special.logit(predicted.estimate), results.params["Intercept"] + means, 0, 1e-3)

    def index(params):
        return special.logit(results.model.predict(params, cells, which="conditional"))

    # The errors of a school's effect and its room's offset each other.
    slopes = numerical_jacobian(index, results.params, 1e-3)
    variances = squares - means**2 + np.diag(slopes @ results.cov_params() @ slopes.T)
    close(
        predicted.std_error / (predicted.estimate * (1 - predicted.estimate)), variances**0.5, 2e-3
    )


def test_three_levels_and_a_nested_slope_reduce_to_two_levels():
    frame = levels(30).assign(area=lambda d: d["school"] // 3)
    two = fitted("(1 | school/room)")
    three = gl.logit("y ~ x + (1 | area/school/room)", frame)
    close(three.loglike([*two.params[:2], 0, *two.params[2:]]), two.llf, 0, 2e-3)
    sloped = gl.logit("y ~ x + (x | school) + (1 | school:room)", frame)
    close(sloped.loglike([*two.params[:3], 0, 0, two.params.iloc[3]]), two.llf, 0, 2e-3)
    for model in (three, sloped):
        results = model.fit()
        assert results.converged and results.llf > two.llf - 1e-3
        assert results.integration_error < 0.01
    assert gl.lrtest(two, results).distribution == "chibar2(1,2)"


def crossed_by_sampling(results, frame, items):
    """Schools on a grid, and items by importance sampling around their predicted effects."""
    school_sd, item_sd = results.params.iloc[-2:]
    centre, spread = (
        x["item"].to_numpy() for x in (results.random_effects, results.random_effects_sd)
    )
    normals = stats.norm.ppf(stats.qmc.Sobol(items, seed=1).random(2048)).T
    effects, (line, weights) = centre + 1.3 * spread * normals, grid(1, 31)
    logs = (
        stats.norm.logpdf(effects, 0, item_sd) - stats.norm.logpdf(normals) + np.log(1.3 * spread)
    )
    logs = logs.sum(axis=0)
    for _, rows in frame.groupby("school"):
        index = results.predict(rows, which="linear").to_numpy()[:, None] + effects[rows["item"]]
        logs += special.logsumexp(
            log_chances(rows, index[..., None] + school_sd * line[0]) + weights, 1
        )
    return special.logsumexp(logs) - np.log(len(logs))


@pytest.mark.parametrize(("items", "tolerance"), [(3, 2e-3), (8, 0.05)])
def test_crossed_effects_match_brute_force(items, tolerance):
    frame = levels(20, seed=3)
    frame["item"] //= -(-8 // items)
    frame.loc[(frame["item"] == 0) & (frame["z"] > 0), "y"] = 1
    results = gl.logit("y ~ x + (1 | school) + (1 | item)", frame).fit()
    assert results.converged and results.params.iloc[-1] > 0.1
    gap = abs(results.llf - crossed_by_sampling(results, frame, items))
    assert gap < tolerance and gap < 3 * results.integration_error + 2e-3


@pytest.mark.parametrize(
    "random",
    ["(1 | school) + (1 | item)", "(x | school) + (z | item)", "(1 | school/room) + (1 | item)"],
)
@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_crossed_derivatives(random, link):
    options = {"link": link, "freq_weights": "f", "offset": "o"}
    model = gl.MixedModel.from_formula(f"cbind(s, n - s) ~ x + {random}", levels(), **options)
    params = np.random.default_rng(0).uniform(0.3, 0.7, model.nparams)
    close(model.score(params), numerical_jacobian(model.loglike, params, 1e-3), 1e-3, 2e-3)
    results = model.fit()
    assert results.converged
    if results.fit.is_regular.all():
        exact = np.linalg.inv(-numerical_jacobian(results.model.score, results.params, 1e-3))
        close(results.bse, np.sqrt(np.diag(exact)), 0.02)


def test_large_crossed_fits_compute_again_what_small_ones_keep(monkeypatch):
    def reports():
        results = gl.logit("y ~ x + (x | school) + (1 | item)", levels()).fit()
        return [*results.params, *results.bse, *results.random_effects["school"]["x"]]

    kept = reports()
    monkeypatch.setattr("glmlinks.models.mixed.crossed._KEPT_CELLS", 0)
    close(reports(), kept, 1e-6, 1e-9)


def test_one_intercept_is_the_random_intercept_model():
    ours = fitted("(1 | school)")
    theirs = gl.RandomInterceptModel.from_formula("y ~ x", levels(30), groups="school").fit()
    close([*ours.params, *ours.bse, *ours.icc], [*theirs.params, *theirs.bse, theirs.icc], 1e-5)
    close(ours.random_effects["school"]["Intercept"], theirs.random_effects, 1e-4)


def test_the_forms_of_lme4():
    apart = fitted("(x || school)")
    assert list(apart.params.index[2:]) == ["sd(Intercept|school)", "sd(x|school)"]
    close(fitted("(1 | school) + (0 + x | school)").params, apart.params)
    frame = levels(30).assign(unique=lambda d: d["school"] * 10 + d["room"])
    found = gl.logit("y ~ (1 | unique) + x + (1 | school)", frame).fit()
    assert "Laplace" not in str(found.summary())
    close(found.llf, fitted("(1 | school/room)").llf, 0, 1e-3)
    test = gl.lrtest(apart, fitted("(x | school)"))
    assert test.distribution == "chi2(1)"
    close(
        fitted("(x | school)").lr_test("rho(Intercept,x|school) = 0").statistic,
        test.statistic,
        0,
        2e-3,
    )
    test = gl.lrtest(fitted("(1 | school)"), fitted("(x | school)"))
    own = fitted("(x | school)").lr_test("sd(x|school) = 0")
    close([own.statistic, own.pvalue], [test.statistic, test.pvalue], 2e-3)
    assert own.distribution == test.distribution == "chibar2(1,2)"


@settings(max_examples=5)
@given(st.floats(-6, 6), st.sampled_from([0, 2000]))
def test_a_slopes_scale_and_origin_do_not_matter(power, origin):
    frame = levels(30).sample(frac=1, random_state=1)
    results = gl.logit(
        "y ~ x + (x | school)", frame.assign(x=(frame["x"] + origin) * 10**power)
    ).fit()
    plain = fitted("(x | school)")
    assert results.converged
    close(results.llf, plain.llf, 0, 1e-5)
    for name in ("x", "sd(x|school)"):
        close(
            np.multiply([results.params[name], results.bse[name]], 10**power),
            [plain.params[name], plain.bse[name]],
            1e-3,
        )
    close(results.get_margeff().tvalues, plain.get_margeff().tvalues, 1e-3)


def test_boundaries_are_reached_and_reported():
    seen = set()
    for seed in range(3):
        rng = np.random.default_rng(seed)
        frame = levels(10, seed=seed)
        frame["y"] = (frame["x"] + rng.logistic(size=len(frame)) > 0) * 1
        results = gl.logit("y ~ x + (x | school)", frame).fit()
        assert results.converged
        spread, rho = results.params.iloc[-2:]
        text = " ".join(str(results.summary()).split())
        if np.isnan(rho):
            seen.add("zero")
            assert spread == 0 and "is not determined" in text and "p = 1.000" in text
            close(results.params[:2], gl.logit("y ~ x", frame).fit().params, 1e-4)
        elif abs(rho) == 1:
            seen.add("one")
            assert np.isnan(results.bse.iloc[-1]) and "on the boundary" in text
            inside = results.params * [1, 1, 1, 1, 0.95]
            assert results.model.loglike(inside) < results.llf
        close(results.model.loglike(results.params), results.llf, 0, 1e-4)
        assert np.isfinite(results.get_margeff().estimate).all()
    assert seen == {"zero", "one"}


def test_three_effects_may_have_a_singular_covariance():
    ranks = set()
    for seed in range(4):
        results = gl.logit("y ~ x + (x + z | school)", levels(8, seed=seed, slope=0)).fit()
        assert results.converged and np.isfinite(results.bse[:2]).all()
        ranks.add(np.linalg.matrix_rank(results.cov_re["school"], 1e-8))
        close(results.model.loglike(results.params), results.llf, 0, 1e-3)
    assert 2 in ranks


def test_conditional_effects_hold_each_groups_slope_and_new_groups_have_none():
    results, frame = fitted("(x | school)"), levels(30)
    effects = results.random_effects["school"].loc[frame["school"]].to_numpy()
    slopes = results.params["x"] + effects[:, 1]
    chances = special.expit(results.params["Intercept"] + effects[:, 0] + slopes * frame["x"])
    close(results.predict(which="conditional"), chances)
    close(
        results.get_margeff(which="conditional").estimate, np.mean(slopes * chances * (1 - chances))
    )
    new = pd.DataFrame({"x": 0.0, "school": [999, np.nan]})
    found = results.get_prediction(new, which="conditional")
    spread = np.hypot(results.bse["Intercept"], results.params["sd(Intercept|school)"])
    close(
        special.logit(found.conf_int()[0]),
        results.params["Intercept"] + np.array([-1, 1]) * 1.959964 * spread,
        1e-5,
    )
    assert np.isnan(found.estimate[1])
    assert np.isfinite(results.predict(new[["x"]])).all()


@pytest.mark.parametrize(
    "random", ["(x | school)", "(1 | school/room)", "(1 | school) + (1 | item)"]
)
def test_profiles_simulations_and_plots(random):
    results = fitted(random)
    name = results.params.index[2]
    for end in results.conf_int(method="profile", params=name).iloc[0]:
        close(results.lr_test(f"{name} = {end}").pvalue, 0.05, 0.01)
    drawn = results.model.data.frame.join(levels(30)[["school", "room", "item"]])
    drawn["y"] = results.simulate(1)
    again = gl.logit(f"y ~ x + {random}", drawn).fit()
    assert np.abs((again.params - results.params) / results.bse).max() < 4
    assert (
        len(results.plot_random_effects("school").axes) == results.random_effects["school"].shape[1]
    )
    assert np.isfinite(results.get_margeff(which="conditional").std_error).all()


def test_the_intraclass_correlations():
    results = fitted("(1 | school/room)")
    variances = results.params.iloc[-2:].to_numpy() ** 2
    close(results.icc, np.cumsum(variances) / (variances.sum() + np.pi**2 / 3))


@pytest.mark.slow
def test_posteriors_of_slopes_have_both_foci_and_bayes_factors():
    frame = levels(10)
    posterior = gl.bayes.sample(gl.logit("y ~ x + (x | school)", frame), seed=1, progress=False)
    assert posterior.dic("conditional").pd > posterior.dic().pd + 2
    assert len(posterior.loo().pointwise) == 10
    # Savage and Dickey: the Bayes factor for rho = 0 is its posterior density over its prior one.
    apart = gl.bayes.sample(gl.logit("y ~ x + (x || school)", frame), seed=1, progress=False)
    factor = np.exp(
        float(apart.log_marginal_likelihood()) - float(posterior.log_marginal_likelihood())
    )
    close(factor, np.mean(np.abs(posterior.draws.iloc[:, -1]) < 0.2) / 0.2, 0.15)


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_crossed_posteriors_say_what_they_lack():
    model = gl.logit("y ~ x + (1 | school) + (1 | item)", levels(10))
    posterior, results = gl.bayes.sample(model, draws=50, seed=1, progress=False), model.fit()
    assert np.abs((posterior.params - results.params) / results.bse).max() < 1
    assert np.isfinite(float(posterior.dic()))
    for criterion in (posterior.loo, posterior.waic, lambda: posterior.dic("conditional")):
        with pytest.raises(ValueError, match="no independent groups"):
            criterion()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: gl.logit("y ~ x + (1 | school) + (x | school)", f), "repeats the others"),
        (
            lambda f: gl.logit("y ~ x + (1 | school) + (1 | a)", f.assign(a=-f["school"])),
            "same groups",
        ),
        (lambda f: gl.logit("y ~ x + (1 | a)", f.assign(a=f.index)), "not identified"),
        (lambda f: gl.logit("y ~ x + (C(item) | school)", f), "the limit is 6"),
        (lambda f: gl.logit("y ~ x + (1 | school)", f, strata="item"), "name the PSUs"),
        (lambda f: gl.logit("y ~ x + (1 | schol)", f), "schol"),
        (lambda f: gl.logit("y ~ x + (1 | )", f), "effects and then the groups"),
        (lambda f: gl.logit("y ~ x + (1 | school) | item", f), "not both"),
        (lambda f: gl.MixedModel.from_formula("y ~ x", f), "random term"),
        (lambda f: gl.biprobit("y + s ~ x + (1 | school)", f), "no random term"),
        (lambda f: gl.logit("y ~ (1 | school) + (1 | item)", f).fit(cov_type="HC1"), "crossed"),
        (lambda f: gl.logit("y ~ (1 | school) + (1 | item)", f, sampling_weights="f"), "crossed"),
        (lambda f: gl.logit("y ~ (1 | school/room)", f, sampling_weights="f"), "constant within"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(levels())


def test_labels_of_another_type_do_not_become_new_groups():
    frame = levels()
    results = gl.logit("y ~ x + (x | school)", frame).fit()
    with pytest.raises(ValueError, match="another type"):
        results.predict(frame.astype({"school": str}), which="conditional")


def test_a_slope_that_is_constant_within_groups_needs_three_values_or_no_correlation():
    frame = levels().assign(two=lambda f: f["school"] % 2, three=lambda f: f["school"] % 3)
    with pytest.raises(ValueError, match="not identified"):
        gl.logit("y ~ x + (two | school)", frame)
    for term in ("(two || school)", "(three | school)"):
        assert gl.logit(f"y ~ x + {term}", frame).fit().converged


def test_nesting_goes_by_the_groups_and_allows_for_the_error_of_the_integrals():
    frame = levels(6).assign(noise=lambda f: np.random.default_rng(0).integers(8, size=len(f)))

    def fit(terms, data=frame):
        return gl.logit(f"y ~ x + {terms}", data).fit()

    assert gl.lrtest(fit("(1 | school)"), fit("(1 | school) + (1 | noise)")).pvalue > 0.05
    assert gl.lrtest(fit("(1 | school:room)"), fit("(1 | school) + (1 | room:school)")).df == 1
    with pytest.raises(ValueError, match="groups differ"):
        gl.lrtest(fit("(1 | school)", frame.assign(school=frame["item"])), fit("(x | school)"))
    with pytest.raises(ValueError, match="crossed"):
        fit("(1 | school) + (1 | noise)").get_influence()


def test_an_outcome_that_is_constant_within_groups_has_no_maximum():
    with pytest.warns(ConvergenceWarning, match="hardly varies"):
        gl.logit("y ~ x + (x | school)", levels().assign(y=lambda f: f["school"] % 2)).fit()
