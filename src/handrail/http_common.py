"""HTTP helpers shared by service and model clients."""

import time
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import urlsplit


def is_http_url(text: str) -> bool:
    """Whether `text` is a well-formed HTTP or HTTPS URL."""
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return is_valid and text.isprintable() and " " not in text


def parse_retry_after(header: str) -> float | None:
    """Return the delay in seconds of a Retry-After `header`, or None if it is invalid or past."""
    try:
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else float(header)
    except (ValueError, OverflowError):
        return None
    return seconds if seconds >= 0 else None
