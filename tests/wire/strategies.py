"""Hypothesis strategies for everything that travels on the pipe."""

import string
from itertools import pairwise
from typing import NamedTuple

from hypothesis import strategies as st

from layerscope.wire.binary import ByteOrder, Version, encode_string
from layerscope.wire.counter_directory import (
    Category,
    Counter,
    CounterClass,
    CounterDirectory,
    CounterSet,
    Device,
    Interpolation,
)
from layerscope.wire.counters import PeriodicCapture, PeriodicSelection, PerJobCapture, PerJobSelection
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import HEADER_NAMES, Header, Packet
from layerscope.wire.records import (
    RECORD_TYPES,
    Entity,
    Event,
    EventClass,
    Label,
    Relationship,
    RelationshipType,
    SkippedRecord,
)
from layerscope.wire.timeline_directory import (
    OLD_DECLARATIONS,
    STANDARD_DECLARATIONS,
    Declaration,
    TimelineDirectory,
)


def unsigned(bits):
    return st.integers(0, (1 << bits) - 1)


def tuples_of(items, max_size=4, **options):
    return st.lists(items, max_size=max_size, **options).map(tuple)


u16, u32, u64 = unsigned(16), unsigned(32), unsigned(64)
orders = st.sampled_from(ByteOrder)
thread_id_sizes = st.sampled_from([4, 8])
texts = st.text(st.characters(min_codepoint=1, max_codepoint=127), max_size=24)
names = st.text(string.ascii_letters + string.digits + "_", max_size=12)
versions = st.builds(Version, unsigned(10), unsigned(10), unsigned(12))

metadata = st.builds(
    StreamMetadata, u32, texts, texts, texts, texts, versions, u32, tuples_of(st.tuples(u32, versions))
)
counters = st.builds(
    lambda uids, *rest: Counter(min(uids), max(uids), *rest),
    st.tuples(u16, u16),
    texts,
    texts,
    st.none() | names,
    st.sampled_from(CounterClass),
    st.sampled_from(Interpolation),
    st.floats(allow_nan=False),
    u16,
    u16,
)
counter_directories = st.builds(
    CounterDirectory,
    tuples_of(st.builds(Device, u16, texts, u16)),
    tuples_of(st.builds(CounterSet, u16, names, u16)),
    tuples_of(st.builds(Category, names, tuples_of(counters, unique_by=lambda counter: counter.uid))),
    st.just(False),
)
samples = tuples_of(st.tuples(u16, u32))
periodic_selections = st.builds(PeriodicSelection, u32, tuples_of(u16))
per_job_selections = st.builds(PerJobSelection, u64, tuples_of(u16))
periodic_captures = st.builds(PeriodicCapture, u64, samples)
per_job_captures = st.builds(PerJobCapture, u64, u64, st.booleans(), samples)
counter_messages = st.one_of(
    counter_directories, periodic_selections, per_job_selections, periodic_captures, per_job_captures
)
commands = st.sampled_from(
    [
        Header.CONNECTION_ACKNOWLEDGED,
        Header.REQUEST_COUNTER_DIRECTORY,
        Header.ACTIVATE_TIMELINE,
        Header.DEACTIVATE_TIMELINE,
    ]
)
unknown_headers = u16.map(lambda upper: upper << 16).filter(lambda header: header not in HEADER_NAMES)

standard_directories = thread_id_sizes.map(TimelineDirectory)
old_directories = thread_id_sizes.map(lambda size: TimelineDirectory(size, OLD_DECLARATIONS))
_extra_types = st.text("iIlL@tps", max_size=3)


@st.composite
def unusual_directories(draw):
    """The five records under other ids, with reordered and extra fields, among records that we do not use."""
    declarations = []
    for standard in STANDARD_DECLARATIONS:
        fields = list(zip(standard.types, standard.arguments.split(","), strict=True))
        fields += [(letter, f"extra{n}") for n, letter in enumerate(draw(_extra_types))]
        # Fields that we use stand before any string, and a label's text is its first string.
        fields = sorted(
            draw(st.permutations(fields)), key=lambda f: (f[0] == "s") + (f[0] == "s" and f[1] != "value")
        )
        letters, arguments = zip(*fields, strict=True)
        declarations.append(standard._replace(types="".join(letters), arguments=",".join(arguments)))
    for number, types in enumerate(draw(st.lists(_extra_types, max_size=2))):
        arguments = ",".join(f"field{n}" for n in range(len(types)))
        declarations.append(Declaration(0, f"declareOther{number}", "other", types, arguments))
    count = len(declarations)
    ids = draw(st.lists(st.integers(0, 9) | u32, min_size=count, max_size=count, unique=True))
    renumbered = [d._replace(id=new) for d, new in zip(declarations, ids, strict=True)]
    return TimelineDirectory(draw(thread_id_sizes), tuple(draw(st.permutations(renumbered))))


timeline_directories = standard_directories | old_directories | unusual_directories()
messages = metadata | counter_messages | timeline_directories

_STANDARD = {d.name: (d, kind) for d, kind in zip(STANDARD_DECLARATIONS, RECORD_TYPES, strict=True)}


def records(directory):
    """Any of the five records that `directory` can carry."""
    declared = {argument for d in directory.declarations for argument in d.arguments.split(",")}
    return st.one_of(
        st.builds(Label, u64, texts),
        st.builds(Entity, u64),
        st.builds(EventClass, u64, u64 if "nameGuid" in declared else st.just(0)),
        st.builds(
            Relationship,
            st.sampled_from(RelationshipType),
            u64,
            u64,
            u64,
            u64 if "attributeGuid" in declared else st.just(0),
        ),
        st.builds(Event, u64, unsigned(8 * directory.thread_id_size), u64),
    )


@st.composite
def encoded_records(draw, directory, order):
    """A record and its bytes, laid out straight from its declaration and not by the codec under test."""
    declaration = draw(st.sampled_from(directory.declarations))
    sizes = {"i": 4, "I": 4, "t": directory.thread_id_size, "p": directory.guid_size}
    data, values = order.pack("I", declaration.id), {}
    for letter, argument in zip(declaration.types, declaration.arguments.split(","), strict=False):
        if letter == "s":
            values[argument] = draw(texts)
            data += encode_string(values[argument], order)
        else:
            size = sizes.get(letter, 8)
            is_type = argument == "relationshipType"
            values[argument] = draw(st.sampled_from(RelationshipType) if is_type else unsigned(8 * size))
            data += values[argument].to_bytes(size, order.name.lower())
    if declaration.name not in _STANDARD:
        return SkippedRecord(declaration.name, data), data
    standard, kind = _STANDARD[declaration.name]
    return kind(*(values.get(argument, 0) for argument in standard.arguments.split(","))), data


class Stream(NamedTuple):
    data: bytes
    packets: list[Packet]
    records: list  # with each SkippedRecord in its place


@st.composite
def streams(draw, directories=timeline_directories):
    """A healthy stream of one target, with packets of every kind in it."""
    order, directory = draw(orders), draw(directories)
    packets, found = [draw(metadata).to_packet(order), directory.to_packet(order)], []
    for kind in draw(st.lists(st.sampled_from(["records", "records", "counters", "unknown"]), max_size=6)):
        if kind == "records":
            pairs = draw(st.lists(encoded_records(directory, order), min_size=1, max_size=6))
            found += [record for record, _ in pairs]
            header = Header.TIMELINE_MESSAGES | draw(unsigned(8))
            body = b"".join(data for _, data in pairs)
            packets.append(Packet(header, body, order, sequence=draw(st.none() | u32)))
        elif kind == "counters":
            packets.append(draw(counter_messages).to_packet(order))
        else:
            packets.append(Packet(draw(unknown_headers), draw(st.binary(max_size=16)), order))
    data = b""
    for index, packet in enumerate(packets):
        packets[index] = packet._replace(offset=len(data))
        data += packet.encode()
    return Stream(data, packets, found)


def splits(data):
    """`data` in pieces, some of them empty."""
    cuts = st.lists(st.integers(0, len(data)), max_size=12).map(sorted) | st.just(range(len(data)))
    return cuts.map(lambda at: [data[start:end] for start, end in pairwise([0, *at, len(data)])])
