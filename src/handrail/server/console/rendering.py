"""Page rendering and template filters.

The style and script are inline, and the Content-Security-Policy allows no others.
"""

import base64
import hashlib
import re
from datetime import UTC, datetime
from decimal import Decimal
from importlib import resources
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse, Response

from handrail.escaping import dump_escaped_json, escape_prose
from handrail.ledger.db.database import to_datetime
from handrail.server.auth.principal import Principal
from handrail.server.auth.tokens import AUDITOR
from handrail.server.console import sessions
from handrail.server.errors import Problem
from handrail.server.routing import PRINCIPAL_KEY, ServerRequest
from handrail.server.state import PolicyRuntime

_CONFUSABLES = "\u0370-\u052f"
# An escape, or Greek or Cyrillic letters that touch Latin ones.
_SUSPICIOUS = re.compile(
    rf"\\u[0-9a-f]{{4}}|\\.|(?<=[A-Za-z])[{_CONFUSABLES}]+|[{_CONFUSABLES}](?=[A-Za-z])"
)
_HARMLESS_ESCAPES = ('\\"', "\\\\")
_UNITS = (("day", 86_400 * 2, 86_400), ("hour", 7200, 3600), ("minute", 60, 60))


def _escape_invisible(value: Any) -> Any:
    """Return `value` with invisible characters escaped. Applied to all template output."""
    if value is None:
        return ""
    return value if isinstance(value, Markup) else escape_prose(str(value))


def format_json(value: Any) -> Markup:
    """Return `value` as JSON markup, with invisible and confusable characters highlighted."""
    text, parts, end = dump_escaped_json(value), [], 0
    for match in _SUSPICIOUS.finditer(text):
        if match[0] not in _HARMLESS_ESCAPES:
            parts += [escape(text[end : match.start()]), Markup("<mark>%s</mark>") % match[0]]
            end = match.end()
    return Markup("<code>%s</code>") % Markup().join([*parts, text[end:]])


def format_duration(timestamp: datetime | float) -> str:
    """Return the approximate duration between now and `timestamp`, in either direction."""
    instant = timestamp.timestamp() if isinstance(timestamp, datetime) else timestamp
    seconds = abs(instant - datetime.now(UTC).timestamp())
    for unit, min_seconds, unit_seconds in _UNITS:
        if seconds >= min_seconds:
            count = int(seconds // unit_seconds)
            return f"{count} {unit}{'s' if count > 1 else ''}"
    return "under a minute"


def format_utc(timestamp: datetime | float | str) -> str:
    """Return `timestamp` as a UTC date and time."""
    if isinstance(timestamp, str):
        return f"{timestamp[:10]} {timestamp[11:19]}"
    instant = timestamp if isinstance(timestamp, datetime) else to_datetime(timestamp)
    return f"{instant:%Y-%m-%d %H:%M} UTC"


def format_usd(amount: Decimal) -> str:
    """Return `amount` in dollars, with four decimal places if it is under one dollar."""
    return f"${amount:,.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def quote_segment(text: str) -> str:
    """Return `text` percent-encoded as one URL path segment."""
    return quote(text, safe="")


_FILTERS = (format_json, format_duration, format_utc, format_usd, quote_segment)
_STYLE, _SCRIPT = (
    (resources.files(__package__) / name).read_text("utf-8") for name in ("style.css", "live.js")
)
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_escape_invisible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update({function.__name__: function for function in _FILTERS})
_templates.globals.update(style=Markup(_STYLE), script=Markup(_SCRIPT))


def _hash_source(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_hash_source(_STYLE)}; "
        f"script-src {_hash_source(_SCRIPT)}; "
        "connect-src 'self'; frame-src 'self'; img-src data:; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "strict-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def render_page(
    request: ServerRequest, template: str, status: int = 200, /, **values: Any
) -> Response:
    """Return a response to `request` with `status`, from `template` and `values`."""
    principal = request.scope.get(PRINCIPAL_KEY)
    page = _templates.get_template(f"{template}.html").render(
        principal=principal,
        menu=_build_menu(request.server.runtime, principal) if principal else {},
        path=request.scope["path"],
        csrf=sessions.compute_csrf_token(request),
        **values,
    )
    return HTMLResponse(page, status, _HEADERS)


def render_sign_in(request: ServerRequest, error: str | None, next_path: str = "") -> Response:
    """Return a 401 with the sign-in page, which shows `error` and continues to `next_path`."""
    return render_page(request, "sign_in", 401, error=error, next_path=next_path)


def render_problem(request: ServerRequest, problem: Problem) -> Response:
    """Return the error page for `problem`, or the sign-in page for a 401."""
    status = problem.status_code
    if status == 401:
        next_path = request.scope["path"] if request.method == "GET" else ""
        return render_sign_in(request, None, next_path)
    item_id = request.path_params.get("item_id") if request.method == "POST" else None
    response = render_page(request, "problem", status, problem=problem, item_id=item_id)
    response.headers.update(problem.headers or {})
    return response


def _build_menu(runtime: PolicyRuntime, principal: Principal) -> dict[str, str]:
    entries = [
        ("", "Inbox", True),
        ("/conversations", "Conversations", True),
        ("/overview", "Overview", principal.has_role_or_admin(*runtime.overview_roles)),
        ("/audit", "Audit log", principal.has_role_or_admin(AUDITOR)),
        ("/chat", "Chat", True),
        ("/analyses", "Analyses", principal.actor.has_any_role(runtime.settings.analysts)),
        ("/people", "Users", principal.has_role_or_admin()),
    ]
    return {f"/console{path}": label for path, label, is_allowed in entries if is_allowed}
