"""Options that several commands share, and the functions that interpret them."""

import functools
import getpass
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.actor import Actor
from handrail.cli.output import print_diagnostic
from handrail.errors import HandrailError
from handrail.exact_json import loads

if TYPE_CHECKING:
    from handrail.gate import Gate, GateAdmin

DEFAULT_POLICY = Path("handrail.yaml")


class CommandSet(typer.Typer):
    """A Typer application in which a command's parameter can be a dataclass of options."""

    def command(self, *args: Any, **kwargs: Any) -> Callable[[Callable[..., Any]], Any]:
        """Return the decorator that registers a command. The arguments are Typer's."""
        register = super().command(*args, **kwargs)
        return lambda function: register(_expand_option_groups(function))


def _expand_option_groups(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function`, so that Typer sees the fields of each dataclass parameter as options."""
    parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
    }
    expanded = [p for p in parameters if p.name not in groups]
    for group in groups.values():
        expanded += inspect.signature(group).parameters.values()

    @functools.wraps(function)
    def run_command(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{f.name: arguments.pop(f.name) for f in fields(group)})
        function(**arguments)

    run_command.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    return run_command


def build_option(flags: str, metavar: str, help_text: str, **settings: Any) -> Any:
    """Return a Typer option with space-separated `flags`, the value `metavar` and `help_text`."""
    return typer.Option(*flags.split(), metavar=metavar, help=help_text, **settings)


PolicyPath = Annotated[Path, build_option("--policy", "FILE", "The policy file.")]
Database = Annotated[
    str | None,
    build_option(
        "--db", "FILE|URL", "The ledger. Default: HANDRAIL_DB, or handrail.db beside the policy."
    ),
]
ActorSpec = Annotated[
    str | None, build_option("--as", "ID:ROLE,ROLE", "The actor. It is not authenticated.")
]
Attributes = Annotated[str | None, build_option("--attributes", "JSON", "The actor's attributes.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelSpec = Annotated[
    str | None,
    build_option(
        "--model",
        "SPEC",
        "The model: anthropic:NAME, openai:NAME, openai-chat:NAME or script:FILE.",
    ),
]
BaseUrl = Annotated[
    str | None, build_option("--base-url", "URL", "The base URL of the model's API.")
]
Conversation = Annotated[str | None, build_option("--conversation", "ID", "The conversation's id.")]


@dataclass
class CommonOptions:
    """The options of a command that uses a policy and a ledger."""

    policy: PolicyPath = DEFAULT_POLICY
    db: Database = None
    as_json: Json = False

    @property
    def ledger_location(self) -> str:
        """The ledger's file or URL: `db`, or the default for `policy`."""
        from handrail.ledger.db.database import get_default_location

        return self.db or get_default_location(self.policy.resolve().parent)

    @property
    def is_ledger_file_missing(self) -> bool:
        """Whether the ledger is a file that does not exist."""
        location = self.ledger_location
        return "://" not in location and not Path(location).expanduser().exists()

    def open_gate(self, in_memory: bool = False) -> "Gate":
        """Return a gate, with an empty ledger if `in_memory`. Raises PolicyError or LedgerError."""
        from handrail.gate import Gate

        return Gate(self.policy, ":memory:" if in_memory else self.db)

    def open_admin(self, must_exist: bool = False, may_create: bool = False) -> "GateAdmin":
        """Open the ledger without loading the policy. Raises LedgerError on failure.

        A mistyped `--db` or `HANDRAIL_DB` must not freeze or list an empty ledger. So only the
        default beside an existing policy is created. `may_create` allows any, `must_exist` none.
        """
        from handrail.gate import GateAdmin
        from handrail.ledger.db.database import Ledger

        is_explicit = bool(self.db or os.environ.get("HANDRAIL_DB"))
        is_implied = self.policy.is_file() and not (must_exist or is_explicit)
        ledger = Ledger(self.ledger_location, create=may_create or is_implied)
        if ledger.is_new and is_explicit:
            message = f"There was no ledger at {ledger.name}. An empty one was created."
            print_diagnostic(message, "warning")
        return GateAdmin(ledger)


@dataclass
class ActorOptions(CommonOptions):
    """The common options and `--as`. The parsers raise HandrailError if it is malformed."""

    actor_spec: ActorSpec = None

    def parse_actor(self, attributes: str | None = None) -> Actor:
        """Return the actor with the JSON `attributes`. The default is the OS user."""
        return parse_actor(self.actor_spec, attributes)

    def parse_optional_actor(self) -> Actor | None:
        """Return the actor, or None without `--as`."""
        return None if self.actor_spec is None else Actor.parse(self.actor_spec)

    def parse_required_actor(self) -> Actor:
        """Return the actor. Raises HandrailError without `--as`."""
        if self.actor_spec is None:
            raise HandrailError("This command requires an actor. Pass --as ID:ROLE.")
        return Actor.parse(self.actor_spec)


def parse_actor(actor_spec: str | None, attributes: str | None = None) -> Actor:
    """Return the actor for `actor_spec` and `attributes`. The default is the OS user, with no role.

    Raises HandrailError if either is malformed.
    """
    if actor_spec is None:
        try:
            actor_spec = getpass.getuser()
        except (KeyError, OSError):
            # A container often runs as a user that has no account.
            actor_spec = f"uid-{os.getuid()}"
    return Actor.parse(actor_spec, parse_json_object(attributes, "--attributes"))


def parse_json_object(text: str | None, option: str) -> dict[str, Any] | None:
    """Parse `text`, the value of `option`. Raises HandrailError unless it is a JSON object."""
    if text is None:
        return None
    try:
        value = loads(text)
    except ValueError as error:
        raise HandrailError(f"{option} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise HandrailError(f"""{option} must be a JSON object, such as '{{"name": 1}}'.""")
    return value
