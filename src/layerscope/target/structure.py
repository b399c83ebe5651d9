"""The networks, layers and connections that a program's spans have shown so far, and their records."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from layerscope.target.spans import Span
from layerscope.wire.conventions import QUEUE_TIMING, Attribute, as_text, escape
from layerscope.wire.labels import WellKnown, static_guid
from layerscope.wire.records import Entity, Label, Record, Relationship, RelationshipType

# Each entity owns this many GUIDs, for itself and for the records that describe it.
GUID_BLOCK = 16
# A layer's workload has the second half of the layer's block.
WORKLOAD_OFFSET = GUID_BLOCK // 2
# The entity that has a stream's totals as labels, and that parents the spans outside inferences.
STREAM_GUID = 1
LAYER_LIMIT = 100_000
DEFAULT_BACKEND = "Python"
_NUMBERS = ("macs", "weight_bytes", "activation_bytes")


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
        self.workload = guid and guid + WORKLOAD_OFFSET
        self.name_guid = label_of(span.name).guid
        self.parent = parent
        self.network: TreeNode = parent.network if parent and not span.is_inference else self
        self.children: dict[str, TreeNode] = {}
        self.sizes: LayerSizes | None = None

    def describe(self) -> Iterator[Record]:
        span, guid = self.span, self.guid
        if span.is_inference:
            yield from typed(guid, WellKnown.NETWORK)
            yield from labelled(guid + 2, guid, WellKnown.NAME, span.name)
            if self.parent is None:
                yield from labelled(guid + 3, guid, Attribute.OUTSIDE, 1)
            else:
                yield from labelled(guid + 3, guid, WellKnown.PROCESS_ID, os.getpid())
            return
        parent = self.parent.guid if self.parent and self.parent is not self.network else 0
        yield from layer_records(guid, span.name, span.backend or DEFAULT_BACKEND, self.network.guid, parent)
        yield from labelled(guid + 5, guid, Attribute.OPERATOR, span.operator or None)
        yield from labelled(guid + 6, guid, Attribute.TIMING, QUEUE_TIMING if span.queued else None)


class LayerTree:
    """`parts` only grows, and each part comes after those that it refers to.

    A part gives the same records at each call, so that a replay agrees with the first description.
    """

    def __init__(self) -> None:
        self.guids = count(GUID_BLOCK, GUID_BLOCK)
        # The network of the layers outside any inference. It is also where the other networks are kept.
        self.root = TreeNode(Span("(outside inferences)", is_inference=True), next(self.guids), None)
        self.past_limit = TreeNode(Span(""), 0, None)
        self.ignored = TreeNode(Span(""), 0, None)  # all within an inference that began with the timeline off
        self.parts: list[Callable[[], Iterable[Record]]] = []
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
            self.parts.append(self.root.describe)
        if not span.is_inference:
            self._by_name.setdefault((node.network, span.name), node)
        self.parts.append(node.describe)
        self._node_count += 1
        return node

    def connect(self, network: TreeNode, producer: str, consumer: str) -> None:
        head, tail = self._by_name.get((network, producer)), self._by_name.get((network, consumer))
        if head and tail and (head, tail) not in self._connected:
            self._connected.add((head, tail))
            self.parts.append(partial(retained, next(self.guids), head.guid, tail.guid, WellKnown.CONNECTION))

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
            self.parts.append(partial(_size_records, next(self.guids), layer.guid, values))


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def label_of(text: str) -> Label:
    text = escape(text)
    return Label(static_guid(text), text)


def labelled(guid: int, head: int, attribute: WellKnown | Attribute, value: object) -> Iterator[Record]:
    """A value of None gives no records."""
    if value is not None:
        label = label_of(as_text(value))
        yield label
        yield Relationship(RelationshipType.LABEL, guid, head, label.guid, attribute.guid)


def typed(guid: int, kind: WellKnown) -> Iterator[Record]:
    yield Entity(guid)
    yield Relationship(RelationshipType.LABEL, guid + 1, guid, kind.guid, WellKnown.TYPE.guid)


def retained(guid: int, head: int, tail: int, attribute: WellKnown | Attribute) -> Iterator[Record]:
    yield Relationship(RelationshipType.RETENTION, guid, head, tail, attribute.guid)


def _size_records(first_guid: int, layer: int, values: dict[str, object]) -> Iterator[Record]:
    for guid, (name, value) in enumerate(values.items(), first_guid):
        yield from labelled(guid, layer, Attribute[name.upper()], as_text(value))


def layer_records(guid: int, name: str, backend: str | None, network: int, parent: int) -> Iterator[Record]:
    """Describes a layer and its workload. `parent` is the layer that encloses it, or 0."""
    yield from typed(guid, WellKnown.LAYER)
    yield from labelled(guid + 2, guid, WellKnown.NAME, name)
    yield from retained(guid + 3, network, guid, WellKnown.CHILD)
    if parent:
        yield from retained(guid + 4, parent, guid, Attribute.ENCLOSES)
    workload = guid + WORKLOAD_OFFSET
    yield from typed(workload, WellKnown.WORKLOAD)
    yield from labelled(workload + 2, workload, WellKnown.BACKEND_ID, backend)
    yield from retained(workload + 3, guid, workload, WellKnown.CHILD)
