"""Peers that are other programs. Each times only its own estimation, and not reading the data."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def _run(command, script, frame):
    """Run a script on data.csv, and return the numbers on its lines that start with RESULT."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "data.csv"), index=False)
        Path(folder, "script").write_text(script)
        done = subprocess.run([*command, "script"], cwd=folder, capture_output=True, text=True)
    lines = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("RESULT")]
    if not lines:
        raise ImportError(done.stderr[-200:])
    return np.array([word for line in lines for word in line], dtype=float)


def gretl(frame, setup, command):
    """The time and the log-likelihood."""
    if not shutil.which("gretlcli"):
        raise ImportError("gretl")
    script = f"""open data.csv --quiet
    {setup}
    set stopwatch
    {command} --quiet
    printf "RESULT %g %.6f\\n", $stopwatch, $lnl
    """
    return _run(["gretlcli", "-b"], script, frame)


def r(frame, package, code):
    """Set RSCRIPT to a list of paths, like PATH, to try other installations of R."""
    script = f'suppressMessages(library({package})); d <- read.csv("data.csv")\n{code}\n'
    for program in filter(shutil.which, os.environ.get("RSCRIPT", "Rscript").split(os.pathsep)):
        try:
            return _run([program], script, frame)
        except ImportError:
            continue
    raise ImportError(package)
