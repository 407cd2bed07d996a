"""Tables for papers."""

import csv
import io
import re

import numpy as np
import pytest
from statsmodels.iolib.summary2 import summary_col

import glmlinks as gl
from tests.support import close, simulated

DATA = simulated()
SMALL, LARGE = (gl.logit(f, DATA).fit() for f in ("y1 ~ x + z", "y1 ~ x + g + z + x:z"))


def cells(table):
    return list(csv.reader(io.StringIO(table.as_csv())))[1:]


def test_terms_keep_their_order_and_levels_line_up_with_their_effects():
    table = gl.table({"a": SMALL, "b": LARGE, "c": LARGE.get_margeff()}, stars=True, digits=2)
    rows = {row[0]: row[1:] for row in cells(table) if row}
    names = [name for name in rows if name]
    assert names[:7] == ["Intercept", "x", "g: a", "g: b", "g: c", "z", "x:z"]
    assert rows["g: a"] == ["", "ref.", "ref."]
    assert rows["z"][1] == f"{LARGE.params['z']:.2f}***"
    assert rows["AIC"] == [f"{SMALL.aic:.2f}", f"{LARGE.aic:.2f}", ""]
    frame = table.summary_frame().set_index(["model", "term"])
    close(frame.loc[("c", "g: b"), "estimate"], LARGE.contrast({"g": "b"}).estimate[0])


def test_one_equation_lines_up_with_its_outcome_among_several():
    second, both = gl.probit("y2 ~ x", DATA).fit(), gl.biprobit("y1 + y2 ~ x", DATA).fit()
    rows = cells(gl.table([SMALL, second, both], keep=["x", "rho"]))
    filled = [[row[0], *map(bool, row[1:])] for row in rows[1:] if row[0]][:4]
    assert filled == [["y1"], ["x", True, False, True], ["y2"], ["x", False, True, True]]
    assert [all(row) for row in cells(gl.table([SMALL, second])) if row[0] == "x"] == [True]


def test_ratios_get_intervals_and_small_errors_get_digits():
    tiny = gl.logit("y1 ~ x", DATA.assign(x=DATA["x"] * 1e5)).fit()
    text = str(gl.table([SMALL.odds_ratios(), tiny], labels={"z": "Zest"}))
    low, high = SMALL.odds_ratios().conf_int()[0]
    assert (
        f"[{low:.3f}, {high:.3f}]" in text and f"({tiny.bse['x']:.7f})" in text and "Zest" in text
    )


def test_users_text_stays_text():
    name = r"=<b>&\input{x}_%$"
    data = DATA.assign(g=DATA["g"].replace("b", name))
    table = gl.table({name: gl.logit("y ~ g", data).fit()}, title=name)
    assert "<b>" not in table.as_html() and r"\input" not in table.as_latex()
    assert not re.search(r"(?<!\\)[_%]", table.as_latex())
    assert cells(table)[0][1] == f"'{name}"


def test_summaries_take_keep_drop_and_digits():
    text = str(LARGE.summary(drop="g", digits=2))
    assert "g[T.b]" not in text and "Not shown: g." in text and f" {LARGE.params['z']:.2f} " in text
    assert len(LARGE.get_margeff().summary(keep="^g").sections[0].rows) == 2
    with pytest.raises(ValueError, match="No row matches 'zz'"):
        LARGE.summary(keep="zz")
    with pytest.raises(ValueError, match="row for each observation"):
        gl.table([LARGE.get_prediction()])


@pytest.mark.filterwarnings("ignore")
def test_other_table_makers_take_effects():
    effects = [fit.get_margeff() for fit in (SMALL, LARGE)]
    shown = f"{effects[1].params['g: b']:.3f}"
    assert shown in str(summary_col(effects, "%.3f", stars=True, info_dict={"N": lambda r: r.nobs}))
    frame = pytest.importorskip("maketables").ETable(effects).df
    assert any(shown in str(cell) for cell in np.ravel(frame))
