"""The `init` command."""

import os
import shlex
import sys
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import typer

from handrail.cli import options
from handrail.cli.options import CommandSet, build_option
from handrail.cli.output import print_diagnostic, print_result, translate_os_errors
from handrail.errors import HandrailError

commands = CommandSet()
_STARTER_CODE = "shop_actions.py"
_STARTER_COMMANDS = (
    """  handrail call lookup_order --args '{"order_id": "1001"}' --as c1:customer""",
    """  handrail call refund --args '{"order_id": "1001", "amount": 50}' --as c1:customer""",
    "  handrail inbox",
    "  handrail approve ID --as s1:supervisor",
    "  handrail chat --as c1:customer        # with ANTHROPIC_API_KEY set, or --model",
)


# Unknown options belong to the server's command, such as npx's -y.
@commands.command("init", context_settings={"ignore_unknown_options": True})
def init_policy(
    server: Annotated[
        list[str] | None, typer.Argument(metavar="[COMMAND... | URL]", help="The MCP server.")
    ] = None,
    from_mcp: Annotated[
        bool, typer.Option("--from-mcp", help="Generate actions from an MCP server's tools.")
    ] = False,
    service: Annotated[
        str, build_option("--service", "NAME", "The service's name in the policy.")
    ] = "upstream",
    env: Annotated[
        list[str] | None,
        build_option("--env", "NAME[=VALUE]", "A variable for COMMAND. Repeatable."),
    ] = None,
    header: Annotated[
        list[str] | None,
        build_option("--header", "'NAME: ${VARIABLE}'", "A header for URL. Repeatable."),
    ] = None,
    policy: options.PolicyPath = options.DEFAULT_POLICY,
    as_json: options.Json = False,
) -> None:
    """Write a working starter policy, or a policy for an MCP server's tools."""
    if from_mcp:
        settings = _build_server_settings(server or [], env or [], header or [], policy)
        _write_mcp_policy(policy, service, settings, as_json)
    elif server or env or header:
        unexpected = server[0] if server else "--env" if env else "--header"
        raise typer.BadParameter(f"`{unexpected}` requires --from-mcp.")
    else:
        _write_starter_policy(policy, as_json)


def _write_starter_policy(policy: Path, as_json: bool) -> None:
    starter = resources.files("handrail.cli") / "starter"
    files = {policy: "handrail.yaml", policy.with_name(_STARTER_CODE): f"{_STARTER_CODE}.txt"}
    _check_absent(files)
    _write_files({path: (starter / name).read_bytes() for path, name in files.items()})
    written = [str(path) for path in files]
    summary = f"Wrote {' and '.join(written)}. In that directory, try:"
    print_result(as_json, {"written": written}, summary, *_STARTER_COMMANDS)


def _write_mcp_policy(policy: Path, service: str, settings: dict[str, Any], as_json: bool) -> None:
    from handrail.mcp.scaffold import generate_policy

    _check_absent([policy])
    text, actions, skipped = generate_policy(service, settings)
    _write_files({policy: text.encode()})
    for reason in skipped:
        print_diagnostic(reason, "warning")
    # A desktop client doesn't have this shell's PATH.
    command = [sys.executable, "-m", "handrail", "mcp", "--policy", str(policy.absolute())]
    lines = [
        f"Wrote {policy}. Actions: {len(actions)}, each a write that needs approval.",
        "Review it, run `handrail check`, and give your MCP client this command:",
        f"  {shlex.join(command)} --as agent",
    ]
    if (program := settings.get("command", ["/"])[0]) == os.path.basename(program):
        lines.append(f"If that client's PATH lacks `{program}`, give its full path in the policy.")
    result = {"written": [str(policy)], "actions": actions, "left_out": skipped}
    print_result(as_json, result, *lines)


def _build_server_settings(
    command: list[str], env: list[str], headers: list[str], policy: Path
) -> dict[str, Any]:
    if len(command) == 1 and not os.path.exists(command[0]):
        try:
            command = shlex.split(command[0])
        except ValueError as error:
            raise HandrailError(f"The command can't be parsed: {error}.") from None
    if not command:
        raise HandrailError("Missing server. Pass --from-mcp COMMAND... or --from-mcp URL.")
    settings: dict[str, Any] = {"command": command}
    if len(command) == 1 and "://" in command[0]:
        settings = {"url": command[0]}
    elif policy.resolve().parent != Path.cwd().resolve():
        settings["cwd"] = str(Path.cwd())
    if env:
        pairs = (entry.partition("=") for entry in ["PATH", *env])
        settings["env"] = {
            name: value if separator else f"${{{name}}}" for name, separator, value in pairs
        }
    if headers:
        if not all(":" in entry for entry in headers):
            raise HandrailError("Write a header as 'NAME: VALUE'.")
        pairs = (entry.partition(":") for entry in headers)
        settings["headers"] = {name.strip(): value.strip() for name, _, value in pairs}
    return settings


def _check_absent(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists():
            raise HandrailError(f"{path} exists, so nothing was written.")


def _write_files(files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        with translate_os_errors("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
