"""Runs one job for each file, on local processes or on a Dask cluster, and outlives their deaths."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from itertools import islice
from typing import Any, TypeVar

from layerscope.errors import LayerscopeError, MissingExtraError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Enough to keep a large cluster busy, while the scheduler's memory does not follow the fleet's size.
_MOST_TASKS_AT_ONCE = 4096


def run_locally(
    job: Callable[[Item], Result], items: Sequence[Item], processes: int
) -> Generator[tuple[Item, Result | None]]:
    """Yields each item with its result, or with None if it kills the process that works on it."""
    waiting = deque(items)
    while waiting:
        suspects = deque((yield from _until_one_dies(job, waiting, processes, at_once=2 * processes)))
        while suspects:
            for item in (yield from _until_one_dies(job, suspects, processes=1, at_once=1)):
                yield item, None


def _until_one_dies(
    job: Callable[[Item], Result], waiting: deque[Item], processes: int, at_once: int
) -> Generator[tuple[Item, Result], None, list[Item]]:
    """Takes items from `waiting`. Returns those that were under way if a process died."""
    running: dict[Future[Result], Item] = {}
    # Polars' threads do not survive a fork.
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _prepare_process) as pool:
        try:
            while waiting or running:
                while waiting and len(running) < at_once:
                    running[pool.submit(job, waiting[0])] = waiting[0]
                    waiting.popleft()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running[future], future.result()
                    del running[future]
        except BrokenProcessPool:
            return list(running.values())
    return []


def _prepare_process() -> None:
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # the other cores have files of their own
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker at once, with no traceback
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def run_on_dask(
    job: Callable[[Item], Result], items: Sequence[Item], address: str, say: Callable[[str], None]
) -> Generator[tuple[Item, Result | None]]:
    """As `run_locally`. The scheduler itself repeats the tasks of a worker that dies."""
    try:
        distributed: Any = import_module("distributed")  # most of it has no types
    except ImportError:
        raise MissingExtraError("--scheduler", "cluster") from None

    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise LayerscopeError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        waiting = iter(items)
        running: dict[Any, Item] = {}
        finished = distributed.as_completed(loop=client.loop)

        def top_up() -> None:
            if more := list(islice(waiting, _MOST_TASKS_AT_ONCE - len(running))):
                futures = client.map(job, more, pure=False)
                running.update(zip(futures, more, strict=True))
                finished.update(futures)

        try:
            if not client.nthreads():
                say(f"waiting for a worker to join {address}")
            top_up()
            for batch in finished.batches():
                alive = [each for each in batch if not isinstance(each.exception(), distributed.KilledWorker)]
                results = dict(zip(alive, client.gather(alive), strict=True))
                yield from ((running.pop(future), results.get(future)) for future in batch)
                top_up()
        except Exception as error:  # Dask raises whatever went wrong on a worker or on the way
            raise LayerscopeError(
                f"the cluster at {address} failed, and a rerun goes on from here: {error!r}. Its scheduler"
                " and workers must stay up, with this version of layerscope installed"
            ) from error
