"""What a report shows."""

from typing import NamedTuple


class Selection(NamedTuple):
    """Which layers the report shows, and what of them."""

    show_all: bool = False
    top: int | None = None  # None is as many as fit the screen
    sort: str | None = None  # None is by gain if the device's limits are known, or else by cost or size
    match: str = ""
    by: str | None = None  # "operator" or "block", for a line for each of those in place of the layers
    sizes: bool = False

    @property
    def folds(self) -> bool:
        return not self.show_all and not self.match
