"""Chooses the shape and the values of each input of a model."""

from __future__ import annotations

import math
import random
import re
import struct
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from layerscope.run.device.task import RunError, Task
from layerscope.text import listed

# The `struct` code of each data type. A bfloat16 is the upper half of a float32.
CODES = {
    "float16": "e", "bfloat16": "H", "float32": "f", "float64": "d", "bool": "?",
    "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q",
}  # fmt: skip
BYTES_LIMIT = 1 << 31
_RANDOM_VALUES = 4093  # a prime, so that the rows of a tensor differ
_MUST_NOT_BE_ZERO = re.compile("mask|len", re.IGNORECASE)


class InputTensor(NamedTuple):
    """`open_axes` has the dimensions that can take another size, each with its name or an empty text."""

    name: str
    data_type: str
    shape: Sequence[int]
    open_axes: Mapping[int, str] = {}
    may_be_resized: bool = False  # the runtime does not say which are open, and judges a shape itself
    data: bytes = b""  # empty until `make_inputs` has chosen the values


def shape_text(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def make_inputs(specs: Sequence[InputTensor], task: Task) -> tuple[list[InputTensor], list[str]]:
    """Returns the tensors with their data, and a note for the user if a size had to be guessed."""
    names = [spec.name for spec in specs]
    dimensions = {name for spec in specs for name in spec.open_axes.values() if name} - set(names)
    sizes = {name: shape[0] for name, shape in task.shapes.items() if name in dimensions and len(shape) == 1}
    shapes = {name: shape for name, shape in task.shapes.items() if name not in sizes}
    for name in (*shapes, *(name for name, *_ in task.inputs if name)):
        if name not in names:
            raise RunError(_no_such_input(name, names, dimensions))

    files = {}
    unnamed = (name for name in names if name not in {each[0] for each in task.inputs})
    for name, data_type, shape, path in task.inputs:
        name = name or next(unnamed, "")
        if name not in names:
            raise RunError(f"there are more input files than inputs. The inputs are: {', '.join(names)}")
        if list(shapes.setdefault(name, shape)) != list(shape):
            raise RunError(f"the file for input {name} holds {shape_text(shape)}, which --shape contradicts")
        files[name] = data_type, path

    # A size that is given for one input holds for each dimension of the same name.
    for spec in specs:
        if spec.name in shapes:
            _check_shape(spec, shapes[spec.name])
            for axis, dimension in spec.open_axes.items():
                if dimension:
                    sizes.setdefault(dimension, shapes[spec.name][axis])

    tensors, guessed = [], []
    for spec in specs:
        default = [sizes.get(spec.open_axes.get(axis, ""), size) for axis, size in enumerate(spec.shape)]
        shape = list(shapes.get(spec.name, default))
        # The first dimension is the batch, for which 1 is the usual size.
        unset = [axis for axis, name in spec.open_axes.items() if axis and name not in sizes]
        if unset and spec.name not in shapes:
            guessed.append((spec.name, shape))
        data = _read(spec, *files[spec.name]) if spec.name in files else _made_up(spec, math.prod(shape))
        tensors.append(spec._replace(shape=shape, data=data))
    return tensors, [note_on_guessed_shapes(guessed)] if guessed else []


def note_on_guessed_shapes(shapes: Sequence[tuple[str, Sequence[int]]]) -> str:
    guessed = listed([f"{name}={shape_text(shape)}" for name, shape in shapes], 3)
    return f"The model leaves sizes open, so it ran with {guessed}. Set the real sizes with --shape."


def _no_such_input(name: str, names: Sequence[str], dimensions: set[str]) -> str:
    text = f"the model has no input named {name}. The inputs are: {', '.join(names)}"
    if dimensions:
        text += f". --shape also takes one number for each of: {', '.join(sorted(dimensions))}"
    return text


def _check_shape(spec: InputTensor, shape: Sequence[int]) -> None:
    if spec.may_be_resized:
        return
    fixed = [axis for axis in range(len(spec.shape)) if axis not in spec.open_axes]
    if len(shape) != len(spec.shape) or any(shape[axis] != spec.shape[axis] for axis in fixed):
        wanted = [size if axis in fixed else "?" for axis, size in enumerate(spec.shape)]
        raise RunError(f"input {spec.name} must have the shape {shape_text(wanted)}, not {shape_text(shape)}")


def _read(spec: InputTensor, data_type: str, path: str) -> bytes:
    if data_type != spec.data_type:
        raise RunError(f"input {spec.name} takes {spec.data_type}, but its file holds {data_type}")
    return Path(path).read_bytes()


def _made_up(spec: InputTensor, count: int) -> bytes:
    """Signals and images are random. Wide integers are indices or tokens, for which 0 is always valid."""
    if spec.data_type not in CODES:
        raise RunError(f"input {spec.name} has the type {spec.data_type}, for which layerscope has no values")
    code, generator = CODES[spec.data_type], random.Random(0)
    size = count * struct.calcsize(code)
    if size > BYTES_LIMIT:
        raise RunError(f"input {spec.name} would take {size:,} bytes, and the limit is {BYTES_LIMIT:,}")
    if spec.data_type == "bool" or (_MUST_NOT_BE_ZERO.search(spec.name) and code in "iqIQ"):
        block = struct.pack(code, 1)
    elif code in "iqIQ":
        block = struct.pack(code, 0)
    elif spec.data_type == "bfloat16":
        block = b"".join(struct.pack("<f", generator.random())[2:] for _ in range(_RANDOM_VALUES))
    elif code in "efd":
        block = b"".join(struct.pack(code, generator.random()) for _ in range(_RANDOM_VALUES))
    else:
        block = bytes(generator.getrandbits(8) for _ in range(_RANDOM_VALUES))
    return (block * (size // len(block) + 1))[:size]
