"""Information criteria and the likelihood-ratio test, for fits to the same data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.dataset import Dataset
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.fitting.parameters import Restriction
from glmlinks.inference import tests
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.profiles import require_maximum
from glmlinks.numerics import linalg
from glmlinks.numerics.levels import is_nested
from glmlinks.results import Results


def compare(results: Mapping[str, Results] | Sequence[Results]) -> pd.DataFrame:
    """Set the information criteria of several fits side by side.

    Parameters
    ----------
    results : dict of Results
        Fits to the same rows and responses; others are refused.

    Returns
    -------
    DataFrame
        A row per fit: ``llf``, ``n_params``, ``aic``, ``bic``, their differences from the best
        ``delta_aic`` and ``delta_bic``, ``akaike_weight`` and ``converged``.
    """
    fits = named(results, Results)
    require_same_data(fits)
    for name, fit in fits.items():
        if fit.model.family.no_likelihood or np.isnan(fit.aic):
            raise ValueError(f"{name!r} has no binomial likelihood, so criteria cannot compare it.")
    table = pd.DataFrame(
        [[fit.llf, fit.inference.parameter_count, fit.aic, fit.bic] for fit in fits.values()],
        list(fits),
        ["llf", "n_params", "aic", "bic"],
    )
    table["delta_aic"], table["delta_bic"] = (table[c] - table[c].min() for c in ("aic", "bic"))
    weights = np.exp(-table["delta_aic"] / 2)
    return table.assign(
        akaike_weight=weights / weights.sum(), converged=[f.converged for f in fits.values()]
    )


def lrtest(small: Results, large: Results) -> HypothesisTest:
    """The likelihood-ratio test of a model against a larger one that nests it.

    If the larger adds a sigma or an overdispersion, the test allows for that boundary. For
    quasi-binomial fits it is an F test with the larger one's dispersion.

    Parameters
    ----------
    small, large : Results
        Fits to the same rows and responses, with the same link.

    Returns
    -------
    HypothesisTest
        With ``statistic``, ``df`` and ``pvalue``.
    """
    fits = named({"small": small, "large": large}, Results)
    require_same_data(fits)
    small, large = sorted(fits.values(), key=lambda fit: fit.inference.parameter_count)
    for fit in (small, large):
        require_maximum(fit.fit)
        if not large.inference.covariance.allows_dependence:
            fit.inference.require_likelihood("likelihood-ratio test")
        if fit.fit.estimator.is_penalised:
            raise ValueError(
                "Penalties differ between models. Use the larger fit's lr_test method."
            )
        if not fit.converged:
            raise ValueError("One fit did not converge, so its log-likelihood is not a maximum.")
    df = large.model.nparams - small.model.nparams
    if reason := _why_not_nested(small, large):
        raise ValueError(f"The models are not nested: {reason}. Compare them with gl.compare.")
    on_boundary = _count_of_edges(large) > _count_of_edges(small)
    drop = 2 * (large.inference.loglike - small.inference.loglike) / large.scale
    error = 2 * sum(f.fit.approximation.error for f in (small, large) if f.fit.approximation)
    if drop < -0.01 - 2 * error:
        raise ValueError("The larger model fits worse, so it does not nest the smaller one.")
    if large.inference.covariance.allows_dependence:
        return tests.of_ratio(large.inference, "LR test", drop, _left_out(small, large))
    if small.inference.covariance.allows_dependence:
        raise ValueError("Only the smaller fit allows for clusters. Give the larger one them too.")
    notes = [f"The integrals leave an error of about {error:.2f} in it."] if error > 0.05 else []
    name, denominator = "Likelihood-ratio test", large.inference.lr_df
    return HypothesisTest.of(name, drop, df, denominator, on_boundary=on_boundary, notes=notes)


def _count_of_edges(results: Results) -> int:
    """How many of its scalars have their null at an end of their range."""
    return sum(scalar.null in scalar.edges for scalar in results.model.family.scalars)


def _left_out(small: Results, large: Results) -> Restriction:
    """The restriction that makes the smaller model of the larger, if it only drops terms."""
    names, kept = large.model.param_names, set(small.model.param_names)
    if not kept <= set(names) or small.model.k_extra != large.model.k_extra:
        raise ValueError(
            "Under clusters or a survey design, the smaller model must only leave out terms. "
            "Otherwise, state the hypothesis in the larger fit's lr_test or wald_test."
        )
    return Restriction.of_zeros("", np.eye(len(names))[[name not in kept for name in names]])


def named(given: Any, kind: type) -> dict[str, Any]:
    """A dict or a list of objects of one `kind`, as a dict."""
    if isinstance(given, list | tuple):
        given = {f"model {i + 1}": item for i, item in enumerate(given)}
    if (
        not isinstance(given, Mapping)
        or not given
        or not all(isinstance(x, kind) for x in given.values())
    ):
        raise ValueError(f"Give a dict of {kind.__name__} objects, keyed by the names to show.")
    return dict(given)


def require_same_data(fits: Mapping[str, Any]) -> None:
    """Refuse fits whose likelihoods are of different things."""
    (first, reference), *others = fits.items()
    for name, fit in others:
        if any(a != b for a, b in zip(fit.fingerprint, reference.fingerprint, strict=False)):
            raise ValueError(
                f"{first!r} and {name!r} were fitted to different rows or responses "
                f"({reference.fingerprint[0]:,} and {fit.fingerprint[0]:,} rows), so their "
                "likelihoods do not compare. Drop the rows with missing values first."
            )


def _why_not_nested(small: Results, large: Results) -> str:
    ours, theirs = small.model, large.model
    if _absorbed(ours.spec) != _absorbed(theirs.spec):
        return "they absorb different factors"
    if ours.nparams == theirs.nparams:
        return "they have the same number of parameters"
    if ours.link != theirs.link:
        return "their links differ"
    if ours.spec.observation != theirs.spec.observation:
        return "they observe the outcomes in different ways"
    if ours.k_extra and not theirs.family.nests(ours.family):
        return "their kinds of dependence differ"
    if len(ours.spec.equations) > len(theirs.spec.equations):
        return "their equations differ"
    sample, other = ours.dataset.rows, theirs.dataset.rows
    order = None
    if isinstance(sample, Sample) and isinstance(other, Sample):
        if (
            "groups" in sample.labels
            and not theirs.spec.random
            and ours.dataset.grouping() != theirs.dataset.grouping()
        ):
            return "their groups differ"
        order = _matching_rows(ours.dataset.index, theirs.dataset.index)
        if order is not None and not _has_the_groupings(theirs.dataset, ours.dataset, order):
            return "their groups differ"
    names = [equation.name for equation in theirs.spec.equations]
    for i, equation in enumerate(ours.spec.equations):
        j = names.index(equation.name) if equation.name in names else i
        if order is not None:
            is_within = _spans(theirs.dataset.sample, j, ours.dataset.sample.take(order), i)
        else:  # with no rows to set side by side, names must do
            is_within = set(equation.design.names) <= set(theirs.spec.equations[j].design.names)
            is_within &= ours.spec.offset_column(i) == theirs.spec.offset_column(j)
        if not is_within:
            return "the smaller has a term or an offset that the larger lacks"
    return ""


def _has_the_groupings(large: Dataset, small: Dataset, order: Any) -> bool:
    """Whether each of the smaller's groupings divides the rows as one of the larger's does."""
    ours, theirs = small.sample.take(order), large.sample.random
    if theirs is None or not (ours.random or "groups" in ours.labels):
        return True
    groupings = ours.random.codes if ours.random else [ours.labels["groups"].codes]
    return all(any(is_nested(a, b) and is_nested(b, a) for b in theirs.codes) for a in groupings)


def _absorbed(spec: Specification) -> set[tuple[str, int]]:
    return {(f.name, len(f.cells)) for f in spec.absorbed.estimated} if spec.absorbed else set()


def _matching_rows(ours: pd.Index, theirs: pd.Index) -> Any:
    if ours.equals(theirs):
        return slice(None)
    return ours.get_indexer(theirs) if ours.is_unique else None


def _spans(large: Sample, j: int, small: Sample, i: int) -> bool:
    """Whether a spread of rows shows the small design, and its offset, within the large one."""
    rows = slice(None, None, large.size // 20000 + 1)

    extra = small.offset(i) - large.offset(j)
    matrix = np.column_stack([large.designs[j][rows], small.designs[i][rows], extra[rows]])
    independent = linalg.independent_columns(linalg.triangle(matrix), 1e-7)
    return not independent[large.designs[j].shape[1] :].any()
