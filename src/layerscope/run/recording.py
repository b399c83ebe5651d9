"""What `record` does around a `Collector`: it profiles Python programs too, and completes the captures."""

import os
import zlib
from collections.abc import Iterator
from typing import Any

from layerscope.errors import InputError, LayerscopeError
from layerscope.host.captures import Capture
from layerscope.host.collector import Collector
from layerscope.host.outcome import Recording
from layerscope.host.plan import Plan
from layerscope.run.python_archive import with_python_archive
from layerscope.wire.sent_profiles import has_profiles


def make_collector(output: str | os.PathLike[str] | None, plan: Plan, **options: Any) -> Collector:
    """Returns a collector that is not started yet. `options` go to `Collector`."""
    if str(output) == "-":
        raise InputError("-o needs a file: standard output is for the command and the report")
    plan = plan._replace(find_models=output is not None)
    if plan.command and plan.preload:
        plan = with_python_archive(plan)
    return Collector(output, plan, **options)


def complete_captures(recording: Recording, overwrite: bool = False) -> list[str]:
    """Adds ONNX Runtime's layers, and keeps the model. Returns all that the user should be told."""
    for capture in recording.captures:
        _add_sent_layers(capture)
    return [*recording.messages(), *_keep_models(recording, overwrite)]


def _add_sent_layers(capture: Capture) -> None:
    if capture.is_arm_nn or capture.error or not (capture.path and capture.is_readable):
        return
    if has_profiles(capture.path):
        from layerscope.run.sent_profiles import convert_sent_profiles

        try:
            convert_sent_profiles(capture.path)
            capture.size = capture.path.stat().st_size
            if capture.system_file:
                capture.system_file.check_again()
        except (LayerscopeError, OSError, ValueError, zlib.error) as error:
            capture.error = f"the layers of ONNX Runtime could not be added to {capture.path}: {error}"


def _keep_models(recording: Recording, overwrite: bool) -> Iterator[str]:
    if recording.models:
        from layerscope.trace.keep_model import keep_model, read_models

        models = read_models(recording.models)
        paths = [str(capture.path) for capture in recording.captures if models and capture.is_readable]
        yield from filter(None, (keep_model(path, models, overwrite) for path in paths))
