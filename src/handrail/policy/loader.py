"""A policy's source document: size limits, `${VARIABLE}` substitution and error locations."""

import difflib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handrail.errors import PolicyError
from handrail.exact_json import MAX_DEPTH, normalize_json
from handrail.policy.errors import KeyPath, PolicyValidationError

MAX_VALUES = 500_000
MAX_CHARACTERS = 20_000_000
# `$${` is a plain `${`.
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
# Variables are allowed only in settings that no model or ledger sees.
_VARIABLE_PATHS = (
    ("services",),
    ("server",),
    ("agent", "model"),
    ("agent", "base_url"),
    ("agent", "api_key"),
)


@dataclass(frozen=True)
class Document:
    """Parsed `content`, with the `name` and `find_line` that locate errors in its source."""

    content: Any
    name: str = "The policy"
    directory: Path = Path()
    find_line: Callable[[KeyPath], int] | None = None

    def build_error(self, cause: PolicyValidationError) -> PolicyError:
        """Return a PolicyError for `cause`, with the document's name, line and key path."""
        line = f", line {self.find_line(cause.path)}" if self.find_line else ""
        dotted = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in cause.path)
        return PolicyError(f"{self.name}{line}: {f'in {dotted[1:]}: ' if dotted else ''}{cause}")


def check_size(content: Any) -> None:
    """Raise PolicyValidationError if `content`, with its YAML aliases expanded, is too large."""
    value_count = character_count = 0

    def count_value(value: Any, depth: int) -> None:
        nonlocal value_count, character_count
        value_count += 1
        if value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise PolicyValidationError(
                f"This has over {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting."
            )
        if isinstance(value, str | bytes):
            character_count += len(value)
        elif isinstance(value, list | tuple | set | frozenset):
            for item in value:
                count_value(item, depth + 1)
        elif isinstance(value, Mapping):
            for key, item in value.items():
                character_count += len(str(key))
                count_value(item, depth + 1)
        if character_count > MAX_CHARACTERS:
            raise PolicyValidationError(
                f"This has over {MAX_CHARACTERS:,} characters, counting each alias."
            )

    count_value(content, 0)


def copy_as_json(content: Any) -> Any:
    """Copy `content` as JSON. Raises PolicyValidationError if it is too large or not JSON."""
    check_size(content)

    def copy_value(value: Any, path: KeyPath) -> Any:
        if isinstance(value, Mapping):
            return {str(key): copy_value(item, (*path, str(key))) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
            return [copy_value(item, (*path, index)) for index, item in enumerate(items)]
        try:
            return normalize_json(value)
        except ValueError as error:
            raise PolicyValidationError(f"This value is invalid: {error}.", *path) from None

    return copy_value(content, ())


def substitute_variables(value: Any, used_values: set[str], path: KeyPath = ()) -> Any:
    """Expand environment variables in `value`, at `path`, and add their values to `used_values`.

    Raises PolicyValidationError if a variable is unset, or is not allowed at its path.
    """
    if isinstance(value, dict):
        return {k: substitute_variables(v, used_values, (*path, k)) for k, v in value.items()}
    if isinstance(value, list):
        return [substitute_variables(v, used_values, (*path, i)) for i, v in enumerate(value)]
    if not isinstance(value, str) or "${" not in value:
        return value

    def substitute_match(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if not any(path[: len(prefix)] == prefix for prefix in _VARIABLE_PATHS):
            if not name.isupper():
                return match[0]
            raise PolicyValidationError(
                f"${{{name}}} can't be used here, where a model or the ledger would see it. "
                "Variables are read under `services` and `server`, and in the agent's `model`, "
                "`base_url` and `api_key`. For the text itself, double the `$`.",
                *path,
            )
        if variable_value := os.environ.get(name, "").strip():
            used_values.add(variable_value)
            return variable_value
        if default is not None:
            return default
        matches = difflib.get_close_matches(name, set(os.environ) - {name}, n=1, cutoff=0.85)
        hint = f" Did you mean {matches[0]}?" if matches else ""
        raise PolicyValidationError(
            f"The environment variable {name} is not set.{hint} Set it with: export {name}=...",
            *path,
        )

    return _VARIABLE.sub(substitute_match, value)
