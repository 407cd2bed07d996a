import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import glmlinks as gl
from glmlinks.numerics.parallel import current_computation, parallel_map, serial_blas, thread_count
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


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def overlap_two_computations():
    with ThreadPoolExecutor(1) as setup:
        setup.submit(threadpool_limits, 2).result()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(serial_blas.__enter__).result()
        second.submit(serial_blas.__enter__).result()
        first.submit(serial_blas.__exit__).result()
        assert blas_threads() == {1}
        second.submit(serial_blas.__exit__).result()
        assert blas_threads() == {2}
        with threadpool_limits(3):
            assert blas_threads() == {3}


def test_overlapping_computations_restore_blas_and_leave_it_to_other_threads():
    code = f"import runpy; runpy.run_path({__file__!r})['overlap_two_computations']()"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_a_computation_includes_its_workers_and_ends():
    with serial_blas:
        token = current_computation()
        assert set(parallel_map(lambda _: current_computation(), range(4))) == {token}
    assert current_computation() is not token
