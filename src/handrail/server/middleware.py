"""Authentication, rate limits, body limits and telemetry for every request.

A route requires a token unless it is listed here, so a new route can't be left open by mistake.
"""

import asyncio
import time
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail.policy.limits import Limit, parse_rate
from handrail.server.auth import tokens
from handrail.server.auth.principal import Principal
from handrail.server.console import rendering, sessions
from handrail.server.errors import Problem, build_retry_header, to_problem
from handrail.server.routing import PRINCIPAL_KEY, ServerRequest
from handrail.server.state import ServerState

MAX_BODY_BYTES = 2 * 1024 * 1024
# For a whole body, or for each chunk of an upload.
BODY_TIMEOUT_SECONDS = 30
UNAUTHENTICATED_RATE = parse_rate("600/minute")

_PUBLIC_PATHS = ("/healthz", "/openapi.json")
# These check the token that is in their form or their path.
_SIGN_IN_PATHS = ("/console/sign-in", "/console/join/")
_UPLOAD_PATHS = ("/v1/files", "/console/analyses")
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_MAX_BUCKETS = 100_000


class _RateLimiter:
    """Token buckets for this replica's requests, each stored as the time at which it is full."""

    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}

    def charge_request(self, key: str, limit: Limit) -> None:
        """Charge one request to the bucket `key`. Raises a 429 Problem if it exceeds `limit`."""
        now = time.monotonic()
        seconds_per_request = limit.seconds / int(limit.amount)
        refill_seconds = max(self._full_at.get(key, now) - now, 0) + seconds_per_request
        if refill_seconds > limit.seconds * (1 + 1e-9):
            detail = f"That is over the limit of {limit.text} on requests."
            raise Problem(429, detail, build_retry_header(refill_seconds - limit.seconds))
        if len(self._full_at) >= _MAX_BUCKETS:
            self._full_at.clear()
        self._full_at[key] = now + refill_seconds


async def render_error(original: Request, error: Exception) -> Response:
    """Return the response to `original` for `error`: a console page or problem details."""
    request, problem = ServerRequest(original.scope), to_problem(error)
    if sessions.is_for_console(request):
        return rendering.render_problem(request, problem)
    return problem.to_response()


class RequestMiddleware:
    """Applies the checks of the server `state` before `app`, and renders its errors."""

    def __init__(self, app: ASGIApp, state: ServerState) -> None:
        self._app = app
        self._state = state
        self._rate_limiter = _RateLimiter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Check the request in `scope`, pass it to the app, and record its status and duration."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started, status = ServerRequest(scope), time.monotonic(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await self._admit_request(request)
            await self._app(scope, await self._limit_body(request, receive), send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = await render_error(request, error)
            if status:
                # The headers are sent, so only closing the connection can signal the error.
                raise RuntimeError("The response failed after its headers were sent.") from None
            await response(scope, receive, send_with_headers)
        finally:
            token_id = request.principal.token.id if PRINCIPAL_KEY in scope else None
            seconds = time.monotonic() - started
            self._state.telemetry.record_request(request, status, seconds, token_id)

    async def _admit_request(self, request: ServerRequest) -> None:
        path = request.scope["path"]
        if path in _PUBLIC_PATHS:
            return
        is_signing_in = path.startswith(_SIGN_IN_PATHS)
        if not is_signing_in and (principal := await self._authenticate_request(request)):
            request.scope[PRINCIPAL_KEY] = principal
            rate = self._state.runtime.settings.request_rate
            self._rate_limiter.charge_request(principal.token.id, rate)
            return
        address = request.client.host if request.client else ""
        self._rate_limiter.charge_request(address, UNAUTHENTICATED_RATE)
        if not is_signing_in:
            detail = "This route requires a valid token, as `Authorization: Bearer TOKEN`."
            raise Problem(401, detail, {"WWW-Authenticate": "Bearer"})

    async def _authenticate_request(self, request: ServerRequest) -> Principal | None:
        """The console accepts only its cookie, and the API only the `Authorization` header."""
        if sessions.is_for_console(request):
            secret, kinds = sessions.get_session_secret(request), ["session"]
        else:
            scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
            secret = credentials.strip() if scheme.lower() == "bearer" else ""
            kinds = ["personal", "backend"]
        if not secret:
            return None
        ledger, pool = self._state.ledger, self._state.pools["ledger"]
        find_token = partial(tokens.find_token, ledger, secret)
        token = find_token() if ledger.is_local else await pool.submit_work("", find_token)
        return Principal(token) if token and token.kind in kinds else None

    async def _limit_body(self, request: ServerRequest, receive: Receive) -> Receive:
        max_bytes, is_upload = MAX_BODY_BYTES, request.scope["path"] in _UPLOAD_PATHS
        if is_upload and request.method == "POST":
            request.require_analyst()
            max_bytes += self._state.runtime.settings.max_upload_mb * 1024 * 1024
        _check_body_size(int(request.headers.get("content-length", 0)), max_bytes)
        received_bytes, has_ended, started = 0, False, time.monotonic()

        async def receive_within_limits() -> Message:
            nonlocal received_bytes, has_ended
            if has_ended:
                return await receive()
            elapsed_seconds = 0 if is_upload else time.monotonic() - started
            try:
                async with asyncio.timeout(BODY_TIMEOUT_SECONDS - elapsed_seconds):
                    message = await receive()
            except TimeoutError:
                raise Problem(408, "Timed out waiting for the request body.") from None
            received_bytes += len(message.get("body", b""))
            has_ended = not message.get("more_body")
            _check_body_size(received_bytes, max_bytes)
            return message

        if is_upload or "transfer-encoding" not in request.headers:
            return receive_within_limits
        # Read a chunked body here, where no library can catch the Problem and change its status.
        body = [await Request(request.scope, receive_within_limits).body()]

        async def replay_body() -> Message:
            return {"type": "http.request", "body": body.pop()} if body else await receive()

        return replay_body


def _check_body_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise Problem(413, f"The body is over the limit of {max_bytes:,} bytes.")
