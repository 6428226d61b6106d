"""The server process: its socket, signals and first sign-in link."""

import asyncio
import ipaddress
import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable
from types import FrameType
from urllib.parse import urlsplit

import uvicorn

from handrail.errors import HandrailError
from handrail.http_common import is_http_url
from handrail.ledger.stores import metadata
from handrail.server import logs
from handrail.server.app import create_app
from handrail.server.auth import tokens
from handrail.server.state import ServerState

OnReady = Callable[[ServerState], None]
# Longer than a proxy's idle timeout, so that it never reuses a connection that we are closing.
_KEEP_ALIVE_SECONDS = 75
SHUTDOWN_GRACE_SECONDS = 5


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`. Raises HandrailError on failure."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise HandrailError(f"Can't listen on {host}, port {port}: {error}.") from None


def get_local_url(listener: socket.socket) -> str:
    """Return the URL of `listener` on this machine."""
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "localhost"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def parse_public_url(raw_url: str) -> str:
    """Return the origin of `raw_url`. Raises HandrailError if it has any other part."""
    url = urlsplit(raw_url) if is_http_url(raw_url) and raw_url.isascii() else None
    if not url or url.path.strip("/") or url.query or url.fragment or url.username:
        raise HandrailError("--public-url must be like https://handrail.example.com, with no path.")
    return f"{url.scheme}://{url.netloc.lower()}"


def _print_startup_message(state: ServerState) -> None:
    """Print the URL and the first sign-in link to stdout, which keeps the link out of the log."""
    print(f"Handrail is serving at {state.public_url}", flush=True)
    approver_roles = state.gate.policy.list_approver_roles()
    if invitation := tokens.invite_first_admin(state.ledger, approver_roles):
        link = tokens.build_invitation_link(state.public_url, invitation)
        print(f"Sign in as its administrator. This link works once: {link}", flush=True)


class _Server(uvicorn.Server):
    def __init__(self, state: ServerState, on_ready: OnReady) -> None:
        config = uvicorn.Config(
            create_app(state),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="on",
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._state, self._on_ready = state, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready(self._state)

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._state.stopping.is_set()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's handler, don't re-raise `sig`, so that a clean shutdown exits with 0."""
        if self.should_exit and sig == signal.SIGINT:
            signal.signal(sig, signal.SIG_DFL)
            signal.raise_signal(sig)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logs.log_event("stopping after the work in flight has finished")
        self._state.stopping.set()
        self._state.waiters.notify_changes()
        abort_task = asyncio.create_task(self._abort_slow_connections())
        await super().shutdown(sockets)
        abort_task.cancel()

    async def _abort_slow_connections(self) -> None:
        """Abort the remaining connections, so that a slow client can't block the shutdown."""
        pools = self._state.pools
        while not (pools["models"].is_idle and pools["services"].is_idle):
            await asyncio.sleep(0.05)
        await asyncio.sleep(SHUTDOWN_GRACE_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def run_server(state: ServerState, listener: socket.socket, on_ready: OnReady | None) -> None:
    """Serve `state` on `listener`, and call `on_ready`. Raises HandrailError if startup fails."""
    logs.configure_logging()
    is_exposed = not ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    if is_exposed and not state.uses_https:
        warning = "tokens are sent unencrypted; use a TLS proxy and set --public-url"
        logs.log_event(warning, logging.WARNING)
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        reload_policy = state.loader.reload_policy
        signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=reload_policy).start())
    with state.ledger.write() as transaction:
        metadata.save_value(transaction, metadata.PUBLIC_URL, state.public_url)
    server = _Server(state, on_ready or _print_startup_message)
    server.run([listener])
    if not server.started:
        raise HandrailError("The server did not start. See its log for the cause.")
