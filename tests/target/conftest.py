import pytest

from tests.target.scripted import Host


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.pipe"


@pytest.fixture
def host():
    with Host() as host:
        yield host
