"""Running totals and recent statistics, from Traces that overlap."""

from collections import Counter, deque
from dataclasses import dataclass, field

import polars as pl

from layerscope.live.views import CounterView, LayerView, NetworkView
from layerscope.trace.model import ProblemKind, Role, Timing, Trace
from layerscope.trace.readers.armnn.pipe import conventions
from layerscope.wire.counter_directory import INFERENCES_RUN

RECENT = 200
_RATE_NS = 2_000_000_000
_LAYER = ["layer", "name", "backend", "queued"]


@dataclass
class _Network:
    name: str
    whole: int = 0
    recent: pl.DataFrame = field(default_factory=pl.DataFrame)
    costs: pl.DataFrame = field(default_factory=pl.DataFrame)


class InferenceTally:
    """Counts each inference once, however many Traces show it."""

    def __init__(self) -> None:
        self.first_start: int | None = None
        self.last_start = self.now = 0
        self.arrived = 0
        self.lacks_latency = False
        self.orphans = 0  # executions whose inference never arrived
        self._networks: dict[int, _Network] = {}
        self._counted = pl.Series(dtype=pl.UInt64)
        # For each inference that may yet end: its network, and the step in which it came.
        self._open: dict[int, tuple[int, int]] = {}
        self._failed: dict[int, int] = {}  # the network of each incomplete inference that is still in sight
        self._failed_before: Counter[int] = Counter()
        self._orphans_until = 0

    def needed_step(self, step: int) -> int:
        """The oldest batch of packets that a running inference can be in."""
        return min((since for _, since in self._open.values()), default=step) - 1

    def add(self, trace: Trace, step: int, ended: bool) -> None:
        guids = trace.networks["guid"]
        for number, guid, name in trace.networks.select("network", "guid", "name").rows():
            self._networks.setdefault(guid, _Network("")).name = name or f"network {number}"
        start = pl.col("start_ns")
        # In Arm NN a thread runs one inference at a time. Our target's can overlap, and it counts its loss.
        take_turns = not conventions.are_used(trace.metadata)
        is_overtaken = (start < start.max().over("thread")) & take_turns
        runs = trace.inferences.with_columns(
            of=guids.gather(trace.inferences["network"]),
            is_over=pl.col("duration_ns").is_not_null() | start.is_null() | is_overtaken,
            # A timeline that comes on during an inference misses some of it, which is no loss.
            is_first=pl.col("network").is_first_distinct() & pl.col("duration_ns").is_not_null(),
        )
        fresh = runs.filter(~pl.col("guid").is_in(self._counted.implode()))
        whole, rest = fresh.filter("whole"), fresh.filter(~pl.col("whole"))
        in_sight, known = set(fresh["guid"]), {*self._open, *self._failed}
        self.arrived += len(in_sight - known)

        was_open, counted = self._open, []
        self._failed_before.update(of for guid, of in self._failed.items() if guid not in in_sight)
        self._failed_before.update(of for guid, (of, _) in was_open.items() if guid not in in_sight)
        self._open, self._failed = {}, {}
        untimed = {
            guids[each.network or 0] for each in trace.problems if each.kind == ProblemKind.ASYNCHRONOUS
        }
        for guid, of, is_over, is_first in rest.select("guid", "of", "is_over", "is_first").rows():
            lacks_latency = of in untimed and (is_over or ended) and not self._networks[of].whole
            self.lacks_latency |= lacks_latency
            if lacks_latency or (is_first and not self._networks[of].whole):
                counted.append(guid)
            elif is_over or ended:
                self._failed[guid] = of
            else:
                self._open[guid] = was_open.get(guid, (of, step))
        settled = pl.col("whole") | pl.col("guid").is_in(
            self._counted.append(pl.Series(counted, dtype=pl.UInt64)).implode()
        )
        self._counted = runs.filter(settled)["guid"]

        for (of,), new in whole.partition_by("of", as_dict=True).items():
            _extend(self._networks[of], new, trace)
        if starts := runs["start_ns"].drop_nulls().to_list():
            self.first_start = self.first_start or min(starts)
            self.last_start = max(self.last_start, *starts)
        self.now = max(self.now, self.last_start, *trace.counters["time_ns"].tail(1))
        if take_turns:
            self._count_orphans(trace)

    def views(self) -> list[NetworkView]:
        failed = self._failed_before + Counter(self._failed.values())
        return [_view(network, failed[guid], self.now) for guid, network in self._networks.items()]

    def _count_orphans(self, trace: Trace) -> None:
        """Before a thread's first inference in sight and after its last, an execution may lack its own."""
        start = pl.col("start_ns")
        bounds = trace.inferences.group_by("thread").agg(first=start.min(), last=start.max())
        of_networks = trace.layers.filter(pl.col("network").is_not_null())["layer"].implode()
        orphans = trace.spans.filter(pl.col("inference").is_null(), pl.col("layer").is_in(of_networks))
        orphans = orphans.join(bounds, on="thread").filter(start.is_between("first", "last"))
        starts = orphans.filter(start > self._orphans_until)["start_ns"].to_list()
        self.orphans += len(starts)
        self._orphans_until = max(starts, default=self._orphans_until)


def _extend(network: _Network, new: pl.DataFrame, trace: Trace) -> None:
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
    network.recent = network.recent.sort("start_ns").tail(min(RECENT, max(1, network.whole - 1)))
    costs = pl.concat([network.costs, costs], how="diagonal")
    network.costs = costs.filter(pl.col("guid").is_in(network.recent["guid"].implode())).rechunk()


def _view(network: _Network, incomplete: int, now: int) -> NetworkView:
    if not network.whole:
        return NetworkView(network.name, 0, incomplete, None, 0, [], [])
    starts, durations = network.recent["start_ns"].to_list(), network.recent["duration_ns"].to_list()
    per_second = (len(starts) - 1) * 1e9 / (starts[-1] - starts[0]) if starts[-1] > starts[0] else None
    cost = pl.col("cost_ns")
    share = pl.when(~pl.col("queued").first()).then(cost.sum() / max(sum(durations), 1))
    layers = network.costs.group_by(_LAYER).agg(median=cost.median(), share=share)
    layers = layers.sort("share", "layer", descending=[True, False], nulls_last=True)
    rows = [LayerView(*row) for row in layers.select("name", "backend", "median", "share").rows()]
    return NetworkView(network.name, network.whole, incomplete, per_second, now - starts[-1], durations, rows)


class CounterTally:
    """Takes each sample once."""

    def __init__(self) -> None:
        self.missing = 0  # at least so many inferences ran without reaching the timeline
        self._views: dict[int, CounterView] = {}
        self._totals: dict[int, deque[tuple[int, float]]] = {}
        self._runs: deque[tuple[int, float]] = deque(maxlen=10_000)
        self._ran = self._runs_seen = 0

    def add(self, trace: Trace, inferences: InferenceTally) -> None:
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
            if name == INFERENCES_RUN and not running_totals:
                self._runs += samples.select("time_ns", "value").rows()
        while self._runs and self._runs[0][0] <= inferences.last_start:
            time_ns, count = self._runs.popleft()
            # The first samples also count inferences from before the timeline came on.
            self._runs_seen += time_ns > (inferences.first_start or 0)
            self._ran += int(count) if self._runs_seen > 2 else 0
        self.missing = max(0, self._ran - inferences.arrived)

    def views(self) -> list[CounterView]:
        return [view for _, view in sorted(self._views.items())]
