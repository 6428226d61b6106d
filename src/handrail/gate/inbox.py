"""The inbox: the ledger's queues of open calls and cases, read as one list, oldest first."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, get_args

from handrail.actor import Actor, get_via
from handrail.errors import HandrailError, NotFound
from handrail.exact_json import decode
from handrail.gate import transitions
from handrail.ledger.db.database import Ledger, Transaction, to_datetime
from handrail.ledger.stores import calls, cases, conversations
from handrail.ledger.stores.calls import CallRecord, ReasonCode, Status
from handrail.ledger.stores.cases import Case
from handrail.ledger.stores.queues import PAGE_SIZE, START_POSITION, Position, Queue

if TYPE_CHECKING:
    from handrail.policy.policy import Policy

# An `approved` call waits for the program that has its function, or for its service.
ItemKind = Literal["pending", "approved", "unknown", "escalation", "alert"]
_Row = TypeVar("_Row", CallRecord, Case)
_QUEUE_TABLES = ((calls.QUEUES, calls.list_queued_calls), (cases.QUEUES, cases.list_queued_cases))


@dataclass(frozen=True)
class Item:
    """A call or a case that awaits a decision, with the details that its decider may see."""

    id: str
    kind: ItemKind
    created_at: datetime
    reason: str | None
    approvers: list[str]
    actor: dict[str, Any] | None
    conversation: str | None
    status: Status | None = None
    action: str | None = None
    args: Any = None
    waiting_for: tuple[str, ...] = ()
    revision: int = 0
    expires_at: datetime | None = None
    retried_at: datetime | None = None
    # Written by the model, and not verified.
    stated_reason: str | None = None
    held_because: list[str] = field(default_factory=list)
    origins: list[dict[str, Any]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    request: dict[str, Any] | None = None
    transcript: list[dict[str, Any]] = field(default_factory=list)
    # The arguments that the service or function does not receive.
    unsent_arguments: list[str] = field(default_factory=list)
    # The code of each entry of `held_because`.
    hold_codes: list[ReasonCode] = field(default_factory=list)


def list_items(
    ledger: Ledger, actor: Actor | None, kind: ItemKind | None, after: str | None, limit: int | None
) -> list[Item]:
    """Return the first `limit` items of `iterate_items(ledger, actor, kind, after)`."""
    return list(islice(iterate_items(ledger, actor, kind, after), limit))


def iterate_items(
    ledger: Ledger, actor: Actor | None, kind: ItemKind | None, after: str | None
) -> Iterator[Item]:
    """Yield the items of `kind` in `ledger` that wait for `actor`, starting after the id `after`.

    None disables a filter. Raises `HandrailError` for an unknown `kind`, `NotFound` for `after`.
    """
    all_kinds = get_args(ItemKind)
    if kind not in (None, *all_kinds):
        raise HandrailError(f"`{kind}` is not a kind. Choose from: {', '.join(all_kinds)}.")
    kinds = all_kinds if kind is None else (kind,)
    start = START_POSITION
    with ledger.read() as transaction:
        if after is not None:
            start = _get_position(load_call_or_case(transaction, after))
        loaders: list[Callable[..., list[Any]]] = [
            partial(list_page, queue=queue)
            for queues, list_page in _QUEUE_TABLES
            for queue in queues.list_queues(transaction)
            if queue.kind in kinds and _is_decidable(queue, actor)
        ]
    if actor and "pending" in kinds:
        loaders.append(partial(calls.list_pending_calls, actor_id=actor.id))
    # Two loaders may return the same call.
    for _, (row, *_) in groupby(_merge_pages(ledger, loaders, start), _get_position):
        if isinstance(row, CallRecord):
            item = build_call_item(row)
        else:
            with ledger.read() as transaction:
                item = build_case_item(transaction, row)
        if visible := item if actor is None else filter_item(item, actor):
            yield visible


def iterate_calls(ledger: Ledger, statuses: Collection[str]) -> Iterator[CallRecord]:
    """Return an iterator over the open calls in `ledger` with one of `statuses`, oldest first."""
    with ledger.read() as transaction:
        queues = calls.QUEUES.list_queues(transaction)
    selected = [queue for queue in queues if queue.kind in statuses]
    loaders = [partial(calls.list_queued_calls, queue=queue) for queue in selected]
    return _merge_pages(ledger, loaders, START_POSITION)


def count_items(
    ledger: Ledger, actor: Actor | None = None, *, max_count: int | None
) -> Counter[str]:
    """Count each kind of item in `ledger` for `actor`, up to `max_count` per queue."""
    counts: Counter[str] = Counter()
    with ledger.read() as transaction:
        for queues, _ in _QUEUE_TABLES:
            for queue in queues.list_queues(transaction):
                if _is_decidable(queue, actor):
                    counts[queue.kind] += queues.count_rows(transaction, queue, max_count)
    return counts


def load_call_or_case(transaction: Transaction, item_id: str) -> CallRecord | Case:
    """Return the call or the case `item_id`, open or not. Raises `NotFound`."""
    row = calls.find_call(transaction, item_id) or cases.find_case(transaction, item_id)
    if not row:
        raise NotFound(f"There is no item {item_id!r}.")
    return row


def build_call_item(record: CallRecord) -> Item:
    """Return the item for the open call `record`."""
    hold, evaluation, retried_at = record.hold, record.evaluation, record.execution.retried_at
    is_unknown = record.status is Status.UNKNOWN
    return Item(
        id=record.id,
        kind=cast(ItemKind, record.status.value),
        created_at=to_datetime(record.created_at),
        reason=record.reason,
        approvers=hold.approvers,
        actor=record.actor,
        conversation=record.conversation,
        status=record.status,
        action=record.action,
        args=record.intended_args,
        waiting_for=record.missing_consents,
        revision=hold.revision,
        expires_at=None if is_unknown else to_datetime(hold.expires_at),
        retried_at=to_datetime(retried_at) if retried_at else None,
        stated_reason=record.stated_reason,
        held_because=[] if is_unknown else hold.reasons,
        hold_codes=[] if is_unknown else hold.codes,
        origins=evaluation.origins,
        facts=evaluation.facts,
        request=None if hold.edit else evaluation.request,
        unsent_arguments=evaluation.unsent_arguments,
    )


def build_case_item(transaction: Transaction, case: Case) -> Item:
    """Return the item for `case`, with the transcript of its conversation."""
    transcript = []
    row = conversations.find_conversation(transaction, case.conversation or "")
    # Any caller can name a conversation, so check its owner.
    if row and case.actor and row.actor == transaction.digest(case.actor["id"]):
        transcript = [decode(body) for body in conversations.load_messages(transaction, row.id)]
        for message in transcript:
            message.pop("native", None)
    return Item(
        id=case.id,
        kind=case.kind,
        created_at=to_datetime(case.created_at),
        reason=case.reason,
        approvers=case.approvers,
        actor=case.actor,
        conversation=case.conversation,
        transcript=transcript,
    )


def filter_item(item: Item, actor: Actor) -> Item | None:
    """Return `item` for a decider `actor`, a redacted copy for its confirmer, or else None."""
    if not item.actor or item.actor["id"] != actor.id:
        return item if actor.has_any_role(item.approvers) else None
    if "confirmation" in item.waiting_for and get_via(item.actor) == actor.via:
        return replace(item, held_because=[], hold_codes=[], origins=[], facts={}, request=None)
    return None


def reassign_items(ledger: Ledger, policy: "Policy") -> None:
    """Move the open calls and cases in `ledger` to the approvers of the current `policy`."""
    approvers = {name: action.spec.approvers for name, action in policy.actions.items()}

    def is_misassigned(record: CallRecord) -> bool:
        expected = approvers.get(record.action, record.hold.approvers)
        return record.status in calls.OPEN and record.hold.approvers != expected

    misassigned = filter(is_misassigned, iterate_calls(ledger, calls.OPEN))
    while batch := list(islice(misassigned, PAGE_SIZE)):
        with ledger.write() as transaction:
            stored = (transitions.load_call(transaction, record.id) for record in batch)
            for record in filter(is_misassigned, stored):
                roles = approvers[record.action]
                transitions.log_event(transaction, record, "reassigned", detail=", ".join(roles))
                transitions.update_call(transaction, record.with_hold(approvers=roles))
    all_roles = policy.list_approver_roles()
    with ledger.write() as transaction:
        for case in cases.list_open_cases(transaction):
            if case.approvers != all_roles:
                case.approvers = all_roles
                cases.save_case(transaction, case)


def _is_decidable(queue: Queue, actor: Actor | None) -> bool:
    return actor is None or actor.has_any_role(queue.approvers)


def _merge_pages(
    ledger: Ledger, loaders: Iterable[Callable[..., list[_Row]]], start: Position
) -> Iterator[_Row]:
    def iterate_rows(load_page: Callable[..., list[_Row]]) -> Iterator[_Row]:
        after = start
        while True:
            with ledger.read() as transaction:
                page = load_page(transaction, after=after)
            yield from page
            if len(page) < PAGE_SIZE:
                return
            after = _get_position(page[-1])

    return iter(heapq.merge(*map(iterate_rows, loaders), key=_get_position))


def _get_position(row: CallRecord | Case) -> Position:
    return row.created_at, row.id
