"""Numbers and names as people read them."""

_UNITS = ((1, "ns"), (1e3, "µs"), (1e6, "ms"), (1e9, "s"))


def duration(ns: float) -> str:
    """Three significant digits, in the largest unit that keeps the number at 1 or more."""
    scale, unit = next((each for each in _UNITS if abs(ns) < 999.5 * each[0]), _UNITS[-1])
    return f"{ns:.0f} ns" if scale == 1 else f"{significant(ns / scale)} {unit}"


def significant(value: float) -> str:
    size = abs(value)
    return f"{value:,.{2 if size < 9.995 else 1 if size < 99.95 else 0}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def shortened(text: str, width: int = 40) -> str:
    """Keeps both ends, since names often differ only in their last words."""
    return text if len(text) <= width else f"{text[: width // 3]}…{text[width // 3 + 1 - width :]}"


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
