"""The data that the gate's stages pass to each other.

A `DecisionRequest` and a `Snapshot` go into `decision.decide_call`, and a `Decision` comes out.
"""

from collections.abc import Set
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from handrail.actor import Actor
from handrail.ledger.locks import FactLock
from handrail.ledger.stores.calls import CallRecord, ReasonCode, Status
from handrail.ledger.stores.usage import Charge

if TYPE_CHECKING:
    from handrail.gate.origins.check import OriginViolation
    from handrail.policy.actions import Action, Cap
    from handrail.policy.errors import EvaluationError
    from handrail.policy.identity import IdentityArguments
    from handrail.policy.limits import Limit


class Denial(Exception):
    """A failed check. `reason` is for the requester, and `rule` and `detail` are for auditors."""

    def __init__(
        self,
        code: ReasonCode,
        rule: str,
        reason: str,
        detail: str | None = None,
        retry_after_seconds: float | None = None,
    ) -> None:
        self.code, self.rule, self.reason, self.detail = code, rule, reason, detail
        self.retry_after_seconds = retry_after_seconds


class Proposal(Struct, frozen=True):
    """A call after the checks that need no state: its action, its actor's roles, its arguments."""

    name: str
    actor: Actor
    action: "Action | None"
    # Normalised, unless there is a denial.
    args: Any
    denial: Denial | None
    masked_args: Any
    sensitive_values: list[str]
    # As they were given, before the policy's defaults are applied.
    raw_args: Any


class FactSet(Struct):
    """The facts of one call, by name, as far as they could be fetched."""

    # The last audit entry before the fetch began. A write that settled later may be missing.
    after_seq: int
    values: dict[str, Any] = field(default={})
    # Rules see the values as they came. The ledger gets them without credentials.
    masked_values: dict[str, Any] = field(default={})
    # The arguments of each read.
    arguments: dict[str, dict[str, Any]] = field(default={})
    # Each fact's `id`, or else its read's arguments.
    identities: dict[str, Any] = field(default={})
    denial: Denial | None = None


class DecisionRequest(Struct, frozen=True, kw_only=True):
    """A call to decide: a new one, or a held one that has all its consents."""

    proposal: Proposal
    record: CallRecord
    is_new: bool
    worker: str
    # Whether this program can execute the action.
    can_run: bool = True
    # The requester's idempotency key. Set only for a new call.
    key: str | None = None
    # The person who has just given a held call its last consent, and waits for the result.
    reviewer: Actor | None = None
    records_user_text: bool = False
    # What earlier passes of the decision have added.
    facts: FactSet | None = None
    reserved_locks: frozenset[str] = frozenset()
    has_timed_out: bool = False


class LimitCheck(Struct, frozen=True):
    """What a call would `charge` against one `limit`, and how much of that is `used`."""

    limit: "Limit"
    charge: Charge
    used: Decimal
    # Set for a rate limit that is exhausted.
    first_expiry: float | None = None


class Identity(Struct, frozen=True):
    """The digests by which later writes find a write."""

    # As the current policy defines it.
    digest: str
    # Covers the actor and the arguments except a reason or note. Independent of the policy.
    arguments_digest: str
    # None if the policy lists the `identity`.
    arguments: "IdentityArguments | None"


class OriginState(Struct, frozen=True):
    """What a call's conversation says about its arguments."""

    # What rules read as `conversation`.
    conversation: dict[str, Any]
    # None if they are not needed before the facts are fetched.
    violations: "list[OriginViolation] | None"
    # Whether fetching the facts would send out a value that holds the call.
    has_untrusted_fact_input: bool = False


class RelatedWrites(Struct, frozen=True):
    """A write's identity, and the other writes that it may repeat."""

    identity: Identity
    # Sent, with the same identity.
    repeated: list[CallRecord]
    # Held, with the same identity.
    held: list[CallRecord]
    # Unknown, and not certainly different.
    similar: list[CallRecord]


class Snapshot(Struct):
    """The ledger's state, as far as one decision needs it. A part that is None was not loaded."""

    now: float
    freezes: list[str]
    # The stored record. Set only for a held call.
    held_call: CallRecord | None = None
    # The call that a new one's idempotency key has already made.
    keyed_call: CallRecord | None = None
    actor_rates: list[LimitCheck] = field(default=[])
    action_rates: list[LimitCheck] | None = None
    # A held call with the same actor, action and arguments.
    equal_call: CallRecord | None = None
    origins: OriginState | None = None
    # Each with the call that holds it, if that call was sent.
    fact_locks: list[tuple[FactLock, CallRecord | None]] | None = None
    last_seq: int | None = None
    writes: RelatedWrites | None = None
    caps: "list[tuple[Cap, LimitCheck | EvaluationError]] | None" = None


class Decision(Struct, frozen=True, kw_only=True):
    """The result of one pass, with its writes. `transitions.apply_decision` applies them."""

    # With the decision's findings. Its status is not yet changed.
    record: CallRecord
    rate_charges: list[Charge] = field(default=[])


class Deny(Decision, frozen=True, kw_only=True):
    """End the call as `denied`."""

    denial: Denial


class Accept(Decision, frozen=True, kw_only=True):
    """What holding and running a call have in common."""

    # An equal call that was held only over origins, and that this one replaces.
    superseded: CallRecord | None = None
    # The approver whose edit `record` now includes.
    editor: Actor | None = None


class Hold(Accept, frozen=True, kw_only=True):
    """Keep the call `pending` until it has its missing consents."""

    # The held calls to link to this one as repeats.
    held_repeats: list[CallRecord] = field(default=[])
    # Why the reviewer's consent was invalidated; None if it is valid.
    refusal: str | None = None


class Run(Accept, frozen=True, kw_only=True):
    """Take the call's caps and fact locks, and mark it `running`."""

    fact_locks: list[FactLock]


class Join(Decision, frozen=True, kw_only=True):
    """Answer with the `existing` held call, which is equal to this one."""

    existing: CallRecord


class Defer(Decision, frozen=True, kw_only=True):
    """Keep the call `approved`, because a fact's service is unavailable."""

    denial: Denial


class RevokeConsent(Decision, frozen=True, kw_only=True):
    """Return the call to how it was before the reviewer's consent, which `denial` stopped."""

    denial: Denial
    refusal: str


class ReleaseWorker(Decision, frozen=True):
    """Leave the call `approved` for a later attempt, or let it expire."""


class Unchanged(Decision, frozen=True):
    """Answer with `record` as it is stored."""


class NeedsFacts(Decision, frozen=True, kw_only=True):
    """Fetch the facts outside the transaction, and decide again."""

    after_seq: int
    # Locks on facts that have changed since they were fetched. They are reserved meanwhile.
    stale_locks: list[FactLock] = field(default=[])


class Wait(Decision, frozen=True):
    """Decide again once another write has settled."""


class CallResult(Struct, frozen=True):
    """How a call that ran has ended, as its requester will see it."""

    status: Status
    reason: str | None
    result: Any = None
    # The texts of the trusted fields. Only those that are also in `result` count.
    trusted_values: Set[str] = frozenset()
    # Whether `reason` has text of the service's.
    quotes_service: bool = False
    code: ReasonCode | None = None
    # The rule that withheld the result.
    withheld_by: str | None = None
