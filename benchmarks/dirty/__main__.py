"""Fits to dirty data beside an independent search: python -m benchmarks.dirty."""

import argparse
import contextlib
import itertools
import pickle
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import glmlinks as gl
from benchmarks.common import print_header, print_row, seconds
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=200)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--cache", help="a folder that keeps the independent searches' results")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    names = [name for name in CASES if re.search(arguments.pattern, name)]
    print_header(
        "Model",
        "Data sets",
        "Below the search",
        "Below a nested model",
        "Not converged",
        "Median time",
    )
    with ProcessPoolExecutor(arguments.processes) as pool:
        for cells in pool.map(
            study, names, *map(itertools.repeat, (arguments.count, arguments.cache))
        ):
            print_row(*cells)
