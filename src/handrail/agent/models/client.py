"""Sends one request through the vendor's SDK, with a deadline and a size limit.

The SDKs' typed methods parse numbers into floats and repair truncated JSON, so bodies are sent and
received as bytes. This module loads an HTTP client: import it lazily.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from importlib import import_module
from typing import Any

import httpx2

from handrail.agent.models import errors
from handrail.agent.models.endpoint import Endpoint
from handrail.agent.models.errors import RETRY_ADVICE, RequestError
from handrail.agent.models.protocol import OnText
from handrail.agent.models.providers.base import Api, Json
from handrail.agent.models.stream import read_reply
from handrail.executors.http import build_timeout
from handrail.http_common import parse_retry_after

# A stream wraps each token in a few hundred bytes.
MAX_WIRE_BYTES = 64 * 2**20
_MAX_ERROR_BYTES = 64 * 2**10


class Connection:
    """A thread-safe client for `api` at `endpoint`. Raises `RequestError` if its setup fails."""

    def __init__(self, api: Api, endpoint: Endpoint) -> None:
        sdk = import_module(endpoint.vendor.sdk)
        client_class = sdk.Anthropic if endpoint.vendor.sdk == "anthropic" else sdk.OpenAI
        self._api = api
        self._path = f"{api.path}?{endpoint.query}" if endpoint.query else api.path
        self._headers = {} if endpoint.key else {"Authorization": sdk.Omit()}
        try:
            self._client: Any = client_class(
                base_url=endpoint.url,
                # Without a key, an SDK raises an error or searches for credentials.
                api_key=endpoint.key or "unused",
                max_retries=0,
                http_client=sdk.DefaultHttpxClient(
                    follow_redirects=False, event_hooks={"response": [_raise_unless_success]}
                ),
            )
        except (httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            advice = "Check `base_url`, and the proxy and certificate variables."
            raise RequestError("can't be initialized", advice, type(error).__name__) from None

    def close(self) -> None:
        """Close the connection pool."""
        self._client.close()

    def send_request(self, body: Json, content: bytes, deadline: float, on_text: OnText) -> bytes:
        """POST `content`, the encoded `body`, and return the reply as JSON.

        Streamed text goes to `on_text`. Raises `RequestError` for a non-2xx status, a network
        error or an invalid reply, or at the monotonic time `deadline`.
        """
        headers = self._headers | self._api.build_headers(body)
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds <= 0:
            raise _build_timeout_error()
        options = {"timeout": build_timeout(remaining_seconds), "headers": headers}
        try:
            response = self._client.post(
                self._path, cast_to=httpx2.Response, content=content, stream=True, options=options
            )
        except Exception as error:  # each SDK wraps errors in its own exception types
            raise _translate_error(error) from None
        with closing(response):
            return read_reply(_iter_chunks(response, deadline), self._api, body, on_text)


def _build_timeout_error() -> RequestError:
    return RequestError("timed out", "Try again, or raise `agent.timeout` in the policy.")


def _iter_chunks(response: httpx2.Response, deadline: float) -> Iterator[bytes]:
    size = 0
    try:
        for chunk in response.iter_bytes():
            size += len(chunk)
            if size > MAX_WIRE_BYTES:
                raise errors.build_size_error(MAX_WIRE_BYTES)
            # The client's own timeout restarts with each chunk.
            if time.monotonic() > deadline:
                raise _build_timeout_error()
            yield chunk
    except Exception as error:  # Anthropic's SDK wraps the errors of a body too
        raise _translate_error(error) from None


def _raise_unless_success(response: httpx2.Response) -> None:
    """Runs before the SDK gets `response`, because the SDK reads error bodies without a limit."""
    if response.is_success:
        return
    deadline = time.monotonic() + response.request.extensions["timeout"]["read"]
    body = b""
    for chunk in _iter_chunks(response, deadline):
        body += chunk
        if len(body) > _MAX_ERROR_BYTES:
            break
    retry_after = parse_retry_after(response.headers.get("retry-after", ""))
    raise errors.build_status_error(response.status_code, body, retry_after)


def _translate_error(error: BaseException) -> RequestError:
    while not isinstance(error, RequestError | httpx2.HTTPError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, RequestError):
        return error
    detail = str(error) or type(error).__name__
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        advice = "Check `base_url`, the network, and that the server is running."
        return RequestError("can't be reached", advice, detail, is_transient=True)
    if isinstance(error, httpx2.TimeoutException):
        return _build_timeout_error()
    summary = "closed the connection unexpectedly"
    return RequestError(summary, RETRY_ADVICE, detail, is_transient=True)
