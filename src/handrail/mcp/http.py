"""Serves MCP over streamable HTTP. Requests are stateless, so any replica can handle them."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail.actor import Actor
from handrail.gate import Gate
from handrail.mcp.pipes import INVALID_REQUEST, MAX_MESSAGE_BYTES
from handrail.mcp.server import Context, ToolServer
from handrail.mcp.session import ActorSession, derive_conversation_id
from handrail.policy.spec import MAX_MCP_WAIT_SECONDS

_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_WAIT_PREFERENCE = re.compile(r"\bwait=([0-9]{1,6}(?:\.[0-9]{1,6})?)")


class McpEndpoint:
    """An ASGI app that serves the gate that `get_gate` returns for each request.

    The enclosing app authenticates the request, and sets `scope["handrail.actor"]`.
    """

    def __init__(self, get_gate: Callable[[], Gate]) -> None:
        self._get_gate = get_gate
        self._tool_server = ToolServer(self._create_session, lambda c: _get_request(c).body())
        self._sse_manager: StreamableHTTPSessionManager
        self._json_manager: StreamableHTTPSessionManager

    @asynccontextmanager
    async def run_lifespan(self) -> AsyncIterator[None]:
        """Run the endpoint for the duration of the block. On exit, wait for calls in progress."""
        self._sse_manager, self._json_manager = (
            StreamableHTTPSessionManager(
                self._tool_server.sdk_server,
                stateless=True,
                json_response=is_json,
                max_request_body_size=MAX_MESSAGE_BYTES,
            )
            for is_json in (False, True)
        )
        async with self._sse_manager.run(), self._json_manager.run():
            yield
        await asyncio.to_thread(self._tool_server.wait_for_calls)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve the request in `scope`, or reject it if it has no actor or a foreign origin."""
        app: ASGIApp = self._handle_request
        if not isinstance(scope.get("handrail.actor"), Actor):
            app = _build_error_response(401, "Missing token. Send Authorization: Bearer TOKEN.")
            app.headers["WWW-Authenticate"] = "Bearer"
        elif _is_forbidden_origin(Headers(scope=scope)):
            app = _build_error_response(403, "The Origin header is not allowed.")
        await app(scope, receive, send)

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Respond with JSON, which is faster than an event stream, unless progress is requested."""
        first_message = await receive()
        unread = [first_message]

        async def replay_messages() -> Message:
            return unread.pop() if unread else await receive()

        body, has_more = first_message.get("body", b""), first_message.get("more_body")
        may_request_progress = has_more or b"progressToken" in body
        manager = self._sse_manager if may_request_progress else self._json_manager
        await manager.handle_request(scope, replay_messages, send)

    def _create_session(self, context: Context) -> ActorSession:
        request, gate = _get_request(context), self._get_gate()
        actor = request.scope["handrail.actor"]
        name = request.headers.get("handrail-conversation", "")
        wait = gate.policy.mcp.wait
        if preference := _WAIT_PREFERENCE.search(request.headers.get("prefer", "")):
            wait = min(float(preference[1]), MAX_MCP_WAIT_SECONDS)
        return ActorSession(gate, actor, derive_conversation_id(gate, actor, name), wait)


def _get_request(context: Context) -> Request:
    assert isinstance(context.request, Request)
    return context.request


def _is_forbidden_origin(headers: Headers) -> bool:
    """Allow loopback and this host over TLS. With DNS rebinding, `Host` matches without TLS."""
    origin = headers.get("origin")
    own_origin = f"https://{headers.get('host')}"
    return not (origin is None or origin == own_origin or _LOOPBACK_ORIGIN.fullmatch(origin))


def _build_error_response(status: int, message: str) -> JSONResponse:
    error = {"code": INVALID_REQUEST, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status)
