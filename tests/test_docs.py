"""Every example in the README, the manual and the docstrings runs, and gives the known numbers."""

import doctest
import re
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support import REFERENCE, close

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


def run(name):
    return runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py"))


@pytest.mark.slow
def test_hahn_and_soyers_32_cells_match_accurate_integration():
    found = run("hahn_soyer")
    gaps = (found["ours"] - pd.read_csv(REFERENCE / "hahn_soyer.csv", index_col=[0, 1, 2, 3])).abs()
    assert gaps.notna().sum().tolist() == [32] * 4
    assert gaps["dic"].xs("multivariate_link", level="model").max() < 0.2
    assert gaps["dic"].xs("random_effects", level="model").max() < 1.0
    assert gaps["log_marginal_likelihood"].max() < 0.1
    assert round(found["slope"], 4) == 0.9976


def test_the_swiss_example_reproduces_the_textbook():
    found = run("swiss_labor")
    logit, probit = found["logit"], found["probit"]
    close(found["predictions"], [0.2783, 0.5536], 0, 5e-5)
    close(found["crude"].odds_ratios().estimate, 3.372, 0, 5e-4)
    close(
        logit.odds_ratios().estimate[[0, 1, 3, 4, 5]],
        [3.2167, 0.3315, 1.0332, 0.3055, 0.7859],
        0,
        5e-5,
    )
    close([table.estimate[0] for table in found["a_year_older"].values()], [1.047, 0.8617], 4e-4)
    effects = logit.get_margeff()
    close(effects.margeff, [0.2431, -0.2204, -0.0820, 0.0065, -0.2367, -0.0481], 0, 5e-5)
    close(effects.tvalues, [5.9774, -5.1435, -4.9099, 1.0917, -7.6719, -2.9017], 0, 1e-4)
    close([found["wald"].statistic, found["lr"].statistic], [2.67, 2.65], 0, 5e-3)
    close([logit.prsquared, probit.prsquared], [0.1543, 0.1546], 0, 5e-5)
    close([logit.pred_table(), probit.pred_table()], [[[337, 134], [146, 255]]] * 2)
    close(
        found["sandwich"].bse,
        [1.3271, 0.1224, 0.1273, 0.3986, 0.0179, 0.1061, 0.0516, 0.0495],
        0,
        5e-5,
    )
    close(
        logit.resid_dev.quantile([0, 0.25, 0.5, 0.75, 1]),
        [-1.906, -0.963, -0.492, 1.017, 2.392],
        0,
        5e-4,
    )
    close([logit.null_deviance, logit.deviance], [1203.2, 1017.6], 0, 0.05)


@pytest.mark.slow
def test_spam_has_the_test_errors_of_fits_that_converge():
    spam = run("link_equivalence")["comparisons"]["spam"]
    # Ten splits leave an error of 0.002, and the reference's thirty one of 0.001.
    close(spam.test_error.mean(), [0.078, 0.083, 0.069, 0.075], 0, 0.006)
    assert 0 < spam.penalized_splits < 10
    assert spam.matters


@pytest.mark.parametrize(
    "name",
    [
        "quickstart",
        "separation",
        "linear_and_overdispersed",
        "hahn_soyer_applied",
        "labour_supply",
        "diabetes_risk",
    ],
)
def test_the_other_examples_run(name, capsys):
    run(name)
    assert len(capsys.readouterr().out) > 500


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
    printed = capsys.readouterr().out
    assert printed
    assert all(shown in printed for shown in re.findall(r"```text\n(.*?)```", text, re.S))


def test_the_docstrings_examples_run():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("glmlinks.")]
    failed, attempted = map(
        sum, zip(*(doctest.testmod(module)[:2] for module in modules), strict=True)
    )
    assert failed == 0 < attempted
