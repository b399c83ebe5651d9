"""`dump` beside a plain hex dump, and `top` late in a long capture beside early in it."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import LAYERSCOPE, Result, command_cost, command_time, stretched
from layerscope.host.replay import read_capture
from layerscope.live.monitor import Monitor


def _refresh_times(capture: Path) -> list[float]:
    """One refresh for each MiB that arrives."""
    monitor, times = Monitor(), []
    for chunk in read_capture(capture):
        start = time.perf_counter()
        monitor.feed(chunk)
        monitor.views()
        times.append(time.perf_counter() - start)
    return times


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    small, large = stretched(scratch, "20.08-vww", 10), stretched(scratch, "20.08-vww", 100)
    hex_dump = command_time(["od", "-Ad", "-tx4", small], 3)
    for name, options in (("text", []), ("JSON Lines", ["--json"])):
        ours = command_time([LAYERSCOPE, "dump", small, *options], 3)
        yield Result(f"dump of 10 MB as {name}, beside od", ours, hex_dump)
    peaks = (command_cost([LAYERSCOPE, "dump", path]).megabytes for path in (large, small))
    yield Result("dump: peak memory for 100 MB, beside 10 MB", *peaks, unit="MB", at_most=1.2)

    times = _refresh_times(large if quick else stretched(scratch, "20.08-vww", 400))
    late, early = statistics.median(times[-30:]), statistics.median(times[10:40])
    yield Result(f"top: a refresh after {len(times)} MiB, beside one after 25", late, early, at_most=1.5)
    if not quick:
        longer = stretched(scratch, "20.08-vww", 400)
        peaks = (command_cost([LAYERSCOPE, "top", "--once", path]).megabytes for path in (longer, large))
        yield Result("top: peak memory for 400 MB, beside 100 MB", *peaks, unit="MB", at_most=1.2)
