"""The interface, errors and message helpers that the transports to an MCP server share.

The SDK's client is not used: it parses numbers as binary floats, adds to a command's environment,
and does not report whether a failed request was sent.
"""

import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO, Any, Protocol

Message = dict[str, Any]

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CANCELLED = "notifications/cancelled"
TOOLS_CHANGED = "notifications/tools/list_changed"
# A callback that receives the progress and the total of the current tool call.
on_progress: ContextVar[Callable[[float, float | None], None] | None] = ContextVar(
    "on_progress", default=None
)
_ID = rb'"id"\s*:\s*(?:([0-9]{1,18})|"([\w.-]{1,100})")\s*'
_PLAIN_FIELD = rb'"\w+"\s*:\s*"[\w./]*"\s*'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:%b,\s*)*%b," % (_PLAIN_FIELD, _ID))
_ID_LAST = re.compile(rb",\s*%b(?:,\s*%b)*\}\s*$" % (_ID, _PLAIN_FIELD))
_END_BYTES = 300


@dataclass(eq=False)
class ChannelError(Exception):
    """A request got no usable response. `message` completes the sentence "The server ..."."""

    message: str
    # The cause is temporary, so a later attempt may succeed.
    is_transient: bool = False
    # The delay in seconds that the server requested, if any.
    retry_after: float | None = None
    # The server is running and answered 429, so reconnecting would only add requests.
    is_rate_limited: bool = False

    def __str__(self) -> str:
        return self.message


class NotSentError(ChannelError):
    """The server certainly did not execute the request."""


class ResponseLostError(ChannelError):
    """The request was sent, and no usable response arrived."""


class Channel(Protocol):
    """A connection to one MCP server, shared by threads."""

    # The revision negotiated by the handshake. None for the stateless revision.
    protocol_version: str | None
    # Whether the server has announced a change to its tools since the last listing.
    tools_changed: bool

    @property
    def is_open(self) -> bool:
        """Whether the channel can still send requests."""

    def send_request(self, request: Message, timeout: float, schema: Any = None) -> Message:
        """Return the response to `request`. `schema` is the input schema of the called tool.

        Raises NotSentError if the server did not execute it, and ResponseLostError if no usable
        response arrives within `timeout` seconds.
        """

    def send_message(self, message: Message) -> None:
        """Send `message`, which expects no response. Errors are ignored."""

    def get_server_log(self) -> str:
        """Return the last lines of the server's log, which may contain credentials."""

    def close(self) -> None:
        """Disconnect from the server, and stop it if it is a child process."""


def get_envelope(params: Any) -> Message | None:
    """Return the `_meta` of `params` if it is a stateless request's envelope, or else None."""
    meta = params.get("_meta") if isinstance(params, dict) else None
    return meta if isinstance(meta, dict) and VERSION_KEY in meta else None


def build_client_reply(request: Message) -> Message:
    """Return the reply to a server's `request`: a result for `ping`, and otherwise an error.

    Handrail declares no capability, so a server cannot use sampling, elicitation or roots.
    """
    error = {"error": {"code": -32601, "message": "Method not found"}}
    response = {"result": {}} if request["method"] == "ping" else error
    return {"jsonrpc": "2.0", "id": request["id"], **response}


def report_progress(notification: Message) -> None:
    """Pass the numbers of `notification` to `on_progress`. Its text would bypass result rules."""
    report, params = on_progress.get(), notification.get("params")
    if report and notification["method"] == "notifications/progress" and isinstance(params, dict):
        try:
            progress, total = float(params["progress"]), params.get("total")
            report(progress, None if total is None else float(total))
        except (KeyError, TypeError, ValueError, OverflowError):
            return


def read_lines(stream: IO[bytes], max_bytes: int) -> Iterator[tuple[bytes, bool]]:
    """Yield each non-blank line of `stream`, and whether it is complete.

    A line longer than `max_bytes` is reduced to its start and end.
    """
    while line := stream.readline(max_bytes + 1):
        if len(line) <= max_bytes or line.endswith(b"\n"):
            if not line.isspace():
                yield line, True
            continue
        tail = line[-_END_BYTES:]
        while not tail.endswith(b"\n") and (chunk := stream.readline(max_bytes)):
            tail = (tail + chunk)[-_END_BYTES:]
        yield line[:_END_BYTES] + tail, False


def extract_request_id(line: bytes) -> int | str | None:
    """Return the id at either end of an unparsable `line`, or None, so its request can fail."""
    match = _ID_FIRST.match(line[:_END_BYTES]) or _ID_LAST.search(line[-_END_BYTES:])
    if match is None:
        return None
    return int(match[1]) if match[1] else match[2].decode()
