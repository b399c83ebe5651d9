"""What the readers of text formats share."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from layerscope.trace.source import OpenFile


def text_of(file: OpenFile) -> str:
    return str(file.data, "utf-8-sig", "replace").replace("\xa0", " ")


@contextmanager
def garbage_collector_paused() -> Iterator[None]:
    """Parsed JSON has no cycles, and searching it for them takes longer than parsing it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
