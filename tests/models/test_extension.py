"""A model written outside the package, as the architecture page shows it."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from glmlinks.data.layout import Layout
from glmlinks.data.preparation import prepare
from glmlinks.inference.family import Family
from glmlinks.links import link_log_probability, resolve
from glmlinks.models.base import Model
from glmlinks.numerics.scalars import FRACTION, Scalar
from tests.support import close, numerical_jacobian

SCALARS = [
    Scalar(name, FRACTION, -2, edges=(-30, 30), null=-30, null_meaning=f"no {name}")
    for name in ("floor", "lapse")
]


class Bounded(Family):
    """Some rows succeed whatever their index; with a second scalar, some of the rest fail."""

    def __init__(self, count):
        self.links, self.scalars = (resolve("logit"),), tuple(SCALARS[:count])

    def log_probability(self, indices, scalars, signs):
        success = link_log_probability(self.links[0], indices[0], 1)
        for lapse in scalars[1:]:
            success = success - (1 + lapse.exp()).log()
        failure = success.log1mexp() - (1 + scalars[0].exp()).log()
        return failure.where(signs[0] < 0, failure.log1mexp()).where(signs[0] != 0)

    def margin(self, outcome, indices, scalars):
        return None


class BoundedModel(Model):
    title = "Regression with a floor"

    def __init__(self, endog, exog=None, *, count=1, **options):
        dataset = prepare(endog, exog, Layout("BoundedModel"), options)
        super().__init__(dataset, Bounded(count), count=count)


def chance(params, x):
    intercept, slope, floor, lapse = [*params, 0.0][:4]
    return floor + (1 - floor) * (1 - lapse) * special.expit(intercept + slope * x)


@pytest.mark.parametrize("count", [1, 2])
def test_a_model_with_its_own_scalars_reports_them_rightly(count):
    rng, truth = np.random.default_rng(0), [0.3, 2.0, 0.2, 0.15][: 2 + count]
    x = rng.normal(0, 2, 1500)
    y = rng.binomial(1, chance(truth, x))
    results = BoundedModel.from_formula("y ~ x", pd.DataFrame({"x": x, "y": y}), count=count).fit()

    def loglike(params):
        return stats.bernoulli.logpmf(y, chance(params, x)).sum()

    def score(params):
        return numerical_jacobian(loglike, params)

    expected = optimize.root(score, truth).x
    close(results.params, expected, 1e-5)
    close(results.cov_params(), np.linalg.inv(-numerical_jacobian(score, expected, 1e-4)), 1e-3)
    slopes = (chance(expected, x + 1e-5) - chance(expected, x - 1e-5)) / 2e-5
    close(results.get_margeff().margeff, slopes.mean(), 1e-5)
    text = str(results.summary())
    assert "other parameters" in text
    assert "correlation" not in text.lower()
    assert all(f"{own.name} = 0 (no {own.name})" in text for own in SCALARS[:count])
    with pytest.raises(ValueError, match="contrast"):
        results.odds_ratios()
