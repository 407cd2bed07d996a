"""The variables of a model as users think of them, however many columns each takes."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data import columns as cols
from glmlinks.data.columns import Column
from glmlinks.data.factors import Factor
from glmlinks.data.messages import suggestion
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.data.transforms import quantiles
from glmlinks.inference.rows import TypicalRow, average, complete_weights, constant_column
from glmlinks.numerics import Array


@dataclass(frozen=True)
class Variable:
    """A column of the data; or a categorical term, such as ``I(x > 0)``, that is its only use.

    Attributes
    ----------
    name : str
    levels : tuple or None
        The base level first. None for a number.
    equations : frozenset of int
        Those that it enters.
    is_dummy, is_count : bool
        For a number: whether it is always 0 or 1, and whether it is always whole.
    labels : tuple of str
        For a number that acts only through steps: the range that each of `levels` stands for.
    """

    name: str
    levels: tuple[Any, ...] | None
    equations: frozenset[int]
    is_dummy: bool = False
    is_count: bool = False
    labels: tuple[str, ...] = ()


class Variables(Mapping[str, Variable]):
    """The variables of a specification, as they are in a sample."""

    def __init__(self, spec: Specification, sample: Sample) -> None:
        self.spec, self.sample = spec, sample

    def __getitem__(self, name: str) -> Variable:
        return self._variables[name]

    def __iter__(self) -> Any:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def select(self, names: str | Iterable[str] | None) -> list[Variable]:
        """The named variables; all by default."""
        names = list(self) if names is None else [names] if isinstance(names, str) else list(names)
        for name in names:
            if name not in self:
                raise ValueError(
                    f"{name!r} is not a variable of the model. {suggestion(name, self)}"
                )
        return [self[name] for name in names]

    def columns(self, values: Mapping[str, Any]) -> dict[str, Column]:
        """Single values as columns that `Rows` can be set to."""
        return {name: constant_column(name, v, self._kinds.get(name)) for name, v in values.items()}

    def typical_row(self, at: str, sample: Sample, fixed: Mapping[str, Column]) -> TypicalRow:
        """Numbers at their mean, their median or zero in `sample`; categories at their shares."""
        names = [v.name for v in self.values() if v.levels is None and v.name not in fixed]
        names = [name for name in names if name not in self.spec.outcome_names]
        centres = np.zeros(len(names))
        if at == "mean" and names:
            centres = average(sample, lambda b: np.array([b.columns[n] for n in names], float).T)[0]
        if at == "median":
            weights = sample.collect(complete_weights)
            # Sampling weights have no natural unit, so the least is made to count once.
            weights = weights if sample.sampling is None else weights / weights[weights > 0].min()
            centres = np.array([quantiles(sample.columns[n] * 1.0, weights, 0.5) for n in names])
        typical = {name: np.array([centre]) for name, centre in zip(names, centres, strict=True)}
        return TypicalRow(sample, {**typical, **fixed})

    @functools.cached_property
    def _kinds(self) -> dict[str, Column]:
        names = self.spec.variables
        return self.sample.reduce(lambda b: {n: b.columns[n][:0] for n in names}, lambda a, b: a)

    @functools.cached_property
    def _variables(self) -> dict[str, Variable]:
        uses: dict[str, list[tuple[int, Factor, Array | None]]] = {}
        for i, equation in enumerate(self.spec.equations):
            for part in equation.design.estimated_parts:
                for factor, contrast in zip(part.factors, part.contrasts, strict=True):
                    for name in factor.variables:
                        uses.setdefault(name, []).append((i, factor, contrast))
        numbers = [name for name in uses if cols.is_number(self._kinds[name])]
        flags = self.sample.reduce(functools.partial(_whole_and_binary, numbers), np.logical_and)
        variables = {}
        for name, own in uses.items():
            offsets = (
                i for i in range(len(self.spec.equations)) if self.spec.offset_column(i) == name
            )
            equations = frozenset([*(i for i, _, _ in own), *offsets])
            factors = list({factor.name: factor for _, factor, _ in own}.values())
            direct = [use for use in own if _is_just_its_variable(use[1])]
            is_flat = all(factor.is_flat for factor in factors)
            is_alone = all(factor.variables == (name,) for factor in factors)
            is_one_term = len(factors) == 1 and factors[0].levels is not None
            if direct:
                variables[name] = Variable(name, _base_first(direct), equations)
            elif is_flat and is_alone and not is_one_term and name in numbers:
                # Switching such terms one at a time would make rows that cannot exist.
                spans = sorted(
                    self.sample.reduce(functools.partial(_spans, factors), _merge_spans).values()
                )
                labels = tuple(f"{a:g}" if a == b else f"[{a:g}, {b:g}]" for a, b in spans)
                variables[name] = Variable(
                    name, tuple(a for a, _ in spans), equations, labels=labels
                )
            elif all(f.levels is not None for f in factors) and (is_one_term or not is_alone):
                for factor in factors:
                    same = [use for use in own if use[1].name == factor.name]
                    variables[factor.name] = Variable(
                        factor.name, _base_first(same), frozenset(u[0] for u in same)
                    )
            elif name in numbers:
                is_count, is_dummy = flags[numbers.index(name)]
                variables[name] = Variable(name, None, equations, bool(is_dummy), bool(is_count))
            elif self._kinds[name].dtype.kind not in "mM":
                found = self.sample.reduce(functools.partial(_found, name), set.union)
                variables[name] = Variable(name, tuple(sorted(found, key=cols.sort_key)), equations)
        return variables


def settings(spec: Specification, values: Mapping[Any, Any] | None) -> list[dict[str, Any]]:
    """Every combination of chosen values. Keys are variables, or columns' positions."""
    if values is None:
        return [{}]
    if not isinstance(values, Mapping):
        raise ValueError(f"Give values as a dict such as {{'age': [30, 50]}}, not {values!r}.")
    factors = [f.name for eq in spec.equations for f in eq.design.factors if f.levels is not None]
    offsets = map(spec.offset_column, range(len(spec.equations)))
    known = list(dict.fromkeys([*spec.variables, *factors, *filter(None, offsets)]))
    columns = dict(enumerate(spec.equations[0].design.names))
    names = [columns.get(key, key) for key in values]
    for name in names:
        if name not in known:
            raise ValueError(f"{name!r} is not a variable of the model. {suggestion(name, known)}")
    grids = [[value] if np.ndim(value) == 0 else list(value) for value in values.values()]
    if not all(grids):
        raise ValueError("Give at least one value for each variable.")
    return [dict(zip(names, point, strict=True)) for point in itertools.product(*grids)]


def _is_just_its_variable(factor: Factor) -> bool:
    code = factor.expression.code
    is_plain = not code or re.match(r"""(C|factor)\(Q\((['"])((?!\2).)*\2\)[,)]""", code)
    return factor.levels is not None and bool(is_plain)


def _base_first(uses: list[tuple[int, Factor, Array | None]]) -> tuple[Any, ...]:
    for _, factor, contrast in uses:
        levels = factor.levels or ()
        for base in np.flatnonzero(~np.asarray(contrast).any(axis=1)):
            return (levels[base], *levels[:base], *levels[base + 1 :])
    return uses[0][1].levels or ()


def _whole_and_binary(names: list[str], block: Sample) -> Array:
    flags = np.zeros((len(names), 2), dtype=bool)
    for row, name in zip(flags, names, strict=True):
        values = block.columns[name]
        if all((part == np.round(part)).all() for part in (values[:16], values)):
            row[:] = True, values.min(initial=0) >= 0 and values.max(initial=0) <= 1
    return flags


def _spans(factors: list[Factor], block: Sample) -> dict[Any, tuple[float, float]]:
    """The range of the factors' one variable, for each pattern of their steps."""
    values = pd.Series(block.columns[factors[0].variables[0]])
    patterns = [factor.values(block.columns).ravel() for factor in factors]
    return {key: (part.min(), part.max()) for key, part in values.groupby(patterns)}


def _merge_spans(ours: dict[Any, Any], theirs: dict[Any, Any]) -> dict[Any, Any]:
    ends = {key: ours.get(key, ()) + theirs.get(key, ()) for key in ours | theirs}
    return {key: (min(values), max(values)) for key, values in ends.items()}


def _found(name: str, block: Sample) -> set[Any]:
    return set(cols.present_levels(cols.categorical(block.columns[name])))
