"""Arm's own programs read what our target sends."""

import json
import signal
import struct
import subprocess
import time

from layerscope import Profiler
from layerscope.target import service
from layerscope.target.session import ConnectionState
from layerscope.trace.readers.armnn.pipe.tables import read_records
from layerscope.wire.packets import Header
from tests.support import peer, socket_name, wait_for
from tests.target.example import run_example


def test_arms_decoder_counts_the_same_records(path):
    with Profiler(file=path) as profiler:
        for _ in range(50):
            run_example(profiler)
    theirs = json.loads(subprocess.check_output([peer("arm-decode"), path]))
    del theirs["seconds"]
    records = read_records(path)
    assert theirs == {name: getattr(records, name).height for name in theirs}
    assert theirs["events"] == 2 * (profiler.stats.spans_written + 2 * 50)


SCRIPT = "LIST\nSET 20000 0 1 9\nWAIT 1000000\nDISABLE\nWAIT 1000000\nENABLE\nWAIT 30000000\n"


def test_gatord_mock_drives_the_target(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "READ_TIMEOUT", 30)

    class Samples:
        headers = (Header.PERIODIC_COUNTER_CAPTURE,)
        count = 0

        def handle(self, packet, connection):
            self.count += 1

    name, script, log, samples = socket_name(), tmp_path / "script", tmp_path / "log", Samples()
    script.write_text(SCRIPT)
    with log.open("w") as output:
        mock = subprocess.Popen(
            [peer("GatordMock"), "-e", "-n", name, "-f", script], stdout=output, stderr=output
        )
    try:
        with Profiler(collector=name, handlers=[samples]) as profiler:
            profiler.counter("frames", delta=True, units="frames")
            profiler.counter("queue depth", poll=lambda: 3)
            wait_for(lambda: profiler.state is ConnectionState.ACTIVE)
            for is_on, layer in [(True, "before"), (False, "while_off"), (True, "after")]:
                while profiler.is_recording != is_on:
                    assert profiler.state is ConnectionState.ACTIVE
                    time.sleep(0.002)
                with profiler.inference("net"), profiler.span(layer):
                    pass
            wait_for(lambda: samples.count > 1)
        mock.send_signal(signal.SIGINT)
        assert mock.wait(60) == 0
    finally:
        mock.kill()
    printed = log.read_text(errors="replace")
    assert profiler.stats[:3] == (2, 2, 0)
    assert "queue depth" in printed
    # It prints the echo of the selection, which is the period and two uids, as if it were a time.
    assert str(int.from_bytes(struct.pack("<IHH", 20_000, 0, 1), "little")) in printed
    labels = printed.partition("LABELS")[2].split()
    assert "before" in labels and "after" in labels and "while_off" not in labels
    assert "could not be processed" not in printed and " failed" not in printed
