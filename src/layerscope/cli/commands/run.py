"""Run a model file, and show its latency and its slow layers.

It runs .tflite on LiteRT or Arm NN, .onnx on ONNX Runtime, and .pte on ExecuTorch.
Lists, or several models, make a sweep with one ranked table.

examples:
  layerscope run --example                         a small model that ships with layerscope
  layerscope run model.tflite
  layerscope run model.onnx --shape input_ids=1x128 -o run.pipe
  layerscope run model.tflite --runtime litert,armnn --threads 1,2,4
  layerscope run model.tflite --ssh pi@board
"""

import argparse
import os
from functools import partial

import layerscope
from layerscope.cli import gating, inputs, recording, reporting, running
from layerscope.cli.messages import say
from layerscope.errors import InputError
from layerscope.host.signals import check_system
from layerscope.reporters.report import show_report

EXAMPLE = os.path.join(layerscope.__path__[0], "data", "example.tflite")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a .tflite, .onnx or .pte file")
    add("--example", action="store_true", help="run a small image classifier that ships with layerscope")
    add("-o", "--output", metavar="FILE", help="also keep the run as a capture")
    inputs.add_force(parser)

    group = parser.add_argument_group("what runs (a list makes a sweep)")
    add = partial(group.add_argument, action="extend", default=[])
    add("--runtime", type=_names, metavar="NAMES", help="litert, armnn, onnxruntime or executorch")
    add(
        "--backend",
        type=_names,
        metavar="NAMES",
        help="such as builtin, CpuAcc or CUDA; GpuAcc+CpuAcc is one choice, with a fallback",
    )
    add("--threads", type=_counts, metavar="N", help="(default: the runtime's own choice)")

    group = parser.add_argument_group("the model's inputs")
    add = partial(group.add_argument, action="append", default=[])
    add(
        "--shape",
        type=inputs.input_shape,
        metavar="NAME=1x128",
        help="the shape of an input, or the size of a named dimension",
    )
    add("--input", type=_input, metavar="[NAME=]FILE.npy", help="an input's values (default: made-up ones)")

    add = parser.add_argument_group("how long (default: until the median is steady)").add_argument
    add("--runs", type=inputs.count, metavar="N", help="profile N inferences, warm-up included")
    add = partial(add, type=recording.seconds, metavar="TIME")
    add("--duration", help="time for this long, then profile for as long")
    add("--timeout", help="stop a runtime that takes longer for one step (default: 2min)")
    running.add_device_arguments(parser)
    reporting.add_arguments(parser)
    gating.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    models = [*args.models, EXAMPLE] if args.example else args.models
    if not models:
        raise InputError("name a model, as in: layerscope run model.tflite. Or try: layerscope run --example")
    options = reporting.report_options(args)
    check_system()
    from layerscope.run.device.task import DEFAULT_TIMEOUT
    from layerscope.run.runner import run_model
    from layerscope.trace.model import ProblemKind

    with running.progress_bar() as progress:
        trace = run_model(
            *models,
            runtime=args.runtime,
            backend=args.backend,
            threads=args.threads,
            runs=args.runs,
            duration=args.duration,
            shapes=dict(args.shape),
            inputs=args.input,
            ssh=recording.remote_from(args),
            python=args.python,
            timeout=DEFAULT_TIMEOUT if args.timeout is None else args.timeout,
            output=args.output,
            force=args.force,
            progress=progress,
        )
    decision = show_report(trace, options)
    failures = [problem for problem in trace.problems if problem.kind == ProblemKind.NOT_RUN]
    for failure in failures:
        say(failure.message)
    return 2 if failures else gating.exit_status(decision)


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty entry")
    return names


def _counts(text: str) -> list[int]:
    return [inputs.count(each) for each in _names(text)]


def _input(text: str) -> tuple[str, str]:
    name, separator, path = text.partition("=")
    return (name, path) if separator and not os.path.exists(text) else ("", text)
