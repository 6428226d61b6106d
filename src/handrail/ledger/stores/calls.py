"""Calls as they are stored, and as their requesters see them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import msgspec
import sqlalchemy as sql
from msgspec import field
from msgspec.structs import astuple, fields, replace

from handrail.actor import get_via, is_same_actor
from handrail.exact_json import dumps
from handrail.ledger.db.database import (
    Row,
    Statement,
    Transaction,
    build_upsert,
    equals_parameter,
    to_datetime,
)
from handrail.ledger.db.schema import IS_PENDING, IS_UNKNOWN, call_keys, calls
from handrail.ledger.stores.queues import START_POSITION, Position, Queue, Queues, build_page_query
from handrail.ledger.stores.usage import Charge

REPEAT_WINDOW_SECONDS = 86_400
MAX_UNKNOWN_COMPARED = 100
MAX_REPEATS_LISTED = 5
FOREVER = 1e18


class _LiteralEnum(StrEnum):
    def __repr__(self) -> str:
        return repr(self.value)


class Status(_LiteralEnum):
    """The state of a call. `gate/transitions.py` lists the legal changes."""

    DENIED = "denied"
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"


class ReasonCode(_LiteralEnum):
    """Why a call has its status. The values are stable across releases."""

    # Denied.
    FROZEN = "frozen"
    UNDECLARED_ACTION = "undeclared_action"
    MISSING_ROLE = "missing_role"
    INVALID_ARGUMENTS = "invalid_arguments"
    RATE_LIMITED = "rate_limited"
    FACT_FAILED = "fact_failed"
    FACT_UNAVAILABLE = "fact_unavailable"
    FACT_INCOMPLETE = "fact_incomplete"
    RULE_VIOLATED = "rule_violated"
    EVALUATION_ERROR = "evaluation_error"
    CREDENTIAL_IN_REQUEST = "credential_in_request"
    BLOCKED_BY_UNKNOWN_WRITE = "blocked_by_unknown_write"
    WRITE_CONFLICT = "write_conflict"
    CAP_EXCEEDED = "cap_exceeded"
    NO_EXECUTOR = "no_executor"
    # Pending.
    APPROVAL_REQUIRED = "approval_required"
    CONFIRMATION_REQUIRED = "confirmation_required"
    UNTRUSTED_ORIGIN = "untrusted_origin"
    REPEAT = "repeat"
    POSSIBLE_REPEAT = "possible_repeat"
    EDIT_ENLARGED = "edit_enlarged"
    CALL_CHANGED = "call_changed"
    # Approved, or failed.
    AWAITING_EXECUTION = "awaiting_execution"
    SERVICE_UNAVAILABLE = "service_unavailable"
    # The other statuses.
    REJECTED = "rejected"
    EXPIRED = "expired"
    SUPERSEDED = "superseded"
    ACTION_FAILED = "action_failed"
    OUTCOME_UNKNOWN = "outcome_unknown"
    WORKER_LOST = "worker_lost"
    RESOLVED = "resolved"


HELD = frozenset({Status.PENDING, Status.APPROVED})
IN_PROGRESS = HELD | {Status.RUNNING}
OPEN = IN_PROGRESS | {Status.UNKNOWN}


class _Immutable(msgspec.Struct, frozen=True, omit_defaults=True):
    """A field's `name` is its stored key. Changing that would silently reset stored values."""


class Edit(_Immutable, frozen=True):
    """An approver's arguments, which replace a call's only once the gate has accepted them."""

    args: dict[str, Any]
    masked_args: Any = None


class Enlargement(_Immutable, frozen=True):
    """An edit that went beyond the request, and so made it the editor's own."""

    editor_id: str
    # As in "raised `amount`".
    change: str


class DecisionContext(_Immutable, frozen=True):
    """What a replay needs in order to tell whether a record answers another policy's questions."""

    # What rules could read as `conversation`.
    tainted: bool = False
    called: list[str] = field(default=[])
    has_user_text: bool = field(default=False, name="has_words")
    # By fact name. Equal for two facts that are fetched in the same way.
    fact_definitions: dict[str, str] = field(default={}, name="recipes")
    result_rules: list[str] = field(default=[])
    is_result_filtered: bool = field(default=False, name="is_filtered")
    superseded_id: str | None = field(default=None, name="supersedes")
    quotes_service: bool = field(default=False, name="quotes_the_service")


class Evaluation(_Immutable, frozen=True):
    """What the gate's last decision was based on. For approvers and auditors only."""

    policy_hash: str = field(default="", name="policy")
    rule: str | None = None
    detail: str | None = None
    facts: dict[str, Any] = field(default={})
    request: dict[str, Any] | None = None
    # The paths of the arguments that the service or function does not receive.
    unsent_arguments: list[str] = field(default=[])
    # Each value of untrusted origin, and where it first appeared.
    origins: list[dict[str, Any]] = field(default=[])
    context: DecisionContext = field(default=DecisionContext(), name="history")


class Masking(_Immutable, frozen=True):
    """What the audit log and webhooks must leave out."""

    masked_args: Any = None
    own_values: list[str] = field(default=[], name="hidden")
    # The sensitive values of earlier calls in the conversation.
    conversation_values: list[str] = field(default=[], name="conversation_hidden")
    # For replay: the `args` and `facts` that masking changed in a decision's entry, by its `seq`.
    unmasked_inputs: dict[int, dict[str, Any]] = field(default={})


class HoldState(_Immutable, frozen=True):
    """Why a call is held, and which consents it has."""

    reasons: list[str] = field(default=[], name="held_because")
    codes: list[ReasonCode] = field(default=[], name="hold_codes")
    needs_approval: bool = False
    needs_confirmation: bool = False
    approvers: list[str] = field(default=[])
    approver: dict[str, Any] | None = None
    is_confirmed: bool = field(default=False, name="confirmed")
    expires_at: float = 0
    # Counts the changes to what a person is asked to accept.
    revision: int = 0
    edit: Edit | None = None
    enlargement: Enlargement | None = None
    # Set while an approved call waits for a service: the earliest time for the next attempt.
    resume_at: float | None = None


class RepeatState(_Immutable, frozen=True):
    """How later writes recognise this one, and which earlier ones it repeats."""

    identity: str | None = None
    arguments_digest: str | None = field(default=None, name="substance")
    is_repeatable: bool = field(default=False, name="repeatable")
    is_repeat: bool = False
    # The repeats that were held at the same time.
    pending_repeat_ids: list[str] = field(default=[], name="twins")
    # The repeats that its approver is shown as done or unknown.
    shown_repeat_ids: list[str] = field(default=[], name="done_repeats")

    @property
    def repeated_ids(self) -> list[str]:
        """The ids of the writes that this one was held for repeating."""
        return [*self.shown_repeat_ids, *self.pending_repeat_ids] if self.is_repeat else []


class ExecutionState(_Immutable, frozen=True):
    """The resources that a call holds, and the worker that has it."""

    fact_locks: list[str] = field(default=[])
    shared_charges: list[Charge] = field(default=[])
    cap_charges: list[Charge] = field(default=[])
    sent_at: float = 0
    # Whether a person had to say how it ended.
    was_resolved: bool = False
    # When it was last sent again after it had been left as unknown, and how often.
    retried_at: float | None = None
    retry_count: int = field(default=0, name="retries")
    worker: str | None = None
    # When the worker's lease ends or, with no worker, when the call expires.
    due: float | None = None


class CallRecord(_Immutable, frozen=True):
    """All that is known of a call. Its parts are stored side by side, in one flat JSON object."""

    id: str
    action: str
    actor: dict[str, Any]
    status: Status
    created_at: float
    # If not, the action's name is a model's text, and is erased with the rest.
    is_declared: bool = True
    # Then a program that lacks the action is no sign that it has left the policy.
    is_declared_in_code: bool = False
    conversation: str | None = None
    # Other conversations that asked for exactly this while it was pending.
    joined: list[str] = field(default=[])
    args: Any = None
    stated_reason: str | None = None
    effect: str = "write"
    code: ReasonCode | None = None
    # For the requester.
    reason: str | None = None
    result: Any = None
    settled_at: float | None = None
    evaluation: Evaluation = Evaluation()
    masking: Masking = Masking()
    hold: HoldState = HoldState()
    repeat: RepeatState = RepeatState()
    execution: ExecutionState = ExecutionState()

    def with_evaluation(self, **changes: Any) -> Self:
        """A copy with `changes` to the fields of `evaluation`."""
        return replace(self, evaluation=replace(self.evaluation, **changes))

    def with_context(self, **changes: Any) -> Self:
        """A copy with `changes` to the fields of `evaluation.context`."""
        return self.with_evaluation(context=replace(self.evaluation.context, **changes))

    def with_masking(self, **changes: Any) -> Self:
        """A copy with `changes` to the fields of `masking`."""
        return replace(self, masking=replace(self.masking, **changes))

    def with_hold(self, **changes: Any) -> Self:
        """A copy with `changes` to the fields of `hold`."""
        return replace(self, hold=replace(self.hold, **changes))

    def with_hold_reason(self, code: ReasonCode, reason: str) -> Self:
        """A copy that is also held for `reason`, whose kind is `code`."""
        return self.with_hold(reasons=[*self.hold.reasons, reason], codes=[*self.hold.codes, code])

    def with_repeat(self, **changes: Any) -> Self:
        """A copy with `changes` to the fields of `repeat`."""
        return replace(self, repeat=replace(self.repeat, **changes))

    def with_execution(self, **changes: Any) -> Self:
        """A copy with `changes` to the fields of `execution`."""
        return replace(self, execution=replace(self.execution, **changes))

    @property
    def is_unsuccessful(self) -> bool:
        """Whether it has ended, and not as `done`."""
        return self.status is not Status.DONE and self.status not in IN_PROGRESS

    @property
    def has_changed_while_held(self) -> bool:
        """Whether it has a new revision for another cause than a retry."""
        return self.hold.revision > self.execution.retry_count

    @property
    def was_held(self) -> bool:
        """Whether it has ever been pending."""
        return self.hold.expires_at > 0

    @property
    def is_deferred(self) -> bool:
        """Whether it has all its consents, and waits for a service that was unavailable."""
        is_unassigned = self.status is Status.APPROVED and not self.execution.worker
        return is_unassigned and self.hold.resume_at is not None

    @property
    def missing_consents(self) -> tuple[str, ...]:
        """Which of "confirmation" and "approval" it still needs."""
        hold = self.hold
        confirmation = ("confirmation",) * (hold.needs_confirmation and not hold.is_confirmed)
        return confirmation + ("approval",) * (hold.needs_approval and not hold.approver)

    @property
    def intended_args(self) -> Any:
        """The arguments, with an approver's edit that the gate has yet to accept."""
        return self.hold.edit.args if self.hold.edit else self.args

    @property
    def masked_args(self) -> Any:
        """`intended_args` without the values of sensitive parameters."""
        masked = (self.hold.edit or self.masking).masked_args
        return self.intended_args if masked is None else masked

    @property
    def is_mcp_call(self) -> bool:
        """Whether its action is an MCP server's tool."""
        return (self.evaluation.request or {}).get("method") == "tools/call"

    def has_ended_since(self, reported_status: str) -> bool:
        """Whether it has an outcome that is new to someone who last saw `reported_status`."""
        return self.status != reported_status and self.status not in IN_PROGRESS


@dataclass(frozen=True)
class Call:
    """It holds no fact and no withheld result, so all of it may be shown to the requester."""

    id: str
    action: str
    args: Any
    status: Status
    # Why it isn't done, in words that a model can act on.
    reason: str | None
    result: Any
    actor: str
    conversation: str | None
    effect: str
    # While pending: "confirmation", "approval" or both.
    waiting_for: tuple[str, ...]
    # Counts its changes while held. `approve` and `confirm` accept only the revision named.
    revision: int
    created_at: datetime
    expires_at: datetime | None
    # The kind of `reason`, for programs.
    code: ReasonCode | None = None

    @classmethod
    def from_record(cls, record: CallRecord) -> "Call":
        """The requester's view of `record`."""
        return cls(
            id=record.id,
            action=record.action,
            args=record.intended_args,
            status=record.status,
            reason=record.reason,
            result=record.result,
            actor=record.actor["id"],
            conversation=record.conversation,
            effect=record.effect,
            waiting_for=record.missing_consents if record.status is Status.PENDING else (),
            revision=record.hold.revision,
            created_at=to_datetime(record.created_at),
            expires_at=to_datetime(record.hold.expires_at) if record.status in HELD else None,
            code=record.code,
        )


_PARTS = [part for part in fields(CallRecord) if isinstance(part.default, _Immutable)]
_CORE_FIELDS = [info for info in fields(CallRecord) if info not in _PARTS]
_PART_BOUNDS = accumulate((len(fields(part.type)) for part in _PARTS), initial=len(_CORE_FIELDS))
_PART_SPANS = [
    (part.type, slice(*bounds)) for part, bounds in zip(_PARTS, pairwise(_PART_BOUNDS), strict=True)
]
# The stored form: the core fields, and then those of each part, in one struct.
_Document = msgspec.defstruct(
    "_Document",
    [
        (info.encode_name, info.type, field(default_factory=info.default_factory))
        if info.default_factory is not msgspec.NODEFAULT
        else (info.encode_name, info.type, None if info.required else info.default)
        for info in (*_CORE_FIELDS, *(inner for part in _PARTS for inner in fields(part.type)))
    ],
    omit_defaults=True,
)
_STORED_HOLD_REASONS = {
    "requires_approval": ReasonCode.APPROVAL_REQUIRED,
    "the requester must confirm": ReasonCode.CONFIRMATION_REQUIRED,
    r"it repeats |\w+ repeats it": ReasonCode.REPEAT,
    "what it would send |it has become |the policy has changed ": ReasonCode.CALL_CHANGED,
}
_decode_document = msgspec.json.Decoder(_Document, float_hook=Decimal).decode
_SELECT = sql.select(calls.c.document, calls.c.due)
_SAVE = build_upsert(calls)
_BY_ID = Statement(_SELECT.where(equals_parameter(calls.c.id)))
_BY_JOIN_KEY = Statement(_SELECT.where(equals_parameter(calls.c.match_key)))
_RECENT = (
    _SELECT.where(calls.c.repeat_until > sql.bindparam("after"))
    .order_by(calls.c.repeat_until.desc())
    .limit(MAX_REPEATS_LISTED)
)
# A queue's name starts with its status, and `unknown` sorts last. The bound selects the index.
_UNKNOWN = _SELECT.where(calls.c.queue > '["u', IS_UNKNOWN, equals_parameter(calls.c.actor))
_RELATED_QUERIES = [
    *(
        _RECENT.where(calls.c.identity == sql.bindparam(name))
        for name in ("identity", "other_identity")
    ),
    _RECENT.where(equals_parameter(calls.c.match_key)),
    _RECENT.where(calls.c.identity == sql.bindparam("held_identity")),
    _UNKNOWN.order_by(calls.c.created_at.desc()).limit(MAX_UNKNOWN_COMPARED),
]
# One statement, since each costs a round trip under the write lock.
_RELATED = Statement(
    sql.union_all(
        *(
            sql.select(query.subquery(), sql.literal_column(str(index)))
            for index, query in enumerate(_RELATED_QUERIES)
        )
    )
)
_EXPIRED = Statement(
    sql.select(calls.c.id).where(IS_PENDING, calls.c.due <= sql.bindparam("now")).limit(100)
)
QUEUES = Queues(calls, _SELECT)
_PENDING_OF_ACTOR = build_page_query(
    calls, _SELECT.where(IS_PENDING, equals_parameter(calls.c.actor))
)
_SAVE_KEY = Statement(call_keys.insert())
_LOAD_KEY = Statement(
    sql.select(call_keys.c.call, call_keys.c.content).where(equals_parameter(call_keys.c.key))
)


def save_call(transaction: Transaction, record: CallRecord) -> None:
    """Store `record` and its index columns. Only `gate/transitions.py` calls this."""
    identity, repeat_until = _get_repeat_lookup_key(record)
    match_key = record.repeat.arguments_digest if identity else None
    is_open = record.status in OPEN
    transaction.execute(
        _SAVE,
        id=record.id,
        status=record.status.value,
        actor=transaction.digest(record.actor["id"]),
        conversation=record.conversation,
        queue=format_queue_name(record.status, record.hold.approvers) if is_open else None,
        created_at=record.created_at,
        due=record.execution.due,
        worker=record.execution.worker,
        identity=identity,
        repeat_until=repeat_until,
        match_key=_compute_join_key(transaction, record) if record.status in HELD else match_key,
        document=_encode_call(record),
    )


def find_call(transaction: Transaction, call_id: str) -> CallRecord | None:
    """The call `call_id` as it is stored, with no timeout applied, or None."""
    # An id may come from anyone, and a driver raises on NUL or half of a surrogate pair.
    row = transaction.fetch_one(_BY_ID, id=call_id) if call_id.isprintable() else None
    return decode_call(row) if row else None


def find_joinable_calls(transaction: Transaction, new: CallRecord) -> list[CallRecord]:
    """The held calls with exactly the actor, action and arguments of `new`."""
    rows = transaction.fetch_all(_BY_JOIN_KEY, match_key=_compute_join_key(transaction, new))
    return [record for record in map(decode_call, rows) if is_same_actor(record.actor, new.actor)]


class RelatedCalls(NamedTuple):
    """The latest writes that a new one may repeat."""

    same_identity: list[CallRecord]
    same_arguments: list[CallRecord]
    held: list[CallRecord]
    unknown: list[CallRecord]


def find_related_calls(
    transaction: Transaction,
    identity: str,
    other_identity: str | None,
    arguments_digest: str,
    actor_id: str | None,
) -> RelatedCalls:
    """The writes that share `identity` or `arguments_digest`, and the unknown ones of `actor_id`.

    Sent writes are also looked up under `other_identity`.
    """
    groups: list[list[CallRecord]] = [[] for _ in _RELATED_QUERIES]
    for row in transaction.fetch_all(
        _RELATED,
        identity=identity,
        other_identity=other_identity,
        match_key=arguments_digest,
        held_identity=f"held {identity}",
        actor=actor_id and transaction.digest(actor_id),
        after=transaction.now,
    ):
        groups[row[2]].append(decode_call(row))
    by_identity, by_other_identity, by_arguments, held, unknown = groups
    return RelatedCalls(by_identity + by_other_identity, by_arguments, held, unknown)


def iterate_open_calls(transaction: Transaction) -> Iterator[CallRecord]:
    """Every call that is held, running or unknown."""
    for queue in QUEUES.list_queues(transaction):
        after = START_POSITION
        while page := list_queued_calls(transaction, queue, after):
            yield from page
            after = (page[-1].created_at, page[-1].id)


def list_queued_calls(transaction: Transaction, queue: Queue, after: Position) -> list[CallRecord]:
    """The page of `queue` that follows the position `after`."""
    return [decode_call(row) for row in QUEUES.load_page(transaction, queue, after)]


def list_pending_calls(
    transaction: Transaction, actor_id: str, after: Position
) -> list[CallRecord]:
    """The page of the pending calls of `actor_id` that follows the position `after`."""
    actor = transaction.digest(actor_id)
    rows = transaction.fetch_all(_PENDING_OF_ACTOR, actor=actor, since=after[0], last=after[1])
    return [decode_call(row) for row in rows]


def list_expired_ids(transaction: Transaction) -> list[str]:
    """The ids of one batch of pending calls that are past their expiry."""
    return [call_id for (call_id,) in transaction.fetch_all(_EXPIRED, now=transaction.now)]


def save_key(transaction: Transaction, key: str, call_id: str, content: str) -> None:
    """Store that the idempotency `key` made `call_id`, from a request whose digest is `content`."""
    transaction.execute(_SAVE_KEY, key=key, call=call_id, content=content)


def load_key(transaction: Transaction, key: str) -> Row | None:
    """The call id and the content digest that are stored for `key`, or None."""
    return transaction.fetch_one(_LOAD_KEY, key=key)


def format_queue_name(kind: str, approvers: list[str]) -> str:
    """The name of the queue for items of `kind` that the roles `approvers` may decide."""
    return dumps([kind, *approvers])


def decode_call(row: Row) -> CallRecord:
    """The record in a `row` that has the columns `document` and `due`."""
    document: Any = _decode_document(row[0])
    # Renewing a lease changes only the column.
    document.due = row[1]
    if len(document.hold_codes) != len(document.held_because):
        document.hold_codes = list(map(_infer_hold_code, document.held_because))
    values = astuple(document)
    parts = [part_type(*values[span]) for part_type, span in _PART_SPANS]
    return CallRecord(*values[: len(_CORE_FIELDS)], *parts)


def _infer_hold_code(reason: str) -> ReasonCode:
    """The code for a `reason` that version 0.1.0 stored without one."""
    matches = (code for pattern, code in _STORED_HOLD_REASONS.items() if re.match(pattern, reason))
    return next(matches, ReasonCode.UNTRUSTED_ORIGIN)


def _encode_call(record: CallRecord) -> str:
    members = astuple(record)
    values = members[: len(_CORE_FIELDS)]
    for part in members[len(_CORE_FIELDS) :]:
        values += astuple(part)
    return dumps(_Document(*values))


def _compute_join_key(transaction: Transaction, record: CallRecord) -> str:
    return transaction.digest(record.actor["id"], get_via(record.actor), record.action, record.args)


def _get_repeat_lookup_key(record: CallRecord) -> tuple[str | None, float | None]:
    """Under which identity, and until when, a later write must find this one.

    Writes that may be taking effect sort first, and held ones have a key of their own, so that no
    number of others can push the one that matters off a page.
    """
    identity = record.repeat.identity
    if identity is None:
        return None, None
    if record.status in (Status.UNKNOWN, Status.RUNNING):
        return identity, FOREVER if record.status is Status.UNKNOWN else FOREVER / 2
    if record.repeat.is_repeatable:
        return None, None
    if record.status is Status.DONE and record.settled_at is not None:
        return identity, record.settled_at + REPEAT_WINDOW_SECONDS
    if record.status in OPEN:
        return f"held {identity}", record.hold.expires_at
    return None, None
