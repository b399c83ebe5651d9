import json
import os
import subprocess
import sys

import pytest

import layerscope
from benchmarks.shapes import SHAPES
from layerscope.cli.main import main
from layerscope.wire.labels import WellKnown
from tests.support import CAPTURES, EVENT_LOGS, LAYERSCOPE
from tests.support import layerscope as run_command
from tools.synthetic import Runtime

VWW = CAPTURES / "23.08-vww.pipe"
ONE_NETWORK = [*(path for path in sorted(CAPTURES.rglob("*.pipe")) if "threads" not in path.name)]


@pytest.fixture
def report(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*args):
        assert main(["report", *map(str, args)]) == 0
        return capsys.readouterr().out

    return run


def table_rows(text):
    return [line.split()[0] for line in text.splitlines() if " CpuRef " in line and line.startswith("  ")][
        :-1
    ]


@pytest.mark.parametrize("path", [*ONE_NETWORK, *sorted(EVENT_LOGS.iterdir())], ids=lambda path: path.name)
def test_fits_one_screen(report, path):
    lines = report(path).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80


def test_layers_come_by_cost_and_the_rest_is_folded(report):
    layers = json.loads(report(VWW, "--json"))["networks"][0]["layers"]
    by_cost = [layer["name"] for layer in sorted(layers, key=lambda layer: -layer["total_ns"])]
    text = report(VWW, "--top", "6")
    assert [name for name in table_rows(text) if name in by_cost] == by_cost[:6]
    assert "56 constants" in text
    assert "53 more" in text


def test_all_sort_and_filter(report):
    layers = json.loads(report(VWW, "--json"))["networks"][0]["layers"]
    everything = report(VWW, "--all", "--sort", "order")
    assert all(layer["name"] in everything for layer in layers)
    assert everything.index("Conv2D:0:0 ") < everything.index("Conv2D:0:2 ") < everything.index("Softmax")
    filtered = report(VWW, "--filter", "softMAX")
    assert "\n  Softmax:0:30 " in filtered
    assert "\n  Conv2D" not in filtered
    assert "No layer matches" in report(VWW, "--filter", "nothing")


def test_a_warm_up_longer_than_the_run_says_so(report):
    assert "leaves no inference" in report(VWW, "--warmup", "9")
    assert json.loads(report(VWW, "--warmup", "9", "--json"))["networks"][0]["inferences"]["count"] == 0


def test_no_timeline_names_the_option(report):
    assert "m_TimelineEnabled" in report(CAPTURES / "23.08-no-timeline.pipe")


def test_names_stay_text(report, tmp_path):
    runtime = Runtime()
    network = runtime.network(1)
    runtime.mark(network.layers[1], WellKnown.NAME, "\x1b[2J[red]a\nb")
    runtime.describe(network)
    runtime.infer(network, [1, 1000, 1])
    (path := tmp_path / "a b.pipe").write_bytes(bytes(runtime))
    text = report(path)
    assert "\\x1b[2J[red]a\\nb" in text
    assert "\x1b" not in text


def test_standard_input_gives_the_files_result(report):
    piped = subprocess.run(
        [*LAYERSCOPE, "report", "-", "--json"], input=VWW.read_bytes(), capture_output=True
    )
    assert json.loads(piped.stdout)["networks"] == json.loads(report(VWW, "--json"))["networks"]


def test_demo_saves_its_capture_and_overwrites_nothing(tmp_path):
    first, second = (run_command("demo", "--save", tmp_path / "demo.pipe") for _ in range(2))
    assert "30 inferences" in first.stdout
    assert layerscope.load(tmp_path / "demo.pipe").inferences.height == 30
    assert (second.returncode, second.stderr.count("\n")) == (2, 1)


def test_a_small_report_does_not_load_numba():
    script = (
        "import sys; from layerscope.cli.main import main; main(['demo']); sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*LAYERSCOPE, "demo"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_colour_follows_the_environment():
    forced = {**os.environ, "FORCE_COLOR": "1", "TERM": "xterm"}
    assert "\x1b[36m" in run_command("demo", env=forced).stdout
    assert "\x1b[36m" not in run_command("demo", env={**forced, "NO_COLOR": "1"}).stdout


def test_a_terminal_without_unicode_gets_the_report():
    result = run_command("demo", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (result.returncode, "642 us" in result.stdout) == (0, True)


def test_completion_completes_commands_and_options():
    script = run_command("completion", "bash").stdout
    ask = 'COMP_WORDS=(layerscope report --wa); COMP_CWORD=2; _shtab_layerscope; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash", "-c", f"{script}\n{ask}"], capture_output=True).stdout == b"--warmup\n"


def test_import_is_light_and_every_public_name_exists():
    script = "import sys, layerscope; sys.exit(bool({'numpy', 'polars', 'rich'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    assert all(getattr(layerscope, name).__name__ == name for name in layerscope.__all__)


def test_counters_alone_get_a_line_each(report, tmp_path):
    (path := tmp_path / "counters.pipe").write_bytes(b"".join(SHAPES["counters-only"](4600)))
    assert report(path).count("\n  counter ") == 5
