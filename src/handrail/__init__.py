"""Let a language model act on real systems without being trusted."""

from typing import TYPE_CHECKING

from handrail.errors import (
    ActionFailed,
    HandrailError,
    LedgerError,
    ModelError,
    PolicyError,
    RateLimited,
    SandboxError,
)
from handrail.lazy import build_lazy_getattr

if TYPE_CHECKING:
    from handrail.actor import Actor
    from handrail.agent.agent import Agent
    from handrail.agent.reply import Reply
    from handrail.analysis import analyze
    from handrail.executors.protocol import CallContext
    from handrail.gate import Call, Gate
    from handrail.ledger.stores.calls import ReasonCode, Status
    from handrail.sandbox import Cell, Sandbox

# Loaded on first use, so that each command pays only for what it needs.
_NAMES_BY_MODULE = {
    "actor": "Actor",
    "agent.agent": "Agent",
    "agent.reply": "Reply",
    "analysis": "analyze",
    "executors.protocol": "CallContext",
    "gate": "Call Gate",
    "ledger.stores.calls": "ReasonCode Status",
    "sandbox": "Cell Sandbox",
}

__all__ = [
    "ActionFailed",
    "Actor",
    "Agent",
    "Call",
    "CallContext",
    "Cell",
    "Gate",
    "HandrailError",
    "LedgerError",
    "ModelError",
    "PolicyError",
    "RateLimited",
    "ReasonCode",
    "Reply",
    "Sandbox",
    "SandboxError",
    "Status",
    "analyze",
]

if not TYPE_CHECKING:
    __getattr__ = build_lazy_getattr(__name__, _NAMES_BY_MODULE)
