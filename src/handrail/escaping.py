"""Escaping of control and invisible characters in untrusted text, for display."""

import json
from typing import Any

from handrail.exact_json import dumps

# Joiners and two selectors are a part of emoji and of several scripts.
_ALLOWED_IN_PROSE = "\n\t\u200c\u200d\u00a0\u202f\u3000\ufe0e\ufe0f"
# Python counts these as printable, but they render as nothing: fillers and variation selectors.
_INVISIBLE = frozenset(
    "\u034f\u115f\u1160\u17b4\u17b5\u180b\u180c\u180d\u180f\u2800\u3164\uffa0"
).union(map(chr, [*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)]))


def escape_line(text: str, keep: str = "") -> str:
    """Return `text` with JSON escapes for control and invisible characters not in `keep`."""
    if text.isprintable() and (text.isascii() or _INVISIBLE.isdisjoint(text)):
        return text
    return "".join(
        c if (c.isprintable() and c not in _INVISIBLE) or c in keep else _escape_character(c)
        for c in text
    )


def escape_prose(text: str) -> str:
    """Escape `text`, but keep newlines, tabs and the joiners and spaces that prose needs."""
    return escape_line(text, keep=_ALLOWED_IN_PROSE)


def dump_escaped_json(value: Any) -> str:
    """Serialize `value` to escaped JSON that parses to the same value."""
    return escape_line(dumps(value))


def abbreviate_text(text: str, max_length: int, suffix: str = "...") -> str:
    """Truncate `text` to `max_length` characters, appending `suffix` if it was longer."""
    return text if len(text) <= max_length else f"{text[:max_length]}{suffix}"


def _escape_character(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]
