"""MCP services and routes: validation and request building."""

import hashlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from handrail.exact_json import encode_canonical
from handrail.policy.errors import (
    PolicyValidationError,
    check_choice,
    prefix_error_path,
    suggest_name,
)
from handrail.policy.expressions.evaluator import Expression, Names
from handrail.policy.expressions.field_paths import FieldPath
from handrail.policy.http import Request, check_headers, check_url
from handrail.policy.spec import McpServiceSpec, McpToolSpec, validate_spec


def validate_mcp_service(declared: dict[str, Any]) -> McpServiceSpec:
    """Parse the service `declared`. Raises PolicyValidationError, quoting no value, if invalid."""
    if extra_keys := declared.keys() - {"mcp"}:
        raise PolicyValidationError(
            "An MCP service has only `mcp`. Its settings go under that.", min(extra_keys)
        )
    with prefix_error_path("mcp"):
        service = validate_spec(McpServiceSpec, declared["mcp"])
        if (service.url is None) == (service.command is None):
            raise PolicyValidationError("`mcp` needs either a `command` or a `url`.")
        is_remote = service.url is not None
        if extra_keys := service.model_fields_set & ({"env", "cwd"} if is_remote else {"headers"}):
            key, required_key = min(extra_keys), "command" if is_remote else "url"
            raise PolicyValidationError(f"`{key}` is only for a `{required_key}`.", key)
        if service.url is not None:
            check_url(service.url, "url")
            if urlsplit(service.url).username is not None:
                raise PolicyValidationError(
                    "`url` must not contain a user or a password. Use `headers`.", "url"
                )
        check_headers(service.headers)
        for name, value in (service.env or {}).items():
            if not name or "=" in name or "\0" in name + value:
                raise PolicyValidationError(
                    "A variable can't contain NUL, or `=` in its name.", "env", name
                )
        if any("\0" in argument for argument in (*(service.command or ()), service.cwd)):
            raise PolicyValidationError("`command` and `cwd` can't contain NUL.")
    return service


class ToolRoute:
    """The route to the tool in `spec`. Its request binds an approval to that tool and server.

    Raises PolicyValidationError if the service is not in `services`, or its pins omit the tool.
    """

    def __init__(self, spec: McpToolSpec, services: Mapping[str, McpServiceSpec]) -> None:
        check_choice(
            spec.service, services, f"There is no MCP service `{spec.service}`.", "service"
        )
        service = services[spec.service]
        if service.pins is not None and spec.tool not in service.pins:
            raise PolicyValidationError(
                f"`{spec.service}` has no pin for `{spec.tool}`. "
                f"{suggest_name(spec.tool, service.pins)} For a new tool's pin, run "
                "`handrail check` without this action.",
                "tool",
            )
        identity = encode_canonical([service.command, service.cwd, service.url])
        self.names: set[str] = set()
        self.expressions: list[Expression] = []
        self.placeholders: list[Expression] = []
        self._target = {
            "service": spec.service,
            "destination": hashlib.sha256(identity).hexdigest()[:16],
            "method": "tools/call",
            "path": spec.tool,
        }

    def sends_argument(self, path: FieldPath) -> bool:
        """Return True for any `path`, because a tool receives every argument."""
        return True

    def build_request(self, names: Names) -> Request:
        """Return the request, which does not depend on `names`."""
        return dict(self._target)
