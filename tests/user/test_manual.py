"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.readers.builders import small_onnx, small_tflite
from tests.support import ROOT

PAGES = {
    path.stem: path
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
}
EXAMPLES = {name: re.findall(r"```python\n(.*?)```", path.read_text(), re.S) for name, path in PAGES.items()}
# Their own tests also check what each example does.
TESTED_ELSEWHERE = ("protocol", "python", "pytorch")


@pytest.mark.parametrize(
    "page", [name for name, found in EXAMPLES.items() if found and name not in TESTED_ELSEWHERE]
)
def test_the_python_examples_run(page, tmp_path):
    for name in ("run", "before", "after"):
        shutil.copy(ROOT / "src/layerscope/data/demo.pipe", tmp_path / f"{name}.pipe")
    small_onnx(tmp_path / "model.onnx", batch="batch")
    small_tflite(tmp_path / "model.tflite")
    for example in EXAMPLES[page]:
        (tmp_path / "example.py").write_text(example)
        done = subprocess.run(
            [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, example + done.stderr


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES.values():
        for link in re.findall(
            r"\]\((?!http)([^)\s]+)\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        ):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
