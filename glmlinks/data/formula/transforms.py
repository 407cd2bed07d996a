"""The functions that formulas may call, and what those that depend on the data learn.

A learner returns the text of a plain row-wise expression, with ``_`` for its argument. Stored
results hold that text, so the names in `FUNCTIONS` and their meanings must stay.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import patsy.builtins
from scipy.interpolate import BSpline

from glmlinks.data.messages import check_choice
from glmlinks.data.reading.records import Records
from glmlinks.numerics import Array, splines
from glmlinks.numerics.parallel import add


class Declared(NamedTuple):
    """What ``C(...)`` returns: values declared to be categories."""

    data: Any
    contrast: Any = None
    levels: Sequence[Any] | None = None


@dataclass(frozen=True)
class Argument:
    """The first argument of a transform, over all rows. A row counts once per individual."""

    records: Records
    evaluate: Callable[[Records], Array]
    variables: tuple[str, ...]

    def sums(self, function: Callable[[Array], Array]) -> Array:
        """The sums of `function`'s columns over the individuals."""
        # What is sent to Dask's workers must not refer to `self`, which holds all partitions.
        evaluate, variables = self.evaluate, self.variables
        return self.records.reduce(
            lambda part: part.repeats(variables) @ np.asarray(function(evaluate(part))), add
        )

    def total(self, function: Callable[[Array], Array]) -> float:
        """The sum of `function` over the individuals."""
        return float(self.sums(function))

    @functools.cached_property
    def count(self) -> float:
        """How many individuals there are."""
        return self.total(lambda values: np.ones(len(values)))

    def mean(self) -> float:
        """The mean over the individuals."""
        return self.total(np.positive) / self.count

    def bounds(self, lower: float | None, upper: float | None) -> tuple[float, float]:
        """The bounds that were given, or else the least and the greatest value."""
        evaluate = self.evaluate
        ends = self.records.reduce(lambda p: [evaluate(p).min(), evaluate(p).max()], operator.add)
        low = min(ends) if lower is None else lower
        high = max(ends) if upper is None else upper
        return float(low), float(high)

    def whole(self, purpose: str) -> tuple[Array, Array]:
        """All values, with how often each counts."""
        records = self.records.whole(purpose)
        return self.evaluate(records), records.repeats(self.variables)


def quantiles(values: Array, repeats: Array, shares: Any) -> Array:
    """Linearly interpolated quantiles of `values`, each repeated `repeats` times."""
    order = np.argsort(values)
    ends = np.cumsum(repeats[order])
    place = np.asarray(shares) * (ends[-1] - 1)
    low, high = (
        values[order[np.minimum(np.searchsorted(ends, rank, side="right"), len(ends) - 1)]]
        for rank in (np.floor(place), np.ceil(place))
    )
    return low + (place - np.floor(place)) * (high - low)


def _center(x: Argument) -> str:
    return f"_ - {x.mean()!r}"


def _standardize(x: Argument, center: bool = True, rescale: bool = True, ddof: int = 0) -> str:
    mean = x.mean()
    variance = x.total(lambda values: (values - mean) ** 2) / (x.count - ddof)
    spread = variance**0.5 if rescale and variance else 1.0
    return f"(_ - {mean if center else 0.0!r}) / {spread!r}"


def _poly(x: Argument, degree: int = 1, raw: bool = False) -> str:
    """Powers, or R's orthonormal polynomials by their three-term recurrence."""
    if degree < 1 or degree != int(degree):
        raise ValueError(f"the degree must be a whole number of at least 1, not {degree!r}")
    if raw:
        return f"_powers(_, {int(degree)})"
    centres: list[float] = []
    norms = [x.count**0.5]
    for _ in range(int(degree)):
        centres.append(x.total(lambda v: v * _orthonormal(v, centres, norms)[:, -1] ** 2))
        norms.append(x.total(lambda v: _orthonormal(v, centres, [*norms, 1])[:, -1] ** 2) ** 0.5)
        if norms[-1] <= 1e-10 * (norms[1] + abs(centres[0]) * 1e-4):
            raise ValueError("the degree must be less than the number of distinct values")
    return f"_orthonormal(_, {centres}, {norms})[:, 1:]"


def _number(values: Any) -> Any:
    return values.astype(float) if getattr(values, "dtype", None) == np.dtype(bool) else values


def _truth(values: Any) -> Any:
    return values == 1 if np.isin(values, [0, 1]).all() else values


def _powers(x: Any, degree: int) -> Array:
    return np.vander(np.asarray(x, dtype=float), degree + 1, increasing=True)[:, 1:]


def _orthonormal(x: Any, centres: Sequence[float], norms: Sequence[float]) -> Array:
    x = np.asarray(x, dtype=float)
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for centre, norm, next_norm in zip(centres, norms, norms[1:], strict=False):
        columns.append(((x - centre) * columns[-1] - norm * columns[-2]) / next_norm)
    return np.column_stack(columns[1:])


def _bs(
    x: Argument,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> str:
    """Patsy's B-splines, but continued as polynomials past the bounds, as R's are."""
    if knots is None:
        if df is None or df < degree + include_intercept:
            raise ValueError(f"give knots, or a df of at least {degree + include_intercept}")
        shares = np.linspace(0, 1, df - degree - include_intercept + 2)[1:-1]
        knots = quantiles(*x.whole("A spline without explicit knots"), shares)
    low, high = x.bounds(lower_bound, upper_bound)
    if not all(low <= knot <= high for knot in knots) or low == high:
        raise ValueError(f"the knots must lie between {low:g} and {high:g}")
    inner = [knot for knot in knots if low < knot < high]  # one on a bound adds only zeros
    all_knots = sorted(map(float, [low, high] * (degree + 1) + inner))
    return f"_bspline(_, {all_knots}, {degree})[:, {int(not include_intercept)}:]"


def _bspline(x: Any, knots: Sequence[float], degree: int) -> Array:
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)(np.asarray(x, dtype=float))


def _ns(
    x: Argument,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> str:
    """R's natural cubic splines."""
    low, high = x.bounds(lower_bound, upper_bound)
    if knots is None:
        if df is None or df != int(df) or df < 1 + intercept:
            raise ValueError(f"give knots, or a whole df of at least {1 + intercept}")
        values, repeats = x.whole("A spline without explicit knots")
        shares = np.linspace(0, 1, int(df) - intercept + 1)[1:-1]
        knots = quantiles(values, repeats * (low <= values) * (values <= high), shares)
    return f"_natural(_, {_distinct([low, *np.sort(np.ravel(knots)), high])}, {bool(intercept)})"


def _rcs(x: Argument, knots: Any = 5) -> str:
    """Harrell's restricted cubic splines, with so many knots at his quantiles, or with these."""
    if np.ndim(knots) == 0:
        if knots != int(knots) or knots < 3:
            raise ValueError(f"give at least 3 knots, not {knots!r}")
        values, repeats = x.whole("A spline without explicit knots")
        outer = 0.1 if knots == 3 else 0.05 if knots < 7 else 0.025
        knots = quantiles(values, repeats, np.linspace(outer, 1 - outer, int(knots)))
        if 10 < x.count < 100:  # his rule keeps five values outside each end
            knots[[0, -1]] = quantiles(values, repeats, np.array([4, x.count - 5]) / (x.count - 1))
    if len(knots) < 3:
        raise ValueError("give at least 3 knots")
    return f"_restricted(_, {_distinct(np.sort(knots))})"


def _distinct(knots: Any) -> list[float]:
    if not (np.diff(knots) > 0).all():
        shown = ", ".join(f"{knot:g}" for knot in knots)
        raise ValueError(
            f"its knots and bounds, {shown}, must rise. With many tied values, ask for fewer knots "
            "or list them"
        )
    return np.asarray(knots, dtype=float).tolist()


def _cubic(
    name: str,
    x: Argument,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
) -> str:
    """Patsy's natural or cyclic cubic splines, with their knots and constraints written out."""
    low, high = x.bounds(lower_bound, upper_bound)
    if knots is None:
        if df is None:
            raise ValueError("give df or knots")
        lost = 0 if constraints is None else len(np.atleast_2d(constraints))
        count = df + lost - (1 if name == "cc" else 2)  # the ends of a cycle are one knot
        values = np.unique(x.whole("A spline without explicit knots")[0])
        values = values[(low <= values) & (values <= high)]
        if count < 0 or not len(values):
            raise ValueError("df is too small, or no value lies between the bounds")
        knots = np.quantile(values, np.linspace(0, 1, count + 2)[1:-1])
    inner = np.unique(np.asarray(knots, dtype=float)).tolist()
    spline = functools.partial(
        FUNCTIONS[f"_{name}"], knots=inner, lower_bound=low, upper_bound=high
    )
    matrix = _constraints(x, spline, constraints)
    spline([low], df=df, constraints=matrix)  # patsy checks that these fit together
    return f"_{name}(_, knots={inner}, lower_bound={low}, upper_bound={high}, constraints={matrix})"


def _tensor(product: Argument, constraints: Any = None) -> str:
    """Patsy's tensor product. The argument is the product of the bases, without constraints."""
    matrix = _constraints(product, np.asarray, constraints)
    return "_" if matrix is None else f"_te(_, constraints={matrix})"


def _constraints(x: Argument, basis: Callable[[Array], Array], given: Any) -> Any:
    if isinstance(given, str):
        check_choice("constraints", given, ["center"])
        given = x.sums(basis) / x.count
    return None if given is None else np.atleast_2d(given).tolist()


def learner_for(function: Any) -> str | None:
    """The name of our learner for one of patsy's own transforms, under whatever name."""
    if function is None:
        return None
    return next((n for n in LEARNERS if getattr(patsy.builtins, n, None) is function), None)


LEARNERS: dict[str, Callable[..., str]] = {
    "center": _center,
    "standardize": _standardize,
    "scale": _standardize,
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
    "rcs": _rcs,
    "cr": functools.partial(_cubic, "cr"),
    "cc": functools.partial(_cubic, "cc"),
    "te": _tensor,
}

#: Calls that reduce a column to a number, which is then fixed at its value in the fit.
AGGREGATES = {
    prefix + name
    for prefix in ("", "nan")
    for name in ("mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile")
}

FUNCTIONS: dict[str, Any] = {
    **{
        name: getattr(np, name)
        for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos", "floor", "ceil")
    },
    **{
        name: getattr(patsy.builtins, name)
        for name in ("I", "Treatment", "Sum", "Poly", "Helmert", "Diff", "ContrastMatrix", "te")
    },
    "np": np,
    "C": Declared,
    "factor": Declared,
    "TRUE": True,
    "FALSE": False,
    "_number": _number,
    "_truth": _truth,
    "_powers": _powers,
    "_orthonormal": _orthonormal,
    "_bspline": _bspline,
    "_natural": splines.natural,
    "_restricted": splines.restricted_cubic,
    "_cr": patsy.builtins.cr,
    "_cc": patsy.builtins.cc,
    "_te": patsy.builtins.te,
}

#: Calls that are known to have no jumps.
CONTINUOUS = {
    *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "square", "power", "sin", "cos"),
    *("tanh", "arcsinh", "abs", "maximum", "minimum", "clip"),
    *("_powers", "_orthonormal", "_bspline", "_natural", "_restricted", "_cr", "_cc"),
}

#: Calls that give a matrix, of which the learners pick columns.
BASES = {"_orthonormal", "_bspline"}

#: Calls whose result in a row is known to depend on that row alone.
ROWWISE = {
    "Q",
    *FUNCTIONS,
    *(f"np.{n}" for n, f in vars(np).items() if isinstance(f, np.ufunc) and not f.signature),
} - {"te"}
