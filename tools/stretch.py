#!/usr/bin/env python3
"""Makes a large capture from a small real one, by repeating its last inference.

usage: stretch.py SOURCE OUT MEGABYTES [SEED]

Every copy keeps Arm NN's own packet layout, and gets fresh GUIDs and jittered times.
SOURCE is a little-endian, single-network, file-only capture from Arm NN 20.08 or later. Needs NumPy.
"""

import struct
import sys
from pathlib import Path

import numpy as np

TIMELINE, STATIC = 0x04010000, 1 << 63
SIZES = {1: 12, 2: 20, 3: 40, 4: 24}
GUID_FIELDS = {0: (), 1: (4,), 2: (), 3: (8, 16, 24), 4: (16,)}


def records(data: bytes) -> list[tuple[int, int, int]]:
    """Returns (offset of the packet, offset of the record, kind) for every timeline record."""
    found, packet = [], 0
    while packet < len(data):
        header, size = struct.unpack_from("<II", data, packet)
        at, end = packet + 8, packet + 8 + size
        while header == TIMELINE and at < end:
            (kind,) = struct.unpack_from("<I", data, at)
            found.append((packet, at, kind))
            at += SIZES[kind] if kind else 16 + (struct.unpack_from("<I", data, at + 12)[0] + 3) // 4 * 4
        packet = end
    return found


def main(source: str, out: str, megabytes: str, seed: str = "0") -> None:
    data = Path(source).read_bytes()
    found = records(data)

    def u64(at: int) -> int:
        return struct.unpack_from("<Q", data, at)[0]

    label = next(
        u64(at + 4) for _, at, kind in found if kind == 0 and data[at + 16 : at + 26] == b"inference\0"
    )
    inferences = [u64(at + 16) for _, at, kind in found if kind == 3 and u64(at + 24) == label]
    # An inference ends with the packet that links its end-of-life event.
    first, last = (
        max(p for p, at, kind in found if kind == 3 and u64(at + 16) == guid) for guid in inferences[-2:]
    )
    begin, end = (p + 8 + struct.unpack_from("<I", data, p + 4)[0] for p in (first, last))
    guids = [at + field for _, at, kind in found for field in GUID_FIELDS[kind] if u64(at + field) < STATIC]
    older = max(u64(at) for at in guids if at < begin)
    fresh = np.array([at - begin for at in guids if begin <= at < end and u64(at) > older])
    stamps = np.array([at + 4 - begin for _, at, kind in found if kind == 4 and begin <= at < end])

    template = np.frombuffer(data[begin:end], "<u4")
    guid_values = np.array([u64(begin + at) for at in fresh], np.uint64)
    times = np.array([u64(begin + at) for at in stamps], np.int64)
    gaps, now = np.diff(times, prepend=times[0] - 20_000), times[-1]
    step, rng = int(guid_values.max()) - older, np.random.default_rng(int(seed))
    copies = int(float(megabytes) * 1e6) // (end - begin)
    with open(out, "wb") as file:
        file.write(data[:end])
        for done in range(0, copies, 1024):
            count = min(1024, copies - done)
            block = np.tile(template, (count, 1))
            shifted = (
                guid_values
                + (np.arange(done + 1, done + count + 1, dtype=np.uint64) * np.uint64(step))[:, None]
            )
            clock = now + np.cumsum((gaps * rng.lognormal(0, 0.05, (count, len(gaps)))).astype(np.int64) + 1)
            now = clock[-1]
            for offsets, values in ((fresh, shifted), (stamps, clock.reshape(count, -1).astype(np.uint64))):
                block[:, offsets // 4] = values & np.uint64(0xFFFFFFFF)
                block[:, offsets // 4 + 1] = values >> np.uint64(32)
            file.write(block.tobytes())
    print(f"{out}: {len(inferences) + copies} inferences")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 3 else sys.exit(__doc__)
