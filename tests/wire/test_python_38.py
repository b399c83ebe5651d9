"""A board's own Python runs the wire, with nothing installed."""

import json
import subprocess

from tests.support import CAPTURES, EXPECTED, ROOT, python_38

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
    name = "20.08-kws-counters.pipe"
    command = [python_38(), "-S", "-B", "-c", SCRIPT, CAPTURES / name]
    counts = json.loads(subprocess.check_output(command, cwd=ROOT / "src"))
    assert counts == EXPECTED[name]["records"]
