"""JSON in which a fraction is a `Decimal`, so that money never passes through a binary float."""

from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

MAX_DEPTH = 64
MAX_DIGITS = 50
_MIN_OVERSIZED_INTEGER = 10**MAX_DIGITS


def _dump_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


# `decode` is for JSON that Handrail wrote. `loads` also bounds the nesting.
decode = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number", enc_hook=_dump_model).encode
encode_canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def dumps(value: Any) -> str:
    """Serialize `value` to a JSON string."""
    return encode(value).decode()


def loads(data: str | bytes) -> Any:
    """Parse untrusted JSON `data`. Raises ValueError if it is invalid or nested too deeply."""
    try:
        value = decode(data)
    except RecursionError:
        raise _build_depth_error() from None
    except InvalidOperation:
        raise ValueError("a number is out of range") from None
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return value
    raise _build_depth_error()


def normalize_json(value: Any, depth: int = 0) -> Any:
    """Copy `value`, nested at `depth`, with canonical numbers. Raises ValueError if not JSON."""
    if isinstance(value, str):
        return _validate_string(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float, Decimal)):
        return _normalize_number(value)
    if depth >= MAX_DEPTH:
        raise _build_depth_error()
    if isinstance(value, (dict, Mapping)):
        return {
            _validate_string(key): normalize_json(item, depth + 1) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [normalize_json(item, depth + 1) for item in value]
    raise ValueError(f"a value of type {type(value).__name__} is not JSON")


def is_number(value: Any) -> bool:
    """Whether `value` is an int or a Decimal, and not a bool."""
    return isinstance(value, (int, Decimal)) and not isinstance(value, bool)


def map_scalars(value: Any, transform: Callable[[Any], Any]) -> Any:
    """Copy `value`, applying `transform` to each scalar."""
    if isinstance(value, dict):
        return {key: map_scalars(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [map_scalars(item, transform) for item in value]
    return transform(value)


def format_value(value: Any) -> str:
    """Format `value` for a URL path, a query or a form."""
    if isinstance(value, str):
        return value
    return format(value, "f") if isinstance(value, Decimal) else dumps(value)


def replace_surrogates(text: str) -> str:
    """Return `text` with each lone surrogate replaced by `?`, so that it can be stored."""
    return text.encode(errors="replace").decode()


def _validate_string(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("the keys of an object must be strings")
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise ValueError("a string is not valid Unicode") from None


def _normalize_number(value: int | float | Decimal) -> int | Decimal:
    if isinstance(value, int):
        if abs(value) >= _MIN_OVERSIZED_INTEGER:
            raise _build_digits_error()
        return int(value)
    # A float's shortest representation is the literal that produced it.
    number = Decimal(repr(float(value))) if isinstance(value, float) else value
    if not number.is_finite():
        raise ValueError("NaN and Infinity are not numbers that JSON allows")
    if not number:
        return 0
    if abs(number.adjusted()) >= MAX_DIGITS:
        raise _build_digits_error()
    integer_part, _, fraction = format(number, "f").partition(".")
    fraction = fraction.rstrip("0")
    if len(fraction) > MAX_DIGITS:
        raise _build_digits_error()
    return Decimal(f"{integer_part}.{fraction}") if fraction else int(integer_part)


def _build_depth_error() -> ValueError:
    return ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def _build_digits_error() -> ValueError:
    return ValueError(f"a number has more than {MAX_DIGITS} digits before or after its point")
