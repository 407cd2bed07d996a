"""From the arguments of a report to its cells, and from their numbers to its table."""

import functools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmlinks.data import new_data
from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import check_choice, plain
from glmlinks.data.sample import Sample
from glmlinks.data.specification import Specification
from glmlinks.effects import per_row, profiled
from glmlinks.effects import quantities as q
from glmlinks.effects.catalogue import Variable
from glmlinks.effects.predictor import Predictor, Target
from glmlinks.effects.scenarios import Rows, TypicalRow, constant_column
from glmlinks.effects.selection import Coverage, coverage, successes_of, with_selected_base
from glmlinks.effects.variables import Variables, settings
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.legend import Facts, Legend, Row
from glmlinks.inference.region import Region
from glmlinks.inference.summary import label_text
from glmlinks.inference.uncertainty import COLUMNS, Scale, Uncertainty
from glmlinks.numerics import Array

#: Quantities of a cell's rows at some parameters, with their Jacobian if the order is 1.
RowsMeasure = Callable[[Predictor, Rows, Array, int], tuple[Array, Any]]

PLACES = {
    "overall": "averaged over the rows",
    "mean": "at the means of numbers and the shares of categories",
    "median": "at the medians of numbers and the shares of categories",
    "zero": "with numbers at zero and categories at their shares",
    "all": "in each row",
}


class Numbers(NamedTuple):
    """For one cell's rows: a table's columns at an alpha; and what their covariance is made of.

    Those are the values and the Jacobian, or the draws on the scale that is reported.
    """

    summarize: Callable[[Rows, float], Array]
    measure: Callable[[Rows], tuple[Array, Any]]


@dataclass(frozen=True, eq=False)
class Subject:
    """What a report is about: a fit or a posterior.

    Attributes
    ----------
    dataset : Dataset
    predictor : callable
        Gives the `Predictor` for a ``which`` and a ``given``.
    uncertainty : callable
        Gives the `Uncertainty` for a ``which``.
    facts : callable
        Gives what `glmlinks.table` says of it.
    region : callable
        Gives the parameters that the likelihood allows, for a fit whose normal theory fails.
    replicates : Uncertainty or None
        A bootstrap's draws, which tables prefer to `uncertainty`.
    """

    dataset: Dataset
    predictor: Callable[[Any, Any], Predictor]
    uncertainty: Callable[[Any], Uncertainty]
    facts: Callable[[], Facts]
    region: Callable[[], Region | None] = lambda: None
    replicates: Uncertainty | None = None


@dataclass(frozen=True, eq=False)
class Query:
    """What is asked about, and in which cells: one for each subgroup and chosen setting.

    A table shows the `notes` always, and the `reasons` if it holds a NaN.
    """

    predictor: Predictor
    targets: list[Target]
    variables: Variables
    cells: list[tuple[dict[str, Any], Rows, pd.Index | None]]
    notes: list[str]
    reasons: Sequence[str]
    at: str
    set_by_user: Sequence[str]
    facts: Facts
    uncertainty: Uncertainty
    region: Region | None

    def chosen(self, names: str | Iterable[str] | None) -> list[Variable]:
        """The named variables, as they act on the targets."""
        chosen, spec = [], self.predictor.spec
        for variable in self.variables.select(names):
            if _is_absorbed(variable, self.variables):
                self.notes.append(f"{variable.name} is absorbed, so it has no effect of its own.")
                continue
            if spec is not self.predictor.data_spec:
                # The one equation of long data is that of every outcome.
                variable = replace(variable, equations=frozenset(range(len(spec.equations))))
            moved = [t for t in self.targets if variable.enters(t.equations)]
            if all(1 in target.equations for target in moved):
                variable = with_selected_base(variable, self.variables)
            chosen.append(variable)
        return chosen

    def note_offsets(self, changed: Iterable[str] = ()) -> None:
        """Say what becomes of the offsets while some columns are `changed`."""
        self.notes.extend(
            _offset_notes(self.variables.spec, self.at, {*changed, *self.set_by_user})
        )

    def pooled(self, measure: RowsMeasure, scale: Scale) -> Numbers:
        """The numbers of quantities that have one value for all of a cell's rows."""
        uncertainty, predictor, region = self.uncertainty, self.predictor, self.region

        @functools.cache
        def measured(rows: Rows) -> tuple[Array, Any]:
            return measure(predictor, rows, uncertainty.params, uncertainty.order)

        def reported(rows: Rows) -> tuple[Array, Any]:
            return scale.back(measured(rows)[0]), measured(rows)[1]

        def numbers(rows: Rows, alpha: float) -> Array:
            values, jacobian = measured(rows)
            if region is None:
                return uncertainty.summarize(values, jacobian, scale, alpha)
            finite = profiled.without_limits(predictor)
            return region.summarize(
                values, jacobian, lambda at: measure(finite, rows, at, 1), scale, alpha
            )

        return Numbers(numbers, reported)

    def by_row(self, quantities: q.Quantities) -> Numbers:
        """The numbers of quantities that have a value in each row."""
        uncertainty, predictor, region = self.uncertainty, self.predictor, self.region

        def numbers(rows: Rows, alpha: float) -> Array:
            summarize = functools.partial(uncertainty.summarize, alpha=alpha)
            params, order = uncertainty.params, uncertainty.order
            table = q.by_row(predictor, rows, quantities, params, order, summarize)
            if region is not None:
                profiled.mend_rows(table, region, predictor, rows, quantities, alpha)
            return table

        def measure(rows: Rows) -> tuple[Array, Any]:
            params, order = uncertainty.params, uncertainty.order
            own = (
                replace(quantities, unbounded=False)
                if isinstance(quantities, q.Risks)
                else quantities
            )
            if isinstance(rows, TypicalRow):
                return q.averages(predictor, rows, own, params, order)
            if predictor.is_conditional and order:
                raise ValueError(
                    "Single rows that share a group's effect have no joint covariance here. "
                    "Average them, with by= for each group."
                )
            found = q.by_row(
                predictor, rows, own, params, order, lambda v, j, _: np.c_[v, j] if order else v.T
            )
            return (found[..., 0], found[..., 1:]) if order else (found.transpose(2, 0, 1), None)

        return Numbers(numbers, measure)

    def table(
        self,
        labels: Sequence[q.Label],
        numbers: Numbers,
        title: str,
        null: float | None,
    ) -> Estimates:
        """Rows go by target, then term, then cell; and last by observation, if there are those."""
        cells, index = self.cells, self.cells[0][2]
        ranks = [self.targets.index(label.target) for label in labels]
        order = np.argsort(ranks, kind="stable").tolist()
        several = len(self.predictor.spec.outcomes) > 1
        reserved = {"outcome", "term", "contrast", *COLUMNS}
        frame = pd.DataFrame(
            [
                {
                    **({"outcome": labels[i].target.label} if several else {}),
                    "term": labels[i].term,
                    "contrast": labels[i].contrast,
                    **{f"{k}_" if k in reserved else k: _shown(v) for k, v in where.items()},
                }
                for i in order
                for where, _, _ in cells
            ]
        )

        def compute(alpha: float) -> Array:
            parts = [numbers.summarize(rows, alpha) for _, rows, _ in cells]
            if len(parts) == len(order) == 1:
                return parts[0].reshape(-1, len(COLUMNS))
            stacked = np.stack(parts, axis=1)
            return stacked[order].reshape(-1, len(COLUMNS))

        @np.errstate(all="ignore")
        def spread() -> Uncertainty:
            values, jacobians = zip(*(numbers.measure(rows) for _, rows, _ in cells), strict=True)
            if jacobians[0] is None:
                draws = np.stack(values, axis=2)[:, order]
                return self.uncertainty.of(draws.reshape(len(draws), -1), None)
            jacobian = np.stack(jacobians, axis=1)[order]
            jacobian = jacobian.reshape(-1, jacobian.shape[-1])
            return self.uncertainty.of(np.stack(values, axis=1)[order].ravel(), jacobian)

        described = [self._row(labels[i], where) for i in order for where, _, _ in cells]
        equations = [equation.name for equation in self.predictor.spec.equations]
        table = Estimates(
            frame,
            compute,
            spread,
            title,
            self.notes + self.uncertainty.notes + profiled.notes(self.region, index is not None),
            legend=Legend(described if index is None else (), equations, self.facts),
            statistic=self.uncertainty.statistic,
            null=null,
            index=index,
            complete_df=self.uncertainty.complete_df,
            categories=[name for name in frame if self.variables.is_category(name)],
        )
        if self.reasons and np.isnan(table.estimate).any():
            table.notes = [*table.notes, *self.reasons]
        return table

    def _row(self, label: q.Label, where: dict[str, Any]) -> Row:
        """What other tables need to know of one of its rows."""
        spec, term, contrast = self.predictor.spec, label.term, label.contrast
        variable = None if term == "prediction" else self.variables.get(term)
        text, reference = term if contrast in ("", "dy/dx") else f"{term}: {contrast}", ""
        if variable is not None and contrast == ("1 - 0" if variable.is_dummy else "True - False"):
            text = term
        elif variable is not None and variable.levels:
            base = f" - {(variable.labels or variable.levels)[0]}"
            if contrast.endswith(base):
                text, reference = f"{term}: {contrast.removesuffix(base)}", f"{term}: {base[3:]}"
        cell = [f"{k} = {label_text(v)}" for k, v in where.items()]
        text = ", ".join(cell if cell and term == "prediction" else [text, *cell])
        name = f"{label.target.label}~{text}" if len(spec.outcomes) > 1 else text
        heading = label.target.label if len(spec.outcomes) > 1 else spec.equations[0].name
        variables = variable.expression.variables if variable else ()
        place = min((self._places[v] for v in variables if v in self._places), default=0)
        return Row(name, heading, term, text, variables, place, "" if cell else reference)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        """Where each variable first stands in a formula."""
        parts = (part for eq in self.predictor.spec.equations for part in eq.design.parts)
        ordered = sorted(parts, key=lambda part: -part.place)
        return {name: part.place for part in ordered for f in part.factors for name in f.variables}


def _shown(value: Any) -> Any:
    return str(value) if isinstance(value, per_row.PerRow) else plain(value)


def ask(
    subject: Subject,
    which: Any,
    given: Any,
    at: str,
    by: Any,
    atexog: Any,
    data: Any = None,
    offset: Any = None,
    sides: Sequence[dict[str, Any]] = (),
) -> Query:
    """The query that the arguments of a report make. `sides` are the settings of a contrast."""
    check_choice("at", at, PLACES)
    predictor, dataset = subject.predictor(which, given), subject.dataset
    spec, targets = predictor.data_spec, predictor.targets(which, given)
    # Pieces of a term are evaluated apart, where a changed function would go unnoticed.
    for factor in (factor for eq in spec.equations for factor in eq.design.factors):
        factor.expression.require_unchanged()
    if data is None:
        refuse_stray_offset(offset)
        variables = Variables(spec, dataset.sample)
        grid = settings(spec, atexog, variables)
    else:
        grid = settings(spec, atexog)
        constants = (item for item in grid[0].items() if not per_row.is_per_row(item[1]))
        stand_ins = {name: constant_column(name, v, None) for name, v in constants}
        dataset = new_data.read(
            spec,
            data,
            purpose="rows" if at == "all" else "average",
            offset=offset,
            fixed=predictor.placeholders(which) | stand_ins,
            labels=predictor.labels_needed(which),
        )
        variables = Variables(spec, dataset.sample)
    dataset = per_row.attached(dataset, [*grid, *sides])
    is_pooled = at != "all" and any(1 in target.equations for target in targets)
    covered = coverage(dataset, predictor, given) if is_pooled else Coverage()
    cells = []
    for group, sample in subgroups(dataset, by, at, covered.only_selected):
        index = predictor.index(dataset) if at == "all" else None
        sample = predictor.arranged(sample)
        for setting in grid:
            fixed = variables.columns(setting)
            if at in ("overall", "all"):
                rows = Rows(sample, fixed, covered.gaps)
            else:
                rows = variables.typical_row(at, predictor.uncertain(sample), fixed, covered.gaps)
            where = {f"{k} (observed)" if k in setting else k: v for k, v in group.items()}
            cells.append(({**where, **setting}, rows, index))
    outcome = spec.outcomes[0]
    topic = "Probabilities" if len(spec.outcomes) > 1 else f"P({outcome.event})"
    topic = f"The mean of {outcome.name}" if outcome.form == "share" else topic
    topic = "The linear index" if which == "linear" else topic
    notes = [f"{topic}, {PLACES[at]}.", *predictor.caveats(which), *covered.notes]
    if at not in ("overall", "all") and any(predictor.separation):
        notes.append("The typical row is that of the rows that are not predicted perfectly.")
    region = subject.region()
    if region is not None and predictor.is_conditional:
        # Predicted random effects are no part of the likelihood.
        region = replace(region, objective=None)
    asked = predictor, targets, variables, cells, notes, covered.reasons, at, list(grid[0])
    if subject.replicates is not None and not predictor.is_conditional:
        return Query(*asked, subject.facts(), subject.replicates, None)
    return Query(*asked, subject.facts(), subject.uncertainty(which), region)


def _is_absorbed(variable: Variable, variables: Variables) -> bool:
    """Whether it is constant within the levels of an absorbed factor."""
    if not variables.spec.absorbed:
        return False
    nested = [variables.sample.nested_in(x, "columns") for x in variable.expression.variables]
    return bool(np.all(nested, axis=0).any())


def refuse_stray_offset(offset: Any) -> None:
    """Refuse an offset that comes without new data."""
    if offset is not None:
        raise ValueError("offset= goes with new data. Pass the data too.")


def _offset_notes(spec: Specification, at: str, changed: Container[str]) -> list[str]:
    """Say of each offset whether it is among the `changed` columns or is held fixed."""
    notes = []
    for i, equation in enumerate(spec.equations):
        if (column := spec.offset_column(i)) is None:
            continue
        offset = f"The {equation.offset}" + (f", {column}," if column else "")
        if column in changed:
            notes.append(f"{offset} changes with that variable, and is otherwise held fixed.")
        elif at in ("overall", "all"):
            notes.append(f"{offset} is held fixed at each row's value.")
        else:
            # An offset that is also a variable is at that variable's centre.
            centre = at if column in spec.variables else "mean"
            place = "zero" if centre == "zero" else f"its {centre}"
            notes.append(f"{offset} is held fixed at {place}.")
    return notes


def subgroups(
    dataset: Dataset, by: Any, at: str = "overall", only_selected: bool = False
) -> list[tuple[dict[str, Any], Sample]]:
    """The labels and the rows of each subgroup that ``by`` makes."""

    def used(sample: Sample) -> Sample:
        return sample.map(functools.partial(successes_of, 0)) if only_selected else sample

    if by is None:
        return [({}, used(dataset.sample))]
    if at == "all":
        raise ValueError("by= averages within subgroups, so it does not go with at='all'.")
    is_list = isinstance(by, list | tuple) and len(by) < 10 and all(isinstance(x, str) for x in by)
    columns = list(by) if is_list else [by]
    names = [c if isinstance(c, str) else str(getattr(c, "name", None) or "by") for c in columns]
    groups: list[tuple[dict[str, Any], Sample]] = [
        ({}, used(dataset.labelled(**{f"by{i}": column for i, column in enumerate(columns)})))
    ]
    for i, name in enumerate(names):
        groups = [
            ({**where, name: level}, part)
            for where, sample in groups
            for level, part in sample.split(f"by{i}").items()
        ]
    return groups
