"""The reply to a user, as a value and as a stream of chunks."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from handrail.agent.models.protocol import OnText
from handrail.escaping import abbreviate_text, escape_line, escape_prose
from handrail.exact_json import dumps
from handrail.gate import Call
from handrail.ledger.stores.calls import Status
from handrail.policy.names import ESCALATE

_MAX_VALUE_LENGTH = 200
_MAX_ARGUMENTS_LENGTH = 10_000


class ReplyStatus(StrEnum):
    """Whether a conversation waits for a call's outcome, for a person, or for neither."""

    ANSWERED = "answered"
    WAITING = "waiting"
    ESCALATED = "escalated"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Reply:
    """The result of `Agent.send` or `Agent.resume`. Show `text` to the user."""

    conversation: str
    status: ReplyStatus
    # `model_text`, or Handrail's message if the conversation is escalated, and then `gate_text`.
    text: str
    # The calls made or settled since the last reply, then any that are still open.
    calls: list[Call]
    # The gate's status for each write, with its arguments and the reason.
    receipts: list[str]
    # The model's answer alone. Empty if it gave none.
    model_text: str = ""
    # The gate's sentences about this turn's writes. Empty if all are done as requested.
    gate_text: str = ""

    @property
    def text_before_gate_text(self) -> str:
        """`text` without `gate_text`: the model's answer, or the escalation message."""
        if not self.gate_text:
            return self.text
        return self.text.removesuffix(self.gate_text).removesuffix("\n\n")

    def __str__(self) -> str:
        """Quote the model's lines, so that none can imitate the gate's lines that follow."""
        lines = [f"> {line}" for line in escape_prose(self.text_before_gate_text).split("\n")]
        lines += [f"[handrail] {escape_line(self.gate_text)}"] if self.gate_text else []
        return "\n".join([*lines, *(f"[gate] {receipt}" for receipt in self.receipts)])


class ReplyStream:
    """Forwards the model's chunks to `on_text`, then the gate text to it or to `on_gate_text`."""

    def __init__(self, on_text: OnText | None, on_gate_text: OnText | None) -> None:
        self.has_started = False
        self._on_text = on_text
        self._on_gate_text = on_gate_text
        self._separator = ""
        self._callback_error: Exception | None = None

    def start_turn(self) -> OnText | None:
        """Return the callback for a new paragraph's chunks, or None if nothing receives them."""
        self._separator = "\n\n" if self.has_started else ""
        return self._write_chunk if self._on_text else None

    def write_gate_text(self, gate_text: str) -> None:
        """Forward `gate_text`, unless it is empty. Raises what the callback raises."""
        if gate_text and self._on_gate_text:
            self._on_gate_text(gate_text)
        elif gate_text and (write_chunk := self.start_turn()):
            write_chunk(gate_text)
            self.raise_callback_error()

    def raise_callback_error(self) -> None:
        """Raise the exception that `on_text` raised, if any."""
        if self._callback_error:
            raise self._callback_error

    def _write_chunk(self, chunk: str) -> None:
        # `_on_text` is restored only if it returns, so a callback that raised is not called again.
        on_text, self._on_text = self._on_text, None
        if on_text is None:
            return
        chunk, self._separator = self._separator + chunk, ""
        self.has_started = self.has_started or bool(chunk)
        try:
            on_text(chunk)
            self._on_text = on_text
        except Exception as error:
            # The turn is billed either way, so it is finished and stored first.
            self._callback_error = error


def format_receipts(calls: list[Call]) -> list[str]:
    """Return one line for each write among `calls`, with its status, arguments and reason."""
    return [_format_receipt(c) for c in calls if c.effect == "write" and c.action != ESCALATE]


def _format_receipt(call: Call) -> str:
    if isinstance(call.args, dict):
        # Each value is truncated separately, so that a long reason can't displace the amount.
        pairs = (f"{dumps(name)}:{_format_value(value)}" for name, value in call.args.items())
        arguments = f"{{{','.join(pairs)[:_MAX_ARGUMENTS_LENGTH]}}}"
    else:
        arguments = _format_value(call.args)
    # The status comes first, where no text of the model's can imitate it.
    line = f"{call.status.upper()}: {call.action} {arguments}"
    if call.status is not Status.DONE and call.reason:
        line += f" {call.reason}"
    return escape_line(line)


def _format_value(value: Any) -> str:
    return abbreviate_text(dumps(value), _MAX_VALUE_LENGTH)
