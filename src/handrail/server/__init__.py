"""The HTTP API, the console and their background jobs."""

import importlib
import os
from typing import TYPE_CHECKING

from handrail.errors import build_missing_extra_error

if TYPE_CHECKING:
    from handrail.agent.models.protocol import Model
    from handrail.gate import Gate
    from handrail.server.main import OnReady

DEFAULT_PORT = 8700


def check_installed() -> None:
    """Raise HandrailError if the `server` extra is not installed."""
    try:
        importlib.import_module("handrail.server.main")
    except ModuleNotFoundError as error:
        raise build_missing_extra_error("server", "The server") from error


def serve(
    policy: "str | os.PathLike[str] | Gate" = "handrail.yaml",
    db: str | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    public_url: str | None = None,
    model: "Model | str | None" = None,
    base_url: str | None = None,
    otel: bool = False,
    on_ready: "OnReady | None" = None,
) -> None:
    """Serve `policy` until SIGTERM or SIGINT. Pass a `Gate` to serve actions written in code.

    The other arguments are the options of `handrail serve`. `on_ready` is called with the server's
    state once it accepts requests. Raises HandrailError if the server can't start.
    """
    check_installed()
    from handrail.server import main
    from handrail.server.state import PolicyLoader, ServerState

    with main.open_listener(host, port) as listener:
        local_url = main.get_local_url(listener)
        public_url = main.parse_public_url(public_url) if public_url else local_url
        state = ServerState(PolicyLoader(policy, db, model, base_url), local_url, public_url, otel)
        main.run_server(state, listener, on_ready)
