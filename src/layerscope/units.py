"""Numbers as people read them."""

_UNITS = ((1, "ns"), (1e3, "µs"), (1e6, "ms"), (1e9, "s"))


def duration(ns: float) -> str:
    """Three significant digits, in the largest unit that keeps the number at 1 or more."""
    scale, unit = next((each for each in _UNITS if abs(ns) < 999.5 * each[0]), _UNITS[-1])
    return f"{ns:.0f} ns" if scale == 1 else f"{significant(ns / scale)} {unit}"


def significant(value: float) -> str:
    size = abs(value)
    return f"{value:,.{2 if size < 9.995 else 1 if size < 99.95 else 0}f}"
