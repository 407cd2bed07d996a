"""Tests of linear hypotheses and profile-likelihood intervals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special

from glmlinks.inference import summary as tables
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_within, triangle
from glmlinks.numerics.newton import Objective


class Restriction(NamedTuple):
    """``matrix @ params == values``, with scalars on their unbounded scale.

    It is tested within the model in which ``given @ params`` is zero, if that is not None.
    """

    name: str
    matrix: Array
    values: Array
    on_boundary: bool = False
    given: Array | None = None

    def with_given(self) -> Restriction:
        """The restriction and what is given, together."""
        if self.given is None:
            return self
        values = np.append(self.values, np.zeros(len(self.given)))
        return Restriction(self.name, np.vstack([self.matrix, self.given]), values)

    def only_given(self) -> Restriction:
        """What is given, as a restriction."""
        assert self.given is not None
        return Restriction(self.name, self.given, np.zeros(len(self.given)))


@dataclass(frozen=True, repr=False)
class HypothesisTest(Summarized):
    """A chi-square or F test. It unpacks as ``statistic, pvalue, df``.

    Attributes
    ----------
    name : str
    statistic : float
    df : int
    df_denom : float
        The second degrees of freedom of an F test; inf for a chi-square test.
    on_boundary : bool
        Whether one tested parameter is at the edge of its range under the null. The statistic is
        then referred to an even mixture of chi-squares with `df` and ``df - 1`` degrees.
    table : DataFrame or None
        What the statistic was computed from, where that is worth seeing.
    notes : list of str
    moment_ratios : tuple of float
        The statistic's mean and variance over a chi-square's. It is referred to the multiple of a
        chi-square that has those.
    """

    name: str
    statistic: float
    df: int
    df_denom: float = np.inf
    on_boundary: bool = False
    table: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)
    moment_ratios: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def of(
        cls, name: str, chi_square: float, df: int, df_denom: float = np.inf, **more: Any
    ) -> Any:
        """From a chi-square statistic, which becomes F if `df_denom` is finite."""
        statistic = float(np.maximum(chi_square, 0)) / (1 if df_denom == np.inf else max(df, 1))
        return cls(name, statistic, int(df), df_denom, **more)

    @property
    def pvalue(self) -> float:
        """The chance of a larger statistic under the null."""
        if self.df < 1:
            return np.nan
        if self.on_boundary:
            if self.statistic < 1e-5:
                return 1.0
            fewer = special.chdtrc(self.df - 1, self.statistic) if self.df > 1 else 0.0
            return float(special.chdtrc(self.df, self.statistic) + fewer) / 2
        if self.df_denom == np.inf:
            multiple, df = self._scaled
            return float(special.chdtrc(df, self.statistic / multiple))
        return float(special.fdtrc(self.df, self.df_denom, self.statistic))

    @property
    def distribution(self) -> str:
        """The reference distribution, such as "chi2(2)"."""
        if self.on_boundary:
            return f"chibar2({self.df - 1},{self.df})"
        if self.moment_ratios != (1, 1):
            return "{:.2f} chi2({:.1f})".format(*self._scaled)
        return f"chi2({self.df})" if self.df_denom == np.inf else f"F({self.df}, {self.df_denom:g})"

    @property
    def _scaled(self) -> tuple[float, float]:
        mean, variance = self.moment_ratios
        return variance / mean, self.df * mean**2 / variance

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue, self.df))

    def __getitem__(self, position: int) -> float:
        return tuple(self)[position]

    def sentence(self) -> str:
        """The test in one line."""
        p = tables.p_value(self.pvalue)
        p = f"p < {p[1:]}" if p.startswith("<") else f"p = {p}"
        return f"{self.name}: {self.distribution} = {self.statistic:.2f}, {p}."

    def summary(self) -> Summary:
        """A printable summary."""
        p = "<1e-300" if self.pvalue < 1e-300 else f"{self.pvalue:.4g}"
        row = [self.distribution, tables.number(self.statistic), p]
        sections = [Section(["distribution", "statistic", "p-value"], [row], "lrr")]
        if self.table is not None:
            sections.append(Section.of_frame(self.table, self.table.index.name))
        return Summary(self.name, sections, self.notes)


def wald_statistic(gaps: Array, loadings: Array, rows: Array) -> float:
    """``gaps' V^-1 gaps`` for ``V = loadings @ loadings.T``; NaN if V is singular.

    `rows` are the tested combinations in theta. Made orthogonal, they keep a hypothesis about
    nearly dependent columns, such as the powers of a year, from looking singular.
    """
    if not (len(gaps) and np.isfinite(gaps).all() and np.isfinite(loadings).all()):
        return np.nan
    both = linalg.solve_triangular(triangle(rows.T), np.column_stack([gaps, loadings]), trans="T")
    gaps, loadings = both[:, 0], both[:, 1:]
    lengths = np.linalg.norm(loadings, axis=1)
    if not (lengths > 0).all():
        return np.nan
    vectors, values, _ = np.linalg.svd(loadings / lengths[:, None], full_matrices=False)
    if len(values) < len(gaps) or values[-1] < 2e-7 * values[0]:
        return np.nan
    return float(np.sum(((gaps / lengths) @ vectors / values) ** 2))


def limit_by_newton(
    objective: Objective, start: Array, free: Array, direction: Array, level: float
) -> Array | None:
    """The point that goes farthest in `direction` while the objective stays at `level`.

    Each step goes to that point of the quadratic approximation, after Venzon and Moolgavkar
    (1988). None if that does not settle, as it need not far from a quadratic.
    """
    point = start
    for _ in range(8):
        value, gradient, hessian = objective(point, 2)
        covariance = inverse_within(-hessian, free) if np.isfinite(value) else np.nan * hessian
        climb, reach = covariance @ gradient, covariance @ direction
        room = 2 * (value - level) + gradient @ climb
        if not room > 0:
            return None
        step = climb + reach * np.sqrt(room / (direction @ reach))
        point = point + step
        if -step @ hessian @ step < 1e-8 * room:
            return point
    return None


def profile_limit(
    root_drop: Callable[[float], float], inside: float, step: float, critical: float, edge: float
) -> float:
    """Where the root of the profile's drop reaches `critical`, going from `inside` by `step`.

    The limit is `edge`, which may be infinite, if the drop never gets there.
    """
    seen: dict[float, float] = {}

    def excess(value: float) -> float:
        if value not in seen:
            seen[value] = root_drop(value) - critical
        return seen[value]

    near, distance = inside, 1.0
    for _ in range(40):
        far = inside + distance * step
        far = edge if (far - edge) * step >= 0 else far
        if np.isnan(excess(far)):
            # The fit failed there, so come back halfway.
            distance = ((near + far) / 2 - inside) / step
            if abs(far - near) < 0.01 * abs(step):
                return np.nan
            continue
        if excess(far) > 0:
            if excess(near) > 0:
                return near
            tolerance = 1e-7 * abs(far - inside)
            return float(
                optimize.brentq(lambda x: np.nan_to_num(excess(x)), near, far, xtol=tolerance)
            )
        if far == edge or distance > 1e12:
            return edge
        # The root is nearly linear, so aim just past where that puts the limit.
        near = far
        distance *= np.clip(1.05 * critical / max(excess(far) + critical, 1e-9), 1.05, 4)
    return np.nan if np.isnan(list(seen.values())).any() else edge
