"""The well-known labels, and the static GUIDs that Arm NN gives to texts."""

from __future__ import annotations

import struct
from enum import Enum

STATIC_BIT = 1 << 63
_MASK = (1 << 64) - 1
_MULTIPLIER = 0xC6A4A7935BD1E995
_SEED = 0xC70F6907


def static_guid(text: str) -> int:
    """Returns the GUID that a 64-bit build with GNU's C++ library gives a text: its MurmurHash64A."""
    data = text.encode()
    whole = len(data) & ~7
    state = _SEED ^ len(data) * _MULTIPLIER & _MASK
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        word = word * _MULTIPLIER & _MASK
        state = (state ^ (word ^ word >> 47) * _MULTIPLIER) * _MULTIPLIER & _MASK
    if data[whole:]:
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MULTIPLIER & _MASK
    state = (state ^ state >> 47) * _MULTIPLIER & _MASK
    return state ^ state >> 47 | STATIC_BIT


class WellKnown(str, Enum):
    """In the order in which Arm NN declares them. Other platforms hash them to other GUIDs."""

    NAME = "name"
    TYPE = "type"
    INDEX = "index"
    BACKEND_ID = "backendId"
    CHILD = "child"
    EXECUTION_OF = "execution_of"
    PROCESS_ID = "processId"
    LAYER = "layer"
    WORKLOAD = "workload"
    NETWORK = "network"
    CONNECTION = "connection"
    INFERENCE = "inference"
    WORKLOAD_EXECUTION = "workload_execution"
    START_OF_LIFE = "start_of_life"
    END_OF_LIFE = "end_of_life"

    @property
    def guid(self) -> int:
        return static_guid(self.value)


START_CLASS_GUID = static_guid("ARMNN_PROFILING_SOL")
END_CLASS_GUID = static_guid("ARMNN_PROFILING_EOL")
