"""Rewrites a tool's JSON Schema into the subset that every supported provider accepts.

One subset serves all APIs, because a gateway can route any API to any vendor's model. The result
only guides the model: the gate validates each call against the original schema.
"""

import re
from typing import Any

from handrail.agent.models import raw_json
from handrail.agent.models.property_aliases import VALID_NAME, PropertyAliases
from handrail.agent.models.schema_walk import IN_PLACE_KEYWORDS, expand_schemas, resolve_reference
from handrail.policy.schemas import Schema

# Anthropic or OpenAI rejects each of these at the top level of a tool's schema.
_NESTED_ONLY_KEYWORDS = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")
_UNCONDITIONAL_KEYWORDS = ("$ref", "allOf")
_DECLARING_KEYWORDS = tuple(keyword for keyword in IN_PLACE_KEYWORDS if keyword != "not")
_SCHEMA_KEYWORDS = (
    *("additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames"),
    *("items", "contains", "not", "if", "then", "else"),
)
_SCHEMA_LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
# Definitions are rebuilt from the references. The others are outside JSON Schema 2020-12.
_OMITTED_KEYWORDS = ("$defs", "definitions", "$schema", "discriminator")


def build_portable_schema(root: Schema, aliases: PropertyAliases) -> tuple[Schema, str]:
    """Return a copy of `root` that providers accept, and the constraints that it lacks, as text.

    `aliases` renames properties. Raises `LookupError` for a `$ref` with no target.
    """
    converter = _Converter(root, aliases)
    schema = converter.convert_schema(root)
    if converter.definitions:
        schema = {"$defs": dict(sorted(converter.definitions.items())), **schema}
    schema = {**schema, "type": "object", "properties": schema.get("properties", {})}
    constraints = {key: schema[key] for key in _NESTED_ONLY_KEYWORDS if key in schema}
    if not constraints:
        return schema, ""
    text = raw_json.encode_value(constraints).decode()
    return _flatten_root(schema), f"The arguments must also satisfy this JSON Schema: {text}"


class _Converter:
    def __init__(self, root: Schema, aliases: PropertyAliases) -> None:
        self.definitions: dict[str, Schema] = {}
        self._root = root
        self._aliases = aliases
        self._references = {id(root): "#"}

    def convert_schema(self, schema: Any) -> Schema:
        if not isinstance(schema, dict):
            return {} if schema else {"not": {}}
        converted = {
            keyword: self._convert_keyword(schema, keyword, value)
            for keyword, value in schema.items()
            if keyword not in _OMITTED_KEYWORDS and not keyword.startswith("x-")
        }
        if converted.get("properties", {}).keys() != schema.get("properties", {}).keys():
            converted.pop("propertyNames", None)  # it constrains the declared names, not aliases
        _add_default_items(converted)
        _convert_exclusive_bounds(converted)
        _describe_unportable_pattern(converted)
        return converted

    def _convert_keyword(self, schema: Schema, keyword: str, value: Any) -> Any:
        get_alias = self._aliases.get_alias
        if keyword == "$ref":
            return self._convert_reference(value)
        if keyword in _SCHEMA_KEYWORDS:
            return value if isinstance(value, bool) else self.convert_schema(value)
        if keyword in _SCHEMA_LIST_KEYWORDS:
            return [self.convert_schema(child) for child in value]
        if keyword == "properties":
            return {get_alias(name): self._convert_property(name, value[name]) for name in value}
        if keyword == "patternProperties":
            return {pattern: self.convert_schema(child) for pattern, child in value.items()}
        if keyword == "dependentSchemas":
            return {get_alias(name): self.convert_schema(child) for name, child in value.items()}
        if keyword == "dependentRequired":
            return {get_alias(name): [*map(get_alias, names)] for name, names in value.items()}
        if keyword == "required":
            return [*map(get_alias, value)]
        if keyword in ("const", "default"):
            return self._aliases.apply_aliases(value, schema)
        if keyword in ("enum", "examples"):
            return [self._aliases.apply_aliases(instance, schema) for instance in value]
        return value

    def _convert_property(self, name: str, schema: Any) -> Schema:
        converted = self.convert_schema(schema)
        if self._aliases.get_alias(name) != name:
            # Instructions, results and the gate's denials use the declared name.
            _append_description(converted, f"Also called `{name}`.")
        return converted

    def _convert_reference(self, reference: str) -> str:
        """Copy the target to `$defs`, since renaming or flattening can invalidate its pointer."""
        target = resolve_reference(self._root, reference)
        if id(target) not in self._references:
            name = reference.rpartition("/")[2]
            if not VALID_NAME.fullmatch(name):
                name = f"type{len(self.definitions)}"
            while name in self.definitions:
                name += "_"
            self._references[id(target)] = f"#/$defs/{name}"
            self.definitions[name] = {}  # reserves the name while a recursive target is converted
            self.definitions[name] = self.convert_schema(target)
        return self._references[id(target)]


def _add_default_items(schema: Schema) -> None:
    """Set an array's `items` to {} unless it is an object, since OpenAI requires one."""
    types = schema.get("type", [])
    if schema.get("items") is False:
        prefix_length = len(schema.get("prefixItems", ()))
        schema["maxItems"] = min(schema.get("maxItems", prefix_length), prefix_length)
    is_array = "array" in (types if isinstance(types, list) else [types])
    if (is_array or "items" in schema) and not isinstance(schema.get("items"), dict):
        schema["items"] = {}


def _convert_exclusive_bounds(schema: Schema) -> None:
    """Convert draft 4's boolean exclusive bounds to the numbers that draft 2020-12 requires."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _describe_unportable_pattern(schema: Schema) -> None:
    r"""Move a `pattern` that `re` and OpenAI reject, such as `\p{L}`, to the description."""
    try:
        re.compile(schema.get("pattern", ""))
    except re.error:
        _append_description(schema, f"Must match the regular expression {schema.pop('pattern')}")


def _append_description(schema: Schema, sentence: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {sentence}".lstrip()


def _flatten_root(root: Schema) -> Schema:
    """Replace the top-level combinators with the union of the properties that they declare."""
    unconditional = _collect_properties(expand_schemas(root, [root], _UNCONDITIONAL_KEYWORDS))
    declaring_schemas = expand_schemas(root, [root], _DECLARING_KEYWORDS)
    flat = {key: value for key, value in root.items() if key not in _NESTED_ONLY_KEYWORDS}
    flat["properties"] = {
        name: _combine_schemas("allOf", unconditional[name])
        if name in unconditional
        else _combine_schemas("anyOf", alternatives)
        for name, alternatives in _collect_properties(declaring_schemas).items()
    }
    if required_names := _get_required_names(root, root, frozenset()):
        flat["required"] = sorted(required_names)
    if any(
        schema.get("additionalProperties") not in (None, False) or "patternProperties" in schema
        for schema in declaring_schemas[1:]
    ):
        # A removed subschema allowed undeclared names, which this keyword would now forbid.
        flat.pop("unevaluatedProperties", None)
    return flat


def _collect_properties(schemas: list[Schema]) -> dict[str, list[Schema]]:
    properties: dict[str, list[Schema]] = {}
    for schema in schemas:
        for name, child in schema.get("properties", {}).items():
            if child not in properties.setdefault(name, []):
                properties[name].append(child)
    return properties


def _combine_schemas(keyword: str, schemas: list[Schema]) -> Schema:
    return schemas[0] if len(schemas) == 1 else {keyword: schemas}


def _get_required_names(root: Schema, schema: Schema, ancestor_ids: frozenset[int]) -> set[str]:
    """Return the names that `schema` requires in every one of its alternatives."""
    names: set[str] = set()
    if id(schema) in ancestor_ids:
        return names
    ancestor_ids |= {id(schema)}
    for part in expand_schemas(root, [schema], _UNCONDITIONAL_KEYWORDS):
        names.update(part.get("required", ()))
        for alternatives in filter(None, (part.get("anyOf"), part.get("oneOf"))):
            name_sets = [_get_required_names(root, child, ancestor_ids) for child in alternatives]
            names |= set.intersection(*name_sets)
    return names
