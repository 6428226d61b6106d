"""Building events, and the jobs that deliver them."""

from dataclasses import replace
from typing import Any
from urllib.parse import quote

from handrail.agent.managed_conversations import Conversation, Said
from handrail.agent.reply import Reply
from handrail.gate import Call, build_mask, mask_case_text
from handrail.ledger.db.database import Transaction, generate_id
from handrail.ledger.stores.calls import CallRecord, Status
from handrail.ledger.stores.cases import Case
from handrail.ledger.stores.outbox import Job
from handrail.server.jobs.delivery import Destination, Event
from handrail.server.settings import EventType


def build_call_event(kind: EventType, record: CallRecord) -> Event:
    """Return the event of type `kind` for the call `record`, with sensitive values masked."""
    needs_approval = record.status is Status.PENDING and record.hold.needs_approval
    predicate = {
        "call.held": "waits for approval" if needs_approval else None,
        "call.unknown": "may or may not have happened",
    }.get(kind, f"is {record.status}")
    summary, path = predicate and f"A call to {record.action} {predicate}.", f"items/{record.id}"
    return Event(kind, summary, path, _mask_call(record), record.actor, record.conversation)


def _mask_call(record: CallRecord) -> Call:
    call, mask = Call.from_record(record), build_mask(record)
    args = call.args if record.masked_args is None else record.masked_args
    return replace(call, args=mask(args), reason=mask(call.reason), result=mask(call.result))


def build_case_event(transaction: Transaction, case: Case) -> Event:
    """Return the event for the escalation or alert `case`, with sensitive values masked."""
    reason = mask_case_text(transaction, case, case.reason)
    data = {"id": case.id, "actor": case.actor and case.actor["id"], "reason": reason}
    is_alert = case.kind == "alert"
    return Event(
        "cost.alert" if is_alert else "conversation.escalated",
        case.reason if is_alert else "A conversation needs a person.",
        f"items/{case.id}",
        {**data, "conversation": case.conversation},
        case.actor,
        case.conversation,
    )


def build_reply_event(
    reply: Reply, history: Conversation, messages: list[Said], actor: dict[str, Any]
) -> Event:
    """Return the event for the late `reply` to `actor`, with `history` and unsent `messages`."""
    # The calls come from `history`: the reply's own may have gone to a disconnected client.
    data = {
        **vars(reply),
        "actor": history.actor,
        "calls": history.calls,
        "receipts": history.receipts,
        "messages": messages,
    }
    summary, path = "There is a reply in a conversation.", f"conversations/{history.conversation}"
    return Event("conversation.reply", summary, path, data, actor, history.conversation)


def has_subscriber(destinations: list[Destination], kind: EventType) -> bool:
    """Return whether one of `destinations` receives events of type `kind`."""
    return any(kind in destination.events for destination in destinations)


def build_deliveries(
    destinations: list[Destination], public_url: str, event: Event, now: float
) -> list[Job]:
    """Return jobs that send `event` at `now` to subscribed `destinations`, with `public_url`."""
    link = f"{public_url}/console/{quote(event.console_path)}"
    return [
        Job(generate_id("msg"), destination.queue, body)
        for destination in destinations
        if event.type in destination.events and (body := destination.build_body(event, link, now))
    ]
