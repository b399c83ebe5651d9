"""Captures of any size, in shapes that differ from the real ones."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from layerscope.wire.binary import ByteOrder
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.labels import STATIC_BIT
from layerscope.wire.packets import Header, PacketReader
from layerscope.wire.records import Event, Label
from tools.synthetic import Runtime

_BLOCK_BYTES = 1 << 24
# Where each record's GUIDs stand, by the number of its fields.
_GUID_OFFSETS = {1: (4,), 2: (), 3: (16,), 5: (8, 16, 24)}


def _timeline(
    size: int, layers=40, networks=1, threads=1, replay=False, sparse=False, **options
) -> Iterator[bytes]:
    """Describes the networks, then repeats one round of inferences with fresh GUIDs and jittered times."""
    runtime, rng = Runtime(**options), np.random.default_rng(0)
    loaded = [runtime.describe(runtime.network(layers), replay=replay) for _ in range(networks)]
    head, first_fresh, began = bytes(runtime), next(runtime.guids), runtime.now
    by_thread = [[] for _ in range(threads)]
    for index, network in enumerate(loaded):
        runtime.packets, runtime.thread = by_thread[index % threads], 100 + index % threads
        runtime.infer(network, rng.integers(1_000, 100_000, layers + 2).tolist())
    body = b"".join(packet.encode() for packet in chain(*zip_longest(*by_thread)) if packet)
    guid_step, time_step = next(runtime.guids) - first_fresh, runtime.now - began

    def rewriter(data: bytes) -> Callable[[int, int], bytes]:
        order, guid_places, time_places = runtime.codec.order, [], []
        for packet in PacketReader(order).feed(data):
            for at, record in (
                runtime.codec.decode(packet) if packet.header == Header.TIMELINE_MESSAGES else ()
            ):
                guid_places += [at + offset for offset in _GUID_OFFSETS[len(record)]]
                time_places += [at + 4] * isinstance(record, Event)

        def numbers(block: np.ndarray) -> np.ndarray:
            """A view with the 64-bit number at every byte."""
            return np.ndarray((len(block), len(data) - 7), f"{order.value}u8", block, 0, (len(data), 1))

        original = numbers(np.frombuffer(data, np.uint8)[None])[0]
        guid_places = np.array([at for at in guid_places if original[at] < STATIC_BIT])
        guids, times = original[guid_places], original[np.array(time_places, int)]

        def rounds(first: int, count: int) -> bytes:
            block = np.tile(np.frombuffer(data, np.uint8), (count, 1))
            number = np.arange(first, first + count, dtype=np.uint64)[:, None]
            fresh = guids + (guids >= first_fresh) * number * np.uint64(guid_step)
            scattered = fresh * np.uint64(0x9E3779B97F4A7C15) & np.uint64(STATIC_BIT - 1)
            numbers(block)[:, guid_places] = scattered if sparse else fresh
            jitter = rng.integers(0, 90, (count, len(times)), np.uint64)
            numbers(block)[:, time_places] = times + number * np.uint64(time_step) + jitter
            return block.tobytes()

        return rounds

    yield rewriter(head)(0, 1)
    total, step, rounds = (
        max((size - len(head)) // len(body), 2),
        _BLOCK_BYTES // len(body) + 1,
        rewriter(body),
    )
    for first in range(0, total, step):
        yield rounds(first, min(step, total - first))


def _counters(size: int) -> Iterator[bytes]:
    yield Runtime().packets[0].encode()
    packet = PeriodicCapture(0, tuple((uid, uid) for uid in range(5))).to_packet().encode()
    total, step = size // len(packet), _BLOCK_BYTES // len(packet)
    for first in range(0, total, step):
        count = min(step, total - first)
        block = np.tile(np.frombuffer(packet, np.uint8), (count, 1))
        np.ndarray(count, "<u8", block, 8, (len(packet),))[:] = np.arange(first, first + count) * 10_000_000
        yield block.tobytes()


def _labels(size: int) -> Iterator[bytes]:
    """A million distinct labels for each 100 MB, and inferences for the rest."""
    runtime, count = Runtime(), size // 100
    timeline = _timeline(size - 40 * count)
    yield next(timeline)
    for first in range(0, count, 10_000):
        labels = (
            Label(STATIC_BIT + n * 7919, f"tensor/name/{n:09}")
            for n in range(first, min(first + 10_000, count))
        )
        yield b"".join(packet.encode() for packet in runtime.codec.to_packets(labels))
    yield from timeline


SHAPES: dict[str, Callable[[int], Iterator[bytes]]] = {
    "40-layers": _timeline,
    "5000-layers": partial(_timeline, layers=5000),
    "late-500-layers": partial(_timeline, layers=500, replay=True),
    "200-networks": partial(_timeline, networks=200),
    "32-threads": partial(_timeline, networks=32, threads=32),
    "counters-only": _counters,
    "record-per-packet": partial(_timeline, packet_size=1),
    "big-endian": partial(_timeline, order=ByteOrder.BIG),
    "sparse-guids": partial(_timeline, sparse=True),
    "distinct-labels": _labels,
}


def shaped(scratch: Path, shape: str, megabytes: float) -> Path:
    path = scratch / f"{shape}-{megabytes:g}MB.pipe"
    if not path.exists():
        with (partial_path := path.with_suffix(".partial")).open("wb") as file:
            file.writelines(SHAPES[shape](int(megabytes * 1e6)))
        partial_path.rename(path)
    return path
