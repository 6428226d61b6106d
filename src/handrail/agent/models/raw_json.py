"""JSON in which no number passes through a binary float."""

from io import StringIO
from typing import Any

import msgspec
from msgspec import Raw

NULL = Raw(b"null")
DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)


def _encode_buffer(value: object) -> str:
    # Streams accumulate text in a StringIO, because repeated concatenation takes quadratic time.
    if isinstance(value, StringIO):
        return value.getvalue()
    raise TypeError(f"a {type(value).__name__} can't be written as JSON")


_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=_encode_buffer)
_DECODER = msgspec.json.Decoder(float_hook=lambda digits: Raw(digits.encode()))


def encode_value(value: object) -> bytes:
    """Serialize `value`, writing `Raw` and `Decimal` values exactly."""
    return _ENCODER.encode(value)


def decode_value(text: str | bytes | Raw) -> Any:
    """Parse `text`. A fractional number stays `Raw`, so that it is encoded unchanged."""
    return _DECODER.decode(text)


def decode_members(text: str | bytes | Raw) -> dict[str, Any]:
    """Parse the JSON object `text`, leaving each member's value `Raw`."""
    return msgspec.json.decode(text, type=dict[str, Raw])


def decode_elements(text: str) -> list[Raw]:
    """Parse the JSON array `text`, leaving each element `Raw`."""
    return msgspec.json.decode(text, type=list[Raw])


def is_object(text: str) -> bool:
    """Whether `text` is a valid JSON object."""
    try:
        return isinstance(decode_value(text), dict)
    except DECODE_ERRORS:
        return False
