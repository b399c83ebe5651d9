"""`layerscope record -- python app.py`, where app.py and its environment know nothing of layerscope."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from layerscope.trace.load import load
from tests.support import ROOT, layerscope, python_38, require, socket_name
from tests.target.scripted import kinds

# The interpreter without its virtual environment reads no .pth file, and so cannot import layerscope.
BARE_PYTHON = os.path.realpath(sys.executable)
SESSION = """
import numpy as np, onnxruntime as ort
def run(session, rows=1):
    return session.run(None, {"x": np.ones((rows, 4), np.float32)})[0]
"""


def packages_with(name):
    spec = importlib.util.find_spec(name)
    require(spec, f"{name} is not installed")
    return str(Path(spec.origin).parent.parent)


@pytest.fixture
def folder(tmp_path):
    packages_with("onnx")
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["y"], "dense"),
        helper.make_node("Softplus", ["y"], ["z"], "bend"),
        helper.make_node("Reshape", ["z", "pair"], ["out"], "fold"),  # fails for more than one row
    ]
    constants = {"w": np.ones((4, 2), np.float32), "pair": np.array([2], np.int64)}
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 4])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [2])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    return tmp_path


def record(folder, source, *options, command=(BARE_PYTHON, "app.py"), paths=(), status=0):
    (folder / "app.py").write_text(SESSION + textwrap.dedent(source))
    environment = {**os.environ, "PYTHONPATH": ":".join([*paths, packages_with("onnxruntime")])}
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    arguments = ["record", "--no-report", "--socket", socket_name(), "-o", "run.pipe", *options]
    result = layerscope(*arguments, "--", *command, cwd=folder, env=environment)
    assert result.returncode == status, result.stderr
    return result


def counts(trace):
    """For each network: its whole and its failed inferences, and the names of its layers."""
    return {
        name: (
            *trace.inferences.filter(network=network).select("whole", "failed").sum().row(0),
            trace.layers.filter(network=network)["name"].to_list(),
        )
        for network, name in trace.networks.select("network", "name").rows()
    }


NODES = ["dense", "bend", "fold"]


@pytest.mark.parametrize("over_ssh", [False, True])
def test_sessions_get_their_nodes_and_the_program_notices_nothing(folder, tmp_path_factory, over_ssh):
    own = tmp_path_factory.mktemp("own")
    (own / "sitecustomize.py").write_text("MARK = 'mine'")
    (own / "ssh").write_text('#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n')
    (own / "ssh").chmod(0o755)
    source = """
        import importlib.util, sitecustomize, sys
        options = ort.SessionOptions()
        options.log_severity_level = 4
        first = ort.InferenceSession("model.onnx", options)
        unused = ort.InferenceSession("model.onnx", options)
        second = ort.InferenceSession(open("model.onnx", "rb").read(), first.get_session_options())
        print([run(first) for _ in range(3)], run(second))
        del second
        for inputs in ({}, {"x": np.ones((2, 4), np.float32)}, {"x": np.ones((1, 4), np.int32)}):
            try:
                first.run(None, inputs)
            except Exception as error:
                print(type(error))
        print(repr(first.end_profiling()), options.enable_profiling, options.profile_file_prefix, run(first))
        print(sitecustomize.MARK, sys.path, importlib.util.find_spec("layerscope"), "torch" in sys.modules)
    """
    command = ["sh", "-c", f"env {BARE_PYTHON} app.py; true"]
    remote = ["--ssh", "board", "--ssh-command", own / "ssh", "--remote-python", python_38()]
    result = record(folder, source, *(remote if over_ssh else ()), command=command, paths=[str(own)])
    environment = {"PYTHONPATH": f"{own}:{packages_with('onnxruntime')}", "PATH": os.defpath}
    assert result.stdout == subprocess.check_output(command, cwd=folder, env=environment, text=True)
    assert result.stdout.split()[-2:] == ["None", "False"]
    assert {file.name for file in folder.iterdir() if not file.name.startswith("run.")} == {
        "app.py",
        "model.onnx",
    }
    trace = load(folder / "run.pipe")
    assert counts(trace) == {"model.onnx": (4, 3, NODES), "tiny": (1, 0, NODES)}
    assert [(process.name, process.runtime) for process in trace.processes] == [("app.py", "onnxruntime")]


def test_outermost_modules_are_networks_beside_the_sessions(folder):
    source = """
        import gc, time, weakref, torch
        from torch import nn
        models = [nn.Sequential(nn.Linear(4, 4), nn.ReLU()) for _ in range(2)]
        session, x = ort.InferenceSession("model.onnx"), torch.ones(4)
        list(torch.utils.data.DataLoader([x], batch_size=None, collate_fn=nn.Tanh(), num_workers=1))
        start = time.monotonic_ns()
        for _ in range(3):
            assert torch.equal(models[0](x), torch.relu(nn.functional.linear(x, *models[0].parameters())))
            nn.Softmax(0)(models[1](x))
            run(session)
        print(start, time.monotonic_ns())
        with torch.profiler.profile():
            models[0](x)
        class Unhashable(nn.Identity):
            __hash__ = None
        assert Unhashable()(x) is x
        reference = weakref.ref(models.pop())
        gc.collect()
        assert reference() is None
    """
    start, end = map(int, record(folder, source, paths=[packages_with("torch")]).stdout.split())
    trace = load(folder / "run.pipe")
    assert counts(trace) == {
        "model.onnx": (3, 0, NODES),
        "Sequential": (3, 0, ["0", "1"]),
        "Sequential (2)": (3, 0, ["0", "1"]),
        "Softmax": (3, 0, ["Softmax"]),
    }
    assert "Resident memory" in trace.counter_tracks["name"]
    assert trace.inferences["start_ns"].is_between(start, end).all()
    assert (trace.layers["macs"].sum(), trace.problems) == (8 + 2 * 16, ())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_that_a_pool_terminates_keep_their_layers(folder, method):
    source = f"""
        import multiprocessing
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = ort.InferenceSession("model.onnx", options)
        def job(_):
            run(session)
        if __name__ == "__main__":
            job(0)
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(job, range(10))
            job(0)
    """
    record(folder, source)
    parent, *workers = (counts(load(file)) for file in [folder / "run.pipe", *folder.glob("run.[0-9].pipe")])
    assert parent == {"model.onnx": (2, 0, NODES)}
    assert sum(worker["model.onnx"][0] for worker in workers) == 10
    assert all(worker["model.onnx"][2] == NODES for worker in workers)


def test_sigterm_ends_a_program_whose_main_thread_it_did_not_wake(folder):
    source = """
        import signal, threading, time
        run(ort.InferenceSession("model.onnx"))
        def terminate_this_thread():
            time.sleep(0.3)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        threading.Thread(target=terminate_this_thread).start()
        threading.Event().wait()
    """
    record(folder, source, status=128 + 15)
    assert counts(load(folder / "run.pipe")) == {"model.onnx": (1, 0, NODES)}


def test_runs_while_the_timeline_is_off_are_left_out(folder):
    source = """
        import sys
        session = ort.InferenceSession("model.onnx")
        run(session)
        profiler = sys.modules["_layerscope.target.unedited.program"].profiler()
        recorded = 1
        while profiler.is_recording:
            run(session)
            recorded += 1
        for _ in range(100):
            run(session)
        print(recorded)
    """
    recorded = int(record(folder, source, "--inferences", "5").stdout)
    # The timeline can go off between the program's question and its run.
    assert counts(load(folder / "run.pipe")) in [
        {"model.onnx": (recorded - late, 0, NODES)} for late in (0, 1)
    ]


def test_a_profile_ends_at_its_memory_limit_and_later_runs_keep_their_times(folder):
    source = """
        import sys
        session = ort.InferenceSession("model.onnx")
        run(session), run(session)
        sys.modules["_layerscope.target.unedited.onnx_sessions"].MEMORY_LIMIT = -1
        run(session), run(session), run(session)
    """
    record(folder, source)
    assert counts(load(folder / "run.pipe")) == {
        "model.onnx": (2, 0, NODES),
        "model.onnx, later runs without layers": (3, 0, []),
    }


def test_a_program_that_dies_keeps_the_times_of_its_runs(folder):
    source = """
        import os, sys, time
        session = ort.InferenceSession("model.onnx")
        run(session)
        profiler = sys.modules["_layerscope.target.unedited.program"].profiler()
        with profiler.span("sent"):
            pass
        while not profiler.stats.spans_written:
            time.sleep(0.01)
        os._exit(0)
    """
    record(folder, source)
    trace = load(folder / "run.pipe")
    assert (counts(trace), kinds(trace)) == ({"model.onnx": (1, 0, [])}, ["not-closed"])


def test_a_session_that_the_program_profiles_is_left_alone(folder):
    source = """
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, "mine"
        session = ort.InferenceSession("model.onnx", options)
        run(session)
        print(session.end_profiling())
    """
    result = record(folder, source, status=2)
    assert "profiles a session itself" in result.stderr
    assert load(folder / result.stdout.strip()).layers["name"].to_list() == NODES


@pytest.mark.parametrize("sends", [False, True])
def test_a_program_that_writes_the_same_name_keeps_its_file_and_only_its_own_spans(folder, sends):
    source = f"""
        import os, layerscope
        session = ort.InferenceSession("model.onnx")
        run(session)
        collector = {sends} and os.environ["LAYERSCOPE_PYTHON_SOCKET"]
        with layerscope.Profiler(file="run.pipe", collector=collector) as profiler:
            with profiler.inference("mine"), profiler.span("step"):
                run(session)
    """
    record(folder, source, paths=[str(ROOT / "src")], status=0 if sends else 2)
    trace = load(folder / "run.pipe")
    assert (counts(trace), trace.problems) == ({"mine": (1, 0, ["step"])}, ())


def test_another_python_program_imports_nothing_more(folder):
    command = [
        python_38(),
        "-c",
        "import sys; print(sorted({*sys.modules} - {'sitecustomize'}), sys.path[1:])",
    ]
    environment = {**os.environ, "PYTHONPATH": packages_with("onnxruntime"), "PYTHONDONTWRITEBYTECODE": "1"}
    expected = subprocess.check_output(command, env=environment, text=True)
    assert record(folder, "", command=command, status=2).stdout == expected


def test_the_program_sees_no_handler_of_ours_and_keeps_its_open_files(folder):
    source = """
        import os, resource, signal
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        sessions = [ort.InferenceSession("model.onnx", options) for _ in range(40)]
        run(sessions[0]), run(sessions[-1])
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        assert signal.set_wakeup_fd(-1) == -1
        earlier = signal.signal(signal.SIGTERM, lambda *args: earlier(*args) if callable(earlier) else None)
        os.kill(os.getpid(), signal.SIGTERM)
        run(sessions[0])
    """
    assert record(folder, source).stderr.count("the limit on open files") == 40 - 8
    assert counts(load(folder / "run.pipe")) == {"model.onnx": (2, 0, NODES)}


def test_runs_after_the_runtime_has_filled_its_profile_keep_their_times(folder):
    source = """
        session = ort.InferenceSession("model.onnx")
        run(session), run(session)
        session._sess.end_profiling()  # as when it has a million events
        run(session), run(session), run(session)
    """
    record(folder, source)
    assert counts(load(folder / "run.pipe")) == {
        "model.onnx": (2, 0, NODES),
        "model.onnx, later runs without layers": (3, 0, []),
    }


def test_counters_only_records_no_run_before_the_recorder_has_answered(folder):
    source = """
        session = ort.InferenceSession("model.onnx")
        for _ in range(30):
            run(session)
    """
    record(folder, source, "--counters-only")
    assert load(folder / "run.pipe").inferences.height == 0
