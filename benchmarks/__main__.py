"""Time glmlinks beside the peers that are installed: python -m benchmarks [part] [pattern]."""

import argparse
import platform
import warnings

from benchmarks import features, targets
from glmlinks.numerics.parallel import thread_count

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "part", nargs="?", choices=["all", "targets", "features", "shapes"], default="all"
)
parser.add_argument("pattern", nargs="?", default="", help="run only the rows whose names match")
parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
parser.add_argument("--external", help="a folder with union.csv and german_health.csv")
arguments = parser.parse_args()

warnings.simplefilter("ignore")  # the peers warn freely
print(f"{platform.platform()}, Python {platform.python_version()}, {thread_count()} threads\n")
if arguments.part in ("all", "targets"):
    targets.main(arguments.pattern)
if arguments.part in ("all", "features"):
    features.every_feature(arguments.pattern, arguments.rows)
if arguments.part in ("all", "shapes"):
    features.awkward_shapes(arguments.pattern, arguments.external)
