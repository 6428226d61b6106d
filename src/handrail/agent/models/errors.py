"""Errors of a single request to a provider: classification, retryability and messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from handrail.agent.models import raw_json
from handrail.exact_json import replace_surrogates
from handrail.masking import Mask, list_encodings

_MAX_DETAIL_LENGTH = 300
RETRY_ADVICE = "Try again later."

_TRANSIENT_CODE = re.compile(
    r"overloaded|server_error|api_error|rate_limit|timeout|\b(429|5\d\d)\b"
)


@dataclass(eq=False, repr=False)
class RequestError(Exception):
    """A failed request. It must not leave this package, because `detail` may echo the API key."""

    summary: str
    advice: str
    detail: str = ""
    is_transient: bool = False
    retry_after: float | None = None

    def __post_init__(self) -> None:
        # The SDKs log exceptions, so `detail` is kept out of the arguments.
        super().__init__(self.summary)

    def format_message(self, subject: str, key: str) -> str:
        """Return a one-line message about `subject`, with the API key `key` masked."""
        detail = _format_detail(Mask(list_encodings(key), "[key]")(replace_surrogates(self.detail)))
        return f"{subject} {self.summary}{f': {detail}' if detail else ''}. {self.advice}"


class BadRequestError(RequestError):
    """The server rejected the request because of its content."""


class RateLimitError(RequestError):
    """The server answered HTTP 429, or another transient status with `Retry-After`."""


def build_parse_error(detail: str) -> RequestError:
    """Return the error for a malformed reply, which `detail` describes."""
    advice = "Check that `base_url` is correct, and that the server implements this API."
    return RequestError("sent a reply that can't be read", advice, detail)


def build_size_error(limit: int) -> RequestError:
    """Return the error for a reply of more than `limit` bytes."""
    advice = "Set a lower `agent.max_tokens`, and check the server."
    return RequestError(f"sent a reply of more than {limit // 2**20} MiB", advice)


@contextmanager
def translate_parse_errors() -> Iterator[None]:
    """Re-raise a JSON or Unicode decoding error as `RequestError`."""
    try:
        yield
    except raw_json.DECODE_ERRORS as error:
        raise build_parse_error(str(error)) from None


def build_status_error(status: int, body: bytes, retry_after: float | None) -> RequestError:
    """Return the error for a non-2xx `status`, given the response's `body` and `retry_after`."""
    summary = f"answered HTTP {status}"
    message, codes = _parse_error_body(body.decode(errors="replace"))
    if status in (400, 413, 422):
        return BadRequestError(summary, "Check the model's name and settings.", message)
    if status in (401, 403):
        return RequestError(summary, "Check the API key, and that it may use this model.", message)
    if status == 402 or "insufficient_quota" in codes:
        return RequestError(summary, "Check the account's credit and quota.", message)
    if status in (408, 409, 429) or status >= 500:
        error_class = RateLimitError if status == 429 or retry_after is not None else RequestError
        return error_class(
            summary, RETRY_ADVICE, message, is_transient=True, retry_after=retry_after
        )
    if status < 400:
        return RequestError(summary, "Redirects aren't followed: set `base_url` to the final URL.")
    return RequestError(summary, "Check the model's name and `base_url`.", message)


def build_reported_error(body: str) -> RequestError:
    """Return the error for `body`, an error object inside a 2xx reply or a stream."""
    message, codes = _parse_error_body(body)
    is_transient = bool(_TRANSIENT_CODE.search(codes))
    error_class = RequestError if is_transient else BadRequestError
    advice = "Try again, and check the model's name and settings if the error persists."
    return error_class("reported an error", advice, message, is_transient=is_transient)


def raise_if_error(body: str) -> None:
    """Raise `RequestError` if `body` (a reply, an event or a choice) is an error object."""
    if '"error"' not in body:
        return
    value = raw_json.decode_value(body)
    if isinstance(value, dict) and (
        value.get("error") or "error" in (value.get("type"), value.get("object"))
    ):
        raise build_reported_error(body)


def _parse_error_body(body: str) -> tuple[str, str]:
    try:
        error = raw_json.decode_value(body)
    except raw_json.DECODE_ERRORS:
        return body, ""
    if isinstance(error, list) and error:  # Gemini wraps its error in a list
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        return (error if isinstance(error, str) else body), ""
    codes = " ".join(str(error[key]) for key in ("type", "code") if error.get(key))
    message = error.get("message")
    if not isinstance(message, str) or not message:
        message = raw_json.encode_value(error).decode()
    return message, codes


def _format_detail(text: str) -> str:
    printable = (char if char.isprintable() else " " for char in text[: _MAX_DETAIL_LENGTH * 10])
    line = " ".join("".join(printable).split()).rstrip(".")
    return line if len(line) <= _MAX_DETAIL_LENGTH else f"{line[:_MAX_DETAIL_LENGTH]} [cut]"
