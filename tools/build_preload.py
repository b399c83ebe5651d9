"""Builds the preloaded library for each architecture. With --check, compares with the committed builds.

uv run --isolated --only-group preload python tools/build_preload.py
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "src/layerscope/host/preload"
TARGETS = {
    "x86_64": ["-target", "x86_64-linux-none"],
    "aarch64": ["-target", "aarch64-linux-none"],
    "armv7": ["-target", "arm-linux-eabihf", "-mcpu=generic+v7a+vfp3d16-neon-d32+read_tp_tpidruro"],
}
FLAGS = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-nostdlib", "-s", "-fvisibility=hidden"]
# Arm NN's exceptions must pass through our functions.
FLAGS += ["-funwind-tables", "-fno-stack-protector"]


def build(architecture: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, f"{architecture}.so")
        compiler = [sys.executable, "-m", "ziglang", "cc", *TARGETS[architecture], *FLAGS]
        subprocess.run([*compiler, "preload.c", "-o", output], cwd=FOLDER, check=True)
        return output.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a build differs")
    args = parser.parse_args()
    for architecture in TARGETS:
        committed, built = FOLDER / f"{architecture}.so", build(architecture)
        if not args.check:
            committed.write_bytes(built)
        elif committed.read_bytes() != built:
            sys.exit(f"{committed} is not what preload.c builds. Run tools/build_preload.py")


if __name__ == "__main__":
    main()
