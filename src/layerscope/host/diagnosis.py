"""Why a program died, where the preloaded library did not protect it."""

from __future__ import annotations

import signal
from contextlib import suppress
from pathlib import Path

from layerscope.errors import DecodeError
from layerscope.host.captures import Capture
from layerscope.host.scheduling import REAL_TIME
from layerscope.host.watch import TimelineWatch
from layerscope.wire.packets import PacketReader

# Of Arm NN's 15 buffers. With fewer than this left, one busy moment uses up the rest.
_LEAKS_THAT_KILL = 10
_COUNTERS_ONLY = "--counters-only records without the timeline, which is what uses the buffers"


def explain_death(status: int, captures: list[Capture]) -> str | None:
    """Names the cause of a `BufferExhaustion`, if the captures show that one can have ended the command.

    The command's own output is never read, so the text is conditional. PyArmNN raises it as an exception.
    """
    aborted = status in (-signal.SIGABRT, 128 + signal.SIGABRT)
    unprotected = [each for each in captures if each.is_arm_nn and not each.is_preloaded]
    suspects = [each for each in unprotected if each.has_timeline and each.is_readable]
    if not suspects or not (aborted or 0 < status < 128):
        return None
    opening = "if the program died of BufferExhaustion (No free buffers left), the cause is"
    for watch in (_watch(capture.path) for capture in suspects if capture.path):
        if watch.asynchronous_inferences + watch.networks < _LEAKS_THAT_KILL:
            continue
        if watch.asynchronous_inferences > watch.networks:
            leak = f"each asynchronous inference, and {watch.asynchronous_inferences} ran"
        else:
            leak = f"each unloading of a network, and {watch.networks} were loaded"
        return f"{opening} a leak in Arm NN: it loses one of its 15 buffers at {leak}. {_COUNTERS_ONLY}"
    if not aborted:
        return None
    advice = (
        "It had real-time priority, so the inferences come too fast for it: pause between them"
        if all(capture.priority == REAL_TIME for capture in suspects)
        else "Record as root, or raise `ulimit -r`, so that the thread gets real-time priority"
    )
    cause = "starvation: Arm NN's send thread did not run before its 15 buffers filled"
    return f"{opening} {cause}. {advice}. {_COUNTERS_ONLY}"


def _watch(path: Path) -> TimelineWatch:
    watch, reader = TimelineWatch(), PacketReader()
    with suppress(OSError, DecodeError), path.open("rb") as file:
        for data in iter(lambda: file.read(1 << 20), b""):
            for packet in reader.feed(data):
                watch.read(packet)
    return watch
