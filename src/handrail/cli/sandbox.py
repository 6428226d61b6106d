"""The `exec` and `doctor` commands."""

import sys
import tempfile
from importlib.util import decode_source
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.cli import options
from handrail.cli.options import CommandSet, build_option
from handrail.cli.output import print_diagnostic, print_json, print_line, translate_os_errors
from handrail.errors import HandrailError
from handrail.escaping import escape_prose

if TYPE_CHECKING:
    from handrail.sandbox import File

commands = CommandSet()


@commands.command("exec")
def execute_file(
    source: Annotated[
        Path, typer.Argument(metavar="FILE", help="A Python file, or - for standard input.")
    ],
    files: Annotated[
        list[Path] | None, build_option("--file", "FILE", "An input file. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, build_option("--out", "DIR", "An empty output directory. Default: a new one.")
    ] = None,
    timeout: Annotated[
        float | None, build_option("--timeout", "SECONDS", "The time limit. Default: 30.")
    ] = None,
    memory_mb: Annotated[
        int | None, build_option("--memory-mb", "N", "The memory limit. Default: 2048.")
    ] = None,
    output_chars: Annotated[
        int | None, build_option("--output-chars", "N", "The output limit. Default: 20000.")
    ] = None,
    allow_imports: Annotated[
        list[str] | None, build_option("--allow-import", "MODULE", "Allow this import. Repeatable.")
    ] = None,
    no_screen: Annotated[
        bool, typer.Option("--no-screen", help="Skip the static check. Isolation still applies.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run a Python file in the sandbox."""
    from handrail.sandbox import Sandbox

    code = _read_source(source)
    if out and out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise HandrailError(f"Nothing ran: {out} is not empty. Pass a new directory as --out.")
    flags = {"timeout": timeout, "memory_mb": memory_mb, "output_chars": output_chars}
    limits: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    inputs, modules = files or (), allow_imports or ()
    with Sandbox(inputs, screen=not no_screen, allow_imports=modules, **limits) as sandbox:
        cell = sandbox.run(code)
    if not as_json:
        sys.stdout.write(escape_prose(cell.stdout))
        sys.stdout.flush()
        if cell.error:
            typer.echo(escape_prose(cell.error), err=True)
        for note in cell.notes:
            print_diagnostic(note, "note")
    saved_paths = _save_files(cell.files, out)
    if as_json:
        fields = {name: getattr(cell, name) for name in ("ok", "stdout", "error", "notes")}
        print_json({**fields, "stopped_by": cell.stopped_by, "files": saved_paths})
    else:
        for path in saved_paths:
            print_diagnostic(path, "saved")
    if not cell.ok:
        raise typer.Exit(1)


@commands.command("doctor")
def diagnose_sandbox(as_json: options.Json = False) -> None:
    """Test each of the sandbox's isolation layers and limits on this machine."""
    from handrail.sandbox import diagnose

    diagnosis = diagnose()
    if as_json:
        print_json(diagnosis)
    else:
        for check in diagnosis.checks:
            kind = "isolation" if check.kind == "wall" else check.kind
            print_line(f"{'ok' if check.holds else 'NO':<4}{kind:<11}{check.name}: {check.detail}")
        print_line(diagnosis.summary, bold=True)
    if not diagnosis.usable:
        raise typer.Exit(1)


def _read_source(path: Path) -> str:
    from handrail.sandbox.ipc import MAX_TEXT_CHARS

    max_bytes = 4 * MAX_TEXT_CHARS
    with translate_os_errors("read", path):
        stream = sys.stdin.buffer if str(path) == "-" else path.open("rb")
        with stream:
            data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise HandrailError(f"{path} is over the limit of {MAX_TEXT_CHARS:,} characters.")
    try:
        return decode_source(data)
    except (SyntaxError, ValueError):
        raise HandrailError(f"{path} is not Python source text. Save it as UTF-8.") from None


def _save_files(files: "tuple[File, ...]", out: Path | None) -> list[str]:
    """Save `files` in `out`. The default is a new directory, because their names are untrusted."""
    with translate_os_errors("write", out or Path()):
        if files and out is None:
            out = Path(Path(tempfile.mkdtemp(prefix="handrail-out-", dir=".")).name)
        return [str(file.save(out)) for file in files if out]
