"""The `serve` and `token` commands."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.actor import Actor
from handrail.cli import options
from handrail.cli.options import ActorOptions, CommandSet, CommonOptions, build_option
from handrail.cli.output import format_actor, print_diagnostic, print_json, print_line, print_result
from handrail.errors import HandrailError, PolicyError
from handrail.server import DEFAULT_PORT

if TYPE_CHECKING:
    from handrail.gate import GateAdmin
    from handrail.ledger.stores.tokens import Token

commands = CommandSet()
token_commands = CommandSet(
    help="Create, list and revoke the server's tokens.", no_args_is_help=True
)
commands.add_typer(token_commands, name="token")

_DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
TokenActor = Annotated[str, typer.Argument(metavar="ID:ROLE,ROLE", help="The token's actor.")]
Port = Annotated[int, build_option("--port", "N", "The port, or 0 for any free one.")]
PublicUrl = Annotated[
    str | None,
    build_option("--public-url", "URL", "The external URL.", envvar="HANDRAIL_PUBLIC_URL"),
]


@commands.command("serve")
def run_server(
    host: Annotated[
        str, build_option("--host", "ADDRESS", "The address to listen on.")
    ] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    public_url: PublicUrl = None,
    otel: Annotated[bool, typer.Option("--otel", help="Export spans, using OTEL_*.")] = False,
    model: options.ModelSpec = None,
    base_url: options.BaseUrl = None,
    policy: options.PolicyPath = options.DEFAULT_POLICY,
    db: options.Database = None,
) -> None:
    """Serve the HTTP API, MCP and the console."""
    from handrail import server

    server.serve(
        policy,
        db,
        host=host,
        port=port,
        public_url=public_url,
        model=model,
        base_url=base_url,
        otel=otel,
    )


@token_commands.command("create")
def create_token(
    common: ActorOptions,
    token_actor: TokenActor,
    acts_for: Annotated[
        str | None,
        build_option(
            "--acts-for",
            "ROLE,ROLE",
            "Create a back end's token, whose end users may have these roles.",
        ),
    ] = None,
    expires: Annotated[
        str | None, build_option("--expires", "DURATION", "For example, '90 days'.")
    ] = None,
    attributes: options.Attributes = None,
) -> None:
    """Create a token and print it. Only its hash is stored."""
    from handrail.policy.errors import PolicyValidationError
    from handrail.policy.limits import parse_duration
    from handrail.server.auth import tokens

    try:
        ttl_seconds = None if expires is None else parse_duration(expires)
    except PolicyValidationError as error:
        raise HandrailError(f"--expires: {error}") from None
    roles = None if acts_for is None else Actor.parse(f"_:{acts_for}").roles
    actor, by = options.parse_actor(token_actor, attributes), common.parse_optional_actor()
    _warn_about_misspelled_roles([*actor.roles, *(roles or ())], common.policy)
    with _open_or_create_ledger(common) as admin:
        secret = tokens.create_token(
            admin.ledger, actor, acts_for=roles, ttl_seconds=ttl_seconds, by=by
        )
    print_result(common.as_json, {"token": secret}, secret)


@token_commands.command("invite")
def create_invitation(
    common: ActorOptions,
    token_actor: TokenActor,
    public_url: PublicUrl = None,
    attributes: options.Attributes = None,
) -> None:
    """Print a single-use sign-in link for the console."""
    from handrail.server.auth import tokens

    actor, by = options.parse_actor(token_actor, attributes), common.parse_optional_actor()
    _warn_about_misspelled_roles(actor.roles, common.policy)
    with _open_or_create_ledger(common) as admin:
        invitation = tokens.create_invitation(admin.ledger, actor, by)
        url = public_url or tokens.load_public_url(admin.ledger) or _DEFAULT_URL
    link = tokens.build_invitation_link(url.rstrip("/"), invitation)
    print_result(common.as_json, {"link": link}, link)


@token_commands.command("list")
def list_tokens(common: CommonOptions) -> None:
    """List the valid tokens, invitations and sessions."""
    from handrail.server.auth import tokens

    with common.open_admin(must_exist=True) as admin:
        _print_tokens(tokens.list_tokens(admin.ledger), common.as_json)


@token_commands.command("revoke")
def revoke_tokens(
    common: ActorOptions,
    name: Annotated[str, typer.Argument(metavar="ID", help="A token, its id, or an actor's id.")],
) -> None:
    """Revoke one token, or all of an actor's tokens, immediately."""
    from handrail.server.auth import tokens

    with common.open_admin(must_exist=True) as admin:
        revoked = tokens.revoke_tokens(admin.ledger, name, common.parse_optional_actor())
        _print_tokens(revoked, common.as_json, "revoked ")


def _open_or_create_ledger(common: CommonOptions) -> "GateAdmin":
    """Create the ledger if needed: the first token may precede the server's first start."""
    return common.open_admin(may_create=common.db is not None or common.policy.is_file())


def _warn_about_misspelled_roles(roles: Sequence[str], path: Path) -> None:
    """Warn only about close matches, since a rule may use a role that the policy doesn't list."""
    from handrail.policy.policy import Policy
    from handrail.server.auth.tokens import ADMIN, AUDITOR, MONITOR

    known_roles = {ADMIN, AUDITOR, MONITOR, "analyst"}
    with suppress(PolicyError):
        for action in Policy(path).actions.values():
            known_roles.update(action.spec.roles, action.spec.approvers)
    for role in sorted(set(roles) - known_roles):
        for match in difflib.get_close_matches(role, known_roles, n=1, cutoff=0.8):
            message = f"The policy lists no role `{role}`. Did you mean `{match}`?"
            print_diagnostic(message, "warning")


def _print_tokens(records: "list[Token]", as_json: bool, prefix: str = "") -> None:
    from handrail.ledger.db.database import to_datetime

    rows: list[dict[str, Any]] = [
        {
            "id": token.id,
            "kind": token.kind,
            "actor": token.actor,
            "acts_for": token.acts_for,
            "created_at": to_datetime(token.created_at),
            "expires_at": token.expires_at and to_datetime(token.expires_at),
        }
        for token in records
    ]
    if as_json:
        print_json(rows)
        return
    for row in rows:
        token_actor = format_actor(row["actor"])
        acts_for = f"  acts for {','.join(row['acts_for'])}" if row["acts_for"] else ""
        until = f"  until {row['expires_at']:%Y-%m-%d %H:%M} UTC" if row["expires_at"] else ""
        print_line(f"{prefix}{row['id']}  {row['kind']:<10}  {token_actor}{acts_for}{until}")
    if not rows:
        print_line("There are no tokens.")
