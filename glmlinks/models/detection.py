"""The separation check, for users who want it before or without a fit."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.observation import Observation
from glmlinks.data.sample import Sample
from glmlinks.fitting import separation
from glmlinks.fitting.absorbed.separation import verdict
from glmlinks.fitting.parameters import Cones
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.models.base import Model, model_of
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import serial_blas


class Separation(Summarized):
    """Whether, and how, a model's data are separated.

    Attributes
    ----------
    kind : {"none", "quasi-complete", "complete"}
        With several equations, the worst of them.
    directions : Series
        For each coefficient: 0 if its estimate is finite, inf or -inf if it is not, and NaN if
        the data leave even its sign open.
    rows : Index
        The labels of the rows in which an outcome is predicted perfectly.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        if model.spec.absorbed:
            found = verdict(model.dataset)
            self._cones: Cones = (found.cone,) if found.cone else ()
            is_complete = not found.overlapping.any()
        else:
            self._cones = separation.cones(model.problem)
            is_complete = any(check.is_complete for check in separation.checks(model.problem))
        self.kind = "complete" if is_complete else "quasi-complete" if self._cones else "none"
        names = model.spec.coefficient_names
        self.directions = pd.Series(
            model.problem.parameters.limits(self._cones)[: len(names)], names
        )

    @functools.cached_property
    def rows(self) -> pd.Index:
        """See the attributes."""
        dataset = self._model.dataset
        if not any(self._cones):
            return dataset.index[:0]
        if dataset.spec.absorbed:
            found = verdict(dataset)
            return dataset.index[found.informative & ~found.overlapping]
        return dataset.index[_predicted(dataset.spec.observation, self._cones, dataset.sample)]

    def __bool__(self) -> bool:
        return self.kind != "none"

    def summary(self) -> Summary:
        """The verdict, and the coefficients concerned."""
        model = self._model
        if not self:
            return Summary(
                "Separation: none",
                [],
                ["No combination of the columns predicts any row perfectly."],
            )
        rows = [
            [
                str(name),
                "sign not determined" if np.isnan(limit) else f"{limit:+}" if limit else "finite",
            ]
            for name, limit in self.directions.items()
        ]
        predicted = functools.partial(_predicted, model.spec.observation, self._cones)
        sample = model.dataset.sample
        if model.spec.absorbed:
            count = len(self.rows)
        else:
            count = sample.map(lambda own: own.take(np.flatnonzero(predicted(own)))).totals.rows
        total = sample.totals.rows
        notes = [
            f"{count:,} of {total:,} rows are predicted perfectly.",
            model.family.separation_advice,
        ]
        return Summary(f"Separation: {self.kind}", [Section(["", "estimate"], rows, "lr")], notes)


def _predicted(observation: Observation, cones: Cones, sample: Sample) -> Array:
    masks = [
        observation.certain(cone, sample, j) & (sample.trials(j) > 0)
        for j, cone in enumerate(cones)
        if cone is not None
    ]
    return np.logical_or.reduce(masks)


@serial_blas
def detect_separation(model: Any) -> Separation:
    """Decide exactly whether the maximum likelihood estimates are finite.

    Every ``fit`` makes the same check.

    Parameters
    ----------
    model : Model or Results

    Returns
    -------
    Separation

    Examples
    --------
    >>> import glmlinks as gl
    >>> murder = gl.datasets.load("murder_rates")
    >>> gl.detect_separation(gl.logit("I(executions > 0) ~ time + southern", murder)).kind
    'quasi-complete'
    """
    return Separation(model_of(model))
