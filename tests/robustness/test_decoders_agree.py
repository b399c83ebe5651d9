"""The compiled kernel, the uncompiled kernel and the per-record decoder are three readings of one format."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from layerscope.errors import InputError
from layerscope.trace.readers.armnn.pipe import tables
from layerscope.wire.records import RECORD_TYPES, Event
from tests.wire.strategies import splits, streams
from tools.fuzz.checks import decoded_one_by_one, kernels

chunk_sizes = st.sampled_from([1, 64, 1 << 20])


def in_bulk(data, compiled, chunk_size):
    with kernels(compiled), patch.object(tables, "_LARGEST_CHUNK", chunk_size):
        try:
            *frames, problems = tables.decode_records(data, "capture")
        except InputError as error:
            return str(error)
    return [frame.rows() for frame in frames], problems


def as_tables(records):
    """The bulk decoder's times are signed."""

    def row(record):
        is_late = isinstance(record, Event) and record.time_ns >> 63
        return tuple(record._replace(time_ns=record.time_ns - (1 << 64)) if is_late else record)

    return [[row(record) for record in records if type(record) is kind] for kind in RECORD_TYPES]


@st.composite
def damaged(draw, data, start=0):
    data = bytearray(data)
    lies = st.sampled_from([bytes(4), b"\xff" * 4, b"\0\0\1\4", b"\4\1\0\0", b"\1\0\0\0"])
    for _ in range(draw(st.integers(1, 3))):
        at, new = draw(st.integers(start, len(data))), draw(lies | st.binary(max_size=9))
        data[at : at + draw(st.sampled_from([len(new), len(new), 0, 7, len(data)]))] = new
    return bytes(data)


@given(st.lists(streams(), min_size=1, max_size=2), chunk_sizes, st.data())
def test_on_healthy_streams(parts, chunk_size, draws):
    data = b"".join(stream.data for stream in parts)
    records = [record for stream in parts for record in stream.records]
    assert decoded_one_by_one(draws.draw(splits(data))) == (records, [])
    for compiled in (True, False):
        assert in_bulk(data, compiled, chunk_size) == (as_tables(records), ())


def assert_agreement(data, pieces, chunk_size):
    records, damage = decoded_one_by_one(pieces)
    rows, problems = compiled = in_bulk(data, True, chunk_size)
    assert in_bulk(data, False, chunk_size) == compiled
    assert rows == as_tables(records)
    assert bool(problems) == bool(damage)


with_records = streams().filter(lambda stream: stream.records)


@given(with_records, chunk_sizes, st.data())
def test_on_damaged_bodies_and_a_cut_end(stream, chunk_size, draws):
    head = stream.data[: stream.packets[2].offset]
    rest = b"".join(p._replace(body=draws.draw(damaged(p.body))).encode() for p in stream.packets[2:])
    data = head + rest[: draws.draw(st.just(len(rest)) | st.integers(0, len(rest)))]
    assert_agreement(data, draws.draw(splits(data)), chunk_size)


@settings(max_examples=120)
@given(with_records, chunk_sizes, st.data())
def test_on_broken_framing(stream, chunk_size, draws):
    """A live decoder passes a packet on once its announced bytes are in, before it can see that they lie."""
    data = draws.draw(damaged(stream.data, start=stream.packets[2].offset))
    assert_agreement(data, [data], chunk_size)


@given(streams(), chunk_sizes, st.data())
def test_on_damage_anywhere(stream, chunk_size, draws):
    """Where the directory itself is lost, the per-record decoder makes its own guess at the layouts."""
    data = draws.draw(damaged(stream.data))
    assert in_bulk(data, True, chunk_size) == in_bulk(data, False, chunk_size)
