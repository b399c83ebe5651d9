"""JSON as text."""

import codecs
import json

import msgspec


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error("json-escape", _escape)


def json_text(document: object, indent: int = 0) -> str:
    """Several times as fast as `json.dumps`. The text is ASCII too, so that no encoding can change a name."""
    encoded = msgspec.json.encode(document, enc_hook=float)  # the hook is for NumPy's floats
    return msgspec.json.format(encoded, indent=indent).decode().encode("ascii", "json-escape").decode()
