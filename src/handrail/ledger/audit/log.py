"""The public audit log API: listing, exporting, verifying and erasing."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any, Literal, TextIO

from handrail.actor import Actor, validate_id
from handrail.errors import HandrailError, LedgerError
from handrail.escaping import dump_escaped_json, escape_line
from handrail.exact_json import decode
from handrail.ledger.audit import chain
from handrail.ledger.audit.erasure import Erasure, erase
from handrail.ledger.audit.verification import Checkpoint, Verification, verify
from handrail.ledger.db.database import Ledger
from handrail.ledger.db.schema import audit
from handrail.ledger.stores.calls import Status

Entry = dict[str, Any]

COLUMNS = (
    *("seq", "at", "event", "call", "action", "status", "actor", "roles", "attributes"),
    *("conversation", "args", "stated_reason", "facts", "request", "rule", "policy"),
    *("approver", "by", "reason", "detail", "result", "is_erased", "hash"),
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Also after a semicolon, where a spreadsheet in many languages starts a new cell.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[-=+@\uff1d\uff0b\uff0d\uff20])")


class Audit:
    """The audit log of `ledger`. An erasure first calls `apply_timeouts` to expire held calls."""

    def __init__(self, ledger: Ledger, apply_timeouts: Callable[[], None]) -> None:
        self._ledger = ledger
        self._apply_timeouts = apply_timeouts

    def entries(
        self,
        *,
        actor: str | None = None,
        action: str | None = None,
        status: str | None = None,
        conversation: str | None = None,
        call: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        newest_first: bool = False,
        after: int | None = None,
    ) -> Iterator[Entry]:
        """Return an iterator over the entries that match every given filter.

        `actor` matches requesters and deciders. `since` is inclusive and `until` is exclusive.
        `after` is the previous page's last `seq`. Raises `HandrailError` for an invalid filter.
        """
        if status is not None and status not in list(Status):
            raise HandrailError(f"`{status}` is not a status. Choose from: {', '.join(Status)}.")
        column_filters = {"status": status, "conversation": conversation, "call": call}
        conditions = [
            audit.c[name] == str(validate_id(value, f"The {name} filter"))
            for name, value in column_filters.items()
            if value is not None
        ]
        if action is not None:
            # The name of an undeclared action is in the payload, and its digest in the column.
            digest = self._ledger.digest(validate_id(action, "The action filter"))
            conditions.append((audit.c.action == action) | (audit.c.action == digest))
        if actor is not None:
            digest = self._ledger.digest(validate_id(actor, "The actor filter"))
            conditions.append((audit.c.actor == digest) | (audit.c.decider == digest))
        if since is not None:
            conditions.append(audit.c.at >= _to_microseconds(since))
        if until is not None:
            conditions.append(audit.c.at < _to_microseconds(until))
        rows = chain.iterate_rows(self._ledger, *conditions, newest_first=newest_first, after=after)
        return map(_decode_entry, rows)

    def export(self, out: TextIO, format: Literal["jsonl", "csv"] = "jsonl", **filters: Any) -> int:
        """Write the entries that match `filters` to `out`, and return their count.

        Raises `HandrailError` if `format` or a filter is invalid.
        """
        if format not in ("jsonl", "csv"):
            raise HandrailError(f"The format `{format}` is unknown. Choose jsonl or csv.")
        entry_count = -1 if format == "csv" else 0
        for line in format_export(self.entries(**filters), format):
            out.write(line)
            entry_count += 1
        return entry_count

    def checkpoint(self) -> Checkpoint:
        """Return the log's current length and last hash, for a later `verify`."""
        with self._ledger.read() as transaction:
            return Checkpoint(*chain.load_head(transaction))

    def verify(self, checkpoint: Checkpoint | None = None) -> Verification:
        """Rehash the whole log, compare it with `checkpoint` if given, and return the result."""
        return verify(self._ledger, checkpoint)

    def erase(
        self, *, actor: str | None = None, conversation: str | None = None, by: Actor | None = None
    ) -> Erasure:
        """Erase the content of `actor` or `conversation` on behalf of `by`, and return the counts.

        Raises `HandrailError` unless exactly one is given, or if it has an open call or turn.
        """
        if (actor is None) == (conversation is None):
            raise HandrailError("Name either an actor or a conversation to erase.")
        validate_id(actor if conversation is None else conversation, "The id to erase")
        self._apply_timeouts()
        return erase(self._ledger, actor, conversation, by)


def format_export(entries: Iterable[Entry], format: Literal["jsonl", "csv"]) -> Iterator[str]:
    """Yield `entries` as lines in `format`. CSV starts with a header line."""
    if format == "jsonl":
        yield from (f"{dump_escaped_json(entry)}\n" for entry in entries)
        return
    # `writerow` returns the result of the file's `write`, which here is the line.
    format_row = csv.writer(SimpleNamespace(write=str)).writerow
    yield format_row(COLUMNS)
    yield from (format_row(_format_cell(entry[column]) for column in COLUMNS) for entry in entries)


def _to_microseconds(timestamp: datetime) -> int:
    aware = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    return (aware - _EPOCH) // _MICROSECOND


def _decode_entry(row: chain.AuditRow) -> Entry:
    entry = dict.fromkeys(COLUMNS)
    try:
        entry.update(decode(row.payload) if row.payload else {})
        at = (_EPOCH + row.at * _MICROSECOND).isoformat(timespec="microseconds")
    except (ValueError, TypeError, OverflowError):
        raise LedgerError(f"Entry {row.seq} is damaged. Run `handrail audit verify`.") from None
    entry.pop("salt", None)
    entry.update(
        seq=row.seq,
        at=at,
        event=row.event,
        call=row.call,
        action=entry["action"] or row.action,
        status=row.status,
        conversation=row.conversation,
        is_erased=row.payload is None,
        hash=row.hash,
    )
    return entry


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    text = escape_line(value) if isinstance(value, str) else dump_escaped_json(value)
    is_plain = text[:1].isalnum() and ";" not in text
    return text if is_plain else _FORMULA_START.sub(r"\1'", text)
