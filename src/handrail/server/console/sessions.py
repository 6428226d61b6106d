"""The console's session cookie and CSRF protection."""

import hmac

from starlette.responses import Response

from handrail.server.errors import Problem
from handrail.server.routing import ServerRequest
from handrail.server.state import ServerState


def is_for_console(request: ServerRequest) -> bool:
    """Return whether `request` is for a console page."""
    path: str = request.scope["path"]
    return path in ("/", "/console") or path.startswith("/console/")


def get_session_secret(request: ServerRequest) -> str:
    """Return the session cookie of `request`, or an empty string."""
    return request.cookies.get(_get_cookie_name(request.server), "")


def set_cookie(response: Response, state: ServerState, secret: str) -> None:
    """Set the session cookie of `state` on `response` to `secret`, or clear it if that is empty."""
    response.set_cookie(
        _get_cookie_name(state),
        secret,
        max_age=int(state.runtime.settings.session_lasts) if secret else 0,
        secure=state.uses_https,
        httponly=True,
        samesite="lax",  # Lets a notification's link open a page.
    )


def compute_csrf_token(request: ServerRequest) -> str:
    """Return the CSRF token of the session of `request`."""
    return hmac.new(get_session_secret(request).encode(), b"csrf", "sha256").hexdigest()


def check_origin(request: ServerRequest) -> None:
    """Raise a 403 Problem if `request` is cross-site."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    allowed_origins = (None, request.server.public_url, f"http://{request.headers.get('host')}")
    if not (site in ("same-origin", "none") if site else origin in allowed_origins):
        raise Problem(403, "The form was sent from another site.", code="csrf_failed")


def check_csrf_token(request: ServerRequest, token: str) -> None:
    """Raise a 403 Problem unless `token` is the CSRF token of the session of `request`."""
    if not hmac.compare_digest(token.encode(), compute_csrf_token(request).encode()):
        detail = "The form is from an earlier session. Reload the page, and try again."
        raise Problem(403, detail, code="csrf_failed")


def _get_cookie_name(state: ServerState) -> str:
    # Browsers share cookies among a host's ports, so each ledger has a name of its own.
    name = f"handrail-{state.ledger.digest('cookie')[:8]}"
    return f"__Host-{name}" if state.uses_https else name
