"""Rejects the parts of a request that its route would otherwise ignore.

An ignored parameter can widen a request: `?dry_run=true` would execute a call, and a misspelt
filter would return another user's data.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from starlette.datastructures import Headers

from handrail.exact_json import loads
from handrail.policy.errors import suggest_name
from handrail.server.errors import Problem

_MAX_NAME_LENGTH = 100
# Only the first value of each would be read.
_SINGLE_VALUE_HEADERS = ("Authorization", "Idempotency-Key", "Handrail-Conversation")

# The JSON Schema of each parameter or field, by name.
Schemas = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class DeclaredInputs:
    """The query parameters and form fields that a route accepts."""

    query: Schemas
    form: Schemas


def get_declared_inputs(route: APIRoute) -> DeclaredInputs:
    """Return the inputs of `route`, read from its OpenAPI operation so that the two agree."""
    document = get_openapi(title=route.name, version="0", routes=[route])
    query: dict[str, Any] = {}
    form: dict[str, Any] = {}
    for operation in document["paths"].get(route.path_format, {}).values():
        for parameter in operation.get("parameters", ()):
            if parameter["in"] == "query":
                query[parameter["name"]] = parameter["schema"]
        for schema in get_form_schemas(document, operation):
            form |= schema["properties"]
    return DeclaredInputs(query, form)


def get_form_schemas(document: dict[str, Any], operation: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the component schemas in the OpenAPI `document` for the forms of `operation`."""
    content = operation.get("requestBody", {}).get("content", {})
    return [
        document["components"]["schemas"][content[media_type]["schema"]["$ref"].rpartition("/")[2]]
        for media_type in ("multipart/form-data", "application/x-www-form-urlencoded")
        if media_type in content
    ]


def validate_items(kind: str, items: Iterable[tuple[str, object]], declared: Schemas) -> None:
    """Raise a 422 Problem if a name in `items` is not `declared`, is repeated or has no value.

    Only an array may be repeated. `kind` is the error's term for an item, such as "form field".
    """
    seen_names = set()
    for name, value in items:
        if name not in declared:
            raise Problem(422, describe_unknown_name(kind, name, declared))
        if value == "":
            raise Problem(422, f"The {kind} `{name}` is empty. Give it a value, or omit it.")
        if name in seen_names and not _is_array(declared[name]):
            raise Problem(422, f"The {kind} `{name}` is repeated. It takes one value.")
        seen_names.add(name)


def describe_unknown_name(kind: str, name: str, declared_names: Iterable[str]) -> str:
    """Return an error message for the `kind` called `name`, with the closest declared name."""
    name, choices = name[:_MAX_NAME_LENGTH], list(declared_names)
    hint = suggest_name(name, choices) if choices else f"This route takes no {kind}s."
    return f"Unknown {kind} `{name}`. {hint}"


def validate_headers(headers: Headers) -> None:
    """Raise a 422 `Problem` if `headers` repeats one of ours or misspells `Idempotency-Key`."""
    names = headers.keys()
    for name in _SINGLE_VALUE_HEADERS:
        if names.count(name.lower()) > 1:
            raise Problem(422, f"The header `{name}` is repeated. It takes one value.")
    # Proxies add headers, so most unknown ones must pass. Ignoring this one would allow a
    # retried request to take effect twice.
    similar_names = [name[:_MAX_NAME_LENGTH] for name in names if "idempotency" in name]
    if similar_names and "idempotency-key" not in similar_names:
        raise Problem(422, f"Unknown header `{similar_names[0]}`. Did you mean `Idempotency-Key`?")


def _check_unique_keys(pairs: list[tuple[str, Any]]) -> None:
    seen_keys = set()
    for key, _ in pairs:
        if key in seen_keys:
            raise Problem(422, f"The body field `{key[:_MAX_NAME_LENGTH]}` is repeated.")
        seen_keys.add(key)


# msgspec keeps the last value of a repeated key, and has no hook for keys.
_key_checker = json.JSONDecoder(
    object_pairs_hook=_check_unique_keys, parse_int=str, parse_float=str
)


def parse_json_body(body: bytes) -> Any:
    """Return the value of `body`. Raises a Problem if it is invalid or repeats a key."""
    try:
        value = loads(body)
        _key_checker.decode(body.decode())
    except ValueError as error:
        detail = f"The body can't be read as JSON: {error}."
        raise Problem(400, detail, code="invalid_json") from None
    return value


def validate_empty_body(body: bytes) -> None:
    """Raise a 422 `Problem` unless `body` is `null` or `{}`, which some clients always send."""
    try:
        value = loads(body)
    except ValueError:
        value = body
    if isinstance(value, dict):
        validate_items("body field", value.items(), {})
    elif value is not None:
        raise Problem(422, "This route takes no body.")


def _is_array(schema: Mapping[str, Any]) -> bool:
    return any(option.get("type") == "array" for option in schema.get("anyOf", [schema]))
