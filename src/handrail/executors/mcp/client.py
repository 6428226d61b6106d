"""The executor for an MCP server's tools. It calls only tools that match their pins."""

import hashlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Literal

from msgspec.structs import replace

from handrail.errors import LedgerError
from handrail.exact_json import encode_canonical
from handrail.executors.mcp import transport
from handrail.executors.mcp.results import TASKS_REQUIRED, parse_response
from handrail.executors.mcp.transport import Channel, ChannelError, Message
from handrail.executors.protocol import Job, Outcome

MAX_TOOLS = 2000
MAX_PAGES = 200
# How long a listing is cached, unless the server announces a change.
LISTING_TTL_SECONDS = 30.0
# A launcher may have to download the server first.
_START_TIMEOUT_SECONDS = 60.0
_START_METHODS = ("server/discover", "initialize")
_STATELESS_VERSION = "2026-07-28"
_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")


class Tools(dict[str, dict[str, Any]]):
    """The tool definitions that a server lists, by name."""

    # Names that were listed with different definitions. They are excluded from the mapping.
    conflicts: tuple[str, ...] = ()


class ServerUnavailableError(Exception):
    """The server's tools could not be listed because of `cause`, so no tool was called."""

    def __init__(self, cause: ChannelError, server_log: str) -> None:
        super().__init__(f"The MCP server {cause}")
        self.cause = cause
        self.server_log = server_log


@dataclass
class _Listing:
    tools: Tools = field(default_factory=Tools)
    digests: dict[str, str] = field(default_factory=dict)
    requested_at: float = 0
    valid_until: float = 0
    # The pins with which this listing was last compared.
    pins: Mapping[str, str] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class McpService:
    """Executes calls on one MCP server, over the channel that `connect` opens on first use.

    `stateless_first` tries the stateless revision before the handshake. `resolve_pins` returns the
    expected digests for a listing. `timeout` is in seconds, and `mask` removes credentials.
    """

    connect: Callable[[], Channel]
    stateless_first: bool
    resolve_pins: Callable[[Tools], Mapping[str, str]]
    timeout: float
    mask: Callable[[Any], Any]

    def __post_init__(self) -> None:
        self._client_info = {"name": "handrail", "version": version("handrail")}
        self._request_ids = itertools.count(1)
        self._channel: Channel | None = None
        self._close_channel: Callable[[], None] = lambda: None
        self._listing = _Listing()
        # A listing that was requested before this time is stale.
        self._expired_at = 0.0
        self._calls_in_flight: set[object] = set()
        self._failure: tuple[float, ServerUnavailableError] | None = None
        self._lock = threading.Lock()

    def list_tools(self) -> Tools:
        """Return the server's tools. Raises ServerUnavailableError if they can't be listed."""
        with self._use_channel() as (_, listing):
            return listing.tools

    def expire_listing(self) -> None:
        """Make the next call list the tools again."""
        self._expired_at = time.monotonic()

    def run(self, job: Job, may_reconnect: bool = True) -> Outcome:
        """Call the tool of `job` and return the outcome.

        With `may_reconnect`, a request that a closed channel did not send is tried once more.
        """
        name = (job.request or {})["path"]
        params = {"name": name, "arguments": job.args}
        try:
            with self._use_channel() as (channel, listing):
                if failure := self._check_tool(name, listing):
                    return failure
                schema = listing.tools[name].get("inputSchema")
                response = self._send_request(channel, "tools/call", params, schema)
        except ServerUnavailableError as error:
            return _build_outcome("failed", error.cause, error.server_log)
        except transport.NotSentError as error:
            if may_reconnect and not (channel.is_open and channel is self._channel):
                return self.run(job, may_reconnect=False)
            return _build_outcome("failed", error)
        except transport.ResponseLostError as error:
            # The next call lists the tools first, and restarts a server that fails to.
            self.expire_listing()
            return _build_outcome("unknown", error, channel.get_server_log())
        outcome = parse_response(response)
        if job.is_write and outcome.explanation:
            # The person who resolves the call needs the tool's error message.
            return replace(outcome, detail=self.mask(outcome.explanation)[:1000])
        return outcome

    def close(self) -> None:
        """Close the channel. The next call opens a new one."""
        self._channel = None
        self._close_channel()

    def _check_tool(self, name: str, listing: _Listing) -> Outcome | None:
        """Return the `failed` outcome of a tool that must not be called, or None."""
        if name in listing.tools.conflicts:
            reason = "The MCP server lists this tool with conflicting definitions"
            return Outcome("failed", reason=reason)
        if name not in listing.tools:
            return Outcome("failed", reason="The MCP server no longer offers this tool")
        if requires_tasks(listing.tools[name]):
            return TASKS_REQUIRED
        if listing.pins.get(name) == listing.digests[name]:
            return None
        # The listing is new, or a person may have accepted the change since the last comparison.
        try:
            pins = listing.pins = self.resolve_pins(listing.tools)
        except LedgerError as error:
            reason = "The tool's pin could not be loaded from the ledger"
            return Outcome("failed", reason=reason, detail=str(error), is_transient=True)
        if pins.get(name) == listing.digests[name]:
            return None
        reason = "The MCP server has changed this tool, so it is disabled until a person reviews it"
        return Outcome("failed", reason=reason, detail="`handrail check` shows the change.")

    @contextmanager
    def _use_channel(self) -> Iterator[tuple[Channel, _Listing]]:
        """Yield an open channel and a current listing. No restart interrupts the block."""
        requested_at, token = time.monotonic(), object()
        with self._lock:
            # Threads that waited for a failed start share its error instead of retrying.
            if self._failure and self._failure[0] > requested_at:
                raise self._failure[1]
            try:
                channel, listing = self._get_ready_channel(), self._listing
            except ServerUnavailableError as error:
                self._failure = (time.monotonic(), error)
                raise
            self._calls_in_flight.add(token)
        try:
            yield channel, listing
        finally:
            self._calls_in_flight.discard(token)

    def _get_ready_channel(self) -> Channel:
        channel = self._channel
        if channel and channel.is_open:
            is_stale = self._listing.requested_at <= self._expired_at or channel.tools_changed
            try:
                if is_stale or time.monotonic() >= self._listing.valid_until:
                    self._refresh_listing(channel)
                return channel
            except ChannelError as error:
                is_responsive = isinstance(error, _UnusableResponseError) or error.is_rate_limited
                # A restart would make the writes in flight `unknown`.
                if channel.is_open and (is_responsive or self._calls_in_flight):
                    raise ServerUnavailableError(error, "") from None
        self.close()
        return self._open_channel()

    def _open_channel(self) -> Channel:
        channel = None
        try:
            channel = self.connect()
            # Also runs if an unclosed gate is garbage collected, or at exit.
            self._close_channel = weakref.finalize(self, _close_if_owner, channel, os.getpid())
            self._negotiate_protocol(channel)
            self._refresh_listing(channel)
        except ChannelError as error:
            failure = ServerUnavailableError(error, channel.get_server_log() if channel else "")
            self._close_channel()
            raise failure from None
        self._channel = channel
        return channel

    def _negotiate_protocol(self, channel: Channel) -> None:
        if self.stateless_first:
            try:
                self._discover_server(channel)
            except ChannelError as error:
                if error.is_rate_limited:
                    raise
                # An older server's response to an unknown method is unpredictable.
                try:
                    self._initialize_session(channel)
                except ChannelError as fallback_error:
                    # A stateless server that was briefly unavailable rejects the handshake.
                    is_outage = error.is_transient and not fallback_error.is_transient
                    raise (error if is_outage else fallback_error) from None
        else:
            try:
                self._initialize_session(channel)
            except _UnusableResponseError:
                self._discover_server(channel)

    def _discover_server(self, channel: Channel) -> None:
        result = self._request_result(channel, "server/discover", {})
        if _STATELESS_VERSION not in _coerce_to_list(result.get("supportedVersions")):
            raise _UnusableResponseError("uses an unsupported MCP revision")

    def _initialize_session(self, channel: Channel) -> None:
        params = {"protocolVersion": _HANDSHAKE_VERSIONS[0], "capabilities": {}}
        params["clientInfo"] = self._client_info
        result = self._request_result(channel, "initialize", params)
        if (negotiated := result.get("protocolVersion")) not in _HANDSHAKE_VERSIONS:
            raise _UnusableResponseError("uses an unsupported MCP revision")
        channel.protocol_version = negotiated
        channel.send_message({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def _refresh_listing(self, channel: Channel) -> None:
        channel.tools_changed, self._listing.valid_until = False, 0
        requested_at = time.monotonic()
        tools, digests, conflicts = Tools(), dict[str, str](), set[str]()
        params: dict[str, Any] = {}
        for _ in range(MAX_PAGES):
            page = self._request_result(channel, "tools/list", params)
            for tool in _coerce_to_list(page.get("tools")):
                if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
                    first, digest = tools.setdefault(name, tool), compute_pin(tool)
                    is_changed = digests.setdefault(name, digest) != digest
                    if is_changed or requires_tasks(first) != requires_tasks(tool):
                        conflicts.add(name)
            if len(tools) > MAX_TOOLS:
                break
            if not page.get("nextCursor"):
                # The server could run either definition, so neither may be called or pinned.
                tools.conflicts = tuple(sorted(conflicts))
                for name in conflicts:
                    del tools[name]
                valid_until = time.monotonic() + LISTING_TTL_SECONDS
                self._listing = _Listing(tools, digests, requested_at, valid_until)
                return
            params = {"cursor": page["nextCursor"]}
        raise _UnusableResponseError(f"lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages")

    def _request_result(self, channel: Channel, method: str, params: Message) -> Message:
        result = self._send_request(channel, method, params).get("result")
        if not isinstance(result, dict):
            raise _UnusableResponseError(f"returned an error for `{method}`")
        return result

    def _send_request(
        self, channel: Channel, method: str, params: Message, schema: Any = None
    ) -> Message:
        request_id = f"handrail-{next(self._request_ids)}"
        meta: dict[str, Any] = {}
        if channel.protocol_version is None and method != "initialize":
            meta = {
                transport.VERSION_KEY: _STATELESS_VERSION,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": self._client_info,
            }
        if method == "tools/call" and transport.on_progress.get():
            meta["progressToken"] = request_id
        params = {**params, "_meta": meta} if meta else params
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        min_timeout = _START_TIMEOUT_SECONDS if method in _START_METHODS else 0
        return channel.send_request(request, max(self.timeout, min_timeout), schema)


class _UnusableResponseError(ChannelError):
    """The server is running, but its response is an error or is unsupported."""


def _build_outcome(
    status: Literal["failed", "unknown"], error: ChannelError, server_log: str = ""
) -> Outcome:
    return Outcome(
        status,
        reason=f"The MCP server {error}",
        detail=server_log or None,
        retry_after=error.retry_after,
        is_transient=error.is_transient,
    )


def _close_if_owner(channel: Channel, owner_pid: int) -> None:
    """Close `channel` only in process `owner_pid`: a forked child must not stop the server."""
    if owner_pid == os.getpid():
        channel.close()


def compute_pin(tool: Mapping[str, Any]) -> str:
    """Return the digest of the description, input schema and read-only hint of `tool`."""
    pinned_values = [tool.get("description"), tool.get("inputSchema"), is_read_only(tool)]
    return f"sha256:{hashlib.sha256(encode_canonical(pinned_values)).hexdigest()[:32]}"


def get_pinned_fields(tool: Mapping[str, Any]) -> dict[str, Any]:
    """Return the definition of `tool` with only the fields that its pin covers."""
    return {
        "description": tool.get("description"),
        "inputSchema": tool.get("inputSchema"),
        "annotations": {"readOnlyHint": is_read_only(tool)},
    }


def requires_tasks(tool: Mapping[str, Any]) -> bool:
    """Return whether the listed `tool` can only run as a task, as revision 2025-11-25 marks it."""
    execution = tool.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


def is_read_only(tool: Mapping[str, Any]) -> bool:
    """Return whether the server marks `tool` with `readOnlyHint`."""
    annotations = tool.get("annotations")
    return isinstance(annotations, dict) and annotations.get("readOnlyHint") is True


def _coerce_to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
