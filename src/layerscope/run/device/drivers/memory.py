"""Not a runtime: reads or copies a block of memory far larger than the caches, with the C library."""

from __future__ import annotations

import ctypes
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Sequence

from layerscope.machine import usable_cores
from layerscope.run.device.inputs import InputTensor
from layerscope.run.device.status import StatusFile
from layerscope.run.device.task import PassOutcome, Task
from layerscope.run.device.timing import ModelSession, time_session

_SMALLEST_BLOCK, _LARGEST_BLOCK = 64 << 20, 1 << 30
_TIMES_THE_CACHE = 6


def run(task: Task, status: StatusFile) -> PassOutcome:
    cache_bytes = _largest_cache()
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    size = min(max(_TIMES_THE_CACHE * (cache_bytes or 0), _SMALLEST_BLOCK), _LARGEST_BLOCK, installed // 8)
    outcome = time_session(MemorySession(task, size), task, status)
    return outcome._replace(bytes_moved=size, cache_bytes=cache_bytes)


class MemorySession(ModelSession):
    def __init__(self, task: Task, size: int) -> None:
        self.version = " ".join(platform.libc_ver()).strip() or "the C library"
        self.threads = self._threads = task.threads or usable_cores()
        self._size, self._copies = size, task.backend == "copy"

    def load(self) -> Sequence[InputTensor]:
        # Writing gives each page memory of its own. Untouched pages all share one, which stays in the cache.
        self._block = ctypes.create_string_buffer(self._size)
        ctypes.memset(self._block, 1, self._size)
        return []

    def prepare(self, inputs: Sequence[InputTensor]) -> Callable[[], object]:
        search = ctypes.CDLL(None).memchr
        search.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)
        part = self._size // self._threads
        starts = [ctypes.addressof(self._block) + index * part for index in range(self._threads)]

        # Both calls release Python's lock, so the threads run at once.
        def work(start: int) -> object:
            if self._copies:
                return ctypes.memmove(start, start + part // 2, part // 2)
            return search(start, 0, part)

        pool = ThreadPoolExecutor(self._threads)
        return lambda: list(pool.map(work, starts))


def _largest_cache() -> int | None:
    """Linux gives each size in KiB, as in `32768K`."""
    files = Path("/sys/devices/system/cpu").glob("cpu*/cache/index*/size")
    sizes = [file.read_text().strip() for file in files]
    return max((int(size[:-1]) << 10 for size in sizes if size[:-1].isdigit()), default=None)
