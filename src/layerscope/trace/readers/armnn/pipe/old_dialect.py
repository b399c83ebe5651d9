"""Rewrites the relationships of releases 20.02 and 20.05 as later releases would have sent them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints, first_of_each, look_up
from layerscope.trace.readers.armnn.pipe.labels import Vocabulary
from layerscope.wire.labels import WellKnown
from layerscope.wire.records import RelationshipType as Type


def upgrade(
    links: list[NDArray[Any]],
    events: list[Ints],
    labels: Mapping[int, str],
    classes: list[int],
    words: Vocabulary,
) -> tuple[list[NDArray[Any]], Vocabulary]:
    """Gives each relationship its attribute. `classes` are the declared event classes, start first."""
    types, guids, heads, tails, attributes = links
    label_links, data_links, ties, retentions = (
        np.flatnonzero(types == kind) for kind in (Type.LABEL, Type.DATA, Type.EXECUTION, Type.RETENTION)
    )
    # A property is a label link whose own label is the key, and an event's class is a data link.
    attributes[label_links] = look_up(guids[label_links], heads[label_links], tails[label_links])
    attributes[ties] = look_up(tails[ties], heads[data_links], tails[data_links])
    properties, ties = label_links[attributes[label_links] != NONE], ties[attributes[ties] != NONE]

    if WellKnown.TYPE.value not in labels.values():
        words = _words_from_graph(links, properties, retentions, words)
    if not classes:
        times, _, event_guids = events
        timed = ties[np.isin(tails[ties], event_guids)]
        by_time = attributes[timed[np.lexsort((guids[timed], look_up(tails[timed], event_guids, times)))]]
        classes = by_time[first_of_each(by_time)].tolist()
    words = words | dict(zip((WellKnown.START_OF_LIFE, WellKnown.END_OF_LIFE), classes, strict=False))

    typings = properties[attributes[properties] == words[WellKnown.TYPE]]

    def having(column: Ints, word: WellKnown) -> Ints:
        """Returns the retention links that have an entity of that type in the column."""
        return retentions[np.isin(column[retentions], heads[typings[tails[typings] == words[word]]])]

    attributes[retentions] = words[WellKnown.CHILD]
    attributes[having(heads, WellKnown.WORKLOAD)] = words[WellKnown.EXECUTION_OF]
    attributes[having(tails, WellKnown.INFERENCE)] = words[WellKnown.EXECUTION_OF]
    attributes[having(guids, WellKnown.CONNECTION)] = words[WellKnown.CONNECTION]
    kept = np.concatenate([properties[~np.isin(heads[properties], guids[retentions])], ties, retentions])
    kept = kept[np.argsort(guids[kept], kind="stable")]
    return [column[kept] for column in links], words


def _words_from_graph(
    links: list[NDArray[Any]], properties: Ints, retentions: Ints, usual: Vocabulary
) -> Vocabulary:
    """Release 20.02 declares no well-known label, but its graph shows which is which."""
    _, guids, heads, tails, attributes = links
    owners, keys, values = heads[properties], attributes[properties], tails[properties]
    words = dict(usual)

    def learn(word: WellKnown, candidates: Ints) -> None:
        """Takes the commonest, so that one damaged record cannot mislead."""
        if len(candidates):
            distinct, counts = np.unique(candidates, return_counts=True)
            words[word] = int(distinct[counts.argmax()])

    def learn_type(word: WellKnown, examples: Ints, other_key: WellKnown | None = None) -> Ints:
        """Returns all entities of the type that the examples have."""
        of_examples, is_type = np.isin(owners, examples), keys == words[WellKnown.TYPE]
        learn(word, values[of_examples & is_type])
        if other_key:
            learn(other_key, keys[of_examples & ~is_type])
        entities: Ints = owners[is_type & (values == words[word])]
        return entities

    of_links = np.isin(owners, guids[retentions])
    learn(WellKnown.TYPE, keys[of_links])
    learn(WellKnown.CONNECTION, values[of_links])
    is_connection = np.isin(guids[retentions], owners[of_links])
    connections, others = retentions[is_connection], retentions[~is_connection]
    parents, children = heads[others], tails[others]
    layers = learn_type(WellKnown.LAYER, np.append(heads[connections], tails[connections]), WellKnown.NAME)
    is_layer = np.isin(children, layers)
    networks = learn_type(WellKnown.NETWORK, parents[is_layer])
    workloads = learn_type(WellKnown.WORKLOAD, children[np.isin(parents, layers)], WellKnown.BACKEND_ID)
    learn_type(WellKnown.INFERENCE, children[np.isin(parents, networks) & ~is_layer])
    learn_type(WellKnown.WORKLOAD_EXECUTION, children[np.isin(parents, workloads)])
    return words
