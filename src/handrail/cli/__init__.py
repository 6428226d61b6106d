"""The command line. It parses arguments and prints results, and makes no decisions.

Commands import their dependencies when they run, so that `--help` is fast.
"""

import gc
import importlib
import io
import sys

import typer

from handrail.errors import HandrailError

# Typer takes time to prepare each command, so only the invoked command's module is loaded.
_COMMANDS_BY_MODULE = {
    "demo": "demo",
    "init": "init",
    "check": "check replay",
    "call": "call chat",
    "admin": "inbox confirm approve reject resolve freeze unfreeze",
    "audit": "audit",
    "sandbox": "exec doctor",
    "data": "data",
    "analyze": "analyze verify",
    "serve": "serve token",
    "mcp": "mcp pin",
}


def build_app(command: str = "") -> typer.Typer:
    """Return the Typer application with the module of `command`, or all if it is unknown."""
    app = typer.Typer(
        help="Let a language model act on real systems without being trusted.",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_handle_root_options)
    modules = [name for name, names in _COMMANDS_BY_MODULE.items() if command in names.split()]
    for module in modules or _COMMANDS_BY_MODULE:
        commands = importlib.import_module(f"{__name__}.{module}").commands
        app.add_typer(commands, name="audit" if module == "audit" else None)
    return app


def _handle_root_options(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", help="Show the version and exit."),
) -> None:
    if version:
        from importlib import metadata

        print(f"handrail {metadata.version('handrail')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(arguments: list[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv`), and return its exit status."""
    from handrail.cli.output import print_diagnostic

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if arguments is None else arguments
    app = build_app(argv[0] if argv else "")
    try:
        return int(app(arguments, prog_name="handrail", standalone_mode=False) or 0)
    except HandrailError as error:
        print_diagnostic(str(error))
        return 1
    except typer.TyperException as error:
        print_diagnostic(f"{error.format_message()} See --help.")
        return 2
    except typer.Abort:
        return 130


def run() -> int:
    """Run `main` as a program. Garbage collection is reduced, since most time goes to imports."""
    gc.set_threshold(50_000)
    try:
        return main()
    finally:
        gc.freeze()
