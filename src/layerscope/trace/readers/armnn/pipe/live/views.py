"""What the live screen shows."""

from typing import NamedTuple


class LayerView(NamedTuple):
    """`share` is of the recent inferences' time. A layer that only queues work for a GPU has none."""

    name: str
    backend: str | None
    median_ns: float
    share: float | None


class NetworkView(NamedTuple):
    """The counts are since the start. All else is over the recent whole inferences, oldest first."""

    name: str
    whole: int
    incomplete: int
    failed: int  # they raised an exception
    per_second: float | None
    idle_ns: int  # from its last start to the latest time in the stream
    recent_ns: list[int]
    layers: list[LayerView]


class CounterView(NamedTuple):
    """`value` is the total of a delta counter, and the last sample of any other."""

    name: str
    units: str | None
    value: float
    per_second: float | None


class TargetView(NamedTuple):
    name: str
    pid: int | None
    networks: list[NetworkView]
    counters: list[CounterView]
    problems: list[str]
    size: int
    ended: bool
    heard_at: float  # on the clock of time.monotonic
