"""What a stream has said so far about the names of its GUIDs."""

from __future__ import annotations

from collections import OrderedDict
from typing import Callable

from layerscope.wire.labels import END_CLASS_GUID, START_CLASS_GUID, WellKnown
from layerscope.wire.records import EventClass, Label, Relationship

SIZE_LIMIT = 64 << 20
_ENTRY_SIZE = 256
_OPEN_LINKS_KEPT = 4096
# Releases 20.02 and 20.05 use these without declaring them. A declaration always wins.
_UNDECLARED = {
    **{label.guid: label.value for label in WellKnown},
    START_CLASS_GUID: WellKnown.START_OF_LIFE.value,
    END_CLASS_GUID: WellKnown.END_OF_LIFE.value,
}


class Names:
    """`shown` maps labels, event classes and entities that have a name to `render(text, entity or None)`.

    Past `limit` bytes it forgets the newer names: the old ones are the well-known labels and the layers, and
    a label is declared again at each use.
    """

    def __init__(self, render: Callable[[str, int | None], str], limit: float = SIZE_LIMIT) -> None:
        self.shown: dict[int, str] = {}
        self._texts: dict[int, str] = {}
        self._open_links: OrderedDict[int, Relationship] = OrderedDict()
        self._render = render
        self._limit = limit
        self._size = 0
        for guid, text in _UNDECLARED.items():
            self._learn(guid, text)

    def learn_label(self, label: Label) -> None:
        self._learn(label.guid, label.text)

    def learn_event_class(self, event_class: EventClass) -> None:
        if event_class.name_guid and event_class.name_guid in self._texts:
            self._learn(event_class.guid, self._texts[event_class.name_guid])

    def learn_label_link(self, link: Relationship) -> None:
        key = link.attribute
        if not key:
            # Before 20.08, the key of a property is a second label link, whose head is the first.
            if link.head not in self._open_links:
                self._open_links[link.guid] = link
                if len(self._open_links) > _OPEN_LINKS_KEPT:
                    self._open_links.popitem(last=False)
                return
            key, link = link.tail, self._open_links.pop(link.head)
        if self._texts.get(key) == "name" and link.tail in self._texts:
            self._learn(link.head, self._texts[link.tail], link.head)

    def _learn(self, guid: int, text: str, entity: int | None = None) -> None:
        known = self._texts.get(guid)
        if known == text:
            return
        self._size += _size(text) - (0 if known is None else _size(known))
        if self._size > self._limit:
            while self._size > self._limit / 2 and len(self._texts) > len(_UNDECLARED):
                forgotten, old_text = self._texts.popitem()
                del self.shown[forgotten]
                self._size -= _size(old_text)
        self._texts[guid], self.shown[guid] = text, self._render(text, entity)


def _size(text: str) -> int:
    return _ENTRY_SIZE + 2 * len(text)
