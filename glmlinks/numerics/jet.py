"""Arrays that carry their first and second derivatives through the chain rule."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmlinks.numerics import Numeric

_ONE = 1.0


@dataclass(slots=True)
class Jet:
    """A value with its derivatives in a few numbered variables.

    Attributes
    ----------
    value : array_like
        Any shape; derivatives broadcast against it.
    first : dict
        ``first[k]`` is the derivative in variable ``k``. Absent entries are zero.
    second : dict
        ``second[k, l]``, for ``k <= l``.
    order : int
        How many derivatives are carried: 0, 1 or 2.
    """

    value: Numeric
    first: dict[int, Numeric]
    second: dict[tuple[int, int], Numeric]
    order: int

    __array_ufunc__ = None  # makes `array * jet` call `__rmul__`

    @classmethod
    def variable(cls, value: Numeric, key: int, order: int) -> Jet:
        """Start the variable numbered `key`."""
        return cls(value, {key: _ONE} if order else {}, {}, order)

    def apply(self, derivatives: Sequence[Numeric]) -> Jet:
        """Apply a function, given its value and `order` derivatives at ``self.value``."""
        second = {(0, 0): derivatives[2]} if self.order == 2 else {}
        return compose([self], derivatives[0], derivatives[1:2], second)

    def derivative(self, key: int) -> Jet:
        """Differentiate in one variable, which lowers the order by one."""
        first = {sum(pair) - key: d for pair, d in self.second.items() if key in pair}
        return Jet(self.first.get(key, 0.0), first, {}, self.order - 1)

    def where(self, condition: Numeric, other: Jet | Numeric = 0.0) -> Jet:
        """Keep the entries where `condition` holds and take `other` elsewhere."""
        if not isinstance(other, Jet):
            other = Jet(other, {}, {}, self.order)

        def select(ours: dict[Any, Numeric], theirs: dict[Any, Numeric]) -> dict[Any, Numeric]:
            return {
                key: np.where(condition, ours.get(key, 0.0), theirs.get(key, 0.0))
                for key in ours | theirs
            }

        return Jet(
            np.where(condition, self.value, other.value),
            select(self.first, other.first),
            select(self.second, other.second),
            min(self.order, other.order),
        )

    def exp(self) -> Jet:
        """Exponentiate. Where the result is zero so are its derivatives."""
        value = np.exp(self.value)
        result = self.apply((value, value, value))
        return result if not self.order or np.all(value) else result.where(value != 0)

    def log(self) -> Jet:
        """Take the natural logarithm."""
        slope = 1 / self.value
        return self.apply((np.log(self.value), slope, -slope * slope))

    def tanh(self) -> Jet:
        """Take the hyperbolic tangent."""
        value, slope = np.tanh(self.value), np.cosh(self.value) ** -2.0
        return self.apply((value, slope, -2 * value * slope))

    def log1mexp(self) -> Jet:
        """``log(1 - exp(self))``: from the log of a probability to that of its complement."""
        x = self.value
        value = np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))
        slope = np.where(x == 0, 0.0, -1 / np.expm1(-x))
        return self.apply((value, slope, slope * (1 - slope)))

    def logaddexp(self, other: Jet) -> Jet:
        """``log(exp(self) + exp(other))``."""
        value = np.logaddexp(self.value, other.value)
        level = np.where(value == -np.inf, 0.0, value)
        ours, theirs = np.exp(self.value - level), np.exp(other.value - level)
        both = ours * theirs
        second = {(0, 0): both, (0, 1): -both, (1, 1): both}
        return compose([self, other], value, (ours, theirs), second)

    def __add__(self, other: Jet | Numeric) -> Jet:
        if isinstance(other, Jet):
            return compose([self, other], self.value + other.value, (_ONE, _ONE), {})
        return Jet(self.value + other, self.first, self.second, self.order)

    def __mul__(self, other: Jet | Numeric) -> Jet:
        if isinstance(other, Jet):
            slopes = (other.value, self.value)
            return compose([self, other], self.value * other.value, slopes, {(0, 1): _ONE})
        return compose([self], self.value * other, (other,), {})

    def __pow__(self, power: float) -> Jet:
        value = self.value**power
        slope = power * value / self.value
        return self.apply((value, slope, (power - 1) * slope / self.value))

    def __neg__(self) -> Jet:
        return self * -1.0

    def __sub__(self, other: Jet | Numeric) -> Jet:
        return self + -other

    def __rsub__(self, other: Numeric) -> Jet:
        return -self + other

    def __truediv__(self, other: Jet | Numeric) -> Jet:
        return self * other**-1.0

    def __rtruediv__(self, other: Numeric) -> Jet:
        return self**-1.0 * other

    __radd__ = __add__
    __rmul__ = __mul__


def compose(
    arguments: Sequence[Jet],
    value: Numeric,
    first: Sequence[Numeric],
    second: Mapping[tuple[int, int], Numeric],
) -> Jet:
    """Apply a function of several jets, given its derivatives in its arguments.

    `first` and `second` (keyed by ``a <= b``) are read only up to the arguments' order.
    """
    order = min([argument.order for argument in arguments])
    result = Jet(value, {}, {}, order)
    if order >= 1:
        for argument, slope in zip(arguments, first, strict=True):
            for key, inner in argument.first.items():
                _accumulate(result.first, key, _times(slope, inner))
            if order == 2:
                for pair, inner in argument.second.items():
                    _accumulate(result.second, pair, _times(slope, inner))
    if order == 2:
        for (a, b), curvature in second.items():
            for k, left in arguments[a].first.items():
                partial = _times(curvature, left)
                for m, right in arguments[b].first.items():
                    if a == b and m < k:
                        continue
                    term = _times(partial, right)
                    pair = (k, m) if k <= m else (m, k)
                    _accumulate(result.second, pair, 2 * term if a != b and k == m else term)
    return result


def correlation_root(
    angles: Mapping[tuple[int, int], Jet], count: int
) -> tuple[dict[tuple[int, int], Jet], Any]:
    """The Cholesky factor of correlations, given their inverse tanh; and whether there is one."""
    rhos = {pair: angle.tanh() for pair, angle in angles.items()}
    factor: dict[tuple[int, int], Jet] = {}
    is_valid: Any = True
    for a in range(count):
        room = Jet(np.ones(1), {}, {}, 2)
        for b in range(a):
            left = functools.reduce(
                operator.sub, (factor[a, c] * factor[b, c] for c in range(b)), rhos[b, a]
            )
            most, entry = room**0.5, left / factor[b, b]
            is_valid = is_valid & (np.abs(left.value) < most.value * factor[b, b].value + 1e-7)
            # At the edge of what the other correlations allow, this one follows them.
            is_inside = np.abs(entry.value) < most.value * (1 - 1e-11)
            factor[a, b] = entry.where(is_inside, most * np.sign(entry.value))
            room = (room - entry * entry).where(is_inside, 1e-14)
        factor[a, a] = room**0.5
    return factor, is_valid


def _times(a: Numeric, b: Numeric) -> Numeric:
    return b if a is _ONE else a if b is _ONE else a * b


def _accumulate(sums: dict[Any, Numeric], key: Any, term: Numeric) -> None:
    sums[key] = sums[key] + term if key in sums else term
