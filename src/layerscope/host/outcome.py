"""What a recording came to: its exit status, and what to tell the user."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field
from typing import Iterator

from layerscope.host.captures import Capture
from layerscope.host.diagnosis import explain_death
from layerscope.text import counted
from layerscope.wire.handlers import HandlerFailure

HOW_TO_SWITCH_ON = (
    "ONNX Runtime and PyTorch need no change, unless Python has -I, -E or -S, or PYTHONPATH is replaced",
    "to switch profiling on inside the program:",
    "  ExecuteNetwork    -a --timeline-profiling",
    "  TFLite delegate   the options enable-external-profiling and timeline-profiling",
    "  C++ and PyArmNN   m_EnableProfiling and m_TimelineEnabled in CreationOptions::m_ProfilingOptions",
    "  Python            with layerscope.Profiler() as profiler: ...",
    "a static ExecuteNetwork and Android's NN driver cannot be recorded: give `report` their logs",
)


@dataclass
class Recording:
    """The collector fills it in as the recording goes on."""

    expects_timeline: bool
    handler_failures: list[HandlerFailure]
    captures: list[Capture] = field(default_factory=list)
    status: int | None = None  # the command's, negative for a signal
    error: str | None = None  # why recording ended early
    remarks: list[str] = field(default_factory=list)  # on the files, and on why there are no captures
    # The model files that the targets named or opened. Those on a board come with their content.
    models: list[tuple[str, bytes | None]] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        """The command's, as a shell gives it. After a command that succeeded, 2 if anything is missing."""
        if self.status:
            return 128 - self.status if self.status < 0 else self.status
        is_incomplete = any(capture.error or capture.has_lost_data for capture in self.captures)
        return 2 if self.error or is_incomplete or not self.captures else 0

    def messages(self) -> Iterator[str]:
        for capture in self.captures:
            yield from _describe(capture)
        status = self.status or 0
        if status < 0:
            yield f"the command was ended by signal {-status} ({signal.strsignal(-status)})"
        elif status and not self.captures:
            yield f"the command failed with exit status {status}"
        yield from filter(None, (self.error, explain_death(status, self.captures)))
        if not self.captures:
            yield "nothing was recorded"
        elif self.expects_timeline and not (self.error or any(each.has_timeline for each in self.captures)):
            yield "no timeline arrived"
            yield from HOW_TO_SWITCH_ON
        yield from self.remarks


def _describe(capture: Capture) -> Iterator[str]:
    if capture.error:
        yield capture.error
    elif capture.path:
        source = f"{capture.process_name or 'a process'} (pid {capture.pid})"
        yield f"wrote {capture.path}: {capture.size:,} bytes from {source}"
    if capture.path and capture.early_inferences:
        early = capture.early_inferences
        yield (
            f"{capture.path} begins with {counted(early, 'inference')} from before the delay or the skip had "
            f"passed. For the rest alone, use `report --warmup {early}`"
        )
