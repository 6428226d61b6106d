"""The streamable HTTP transport to an MCP server."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import httpx2
from mcp.shared.inbound import encode_header_value, mcp_param_headers, x_mcp_header_map

from handrail.exact_json import encode, loads
from handrail.executors.http import NOT_SENT_ERRORS, build_timeout, create_transport, parse_events
from handrail.executors.mcp import transport
from handrail.executors.mcp.transport import Message, NotSentError, ResponseLostError
from handrail.http_common import parse_retry_after

_SESSION_HEADER = "mcp-session-id"
_NOTIFY_TIMEOUT_SECONDS = 2.0
# After a 408, or a proxy's unregistered status such as 499, the server may have run the call.
_REJECTION_STATUSES = {status for status in HTTPStatus if 400 <= status < 500} - {408}
_TRANSIENT_STATUSES = {408, 425, 429, 499, 500, 502, 503, 504}


class RequestRejectedError(NotSentError):
    """The server returned the 4xx `status`, with the message `detail`, before any tool ran."""

    def __init__(self, status: int, detail: str | None, retry_after: float | None) -> None:
        super().__init__(f"returned HTTP {status}", status in _TRANSIENT_STATUSES, retry_after)
        self.is_rate_limited = status == 429
        self.status = status
        self.detail = detail


class _InvalidJsonError(ResponseLostError):
    """The body is complete and is not JSON, such as a proxy's error page."""


class HttpSender:
    """Sends messages to `url` with `headers`, without retries or redirects."""

    def __init__(self, url: str, headers: dict[str, str], max_response_bytes: int) -> None:
        self._url = httpx2.URL(url)
        self._headers = {
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "user-agent": "handrail",
            **{name.lower(): value.strip() for name, value in headers.items()},
        }
        self._max_response_bytes = max_response_bytes
        self._transport = create_transport(url, None)
        self.session_id: str | None = None

    def post_message(
        self, body: bytes, request_id: Any, headers: dict[str, str], timeout: float
    ) -> Iterator[Message]:
        """Post `body` with `headers`, and yield messages up to the response to `request_id`.

        Raises NotSentError if the server did not execute the request, and ResponseLostError if no
        usable response arrives within `timeout` seconds.
        """
        response = self.send_http_request("POST", body, headers, timeout)
        # The body has its own deadline, which excludes the wait for a pooled connection.
        deadline = time.monotonic() + timeout
        status = response.status_code
        is_rejection = status in _REJECTION_STATUSES
        # With no session, 400 and 404 can also carry an error that a tool raised.
        may_have_run = not is_rejection or (status in (400, 404) and not self.session_id)
        if response.is_success:
            self.session_id = self.session_id or response.headers.get(_SESSION_HEADER)
        messages, detail = self._parse_messages(response, deadline), None
        try:
            for message in messages:
                if "method" in message:
                    yield message
                elif message.get("id") == request_id and (may_have_run or "result" in message):
                    _drain_response(messages, response)
                    yield message
                    return
                elif isinstance(error := message.get("error"), dict):
                    detail = str(error.get("message"))
                elif isinstance(message.get("detail"), str):
                    detail = message["detail"]
        except ResponseLostError as failure:
            # The unread part of the body may be a tool's error, which is not a rejection.
            may_be_truncated = may_have_run and not isinstance(failure, _InvalidJsonError)
            if response.is_success or (is_rejection and may_be_truncated):
                raise
        if response.is_success:
            raise ResponseLostError("sent no response", is_transient=_is_event_stream(response))
        retry_after = parse_retry_after(response.headers.get("retry-after", ""))
        if is_rejection:
            raise RequestRejectedError(status, detail, retry_after)
        is_transient = status in _TRANSIENT_STATUSES
        raise ResponseLostError(f"returned HTTP {status}", is_transient, retry_after)

    def send_http_request(
        self, method: str, body: bytes, headers: dict[str, str], timeout: float
    ) -> httpx2.Response:
        """Send `body` with `method` and `headers`, and return the unread response within `timeout`.

        Raises NotSentError if the connection fails, and ResponseLostError on a later error.
        """
        session_header = {_SESSION_HEADER: self.session_id} if self.session_id else {}
        headers = {**headers, **session_header, **self._headers}
        extensions = {"timeout": build_timeout(timeout).as_dict()}
        request = httpx2.Request(
            method, self._url, headers=headers, content=body, extensions=extensions
        )
        try:
            return self._transport.handle_request(request)
        except NOT_SENT_ERRORS:
            raise NotSentError("could not be reached", is_transient=True) from None
        except httpx2.TransportError as error:
            raise _convert_http_error(error) from None

    def close(self) -> None:
        """Close the connection pool."""
        self._transport.close()

    def _parse_messages(self, response: httpx2.Response, deadline: float) -> Iterator[Message]:
        texts: Iterable[str | bytes]
        try:
            chunks = self._read_chunks(response, deadline)
            if _is_event_stream(response):
                texts = (event.data for event in parse_events(chunks) if event.data.strip())
            else:
                texts = [b"".join(chunks)]
            for text in texts:
                if isinstance(message := loads(text), dict):
                    yield message
        except httpx2.HTTPError as error:
            raise _convert_http_error(error) from None
        except ValueError:
            raise _InvalidJsonError("sent a response that is not valid JSON") from None
        finally:
            response.close()

    def _read_chunks(self, response: httpx2.Response, deadline: float) -> Iterator[bytes]:
        size, max_bytes = 0, self._max_response_bytes
        for chunk in response.iter_bytes():
            size += len(chunk)
            if size > max_bytes:
                raise ResponseLostError(f"sent a response over the limit of {max_bytes:,} bytes")
            received_at = time.monotonic()
            # An event that has arrived may be the response, so it is parsed even if it is late.
            yield chunk
            # The time spent passing progress on to a slow client is not the server's.
            deadline += time.monotonic() - received_at
            if time.monotonic() > deadline:
                raise ResponseLostError("timed out", is_transient=True)


class HttpChannel:
    """A `Channel` to the MCP server at `url`, which sends `headers` with each request."""

    def __init__(self, url: str, headers: dict[str, str], max_response_bytes: int) -> None:
        self.protocol_version: str | None = None
        self.tools_changed = False
        self.is_open = True
        self._sender = HttpSender(url, headers, max_response_bytes)
        self._in_flight: set[str] = set()
        self._is_closing = False
        # Re-entrant, since the garbage collector may call `close` in any thread.
        self._lock = threading.RLock()

    def send_request(self, request: Message, timeout: float, schema: Any = None) -> Message:
        """Post `request` and return its response. See `Channel.send_request`."""
        headers = build_routing_headers(request, self.protocol_version)
        if schema and self.protocol_version is None:
            headers |= mcp_param_headers(x_mcp_header_map(schema), request["params"]["arguments"])
        with self._lock:
            if self._is_closing:
                raise NotSentError("was disconnected", is_transient=True)
            self._in_flight.add(request["id"])
        try:
            body = encode(request)
            for message in self._sender.post_message(body, request["id"], headers, timeout):
                if "method" not in message:
                    if "error" in message and request["method"] == "tools/list":
                        # The server may have restarted with another protocol revision.
                        self.is_open = False
                    return message
                if "id" in message:
                    self.send_message(transport.build_client_reply(message))
                self.tools_changed |= message["method"] == transport.TOOLS_CHANGED
                transport.report_progress(message)
        except NotSentError as error:
            if isinstance(error, RequestRejectedError):
                # With a session, 400 and 404 mean that the session has expired.
                self.is_open &= not (self._sender.session_id and error.status in (400, 404))
            elif request["method"] != "server/discover":
                # The server is down, and may restart with another protocol revision.
                self.is_open = False
            raise
        finally:
            with self._lock:
                self._in_flight.discard(request["id"])
                should_disconnect = self._is_closing and not self._in_flight
            if should_disconnect:
                self._disconnect()
        raise ResponseLostError("sent no response")

    def send_message(self, message: Message) -> None:
        """Post `message`, ignoring errors."""
        self._send_best_effort("POST", encode(message))

    def get_server_log(self) -> str:
        """Return an empty string: a remote server's log is not available."""
        return ""

    def close(self) -> None:
        """End the session once no request is in flight."""
        # Interrupting a write would make it `unknown`, so the last request in flight disconnects.
        with self._lock:
            self._is_closing = True
            if self._in_flight:
                return
        self._disconnect()

    def _disconnect(self) -> None:
        if self.is_open and self._sender.session_id:
            self._send_best_effort("DELETE", b"")
        self._sender.close()

    def _send_best_effort(self, method: str, body: bytes) -> None:
        with suppress(NotSentError, ResponseLostError):
            headers = build_routing_headers({}, self.protocol_version)
            self._sender.send_http_request(method, body, headers, _NOTIFY_TIMEOUT_SECONDS).close()


def build_routing_headers(request: Message, protocol_version: str | None) -> dict[str, str]:
    """Return the MCP headers for `request`. `protocol_version` is the handshake's, if any."""
    meta = transport.get_envelope(request.get("params"))
    if meta is None:
        return {"mcp-protocol-version": protocol_version} if protocol_version else {}
    headers = {
        "mcp-protocol-version": meta[transport.VERSION_KEY],
        "mcp-method": request["method"],
        "mcp-name": request["params"].get("name"),
    }
    return {name: encode_header_value(str(value)) for name, value in headers.items() if value}


def _is_event_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


def _drain_response(messages: Iterator[Message], response: httpx2.Response) -> None:
    """Read the remaining `messages` so that the connection is reused. A stream may end late."""

    def drain_messages() -> None:
        with suppress(ResponseLostError):
            for _ in messages:
                pass

    if _is_event_stream(response):
        threading.Thread(target=drain_messages, name="handrail-mcp", daemon=True).start()
    else:
        drain_messages()


def _convert_http_error(error: httpx2.HTTPError) -> ResponseLostError:
    is_timeout = isinstance(error, httpx2.TimeoutException)
    message = "timed out" if is_timeout else "disconnected without responding"
    return ResponseLostError(message, is_transient=True)
