"""What a finding is, and the facts about one network that findings are drawn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.samples import Basis
from layerscope.text import duration, layer_labels, percent, shortened
from layerscope.trace.load import backend_named, runtime_of
from layerscope.trace.model import Fallback, Process, Role, Timing, Trace
from layerscope.trace.runtime import Backend, BackendKind, Topic

if TYPE_CHECKING:
    from layerscope.analysis.summary import NetworkSummary

_LABEL_WIDTH = 48


class Finding(NamedTuple):
    """`time_ns` is at stake over the whole run. The next three are rows of the Trace's tables."""

    kind: str
    message: str
    time_ns: int
    network: int | None = None
    layer: int | None = None
    inference: int | None = None


@dataclass(frozen=True)
class NetworkFacts:
    """Times are totals over the inferences after the warm-up, as in the report's table."""

    trace: Trace
    summary: "NetworkSummary"

    @property
    def process(self) -> Process:
        return self.trace.processes[self.summary.process]

    @cached_property
    def working(self) -> list[LayerSummary]:
        return self.with_role(Role.COMPUTE)

    @cached_property
    def backends(self) -> dict[str, Backend]:
        """Those that the working layers run on, by name."""
        return {name: backend_named(name) for name in {layer.backend for layer in self.working} if name}

    @property
    def is_queued(self) -> bool:
        return Timing.QUEUE in self.summary.timings

    @property
    def has_all_layers(self) -> bool:
        return self.summary.samples.has_all_layers

    @cached_property
    def fallbacks(self) -> list[Fallback]:
        return [each for each in self.trace.fallbacks if each.process == self.summary.process]

    @cached_property
    def labels(self) -> dict[int, str]:
        suffix = runtime_of(self.process).name_suffix
        names = {each.layer: each.name.removesuffix(suffix) or "unnamed" for each in self.summary.layers}
        return layer_labels(names, _LABEL_WIDTH)

    @cached_property
    def total_ns(self) -> int:
        """The time that shares are shares of."""
        if self.summary.basis is Basis.EXECUTIONS:
            return total_ns(self.summary.ranked)
        return self.summary.stats.total_ns

    def backends_of_kind(self, kind: BackendKind) -> set[str]:
        return {name for name, backend in self.backends.items() if backend.kind is kind}

    def with_role(self, *roles: Role) -> list[LayerSummary]:
        return [layer for layer in self.summary.layers if layer.role in roles]

    def advice(self, topic: Topic) -> str:
        return runtime_of(self.process).advise(topic, self.trace, self.summary.network)

    def share(self, time_ns: int) -> float:
        return time_ns / self.total_ns if self.total_ns else 0

    def percent(self, time_ns: int) -> str:
        share = self.share(time_ns)
        return f"{share:.0%}" if 0.1 <= share < 0.995 else percent(share)

    def each_ns(self, time_ns: int) -> float:
        """Turns a total into the mean of one inference."""
        return time_ns / max(self.summary.stats.count, 1)

    def cost(self, time_ns: int) -> str:
        if not self.total_ns:
            return "an unknown time"
        shown = self.percent(time_ns)
        if self.summary.basis is Basis.EXECUTIONS:
            return f"{shown} of the layers' time"
        if self.summary.has_varying_work:
            return f"{shown} of the time ({duration(time_ns)} in all)"
        return f"{shown} of the time ({duration(self.each_ns(time_ns))} an inference)"

    def finding(self, kind: str, message: str, time_ns: int, layer: LayerSummary | None = None) -> Finding:
        """For time that every inference loses. The warm-up loses it too."""
        count = self.summary.stats.count
        if count and self.summary.basis is Basis.INFERENCES:
            time_ns = time_ns * (count + self.summary.samples.warmup) // count
        return self.one_off(kind, message, time_ns, layer.layer if layer else None)

    def one_off(
        self, kind: str, message: str, time_ns: int, layer: int | None = None, inference: int | None = None
    ) -> Finding:
        """For time that the run loses in all."""
        prefix = f"{shortened(self.summary.name)}: " if self.trace.networks.height > 1 else ""
        return Finding(kind, prefix + message.strip(), time_ns, self.summary.network, layer, inference)


def total_ns(layers: Iterable[LayerSummary]) -> int:
    return sum(layer.self_ns for layer in layers)


def costliest(layers: Iterable[LayerSummary]) -> LayerSummary:
    return max(layers, key=lambda layer: layer.self_ns)
