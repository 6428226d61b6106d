"""The request and route classes that the API and the console share.

A handler that is declared with `def` may block: it runs in the ledger pool, or in the pool that
`use_pool` names. One that is declared with `async def` runs on the event loop.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property, partial, wraps
from typing import Any, ParamSpec, TypeVar, cast

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response

from handrail.actor import Actor
from handrail.exact_json import encode
from handrail.gate import Gate
from handrail.ledger.db.database import Ledger
from handrail.server.auth.principal import Principal
from handrail.server.concurrency import PoolName
from handrail.server.state import ServerState

P = ParamSpec("P")
T = TypeVar("T")
Handler = Callable[..., Any]

# The key of the principal in a request's ASGI scope.
PRINCIPAL_KEY = "handrail.principal"


class ServerRequest(Request):
    """A request, with its principal and the state of the server that received it."""

    @property
    def server(self) -> ServerState:
        """The server's state."""
        return cast(ServerState, self.app.state.server)

    @property
    def principal(self) -> Principal:
        """The sender. Raises KeyError on a route that requires no token."""
        return cast(Principal, self.scope[PRINCIPAL_KEY])

    @property
    def ledger(self) -> Ledger:
        """The server's ledger."""
        return self.server.ledger

    @cached_property
    def gate(self) -> Gate:
        """The gate, which stays the same for this request if the policy is reloaded."""
        return self.server.gate

    def require_analyst(self) -> Actor:
        """Return the principal's actor. Raises AuthorizationError unless it has an analyst role."""
        return self.principal.require_role(*self.server.runtime.settings.analysts)

    def run_in_pool(
        self, pool: PoolName, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Run `work(*args, **kwargs)` in `pool`, within the concurrency limit of the token."""
        owner = self.principal.token.id if PRINCIPAL_KEY in self.scope else self.scope["route"].path
        return self.server.pools[pool].submit_work(owner, partial(work, *args, **kwargs))


def build_response(result: Any, status: int = 200) -> Response:
    """Return a response with `status` and `result` as exact JSON. Bytes are already encoded."""
    body = result if isinstance(result, bytes) else encode(result)
    return Response(body, status, media_type="application/json")


def use_pool(pool: PoolName) -> Callable[[Handler], Callable[..., Awaitable[Response]]]:
    """Return a decorator that runs a handler in `pool`, and encodes its result there as JSON.

    The handler must have a parameter named `request`. It may also return a `Response`.
    """

    def decorate_handler(handler: Handler) -> Callable[..., Awaitable[Response]]:
        def call_handler(request: ServerRequest, parameters: dict[str, Any]) -> Response:
            result = handler(request=request, **parameters)
            if isinstance(result, Response):
                return result
            return build_response(result, request.scope["route"].status_code or 200)

        @wraps(handler)
        async def submit_handler(request: ServerRequest, **parameters: Any) -> Response:
            return await request.run_in_pool(pool, call_handler, request, parameters)

        return submit_handler

    return decorate_handler


class PooledRoute(APIRoute):
    """A route whose `endpoint` runs in the ledger pool, unless it is a coroutine function."""

    def __init__(self, path: str, endpoint: Handler, **options: Any) -> None:
        if not inspect.iscoroutinefunction(endpoint):
            endpoint = use_pool("ledger")(endpoint)
        super().__init__(path, endpoint, **options)
