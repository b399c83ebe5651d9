"""Runs one fuzzer under atheris, or repeats an input that it found.

examples:
  python -m tools.fuzz timeline --seconds 600
  python -m tools.fuzz timeline --repeat .fuzz_cache/timeline/crash-0123
"""

import argparse
import os
import random
import sys
from pathlib import Path

NAMES = ("packets", "directories", "timeline", "kernels", "live", "event-log", "commands")
NAMES += ("models", "etdump", "benchmark-model", "torch-profiler", "litert-events", "stored-run")
SECONDS_PER_INPUT, MEGABYTES = 120, 2048


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--seconds", type=int, default=1200)
    parser.add_argument("--inputs", type=int, default=1_000_000, help="stop after so many inputs")
    parser.add_argument(
        "--output", type=Path, default=Path(".fuzz_cache"), help="for the corpus and findings"
    )
    parser.add_argument("--repeat", type=Path, metavar="FILE")
    args = parser.parse_args()
    folder = args.output / args.name
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    # The inputs are tiny, so more threads would only wait for each other.
    os.environ["POLARS_MAX_THREADS"] = "1"
    if args.repeat:
        from tools.fuzz.targets import TARGETS

        return TARGETS[args.name].run(args.repeat.read_bytes())

    import atheris

    with atheris.instrument_imports(include=["layerscope"], exclude=_with_kernels(args.name)):
        from tools.fuzz.seeded import inputs
        from tools.fuzz.targets import TARGETS

    target, corpus = TARGETS[args.name], folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = [*target.seeds(), *inputs(target, 100, random.random())]
    for index, data in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(data)
    for data in target.seeds():  # compiling is no hang
        target.run(data)
    flags = {
        "max_total_time": args.seconds,
        "runs": args.inputs,
        "timeout": SECONDS_PER_INPUT,
        "rss_limit_mb": MEGABYTES,
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    atheris.Setup([sys.argv[0], str(corpus), *(f"-{k}={v}" for k, v in flags.items())], target.run)
    return atheris.Fuzz()


def _with_kernels(name):
    """Numba cannot compile bytecode that atheris has instrumented."""
    source = Path(__file__).parents[2] / "src"
    paths = (path for path in source.rglob("*.py") if "layerscope.trace.jit " in path.read_text())
    modules = [".".join(path.relative_to(source).with_suffix("").parts) for path in paths]
    return [*modules, "layerscope.trace.unaligned", "layerscope.trace.jit_numba"] if name == "kernels" else []


main()
