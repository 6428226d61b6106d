"""The interface between the gate and its executors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from msgspec import Struct

from handrail.actor import Actor


@dataclass(frozen=True)
class CallContext:
    """The current call, passed to a function parameter of this type. The model can't set it."""

    # Stable across retries, so it serves as an idempotency key.
    id: str
    actor: Actor
    conversation: str | None


class Job(Struct, frozen=True):
    """An executor's input: a call's `context` and `args`, and its `request` if it has a route."""

    context: CallContext
    args: dict[str, Any]
    request: dict[str, Any] | None
    is_write: bool
    # Functions only. With None, the function runs on the caller's thread with no timeout.
    timeout_seconds: float | None = None
    # Receives the outcome of a function that ends after its timeout.
    on_late_outcome: Callable[["Outcome"], None] = lambda outcome: None


class Outcome(Struct, frozen=True):
    """An executor's result. `failed` guarantees no effect. An `unknown` read counts as failed."""

    status: Literal["done", "failed", "unknown"]
    result: Any = None
    # Written by Handrail. It contains no text from the service.
    reason: str | None = None
    # The error from the service or function, for the requester.
    explanation: Any = None
    # For auditors only.
    detail: str | None = None
    retry_after: float | None = None
    # The cause is temporary, such as a refused connection or a 429, so a later attempt may succeed.
    is_transient: bool = False
    # The HTTP header or status which shows that `result` is one page of several.
    next_page_marker: str | None = None


class Executor(Protocol):
    """Runs the calls of an action."""

    def run(self, job: Job) -> Outcome:
        """Execute `job` once, and return its outcome."""
