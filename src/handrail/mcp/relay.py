"""Relays MCP messages between standard streams and `handrail serve`, using only a token.

Requests are forwarded byte for byte, so numbers are not rounded.
"""

import re
import sys
from functools import partial
from urllib.parse import urlsplit

from handrail.errors import HandrailError
from handrail.escaping import escape_line
from handrail.exact_json import loads
from handrail.executors.mcp import transport
from handrail.executors.mcp.http import HttpSender, RequestRejectedError, build_routing_headers
from handrail.executors.mcp.transport import CANCELLED, Message, extract_request_id
from handrail.http_common import is_http_url
from handrail.mcp.pipes import INTERNAL_ERROR, PARSE_ERROR, UNKNOWN_OUTCOME_ADVICE, ProtocolPipes
from handrail.mcp.request_pool import Request, RequestPool

MAX_RESPONSE_BYTES = 64 * 1024 * 1024
TIMEOUT_SECONDS = 3600.0
SHUTDOWN_TIMEOUT_SECONDS = 15.0
_ADVICE_BY_STATUS = {
    401: "It refused the token, which may have expired. `handrail token create` creates a new one.",
    404: "Check the URL: the endpoint of `handrail serve` is at /mcp.",
}


class Relay:
    """Forwards a client's requests to `url` with `token`, `conversation` and `wait` as headers.

    Raises HandrailError if `url`, `token` or `conversation` is malformed.
    """

    def __init__(self, url: str, token: str, conversation: str | None, wait: float | None) -> None:
        if not is_http_url(url):
            raise HandrailError("--url must start with http:// or https://.")
        if not re.fullmatch(r"[!-~]+", token):
            raise HandrailError(
                "The token must be one word of ASCII, as `handrail token create` prints it."
            )
        headers = {"Authorization": f"Bearer {token}"}
        if conversation is not None:
            if not re.fullmatch(r"[!-~]{1,256}", conversation):
                raise HandrailError("With --url, --conversation must be one word of ASCII.")
            headers["Handrail-Conversation"] = conversation
        if wait is not None:
            headers["Prefer"] = f"wait={wait:f}"
        parts = urlsplit(url)
        endpoint = parts._replace(path=parts.path.rstrip("/") or "/mcp").geturl()
        self._sender = HttpSender(endpoint, headers, MAX_RESPONSE_BYTES)
        self._protocol_version: str | None = None
        self._pipes = ProtocolPipes()
        self._request_pool = RequestPool(self._pipes, self._parse_line)

    def serve_requests(self) -> None:
        """Relay until the input ends, then wait briefly for outstanding responses."""
        self._request_pool.serve_requests()
        # The server completes a running call even if the relay exits.
        self._request_pool.wait_for_responses(SHUTDOWN_TIMEOUT_SECONDS)

    def _parse_line(self, line: bytes) -> Request | None:
        try:
            message = loads(line)
        except ValueError:
            message = None
        if not isinstance(message, dict):
            self._pipes.send_error(extract_request_id(line), PARSE_ERROR, "Expected a JSON object.")
        elif "id" in message and "method" in message:
            handler = partial(self._forward_request, message)
            return Request(self._pipes, message["id"], line, handler)
        # The server is stateless, so notifications are not forwarded.
        elif message.get("method") == CANCELLED and isinstance(message.get("params"), dict):
            self._request_pool.cancel_request(message["params"].get("requestId"))
        return None

    def _forward_request(self, parsed_request: Message, request: Request) -> None:
        try:
            headers = build_routing_headers(parsed_request, self._protocol_version)
            messages = self._sender.post_message(request.line, request.id, headers, TIMEOUT_SECONDS)
            for message in messages:
                if request.is_cancelled:
                    return
                if parsed_request["method"] == "initialize" and "result" in message:
                    self._protocol_version = message["result"].get("protocolVersion")
                request.send_message(**message)
        except RequestRejectedError as error:
            advice = _ADVICE_BY_STATUS.get(error.status) or error.detail or ""
            _report_failure(request, f"Handrail's server {error}. {advice}")
        except transport.NotSentError as error:
            _report_failure(request, f"Handrail's server {error}. Nothing was sent.")
        except transport.ResponseLostError as error:
            _report_failure(request, f"Handrail's server {error}. {UNKNOWN_OUTCOME_ADVICE}")
        except Exception as error:
            # Without a response, the client would wait indefinitely.
            cause = type(error).__name__
            _report_failure(request, f"The relay failed with {cause}. {UNKNOWN_OUTCOME_ADVICE}")


def _report_failure(request: Request, message: str) -> None:
    # Many clients show only a generic connection error, but they log standard error.
    print(f"error: {escape_line(message.strip())}", file=sys.stderr)
    request.send_message(id=request.id, error={"code": INTERNAL_ERROR, "message": message.strip()})
