"""Aliases for property names that providers reject, and the renaming of arguments to and from them.

Renaming follows the schema, so a key of a free-form object is never mistaken for an alias.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from hashlib import sha256
from typing import Any

import jsonschema_rs

from handrail.agent.models import raw_json
from handrail.agent.models.schema_walk import expand_schemas, resolve_reference
from handrail.policy.schemas import Schema, walk_subschemas

_MAX_NAME_LENGTH = 64
VALID_NAME = re.compile(rf"[a-zA-Z0-9_.-]{{1,{_MAX_NAME_LENGTH}}}")
_INVALID_CHARACTERS = re.compile(r"[^a-zA-Z0-9_.-]+")
_DIGEST_LENGTH = 8


class PropertyAliases:
    """The aliases of one tool's schema, at every depth. No alias equals a declared name."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._aliases = _build_aliases(_get_declared_names(_iter_reachable_schemas(root)))

    def __bool__(self) -> bool:
        return bool(self._aliases)

    def get_alias(self, name: str) -> str:
        """Return the name that a model sees for the property `name`."""
        return self._aliases.get(name, name)

    def apply_aliases(self, value: Any, schema: Schema | None = None) -> Any:
        """Return `value`, an instance of `schema` (default: the root), with aliases as its keys."""
        renamer = _KeyRenamer(self._root, self._aliases, to_alias=True)
        return renamer.rename_keys(value, [schema or self._root]) if self else value

    def restore_names(self, arguments: Any) -> Any:
        """Return `arguments` with each alias replaced by the declared name."""
        renamer = _KeyRenamer(self._root, self._aliases, to_alias=False)
        return renamer.rename_keys(arguments, [self._root]) if self else arguments


@dataclass
class _KeyRenamer:
    root: Schema
    aliases: dict[str, str]
    to_alias: bool
    # By the ids of a value and an alternative. Without it, nested unions take exponential time.
    matches: dict[tuple[int, int], bool] = field(default_factory=dict)
    validators: dict[int, jsonschema_rs.Validator] = field(default_factory=dict)

    def rename_keys(self, value: Any, candidates: list[Any]) -> Any:
        if not isinstance(value, dict | list):
            return value
        schemas = expand_schemas(self.root, candidates, is_match=partial(self._is_match, value))
        if not schemas:
            return value
        if isinstance(value, list):
            items = enumerate(value)
            return [self.rename_keys(item, _get_item_schemas(schemas, i)) for i, item in items]
        aliases = {n: self.aliases[n] for n in _get_declared_names(schemas) & self.aliases.keys()}
        new_keys = aliases if self.to_alias else {alias: name for name, alias in aliases.items()}
        members: dict[str, Any] = value
        renamed = {}
        for key, item in members.items():
            new_key = new_keys.get(key, key)
            if new_key in members:
                # Given both names, neither value is dropped: the gate validates both keys.
                new_key = key
            item_schemas = _get_property_schemas(schemas, key if self.to_alias else new_key)
            renamed[new_key] = self.rename_keys(item, item_schemas)
        return renamed

    def _is_match(self, value: Any, alternative: Any) -> bool:
        """Whether `value`, with the names that `alternative` declares, is valid against it."""
        key = id(value), id(alternative)
        if key not in self.matches:
            self.matches[key] = True  # ends a cycle of references
            declared = value if self.to_alias else self.rename_keys(value, [alternative])
            # Whatever can't be validated here is left for the gate to deny.
            with suppress(ValueError, TypeError, ArithmeticError, jsonschema_rs.ReferencingError):
                instance = json.loads(raw_json.encode_value(declared), parse_float=Decimal)
                self.matches[key] = self._get_validator(alternative).is_valid(instance)
        return self.matches[key]

    def _get_validator(self, alternative: Any) -> jsonschema_rs.Validator:
        if id(alternative) not in self.validators:
            # The root is embedded as a resource, so that `$ref`s in `alternative` still resolve.
            resource = {**self.root, "$id": "urn:tool", "id": "urn:tool", "x-target": alternative}
            schema = {"allOf": [{"$ref": "urn:tool#/x-target"}], "definitions": {"tool": resource}}
            self.validators[id(alternative)] = jsonschema_rs.validator_for(
                schema, validate_formats=True, offline=True
            )
        return self.validators[id(alternative)]


def _get_property_schemas(schemas: Iterable[Schema], name: str) -> list[Any]:
    matches: list[Any] = []
    for schema in schemas:
        if name in schema.get("properties", ()):
            matches.append(schema["properties"][name])
        else:
            matches += schema.get("patternProperties", {}).values()
            matches += [schema.get("additionalProperties"), schema.get("unevaluatedProperties")]
    return matches


def _get_item_schemas(schemas: Iterable[Schema], index: int) -> list[Any]:
    matches: list[Any] = []
    for schema in schemas:
        if index < len(schema.get("prefixItems", ())):
            matches.append(schema["prefixItems"][index])
        else:
            matches += [schema.get("items"), schema.get("unevaluatedItems")]
        matches.append(schema.get("contains"))
    return matches


def _iter_reachable_schemas(root: Schema) -> Iterator[Schema]:
    """A `$ref` can point under a keyword that `walk_subschemas` skips, such as `x-types`."""
    visited: set[int] = set()
    stack = [root]
    while stack:
        if id(top := stack.pop()) in visited:
            continue
        for schema in walk_subschemas(top):
            visited.add(id(schema))
            yield schema
            if "$ref" in schema:
                stack.append(resolve_reference(root, schema["$ref"]))


def _get_declared_names(schemas: Iterable[Schema]) -> set[str]:
    names: set[str] = set()
    for schema in schemas:
        for keyword in ("properties", "required", "dependentRequired", "dependentSchemas"):
            names.update(schema.get(keyword, ()))
        names.update(*schema.get("dependentRequired", {}).values())
    return names


def _build_aliases(names: set[str]) -> dict[str, str]:
    invalid_names = sorted(name for name in names if not VALID_NAME.fullmatch(name))
    stems = {name: _transliterate_name(name) for name in invalid_names}
    stem_counts = Counter(stems.values())
    used_names = names | {stem for stem, count in stem_counts.items() if count > 1}
    aliases = {}
    for name, stem in stems.items():
        alias, digest = stem, name
        # A digest and not a counter, so that adding a parameter never reassigns an alias.
        while alias in used_names or not VALID_NAME.fullmatch(alias):
            digest = sha256(digest.encode()).hexdigest()[:_DIGEST_LENGTH]
            alias = f"{stem[: _MAX_NAME_LENGTH - _DIGEST_LENGTH - 1] or 'parameter'}_{digest}"
        used_names.add(alias)
        aliases[name] = alias
    return aliases


def _transliterate_name(name: str) -> str:
    """`filter[status]` becomes `filter_status`, and `größe` becomes `grosse`."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    folded = "".join(letter if letter.isascii() else letter.casefold() for letter in letters)
    return _INVALID_CHARACTERS.sub("_", folded).strip("_")
