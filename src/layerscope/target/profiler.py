"""The everyday API: makes a Python program a target."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from pathlib import Path
from time import monotonic_ns
from typing import TYPE_CHECKING, Any, overload

from layerscope.target.backlog import ProfilerStats
from layerscope.target.counters import CounterSampler, LiveCounter, Poll
from layerscope.target.registry import CounterRegistry
from layerscope.target.service import ServiceOptions, TargetService
from layerscope.target.session import ConnectionState
from layerscope.target.spans import Function, Mark, Recorder, Span
from layerscope.target.structure import LayerSizes
from layerscope.target.threads import call_at_worker_exit, log
from layerscope.target.writer import Sendable
from layerscope.wire.address import DEFAULT_SOCKET
from layerscope.wire.conventions import INCOMPLETE, Attribute, escape
from layerscope.wire.counter_directory import Counter, CounterClass, Interpolation
from layerscope.wire.counters import PerJobCapture
from layerscope.wire.handlers import CommandRegistry, PacketHandler

if TYPE_CHECKING:
    from layerscope.target.pytorch import ModuleHooks

_NAMES_CACHED = 1 << 14
_FIRST_FREE_GUID = 1 << 62
_open_profilers: dict[Profiler, None] = {}


class Profiler:
    """Starts at once, and stops at `close`, at the end of its `with` block, or when the program exits.

    With `file` it writes a capture, and without it sends to a collector such as `layerscope record`.
    `collector=True` does both, a string names the collector's socket, and False leaves only `handlers`.
    `timeline=False` waits for the host to ask for spans. `enabled=False` makes every call do nothing.
    At most `capacity` spans wait for a slow host. Without one, counters are sampled every `period` seconds.
    """

    def __init__(
        self,
        file: str | os.PathLike[str] | None = None,
        *,
        collector: bool | str | None = None,
        enabled: bool = True,
        timeline: bool = True,
        capacity: int = 1 << 20,
        period: float = 0.01,
        handlers: Sequence[PacketHandler] = (),
        commands: CommandRegistry | None = None,
    ) -> None:
        if collector is None:
            collector = file is None
        socket = DEFAULT_SOCKET if collector is True else collector or None
        path = None if file is None else Path(file).absolute()
        self._options = ServiceOptions(
            path, socket, timeline, round(period * 1e6), capacity, tuple(handlers), commands
        )
        self._recorder = Recorder()
        self._sampler = CounterSampler(self.send, self._count_lost_sample)
        self._counters: dict[tuple[str, str], LiveCounter] = {}
        self._guids = count(_FIRST_FREE_GUID)
        self._service: TargetService | None = None
        self._lock = threading.RLock()
        self._was_closed = False
        # Once a name is cached, asking for its span runs no Python code.
        vars(self).update(
            span=lru_cache(_NAMES_CACHED)(self.span), inference=lru_cache(_NAMES_CACHED)(self.inference)
        )
        if enabled:
            self._start()

    @overload
    def span(self, name: str, operator: str = "", backend: str = "", queued: bool = False) -> Span: ...
    @overload
    def span(self, name: Function) -> Function: ...
    def span(self, name: Any, operator: str = "", backend: str = "", queued: bool = False) -> Any:
        """Times a block or a function. Inside an inference, the span is a layer of that network.

        `queued` says that the block only hands work to an accelerator, so that reports do not rank its time.
        """
        if callable(name):
            return self._recorder.span_type(getattr(name, "__qualname__", type(name).__name__))(name)
        return self._recorder.span_type(name, operator, backend, queued)

    @overload
    def inference(self, network: str = "network", label: str | None = None) -> Span: ...
    @overload
    def inference(self, network: Function) -> Function: ...
    def inference(self, network: Any = "network", label: str | None = None) -> Any:
        """Times a block or a function as one run of the network of that name.

        Reports keep the inferences of each `label` apart. One that raises an error is counted as failed.
        """
        if callable(network):
            return self.inference(getattr(network, "__qualname__", type(network).__name__), label)(network)
        return self._recorder.inference_type(network, is_inference=True, label=label)

    @property
    def in_inference(self) -> bool:
        return self._recorder.in_inference()

    @property
    def is_recording(self) -> bool:
        """Whether an inference that starts now is kept."""
        return self._service is not None and self._service.backlog.is_recording

    def connect(self, producer: str, consumer: str) -> None:
        """Says that one layer of the running inference feeds another. Once is enough."""
        self._mark(Mark.CONNECT, (producer, consumer))

    def discard_inference(self) -> None:
        """Keeps the running inference out of the statistics."""
        self._mark(Mark.ATTRIBUTES, {Attribute.SPANS: INCOMPLETE})

    def set_inputs(self, shapes: Sequence[Sequence[int]], types: Sequence[str]) -> None:
        """Gives the shape and element type of each input of the running inference. The first call counts."""
        values = {
            Attribute.INPUT_SHAPES: [[int(size) for size in shape] for shape in shapes],
            Attribute.INPUT_TYPES: [str(name) for name in types],
        }
        self._mark(Mark.ATTRIBUTES, values)

    def set_sizes(self, span: Span, sizes: LayerSizes) -> None:
        """Describes the execution of `span` that has just ended."""
        self._mark(Mark.SIZES, (span.key, sizes))

    def instrument(
        self, model: Any, name: str | None = None, *, synchronize: Callable[[], object] | None = None
    ) -> ModuleHooks:
        """Profiles each module of a `torch.nn.Module`, until `remove()` is called on the result."""
        from layerscope.target.pytorch import ModuleHooks

        return ModuleHooks(self, model, name, synchronize).start()

    def counter(
        self,
        name: str,
        *,
        poll: Poll | None = None,
        delta: bool = False,
        units: str | None = None,
        multiplier: float = 1.0,
        cores: int = 0,
        description: str = "",
        category: str = "Python",
    ) -> LiveCounter:
        """Returns the counter of that name, which is made at the first call.

        Give it values with `set` and `add`, or give `poll`, which the sampling thread calls. A `delta` one
        holds a running total, and reports its changes. Samples are whole multiples of `multiplier`.
        """
        with self._sampler.lock:
            if (category, name) not in self._counters:
                if not self.registry.has_category(category):
                    self.registry.add_category(category)
                record = self.registry.add_counter(
                    category,
                    escape(name),
                    escape(description),
                    units=units,
                    counter_class=CounterClass.DELTA if delta else CounterClass.ABSOLUTE,
                    interpolation=Interpolation.LINEAR if delta else Interpolation.STEP,
                    multiplier=multiplier,
                    cores=cores,
                )
                self._counters[category, name] = self.publish(record, poll)
            return self._counters[category, name]

    @property
    def registry(self) -> CounterRegistry:
        """For counters of devices and sets: add them here, and then `publish` each."""
        return self._sampler.registry

    def publish(self, counter: Counter, poll: Poll | None = None) -> LiveCounter:
        with self._sampler.lock:
            live = self._sampler.add(counter, poll)
            if self._service:
                self._service.announce(self.registry.directory)
        return live

    @contextmanager
    def job(self, object_id: int) -> Iterator[None]:
        """Samples counters before and after the block, if the host has selected some for this object."""
        session = self._service and self._service.session
        uids = session.per_job.uids if session and session.per_job.object_id == object_id else ()
        totals: dict[int, int] = {}

        def sample(after: bool) -> None:
            if uids:
                self.send(PerJobCapture(monotonic_ns(), object_id, after, self._sampler.read(uids, totals)))

        sample(after=False)
        try:
            yield
        finally:
            sample(after=True)

    def send(self, *items: Sendable) -> None:
        """Adds messages, records or packets of your own to the stream. Take GUIDs from `new_guid`."""
        if self._service and self._service.is_running:
            self._service.send(items)

    def new_guid(self) -> int:
        return next(self._guids)

    @property
    def state(self) -> ConnectionState:
        return self._service.state if self._service else ConnectionState.UNINITIALISED

    @property
    def stats(self) -> ProfilerStats:
        return self._service.backlog.stats if self._service else ProfilerStats()

    @property
    def path(self) -> Path | None:
        """The file that this process writes."""
        return self._service.path if self._service else None

    def close(self) -> None:
        """Sends what is left. Afterwards, spans do nothing."""
        with self._lock:
            was_open = self in _open_profilers
            _open_profilers.pop(self, None)
            self._was_closed |= was_open
        if was_open and self._service:
            self._service.close()
        self._recorder.stop()

    def __enter__(self) -> Profiler:
        if self._was_closed:
            log.warning("this layerscope.Profiler is closed and records nothing more: make a new one")
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _mark(self, mark: Mark, value: object) -> None:
        if self._service and not self._service.backlog.finished:
            self._recorder.mark(mark, value)

    def _count_lost_sample(self) -> None:
        if self._service:
            self._service.backlog.count(messages_dropped=1)

    def _start(self) -> None:
        with self._lock:
            if self._service:
                return
            self._service = TargetService(self._options, self._recorder, self._sampler)
            _open_profilers[self] = None
            self._service.announce(self.registry.directory)
            self._service.start()
        call_at_worker_exit(_close_all)

    def _restart_in_child(self) -> None:
        if self._service:
            self._service.leave_to_parent()
        self._service, self._lock = None, threading.RLock()
        self._options = self._options._replace(forked=True)
        self._sampler.reset_in_child()
        self._recorder.restart_on_first_use(self._start)


def _close_all() -> None:
    for profiler in list(_open_profilers):
        profiler.close()


def _restart_all() -> None:
    for profiler in _open_profilers:
        profiler._restart_in_child()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
