"""Fits to dirty data beside an independent search: python -m benchmarks.dirty."""

import argparse
import itertools
import re
from concurrent.futures import ProcessPoolExecutor

from benchmarks.common import print_header, print_row
from benchmarks.dirty.cases import CASES
from benchmarks.dirty.study import study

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
