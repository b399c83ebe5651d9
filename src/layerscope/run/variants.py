"""The runtimes that `run` can drive, and the runs that a set of options stands for."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from layerscope.errors import InputError
from layerscope.run.device.drivers import armnn, litert
from layerscope.run.model_file import ModelFile
from layerscope.text import counted

VARIANT_LIMIT = 256


class Driver(NamedTuple):
    title: str
    model_format: str
    backends: str  # a pattern for the backends that are meant for this runtime, in a sweep over several
    how_to_install: str
    clock_resolution_ns: int | None = 1000  # most measure a layer in whole microseconds


# The first driver for a format is its default.
DRIVERS = {
    "litert": Driver(
        "LiteRT",
        "tflite",
        "|".join(litert.KERNELS),
        f"Install it with pip install '{litert.REQUIREMENT}', or with the extra layerscope[litert]",
    ),
    "armnn": Driver(
        "Arm NN",
        "tflite",
        "|".join(armnn.BACKENDS) + "|.*Acc",
        "Put Arm NN's ExecuteNetwork on the PATH, or install PyArmNN (Debian: apt install python3-pyarmnn)",
        clock_resolution_ns=None,
    ),
    "onnxruntime": Driver(
        "ONNX Runtime",
        "onnx",
        "(?!builtin$|reference$|CpuRef$|.*Acc$).*",
        "Install it with pip install onnxruntime, or with the extra layerscope[onnxruntime]",
    ),
    "executorch": Driver("ExecuTorch", "pte", "", "Install it with pip install executorch==1.5.1"),
}


class Variant(NamedTuple):
    """One model on one runtime, with one choice of backend and of threads."""

    model: ModelFile
    runtime: str
    backend: str | None
    threads: int | None
    label: str = ""  # the name of its network

    def __str__(self) -> str:
        settings = [f"--{name} {value}" for name in ("backend", "threads") if (value := getattr(self, name))]
        text = f"{self.model.name} on {DRIVERS[self.runtime].title}"
        return f"{text} with {' '.join(settings)}" if settings else text


def variants_of(
    models: Sequence[ModelFile], runtimes: Sequence[str], backends: Sequence[str], threads: Sequence[int]
) -> list[Variant]:
    """Each model runs on those of the runtimes that read its format, and each backend goes to its runtime."""
    for name in runtimes:
        if name not in DRIVERS:
            raise InputError(f"there is no runtime named {name}. The runtimes are: {', '.join(DRIVERS)}")
    pairs = []
    for model in models:
        able = [name for name, driver in DRIVERS.items() if driver.model_format == model.format]
        chosen = [name for name in runtimes if name in able] if runtimes else able[:1]
        if not chosen:
            raise InputError(f"{model.name} does not run on {' or '.join(runtimes)}. Use {' or '.join(able)}")
        pairs += [(model, name) for name in chosen]
    used = {name for _, name in pairs}
    for name in runtimes:
        if name not in used:
            raise InputError(f"{name} runs only .{DRIVERS[name].model_format} models, and none was given")

    # A single runtime gets every backend, and refuses one that it lacks with the list of its own.
    backends_of: dict[str, list[str]] = {name: [] for name in used}
    for backend in backends:
        owners = [name for name in used if len(used) == 1 or _is_for(backend, name)]
        if not owners:
            raise InputError(f"none of these runtimes has a backend named {backend}")
        for name in owners:
            backends_of[name].append(backend)
    variants = [
        Variant(model, name, backend, count)
        for model, name in pairs
        for backend in backends_of[name] or (None,)
        for count in threads or (None,)
    ]
    if len(variants) > VARIANT_LIMIT:
        raise InputError(f"this sweep has {len(variants):,} runs, and the limit is {VARIANT_LIMIT}")
    return _with_labels(variants)


def _with_labels(variants: Sequence[Variant]) -> list[Variant]:
    """A label has the settings in which the runs differ. A single run is called by its model."""
    settings = [
        (each.model.name, each.runtime, each.backend, each.threads and counted(each.threads, "thread"))
        for each in variants
    ]
    differs = [len(set(values)) > 1 for values in zip(*settings, strict=True)]
    labelled = []
    for variant, own in zip(variants, settings, strict=True):
        words = [str(value) for value in compress(own, differs) if value]
        labelled.append(variant._replace(label=", ".join(words) or variant.model.name))
    return labelled


def _is_for(backend: str, runtime: str) -> bool:
    return bool(re.fullmatch(DRIVERS[runtime].backends, backend.partition("+")[0], re.IGNORECASE))
