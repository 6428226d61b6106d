"""The gate's interface. Other packages import only from here.

A call's path starts in `pipeline.py`.
"""

from typing import TYPE_CHECKING

from handrail.lazy import build_lazy_getattr
from handrail.ledger.stores.calls import Call

if TYPE_CHECKING:
    from handrail.gate.admin import MAX_NOTE_LENGTH, GateAdmin, validate_note
    from handrail.gate.cases import close_case, load_decidable_case, log_case, open_case
    from handrail.gate.decision import MAX_ARGUMENT_BYTES
    from handrail.gate.execution import detachable_runner
    from handrail.gate.gate import MAX_MESSAGE_LENGTH, Gate
    from handrail.gate.inbox import (
        Item,
        ItemKind,
        build_call_item,
        build_case_item,
        count_items,
        filter_item,
        iterate_calls,
        iterate_items,
        list_items,
        load_call_or_case,
        reassign_items,
    )
    from handrail.gate.mcp_services import build_pin, create_mcp_service, get_used_tools, load_pins
    from handrail.gate.origins.recorder import mask_case_text
    from handrail.gate.pipeline import MAX_WAIT_SECONDS, TransactionHook
    from handrail.gate.simulation.dry_run import DryRun
    from handrail.gate.simulation.policy_tests import PolicyTestResult
    from handrail.gate.simulation.replay import ReplayFinding
    from handrail.gate.snapshot import list_limit_usage
    from handrail.gate.transitions import FINAL_EVENTS, build_mask, find_current_call

# Loaded on first use, so that a command such as `freeze` doesn't import the policy's libraries.
_NAMES_BY_MODULE = {
    "admin": "GateAdmin MAX_NOTE_LENGTH validate_note",
    "cases": "close_case load_decidable_case log_case open_case",
    "decision": "MAX_ARGUMENT_BYTES",
    "execution": "detachable_runner",
    "gate": "Gate MAX_MESSAGE_LENGTH",
    "inbox": "Item ItemKind build_call_item build_case_item count_items filter_item "
    "iterate_calls iterate_items list_items load_call_or_case reassign_items",
    "mcp_services": "build_pin create_mcp_service get_used_tools load_pins",
    "origins.recorder": "mask_case_text",
    "pipeline": "MAX_WAIT_SECONDS TransactionHook",
    "simulation.dry_run": "DryRun",
    "simulation.policy_tests": "PolicyTestResult",
    "simulation.replay": "ReplayFinding",
    "snapshot": "list_limit_usage",
    "transitions": "FINAL_EVENTS build_mask find_current_call",
}

if not TYPE_CHECKING:
    __getattr__ = build_lazy_getattr(__name__, _NAMES_BY_MODULE)
