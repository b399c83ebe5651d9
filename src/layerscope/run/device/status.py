"""How a driver's process reports to its supervisor: lines of JSON in a file, which outlive a crash."""

from __future__ import annotations

import json
import os
import signal
from typing import Any

STATUS_FILE, LOG_FILE, PROFILE_FILE = "status", "log", "profile"
# Divides the log, so that the errors of an earlier stage are not taken for the cause of a failure.
STAGE_MARK = "--- next stage ---"


class StatusFile:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._parent = os.getppid()

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def report(self, **facts: Any) -> None:
        """Each report also shows that the runtime has not hung."""
        if os.getppid() != self._parent:
            # The supervisor was killed, and nobody else would stop this work.
            os.killpg(0, signal.SIGKILL)
        if "stage" in facts:
            print(STAGE_MARK, flush=True)
        with open(self.path(STATUS_FILE), "a", encoding="ascii") as file:
            file.write(json.dumps(facts) + "\n")
