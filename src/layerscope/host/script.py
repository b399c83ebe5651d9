"""GatordMock's command files."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

from layerscope.errors import InputError

SCRIPT_LIMIT = 1 << 20
_USAGE = {"SET": "SET PERIOD_US UID...", "WAIT": "WAIT MICROSECONDS"}


class Step(NamedTuple):
    word: str  # LIST, SET, WAIT, ENABLE or DISABLE
    numbers: Sequence[int] = ()


def read_script(path: Path, notify: Callable[[str], object]) -> list[Step]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(SCRIPT_LIMIT + 1)
    if len(text) > SCRIPT_LIMIT or "\0" in text:
        raise InputError(f"{path}: a command file is plain text of at most {SCRIPT_LIMIT >> 20} MiB")
    try:
        steps, warnings = parse_script(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for warning in warnings[:10]:
        notify(f"{path}: {warning}")
    return steps


def parse_script(text: str) -> tuple[list[Step], list[str]]:
    """Returns the steps, and a warning for each line that GatordMock would ignore."""
    steps, warnings = [], []
    for number, line in enumerate(text.splitlines(), 1):
        word, *rest = line.split() or ["#"]
        if word in ("LIST", "ENABLE", "DISABLE"):
            steps.append(Step(word))
        elif word in _USAGE and len(rest) >= (2 if word == "SET" else 1):
            first = _number(rest[0], 32, number)
            uids = [_number(uid, 16, number) for uid in rest[1:]] if word == "SET" else []
            steps.append(Step(word, [first, *uids]))
        elif word in _USAGE:
            warnings.append(f"line {number} is ignored: the form is {_USAGE[word]}")
        elif not word.startswith(("#", "//")):
            warnings.append(f"line {number} is ignored: {word[:40]!r} is not a command")
    return steps, warnings


def _number(token: str, bits: int, line: int) -> int:
    # GatordMock reads the digits that a token starts with, so "1," is 1.
    digits = re.match(r"\+?[0-9]{1,20}", token)
    if not digits or int(digits[0]) >> bits:
        raise InputError(f"line {line}: {token[:40]!r} is not a number from 0 to {(1 << bits) - 1:,}")
    return int(digits[0])
