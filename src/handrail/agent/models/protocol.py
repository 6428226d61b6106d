"""Provider-independent types that the agent loop and a model exchange.

Messages are stored in the ledger as defined here, so their field names are a stored format.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Literal, Protocol

from msgspec import UNSET, Struct, UnsetType

from handrail.errors import ModelError

Stop = Literal[
    "done",  # the model finished: it answered, or it made calls
    "paused",  # the provider expects another request with this turn in the history
    "refused",  # the model or a content filter declined
    "cut",  # the turn ran out of tokens or was malformed, so its calls must not run
    "overflow",  # the conversation no longer fits in the model's context
]
OnText = Callable[[str], None]


class RequestRejectedError(ModelError):
    """The provider rejected the request for its content, so sending it again would not help."""


class RetryLaterError(ModelError):
    """The provider is rate limiting, or asked for a delay. `retry_after` is its value, if any."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Tool(Struct, frozen=True):
    """A tool that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(Struct, frozen=True):
    """A model's request to call the tool `name`."""

    id: str
    name: str
    # JSON text as the model wrote it: the gate parses it, exactly, and denies it if it is invalid.
    arguments: str


class ToolResult(Struct, frozen=True):
    """The result of the `ToolCall` with the same `id`."""

    id: str
    text: str
    is_error: bool = False
    # If `text` is truncated, the offset at which the truncation marker starts.
    truncated_at: int | UnsetType = UNSET


class Native(Struct, frozen=True):
    """A turn in its provider's format, which is sent back with thinking and signatures intact."""

    format: str
    json: str


class UserText(Struct, frozen=True, tag_field="role", tag="user"):
    """A message from the user."""

    text: str


class Notice(Struct, frozen=True, omit_defaults=True, tag_field="role", tag="notice"):
    """A message from Handrail, such as a late outcome. Providers receive it in the user role."""

    text: str
    # A staff member's message to the user, if the notice reports one.
    said_by_person: str | None = None
    # The parts of `text` that are sources for figures: a staff note, or a call's outcome.
    note: str | None = None
    outcome: tuple[ToolCall, ToolResult] | None = None
    # Whether it is the first message of a restarted context.
    is_restart: bool = False
    # With `is_restart`: by fingerprint, the ids of the writes made for the current user message.
    write_ids: dict[str, str] = {}
    # Whether it reports that a person has closed the conversation's case.
    is_handback: bool = False
    # `text` is a reply's `gate_text`. It is for the user, and is never in a prompt.
    is_gate_text: bool = False


class Turn(Struct, frozen=True, omit_defaults=True, tag_field="role", tag="model"):
    """One response of the model: its text, tool calls, stop reason and cost."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "done"
    cost_usd: Decimal = Decimal(0)
    native: Native | None = None
    # `text` contains a date or an amount with no source, so the user must not see it.
    is_withheld: bool = False


class Results(Struct, frozen=True, tag_field="role", tag="results"):
    """One result for each call of the preceding turn, in the same order."""

    results: tuple[ToolResult, ...]


Message = UserText | Notice | Turn | Results


class Prompt(Struct, frozen=True):
    """The input for one turn."""

    instructions: str
    tools: Sequence[Tool]
    messages: Sequence[Message]
    # How many turns the model has taken in this conversation, summaries not counted.
    step: int = 0
    purpose: Literal["reply", "summary"] = "reply"


class Model(Protocol):
    """The interface that `Agent` requires of a model. It must be thread-safe."""

    @property
    def name(self) -> str:
        """The model's name in the audit log and on the command line."""

    def respond(self, prompt: Prompt, on_text: OnText | None = None) -> Turn:
        """Return the next turn for `prompt`, streaming text to `on_text`, or raise `ModelError`."""
