"""Reads a reply's body, which may be JSON or server-sent events whichever was requested.

This module loads an HTTP client: import it lazily.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeVar

from handrail.agent.models import errors, raw_json
from handrail.agent.models.protocol import OnText
from handrail.agent.models.providers.base import Api, Json, ParsedStream
from handrail.executors.http import parse_events

MAX_REPLY_BYTES = 4 * 2**20
_SSE_PREFIXES = ("data:", "event:", "id:", "retry:", "error:", ":")
_AFTER_ERROR_FIELD = re.compile(r"(?<=[\r\n]error:)")
_T = TypeVar("_T")


def read_reply(body: Iterable[bytes], api: Api, request_body: Json, on_text: OnText) -> bytes:
    """Return `body`, `api`'s reply to `request_body`, as JSON. A stream's text goes to `on_text`.

    Raises `RequestError` if the reply is malformed, truncated, too large or an error object.
    """
    # httpx2 would keep a byte order mark, and replace invalid UTF-8 instead of raising.
    chunks = _translate_errors(codecs.iterdecode(body, "utf-8-sig"))
    # The first line determines the format, because servers may send an incorrect Content-Type.
    head = _read_head(chunks)
    if head.startswith("{"):
        reply = _read_json(chain([head], chunks))
    elif head.startswith(_SSE_PREFIXES):
        events = _iter_event_data(chain([head], chunks))
        reply = _read_stream(api.parse_stream(events, request_body), on_text)
    else:
        raise errors.build_parse_error(head.partition("\n")[0] or "it is empty")
    if len(reply) > MAX_REPLY_BYTES:
        raise errors.build_size_error(MAX_REPLY_BYTES)
    with errors.translate_parse_errors():
        errors.raise_if_error(reply.decode())
    return reply


def _translate_errors(items: Iterable[_T]) -> Iterator[_T]:
    """Translate the parse errors of `items`, but not those of its consumer, such as `on_text`."""
    with errors.translate_parse_errors():
        yield from items


def _read_head(chunks: Iterator[str]) -> str:
    """Read at least the first non-blank line."""
    parts: list[str] = []
    for chunk in chunks:
        if part := chunk if parts else chunk.lstrip():
            parts.append(part)
        if "\n" in part or "\r" in part:
            break
    return "".join(parts)


def _read_json(chunks: Iterable[str]) -> bytes:
    reply = bytearray()
    for chunk in chunks:
        reply += chunk.encode()
        if len(reply) > MAX_REPLY_BYTES:
            break
    return bytes(reply)


def _read_stream(stream: ParsedStream, on_text: OnText) -> bytes:
    text_size = 0
    for item in _translate_errors(stream):
        if not isinstance(item, str):
            with errors.translate_parse_errors():
                return raw_json.encode_value(item)
        text_size += len(item)
        if text_size > MAX_REPLY_BYTES:
            raise errors.build_size_error(MAX_REPLY_BYTES)
        on_text(item)
    summary = "ended its stream before the reply was complete"
    raise errors.RequestError(summary, errors.RETRY_ADVICE, is_transient=True)


def _iter_event_data(chunks: Iterable[str]) -> Iterator[str]:
    # Some servers omit the blank line after the last event.
    for event in parse_events(_convert_error_fields(chain(chunks, ["\n\n"]))):
        if event.event == "error":
            raise errors.build_reported_error(event.data)
        if event.data.strip() and event.event != "ping":
            errors.raise_if_error(event.data)
            yield event.data


def _convert_error_fields(chunks: Iterable[str]) -> Iterator[bytes]:
    """Turn the nonstandard `error:` field of some servers into an event, which parsers report."""
    tail = "\n"  # the field's name can span chunks
    for chunk in chunks:
        text = tail + chunk
        yield _AFTER_ERROR_FIELD.sub("\nevent: error\ndata:", text)[len(tail) :].encode()
        tail = text[-len("error:") :]
