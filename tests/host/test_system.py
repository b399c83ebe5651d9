"""The system's counters: the sampler, the file beside a capture, and the findings that rest on them."""

import gzip
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from layerscope import load, summarise
from layerscope import system_counters as names
from layerscope.cli.main import main
from layerscope.host.clock import TargetClock
from layerscope.host.collector import Collector
from layerscope.host.plan import Plan
from layerscope.host.sampler import Sampler
from layerscope.trace.folders import load_runs
from layerscope.trace.model import table
from tests.answers.made_up import chain, made_up, with_inputs
from tests.host.helpers import packets_of, replay
from tests.support import CAPTURES, peer, require, socket_name, works

CPU = min(os.sched_getaffinity(0))
ONE_CPU = ["taskset", "-c", CPU]
BOARD = {
    "devices/system/cpu/cpufreq/policy0/related_cpus": "0 1 2 3",
    "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "2400000",
    "devices/system/cpu/cpufreq/policy4/scaling_cur_freq": "<unknown>",
    "class/thermal/thermal_zone0/type": "cpu-thermal",
    "class/thermal/thermal_zone0/temp": "85500",
    "class/thermal/thermal_zone1/type": "cpu-thermal",
    "class/thermal/thermal_zone1/temp": "40000",
    "class/thermal/thermal_zone2/type": "has no temperature",
    "class/thermal/cooling_device0/type": "pwm-fan",
    "class/thermal/cooling_device0/cur_state": "3",
    "class/thermal/cooling_device1/type": "cpufreq-cpu0",
    "class/thermal/cooling_device1/cur_state": "0",
    "devices/platform/soc/soc:firmware/get_throttled": "50000",
    "class/devfreq/fdab0000.npu/cur_freq": "5000000000",
}


def made_up_sys(folder):
    for name, text in BOARD.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return folder


def findings(trace):
    return {finding.kind: finding.message for finding in summarise(trace).findings}


def with_counters(trace, step_ms=20, **values):
    """Each value is a function of the share of the run that has passed."""
    end_ns = (trace.inferences["start_ns"] + trace.inferences["duration_ns"]).max()
    times = np.arange(0, end_ns + step_ms * 10**6, step_ms * 10**6)
    tracks = table("counter_tracks", {"name": list(values), "process": [0] * len(values)})
    samples = [
        table(
            "counters", pl.DataFrame({"time_ns": times, "value": [float(value(t / end_ns)) for t in times]})
        )
        .with_columns(track=pl.lit(track, pl.UInt32), process=pl.lit(0, pl.UInt32), delta=False)
        .with_columns(name=pl.lit(name, pl.Categorical))
        for track, (name, value) in enumerate(values.items())
    ]
    return replace(trace, counter_tracks=tracks.with_columns(delta=False), counters=pl.concat(samples))


def recorded(path, name="23.08-no-timeline", **options):
    plan = Plan(socket=socket_name())
    with Collector(path, plan, **options):
        replay(plan.socket, packets_of(name))
    return path


def has_memory(trace):
    return names.RESIDENT_MEMORY in trace.counter_tracks["name"]


def test_the_sampler_reads_what_a_board_has_and_leaves_out_the_rest(tmp_path):
    sampler = Sampler(os.getpid(), sys_folder=made_up_sys(tmp_path / "sys"))
    (tmp_path / "samples").write_bytes(sampler.header() + sampler.sample().to_packet().encode())
    values = dict(load(tmp_path / "samples").counters.select("name", "value").rows())
    assert 1e7 < values.pop(names.RESIDENT_MEMORY) <= values.pop(names.PEAK_MEMORY)
    assert {name: value for name, value in values.items() if not name.startswith("CPU")} == {
        "Frequency of CPU 0-3": 2.4e9,
        "Temperature of cpu-thermal": 85.5,
        "Temperature of cpu-thermal (2)": 40,
        "Throttling by cpufreq-cpu0": 0,
        "Throttling by the firmware": 0,
        "Frequency of device fdab0000.npu": 5e9,
    }


def test_a_process_that_has_ended_gives_no_more_samples():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        sampler = Sampler(process.pid)
        assert sampler.sample()
    assert sampler.sample() is None
    assert Sampler(process.pid).sample() is None


@pytest.mark.parametrize(("release", "counters"), [("20.08", "*"), ("20.08", "*memory"), ("23.08", "*")])
def test_memory_that_the_tenth_inference_takes_shows_there(network, release, counters):
    program = [peer(f"live-{release}"), "--off", "--runs", 24, "--pause-ms", 40, "--allocate-mb", 200]
    result = network.record("--json", "--counter", counters, "--", *program, report=True)
    report = json.loads(result.stdout)
    assert next(counter for counter in report["counters"] if "memory" in counter["name"])["max"] > 200e6
    assert "memory-growth" in [finding["kind"] for finding in report["findings"]]
    trace = load(network.folder / "run.pipe")
    memory, starts = trace.counters.filter(name=names.RESIDENT_MEMORY), trace.inferences["start_ns"]
    assert memory.filter(pl.col("time_ns") < starts[8])["value"].max() < 50e6
    assert memory.filter(pl.col("time_ns").is_between(starts[9], starts[-1]))["value"].min() > 200e6
    assert trace.metadata.machine


@pytest.mark.parametrize("ahead", [0, 10**9, -(10**9)])
@pytest.mark.parametrize("raw", [False, True])
def test_the_targets_clock_is_told_from_its_times(monkeypatch, ahead, raw):
    now = {time.CLOCK_MONOTONIC: 10**12, time.CLOCK_MONOTONIC_RAW: 10**12 + ahead}
    monkeypatch.setattr(time, "clock_gettime_ns", now.get)
    monkeypatch.setattr(time, "monotonic_ns", lambda: 10**12)
    clock = TargetClock()
    for delay in (3 * 10**9, 10**5, 2 * 10**9):
        clock.observe(10**12 + ahead * raw - delay)
    assert clock.offset_ns() == ahead * raw


@contextmanager
def busy_loops(count):
    command = [*map(str, ONE_CPU), "timeout", "20", "sh", "-c", "while :; do :; done"]
    loops = [subprocess.Popen(command) for _ in range(count)]
    yield
    for loop in loops:
        loop.terminate()
        loop.wait()


def test_a_recording_beside_busy_loops_is_disturbed(network):
    with busy_loops(2):
        network.record("--", *ONE_CPU, peer("live-23.08"), "--off", "--width", 768, "--runs", 60)
    assert "waited for a CPU" in findings(load(network.folder / "run.pipe"))["disturbed"]


def test_a_program_that_has_its_cpu_is_not_disturbed_even_by_its_own_threads(network, real_time):
    """Real-time priority makes one CPU quiet for the program, whatever else the machine does."""
    work = """
import hashlib, layerscope, sys
from concurrent.futures import ThreadPoolExecutor
def infer(data):
    with profiler.inference("network"):
        hashlib.md5(data)
with layerscope.Profiler() as profiler, ThreadPoolExecutor(int(sys.argv[1])) as pool:
    list(pool.map(infer, [bytes(4 << 20)] * 100))
"""
    # In one test, since two such programs at once would disturb each other.
    for threads in (1, 3):
        program = [*ONE_CPU, "chrt", "-r", 2, sys.executable, "-c", work, threads]
        assert network.record("--force", "--", *program).returncode == 0
        trace = load(network.folder / "run.pipe")
        assert "disturbed" not in findings(trace)
    totals = dict(trace.counters.group_by("name").agg(pl.col("value").sum()).rows())
    assert totals[names.CPU_WAIT] > totals[names.CPU_TIME] / 4


def test_waits_between_short_inferences_are_no_disturbance():
    trace = made_up(chain(0.1), inferences=50)
    trace = replace(trace, inferences=trace.inferences.with_columns(start_ns=pl.col("inference") * 10**7))
    counters = {names.CPU_TIME: lambda _: 4e5, names.CPU_WAIT_FOR_OTHERS: lambda _: 5e6}
    assert "disturbed" not in findings(with_counters(trace, **counters))


def test_long_inferences_that_all_wait_alike_are_disturbed():
    counters = {names.CPU_TIME: lambda _: 40e6, names.CPU_WAIT_FOR_OTHERS: lambda _: 10e6}
    assert "for 50% of" in findings(with_counters(made_up(chain(100)), **counters))["disturbed"]


def test_throttling_is_found_through_record_on_a_made_up_sys_tree(network):
    require(works("unshare", "-m", "true"), "needs a mount namespace")
    program = """
import layerscope, pathlib, time
with layerscope.Profiler() as profiler:
    for kilohertz, seconds in ((2400000, 0.01), (600000, 0.1)):
        pathlib.Path("/sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq").write_text(str(kilohertz))
        for _ in range(12):
            with profiler.inference("network"):
                time.sleep(seconds)
"""
    mounted = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount --bind "$0" /sys && exec "$@"',
        made_up_sys(network.folder / "sys"),
    ]
    assert network.record("--", sys.executable, "-c", program, before=mounted).returncode == 0
    message = findings(load(network.folder / "run.pipe"))["throttled"]
    assert "CPU 0-3 fell from 2.40 GHz to 600 MHz" in message
    assert "86 °C" in message


SLOWER_LATER, FASTER_LATER = np.repeat([10, 20], [40, 20]), np.repeat([20, 10], [20, 40])


@pytest.mark.parametrize(
    ("times", "name", "first", "then", "expected"),
    [
        (SLOWER_LATER, "Frequency of CPU 0", 2e9, 1e9, "fell from 2.00 GHz to 1.00 GHz"),
        (10, "Frequency of CPU 0", 2e9, 1e9, None),
        (SLOWER_LATER, "Frequency of CPU 0", 2e9, 2e9, None),
        (FASTER_LATER, "Frequency of CPU 0", 1e9, 2e9, None),
        (SLOWER_LATER, "Throttling by the firmware", 0, 4, "throttled by the firmware, and"),
        (10, "Throttling by the firmware", 4, 4, "during every inference"),
        (SLOWER_LATER, "Throttling by the firmware", 0, 0, None),
    ],
)
def test_throttled_needs_a_fall_that_slowed_the_inferences(times, name, first, then, expected):
    trace = with_counters(made_up(chain(times), 60), **{name: lambda done: first if done < 0.5 else then})
    message = findings(trace).get("throttled")
    assert expected in message if expected else message is None


@pytest.mark.parametrize(
    ("megabytes", "expected"),
    [
        (lambda done: 100 + 100 * done, " an inference. Look for"),
        (lambda done: 100 if done < 0.5 else 300, "from 100 MB to 300 MB after the warm-up, and stayed"),
        (lambda done: 100 if done < 0.005 else 300, None),
        (lambda done: 100 + 200 * (0.4 < done < 0.9), None),
        (lambda done: 100 + 2 * done, None),
    ],
)
def test_memory_growth_is_what_stays_after_the_warm_up(megabytes, expected):
    trace = with_counters(
        made_up(chain(50), 100), **{names.RESIDENT_MEMORY: lambda done: 1e6 * megabytes(done)}
    )
    message = findings(trace).get("memory-growth")
    assert expected in message if expected else message is None


def test_the_memory_of_other_groups_is_no_growth_in_the_chosen_one():
    trace = with_inputs(made_up(chain(50), 100), labels=["small", "large"] * 50)
    trace = with_counters(trace, **{names.RESIDENT_MEMORY: lambda done: 1e8 + 1e8 * done})
    assert "memory-growth" in findings(trace)
    assert "memory-growth" not in [each.kind for each in summarise(trace, group="small").findings]


def test_the_capture_stays_verbatim_and_its_counters_are_found_even_under_gzip(tmp_path):
    capture = recorded(tmp_path / "run.pipe")
    assert capture.read_bytes() == (CAPTURES / "23.08-no-timeline.pipe").read_bytes()
    assert has_memory(load(capture))
    (tmp_path / "run.pipe.gz").write_bytes(gzip.compress(capture.read_bytes()))
    assert has_memory(load(tmp_path / "run.pipe.gz"))


def test_the_counters_are_found_beside_a_name_that_is_not_utf_8(tmp_path):
    assert has_memory(load(recorded(tmp_path / os.fsdecode(b"caf\xe9.pipe"))))


def test_counters_of_another_run_are_never_joined(tmp_path):
    capture = recorded(tmp_path / "run.pipe")
    content = bytearray(capture.read_bytes())
    content[-20] ^= 1
    capture.write_bytes(content)
    assert not has_memory(load(capture))
    assert not has_memory(load(*tmp_path.iterdir()))


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_has_the_name_already_is_kept(tmp_path, overwrite):
    (tmp_path / "run.pipe.system").write_text("notes of the user")
    assert has_memory(load(recorded(tmp_path / "run.pipe", overwrite=overwrite)))
    assert (tmp_path / "run.pipe.system").read_text() == "notes of the user"


def test_folders_and_wildcards_do_not_take_the_counters_for_a_run(network, capsys):
    for name in ("a.pipe", "b.pipe"):
        network.record("-o", name, "--", peer("live-23.08"), "--off")
    folder = network.folder
    assert [has_memory(trace) for trace in load_runs([folder])] == [True, True]
    assert len(load(*folder.iterdir()).processes) == 2
    assert main(["batch", str(folder), "-o", str(folder / "fleet")]) == 0
    assert ".system" not in capsys.readouterr().out
    assert pl.read_parquet(folder / "fleet/files.parquet").height == 2
