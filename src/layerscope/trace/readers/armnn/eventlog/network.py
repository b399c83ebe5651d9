"""The layers of a document's network: its workloads, and the part that each plays."""

from dataclasses import dataclass, field

from layerscope.trace.model import Role
from layerscope.trace.operators import role_of
from layerscope.trace.readers.armnn.eventlog.details import parse_guid
from layerscope.trace.readers.armnn.eventlog.events import TimedEvent, UnreadableError, nanoseconds
from layerscope.trace.readers.armnn.eventlog.gaps import repair_gaps
from layerscope.trace.readers.armnn.eventlog.keys import UNFINISHED
from layerscope.trace.readers.armnn.eventlog.workloads import describe
from layerscope.trace.readers.armnn.runtime import GPU_BACKENDS

_GRAPH_LABELS = ("Execute", "layer_measurements")
_NOT_WORKLOADS = ("Working Memory Allocation", "PrepareInputs", "PrepareOutputs")
_SYNCHRONISE = "Synchronize buffers"


@dataclass
class Workloads:
    """A network's layers in columns. `events` holds each layer's times."""

    name: list[str]
    operator: list[str | None]
    backend: list[str | None]
    role: list[str]
    workload_guid: list[int | None]
    events: list[TimedEvent]
    gap_number: int  # the running number of the first event that has lost lines, or 0
    parent: dict[int, int] = field(default_factory=dict)

    @property
    def uses_gpu(self) -> bool:
        return any(backend in self.backend for backend in GPU_BACKENDS)


def read_workloads(inference: TimedEvent, has_gaps: bool) -> Workloads:
    """`has_gaps` says that the document is known to lack some lines."""
    execute = next((child for child in inference.children if child.label in _GRAPH_LABELS), inference)
    if execute.start and not inference.start and not _durations_agree(inference, execute):
        raise UnreadableError("has lost some lines of the times of its inferences")
    count = len(inference.wall)
    is_cut_short = UNFINISHED in execute.node
    events = [each for each in execute.children if not is_cut_short or UNFINISHED not in each.node]
    gap_number = repair_gaps(events, execute.number + 1, count)
    if has_gaps or gap_number:
        # If lines were lost from among a layer's times, the rest cannot be matched with inferences.
        events = [event for event in events if len(event.wall) == count]
    events = [event for event in events if event.label not in _NOT_WORKLOADS]
    if not events:
        raise UnreadableError("has no layers with a time for each inference")
    described = [describe(event.label) for event in events]
    operators = [operator for _, operator, _ in described]
    roles = {operator: role_of(operator).value for operator in set(operators)}
    found = Workloads(
        name=[name for name, _, _ in described],
        operator=operators,
        backend=[backend for _, _, backend in described],
        role=[roles[operator] for operator in operators],
        workload_guid=[parse_guid(event.node["GUID"]) if "GUID" in event.node else None for event in events],
        events=events,
        gap_number=gap_number,
    )
    copies = [layer for layer, operator in enumerate(operators) if operator in ("MemCopy", "MemSync")]
    cut = is_cut_short and not _has_last_workload(events, execute)
    _mark_inputs_and_outputs(found, set(copies), cut)
    if found.uses_gpu:
        _add_waits(found, copies)
    return found


def _durations_agree(inference: TimedEvent, execute: TimedEvent) -> bool:
    """If the lines of the starts were lost, times of day may have taken the place of some durations."""
    if len(inference.wall) != len(execute.wall):
        return False
    return bool((nanoseconds(inference.wall) < 2 * nanoseconds(execute.wall) + 1e9).all())


def _has_last_workload(workloads: list[TimedEvent], execute: TimedEvent) -> bool:
    """Tells whether a document that is cut short still has its last workload."""
    last = workloads[-1]
    times = nanoseconds(last.start[:1], last.wall[:1], execute.start[:1], execute.wall[:1])
    return len(times) == 4 and bool(times[0] + times[1] >= times[2] + 0.99 * times[3])


def _mark_inputs_and_outputs(found: Workloads, copies: set[int], cut: bool) -> None:
    """Arm NN runs a copy for each input, then the network, then a copy or a sync for each output."""
    layers = range(len(found.name))
    first = next((layer for layer in layers if layer not in copies), 1)
    last = len(layers) if cut else next((layer for layer in reversed(layers) if layer not in copies), 0)
    for layer in copies:
        if layer > last or found.operator[layer] == "MemSync":
            found.role[layer], found.operator[layer] = Role.OUTPUT, "Output"
        elif layer < first:
            found.role[layer], found.operator[layer] = Role.INPUT, "Input"


def _add_waits(found: Workloads, copies: list[int]) -> None:
    """Mapping a GPU's buffer waits for all the kernels before it."""
    for layer in copies:
        if found.name[layer].startswith("SyncMemGeneric"):  # an output in the caller's memory: no copy at all
            found.role[layer], found.operator[layer] = Role.WAIT, "Wait"
        for child in found.events[layer].children:
            if child.label == _SYNCHRONISE:
                found.parent[len(found.name)] = layer
                found.name.append(child.label)
                found.operator.append("Wait")
                found.backend.append(None)
                found.role.append(Role.WAIT)
                found.workload_guid.append(None)
                found.events.append(child)
