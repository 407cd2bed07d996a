"""Where the terms of a model jump as one variable rises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.columns import Column
from glmlinks.effects import subterms
from glmlinks.effects.steps import Step, Steps, is_time
from glmlinks.effects.subterms import Setting
from glmlinks.numerics import Array

_HALVINGS = 64
#: A share of a variable's range that is tiny, and yet far wider than what the halvings leave.
_NEAR = 1e-9
#: How many intervals to search for the jumps of a function whose code says nothing of them.
_OPAQUE_GRID = 1000

#: A table of crossings has a row for each jump. "low" and "high" are the ends of an interval
#: that holds it, and "below" and "above" are the closest points found on its two sides.
type Crossings = pd.DataFrame


@dataclass(frozen=True, eq=False)
class Jump:
    """The values to set on each side of a jump. There are none if it cannot be located."""

    label: str
    below: Setting | None = None
    above: Setting | None = None


def shown(value: Any) -> str:
    """A number or a time as a label."""
    if isinstance(value, pd.Timestamp):
        return value.strftime("%Y-%m-%d %H:%M:%S").removesuffix(" 00:00:00")
    if isinstance(value, pd.Timedelta):
        return str(value.floor("s")).removesuffix(" 00:00:00")
    return f"{value:g}" if abs(value) < 1e5 else f"{value:.12g}"


class JumpFinder:
    """The jumps of some `factors` in the number or time called `name`."""

    def __init__(self, steps: Steps, name: str, factors: Sequence[Factor]) -> None:
        self.steps, self.name = steps, name
        self.factors = [factor for factor in factors if factor.is_rowwise]
        values = pd.Series(steps.probe((name,))[name]).dropna().sort_values(ignore_index=True)
        self.values = values if is_time(values) else values.astype(float)
        self.near = (self.values.max() - self.values.min()) * _NEAR
        if not is_time(values):
            self.near = max(self.near, 1e3 * np.spacing(self.values.abs().max()))

    def of_switch(self, switch: Step) -> Crossings | None:
        """The crossings of a switch; None if it has none, or comes round as a weekday does."""
        spans = self.steps.spans([switch])
        grid = self._grid([*span for span in spans.values()])
        crossings = _crossings_of_switch(switch.expression, self.name, {}, grid[:-1], grid[1:])
        return crossings if 0 < len(crossings) <= max(2, len(spans) - 1) else None

    def of_opaque(self, expression: Expression) -> Crossings:
        """The jumps of a function that has a slope too, which lie where it changes most."""

        def at(x: pd.Series) -> Array:
            values = expression.evaluate({self.name: _column(x)})
            return np.asarray(values, float).reshape(len(x), -1)

        def change(low: pd.Series, high: pd.Series) -> Array:
            return np.abs(at(high) - at(low)).max(axis=1)

        grid = self._grid(np.linspace(self.values.min(), self.values.max(), _OPAQUE_GRID))
        found = _halved(grid[:-1], grid[1:], lambda a, mid, b: change(a, mid) > change(mid, b))
        # Narrowing the interval removes the change that a slope makes, but not a jump.
        least = 0.1 * change(found["low"], found["high"]) + _NEAR * np.nanstd(at(grid))
        return found[change(found["below"], found["above"]) > least]

    def jumps(
        self, crossings: Sequence[Crossings], switches: Sequence[Step], held: Sequence[Step]
    ) -> list[Jump]:
        """The crossings at which a factor does jump, as a hinge such as ``x * (x > 0)`` does not.

        The steps in `held` have rows of their own, so they take one value on both sides.
        """
        jumps: list[Jump] = []
        previous: Any = None
        for row in pd.concat(crossings).sort_values("below").itertuples():
            if previous is not None and row.below < previous.above:
                continue  # the same jump, in another term
            pinned = {n: x for n, x in self._setting(row.above, held).items() if n != self.name}
            below = self._setting(row.below, switches) | pinned
            above = self._setting(row.above, switches) | pinned
            # A little further out, each side should be at its limit. An observed value needs none.
            wide_below, wide_above = below, above
            if row.below != row.low:
                wide_below = self._setting(row.below - self.near, switches) | pinned
            if row.above != row.high:
                wide_above = self._setting(row.above + self.near, switches) | pinned
            gap = self._distance(below, above)
            if gap <= _NEAR or gap < 0.5 * self._distance(wide_below, wide_above):
                continue  # continuous, however steep
            drift = self._distance(below, wide_below) + self._distance(above, wide_above)
            place = self._place(row.below, row.above)
            if not drift < 1e-3 * gap:
                # There is no limit, as for a logarithm at zero. Compare the nearest values.
                ends = self._setting(row.low, ()), self._setting(row.high, ())
                jumps.append(Jump(f"jump from {shown(row.low)} to {shown(row.high)}", *ends))
            elif jumps and jumps[-1].label == f"jump at {place}":
                jumps[-1] = replace(jumps[-1], label=f"jump on reaching {place}")
                jumps.append(Jump(f"jump on leaving {place}", below, above))
            else:
                jumps.append(Jump(f"jump at {place}", below, above))
            previous = row
        return jumps

    def _grid(self, further: Any) -> pd.Series:
        values = pd.concat([self.values, pd.Series(further, dtype=self.values.dtype)])
        return values.drop_duplicates().sort_values(ignore_index=True)

    def _setting(self, value: Any, steps: Sequence[Step]) -> dict[str, Column]:
        """The variable at one value, and some steps at theirs, under each name that they have."""
        own = {self.name: _column(pd.Series([value], dtype=self.values.dtype))}
        setting = dict(own)
        for step in steps:
            setting[step.name] = setting[step.expression.name] = subterms.evaluate(
                step.expression, own
            )
        return setting

    def _distance(self, one: Setting, other: Setting) -> float:
        return float(np.max([_distance(self.steps, f, one, other) for f in self.factors]))

    def _place(self, below: Any, above: Any) -> str:
        """The simplest way to write where a jump is."""
        if is_time(self.values):
            # A comparison such as date > day turns one tick after the time that it names.
            return shown(below if len(shown(below)) < len(shown(above)) else above)
        tolerance = 1e-3 * self.near
        rounded = (round(above, digits) for digits in range(300))
        shortest = next((x for x in rounded if abs(x - above) <= tolerance), above)
        return shown(shortest or 0.0)  # never "-0"


def is_hinge(steps: Steps, switch: Step, factors: Sequence[Factor]) -> bool:
    """Whether all factors are continuous where a switch of several variables turns.

    So is ``(x > z) * (x - z)``, whose effects are all in the slopes of x and z.
    """
    for factor in factors:
        if factor.levels is not None:
            return False
        probe = steps.probe(factor.variables)
        name = next((n for n in switch.expression.variables if cols.is_number(probe[n])), None)
        if name is None:
            return False
        x = pd.Series(probe[name], dtype=float)
        ends = (pd.Series(end, x.index) for end in (x.min(), x.max()))
        found = _crossings_of_switch(switch.expression, name, probe, *ends)
        rows = {n: column[found.index.to_numpy()] for n, column in probe.items()}
        sides = (rows | {name: _column(found[side])} for side in ("below", "above"))
        if found.empty or not _distance(steps, factor, *sides) <= _NEAR:
            return False
    return True


def _distance(steps: Steps, factor: Factor, one: Setting, other: Setting) -> float:
    """How far a factor moves between two settings, relative to its spread. NaN if undefined."""
    probe = steps.probe(factor.variables)
    try:
        a, b = (subterms.factor_reading(factor, s).values({**probe, **s}) for s in (one, other))
    except ValueError:
        return np.nan
    if factor.levels is not None:
        return np.nan if min(a.min(), b.min()) < 0 else float((a != b).any())
    with np.errstate(all="ignore"):
        moves = pd.DataFrame(np.abs(a - b)).max()
    return float(moves.max() / (pd.DataFrame(factor.values(probe)).std().max() or 1.0))


def _crossings_of_switch(
    switch: Expression, name: str, others: Setting, low: pd.Series, high: pd.Series
) -> Crossings:
    """Where a switch turns in each interval of `name`, if it differs between the two ends."""

    def at(x: pd.Series) -> Array:
        return np.asarray(subterms.evaluate(switch, {**others, name: _column(x)}))

    start = at(low)
    found = _halved(low, high, lambda _, middle, __: at(middle) != start)
    return found[start != at(high)]


def _halved(low: pd.Series, high: pd.Series, is_in_lower_half: Callable[..., Array]) -> Crossings:
    """Narrow down each of some intervals to a point, by bisection."""
    low, high = low.reset_index(drop=True), high.reset_index(drop=True)
    below, above = low, high
    for _ in range(_HALVINGS):
        middle = below + (above - below) / 2
        lower = is_in_lower_half(below, middle, above)
        below, above = below.where(lower, middle), middle.where(lower, above)
    return pd.DataFrame({"low": low, "below": below, "above": above, "high": high})


def _column(values: pd.Series) -> Column:
    return values.array if is_time(values) else values.to_numpy()
