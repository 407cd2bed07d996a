from dataclasses import replace

import numpy as np

from glmlinks.data.dataset import per_dataset
from glmlinks.data.preparation import Layout, prepare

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
