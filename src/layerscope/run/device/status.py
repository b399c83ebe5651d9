"""How a driver's process reports to its supervisor: lines of JSON in a file, which outlive a crash."""

from __future__ import annotations

import json
import os
from typing import Any

STATUS_FILE = "status"
LOG_FILE = "log"


class StatusFile:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def report(self, **facts: Any) -> None:
        """Each report also shows that the runtime has not hung."""
        with open(self.path(STATUS_FILE), "a", encoding="ascii") as file:
            file.write(json.dumps(facts) + "\n")
