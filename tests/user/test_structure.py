"""Rules of the architecture that import-linter cannot state."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests.support import ROOT

SOURCE = ROOT / "src/layerscope"
RUNTIME_WORDS = re.compile(
    r"arm ?nn|cpuref|cpuacc|gpuacc|ExecuteNetwork|onnx|ExecutionProvider|torch|litert|tflite|xnnpack|etdump|"
    r"benchmark_model|\bcuda|\bethos|\bneon\b|opencl",
    re.IGNORECASE,
)


def test_analysis_and_reporters_name_no_runtime():
    files = [
        path
        for package in ("analysis", "reporters")
        for path in (SOURCE / package).rglob("*")
        if path.suffix in (".py", ".js", ".css", ".html") and "vendor" not in path.parts
    ]
    assert len(files) > 50
    assert [(path.name, word) for path in files for word in RUNTIME_WORDS.findall(path.read_text())] == []


def test_no_two_classes_share_a_name():
    nodes = (node for path in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    uses = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in uses.items() if count > 1] == []


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("layerscope", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
