"""Copulas: how two binary outcomes depend on each other, whatever their margins.

With p1 and p2 the chances of success, ``P(1, 1) = C(p1, p2)``. Each copula gives the log of all
four cells directly, because subtracting one cell from another would lose the small ones.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import integrate, special

from glmlinks.links import Link, StudentT, link_log_probability
from glmlinks.numerics import Numeric, bivariate, student
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.scalars import CORRELATION, POSITIVE, SINH, Scalar

#: A cell is proportional to a margin that is less likely than e to this power.
_FAR = -100.0


class Copula:
    """The base of all copulas. A new one defines `_log_cell` and `kendall_tau`.

    Attributes
    ----------
    name : str
    scalar : Scalar
        Its parameter.
    """

    name: str
    scalar: Scalar

    def log_cell(
        self, links: Sequence[Link], indices: Sequence[Jet], signs: Sequence[Numeric], u: Jet
    ) -> Jet:
        """The log-probability of a success (1) or a failure (-1) in each outcome."""
        margins, remainder = [], 0.0 * u
        for link, index, sign in zip(links, indices, signs, strict=True):
            side, tail, rest = _smaller_tail(link, index, sign, _FAR)
            margins.append(tail.where(side == sign, tail.log1mexp()))
            remainder = remainder + rest
        return self._log_cell(margins, signs, u) + remainder

    def _log_cell(self, margins: Sequence[Jet], signs: Sequence[Numeric], u: Jet) -> Jet:
        """The same, from the logs of the cell's two marginal probabilities."""
        raise NotImplementedError

    def kendall_tau(self, u: float) -> float:
        """Kendall's rank correlation of the latent errors."""
        raise NotImplementedError


class Elliptical(Copula):
    """The t copula; the Gaussian one if `df` is inf."""

    def __init__(self, df: float) -> None:
        self.df, self.name = df, "gaussian" if df == np.inf else f"t{df:.17g}"
        meaning = (
            "independence" if df == np.inf else "no correlation; under a t copula, not independence"
        )
        self.scalar = Scalar(
            "rho", CORRELATION, edges=(-15.0, 15.0), null=0.0, null_meaning=meaning
        )

    def log_cell(
        self, links: Sequence[Link], indices: Sequence[Jet], signs: Sequence[Numeric], u: Jet
    ) -> Jet:
        """See `Copula.log_cell`."""
        (h, h_rest), (k, k_rest) = map(self._quantile, links, indices, signs, strict=True)
        cell = bivariate.log_cdf_jet(h, k, u, self.df, signs[0] * signs[1])
        return (
            cell if h_rest is None and k_rest is None else cell + (h_rest or 0.0) + (k_rest or 0.0)
        )

    def _quantile(self, link: Link, index: Jet, sign: Numeric) -> tuple[Jet, Jet | None]:
        """The margin's probability as a quantile of the copula's own distribution."""
        if isinstance(link, StudentT) and link.df == self.df:
            return index * sign, None
        side, tail, rest = _smaller_tail(link, index, sign, _FAR * min(self.df, 1e4))
        quantile = student.quantile_of_log(tail.value, self.df)
        derivatives = [quantile]
        if tail.order:
            _, slope, bend = student.log_cdf(quantile, self.df, 2)
            derivatives += [1 / slope, -bend / slope**3]
        return tail.apply(derivatives) * (side * sign), rest

    def kendall_tau(self, u: float) -> float:
        """See `Copula.kendall_tau`."""
        return 2 / math.pi * math.atan(math.sinh(u))


class Plackett(Copula):
    """The two outcomes have the odds ratio theta, whatever their margins."""

    name = "plackett"
    scalar = Scalar("theta", POSITIVE, edges=(-25.0, 25.0), null=0.0, null_meaning="independence")

    def _log_cell(self, margins: Sequence[Jet], signs: Sequence[Numeric], u: Jet) -> Jet:
        log_ratio = u * (signs[0] * signs[1])
        ratio, a, b = log_ratio.exp(), margins[0].exp(), margins[1].exp()
        excess = ratio - 1
        middle = 1 + excess * (a + b)
        # The root of a quadratic, each time in the form that only adds.
        above = 1 + excess * (2 * (a * (1 - b) + b * (1 - a)) + excess * (a - b) * (a - b))
        root = above.where(excess.value > 0, middle * middle - 4 * ratio * excess * a * b) ** 0.5
        usual = log_ratio + margins[0] + margins[1] - ((middle + root) * 0.5).log()
        return usual.where(middle.value > 0, ((middle - root) / (2 * excess)).log())

    def kendall_tau(self, u: float) -> float:
        """``4 E[C] - 1``, with the second margin drawn by inverting its conditional law."""
        nodes, weights = special.roots_legendre(96)
        first, share, theta = (nodes[:, None] + 1) / 2, (nodes + 1) / 2, math.exp(abs(u))
        a = share * (1 - share)
        centre = 2 * a * (first * theta**2 + 1 - first) + theta * (1 - 2 * a)
        spread = np.sqrt(theta * (theta + 4 * a * first * (1 - first) * (1 - theta) ** 2))
        second = (centre - (1 - 2 * share) * spread) / (2 * (theta + a * (theta - 1) ** 2))
        *margins, size = (
            Jet(x, {}, {}, 0) for x in (np.log(first), np.log(second), np.array(abs(u)))
        )
        with np.errstate(all="ignore"):
            cells = np.exp(self._log_cell(margins, [1, 1], size).value)
        return math.copysign(weights @ cells @ weights - 1, u)


class Frank(Copula):
    """Dependence of either sign, without any in the tails."""

    name = "frank"
    scalar = Scalar("theta", SINH, edges=(-9.0, 9.0), null=0.0, null_meaning="independence")

    def _log_cell(self, margins: Sequence[Jet], signs: Sequence[Numeric], u: Jet) -> Jet:
        sinh = np.sinh(u.value)
        rate = u.apply((sinh, np.cosh(u.value), sinh)) * (-signs[0] * signs[1])
        a, b = (rate * margin.exp() for margin in margins)
        whole, first, second = _log_exprel(rate), _log_exprel(a), _log_exprel(b)
        # This is -theta C, from a sum of positive terms. It is smooth through theta = 0.
        rest = b + margins[1].log1mexp() + _log_exprel(rate - b)
        exponent = (a + margins[1] + second).logaddexp(rest) - whole
        return margins[0] + margins[1] + first + second - whole - _log_exprel(exponent)

    def kendall_tau(self, u: float) -> float:
        """By Debye's integral."""
        theta = abs(math.sinh(u))
        if not theta > 1e-3:
            return math.sinh(u) / 9
        debye = integrate.quad(lambda t: 1 / special.exprel(t), 0, min(theta, 60))[0] / theta
        return math.copysign(1 - 4 * (1 - debye) / theta, u)


class Clayton(Copula):
    """Positive dependence that is strongest where both successes are unlikely."""

    name = "clayton"
    scalar = Scalar("theta", POSITIVE, -0.5, (-18.0, 7.0), null=-18.0, null_meaning="independence")

    def _log_cell(self, margins: Sequence[Jet], signs: Sequence[Numeric], u: Jet) -> Jet:
        won = [m.where(sign > 0, m.log1mexp()) for m, sign in zip(margins, signs, strict=True)]
        theta, inverse = u.exp(), (-u).exp()
        powers = [theta * log for log in won]
        shortfalls = [power.log1mexp() for power in powers]
        zero = Jet(0.0, {}, {}, u.order)
        # The log-chance of the other success, given this one.
        given = [
            -inverse * zero.logaddexp(shortfalls[1 - j] - powers[1 - j] + powers[j]) for j in (0, 1)
        ]
        both, product = won[0] + given[0], shortfalls[0] + shortfalls[1]
        lift = (-inverse * product.log1mexp()).where(product.value < -0.7, given[0] - won[1])
        neither = (margins[0] + margins[1]).logaddexp(both + (-lift).log1mexp())
        first_only, second_only = (won[j] + given[j].log1mexp() for j in (0, 1))
        return both.where(signs[1] > 0, first_only).where(
            signs[0] > 0, second_only.where(signs[1] > 0, neither)
        )

    def kendall_tau(self, u: float) -> float:
        """``theta / (theta + 2)``."""
        return float(special.expit(u - math.log(2)))


def resolve(copula: Any, links: Sequence[Link]) -> Copula:
    """The copula of that name. None gives the t copula of two equal t links, else the Gaussian."""
    if copula is None:
        first, second = (link.df if isinstance(link, StudentT) else np.inf for link in links)
        return Elliptical(first if first == second else np.inf)
    name = str(copula).strip().lower()
    if re.fullmatch(r"t\d+(\.\d+)?", name) and float(name[1:]) > 0:
        return Elliptical(float(name[1:]))
    known = {c.name: c for c in (Elliptical(np.inf), Plackett(), Frank(), Clayton())}
    if name not in known:
        raise ValueError(
            f"Unknown copula {copula!r}. Use {', '.join(map(repr, known))} or 't<df>'."
        )
    return known[name]


def _smaller_tail(link: Link, index: Jet, sign: Numeric, floor: float) -> tuple[Numeric, Jet, Jet]:
    """Which result is the less likely; its log-probability down to `floor`; and the rest of that.

    The rest belongs to the cell only where `sign` is that result.
    """
    side = np.where(index.value < link(0.5), 1.0, -1.0)
    tail = link_log_probability(link, index, side)
    near = tail.value > floor
    return side, tail.where(near, floor), (tail - floor).where(~near & (side == sign))


def _log_exprel(x: Jet) -> Jet:
    """``log((exp(x) - 1) / x)``."""
    z, size = x.value, np.abs(x.value)
    derivatives = [np.maximum(z, 0) + np.log(special.exprel(-size))]
    if x.order:
        square, small = z * z, size < 0.1
        slope = 0.5 + z * (1 / 12 - square * (1 / 720 - square * (1 / 30240 - square / 1209600)))
        bend = 1 / 12 - square * (1 / 240 - square * (1 / 6048 - square / 172800))
        derivatives.append(np.where(small, slope, -1 / np.expm1(-z) - 1 / z))
        derivatives.append(np.where(small, bend, 1 / square - 0.25 / np.sinh(z / 2) ** 2))
    return x.apply(derivatives)
