"""The estimated effects of absorbed factors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmlinks.data.absorbed import Absorbed
from glmlinks.numerics import Array
from glmlinks.numerics.cone import Cone
from glmlinks.numerics.levels import Levels

#: Entries of a direction below this are zero.
_TIE = 1e-7
#: Past this strain, one step of correction overshoots, and the corrected score is solved instead.
MOST_STRAIN = 1.22


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """A value for each level, and what tells where their sum is infinite or not determined.

    Attributes
    ----------
    values : ndarray
    rank : int
        How many of them the rows determine.
    set_aside : float
        The rows that they alone predict perfectly, times their frequency weights.
    constant, direction : ndarray
        Where they run off to: for levels without variation, which prevail; and for the others.
    probe : ndarray
        Adds up to zero over the levels of a row if, and only if, the rows determine their sum.
    cone, cancelling
        Under separation by coefficients, a row's point in the cone is ``x @ cone.null`` plus its
        levels' rows of `cancelling`.
    uncorrected : list of ndarray or None
        In a corrected fit, theta and the values at the maximum of the likelihood.
    strain : float
        How far that likelihood is from quadratic over one step of correction; 1 if not at all.
    """

    values: Array
    rank: int
    set_aside: float
    constant: Array
    direction: Array
    probe: Array
    cone: Cone | None = None
    cancelling: Array | None = None
    uncorrected: list[Array] | None = None
    strain: float = 1.0

    def sides(self, levels: Levels) -> Array | None:
        """For each row: 0 if the sum of its effects is finite, 1 or -1 if infinite, else NaN."""
        sides = None
        for values, tie, unit in (
            (self.probe, _TIE, np.nan),
            (self.direction, _TIE, 1.0),
            (self.constant, 0.0, 1.0),
        ):
            if values.any():
                sums = levels.spread(values)
                sides = np.where(
                    np.abs(sums) > tie, unit * np.sign(sums), 0.0 if sides is None else sides
                )
        return sides

    def by_factor(self, absorbed: Absorbed) -> dict[str, pd.Series]:
        """A Series for each factor. In all but the first, the first finite level has zero."""
        columns = [self.values, self.direction]
        if self.cone is not None and self.cancelling is not None:
            columns += list(self.cancelling.T)
        edges = np.cumsum([len(factor.cells) for factor in absorbed.estimated])[:-1]
        parts = np.split(np.column_stack([self.constant, *columns]), edges)
        tables = dict(zip(absorbed.estimated, parts, strict=True))
        first, *others = (tables[factor] for factor in absorbed.factors if factor in tables)
        for table in others:
            base = table[np.argmax(table[:, 0] == 0), 1:].copy()
            table[:, 1:] -= base
            first[:, 1:] += base
        return {
            f.name: pd.Series(
                self._at_limit(tables[f]) if f in tables else 0.0, f.index, name=f.name
            )
            for f in absorbed.factors
        }

    def _at_limit(self, table: Array) -> Array:
        constant, values, direction = table.T[:3]
        sides = np.zeros(len(table))
        if self.cone is not None:
            points = table[:, 3:]
            sides = self.cone.sides(np.stack([points, np.ones_like(points)]))
        sides = np.where(np.abs(direction) > _TIE, np.sign(direction), sides)
        sides = np.where(constant != 0, np.sign(constant), sides)
        return np.where(sides == 0, values, np.where(sides == 0, 1, sides) * np.inf)
