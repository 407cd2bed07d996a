"""The ways in which two outcomes can be seen only in part."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glmlinks.data.observation import Observation
from glmlinks.data.reading.records import Records
from glmlinks.data.response import Outcome
from glmlinks.numerics import Array


class SelectionObservation(Observation):
    """The second outcome is seen only where the first is a success."""

    name = "selection"
    partly_seen = (1,)

    def seen_rows(self, first: Outcome, records: Records) -> Records:
        """The selected rows."""
        return records.keep(first.counts(records)[0] == 1, "not selected")

    def usable_rows(
        self, first: Outcome, needed: list[str], missing: str, records: Records
    ) -> Records:
        """Without the selected rows that lack a value."""
        absent = records.incomplete(needed)
        if absent is None:
            return records
        lost = absent & (first.counts(records)[0] == 1)
        if lost.any() and missing != "drop":
            raise ValueError(
                f"Values are missing in {lost.sum()} selected rows. Pass missing='drop'."
            )
        return records.keep(~lost, "with missing values in a selected row")

    def counts(self, outcomes: Sequence[Outcome], records: Records) -> list[tuple[Array, Array]]:
        """Whatever the second outcome holds in other rows, such as a code of -9, is not read."""
        selected, passed_over = outcomes[0].counts(records)
        second = np.zeros((2, records.size))
        second[:, selected == 1] = outcomes[1].counts(records.keep(selected == 1, "not selected"))
        return [(selected, passed_over), (second[0], second[1])]


class ProductObservation(Observation):
    """Only whether both outcomes are successes is seen."""

    name = "product"
    distinct = slice(1)

    def outcome_columns(self, endog: Any) -> Any:
        """A single response stands for both outcomes."""
        if np.ndim(endog) != 1:
            return endog
        if hasattr(endog, "iloc"):
            return endog.to_frame().iloc[:, [0, 0]]
        return np.stack([endog, endog], axis=1)

    def outcome_names(self, responses: list[str]) -> list[str]:
        """Outcomes that share a response are numbered."""
        first, second = responses
        return [f"{first}1", f"{second}2"] if first == second else responses

    def counts(self, outcomes: Sequence[Outcome], records: Records) -> list[tuple[Array, Array]]:
        """Both outcomes have those of the product."""
        both = outcomes[0].counts(records)[0] * outcomes[1].counts(records)[0]
        return [(both, 1 - both)] * 2


OBSERVATIONS: dict[str, Observation] = {
    kind.name: kind() for kind in (Observation, SelectionObservation, ProductObservation)
}
