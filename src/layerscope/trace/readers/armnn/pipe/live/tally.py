"""Running totals and recent statistics, from Traces that overlap."""

from collections import Counter, deque
from dataclasses import dataclass, field

import polars as pl

from layerscope.trace.model import ProblemKind, Role, Timing, Trace
from layerscope.trace.readers.armnn.pipe import conventions
from layerscope.trace.readers.armnn.pipe.arrays import NONE
from layerscope.trace.readers.armnn.pipe.live.views import CounterView, LayerView, NetworkView
from layerscope.trace.readers.armnn.pipe.loss import Activations, CounterCheck, loss_sentence

RECENT = 200
_RATE_NS = 2_000_000_000
_LAYER = ["layer", "name", "backend", "queued"]


@dataclass(eq=False)
class _NetworkTally:
    name: str
    whole: int = 0
    failed: int = 0
    lost: int = 0  # incomplete inferences that have left the window
    recent: pl.DataFrame = field(default_factory=pl.DataFrame)
    costs: pl.DataFrame = field(default_factory=pl.DataFrame)


class InferenceTally:
    """Counts each inference once, however many Traces show it."""

    def __init__(self) -> None:
        self.lacks_latency = False  # asynchronous inferences lost their last layers
        self.activations = Activations()
        self._now = self._seen = self._orphans = self._orphans_until = 0
        self._networks: dict[int, _NetworkTally] = {}
        self._check = CounterCheck(came_on_late=True)
        self._settled = pl.Series(dtype=pl.UInt64)  # the inferences in the window that need no second look
        # Later packets can still make these whole. Each has its network, and the step in which it came.
        self._running: dict[int, tuple[_NetworkTally, int]] = {}
        self._incomplete: dict[int, tuple[_NetworkTally, int]] = {}

    def needed_step(self, step: int) -> int:
        """The oldest batch of packets that a running inference can be in."""
        return min((since for _, since in self._running.values()), default=step) - 1

    def add(self, trace: Trace, steps: range, ended: bool) -> None:
        for number, guid, name in trace.networks.select("network", "guid", "name").rows():
            self._networks.setdefault(guid, _NetworkTally("")).name = name or f"network {number}"
        networks = [self._networks[guid] for guid in trace.networks["guid"]]
        start = pl.col("start_ns")
        # In Arm NN a thread runs one inference at a time. Our target's can overlap, and it counts its loss.
        is_armnn = not conventions.are_used(trace.metadata)
        is_overtaken = (start < start.max().over("thread")) & is_armnn
        has_ended = pl.col("duration_ns").is_not_null()
        fresh = trace.inferences.with_columns(
            is_over=has_ended | start.is_null() | is_overtaken | ended,
            is_first=pl.col("network").is_first_distinct() & has_ended,
        ).filter(~pl.col("guid").is_in(self._settled.implode()))

        new_starts = fresh.filter(~pl.col("guid").is_in(self._pending()))["start_ns"]
        self._seen += len(new_starts)
        # A window shows only part of a running total.
        has_totals = trace.counter_tracks["is_total"].any()
        if is_armnn and not has_totals and not self.activations.came_on_again:
            self._check.add(trace.counters, new_starts.fill_null(NONE).to_numpy())

        self._classify(trace, fresh, networks, steps)
        self._settled = trace.inferences.filter(~pl.col("guid").is_in(self._pending()))["guid"]
        for (number,), whole in fresh.filter("whole").partition_by("network", as_dict=True).items():
            _extend(networks[number], whole, trace)
        self._now = max([self._now, *new_starts.drop_nulls(), *trace.counters["time_ns"].tail(1)])
        if is_armnn:
            self._count_orphans(trace)

    def views(self) -> list[NetworkView]:
        incomplete = Counter(network for network, _ in self._incomplete.values())
        return [_view(each, each.lost + incomplete[each], self._now) for each in self._networks.values()]

    def loss_sentence(self, ended: bool) -> str:
        incomplete = len(self._incomplete) + sum(network.lost for network in self._networks.values())
        return loss_sentence(self._seen, incomplete, self._orphans, self._check.missing(ended))

    def _pending(self) -> pl.Series:
        return pl.Series([*self._running, *self._incomplete], dtype=pl.UInt64).implode()

    def _classify(
        self, trace: Trace, fresh: pl.DataFrame, networks: list[_NetworkTally], steps: range
    ) -> None:
        """Decides for each inference that is not whole whether it is running, has failed or has lost data."""
        before, self._running, self._incomplete = self._running | self._incomplete, {}, {}
        for guid in before.keys() - set(fresh["guid"]):
            network, since = before[guid]
            # Our target can withdraw an inference, which then vanishes while its packets are still there.
            if since not in steps or not conventions.are_used(trace.metadata):
                network.lost += 1
        untimed = {problem.network for problem in trace.problems if problem.kind == ProblemKind.ASYNCHRONOUS}
        rest = fresh.filter(~pl.col("whole")).select("guid", "network", "failed", "is_over", "is_first")
        for guid, number, failed, is_over, is_first in rest.rows():
            network = networks[number]
            if failed:
                network.failed += 1
            elif number in untimed and is_over and not network.whole:
                self.lacks_latency = True
            # A timeline that comes on during an inference misses some of it, which is no loss.
            elif network.whole or not is_first:
                group = self._incomplete if is_over else self._running
                group[guid] = before.get(guid, (network, steps[-1]))

    def _count_orphans(self, trace: Trace) -> None:
        """Counts executions with no inference, except at the ends of the window, which cut inferences."""
        start = pl.col("start_ns")
        bounds = trace.inferences.group_by("thread").agg(first=start.min(), last=start.max())
        of_networks = trace.layers.filter(pl.col("network").is_not_null())["layer"].implode()
        orphans = trace.spans.filter(pl.col("inference").is_null(), pl.col("layer").is_in(of_networks))
        orphans = orphans.join(bounds, on="thread").filter(start.is_between("first", "last"))
        starts = orphans.filter(start > self._orphans_until)["start_ns"].to_list()
        self._orphans += len(starts)
        self._orphans_until = max(starts, default=self._orphans_until)


def _extend(network: _NetworkTally, new: pl.DataFrame, trace: Trace) -> None:
    network.whole += new.height
    new = new.tail(RECENT)
    is_constant = pl.col("role") == Role.CONSTANT.value
    layers = trace.layers.select(
        "layer",
        key=pl.when(~is_constant).then("guid"),
        name=pl.when(is_constant).then(pl.lit("(constants)")).otherwise("name"),
        backend=pl.when(~is_constant).then("backend"),
        queued=(pl.col("timing") == Timing.QUEUE.value) & ~is_constant,
    )
    spans = trace.spans.join(new.select("inference", "guid"), on="inference").join(layers, on="layer")
    costs = spans.with_columns(layer="key").group_by("guid", *_LAYER).agg(pl.col("cost_ns").sum())
    network.recent = pl.concat(
        [network.recent, new.select("guid", "start_ns", "duration_ns")], how="diagonal"
    )
    # As in the report, the first inference is a warm-up once there is another.
    network.recent = network.recent.tail(min(RECENT, max(1, network.whole - 1)))
    costs = pl.concat([network.costs, costs], how="diagonal")
    network.costs = costs.filter(pl.col("guid").is_in(network.recent["guid"].implode())).rechunk()


def _view(network: _NetworkTally, incomplete: int, now: int) -> NetworkView:
    if not network.whole:
        return NetworkView(network.name, 0, incomplete, network.failed, None, 0, [], [])
    starts, durations = network.recent["start_ns"].to_list(), network.recent["duration_ns"].to_list()
    first, last = min(starts), max(starts)
    per_second = (len(starts) - 1) * 1e9 / (last - first) if last > first else None
    cost = pl.col("cost_ns")
    share = pl.when(~pl.col("queued").first()).then(cost.sum() / max(sum(durations), 1))
    layers = network.costs.group_by(_LAYER).agg(median=cost.median(), share=share)
    layers = layers.sort("share", "layer", descending=[True, False], nulls_last=True)
    rows = [LayerView(*row) for row in layers.select("name", "backend", "median", "share").rows()]
    return NetworkView(
        network.name, network.whole, incomplete, network.failed, per_second, now - last, durations, rows
    )


class CounterTally:
    """Keeps the total or the last value of each counter, and its recent rate."""

    def __init__(self) -> None:
        self._views: dict[int, CounterView] = {}
        self._totals: dict[int, deque[tuple[int, float]]] = {}

    def add(self, trace: Trace) -> None:
        running_totals = set(trace.counter_tracks.filter("is_total")["uid"])
        for (uid, name, units, delta), samples in trace.counters.group_by("uid", "name", "units", "delta"):
            value, per_second = samples["value"][-1], None
            if delta:
                totals = self._totals.setdefault(
                    uid, deque([(samples["time_ns"][0], samples["value"][0])], 64)
                )
                restarts = uid not in self._views or uid in running_totals
                value = float(samples["value"].sum()) + (0 if restarts else self._views[uid].value)
                totals.append((samples["time_ns"][-1], value))
                while len(totals) > 2 and totals[-1][0] - totals[1][0] > _RATE_NS:
                    totals.popleft()
                (then, before), (now, _) = totals[0], totals[-1]
                per_second = (value - before) * 1e9 / (now - then) if now > then else None
            self._views[uid] = CounterView(name, units, value, per_second)

    def views(self) -> list[CounterView]:
        return [view for _, view in sorted(self._views.items())]
