"""Snapshots of the instructions and tools that a context began with.

They are stored with the conversation, because a provider binds the model's thinking to them. The
gate still applies the current policy to each call.
"""

import hashlib

import msgspec

from handrail.actor import Actor
from handrail.agent.models.protocol import Tool
from handrail.agent.prompts import BASE_INSTRUCTIONS
from handrail.gate import Gate
from handrail.ledger.stores import conversations

_MAX_CACHED_DIGESTS = 1000


class PromptSnapshot(msgspec.Struct, frozen=True):
    """The `instructions` and `tools` of every request in one context."""

    instructions: str
    tools: list[Tool]


class PromptStore:
    """Stores prompt snapshots by digest in the ledger of `gate`, and caches them."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._snapshots: dict[str, PromptSnapshot] = {}
        self._digests: dict[tuple[str, frozenset[str]], str] = {}

    def save_snapshot(self, actor: Actor) -> str:
        """Store the current policy's snapshot for `actor`, and return its digest."""
        policy = self._gate.policy
        key = (policy.hash, frozenset(actor.roles))
        if digest := self._digests.get(key):
            return digest
        instructions = f"{policy.agent.instructions.strip()}\n\n{BASE_INSTRUCTIONS}".strip()
        tools = [Tool(**tool) for tool in self._gate.tools(actor)]
        body = msgspec.json.encode(PromptSnapshot(instructions, tools))
        digest = hashlib.sha256(body).hexdigest()
        with self._gate.ledger.write() as transaction:
            conversations.save_prompt(transaction, digest, body.decode())
        if len(self._digests) > _MAX_CACHED_DIGESTS:
            self._digests.clear()
        self._digests[key] = digest
        return digest

    def load_snapshot(self, digest: str) -> PromptSnapshot:
        """Return the stored snapshot with `digest`."""
        if digest not in self._snapshots:
            with self._gate.ledger.read() as transaction:
                body = conversations.load_prompt(transaction, digest)
            self._snapshots[digest] = msgspec.json.decode(body, type=PromptSnapshot)
        return self._snapshots[digest]
