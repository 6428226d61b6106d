"""The ASGI application: its routes, middleware and lifespan."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from handrail.errors import AuthorizationError
from handrail.server.api import admin, audit, calls, conversations, files, openapi, validation
from handrail.server.console import analyses, inbox, overview, users
from handrail.server.console import audit as audit_pages
from handrail.server.console import conversations as conversation_pages
from handrail.server.jobs.scheduler import Scheduler
from handrail.server.middleware import RequestMiddleware, render_error
from handrail.server.routing import ServerRequest
from handrail.server.state import ServerState

_API_MODULES = (calls, conversations, admin, audit, files, openapi)
_CONSOLE_MODULES = (inbox, conversation_pages, overview, audit_pages, analyses, users)
API_ROUTES = [route for module in _API_MODULES for route in module.router.routes]
CONSOLE_ROUTES = [route for module in _CONSOLE_MODULES for route in module.router.routes]


def create_app(state: ServerState) -> FastAPI:
    """Return the application that serves `state`. Its lifespan runs the background jobs."""
    mcp = _McpRoute(state)

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        scheduler = Scheduler(state)
        scheduler.start_thread()
        try:
            async with mcp.endpoint.run_lifespan():
                yield
        finally:
            await asyncio.to_thread(scheduler.close)
            await asyncio.to_thread(state.close)

    app = FastAPI(
        title="Handrail",
        version=metadata.version("handrail"),
        lifespan=manage_lifespan,
        # `api.openapi` serves it, with strict validation. This also disables the documentation
        # viewers, which load third-party scripts.
        openapi_url=None,
        redirect_slashes=False,
        # FastAPI's telemetry would record paths, bodies and messages.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        routes=[Route("/mcp", mcp), *API_ROUTES, *CONSOLE_ROUTES],
        exception_handlers={HTTPException: render_error, RequestValidationError: render_error},
    )
    app.state.server, app.state.chain_verifier = state, audit_pages.ChainVerifier()
    app.add_middleware(RequestMiddleware, state)
    return app


class _McpRoute:
    def __init__(self, state: ServerState) -> None:
        from handrail.mcp.http import McpEndpoint

        self.endpoint = McpEndpoint(lambda: state.gate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = ServerRequest(scope)
        validation.validate_headers(request.headers)
        validation.validate_items("query parameter", request.query_params.multi_items(), {})
        if request.principal.backend:
            raise AuthorizationError("/mcp requires an actor's own token, not a back end's.")
        scope["handrail.actor"] = request.principal.actor
        await self.endpoint(scope, receive, send)
