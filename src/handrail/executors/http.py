"""The HTTP executor, which adds a service's credentials to a request and sends it."""

import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from http import HTTPStatus
from http.client import responses as status_phrases
from typing import Any
from urllib.parse import quote, urlencode

import httpcore2
import httpx2

from handrail.exact_json import encode, format_value, loads, replace_surrogates
from handrail.executors.protocol import Job, Outcome
from handrail.http_common import parse_retry_after

MAX_REDIRECTS = 5
MAX_CONNECTIONS = 100
_CONNECT_TIMEOUT_SECONDS = 10.0
_MAX_UNREADABLE_BYTES = 20_000
NOT_SENT_ERRORS = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
)
_TRANSIENT_STATUSES = {408, 429, 499, 500, 502, 503, 504}
# A proxy sends these when it stops waiting, while the service may still be working.
_TIMEOUT_STATUSES = {408, 460, 499}
# These responses often quote a part of the credential that is too short to mask.
_AUTHENTICATION_STATUSES = {401, 407}

_is_awaiting_headers: ContextVar[bool] = ContextVar("is_awaiting_headers", default=False)


class _BodyError(Exception):
    def __init__(self, cause: str, data: bytearray) -> None:
        super().__init__(cause)
        self.body_prefix = replace_surrogates(data[:_MAX_UNREADABLE_BYTES].decode(errors="replace"))


@dataclass(eq=False, repr=False, kw_only=True)
class HttpService:
    """The executor for one service. The parameters are the service's policy keys."""

    base_url: str
    headers: dict[str, str]
    query: dict[str, str]
    proxy: str | None
    idempotency_header: str | None
    timeout: float
    max_response_bytes: int

    def __post_init__(self) -> None:
        self._headers = httpx2.Headers({"Accept": "application/json", "User-Agent": "handrail"})
        self._headers.update({name: value.strip() for name, value in self.headers.items()})
        self._extensions = {"timeout": build_timeout(self.timeout).as_dict()}
        self._transport = create_transport(self.base_url, self.proxy)

    def close(self) -> None:
        """Close the connection pool."""
        self._transport.close()

    def run(self, job: Job) -> Outcome:
        """Send the request of `job` once, and return the outcome. Only the gate retries."""
        try:
            request = self._build_request(job)
        except httpx2.InvalidURL:
            return Outcome("failed", reason="The arguments are too long for a URL")
        return self._send_request(request, job.is_write)

    def _build_request(self, job: Job) -> httpx2.Request:
        request = job.request or {}
        url = self.base_url.rstrip("/") + request["path"]
        if query := _encode_form({**request.get("query", {}), **self.query}):
            url += f"?{query}"
        headers = httpx2.Headers()
        content = None
        if "form" in request:
            content = _encode_form(request["form"]).encode()
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        elif "body" in request:
            content = encode(request["body"])
            headers["Content-Type"] = "application/json"
        headers.update(self._headers)
        if job.is_write and self.idempotency_header:
            headers[self.idempotency_header] = job.context.id
        return httpx2.Request(
            request["method"], url, headers=headers, content=content, extensions=self._extensions
        )

    def _send_request(self, request: httpx2.Request, is_write: bool) -> Outcome:
        for _ in range(MAX_REDIRECTS + 1):
            try:
                response = self._transport.handle_request(request)
            except NOT_SENT_ERRORS as error:
                reason = "The service could not be reached at its `base_url`"
                if isinstance(error, httpx2.PoolTimeout):
                    reason = f"No connection to the service was free within {self.timeout:g} s"
                detail = type(error).__name__
                return Outcome("failed", reason=reason, detail=detail, is_transient=True)
            except httpx2.TransportError as error:
                is_timeout = isinstance(error, httpx2.TimeoutException)
                reason = f"The service {'took too long' if is_timeout else 'closed the connection'}"
                detail = type(error).__name__
                return Outcome("unknown", reason=reason, detail=detail, is_transient=True)
            try:
                redirect = None if is_write else self._build_redirect(request, response)
                if redirect is None:
                    return self._build_outcome(response, is_write)
            finally:
                response.close()
            request = redirect
        return Outcome("failed", reason="The service redirected too many times")

    def _build_redirect(
        self, sent: httpx2.Request, response: httpx2.Response
    ) -> httpx2.Request | None:
        if not response.has_redirect_location:
            return None
        try:
            url = sent.url.join(response.headers["location"])
        except (httpx2.InvalidURL, ValueError):
            return None
        if (url.scheme, url.host, url.port) != (sent.url.scheme, sent.url.host, sent.url.port):
            return None
        preserves_method = response.status_code in (307, 308)
        return httpx2.Request(
            sent.method if preserves_method else "GET",
            url.copy_merge_params(self.query) if self.query else url,
            headers=sent.headers if preserves_method else self._headers,
            content=sent.content if preserves_method else None,
            extensions=sent.extensions,
        )

    def _build_outcome(self, response: httpx2.Response, is_write: bool) -> Outcome:
        try:
            body = self._read_body(response)
        except _BodyError as error:
            if response.is_success:
                return Outcome(
                    "done" if is_write else "unknown",
                    reason=f"The service's response {error}",
                    explanation=error.body_prefix or None,
                    is_transient=isinstance(error.__cause__, httpx2.TransportError),
                )
            body = None
        if response.is_success:
            return Outcome("done", body, next_page_marker=_find_next_page(response, body))
        status = response.status_code
        reason = f"The service answered {status} {status_phrases.get(status, '')}".rstrip()
        if response.is_redirect:
            reason += ", which was not followed"
        retry_after = parse_retry_after(response.headers.get("retry-after", ""))
        return Outcome(
            "failed" if self._is_refusal(status, is_write) else "unknown",
            reason=reason,
            explanation=None if status in _AUTHENTICATION_STATUSES else body,
            retry_after=retry_after,
            # Some services answer a rate limit with a 403 and Retry-After.
            is_transient=status in _TRANSIENT_STATUSES or retry_after is not None,
        )

    def _is_refusal(self, status: int, is_write: bool) -> bool:
        """Whether `status` proves that a write had no effect, or is a read's definite answer."""
        if not is_write and status in _AUTHENTICATION_STATUSES:
            return False
        if is_write and status == HTTPStatus.CONFLICT and self.idempotency_header:
            # An earlier request with this key, perhaps a proxy's, may still be running.
            return False
        return 400 <= status < 500 and status not in _TIMEOUT_STATUSES

    def _read_body(self, response: httpx2.Response) -> Any:
        data, deadline = bytearray(), time.monotonic() + self.timeout
        max_bytes = self.max_response_bytes
        try:
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > max_bytes:
                    raise _BodyError(f"is over the limit of {max_bytes:,} bytes", data)
                if time.monotonic() > deadline:
                    raise _BodyError("took too long to arrive", data)
        except httpx2.HTTPError as error:
            raise _BodyError("was interrupted", data) from error
        try:
            text = data.decode(response.encoding or "utf-8", "replace")
        except (LookupError, ValueError):
            raise _BodyError("declares an unknown charset", data) from None
        text = replace_surrogates(text).lstrip("\ufeff")
        if not text.strip():
            return None
        is_json_type = "json" in response.headers.get("content-type", "").lower()
        if is_json_type or text.lstrip()[0] in "{[":
            try:
                return loads(text)
            except ValueError:
                if is_json_type:
                    raise _BodyError("is not valid JSON", data) from None
        return text


def build_timeout(seconds: float) -> httpx2.Timeout:
    """Return a timeout of `seconds` for each phase of a request, and a capped one to connect."""
    return httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_TIMEOUT_SECONDS))


def parse_events(chunks: Iterable[bytes]) -> Iterator[httpx2.ServerSentEvent]:
    """Return the server-sent events in `chunks`, whose size the caller must limit."""
    headers, request = {"content-type": "text/event-stream"}, httpx2.Request("POST", "/")
    response = httpx2.Response(200, headers=headers, content=chunks, request=request)
    return iter(httpx2.EventSource(response, max_event_size=None))


def create_transport(url: str, proxy: str | None) -> httpx2.HTTPTransport:
    """Create a pooled transport for `url`, through `proxy` if it is given."""
    # Not a client, which would share cookies among actors and log each URL.
    # Idle connections expire before a server's usual 5 s keep-alive timeout, because a write on a
    # closing connection is `unknown`.
    limits = httpx2.Limits(
        max_connections=MAX_CONNECTIONS, max_keepalive_connections=20, keepalive_expiry=2
    )
    verify = url.lower().startswith("https") or proxy is not None
    return _DeadlineTransport(verify=verify, limits=limits, proxy=proxy)


class _DeadlineTransport(httpx2.HTTPTransport):
    """A transport whose read timeout covers all of a response's headers.

    httpx2 times each read separately, so a service that sends bytes slowly would never time out.
    The deadline starts at the first read after a write, and so excludes waiting for a connection.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Private, and covered by a test: the transport has no parameter for its pool's backend.
        self._pool._network_backend = _DeadlineBackend()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        token = _is_awaiting_headers.set(True)
        try:
            return super().handle_request(request)
        finally:
            _is_awaiting_headers.reset(token)


class _DeadlineBackend(httpcore2.SyncBackend):
    def connect_tcp(self, *args: Any, **kwargs: Any) -> httpcore2.NetworkStream:
        return _DeadlineStream(super().connect_tcp(*args, **kwargs))


class _DeadlineStream(httpcore2.NetworkStream):
    def __init__(self, stream: httpcore2.NetworkStream) -> None:
        self._stream = stream
        self._deadline: float | None = None

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if timeout and _is_awaiting_headers.get():
            self._deadline = self._deadline or time.monotonic() + timeout
            timeout = self._deadline - time.monotonic()
            if timeout <= 0:
                raise httpcore2.ReadTimeout
        return self._stream.read(max_bytes, timeout)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._deadline = None
        self._stream.write(buffer, timeout)

    def close(self) -> None:
        self._stream.close()

    def start_tls(self, *args: Any, **kwargs: Any) -> httpcore2.NetworkStream:
        return _DeadlineStream(self._stream.start_tls(*args, **kwargs))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


def _find_next_page(response: httpx2.Response, body: Any) -> str | None:
    headers = response.headers
    if any("next" in link.get("rel", "").lower().split() for link in response.links.values()):
        return "Link: rel=next"
    if headers.get("x-next-page", "").strip():
        return "X-Next-Page"
    total_count = headers.get("x-total-count", "")
    if isinstance(body, list) and total_count.isdecimal() and Decimal(total_count) > len(body):
        return "X-Total-Count"
    return "206 Partial Content" if response.status_code == HTTPStatus.PARTIAL_CONTENT else None


def _encode_form(fields: dict[str, Any]) -> str:
    pairs = [
        (name, format_value(item))
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return urlencode(pairs, quote_via=quote)
