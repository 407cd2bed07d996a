"""Link functions, computed in log space and never clipped.

A link is a distribution function F: the probability of success at the index z is F(z).
Every link here also works in statsmodels' ``GLM`` and ``GEE``.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, special, stats
from statsmodels.genmod.families import links as sm_links

from glmlinks.numerics import Array, Numeric, student
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.random_variables import RandomVariable

__all__ = [
    "ArandaOrdaz",
    "CLogLog",
    "Cauchit",
    "FromDistribution",
    "Identity",
    "Link",
    "Log",
    "LogLog",
    "Logit",
    "Probit",
    "StudentT",
    "resolve",
]

#: A value followed by at least as many derivatives as were asked for.
Derivatives = Sequence[Array]


class Link(sm_links.CDFLink):
    """The base of all links.

    A new link sets `name` and defines `_log_cdf` and `_quantile`; unless it is `symmetric`,
    also `_log_sf`. Everything else follows from those.

    Attributes
    ----------
    name : str
        What tables call the link.
    symmetric : bool
        Whether ``F(-z) = 1 - F(z)``.
    log_concave : bool
        Whether log F and log(1 - F) are concave, so that a binomial fit has one maximum.
    is_logistic : bool
        Whether the index is proportional to the log odds.
    support : tuple of float
        The indices at which the probability lies in [0, 1].
    """

    name: str
    symmetric = False
    log_concave = False
    is_logistic = False
    support = (-np.inf, np.inf)

    def __init__(self) -> None:
        pass  # statsmodels' would install the normal distribution

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        """Log F and `order` derivatives."""
        raise NotImplementedError

    def _log_sf(self, z: Array, order: int) -> Derivatives:
        """Log(1 - F) and `order` derivatives."""
        if not self.symmetric:
            raise NotImplementedError
        return _mirror(self._log_cdf(-z, order))

    def _quantile(self, p: Array) -> Array:
        """The inverse of F."""
        raise NotImplementedError

    @property
    def is_bounded(self) -> bool:
        """Whether some indices give no probability."""
        return self.support != (-np.inf, np.inf)

    def snapped(self, z: Array) -> Array:
        """Indices that miss an end of the `support` only by round-off, at that end."""
        for end in self.support:
            z = np.where(np.abs(z - end) < 1e-9, end, z) if np.isfinite(end) else z
        return z

    def logcdf(self, z: ArrayLike) -> Array:
        """The log-probability of success at the index `z`."""
        return self.logcdf_derivatives(z, 0)[0]

    def logsf(self, z: ArrayLike) -> Array:
        """The log-probability of failure at the index `z`."""
        return self.logsf_derivatives(z, 0)[0]

    @np.errstate(all="ignore")
    def logcdf_derivatives(self, z: ArrayLike, order: int = 2) -> Derivatives:
        """`logcdf` followed by its first `order` derivatives, up to two."""
        return self._log_cdf(_real(z), order)[: order + 1]

    @np.errstate(all="ignore")
    def logsf_derivatives(self, z: ArrayLike, order: int = 2) -> Derivatives:
        """`logsf` followed by its first `order` derivatives, up to two."""
        return self._log_sf(_real(z), order)[: order + 1]

    def log_probability(self, z: Array, sign: Numeric, order: int) -> Derivatives:
        """`logcdf_derivatives` where `sign` is 1 and `logsf_derivatives` where it is -1."""
        if np.ndim(sign) == 0:
            return (self.logcdf_derivatives if sign > 0 else self.logsf_derivatives)(z, order)
        if self.symmetric:
            return _mirror(self.logcdf_derivatives(sign * z, order), sign)
        success = sign > 0
        both = zip(self.logcdf_derivatives(z, order), self.logsf_derivatives(z, order), strict=True)
        return [np.where(success, up, down) for up, down in both]

    @functools.cached_property
    def variance(self) -> float:
        """The variance of the distribution F; inf where it has none."""
        mean = integrate.quad(self, 0, 1)[0]
        return integrate.quad(lambda p: (self(p) - mean) ** 2, 0, 1, epsabs=1e-10, limit=200)[0]

    @functools.cached_property
    def width(self) -> float:
        """The interquartile range of the distribution F, over that of the logistic."""
        return float(self(0.75) - self(0.25)) / math.log(9)

    @np.errstate(all="ignore")
    def __call__(self, p: ArrayLike) -> Array:
        """The index at the probability `p`."""
        return self._quantile(_real(p))

    def inverse(self, z: ArrayLike) -> Array:
        """The probability at the index `z`."""
        return np.exp(self.logcdf(z))

    def inverse_deriv(self, z: ArrayLike) -> Array:
        """The density at the index `z`."""
        return self._density(z, 1)

    def inverse_deriv2(self, z: ArrayLike) -> Array:
        """The slope of the density at the index `z`."""
        return self._density(z, 2)

    def deriv(self, p: ArrayLike) -> Array:
        """The derivative of the index in the probability."""
        return 1 / self.inverse_deriv(self(_inside(p)))

    @np.errstate(all="ignore")
    def deriv2(self, p: ArrayLike) -> Array:
        """The second derivative of the index in the probability."""
        z = self(_inside(p))
        density = self.inverse_deriv(z)
        return -self.inverse_deriv2(z) / density / density**2

    @np.errstate(all="ignore")
    def _density(self, z: ArrayLike, order: int) -> Array:
        """A derivative of F, from the smaller tail."""
        sign = np.where(self.logcdf(z) < -math.log(2), 1.0, -1.0)
        parts = self.log_probability(_real(z), sign, order)
        tail = np.exp(parts[0])
        factor = parts[1] if order == 1 else parts[2] + parts[1] ** 2
        return np.where(tail == 0, 0.0, sign * tail * factor)[()]

    def __repr__(self) -> str:
        return f"<link {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Link) and (type(self), self.name) == (type(other), other.name)

    def __hash__(self) -> int:
        return hash(self.name)


class Logit(Link):
    """The logistic distribution.

    Parameters
    ----------
    scale : float
        The probability is ``expit(z / scale)``.
    """

    symmetric = True
    log_concave = True
    is_logistic = True

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = _positive("scale", scale)
        self.name = "logit" if scale == 1 else f"logit(scale={scale:.6g})"
        self.variance = (math.pi * scale) ** 2 / 3

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        if self.scale == 1:
            return _log_logistic(z, order)
        return [d / self.scale**k for k, d in enumerate(_log_logistic(z / self.scale, order))]

    def _quantile(self, p: Array) -> Array:
        return self.scale * special.logit(p)

    @np.errstate(over="ignore")
    def inverse(self, z: ArrayLike) -> Array:
        """See `Link.inverse`."""
        return 1 / (1 + np.exp(_real(z) / -self.scale))

    def inverse_deriv(self, z: ArrayLike) -> Array:
        """See `Link.inverse_deriv`."""
        odds = np.exp(np.abs(_real(z)) / -self.scale)
        return odds / (self.scale * (1 + odds) ** 2)


class StudentT(Link):
    """Student's t distribution, the "robit" link.

    Parameters
    ----------
    df : float
        Degrees of freedom: 1 is the cauchit, about 8 is close to the logit, inf is the probit.
    """

    symmetric = True

    def __init__(self, df: float) -> None:
        self.df = np.inf if df == np.inf else _positive("df", df)
        self.name = {1: "cauchit", np.inf: "probit"}.get(df, f"t{df:.6g}")
        self.variance = 1 / (1 - 2 / df) if df > 2 else np.inf
        self.log_concave = df == np.inf

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        return student.log_cdf(z, self.df, order)

    def _quantile(self, p: Array) -> Array:
        tail = student.quantile_of_log(np.log(np.minimum(p, 1 - p)), self.df)
        return np.copysign(tail, p - 0.5)


class Probit(StudentT):
    """The standard normal distribution."""

    def __init__(self) -> None:
        super().__init__(np.inf)


class Cauchit(StudentT):
    """The standard Cauchy distribution."""

    def __init__(self) -> None:
        super().__init__(1)


class CLogLog(Link):
    """The complementary log-log link, ``F(z) = 1 - exp(-exp(z))``."""

    name = "cloglog"
    log_concave = True
    variance = math.pi**2 / 6

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        return _log_gumbel(z, order)

    def _log_sf(self, z: Array, order: int) -> Derivatives:
        return [-np.exp(z)] * 3

    def _quantile(self, p: Array) -> Array:
        return np.log(-np.log1p(-p))


class LogLog(Link):
    """The log-log link, ``F(z) = exp(-exp(-z))``."""

    name = "loglog"
    log_concave = True
    variance = math.pi**2 / 6

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        return _mirror([-np.exp(-z)] * 3)

    def _log_sf(self, z: Array, order: int) -> Derivatives:
        return _mirror(_log_gumbel(-z, order))

    def _quantile(self, p: Array) -> Array:
        return -np.log(-np.log(p))


class ArandaOrdaz(Link):
    """The asymmetric family ``F(z) = 1 - (1 + alpha exp(z)) ** (-1 / alpha)``.

    Parameters
    ----------
    alpha : float
        1 gives the logit and 0 the complementary log-log.
    """

    log_concave = True

    def __init__(self, alpha: float) -> None:
        self.alpha = 0.0 if alpha == 0 else _positive("alpha", alpha)
        self.is_logistic = alpha == 1
        self.name = f"aranda-ordaz({alpha:.6g})"
        self.variance = math.pi**2 / 6 + (special.polygamma(1, 1 / alpha) if alpha else 0)

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        if not self.alpha:
            return _log_gumbel(z, order)
        # F is the cloglog of the log cumulative hazard, log(log1p(x) / alpha).
        log_x = np.maximum(z + math.log(self.alpha), -720)
        x, total = np.exp(log_x), np.logaddexp(0, log_x)
        small = x < 0.01
        shortfall = x * np.polyval([(-1) ** k / (k + 2) for k in range(8, -1, -1)], x)
        outer = _log_gumbel(
            np.where(small, z + np.log1p(-shortfall), np.log(total / self.alpha)), order
        )
        if order == 0:
            return outer
        slope = np.where(small, 1 / ((1 + x) * (1 - shortfall)), special.expit(log_x) / total)
        bend = np.where(small, -shortfall * slope, special.expit(-log_x) - slope)
        second = [slope * (outer[2] * slope + outer[1] * bend)] if order == 2 else []
        return [outer[0], outer[1] * slope, *second]

    def _log_sf(self, z: Array, order: int) -> Derivatives:
        if not self.alpha:
            return [-np.exp(z)] * 3
        return [d / self.alpha for d in _mirror(_log_logistic(-z - math.log(self.alpha), order))]

    def _quantile(self, p: Array) -> Array:
        hazard = -np.log1p(-p)
        scaled = self.alpha * hazard
        return np.where(p == 1, np.inf, np.log(hazard * special.exprel(-scaled)) + scaled)


class FromDistribution(Link):
    """Any continuous distribution on the whole real line.

    Parameters
    ----------
    distribution : scipy.stats distribution
        A frozen one, such as ``laplace(0, 2)``, or a random variable, such as ``Normal()``. The
        link is as accurate as the logs of its tails and density. The slope of ``logpdf`` is taken
        numerically, to about 1e-10.
    """

    def __init__(self, distribution: Any) -> None:
        if not hasattr(distribution, "dist") and callable(distribution):
            distribution = distribution()
        if hasattr(distribution, "logccdf"):
            distribution = RandomVariable(distribution)
        if not hasattr(distribution, "logpdf") or np.isfinite(distribution.support()).any():
            raise ValueError(
                "A link needs a continuous distribution on the whole real line, "
                "such as scipy.stats.laplace() or scipy.stats.skewnorm(2)."
            )
        self.dbn = distribution
        self.name = distribution_name(distribution)
        self._step = 3e-4 * float(self.dbn.ppf(0.75) - self.dbn.ppf(0.25))

    @functools.cached_property
    def variance(self) -> float:
        """The variance of the distribution; inf where it has none."""
        return float(np.nan_to_num(self.dbn.var(), nan=np.inf, posinf=np.inf))

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        return self._differentiate(z, self.dbn.logcdf(z), 1, order)

    def _log_sf(self, z: Array, order: int) -> Derivatives:
        return self._differentiate(z, self.dbn.logsf(z), -1, order)

    def _differentiate(self, z: Array, log_tail: Array, sign: int, order: int) -> Derivatives:
        parts = [log_tail]
        if order >= 1:
            parts.append(sign * np.exp(self.dbn.logpdf(z) - log_tail))
        if order == 2:
            around = self.dbn.logpdf(z[..., None] + self._step * np.array([-2, -1, 1, 2]))
            slope = around @ np.array([1, -8, 8, -1]) / (12 * self._step)
            parts.append(np.where(parts[1] == 0, 0.0, parts[1] * (slope - parts[1])))
        return parts

    def _quantile(self, p: Array) -> Array:
        return self.dbn.ppf(p)


class Log(Link):
    """The probability is ``exp(z)``, so that coefficients are log risk ratios. NaN for z > 0."""

    name = "log"
    log_concave = True
    variance = np.nan
    support = (-np.inf, 0.0)

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        z = self.snapped(z)
        return np.where(z > 0, np.nan, z), np.ones_like(z), np.zeros_like(z)

    def _log_sf(self, z: Array, order: int) -> Derivatives:
        z = self.snapped(z)
        chance, rest = np.exp(z), 0.0 - np.expm1(z)
        value, odds = np.where(z < -0.7, np.log1p(-chance), np.log(rest)), chance / rest
        return value, -odds, -odds / rest

    def _quantile(self, p: Array) -> Array:
        return np.log(p)


class Identity(Link):
    """The probability is z, so that coefficients are risk differences. NaN outside [0, 1]."""

    name = "identity"
    log_concave = True
    variance = np.nan
    support = (0.0, 1.0)

    def _log_cdf(self, z: Array, order: int) -> Derivatives:
        z = self.snapped(z)
        return np.log(np.where(z > 1, np.nan, z)), 1 / z, -1 / (z * z)

    def _log_sf(self, z: Array, order: int) -> Derivatives:
        return _mirror(self._log_cdf(1 - z, order))

    def log_probability(self, z: Array, sign: Numeric, order: int) -> Derivatives:
        """See `Link.log_probability`."""
        return _mirror(self.logcdf_derivatives((1 - sign) / 2 + sign * z, order), sign)

    def _quantile(self, p: Array) -> Array:
        return p * 1.0


_NAMED = {
    "log": Log,
    "identity": Identity,
    "logit": Logit,
    "probit": Probit,
    "cloglog": CLogLog,
    "compit": CLogLog,
    "loglog": LogLog,
    "cauchit": Cauchit,
    "cauchy": Cauchit,
}


def resolve(link: Any) -> Link:
    """Turn what ``link=`` accepts into a link.

    Parameters
    ----------
    link : Link, statsmodels link or str
        The names are "logit", "probit", "cloglog" (or "compit"), "loglog", "cauchit", "log",
        "identity" and "t<df>", such as "t8".

    Returns
    -------
    Link
    """
    if isinstance(link, Link):
        return link
    if isinstance(link, type) and link.__name__.lower() in _NAMED:
        return resolve(link())
    from_statsmodels = type(link).__module__ == sm_links.__name__
    if from_statsmodels and isinstance(link, sm_links.CDFLink):
        # Its class says little: Probit takes any distribution too.
        if link.dbn is stats.norm:
            return Probit()
        return Cauchit() if link.dbn is stats.cauchy else FromDistribution(link.dbn)
    name = (type(link).__name__ if from_statsmodels else str(link)).strip().lower()
    if name in _NAMED:
        return _NAMED[name]()
    if re.fullmatch(r"t\d+(\.\d+)?", name):
        return StudentT(float(name[1:]))
    raise ValueError(
        f"Unknown link {link!r}. Use 'logit', 'probit', 'cloglog', 'loglog', 'cauchit', "
        "'log', 'identity', 't<df>' such as 't8', or an object from glmlinks.links."
    )


def distribution_name(frozen: Any) -> str:
    """A frozen scipy distribution as it would be typed."""
    if isinstance(frozen, RandomVariable):
        return str(frozen)

    def text(value: Any) -> str:
        return f"{value:.6g}" if np.ndim(value) == 0 else str(np.asarray(value).tolist())

    arguments = [*map(text, frozen.args), *(f"{k}={text(v)}" for k, v in frozen.kwds.items())]
    return f"{frozen.dist.name}({', '.join(arguments)})"


def link_log_probability(link: Link, index: Jet, sign: Numeric) -> Jet:
    """The log-probability of a success (1), a failure (-1) or either (0), with derivatives."""
    result = index.apply(link.log_probability(index.value, sign, index.order))
    return result if np.all(sign) else result.where(sign != 0)


def _log_logistic(z: Array, order: int) -> list[Array]:
    below, odds = np.minimum(z, 0), np.exp(-np.abs(z))
    below -= np.log1p(odds)
    parts = [below]
    if order >= 1:
        larger = 1 / (1 + odds)
        odds *= larger  # now the smaller of the two probabilities
        parts.append(np.maximum(odds, larger * (z < 0)))
    if order == 2:
        odds *= larger
        parts.append(-odds)
    return parts


def _log_gumbel(z: Array, order: int) -> list[Array]:
    """``log(1 - exp(-exp(z)))`` and its derivatives."""
    capped = np.minimum(z, 10)  # all three underflow to zero before this
    hazard = np.exp(capped)
    probability, survival = -np.expm1(-hazard), np.exp(-hazard)
    tiny = z < -40
    value = np.where(z < 0, np.log(probability), np.log1p(-survival))
    parts = [np.where(tiny, z, value) if tiny.any() else value]
    if order >= 1:
        slope = np.exp(capped - hazard) / probability
        parts.append(np.where(tiny, 1.0, slope) if tiny.any() else slope)
    if order == 2:
        square = hazard * hazard
        series = -0.5 * hazard - square * (1 / 12 - square * (1 / 720 - square / 30240))
        parts.append(parts[1] * np.where(hazard < 0.05, series, 1 - hazard - parts[1]))
    return parts


def _mirror(parts: Derivatives, sign: Numeric = -1.0) -> Derivatives:
    """The derivatives of ``f(sign * z)`` from those of f."""
    return [sign * part if k == 1 else part for k, part in enumerate(parts)]


def _real(values: ArrayLike) -> Array:
    array = np.asarray(values)
    if array.dtype.kind == "c":
        # statsmodels tries complex steps first and takes this error as "use real ones".
        raise TypeError("Links take real numbers only.")
    return array.astype(float, copy=False)


def _inside(p: ArrayLike) -> Array:
    """Statsmodels passes probabilities that have rounded to 0 or 1, and needs a finite slope."""
    return np.clip(_real(p), 1e-75, 1 - 2.0**-53)


def _positive(name: str, value: float) -> float:
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)
