"""A mock provider that answers HTTP 400 to requests that the hosted APIs are known to reject."""

import json
import re

import jsonschema_rs

from tests.agent.models.server import MockProvider, MockResponse
from tests.agent.models.wire import ANTHROPIC, CHAT

PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def get_tool_schemas(wire, body):
    tools = body.get("tools", [])
    if wire is ANTHROPIC:
        return {tool["name"]: tool["input_schema"] for tool in tools}
    functions = [tool["function"] for tool in tools] if wire is CHAT else tools
    return {function["name"]: function["parameters"] for function in functions}


def iter_objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_objects(child)


def find_violations(schemas, max_tools=128):
    """Apply both vendors' restrictions, at every depth."""
    if len(schemas) > max_tools:
        yield "tools: array too long"
    for name, schema in schemas.items():
        if schema.get("type") != "object" or "properties" not in schema:
            yield f"{name}: object schema missing properties"
        for keyword in schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "const"}:
            yield f"{name}: {keyword} at the top level"
        try:
            jsonschema_rs.Draft202012Validator(schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            yield f"{name}: not JSON Schema 2020-12: {error}"
        for node in iter_objects(schema):
            if "array" in node.get("type", "") and not isinstance(node.get("items"), dict):
                yield f"{name}: array schema missing items"
            if "\\p{" in node.get("pattern", ""):
                yield f"{name}: pattern is not a regex"
            if "discriminator" in node or any(key.startswith("x-") for key in node):
                yield f"{name}: nonstandard keyword"
            for key in node.get("properties", ()):
                if not PROPERTY_NAME.fullmatch(key):
                    yield f"{name}: property key {key!r} does not match the pattern"


def build_rejection(message, code="invalid_request_error"):
    return MockResponse(json.dumps({"error": {"message": message, "code": code}}), 400)


class StrictProvider(MockProvider):
    """`intercept_request(request)` may return a reply, which consumes no prepared one."""

    def __init__(self, wire):
        super().__init__()
        self.wire = wire
        self.intercept_request = lambda request: None

    def select_reply(self, request):
        schemas = get_tool_schemas(self.wire, json.loads(request.text))
        violations = list(find_violations(schemas, 10_000 if self.wire is ANTHROPIC else 128))
        reply = (
            build_rejection("; ".join(violations))
            if violations
            else self.intercept_request(request)
        )
        if reply is None:
            return super().select_reply(request)
        self.requests.append(request)
        return MockResponse(reply) if isinstance(reply, str) else reply
