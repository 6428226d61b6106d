"""The `analyze` and `verify` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handrail.analysis.tables import ReadOptions
from handrail.cli import data, options
from handrail.cli.options import CommandSet, build_option
from handrail.cli.output import print_diagnostic, print_json, print_line

if TYPE_CHECKING:
    from handrail.analysis import Analysis, Recheck

commands = CommandSet()


@commands.command("analyze")
def analyze_files(
    read_flags: data.ReadFlags,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The data files.")],
    question: Annotated[str, build_option("--question -q", "TEXT", "The question.")],
    out: Annotated[
        Path | None, build_option("--out", "DIR", "Save a report in this new directory.")
    ] = None,
    model: options.ModelSpec = None,
    verifier: Annotated[
        str | None, build_option("--verifier", "SPEC", "The verifier's model. Default: --model.")
    ] = None,
    base_url: options.BaseUrl = None,
    verifier_base_url: Annotated[
        str | None, build_option("--verifier-base-url", "URL", "The verifier's --base-url.")
    ] = None,
    policy: Annotated[
        Path | None, build_option("--policy", "FILE", "The policy. Default: handrail.yaml, if any.")
    ] = None,
    db: options.Database = None,
    actor_spec: options.ActorSpec = None,
    as_json: options.Json = False,
) -> None:
    """Answer a question about data files. A verifier recomputes every number independently."""
    from handrail import analysis

    result = analysis.analyze(
        files,
        question,
        out=out,
        policy=policy or (options.DEFAULT_POLICY if options.DEFAULT_POLICY.exists() else None),
        db=db,
        model=model,
        verifier=verifier,
        base_url=base_url,
        verifier_base_url=verifier_base_url,
        actor=options.parse_actor(actor_spec),
        options=ReadOptions(**asdict(read_flags)),
        on_progress=lambda step: print_diagnostic(step, "progress"),
    )
    for source in result.data:
        for note in source.notes:
            print_diagnostic(f"{source.table}: {note}", "note")
    for role, model_name in result.models.items():
        if model_name == "scripted":
            print_diagnostic(f"The {role} is scripted, not a real model.", "note")
    for warning in result.warnings:
        print_diagnostic(warning, "warning")
    if result.folder:
        print_diagnostic(str(result.folder / "report.html"), "saved")
    elif result.charts:
        print_diagnostic("The charts were not saved. --out DIR saves a report.", "note")
    _print_outcome(result, as_json)


@commands.command("verify")
def verify_report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A report's directory.")],
    files: Annotated[
        list[Path] | None,
        build_option("--data", "FILE", "A data file, if it has moved. Repeatable."),
    ] = None,
    policy: Annotated[
        Path | None, build_option("--policy", "FILE", "A policy with metrics and sandbox settings.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Recompute a report's claims without a model, and check whether its data has changed."""
    from handrail import analysis

    _print_outcome(analysis.verify(directory, files=files or (), policy=policy), as_json)


def _print_outcome(outcome: "Analysis | Recheck", as_json: bool) -> None:
    from handrail.analysis.report.text import format_outcome

    if as_json:
        print_json(outcome.as_json())
    else:
        # The answer, if there is one, is the first line.
        for index, line in enumerate(format_outcome(outcome)):
            print_line(line, bold=index == 0 and outcome.answer is not None)
    if outcome.status != "verified":
        raise typer.Exit(1)
