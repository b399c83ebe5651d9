"""Sizes and offsets of records, derived from a timeline directory. Every decoder starts from these."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import NamedTuple

from layerscope.wire.records import RECORD_TYPES, Label, Relationship
from layerscope.wire.timeline_directory import (
    NEWER_ARGUMENTS,
    STANDARD_DECLARATIONS,
    Declaration,
    TimelineDirectory,
)

_STANDARD = {declaration.name: kind for kind, declaration in enumerate(STANDARD_DECLARATIONS)}
SKIPPED = len(RECORD_TYPES)


class Field(NamedTuple):
    """`offset` counts from the record's id. An absent field has size 0."""

    position: int
    offset: int
    size: int


class Layout(NamedTuple):
    """A record is `head`, then for each of `gaps` a string and that many fixed bytes."""

    id: int
    name: str
    kind: int  # an index into RECORD_TYPES, or SKIPPED
    head: str  # a struct format that starts with the id
    gaps: tuple[int, ...]
    fields: tuple[Field, ...]  # the record type's number fields, in its order

    @property
    def head_size(self) -> int:
        return _size(self.head)


def _size(layout: str) -> int:
    return struct.calcsize("=" + layout)


def layouts(directory: TimelineDirectory) -> dict[int, Layout]:
    """Returns the layout for each record id. A record whose size cannot be known has none."""
    found: dict[int, Layout] = {}
    kinds = {SKIPPED}
    for declaration in directory.declarations:
        layout = _layout(declaration, directory)
        if layout and layout.id not in found:
            found[layout.id] = layout._replace(kind=SKIPPED, fields=()) if layout.kind in kinds else layout
            kinds.add(layout.kind)
    return found


@lru_cache(maxsize=16)
def is_old_dialect(directory: TimelineDirectory) -> bool:
    """Recognises releases 20.02 and 20.05 by their relationships, which have no attribute."""
    kind = RECORD_TYPES.index(Relationship)
    return any(layout.kind == kind and not layout.fields[-1].size for layout in layouts(directory).values())


def _layout(declaration: Declaration, directory: TimelineDirectory) -> Layout | None:
    by_size = {4: "I", 8: "Q"}
    codes = {"i": "I", "I": "I", "l": "Q", "L": "Q", "@": "Q"}
    codes.update(t=by_size[directory.thread_id_size], p=by_size[directory.guid_size])
    if not set(declaration.types) <= {*codes, "s"}:
        return None
    head, *gaps = ("".join(codes[letter] for letter in part) for part in declaration.types.split("s"))
    layout = Layout(declaration.id, declaration.name, SKIPPED, "I" + head, tuple(map(_size, gaps)), ())
    kind = _STANDARD.get(declaration.name)
    arguments = declaration.arguments.split(",")
    names, after_head = arguments[: len(head)], arguments[len(head) :]
    if kind is None or (RECORD_TYPES[kind] is Label and not (gaps and after_head[:1] == ["value"])):
        return layout
    standard, fields = STANDARD_DECLARATIONS[kind], []
    for letter, name in zip(standard.types, standard.arguments.split(",")):
        if name in names and letter != "s":
            position = names.index(name) + 1
            fields.append(Field(position, _size(layout.head[:position]), _size(layout.head[position])))
        elif name in NEWER_ARGUMENTS and name not in arguments:
            fields.append(Field(0, 0, 0))
        elif letter != "s":
            return layout
    return layout._replace(kind=kind, fields=tuple(fields))
