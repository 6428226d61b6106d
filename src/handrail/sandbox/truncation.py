"""Truncates untrusted text and makes it safe to print or store."""

import re

# Terminals interpret control characters, databases reject NUL, and surrogates can't be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class TruncatingBuffer:
    """Keeps `max_chars` characters of a stream: half from its start and half from its end."""

    def __init__(self, max_chars: int) -> None:
        self._max_head = max_chars // 2
        self._max_tail = max_chars - self._max_head
        self._head = self._tail = ""
        self._length = 0

    def append(self, text: str) -> None:
        """Add `text` to the end of the stream."""
        self._length += len(text)
        remaining = self._max_head - len(self._head)
        self._head += text[:remaining]
        self._tail = (self._tail + text[remaining:])[-self._max_tail :]

    def __str__(self) -> str:
        omitted = self._length - len(self._head) - len(self._tail)
        marker = f"\n[... truncated: {omitted:,} characters omitted ...]\n" if omitted else ""
        text = (self._head + marker + self._tail).replace("\r\n", "\n").replace("\r", "\n")
        return _UNSAFE.sub("\ufffd", text)


def truncate_text(text: str, max_chars: int) -> str:
    """Return `text` sanitized, and truncated to `max_chars` plus a marker in the middle."""
    buffer = TruncatingBuffer(max_chars)
    buffer.append(text)
    return str(buffer)
