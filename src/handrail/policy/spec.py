"""The keys of a policy and their types. Semantic checks happen where each key is compiled.

`scripts/generate_policy_reference.py` builds the key reference from the docstrings here.
"""

from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from handrail.policy.errors import PolicyValidationError, check_choice
from handrail.policy.limits import parse_duration

DAY_SECONDS = 86_400.0
DEFAULT_RETRY_COUNT = 2
MAX_MCP_WAIT_SECONDS = 300.0
_BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _split_list(value: Any) -> Any:
    """Accept `a` and `a, b` for `[a]` and `[a, b]`, and null for `[]`."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(", ")]
    return [] if value is None else ensure_list(value)


def _parse_names(value: Any) -> Any:
    if value is None or value == []:
        raise PolicyValidationError(
            "This is empty. Name at least one, or remove the key to get the default."
        )
    return _split_list(value.replace(",", ", ") if isinstance(value, str) else value)


def ensure_list(value: Any) -> Any:
    """Return `value` if it is a list, and `[value]` otherwise."""
    return value if isinstance(value, list) else [value]


def _lowercase_string(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _parse_seconds(value: Any) -> Any:
    is_bare_number = not isinstance(value, str) or value.replace(".", "", 1).isdecimal()
    return parse_duration(f"{value} seconds" if is_bare_number else value)


def _parse_seconds_or_zero(value: Any) -> Any:
    return 0 if str(value).split()[:1] in (["0"], ["0s"]) else _parse_seconds(value)


def _parse_timeout(value: Any) -> Any:
    return None if _lowercase_string(value) == "none" else _parse_seconds(value)


def _parse_command(value: Any) -> Any:
    if isinstance(value, str) and len(value.split()) == 1:
        return [value]
    if not (isinstance(value, list) and value):
        raise PolicyValidationError(
            "Write this as a list of words, such as [npx, -y, some-server]."
        )
    return value


def _stringify_boolean(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _parse_condition(value: Any) -> Any:
    if isinstance(value, str):
        return _BOOLEAN_WORDS.get(value.strip().lower(), value)
    if not isinstance(value, bool):
        raise PolicyValidationError("This must be true, false or an expression.")
    return value


Names = Annotated[list[str], BeforeValidator(_parse_names)]
Rates = Annotated[list[str], BeforeValidator(_split_list)]
Seconds = Annotated[float, BeforeValidator(_parse_seconds)]
Condition = Annotated[bool | str, BeforeValidator(_parse_condition)]
JsonObject = Annotated[
    dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)
]
Text = Annotated[str, BeforeValidator(_stringify_boolean)]
Command = Annotated[list[Text] | None, BeforeValidator(_parse_command)]
Count = Annotated[int, Field(gt=0)]
Money = Annotated[Decimal, Field(ge=0)]


class Spec(BaseModel):
    """The base of policy sections: immutable, and with unknown keys rejected."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(data, dict):
            raise PolicyValidationError(
                f"This must be a mapping, with keys from: {', '.join(known_keys)}."
            )
        for key in data:
            check_choice(key, known_keys, f"Unknown key `{key}`.", key)
        return data


class AgentLimits(Spec):
    """The limits on an agent's work."""

    iterations: Count = 10
    """Model calls for one message or outcome."""
    repeats: Count = 3
    """Turns that repeat an earlier call, for one message."""
    turns: Count = 50
    """User messages in one context, after which it restarts from a summary."""
    cost_usd: Money = Decimal(1)
    """The cost of one conversation, in US dollars."""
    cost_usd_per_day: Money = Decimal(100)
    """The cost of all conversations in a UTC day, in US dollars."""
    result_chars: Annotated[int, Field(ge=200)] = 20_000
    """Characters of a result that the model sees. A longer result is truncated."""


class PriceSpec(Spec):
    """A model's price."""

    input: Money
    """US dollars per million input tokens."""
    output: Money
    """US dollars per million output tokens."""


class AgentSpec(Spec):
    """The built-in agent and its model."""

    model: str | None = None
    """The model's spec, as `PROVIDER:NAME`. [Models](models.md) has the default."""
    base_url: str | None = Field(default=None, repr=False)
    """The API's URL. If unset: `ANTHROPIC_BASE_URL` or `OPENAI_BASE_URL`, or the vendor's."""
    api_key: str | None = Field(default=None, repr=False)
    """The API key, usually `${VARIABLE}`. An empty string sends no key."""
    instructions: str = ""
    """The instructions in the model's system prompt."""
    limits: AgentLimits = Field(default_factory=AgentLimits)
    """Limits on iterations, context and cost."""
    price: PriceSpec | None = None
    """The model's price, which overrides the bundled prices."""
    max_tokens: Count | None = None
    """Output tokens in one turn. If unset: 16,384, or a chat completions server's own limit."""
    timeout: Seconds | None = None
    """The timeout of one turn, including retries. If unset: 300 seconds."""
    check_figures: bool = True
    """Whether to check the dates and amounts in a reply against their sources."""


class ServiceSpec(Spec):
    """An HTTP service."""

    base_url: str = Field(repr=False)
    """The URL that paths are appended to, with no user, password or query."""
    headers: dict[str, str] = Field(default={}, repr=False)
    """Headers added to each request. An argument can't replace them."""
    query: dict[str, str] = Field(default={}, repr=False)
    """Query parameters added to each request. An argument can't replace them."""
    proxy: str | None = Field(default=None, repr=False)
    """A proxy's URL. Proxy environment variables are ignored."""
    idempotency_header: str | None = None
    """The header for an idempotency key, so that an `unknown` write can be retried."""
    idempotency_window: Seconds = DAY_SECONDS
    """How long the service remembers an idempotency key."""
    timeout: Seconds = 30.0
    """The timeout for each of: a free connection, the response's headers, and its body."""
    retries: Annotated[int, Field(ge=0, le=10)] = DEFAULT_RETRY_COUNT
    """Immediate retries after the first attempt."""
    max_response_bytes: Count = 2 * 1024 * 1024
    """The maximum size of a response, after decompression."""


class McpServiceSpec(Spec):
    """An MCP server that Handrail calls. It has either `command` or `url`."""

    command: Command = Field(default=None, repr=False)
    """The program and its arguments. It starts on first use, with no shell."""
    env: dict[str, Text] | None = Field(default=None, repr=False)
    """The command's entire environment. If unset, it gets only `PATH`."""
    cwd: str = "."
    """The command's working directory, relative to the policy's."""
    url: str | None = Field(default=None, repr=False)
    """A streamable HTTP endpoint."""
    headers: dict[str, str] = Field(default={}, repr=False)
    """Headers added to each request to `url`."""
    timeout: Seconds = 60.0
    """The timeout of a call, excluding its time in a queue."""
    max_response_bytes: Count = 8 * 1024 * 1024
    """The maximum size of a response."""
    pins: dict[str, str] | None = None
    """Each tool's [digest](mcp.md#pins). If unset, a tool is pinned on first use."""


class McpSpec(Spec):
    """The settings of Handrail's own MCP server."""

    wait: Annotated[
        float, BeforeValidator(_parse_seconds_or_zero), Field(le=MAX_MCP_WAIT_SECONDS)
    ] = 2.0
    """How long a held call or `handrail_status` waits for a decision. May be 0."""


class HttpSpec(Spec):
    """The HTTP request that implements an action."""

    service: str
    """The name of an HTTP service."""
    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
        BeforeValidator(lambda value: str(value).upper()),
    ]
    """The HTTP method."""
    path: str
    """The URL path, with `{parameter}` or `{expression}` placeholders."""
    query: dict[str, Any] | None = None
    """Query parameters, as expressions."""
    body: dict[str, Any] | None = None
    """The fields of a JSON body, as expressions."""
    form: dict[str, Any] | None = None
    """The fields of a form body, as expressions. Excludes `body`."""


class McpToolSpec(Spec):
    """The MCP tool that implements an action."""

    service: str
    """The name of an MCP service."""
    tool: str
    """The name of the tool on that server."""


class FactSpec(Spec):
    """A read whose result the gate fetches before it decides a call."""

    action: str
    """The name of the read."""
    arguments: JsonObject = Field(default={}, alias="with")
    """The read's arguments, as expressions. They may use earlier facts."""
    skip_rules: bool = False
    """Whether to skip the read's access rules."""
    allow_partial: bool = False
    """Whether to accept one page of a longer list, as for "the latest charge"."""


class OutcomeSpec(Spec):
    """The conditions that classify a response as a success or a failure."""

    done_if: Text | None = None
    """An expression that is true if the call succeeded."""
    failed_if: Text | None = None
    """An expression that is true only if the call had no effect."""


class RuleSpec(Spec):
    """A condition that every call must satisfy."""

    require: str
    """An expression that must be true."""
    message: str | None = None
    """What the requester sees if it is false. If unset, the message quotes `require`."""


class CapSpec(Spec):
    """A limit on a total over calls."""

    sum: str
    """An expression for the amount that a call adds."""
    limit: str
    """The [limit](policy.md#limits) on the total, such as `500/day per actor`."""


class ActionSpec(Spec):
    """An action. It has at most one of `http`, `mcp` and `python`."""

    description: Annotated[str, BeforeValidator(lambda value: value or "")] = ""
    """The description that the model sees."""
    effect: Annotated[Literal["read", "write"] | None, BeforeValidator(_lowercase_string)] = None
    """Whether the action changes anything. If unset: `write`."""
    parameters: JsonObject = {}
    """A [JSON Schema](policy.md#parameters) for each parameter, or one for them all."""
    roles: Names = []
    """The actor needs one of these roles. If unset, any actor may call."""
    facts: dict[str, FactSpec] = {}
    """[Facts](policy.md#facts) by name, for use in expressions."""
    rules: list[RuleSpec] = []
    """Conditions that deny the call unless they are true."""
    requires_approval: Annotated[bool | str | None, BeforeValidator(_parse_condition)] = None
    """Whether the call is held for approval. If unset: `true` for a write, `false` for a read."""
    approvers: Names = ["approver"]
    """The roles that may approve, reject and resolve. An expression is rejected."""
    confirm: Condition = False
    """Whether the requester must also accept the arguments, outside the model."""
    expires_after: Seconds = DAY_SECONDS
    """How long a held call waits."""
    rate_limit: Rates = []
    """[Limits](policy.md#limits) on the number of calls."""
    caps: list[CapSpec] = []
    """Limits on totals, such as the amount refunded in a day."""
    repeatable: bool = False
    """Whether a write may [repeat](gate.md#repeats) an earlier one without approval."""
    identity: Names = []
    """The parameters that make two writes [repeats](gate.md#repeats). If unset: inferred."""
    returns: Names = []
    """The result's fields that the requester gets, such as `items.sku`. If unset: all."""
    trusted: Annotated[list[str], BeforeValidator(ensure_list)] = []
    """The result's fields that [outsiders can't write](origins.md#trusted-fields)."""
    outcome: OutcomeSpec | None = None
    """How to [classify a response](policy.md#outcomes). If unset: by common error markers."""
    timeout: Annotated[float | None, BeforeValidator(_parse_timeout)] = 60.0
    """The timeout of a [function](gate.md#functions)."""
    http: HttpSpec | None = None
    """The [HTTP request](policy.md#http) to send."""
    mcp: McpToolSpec | None = None
    """The [MCP tool](mcp.md#mcp-services) to call."""
    python: str | None = None
    """A function, as `package.module:function`. The policy's directory is searched last."""


class MetricSpec(Spec):
    """A pinned metric for analyses. A string is short for `{sql: ...}`."""

    sql: str
    """The query that defines the metric or, with one table, an expression."""
    description: str = ""
    """What the metric means."""


def _expand_metric(value: Any) -> Any:
    return {"sql": value} if isinstance(value, str) else value


class PolicySpec(Spec):
    """The top level of a policy."""

    agent: AgentSpec = Field(default_factory=AgentSpec)
    """The [agent](agent.md) and its [model](models.md)."""
    services: dict[str, Any] = Field(default={}, repr=False)
    """HTTP and MCP services by name."""
    mcp: McpSpec = Field(default_factory=McpSpec)
    """Settings for [serving MCP](mcp.md#serving)."""
    actions: JsonObject = {}
    """[Actions](policy.md#actions) by name."""
    rate_limit: Rates = []
    """Limits over all of an actor's calls and messages. Each needs `per actor`."""
    metrics: dict[str, Annotated[MetricSpec, BeforeValidator(_expand_metric)]] = {}
    """Pinned metrics by name, for [analyses](analysis.md)."""
    tests: list[Any] = []
    """[Tests](policy.md#tests) that `handrail check` runs."""
    server: JsonObject = Field(default={}, repr=False)
    """The [server's](server.md#settings) settings."""


SpecT = TypeVar("SpecT", bound=Spec)


def validate_spec(spec: type[SpecT], content: Any) -> SpecT:
    """Parse `content` as a `spec`. Raises PolicyValidationError for its first error."""
    try:
        return spec.model_validate(content)
    except ValidationError as error:
        details = error.errors()[0]
    cause, path = details.get("ctx", {}).get("error"), details["loc"]
    if isinstance(cause, PolicyValidationError):
        raise PolicyValidationError(str(cause), *path, *cause.path)
    if details["type"] == "missing":
        raise PolicyValidationError(f"The key `{path[-1]}` is missing. Add it.", *path[:-1])
    message = details["msg"].replace("Input", "This").replace("valid dictionary", "mapping")
    if details["type"] == "literal_error":
        # Quoted, so that a stray space or a look-alike letter shows.
        message += f", not {details['input']!a}"
    raise PolicyValidationError(f"{message}.", *path)
