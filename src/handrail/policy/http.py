"""HTTP services and routes: validation and request building.

A request built here contains no credentials. The executor adds them when it sends the request.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol
from urllib.parse import quote, unquote, urlsplit

from handrail.exact_json import format_value, is_number, normalize_json
from handrail.http_common import is_http_url
from handrail.policy.errors import (
    EvaluationError,
    PolicyValidationError,
    check_choice,
    map_children,
    prefix_error_path,
)
from handrail.policy.expressions.evaluator import Expression, Names, Scope, find_paths_under
from handrail.policy.expressions.field_paths import FieldPath, overlaps_any
from handrail.policy.spec import HttpSpec, ServiceSpec

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
MAX_SEGMENT_LENGTH = 1000
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_LITERAL_PATH = re.compile(r"[A-Za-z0-9/._~!$&'()*+,;=:@%-]*")

# Keys: service, destination, method, path, and optionally query, body or form.
Request = dict[str, Any]


class Route(Protocol):
    """Builds an action's request from `expressions`, which read the variables `names`."""

    names: set[str]
    expressions: list[Expression]
    placeholders: list[Expression]  # the expressions in the URL's path

    def sends_argument(self, path: FieldPath) -> bool:
        """Whether the request is built from the argument at `path`, or from a part of it."""

    def build_request(self, names: Names) -> Request:
        """Return the request for the variables `names`. Raises EvaluationError on a bad value."""


class HttpRoute:
    """The request of an action, compiled from `spec` against `services` and `scope`.

    Raises PolicyValidationError if `spec` is invalid.
    """

    def __init__(self, spec: HttpSpec, services: Mapping[str, ServiceSpec], scope: Scope) -> None:
        check_choice(spec.service, services, f"There is no service `{spec.service}`.", "service")
        if spec.body is not None and spec.form is not None:
            raise PolicyValidationError("A request has a `body` or a `form`. Remove one.", "form")
        if spec.method == "GET" and (spec.body is not None or spec.form is not None):
            raise PolicyValidationError("A GET request has no body. Use `query`.", "method")
        self._target = {
            "service": spec.service,
            "destination": compute_destination(services[spec.service]),
            "method": spec.method,
        }
        with prefix_error_path("path"):
            self._path = list(_compile_path(spec.path, scope))
        self._templates: dict[str, Template] = {}
        for part in ("query", "body", "form"):
            if (content := getattr(spec, part)) is not None:
                with prefix_error_path(part):
                    self._templates[part] = Template(content, scope)
        self.placeholders = [segment for segment in self._path if isinstance(segment, Expression)]
        in_templates = (e for template in self._templates.values() for e in template.expressions)
        self.expressions = [*self.placeholders, *in_templates]
        self._argument_paths = find_paths_under("args", self.expressions)
        self.names = {name for item in self.expressions for name in item.names}
        self._referenced_names = {name for item in self.expressions for name in item.arguments}
        self._default_part = "query" if spec.method in ("GET", "DELETE") else "body"
        self._sends_remaining = not self._templates.keys() & {self._default_part, "body", "form"}

    def sends_argument(self, path: FieldPath) -> bool:
        """Whether the request is built from the argument at `path`, or from a part of it."""
        if self._sends_remaining and not self._referenced_names.intersection(path[:1]):
            return True
        return overlaps_any(path, self._argument_paths)

    def build_request(self, names: Names) -> Request:
        """Return the request for the variables `names`. Raises EvaluationError on a bad value."""
        path = "".join(p if isinstance(p, str) else _render_segment(p, names) for p in self._path)
        request: Request = {**self._target, "path": path}
        if self._sends_remaining:
            remaining = {k: v for k, v in names["args"].items() if k not in self._referenced_names}
            if remaining or self._default_part == "body":
                request[self._default_part] = remaining
        for part, template in self._templates.items():
            request[part] = template.render(names)
        return request


class Template:
    """JSON `content` in which each string is an expression over `scope`."""

    def __init__(self, content: dict[str, Any], scope: Scope) -> None:
        self.expressions: list[Expression] = []
        self._content = self._compile_value(content, scope)

    def find_argument_paths(self, key: str | None = None) -> frozenset[FieldPath]:
        """The paths under `args` that the whole template reads, or that its field `key` does."""
        content = self._content if key is None else self._content[key]
        return find_paths_under("args", _walk_expressions(content))

    def render(self, names: Names) -> dict[str, Any]:
        """Evaluate the template on `names`. Raises EvaluationError if an expression fails."""
        try:
            rendered: dict[str, Any] = normalize_json(_render_value(self._content, names))
        except ValueError as error:
            raise EvaluationError(str(error)) from None
        return rendered

    def _compile_value(self, value: Any, scope: Scope) -> Any:
        if isinstance(value, str):
            self.expressions.append(Expression(value, scope))
            return self.expressions[-1]
        if isinstance(value, dict | list):
            return map_children(lambda item: self._compile_value(item, scope), value)
        return value


def compute_destination(service: ServiceSpec) -> str:
    """Return a digest of where and how `service` is called. Its URL may hold a credential."""
    identity = f"{service.base_url.rstrip('/')} {service.idempotency_header}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def check_service(service: ServiceSpec) -> None:
    """Raise PolicyValidationError if `service` is invalid, quoting no value: it may be secret."""
    check_url(service.base_url, "base_url")
    url = urlsplit(service.base_url)
    if url.username is not None or url.query or url.fragment:
        raise PolicyValidationError(
            "A base URL must not contain a user, password or query. Use `headers` or `query`.",
            "base_url",
        )
    if service.proxy is not None:
        check_url(service.proxy, "proxy")
    check_headers(service.headers)
    header = service.idempotency_header
    if header is not None and not _HEADER_NAME.fullmatch(header):
        raise PolicyValidationError(
            "This must be a header's name, like Idempotency-Key.", "idempotency_header"
        )
    if header is not None and service.idempotency_window <= service.timeout:
        raise PolicyValidationError(
            "This must be longer than `timeout`, or no write could be retried.",
            "idempotency_window",
        )


def check_headers(headers: Mapping[str, str]) -> None:
    """Raise PolicyValidationError if a name or value in `headers` is invalid."""
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise PolicyValidationError(
                "A header's name and value must be one line of ASCII.", "headers", name
            )


def check_url(text: str, *path: str) -> None:
    """Raise PolicyValidationError, located at `path`, unless `text` is an HTTP(S) URL."""
    if not (is_http_url(text) and text.isascii()):
        raise PolicyValidationError(
            "This must be a URL that starts with http:// or https://.", *path
        )


def _walk_expressions(value: Any) -> Iterator[Expression]:
    if isinstance(value, Expression):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk_expressions(item)


def _render_value(value: Any, names: Names) -> Any:
    if isinstance(value, Expression):
        return value.evaluate(names)
    if isinstance(value, list):
        return [_render_value(item, names) for item in value]
    if not isinstance(value, dict):
        return value
    # An absent optional argument leaves its field out. A literal null stays.
    fields = ((key, item, _render_value(item, names)) for key, item in value.items())
    return {key: result for key, item, result in fields if result is not None or item is None}


def _compile_path(path: str, scope: Scope) -> Iterator[str | Expression]:
    if "://" in path:
        raise PolicyValidationError(
            "A path can't name a host. That goes in the service's `base_url`."
        )
    for index, segment in enumerate(_PLACEHOLDER.split(path if path[:1] == "/" else f"/{path}")):
        if index % 2:
            is_parameter = "." not in segment and "(" not in segment
            yield Expression(f"args[{segment.strip()!r}]" if is_parameter else segment, scope)
        elif _LITERAL_PATH.fullmatch(segment):
            yield segment
        else:
            raise PolicyValidationError(
                "`path` allows only URL characters and {placeholders}. For `?...`, use `query`."
            )


def _render_segment(placeholder: Expression, names: Names) -> str:
    value = placeholder.evaluate(names)
    if not (isinstance(value, str) or is_number(value)):
        raise _build_segment_error(placeholder, "must be a string or a number")
    text = format_value(value)
    # Encoding is not enough: many servers and proxies decode, even twice, before they route.
    decoded = unquote(unquote(text[:MAX_SEGMENT_LENGTH]))
    if (
        len(text) > MAX_SEGMENT_LENGTH
        or not decoded.isprintable()
        or not decoded.partition(";")[0].strip(". ")
        or "/" in decoded
        or "\\" in decoded
    ):
        problems = f"empty, only dots or over {MAX_SEGMENT_LENGTH} characters"
        raise _build_segment_error(
            placeholder, f"can't be {problems}, or hold a slash or a control character"
        )
    return quote(text, safe="")


def _build_segment_error(placeholder: Expression, requirement: str) -> EvaluationError:
    name = ", ".join(placeholder.arguments) or placeholder.text
    return EvaluationError(f"`{name}` goes into the path, so it {requirement}")
