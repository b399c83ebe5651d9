"""Counts how often a real Arm NN program survives being profiled. Run it as root:

python -m benchmarks.survival ad01_int8.tflite
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import LAYERSCOPE, PEERS
from layerscope.host.listener import listen
from layerscope.trace.load import load
from layerscope.wire.address import DEFAULT_SOCKET
from layerscope.wire.packets import Header, Packet

INFERENCES = 500
# Root without this capability may do as little to the scheduler as any user.
UNPRIVILEGED = ["prlimit", "--rtprio=0", "setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def record(program: list, capture: Path, before: list[str]) -> int:
    command = [*before, LAYERSCOPE, "record", "--no-report", "--force", "-o", capture, "--", *program]
    return subprocess.run(command, **QUIET).returncode


def plain_listener(program: list, capture: Path) -> int:
    with listen(DEFAULT_SOCKET) as listener, subprocess.Popen(program, **QUIET) as process:
        listener.settimeout(30)
        with listener.accept()[0] as connection:
            chunks = [connection.recv(4096)]
            connection.send(Packet(Header.CONNECTION_ACKNOWLEDGED).encode(), socket.MSG_NOSIGNAL)
            chunks += iter(lambda: connection.recv(1 << 18), b"")
    capture.write_bytes(b"".join(chunks))
    return process.returncode


COLLECTORS = {
    "root": lambda program, capture: record(program, capture, []),
    "unprivileged": lambda program, capture: record(program, capture, UNPRIVILEGED),
    "plain": plain_listener,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survival", description=__doc__)
    parser.add_argument("model", help="a .tflite file")
    parser.add_argument("--busy", type=int, default=2, help="busy loops beside it (default: 2)")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", choices=COLLECTORS, action="append")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.isolated:
        os.execvp("unshare", ["unshare", "-n", *sys.orig_argv, "--isolated"])
    program = [PEERS / "armnn-23.08", "--runs", str(INFERENCES), args.model]
    with ExitStack() as stack:
        capture = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run.pipe")
        for _ in range(args.busy):
            stack.callback(subprocess.Popen(["sh", "-c", "while :; do :; done"]).kill)
        for name in args.only or COLLECTORS:
            lived = whole = 0
            for _ in range(args.runs):
                if COLLECTORS[name](program, capture) == 0:
                    lived += 1
                    whole += load(capture).inferences["whole"].sum() == INFERENCES
            print(
                f"{name}: {lived} of {args.runs} lived, {whole} with {INFERENCES} whole inferences",
                flush=True,
            )


if __name__ == "__main__":
    main()
