"""A board's own Python runs the wire, with nothing installed."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support import CAPTURES, ROOT, require

SCRIPT = """
import importlib, json, pkgutil, sys
import layerscope.wire
for module in pkgutil.iter_modules(layerscope.wire.__path__):
    importlib.import_module("layerscope.wire." + module.name)
from layerscope.host.replay import replay
from layerscope.wire.decoder import TimelineDecoder
decoder = TimelineDecoder()
assert not replay(sys.argv[1], [decoder]).failures and sys.version_info[:2] == (3, 8)
assert '"start_of_life"' in str(decoder.model)
print(json.dumps({kind: len(records) for kind, records in vars(decoder.model).items()}))
"""


def test_the_wire_decodes_a_capture():
    python = next(Path.home().glob(".pyenv/versions/3.8*/bin/python"), None) or shutil.which("python3.8")
    require(python, "Python 3.8 is not installed")
    name = "20.08-kws-counters.pipe"
    command = [python, "-S", "-B", "-c", SCRIPT, CAPTURES / name]
    counts = json.loads(subprocess.check_output(command, cwd=ROOT / "src"))
    assert counts == json.loads((CAPTURES / "expected.json").read_text())[name]["records"]
