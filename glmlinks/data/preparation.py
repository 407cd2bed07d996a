"""From a model's arguments to its dataset."""

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import CollinearityWarning

from glmlinks.data import sources
from glmlinks.data.absorbed import absorbed_options, learn_absorbed
from glmlinks.data.dataset import Dataset, conditioned
from glmlinks.data.formula.design import Design, design_of_terms
from glmlinks.data.formula.factors import findings_question, learn_factors
from glmlinks.data.groupings import learn_groupings
from glmlinks.data.layout import Layout, check_outcomes
from glmlinks.data.messages import check_choice, check_keywords, listing, suggestion, warn
from glmlinks.data.random_terms import RandomEffects, learn_random
from glmlinks.data.reading.borrowing import loans_of, secured, with_column
from glmlinks.data.reading.columns import is_number, label_columns, labels
from glmlinks.data.reading.conditions import is_condition, names_in
from glmlinks.data.reading.records import Question, Records, describe_dropped, label_key
from glmlinks.data.reading.spelling import tidy
from glmlinks.data.response import Outcome, learn_outcome, learn_share, levels_question
from glmlinks.data.rows import read_rows, required_variables, variables_of
from glmlinks.data.sample import Sample
from glmlinks.data.sources import Formulas, Source
from glmlinks.data.specification import Equation, Specification
from glmlinks.data.survey import (
    SURVEY_OPTIONS,
    design_options,
    learn_design,
    require_design,
    rowwise_options,
)
from glmlinks.numerics.parallel import serial_blas

_WEIGHTS = ("freq_weights", "sampling_weights")
COMMON_OPTIONS = ("offset", *_WEIGHTS, *SURVEY_OPTIONS, "subset", "missing", "success")
_ROWWISE = (*_WEIGHTS, "trials", "groups", "outcome", "cluster")


@serial_blas
def prepare(
    endog: Any, exog: Any, layout: Layout, options: Mapping[str, Any], **own: Any
) -> Dataset:
    """Read, check and code a model's data. `own` are its own row-wise options."""
    if isinstance(endog, Dataset):
        return endog
    check_keywords(options, [*COMMON_OPTIONS, *own, *layout.keywords])
    options = {name: value for name, value in {**options, **own}.items() if value is not None}
    options = rowwise_options(options)
    check_choice("missing", options.setdefault("missing", "drop"), ["drop", "raise", "none"])
    if isinstance(endog, Formulas):
        offset = options.get("offset")
        named = [options.get(name) for name in (*_rowwise_names(options), "subset")]
        named += list(offset.values()) if isinstance(offset, Mapping) else [offset]
        named += label_columns(options.get("absorb"))
        reserved = [name for name in named if isinstance(name, str)]
        source = sources.from_formulas(endog, reserved, layout.scale)
    else:
        endog = layout.observation.outcome_columns(endog)
        has_several = layout.most > 1 and "groups" not in options
        source = sources.from_arrays(endog, exog, has_several, layout.scale)
    if layout.observation.has_first_stages:
        names = [parts[0].name if parts[0].code else name for name, parts in source.responses]
        source = replace(source, responses=source.responses[:1], further=names[1:])
    if source.random and source.absorbed:
        raise ValueError("A model has absorbed or random effects, not both. Write C(year) terms.")
    if source.random and not layout.has_random_terms:
        raise ValueError(
            f"{layout.model} takes no random term such as (1 | id). Use gl.logit, gl.probit or "
            "MixedModel.from_formula; for several outcomes, RandomInterceptModel with groups=."
        )
    options |= {label_key(name): name for term in source.random for name in term.grouping}
    if source.random and "psu" not in options and {"strata", "fpc"} & set(options):
        raise ValueError("With random effects, name the PSUs too: psu= the outermost groups.")
    if source.absorbed and "absorb" not in own:
        raise ValueError(
            f"{layout.model} cannot absorb the factors after '|'. BinomialModel (gl.logit, "
            "gl.probit), FractionalModel and LinearProbabilityModel can; here, write them as "
            "terms, such as C(year)."
        )
    if source.absorbed or "absorb" in options:
        options |= absorbed_options(source.absorbed, options.get("absorb"))
    source = check_outcomes(source, layout, "trials" in options)
    dataset = _learn(source, layout, options, _read(source, layout, options))
    if aliased := aliased_columns(dataset.spec):
        cause = "absorbed by the fixed effects," if dataset.spec.absorbed else "constant"
        warn(
            f"Left out {listing(aliased, quote=False)}: in the rows used, each is {cause} or a "
            "combination of the columns before it.",
            CollinearityWarning,
        )
    return dataset


def aliased_columns(spec: Specification) -> list[str]:
    """The columns that were left out, and the factors that have a single level."""
    has_own_intercepts = spec.observation.is_within_groups or spec.absorbed
    return [
        spec.qualified(equation, name)
        for equation in spec.equations
        for part in equation.design.parts
        if part.factors or not (equation.outcome is None or has_own_intercepts)
        for name in (equation.design.all_names[part.start : part.stop] or [part.term])
        if name not in equation.design.names
    ]


def by_outcome(option: str, value: Any, names: list[str], default: Any = None) -> list[Any]:
    """An option for each outcome, from one value for all or a dict keyed by outcome."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    for name in value:
        if name not in names:
            raise ValueError(f"{option} names {name!r}, not an outcome. {suggestion(name, names)}")
    return [value.get(name, default) for name in names]


def _rowwise(source: Source, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that have a value for each row, with an offset for each outcome."""
    offsets = by_outcome("offset", options.get("offset"), source.names)
    given = zip(source.offset_keys, offsets, strict=True)
    rowwise = {key: value for key, value in given if value is not None}
    return rowwise | {name: options[name] for name in _rowwise_names(options)}


def _rowwise_names(options: Mapping[str, Any]) -> list[str]:
    labelled = [name for name in options if name.startswith(label_key(""))]
    return [name for name in _ROWWISE if name in options] + design_options(options) + labelled


def _read(source: Source, layout: Layout, options: Mapping[str, Any]) -> Records:
    rowwise = _rowwise(source, options)
    partly_seen = layout.observation.partly_seen
    expressions = source.expressions_without(())
    always_needed = required_variables(source.expressions_without(partly_seen))
    optional = required_variables(expressions) - always_needed
    optional |= {source.offset_keys[j] for j in partly_seen}
    optional |= set(design_options(options))
    selection = {name: options[name] for name in ("subset", "missing") if name in options}
    read = functools.partial(read_rows, expressions, source.vectors, rowwise, optional, **selection)
    named, variables = dict(rowwise), variables_of(expressions)
    if is_condition(subset := options.get("subset"), source.table):
        variables += names_in(str(subset), source.table)
    elif subset is not None:
        named["subset"] = subset
    if "groups" in options:
        source.table.keep_together([options["groups"]])
    elif len(source.random) == 1:
        source.table.keep_together(source.random[0].grouping)
    records = source.table.read(read, variables, named)
    records = records.map(require_design) if design_options(options) else records
    return secured(records, source.views) if isinstance(records, Records) else records


def _learn(source: Source, layout: Layout, options: Mapping[str, Any], records: Records) -> Dataset:
    """Learn the outcomes' coding and the designs from the records, and build the sample."""
    names = source.names
    keys = source.offset_keys
    rowwise = _rowwise(source, options)
    observation, missing = layout.observation, options["missing"]
    sizes, dropped = _census(records, _foreseen(source, layout, options))
    _require_one_spelling(records, [key for key in ("strata", "psu") if key in rowwise])

    # The first outcome can rule out further rows, so it is learned before all else.
    successes = by_outcome("success", options.get("success"), names)
    if layout.takes_shares:
        first = learn_share(*source.responses[0], records)
    else:
        first = learn_outcome(*source.responses[0], records, successes[0], "trials" in options)
    if first.form != "binary":
        records = records.map(functools.partial(_count_trials, first))
    for j in observation.partly_seen:
        needed = [*required_variables([*source.responses[j][1], *source.expressions(j)]), keys[j]]
        records = records.map(functools.partial(observation.usable_rows, first, needed, missing))
    if observation.is_within_groups:
        records = observation.informative_rows(first, records.whole("The conditional logit"))
    if first.form != "binary" or observation.partly_seen or observation.is_within_groups:
        sizes, dropped = _census(records)
    seen = records.map(functools.partial(observation.seen_rows, first))
    outcomes = [first]
    for j in range(1, len(names)):
        rows = seen if j in observation.partly_seen else records
        outcomes.append(learn_outcome(*source.responses[j], rows, successes[j], False))

    is_binary = first.form == "binary" and len(outcomes) == 1
    designs = source.sides if source.matrices else _designs(source, records, sizes, is_binary)
    absorbed = random = None
    if source.random:
        designs, own = designs[: len(names)], designs[len(names) :]
        random, records = _with_random_terms(source, own, records)
        outermost = random.terms[random.order[0]].name
        rowwise["groups"] = outermost if random.is_nested and outermost in source.table else None
    if "absorb" in options:
        absorbed, records = learn_absorbed(options["absorb"], records, layout.has_link)
        designs = [designs[0].without_intercept()]
    equations = [
        Equation(name, j, designs[j], keys[j] if keys[j] in rowwise else None)
        for j, name in enumerate(names)
    ]
    further = zip(source.further or ["scale"], designs[len(names) :], strict=False)
    equations += [Equation(name, None, design) for name, design in further]
    spec = Specification(
        tuple(outcomes),
        tuple(equations),
        source.formula,
        {key: value.strip() if isinstance(value, str) else "" for key, value in rowwise.items()},
        bool(source.formula) or source.table.is_indexed,
        observation,
        _outcome_levels(records) if "outcome" in options else (),
        learn_design(source.table, options),
        absorbed,
        random,
    )
    sample = records.map(functools.partial(spec.sample, matrices=source.matrices))
    if isinstance(records, Records) and records.positions is None:
        responses = [name for outcome in outcomes for name in outcome.variables]
        loans = [*loans_of(records.columns, responses), *loans_of(records.options, records.options)]
        sample = replace(sample, loans=(*source.loans, *loans))
    elif isinstance(records, Records) and source.formula:
        _share_columns(records, spec.equations[0].design, sample)
    spec, sample = conditioned(spec, sample)
    if not spec.coefficient_names and (observation.is_within_groups or absorbed):
        raise ValueError("No term varies within groups, so there is no coefficient to estimate.")
    if not spec.coefficient_names:
        raise ValueError(
            "The model has no coefficient to estimate. Write 'y ~ 1' for an intercept."
        )

    @serial_blas
    def rebuild(cluster: Any, labelled: Records) -> Dataset:
        for expression in spec.expressions:
            expression.require_unchanged()
        if cluster is None:
            return _learn(source, layout, options, labelled)
        kept = labelled.map(functools.partial(_with_cluster_label, missing))
        return _learn(source, layout, {**options, "cluster": cluster}, kept)

    kind = getattr(source.table, "dataset_class", Dataset)  # Dask's table brings its own
    return kind(spec, dropped, sample, records, source.table, rebuild)


def _share_columns(records: Records, design: Design, sample: Sample) -> None:
    """Where rows were left out, the columns are our own copies. Those in the design need none."""
    matrix, columns = sample.designs[0], cast(dict, records.columns)
    if (
        isinstance(matrix, np.ndarray)
        and matrix.flags.f_contiguous
        and sample.incomplete[0] is None
    ):
        for name, column in zip(design.names, matrix.T, strict=True):
            if is_number(columns.get(name), "f") and np.array_equal(columns[name], column):
                columns[name] = column


def _with_random_terms(
    source: Source, designs: list[Design], records: Records
) -> tuple[RandomEffects, Records]:
    """The terms; and the records with the units as their "groups". Crossed rows are one unit."""
    if len(designs) > 1 or designs[0].names != ["Intercept"]:
        records.whole("A model with more than one random intercept")
    groupings, labelled = learn_groupings([term.grouping for term in source.random], records)
    are_correlated = (term.is_correlated for term in source.random)
    random = learn_random(list(zip(groupings, designs, are_correlated, strict=True)), labelled)
    outermost = random.terms[random.order[0]].grouping
    assert outermost is not None
    names = outermost.index
    kind = pd.CategoricalDtype(
        names if names.nlevels == 1 else [":".join(map(str, own)) for own in names]
    )

    def with_groups(rows: Records) -> Records:
        groups = pd.Categorical.from_codes(np.zeros(rows.size, dtype=np.int8), ["all"])
        if random.is_nested:
            groups = pd.Categorical.from_codes(outermost.codes(rows), dtype=kind)
        return replace(rows, options={**rows.options, "groups": groups})

    return random, (labelled if isinstance(records, Records) else records).map(with_groups)


def _require_one_spelling(records: Records, keys: Sequence[str]) -> None:
    """Each piece checks its own labels, but two may spell one label in different ways."""
    for key in keys:
        if (distinct := records.labelled_only([key])) is not records:
            labels(key, distinct.options[key])


def _with_cluster_label(missing: str, records: Records) -> Records:
    return records.without_missing({"cluster": records.options["cluster"].codes < 0}, missing)


def _foreseen(source: Source, layout: Layout, options: Mapping[str, Any]) -> list[Question]:
    """What will be asked of plain columns. Other expressions have first to learn their settings."""
    questions = [findings_question(factor) for factor in source.factors.values()]
    if not (layout.takes_shares or layout.observation.partly_seen or "trials" in options):
        questions += [levels_question(parts[0]) for _, parts in source.responses if len(parts) == 1]
    return [question for question in questions if not question.subject.code]


def _census(records: Records, foreseen: Sequence[Question] = ()) -> tuple[list[int], Counter[str]]:
    """The size of each piece of the records, and the rows left out. Refuse if none is left."""
    pieces = records.census(foreseen)
    sizes = [size for size, _ in pieces]
    dropped = sum((counts for _, counts in pieces), Counter[str]())
    if not any(sizes):
        reasons = describe_dropped(dropped) or "the data are empty"
        raise ValueError(f"No rows are left to fit: {reasons}.")
    return sizes, dropped


def _outcome_levels(records: Records) -> tuple[Any, ...]:
    found = labels("outcome", records.whole("Long data").options["outcome"]).categories
    return tuple(tidy(level) for level in found.tolist())


def _count_trials(outcome: Outcome, records: Records) -> Records:
    trials = np.add(*outcome.counts(records))
    records = replace(records, options=with_column(records.options, "trials", trials))
    return records.keep(trials > 0, "with no trials")


def _designs(source: Source, records: Records, sizes: list[int], is_binary: bool) -> list[Design]:
    factors, contrasts = learn_factors(source.factors, records)
    for factor in factors.values():
        if is_binary and len(factor.levels or ()) == sum(sizes) > 30:
            name = re.sub(r"^C\((\w+)\)$", r"\1", factor.name)
            raise ValueError(
                f"{factor.name} has a different level in every row, as an identifier has. "
                f"Remove it from the formula, for example with 'y ~ . - {name}'."
            )
    # Equations with the same right-hand side share one design, and so one matrix.
    sides = {id(side): side for side in source.sides}
    designs = {key: design_of_terms(s, factors, contrasts, max(sizes)) for key, s in sides.items()}
    return [designs[id(side)] for side in source.sides]
