"""Decides when the timeline must go off, before one of Arm NN's two leaks uses up its 15 buffers.

It loses a buffer at each asynchronous inference and at each unload. The timeline shows loads but no unloads,
and the counter of unloads comes only now and then. So a network counts as unloaded until a sample has come.
"""

from __future__ import annotations

from collections import deque

from layerscope.host.watch import TimelineWatch

UNLOADS = "Network unloads"
# The other buffers are for ordinary traffic, and for the time that our command takes to act.
_LOST_LIMIT = 8
# The runtime unloads all that it holds when it ends, faster than anyone could react.
_LOAD_LIMIT = 13
_BURST, _BURST_SECONDS = 4, 0.004


class LeakGuard:
    def __init__(self, watch: TimelineWatch) -> None:
        self._watch = watch
        self._unloads = self._loads = self._loads_at_sample = 0
        self._load_times: deque[float] = deque(maxlen=_BURST)

    def count_unloads(self, unloads: int) -> None:
        self._unloads += unloads
        self._loads_at_sample = self._watch.networks

    def danger(self, now: float) -> str | None:
        """Says what the target does that needs the timeline off, if anything."""
        if self._watch.asynchronous_inferences:
            return "runs asynchronously, and Arm NN leaks one of its 15 buffers at each such inference"
        loads, times = self._watch.networks, self._load_times
        times.extend([now] * (loads - self._loads))
        self._loads = loads
        in_a_burst = len(times) == _BURST and times[-1] - times[0] < _BURST_SECONDS
        maybe_lost = self._unloads + loads - self._loads_at_sample
        if in_a_burst or maybe_lost >= _LOST_LIMIT or loads >= _LOAD_LIMIT:
            return f"has loaded {loads} networks, and Arm NN leaks one of its 15 buffers at each unload"
        return None
