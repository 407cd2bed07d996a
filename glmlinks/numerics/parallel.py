"""Map-reduce on threads, with results that do not depend on the number of threads."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.is_worker = False
        self.computations: list[object] = []


_this_thread = _ThreadState()

# glibc hands freed memory back to the system, to fault it in again for the next block, unless it
# has seen a larger allocation come and go. This one is never touched, and so costs nothing.
np.empty(31 * 2**20, dtype=np.uint8)


def thread_count() -> int:
    """The threads we may use: the CPU affinity, capped by the usual variables."""
    cores = os.process_cpu_count() or 1
    settings = (os.environ.get(name, "").split(",")[0] for name in _THREAD_VARIABLES)
    return min([cores, *(int(text) for text in settings if text.isdigit() and int(text))])


class _BlasLimit:
    """Holds BLAS to one thread. The setting is global, so the last user to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit: Any = None

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1)
                self._give_up_control()
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users = max(self._users - 1, 0)
            if not self._users:
                self._limit.restore_original_limits()
                self._give_up_control()

    def _give_up_control(self) -> None:
        """Let other threads set the limit.

        Once a thread has set it, threadpoolctl ignores all others until that thread leaves a
        ``with``. The last user to leave need not be the first that came, so none may keep control.
        """
        with self._libraries.select(prefix=[]).limit():
            pass

    def reset_after_fork(self) -> None:
        """Forget the parent's other threads, which a forked child does not have."""
        self._lock = threading.Lock()
        if self._users:
            self._users = 1
            self.__exit__()


_blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limit.reset_after_fork)


class _SerialBlas(ContextDecorator):
    """Marks a computation, such as a fit, during which BLAS has one thread."""

    def __enter__(self) -> None:
        _blas_limit.__enter__()
        _this_thread.computations.append(current_computation())

    def __exit__(self, *exception: object) -> None:
        _this_thread.computations.pop()
        _blas_limit.__exit__()


serial_blas = _SerialBlas()


def current_computation() -> object:
    """A token of the outermost `serial_blas` or `parallel_map` around us; outside, a new one.

    The user's own code does not run within one, so what was checked there need not be again.
    """
    return _this_thread.computations[-1] if _this_thread.computations else object()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield ``function(item)`` in order. Calls nested inside one run on their own thread.

    Floating-point warnings are off inside `function`: callers judge NaN and inf themselves.
    """
    computation = current_computation()

    def quietly(item: Item) -> Result:
        _this_thread.computations.append(computation)
        try:
            with np.errstate(all="ignore"):
                return function(item)
        finally:
            _this_thread.computations.pop()

    with _blas_limit:
        if len(items) < 2 or _this_thread.is_worker or thread_count() == 1:
            yield from map(quietly, items)
        else:
            yield from _pool(os.getpid(), thread_count()).map(quietly, items)


@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "glmlinks", setattr, (_this_thread, "is_worker", True))


def add(left: Any, right: Any) -> Any:
    """Add numbers, arrays, or tuples and lists of them; None stays None."""
    if isinstance(left, tuple | list):
        return tuple(map(add, left, right, strict=True))
    return None if left is None else left + right


def row_slices(rows: int, size: int) -> list[slice]:
    """Cut `rows` into even slices of at most `size`; one slice if there are none."""
    count = max(-(-rows // size), 1)
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]
