"""What is sent to a board, and what the command's environment holds."""

import io
import re
import subprocess
import sys
import zipfile

from layerscope.host.collector import Collector
from layerscope.host.plan import Plan
from layerscope.host.remote import board_files, importer_source
from layerscope.run.python_archive import with_python_archive
from tests.support import python_38, socket_name


def run_from_memory(files, source, folder):
    program = (importer_source(files) + source).encode()
    return subprocess.run([python_38(), "-I", "-S", "-B"], input=program, cwd=folder, capture_output=True)


def test_every_module_of_the_bundle_imports_on_python_38_with_nothing_installed(tmp_path):
    files = board_files()
    modules = [name[:-3].replace("/", ".").replace(".__init__", "") for name in files if name.endswith(".py")]
    assert "layerscope.host.agent" in modules
    result = run_from_memory(files, "\n".join(f"import {module}" for module in modules), tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_bundle_follows_nested_packages(tmp_path):
    files = board_files(["trace"])
    assert "layerscope/trace/readers/armnn/pipe/__init__.py" in files
    files = dict.fromkeys(files, b"") | {"layerscope/trace/readers/armnn/deep.py": b"print(__name__)"}
    result = run_from_memory(files, "import layerscope.trace.readers.armnn.deep", tmp_path)
    assert result.stdout == b"layerscope.trace.readers.armnn.deep\n"


def test_the_command_gets_the_plans_variables_and_python_archive(tmp_path, monkeypatch):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("ours.py", "import os; print(os.environ['GREETING'])")
    (tmp_path / "theirs.py").write_text("print('theirs')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-c", "import ours, theirs"]
    plan = Plan(command, socket_name(), environment=[("GREETING", "ours")], python_archive=archive.getvalue())
    with open(tmp_path / "log", "w") as log, Collector(None, plan, log=log) as collector:
        assert collector.wait().status == 0
    assert (tmp_path / "log").read_text() == "ours\ntheirs\n"


def test_a_stale_python_path_loads_nothing_from_the_file_that_takes_its_place(tmp_path):
    plan = with_python_archive(Plan(["printenv", "PYTHONPATH"], socket_name()))
    with open(tmp_path / "log", "w") as log, Collector(None, plan, log=log) as collector:
        assert collector.wait().status == 0
    inside = re.match(r"/proc/\d+/fd/\d+([^:\n]*)", (tmp_path / "log").read_text())[1]
    with zipfile.ZipFile(tmp_path / "other", "w") as other:
        for folder in ("", with_python_archive(plan).python_folder + "/"):
            other.writestr(f"{folder}sitecustomize.py", "print('foreign')")
    stale = {"PYTHONPATH": f"{tmp_path}/other{inside}"}
    assert subprocess.check_output([sys.executable, "-c", ""], env=stale, stderr=subprocess.STDOUT) == b""
