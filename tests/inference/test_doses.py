"""Effective doses, against MASS's dose.p and Fieller's formula."""

import numpy as np
import pytest
from scipy import stats

import glmlinks as gl
from tests.support import close, simulated

MOTHS = gl.datasets.load("budworm").assign(log_dose=lambda d: np.log2(d["dose"]))
DEAD = "cbind(dead, n - dead) ~ "


def test_budworm_matches_r():
    results = gl.logit(DEAD + "sex + log_dose", MOTHS).fit()
    doses = results.effective_dose("log_dose", [0.5, 0.9], {"sex": "F"})
    close(doses.estimate, [3.2635874, 5.3282329], 1e-7)
    close(doses.std_error, [0.229753893, 0.361183545], 1e-5)


@pytest.mark.parametrize("link", ["logit", "cloglog", "t4"])
@pytest.mark.parametrize("scale", [None, "X2"])
def test_a_transform_has_fiellers_limits_on_the_variables_scale(link, scale):
    results = gl.BinomialModel.from_formula(DEAD + "np.log(dose)", MOTHS, link=link).fit(
        scale=scale
    )
    (a, b), v = results.params, results.cov_params().to_numpy()
    a -= results.model.link(0.9)
    t = stats.t.ppf(0.975, 10) if scale else stats.norm.ppf(0.975)
    limits = np.roots(
        [b * b - t * t * v[1, 1], 2 * (a * b - t * t * v[0, 1]), a * a - t * t * v[0, 0]]
    )
    doses = results.effective_dose("dose", 0.9)
    close([*doses.estimate, *doses.conf_int()[0]], np.exp([-a / b, *np.sort(limits)]))


def test_subgroups_and_flat_curves():
    results = gl.logit(DEAD + "sex * np.log2(dose)", MOTHS).fit()
    close(
        results.effective_dose("dose", by="sex").estimate,
        results.effective_dose("dose", 0.5, {"sex": ["F", "M"]}).estimate,
    )
    flat = MOTHS.assign(dead=[9, 11, 10, 9, 12, 11] * 2)
    for right, low in (("dose", -np.inf), ("np.log(dose)", 0)):
        assert list(gl.logit(DEAD + right, flat).fit().effective_dose("dose").conf_int()[0]) == [
            low,
            np.inf,
        ]
    with pytest.raises(ValueError, match="continuous"):
        results.effective_dose("sex")


def test_a_bent_curve_has_the_limits_of_its_band_and_a_jump_has_none():
    results = gl.logit("type ~ rcs(glu, 4)", gl.datasets.load("pima")).fit()
    low, high = results.effective_dose("glu").conf_int()[0]
    close(results.get_prediction({"glu": [high, low]}).conf_int().diagonal(), 0.5)
    jump = gl.logit("y ~ x + I(x > 0)", simulated()).fit().effective_dose("x", 0.55)
    close([*jump.estimate, *jump.std_error], [0, np.nan], 0, 1e-12)
