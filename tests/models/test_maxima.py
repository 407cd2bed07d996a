"""Objectives with several maxima: the fit, its tests, the splits and Dask reach the highest."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import glmlinks as gl
from benchmarks.dirty.cases import CASES
from benchmarks.dirty.search import highest
from glmlinks.comparison.splits import Population
from glmlinks.fitting.outliers import Fences
from glmlinks.numerics.bulk import bulk
from tests.support import close, miscoded, simulated


def cauchit_maximum(y, x, offset=0.0):
    def loss(b):
        return -stats.cauchy.logcdf((2 * y - 1) * (x @ b + offset)).sum()

    starts = [np.zeros(x.shape[1]), np.ones(x.shape[1]), np.eye(x.shape[1])[-1]]
    return -min(optimize.minimize(loss, start, method="Powell").fun for start in starts)


def cauchit(formula, data):
    return gl.BinomialModel.from_formula(formula, data, link="cauchit")


@pytest.mark.parametrize("name", CASES)
def test_a_fit_to_dirty_data_is_as_high_as_an_independent_search(name):
    for seed in (2, 3):  # of 90 and 43 rows
        case = CASES[name](np.random.default_rng(seed))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("warnings.warn", lambda *arguments, **options: None)
            results = case.fit()
        height = case.height(results) if case.height else results.llf
        assert height > highest(case.objective, case.starts)[0] - 0.01 or not results.converged


@pytest.mark.parametrize("rows", [300, 30_000])
def test_a_cauchit_gives_up_miscoded_rows_in_memory_and_on_dask(rows):
    data = miscoded(rows, wrong=rows // 100)
    best = cauchit_maximum(data["y"], np.column_stack([np.ones(rows), data["x"]]))
    for given_data in (data, dd.from_pandas(data, npartitions=2)):
        results = cauchit("y ~ x", given_data).fit()
        assert results.converged and results.llf > best - 1e-4 and results.params["x"] > 1
    assert "several maxima" in str(results.summary())


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        (gl.RandomInterceptModel, "y ~ x", {"groups": "unit"}),
        (gl.HeteroskedasticModel, "y ~ x", {"scale_formula": "~ z"}),
        (gl.BivariateModel, ["y ~ x", "other ~ z"], {}),
    ],
)
def test_so_does_every_model_with_that_link(kind, formula, options):
    data = miscoded(120).assign(unit=np.arange(120) // 4, other=lambda d: d.index % 3 == 0)
    results = kind.from_formula(formula, data, link="cauchit", **options).fit()
    assert results.params.iloc[1] > 1


def test_restricted_fits_use_the_same_search():
    data = miscoded(300)
    results = cauchit("y ~ z + x", data).fit()
    x = np.column_stack([np.ones(300), data["x"]])
    close(
        results.lr_test("z = 0").statistic, 2 * (results.llf - cauchit_maximum(data["y"], x)), 1e-3
    )
    for end in results.conf_int(method="profile", params="z").to_numpy()[0]:
        close(2 * (results.llf - cauchit_maximum(data["y"], x, end * data["z"])), 3.8415, 1e-3)


def test_every_training_set_reaches_the_maximum_of_its_own_fit():
    data = miscoded(240, wrong=2)
    comparison = gl.compare_links(gl.logit("y ~ x + z", data), ["logit", "cauchit"], 12, seed=1)
    population = Population.of(comparison.results["logit"].model, 1 / 3)
    seeds = np.random.SeedSequence(int(np.random.default_rng(1).integers(2**63))).spawn(12)
    alone = [cauchit("y ~ x + z", data[population.draw(seed) == 0]).fit().aic for seed in seeds]
    close(comparison.split_aic["cauchit"], alone, 1e-5)
    assert comparison.matters


def test_the_weak_penalty_of_splits_stays_weak_beside_a_miscoded_row():
    data = miscoded(450).assign(rare=lambda d: d.index == d["y"].idxmax())
    with pytest.warns(gl.SeparationWarning):
        comparison = gl.compare_links(gl.logit("y ~ x + rare", data), ["logit", "t4"], 4, seed=1)
    assert comparison.penalized_splits == 4 and comparison.test_error["t4"].mean() < 0.33


def test_a_beta_binomial_is_no_worse_than_the_binomial():
    won, trials = np.array([[0, 6, 1, 7, 0, 1490, 2010], [6, 6, 8, 7, 5, 3000, 4000]])
    results = gl.BetaBinomialModel(np.column_stack([won, trials - won]), np.ones(7)).fit()
    grid = [
        stats.betabinom.logpmf(won, trials, p * size, (1 - p) * size).sum()
        for p in np.linspace(0.3, 0.7, 81)
        for size in np.logspace(-1, 6, 29)
    ]
    assert results.llf > max(grid) - 1e-6


def test_a_level_ridge_is_not_convergence():
    for seed in range(4):
        with pytest.warns(ConvergenceWarning):
            assert not gl.biprobit(["y1 ~ 1", "y2 ~ y1"], simulated(400, seed)).fit().converged


def test_clean_columns_have_no_far_rows_and_miscoded_ones_do():
    data = simulated(2000).assign(rare=lambda d: d.index % 500 == 0)
    assert Fences.of(gl.logit("y ~ x + g + n + rare", data).dataset.sample) is None
    data.loc[:150, "n"] = 99
    assert Fences.of(gl.logit("y ~ x + n", data).dataset.sample).columns[0].tolist() == [2]


@given(st.floats(1e-6, 1e6), st.floats(-100, 100), st.integers(0, 100))
def test_a_columns_bulk_follows_its_units_and_not_its_layout(scale, shift, seed):
    rng = np.random.default_rng(seed)
    values, counts = rng.lognormal(0, 2, 200), rng.integers(1, 4, 200)
    plain, moved = bulk(values, counts), bulk((pd.Series(values).repeat(counts) + shift) * -scale)
    close([-moved.centre / scale - shift, moved.spread / scale], plain[:2], 1e-6)
    assert plain.is_skewed and plain.spread < special.exp10(0.5)
