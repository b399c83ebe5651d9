"""The fields of every packet that holds no timeline records, for either format to print."""

import math
from typing import Any

from layerscope.wire.counter_directory import Counter, CounterDirectory
from layerscope.wire.counters import PeriodicCapture, PeriodicSelection, PerJobCapture, PerJobSelection
from layerscope.wire.messages import decode_message
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import HEADER_NAMES, Packet
from layerscope.wire.timeline_directory import TimelineDirectory

Fields = dict[str, Any]
BODY_BYTES_SHOWN = 64


def body_fields(data: bytes) -> Fields:
    ellipsis = "..." if len(data) > BODY_BYTES_SHOWN else ""
    return {"hex": data[:BODY_BYTES_SHOWN].hex() + ellipsis} if data else {}


class PacketFields:
    """Remembers one stream's counter directory, to name the uids in later packets. A list holds `Fields`."""

    def __init__(self) -> None:
        self._counter_names: dict[int, str] = {}

    def of(self, packet: Packet) -> Fields:
        match decode_message(packet):
            case StreamMetadata() as metadata:
                versions = [
                    {"header": f"{header:08x}", "name": HEADER_NAMES.get(header), "version": str(version)}
                    for header, version in metadata.packet_versions
                ]
                shown = {"version": str(metadata.version), "packet_versions": versions}
                return {"byte_order": packet.order.name.lower(), **metadata._asdict(), **shown}
            case CounterDirectory() as directory:
                return self._counter_directory(directory)
            case TimelineDirectory() as timeline:
                return {**timeline._asdict(), "declarations": [d._asdict() for d in timeline.declarations]}
            case PeriodicSelection(period_us, uids):
                return {"period_us": period_us, "counters": [self._counter(uid) for uid in uids]}
            case PerJobSelection(object_id, uids):
                return {"object_id": str(object_id), "counters": [self._counter(uid) for uid in uids]}
            case PeriodicCapture(time_ns, values):
                return {"time_ns": time_ns, "samples": self._samples(values)}
            case PerJobCapture(time_ns, object_id, _, values):
                return {"time_ns": time_ns, "object_id": str(object_id), "samples": self._samples(values)}
        return body_fields(packet.body)

    def _counter(self, uid: int) -> Fields:
        return {"uid": uid, "name": self._counter_names.get(uid)}

    def _samples(self, values: tuple[tuple[int, int], ...]) -> list[Fields]:
        return [{**self._counter(uid), "raw": raw} for uid, raw in values]

    def _counter_directory(self, directory: CounterDirectory) -> Fields:
        # Ranges of uids can overlap in a damaged directory. Each uid is named once, however many claim it.
        free = 0
        for counter in sorted(directory.counters, key=lambda counter: counter.uid):
            self._counter_names.update(
                dict.fromkeys(range(max(free, counter.uid), counter.last_uid + 1), counter.name)
            )
            free = max(free, counter.last_uid + 1)
        return {
            "devices": [device._asdict() for device in directory.devices],
            "counter_sets": [counter_set._asdict() for counter_set in directory.counter_sets],
            "categories": [{"name": category.name} for category in directory.categories],
            "counters": [
                _counter_fields(counter, category.name)
                for category in directory.categories
                for counter in category.counters
            ],
        }


def _counter_fields(counter: Counter, category: str) -> Fields:
    return counter._asdict() | {
        "counter_class": counter.counter_class.name.lower(),
        "interpolation": counter.interpolation.name.lower(),
        "multiplier": counter.multiplier if math.isfinite(counter.multiplier) else None,
        "category": category,
    }
