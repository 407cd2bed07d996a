import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import glmlinks as gl
from glmlinks.numerics.parallel import thread_count
from tests.support import simulated


def large_fit(_=None):
    results = gl.probit("y ~ x + z + g", simulated(90_000)).fit(
        cov_type="cluster", cov_kwds={"groups": "unit"}
    )
    return np.concatenate([results.params, results.bse, results.get_margeff().margeff_se])


def test_results_do_not_depend_on_the_threads(monkeypatch):
    several = large_fit()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count() == 1
    np.testing.assert_array_equal(large_fit(), several)


def test_fits_from_users_threads_agree_and_leave_blas_alone():
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(large_fit, range(3))
    np.testing.assert_array_equal(others, [first, first])
    assert [library["num_threads"] for library in threadpool_info()] == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_process_can_fit():
    expected = large_fit()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        np.testing.assert_array_equal(pool.submit(large_fit).result(timeout=60), expected)
