"""Runs the benchmark suites, and exits with 1 if a target is missed."""

import argparse
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import suites

names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(names)} (default: all)")
parser.add_argument("--quick", action="store_true", help="leave out the largest inputs")
parser.add_argument("--scratch", type=Path, default=Path(tempfile.gettempdir()) / "layerscope-benchmarks")
args = parser.parse_args()
if unknown := set(args.suites) - set(names):
    parser.error(f"no such suite: {', '.join(unknown)}")
args.scratch.mkdir(parents=True, exist_ok=True)

missed = 0
print(f"{'measure':<64} {'ours':>9} {'peer':>9} unit    ratio target")
for name in args.suites or names:
    for result in import_module(f"{suites.__name__}.{name}").run(args.scratch, args.quick):
        print(result, flush=True)
        missed += not result.met
raise SystemExit(missed > 0)
