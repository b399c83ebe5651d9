"""What a finding is, and the view of a network that findings are drawn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.samples import NetworkSamples
from layerscope.text import duration, shortened
from layerscope.trace.load import runtime_of
from layerscope.trace.model import Fallback, Role, Timing, Trace
from layerscope.trace.runtime import Topic


class Finding(NamedTuple):
    """`time_ns` is at stake over the whole run. The last three are rows of the Trace's tables."""

    kind: str
    message: str
    time_ns: int
    network: int | None = None
    layer: int | None = None
    inference: int | None = None


class Layer(NamedTuple):
    layer: int
    name: str | None
    operator: str | None
    backend: str | None
    role: str
    timing: str
    data_type: str | None
    macs: int | None
    time_ns: int  # in a typical inference


@dataclass(frozen=True)
class Subject:
    """One network. `layers` follows the rows of `samples.cost_ns`."""

    samples: NetworkSamples
    layers: list[Layer]
    latency_ns: int
    outside_ns: int
    process: int
    fallbacks: list[Fallback]
    has_all_layers: bool
    trace: Trace
    prefix: str  # names the network, where there are several

    @cached_property
    def working(self) -> list[Layer]:
        return self.with_role(Role.COMPUTE)

    @cached_property
    def is_queued(self) -> bool:
        return any(layer.timing == Timing.QUEUE for layer in self.layers)

    @property
    def durations_ns(self) -> NDArray[np.int64]:
        return self.samples.duration_ns

    @property
    def warmup(self) -> int:
        return self.samples.warmup

    @property
    def inferences(self) -> int:
        return max(len(self.durations_ns), 1)

    def advice(self, topic: Topic) -> str:
        return runtime_of(self.trace.processes[self.process]).advise(topic, self.trace, self.samples.network)

    def costs_in(self, inferences: NDArray[np.intp]) -> NDArray[np.int64]:
        return self.samples.cost_ns[:, inferences]

    def with_role(self, *roles: Role) -> list[Layer]:
        return [layer for layer in self.layers if layer.role in roles]

    def share(self, time_ns: int) -> float:
        return time_ns / self.latency_ns if self.latency_ns else 0

    def cost(self, time_ns: int) -> str:
        if not self.latency_ns:
            return "its cost is not known"
        share = self.share(time_ns)
        return f"{duration(time_ns)}, {share:.{int(share < 0.01)}%} of an inference"

    def label(self, layer: Layer) -> str:
        name = shortened(layer.name or "An unnamed layer")
        is_unique = sum(each.name == layer.name for each in self.layers) == 1
        return name if is_unique else f"{name} #{self.layers.index(layer) + 1}"

    def finding(self, kind: str, message: str, time_ns: int, layer: int | None = None) -> Finding:
        """For time that each inference loses."""
        return Finding(
            kind, self.prefix + message.strip(), time_ns * self.inferences, self.samples.network, layer
        )

    def once(
        self, kind: str, message: str, time_ns: int, layer: Layer | None, inference: int | None = None
    ) -> Finding:
        """For time that the run loses in all. `inference` is a position in the samples."""
        row = None if inference is None else int(self.samples.inferences[inference])
        return Finding(kind, self.prefix + message, time_ns, self.samples.network, layer and layer.layer, row)


def total_ns(layers: Iterable[Layer]) -> int:
    return sum(layer.time_ns for layer in layers)


def middle(values: NDArray[np.number]) -> NDArray[np.float64]:
    """The median along the last axis. `np.median` would import `numpy.ma`, which slows start-up."""
    ordered, count = np.sort(values), values.shape[-1]
    return np.asarray((ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2)
