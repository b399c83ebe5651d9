"""Counts how often programs that Arm NN tends to abort are recorded whole. Run it as root:

python -m benchmarks.survival --model ad01_int8.tflite
"""

import argparse
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import LAYERSCOPE, PEERS
from layerscope.trace.load import load

# Root without this capability may do as little to the scheduler as any user.
UNPRIVILEGED = ["prlimit", "--rtprio=0", "setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"]
BUSY_LOOP = ["timeout", "900", "sh", "-c", "while :; do :; done"]
# Each with its number of inferences.
PROGRAMS = {
    "live-23.08 --width 64 --runs 2000": 2000,
    "live-23.08 --loads 50 --runs 2": 100,
    "live-23.08 --async --runs 200": 200,
}


def is_recorded_whole(program: list, inferences: int, capture: Path, preload: bool) -> bool:
    record = [LAYERSCOPE, "record", "--no-report", "--force", "-o", capture]
    rest = ["--", *program, "--off"] if preload else ["--no-preload", "--", *program]
    done = subprocess.run(["unshare", "-n", *UNPRIVILEGED, *record, *rest], capture_output=True)
    return done.returncode == 0 and load(capture).inferences["whole"].sum() == inferences


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survival", description=__doc__)
    parser.add_argument("--model", help="a .tflite file, to run 500 inferences of as well")
    parser.add_argument("--busy", type=int, default=2, help="busy loops beside the programs (default: 2)")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--no-preload", action="store_true", help="measure the fallback")
    args = parser.parse_args()
    programs = [(line.split(), count) for line, count in PROGRAMS.items()]
    if args.model:
        programs.append((["armnn-23.08", "--runs", "500", args.model], 500))
    with ExitStack() as stack:
        capture = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run.pipe")
        for _ in range(args.busy):
            stack.callback(subprocess.Popen(BUSY_LOOP).terminate)
        for (name, *options), count in programs:
            program = [PEERS / name, *options]
            whole = sum(
                is_recorded_whole(program, count, capture, not args.no_preload) for _ in range(args.runs)
            )
            print(f"{name} {' '.join(options)}: {whole} of {args.runs} with all inferences whole", flush=True)


if __name__ == "__main__":
    main()
