"""The interface of a provider adapter. Each adapter defines one `Api`, and does no I/O."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.agent.models.endpoint import Vendor
from handrail.agent.models.history import CallCollector, HistoryEntry
from handrail.agent.models.pricing import Usage
from handrail.agent.models.protocol import Stop, Tool

# Thinking counts against this too, so it is far more than a reply needs.
_DEFAULT_MAX_TOKENS = 16_384

Json = dict[str, Any]
# A stream's user-visible text in fragments and then, unless the stream was truncated, the
# equivalent non-streamed reply.
ParsedStream = Iterator[str | Json]


@dataclass(frozen=True)
class Request:
    """The provider-independent contents of a request."""

    model: str
    instructions: str
    tools: Sequence[Tool]
    history: Sequence[HistoryEntry]
    max_tokens: int | None
    stream: bool

    @property
    def token_limit(self) -> int:
        """`max_tokens`, or its default."""
        return self.max_tokens or _DEFAULT_MAX_TOKENS


@dataclass(frozen=True)
class Reply:
    """A parsed reply, without its calls. `content` is sent back in later requests."""

    text: str
    stop: Stop
    content: object
    usage: Usage


@dataclass(frozen=True)
class Workaround:
    """Removes or renames a request `field` that some servers reject with `error_pattern`."""

    field: str
    error_pattern: str
    rename_to: str | None = None


@dataclass(frozen=True)
class Api:
    """One provider API: its path, and the functions that build requests and parse replies."""

    vendor: Vendor
    path: str
    format_request: Callable[[Request], Json]
    # The last argument of the next three functions is the request's body.
    parse_reply: Callable[[bytes, CallCollector, Json], Reply]
    parse_stream: Callable[[Iterable[str], Json], ParsedStream]
    build_headers: Callable[[Json], dict[str, str]] = lambda _: {}
    workarounds: tuple[Workaround, ...] = ()
    max_tools: int | None = None

    def build_body(self, request: Request, workarounds: Iterable[Workaround]) -> Json:
        """Return the body for `request`, with `workarounds` applied."""
        fields = self.format_request(request)
        # Servers reject an empty `tools` or `system`, and none requires them.
        body = {field: value for field, value in fields.items() if value not in (None, "", [])}
        for workaround in workarounds:
            value = body.pop(workaround.field, None)
            if workaround.rename_to and value is not None:
                body[workaround.rename_to] = value
        return body

    def find_workaround(self, error_detail: str, body: Json) -> Workaround | None:
        """Return the workaround for the field of `body` that `error_detail` rejects, or None."""
        for workaround in self.workarounds:
            if workaround.field in body and re.search(workaround.error_pattern, error_detail):
                return workaround
        return None
