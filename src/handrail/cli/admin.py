"""Administrative commands: the inbox, decisions on calls, and freezes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.cli import options, output
from handrail.cli.options import ActorOptions, CommandSet, build_option
from handrail.errors import HandrailError, PolicyError
from handrail.exact_json import dumps

if TYPE_CHECKING:
    from handrail.gate import GateAdmin, Item

commands = CommandSet()

ItemId = Annotated[str, typer.Argument(metavar="ID", help="An id from `handrail inbox`.")]
Revision = Annotated[int, build_option("--revision", "N", "The call's revision that you reviewed.")]
Reason = Annotated[str, build_option("--reason", "TEXT", "The reason to record.")]
ActionName = Annotated[
    str | None, typer.Argument(metavar="[ACTION]", help="An action's name. Default: all actions.")
]


@commands.command("inbox")
def list_inbox(common: ActorOptions) -> None:
    """List held calls, unknown outcomes, escalations and alerts. With --as, only yours."""
    with common.open_admin() as admin:
        items = admin.inbox(common.parse_optional_actor())
        if common.as_json:
            output.print_json(items)
            return
        for item in items:
            _print_item(item)
        if not items:
            output.print_line("The inbox is empty.")
        if admin.frozen():
            _print_freezes(admin, common.as_json)


@commands.command("confirm")
def confirm_call(common: ActorOptions, call_id: ItemId, revision: Revision = 0) -> None:
    """Confirm the arguments of a pending call, as its requester."""
    with common.open_gate() as gate:
        call = gate.confirm(call_id, common.parse_actor(), revision=revision)
        output.print_call(call, common.as_json)


@commands.command("approve")
def approve_call(
    common: ActorOptions,
    call_id: ItemId,
    args: Annotated[
        str | None, build_option("--args", "JSON", "Edit these arguments first.")
    ] = None,
    revision: Revision = 0,
) -> None:
    """Approve a pending call, and run it."""
    by = common.parse_required_actor()
    changes = options.parse_json_object(args, "--args")
    with common.open_gate() as gate:
        call = gate.approve(call_id, by, args=changes, revision=revision)
        output.print_call(call, common.as_json)


@commands.command("reject")
def reject_call(common: ActorOptions, call_id: ItemId, reason: Reason = "") -> None:
    """Reject a pending call. The requester sees the reason."""
    with common.open_admin() as admin:
        output.print_call(admin.reject(call_id, common.parse_actor(), reason), common.as_json)


@commands.command("resolve")
def resolve_item(
    common: ActorOptions,
    item_id: ItemId,
    done: Annotated[bool, typer.Option("--done", help="The call took effect.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="The call had no effect.")] = False,
    retry: Annotated[
        bool, typer.Option("--retry", help="Resend the call with the same idempotency key.")
    ] = False,
    note: Annotated[str, build_option("--note", "TEXT", "A note to record.")] = "",
    revision: Revision = 0,
) -> None:
    """Resolve an unknown call, return an escalation to the agent, or dismiss an alert."""
    by = common.parse_required_actor()
    if item_id.startswith("case_"):
        with common.open_admin() as admin:
            admin.close_case(item_id, by, note)
        result = {"id": item_id, "status": "closed"}
        output.print_result(common.as_json, result, f"Closed {item_id}.")
    elif done + failed + retry != 1:
        raise HandrailError("Check the service, then pass one of --done, --failed and --retry.")
    elif retry:
        with common.open_gate() as gate:
            output.print_call(gate.retry(item_id, by), common.as_json)
    else:
        with common.open_admin() as admin:
            call = admin.resolve(item_id, by, "done" if done else "failed", note, revision=revision)
        output.print_call(call, common.as_json, is_status_expected=True)


@commands.command("freeze")
def freeze_action(common: ActorOptions, action: ActionName = None, reason: Reason = "") -> None:
    """Disable one action, or all actions, in every process."""
    with common.open_admin() as admin:
        admin.freeze(action, common.parse_actor(), reason)
        _print_freezes(admin, common.as_json)
        if action is not None:
            _check_action_name(admin, action, common.policy)


@commands.command("unfreeze")
def unfreeze_action(common: ActorOptions, action: ActionName = None, reason: Reason = "") -> None:
    """Remove the freeze on one action, or on all actions."""
    with common.open_admin() as admin:
        admin.unfreeze(action, common.parse_actor(), reason)
        _print_freezes(admin, common.as_json)


def _check_action_name(admin: "GateAdmin", action: str, path: Path) -> None:
    """Fail on a likely misspelling. The freeze remains, as the action may be declared in code."""
    from handrail.policy.errors import suggest_name
    from handrail.policy.policy import Policy

    try:
        actions = Policy(path).actions
    except PolicyError as error:
        output.print_diagnostic(f"The name `{action}` was not checked. {error}", "warning")
        return
    statuses = (entry["status"] for entry in admin.audit.entries(action=action))
    if action not in actions and all(status in (None, "denied") for status in statuses):
        raise HandrailError(
            f"`{action}` is frozen, but {path} has no such action. {suggest_name(action, actions)}"
        )


def _print_freezes(admin: "GateAdmin", as_json: bool) -> None:
    frozen = admin.frozen()
    names = ", ".join(frozen).replace("*", "all actions") or "nothing"
    output.print_result(as_json, {"frozen": frozen}, f"Frozen in {admin.ledger.name}: {names}.")


def _print_item(item: "Item") -> None:
    output.print_status(item.kind, f"{item.id} {item.action or ''}")
    request = {key: value for key, value in (item.request or {}).items() if key != "destination"}
    output.print_fields(
        {
            "for": output.format_actor(item.actor) if item.actor else None,
            "arguments": item.args,
            "request": request,
            "not sent": ", ".join(item.unsent_arguments),
            "facts": item.facts,
            "held because": "; ".join(item.held_because),
            "origins": "; ".join(
                f"{origin['parameter']} {dumps(origin['value'])} is {origin['seen']}"
                for origin in item.origins
            ),
            "model reason": item.stated_reason and dumps(item.stated_reason),
            "state": item.reason,
            "conversation": item.conversation,
            "revision": item.revision or None,
            "expires": item.expires_at and f"{item.expires_at:%Y-%m-%d %H:%M} UTC",
        }
    )
    for message in item.transcript:
        for line in _format_message(message):
            output.print_line(f"    {line}")
    output.print_line()


def _format_message(message: dict[str, Any]) -> list[str]:
    speaker = "model, withheld" if message.get("is_withheld") else message["role"]
    lines = [f"{speaker}: {message['text']}"] if message.get("text") else []
    lines += [f"call: {call['name']} {call['arguments']}" for call in message.get("calls", ())]
    return lines + [f"result: {result['text'][:300]}" for result in message.get("results", ())]
