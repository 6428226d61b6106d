"""The `audit` commands."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO

import msgspec

from handrail.cli import options, output
from handrail.cli.options import ActorOptions, CommandSet, CommonOptions, build_option
from handrail.errors import HandrailError
from handrail.exact_json import dumps, loads

if TYPE_CHECKING:
    from handrail.ledger.audit.verification import Checkpoint

MAX_CHECKPOINT_LENGTH = 10_000

commands = CommandSet(help="Read, verify, export and erase the audit log.")

_TIME_HELP = "A UTC time such as 2027-01-31T09:00, or an age such as 2h."
ActorId = Annotated[str | None, build_option("--actor", "ID", "An actor's id.")]
OutputPath = Annotated[
    Path | None, build_option("--out", "FILE", "A new file. Default: standard output.")
]


@dataclass
class _Filters:
    actor: ActorId = None
    action: Annotated[str | None, build_option("--action", "NAME", "An action.")] = None
    status: Annotated[str | None, build_option("--status", "STATUS", "A call status.")] = None
    conversation: options.Conversation = None
    call: Annotated[str | None, build_option("--call", "ID", "A call's id.")] = None
    since: Annotated[str | None, build_option("--since", "TIME", _TIME_HELP)] = None
    until: Annotated[str | None, build_option("--until", "TIME", _TIME_HELP)] = None

    def parse_values(self) -> dict[str, Any]:
        return asdict(self) | {"since": _parse_time(self.since), "until": _parse_time(self.until)}


@commands.command("list")
def list_entries(
    filters: _Filters,
    common: CommonOptions,
    limit: Annotated[
        int, build_option("--limit", "N", "Show the latest N.", min=1, max=10**9)
    ] = 1000,
) -> None:
    """List the entries that match the filters, oldest first."""
    criteria = filters.parse_values()
    with common.open_admin() as admin:
        latest = list(islice(admin.audit.entries(**criteria, newest_first=True), limit + 1))
    if len(latest) > limit:
        note = f"These are the latest {limit}. For more, use --limit or `audit export`."
        output.print_diagnostic(note, "note")
    entries = latest[:limit][::-1]
    if common.as_json:
        output.print_json(entries)
        return
    for entry in entries:
        _print_entry(entry)
    if not entries:
        output.print_line("No entry matches.")


@commands.command("verify")
def verify_log(
    common: CommonOptions,
    checkpoint: Annotated[
        Path | None, build_option("--checkpoint", "FILE", "Also detect truncation or rewriting.")
    ] = None,
) -> None:
    """Recompute the hash chain, to detect edited, deleted or reordered entries."""
    with common.open_admin(must_exist=True) as admin:
        result = admin.audit.verify(_read_checkpoint(checkpoint) if checkpoint else None)
    summary = f"The audit log is intact: {result.entries:,} entries, {result.erased:,} erased."
    if common.as_json:
        output.print_json(result)
    elif result.ok:
        output.print_line(summary)
    if not result.ok:
        raise HandrailError(f"The audit log fails verification. {result.problem}")


@commands.command("checkpoint")
def write_checkpoint(common: CommonOptions, out: OutputPath = None) -> None:
    """Print the log's length and last hash as JSON, to store outside the ledger."""
    with common.open_admin(must_exist=True) as admin, _open_output(out) as file:
        file.write(f"{dumps(admin.audit.checkpoint())}\n")


@commands.command("export")
def export_entries(
    filters: _Filters,
    common: CommonOptions,
    file_format: Annotated[
        Literal["jsonl", "csv"] | None,
        build_option(
            "--format", "jsonl|csv", "The format. Default: csv for a .csv file, else jsonl."
        ),
    ] = None,
    out: OutputPath = None,
) -> None:
    """Export the entries that match the filters as JSON Lines, or as CSV with formulas escaped."""
    criteria = filters.parse_values()
    is_csv = file_format == "csv" or (not file_format and out and out.suffix.lower() == ".csv")
    with common.open_admin(must_exist=True) as admin, _open_output(out) as file:
        count = admin.audit.export(file, "csv" if is_csv else "jsonl", **criteria)
    if out:
        summary = f"Wrote {count:,} entries to {out}."
        output.print_result(common.as_json, {"entries": count}, summary)


@commands.command("erase")
def erase_content(
    common: ActorOptions, actor: ActorId = None, conversation: options.Conversation = None
) -> None:
    """Permanently erase one actor's or one conversation's content from every table."""
    with common.open_admin(must_exist=True) as admin:
        erasure = admin.audit.erase(actor=actor, conversation=conversation, by=common.parse_actor())
    summary = (
        f"Erased the content of {erasure.entries:,} entries, {erasure.calls:,} calls "
        f"and {erasure.conversations:,} conversations."
    )
    output.print_result(common.as_json, erasure, summary)


def _parse_time(text: str | None) -> datetime | None:
    from handrail.policy.limits import parse_duration

    if text is None:
        return None
    try:
        if text.strip()[-1:].lower() in "0123456789z":
            return datetime.fromisoformat(text.strip())
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    except ValueError:
        raise HandrailError(f"`{text}` is not a time. {_TIME_HELP}") from None


def _print_entry(entry: dict[str, Any]) -> None:
    parts = [
        f"({entry['event']})" if entry["status"] not in (None, entry["event"]) else None,
        entry["call"],
        entry["action"],
        dumps(entry["args"]) if entry["args"] is not None else None,
        f"for {entry['actor']}" if entry["actor"] else None,
        f"by {entry['by']['id']}" if entry["by"] else None,
        "[erased]" if entry["is_erased"] else entry["reason"] and f"- {entry['reason']}",
    ]
    prefix = f"{entry['seq']:>5} {entry['at'][:19].replace('T', ' ')} "
    output.print_status(entry["status"] or entry["event"], " ".join(filter(None, parts)), prefix)


def _read_checkpoint(path: Path) -> "Checkpoint":
    from handrail.ledger.audit.verification import Checkpoint

    try:
        with output.translate_os_errors("read", path), path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHECKPOINT_LENGTH + 1)
        if len(text) > MAX_CHECKPOINT_LENGTH:
            raise ValueError(f"it is over {MAX_CHECKPOINT_LENGTH:,} characters long")
        return msgspec.convert(loads(text), Checkpoint)
    except ValueError as error:
        raise HandrailError(f"{path} is not from `handrail audit checkpoint`: {error}.") from None


@contextmanager
def _open_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    with output.translate_os_errors("write", path):
        # Use the ledger's permissions, and never overwrite an export or a checkpoint.
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        with open(descriptor, "w", encoding="utf-8", newline="") as file:
            yield file
