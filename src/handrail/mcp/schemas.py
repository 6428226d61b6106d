"""Converts an MCP tool's input schema to the JSON Schema dialect of a policy."""

from decimal import Decimal
from typing import Any

from handrail.exact_json import MAX_DIGITS, is_number
from handrail.policy import schemas


def convert_input_schema(tool: dict[str, Any]) -> dict[str, Any]:
    """Return the `inputSchema` of `tool` as an action's `parameters`."""
    schema = tool.get("inputSchema")
    converted = _convert_schema(schema) if isinstance(schema, dict) else {}
    return {**converted, "type": "object"}


def _convert_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Any] = {}
    for key, value in _upgrade_dialect(schema).items():
        if key in schemas.MAP_KEYWORDS and isinstance(value, dict):
            # A policy rejects unlisted properties, but empty `properties` means "any".
            if value:
                result[key] = {name: _convert_schema(item) for name, item in value.items()}
        elif key in schemas.LIST_KEYWORDS and isinstance(value, list):
            result[key] = [_convert_schema(item) for item in value]
        elif key in schemas.SUBSCHEMA_KEYWORDS:
            result[key] = _convert_schema(value)
        # Standard keywords only, so a server can't set a Handrail keyword such as `origin`.
        elif key in schemas.VALUE_KEYWORDS or _is_supported_bound(key, value):
            result[key] = value
    if "properties" in result and isinstance(result.get("required"), list):
        unlisted = [name for name in result["required"] if str(name) not in result["properties"]]
        result["properties"] |= {str(name): {} for name in unlisted}
    return result


def _upgrade_dialect(schema: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the draft 4, draft 7 and OpenAPI 3.0 keywords of `schema` as draft 2020-12."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.get("additionalItems", True)
    for bound in ("minimum", "maximum"):
        if schema.get(f"exclusive{bound.title()}") is True and bound in schema:
            schema[f"exclusive{bound.title()}"] = schema.pop(bound)
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    if isinstance(schema.get("dependencies"), dict):
        for name, dependency in schema["dependencies"].items():
            key = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
            schema[key] = {**schema.get(key, {}), name: dependency}
    return schema


def _is_supported_bound(keyword: str, value: Any) -> bool:
    """Whether this is a bound in the gate's numeric range. The largest double is not."""
    is_bound = keyword in schemas.BOUND_KEYWORDS and is_number(value)
    return is_bound and abs(Decimal(value).adjusted()) < MAX_DIGITS
