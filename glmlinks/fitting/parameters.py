"""A model's parameters: their names and blocks, and the scale on which they are fitted.

There are three scales. Users see the *reported* parameters. The *unbounded* ones have each scalar
mapped to the real line. All fitting is in *theta*, where the coefficients are well scaled too.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmlinks.data.formula.design import Design
from glmlinks.data.messages import listing
from glmlinks.data.sample import Sample
from glmlinks.numerics import Array
from glmlinks.numerics.chain import Chain, Piece
from glmlinks.numerics.cone import Cone
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.linalg import solve
from glmlinks.numerics.scalars import Scalar

#: For each equation, its cone of separating directions or None. Empty if there is none at all.
Cones = tuple[Cone | None, ...]


@dataclass(frozen=True)
class ScalarBlock:
    """Parameters that are not coefficients and belong together, as a matrix's correlations do.

    Attributes
    ----------
    heading : str
        What a table prints above them.
    scalars : tuple of Scalar
    derived : dict
        Increasing functions of the block's one scalar, on its unbounded scale, that tables add.
    log_valid_share : float
        The log of the share of the scalars' ranges in which they are valid together. Their
        default prior is uniform there.
    name : str
        What to call them all, if there are several.
    """

    heading: str
    scalars: tuple[Scalar, ...]
    derived: Mapping[str, Callable[[float], float]] = field(default_factory=dict)
    log_valid_share: float = 0.0
    name: str = ""


class Restriction(NamedTuple):
    """``matrix @ params == values``, for the unbounded parameters.

    It is tested within the model in which ``given @ params`` is zero, if that is not None.
    """

    name: str
    matrix: Array
    values: Array
    on_boundary: bool = False
    given: Array | None = None

    @classmethod
    def of_zeros(cls, name: str, matrix: Array, given: Array | None = None) -> Restriction:
        """``matrix @ params == 0``."""
        return cls(name, matrix, np.zeros(len(matrix)), given=given)

    def with_given(self) -> Restriction:
        """The restriction and what is given, together."""
        if self.given is None:
            return self
        values = np.append(self.values, np.zeros(len(self.given)))
        return Restriction(self.name, np.vstack([self.matrix, self.given]), values)


@dataclass(frozen=True, eq=False)
class Parameters:
    """Each equation's coefficients, followed by the blocks of scalars.

    Attributes
    ----------
    names : list of str
    blocks : tuple of ScalarBlock
    slots : tuple of slice
        Each index's coefficients. Indices may share them.
    basis : ndarray
        The unbounded parameters are ``basis @ theta``.
    rotations : tuple
        For each index, the basis that must multiply its matrix before anything else, or None.
    scale : ndarray
        What remains of the basis after that, which is diagonal.
    """

    names: list[str]
    blocks: tuple[ScalarBlock, ...]
    slots: tuple[slice, ...]
    basis: Array
    rotations: tuple[Array | None, ...]
    scale: Array

    @classmethod
    def of(
        cls, designs: Sequence[Design], names: Sequence[str], blocks: Sequence[ScalarBlock] = ()
    ) -> Parameters:
        """Give each design its own coefficients, which have these `names`."""
        names = [*names, *(scalar.name for block in blocks for scalar in block.scalars)]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"A term is named {twice!r}, as a parameter is. Rename it.")
        basis, scale, slots, start = np.eye(len(names)), np.ones(len(names)), [], 0
        for design in designs:
            slot = slice(start, start + len(design.basis))
            basis[slot, slot] = design.basis
            scale[slot] = 1.0 if design.is_rotated else design.basis.diagonal()
            slots.append(slot)
            start = slot.stop
        rotations = tuple(design.basis if design.is_rotated else None for design in designs)
        return cls(names, tuple(blocks), tuple(slots), basis, rotations, scale)

    @property
    def size(self) -> int:
        """How many there are."""
        return len(self.names)

    @property
    def coefficients(self) -> int:
        """How many of them are coefficients."""
        return self.slots[-1].stop

    @functools.cached_property
    def scalars(self) -> dict[int, Scalar]:
        """The scalars by their positions."""
        scalars = (scalar for block in self.blocks for scalar in block.scalars)
        return dict(enumerate(scalars, self.coefficients))

    def positions(self, block: ScalarBlock) -> list[int]:
        """Those of a block's scalars."""
        return [self.names.index(scalar.name) for scalar in block.scalars]

    def each(self, of_coefficients: Any, of_scalar: Callable[[Scalar], Any]) -> Array:
        """A value for each parameter."""
        return np.array(
            [of_coefficients] * self.coefficients + list(map(of_scalar, self.scalars.values()))
        )

    @functools.cached_property
    def edges(self) -> Array:
        """The least and the greatest value of each, in theta or unbounded."""
        return self.each((-np.inf, np.inf), lambda scalar: scalar.edges).reshape(-1, 2).T

    @functools.cached_property
    def longest_steps(self) -> Array:
        """How far each entry of theta may move at once: a scalar soon reaches its flat tails."""
        return self.each(np.inf, lambda scalar: 1.5)

    @property
    def origin(self) -> Array:
        """Theta with no coefficients, and each scalar at its start."""
        return self.each(0.0, lambda scalar: scalar.start)

    @property
    def nulls(self) -> Array:
        """What a table tests each against, unbounded; NaN where that is an edge, or nothing."""
        return self.each(0.0, lambda s: np.nan if s.null in (None, *s.edges) else s.null)

    def reported(self, theta: Array) -> Array:
        """From one theta, or from a row for each draw."""
        return self.natural(theta @ self.basis.T)

    def natural(self, unbounded: Array) -> Array:
        """The same, from the coefficients and the unbounded scalars."""
        params = unbounded.copy()
        for i, scalar in self.scalars.items():
            params[..., i] = scalar.reported(unbounded[..., i])
        return params

    def theta(self, reported: Any) -> Array:
        """The inverse of `reported`, for values that a user gives."""
        values = np.array(by_label("The parameters", reported, self.names), dtype=float)
        if values.shape != (self.size,):
            raise ValueError(f"Expected {self.size} parameters: {', '.join(self.names)}.")
        theta = np.linalg.solve(
            self.basis, np.where(self.each(True, lambda scalar: False), values, 0)
        )
        with np.errstate(all="ignore"):
            for i, scalar in self.scalars.items():
                theta[i] = np.clip(scalar.transform.unbounded(values[i]), *scalar.edges)
        return np.where(self.meaningless(theta), np.nan_to_num(theta), theta)

    def meaningless(self, theta: Array) -> Array:
        """Which are correlations of something whose standard deviation is zero."""
        zeros = {s.name for i, s in self.scalars.items() if s.is_spread and theta[i] <= s.edges[0]}
        return self.each(False, lambda scalar: not zeros.isdisjoint(scalar.needs))

    def with_dependants(self, restriction: Restriction) -> Restriction:
        """A restriction that also holds the correlations which it leaves `meaningless`."""
        is_set = restriction.matrix.any(axis=0)
        is_lost = self.meaningless(np.where(is_set, restriction.values @ restriction.matrix, 0.0))
        rows = np.eye(self.size)[is_lost & ~is_set]
        values = np.append(restriction.values, np.zeros(len(rows)))
        return restriction._replace(matrix=np.vstack([restriction.matrix, rows]), values=values)

    def slopes(self, theta: Array) -> Array:
        """The derivative of each reported parameter in its unbounded one."""
        slopes = np.ones(self.size)
        for i, scalar in self.scalars.items():
            slopes[i] = scalar.transform.slope(theta[i])
        return slopes

    def jacobian(self, theta: Array) -> Array:
        """The derivative of `reported`."""
        return self.slopes(theta)[:, None] * self.basis

    def jets(self, block: Sample, theta: Array, order: int) -> tuple[Chain, list[Jet], list[Jet]]:
        """A block's indices and the scalars. The chain's derivatives still lack `scale`."""
        chain, indices = Chain(theta * self.scale), []
        equations = zip(block.designs, block.offsets, self.slots, self.rotations, strict=True)
        for matrix, offset, slot, rotation in equations:
            piece = Piece(matrix if rotation is None else matrix @ rotation, slot)
            value = chain.value(piece) if offset is None else chain.value(piece) + offset
            indices.append(chain.variable([piece], value, order))
        return chain, indices, [chain.scalar(i, order) for i in self.scalars]

    def rescaled(self, hessian: Array) -> Array:
        """A chain's Hessian, in theta."""
        return hessian * self.scale * self.scale[:, None]

    def sides(self, matrix: Array, cones: Cones) -> Array:
        """For each combination: 0 if it is finite at the limit, 1 or -1 if infinite, else NaN."""
        sides = np.zeros(len(matrix))
        for slot, cone in zip(self.slots, cones, strict=False):
            if cone is not None:
                own = cone.sides(cone.project(matrix[:, slot]))
                sides = np.where(sides * own < 0, np.nan, np.sign(sides + own))
        return sides

    def limits(self, cones: Cones) -> Array:
        """For each parameter: 0 if it is finite, inf or -inf, or NaN if even its sign is open."""
        sides = self.sides(np.eye(self.size), cones)
        return np.where(sides == 0, 0.0, sides) * np.where(sides == 0, 1, np.inf)

    def infinite_terms(self, cones: Cones) -> str:
        """Those that are not finite, listed for a message."""
        terms = (
            f"{name} ({'sign not determined' if np.isnan(limit) else f'{limit:+}'})"
            for name, limit in zip(self.names, self.limits(cones), strict=True)
            if limit
        )
        return listing(terms, quote=False)

    def open_directions(self, cones: Cones) -> Array:
        """Columns that span the directions of theta that the cones leave undetermined."""
        columns = [np.zeros((self.size, 0))]
        for slot, cone in zip(self.slots, cones, strict=False):
            if cone is not None:
                columns.append(np.zeros((self.size, cone.null.shape[1])))
                columns[-1][slot] = cone.null
        return solve(self.basis, np.hstack(columns))


def by_label(what: str, values: Any, names: Sequence[str]) -> Any:
    """A Series, or a DataFrame's columns, as an array in the order of `names`.

    Labels go by position only where that contradicts none of them.
    """
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    labels = values.axes[-1].tolist()
    if len(labels) == len(names) and set(labels) == set(names):
        return values[list(names)].to_numpy()
    if any(label in names and names.index(label) != i for i, label in enumerate(labels)):
        raise ValueError(
            f"{what} are labelled {listing(labels)}, but the model has {listing(names, 30)}. "
            "Give one value for each of those."
        )
    return values.to_numpy()
