"""A model that is about to run: its format, its operators, and the files that it needs."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from layerscope.errors import InputError
from layerscope.trace.flatbuffer import root_table
from layerscope.trace.folders import MODEL_FORMATS
from layerscope.trace.load import read, recognise
from layerscope.trace.model import Trace
from layerscope.trace.source import PathLike, ReadOptions, open_file, source_name

# In an ONNX model, the entry that names a file of weights: the key, and then the length of the name.
_EXTERNAL_DATA = re.compile(rb"\n\x08location\x12([\x01-\x7f])")


class ModelFile(NamedTuple):
    """`operators` is None if our reader refused the file. Its runtime may still run it."""

    path: str
    name: str
    format: str
    operators: Trace | None
    why_unreadable: str = ""

    def leaves_sizes_open(self) -> bool:
        """Whether a .tflite model has an open size other than the batch. LiteRT itself does not tell."""
        if self.format != "tflite" or self.operators is None:
            return False
        # The slots are the subgraphs, their tensors and inputs, and a tensor's shape signature.
        with root_table(open_file(self.path)) as model:
            main = next(iter(model.tables(2)))
            inputs = set(main.integers(1))
            return any(-1 in each.integers(7)[1:] for row, each in enumerate(main.tables(0)) if row in inputs)

    def external_files(self) -> list[str]:
        """Returns the files of weights that lie beside the model, by their paths from its folder."""
        if self.format != "onnx":
            return []
        data = open_file(self.path).data
        entries = _EXTERNAL_DATA.finditer(data)
        names = {os.fsdecode(data[entry.end() : entry.end() + entry[1][0]]) for entry in entries}
        # A model must not make us send files from elsewhere on this machine.
        inside = [name for name in names if not os.path.isabs(name) and ".." not in PurePosixPath(name).parts]
        return sorted(name for name in inside if os.path.isfile(Path(self.path).parent / name))


def open_models(paths: Sequence[PathLike]) -> list[ModelFile]:
    """A model is called by its file's name, or by its path if another model has that name too."""
    uses = Counter(os.path.basename(path) for path in {os.fspath(path) for path in paths})
    names = [os.path.basename(path) if uses[os.path.basename(path)] == 1 else path for path in paths]
    return [_open_model(os.fspath(path), source_name(name)) for path, name in zip(paths, names, strict=True)]


def _open_model(path: str, name: str) -> ModelFile:
    if not os.path.isfile(path):
        cause = "a model must be a regular file" if os.path.exists(path) else "No such file or directory"
        raise InputError(f"{source_name(path)}: {cause}")
    # The profile has the true shapes of an ONNX model.
    file = open_file(path, ReadOptions(infer_shapes=False))
    reader = recognise(file)
    if reader and reader.format not in MODEL_FORMATS:
        raise InputError(f"{file.name} is a profile, not a model. Read it with layerscope report")
    if not reader:
        raise InputError(f"{file.name} is not a .tflite, .onnx or .pte model")
    if len(file.data) != os.path.getsize(path):
        raise InputError(f"{file.name} is compressed, which its runtime cannot read. Unpack it first")
    try:
        operators = read(file)
    except InputError as error:
        return ModelFile(path, name, reader.format, None, str(error))
    return ModelFile(path, name, reader.format, operators)
