"""An action's parameters: defaults, validation and masking of a call's arguments."""

import json
from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

import jsonschema_rs

from handrail.exact_json import dumps, format_value, normalize_json
from handrail.masking import MASKED
from handrail.policy.errors import PolicyValidationError
from handrail.policy.expressions.field_paths import FieldPath
from handrail.policy.schemas import (
    CUSTOM_KEYWORDS,
    ORIGINS,
    Origin,
    Schema,
    build_object_schema,
    walk_subschemas,
)

Arguments = dict[str, Any]
_CONTAINER_TYPES = {"object": dict, "array": list}


class Constraints(NamedTuple):
    """The combined keywords of the `schemas` that apply to one value."""

    schemas: list[Schema]
    origin: Origin | None
    defaults: list[Any]
    choices: list[Any]
    is_sensitive: bool
    container_types: tuple[type, ...]


class Parameters:
    """The `declared` parameters, compiled. Raises PolicyValidationError if they are invalid."""

    def __init__(self, declared: Schema) -> None:
        self.schema = build_object_schema(declared)
        self.names: list[str] = list(self.schema["properties"])
        self.has_sensitive = '"sensitive":true' in dumps(self.schema)
        subschemas = list(walk_subschemas(self.schema))
        self.has_origin = any(schema.get("origin", "any") != "any" for schema in subschemas)
        self.unsent_paths = list(_find_unsent_paths(self.schema, ()))
        if len(self.unsent_paths) != sum(schema.get("send") is False for schema in subschemas):
            raise PolicyValidationError(
                "`send: false` belongs directly on a parameter or on a field under `properties`, "
                "and not inside another such field."
            )
        self.sent_names = [name for name in self.names if (name,) not in self.unsent_paths]
        self._constraints: dict[tuple[int, ...], Constraints] = {}
        self._resolve_reference = cache(partial(_resolve_reference, self.schema))
        try:
            # The mask keeps values, which may be huge or sensitive, out of messages.
            self._validator = jsonschema_rs.validator_for(
                self.schema, validate_formats=True, mask="it", offline=True
            )
        except jsonschema_rs.ValidationError as error:
            path = [step for step in error.instance_path if step != "properties"]
            message = f"This is not valid JSON Schema: {error.message}."
            raise PolicyValidationError(message, *path) from None
        except (jsonschema_rs.ReferencingError, ValueError) as error:
            raise PolicyValidationError(f"This is not valid JSON Schema: {error}.") from None

    @cached_property
    def model_schema(self) -> Schema:
        """The schema as plain JSON, without Handrail's custom keywords."""
        plain: Schema = json.loads(dumps(self.schema))
        for schema in walk_subschemas(plain):
            for keyword in CUSTOM_KEYWORDS:
                schema.pop(keyword, None)
        return plain

    def apply_defaults(self, arguments: Arguments) -> Arguments:
        """Return `arguments` with defaults filled in. A null optional value counts as absent."""
        completed: Arguments = self._fill_defaults(arguments, self.schema)
        return completed

    def is_unsent(self, path: FieldPath) -> bool:
        """Whether `path` is, or lies within, a field that is marked `send: false`."""
        return any(path[: len(unsent)] == unsent for unsent in self.unsent_paths)

    def remove_unsent(self, arguments: Arguments) -> Arguments:
        """A copy of `arguments` without the values that are marked `send: false`."""
        for path in self.unsent_paths:
            arguments = _remove_path(arguments, path)
        return arguments

    def remove_defaults(self, arguments: Arguments) -> Arguments:
        """Return `arguments` without the values that equal their defaults."""
        defaults = self._defaults
        return {name: value for name, value in arguments.items() if value != defaults.get(name)}

    @cached_property
    def _defaults(self) -> Arguments:
        return self.apply_defaults({})

    def describe_errors(self, arguments: Arguments) -> str | None:
        """Return the first validation errors of `arguments`, or None if they are valid."""
        if self._validator.is_valid(arguments):
            return None
        return "; ".join(
            f"`{'.'.join(map(str, error.instance_path))[:100]}`: {error.message[:300]}"
            if error.instance_path
            else error.message[:300]
            for error in islice(self._validator.iter_errors(arguments), 5)
        )

    def mask_arguments(self, arguments: Any) -> tuple[Any, list[str]]:
        """Return `arguments` with sensitive values masked, and those values as strings."""
        secrets: list[str] = []
        if not self.has_sensitive:
            return arguments, secrets
        return self._mask_value(arguments, [self.schema], secrets), secrets

    def expand_schemas(self, schemas: list[Any]) -> list[Schema]:
        """Return `schemas` and every schema that they are composed of or refer to."""
        return list(self._walk_composition(schemas, set()))

    def get_constraints(self, schemas: list[Any]) -> Constraints:
        """Return the constraints of `schemas`, which must be parts of `self.schema`."""
        key = tuple(map(id, schemas))
        if key not in self._constraints:
            self._constraints[key] = _merge_constraints(self.expand_schemas(schemas))
        return self._constraints[key]

    def expand_parameter(self, name: str) -> list[Schema]:
        """Return the expanded schemas of the parameter `name`, or [] if it is not declared."""
        return self.expand_schemas([self.schema["properties"].get(name)])

    def _fill_defaults(self, value: Any, schema: Any) -> Any:
        if isinstance(schema, dict) and "$ref" in schema:
            schema = self._resolve_reference(schema["$ref"])
        if not isinstance(schema, dict):
            return value
        if isinstance(value, list):
            return [self._fill_defaults(item, schema.get("items")) for item in value]
        if not (isinstance(value, dict) and "properties" in schema):
            return value
        completed = dict(value)
        for name, child in schema["properties"].items():
            if not isinstance(child, dict):
                continue
            if completed.get(name) is not None:
                completed[name] = self._fill_defaults(completed[name], child)
            elif name not in completed or "null" not in child.get("type", "null"):
                completed.pop(name, None)
                if child.get("default") is not None:
                    completed[name] = normalize_json(child["default"])
        return completed

    def _mask_value(self, value: Any, schemas: list[Any], secrets: list[str]) -> Any:
        constraints = self.get_constraints(schemas)
        applicable, containers = constraints.schemas, constraints.container_types
        # A value of the wrong shape, or under a misspelled name, may be the sensitive one.
        has_wrong_shape = containers and value is not None and not isinstance(value, containers)
        if constraints.is_sensitive or has_wrong_shape or False in schemas:
            secrets.extend(_walk_scalars(value))
            return MASKED
        if isinstance(value, list):
            items = [s.get("items", s.get("unevaluatedItems") or None) for s in applicable]
            items += [child for s in applicable for child in s.get("prefixItems", ())]
            return [self._mask_value(item, items, secrets) for item in value]
        if isinstance(value, dict):
            return {
                k: self._mask_value(v, _list_field_schemas(applicable, k), secrets)
                for k, v in value.items()
            }
        return value

    def _walk_composition(self, schemas: list[Any], seen: set[int]) -> Iterator[Schema]:
        for schema in schemas:
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                yield schema
                parts = [
                    *schema.get("allOf", ()),
                    *schema.get("anyOf", ()),
                    *schema.get("oneOf", ()),
                ]
                parts += [schema.get("then"), schema.get("else")]
                parts += schema.get("dependentSchemas", {}).values()
                if "$ref" in schema:
                    parts.append(self._resolve_reference(schema["$ref"]))
                yield from self._walk_composition(parts, seen)


def _resolve_reference(root: Schema, reference: str) -> Any:
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        target = target[int(name)] if isinstance(target, list) else target[name]
    return target


def _merge_constraints(schemas: list[Schema]) -> Constraints:
    origins = [schema["origin"] for schema in schemas if "origin" in schema]
    types = [schema.get("type") for schema in schemas]
    return Constraints(
        schemas,
        origin=min(origins, key=ORIGINS.index, default=None),
        defaults=[normalize_json(schema["default"]) for schema in schemas if "default" in schema],
        choices=[item for schema in schemas for item in schema.get("enum", [schema.get("const")])],
        is_sensitive=any(schema.get("sensitive") for schema in schemas),
        container_types=tuple(kind for name, kind in _CONTAINER_TYPES.items() if name in types),
    )


def _find_unsent_paths(schema: Any, path: FieldPath) -> Iterator[FieldPath]:
    if not isinstance(schema, dict):
        return
    yield from _find_unsent_paths(schema.get("items"), path)
    for name, child in schema.get("properties", {}).items():
        if isinstance(child, dict) and child.get("send") is False:
            yield (*path, name)
        else:
            yield from _find_unsent_paths(child, (*path, name))


def _remove_path(value: Any, path: FieldPath) -> Any:
    if isinstance(value, list):
        return [_remove_path(item, path) for item in value]
    if not (isinstance(value, dict) and path[0] in value):
        return value
    if len(path) == 1:
        return {name: item for name, item in value.items() if name != path[0]}
    return {**value, path[0]: _remove_path(value[path[0]], path[1:])}


def _list_field_schemas(schemas: list[Schema], name: str) -> list[Any]:
    declared = [s["properties"][name] for s in schemas if name in s.get("properties", ())]
    return declared or [
        other
        for schema in schemas
        for other in (
            schema.get("additionalProperties", schema.get("unevaluatedProperties")),
            *schema.get("patternProperties", {}).values(),
        )
    ]


def _walk_scalars(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk_scalars(item)
    elif not isinstance(value, bool | None):
        yield format_value(value)
