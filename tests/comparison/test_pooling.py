"""Rubin's rules, against their textbook form."""

import numpy as np
import pytest
from scipy import stats

import glmlinks as gl
from tests.support import build, close, simulated

DATA = simulated()
FILLED = [
    DATA.assign(x=DATA["x"].mask(DATA.index < 90, np.random.default_rng(i).normal(size=300)))
    for i in range(5)
]


def rubin(values, errors, complete):
    within, between = np.mean(np.square(errors), axis=0), np.var(values, axis=0, ddof=1)
    total, increase = within + 1.2 * between, 1.2 * between / within
    old = 4 * (1 + 1 / increase) ** 2
    observed = (complete + 1) / (complete + 3) * complete * within / total
    df = old * observed / (old + observed)
    mean, margin = np.mean(values, axis=0), stats.t.ppf(0.975, df) * np.sqrt(total)
    fmi = (increase + 2 / (df + 3)) / (increase + 1)
    return np.column_stack([mean, np.sqrt(total), mean - margin, mean + margin, df, fmi])


def numbers(table):
    columns = ["estimate", "std_error", "conf_low", "conf_high", "df", "fmi"]
    return table.summary_frame()[columns].to_numpy()


@pytest.mark.parametrize(("design", "df"), [({}, 296), ({"psu": "cluster"}, 24)])
def test_fits_and_their_tables(design, df):
    fits = [gl.logit("y ~ x + g", data, **design).fit() for data in FILLED]
    expected = rubin([fit.params for fit in fits], [fit.bse for fit in fits], df)
    close(numbers(gl.pool(fits)), expected)
    ratios = numbers(gl.pool(fit.odds_ratios() for fit in fits))
    close(np.log(ratios[:, [0, 2, 3]]), expected[1:, [0, 2, 3]])
    tables = [fit.get_margeff() for fit in fits]
    expected = rubin([t.estimate for t in tables], [t.std_error for t in tables], df)
    close(numbers(gl.pool(tables)), expected)
    assert "fmi" in str(gl.pool(tables)).splitlines()[2]


def test_bounded_quantities_stay_in_their_range():
    fits = [build("bivariate", data).fit() for data in FILLED]
    rho = np.array([fit.params["rho"] for fit in fits])
    expected = rubin(np.arctanh(rho), [fit.bse["rho"] for fit in fits] / (1 - rho**2), 291)[0]
    close(numbers(gl.pool(fits))[-1, [0, 2, 3]], np.tanh(expected[[0, 2, 3]]))
    far = DATA[:1].assign(x=6.0)
    ends = gl.pool([fit.get_prediction(far) for fit in fits]).conf_int()
    assert 0 < ends.min() < ends.max() < 1


def test_what_does_not_match_is_refused():
    fit, other = (gl.logit(formula, DATA).fit() for formula in ("y ~ x", "y ~ z"))
    pooled = gl.pool([fit, fit])
    for items, message in [
        ([fit], "two or more"),
        (fit, "two or more"),
        ([fit, other], "different parameters"),
        ([fit, gl.probit("y ~ x", DATA).fit()], "different models or links"),
        ([fit.get_margeff(), other.get_margeff()], "different rows"),
        ([fit, gl.logit("y1 ~ x", DATA).fit()], "different outcomes"),
        ([fit.get_margeff(), gl.logit("y1 ~ x", DATA).fit().get_margeff()], "or outcomes"),
        ([pooled, pooled], "pooled already"),
    ]:
        with pytest.raises(ValueError, match=message):
            gl.pool(items)
