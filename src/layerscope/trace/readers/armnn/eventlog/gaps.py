"""Finds lost lines that left a document valid JSON. Arm NN numbers its events and kernels without gaps."""

from layerscope.trace.readers.armnn.eventlog.events import TimedEvent, nanoseconds, read_event
from layerscope.trace.readers.armnn.eventlog.keys import Node, split_key

Child = tuple[int, str, Node]

# One gap makes two suspects: the event that it begins in, and the next.
_SUSPECTS_OF_A_GAP = 2
_ROUNDING_NS = 2000


def read_siblings(children: list[Child], first_number: int, inferences: int) -> tuple[list[TimedEvent], int]:
    """Returns the events, and the running number of the first with lost lines before or inside it, or 0."""
    events = [read_event(node) for _, _, node in children]
    if not any(event.stop_key for event in events):
        return events, 0  # the 2018 form has no running numbers
    suspects = []
    expected = first_number
    for index, ((number, _, _), event) in enumerate(zip(children, events, strict=True)):
        if number > expected and index and _starts_before(event, events[index - 1]):
            return events, 0  # it is out of order, so a tool has put the document together
        if number > expected or _is_spliced(event, number, inferences):
            suspects.append(index)
        expected = (_last_number(event) if event.children else number) + 1
    # If the last event is lost, the one before it can have its stop times.
    if _times_agree(events[0]) and not _times_agree(events[-1]):
        suspects.append(len(events) - 1)
    # If most events are out of step, a tool has rewritten the numbers, and they say nothing.
    if len(suspects) in (0, len(events)) or len(suspects) > max(len(events) / 2, _SUSPECTS_OF_A_GAP):
        return events, 0
    for index in suspects:
        number, _, node = children[index]
        others = [key for key in node if key.startswith("Wall clock") and split_key(key)[1] != number]
        events[index] = read_event({key: value for key, value in node.items() if key not in others})
        # The durations come before the starts, so they are whole if the starts are there.
        if not events[index].start or _lacks_kernels(events[index], inferences):
            events[index].wall = []
    return events, children[suspects[0]][0]


def _is_spliced(event: TimedEvent, number: int, inferences: int) -> bool:
    """Whether lines were lost from inside it, so that later lines took their place."""
    if not event.stop_key.endswith(f"_#{number}") or not event.start or len(event.wall) > inferences:
        return True
    return _lacks_kernels(event, inferences)


def _lacks_kernels(event: TimedEvent, inferences: int) -> bool:
    kernels = event.kernel_keys
    return bool(kernels) and (
        f"/{len(kernels) - 1}:" not in kernels[-1] or max(map(len, event.kernel_times)) > inferences
    )


def _starts_before(event: TimedEvent, previous: TimedEvent) -> bool:
    starts = nanoseconds(event.start[:1], previous.start[:1])
    return len(starts) == 2 and bool(starts[0] < starts[1])


def _times_agree(event: TimedEvent) -> bool:
    if not len(event.start) == len(event.wall) == len(event.stop):
        return True
    error_ns = nanoseconds(event.stop[-1:]) - nanoseconds(event.start[-1:]) - nanoseconds(event.wall[-1:])
    return not (abs(error_ns) > _ROUNDING_NS).any()


def _last_number(event: TimedEvent) -> int:
    number, _, node = event.children[-1]
    while inner := [(split_key(key)[1], value) for key, value in node.items() if isinstance(value, dict)]:
        last, node = max(inner, key=lambda child: child[0])
        if last <= number:
            break
        number = last
    return number
