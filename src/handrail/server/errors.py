"""Errors as problem details (RFC 9457)."""

from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from handrail import errors
from handrail.exact_json import encode, replace_surrogates
from handrail.server.logs import log_failure

MEDIA_TYPE = "application/problem+json"
# The first matching class applies.
_STATUSES = {
    errors.RateLimited: 429,
    errors.InvalidEditError: 422,
    errors.AuthorizationError: 403,
    errors.NotFound: 404,
    errors.StateConflictError: 409,
    errors.HandrailError: 422,
}
_DEFAULT_CODES = {
    401: "unauthenticated",
    404: errors.NotFound.code,
    405: "method_not_allowed",
    408: "request_timeout",
    413: "content_too_large",
    429: errors.RateLimited.code,
    500: "internal_error",
}
_MAX_LISTED_ERRORS = 5


class Problem(HTTPException):
    """An error response. `code` defaults by `status`, and `extensions` are added to the body."""

    def __init__(
        self,
        status: int,
        detail: str,
        headers: dict[str, str] | None = None,
        *,
        code: str | None = None,
        **extensions: Any,
    ) -> None:
        super().__init__(status, replace_surrogates(detail), headers)
        self.title = HTTPStatus(status).phrase
        self.code = code or _DEFAULT_CODES.get(status, errors.HandrailError.code)
        self._extensions = extensions

    def to_json(self) -> dict[str, Any]:
        """Return the members of the response body."""
        members = {"type": "about:blank", "title": self.title, "status": self.status_code}
        return {**members, "code": self.code, "detail": self.detail, **self._extensions}

    def to_response(self) -> Response:
        """Return the `application/problem+json` response."""
        return Response(encode(self.to_json()), self.status_code, self.headers, MEDIA_TYPE)


def build_retry_header(seconds: float) -> dict[str, str]:
    """Return a `Retry-After` header for a delay of more than `seconds`."""
    return {"Retry-After": str(int(seconds) + 1)}


def to_problem(error: BaseException) -> Problem:
    """Return the problem for `error`. Ledger failures and unexpected errors are logged."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):
        return Problem(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        return Problem(422, _describe_validation_error(error))
    if isinstance(error, errors.ModelError):
        extensions: dict[str, Any] = {
            "conversation": error.conversation,
            "receipts": error.receipts,
        }
        return Problem(502, str(error), code=error.code, **extensions)
    if isinstance(error, errors.LedgerError):
        log_failure("ledger unavailable", error)
        detail = "The ledger is not available. Send the request again with its Idempotency-Key."
        return Problem(503, detail, build_retry_header(0), code=error.code)
    if isinstance(error, errors.HandrailError):
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return Problem(status, str(error), code=error.code)
    log_failure("unexpected error", error)
    return Problem(500, "Internal server error. See the server's log for the location.")


def _describe_validation_error(error: RequestValidationError) -> str:
    """List only locations and causes, because the values may be sensitive."""
    sentences = []
    for violation in error.errors()[:_MAX_LISTED_ERRORS]:
        location = ".".join(map(str, violation["loc"]))[:100]
        message = violation["msg"].removeprefix("Value error, ")[:300]
        sentences.append(f"`{location}`: {message}{'' if message.endswith(('.', '?')) else '.'}")
    return " ".join(sentences)
