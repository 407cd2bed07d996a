import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import glmlinks as gl
from benchmarks import calibration
from glmlinks.bayes import sampling
from glmlinks.bayes.log_prior import LogPrior
from glmlinks.numerics.scalars import log_share_positive_definite
from tests.support import SWISS, build, close, simulated

DATA = simulated()
WIDE = gl.bayes.Prior(coef=stats.norm(0, 3), precision=stats.gamma(2))


def on_a_grid(log_density, *axes):
    """The log of the integral, and the means and sds, by the midpoint rule."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    logs = log_density(*points.T)
    weights = special.softmax(logs)
    mean = weights @ points
    return (
        special.logsumexp(logs) + sum(np.log(axis[1] - axis[0]) for axis in axes),
        mean,
        np.sqrt(weights @ (points - mean) ** 2),
    )


def assert_matches(posterior, evidence, mean, sd):
    table, found = posterior.summary_frame(), posterior.log_marginal_likelihood()
    assert (np.abs(table["mean"] - mean) < 4 * table["mcse"]).all()
    close(table["sd"], sd, 0.06)
    assert abs(float(found) - evidence) < 4 * found.error + 1e-3 < 0.1


@pytest.mark.parametrize("sampler", ["independence", "Hamiltonian"])
def test_a_separated_logit_matches_direct_integration(sampler, monkeypatch):
    if sampler == "Hamiltonian":
        monkeypatch.setattr(sampling, "_LEAST_MIXTURE_EFFICIENCY", 2)
    counts = pd.DataFrame({"x": [0, 1], "s": [3, 8], "f": [5, 0]})
    posterior = gl.bayes.sample(gl.logit("cbind(s, f) ~ x", counts), WIDE, seed=1, progress=False)

    def log_density(a, b):
        rows = stats.binom.logpmf(3, 8, special.expit(a)) + stats.binom.logpmf(
            8, 8, special.expit(a + b)
        )
        return rows + WIDE.coef.logpdf(a) + WIDE.coef.logpdf(b)

    assert sampler in str(posterior.summary())
    assert_matches(
        posterior, *on_a_grid(log_density, np.linspace(-6, 5, 200), np.linspace(-5, 18, 300))
    )


def test_a_random_intercept_matches_direct_integration():
    counts = pd.DataFrame({"s": [0, 0, 1, 4, 4, 4, 3], "id": range(7), "n": 4})
    posterior = gl.bayes.sample(
        gl.RandomInterceptModel.from_formula("s ~ 1", counts, trials="n", groups="id"), WIDE, seed=1
    )
    z, weights = special.roots_hermitenorm(100)

    def log_density(a, sigma):
        chance = special.expit(a[:, None] + sigma[:, None] * z)
        rows = sum(
            np.log(stats.binom.pmf(s, 4, chance) @ weights / weights.sum()) for s in counts["s"]
        )
        return rows + WIDE.coef.logpdf(a) + WIDE.precision.logpdf(sigma**-2) + np.log(2 / sigma**3)

    assert_matches(
        posterior, *on_a_grid(log_density, np.linspace(-7, 8, 60), np.linspace(0.1, 14, 140))
    )


def test_rho_near_one_matches_direct_integration():
    cells = pd.DataFrame({"a": [1, 0], "b": [1, 0], "n": [30, 20]})
    posterior = gl.bayes.sample(
        gl.biprobit(["a ~ 0 + n", "b ~ 0 + n"], cells, freq_weights="n"),
        gl.bayes.Prior(stats.norm(0, 1e-6)),
        seed=1,
    )
    # With both indices held at zero, each concordant cell has the chance 1/4 + asin(rho) / (2 pi).
    angles = (np.arange(4000) + 0.5) / 4000 * np.pi - np.pi / 2
    logs = 50 * np.log(0.25 + angles / (2 * np.pi)) + np.log(np.cos(angles) / 2)
    close(
        float(posterior.log_marginal_likelihood()),
        special.logsumexp(logs) + np.log(np.pi / 4000),
        0,
        0.03,
    )
    close(1 - posterior.params["rho"], 1 - special.softmax(logs) @ np.sin(angles), 0.05)


@pytest.mark.filterwarnings("ignore:.*transitions diverged")  # at the walls of near separation
@pytest.mark.slow
def test_spam_converges():
    posterior = gl.bayes.sample(
        gl.logit("type ~ .", gl.datasets.load("spam"), success="spam"), seed=1, progress=False
    )
    assert posterior.converged
    assert 50 < posterior.dic().pd < 60


@pytest.mark.parametrize("name", calibration.CASES)
def test_simulation_based_calibration(name):
    assert calibration.uniformity(calibration.ranks(name, 40)).min() > 0.001


@pytest.mark.parametrize(
    "name",
    ["binary", "heteroskedastic", "beta-binomial", "frank", "clayton", "random intercept", "long"],
)
def test_the_default_prior_is_a_normalised_density(name):
    model = build(name)
    prior, rng = LogPrior(gl.bayes.Prior(), model.problem), np.random.default_rng(0)
    wide = stats.t(3, 0, 1.3)
    z = wide.rvs((200_000, model.nparams), random_state=rng)
    thetas = np.linalg.solve(prior.matrix, (z - prior.shift).T).T
    ratios = np.exp(
        prior(thetas, 0).value - wide.logpdf(z).sum(axis=1) - np.linalg.slogdet(prior.matrix)[1]
    )
    close(ratios.mean(), 1, 0.02)


def test_the_share_of_correlation_matrices():
    close(
        np.exp([log_share_positive_definite(size) for size in (3, 4)]),
        [np.pi**2 / 16, np.pi**2 / 54],
    )


@pytest.mark.slow
def test_neither_units_nor_a_links_width_move_a_bayes_factor():
    def evidence(data, scale):
        model = gl.RandomInterceptModel.from_formula(
            "y ~ x + g", data.iloc[:90], groups="unit", link=gl.links.Logit(scale)
        )
        return float(gl.bayes.sample(model, seed=1).log_marginal_likelihood())

    close(evidence(DATA.assign(x=DATA["x"] * 1e4 + 7), 0.3), evidence(DATA, 1), 0, 0.05)


def test_the_default_prior_leaves_a_quadratic_alone(swiss):
    model = gl.probit(SWISS, swiss)
    posterior, results = gl.bayes.sample(model, seed=1), model.fit()
    assert np.abs((posterior.params - results.params) / results.bse).max() < 0.15
    close(posterior.get_margeff().std_error, results.get_margeff().std_error, 0.06)
    request = {"values": {"foreign": "yes"}, "measure": "odds_ratio"}
    close(posterior.contrast(**request).conf_int(), results.contrast(**request).conf_int(), 0.04)
    close(
        float(posterior.log_marginal_likelihood("laplace-metropolis")),
        float(posterior.log_marginal_likelihood()),
        0,
        0.05,
    )
    assert list(posterior.draws) == list(results.params.index)
    assert posterior.to_arviz()["full_posterior"]["age"].shape == (4, 10_000)
    assert len(posterior.plot().axes) == 16


def test_loo_is_close_to_leaving_each_group_out():
    data = DATA.iloc[:45]

    def posterior(rows):
        return gl.bayes.sample(
            gl.RandomInterceptModel.from_formula("y ~ x", rows, groups="unit"), WIDE, 3000, seed=1
        )

    whole = posterior(data)
    exact = [
        float(whole.log_marginal_likelihood())
        - float(posterior(data[data["unit"] != g]).log_marginal_likelihood())
        for g in range(2)
    ]
    close(whole.loo().pointwise.iloc[:2], exact, 0, 0.05)
    close(whole.waic().elpd, whole.loo().elpd, 0, 0.2)


def test_contributions_add_up_to_the_mean_deviance():
    cells = gl.datasets.load("hahn_soyer").query("design == 'NEI_moderate'")
    posterior = gl.bayes.sample(
        gl.RandomInterceptModel.from_formula("y1 + y2 ~ x", cells, freq_weights="count"),
        draws=1000,
        seed=1,
    )
    marginal, conditional = posterior.dic(), posterior.dic("conditional")
    assert conditional.contributions.shape == (12, 2)
    close(
        [marginal.contributions.sum(), conditional.contributions.sum().sum()],
        [marginal.dbar, conditional.dbar],
    )


def test_the_seed_fixes_the_draws_whatever_the_threads(monkeypatch):
    first = gl.bayes.sample(build("bivariate"), draws=1000, seed=5).draws
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    pd.testing.assert_frame_equal(
        gl.bayes.sample(build("bivariate"), draws=1000, seed=5).draws, first, check_exact=True
    )


def test_too_few_draws_are_not_called_converged():
    with pytest.warns(ConvergenceWarning, match="max_draws"):
        posterior = gl.bayes.sample(build("binary"), max_draws=50, seed=1)
    assert len(posterior.draws) == 200
    assert "not converged" in str(posterior.summary())


def test_compare_marks_small_differences_as_indecisive():
    models = {
        "logit": gl.logit("y ~ x", DATA),
        "probit": gl.probit("y ~ x", DATA),
        "null": gl.logit("y ~ 1", DATA),
    }
    posteriors = {
        name: gl.bayes.sample(model, draws=1000, seed=1) for name, model in models.items()
    }
    table = gl.bayes.compare(posteriors)
    assert sorted(table["dic_verdict"]) == ["best", "indecisive", "worse"]
    assert table.loc["null", "bayes_factor"] < 1e-3
    with pytest.raises(ValueError, match="different rows"):
        gl.bayes.compare(
            {**posteriors, "other": gl.bayes.sample(gl.logit("y1 ~ x", DATA), draws=1000, seed=1)}
        )


def test_units_that_are_all_but_certain_do_not_spoil_leave_one_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = {"x": x, "y": rng.random(300) < -np.expm1(-np.exp(1.5 * x))}
    model = gl.BinomialModel.from_formula("y ~ x", data, link="cloglog")
    posterior = gl.bayes.sample(model, seed=1)
    close(posterior.loo().elpd, posterior.waic().elpd, 0, 0.05)
    assert posterior.loo().unreliable == 0
    with pytest.warns(ConvergenceWarning), pytest.raises(ValueError, match="100 draws"):
        gl.bayes.sample(model, draws=20, chains=1, seed=1).loo()


def test_a_ratio_is_reported_by_its_median():
    posterior = gl.bayes.sample(gl.logit("y ~ y1", DATA), draws=1000, seed=1)
    found = posterior.contrast({"y1": 1}, measure="odds_ratio").estimate
    close(found, np.exp(posterior.draws["y1"].median()), 1e-5)


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_leaving_out_different_groups_is_not_paired():
    data = DATA.assign(other=DATA.index % 100)
    models = [
        gl.RandomInterceptModel.from_formula("y ~ x", data, groups=g) for g in ("unit", "other")
    ]
    table = gl.bayes.compare([gl.bayes.sample(model, WIDE, 50, seed=1) for model in models])
    assert table[["delta_elpd", "delta_elpd_se"]].isna().all(axis=None)
