"""Numbers, names and tables as people read them.

The viewer's JavaScript writes numbers and names in the same way. One table of cases tests both.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from unicodedata import combining, east_asian_width

COLUMN_GAP = 2

_TIME_UNITS = ("ns", "µs", "ms", "s")
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB")
_PREFIXES = ("", "k", "M", "G", "T")
# One very long cell must not pad every other row to its length.
_WIDEST_COLUMN = 60
_SHORTEST_ENDING = 5
_BLOCK_NUMBER = re.compile(r"(?<=[._/])\d+(?=[./])")
# Such a name, as `3 Conv2D as ...`, is told from the others by its start.
_NUMBERED = re.compile(r"\d+ \w")
_NAMED_NUMBER_START = re.compile(r"[^\W_]*[\W_]?\d*$")
_WORD_START = re.compile(r"[^\W_]*$")
_WORD_END = re.compile(r".?[^\W_]*", re.DOTALL)


def significant(value: float, scale: float = 1) -> str:
    """Writes `value / scale` with three significant digits, or as a whole number. A half rounds up."""
    size = abs(value) / scale
    decimals = 2 if size < 9.995 else 1 if size < 99.95 else 0
    return _rounded(value, decimals, scale)


def _rounded(value: float, decimals: int, scale: float = 1) -> str:
    if not math.isfinite(value):
        return str(value)
    digits = math.floor(abs(value) * 10**decimals / scale + 0.5)
    sign = "-" if value < 0 and digits else ""
    return f"{sign}{digits / 10**decimals:,.{decimals}f}"


def _with_unit(value: float, units: Sequence[str]) -> str:
    """Uses the largest unit that keeps the number at 1 or more. Each unit is 1,000 of the one before."""
    step = 0
    while step < len(units) - 1 and abs(value) >= 999.5 * 1000**step:
        step += 1
    number = significant(value, 1000**step) if step else _rounded(value, 0)
    return f"{number} {units[step]}".rstrip()


def duration(ns: float) -> str:
    return _with_unit(ns, _TIME_UNITS)


def byte_size(count: float) -> str:
    return _with_unit(count, _BYTE_UNITS)


def quantity(value: float, unit: str = "") -> str:
    """Writes 1,500,000 MAC/s as `1.50 MMAC/s`."""
    return _with_unit(value, [prefix + unit for prefix in _PREFIXES])


def percent(share: float) -> str:
    """A share that is more than nothing never reads as 0.0%."""
    return "<0.1%" if 0 < share < 0.0005 else f"{_rounded(share * 100, 1)}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(parts: Sequence[str], most: int) -> str:
    """Writes the first few parts, as in `a, b and 3 more`."""
    text = ", ".join(parts[:most])
    return f"{text} and {len(parts) - most:,} more" if len(parts) > most else text


def shapes_text(shapes: Sequence[Sequence[int | None] | None]) -> str:
    """Writes the shapes of some tensors as `[1,40,64] [64]`."""
    return " ".join("?" if shape is None else f"[{','.join(map(str, shape))}]" for shape in shapes)


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, width: int = 40) -> str:
    """Keeps both ends, since names often differ only in their last words."""
    if len(text) <= width:
        return text
    head = width // 3
    tail = width - head - 1
    return f"{text[:head]}…{text[len(text) - tail :]}"


def layer_labels(names: Mapping[int, str], width: int | None = None) -> dict[int, str]:
    """Returns a different label for each layer of a network, of at most `width` characters.

    `names` has the name of each row of the table of layers. Where the name alone does not tell a layer
    from the others, its label ends with that row's number, as in `Conv2D #62`.
    """
    labels = dict(names) if width is None else _shortened_names(names, width)
    # A second round is needed only if a name itself looks like a numbered label.
    unnumbered = set(names)
    while True:
        uses = Counter(labels.values())
        repeated = [row for row in unnumbered if uses[labels[row]] > 1]
        if not repeated:
            return labels
        for row in repeated:
            number = f" #{row}"
            name = names[row] if width is None else _shortened_name(names[row], max(width - len(number), 1))
            labels[row] = name + number
        unnumbered.difference_update(repeated)


def _shortened_names(names: Mapping[int, str], width: int) -> dict[int, str]:
    """Where different names would become the same, they keep the word in which they differ."""
    labels = {row: _shortened_name(name, width) for row, name in names.items()}
    alike = defaultdict(list)
    for row, label in labels.items():
        alike[label].append(row)
    for rows in alike.values():
        first, last = min(names[row] for row in rows), max(names[row] for row in rows)
        if first != last:
            differences = (index for index, pair in enumerate(zip(first, last)) if pair[0] != pair[1])
            position = next(differences, len(first))
            labels.update({row: _shortened_name(names[row], width, position) for row in rows})
    return labels


def _shortened_name(name: str, width: int, position: int | None = None) -> str:
    """Keeps the word at `position`, the number of a repeated block (`layer.3`), and the end that fits."""
    if len(name) <= width:
        return name
    if position is None and _NUMBERED.match(name):
        return name[: width - 1].rstrip() + "…"
    block = _BLOCK_NUMBER.search(name)
    words = [_word_at(name, at, width // 3) for at in (block and block.start(), position) if at is not None]
    if not words:
        return shortened(name, width)
    start, end = min(words)[0], max(words)[1]
    if end - start > width - _SHORTEST_ENDING:
        start, end = words[-1]
    head, rest = ("…" if start else "") + name[start:end], name[end:]
    room = width - len(head)
    if room < 2:
        return shortened(name, width)
    return head + rest if len(rest) <= room else f"{head}…{rest[len(rest) - room + 1 :]}"


def _word_at(name: str, position: int, reach: int) -> tuple[int, int]:
    """Returns the start and the end of the word at `position`. A number includes the word before it."""
    is_number = name[position : position + 1].isdigit() or name[position - 1 : position].isdigit()
    pattern = _NAMED_NUMBER_START if is_number else _WORD_START
    before = pattern.search(name[max(position - reach, 0) : position])
    after = _WORD_END.match(name[position : position + reach])
    assert before and after  # every pattern matches the empty string
    return position - len(before[0]), position + len(after[0])


def cell_width(text: str) -> int:
    """Counts the columns that the text takes in a terminal."""
    if text.isascii():
        return len(text)
    return sum(0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in text)


def fitted(text: str, width: int) -> str:
    """Shortens the text until it takes at most `width` columns of a terminal."""
    length = width
    while length > 1 and cell_width(shortened(text, length)) > width:
        length -= 1
    return shortened(text, length)


def room_for_names(figures: Sequence[Sequence[str]], width: int, least: int = 16) -> int:
    """Returns how wide a column of names can be in a table of `width` that also has these rows of cells."""
    taken = sum(max(map(cell_width, column)) + COLUMN_GAP for column in zip(*figures))
    return max(width - taken, least)


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = (), rule: bool = False) -> list[str]:
    """Returns a line for each row, with its cells made printable and set in columns.

    `right` has the columns that align to the right. `rule` adds a line of dashes under the first row.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_width, column)), _WIDEST_COLUMN) for column in zip(*cells)]
    if rule:
        cells.insert(1, ["-" * width for width in widths])
    lines = []
    for row in cells:
        padded = []
        for column, (cell, width) in enumerate(zip(row, widths)):
            padding = " " * (width - cell_width(cell))
            padded.append(padding + cell if column in right else cell + padding)
        lines.append((" " * COLUMN_GAP).join(padded).rstrip())
    return lines
