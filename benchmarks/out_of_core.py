"""A bivariate probit whose design exceeds its workers' memory: python -m benchmarks.out_of_core."""

import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import glmlinks as gl

PARTS, ROWS, COLUMNS, WORKER_BYTES = 100, 200_000, 15, 10**9
FORMULA = "y1 + y2 ~ ."


def write(folder):
    rng = np.random.default_rng(0)
    coefficients = rng.normal(0, 0.3, (COLUMNS, 2))
    for part in range(PARTS):
        x = rng.standard_normal((ROWS, COLUMNS))
        y = x @ coefficients + rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], ROWS) > 0
        frame = pd.DataFrame(x).add_prefix("x").assign(y1=y[:, 0], y2=y[:, 1])
        frame.to_parquet(Path(folder, f"{part:03}.parquet"), compression=None, use_dictionary=False)


if __name__ == "__main__":
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        with (
            LocalCluster(n_workers=2, memory_limit=WORKER_BYTES, **options) as cluster,
            Client(cluster),
        ):
            started = time.perf_counter()
            results = gl.biprobit(FORMULA, dd.read_parquet(folder)).fit()
            print(
                f"{results.nobs:,} rows, a design of {8e-9 * results.nobs * (COLUMNS + 1):.2f} GB, "
                f"workers of {2e-9 * WORKER_BYTES:.1f} GB in all: "
                f"{time.perf_counter() - started:.0f} s, "
                f"converged {results.converged}, rho {results.params['rho']:.4f} (truth 0.5)"
            )
            few = sorted(Path(folder).iterdir())[:5]
            ours, expected = (
                gl.biprobit(FORMULA, read(few)).fit() for read in (dd.read_parquet, pd.read_parquet)
            )
            gaps = [
                np.abs(getattr(ours, n) - getattr(expected, n)).max() for n in ("params", "bse")
            ]
            print(f"{ours.nobs:,} rows against the fit in memory: {max(gaps):.0e}")
