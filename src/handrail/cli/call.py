"""The `call` and `chat` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from handrail.cli import options
from handrail.cli.options import ActorOptions, CommandSet, build_option
from handrail.cli.output import print_call, print_json, print_line, print_status

if TYPE_CHECKING:
    from handrail.gate import DryRun

commands = CommandSet()


@commands.command("call")
def call_action(
    common: ActorOptions,
    action: Annotated[str, typer.Argument(metavar="ACTION", help="The action's name.")],
    args: Annotated[str, build_option("--args", "JSON", "The arguments.")] = "{}",
    key: Annotated[
        str | None,
        build_option("--key", "KEY", "An idempotency key. Reusing it returns the first call."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Explain each step. Only facts are fetched.")
    ] = False,
    conversation: options.Conversation = None,
    attributes: options.Attributes = None,
) -> None:
    """Call one action through the gate, without a model."""
    actor = common.parse_actor(attributes)
    # A dry run must not create the ledger.
    with common.open_gate(in_memory=dry_run and common.is_ledger_file_missing) as gate:
        if dry_run:
            run = gate.dry_run(action, args, actor=actor, conversation=conversation)
            _print_dry_run(run, common.as_json)
        else:
            call = gate.call(action, args, actor=actor, conversation=conversation, key=key)
            print_call(call, common.as_json)


def _print_dry_run(run: "DryRun", as_json: bool) -> None:
    if as_json:
        print_json(run)
    else:
        for step in run.steps:
            padding = " " * (len("passed") - len(step.outcome))
            print_status(step.outcome, f"{padding} {step.name:<13}{step.detail}")
        print_line(f"It would be {run.outcome}. {run.reason or ''}".strip(), bold=True)
        print_line("This was a dry run: the call was not made, and nothing was recorded.")
    if run.outcome == "denied":
        raise typer.Exit(1)


@commands.command("chat")
def run_chat(
    common: ActorOptions,
    message: Annotated[
        str | None, build_option("--message -m", "TEXT", "Send one message and exit.")
    ] = None,
    conversation: options.Conversation = None,
    attributes: options.Attributes = None,
    model: options.ModelSpec = None,
    base_url: options.BaseUrl = None,
) -> None:
    """Chat with the agent, or resume a conversation."""
    from handrail.agent.agent import Agent
    from handrail.cli.chat import Chat

    actor = common.parse_actor(attributes)
    with common.open_gate() as gate:
        session = Chat(Agent(gate, model, base_url=base_url), actor, conversation, common.as_json)
        if message is None:
            session.run_loop()
        else:
            session.send_single_message(message)
