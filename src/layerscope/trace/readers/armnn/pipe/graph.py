"""A stream's entities, linked: what each is, what it belongs to, and when it ran."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.readers.armnn.pipe import link
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints, Mask, Rows
from layerscope.trace.readers.armnn.pipe.gather import GatheredStream
from layerscope.trace.readers.armnn.pipe.labels import label_texts, link_words, vocabulary
from layerscope.trace.readers.armnn.pipe.old_dialect import upgrade
from layerscope.wire.labels import WellKnown
from layerscope.wire.layouts import is_old_dialect
from layerscope.wire.records import Event, Relationship, RelationshipType

# Arm NN counts its GUIDs up from 0, and will never get this far.
_COUNTED_GUIDS = 1 << 40


class Links(NamedTuple):
    """Relationships between rows of the graph. `order` sorts them as they were created."""

    order: Ints
    head: Rows
    tail: Rows

    def where(self, mask: Mask) -> "Links":
        return Links(self.order[mask], self.head[mask], self.tail[mask])


class Graph:
    """The columns of `link.Nodes`, with a last row of NONE, so that looking up NONE gives NONE."""

    def __init__(self, gathered: GatheredStream) -> None:
        columns, events = gathered.links.take(), gathered.events.take()
        references = *columns[-2:], np.array(list(gathered.class_names.values()), np.int64)
        labels = label_texts(gathered.label_guids.take()[0], gathered.label_text.take()[0], references)
        labels.pop(NONE, None)  # a damaged GUID must not name all that has no label
        words = vocabulary(labels, gathered.class_names)
        directory = gathered.stream.guessed_directory or gathered.stream.directory
        if directory and is_old_dialect(directory):
            columns, words = upgrade(columns, events, labels, list(gathered.class_names), words)
        self.labels, self.words, self.class_names = labels, words, gathered.class_names
        types, guids, heads, tails, attributes = columns
        (mentioned,) = gathered.mentioned.take()

        # Relationships that fill no column take no row, which leaves room for the rows of their ends.
        nodes = link.Nodes(types, columns[1:], events, link_words(words), spare=len(mentioned) + 1)
        self.mentioned = nodes.rows(mentioned)  # for each place in `GatheredStream.mentioned`
        # Packets can overtake each other, so GUIDs that count up give a better order than the stream does.
        guids_count_up = _count_up(guids)

        def stating(kind: RelationshipType, word: WellKnown, among: Ints) -> Mask:
            found: Mask = (types[among] == kind) & (attributes[among] == words[word])
            return found

        def order(chosen: Ints) -> Ints:
            return guids[chosen] if guids_count_up else chosen

        def links(chosen: Ints) -> Links:
            chosen = chosen[np.argsort(order(chosen), kind="stable")]
            return Links(order(chosen), nodes.rows(heads[chosen]), nodes.rows(tails[chosen]))

        # Layers and replayed workloads need every statement of their parent and backend, not just one.
        repeats = np.flatnonzero(nodes.owners == link.REPEAT)
        second_parents = repeats[stating(RelationshipType.RETENTION, WellKnown.CHILD, repeats)]
        needs_all = np.zeros(nodes.count + 2, np.bool_)  # the owners OTHER and REPEAT index the last two
        needs_all[: nodes.count] = nodes[link.TYPE] == words[WellKnown.LAYER]
        needs_all[nodes.rows(tails[second_parents])] = True
        stated = np.concatenate([np.flatnonzero(needs_all[nodes.owners]), repeats])
        parents = links(stated[stating(RelationshipType.RETENTION, WellKnown.CHILD, stated)])
        backends = stated[stating(RelationshipType.LABEL, WellKnown.BACKEND_ID, stated)]
        to_layer = nodes[link.TYPE][parents.tail] == words[WellKnown.LAYER]
        self.layer_links = parents.where(to_layer)  # from a network, every time that they were stated
        self.replayed_links = parents.where(~to_layer)  # to the workloads that have more than one parent
        workloads = nodes.rows(heads[backends])
        self.replayed_backends = {"order": order(backends), "workload": workloads, "backend": tails[backends]}

        others = np.flatnonzero(nodes.owners == link.OTHER)
        is_connection = stating(RelationshipType.RETENTION, WellKnown.CONNECTION, others)
        self.connections = links(others[is_connection])
        # Entities that started or ended twice.
        self.restated_runs = nodes.rows(heads[repeats[types[repeats] == RelationshipType.EXECUTION]])
        # Relationships that Arm NN's own model does not explain, and events that start or end nothing.
        self.other_links = _frame(Relationship, columns, others[~is_connection])
        self.other_events = _frame(Event, events, np.flatnonzero(nodes.event_owners == link.OTHER))
        nodes.guids[nodes.count], nodes.fields[nodes.count] = NONE, NONE
        self.guid, self._fields = nodes.guids[: nodes.count + 1], nodes.fields[: nodes.count + 1].T

    def __len__(self) -> int:
        return len(self.guid)

    def __getitem__(self, field: int) -> Ints:
        column: Ints = self._fields[field]
        return column

    def is_a(self, word: WellKnown) -> Mask:
        found: Mask = self[link.TYPE] == self.words[word]
        return found

    def texts(self, labels: Ints) -> list[str | None]:
        return list(map(self.labels.get, labels.tolist()))


def _count_up(guids: Ints) -> bool:
    """Tells from a sample whether most of the GUIDs come from a counter."""
    sample = guids[:: len(guids) // 1000 + 1].view(np.uint64)
    return 2 * int(np.count_nonzero(sample < _COUNTED_GUIDS)) > len(sample)


def _frame(record: type[Relationship | Event], columns: list[NDArray[Any]], rows: Ints) -> pl.DataFrame:
    return pl.DataFrame(
        [pl.Series(name, each[rows]) for name, each in zip(record._fields, columns, strict=True)]
    )
