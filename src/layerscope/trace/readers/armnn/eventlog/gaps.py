"""Finds lost lines that left a document valid JSON. Arm NN numbers its events and kernels without gaps."""

from layerscope.trace.readers.armnn.eventlog.events import TimedEvent, nanoseconds, read_event

# One gap makes two suspects: the event that it begins in, and the next.
_SUSPECTS_OF_A_GAP = 2
_ROUNDING_NS = 2000


def repair_gaps(events: list[TimedEvent], first_number: int, inferences: int) -> int:
    """Takes the times of other events out of these siblings.

    Returns the running number of the first that has lost lines before or inside it, or 0.
    """
    if not any(event.stop_key for event in events[:2]):
        return 0  # the 2018 form has no running numbers
    suspects = []
    expected = first_number
    for index, event in enumerate(events):
        if event.number > expected and index and _starts_before(event, events[index - 1]):
            return 0  # it is out of order, so a tool has put the document together
        if event.number > expected or _is_spliced(event, inferences):
            suspects.append(index)
        while event.children:
            event = event.children[-1]
        expected = event.number + 1
    # If the last event is lost, the one before it can have its stop times.
    if _times_agree(events[0]) and not _times_agree(events[-1]):
        suspects.append(len(events) - 1)
    # If most events are out of step, a tool has rewritten the numbers, and they say nothing.
    if len(suspects) in (0, len(events)) or len(suspects) > max(len(events) / 2, _SUSPECTS_OF_A_GAP):
        return 0
    for index in suspects:
        events[index] = _with_own_times(events[index], inferences)
    return events[suspects[0]].number


def _with_own_times(event: TimedEvent, inferences: int) -> TimedEvent:
    suffix = f"_#{event.number}"
    own = {key: value for key, value in event.node.items() if key.endswith(suffix) or "Wall clock" not in key}
    event = read_event(event.label + suffix, own)
    # The durations come before the starts, so they are whole if the starts are there.
    if not event.start or _lacks_kernels(event, inferences):
        event.wall = []
    return event


def _is_spliced(event: TimedEvent, inferences: int) -> bool:
    """Whether lines were lost from inside it, so that later lines took their place."""
    if not event.stop_key.endswith(f"_#{event.number}") or not event.start or len(event.wall) > inferences:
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
