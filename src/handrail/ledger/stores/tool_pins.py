"""The pinned definition of each MCP tool, stored in the settings table."""

from typing import Any, NamedTuple

from handrail.actor import Actor
from handrail.exact_json import decode, dumps
from handrail.ledger.audit import chain
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import metadata

# Opening a ledger reads the whole settings table, so a longer definition keeps only its digest.
MAX_DEFINITION_LENGTH = 32_000


class ToolPin(NamedTuple):
    """A tool's digest, and the definition with which `handrail check` compares a changed tool."""

    digest: str
    definition: dict[str, Any] | None


def load_pin(transaction: Transaction, service: str, tool: str) -> ToolPin | None:
    """Return the pin of `tool` on `service`, or None if it has none."""
    value = metadata.load_value(transaction, _build_key(service, tool))
    return None if value is None else ToolPin(**decode(value))


def save_pin(
    transaction: Transaction, service: str, tool: str, pin: ToolPin, by: Actor | None = None
) -> None:
    """Store `pin` for `tool` on `service`, and append a `tool_pinned` audit entry.

    `by` is the person who accepted the definition, or None for a pin on first use.
    """
    previous = load_pin(transaction, service, tool)
    if len(dumps(pin.definition)) > MAX_DEFINITION_LENGTH:
        pin = pin._replace(definition=None)
    metadata.save_value(transaction, _build_key(service, tool), dumps(pin._asdict()))
    payload = {
        "reason": f"`{tool}` of `{service}` is pinned {'after review' if by else 'on first use'}.",
        "detail": f"{pin.digest} replaces {previous.digest}" if previous else pin.digest,
    }
    chain.append_entry(transaction, "tool_pinned", payload, by=by)


def _build_key(service: str, tool: str) -> str:
    # Without the URL or the command: a new version or a rotated key must not discard the pin.
    return f"tool_pin {dumps([service, tool])}"
