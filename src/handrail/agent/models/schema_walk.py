"""Finds the parts of a JSON Schema that apply to one value."""

from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

from handrail.policy.schemas import Schema

# Keywords whose subschemas describe the same value as the schema that contains them.
IN_PLACE_KEYWORDS = (
    *("$ref", "allOf", "anyOf", "oneOf"),
    *("if", "then", "else", "not", "dependentSchemas"),
)


def resolve_reference(root: Schema, reference: str) -> Any:
    """Return the target of `reference` in `root`, or True (any value) if it is not local.

    Raises `LookupError` if `root` has no such target.
    """
    document, _, pointer = reference.partition("#")
    if document:
        return True
    target: Any = root
    try:
        for token in unquote(pointer).split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            target = target[int(key)] if isinstance(target, list) else target[key]
    except (LookupError, TypeError, ValueError):
        raise LookupError(f"the $ref {reference!r} has no target") from None
    return target


def expand_schemas(
    root: Schema,
    schemas: Iterable[Any],
    keywords: Iterable[str] = IN_PLACE_KEYWORDS,
    is_match: Callable[[Any], bool] = lambda _: True,
) -> list[Schema]:
    """Return `schemas` and each subschema of `root` reachable through `keywords`, once, in order.

    Of a union's alternatives, only those that satisfy `is_match` are followed, or all if none does.
    """
    expanded: dict[int, Schema] = {}

    def visit_schema(schema: Any) -> None:
        if isinstance(schema, dict) and id(schema) not in expanded:
            expanded[id(schema)] = schema
            for keyword in keywords:
                children = _get_children(root, schema, keyword)
                if keyword in ("anyOf", "oneOf"):
                    children = list(filter(is_match, children)) or children
                for child in children:
                    visit_schema(child)

    for schema in schemas:
        visit_schema(schema)
    return list(expanded.values())


def _get_children(root: Schema, schema: Schema, keyword: str) -> list[Any]:
    if keyword not in schema:
        return []
    value = schema[keyword]
    if keyword == "$ref":
        return [resolve_reference(root, value)]
    if keyword == "dependentSchemas":
        return list(value.values())
    return value if isinstance(value, list) else [value]
