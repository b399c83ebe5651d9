"""What the readers of JSON formats share."""

import msgspec

# What msgspec raises for JSON that is damaged or has the wrong types, is not UTF-8, or is nested too deep.
JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
