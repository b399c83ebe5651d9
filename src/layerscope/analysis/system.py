"""What the system's counters say about the inferences of a network."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from layerscope.analysis.samples import NetworkSamples
from layerscope.analysis.statistics import Floats, Ints
from layerscope.system_counters import CPU_TIME, CPU_WAIT_FOR_OTHERS, PREFIXES
from layerscope.trace.model import Process, Trace

# A run is disturbed if other programs kept it from a CPU for this share of its inferences' time.
DISTURBED_SHARE = 0.1
# A shorter inference can fit between two waits, and then shows what an undisturbed one takes.
_LONGER_THAN_A_TIME_SLICE_NS = 20_000_000
# Less than this is ordinary variation, such as that of cold caches, and not another program's turn.
_SHORTEST_WAIT_NS = 200_000


class CounterSeries(NamedTuple):
    name: str
    time_ns: Ints
    values: Floats

    def at(self, time_ns: Ints) -> Floats:
        """Returns the latest sample at each time."""
        return np.take(self.values, (np.searchsorted(self.time_ns, time_ns, "right") - 1).clip(0))


Program = tuple[str, int | None]
_CountersByName = dict[str, CounterSeries]
# A trace can have thousands of networks, and each asks for its program's counters.
_series_of: WeakKeyDictionary[Trace, dict[Program, _CountersByName]] = WeakKeyDictionary()


def program_of(process: Process) -> Program:
    """The runtimes of one program share its CPUs, its memory and its counters."""
    return process.source, process.pid


def system_series(trace: Trace, process: int, prefix: str) -> list[CounterSeries]:
    """Returns the counters whose names begin with `prefix`."""
    if trace not in _series_of:
        _series_of[trace] = _by_program(trace)
    known = _series_of[trace].get(program_of(trace.processes[process]), {})
    return [series for name, series in known.items() if name.startswith(prefix)]


def _by_program(trace: Trace) -> dict[Program, _CountersByName]:
    """Each runtime of a program has a track of each name. They are put end to end."""
    rows = trace.counter_tracks["track", "process", "name"].rows()
    tracks = {track: (process, name) for track, process, name in rows if name.startswith(PREFIXES)}
    if not tracks:
        return {}
    programs: dict[Program, _CountersByName] = {}
    samples = trace.counters["track", "time_ns", "value"].filter(pl.col("track").is_in(list(tracks)))
    for (track,), own in samples.sort("time_ns").group_by("track", maintain_order=True):
        process, name = tracks[track]
        known = programs.setdefault(program_of(trace.processes[process]), {})
        times, values = own["time_ns"].to_numpy(), own["value"].to_numpy()
        if earlier := known.get(name):
            is_later = times > earlier.time_ns[-1]
            times = np.append(earlier.time_ns, times[is_later])
            values = np.append(earlier.values, values[is_later])
        known[name] = CounterSeries(name, times, values)
    return programs


def waiting_share(trace: Trace, samples: NetworkSamples) -> float | None:
    """Returns the share of the inferences' time, after the warm-up, spent waiting for other programs.

    It is None without samples. A run is disturbed from `DISTURBED_SHARE` on. Where a pass without the
    profiler gave the latency, the more disturbed of the two passes counts.
    """
    process = trace.networks["process"][samples.network]
    waits, cpu = (system_series(trace, process, name) for name in (CPU_WAIT_FOR_OTHERS, CPU_TIME))
    if not (waits and cpu):
        return None
    starts, durations = samples.start_ns[samples.warmup :], samples.steady_ns
    shares = [_waiting_share(waits[0], cpu[0], starts, durations, durations)]
    if (unprofiled := samples.unprofiled) is not None:
        # The table may have only some of a round's inferences, and they all ran back to back.
        start, end = pl.min("start_ns"), (pl.col("start_ns") + pl.col("duration_ns")).max()
        rounds = unprofiled.group_by("round").agg(start, duration_ns=end - start).sort("start_ns")
        columns = rounds["start_ns"], rounds["duration_ns"], unprofiled["duration_ns"]
        shares.append(_waiting_share(waits[0], cpu[0], *(column.to_numpy() for column in columns)))
    return max((share for share in shares if share is not None), default=None)


def _waiting_share(
    waits: CounterSeries, cpu: CounterSeries, starts: Ints, durations: Ints, latencies: Ints
) -> float | None:
    """`starts` and `durations` are the times in which inferences ran."""
    if not latencies.any():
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
        excess_ns = latencies - latencies.min()
        above_fastest = excess_ns[excess_ns >= _SHORTEST_WAIT_NS].sum() / latencies.sum()
        without_cpu = 1 - cpu_ns[inferring_ns > 0].sum() / inferring_ns.sum()
        share = min(share, max(above_fastest, without_cpu))
    return float(min(share, 1))


def _busy_until(times: Ints, starts: Ints, durations: Ints) -> Ints:
    """Returns, for each time, how long some inference had been running by then."""
    ends = np.maximum.accumulate(starts + durations)
    begins = np.maximum(starts, np.concatenate([starts[:1], ends[:-1]]))
    before = np.concatenate([[0], np.cumsum(ends - begins)])
    latest = (np.searchsorted(begins, times, "right") - 1).clip(0)
    return np.asarray(before[latest] + (times - begins[latest]).clip(0, (ends - begins)[latest]))
