"""Renders a result's plain data as the lines that the command prints."""

import re
from typing import Any, Protocol

from handrail.escaping import escape_line
from handrail.exact_json import dumps, format_value

# Any other value is quoted, so that no part of it can be mistaken for a verdict.
_UNQUOTED_VALUE = re.compile(r"[^()\[\]=\"]*")


class Printable(Protocol):
    """An `Analysis` or a `Recheck`."""

    def as_json(self) -> dict[str, Any]:
        """Return plain data with the keys `answer`, `claims` and `reasons`."""


def format_outcome(outcome: Printable) -> list[str]:
    """Return the ANSWER, CLAIM and UNVERIFIED lines of `outcome`."""
    data = outcome.as_json()
    lines = [] if data["answer"] is None else [f"ANSWER: {data['answer']}"]
    for claim in data["claims"]:
        value, verdict = _format_value(claim["value"]), _format_verdict(claim)
        lines.append(f"CLAIM: {claim['name']}={value} ({verdict})")
    lines += [f"UNVERIFIED: {' '.join(reason.split())}" for reason in data["reasons"]]
    # Scripts may search for these prefixes anywhere in a line.
    return [re.sub(r"(?<=.)(ANSWER|CLAIM):", r"\1 :", escape_line(line)) for line in lines]


def _format_verdict(claim: dict[str, Any]) -> str:
    computation = claim["recomputed"]
    if computation is None:
        return "unchecked"
    if claim["verdict"] != "verified":
        source = "pinned" if computation["pinned"] else "recomputed"
        return f"mismatch: {source} {_format_value(computation['value'])}"
    if computation["pinned"]:
        return "verified by a pinned metric"
    return "verified in Python" if computation["language"] == "python" else "verified"


def _format_value(value: Any) -> str:
    text = format_value(value)
    return text if _UNQUOTED_VALUE.fullmatch(text) else dumps(text)
