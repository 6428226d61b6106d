"""API requests and routes, with exact JSON, strict validation and idempotency keys."""

from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Annotated, Any, ParamSpec

from fastapi import APIRouter, Depends, Query
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from handrail.actor import Actor, validate_id
from handrail.errors import AuthorizationError
from handrail.server import idempotency
from handrail.server.api import validation
from handrail.server.api.schemas import EndUser
from handrail.server.errors import Problem
from handrail.server.routing import PooledRoute, ServerRequest

P = ParamSpec("P")


class ApiRequest(ServerRequest):
    """A request to the API."""

    _json_body: Any = None
    _end_user_id: str | None = None

    async def json(self) -> Any:
        """Parse the body exactly. FastAPI's parser uses binary floats and has no nesting limit."""
        self._json_body = validation.parse_json_body(await self.body())
        return self._json_body

    async def form(self, **limits: Any) -> FormData:  # type: ignore[override]
        """Parse the form within `limits`. Raises a 422 Problem if a field is not declared."""
        form, declared = await super().form(**limits), self.scope["route"].inputs.form
        try:
            validation.validate_items("form field", form.multi_items(), declared)
        except Problem:
            await form.close()
            raise
        return form

    def resolve_actor(self, end_user: EndUser | None) -> Actor:
        """Return the actor for a back end's `end_user`, or the token's own if it is None."""
        if end_user is None:
            return self.principal.actor
        self._end_user_id = end_user.id
        return self.principal.delegate_to_user(end_user.id, end_user.roles, end_user.attributes)

    def build_idempotency_key(self, content: Any = None) -> idempotency.IdempotencyKey | None:
        """Return the request's key, if any, bound to `content` or else to the JSON body."""
        raw_key = self.headers.get("idempotency-key")
        if raw_key is None:
            return None
        validate_id(raw_key, "An Idempotency-Key")
        digest, principal = self.ledger.digest, self.principal
        return idempotency.IdempotencyKey(
            digest("request", principal.id, principal.backend, self._end_user_id, raw_key),
            digest(self.scope["path"], content or self._json_body),
        )

    def run_once(self, work: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> bytes:
        """Return the JSON result of `work`, or the one stored for the request's key. Blocking."""
        key = self.build_idempotency_key()
        return idempotency.run_once(self.ledger, key, lambda _: work(*args, **kwargs))


class _StrictRoute(PooledRoute):
    """Rejects any input that the route does not declare, before its handler runs."""

    @cached_property
    def inputs(self) -> validation.DeclaredInputs:
        return validation.get_declared_inputs(self)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def validate_and_handle(original: Request) -> Response:
            request = ApiRequest(original.scope, original.receive)
            validation.validate_headers(request.headers)
            if query := request.query_params.multi_items():
                validation.validate_items("query parameter", query, self.inputs.query)
            if self.body_field is None and (body := await request.body()):
                validation.validate_empty_body(body)
            return await handler(request)

        return validate_and_handle


def create_router(tag: str) -> APIRouter:
    """Return a router with strict validation, whose routes have the OpenAPI `tag`."""
    # Browsers never attach a bearer token themselves, so CSRF needs no content type check.
    return APIRouter(
        route_class=_StrictRoute,
        tags=[tag],
        strict_content_type=False,
        generate_unique_id_function=lambda route: route.name,
    )


async def _get_end_user_filter(
    request: ApiRequest,
    actor: Annotated[
        str | None, Query(description="For a back end: respond only if this end user owns it.")
    ] = None,
) -> str | None:
    # An approver or an administrator would get another user's data despite the filter.
    if actor is not None and not request.principal.backend:
        raise AuthorizationError(
            "Only a back end's token can use the query parameter `actor`. Omit it."
        )
    return actor


EndUserFilter = Annotated[str | None, Depends(_get_end_user_filter)]
