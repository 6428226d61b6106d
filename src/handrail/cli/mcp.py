"""The `mcp` and `pin` commands."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from handrail.actor import validate_id
from handrail.cli import options
from handrail.cli.options import ActorOptions, CommandSet, build_option
from handrail.cli.output import print_result, translate_os_errors
from handrail.errors import HandrailError, build_missing_extra_error

commands = CommandSet()
MAX_TOKEN_FILE_LENGTH = 10_000


@commands.command("mcp")
def serve_mcp(
    url: Annotated[
        str | None, build_option("--url", "URL", "Relay to `handrail serve`, with only a token.")
    ] = None,
    token_file: Annotated[
        Path | None,
        build_option("--token-file", "FILE", "The token for --url. Default: HANDRAIL_TOKEN."),
    ] = None,
    wait: Annotated[
        float | None,
        build_option("--wait", "SECONDS", "The wait for a held call. Default: mcp.wait.", min=0),
    ] = None,
    conversation: options.Conversation = None,
    actor_spec: options.ActorSpec = None,
    attributes: options.Attributes = None,
    policy: options.PolicyPath = options.DEFAULT_POLICY,
    db: options.Database = None,
) -> None:
    """Serve the policy's actions to an MCP client, over standard input and output."""
    if find_spec("mcp") is None:
        raise build_missing_extra_error("mcp", "Serving MCP")
    from handrail.mcp.pipes import ProtocolPipes
    from handrail.policy.spec import MAX_MCP_WAIT_SECONDS

    if wait is not None and not wait <= MAX_MCP_WAIT_SECONDS:
        raise HandrailError(f"--wait can be at most {MAX_MCP_WAIT_SECONDS:.0f} seconds.")
    if url is not None:
        if actor_spec or attributes or db or policy != options.DEFAULT_POLICY:
            raise HandrailError(
                "With --url the token identifies the actor, and the server has the policy and "
                "the ledger. Remove --as, --attributes, --policy and --db."
            )
        from handrail.mcp.relay import Relay

        Relay(url, _read_token(token_file), conversation, wait).serve_requests()
        return
    if token_file is not None:
        raise HandrailError("--token-file is for --url, which names the server.")
    from handrail.gate import Gate
    from handrail.mcp.session import ActorSession, derive_conversation_id
    from handrail.mcp.stdio import serve_stdio

    actor = options.parse_actor(actor_spec, attributes)
    if conversation is not None:
        validate_id(conversation, "A conversation's id")
    # Before the policy's modules are imported, since they may print.
    pipes = ProtocolPipes()
    with Gate(policy, db) as gate:
        wait = gate.policy.mcp.wait if wait is None else wait
        conversation = conversation or derive_conversation_id(gate, actor)
        serve_stdio(pipes, ActorSession(gate, actor, conversation, wait))


@commands.command("pin")
def pin_tool(
    common: ActorOptions,
    service: Annotated[str, typer.Argument(metavar="SERVICE", help="An MCP service's name.")],
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The server's name for the tool.")],
    digest: Annotated[str, typer.Argument(metavar="PIN", help="The digest from `handrail check`.")],
) -> None:
    """Accept a changed MCP tool, after reviewing the change with `handrail check`."""
    from handrail.mcp.drift import accept_tool
    from handrail.policy.policy import Policy

    by = common.parse_actor()
    with common.open_admin(must_exist=True) as admin:
        accept_tool(Policy(common.policy), admin.ledger, service, tool, digest, by)
    summary = f"Pinned `{tool}` of `{service}` as {digest} in {admin.ledger.name}."
    print_result(common.as_json, {"service": service, "tool": tool, "pin": digest}, summary)


def _read_token(file: Path | None) -> str:
    token = os.environ.get("HANDRAIL_TOKEN", "")
    if file is not None:
        path = file.expanduser()
        try:
            with translate_os_errors("read", path), path.open(encoding="utf-8-sig") as stream:
                token = stream.read(MAX_TOKEN_FILE_LENGTH + 1)
        except UnicodeError:
            raise HandrailError(f"{file} is not readable text. Save it as UTF-8.") from None
        if len(token) > MAX_TOKEN_FILE_LENGTH:
            raise HandrailError(
                f"{file} is over {MAX_TOKEN_FILE_LENGTH:,} characters long, so it is not a token."
            )
    if not token.strip():
        raise HandrailError(
            "--url needs a token, in HANDRAIL_TOKEN or in a --token-file. "
            "On the server, `handrail token create ID:ROLE` creates one."
        )
    return token.strip()
