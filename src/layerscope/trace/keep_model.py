"""Keeps the facts of a recorded program's model beside its capture, for later reports."""

import os
from collections.abc import Iterable
from contextlib import suppress

from layerscope.errors import InputError
from layerscope.side_files import MODEL_SUFFIX, create_side_file
from layerscope.trace.load import read, runtime_of
from layerscope.trace.model import Trace
from layerscope.trace.model_files import fit_model, is_model
from layerscope.trace.readers.models.kept import encode_kept
from layerscope.trace.source import ReadOptions, open_bytes, open_file


def read_models(files: Iterable[tuple[str, bytes | None]]) -> list[Trace]:
    """Takes paths, each with its content if it is on another machine. What is not a model is left out."""
    models, options = [], ReadOptions(infer_shapes=False)
    for path, content in files:
        with suppress(InputError):
            file = open_file(path, options) if content is None else open_bytes(content, path, options)
            models.append(read(file))
    return [model for model in models if is_model(model)]


def keep_model(capture: str, models: list[Trace], overwrite: bool) -> str | None:
    """Keeps the one model that fits, if there is exactly one. Returns a sentence for the user."""
    try:
        run = read(open_file(capture))
    except InputError:
        return None
    fitting = [model for model in models if fit_model(run, model, runtime_of)[0]]
    names = " and ".join(os.path.basename(model.metadata.source) for model in fitting)
    if len(fitting) > 1:
        return (
            f"{names} each fit {capture}. To see sizes, name the right ones after it in `layerscope report`"
        )
    if not fitting:
        return None
    try:
        with create_side_file(capture, MODEL_SUFFIX, overwrite) as file:
            file.write(encode_kept(fitting[0], run))
    except OSError as error:
        return f"cannot keep the facts of {names} beside {capture}: {error.strerror}"
    return f"kept the facts of {names} in {file.name}"
