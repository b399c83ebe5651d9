import importlib.util
import json

import pytest

from layerscope.cli.main import main
from tests.host.conftest import network  # noqa: F401
from tests.host.test_remote import ssh  # noqa: F401
from tests.support import require


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def needs(module):
    require(importlib.util.find_spec(module), f"{module} is not installed")


@pytest.fixture
def models():
    """The builders of small models, which need LiteRT's schema."""
    needs("ai_edge_litert")
    from tools import make_models

    return make_models


@pytest.fixture
def small_tflite(models, tmp_path):
    (tmp_path / "small.tflite").write_bytes(models.classifier(size=16))
    return "small.tflite"


@pytest.fixture
def command(capsys):
    """Runs layerscope in this process, and returns its output: as a value if it is JSON."""

    def run(*words, status=0):
        assert main(list(map(str, words))) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        if "--json" in words and printed.out:
            return json.loads(printed.out)
        return printed.err if status else printed.out

    return run
