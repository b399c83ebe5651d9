"""Where decoded timeline records go: a listener of the user's, or the five lists of the default model."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Protocol, Sequence

from layerscope.text import aligned
from layerscope.wire.names import Names
from layerscope.wire.records import Entity, Event, EventClass, Label, Relationship


class TimelineListener(Protocol):
    """One method for each record. Subclass it to write only some of them; the others ignore their record."""

    def on_label(self, label: Label, /) -> None:
        return None

    def on_entity(self, entity: Entity, /) -> None:
        return None

    def on_event_class(self, event_class: EventClass, /) -> None:
        return None

    def on_relationship(self, relationship: Relationship, /) -> None:
        return None

    def on_event(self, event: Event, /) -> None:
        return None


@dataclass(repr=False)
class TimelineModel(TimelineListener):
    """Keeps every record, in the order of the stream. `print(model)` shows them as five tables."""

    labels: list[Label] = field(default_factory=list)
    entities: list[Entity] = field(default_factory=list)
    event_classes: list[EventClass] = field(default_factory=list)
    relationships: list[Relationship] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    def on_label(self, label: Label) -> None:
        self.labels.append(label)

    def on_entity(self, entity: Entity) -> None:
        self.entities.append(entity)

    def on_event_class(self, event_class: EventClass) -> None:
        self.event_classes.append(event_class)

    def on_relationship(self, relationship: Relationship) -> None:
        self.relationships.append(relationship)

    def on_event(self, event: Event) -> None:
        self.events.append(event)

    def __repr__(self) -> str:
        return f"<TimelineModel {', '.join(f'{name}={len(rows)}' for name, rows in vars(self).items())}>"

    def __str__(self) -> str:
        # Only labels and classes: the GUIDs of entities repeat between processes.
        names = Names(lambda text, _: f'"{text}"', limit=math.inf)
        for label in self.labels:
            names.learn_label(label)
        for event_class in self.event_classes:
            names.learn_event_class(event_class)

        def named(guid: int) -> str:
            return names.shown.get(guid) or str(guid)

        links = [
            (r.type.name.lower(), r.guid, r.head, named(r.tail), named(r.attribute) if r.attribute else "")
            for r in self.relationships
        ]
        classes = [(c.guid, named(c.name_guid) if c.name_guid else "") for c in self.event_classes]
        tables = (
            _table("Labels", Label._fields, self.labels),
            _table("Entities", Entity._fields, self.entities),
            _table("Event classes", ("guid", "name"), classes),
            _table("Relationships", Relationship._fields, links),
            _table("Events", Event._fields, self.events),
        )
        return "\n\n".join(tables)


def _table(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = aligned([[str(value) for value in row] for row in (columns, *rows)], rule=True)
    return "\n".join((f"{title} ({len(rows):,})", *lines))
