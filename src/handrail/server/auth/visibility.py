"""Loading the calls, cases and conversations that a principal may see."""

from handrail.agent.conversation_view import ConversationView
from handrail.agent.managed_conversations import build_not_found_error
from handrail.errors import NotFound
from handrail.gate import load_call_or_case
from handrail.ledger.db.database import Ledger, Transaction
from handrail.ledger.stores import calls, server_conversations
from handrail.ledger.stores.calls import CallRecord
from handrail.ledger.stores.cases import Case
from handrail.server.auth.principal import Principal


def load_visible_call(
    transaction: Transaction, principal: Principal, call_id: str, end_user: str | None = None
) -> CallRecord:
    """Return the call `call_id`. Raises NotFound unless `principal` as `end_user` may read it."""
    record = calls.find_call(transaction, call_id)
    if record and (principal.is_owner(record.actor, end_user) or principal.may_review_call(record)):
        return record
    raise NotFound(f"There is no call {call_id[:100]!r} of yours.")


def load_visible_item(
    transaction: Transaction, principal: Principal, item_id: str
) -> CallRecord | Case:
    """Return the call or case `item_id`. Raises NotFound unless `principal` may see it."""
    record = load_call_or_case(transaction, item_id)
    if isinstance(record, CallRecord):
        return load_visible_call(transaction, principal, item_id)
    if not principal.may_decide(record.actor, record.approvers):
        raise NotFound(f"There is no item {item_id!r} of yours.")
    return record


def check_requester(ledger: Ledger, principal: Principal, call_id: str, actor_id: str) -> None:
    """Raise NotFound if `principal` acts as `actor_id` on a `call_id` in `ledger` it can't see.

    The gate identifies a requester by id alone, and users of different back ends may share an id.
    """
    with ledger.read() as transaction:
        record = calls.find_call(transaction, call_id)
        if principal.backend or (record and record.actor["id"] == actor_id):
            load_visible_call(transaction, principal, call_id, actor_id)


def load_visible_conversation(
    transaction: Transaction, principal: Principal, conversation: str, end_user: str | None = None
) -> ConversationView:
    """Return `conversation`. Raises NotFound unless `principal` as `end_user` may read it."""
    view = ConversationView.load(transaction, conversation)
    if view and (
        principal.is_owner(view.state.actor, end_user)
        or may_review_conversation(transaction, principal, view)
    ):
        return view
    raise build_not_found_error(conversation)


def list_own_conversations(
    transaction: Transaction, principal: Principal, end_user: str | None
) -> list[ConversationView]:
    """Return the recent conversations of `principal`, or of a back end's `end_user`."""
    entries = server_conversations.list_recent_entries(
        transaction, end_user or principal.id, principal.backend
    )
    views = (ConversationView.load(transaction, entry.conversation) for entry in entries)
    return [view for view in views if view and principal.is_owner(view.state.actor, end_user)]


def may_review_conversation(
    transaction: Transaction, principal: Principal, view: ConversationView
) -> bool:
    """Return whether `principal` is an admin, or may decide an open item in `view`."""
    if principal.has_role_or_admin():
        return True
    case = view.find_open_case(transaction)
    return bool(case and principal.may_decide(case.actor, case.approvers)) or any(
        record.status in calls.OPEN and principal.may_review_call(record)
        for record in view.load_open_calls(transaction)
    )
