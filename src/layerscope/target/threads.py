"""The target's threads and its log."""

import logging
import signal
import threading
from collections.abc import Callable

log = logging.getLogger("layerscope")


def start_thread(name: str, job: Callable[[], None]) -> threading.Thread | None:
    """Returns None if there are no threads to be had. A daemon never keeps the application from exiting."""

    def run() -> None:
        # Writing to a pipe that has closed must not kill a program that has the default handler.
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
        try:
            job()
        except Exception:
            log.exception("layerscope's %s thread failed; the program goes on without it", name)

    thread = threading.Thread(target=run, name=f"layerscope-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        log.warning("layerscope cannot profile this program: %s", error)
        return None
    return thread
