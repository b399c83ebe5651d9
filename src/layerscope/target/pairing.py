"""Pairs entries with exits, and finds each span's layer and inference. Runs off the application's thread."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, Tuple

from layerscope.target.spans import ROOT, Mark, Mode, Scope, Span
from layerscope.target.structure import STREAM_GUID, LayerSizes, LayerTree, TreeNode
from layerscope.wire.conventions import Attribute

# A finished span is this many numbers: its GUID, workload, inference, thread, start and end.
ROW_SIZE = 6
# A span whose parent its times would not tell has two more: its name, and its parent.
LINKED_ROW_SIZE = 8
_INFERENCE_COLUMN = 2


@dataclass(eq=False)
class Inference:
    guid: int
    network: TreeNode
    thread: int
    start_ns: int
    whole: bool
    end_ns: int = 0
    spans: int = 0
    queued: bool = False  # a batch that names it is on its way to the host
    connections: dict[tuple[str, str], None] = field(default_factory=dict)
    attributes: dict[Attribute, object] = field(default_factory=dict)
    sizes: dict[TreeNode, LayerSizes] = field(default_factory=dict)


class Batch(NamedTuple):
    """What finished within one stretch of time, and the inferences that were still running after it."""

    mode: Mode
    spans: array[int]
    linked_spans: array[int]
    running: list[Inference]
    ended: list[Inference]

    @property
    def span_count(self) -> int:
        return len(self.spans) // ROW_SIZE + len(self.linked_spans) // LINKED_ROW_SIZE

    @property
    def size(self) -> int:
        return self.span_count + len(self.running) + len(self.ended)


# An open span: its key, scope, node, GUID, start, inference and linked parent (0 for none).
Frame = Tuple[str, Scope, TreeNode, int, int, int, int]


class Pairer:
    """A thread's spans nest on a stack. Inferences and the spans of tasks nest by their scopes."""

    def __init__(self, structure: LayerTree) -> None:
        self.lost_spans = 0
        self.lost_inferences = 0
        self._mode = Mode.OFF
        self._structure = structure
        self._stacks: dict[int, list[Frame]] = {}
        self._task_spans: dict[Scope, Frame] = {}
        # The scopes that are no span: the root, and the running inferences.
        self._bases: dict[Scope, Frame] = {ROOT: ("", ROOT, structure.root, 0, 0, STREAM_GUID, 0)}
        self._running: dict[int, Inference] = {}
        self._ended: list[Inference] = []
        self._spans: list[int] = []
        self._linked_spans: list[int] = []

    @property
    def has_finished(self) -> bool:
        return self._mode is Mode.FINISH and not self._running

    def feed(self, events: list[Any]) -> Iterator[Batch]:
        """Yields what has finished: one batch, and one more for each change of mode."""
        self._stacks = {thread: stack for thread, stack in self._stacks.items() if stack}
        guids, stacks, bases = self._structure.guids, self._stacks, self._bases
        spans = self._spans
        stack: list[Frame] = []
        current = None
        fields = iter(events)
        for span, scope, thread, time in zip(fields, fields, fields, fields):
            if thread is not current:
                if thread is Mark.MODE:
                    yield self._switch(span)
                    continue
                if thread.__class__ is Mark:
                    self._follow(thread, span, scope, time)
                    continue
                current, stack = thread, stacks.setdefault(thread, [])
            # The usual cases of `_enter` and `_finish` are written out here, because a call is slow.
            key = span.key
            if scope is not None:
                parent = stack[-1] if stack and stack[-1][1] is scope else bases.get(scope)
                if parent and (node := parent[2].children.get(key)):
                    stack.append((key, scope, node, next(guids), time, parent[5], 0))
                else:
                    stack.append(self._enter(span, scope, thread, time))
            elif stack and stack[-1][0] == key:
                _, _, node, guid, start, inference, link = frame = stack.pop()
                if link or not node.workload:
                    self._finish(frame, thread, time)
                else:
                    spans += (guid, node.workload, inference, thread, start, time)
            else:
                self._exit_out_of_order(key, thread, time)
        yield self._take_batch()

    def finish(self, time: int) -> Batch:
        """Spans that are still open have no duration, so they are lost. Their inferences end here."""
        frames = chain(self._task_spans.values(), *self._stacks.values())
        self.lost_spans += sum(frame[2] is not self._structure.ignored for frame in frames)
        for inference in self._running.values():
            inference.whole = False
        for scope in list(self._bases)[1:]:
            self._close(scope, time)
        return self._take_batch()

    def _switch(self, mode: Mode) -> Batch:
        batch = self._take_batch()
        for inference in self._running.values():
            inference.whole &= mode.keeps_spans
        self._mode = mode
        return batch

    def _take_batch(self) -> Batch:
        running = list(self._running.values())
        if running or self._ended:
            counts = Counter(self._spans[_INFERENCE_COLUMN::ROW_SIZE])
            counts.update(self._linked_spans[_INFERENCE_COLUMN::LINKED_ROW_SIZE])
            for inference in running + self._ended:
                inference.spans += counts[inference.guid]
        # The host need not hear of a withdrawn inference that has left no trace.
        ended = [
            run for run in self._ended if run.spans or run.queued or Attribute.WITHDRAWN not in run.attributes
        ]
        batch = Batch(self._mode, array("Q", self._spans), array("Q", self._linked_spans), running, ended)
        self._ended = []
        self._spans.clear()
        self._linked_spans.clear()
        return batch

    def _follow(self, mark: Mark, subject: Any, scope: Scope, number: int) -> None:
        """`number` is the time of an OPEN or a CLOSE, and otherwise the thread."""
        if mark is Mark.CLOSE:
            self._close(subject, number)
        elif mark is Mark.OPEN and subject.span.is_inference:
            self._begin_inference(subject, number)
        elif mark is Mark.OPEN:
            frame = self._enter(subject.span, scope, subject.thread, number)
            self._task_spans[subject] = (*frame[:6], frame[6] or frame[5])
        elif mark is Mark.SIZES:
            key, sizes = subject
            self._add_sizes(key, sizes, scope, thread=number)
        elif mark is Mark.RAISE:
            key, attributes = subject
            self._add_outcome(key, attributes, scope)
        elif inference := self._running.get(self._nearest_open(scope)[5]):
            if mark is Mark.CONNECT:
                inference.connections[subject] = None
            else:
                inference.attributes = {**subject, **inference.attributes}

    def _add_sizes(self, key: str, sizes: LayerSizes, scope: Scope, thread: int) -> None:
        """The span with this key has just ended."""
        stack = self._stacks.get(thread)
        parent = stack[-1] if stack and stack[-1][1] is scope else self._nearest_open(scope)
        layer, inference = parent[2].children.get(key), self._running.get(parent[5])
        if layer and inference:
            earlier = inference.sizes.get(layer)
            inference.sizes[layer] = earlier.plus(sizes) if earlier else sizes

    def _add_outcome(self, key: str, attributes: dict[Attribute, object], scope: Scope) -> None:
        """The inference with this key is about to end. A generator may end it outside its own scope."""
        for frame in (self._bases.get(scope), *self._bases.values()):
            if frame and frame[0] == key:
                if frame[3] in self._running:
                    self._running[frame[3]].attributes.update(attributes)
                return

    def _begin_inference(self, scope: Scope, time: int) -> None:
        assert scope.span
        if self._mode in (Mode.OFF, Mode.FINISH):
            self._bases[scope] = (scope.span.key, scope, self._structure.ignored, 0, time, STREAM_GUID, 0)
            return
        network, guid = self._structure.child(self._structure.root, scope.span), next(self._structure.guids)
        self._bases[scope] = (scope.span.key, scope, network, guid, time, guid, 0)
        if network.guid:
            self._running[guid] = Inference(guid, network, scope.thread, time, self._mode is Mode.RECORD)
            if scope.span.label is not None:
                self._running[guid].attributes[Attribute.LABEL] = scope.span.label
        else:
            self.lost_inferences += 1

    def _nearest_open(self, scope: Scope) -> Frame:
        while scope not in self._bases and scope not in self._task_spans:
            scope = scope.outer
        return self._bases.get(scope) or self._task_spans[scope]

    def _enter(self, span: Span, scope: Scope, thread: int, time: int) -> Frame:
        stack, outer = self._stacks.get(thread, []), scope
        innermost = stack[-1][1] if stack else None
        # A task can outlive the span that started it, and then belongs to whatever encloses that one.
        while outer is not innermost and outer not in self._bases and outer not in self._task_spans:
            outer = outer.outer
        parent = stack[-1] if outer is innermost else self._nearest_open(outer)
        link = parent[3] if outer is not innermost and outer in self._task_spans else 0
        node = self._structure.child(parent[2], span)
        return (span.key, scope, node, next(self._structure.guids), time, parent[5], link)

    def _close(self, scope: Scope, time: int) -> None:
        if scope in self._task_spans:
            self._finish(self._task_spans.pop(scope), scope.thread, time)
        elif scope in self._bases and (inference := self._running.pop(self._bases.pop(scope)[3], None)):
            self._end_inference(inference, time)

    def _end_inference(self, inference: Inference, time: int) -> None:
        inference.end_ns = time
        for names in inference.connections:
            self._structure.connect(inference.network, *names)
        if inference.whole and Attribute.SPANS not in inference.attributes:
            for layer, sizes in inference.sizes.items():
                if sizes != layer.sizes:
                    self._structure.set_sizes(layer, sizes)
        inference.connections.clear()
        inference.sizes.clear()
        self._ended.append(inference)

    def _exit_out_of_order(self, key: str, thread: int, time: int) -> None:
        """A generator can leave its span while others are open, or in another thread or task."""
        for owner in (thread, *self._stacks):
            stack = self._stacks[owner]
            for depth in reversed(range(len(stack))):
                if stack[depth][0] == key:
                    return self._finish(stack.pop(depth), owner, time)
        for scope, frame in (*self._bases.items(), *self._task_spans.items()):
            if frame[0] == key:
                scope.ended = True
                return self._close(scope, time)

    def _finish(self, frame: Frame, thread: int, end: int) -> None:
        _, _, node, guid, start, inference, link = frame
        if node is self._structure.ignored:
            return
        if not node.workload:
            self.lost_spans += 1
            if inference in self._running:
                self._running[inference].whole = False
            return
        if link:
            self._linked_spans += (guid, node.workload, inference, thread, start, end, node.name_guid, link)
        else:
            self._spans += (guid, node.workload, inference, thread, start, end)
