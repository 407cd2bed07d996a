"""The log-likelihood of any family over any sample, with its derivatives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmlinks.data.formula.design import Design
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.family import Family
from glmlinks.numerics import Array
from glmlinks.numerics.chain import Chain, Piece
from glmlinks.numerics.jet import Jet
from glmlinks.numerics.newton import Evaluation


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The well-scaled vector theta in which all fitting is done.

    ``basis @ theta`` is the coefficients, followed by the scalars on their unbounded scale.

    Attributes
    ----------
    slots : tuple of slice
        Each index's coefficients. Indices may share them.
    basis : ndarray
    rotations : tuple
        For each index, the basis that must multiply its matrix before anything else, or None.
    scale : ndarray
        What remains of the basis after that, which is diagonal.
    """

    slots: tuple[slice, ...]
    basis: Array
    rotations: tuple[Array | None, ...]
    scale: Array

    @classmethod
    def of(cls, designs: Sequence[Design], scalars: int) -> Coordinates:
        """Give each design its own coefficients."""
        size = sum(len(design.basis) for design in designs) + scalars
        basis, scale, slots, start = np.eye(size), np.ones(size), [], 0
        for design in designs:
            slots.append(slot := slice(start, start := start + len(design.basis)))
            basis[slot, slot] = design.basis
            scale[slot] = 1.0 if design.is_rotated else design.basis.diagonal()
        rotations = tuple(design.basis if design.is_rotated else None for design in designs)
        return cls(tuple(slots), basis, rotations, scale)

    @property
    def coefficients(self) -> int:
        """How many of the parameters are coefficients."""
        return self.slots[-1].stop

    def theta(self, params: Array) -> Array:
        """Undo the basis, for a vector or for the columns of a matrix."""
        return np.linalg.solve(self.basis, params)

    def jets(self, block: Sample, theta: Array, order: int) -> tuple[Chain, list[Jet], list[Jet]]:
        """A block's indices and the scalars. The chain's derivatives still lack `scale`."""
        chain, indices = Chain(theta * self.scale), []
        equations = zip(block.designs, block.offsets, self.slots, self.rotations, strict=True)
        for matrix, offset, slot, rotation in equations:
            piece = Piece(matrix if rotation is None else matrix @ rotation, slot)
            value = chain.value(piece)
            indices.append(
                chain.variable([piece], value if offset is None else value + offset, order)
            )
        scalars = [chain.scalar(i, order) for i in range(self.coefficients, len(self.scale))]
        return chain, indices, scalars

    def rescaled(self, hessian: Array) -> Array:
        """A chain's Hessian, in theta."""
        return hessian * self.scale * self.scale[:, None]


@dataclass(frozen=True, eq=False)
class Kernel:
    """A family in coordinates: all that a block of rows needs, wherever the block is."""

    family: Family
    coordinates: Coordinates

    def evaluate(self, block: Sample, theta: Array, order: int) -> Evaluation:
        """The block's log-likelihood and `order` derivatives, for one theta or a stack of them."""
        chain, indices, scalars = self.coordinates.jets(block, theta, order)
        units, rows, coupling = self.family.contributions(chain, indices, scalars, block)
        gradient = hessian = None
        weights = block.weights
        if order >= 1:
            gradient = chain.gradient(rows, weights) * self.coordinates.scale
        if order == 2:
            hessian = chain.hessian(rows, weights)
            hessian = self.coordinates.rescaled(hessian if coupling is None else hessian + coupling)
        return Evaluation(weigh(block.unit_weights, units).sum(axis=-1), gradient, hessian)

    def units(self, block: Sample, theta: Array) -> Array:
        """Each unit's log-likelihood, before its weight and without binomial coefficients."""
        return self.family.contributions(*self.coordinates.jets(block, theta, 0), block).units

    def scores(self, block: Sample, theta: Array) -> Array:
        """Each unit's gradient, before its weight."""
        chain, indices, scalars = self.coordinates.jets(block, theta, 1)
        rows = self.family.contributions(chain, indices, scalars, block).rows
        if block.unit_starts is None:
            return chain.jacobian(rows, block.size) * self.coordinates.scale
        rows = rows if block.frequency is None else rows * block.frequency
        scores = np.add.reduceat(chain.jacobian(rows, block.size), block.unit_starts)
        return scores * self.coordinates.scale

    def information(self, block: Sample, theta: Array) -> Array:
        """The block's expected information."""
        chain, indices, scalars = self.coordinates.jets(block, theta, 1)
        rows = self.family.information(indices, scalars, block)
        return -self.coordinates.rescaled(chain.hessian(-rows, block.weights))


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A kernel over a sample. Calling it gives the log-likelihood without binomial coefficients."""

    kernel: Kernel
    sample: Sample

    def __call__(self, theta: Array, order: int) -> Evaluation:
        """The value and `order` derivatives."""
        evaluate = functools.partial(self.kernel.evaluate, theta=theta, order=order)
        return Evaluation(*self.summed.sum(evaluate, units=True))

    @property
    def summed(self) -> Sample:
        """The sample; with repeated units as weights, where a unit is costly enough to look."""
        return self.sample.collapsed if self.family.cost > 10 else self.sample

    @property
    def family(self) -> Family:
        """The kernel's family."""
        return self.kernel.family

    @property
    def coordinates(self) -> Coordinates:
        """The kernel's coordinates."""
        return self.kernel.coordinates

    @property
    def thinned(self) -> Likelihood | None:
        """The same over a subsample of a large sample."""
        return None if self.summed.thinned is None else replace(self, sample=self.summed.thinned)

    def information(self, theta: Array) -> Array:
        """The expected information."""
        return self.sample.sum(functools.partial(self.kernel.information, theta=theta), units=True)
