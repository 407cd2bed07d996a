"""The joint distribution of a table's rows, and what is computed from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, stats
from statsmodels.stats.contrast import ContrastResults

from glmlinks.data.messages import warn
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.uncertainty import IDENTITY, DeltaMethod, Uncertainty, two_sided
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import independent_columns, triangle

#: A function's slope is taken over this share of a standard error.
_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Joint:
    """Estimates with a root of their covariance, whose rows are NaN where they have no error.

    Attributes
    ----------
    estimate, root : ndarray
    uncertainty : Uncertainty
        Its parameters are these estimates, or their draws.
    """

    estimate: Array
    root: Array
    uncertainty: Uncertainty

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, source: Uncertainty, estimate: Array, errors: Array) -> Joint:
        """With the correlations of a `source`, which may be on another increasing scale."""
        root = source.root * (errors / np.linalg.norm(source.root, axis=1))[:, None]
        if isinstance(source, DeltaMethod):
            root = _narrowed(root)
            source = replace(source, params=estimate, root=np.nan_to_num(root), blind=None)
        return cls(estimate, root, source)

    def combined(self, matrix: Array) -> tuple[Array, Array]:
        """Linear combinations, and their root. Rows that they do not use do no harm."""
        return _product(matrix, self.estimate[:, None])[:, 0], _product(matrix, self.root)

    def linear(self, matrix: Array) -> Uncertainty:
        """The uncertainty of linear combinations."""
        if isinstance(own := self.uncertainty, DeltaMethod):
            values, root = self.combined(matrix)
            return replace(own, params=values, root=root)
        return own.of(_product(matrix, own.params.T).T, None)

    @np.errstate(all="ignore")
    def mapped(self, function: Callable[[Array], Array]) -> Uncertainty:
        """The uncertainty of any function."""
        if not isinstance(own := self.uncertainty, DeltaMethod):
            return own.of(np.array(list(map(function, own.params))), None)
        values, root = function(self.estimate), _narrowed(own.root, least=1)

        def slope(move: Array) -> Array:
            near, far = (
                function(self.estimate + h * move) - function(self.estimate - h * move)
                for h in (_STEP, 2 * _STEP)
            )
            return (8 * near - far) / (12 * _STEP)

        loadings = np.column_stack(list(map(slope, root.T)))
        for i in np.flatnonzero(np.isnan(self.root[:, 0])):
            other = self.estimate.copy()
            other[i] = 0.9 * other[i] + 0.01 if np.isfinite(other[i]) else 0.5
            loadings[function(other) != values] = np.nan
        return replace(own, params=values, root=loadings)

    def t_test(self, matrix: Array, nulls: Array) -> ContrastResults:
        """Of each row of a hypothesis."""
        (effect, root), df = self.combined(matrix), self.uncertainty.df
        return row_tests(effect, np.linalg.norm(root, axis=1), nulls, df, df < np.inf)

    def wald_test(self, matrix: Array, nulls: Array) -> ContrastResults:
        """Of all its rows together."""
        units = np.nan_to_num(np.linalg.norm(self.root, axis=1), nan=1.0)
        matrix, nulls = independent(matrix, nulls, np.diag(units))
        (effect, root), own = self.combined(matrix), self.uncertainty
        statistic = quadratic_form(effect - nulls, root, matrix * units)
        if np.isnan(statistic):
            warn(SINGULAR, RuntimeWarning)
        return joint_test(statistic, len(matrix), own.df, own.adjusts_wald)


SINGULAR = "The covariance of the tested combinations is singular or undefined."


def summarized(own: Uncertainty, alpha: float) -> Array:
    """The columns of a table whose rows are the parameters of an uncertainty."""
    if isinstance(own, DeltaMethod):
        return own.with_spread(own.params, own.lengths(own.params, own.root), IDENTITY, alpha)
    return own.summarize(own.params, None, IDENTITY, alpha)


def adjusted(own: Uncertainty, method: str | None, rows: int, alpha: float) -> Array:
    """`summarized`, for all pairs of so many `rows`. Holm's limits are Bonferroni's."""
    pairs = rows * (rows - 1) // 2
    if method is None:
        return summarized(own, alpha)
    if method == "tukey":
        critical = stats.studentized_range.isf(alpha, rows, own.df) / np.sqrt(2)
        numbers = summarized(own, two_sided(critical, own.df))
        plain = numbers[:, 3]
        exact = stats.studentized_range.sf(np.abs(numbers[:, 2]) * np.sqrt(2), rows, own.df)
        numbers[:, 3] = np.clip(exact, plain, pairs * plain)  # far out, its integral is noise
        return numbers
    numbers = summarized(own, alpha / pairs)
    order, factors = np.argsort(numbers[:, 3]), np.arange(pairs, 0, -1)
    raised = numbers[order, 3] * (factors if method == "holm" else pairs)
    numbers[order, 3] = np.minimum(np.maximum.accumulate(raised), 1)
    return numbers


@np.errstate(all="ignore")
def row_tests(effect: Array, error: Array, nulls: Array, df: float, use_t: bool) -> ContrastResults:
    """What statsmodels' ``t_test`` returns."""
    statistic, shared = (effect - nulls) / error, {"effect": effect, "sd": error, "df_denom": df}
    if use_t:
        return ContrastResults(t=statistic, **shared)
    return ContrastResults(statistic=statistic, distribution="norm", **shared)


def joint_test(chi_square: float, size: int, df: float, is_survey: bool) -> ContrastResults:
    """What statsmodels' ``wald_test`` returns: an F test if `df` is finite."""
    if df < np.inf:
        test = HypothesisTest.of_wald("", chi_square, size, df, is_survey)
        return ContrastResults(F=test.statistic, df_denom=test.df_denom, df_num=size)
    return ContrastResults(
        chi2=chi_square, df_denom=size, statistic=chi_square, distribution="chi2", distargs=(size,)
    )


def independent(matrix: Array, values: Array, basis: Array) -> tuple[Array, Array]:
    """A hypothesis without the rows that repeat others; ``matrix @ basis`` is well scaled."""
    scaled = matrix @ basis
    kept = independent_columns(scaled.T)
    with_values = independent_columns(np.column_stack([scaled, values]).T)
    if not kept.any() or with_values.sum() > kept.sum():
        raise ValueError("The hypothesis is empty or contradicts itself.")
    return matrix[kept], values[kept]


def quadratic_form(gaps: Array, loadings: Array, rows: Array) -> float:
    """``gaps' V^-1 gaps`` for ``V = loadings @ loadings.T``; NaN if V is singular.

    `rows` are the tested combinations in theta. Made orthogonal, they keep a hypothesis about
    nearly dependent columns, such as the powers of a year, from looking singular.
    """
    if not (len(gaps) and np.isfinite(gaps).all() and np.isfinite(loadings).all()):
        return np.nan
    both = linalg.solve_triangular(triangle(rows.T), np.column_stack([gaps, loadings]), trans="T")
    lengths = np.linalg.norm(both[:, 1:], axis=1)
    if not (lengths > 0).all():
        return np.nan
    vectors, values, _ = np.linalg.svd(both[:, 1:] / lengths[:, None], full_matrices=False)
    if len(values) < len(gaps) or values[-1] < 2e-7 * values[0]:
        return np.nan
    return float(np.sum(((both[:, 0] / lengths) @ vectors / values) ** 2))


@np.errstate(all="ignore")
def _product(matrix: Array, values: Array) -> Array:
    is_finite = np.isfinite(values).all(axis=1)
    total = matrix[:, is_finite] @ values[is_finite]
    for weights, row in zip(matrix.T[~is_finite], values[~is_finite], strict=True):
        total[weights != 0] += np.outer(weights[weights != 0], row)
    return total


def _narrowed(root: Array, least: int = 2) -> Array:
    """A root with no more columns than rows, if it has over `least` times as many."""
    if root.shape[1] <= least * len(root):
        return root
    return np.where(np.isnan(root[:, :1]), np.nan, triangle(np.nan_to_num(root).T).T)
