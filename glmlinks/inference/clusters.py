"""Errors that allow for any dependence within clusters: Stata's, and the jackknife."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import clustered_by
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Problem
from glmlinks.inference import jackknife, sandwich
from glmlinks.inference.covariance import Covariance, Sandwich
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import square_root

#: With fewer effective clusters than this for some coefficient, the jackknife is the default.
ENOUGH_CLUSTERS = 50
#: With fewer than this, no method is sure to hold its level.
_VERY_FEW = 4


class Grouping(NamedTuple):
    """One way to cluster a fit's rows.

    Attributes
    ----------
    column : str
        That of the labels; empty if they were an array.
    labels : Categorical or None
        None if the rows are not in memory.
    """

    column: str
    labels: Any = None


def with_labels(dataset: Dataset, ways: Mapping[str, Grouping]) -> Dataset:
    """The dataset with each grouping's labels under its key."""
    if any(way.labels is None for way in ways.values()):
        columns = {key: way.column for key, way in ways.items()}
        return replace(dataset, rows=dataset.labelled(**columns))
    labels = {**dataset.sample.labels, **{key: way.labels for key, way in ways.items()}}
    return replace(dataset, rows=replace(dataset.sample, labels=labels))


@dataclass(frozen=True, eq=False)
class Clustered(Sandwich):
    """Clustered one way, or several by inclusion and exclusion (Cameron, Gelbach and Miller).

    Attributes
    ----------
    ways : tuple of Grouping
    corrects : bool
        Whether Stata's errors have their small-sample factor G / (G - 1).
    is_jackknife : bool or None
        None until `settled` has looked at the fit.
    effective : float
        The fewest effective clusters of any coefficient, if they decided that; else NaN.
    """

    ways: tuple[Grouping, ...] = ()
    corrects: bool = True
    is_jackknife: bool | None = False
    effective: float = np.nan
    allows_dependence = True

    def settled(self, fit: Fit) -> Covariance:
        """Choose the jackknife if the clusters are few, and t with the jackknife."""
        chosen = self
        if self.is_jackknife is None:
            local = fit.tangent()
            least = min(
                jackknife.effective_clusters(local, self._clustered_by(local.problem, [way]))
                for way in self.ways
            )
            chosen = replace(self, is_jackknife=least < ENOUGH_CLUSTERS - 1e-6, effective=least)
        return replace(chosen, use_t=bool(chosen.is_jackknife)) if self.use_t is None else chosen

    def around(self, problem: Problem, theta: Array, bread: Array, free: Array) -> dict[str, Any]:
        """See `Covariance.around`."""
        total, single, counts = np.zeros_like(bread), [], []
        for size in range(1, len(self.ways) + 1):
            for ways in itertools.combinations(self.ways, size):
                matrix, count = self._one_way(self._clustered_by(problem, ways), theta, bread)
                total += matrix if size % 2 else -matrix
                if size == 1:
                    single.append(matrix)
                    counts.append(count)
        errors = {"matrix": total, "clusters": min(counts)}
        if len(counts) == 1 or not np.isfinite(total).all():
            return errors
        # With few clusters, the subtraction can leave a variance barely positive by chance.
        least = 0.5 if self.is_jackknife else 0.0
        return errors | {"counts": counts} | _repaired(total, single, bread, least)

    def uses_expected(self, fit: Fit) -> bool:
        """The jackknife stands for refits, whose steps follow the observed information."""
        return not self.is_jackknife and super().uses_expected(fit)

    def name(self, errors: Mapping[str, Any]) -> str:
        """See `Covariance.name`."""
        counts = " x ".join(f"{count:,}" for count in errors.get("counts", [errors["clusters"]]))
        return f"jackknife, {counts} clusters" if self.is_jackknife else f"{counts} clusters"

    def df(self, errors: Mapping[str, Any], df_resid: float) -> float:
        """See `Covariance.df`."""
        return errors["clusters"] - 1

    def notes(self, errors: Mapping[str, Any]) -> list[str]:
        """See `Covariance.notes`."""
        notes = []
        if self.effective < ENOUGH_CLUSTERS - 1e-6:
            tests = f" and t({errors['clusters'] - 1:,})" if self.use_t else ""
            notes.append(
                f"Some coefficient rests on {self.effective:.1f} effective clusters, so errors "
                f"are the cluster jackknife's{tests}. cov_type='CR1' gives Stata's."
            )
        if self.effective < _VERY_FEW:
            notes.append("With so few, any test may reject too often; compare wild_test.")
        if errors.get("is_repaired"):
            notes.append(
                "The multi-way covariance was not positive definite, or barely so. In the "
                "directions concerned, it was repaired with the largest one-way variance."
            )
        return notes

    def unit_column(self, dataset: Dataset) -> str | None:
        """See `Covariance.unit_column`."""
        return self.ways[0].column if len(self.ways) == 1 else ""

    def labelled(self, dataset: Dataset) -> Dataset:
        """See `Covariance.labelled`."""
        return with_labels(dataset, {"cluster": self.ways[0]}) if len(self.ways) == 1 else dataset

    def _blind(self, fit: Fit, errors: Mapping[str, Any], root: Array) -> Array:
        if len(self.ways) == 1:
            return super()._blind(fit, errors, root)
        problems = (self._clustered_by(fit.problem, [way]) for way in self.ways)
        return np.hstack([sandwich.within_one_cluster(own, fit.theta, root) for own in problems])

    def _one_way(self, problem: Problem, theta: Array, bread: Array) -> tuple[Array, int]:
        if self.is_jackknife and np.isfinite(bread).all():
            squares, count = jackknife.squared_steps(problem, theta, bread)
        else:
            meat, count = sandwich.cluster_products(problem, theta)
            squares = bread @ meat @ bread
        if count < 2:
            raise ValueError("Clustered errors need at least two clusters.")
        if self.is_jackknife:
            return squares * (count - 1) / count, int(count)
        return squares * (count / (count - 1) if self.corrects else 1), int(count)

    @staticmethod
    def _clustered_by(problem: Problem, ways: Any) -> Problem:
        """The problem whose labels "cluster" are the cells that some ways have in common."""
        keyed = {f"way {i}": way for i, way in enumerate(ways)}
        dataset = with_labels(problem.dataset, keyed)
        rows = dataset.sample.map(functools.partial(clustered_by, list(keyed)))
        return replace(problem, dataset=replace(dataset, rows=rows), rows=None)


def _repaired(total: Array, single: list[Array], bread: Array, least: float) -> dict[str, Any]:
    """Where the sum is under the share `least` of every one-way variance, take the largest.

    Directions are those of the information, so that no unit of a column matters. A variance of
    zero, the usual repair, would let a joint test reject for certain.
    """
    root = square_root(bread)
    whitener = np.linalg.pinv(root)
    values, vectors = np.linalg.eigh(whitener @ total @ whitener.T)
    rows = vectors.T @ whitener
    one_way = np.array([np.einsum("ij,jk,ik->i", rows, own, rows) for own in single])
    is_low = values < least * one_way.min(axis=0) - 1e-8 * np.abs(values).max()
    if not is_low.any():
        return {}
    loadings = root @ vectors * np.sqrt(np.abs(np.where(is_low, one_way.max(axis=0), values)))
    return {"matrix": loadings @ loadings.T, "is_repaired": True}
