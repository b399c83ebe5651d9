"""Gathers the layers of each document's network, and their times, into flat columns."""

from dataclasses import dataclass, field
from math import nan

from layerscope.trace.eventlog.details import parse_guid
from layerscope.trace.eventlog.events import Event, UnreadableError, Values, read_event
from layerscope.trace.eventlog.keys import Node
from layerscope.trace.eventlog.lines import UNFINISHED
from layerscope.trace.eventlog.workloads import GPU_BACKENDS, describe
from layerscope.trace.model import Role
from layerscope.trace.operators import role_of

_NOT_WORKLOADS = ("Working Memory Allocation", "PrepareInputs", "PrepareOutputs")
_SYNCHRONISE = "Synchronize buffers"


@dataclass
class Workloads:
    """One entry for each layer in most lists. `wall`, `start` and `kernel_times` have a row of inferences."""

    inferences: int
    name: list[str] = field(default_factory=list)
    operator: list[str | None] = field(default_factory=list)
    backend: list[str | None] = field(default_factory=list)
    role: list[str] = field(default_factory=list)
    guid: list[int | None] = field(default_factory=list)
    parent: dict[int, int] = field(default_factory=dict)
    wall: Values = field(default_factory=list)
    start: Values = field(default_factory=list)
    kernel_layer: list[int] = field(default_factory=list)
    kernel_name: list[str] = field(default_factory=list)
    kernel_times: Values = field(default_factory=list)

    def add(
        self, name: str, operator: str | None, backend: str | None, guid: int | None, event: Event
    ) -> None:
        if len(event.wall) > self.inferences:
            raise UnreadableError(
                f"has {len(event.wall)} times for {name!r}, but {self.inferences} inferences"
            )
        for kernel, times in event.kernels:
            self.kernel_layer.append(len(self.name))
            self.kernel_name.append(kernel)
            self.kernel_times += self._row(times)
        self.name.append(name)
        self.operator.append(operator)
        self.backend.append(backend)
        self.role.append(role_of(operator))
        self.guid.append(guid)
        self.wall += self._row(event.wall)
        self.start += self._row(event.start)

    def _row(self, values: Values) -> Values:
        missing = self.inferences - len(values)
        return values[: self.inferences] + [nan] * missing if missing else values


def read_workloads(inference: Event) -> Workloads:
    found = Workloads(len(inference.wall))
    nodes = [node for label, node in inference.children if label in ("Execute", "layer_measurements")]
    copies = {}
    for label, node in read_event(nodes[0]).children if nodes else inference.children:
        if label in _NOT_WORKLOADS or UNFINISHED in node:
            continue
        event = read_event(node)
        name, operator, backend = describe(label)
        if operator in ("MemCopy", "MemSync"):
            copies[len(found.name)] = event
        found.add(name, operator, backend, parse_guid(node["GUID"]) if "GUID" in node else None, event)
    _mark_inputs_and_outputs(found, copies, complete=not nodes or _reaches_the_end(nodes[0], found))
    if any(backend in found.backend for backend in GPU_BACKENDS):
        _add_waits(found, copies)
    return found


def _reaches_the_end(execute: Node, found: Workloads) -> bool:
    """Tells whether a document that is cut short still has its last workload."""
    if UNFINISHED not in execute:
        return True
    total = read_event(execute).wall[:1]
    try:
        return bool(sum(found.wall[:: found.inferences]) >= 0.99 * total[0])
    except (IndexError, TypeError):
        return False


def _mark_inputs_and_outputs(found: Workloads, copies: dict[int, Event], complete: bool) -> None:
    """Arm NN runs a copy for each input, then the network, then a copy or a sync for each output."""
    count = len(found.name)
    first = next((layer for layer in range(count) if layer not in copies), min(1, count))
    last = next((layer for layer in reversed(range(count)) if layer not in copies), 0) if complete else count
    for layer in copies:
        if found.operator[layer] == "MemSync" or layer > last:
            found.role[layer], found.operator[layer] = Role.OUTPUT, "Output" if layer > last else "MemSync"
        elif layer < first:
            found.role[layer], found.operator[layer] = Role.INPUT, "Input"


def _add_waits(found: Workloads, copies: dict[int, Event]) -> None:
    """Mapping a GPU's buffer waits for all the kernels before it."""
    for layer, event in copies.items():
        if found.name[layer].startswith("SyncMemGeneric"):
            found.role[layer], found.operator[layer] = Role.WAIT, "Wait"
        for label, node in event.children:
            if label == _SYNCHRONISE:
                found.parent[len(found.name)] = layer
                found.add(label, "Wait", None, None, read_event(node))
                found.role[-1] = Role.WAIT
