"""The part of a span that runs on the application's thread: it only notes the time in a list.

An event takes four places in that list: the span, its scope (None for an exit), the thread id and the time.
Rarer events have a `Mark` in the third place. `pairing` turns them into spans on another thread.
"""

from __future__ import annotations

import threading
from contextvars import ContextVar
from enum import Enum, auto
from functools import partial
from itertools import count
from sys import get_asyncgen_hooks, modules
from time import monotonic_ns
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

from layerscope.target.decorators import wrap
from layerscope.wire.conventions import INCOMPLETE, Attribute

EVENT_SIZE = 4
NAME_LIMIT = 4096
Function = TypeVar("Function", bound=Callable[..., Any])


class Mode(Enum):
    OFF = auto()
    COUNT = auto()  # spans cannot be kept, and are counted as dropped
    RECORD = auto()
    FINISH = auto()  # on the way to OFF: only the inferences that have begun are still recorded

    @property
    def keeps_spans(self) -> bool:
        return self in (Mode.RECORD, Mode.FINISH)


class Mark(Enum):
    OPEN = auto()
    CLOSE = auto()
    MODE = auto()
    CONNECT = auto()
    ATTRIBUTES = auto()
    RAISE = auto()
    SIZES = auto()


class Span:
    """A name to time things under, as a context manager or a decorator. Threads and tasks can share it."""

    __slots__ = ("backend", "is_inference", "key", "label", "name", "operator", "queued")

    def __init__(
        self,
        name: str,
        operator: str = "",
        backend: str = "",
        queued: bool = False,
        is_inference: bool = False,
        label: str | None = None,
    ) -> None:
        self.name = str(name)[:NAME_LIMIT]
        self.operator = str(operator)[:NAME_LIMIT]
        self.backend = str(backend)[:NAME_LIMIT]
        self.label = None if label is None else str(label)[:NAME_LIMIT]
        self.queued = queued
        self.is_inference = is_inference
        # A string, because it remembers its hash.
        self.key = repr((self.name, self.operator, self.backend, queued, is_inference))

    def __call__(self, function: Function) -> Function:
        return cast("Function", wrap(function, self))

    if TYPE_CHECKING:

        def __enter__(self) -> object: ...

        def __exit__(self, kind: object, error: object, traceback: object) -> None: ...


class Scope:
    """An open inference, or an open span of an asyncio task. It is inherited with the context."""

    __slots__ = ("ended", "outer", "span", "thread")

    def __init__(self, span: Span | None, outer: Scope | None, thread: int) -> None:
        self.span = span
        self.outer = outer or self
        self.thread = thread
        self.ended = False


ROOT = Scope(None, None, 0)


class _Off(Span):
    __slots__ = ()
    # A built-in that takes any arguments and returns something false is faster than an empty method.
    __enter__ = __exit__ = cast("Any", "".format)


class Tally:
    """Counts the spans of its `variant`, which do nothing else, without a lock and without Python code."""

    def __init__(self) -> None:
        self._count, self._readings = count(), 0
        self.variant = _variant(staticmethod(partial(next, self._count)), _Off.__exit__)

    def read(self) -> int:
        """Returns the count. Only one thread at a time may call this."""
        self._readings += 1
        return next(self._count) - self._readings + 1

    def reset(self) -> None:
        self._readings = next(self._count) + 1


class Recorder:
    """Makes spans, and switches all of them at once between the modes.

    It switches by replacing the base of their class. A `with` statement looks up both of its methods as it
    starts, so a span always ends in the mode in which it began, and no span pays for a test of the mode.
    """

    def __init__(self) -> None:
        self.events: list[Any] = []
        self._scope = ContextVar("layerscope.scope", default=ROOT)
        self._local = threading.local()
        self.skipped_spans, self.skipped_inferences = Tally(), Tally()
        self._bases: dict[Mode, type] = {
            Mode.OFF: _Off,
            Mode.COUNT: self.skipped_spans.variant,
            **dict.fromkeys((Mode.RECORD, Mode.FINISH), self._recording()),
        }
        self._followed_inference = _variant(
            lambda span: self._open(span), lambda span, kind, *_: self._close_inference(span, kind)
        )
        self.span_type: type[Span] = type("Span", (_Off,), {"__slots__": ()})
        self.inference_type: type[Span] = type("Inference", (_Off,), {"__slots__": ()})

    def switch(self, mode: Mode, overloaded: bool = False) -> None:
        """Inferences are followed in every mode, so that one that a switch cuts in two is known to be.

        Only when `overloaded` are they left out, since then nothing more may be added to the list.
        """
        if mode.keeps_spans and overloaded:
            mode = Mode.COUNT
        if mode is not Mode.RECORD:
            self.mark(Mark.MODE, mode)
        self.span_type.__bases__ = (self._bases[mode],)
        counted = _Off if mode is Mode.OFF else self.skipped_inferences.variant
        self.inference_type.__bases__ = (counted if overloaded else self._followed_inference,)
        if mode is Mode.RECORD:
            self.mark(Mark.MODE, mode)

    def stop(self) -> None:
        self.span_type.__bases__ = self.inference_type.__bases__ = (_Off,)

    def mark(self, mark: Mark, value: object = None) -> None:
        self.events.extend((value, self._scope.get(), mark, self._thread()))

    def in_inference(self) -> bool:
        scope = self._scope.get()
        while scope.span and (scope.ended or not scope.span.is_inference):
            scope = scope.outer
        return scope is not ROOT

    def restart_on_first_use(self, start: Callable[[], None]) -> None:
        """Forgets everything, as a forked child must, and calls `start` once the child makes a span."""

        def enter(span: Span) -> None:
            start()
            enter_now, leave_now = type(span).__enter__, type(span).__exit__
            exits.append(leave_now)
            enter_now(span)

        def leave(span: Span, *exception: Any) -> None:
            exits.pop()(span, *exception)

        exits: list[Callable[..., None]] = []
        self.events.clear()
        self.skipped_spans.reset()
        self.skipped_inferences.reset()
        self._local.__dict__.clear()
        self._scope.set(ROOT)
        self.span_type.__bases__ = self.inference_type.__bases__ = (_variant(enter, leave),)

    def _recording(self) -> type[Span]:
        # One `extend` is atomic, so threads and signal handlers need no lock.
        note, scope, local = self.events.extend, self._scope.get, self._local

        def enter(span: Span) -> None:
            # An event loop sets these hooks while it runs. `get_running_loop` is slow, because it raises.
            if "asyncio" in modules and get_asyncgen_hooks()[0] is not None:
                return self._open_in_task(span)
            try:
                note((span, scope(), local.thread, monotonic_ns()))
            except AttributeError:
                note((span, scope(), self._remember_thread(), monotonic_ns()))

        def leave(span: Span, kind: object, error: object, traceback: object) -> None:
            try:
                note((span, None, local.thread, monotonic_ns()))
            except AttributeError:
                self._close(span)

        return _variant(enter, leave)

    def _thread(self) -> int:
        try:
            thread: int = self._local.id
        except AttributeError:
            thread = self._local.id = threading.get_native_id() & 0xFFFFFFFF
        return thread

    def _remember_thread(self) -> int:
        """`local.thread` is set only while none of its tasks has a span open, so exits test nothing else."""
        if not getattr(self._local, "task_spans", 0):
            self._local.thread = self._thread()
        return self._thread()

    def _open_in_task(self, span: Span) -> None:
        state = self._local.__dict__
        state.pop("thread", None)
        state["task_spans"] = state.get("task_spans", 0) + 1
        self._open(span)

    def _open(self, span: Span) -> None:
        outer = current = self._scope.get()
        while outer.ended:
            outer = outer.outer
        scope = Scope(span, outer, self._thread())
        self._scope.set(scope)
        self.events.extend((scope, current, Mark.OPEN, monotonic_ns()))

    def _close_inference(self, span: Span, error_type: type[BaseException] | None) -> None:
        if error_type is not None:
            self.mark(Mark.RAISE, (span.key, _outcome_of(error_type)))
        self._close(span)

    def _close(self, span: Span) -> None:
        end, thread = monotonic_ns(), self._thread()
        scope = current = self._scope.get()
        while scope.span and (scope.ended or scope.span.key != span.key or scope.thread != thread):
            scope = scope.outer
        if scope is ROOT:
            # It began outside any task, or in a generator that has moved to another task or thread.
            self.events.extend((span, None, thread, end))
            return
        scope.ended = True
        if not span.is_inference:
            self._local.task_spans -= 1
        if scope is current:
            self._scope.set(scope.outer)
        self.events.extend((scope, None, Mark.CLOSE, end))


def _outcome_of(error_type: type[BaseException]) -> dict[Attribute, object]:
    """Returns the attributes of an inference that an exception of this type has ended."""
    outcome: dict[Attribute, object] = {Attribute.SPANS: INCOMPLETE}
    if issubclass(error_type, (StopIteration, StopAsyncIteration, GeneratorExit)):
        outcome[Attribute.WITHDRAWN] = 1
    elif not issubclass(error_type, (KeyboardInterrupt, SystemExit)):
        outcome[Attribute.FAILED] = 1
    return outcome


def _variant(enter: object, leave: object) -> type[Span]:
    return type("Span", (Span,), {"__slots__": (), "__enter__": enter, "__exit__": leave})
