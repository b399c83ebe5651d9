"""Turns the user's own inputs into files of raw values, which a driver reads without NumPy."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InputError
from layerscope.run.device.inputs import CODES
from layerscope.trace.source import PathLike

Values = NDArray[Any] | PathLike
# By the input's name, or in the order of the model's inputs. A name of "" is the next input in that order.
UserInputs = Mapping[str, Values] | Sequence[Values | tuple[str, Values]]
RawInput = tuple[str, str, Sequence[int], str]


def write_raw_inputs(inputs: UserInputs, folder: Path) -> list[RawInput]:
    """Returns the name, the data type, the shape and the file of each."""
    written: list[RawInput] = []
    for entry in _named(inputs):
        for name, array in _arrays(*entry):
            if array.dtype.name not in CODES:
                raise InputError(f"an input holds values of the type {array.dtype}, which no runtime takes")
            path = folder / f"input-{len(written)}"
            path.write_bytes(array.astype(array.dtype.newbyteorder("<")).tobytes())
            written.append((name, array.dtype.name, array.shape, str(path)))
    return written


def input_paths(inputs: UserInputs) -> list[PathLike]:
    return [values for _, values in _named(inputs) if isinstance(values, str | os.PathLike)]


def _named(inputs: UserInputs) -> list[tuple[str, Values]]:
    entries = inputs.items() if isinstance(inputs, Mapping) else inputs
    return [entry if isinstance(entry, tuple) else ("", entry) for entry in entries]


def _arrays(name: str, values: Values) -> Iterator[tuple[str, NDArray[Any]]]:
    if not isinstance(values, str | os.PathLike):
        yield name, np.asarray(values)
        return
    try:
        # Mapping checks the header against the file's size before any memory is taken.
        loaded = np.load(values, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            yield name, loaded
            return
        if not loaded.files:
            raise InputError(f"{values} holds no arrays")
        # NumPy calls the arrays that were saved without a name arr_0, arr_1 and so on.
        yield from ((name if re.fullmatch(r"arr_\d+", key) else key, array) for key, array in loaded.items())
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(
            f"{values} is not a whole .npy or .npz file of numbers. Make one with numpy.save"
        ) from None
