"""Parsing of limits and durations, such as `10/minute`, `500/day per actor` and `2 hours`."""

import re
from dataclasses import dataclass
from decimal import Context, Decimal

from handrail.policy.errors import PolicyValidationError, prefix_error_path, suggest_name

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SHORT_UNITS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "d": 86_400}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_DURATION = re.compile(rf"({_NUMBER})? ?([a-z]+)")
_LIMIT = re.compile(rf"({_NUMBER})(?: ?/ ?| per )(.+?)( per[ _-]actor)?")
MAX_DURATION_SECONDS = 3660 * 86_400
MAX_TEXT_LENGTH = 200


@dataclass(frozen=True)
class Limit:
    """At most `amount` in any window of `seconds`. `text` is its normalized source."""

    amount: Decimal
    seconds: float
    per_actor: bool
    text: str


def parse_duration(text: str) -> float:
    """Return the seconds in `text`. Raises PolicyValidationError if it is not a valid duration."""
    match = _DURATION.fullmatch(_normalize_text(text))
    if not match:
        raise PolicyValidationError(
            f"`{text}` is not a duration. Write it like `30 minutes` or `24h`."
        )
    count, unit = match.groups()
    seconds = _UNITS.get(unit.removesuffix("s")) or _SHORT_UNITS.get(unit)
    if seconds is None:
        raise PolicyValidationError(f"`{unit}` is not a unit of time. {suggest_name(unit, _UNITS)}")
    # Rounded once, so that `1.1 hours` and `66 minutes` share one window and one counter.
    duration = float(Context(prec=40).multiply(Decimal(count or 1), seconds))
    if not 0 < duration <= MAX_DURATION_SECONDS:
        raise PolicyValidationError(f"`{text}` must be more than zero and at most ten years.")
    return duration


def parse_limit(text: str) -> Limit:
    """Parse `text` as `AMOUNT/WINDOW [per actor]`. Raises PolicyValidationError if invalid."""
    normalized = _normalize_text(text)
    match = _LIMIT.fullmatch(normalized)
    if not match or " per " in match[2]:
        raise PolicyValidationError(
            f"`{text}` is not a limit. Write it like `10/minute` or `5000/day per actor`, "
            "with no currency sign or thousands separator."
        )
    return Limit(Decimal(match[1]), parse_duration(match[2]), bool(match[3]), normalized)


def parse_rate(text: str) -> Limit:
    """Parse `text` as a limit on a number of calls. Raises PolicyValidationError if invalid."""
    limit = parse_limit(text)
    if limit.amount.as_tuple().exponent:
        raise PolicyValidationError(f"`{text}` counts calls, so it needs a whole number.")
    return limit


def parse_rate_limits(texts: list[str]) -> list[Limit]:
    """Parse the `texts` of a `rate_limit` key. Raises PolicyValidationError if one is invalid."""
    limits = []
    for index, text in enumerate(texts):
        with prefix_error_path("rate_limit", index):
            limits.append(parse_rate(text))
    return limits


def _normalize_text(text: str) -> str:
    if len(text) > MAX_TEXT_LENGTH:
        raise PolicyValidationError(
            f"A limit or a duration can have at most {MAX_TEXT_LENGTH} characters."
        )
    return " ".join(text.lower().split())
