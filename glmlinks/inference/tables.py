"""The summary of a fit."""

import operator
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.iolib import summary2

from glmlinks.data.dataset import Dataset
from glmlinks.data.preparation import aliased_columns
from glmlinks.data.reading.records import describe_dropped
from glmlinks.data.sample import Sample, weigh
from glmlinks.fitting.fit import Fit
from glmlinks.fitting.problem import Problem
from glmlinks.inference import limits
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.fitted import BLIND_NOTE, Inference, remembered
from glmlinks.inference.legend import Facts, Legend, View, chosen, omission_notes
from glmlinks.inference.panel_notes import absorbed_facts, absorbed_notes, short_panel_note
from glmlinks.inference.summary import Section, Summary, interval_header, p_value, row_format
from glmlinks.inference.uncertainty import Uncertainty
from glmlinks.numerics import Array

#: A dispersion from which errors are too small by half.
_GROSS = 4


def coefficients(inference: Inference, alpha: float) -> list[Array]:
    """The estimates, their errors, statistics and p-values, and a matrix of their limits."""
    fit = inference.fit
    ends = limits.intervals(inference, alpha, None, list(range(len(fit.theta))))
    return [fit.params, inference.standard_errors(), *limits.statistics(inference), ends]


def summary(
    inference: Inference,
    title: str,
    yname: str | None,
    xname: Sequence[str] | None,
    alpha: float,
    view: View = View(),
) -> Summary:
    """The estimates, with what is needed to read them."""
    fit, parameters = inference.fit, inference.fit.parameters
    if xname is not None and len(xname) != parameters.size:
        raise ValueError(f"xname needs {parameters.size} names, one for each parameter.")
    numbers = np.column_stack(coefficients(inference, alpha))
    show, cells = row_format(numbers[:, 1], view.digits), []
    for i, (coef, error, z, p, *ends) in enumerate(numbers):
        texts = show(error, [coef, error, *ends])
        # A scalar's test is in the notes.
        test = ["", ""] if i in parameters.scalars else [f"{z:.2f}", p_value(p)]
        cells.append([*texts[:2], *test, *texts[2:]])
    statistic = inference.delta.statistic
    header = ["", "coef", "std err", statistic, f"P>|{statistic}|", *interval_header(alpha)]
    rows, omitted = parameter_rows(fit.problem, cells, view, xname)
    rows += [] if view.keep else _derived_rows(inference, numbers, show)
    left, right = facts(inference, yname)
    head = Section.of_facts(left, right + inference.fit_facts())
    return Summary(title, [head, Section(header, rows, "lrrrrrr")], omitted + _notes(inference))


def facts(inference: Inference, yname: str | None = None) -> tuple[Facts, Facts]:
    """What was fitted and how; and to how many rows."""
    fit, family = inference.fit, inference.fit.problem.family
    is_quasi = inference.covariance.scale or family.is_quasi
    left = [
        *family.outcome_facts(fit.problem.spec, yname),
        *family.facts(),
        *absorbed_facts(fit),
        ("Method", "quasi-likelihood" if is_quasi else fit.estimator.name),
        ("Covariance", inference.covariance_name),
        ("Converged", "yes" if fit.converged else "NO"),
    ]
    right = [("Observations", f"{inference.nobs:,}")]
    if fit.approximation and fit.approximation.groups:
        right.append(("Groups", f"{fit.approximation.groups:,}"))
    if inference.totals["trials"] != inference.nobs:
        right.append(("Trials", f"{inference.totals['trials']:,.0f}"))
    return left, right


def of_parameters(inference: Inference) -> Estimates:
    """The parameters as a table of estimates."""
    fit = inference.fit

    def spread() -> Uncertainty:
        if (own := inference.percentiles) is not None:
            return own.of(fit.parameters.natural(own.params), None)
        return inference.delta.of(fit.params, np.eye(fit.parameters.size))

    notes = [*limits.notes(inference), *inference.delta.notes]
    return Estimates(
        pd.DataFrame({"term": fit.parameters.names, "contrast": ""}),
        lambda alpha: np.column_stack(coefficients(inference, alpha)),
        spread,
        "Coefficients",
        notes,
        legend=Legend.of_parameters(fit.problem, operator.add(*facts(inference))),
        statistic=inference.delta.statistic,
        complete_df=inference.complete_df,
    )


class Summary2(summary2.Summary):
    """A summary as statsmodels' second kind, but rendered by code that escapes users' text."""

    def __init__(self, inference: Inference, title: str, alpha: float, float_format: str) -> None:
        super().__init__()
        ours = summary(inference, title, None, None, alpha)
        self.as_html, self.as_latex = ours.as_html, ours.as_latex
        self.add_title(ours.title)
        self.add_df(pd.DataFrame(ours.sections[0].rows), index=False, header=False, align="l")
        table = summary2.summary_params(
            (None, *coefficients(inference, alpha)),
            xname=inference.fit.parameters.names,
            alpha=alpha,
            use_t=inference.covariance.use_t,
        )
        self.add_df(table, float_format=float_format)
        for note in ours.notes:
            self.add_text(note)

    def _repr_latex_(self) -> None:
        return None


def parameter_rows(
    problem: Problem, cells: list[list[str]], view: View, names: Sequence[str] | None = None
) -> tuple[list[list[str]], list[str]]:
    """The chosen parameters' cells, under their names and headings; and a note on the others."""
    equations, known = problem.spec.equations, Legend.of_parameters(problem, []).rows
    if names is None:
        names = [name for equation in equations for name in equation.design.names]
        names += problem.parameters.names[len(names) :]
    is_shown = chosen(known, view.keep, view.drop)
    rows, heading = [], equations[0].name if len(equations) == 1 else None
    for i in np.flatnonzero(is_shown).tolist():
        if known[i].heading != heading:
            rows.append([heading := known[i].heading])
        rows.append([names[i], *cells[i]])
    return rows, omission_notes(known, is_shown)


def data_notes(dataset: Dataset) -> list[str]:
    """The rows and columns that were left out."""
    notes = [f"Rows left out: {describe_dropped(dataset.dropped)}."] if dataset.dropped else []
    if aliased := aliased_columns(dataset.spec):
        cause = "absorbed" if dataset.spec.absorbed else "constant"
        notes.append(f"Left out as {cause} or collinear: {', '.join(aliased)}.")
    return notes


def failure_note(fit: Fit) -> str:
    """Why a fit did not converge, and what to do."""
    advice = fit.problem.family.failure_advice
    if fit.estimator.corrects_bias:
        advice = "If bias_correction=False converges, the panel is too short to correct."
    return f"The fit did not converge: {fit.status.value}. Its numbers are not estimates. {advice}"


@remembered("overdispersion_note")
def _overdispersion_note(inference: Inference) -> str:
    fit, df = inference.fit, inference.df_resid
    if not (fit.converged and df > 0):
        return ""
    problem = fit.problem.tangent(fit.theta)
    kernel, theta = problem.kernel, fit.theta

    def squares(block: Sample) -> float:
        scores, _, information = kernel.index_derivatives(block, theta).T
        # Rows that expect next to nothing would make the statistic by themselves.
        is_used = (block.trials() > 1) & (information > 0.05 / kernel.family.links[0].width ** 2)
        return weigh(block.frequency, scores**2 / information).sum(where=is_used)

    if (pearson := problem.sample.sum(squares)) < max(_GROSS * df, special.chdtri(df, 1e-6)):
        return ""
    return (
        f"The counts vary {pearson / df:.1f} times as much as binomial ones, so these errors are "
        "far too small. Use fit(scale='X2'), cov_type='HC1' or BetaBinomialModel; for shares that "
        "are no counts of trials, FractionalModel."
    )


def overdispersion_note(inference: Inference) -> str:
    """Why a binomial fit's errors are wrong, if its counts are grossly overdispersed."""
    covariance, problem = inference.covariance, inference.fit.problem
    is_plain = problem.family.is_binomial and not (covariance.is_sandwich or covariance.scale)
    is_known = problem.dataset.rows is not None or "overdispersion_note" in inference.record
    has_counts = problem.spec.outcomes[0].form != "binary"
    return _overdispersion_note(inference) if is_plain and is_known and has_counts else ""


def separation_note(fit: Fit) -> str:
    """Which coefficients are infinite, and what to do."""
    return (
        "Quasi-complete separation: some rows are predicted perfectly. Not finite: "
        f"{fit.parameters.infinite_terms(fit.cones)}. The other estimates are the limits of "
        f"maximum likelihood. {fit.problem.family.separation_advice}"
    )


@np.errstate(divide="ignore")
def _derived_rows(
    inference: Inference, numbers: Array, show: Callable[[float, Sequence[float]], list[str]]
) -> list[list[str]]:
    """Increasing functions of a scalar, such as Kendall's tau, with their intervals."""
    fit, rows = inference.fit, []
    for block in fit.parameters.blocks:
        i, scalar = fit.parameters.positions(block)[0], block.scalars[0]
        for name, function in block.derived.items():
            u, spread = fit.theta[i], inference.standard_errors(is_unbounded=True)[i]
            error = (function(u + 1e-5) - function(u - 1e-5)) / 2e-5 * spread
            ends = np.clip(scalar.transform.unbounded(numbers[i, 4:]), *scalar.edges)
            value = round(float(function(u)), 4 if fit.on_boundary[i] else 15)
            texts = show(error, [value, error, *map(function, ends)])
            rows.append([name, *texts[:2], "", "", *texts[2:]])
    return rows


def _notes(inference: Inference) -> list[str]:
    fit, family = inference.fit, inference.fit.problem.family
    if fit.converged:
        notes = [t.sentence() for t in limits.summary_tests(inference) if not np.isnan(t.statistic)]
    else:
        notes = [failure_note(fit)]
    if fit.cones:
        notes.append(separation_note(fit))
    for i in np.flatnonzero(fit.on_boundary).tolist():
        name, value = fit.parameters.names[i], fit.params[i]
        place = (
            "its range, given the others,"
            if 0 < abs(value) < 1 and fit.parameters.scalars[i].needs
            else "its range,"
        )
        notes.append(
            f"{name} is not determined, since a standard deviation is zero."
            if np.isnan(value)
            else f"{name} = {value:g} is on the boundary of {place} so it has no standard error."
        )
    notes += limits.notes(inference) + inference.covariance.notes(inference.errors)
    if "blind" in inference.errors:
        notes.append(BLIND_NOTE)
    if fit.rivals is not None:
        notes.append("The likelihood has several maxima. This is the highest that was found.")
    if fit.shape:
        notes.append(fit.shape.note)
    if fit.estimator.is_penalised:
        notes.append(
            f"{fit.estimator.note} The log-likelihood, AIC and BIC are without the penalty."
        )
    if inference.is_weighted and not inference.covariance.is_sandwich:
        notes.append("Nonrobust errors are not valid under sampling weights.")
    notes += inference.notes()
    notes += filter(None, [overdispersion_note(inference), short_panel_note(inference)])
    notes += absorbed_notes(fit) + family.notes(fit.problem.spec) + data_notes(inference.dataset)
    return notes + (family.approximation_notes(*fit.approximation[:2]) if fit.approximation else [])
