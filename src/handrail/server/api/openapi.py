"""The OpenAPI document: FastAPI's, plus authentication, idempotency keys and problem details."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from handrail.actor import MAX_ID_LENGTH
from handrail.server.api.routing import create_router
from handrail.server.api.validation import get_form_schemas
from handrail.server.errors import MEDIA_TYPE

router = create_router("document")

_DESCRIPTION = (
    "A query parameter, body field or form field that an operation does not list is a 422. So is "
    "an empty query parameter, and any name that is repeated, unless it is an array in a query."
)
_PROBLEM = {
    "type": "object",
    "required": ["title", "status", "code", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "code": {"type": "string", "description": "The kind of error. Stable across releases."},
        "detail": {"type": "string"},
    },
}
_ERROR_RESPONSE = {
    "description": "The error, as problem details.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Requests with the same key take effect once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH},
}


@router.get("/openapi.json", include_in_schema=False)
async def get_openapi_document(request: Request) -> Response:
    """Respond with the OpenAPI document, which is built on first use."""
    app = request.app
    app.openapi_schema = app.openapi_schema or _build_document(app)
    return JSONResponse(app.openapi_schema)


def _build_document(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(
        title=app.title, version=app.version, description=_DESCRIPTION, routes=app.routes
    )
    for methods in document["paths"].values():
        for method, operation in methods.items():
            operation["responses"].pop("422", None)
            operation["responses"] |= {"4XX": _ERROR_RESPONSE, "5XX": _ERROR_RESPONSE}
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query":
                    _forbid_empty_strings(parameter["schema"])
            for schema in get_form_schemas(document, operation):
                schema["additionalProperties"] = False
            if method == "post":
                operation.setdefault("parameters", []).append(_IDEMPOTENCY_KEY)
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["Problem"] = _PROBLEM
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return {**document, "security": [{"token": []}]}


def _forbid_empty_strings(schema: dict[str, Any]) -> None:
    for option in schema.get("anyOf", [schema]):
        if option.get("type") == "string":
            option.setdefault("minLength", 1)
        elif option.get("type") == "array":
            _forbid_empty_strings(option["items"])
