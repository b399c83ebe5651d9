"""What a folder under readers/ declares about its runtime: formats, backends and advice."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from importlib import import_module
from typing import Any, NamedTuple

from layerscope.trace.model import Trace
from layerscope.trace.model_facts import ModelFit
from layerscope.trace.source import Data, OpenFile


class BackendKind(StrEnum):
    UNKNOWN = auto()
    REFERENCE = auto()
    CPU = auto()
    ACCELERATOR = auto()

    @property
    def rank(self) -> int | None:
        """A layer has fallen back if it moved to a lower rank. An unknown backend has no rank."""
        return None if self is BackendKind.UNKNOWN else list(BackendKind).index(self)


class Backend(NamedTuple):
    kind: BackendKind = BackendKind.UNKNOWN
    queues: bool = False  # it hands the work to a device, and returns before the work is done
    is_last_resort: bool = False  # the runtime puts here what the chosen backends refuse
    short_name: str | None = None  # for narrow tables


class NameParts(NamedTuple):
    """What a runtime's name for a layer tells about it."""

    base: str  # the name before the runtime or an optimiser changed it
    fused: tuple[str, ...] = ()  # the names of other layers whose work it now does
    is_placeholder: bool = False  # the runtime gives this name to any layer that has none
    # The operator and its place in the model, if the name is made of those. Editing the model changes it.
    numbered: tuple[str, str] | None = None


class Topic(StrEnum):
    """The situations in which a finding asks the runtime what to try."""

    ALL_ON_REFERENCE = auto()
    FALLBACK_WITH_REASON = auto()
    FALLBACK_WITHOUT_REASON = auto()
    COPIES = auto()
    INPUT_OUTPUT = auto()
    DEVICE_NOT_TIMED = auto()
    DEVICE_WAIT = auto()
    SLOW_LOAD = auto()


# Advice that depends on the case gets the trace and the network's row, and may return "" for none.
Advice = str | Callable[[Trace, int], str]


def imported_on_call(module: str, function: str) -> Callable[..., Any]:
    """Stands for a function of a module under readers/, so that only the inputs that need it wait for it."""
    return lambda *args: getattr(import_module(f"layerscope.trace.readers.{module}"), function)(*args)


class Reader(NamedTuple):
    """One file format. `recognises` must be cheap, and `read` imports the code that it needs."""

    format: str
    title: str  # as in "this file is not ...", or "" for a file that only layerscope writes
    recognises: Callable[[Data], bool | re.Match[bytes] | None]
    read: Callable[[OpenFile], Trace]


@dataclass(frozen=True)
class Runtime:
    name: str
    readers: Sequence[Reader] = ()
    # The most bytes of the program's memory that its profiler holds after so many executions of layers.
    profiler_memory: Callable[[int], int] = lambda spans: 0
    backends: Mapping[str, Backend] = field(default_factory=dict)
    advice: Mapping[Topic, Advice] = field(default_factory=dict)
    # The ending of many layer names that tells nothing about the layer.
    name_suffix: str = ""
    # If the gap between two layers is the profiler's work: all that it adds to a layer, in such gaps.
    profiler_cost_per_gap: float = 0
    parse_name: Callable[[str], NameParts | None] = lambda name: None
    # By model format: gets a run, one of its networks and a model. It may raise ModelMismatchError.
    model_joins: Mapping[str, Callable[[Trace, int, Trace], ModelFit]] = field(default_factory=dict)
    # Gets the start of a file that no reader knows, and says what it is and what to save instead.
    explain_unreadable: Callable[[bytes], str | None] = lambda start: None

    def advise(self, topic: Topic, trace: Trace, network: int) -> str:
        """Returns full sentences, or "" if this runtime has no advice that is known to work."""
        advice = self.advice.get(topic, "")
        return advice if isinstance(advice, str) else advice(trace, network)
