"""Indexes the parts of a conversation that are valid sources for a date or an amount.

Each message is indexed once, when a reply first needs it. The index is part of the conversation's
state, so it survives summaries and needs no commit of its own.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from handrail.agent.conversation import Conversation
from handrail.agent.grounding import json_values
from handrail.agent.grounding.index import index_text, truncate_index
from handrail.agent.grounding.json_values import JsonIndexer
from handrail.agent.models import protocol
from handrail.agent.models.protocol import Message, Notice, Results, Turn, UserText
from handrail.agent.prompt_store import PromptSnapshot
from handrail.exact_json import map_scalars
from handrail.ledger.stores.calls import OPEN
from handrail.policy.policy import Policy

# Bounded, because each commit writes the state. Evicted terms are rebuilt from the history.
MAX_INDEX_LENGTH = 12_000
_MAX_ECHOES = 50
_SOURCE_KEYWORDS = ("description", "maximum", "default", "const", "enum")


class SourceIndex:
    """The indexes of `conversation` and of its `prompt`. `policy` identifies writes."""

    def __init__(self, conversation: Conversation, policy: Policy, prompt: PromptSnapshot) -> None:
        self._conversation = conversation
        self._policy = policy
        prompt_text = "\n".join(_collect_prompt_texts(prompt))
        self.prompt_index, self._uses_minor_units = _index_prompt(prompt_text)
        self._full_index: str | None = None

    def load_recent_index(self) -> str:
        """Index any new messages, and return the stored index, newest line last."""
        conversation, state = self._conversation, self._conversation.state
        if state.figures_read < state.length:
            first = max(state.figures_read - state.context_start, 0)
            turn = conversation.stored_context[first - 1] if first else None
            self.add_lines(list(self._index_messages(conversation.stored_context[first:], turn)))
            state.has_more_figures |= state.figures_read < state.context_start
            state.figures_read = state.length
        return state.figures

    def load_full_index(self) -> str:
        """Return the index of the whole history, or "" if the stored index is complete."""
        if self._full_index is None and self._conversation.state.has_more_figures:
            history = self._conversation.load_history()
            self._full_index = "\n".join(self._index_messages(history, None))
        return self._full_index or ""

    def add_lines(self, lines: list[str]) -> None:
        """Move or append `lines` to the end of the stored index, evicting the oldest terms."""
        state = self._conversation.state
        new_lines = dict.fromkeys(filter(None, lines))
        if not new_lines:
            return
        retained_lines = [line for line in state.figures.splitlines() if line not in new_lines]
        index = "\n".join([*retained_lines, *new_lines])
        if len(index) > MAX_INDEX_LENGTH:
            index, state.has_more_figures = truncate_index(index, MAX_INDEX_LENGTH), True
        state.figures = index

    def _index_messages(self, messages: list[Message], previous: Message | None) -> Iterator[str]:
        for message in messages:
            if isinstance(message, UserText):
                yield from index_text(message.text)
            elif isinstance(message, Notice) and message.outcome:
                yield from self._index_call(*message.outcome)
            elif isinstance(message, Notice):
                yield from index_text(message.said_by_person or message.note or "")
            elif isinstance(message, Results) and isinstance(previous, Turn):
                for call, result in zip(previous.calls, message.results, strict=False):
                    yield from self._index_call(call, result)
            previous = message

    def _index_call(self, call: protocol.ToolCall, result: protocol.ToolResult) -> list[str]:
        args = json_values.parse_partial_json(call.arguments.strip())
        output = json_values.parse_partial_json(result.text[: result.truncated_at or None])
        free_text: list[str] = []
        values = map_scalars(args, lambda leaf: _extract_free_text(leaf, free_text))
        # Match line by line, because a result may escape or join the lines.
        argument_lines = (line.strip() for text in free_text for line in text.splitlines())
        echoes = [line for line in argument_lines if " " in line and any(index_text(line))]
        lines = JsonIndexer(self._uses_minor_units, echoes[:_MAX_ECHOES]).build_index(output)
        is_gate_status = isinstance(output, dict) and "call" in output
        is_open = is_gate_status and str(output.get("status")) in OPEN
        if result.is_error or is_open:
            # An error may state a limit, but it may also quote the model's arguments.
            sent_values = json_values.collect_term_values(f"{call.name} {call.arguments}", args)
            lines = _remove_terms(lines, sent_values)
        action = self._policy.actions.get(call.name)
        if action and action.is_write and (is_open or not result.is_error):
            # The write is held or was sent, so the reply may report its arguments.
            lines[:0] = JsonIndexer(self._uses_minor_units).build_index(values)
        return lines


def _extract_free_text(value: Any, free_text: list[str]) -> Any:
    if isinstance(value, str) and not json_values.is_single_figure(value):
        free_text.append(value)
        return None
    return value


def _remove_terms(lines: list[str], values: set[str]) -> list[str]:
    return [
        "".join(f"{term} " for term in line.split() if term[1:] not in values) for line in lines
    ]


def _collect_prompt_texts(prompt: PromptSnapshot) -> Iterator[str]:
    yield prompt.instructions
    for tool in prompt.tools:
        yield tool.description
        yield from _collect_schema_texts(tool.parameters)


def _collect_schema_texts(schema: Any) -> Iterator[str]:
    """Yield the descriptions and example values in `schema`. `multipleOf: 0.01` is not a price."""
    for key, part in schema.items() if isinstance(schema, dict) else ():
        if key in _SOURCE_KEYWORDS and not isinstance(part, dict):
            yield from map(str, part if isinstance(part, list) else [part])
        else:
            for child in part if isinstance(part, list) else [part]:
                yield from _collect_schema_texts(child)


@lru_cache(maxsize=64)
def _index_prompt(text: str) -> tuple[str, bool]:
    lines = [line for part in text.splitlines() for line in index_text(part) if line]
    lowered = text.lower()
    uses_minor_units = any(phrase in lowered for phrase in ("in cents", "in pence", "minor unit"))
    return "\n".join(dict.fromkeys(lines)), uses_minor_units
