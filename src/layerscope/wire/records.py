"""The five timeline records."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple, Union


class RelationshipType(IntEnum):
    RETENTION = 0
    EXECUTION = 1
    DATA = 2
    LABEL = 3


class Label(NamedTuple):
    guid: int
    text: str


class Entity(NamedTuple):
    guid: int


class EventClass(NamedTuple):
    """Releases before 20.08 have no `name_guid`, and it reads as 0."""

    guid: int
    name_guid: int = 0


class Relationship(NamedTuple):
    """An `attribute` of 0 is none, as always in releases before 20.08."""

    type: RelationshipType
    guid: int
    head: int
    tail: int
    attribute: int = 0


class Event(NamedTuple):
    time_ns: int
    thread: int
    guid: int


class SkippedRecord(NamedTuple):
    """A record that the stream declares and layerscope does not use."""

    name: str
    data: bytes


Record = Union[Label, Entity, EventClass, Relationship, Event]
RECORD_TYPES = (Label, Entity, EventClass, Relationship, Event)
