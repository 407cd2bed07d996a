import mpmath as mp
import numpy as np
import pytest

from glmlinks import copulas, links
from glmlinks.numerics.jet import Jet


def plackett(a, b, t):
    s = 1 + (t - 1) * (a + b)
    return (s - mp.sqrt(s * s - 4 * t * (t - 1) * a * b)) / (2 * (t - 1))


TEXTBOOK = {
    "plackett": plackett,
    "frank": lambda a, b, t: -mp.log1p(mp.expm1(-t * a) * mp.expm1(-t * b) / mp.expm1(-t)) / t,
    "clayton": lambda a, b, t: (a**-t + b**-t - 1) ** (-1 / t),
}
LOGITS = (links.Logit(), links.Logit())


def cells(copula, indices, u):
    jets = [Jet(np.full(4, float(x)), {}, {}, 0) for x in (*indices, u)]
    signs = [np.array([1, 1, -1, -1.0]), np.array([1, -1, 1, -1.0])]
    with np.errstate(all="ignore"):
        return copula.log_cell(LOGITS, jets[:2], signs, jets[2]).value


@pytest.mark.parametrize("name", TEXTBOOK)
@pytest.mark.parametrize("u", [-4, -0.5, 1e-9, 1, 3])
def test_cells_match_the_textbook_formula_in_the_tails_too(name, u):
    copula = copulas.resolve(name, LOGITS)
    for indices in [(0.3, -1), (-30, 2), (25, 30), (-20, -21), (40, -35), (-150, 1)]:
        if name == "clayton" and min(indices) < -100:
            continue
        with mp.workdps(1000):
            a, b = (1 / (1 + mp.exp(-x)) for x in indices)
            both = TEXTBOOK[name](a, b, mp.sinh(u) if name == "frank" else mp.exp(u))
            exact = [float(mp.log(x)) for x in (both, a - both, b - both, 1 - a - b + both)]
        possible = np.array(exact) > -700
        np.testing.assert_allclose(
            cells(copula, indices, u)[possible], np.array(exact)[possible], rtol=1e-9, atol=1e-12
        )


@pytest.mark.parametrize("name", ["gaussian", "t4", *TEXTBOOK])
def test_kendalls_tau_is_four_times_the_mean_copula_less_one(name):
    copula, grid = copulas.resolve(name, LOGITS), np.linspace(1e-7, 1 - 1e-7, 201)
    first, second = (Jet(x.ravel(), {}, {}, 0) for x in np.meshgrid(*[LOGITS[0](grid)] * 2))
    with np.errstate(all="ignore"):
        log = copula.log_cell(LOGITS, [first, second], [1, 1], Jet(np.array([0.8]), {}, {}, 0))
    surface = np.exp(log.value).reshape(201, 201)
    masses = np.diff(np.diff(surface, axis=0), axis=1)
    centres = (surface[1:, 1:] + surface[:-1, :-1] + surface[1:, :-1] + surface[:-1, 1:]) / 4
    assert copula.kendall_tau(0.8) == pytest.approx(4 * np.sum(masses * centres) - 1, abs=1e-3)


def test_the_default_follows_two_equal_t_links():
    def default(*names):
        return copulas.resolve(None, [links.resolve(name) for name in names]).name

    assert [default("t8", "t8"), default("cauchit", "t1")] == ["t8", "t1"]
    assert {default("probit", "probit"), default("t8", "t5"), default("logit", "logit")} == {
        "gaussian"
    }
