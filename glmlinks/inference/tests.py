"""Wald, likelihood-ratio and score tests of linear hypotheses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from glmlinks.data.formula.text import constraints
from glmlinks.data.messages import suggestion, warn
from glmlinks.fitting.parameters import Parameters, Restriction, by_label
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.separation import SeparationWarning
from glmlinks.inference import joint
from glmlinks.inference.fitted import BLIND_NOTE, Inference
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.profiles import drop, require_maximum, require_profile, restricted_maximum
from glmlinks.inference.sandwich import unit_products
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_within, square_root
from glmlinks.numerics.parallel import serial_blas

Test = Callable[[Inference, Restriction], HypothesisTest]


def wald(inference: Inference, restriction: Restriction) -> HypothesisTest:
    """The Wald test, with the fit's covariance."""
    fit, is_edge = inference.fit, restriction.on_boundary

    def statistic(part: Restriction) -> float:
        gaps = part.matrix @ fit.unbounded - part.values
        if is_edge:
            # On the unbounded scale the null is infinitely far, so use the variance's own.
            powers = fit.parameters.each(1, lambda scalar: 2 if scalar.is_spread else 1)
            gaps = _combined(inference, part.matrix / powers)
        loadings = inference.loadings(part.matrix, is_unbounded=not is_edge)
        return joint.quadratic_form(gaps, loadings, part.matrix @ fit.parameters.basis)

    name, size = f"Wald test of {restriction.name}", len(restriction.matrix)
    value = _beyond_the_given(statistic, restriction)
    if is_edge:
        return HypothesisTest.of(name, value, size, on_boundary=True)
    return inference.joint_test(name, value, size)


@serial_blas
def likelihood_ratio(inference: Inference, restriction: Restriction) -> HypothesisTest:
    """The likelihood-ratio test; penalised, if the fit is."""
    require_profile(inference, "likelihood-ratio test")

    def statistic(part: Restriction) -> float:
        return drop(inference, restricted_maximum(inference.fit, part.matrix, part.values))

    kind = "Penalised LR" if inference.fit.estimator.is_penalised else "LR"
    value = _beyond_the_given(statistic, restriction)
    return of_ratio(inference, f"{kind} test of {restriction.name}", value, restriction)


def of_ratio(
    inference: Inference, name: str, statistic: float, restriction: Restriction
) -> HypothesisTest:
    """The test of a likelihood ratio; with Rao and Scott's adjustment, if rows are dependent."""
    size, is_edge = len(restriction.matrix), restriction.on_boundary
    if inference.covariance.allows_dependence and size:
        effects = inference.design_effects(restriction)
        mean = effects.mean()
        note = (
            f"Rao and Scott's adjustment, for a mean design effect of {_relative(inference, mean)}."
        )
        ratios = 1.0, float(np.mean((effects / mean) ** 2))
        return HypothesisTest.of(
            f"Adjusted {name}",
            statistic / mean,
            size,
            inference.df,
            notes=[note],
            moment_ratios=ratios,
        )
    note = "This test trusts the likelihood. Wald and score tests use the sandwich."
    notes = [note] if inference.covariance.is_sandwich else []
    return HypothesisTest.of(
        name, statistic, size, inference.lr_df, on_boundary=is_edge, notes=notes
    )


def _relative(inference: Inference, effect: float) -> str:
    """A design effect without the unit of the sampling weights."""
    return f"{effect / inference.mean_weight:.2f}"


class Restricted(NamedTuple):
    """The restricted maximum, with the derivatives there of the model that is not restricted."""

    problem: Problem
    theta: Array
    gradient: Array
    bread: Array
    free: Array
    notes: list[str]

    @classmethod
    def of(cls, inference: Inference, null: Restriction, observed: bool = True) -> Restricted:
        """`bread` is the inverse of the observed, or else the expected, information."""
        fit, whole, notes = inference.fit, null.with_given(), []
        if null.on_boundary or fit.estimator.is_penalised:
            raise ValueError("There is no score test on a boundary or with a penalty. Use lr_test.")
        theta = restricted_maximum(fit, whole.matrix, whole.values).point
        problem = fit.problem.at_limit(()) if fit.sides(whole.matrix).any() else fit.problem
        basis, given = fit.parameters.basis, null.given
        free = problem.free if given is None else problem.holding(given @ basis).free
        problem = problem.tangent(theta, not observed)
        _, gradient, hessian = problem(theta, 2)
        bread = inverse_within(-hessian if observed else problem.information(theta), free)
        if np.isnan(bread).any():
            bread = inverse_within(unit_products(problem, theta)[0], free)
            notes = ["The Hessian is indefinite under the null, so score products replace it."]
        return cls(problem, theta, gradient, bread, free, notes)


@serial_blas
def score(
    inference: Inference, restriction: Restriction, observed: bool | None = None
) -> HypothesisTest:
    """The score test: the Wald test of one Newton step from the restricted maximum."""
    covariance = inference.covariance
    observed = not covariance.uses_expected(inference.fit) if observed is None else observed
    at = Restricted.of(inference, restriction, observed)
    if covariance.is_resampled:
        variance = inference.errors["matrix"]
    else:
        variance = covariance.around(at.problem, at.theta, at.bread, at.free)["matrix"]
    variance = variance if covariance.is_sandwich else variance * inference.scale
    rows, notes = restriction.matrix @ inference.fit.parameters.basis, at.notes
    statistic = joint.quadratic_form(
        rows @ at.bread @ at.gradient, rows @ square_root(variance), rows
    )
    if is_blind(inference, restriction):
        statistic, notes = np.nan, [BLIND_NOTE]
    name = f"Score test of {restriction.name}"
    return inference.joint_test(name, statistic, len(rows), notes=notes)


def is_blind(inference: Inference, restriction: Restriction) -> bool:
    """Whether a restriction rests on what the covariance cannot see."""
    has_blind = "blind" in inference.errors
    return has_blind and bool(np.isnan(inference.delta.loadings(restriction.matrix)).any())


def overall(inference: Inference) -> HypothesisTest:
    """The likelihood-ratio test of no slopes."""
    if inference.fit.estimator.is_penalised or inference.dataset.spec.observation.has_first_stages:
        return likelihood_ratio(inference, no_slopes(inference))
    require_maximum(inference.fit)
    if not inference.covariance.allows_dependence:
        inference.require_likelihood("likelihood-ratio test")
    statistic = 2 * (inference.loglike - inference.null_loglike) / inference.scale
    return of_ratio(inference, "LR test of no slopes", statistic, no_slopes(inference))


def no_slopes(inference: Inference) -> Restriction:
    """That each index is constant, but for its offset."""
    blocks = []
    for equation in inference.dataset.spec.equations:
        constant = equation.design.constant
        if np.count_nonzero(constant) <= 1:
            blocks.append(np.eye(len(constant))[constant == 0])
        else:
            blocks.append(linalg.null_space([constant]).T)
        if equation.outcome is None and inference.dataset.spec.observation.has_first_stages:
            blocks[-1] = blocks[-1][:0]
    scalars = np.zeros((0, len(inference.fit.parameters.scalars)))
    return Restriction.of_zeros("no slopes", linalg.block_diag(*blocks, scalars))


def read_or_own(inference: Inference, hypothesis: Any) -> Restriction:
    """`read`; for None, the family's own hypothesis, or else that of no slopes."""
    parameters = inference.fit.parameters
    if hypothesis is not None:
        return read(parameters, hypothesis)
    own, *others = inference.fit.problem.family.hypotheses(parameters) or [no_slopes(inference)]
    if others:
        raise ValueError(
            f"The model has several hypotheses. Name one, such as {own.name.partition(' (')[0]!r}."
        )
    return own


def read(parameters: Parameters, hypothesis: Any) -> Restriction:
    """A user's hypothesis about the reported parameters, as one about the unbounded ones."""
    matrix, values = joint.independent(*_constraints(parameters, hypothesis), parameters.basis)
    on_boundary = False
    for i, scalar in parameters.scalars.items():
        for row in np.flatnonzero(matrix[:, i]):
            with np.errstate(all="ignore"):
                u = np.clip(scalar.transform.unbounded(values[row] / matrix[row, i]), *scalar.edges)
            if np.count_nonzero(matrix[row]) > 1 or not np.isfinite(u):
                raise ValueError(f"This test can only set {scalar.name} to a value in its range.")
            matrix[row, i], values[row] = 1.0, u
            on_boundary |= u in scalar.edges
    name = hypothesis if isinstance(hypothesis, str) else "the hypothesis"
    return parameters.with_dependants(Restriction(name, matrix, values, on_boundary))


def each_row(
    inference: Inference, hypothesis: Any, cov_p: Any, use_t: bool | None
) -> ContrastResults:
    """Statsmodels' ``t_test``."""
    matrix, values = _constraints(inference.fit.parameters, hypothesis)
    sides = inference.fit.sides(matrix)
    with np.errstate(all="ignore"):
        effect = np.where(sides == 0, _combined(inference, matrix), sides * np.inf)
        error = np.linalg.norm(_loadings(inference, matrix, cov_p), axis=1)
    use_t = inference.covariance.use_t if use_t is None else use_t
    return joint.row_tests(effect, error, values, _df_denom(inference), bool(use_t))


def all_rows(
    inference: Inference, hypothesis: Any, cov_p: Any, use_f: bool | None
) -> ContrastResults:
    """Statsmodels' ``wald_test``."""
    parameters = inference.fit.parameters
    matrix, values = joint.independent(*_constraints(parameters, hypothesis), parameters.basis)
    gaps, df = _combined(inference, matrix) - values, len(matrix)
    statistic = joint.quadratic_form(
        gaps, _loadings(inference, matrix, cov_p), matrix @ parameters.basis
    )
    if inference.fit.sides(matrix).any():
        warn("An infinite coefficient has no Wald test. Use lr_test.", SeparationWarning)
    elif np.isnan(statistic):
        warn(joint.SINGULAR, RuntimeWarning)
    own = inference.covariance
    denominator = _df_denom(inference) if (own.use_t if use_f is None else use_f) else np.inf
    return joint.joint_test(statistic, df, denominator, bool(own.adjusts_wald and own.use_t))


def by_term(
    inference: Inference, test: Test, skip_single: bool, combine: Sequence[str], marginality: bool
) -> WaldTestResults:
    """A test of each term, and of the terms whose names contain each text of `combine`."""
    spec, parameters = inference.dataset.spec, inference.fit.parameters
    terms, containing, untested = {}, {}, set()
    for equation, slot in zip(spec.equations, parameters.slots, strict=False):
        factors: dict[str, set[str]] = {term: set() for term in equation.design.terms}
        for part in equation.design.estimated_parts if marginality else ():
            factors[part.term].update(factor.name for factor in part.factors)
        has_interactions = any(
            own and own < other for own in factors.values() for other in factors.values()
        )
        for term, positions in equation.design.terms.items():
            name, own = spec.qualified(equation, term), factors[term]
            terms[name] = np.eye(parameters.size)[slot.start + positions]
            containing[name] = {
                spec.qualified(equation, t) for t in factors if own and own < factors[t]
            }
            if (skip_single and len(positions) == 1) or (has_interactions and not own):
                untested.add(name)
    tested = {name: [name] for name in terms if name not in untested}
    for text in combine or ():
        tested[text] = [name for name in terms if text in name]
        if not tested[text]:
            raise ValueError(f"No term's name contains {text!r}. {suggestion(text, terms)}")
    tests = []
    for title, names in tested.items():
        others = sorted(set().union(*(containing[name] for name in names)) - set(names))
        given = np.vstack([terms[other] for other in others]) if others else None
        rows = np.vstack([terms[name] for name in names])
        tests.append(test(inference, Restriction.of_zeros(title, rows, given)))
    columns = ["statistic", "pvalue", "df_constraint"]
    table = pd.DataFrame([tuple(result) for result in tests], list(tested), columns)
    if is_f := any(result.df_denom < np.inf for result in tests):
        table["df_denom"] = [result.df_denom for result in tests]
    return WaldTestResults(None, "F" if is_f else "chi2", None, table=table)


def _beyond_the_given(statistic: Callable[[Restriction], float], restriction: Restriction) -> float:
    """The statistic of a restriction together with what is given, less that of the given alone."""
    whole = statistic(restriction.with_given())
    if restriction.given is None:
        return whole
    return whole - statistic(Restriction.of_zeros("", restriction.given))


def _constraints(parameters: Parameters, hypothesis: Any) -> tuple[Array, Array]:
    if isinstance(hypothesis, tuple) and len(hypothesis) == 2:
        hypothesis = by_label("The columns", hypothesis[0], parameters.names), hypothesis[1]
    return constraints(by_label("The columns", hypothesis, parameters.names), parameters.names)


def _combined(inference: Inference, matrix: Array) -> Array:
    """Combinations of the reported parameters, of which the finite ones have a meaning."""
    finite = np.nan_to_num(inference.fit.parameters.reported(inference.fit.theta))
    return np.where(matrix != 0, matrix * finite, 0).sum(axis=1)


def _loadings(inference: Inference, matrix: Array, cov_p: Any) -> Array:
    if cov_p is None:
        return inference.loadings(matrix)
    names = inference.fit.parameters.names
    if isinstance(cov_p, pd.DataFrame):
        cov_p = pd.DataFrame(by_label("The columns of cov_p", cov_p, names), cov_p.index).T
    covariance = np.asarray(by_label("The rows of cov_p", cov_p, names), dtype=float)
    if covariance.shape != (len(names),) * 2:
        raise ValueError(f"cov_p must have a row and a column for each of {len(names)} parameters.")
    return np.where(
        inference.fit.sides(matrix)[:, None] == 0, matrix @ square_root(covariance), np.nan
    )


def _df_denom(inference: Inference) -> float:
    return inference.df if inference.covariance.use_t else inference.df_resid
