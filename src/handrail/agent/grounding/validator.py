"""The check on dates and amounts, as the agent loop's `OutputValidator`."""

from handrail.agent import prompts
from handrail.agent.conversation import Conversation
from handrail.agent.grounding.check import GroundingCheck
from handrail.agent.grounding.sources import SourceIndex
from handrail.agent.grounding.stream_buffer import StreamBuffer
from handrail.agent.models.protocol import Notice, OnText
from handrail.agent.prompt_store import PromptStore
from handrail.policy.policy import Policy


class GroundingValidator:
    """Rejects text with a date or an amount that has no source in `conversation` or its prompt."""

    def __init__(self, conversation: Conversation, policy: Policy, store: PromptStore) -> None:
        self._conversation, self._policy, self._store = conversation, policy, store

    def start_turn(self, on_text: OnText | None) -> OnText | None:
        """Return a callback that buffers each figure until it is verified, then calls `on_text`."""
        self._check = GroundingCheck(self._load_sources)
        self._buffer = StreamBuffer(self._check, on_text) if on_text else None
        return self._buffer.add_chunk if self._buffer else None

    def validate_text(self, text: str) -> Notice | None:
        """Return a notice that lists the unsourced figures in `text`, or else flush the stream."""
        if figures := self._check.find_unsourced_figures(text):
            return prompts.build_unsourced_notice(figures)
        if self._buffer:
            self._buffer.flush_remaining(text)
        return None

    def prepare_restart(self) -> None:
        """Index the figures in the context, so that they remain sources after it is replaced."""
        self._load_sources().load_recent_index()

    def _load_sources(self) -> SourceIndex:
        snapshot = self._store.load_snapshot(self._conversation.state.prompt_digest)
        return SourceIndex(self._conversation, self._policy, snapshot)
