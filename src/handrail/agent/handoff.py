"""Staff answers in an escalated conversation."""

from handrail.actor import Actor
from handrail.agent import prompts
from handrail.agent.conversation import Conversation
from handrail.errors import HandrailError, StateConflictError
from handrail.gate import load_decidable_case, log_case, validate_note
from handrail.ledger import locks
from handrail.ledger.db.database import Ledger


def append_staff_answer(ledger: Ledger, case_id: str, by: Actor, text: str) -> None:
    """Append `text` from `by` to the conversation of `case_id` in `ledger`, which stays escalated.

    Raises `HandrailError` if `text` is invalid, `by` may not decide the case, or the case has no
    conversation, and `StateConflictError` if the conversation has not recorded the case yet.
    """
    if not text.strip():
        raise HandrailError("An answer can't be empty.")
    text = validate_note(text)
    with ledger.read() as transaction:
        case = load_decidable_case(transaction, case_id, by)
    if not (case.conversation and case.actor):
        raise HandrailError(f"Case {case_id} has no conversation to answer in.")
    with locks.hold_lease(ledger, locks.CONVERSATION_RENEWAL, case.conversation) as worker:
        conversation = Conversation(ledger, case.conversation, worker)
        with conversation.acquire_lease(Actor(**case.actor), may_create=False) as transaction:
            load_decidable_case(transaction, case_id, by)
            if conversation.state.case != case_id:
                raise StateConflictError(
                    f"The agent has not yet released the conversation to {case_id}. Try again."
                )
            conversation.append(prompts.build_staff_notice(text))
            log_case(transaction, case, "answered", text, by)
        conversation.commit_changes(release=True)
