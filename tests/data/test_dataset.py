from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from glmlinks.data.dataset import per_dataset
from glmlinks.data.layout import Layout
from glmlinks.data.observation import Observation
from glmlinks.data.preparation import prepare
from glmlinks.models.observations import OBSERVATIONS

LAYOUT = Layout("AnyModel")


def test_a_result_is_remembered_for_each_dataset_function_and_argument():
    first, second = (per_dataset(lambda dataset, *args: object()) for _ in range(2))
    dataset = prepare(np.array([0, 1, 1]), None, LAYOUT, {})
    result = first(dataset, 1)
    assert first(dataset, 1) is result
    assert result not in (first(dataset, 2), second(dataset, 1), first(replace(dataset), 1))


def test_the_share_of_successes_is_weighted_and_kept_off_its_ends():
    weighted = prepare(np.array([0, 1]), None, LAYOUT, {"freq_weights": [1, 3]})
    assert weighted.sample.totals.success_share == 0.75
    for value, share in [(0, 1e-9), (1, 1 - 1e-9)]:
        constant = prepare(np.full(3, value), None, LAYOUT, {"success": 1})
        assert constant.sample.totals.success_share == share


@pytest.mark.parametrize("name", ["both", "selection", "product"])
def test_an_observation_is_found_by_its_stored_name(name):
    assert OBSERVATIONS[name].name == name
    assert [key for key, known in OBSERVATIONS.items() if known == Observation.named(name)] == [
        name
    ]


def test_one_array_of_a_product_stands_for_both_outcomes():
    layout = Layout("AnyModel", 2, 2, observation=OBSERVATIONS["product"])
    for endog in (np.array([0, 1, 1]), pd.Series([0, 1, 1], name="y")):
        dataset = prepare(endog, None, layout, {})
        assert dataset.spec.outcome_names == ["y1", "y2"]
        assert dataset.sample.totals.successes.tolist() == [2, 2]
