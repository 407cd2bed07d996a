"""How the outcomes of a model show in its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from glmlinks.data.reading.records import Records
from glmlinks.data.response import Outcome
from glmlinks.data.sample import Sample
from glmlinks.numerics import Array
from glmlinks.numerics.cone import Cone


@dataclass(frozen=True)
class Observation:
    """Every outcome is seen in every row. A model that sees less overrides these hooks.

    Attributes
    ----------
    name : str
        As in saved files.
    partly_seen : tuple of int
        The outcomes that are seen only in `seen_rows`, which the first outcome decides. In the
        other rows, they and their equations may lack values.
    distinct : slice
        The outcomes whose `counts` do not just repeat another's.
    is_within_groups : bool
        Whether rows count only by comparison with others of their group. There is then no
        intercept.
    has_first_stages : bool
        Whether the equations after the first explain its regressors.
    """

    name: ClassVar[str] = "both"
    partly_seen: ClassVar[tuple[int, ...]] = ()
    distinct: ClassVar[slice] = slice(None)
    is_within_groups: ClassVar[bool] = False
    has_first_stages: ClassVar[bool] = False

    @staticmethod
    def named(name: str) -> Observation:
        """The observation of that name: this one, or that of a direct subclass."""
        kinds: list[type[Observation]] = [Observation, *Observation.__subclasses__()]
        return {kind.name: kind for kind in kinds}[name]()

    def outcome_columns(self, endog: Any) -> Any:
        """The `endog` of a model built from arrays, with a column for each outcome."""
        return endog

    def outcome_names(self, responses: list[str]) -> list[str]:
        """The outcomes' names, from those of their responses."""
        return responses

    def seen_rows(self, first: Outcome, records: Records) -> Records:
        """The rows in which the `partly_seen` outcomes are seen."""
        return records

    def usable_rows(
        self, first: Outcome, needed: list[str], missing: str, records: Records
    ) -> Records:
        """Without the rows in which an outcome is seen but lacks one of the `needed` columns."""
        return records

    def informative_rows(self, first: Outcome, records: Records) -> Records:
        """Without the rows that say nothing of the parameters."""
        return records

    def contrasts(self, sample: Sample) -> Sample:
        """The sample with only that part of its designs which identifies coefficients."""
        return sample

    def comparisons(self, sample: Sample, are_all: bool) -> Sample | None:
        """Other rows than the sample's own by which separation is decided: all, or a fair share."""
        return None

    def certain(self, cone: Cone, sample: Sample, equation: int) -> Array:
        """The rows whose outcome is certain in the limit along a separating cone."""
        return cone.moves(sample.designs[equation])

    def counts(self, outcomes: Sequence[Outcome], records: Records) -> list[tuple[Array, Array]]:
        """Each outcome's successes and failures by row; both zero where it is not seen."""
        return [outcome.counts(records) for outcome in outcomes]
