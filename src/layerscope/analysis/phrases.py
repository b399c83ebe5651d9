"""Pieces of the sentences that findings and comparisons are made of."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, width: int = 40) -> str:
    """Keeps both ends, since names often differ only in their last words."""
    return text if len(text) <= width else f"{text[: width // 3]}…{text[width // 3 + 1 - width :]}"
