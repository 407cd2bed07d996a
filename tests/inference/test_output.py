import io

import matplotlib.pyplot as plt
import numpy as np
import pytest

import glmlinks as gl
from tests.support import build, close, simulated

NAME = "<b>a_b% $x^$ & #"
RESULTS = gl.logit(f"y ~ `{NAME}` + g", simulated().rename(columns={"x": NAME})).fit()


@pytest.mark.parametrize(
    "summary", [RESULTS.summary(), RESULTS.summary2(), RESULTS.get_margeff().summary()]
)
def test_users_text_stays_text(summary):
    assert NAME in summary.as_text()
    assert "<b>" not in summary.as_html() + summary._repr_html_()
    assert "&lt;b&gt;" in summary.as_html()
    assert r"\textless{}b\textgreater{}a\_b\% \$x\textasciicircum{}\$ \& \#" in summary.as_latex()


def test_statsmodels_tables_are_there_and_escaped_too():
    assert "<b>" not in RESULTS.summary().tables[1].as_html()
    close(RESULTS.summary2().tables[1]["Coef."], RESULTS.params)


def test_a_summary_has_a_block_for_each_equation_and_even_rules():
    lines = str(build("bivariate").fit().summary()).splitlines()
    assert [line.split()[1] for line in lines if line.startswith("-- ")] == [
        "y1",
        "y2",
        "dependence",
    ]
    assert {len(line) for line in lines if line[0] in "=-"} == {max(map(len, lines))}


def test_tiny_and_huge_estimates_keep_their_digits():
    results = gl.logit("y ~ I(x * 1e9) + I(z / 1e9)", simulated()).fit()
    close([float(row[1]) for row in results.summary().sections[1].rows], results.params, 2e-3)


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: RESULTS.plot_effects(NAME, ax=ax),
        lambda ax: RESULTS.get_margeff().plot(ax),
        lambda ax: RESULTS.get_margeff(variables="g", atexog={NAME: np.linspace(-2, 2, 9)}).plot(
            ax
        ),
        lambda ax: RESULTS.get_prediction(by="g").plot(ax),
        lambda ax: RESULTS.get_prediction().plot(ax),
        lambda ax: RESULTS.roc().plot(ax),
        lambda ax: RESULTS.roc().plot_accuracy(ax),
        lambda ax: RESULTS.plot_calibration(ax=ax),
        lambda ax: RESULTS.plot_binned_residuals(ax=ax),
    ],
)
def test_one_panel_plots_draw_on_the_users_axes(draw):
    figure, ax = plt.subplots()
    assert draw(ax) is figure
    assert ax.lines
    assert ax.get_xlabel()
    figure.savefig(io.BytesIO(), dpi=20)


def test_the_effects_plot_shows_the_predictions():
    x, y = RESULTS.plot_effects(NAME).axes[0].lines[0].get_data()
    close(np.asarray(y), RESULTS.get_prediction(atexog={NAME: x}, at="mean").estimate)
