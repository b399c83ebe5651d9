"""The preloaded library, in the real Arm NN. No test here needs privileges beyond its network namespace."""

import os
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from layerscope.host import preload
from layerscope.trace.load import load
from tests.host.helpers import children_of, own_times, pyarmnn, whole_times
from tests.support import PEERS, layerscope, peer, require, wait_for

UNPRIVILEGED = ["prlimit", "--rtprio=0", "setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"]
LIBRARY = preload.library_path("x86_64")


def program(name):
    if name == "PyArmNN":
        return pyarmnn()
    if name in ("aarch64", "armv7"):
        emulator = "qemu-arm" if name == "armv7" else "qemu-aarch64"
        return [emulator, "-L", PEERS.parent / name, peer(f"live-{name}")]
    return [peer(f"live-{name}")]


def resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


@pytest.mark.parametrize("name", ["20.08", "23.08", "PyArmNN", "aarch64", "armv7"])
def test_a_program_with_profiling_off_gives_every_inference_with_named_layers(network, name):
    result = network.record("--", *program(name), "--off", "--loads", 20, "--runs", 2, before=UNPRIVILEGED)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("layerscope: ") == 1
    trace = load(network.folder / "run.pipe")
    assert not trace.problems
    assert len(whole_times(trace)) == len(own_times(result.stdout)) == 40
    assert trace.layers["name"].to_list().count("wide") == 20


@pytest.mark.parametrize(
    "options", [["--runs", 2000], ["--async", "--runs", 200], ["--abandon", "--runs", 999]]
)
def test_programs_that_arm_nn_would_abort_arrive_whole_on_one_cpu(network, options):
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    result = network.record("--", *program("23.08"), *options, before=[*one_cpu, *UNPRIVILEGED])
    assert result.returncode == 0, result.stderr
    assert len(whole_times(load(network.folder / "run.pipe"))) == options[-1]


@pytest.mark.parametrize("wrapper", ["{} &", "setsid -f {}", "(sleep 0.3; env LD_LIBRARY_PATH=. {}) &"])
def test_a_program_in_the_background_is_recorded(network, wrapper):
    result = network.record("--", "sh", "-c", wrapper.format(f"{peer('live-23.08')} --off"))
    assert result.returncode == 0, result.stderr
    assert len(whole_times(load(network.folder / "run.pipe"))) == 5


def test_no_preload_leaves_the_program_alone(network):
    result = network.record("--no-preload", "--", *program("23.08"), "--off")
    assert result.returncode == 2
    assert "m_EnableProfiling" in result.stderr


def test_counters_only_never_starts_the_timeline(network):
    assert network.record("--counters-only", "--", *program("20.08"), "--off").returncode == 0
    trace = load(network.folder / "run.pipe")
    assert trace.layers.is_empty()
    assert not trace.counters.is_empty()


def test_a_service_is_recorded_only_while_a_recorder_listens(network):
    library = layerscope("record", "--library-path").stdout.strip()
    service = ["env", f"LD_PRELOAD={library}", *program("23.08"), "--off"]
    alone = network.start(*service)
    assert alone.communicate(timeout=30)[1] == ""
    assert alone.returncode == 0
    recorder = network.start_record()
    recorder.stderr.readline()
    assert network.start(*service).wait(timeout=30) == 0
    recorder.terminate()
    assert recorder.wait(timeout=30) == 0
    assert len(whole_times(load(network.folder / "run.pipe"))) == 5


def test_a_stalled_collector_costs_bounded_memory_and_the_loss_is_reported(network):
    command = [*program("23.08"), "--off", "--layers", 200, "--width", 1, "--runs", 1000]
    recorder = network.start_record("--", *command)
    recorder.stdout.readline()
    (agent,) = children_of(recorder.pid)
    (application,) = children_of(agent)
    os.kill(agent, signal.SIGSTOP)
    try:
        at_the_start = most = resident_megabytes(application)
        for _ in range(999):
            recorder.stdout.readline()
            most = max(most, resident_megabytes(application))
        wait_for(lambda: resident_megabytes(application) == 0)
    finally:
        os.kill(agent, signal.SIGCONT)
    assert most - at_the_start < 80  # the stream has 105 MB
    assert "dropped profiling data" in recorder.communicate(timeout=30)[1]
    assert recorder.returncode == 2


@pytest.mark.parametrize("release", ["20.08", "23.08"])
def test_a_program_outlives_a_killed_collector(network, release):
    recorder = network.start_record("--", *program(release), "--off", "--runs", 5000)
    recorder.stdout.readline()
    os.kill(*children_of(recorder.pid), signal.SIGKILL)
    assert len(own_times(recorder.stdout.read())) == 4999
    assert "recording ended early" in recorder.stderr.read()
    assert recorder.wait(timeout=30) == 2


@pytest.mark.parametrize("release", ["20.08", "23.08"])
@pytest.mark.parametrize("fork", ["--fork", "--fork-runtime"])
def test_a_forked_child_ends_as_it_would_without_profiling(network, release, fork):
    result = network.record("--", *program(release), "--off", fork, "--pause-ms", 1)
    assert result.returncode == 0, result.stderr
    assert "was forked" in result.stderr
    assert len(whole_times(load(network.folder / "run.pipe"))) == 5


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_a_programs_own_file_only_capture_is_respected_and_kept(network, force):
    result = network.record(*force, "--", *program("23.08"), "--file", "--runs", 300)
    assert result.returncode == 2
    assert "file-only mode" in result.stderr
    assert len(whole_times(load(network.folder / "run.pipe"))) == 300


def test_a_file_that_only_profiling_would_write_is_not_written(network):
    assert network.record("-o", "ours.pipe", "--", *program("23.08"), "--file", "--off").returncode == 0
    assert not (network.folder / "run.pipe").exists()


@pytest.fixture
def symbolic_arm_nn(tmp_path_factory):
    """A copy of Arm NN that binds its calls to itself, as with -Bsymbolic. Returns the variable to set."""
    peer("live-20.08")
    original = Path("/usr/lib/x86_64-linux-gnu/libarmnn.so.22")
    dynamic = subprocess.check_output(["readelf", "-d", original], text=True)
    count = int(dynamic.partition("(RELACOUNT)")[2].split()[0])
    optional_entry, symbolic = struct.pack("QQ", 0x6FFFFFF9, count), struct.pack("QQ", 16, 0)
    folder = tmp_path_factory.mktemp("symbolic")
    (folder / original.name).write_bytes(original.read_bytes().replace(optional_entry, symbolic))
    return f"LD_LIBRARY_PATH={folder}"


@pytest.mark.parametrize(("options", "status"), [(["--off"], 2), ([], 0)])
def test_where_the_library_has_no_effect_it_says_so(network, symbolic_arm_nn, options, status):
    result = network.record("--", "env", symbolic_arm_nn, *program("20.08"), *options)
    assert result.returncode == status
    assert "-Bsymbolic" in result.stderr
    assert len(own_times(result.stdout)) == 5


def compiled(folder, *flags):
    require(shutil.which("cc"), "needs a C compiler")
    subprocess.run(["cc", "-xc", "-", "-o", folder / "app", *flags], input=b"int main() {}", check=True)
    return folder / "app"


def test_a_static_program_is_named_as_the_cause(network):
    assert "is linked statically" in network.record("--", compiled(network.folder, "-static")).stderr


def test_a_program_that_names_its_loader_late_in_the_file_is_not_called_static(tmp_path):
    """patchelf and Conda make such files."""
    assert preload.obstacle(str(compiled(tmp_path, "-Wl,--section-start=.interp=0x800000"))) is None


def test_a_program_with_address_sanitizer_still_starts(tmp_path):
    app = compiled(tmp_path, "-fsanitize=address")
    assert (
        subprocess.run([app], env={"LD_PRELOAD": LIBRARY, "ASAN_OPTIONS": "detect_leaks=0"}).returncode == 0
    )


def test_each_program_gets_the_build_for_its_own_architecture(tmp_path):
    assert preload.architecture_of(str(peer("live-armv7"))) == "armv7"
    other = tmp_path / "i386"
    other.write_bytes(b"\x7fELF\x01".ljust(18, b"\0") + b"\x03\0")
    other.chmod(0o755)
    assert preload.architecture_of(str(other)) is None
    assert "not a program for x86-64" in preload.obstacle(str(other))


def test_the_users_own_preloaded_library_is_kept(network):
    result = network.record("--", "sh", "-c", "echo $LD_PRELOAD", before=["env", "LD_PRELOAD=libm.so.6"])
    assert result.stdout == f"libm.so.6:{LIBRARY}\n"


def test_the_library_needs_nothing_and_replaces_only_arm_nns_functions():
    require(shutil.which("readelf"), "needs binutils")
    for architecture in preload.ARCHITECTURES.values():
        facts = subprocess.check_output(["readelf", "-dW", "--dyn-syms", preload.library_path(architecture)])
        assert b"NEEDED" not in facts
        symbols = [line.split() for line in facts.splitlines() if b" FUNC " in line]
        defined = [words[7] for words in symbols if words[6] != b"UND"]
        assert [name for name in defined if b"arm" not in name] == [b"__asan_default_options"]


@pytest.mark.parametrize("release", ["20.08", "23.08"])
def test_a_runtime_that_fails_to_start_leaves_the_programs_options_as_they_were(network, release):
    result = network.record("--", *program(release), "--off", "--fail-first")
    assert result.returncode == 0, result.stderr
    assert len(whole_times(load(network.folder / "run.pipe"))) == 5


def test_a_program_that_gave_up_on_a_stopped_recorder_is_named(network):
    script = f"kill -STOP $PPID; {peer('live-23.08')} --off; kill -CONT $PPID"
    result = network.record("--", "sh", "-c", script)
    assert result.returncode == 2
    assert len(own_times(result.stdout)) == 5
    assert "the recorder did not answer in time" in result.stderr


def test_a_recorder_with_closed_standard_streams_records_all_the_same(network):
    """The program's socket would otherwise become its standard output."""
    closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-"]
    assert network.record("--", *program("23.08"), "--off", before=closed).returncode == 0
    assert len(whole_times(load(network.folder / "run.pipe"))) == 5
