"""A stream's entities, linked: what each is, what it belongs to, and when it ran."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.readers.armnn.pipe import link
from layerscope.trace.readers.armnn.pipe.decode import NONE, Ints
from layerscope.trace.readers.armnn.pipe.gather import GatheredStream
from layerscope.trace.readers.armnn.pipe.labels import label_texts
from layerscope.trace.readers.armnn.pipe.old_dialect import upgrade
from layerscope.trace.readers.armnn.pipe.vocabulary import Vocabulary, link_words, vocabulary
from layerscope.wire.labels import WellKnown
from layerscope.wire.layouts import is_old_dialect
from layerscope.wire.records import Event, Relationship, RelationshipType

Rows = NDArray[np.int32]
# Arm NN counts its GUIDs up from 0, and will never get this far.
_COUNTED_GUIDS = 1 << 40


class Links(NamedTuple):
    """Relationships between rows of the graph. `order` sorts them as they were created."""

    order: Ints
    head: Rows
    tail: Rows


@dataclass(eq=False)
class Graph:
    """The columns of `link.Nodes`, with a last row of NONE, so that looking up NONE gives NONE."""

    labels: dict[int, str]
    words: Vocabulary
    guid: Ints
    fields: Ints
    mentioned: Rows  # for each place in `GatheredStream.mentioned`
    layer_links: Links  # from a network, every time that they were stated
    connections: Links
    replayed_links: Links  # to the workloads that have more than one parent
    replayed_backends: pl.DataFrame  # order, row and label of the same workloads' backends
    restated_runs: Rows  # entities that started or ended twice
    other_links: pl.DataFrame  # relationships that mean nothing to Arm NN's own model, or lack their event
    other_events: pl.DataFrame  # events that start or end nothing

    def __len__(self) -> int:
        return len(self.guid)

    def __getitem__(self, field: int) -> Ints:
        column: Ints = self.fields[field]
        return column

    def is_a(self, word: WellKnown) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self[link.TYPE] == self.words[word]
        return found

    def texts(self, labels: Ints) -> list[str | None]:
        return list(map(self.labels.get, labels.tolist()))


def build_graph(gathered: GatheredStream) -> Graph:
    columns, events = gathered.links.take(), gathered.events.take()
    references = *columns[-2:], np.array(list(gathered.class_names.values()), np.int64)
    labels = label_texts(gathered.label_guids.take()[0], gathered.label_text.take()[0], references)
    words = vocabulary(labels, gathered.class_names)
    directory = gathered.stream.guessed_directory or gathered.stream.directory
    if directory and is_old_dialect(directory):
        old = _frame(Relationship, columns), _frame(Event, events)
        upgraded, words = upgrade(*old, labels, list(gathered.class_names), words)
        columns = [column.to_numpy(writable=True) for column in upgraded.select(Relationship._fields)]
    types, guids, heads, tails, attributes = columns
    (mentioned,) = gathered.mentioned.take()

    def stating(kind: RelationshipType, word: WellKnown, among: Ints) -> Ints:
        found: Ints = among[(types[among] == kind) & (attributes[among] == words[word])]
        return found

    def order(chosen: Ints) -> Ints:
        """Packets can overtake each other, so GUIDs that count give a better order than the stream does."""
        return guids[chosen] if counted else chosen

    def links(chosen: Ints) -> Links:
        chosen = chosen[np.argsort(order(chosen), kind="stable")]
        return Links(order(chosen), nodes.rows(heads[chosen]), nodes.rows(tails[chosen]))

    # Relationships that fill no column take no row, which leaves room for the rows of their ends.
    nodes = link.Nodes(types, columns[1:], events, link_words(words), spare=len(mentioned) + 1)
    some = guids[:: len(guids) // 1000 + 1].view(np.uint64)
    counted = 2 * np.count_nonzero(some < _COUNTED_GUIDS) > len(some)
    mentioned_rows = nodes.rows(mentioned)
    others, repeats = np.flatnonzero(nodes.owners == link.OTHER), np.flatnonzero(nodes.owners == link.REPEAT)
    connections = stating(RelationshipType.RETENTION, WellKnown.CONNECTION, others)

    second_parents = stating(RelationshipType.RETENTION, WellKnown.CHILD, repeats)
    second_backends = stating(RelationshipType.LABEL, WellKnown.BACKEND_ID, repeats)
    has_more_parents = np.zeros(nodes.count + 2, np.bool_)
    has_more_parents[nodes.rows(tails[second_parents])] = True
    of_interest = has_more_parents.copy()
    of_interest[: nodes.count] |= nodes[link.TYPE] == words[WellKnown.LAYER]
    firsts = np.flatnonzero(of_interest[nodes.owners])
    parents = links(
        np.concatenate([stating(RelationshipType.RETENTION, WellKnown.CHILD, firsts), second_parents])
    )
    to_layer = nodes[link.TYPE][parents.tail] == words[WellKnown.LAYER]
    backends = np.concatenate(
        [stating(RelationshipType.LABEL, WellKnown.BACKEND_ID, firsts), second_backends]
    )
    restated = repeats[types[repeats] == RelationshipType.EXECUTION]

    parts: dict[str, Any] = {
        "layer_links": Links(*(column[to_layer] for column in parents)),
        "replayed_links": Links(*(column[~to_layer] for column in parents)),
        "replayed_backends": pl.DataFrame(
            {"order": order(backends), "workload": nodes.rows(heads[backends]), "backend": tails[backends]}
        ),
        "connections": links(connections),
        "restated_runs": nodes.rows(heads[restated]),
        "other_links": _frame(Relationship, [c[np.setdiff1d(others, connections, True)] for c in columns]),
        "other_events": _frame(Event, [column[nodes.event_owners == link.OTHER] for column in events]),
    }
    nodes.guids[nodes.count], nodes.fields[nodes.count] = NONE, NONE
    guid, fields = nodes.guids[: nodes.count + 1], nodes.fields[: nodes.count + 1].T
    return Graph(labels, words, guid, fields, mentioned_rows, **parts)


def _frame(record: type[Relationship | Event], columns: list[NDArray[Any]]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(record._fields, columns, strict=True)))
