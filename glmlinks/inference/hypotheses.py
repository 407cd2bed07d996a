"""The result of a chi-square or F test."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmlinks.inference import summary as tables
from glmlinks.inference.summary import Section, Summarized, Summary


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

    @classmethod
    def of_wald(
        cls, name: str, chi_square: float, size: int, df: float, is_survey: bool, **more: Any
    ) -> Any:
        """`of`; in a survey, with Korn and Graubard's adjusted F."""
        if is_survey and df < np.inf:
            left = df - size + 1
            chi_square, df = chi_square * left / df if left > 0 else np.nan, left
        return cls.of(name, chi_square, size, df, **more)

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
        return float(special.fdtrc(self._scaled[1], self.df_denom, self.statistic))

    @property
    def distribution(self) -> str:
        """The reference distribution, such as "chi2(2)"."""
        if self.on_boundary:
            return f"chibar2({self.df - 1},{self.df})"
        if self.moment_ratios != (1, 1) and self.df_denom < np.inf:
            return f"F({self._scaled[1]:.3g}, {self.df_denom:g})"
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
