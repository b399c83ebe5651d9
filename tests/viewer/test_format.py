"""The page writes numbers and names as the terminal does: both are tested from one table."""

import json
import shutil
import subprocess

from layerscope.reporters.viewer.page import STATIC
from tests.support import ROOT, require

CASES = json.loads((ROOT / "tests/data/formatting.json").read_text())
# The page gets its labels from Python, so it has no function for them.
JAVASCRIPT_NAMES = {
    **{name: name for name in ("duration", "significant", "percent", "quantity", "counted")},
    **{name: name for name in ("printable", "shortened")},
    "byte_size": "byteSize",
    "shapes_text": "shapesText",
}


def test_javascript_gives_the_texts_of_the_table():
    require(shutil.which("node"), "Node.js is not installed")
    calls = [
        f"{function}(...{json.dumps(arguments)})"
        for name, function in JAVASCRIPT_NAMES.items()
        for *arguments, _ in CASES[name]
    ]
    script = (STATIC / "app/format.js").read_text(
        "utf-8"
    ) + f"console.log(JSON.stringify([{','.join(calls)}]))"
    done = subprocess.run(
        ["node", "--input-type=module"], input=script.encode(), capture_output=True, check=True
    )
    assert json.loads(done.stdout) == [case[-1] for name in JAVASCRIPT_NAMES for case in CASES[name]]
