"""`batch` on a real Dask scheduler. FLEET_FILES=2000 runs these at full size."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from layerscope.errors import LayerscopeError
from layerscope.fleet.update import batch
from tests.export.support import assert_same_data_set, make_farm

FILES = int(os.environ.get("FLEET_FILES", 60))
LOOPBACK_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path):
    """Yields the scheduler's address, its process, and those of two workers that nothing restarts."""
    import distributed

    contact = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def start(program, *options):
            command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *LOOPBACK_ONLY, *options]
            process = stack.enter_context(
                subprocess.Popen([*command, "--scheduler-file", contact], cwd=tmp_path)
            )
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        workers = [
            start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", ".") for _ in range(2)
        ]
        while not (contact.exists() and contact.read_text().rstrip().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(contact.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, scheduler, workers


def test_a_cluster_gives_the_local_data_set_even_as_it_dies(cluster, tmp_path):
    address, scheduler, workers = cluster
    farm = tmp_path / "farm"
    make_farm(farm, FILES)
    (farm / "bad.pipe").write_bytes(b"rubbish")
    local = batch([farm], tmp_path / "local", jobs=2).data_set
    assert local["files"]["status"].to_list() == ["unreadable"] + ["ok"] * FILES
    assert_same_data_set(batch([farm], tmp_path / "whole", scheduler=address).data_set, local)

    def killing(process):
        return lambda done, _: done == FILES // 10 and process.kill()

    result = batch([farm], tmp_path / "one-worker", scheduler=address, progress=killing(workers[0]))
    assert workers[0].wait(10) < 0
    assert_same_data_set(result.data_set, local)

    with pytest.raises(LayerscopeError, match="a rerun goes on"):
        batch([farm], tmp_path / "no-scheduler", scheduler=address, progress=killing(scheduler))
    result = batch([farm], tmp_path / "no-scheduler", jobs=2)
    assert result.unchanged >= FILES // 10
    assert_same_data_set(result.data_set, local)
