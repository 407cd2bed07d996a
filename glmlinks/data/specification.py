"""What was learned from the data of a fit: all that is needed to read other data the same way."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glmlinks.data.absorbed import Absorbed
from glmlinks.data.formula.design import Design
from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.messages import suggestion
from glmlinks.data.observation import Observation
from glmlinks.data.random_terms import RandomEffects
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.records import LABEL_OPTIONS, Records, replicate_key
from glmlinks.data.response import Outcome
from glmlinks.data.sample import Sample
from glmlinks.data.survey import SurveyDesign
from glmlinks.numerics import Array


@dataclass(frozen=True, eq=False)
class Equation:
    """One linear index.

    Attributes
    ----------
    name : str
        Its outcome's name, or "scale".
    outcome : int or None
    design : Design
    offset : str or None
        The key of its offset among the row-wise options.
    """

    name: str
    outcome: int | None
    design: Design
    offset: str | None = None


@dataclass(frozen=True, eq=False)
class Specification:
    """A model's outcomes and equations, without any rows.

    Attributes
    ----------
    outcomes : tuple of Outcome
    equations : tuple of Equation
    formula : str
        Empty for a model built from arrays.
    option_columns : dict
        The column behind each row-wise option; empty text where it was an array.
    is_labelled : bool
        Whether results carry pandas labels.
    observation : Observation
    outcome_levels : tuple
        For long data, the outcomes that the rows of a group are.
    survey : SurveyDesign or None
    absorbed : Absorbed or None
    random : RandomEffects or None
    """

    outcomes: tuple[Outcome, ...]
    equations: tuple[Equation, ...]
    formula: str = ""
    option_columns: dict[str, str] = field(default_factory=dict)
    is_labelled: bool = True
    observation: Observation = field(default_factory=Observation)
    outcome_levels: tuple[Any, ...] = ()
    survey: SurveyDesign | None = None
    absorbed: Absorbed | None = None
    random: RandomEffects | None = None

    @property
    def is_weighted(self) -> bool:
        """Whether sampling weights or a survey design leave no true likelihood."""
        return "sampling_weights" in self.option_columns or self.survey is not None

    def qualified(self, equation: Equation, name: str) -> str:
        """The name of a column or term among those of all equations."""
        is_only = len(self.outcomes) == 1 and equation.outcome is not None
        is_only = is_only and not self.observation.has_first_stages
        return name if is_only else f"{equation.name}~{name}"

    @functools.cached_property
    def coefficient_names(self) -> list[str]:
        """In the order of the parameters."""
        return [self.qualified(eq, name) for eq in self.equations for name in eq.design.names]

    @functools.cached_property
    def variables(self) -> list[str]:
        """Those of all right-hand sides."""
        return list(dict.fromkeys(name for eq in self.equations for name in eq.design.variables))

    @property
    def factors(self) -> list[Factor]:
        """Those of all equations and random terms."""
        designs = [eq.design for eq in self.equations] + (
            self.random.designs if self.random else []
        )
        return [factor for design in designs for factor in design.factors]

    @property
    def expressions(self) -> list[Expression]:
        """Those of all outcomes and factors."""
        responses = [source for outcome in self.outcomes for source in outcome.sources]
        return responses + [factor.expression for factor in self.factors]

    @property
    def outcome_names(self) -> list[str]:
        """In the order of the equations."""
        return [outcome.name for outcome in self.outcomes]

    @property
    def recursion(self) -> tuple[int, int] | None:
        """The outcome that explains another, and that other."""
        for k, equation in enumerate(self.equations):
            for j, outcome in enumerate(self.outcomes):
                if j != k and outcome.name in equation.design.variables:
                    return j, k
        return None

    def offset_column(self, equation: int) -> str | None:
        """The column of an equation's offset: empty text for an array, and None for no offset."""
        return self.option_columns.get(str(self.equations[equation].offset))

    def outcome_number(self, name: Any) -> int:
        """The position of the outcome called `name`."""
        names = self.outcome_names
        if name not in names:
            raise ValueError(f"{name!r} is not an outcome. {suggestion(name, names)}")
        return names.index(name)

    def sample(
        self,
        records: Records,
        matrices: Sequence[Array] = (),
        response: bool = True,
        strict: bool = True,
    ) -> Sample:
        """Turn records into arrays. Unless `strict`, an undefined term marks its row incomplete."""
        has_ready_matrices = matrices and records.positions is None and not records.gaps
        built: dict[Design, tuple[Array, Array | None]] = {}  # equations can share a design
        designs = []
        offsets = []
        incomplete = []
        levels, unseen = self.absorbed.levels(records) if self.absorbed else (None, None)
        random, lacks_slopes = self.random.rows(records, strict) if self.random else (None, None)
        for i, equation in enumerate(self.equations):
            design, offset = equation.design, str(equation.offset)
            if design not in built and has_ready_matrices:
                built[design] = keep_columns(matrices[i], design.kept), None
            elif design not in built:
                built[design] = design.matrix(records, strict)
            matrix, lacking = built[design]
            designs.append(np.asarray(matrix) if self.absorbed else matrix)
            offsets.append(records.options.get(offset))
            incomplete.append(cols.any_of(lacking, records.gaps.get(offset), unseen, lacks_slopes))
        counts = self.observation.counts(self.outcomes, records) if response else []
        options = records.options
        named = [name for name in LABEL_OPTIONS if name in options]
        keys = map(replicate_key, range(self.survey.replicates if self.survey else 0))
        replicates = [options[key] for key in keys if key in options]
        return Sample(
            records.size,
            tuple(designs),
            tuple(offsets),
            tuple(incomplete),
            tuple(successes for successes, _ in counts),
            tuple(failures for _, failures in counts),
            not self.observation.partly_seen and self.outcomes[0].form == "binary",
            options.get("freq_weights"),
            options.get("sampling_weights"),
            records.columns,
            {name: cols.labels(name, options[name], records.gaps.get(name)) for name in named},
            replicates=np.array(replicates).T if replicates else None,
            absorbed=levels,
            random=random,
        )


def keep_columns(matrix: Array, kept: Array) -> Array:
    """The `kept` columns, without a copy if that is all of them, or all but the first."""
    if kept.all():
        return matrix
    return matrix[:, 1:] if kept[1:].all() and isinstance(matrix, np.ndarray) else matrix[:, kept]
