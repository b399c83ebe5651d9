"""The streaming readers: `dump` beside a plain hex dump, and `dump`, `top` and `replay` up to 1 GB."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import LAYERSCOPE, Job, Result, command, first_call, in_turn, stretched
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


def _streaming_jobs(capture: Path) -> dict[str, Job]:
    decoder = "import layerscope as ls; ls.replay\nclass Quiet(ls.TimelineListener): pass"
    return {
        "dump": command(LAYERSCOPE, "dump", capture),
        "top --once": command(LAYERSCOPE, "top", "--once", capture),
        "replay": first_call(decoder, "ls.replay(sys.argv[1], [ls.TimelineDecoder(Quiet())])", capture),
    }


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    path = stretched(scratch, "20.08-vww", 10)
    text, json_lines, hex_dump = in_turn(
        command(LAYERSCOPE, "dump", path),
        command(LAYERSCOPE, "dump", "--json", path),
        command("od", "-Ad", "-tx4", path),
        repeats=3,
    )
    yield Result("dump of 10 MB as text, beside od", text.seconds, hex_dump.seconds)
    yield Result("dump of 10 MB as JSON Lines, beside od", json_lines.seconds, hex_dump.seconds)

    size = 20 if quick else 100
    smaller, larger = (_streaming_jobs(stretched(scratch, "20.08-vww", each)) for each in (size, 10 * size))
    for name in smaller:
        small, large = in_turn(smaller[name], larger[name], repeats=1)
        measure = f"{name}, {10 * size} MB beside {size}"
        yield Result(f"{measure}: time", large.seconds, small.seconds, at_most=12)
        yield Result(f"{measure}: memory", large.megabytes, small.megabytes, "MB", at_most=1.25)

    times = _refresh_times(stretched(scratch, "20.08-vww", 100))
    late, early = statistics.median(times[-30:]), statistics.median(times[10:40])
    yield Result(f"top: a refresh after {len(times)} MiB, beside one after 25", late, early, at_most=1.5)
