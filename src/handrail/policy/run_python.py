"""The built-in `run_python` action, which a policy enables by declaring it."""

from dataclasses import fields
from decimal import Decimal
from pathlib import Path
from typing import Any

from handrail.errors import SandboxError
from handrail.policy.errors import PolicyValidationError, check_choice, prefix_error_path
from handrail.policy.spec import ensure_list

_DEFAULTS = {
    "description": (
        "Run a cell of Python in a sandbox, with pandas, numpy, scipy, matplotlib and duckdb. "
        "Variables last between cells. You get what it prints, and its last expression. Figures "
        "and files that it makes are collected. There is no network, `open` or `os`: read and "
        "write files in the working directory with pandas."
    ),
    "requires_approval": False,
    "rate_limit": "60/minute per actor",
}
_FIXED_KEYS = {"parameters": {"code": {"type": "string", "required": True}}}
_UNSUPPORTED_KEYS = (
    *("effect", "parameters", "http", "mcp", "python"),
    *("repeatable", "identity", "trusted", "outcome"),
)


def build_cell_declaration(declared: Any, directory: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the action's declaration and its `Sandbox` arguments, from the keys in `declared`.

    Files are relative to `directory`. Raises PolicyValidationError if a key is invalid.
    """
    keys = {} if declared is True or declared is None else declared
    if not isinstance(keys, dict):
        raise PolicyValidationError("This must be true or a mapping. Remove it to disable it.")
    for key in _UNSUPPORTED_KEYS:
        if key in keys:
            raise PolicyValidationError(
                f"This action is built in, and runs in the sandbox. Remove `{key}`.", key
            )
    with prefix_error_path("sandbox"):
        settings = _validate_settings(keys.get("sandbox") or {}, directory)
    declaration = {**_DEFAULTS, **_FIXED_KEYS, **{k: v for k, v in keys.items() if k != "sandbox"}}
    if settings["files"]:
        filenames = ", ".join(settings["files"])
        declaration["description"] = f"{declaration['description']} Input files: {filenames}."
    return declaration, settings


def _validate_settings(raw_settings: Any, directory: Path) -> dict[str, Any]:
    from handrail.sandbox.settings import Limits, resolve_inputs, validate_module_names

    limit_names = [field.name for field in fields(Limits)]
    keys = ["files", "screen", "allow_imports", *limit_names]
    if not isinstance(raw_settings, dict):
        raise PolicyValidationError(f"This must be a mapping, with keys from: {', '.join(keys)}.")
    settings: dict[str, Any] = {"files": {}}
    for key, value in raw_settings.items():
        check_choice(key, keys, f"Unknown key `{key}`.", key)
        settings[key] = float(value) if isinstance(value, Decimal) else value
        try:
            if key in limit_names:
                Limits(**{key: settings[key]})
            elif key == "files" and isinstance(value, dict):
                settings[key] = resolve_inputs({k: directory / str(v) for k, v in value.items()})
            elif key == "files":
                settings[key] = resolve_inputs(directory / path for path in _list_strings(value))
            elif key == "allow_imports":
                settings[key] = validate_module_names(_list_strings(value))
            elif not isinstance(value, bool):
                raise PolicyValidationError("This must be true or false.", key)
        except SandboxError as error:
            raise PolicyValidationError(str(error), key) from None
    return settings


def _list_strings(value: Any) -> list[str]:
    return [str(item) for item in ensure_list(value)]
