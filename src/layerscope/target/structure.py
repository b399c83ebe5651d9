"""The networks, layers and connections that a program's spans have shown so far, and their records."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from layerscope.target.spans import Span
from layerscope.wire.conventions import QUEUE_TIMING, Attribute, as_text, escape
from layerscope.wire.labels import WellKnown, static_guid
from layerscope.wire.records import Entity, Label, Record, Relationship, RelationshipType

# Each entity owns this many GUIDs, for itself and for the records that describe it.
GUID_BLOCK = 16
# The entity that has a stream's totals as labels, and that parents the spans outside inferences.
STREAM_GUID = 1
LAYER_LIMIT = 100_000
DEFAULT_BACKEND = "Python"
_NUMBERS = ("macs", "weight_bytes", "activation_bytes")
_retains = partial(Relationship, RelationshipType.RETENTION)


class LayerSizes(NamedTuple):
    """Each field has the name of its attribute. None is unknown."""

    input_shapes: Sequence[Sequence[int]] | None = None
    output_shapes: Sequence[Sequence[int]] | None = None
    data_type: str | None = None
    macs: int | None = None
    weight_bytes: int | None = None
    activation_bytes: int | None = None

    def plus(self, later: LayerSizes) -> LayerSizes:
        """Adds another execution within the same inference."""
        return self._replace(
            macs=_sum(self.macs, later.macs),
            activation_bytes=_sum(self.activation_bytes, later.activation_bytes),
        )


class TreeNode:
    """A network, or a layer: one name at one place in the nesting. A `workload` of 0 cannot be recorded."""

    __slots__ = ("children", "guid", "name_guid", "network", "parent", "sizes", "span", "workload")

    def __init__(self, span: Span, guid: int, parent: TreeNode | None) -> None:
        self.span = span
        self.guid = guid
        self.workload = guid and guid + GUID_BLOCK // 2
        self.name_guid = static_guid(escape(span.name))
        self.parent = parent
        self.network: TreeNode = parent.network if parent and not span.is_inference else self
        self.children: dict[str, TreeNode] = {}
        self.sizes: LayerSizes | None = None


class Edge(NamedTuple):
    guid: int
    producer: TreeNode
    consumer: TreeNode


class SizeStatement(NamedTuple):
    guid: int
    layer: TreeNode
    values: dict[str, object]


class LayerTree:
    """`parts` only grows, and each part comes after those that it refers to."""

    def __init__(self) -> None:
        self.guids = count(GUID_BLOCK, GUID_BLOCK)
        # The network of the layers outside any inference. It is also where the other networks are kept.
        self.root = TreeNode(Span("(outside inferences)", is_inference=True), next(self.guids), None)
        self.past_limit = TreeNode(Span(""), 0, None)
        self.ignored = TreeNode(Span(""), 0, None)  # all within an inference that began with the timeline off
        self.parts: list[TreeNode | Edge | SizeStatement] = []
        self._node_count = 0
        self._has_plain_layers = False
        self.is_full = False
        self._by_name: dict[tuple[TreeNode, str], TreeNode] = {}
        self._connected: set[tuple[TreeNode, TreeNode]] = set()

    def child(self, parent: TreeNode, span: Span) -> TreeNode:
        if parent is self.ignored:
            return parent
        if span.key in parent.children:
            return parent.children[span.key]
        if self._node_count >= LAYER_LIMIT:
            self.is_full = True
            return self.past_limit
        node = parent.children[span.key] = TreeNode(span, next(self.guids), parent)
        if node.network is self.root and not self._has_plain_layers:
            self._has_plain_layers = True
            self.parts.append(self.root)
        if not span.is_inference:
            self._by_name.setdefault((node.network, span.name), node)
        self.parts.append(node)
        self._node_count += 1
        return node

    def connect(self, network: TreeNode, producer: str, consumer: str) -> None:
        head, tail = self._by_name.get((network, producer)), self._by_name.get((network, consumer))
        if head and tail and (head, tail) not in self._connected:
            self._connected.add((head, tail))
            self.parts.append(Edge(next(self.guids), head, tail))

    def set_sizes(self, layer: TreeNode, sizes: LayerSizes) -> None:
        """Takes a layer's sizes in one inference. A number that differs from the first becomes unknown."""
        values: dict[str, Any]
        if layer.sizes is None:
            values = {name: value for name, value in sizes._asdict().items() if value is not None}
            layer.sizes = sizes
        else:
            known = {name: getattr(layer.sizes, name) for name in _NUMBERS}
            values = {name: None for name in _NUMBERS if known[name] not in (None, getattr(sizes, name))}
            layer.sizes = layer.sizes._replace(**values) if values else layer.sizes
        if values:
            self.parts.append(SizeStatement(next(self.guids), layer, values))


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def labelled(guid: int, head: int, attribute: WellKnown | Attribute, text: str) -> Iterator[Record]:
    text = escape(text)
    label = Label(static_guid(text), text)
    yield label
    yield Relationship(RelationshipType.LABEL, guid, head, label.guid, attribute.guid)


def typed(guid: int, kind: WellKnown) -> Iterator[Record]:
    yield Entity(guid)
    yield Relationship(RelationshipType.LABEL, guid + 1, guid, kind.guid, WellKnown.TYPE.guid)


def describe(part: TreeNode | Edge | SizeStatement) -> Iterator[Record]:
    """Gives the same records each time, so that a replay agrees with the first description."""
    if isinstance(part, Edge):
        yield _retains(part.guid, part.producer.guid, part.consumer.guid, WellKnown.CONNECTION.guid)
        return
    if isinstance(part, SizeStatement):
        for guid, (name, value) in enumerate(part.values.items(), part.guid):
            yield from labelled(guid, part.layer.guid, Attribute[name.upper()], as_text(value))
        return
    span, guid, workload = part.span, part.guid, part.workload
    yield from typed(guid, WellKnown.NETWORK if span.is_inference else WellKnown.LAYER)
    yield from labelled(guid + 2, guid, WellKnown.NAME, span.name)
    if part.parent is None:
        yield from labelled(guid + 3, guid, Attribute.OUTSIDE, "1")
        return
    if span.is_inference:
        yield from labelled(guid + 3, guid, WellKnown.PROCESS_ID, str(os.getpid()))
        return
    yield _retains(guid + 3, part.network.guid, guid, WellKnown.CHILD.guid)
    if part.parent is not part.network:
        yield _retains(guid + 4, part.parent.guid, guid, Attribute.ENCLOSES.guid)
    if span.operator:
        yield from labelled(guid + 5, guid, Attribute.OPERATOR, span.operator)
    if span.queued:
        yield from labelled(guid + 6, guid, Attribute.TIMING, QUEUE_TIMING)
    yield from typed(workload, WellKnown.WORKLOAD)
    yield from labelled(workload + 2, workload, WellKnown.BACKEND_ID, span.backend or DEFAULT_BACKEND)
    yield _retains(workload + 3, guid, workload, WellKnown.CHILD.guid)
