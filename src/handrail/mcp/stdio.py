"""Serves MCP over standard input and output.

Each line goes directly to the SDK's `ServerRunner`. The SDK's own transport discards the raw
request, parses money as binary floats, and is slower than the gate. The runner awaits only our
handlers, so it needs no event loop.
"""

import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import anyio
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, modern_error_data
from mcp.shared import jsonrpc_dispatcher
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp.types import JSONRPCNotification, JSONRPCRequest, RequestId, jsonrpc_message_adapter
from pydantic import ValidationError

from handrail.executors.mcp.transport import CANCELLED, extract_request_id, get_envelope
from handrail.mcp.pipes import INVALID_REQUEST, PARSE_ERROR, ProtocolPipes
from handrail.mcp.request_pool import Request, RequestPool
from handrail.mcp.server import Context, CoroutineScheduler, ToolServer, Work
from handrail.mcp.session import ActorSession, CallResponse

T = TypeVar("T")

# After the input ends, how long a held call still waits, and a response may take to be written.
_SHUTDOWN_TIMEOUT_SECONDS = 1.0


def serve_stdio(pipes: ProtocolPipes, session: ActorSession) -> None:
    """Serve `session` on `pipes` until the client disconnects and its running calls finish."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    _StdioServer(pipes, _BlockingToolServer(lambda _: session, _read_body)).serve_client()


class _BlockingToolServer(ToolServer):
    """Blocks instead of awaiting, because each request has its own thread."""

    async def _run_blocking(self, work: Work) -> CallResponse:
        return self._run_tracked(work)

    async def _wait_before_poll(self, context: Context, seconds: float) -> bool:
        return not _get_request(context).wait_interrupted.wait(seconds)

    def _create_scheduler(self) -> CoroutineScheduler:
        def schedule_coroutine(coroutine: Coroutine[Any, Any, None]) -> Future[None]:
            future: Future[None] = Future()
            threading.Thread(
                target=lambda: future.set_result(_run_without_loop(coroutine)), daemon=True
            ).start()
            return future

        return schedule_coroutine


@dataclass
class _DispatchContext:
    """The SDK's `DispatchContext`: it sends notifications to the client, and never requests."""

    send_message: Callable[..., None]
    request_id: RequestId | None = None
    progress_token: RequestId | None = None
    message_metadata: ServerMessageMetadata | None = None
    cancel_requested: anyio.Event = field(default_factory=anyio.Event)
    can_send_request = False
    transport = TransportContext(kind="stdio", can_send_request=False)

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        raise NoBackChannelError(method)

    async def notify(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> None:
        self.send_message(method=method, params=params or {})

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        if self.progress_token is not None:
            fields = {"progress": progress, "total": total, "message": message}
            params = {name: value for name, value in fields.items() if value is not None}
            params["progressToken"] = self.progress_token
            await self.notify("notifications/progress", params)


class _StdioServer:
    def __init__(self, pipes: ProtocolPipes, tool_server: ToolServer) -> None:
        self._pipes = pipes
        self._tool_server = tool_server
        connection = Connection.for_loop(_DispatchContext(pipes.send_message))
        self._handshake_runner = ServerRunner(tool_server.sdk_server, connection, {})
        # A stateless client repeats the same envelope in each request, so its runner is cached.
        self._cached_runner: tuple[object, ServerRunner[Any]] = (None, self._handshake_runner)
        self._request_pool = RequestPool(pipes, self._parse_line)

    def serve_client(self) -> None:
        with suppress(KeyboardInterrupt):
            self._request_pool.serve_requests()
            self._request_pool.wait_for_responses(_SHUTDOWN_TIMEOUT_SECONDS)
        self._request_pool.interrupt_waits()
        # Ignore signals here: a client sends SIGTERM soon after it closes the input.
        while True:
            with suppress(KeyboardInterrupt):
                self._request_pool.wait_for_responses(_SHUTDOWN_TIMEOUT_SECONDS)
                self._tool_server.wait_for_calls()
                self._request_pool.wait_for_responses(_SHUTDOWN_TIMEOUT_SECONDS)
                return

    def _parse_line(self, line: bytes) -> Request | None:
        try:
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError as error:
            is_json = error.errors()[0]["type"] != "json_invalid"
            code, syntax = (INVALID_REQUEST, "JSON-RPC") if is_json else (PARSE_ERROR, "JSON")
            self._pipes.send_error(extract_request_id(line), code, f"The line is invalid {syntax}.")
            return None
        if isinstance(message, JSONRPCRequest):
            request = Request(self._pipes, message.id, line, partial(self._handle_request, message))
            if message.method != "initialize":
                return request
            # Handle `initialize` before reading on, because the next request may depend on it.
            request.handler(request)
        elif isinstance(message, JSONRPCNotification) and message.method == CANCELLED:
            request_id = jsonrpc_dispatcher.cancelled_request_id_from_params(message.params)
            self._request_pool.cancel_request(request_id)
        return None

    def _handle_request(self, message: JSONRPCRequest, request: Request) -> None:
        token = jsonrpc_dispatcher.progress_token_from_params(message.params)
        metadata = ServerMessageMetadata(request_context=request)
        context = _DispatchContext(request.send_message, message.id, token, metadata)
        try:
            runner = self._get_runner(message)
            result = _run_without_loop(runner.on_request(context, message.method, message.params))
        except Exception as error:
            error_data = modern_error_data(error).model_dump(mode="json", exclude_none=True)
            request.send_message(id=message.id, error=error_data)
        else:
            request.send_message(id=message.id, result=result)

    def _get_runner(self, request: JSONRPCRequest) -> ServerRunner[Any]:
        if request.method == "initialize" or get_envelope(request.params) is None:
            return self._handshake_runner
        route = classify_inbound_request({"method": request.method, "params": request.params})
        if isinstance(route, InboundLadderRejection):
            raise MCPError(code=route.code, message=route.message, data=route.data)
        client = (route.protocol_version, route.client_info, route.client_capabilities)
        cached_client, runner = self._cached_runner
        if client != cached_client:
            connection = Connection.from_envelope(*client)
            runner = ServerRunner(self._tool_server.sdk_server, connection, {})
            self._cached_runner = (client, runner)
        return runner


def _run_without_loop(awaitable: Awaitable[T]) -> T:
    try:
        next(awaitable.__await__())
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("The MCP SDK waited for an event loop.")


def _get_request(context: Context) -> Request:
    assert isinstance(context.request, Request)
    return context.request


async def _read_body(context: Context) -> bytes:
    return _get_request(context).line
