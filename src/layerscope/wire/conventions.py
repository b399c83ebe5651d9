"""What layerscope's own target says with labels and relationships. See docs/conventions.md."""

from __future__ import annotations

import json
import re
from enum import Enum
from functools import cached_property

from layerscope.wire.labels import static_guid

VERSION = 1
# The stream metadata's `info` text.
MARKER = f"layerscope conventions {VERSION}"
QUEUE_TIMING = "queue"
INCOMPLETE = "incomplete"
# The type of the input that stands for a language model's cache. Its shape is the number of tokens held.
CACHE_TYPE = "cache"
# The value of `Attribute.RUN` is this, and three numbers with a hyphen between them.
RUN_PREFIX = "layerscope run "


class Attribute(str, Enum):
    """Labels that stand as the attribute of a relationship."""

    OPERATOR = "layerscope.operator"
    TIMING = "layerscope.timing"
    ENCLOSES = "layerscope.encloses"
    OUTSIDE = "layerscope.outside"
    SPANS = "layerscope.spans"
    SPANS_DROPPED = "layerscope.spans_dropped"
    INFERENCES_DROPPED = "layerscope.inferences_dropped"
    MESSAGES_DROPPED = "layerscope.messages_dropped"
    CLOSED = "layerscope.closed"
    RUNTIME = "layerscope.runtime"
    RUN = "layerscope.run"
    WITHDRAWN = "layerscope.withdrawn"
    FAILED = "layerscope.failed"
    LABEL = "layerscope.label"
    INPUT_SHAPES = "layerscope.input_shapes"
    INPUT_TYPES = "layerscope.input_types"
    OUTPUT_SHAPES = "layerscope.output_shapes"
    DATA_TYPE = "layerscope.data_type"
    MACS = "layerscope.macs"
    WEIGHT_BYTES = "layerscope.weight_bytes"
    ACTIVATION_BYTES = "layerscope.activation_bytes"
    ROLE = "layerscope.role"
    MODEL_INDEX = "layerscope.model_index"
    MODEL = "layerscope.model"
    THREADS = "layerscope.threads"
    CLOCK_RESOLUTION = "layerscope.clock_resolution_ns"
    UNPROFILED = "layerscope.unprofiled"
    PHASES = "layerscope.phases"
    KERNELS = "layerscope.kernels"
    FALLBACKS = "layerscope.fallbacks"
    PROBLEMS = "layerscope.problems"

    @cached_property
    def guid(self) -> int:
        return static_guid(self.value)


def as_text(value: object) -> str:
    """Returns the text of an attribute's value. A number or a list is written as JSON."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def version_of(info: str) -> int | None:
    """Returns the version that a stream's `info` announces, or None for other producers."""
    match = re.fullmatch(r"layerscope conventions ([0-9]{1,9})", info)
    return int(match[1]) if match else None


def escape(text: str) -> str:
    """Writes `%` and all but printable ASCII as the percent-encoded bytes of their UTF-8."""
    return re.sub(r"[^ -$&-~]+", lambda run: "%" + run[0].encode(errors="replace").hex("%").upper(), text)


def unescape(text: str) -> str:
    return re.sub(
        r"(?:%[0-9A-F]{2})+",
        lambda run: bytes.fromhex(run[0].replace("%", "")).decode(errors="replace"),
        text,
    )
