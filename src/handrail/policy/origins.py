"""The policy's origin declarations: marks on parameters, and trusted fields of results."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from handrail.exact_json import MAX_DIGITS, format_value
from handrail.policy.errors import PolicyValidationError, check_choice, map_children
from handrail.policy.parameters import Constraints, Parameters
from handrail.policy.schemas import Origin, Schema

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
# A path is stored with each value of a result, so a deep one is truncated.
_MAX_PATH_LENGTH = 100


class Leaf(NamedTuple):
    """A string or number `value` at `path` in a call's arguments, and the `origin` it requires."""

    # Contains only declared names, so it cannot leak a value.
    path: str
    value: Any
    origin: Origin | None


def walk_argument_leaves(
    parameters: Parameters, args: Any, inherited: Mapping[str, Origin]
) -> Iterator[Leaf]:
    """Yield each string, number and undeclared key in `args`, with its origin in `parameters`.

    `inherited` gives the origin of a parameter that has no mark of its own.
    """
    get_constraints = parameters.get_constraints

    def walk_value(
        value: Any, constraints: Constraints, path: str, origin: Origin | None
    ) -> Iterator[Leaf]:
        applicable, origin = constraints.schemas, constraints.origin or origin
        if value in constraints.defaults:
            return
        if isinstance(value, dict):
            for name, item in value.items():
                is_declared = any(name in schema.get("properties", ()) for schema in applicable)
                child_path = _join_path(path, name if is_declared else "*")
                if not is_declared:
                    key_constraints = get_constraints([s.get("propertyNames") for s in applicable])
                    yield from walk_value(name, key_constraints, child_path, origin)
                field_constraints = get_constraints(list(_find_field_schemas(applicable, name)))
                child_origin = origin if path else origin or inherited.get(name)
                yield from walk_value(item, field_constraints, child_path, child_origin)
        elif isinstance(value, list):
            prefix_length = max((len(s.get("prefixItems", ())) for s in applicable), default=0)
            for index, item in enumerate(value):
                if index <= prefix_length:
                    item_schemas = [_get_item_schema(schema, index) for schema in applicable]
                    item_constraints = get_constraints(item_schemas)
                yield from walk_value(item, item_constraints, f"{path}[{index}]", origin)
        elif not isinstance(value, bool | None):
            # A value that the policy enumerates cannot exfiltrate data.
            yield Leaf(path, value, origin or ("any" if value in constraints.choices else None))

    return walk_value(args, get_constraints([parameters.schema]), "", None)


def _find_field_schemas(schemas: list[Schema], name: str) -> Iterator[Any]:
    is_declared = any(name in schema.get("properties", ()) for schema in schemas)
    for schema in schemas:
        matching = [schema["properties"][name]] if name in schema.get("properties", ()) else []
        patterns = schema.get("patternProperties", {})
        matching += [child for pattern, child in patterns.items() if _may_match(pattern, name)]
        yield from matching or [schema.get("additionalProperties")]
        if not (matching or is_declared):
            yield schema.get("unevaluatedProperties")


def _may_match(pattern: str, name: str) -> bool:
    try:
        return re.search(pattern, name) is not None
    except re.error:
        # The validator supports regex syntax that Python does not.
        return True


def _get_item_schema(schema: Schema, index: int) -> Any:
    if index < len(prefix_items := schema.get("prefixItems", ())):
        return prefix_items[index]
    return schema.get("items", schema.get("unevaluatedItems"))


class Field(NamedTuple):
    """The `text` of a string, number or key at `path` in a JSON value."""

    path: str
    text: str
    # False for a number or an identifier-like key, which cannot carry an instruction.
    is_free_text: bool
    is_key: bool = False


def walk_fields(value: Any, path: str = "") -> Iterator[Field]:
    """Yield each string, number and key in the JSON `value`, with paths that start at `path`."""
    can_extend = len(path) < _MAX_PATH_LENGTH
    if isinstance(value, str):
        yield Field(path, value, bool(value))
    elif isinstance(value, dict):
        for name, item in value.items():
            is_identifier = _IDENTIFIER.fullmatch(name) is not None
            child_path = _join_path(path, name if is_identifier else "*") if can_extend else path
            yield Field(child_path, name, not is_identifier, is_key=True)
            yield from walk_fields(item, child_path)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from walk_fields(item, f"{path}[{index}]" if can_extend else path)
    elif isinstance(value, Decimal) and abs(value.adjusted()) > MAX_DIGITS:
        # Expanded, `1e999999999` would exhaust memory. No argument can be such a number.
        yield Field(path, str(value), False)
    elif not isinstance(value, bool | None):
        yield Field(path, format_value(value), False)


def _join_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class TrustedFields:
    """An action's `trusted` JMESPath `paths`. Raises `PolicyValidationError` if one is invalid."""

    def __init__(self, paths: list[str]) -> None:
        self._paths: list[Any] = map_children(_compile_path, paths)

    def extract_texts(self, result: Any) -> set[str]:
        """Return the texts of the fields that the paths select in `result`."""
        texts: set[str] = set()
        for path in self._paths:
            try:
                fields = walk_fields(path.search(result))
                texts.update(f.text for f in fields if f.is_free_text or not f.is_key)
            except (ValueError, TypeError, ArithmeticError):
                # A result of another shape has no such field.
                continue
        return texts


def _compile_path(path: str) -> Any:
    import jmespath

    try:
        parsed = jmespath.compile(path)
    except (ValueError, RecursionError):
        raise PolicyValidationError(
            f"`{path}` is not JMESPath. Write a path such as `email`, `items[].sku` or `[].id`, "
            "or `@` for the whole result."
        ) from None
    return type(parsed)(path, _validate_node(parsed.parsed))


def _validate_node(node: Any) -> Any:
    """Validate the function names in `node`, and copy it with floats as `Decimal`, like results."""
    from jmespath.functions import Functions

    if not isinstance(node, dict):
        return node
    if node["type"] == "function_expression":
        name = node["value"]
        check_choice(name, Functions.FUNCTION_TABLE, f"JMESPath has no function `{name}`.")
    if node["type"] == "literal":
        is_fraction = isinstance(node["value"], float)
        return {**node, "value": Decimal(repr(node["value"]))} if is_fraction else node
    return {**node, "children": [_validate_node(child) for child in node["children"]]}
