"""ETDumps, benchmark_model's output and torch.profiler's traces."""

import csv
import gzip
import io
import json
import re
from collections import Counter

import polars as pl
import pytest

from layerscope import InputError, load
from layerscope.cli.main import main
from layerscope.errors import ModelMismatchError
from layerscope.trace.load import read
from layerscope.trace.source import open_bytes
from tests.readers.builders import etdump
from tests.support import ROOT, require, shared_file

PROFILES = ROOT / "tests/data/profiles"
SAMPLES = json.loads((PROFILES / "expected.json").read_text())["samples"]
TABLE = (PROFILES / "benchmark-model-a.txt").read_text()


def read_text(text):
    return read(open_bytes(text.encode(), "profile"))


def report(capsys, *arguments):
    assert main(["report", *map(str, arguments), "--json", "--warmup", "0"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("name", [name for name in SAMPLES if not name.startswith("litert")])
def test_counts_and_totals_equal_an_independent_sum(name, capsys):
    expected = SAMPLES[SAMPLES[name].get("same_as", name)]
    (network,) = report(capsys, PROFILES / name)["networks"]
    if expected["inferences"]:
        assert network["inferences"]["count"] == expected["inferences"]
        assert network["inferences"]["total_ns"] == expected["inferences_total_ns"]
    calls, totals = Counter(), Counter()
    for layer in network["layers"]:
        calls[layer["operator"]] += layer["count"]
        totals[layer["operator"]] += layer["total_ns"]
    rounding = 500 if "rounding" in expected else 0
    assert calls == {key: each["calls"] for key, each in expected["operators"].items()}
    assert totals == {
        key: pytest.approx(each["total_ns"], abs=rounding, rel=0)
        for key, each in expected["operators"].items()
    }
    assert (
        sum(layer["self_ns"] for layer in network["layers"]) <= network["inferences"]["total_ns"] + rounding
    )
    assert (network["inferences"]["median_ns"] is None) == name.startswith("benchmark")


@pytest.mark.parametrize(
    "name", ["benchmark-model-while.csv", "executorch-a.etdp", "executorch-a.pte", "torch-a.json"]
)
def test_every_command_takes_it(name, tmp_path, capsys):
    path = str(PROFILES / name)
    assert main(["view", path, "-o", str(tmp_path / "page.html")]) == 0
    assert main(["export", path, "-o", str(tmp_path / "layers.csv"), "--table", "layers"]) == 0
    assert main(["batch", path, "-o", str(tmp_path / "fleet")]) == 0
    assert pl.read_csv(tmp_path / "layers.csv").height == load(path).layers.height
    if not name.endswith(".pte"):
        assert main(["diff", path, path]) == 0


def test_a_pte_gives_operators_backends_and_shapes():
    trace = load(PROFILES / "executorch-a.etdp", PROFILES / "executorch-a.pte")
    kernels = trace.layers.filter(backend="kernel").select("operator", "input_shapes", "output_shapes")
    image = [[1, 16, 32, 32]]
    assert kernels.rows() == [("aten::erf.out", image, image), ("aten::mean.out", image, [[1, 16]])]
    assert trace.layers.filter(backend="XnnpackBackend").height == 13
    assert trace.phases.filter(depth=0).select("name", "duration_ns").rows() == [("load", 1_088_423)]


def test_an_etdump_in_cycles(capsys):
    (network,) = report(capsys, PROFILES / "executorch-a.etdp", "--cycles", "250MHz")["networks"]
    assert network["inferences"]["total_ns"] == 4 * SAMPLES["executorch-a.etdp"]["inferences_total_ns"]


def test_an_etdump_that_is_cut_short_says_so():
    with pytest.raises(InputError, match="should have 32,688 bytes, and ends at byte 20,000"):
        read(open_bytes((PROFILES / "executorch-a.etdp").read_bytes()[:20_000], "dump"))


LOG = """INFO: STARTING!
INFO: Graph: [/data/local/tmp/vww.tflite]
INFO: count=4000 first=900 curr=80 min=70 max=900 avg=81.5 std=20
INFO: count=50 first=90 curr=80 min=75 max=130 avg=82.25 std=6
INFO: Inference timings in us: Init: 1500, First inference: 900, Warmup (avg): 81.5, Inference (avg): 82.25
INFO: """
SAVED_FORMS = {
    "spaces": lambda text: text.expandtabs(),
    "one space": lambda text: re.sub(r"[ \t]+", " ", text),
    "web page": lambda text: text.expandtabs().replace(" ", "\xa0"),
    "Windows": lambda text: text.replace("\n", "\r\n"),
    "logcat": lambda text: "".join(
        f"12-31 23:59:{row % 60:02}.120  812  {990 + row} I tflite  : {line}\n"
        for row, line in enumerate(text.splitlines())
    ),
    "syslog": lambda text: "".join(
        f"{'Jan 31' if row < 30 else 'Feb  1'} 23:59:59 pi run[8]: {line}\n".replace("\t", "#011")
        for row, line in enumerate(text.splitlines())
    ),
    "start column": lambda text: re.sub(
        r"(?m)^(\t[^\t]+)(?=\t +\d+\.\d+\t.*%.*\t)", r"\1\t   12.345", text
    ).replace("[node type]", "[node type]\t [start]"),
    "no introduction": lambda text: re.sub(r".*Profiling Info.*\n", "", text),
    "no titles": lambda text: re.sub(r".*=====.*\n", "", text),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_benchmark_as_people_save_it(form):
    clean, saved = read_text(LOG + TABLE), read_text(SAVED_FORMS[form](LOG + TABLE))
    assert saved.layers.equals(clean.layers) and saved.layer_totals.equals(clean.layer_totals)
    assert saved.network_totals.rows() == [(0, 50, 50 * 82_250, False, 75_000, 130_000, 6_000, None)]
    assert (saved.networks["name"][0], saved.phases["duration_ns"][0], saved.problems) == (
        "vww.tflite",
        1_500_000,
        (),
    )


@pytest.mark.parametrize("separator", ",;")
def test_the_csv_form_after_a_spreadsheet(separator):
    clean, saved = (PROFILES / "benchmark-model-a.csv").read_text(), io.StringIO()
    rows = [[*line.split(","), "", ""] for line in clean.splitlines()]
    csv.writer(saved, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    text = re.sub(r'(" \d+)\.(\d+%?")', r"\1,\2", saved.getvalue()) if separator == ";" else saved.getvalue()
    assert read_text(text).layers.equals(read_text(clean).layers)
    assert read_text(text).layer_totals.equals(read_text(clean).layer_totals)


def test_the_oldest_form_with_a_delegate_as_one_row():
    trace = read_text("""Average inference timings in us: Warmup: 9e+06, Init: 3, no stats: 8.45428e+06
============================== Run Order ==============================
	[node type]	[start]	[first]	[avg ms]	[%]	[cdf%]	[mem KB]	[times called]	[Name]
	Vx Delegate	0.000	6000.1	6000.000	75.000%	75.000%	0.000	0	[a, b]:70
	SOFTMAX	6000.0	2000.1	2000.000	25.000%	100.000%	0.000	0	[out]

Timings (microseconds): count=5 curr=8000000(all same)
""")
    assert trace.layers.select("operator", "backend", "model_index").rows() == [
        ("PreCompiled", "Vx Delegate", None),
        ("SOFTMAX", "builtin", None),
    ]
    assert trace.layer_totals["executions", "cost_ns"].rows() == [(5, 30 * 10**9), (5, 10**10)]
    assert trace.network_totals["total_ns"][0] == 5 * 8_454_280_000


def test_missing_rows_and_dropped_events_are_problems():
    lines = TABLE.splitlines(keepends=True)
    first = next(row for row, line in enumerate(lines) if "IGEMM:0" in line)
    assert "83.8% of its time" in read_text("".join(lines[:first] + lines[first + 1 :])).problems[0].message
    assert {problem.kind for problem in read_text("".join(lines[: first + 3])).problems} == {
        "assumed",
        "truncated",
    }
    assert read_text("Warning: Dropping ProfileBuffer event.\n" + TABLE).problems[0].kind == "loss"


def test_two_benchmarks_in_one_log_are_two_runs():
    assert read_text(LOG + TABLE + LOG + TABLE).network_totals["inferences"].to_list() == [50, 50]
    assert len(read_text(TABLE + TABLE).processes) == 2
    after_an_unprofiled_one = read_text(f"{LOG}Graph: [other.tflite]\n{TABLE}")
    assert after_an_unprofiled_one.network_totals.equals(read_text(TABLE).network_totals)


def test_xnnpacks_steps_find_their_operators():
    model = shared_file("models/vww_96_int8.tflite")
    events, table = (
        load(PROFILES / name, model) for name in ("litert-events-a.json", "benchmark-model-a.txt")
    )
    assert (events.layers["macs"].sum(), events.problems) == (7_489_664, ())
    # One row of the table holds operators 2 and 29.
    assert table.layers.filter(pl.col("macs") > 0)["model_index"].to_list() == [0, 1, *range(3, 27)]
    with pytest.raises(ModelMismatchError, match="operator"):
        load(PROFILES / "litert-events-a.json", shared_file("models/kws_ref_model.tflite"))


def test_a_benchmark_with_a_resized_input_gets_no_false_macs(tmp_path):
    model = shared_file("models/vww_96_int8.tflite")
    for shape, has_macs in (("1,96,96,3", True), ("4,96,96,3", False)):
        (tmp_path / "log.txt").write_text(f"INFO: Input shapes: [{shape}]\n{LOG}{TABLE}")
        assert bool(load(tmp_path / "log.txt", model).layers["macs"].count()) == has_macs


def test_inner_operators_are_kernels_with_their_self_time():
    trace, expected = load(PROFILES / "torch-a.json"), SAMPLES["torch-a.json"]["self"]
    totals = dict(trace.kernels.group_by("name").agg(pl.col("duration_ns").sum()).rows())
    for name in ("aten::mkldnn_convolution", "aten::_convolution", "aten::copy_"):
        assert totals[name] == expected[name]["total_ns"]
    assert trace.layers["macs"][0] == 16 * 32 * 32 * 27


def test_a_torch_trace_as_people_save_it(tmp_path):
    data, clean = (PROFILES / "torch-a.json").read_bytes(), load(PROFILES / "torch-a.json")
    for saved in (gzip.compress(data), b"log {1}\n" + data + b"\ndone {2}\n", data.replace(b"\n", b"\r\n")):
        trace = read(open_bytes(saved, "trace"))
        assert trace.spans.equals(clean.spans) and not trace.problems
    unmarked = json.dumps(json.loads((PROFILES / "torch-unmarked.json").read_text()), indent=1)
    assert read_text(unmarked.replace("\n", "\r\n", 2000)).inferences.height == 4
    half = len(data) // 2
    for saved in (data[:half], data[:half] + b'\n"\n' + data[half:]):
        trace = read(open_bytes(saved, "trace"))
        assert trace.problems[0].kind == "truncated"
        assert trace.inferences["whole"].to_list() == [True] * (trace.inferences.height - 1) + [False]


def test_a_torch_trace_keeps_its_shapes_when_a_tool_has_written_its_integers_as_floats():
    text = (PROFILES / "torch-unmarked.json").read_text()
    assert read_text(json.dumps(json.loads(text, parse_int=float))).layers.equals(read_text(text).layers)


def test_gpu_kernels_are_the_cost():
    def event(cat, name, ts, dur, link, tid=1):
        return {
            "ph": "X",
            "cat": cat,
            "name": name,
            "ts": ts,
            "dur": dur,
            "tid": tid,
            "args": {"External id": link},
        }

    events = [
        event("user_annotation", "step", 0, 100, 1),
        event("cpu_op", "aten::linear", 1, 10, 2),
        event("cpu_op", "aten::addmm", 2, 8, 3),
        event("cpu_op", "aten::view", 20, 1, 4),
        event("kernel", "gemm", 30, 50, 3, tid=7),
    ]
    trace = read_text(json.dumps({"traceEvents": events}))
    assert trace.spans["cost_ns"].to_list() == [50_000, 1_000]
    assert trace.layers["backend", "timing"].rows() == [("torch-cuda", "kernels"), (None, "wall")]


@pytest.mark.parametrize("mode", ["modules", "annotated", "lengths"])
def test_the_real_profiler_in_its_other_modes(mode, tmp_path):
    try:
        import torch
    except ImportError:
        require(False, "PyTorch is not installed")
    model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    inputs = [torch.ones(rows if mode == "lengths" else 3, 8) for rows in (3, 5, 3, 5)]
    with (
        torch.no_grad(),
        torch.profiler.profile(record_shapes=True, with_stack=mode == "modules") as profiler,
    ):
        torch.zeros(1)
        for each in inputs:
            if mode == "modules":
                model(each)
            else:
                with torch.profiler.record_function("inference"):
                    model(each)
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = load(tmp_path / "trace.json")
    theirs = {row.key: row.cpu_time_total * 1000 for row in profiler.key_averages()}
    linear = trace.layers.filter(operator="aten::linear")
    assert trace.spans.join(linear, on="layer")["cost_ns"].sum() == pytest.approx(
        theirs["aten::linear"], abs=8
    )
    assert (trace.inferences.height, trace.problems) == (4, ())
    assert trace.layers.filter(pl.col("network").is_null())["operator"].to_list() == ["aten::zeros"]
    assert linear["macs"].to_list() == ([None, None] if mode == "lengths" else [96, 24])
    if mode == "modules":
        assert linear["name"][1] == "Sequential_0/Linear_1/aten::linear"
    if mode == "lengths":
        assert trace.inferences["input_shapes"].to_list() == [[[rows, 8]] for rows in (3, 5, 3, 5)]


@pytest.mark.parametrize("generated", [[], ["graph_0_cpp_fused_relu_1"]])
def test_a_compiled_model_is_not_one_layer(generated):
    """The names and categories are those of torch 2.13."""
    call = [
        ("cpu_op", "Torch-Compiled Region: 0/0", 0, 70),
        ("user_annotation", "## Call CompiledFxGraph fl3xzkg7 ##", 10, 50),
        ("cpu_op", "aten::convolution", 20, 25),
        *(("cpu_op", name, 50, 5) for name in generated),
    ]
    events = [
        {"ph": "X", "cat": cat, "name": name, "ts": start + ts, "dur": dur}
        for start in (0, 100, 200)
        for cat, name, ts, dur in call
    ]
    trace = read_text(json.dumps({"traceEvents": events}))
    assert trace.layers["name"].to_list() == ["aten::convolution", *generated]
    assert trace.inferences["duration_ns"].to_list() == [70_000] * 3
    assert ["KERNEL_PROFILE=1" in problem.message for problem in trace.problems] == (
        [] if generated else [True]
    )


def test_a_method_that_begins_like_another_is_a_network_of_its_own():
    short = ["native_call_addmm.out", "native_call_relu.out"]
    trace = read(open_bytes(etdump([short, [*short, "native_call_addmm.out"]] * 2), "dump"))
    assert trace.inferences["network", "duration_ns"].rows() == [(0, 20), (0, 20), (1, 30), (1, 30)]


def test_the_branches_of_a_method_are_one_network_and_its_jumps_are_no_operators():
    runs = [["JF_CALL", "native_call_sin.out", "MOVE_CALL"], ["JF_CALL", "", "", "native_call_cos.out"]]
    trace = read(open_bytes(etdump(runs), "dump"))
    assert trace.layers["network", "model_index"].rows() == [(0, None), (0, 1), (0, None), (0, 3)]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("mode", ["marked preprocessing", "marked part", "TorchScript"])
def test_the_inferences_of_a_torch_trace_hold_the_model(mode, tmp_path):
    try:
        import torch
    except ImportError:
        require(False, "PyTorch is not installed")
    first = torch.nn.Conv1d(2, 3, 5, padding="same")
    rest = torch.nn.Sequential(torch.nn.Conv1d(3, 4, 1), torch.nn.ConvTranspose1d(4, 2, 3))
    x = torch.ones(1, 2, 10)
    traced = torch.jit.trace(torch.nn.Sequential(first, rest), x) if mode == "TorchScript" else None
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profiler:
        for _ in range(4):
            if traced:
                traced(x)
                continue
            with torch.profiler.record_function("step"):
                y = first(x) if mode == "marked part" else x * 2
            rest(y if mode == "marked part" else first(y))
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = load(tmp_path / "trace.json")
    assert (trace.inferences.height, trace.layers["network"].null_count()) == (4, 0)
    assert trace.layers.filter(pl.col("macs") > 0)["macs"].to_list() == [300, 120, 240]
