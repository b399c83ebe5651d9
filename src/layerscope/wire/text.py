"""Text from the other end of the pipe, made safe to show."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
