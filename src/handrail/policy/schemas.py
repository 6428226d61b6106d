"""Conversion of an action's `parameters` to one strict JSON Schema."""

from collections.abc import Iterator
from typing import Any, Literal

from handrail.policy.errors import (
    PolicyValidationError,
    check_choice,
    map_children,
    prefix_error_path,
    suggest_name,
)

Schema = dict[str, Any]
Origin = Literal["user", "trusted", "any"]

# The strictest comes first.
ORIGINS = ("user", "trusted", "any")
CUSTOM_KEYWORDS = ("sensitive", "origin", "send")
_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_PYTHON_TYPES = {
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
    "dict": "object",
    "list": "array",
}
# The keywords whose value is a mapping of schemas, a list of schemas, or one schema.
MAP_KEYWORDS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
LIST_KEYWORDS = {"allOf", "anyOf", "oneOf", "prefixItems"}
SUBSCHEMA_KEYWORDS = {
    *("items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems"),
    *("not", "if", "then", "else", "contains", "propertyNames"),
}
# These constrain a value that another schema describes, so they must not forbid its other fields.
_CONSTRAINTS = {
    "allOf",
    "dependentSchemas",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
}
BOUND_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
VALUE_KEYWORDS = {
    *("type", "enum", "const", "required", "dependentRequired", "format", "pattern", "$ref"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    *("minProperties", "maxProperties", "minContains", "maxContains"),
    *("title", "description", "default", "examples", "deprecated"),
    *("contentEncoding", "contentMediaType"),
}
_KEYWORDS = {
    *(*MAP_KEYWORDS, *LIST_KEYWORDS, *SUBSCHEMA_KEYWORDS, *BOUND_KEYWORDS, *VALUE_KEYWORDS),
    *("$schema", "$comment", "readOnly", "writeOnly", "discriminator", *CUSTOM_KEYWORDS),
}


def build_object_schema(parameters: Schema) -> Schema:
    """Return the strict schema for `parameters`: a schema per parameter, or one for the object.

    Raises PolicyValidationError if a keyword or type is invalid.
    """
    if parameters.get("type") == "object":
        return dict(_make_strict({"properties": {}, **parameters}))
    try:
        return dict(_make_strict({"type": "object", "properties": parameters}))
    except PolicyValidationError as error:
        error.path = error.path[1:]
        raise


def walk_subschemas(schema: Any) -> Iterator[Schema]:
    """Yield `schema` and its subschemas, but no `default` or `enum` value that looks like one."""
    if not isinstance(schema, dict):
        return
    yield schema
    for keyword, value in schema.items():
        if keyword in MAP_KEYWORDS or keyword in LIST_KEYWORDS:
            for child in value.values() if isinstance(value, dict) else value:
                yield from walk_subschemas(child)
        elif keyword in SUBSCHEMA_KEYWORDS:
            yield from walk_subschemas(value)


def _make_strict(schema: Any, is_closed: bool = True) -> Any:
    if isinstance(schema, bool):
        return schema
    if isinstance(schema, str):
        schema = {"type": schema}
    if not isinstance(schema, dict):
        raise PolicyValidationError(
            "A parameter needs a schema, such as {type: string, required: true}."
        )
    _check_keywords(schema)
    strict = dict(schema)
    if isinstance(strict.get("required"), bool):
        del strict["required"]
    for keyword, value in schema.items():
        closes_children = is_closed and keyword not in _CONSTRAINTS
        with prefix_error_path(keyword):
            if keyword in MAP_KEYWORDS:
                strict[keyword] = _make_children_strict(value, dict, closes_children)
            elif keyword in LIST_KEYWORDS:
                closes_children &= "properties" not in schema
                strict[keyword] = _make_children_strict(value, list, closes_children)
            elif keyword in SUBSCHEMA_KEYWORDS:
                strict[keyword] = _make_strict(value, closes_children)
            if keyword in ("not", "if", "contains") and any(
                "origin" in inner for inner in walk_subschemas(strict[keyword])
            ):
                raise PolicyValidationError(
                    f"`origin` has no effect under `{keyword}`. Mark the value itself."
                )
    if "properties" in schema:
        required_names = [
            name
            for name, child in schema["properties"].items()
            if isinstance(child, dict) and child.get("required") is True
        ]
        if required_names:
            strict["required"] = list(dict.fromkeys([*strict.get("required", ()), *required_names]))
    if is_closed and not schema.keys() & {"additionalProperties", "unevaluatedProperties"}:
        is_composed = schema.keys() & {"allOf", "anyOf", "oneOf", "if", "$ref"}
        if "allOf" in schema or ("properties" in schema and is_composed):
            strict["unevaluatedProperties"] = False
        elif "properties" in schema:
            strict["additionalProperties"] = False
            _check_required(strict)
    return strict


def _make_children_strict(schemas: Any, kind: type, is_closed: bool) -> Any:
    if not isinstance(schemas, kind):
        kind_name = "mapping" if kind is dict else "list"
        raise PolicyValidationError(f"This must be a {kind_name} of schemas.")
    return map_children(lambda child: _make_strict(child, is_closed), schemas)


def _check_keywords(schema: Schema) -> None:
    # JSON Schema ignores an unknown keyword, so `maximun` would limit nothing.
    for keyword in schema:
        if not keyword.startswith("x-"):
            check_choice(keyword, _KEYWORDS, f"Unknown key `{keyword}`.", keyword)
    types = schema.get("type", [])
    for type_name in types if isinstance(types, list) else [types]:
        if type_name not in _TYPES:
            hint = suggest_name(_PYTHON_TYPES.get(str(type_name), type_name), _TYPES)
            raise PolicyValidationError(f"`{type_name}` is not a type. {hint}", "type")
    for flag in ("sensitive", "send"):
        if not isinstance(schema.get(flag, False), bool):
            raise PolicyValidationError("This must be true or false.", flag)
    check_choice(schema.get("origin", "any"), ORIGINS, "This is not an origin.", "origin")
    required = schema.get("required", False)
    is_name_list = isinstance(required, list) and all(isinstance(name, str) for name in required)
    if not (is_name_list or isinstance(required, bool)):
        raise PolicyValidationError(
            "This must be true, false or a list of field names.", "required"
        )


def _check_required(schema: Schema) -> None:
    if "patternProperties" not in schema:
        for name in schema.get("required", ()):
            message = f"`{name}` is required, but not declared."
            check_choice(name, schema["properties"], message, "required")
