"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from handrail.cli import options
from handrail.cli.options import CommandSet, build_option
from handrail.cli.output import print_line
from handrail.cli.serve import Port
from handrail.server import DEFAULT_PORT

commands = CommandSet()


@commands.command("demo")
def run_demo(
    directory: Annotated[
        Path | None,
        build_option("--dir", "DIR", "The demo's directory. Default: a new handrail-demo."),
    ] = None,
    model: options.ModelSpec = None,
    base_url: options.BaseUrl = None,
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Use a scripted model, even with an API key.")
    ] = False,
    shop: Annotated[
        bool, typer.Option("--shop", help="Run only the shop, in an earlier demo's directory.")
    ] = False,
    serve: Annotated[
        bool, typer.Option("--serve", help="Open the console, with a pending call.")
    ] = False,
    port: Port = DEFAULT_PORT,
) -> None:
    """Run a guarded agent against a sample shop."""
    from handrail.demo import tour, workspace

    if shop:
        workspace.serve_shop(directory or Path(), print_line)
        return
    model_spec = None if scripted else model or tour.detect_model()
    if serve:
        from handrail.demo.serve import serve_console

        serve_console(directory, model_spec, base_url, port, print_line)
    else:
        tour.run_tour(directory, model_spec, base_url, print_line)
