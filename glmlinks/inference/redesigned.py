"""A fit repeated on other columns, and the tests of its specification that this gives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.sample import Sample
from glmlinks.data.sources import read_matrix
from glmlinks.fitting.parameters import Restriction
from glmlinks.inference.fitted import Inference
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.tests import score, wald
from glmlinks.numerics import Array


def added_columns(
    inference: Inference, given: Any, outcome: str | None, observed: bool | None
) -> HypothesisTest:
    """The score test of further columns, in one outcome's equation or in every outcome's."""
    if inference.fit.estimator.is_penalised:
        raise ValueError("A penalised fit has no score test. Use wald_test or lr_test.")
    extra, spec = _extra_columns(inference, given), inference.dataset.spec
    chosen = range(len(spec.outcomes)) if outcome is None else [spec.outcome_number(outcome)]
    added = [f"added {j}" for j in range(extra.shape[1])]
    larger = refit(
        inference,
        [eq.design.names + (added if i in chosen else []) for i, eq in enumerate(spec.equations)],
        lambda rows: [
            np.hstack([m, extra]) if i in chosen else m for i, m in enumerate(rows.designs)
        ],
    )
    is_added = [name.rpartition("~")[2] in added for name in larger.fit.parameters.names]
    if not any(is_added):
        raise ValueError("exog_extra adds nothing: its columns are combinations of the model's.")
    rows = np.eye(len(is_added))[is_added]
    return score(larger, Restriction.of_zeros("the added columns", rows), observed)


def pregibon(inference: Inference) -> HypothesisTest:
    """Refit on each outcome's index and its square, and test the squares."""
    inference.dataset.require_no_absorbed("The link test", "the index holds their noise")
    if inference.dataset.spec.observation.has_first_stages:
        raise ValueError(
            "With endogenous regressors there is no link test. Test added terms instead."
        )
    params = inference.fit.unbounded
    slots = inference.fit.parameters.slots
    spec = inference.dataset.spec
    count = len(spec.outcomes)

    def powers(rows: Sample) -> list[Array]:
        indices = (rows.designs[j] @ params[slots[j]] for j in range(count))
        return [*(np.vander(index, 3, increasing=True) for index in indices), *rows.designs[count:]]

    names = [["const", "hat", "hatsq"]] * count + [eq.design.names for eq in spec.equations[count:]]
    larger = refit(inference, names, powers)
    parameters = larger.fit.parameters
    is_square = [name.endswith("hatsq") for name in parameters.names]
    if not any(is_square):
        raise ValueError("The index takes at most two values, so any link fits equally well.")
    test = wald(larger, Restriction.of_zeros("", np.eye(parameters.size)[is_square]))
    table = pd.DataFrame(
        {"coef": larger.fit.params, "std err": larger.standard_errors()}, parameters.names
    )
    notes = ["A small p-value points to a wrong link or to missing terms."]
    return replace(test, name="Pregibon's link test", table=table, notes=notes)


def refit(
    inference: Inference, names: Sequence[Sequence[str]], build: Callable[[Sample], Sequence[Array]]
) -> Inference:
    """The same kind of fit with other matrices, and the same dispersion."""
    fit = inference.fit.estimator.fit(inference.fit.problem.with_designs(names, build))
    return replace(inference, fit=fit, record={"scale": inference.scale, "nobs": inference.nobs})


def _extra_columns(inference: Inference, extra: Any) -> Array:
    if isinstance(extra, str) or (isinstance(extra, list) and isinstance(extra[0], str)):
        columns = [extra] if isinstance(extra, str) else extra
    elif isinstance(extra, pd.Series | pd.DataFrame):
        columns = [column for _, column in pd.DataFrame(extra).items()]
    else:
        columns = list(read_matrix(extra)[0].T)
    found = [inference.dataset.column("exog_extra", column) for column in columns]
    if any(column.missing is not None and column.missing.any() for column in found):
        raise ValueError("exog_extra has missing values in rows of the fit.")
    return read_matrix(pd.DataFrame(dict(enumerate(column.values for column in found))))[0]
