"""Measures the arithmetic rate and the memory bandwidth that a device reaches."""

import gzip
import pkgutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from layerscope.analysis.limits import (
    BUSY,
    FLOAT32,
    INT8,
    MEMORY,
    DeviceLimits,
    Rate,
    store_limits,
    stored_limits,
)
from layerscope.analysis.system import DISTURBED_SHARE
from layerscope.errors import InputError
from layerscope.host.remote import Remote
from layerscope.run.board_link import open_device
from layerscope.run.device.task import MissingRuntimeError, PassOutcome, PassResult, RunError, Task
from layerscope.run.system_state import share_lost_to_others
from layerscope.text import byte_size, counted

# The matrices of every arithmetic kernel are ROWS x DEPTH and DEPTH x COLUMNS.
ROWS, DEPTH, COLUMNS = 512, 1024, 512
_SECONDS_FOR_A_KERNEL = 0.1
_WHAT_TO_INSTALL = "Install ai-edge-litert or onnxruntime there, or name a Python that has one with --python."


class LimitKernel(NamedTuple):
    kind: str
    title: str  # the library's version follows it
    task: Task  # its model is one of the package's own files


KERNELS = (
    LimitKernel(MEMORY, "memchr of", Task("memory", backend="read")),
    LimitKernel(MEMORY, "memmove of", Task("memory", backend="copy")),
    LimitKernel(FLOAT32, "XNNPACK in LiteRT", Task("litert", "dense-float32.tflite")),
    LimitKernel(INT8, "XNNPACK in LiteRT", Task("litert", "dense-int8.tflite")),
    LimitKernel(FLOAT32, "MatMul in ONNX Runtime", Task("onnxruntime", "dense-float32.onnx")),
    LimitKernel(INT8, "MatMulInteger in ONNX Runtime", Task("onnxruntime", "dense-int8.onnx")),
    LimitKernel(FLOAT32, "matmul in NumPy", Task("blas", shapes={"a": (ROWS, DEPTH), "b": (DEPTH, COLUMNS)})),
)


def calibrate(
    *,
    ssh: str | Remote | None = None,
    python: str | None = None,
    progress: Callable[[str, float], object] = lambda what, done: None,
    notify: Callable[[str], object] = lambda message: None,
) -> DeviceLimits:
    """Times each kernel that the device has, on one thread and on all. The fastest of a kind is its limit.

    `notify` gets a message for a failed or missing kernel, and for a busy machine. Nothing is stored.
    """
    best: dict[tuple[str, int], Rate] = {}
    missing: set[str] = set()
    passes: list[PassResult] = []
    with open_device(ssh, python) as device, tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
        # The memory's driver needs no library, and tells how many CPUs a program may use.
        facts = device.run(Task("memory", backend="read", runs=1), lambda done: None).outcome
        for number, kernel in enumerate(KERNELS):
            progress(f"Measuring {kernel.kind}", number / len(KERNELS))
            task = kernel.task._replace(seconds=_SECONDS_FOR_A_KERNEL)
            if task.driver in missing:
                continue
            try:
                if task.model:
                    task = task._replace(model=device.add_file(_unpacked(task.model, folder), task.model))
                for threads in sorted({1, facts.threads or 1}):
                    passes.append(device.run(task._replace(threads=threads), lambda done: None))
                    rate = _rate(kernel, threads, passes[-1].outcome)
                    known = best.get((kernel.kind, threads), rate)
                    best[kernel.kind, threads] = max(known, rate, key=lambda each: each.per_second)
            except MissingRuntimeError as error:
                missing.add(task.driver)
                if str(error):
                    notify(str(error))
            except RunError as error:
                notify(f"A kernel for {kernel.kind} was left out ({task.driver}): {error}")
    rates = [best[key] for key in sorted(best)]
    if (share := share_lost_to_others(passes)) >= DISTURBED_SHARE:
        notify(f"Other programs had the CPUs for {share:.0%} of the time, so these limits may be too low.")
        rates = [rate._replace(method=f"{rate.method}, {BUSY}") for rate in rates]
    if absent := sorted({FLOAT32, INT8} - {rate.kind for rate in rates}):
        notify(f"The device has no kernel for {' or '.join(absent)}. {_WHAT_TO_INSTALL}")
    return DeviceLimits(facts.machine, tuple(rates), facts.cache_bytes)


def update_stored_limits(limits: DeviceLimits) -> list[str]:
    """Stores the limits for their machine, and returns what to tell the user.

    A busy moment or a Python without kernels must not spoil what was measured before.
    """
    try:
        earlier = stored_limits(limits.machine)
    except InputError:  # calibrating again is the cure for a damaged file
        earlier = None
    kept = earlier.rates_to_keep(limits) if earlier else []
    rates = {(rate.kind, rate.threads): rate for rate in (*limits.rates, *kept)}
    path = store_limits(limits._replace(rates=tuple(sorted(rates.values()))))
    stored = f"Reports on this machine's runs now use the limits in {path}"
    if not kept:
        return [stored]
    names = ", ".join(f"{rate.kind} on {counted(rate.threads, 'thread')}" for rate in kept)
    return [f"The earlier limits stay where the new ones are missing or may be too low: {names}.", stored]


def _unpacked(model: str, folder: str) -> str:
    path = Path(folder, model)
    path.write_bytes(gzip.decompress(pkgutil.get_data("layerscope", f"data/{model}.gz") or b""))
    return str(path)


def _rate(kernel: LimitKernel, threads: int, outcome: PassOutcome) -> Rate:
    if kernel.kind == MEMORY:
        work = outcome.bytes_moved
        job = f"{byte_size(work)} {'read' if kernel.task.backend == 'read' else 'read and written'}"
    else:
        work, job = ROWS * DEPTH * COLUMNS, f"{ROWS}x{DEPTH} by {DEPTH}x{COLUMNS}"
    method = f"{kernel.title} {outcome.version}, {job}, best of {len(outcome.durations_ns):,}"
    return Rate(kernel.kind, threads, work * 1e9 / min(outcome.durations_ns), method)
