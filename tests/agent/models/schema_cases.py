"""Parameters that load in a policy, and that some provider rejects as they are written.

Each case is (parameters, arguments as the model sends them, arguments as the gate gets them).
"""

STRING = {"type": "string"}
SIZE = {"type": "object", "properties": {"größe": {"type": "number", "required": True}}}


def build_object(**keywords):
    return {"type": "object", **keywords}


def build_case(parameters, model_arguments, gate_arguments=None):
    return parameters, model_arguments, gate_arguments or model_arguments


ALTERNATIVES = [
    {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
    {"properties": {"by[email]": STRING}, "required": ["by[email]"]},
]
TAGGED = build_object(properties={"kind": {"const": "x"}, "a b": STRING}, required=["kind"])
FREE_FORM = build_object(additionalProperties=STRING)
CASES = {
    "anyOf": build_case(build_object(anyOf=ALTERNATIVES), {"by_email": "a"}, {"by[email]": "a"}),
    "oneOf": build_case(build_object(oneOf=ALTERNATIVES), {"id": 1}),
    "allOf": build_case(
        build_object(allOf=ALTERNATIVES), {"id": 1, "by_email": "a"}, {"id": 1, "by[email]": "a"}
    ),
    "not": build_case(
        build_object(properties={"a": STRING, "b": STRING}, **{"not": {"required": ["a", "b"]}}),
        {"a": "1"},
    ),
    "root reference": build_case(
        build_object(**{"$ref": "#/$defs/size", "$defs": {"size": SIZE}}),
        {"grosse": 1},
        {"größe": 1},
    ),
    "brackets": build_case(
        {"filter[status]": STRING}, {"filter_status": "open"}, {"filter[status]": "open"}
    ),
    "declared name sent": build_case({"filter[status]": STRING}, {"filter[status]": "open"}),
    "nested in array": build_case(
        {"rows": {"type": "array", "items": SIZE}},
        {"rows": [{"grosse": 1}]},
        {"rows": [{"größe": 1}]},
    ),
    "nested in map": build_case(
        {"rows": build_object(additionalProperties=SIZE)},
        {"rows": {"grosse": {"grosse": 1}}},
        {"rows": {"grosse": {"größe": 1}}},
    ),
    "free-form key equals alias": build_case(
        {"größe": STRING, "metadata": build_object()},
        {"grosse": "L", "metadata": {"grosse": "kept"}},
        {"größe": "L", "metadata": {"grosse": "kept"}},
    ),
    "free-form alternative": build_case(
        {"rows": {"type": "array", "items": {"anyOf": [TAGGED, FREE_FORM]}}},
        {"rows": [{"a_b": "1"}, {"kind": "x", "a_b": "2"}, {"kind": "y", "a_b": "3"}]},
        {"rows": [{"a_b": "1"}, {"kind": "x", "a b": "2"}, {"kind": "y", "a_b": "3"}]},
    ),
    "reference to renamed property": build_case(
        {"a[0]": SIZE, "b": {"$ref": "#/properties/a%5B0%5D"}},
        {"b": {"grosse": 1}},
        {"b": {"größe": 1}},
    ),
    "reference into alternative": build_case(
        build_object(
            properties={"other": {"$ref": "#/anyOf/0/properties/id"}},
            anyOf=ALTERNATIVES,
        ),
        {"id": 1, "other": 2},
    ),
    "recursive": build_case(
        {"größe": STRING, "child": {"$ref": "#"}},
        {"child": {"child": {"grosse": "S"}}},
        {"child": {"child": {"größe": "S"}}},
    ),
    "array without items": build_case(
        {"tags": {"type": "array"}, "ids": {"type": ["array", "null"], "items": True}},
        {"tags": ["a", 1]},
    ),
    "tuple": build_case(
        {"pair": {"type": "array", "prefixItems": [STRING, SIZE], "items": False}},
        {"pair": ["a", {"grosse": 1}]},
        {"pair": ["a", {"größe": 1}]},
    ),
    "nonstandard keywords": build_case(
        {"name": {"type": "string", "pattern": r"^\p{L}+$", "x-order": 1}}, {"name": "Zoë"}
    ),
    "draft 4": build_case(
        build_object(
            properties={"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}},
            **{"$schema": "http://json-schema.org/draft-04/schema#"},
        ),
        {"n": 1},
    ),
}


def build_policy(url, parameters, filler_count=0):
    """The write `submit` posts its arguments to `url`, and follows `filler_count` other actions."""
    http = {"service": "shop", "method": "POST", "path": "/ping"}
    action = {"parameters": parameters, "requires_approval": False, "http": http}
    fillers = {f"action_{index}": {**action, "parameters": {}} for index in range(filler_count)}
    return {"services": {"shop": {"base_url": url}}, "actions": {**fillers, "submit": action}}
