"""The part of a stored conversation that its user may see."""

from collections.abc import Sequence
from typing import TypeGuard

from msgspec.structs import replace

from handrail.agent.conversation import get_gate_text
from handrail.agent.gate_text import append_gate_text
from handrail.agent.models.protocol import Message, Notice, Turn, UserText

ShownMessage = UserText | Turn | Notice


def said_to_user(messages: Sequence[Message]) -> list[tuple[int, ShownMessage]]:
    """Return the user's, the model's and staff's visible `messages`, each with its index.

    Show only `text`, and of a `Notice` only `said_by_person`. As in `Reply.text`, the gate's text
    ends the `Turn` that it follows. Where it follows none, it is returned as a `Turn` of its own.
    """
    shown: list[tuple[int, ShownMessage]] = []
    context: list[Message] = []
    for index, message in enumerate(messages):
        if not (gate_text := get_gate_text(message)):
            if _is_shown(message, context):
                shown.append((index, message))
            context.append(message)
        elif shown and shown[-1][0] == index - 1 and isinstance(turn := messages[index - 1], Turn):
            shown[-1] = (index - 1, replace(turn, text=append_gate_text(turn.text, gate_text)))
        else:
            shown.append((index, Turn(gate_text)))
    return shown


def _is_shown(message: Message, preceding: list[Message]) -> TypeGuard[ShownMessage]:
    if isinstance(message, Turn):
        is_complete = message.stop in ("done", "paused")
        return is_complete and not message.is_withheld and bool(message.text.strip())
    if isinstance(message, Notice):
        return message.said_by_person is not None
    match preceding[-2:]:
        # A new context begins with a restart notice and a copy of the unanswered message.
        case [original, Notice(is_restart=True)] if original == message:
            return False
    return isinstance(message, UserText)
