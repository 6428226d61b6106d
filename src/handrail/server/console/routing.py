"""Console requests and routes, with form parsing and CSRF protection."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from handrail.errors import HandrailError
from handrail.server.console import sessions
from handrail.server.routing import PRINCIPAL_KEY, PooledRoute, ServerRequest


class ConsoleRequest(ServerRequest):
    """A request to the console. `fields` is the form of a POST."""

    fields: FormData

    def get_field(self, name: str) -> str:
        """Return the text of the form field `name`, or an empty string."""
        value = self.fields.get(name, "")
        # Browsers send each line break as CRLF.
        return value.replace("\r\n", "\n") if isinstance(value, str) else ""

    def get_integer(self, name: str) -> int:
        """Return the form field `name` as an integer. Raises HandrailError if it is not one."""
        text = self.get_field(name)
        if not (text.isdecimal() and len(text) < 10):
            raise HandrailError(f"The form has no `{name}`. Reload the page, and try again.")
        return int(text)


class _FormRoute(PooledRoute):
    """Parses the form of a POST and rejects a forged one, before the handler runs."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def check_and_handle(original: Request) -> Response:
            request = ConsoleRequest(original.scope, original.receive)
            if request.method != "POST":
                return await handler(request)
            sessions.check_origin(request)
            # Sign-in is the only POST without a session, and so without a CSRF token.
            has_session = PRINCIPAL_KEY in request.scope
            max_files, max_fields = (50, 1000) if has_session else (0, 10)
            async with request.form(max_files=max_files, max_fields=max_fields) as request.fields:
                if has_session:
                    sessions.check_csrf_token(request, request.get_field("csrf"))
                return await handler(request)

        return check_and_handle


def create_router() -> APIRouter:
    """Return a router with CSRF protection, which the OpenAPI document omits."""
    return APIRouter(route_class=_FormRoute, include_in_schema=False)


def redirect_to(path: str) -> Response:
    """Return a redirect to `path` under /console."""
    return RedirectResponse(f"/console{path}", 303)
