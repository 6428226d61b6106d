"""The errors that Handrail raises. A denial is a call's status, and never one of these."""

from collections.abc import Sequence


class HandrailError(Exception):
    """An expected error. Its message says what happened and what to do next.

    `code` identifies the kind of error, and is stable across releases.
    """

    code = "invalid_request"


class PolicyError(HandrailError):
    """A policy is invalid."""

    code = "invalid_policy"


class LedgerError(HandrailError):
    """The ledger can't be opened, read or written."""

    code = "ledger_unavailable"


class RateLimited(HandrailError):
    """An actor has sent more messages than the policy allows. The message was not stored."""

    code = "rate_limited"


class NotFound(HandrailError):
    """The named resource doesn't exist, or belongs to another actor."""

    code = "not_found"


class NoSuchConversation(NotFound):
    """A conversation doesn't exist, or belongs to another actor."""


class AuthorizationError(HandrailError):
    """An actor is not authorized for an operation. A refused decision on a call is audited."""

    code = "not_authorized"


class InvalidEditError(AuthorizationError):
    """An approver's edit has arguments that the action doesn't accept."""

    code = "invalid_edit"


class StateConflictError(HandrailError):
    """A call or a case is not in the state that the operation requires."""

    code = "state_conflict"


class StaleRevisionError(StateConflictError):
    """A call has changed since the revision that the decider saw."""

    code = "stale_revision"


class ModelError(HandrailError):
    """The model gave no usable reply. The conversation is saved, and can be resumed."""

    code = "model_error"
    conversation: str | None = None
    # The status of each write that was made before the failure, as in a reply.
    receipts: Sequence[str] = ()


class SandboxError(HandrailError):
    """A sandbox can't be started or used. A cell that fails is a result, and not an error."""

    code = "sandbox_error"


class ActionFailed(HandrailError):
    """Raised by an action's function to report that it certainly had no effect.

    The requester and the model see the message.
    """

    code = "action_failed"


def build_missing_extra_error(extra: str, purpose: str) -> HandrailError:
    """The error for a feature, described by `purpose`, whose `extra` is not installed."""
    return HandrailError(
        f"{purpose} needs the `{extra}` extra. "
        f'In a clone of Handrail, run: pip install ".[{extra}]"'
    )
