"""Rubin's rules for fits to multiply imputed data, and for their tables of effects."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmlinks.inference.estimates import Estimates
from glmlinks.inference.legend import Legend
from glmlinks.inference.uncertainty import COLUMNS, DeltaMethod
from glmlinks.numerics import Array
from glmlinks.results import Results


def pool(items: Iterable[Results] | Iterable[Estimates]) -> Estimates:
    """Combine the same analysis of several imputed data sets.

    Parameters
    ----------
    items : list of Results, or list of Estimates
        One fit, or one table of effects, contrasts, predictions or odds ratios, for each data set.

    Returns
    -------
    Estimates
        Each row has its own degrees of freedom ``df``, and its fraction of missing information
        ``fmi``. Ratios are pooled as logarithms, and rho, theta and sigma on their unbounded scale.

    See Also
    --------
    statsmodels.imputation.mice.MICEData : One source of imputations.

    References
    ----------
    Barnard and Rubin (1999), Small-sample degrees of freedom with multiple imputation,
    *Biometrika* 86.

    Examples
    --------
    >>> import glmlinks as gl
    >>> swiss = gl.datasets.load("swiss_labor")
    >>> filled = [swiss.assign(age=swiss["age"].mask(swiss.index < 50, age)) for age in (3, 4, 5)]
    >>> fits = [gl.logit("participation ~ age", data).fit() for data in filled]
    >>> effects = gl.pool(fit.get_margeff() for fit in fits)
    """
    is_many = isinstance(items, Iterable) and not isinstance(items, str)
    given: list[Any] = (
        list(items.values() if isinstance(items, Mapping) else items) if is_many else []
    )
    if len(given) > 1 and all(isinstance(item, Results) for item in given):
        return _of_fits(given)
    if len(given) > 1 and all(isinstance(item, Estimates) for item in given):
        return _of_tables(given)
    raise ValueError(
        "pool takes a list of two or more fits, or of two or more tables of estimates."
    )


class _Pooled(NamedTuple):
    mean: Array
    error: Array
    df: Array
    fmi: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: Array, errors: Array, complete_df: float) -> _Pooled:
        """From a row for each imputation."""
        count = len(values)
        between = (1 + 1 / count) * values.var(axis=0, ddof=1)
        total = np.mean(errors**2, axis=0) + between
        share = between / total
        observed_df = (1 - 2 / (complete_df + 3)) * complete_df * (1 - share)
        df = 1 / (share**2 / (count - 1) + 1 / observed_df)
        return cls(values.mean(axis=0), np.sqrt(total), df, share + (1 - share) * 2 / (df + 3))

    def ends(
        self, alpha: float, errors: Array | None = None, centres: Array | None = None
    ) -> Array:
        """The interval; around other `centres`, with other `errors`, if those are given."""
        margin = -special.stdtrit(self.df, alpha / 2) * (self.error if errors is None else errors)
        return (self.mean if centres is None else centres) + np.array([-margin, margin])

    def tests(self, nulls: Array | float = 0.0) -> list[Array]:
        """The statistics and their p-values."""
        statistics = (self.mean - nulls) / self.error
        return [statistics, 2 * special.stdtr(self.df, -np.abs(statistics))]


def _of_fits(fits: Sequence[Results]) -> Estimates:
    first, parameters = fits[0].model, fits[0].fit.parameters
    for number, fit in enumerate(fits, 1):
        if (type(fit.model), fit.model.link) != (type(first), first.link):
            raise ValueError(f"Fits 1 and {number} are of different models or links.")
        if different := set(fit.model.param_names) ^ set(parameters.names):
            raise ValueError(
                f"Fits 1 and {number} have different parameters, such as {min(different)!r}. Every "
                "imputed data set needs the same terms and levels."
            )
        events = [[own.event for own in model.spec.outcomes] for model in (first, fit.model)]
        if events[0] != events[1] or fit.cov_type != fits[0].cov_type:
            raise ValueError(f"Fits 1 and {number} have different outcomes or kinds of errors.")
        if not fit.converged:
            raise ValueError(f"Fit {number} did not converge, so its numbers are not estimates.")
    values, errors = [], []
    for fit in fits:
        order = [fit.model.param_names.index(name) for name in parameters.names]
        values.append(np.where(fit.fit.is_regular, fit.fit.unbounded, np.nan)[order])
        errors.append(fit.inference.standard_errors(is_unbounded=True)[order])
    complete_df = min(fit.inference.complete_df for fit in fits)
    pooled = _Pooled.of(np.array(values), np.array(errors), complete_df)

    def numbers(alpha: float) -> Array:
        points = np.vstack([pooled.mean, pooled.ends(alpha)])
        for i, scalar in parameters.scalars.items():
            points[:, i] = scalar.reported(points[:, i])
        error = pooled.error * parameters.slopes(pooled.mean)
        return np.column_stack([points[0], error, *pooled.tests(parameters.nulls), *points[1:]])

    labels = pd.DataFrame({"term": parameters.names, "contrast": ""})
    tables = [fit.coefficients() for fit in fits]
    spread = functools.partial(_spread, tables, np.array(values), np.array(errors), pooled)
    return _table(
        labels, numbers, spread, tables[0].legend, first.title, [], 0.0, pooled, len(fits)
    )


@np.errstate(all="ignore")
def _of_tables(tables: Sequence[Estimates]) -> Estimates:
    first = tables[0]
    for number, table in enumerate(tables, 1):
        if table.complete_df is None:
            raise ValueError(
                f"Table {number} is of a posterior, or is pooled already. Rubin's rules are for "
                "the tables of fits."
            )
        is_alike = (table.title, table.notes[:1]) == (first.title, first.notes[:1])
        if not (is_alike and table.labels.equals(first.labels)):
            raise ValueError(
                f"Tables 1 and {number} have different rows or outcomes. Ask each fit for the same "
                "effects, at the same values."
            )
    frames = np.array([table.summary_frame()[COLUMNS] for table in tables])
    values, errors, is_ratio = frames[..., 0], frames[..., 1], first.null == 1
    if is_ratio:
        values, errors = np.log(values), errors / values
    pooled = _Pooled.of(values, errors, min(table.complete_df or 0 for table in tables))
    is_probability = first.null is None and not (np.abs(frames[..., 4:] - 0.5) > 0.5).any()
    numbers = functools.partial(_table_numbers, pooled, is_ratio, is_probability)
    spread = functools.partial(_spread, tables, values, errors, pooled)
    described = first.legend, first.title, first.notes[:1], first.null
    return _table(first.labels, numbers, spread, *described, pooled, len(tables))


@np.errstate(all="ignore")
def _spread(
    tables: Sequence[Estimates], values: Array, errors: Array, pooled: _Pooled
) -> DeltaMethod:
    """Rubin's total covariance. Tests between rows get the least of their degrees of freedom."""
    count, names = len(tables), tables[0].params.index
    roots = [(values - pooled.mean).T * np.sqrt((1 + 1 / count) / (count - 1))]
    for table, own in zip(tables, errors, strict=True):
        order = (
            slice(None)
            if table.params.index.equals(names)
            else table.params.index.get_indexer(names)
        )
        root = table.joint.root[order]
        roots.append(root * (own / np.linalg.norm(root, axis=1) / np.sqrt(count))[:, None])
    df = float(np.fmin.reduce(pooled.df))
    return DeltaMethod(pooled.mean, np.hstack(roots), df, [f"Rubin's rules, with {df:.1f} df."])


@np.errstate(all="ignore")
def _table_numbers(pooled: _Pooled, is_ratio: bool, is_probability: bool, alpha: float) -> Array:
    mean, error, ends = pooled.mean, pooled.error, pooled.ends(alpha)
    if is_ratio:
        mean, error, ends = np.exp(mean), np.exp(mean) * error, np.exp(ends)
    elif is_probability:  # its interval stays inside [0, 1]
        ends = special.expit(pooled.ends(alpha, error / (mean * (1 - mean)), special.logit(mean)))
    return np.column_stack([mean, error, *pooled.tests(), *ends])


def _table(
    labels: pd.DataFrame,
    numbers: Callable[[float], Array],
    spread: Callable[[], DeltaMethod],
    legend: Legend,
    title: str,
    notes: list[str],
    null: float | None,
    pooled: _Pooled,
    count: int,
) -> Estimates:
    own = (
        f"Rubin's rules over {count} imputations, with Barnard and Rubin's degrees of freedom. "
        "fmi is the fraction of missing information."
    )
    further = {"df": pooled.df, "fmi": pooled.fmi}
    return Estimates(
        labels,
        numbers,
        spread,
        f"{title}, pooled",
        [*notes, own],
        legend=legend._replace(facts=[*legend.facts, ("Imputations", str(count))]),
        statistic="t",
        null=null,
        further=further,
    )
