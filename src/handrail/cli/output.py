"""Terminal output. Control characters are escaped in everything that is printed."""

import logging.handlers
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from handrail.errors import HandrailError
from handrail.escaping import dump_escaped_json, escape_line, escape_prose
from handrail.exact_json import dumps

if TYPE_CHECKING:
    from handrail.gate import Call

_STATUS_COLORS = {
    "done": "green",
    **dict.fromkeys(["pending", "approved", "running", "escalation", "alert"], "yellow"),
    **dict.fromkeys(["denied", "rejected", "expired", "failed", "unknown"], "red"),
}
_FAILURE_STATUSES = ("denied", "failed", "unknown", "expired")


def print_line(line: str = "", *, bold: bool = False) -> None:
    """Print `line` to standard output, in bold if `bold` is set."""
    typer.secho(escape_line(line), bold=bold or None)


def print_status(status: str, details: str, prefix: str = "") -> None:
    """Print `prefix`, `status` in its color, and `details` on one line."""
    colored_status = typer.style(escape_line(status), fg=_STATUS_COLORS.get(status))
    typer.echo(f"{prefix}{colored_status} {escape_line(details)}")


def print_fields(fields: dict[str, Any]) -> None:
    """Print each non-empty entry of `fields` on an indented line."""
    for name, value in fields.items():
        if value not in (None, "", [], {}, ()):
            print_line(f"  {name + ':':<15}{value if isinstance(value, str) else dumps(value)}")


def print_json(value: Any) -> None:
    """Print `value` as one line of JSON."""
    typer.echo(dump_escaped_json(value))


def print_result(as_json: bool, value: Any, *lines: str) -> None:
    """Print `value` as JSON if `as_json` is set, and otherwise `lines`."""
    if as_json:
        print_json(value)
    else:
        for line in lines:
            print_line(line)


def print_diagnostic(line: str, label: str = "error") -> None:
    """Print `line` to standard error, prefixed with `label`."""
    typer.echo(f"{label}: {escape_line(line)}", err=True)


@contextmanager
def translate_os_errors(operation: str, path: Path) -> Iterator[None]:
    """Raise an OSError as a HandrailError that names `operation` and its file, or else `path`."""
    try:
        yield
    except OSError as error:
        path = error.filename or path
        raise HandrailError(f"Can't {operation} {path}: {error.strerror}.") from None


def format_actor(actor: dict[str, Any]) -> str:
    """Return the stored `actor` in the syntax of `--as`."""
    return f"{actor['id']}:{','.join(actor['roles'])}".rstrip(":")


class ModelTextPrinter:
    """Prints streamed model text. Each line has a prefix, so it can't imitate the gate's."""

    def __init__(self) -> None:
        self.has_started = False
        self._warnings = logging.handlers.BufferingHandler(capacity=1000)

    def __enter__(self) -> "ModelTextPrinter":
        # Buffer warnings, which would otherwise interrupt a line.
        logging.getLogger("handrail").addHandler(self._warnings)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("handrail").removeHandler(self._warnings)
        if self.has_started:
            print(flush=True)
        for record in self._warnings.buffer:
            print_diagnostic(record.getMessage(), "warning")

    def __call__(self, text: str) -> None:
        """Print `text`, the next chunk of the stream."""
        prefix = "" if self.has_started else "agent> "
        self.has_started = True
        sys.stdout.write(prefix + escape_prose(text).replace("\n", "\n     > "))
        sys.stdout.flush()


def print_call(call: "Call", as_json: bool, is_status_expected: bool = False) -> None:
    """Print `call`, as JSON if `as_json`. Exit with 1 on failure, unless `is_status_expected`."""
    if as_json:
        print_json(call)
    else:
        print_status(call.status, f"{call.id} {call.action} {dumps(call.args)}")
        print_fields({"reason": call.reason})
        if call.result is not None:
            print_fields({"result": dumps(call.result)})
    if call.status in _FAILURE_STATUSES and not is_status_expected:
        raise typer.Exit(1)
