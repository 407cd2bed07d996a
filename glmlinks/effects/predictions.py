"""Probabilities without errors, row by row, as ``predict`` gives them."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from glmlinks.data import new_data
from glmlinks.data.dataset import Dataset
from glmlinks.data.formula.design import design_of_columns
from glmlinks.effects import quantities as q
from glmlinks.effects.predictor import Predictor, Target
from glmlinks.effects.scenarios import Rows
from glmlinks.inference.uncertainty import Scale
from glmlinks.numerics import Array


@dataclass(frozen=True, eq=False)
class Prediction:
    """A call of `predict`, in a form that can travel to where the data are."""

    predictor: Predictor
    params: Array
    which: Any
    given: Any
    offset: Any

    @property
    def targets(self) -> list[Target]:
        """What is predicted."""
        return self.predictor.targets(self.which, self.given)

    def of_data(self, data: Any) -> Any:
        """For new data."""
        predictor = self.predictor
        fixed, labels = predictor.placeholders(self.which), predictor.labels_needed(self.which)
        spec = predictor.data_spec
        return self.of_dataset(
            new_data.read(spec, data, offset=self.offset, fixed=fixed, labels=labels)
        )

    def of_dataset(self, dataset: Dataset) -> Any:
        """For rows that have been read: a Series, or a column for each target."""

        def mean(values: Array, jacobian: Array | None, scale: Scale) -> Array:
            return values if values.ndim == 1 else values.mean(axis=0)

        predictor, targets = self.predictor, self.targets
        rows = Rows(predictor.arranged(dataset.sample), {})
        values = q.by_row(predictor, rows, q.Risks(targets, is_strict=True), self.params, 0, mean)
        if len(targets) == 1:
            return pd.Series(values[0], predictor.index(dataset), name=targets[0].label)
        return pd.DataFrame(values.T, predictor.index(dataset), [t.label for t in targets])


def of_design_rows(predictor: Predictor) -> Predictor:
    """The predictor as if its model had been built from its design matrices."""
    spec = predictor.spec
    if spec.recursion is not None or spec is not predictor.data_spec or predictor.is_conditional:
        raise ValueError("This prediction needs the variables, not rows of the design. Pass data.")
    equations = tuple(
        replace(
            eq,
            design=design_of_columns(
                eq.design.names, [spec.qualified(eq, name) for name in eq.design.names]
            ),
        )
        for eq in spec.equations
    )
    options = dict.fromkeys(spec.option_columns, "")
    return replace(
        predictor, spec=replace(spec, equations=equations, formula="", option_columns=options)
    )
