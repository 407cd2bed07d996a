"""Each model on dirty data, beside its objective written out with SciPy alone."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import glmlinks as gl
from benchmarks.dirty import data
from benchmarks.dirty.search import coefficient_starts, of_rows, plus

LOG_CDFS = {
    "logit": special.log_expit,
    "probit": special.log_ndtr,
    "cauchit": lambda z: np.log(np.arctan2(1, -z) / np.pi),
    "t4": lambda z: np.log(special.stdtr(4, z)),
    "t8": lambda z: np.log(special.stdtr(8, z)),
}


class Case(NamedTuple):
    """Our fit, those of the models nested in it, and what the independent search needs.

    `height` gives the objective at our results, where that is not their log-likelihood.
    """

    fit: Callable
    nested: list[Callable[[], float]]
    objective: Callable
    starts: np.ndarray
    height: Callable | None = None


def with_constant(columns):
    return np.column_stack([np.ones(len(columns)), columns])


def binomial_rows(link, won, lost):
    constant = -np.log1p(won + lost) - special.betaln(won + 1, lost + 1)
    if (won + lost).max() == 1:
        return lambda z: LOG_CDFS[link](z * (won - lost))
    return lambda z: won * LOG_CDFS[link](z) + lost * LOG_CDFS[link](-z) + constant


def counts(rng, most=5):
    columns = data.predictors(rng, 1, most)
    rows = len(columns.true)
    trials = data.trials(rng, rows) if rng.random() < 0.25 else np.ones(rows, dtype=int)
    won = rng.binomial(trials, special.expit(data.index(rng, columns.true, 1.2)))
    return with_constant(columns.recorded), won, trials - won


def llf_of(kind, *arguments, **options):
    return lambda: kind(*arguments, **options).fit().llf


def heavy_tailed(rng, link):
    x, won, lost = counts(rng)
    model = functools.partial(gl.BinomialModel, np.column_stack([won, lost]), link=link)
    return Case(
        model(x).fit,
        [llf_of(model, np.delete(x, j, axis=1)) for j in range(1, x.shape[1])],
        of_rows(binomial_rows(link, won, lost), [x]),
        coefficient_starts(rng, x, won / (won + lost), 120),
    )


def penalised(rng, link, method, x, won, lost, penalty, **options):
    objective = plus(of_rows(binomial_rows(link, won, lost), [x]), penalty)
    model = gl.BinomialModel(np.column_stack([won, lost]), x, link=link)
    return Case(
        lambda: model.fit_regularized(method, **options),
        [],
        objective,
        coefficient_starts(rng, x, won / (won + lost), 120),
        lambda results: objective(results.params[None])[0][0],
    )


def jeffreys(rng, link):
    x, won, lost = counts(rng)
    density = {"logit": stats.logistic, "probit": stats.norm, "cauchit": stats.cauchy}[link].logpdf
    q, r = np.linalg.qr(x)  # determinants are taken in orthogonal columns, for their accuracy

    def log_weights(z):
        return np.log(won + lost) + 2 * density(z) - LOG_CDFS[link](z) - LOG_CDFS[link](-z)

    def penalty(points):
        z = points @ x.T
        down, middle, up = (log_weights(z + step) for step in (-1e-3, 0, 1e-3))
        slope, bend = (up - down) / 2e-3, (up - 2 * middle + down) / 1e-6
        basis, triangle = np.linalg.qr(q * np.exp(middle / 2)[:, :, None])
        hat = np.sum(basis**2, axis=2)
        pulls = np.einsum("sna,snb,sn,np->sabp", basis, basis, slope, x, optimize=True)
        hessian = (x.T * (hat * (bend + slope**2))[:, None]) @ x
        hessian -= np.einsum("sabp,sabq->spq", pulls, pulls)
        value = np.log(np.abs(np.einsum("sii->si", triangle) * r.diagonal())).sum(axis=1)
        return value, (hat * slope) @ x / 2, hessian / 2

    return penalised(rng, link, "firth" if link == "logit" else "jeffreys", x, won, lost, penalty)


def shrunk(rng, link, method):
    x, won, lost = counts(rng)
    mean = np.average(x, axis=0, weights=won + lost)
    sd = np.sqrt(np.average((x - mean) ** 2, axis=0, weights=won + lost))
    if method == "ridge":
        penalty = of_rows(lambda z: -0.05 * z**2, [np.diag(sd)[1:]])
        return penalised(rng, link, method, x, won, lost, penalty, alpha=0.1)
    is_dummy = [len(set(column)) == 2 for column in x.T]
    scaled = np.diag(np.where(is_dummy, np.ptp(x, axis=0), 2 * sd)) / 2.5
    scaled[0] = mean / 10
    return penalised(rng, link, method, x, won, lost, of_rows(lambda z: -np.log1p(z**2), [scaled]))


def beta_binomial(rng):
    columns = data.predictors(rng, 1, 3)
    x, trials = with_constant(columns.recorded), data.trials(rng, len(columns.true))
    mean = np.clip(special.expit(data.index(rng, columns.true, 0.6)), 1e-6, 1 - 1e-6)
    # The large rows may be less dispersed than the small ones, as in pooled studies.
    precision = np.where(trials < 500, *10 ** rng.uniform([0, 1], [3, 6]))
    won = rng.binomial(trials, rng.beta(mean * precision, (1 - mean) * precision))
    lost, endog = trials - won, np.column_stack([won, trials - won])
    constant = -np.log1p(trials) - special.betaln(won + 1, lost + 1)

    def rows(z, u):
        a, b = (special.expit(sign * z) * np.exp(np.minimum(-u, 14)) + 1e-300 for sign in (1, -1))
        return special.betaln(a + won, b + lost) - special.betaln(a, b) + constant

    starts = coefficient_starts(rng, x, won / trials, 40)
    return Case(
        gl.BetaBinomialModel(endog, x).fit,
        [llf_of(gl.BinomialModel, endog, x), llf_of(gl.BetaBinomialModel, endog, x[:, :-1])],
        of_rows(rows, [x, x[:, :1]]),
        np.column_stack([starts, rng.uniform(-12, 1, len(starts))]),
    )


def heteroskedastic(rng):
    columns = data.predictors(rng, 2, 4)
    scale = np.exp(np.clip(data.index(rng, columns.true[:, -1:], 0.3), -3, 3))
    used = slice(None) if rng.random() < 0.5 else slice(-1)
    y = (data.index(rng, columns.true[:, used]) + scale * rng.normal(size=len(scale)) > 0) * 1
    x, z = with_constant(columns.recorded[:, used]), columns.recorded[:, -1:]
    starts = coefficient_starts(rng, x, y, 60)
    slopes = rng.normal(size=len(starts)) * rng.choice([0, 0.01, 0.3, 1], len(starts))
    return Case(
        gl.HeteroskedasticModel(y, x, exog_scale=z).fit,
        [llf_of(gl.BinomialModel, y, x, link="probit")],
        of_rows(lambda a, b: special.log_ndtr((2 * y - 1) * a * np.exp(-b.clip(-300))), [x, z]),
        np.column_stack([starts, slopes]),
    )


def both_below(h, k, u):
    """The bivariate normal distribution function at the correlation tanh(u), by Owen's T."""
    h, k, u = np.clip(h, -30, 30) + 1e-100, np.clip(k, -30, 30) + 1e-100, np.clip(u, -9, 9)
    rho, root = np.tanh(u), 1 / np.cosh(u)
    value = (special.ndtr(h) + special.ndtr(k) - (np.sign(h) != np.sign(k))) / 2
    value -= special.owens_t(h, (k / h - rho) / root) + special.owens_t(k, (h / k - rho) / root)
    return np.where(value > 1e-11, value, np.nan)  # smaller values are lost to rounding


def plackett(a, b, u):
    excess = np.expm1(np.clip(u, -12, 12))
    middle = 1 + excess * (a + b)
    return (
        2 * (1 + excess) * a * b / (middle + np.sqrt(middle**2 - 4 * (1 + excess) * excess * a * b))
    )


def frank(a, b, u):
    theta = np.sinh(np.clip(u, -3.7, 3.7)) + 1e-100
    return -np.log1p(np.expm1(-theta * a) * np.expm1(-theta * b) / np.expm1(-theta)) / theta


def clayton(a, b, u):
    theta = np.exp(np.clip(u, -12, 3))
    return np.exp(-np.log1p(np.expm1(-theta * np.log(a)) + np.expm1(-theta * np.log(b))) / theta)


def bivariate(rng, kind, link="probit", copula=None):
    columns = data.predictors(rng, 3, 3)
    true, rows, rho = columns.true, len(columns.true), rng.uniform(-0.8, 0.8)
    errors = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], rows).T
    # The first equation's own variable is often a weak instrument.
    lift = 0.7 * (kind == "product")
    index = data.index(rng, true[:, :2] * [1, rng.choice([0.1, 1])], 0.8)
    first = (index + lift + errors[0] > 0) * 1.0
    index = data.index(rng, true[:, [0, 2]], 0.8) + (kind == "recursive") * rng.normal() * first
    second = (index + lift + errors[1] > 0) * 1.0
    frame = dict(zip("abc", columns.recorded.T, strict=True))
    frame |= {"u": first, "v": second, "w": first * second}
    left, right = (with_constant(columns.recorded[:, own]) for own in ([0, 1], [0, 2]))
    formulas, signs = ["u ~ a + b", "v ~ a + c"], (2 * first - 1, 2 * second - 1)
    if kind == "recursive":
        formulas[1], right = "v ~ a + c + u", np.column_stack([right, first])
    elif kind == "product":
        formulas = ["w ~ a + b", "w ~ a + c"]
    elif kind == "selection":
        frame["v"] = np.where(first, second, np.nan)

    def normal(z):
        return z if link == "probit" else special.ndtri(np.exp(LOG_CDFS[link](z)))

    def loglike(h, k, u):
        if kind == "product":
            both = np.nan_to_num(both_below(h, k, u))
            return np.log(np.where(frame["w"], both, 1 - both))
        if copula:
            a, b = special.ndtr(h), special.ndtr(k)
            cell = signs[0] * signs[1] * copula(a, b, u) + (1 - first) * (1 - second)
            cell += signs[0] * (1 - second) * a + signs[1] * (1 - first) * b
            return np.log(np.where(cell > 1e-11, cell, np.nan))
        cell = both_below(normal(signs[0] * h), normal(signs[1] * k), signs[0] * signs[1] * u)
        return np.where((kind == "selection") & (first == 0), special.log_ndtr(-h), np.log(cell))

    def alone(formula):
        return gl.BinomialModel.from_formula(formula, frame, link=link).fit().llf

    nested = [lambda: sum(map(alone, formulas))]
    if kind == "product":
        nested = [functools.partial(alone, formula) for formula in formulas]
    observed = kind if kind in ("selection", "product") else "both"
    shown = (frame["w"],) * 2 if kind == "product" else (first, second)
    count = 60 if kind == "product" else 24
    starts = [
        coefficient_starts(rng, x, y, count) / 3 for x, y in zip((left, right), shown, strict=True)
    ]
    return Case(
        gl.biprobit(
            formulas,
            frame,
            observed=observed,
            link=link,
            copula=copula.__name__ if copula else "gaussian",
        ).fit,
        nested,
        of_rows(loglike, [left, right, left[:, :1]]),
        np.column_stack([*starts, rng.uniform(-2.5, 2.5, count)]),
    )


def trivariate(rng):
    columns = data.predictors(rng, 1, 2)
    x, rows = with_constant(columns.recorded), len(columns.true)
    errors = rng.normal(size=(3, rows)) + rng.normal(0, 0.7, (3, 1)) * rng.normal(size=rows)
    y = np.column_stack([data.index(rng, columns.true, 0.6) + error > 0 for error in errors]) * 1
    a, b, c = 2 * y.T - 1
    nodes, weights = special.roots_legendre(8)

    def loglike(h, k, m, u, v, w):
        """Plackett's identity: the first outcome's correlations grow from zero."""
        h, k, m = a * h, b * k, c * m
        r, s, q = a * b * np.tanh(u), a * c * np.tanh(v), b * c * np.tanh(w)
        total = special.ndtr(h) * np.nan_to_num(both_below(k, m, b * c * w))
        for t, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            volume = 1 - q**2 - t**2 * (r**2 + s**2 - 2 * r * s * q)
            for own, other, near, far in ((r, s, k, m), (s, r, m, k)):
                rest = 1 - (t * own) ** 2
                mean = (t * (other - own * q) * h + (q - t * t * own * other) * near) / rest
                density = np.exp(-(h * h - 2 * t * own * h * near + near**2) / (2 * rest))
                below = special.ndtr((far - mean) * np.sqrt(rest / volume))
                total = total + weight * own * density * below / (2 * np.pi * np.sqrt(rest))
        # The rule is accurate only while the matrix is clearly positive definite.
        is_regular = 1 - q**2 - r**2 - s**2 + 2 * r * s * q > 0.02
        return np.log(np.where(is_regular & (total > 1e-9), total, np.nan))

    def height(results):
        """Without the simulation's error, where the rule above can tell."""
        point = np.append(results.params[:-3], np.arctanh(results.params[-3:]))
        with np.errstate(all="ignore"):
            return np.nan_to_num(objective(point[None])[0][0], nan=results.llf)

    objective = of_rows(loglike, [x] * 3 + [x[:, :1]] * 3)
    return Case(
        gl.MultivariateProbit(y, x, points=256).fit,
        [lambda: sum(gl.BinomialModel(own, x, link="probit").fit().llf for own in y.T)],
        objective,
        np.column_stack([np.zeros((4, 3 * x.shape[1])), rng.uniform(-0.6, 0.6, (4, 3))]),
        height,
    )


def random_intercept(rng):
    columns = data.predictors(rng, 1, 3)
    x, rows = with_constant(columns.recorded), len(columns.true)
    sizes = rng.lognormal(0, 1, max(rows // rng.choice([3, 10]), 4))
    groups = np.unique(np.sort(rng.choice(len(sizes), rows, p=sizes / sizes.sum())), False, True)[1]
    shifts = rng.normal(0, rng.uniform(0, 1.5), len(sizes))[groups]
    y = (data.index(rng, columns.true) + shifts + rng.logistic(size=rows) > 0) * 1
    firsts, signs = np.flatnonzero(np.diff(groups, prepend=-1)), 2 * y - 1
    grid = np.linspace(-6, 6, 121)[:, None]
    log_weights = special.log_softmax(-(grid**2) / 2)

    def one(point):
        """On a plain grid, with the scores' products in place of the Hessian."""
        shift = np.exp(min(point[-1], 2)) * grid
        z = signs * (x @ point[:-1] + shift)
        logs = np.add.reduceat(special.log_expit(z), firsts, axis=1) + log_weights
        slopes = special.softmax(logs, axis=0)[:, groups] * signs * special.expit(-z)
        parts = np.column_stack([x * slopes.sum(axis=0)[:, None], shift[:, 0] @ slopes])
        scores = np.add.reduceat(parts, firsts)
        return special.logsumexp(logs, axis=0).sum(), scores.sum(axis=0), -scores.T @ scores

    return Case(
        gl.RandomInterceptModel(y, x, groups=groups).fit,
        [llf_of(gl.BinomialModel, y, x)],
        lambda points: list(map(np.array, zip(*map(one, points), strict=True))),
        np.column_stack([coefficient_starts(rng, x, y, 6) / 3, np.linspace(-2, 1.5, 6)]),
    )


CASES = {
    "cauchit": functools.partial(heavy_tailed, link="cauchit"),
    "t4": functools.partial(heavy_tailed, link="t4"),
    "t8": functools.partial(heavy_tailed, link="t8"),
    "Firth logit": functools.partial(jeffreys, link="logit"),
    "Jeffreys probit": functools.partial(jeffreys, link="probit"),
    "Jeffreys cauchit": functools.partial(jeffreys, link="cauchit"),
    "logit, Cauchy prior": functools.partial(shrunk, link="logit", method="cauchy"),
    "cauchit, ridge": functools.partial(shrunk, link="cauchit", method="ridge"),
    "beta-binomial": beta_binomial,
    "heteroskedastic probit": heteroskedastic,
    "bivariate probit": functools.partial(bivariate, kind="both"),
    "bivariate, cauchit margins": functools.partial(bivariate, kind="both", link="cauchit"),
    "Plackett": functools.partial(bivariate, kind="both", copula=plackett),
    "Frank": functools.partial(bivariate, kind="both", copula=frank),
    "Clayton": functools.partial(bivariate, kind="both", copula=clayton),
    "recursive": functools.partial(bivariate, kind="recursive"),
    "selection": functools.partial(bivariate, kind="selection"),
    "product": functools.partial(bivariate, kind="product"),
    "random intercept": random_intercept,
    "trivariate probit": trivariate,
}
