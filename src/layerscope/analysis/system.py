"""What the system's counters say about the inferences of a network."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.analysis.samples import NetworkSamples
from layerscope.system_counters import CPU_TIME, CPU_WAIT_FOR_OTHERS
from layerscope.trace.model import Trace

# A run is disturbed if other programs kept it from a CPU for this share of its inferences' time.
DISTURBED_SHARE = 0.1
# A shorter inference can fit between two waits, and then shows what an undisturbed one takes.
_LONGER_THAN_A_TIME_SLICE_NS = 20_000_000


class CounterSeries(NamedTuple):
    name: str
    time_ns: NDArray[np.int64]
    values: NDArray[np.float64]

    def at(self, time_ns: NDArray[np.int64]) -> NDArray[np.float64]:
        """Returns the latest sample at each time."""
        return np.take(self.values, (np.searchsorted(self.time_ns, time_ns, "right") - 1).clip(0))


def system_series(trace: Trace, process: int, prefix: str) -> list[CounterSeries]:
    """Returns the counters whose names begin so. The runtimes of one program share their counters."""
    own = trace.processes[process]
    tracks: dict[str, int] = {}
    for track, owner, name in trace.counter_tracks.select("track", "process", "name").rows():
        other = trace.processes[owner]
        is_same_program = (other.source, other.pid) == (own.source, own.pid)
        if name.startswith(prefix) and (owner == process or (is_same_program and name not in tracks)):
            tracks[name] = track
    found = []
    for name, track in tracks.items():
        samples = trace.counters.filter(track=track).select("time_ns", "value").sort("time_ns")
        found.append(CounterSeries(name, samples["time_ns"].to_numpy(), samples["value"].to_numpy()))
    return [series for series in found if len(series.values)]


def waiting_share(trace: Trace, samples: NetworkSamples) -> float | None:
    """Returns the share of the inferences' time, after the warm-up, spent waiting for other programs.

    It is None without samples. A run is disturbed from `DISTURBED_SHARE` on. Where a pass without the
    profiler gave the latency, the more disturbed of the two passes counts.
    """
    process = trace.networks["process"][samples.network]
    waits, cpu = (system_series(trace, process, name) for name in (CPU_WAIT_FOR_OTHERS, CPU_TIME))
    if not (waits and cpu):
        return None
    starts, durations = samples.start_ns[samples.warmup :], samples.duration_ns[samples.warmup :]
    shares = [_waiting_share(waits[0], cpu[0], starts, durations, durations)]
    unprofiled = trace.unprofiled.filter(network=samples.network)
    if unprofiled.height:
        # The table may have only some of a round's inferences, and they all ran back to back.
        start, end = pl.min("start_ns"), (pl.col("start_ns") + pl.col("duration_ns")).max()
        rounds = unprofiled.group_by("round").agg(start, duration_ns=end - start).sort("start_ns")
        columns = rounds["start_ns"], rounds["duration_ns"], unprofiled["duration_ns"]
        shares.append(_waiting_share(waits[0], cpu[0], *(column.to_numpy() for column in columns)))
    return max((share for share in shares if share is not None), default=None)


def _waiting_share(
    waits: CounterSeries,
    cpu: CounterSeries,
    starts: NDArray[np.int64],
    durations: NDArray[np.int64],
    latencies: NDArray[np.int64],
) -> float | None:
    """`starts` and `durations` are the times in which inferences ran."""
    if not latencies.sum():
        return None
    times = waits.time_ns
    inferring_ns = np.diff(_busy_until(times, starts, durations))
    if not inferring_ns.any():
        return None
    wait_ns, cpu_ns = waits.values[1:], cpu.at(times[1:])
    # A wait is as likely at any moment at which the program wanted a CPU, inside an inference or not.
    wanting_ns = np.minimum(np.diff(times), cpu_ns + wait_ns)
    inside_ns = float(wait_ns @ (inferring_ns / np.maximum(wanting_ns, inferring_ns).clip(1)))
    share = inside_ns / inferring_ns.sum()
    if latencies.min() < _LONGER_THAN_A_TIME_SLICE_NS:
        # A program that sleeps between inferences waits when it wakes, which delays none of them.
        above_fastest = 1 - latencies.min() / latencies.mean()
        without_cpu = 1 - cpu_ns[inferring_ns > 0].sum() / inferring_ns.sum()
        share = min(share, max(above_fastest, without_cpu))
    return float(min(share, 1))


def _busy_until(
    times: NDArray[np.int64], starts: NDArray[np.int64], durations: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Returns, for each time, how long some inference had been running by then."""
    ends = np.maximum.accumulate(starts + durations)
    begins = np.maximum(starts, np.concatenate([starts[:1], ends[:-1]]))
    before = np.concatenate([[0], np.cumsum(ends - begins)])
    latest = (np.searchsorted(begins, times, "right") - 1).clip(0)
    return np.asarray(before[latest] + (times - begins[latest]).clip(0, (ends - begins)[latest]))
