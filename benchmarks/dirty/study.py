"""The study of one model. Worker processes import it, which they cannot from ``__main__``."""

import contextlib
import itertools
import pickle
import time
import warnings
from pathlib import Path

import numpy as np

import glmlinks as gl
from benchmarks.common import seconds
from benchmarks.dirty.cases import CASES
from benchmarks.dirty.search import highest


def searched(name, seed, case, cache):
    path = cache and Path(cache, f"{name}_{seed}")
    if path and path.exists():
        return pickle.loads(path.read_bytes())[0]
    found = highest(case.objective, case.starts)
    if path:
        path.write_bytes(pickle.dumps(found))
    return found[0]


def study(name, count, cache):
    """Data sets that the model refuses, as it does completely separated ones, are drawn again."""
    warnings.simplefilter("ignore")
    times, below, unconverged, below_nested = [], [], 0, []
    for seed in itertools.count():
        try:
            case, started = CASES[name](np.random.default_rng(seed)), time.process_time()
            results = case.fit()
        except ValueError:
            continue
        times.append(time.process_time() - started)
        height = case.height(results) if case.height else results.llf
        unconverged += not results.converged
        if results.converged and height < searched(name, seed, case, cache) - 0.01:
            below.append(seed)
        for nested in case.nested:
            with contextlib.suppress(gl.SeparationError):
                if results.llf < nested() - 0.01:
                    below_nested.append(seed)
                    break
        if len(times) == count:
            break
    counts = [
        f"{len(seeds)}" + (f" (seeds {seeds})" if seeds else "") for seeds in (below, below_nested)
    ]
    return (
        name,
        count,
        counts[0],
        counts[1] if case.nested else "",
        unconverged,
        seconds(np.median(times)),
    )
