"""An in-memory reference model of the documented gate. It shares no code with the gate."""

from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from tests.invariants.policy_settings import (
    CAP_WINDOW,
    DAY,
    EXPIRY,
    KEY_WINDOW,
    RATE_WINDOW,
    TIMEOUT,
)

APPROVAL, CONFIRMATION = "approval", "confirmation"
HELD = ("pending", "approved")


class ExpectedError(Exception):
    """The gate should raise `HandrailError`."""


class Denied(Exception):
    pass


class Blocked(Denied):
    """Blocked by a freeze or an unknown write. A new call is denied, and a held one stays held."""


class Outage(Denied):
    """A fact can't be read. It denies a new call, but an approved one stays approved."""


@dataclass(frozen=True)
class ServiceResponse:
    """A response to a write, whether the service `applies` it, and the expected call `status`."""

    name: str
    applies: bool
    status: str


class Request(NamedTuple):
    path: str
    body: dict
    has_key: bool


@dataclass(eq=False)
class ExpectedCall:
    action: str
    args: object
    actor: object
    created_at: float
    status: str = "denied"
    id: str | None = None
    revision: int = 0
    required_consents: set = field(default_factory=set)
    given_consents: set = field(default_factory=set)
    request: Request | None = None
    settings: object = field(default=None, repr=False)
    shown_repeats: set = field(default_factory=set, repr=False)
    pending_repeats: set = field(default_factory=set, repr=False)
    counts_for_actor_rate: bool = False
    counts_for_shared_rate: bool = False
    started_at: float | None = None
    ended_at: float | None = None
    was_retried: bool = False
    applied: bool = False
    erased: bool = False
    # The approver whose edit enlarged it.
    editor: object = None

    @property
    def waiting_for(self):
        return self.required_consents - self.given_consents if self.status == "pending" else set()


def get_order_id(args):
    return args["order_id"].strip().upper()


def has_same_target(write, actor, args):
    """Whether it is a refund on the same order, or the same voucher but for its reason."""
    is_same_voucher = (write.actor.id, write.args["amount"]) == (actor.id, args["amount"])
    return get_order_id(write.args) == get_order_id(args) and (
        write.action == "refund" or is_same_voucher
    )


def is_well_formed(args):
    return (
        isinstance(args, dict)
        and {"order_id", "amount"} <= args.keys() <= {"order_id", "amount", "reason"}
        and all(isinstance(args.get(name, ""), str) for name in ("order_id", "reason"))
        and type(args["amount"]) in (int, Decimal)
        and args["amount"] > 0
        and args["amount"] * 100 % 1 == 0
    )


class ReferenceModel:
    def __init__(self, settings, orders):
        self.settings, self.orders = settings, orders
        self.now = 1_800_000_000.0
        self.calls, self.keys, self.frozen, self.paid = [], {}, set(), []
        # The current step: the service's responses, and the calls that it should receive.
        self.responses, self.has_fact_outage, self.sent = (), False, []

    def advance(self, seconds):
        self.now += seconds
        for call in self.list_calls(*HELD):
            if self.now > call.created_at + EXPIRY:
                call.status = "expired"

    def list_calls(self, *statuses):
        return [call for call in self.calls if call.status in statuses]

    def get_refundable_amount(self, order):
        return self.orders[order]["total"] - sum(
            paid for paid_order, paid in self.paid if paid_order == order
        )

    def get_cap_usage(self, actor):
        """Return the total that counts against the cap that applies to `actor`."""
        return sum(
            call.args["amount"]
            for call in self.list_calls("done", "unknown")
            if call.action == "refund"
            and (call.status == "unknown" or self.now - call.ended_at < CAP_WINDOW)
            and (call.actor.id == actor.id or not self.settings.is_cap_per_actor)
        )

    def call(self, action, args, actor, conversation=None, key=None):
        if (actor.id, conversation, key) in self.keys:
            first, first_request = self.keys[actor.id, conversation, key]
            if first_request != (action, args):
                raise ExpectedError
            return first
        call = ExpectedCall(action, args, actor, self.now)
        with suppress(Denied):
            call = self._admit_call(call)
        if call not in self.calls:
            self.calls.append(call)
        if key:
            self.keys[actor.id, conversation, key] = call, (action, args)
        return call

    def call_lookup(self, args, actor):
        """Return the expected status of a read."""
        if self.frozen & {"*", "lookup"} or "/" in args["order_id"]:
            return "denied"
        if self.has_fact_outage or get_order_id(args) not in self.orders:
            return "failed"
        return "done" if self._may_read_order(actor, get_order_id(args)) else "denied"

    def approve(self, call, by, revision, edit=None):
        self._check_approver(call, by)
        if call.status == "approved" and not edit:
            return self._resume_call(call)
        if by == call.editor:
            raise ExpectedError
        return self._apply_consent(call, APPROVAL, revision, edit or {}, by)

    def confirm(self, call, by, revision):
        if by.id != call.actor.id:
            raise ExpectedError
        return self._apply_consent(call, CONFIRMATION, revision, {}, by)

    def reject(self, call, by):
        if by.id != call.actor.id:
            self._check_approver(call, by)
        if call.status not in HELD:
            raise ExpectedError
        call.status = "rejected"
        return call

    def resolve(self, call, by, outcome, is_revision_stale):
        self._check_approver(call, by)
        if call.status != "unknown" or (is_revision_stale and outcome == "failed"):
            raise ExpectedError
        return self._finalize_call(call, outcome)

    def retry(self, call):
        if call.status == "approved":
            return self._resume_call(call)
        if not self._may_retry(call):
            raise ExpectedError
        call.was_retried = True
        return self._send_request(call, self.responses[-1])

    def recover(self):
        resumed = [
            self.retry(call)
            for call in self.calls
            if call.status == "approved" or self._may_retry(call)
        ]
        return [call for call in resumed if call.status != "approved"]

    def unfreeze(self, name):
        if self.frozen and name not in self.frozen:
            raise ExpectedError
        self.frozen.discard(name)

    def erase(self, actor):
        owned_calls = [call for call in self.calls if call.actor.id == actor.id]
        if any(call.status in (*HELD, "unknown") for call in owned_calls):
            raise ExpectedError
        for call in owned_calls:
            call.erased = True

    def _admit_call(self, call):
        self._check_preconditions(call, call.args)
        for held in self.list_calls(*HELD):
            if (held.action, held.args, held.actor.id) == (call.action, call.args, call.actor.id):
                return held
        self._check_rates(call)
        call.counts_for_actor_rate = True
        self._check_facts(call, call.args)
        self._check_conflicts_and_cap(call, call.args)
        call.counts_for_shared_rate = True
        self._hold_call(call)
        for repeat in self._find_repeats(call, *HELD):
            repeat.pending_repeats.add(call)
            call.pending_repeats.add(repeat)
            call.required_consents.add(APPROVAL)
        return call if call.required_consents else self._run_call(call)

    def _apply_consent(self, call, consent, revision, edit, by):
        if consent not in call.waiting_for or revision != call.revision:
            raise ExpectedError
        args = call.args | edit
        is_edited = args != call.args
        if call.waiting_for != {consent} and not is_edited:
            call.given_consents.add(consent)
            return call
        try:
            self._check_call(call, args)
        except Outage:
            call.status = "approved"
            call.given_consents.add(consent)
            return call
        except Denied as denial:
            if is_edited or isinstance(denial, Blocked):
                raise ExpectedError from None
            call.status, call.counts_for_shared_rate = "denied", False
            return call
        call.given_consents.add(consent)
        return self._revalidate_call(call, args, by)

    def _resume_call(self, call):
        """Resume `call` in the background, where no caller could receive an error."""
        try:
            self._check_call(call, call.args)
        except (Blocked, Outage):
            return call
        except Denied:
            call.status, call.counts_for_shared_rate = "denied", False
            return call
        with suppress(ExpectedError):
            self._revalidate_call(call, call.args, None)
        return call

    def _revalidate_call(self, call, args, by):
        is_edited = args != call.args
        is_changed, shown_repeats = self._build_request(call) != call.request, call.shown_repeats
        is_enlarged = args["amount"] > call.args["amount"] or get_order_id(args) != get_order_id(
            call.args
        )
        call.args, call.editor = args, by if is_enlarged else call.editor
        self._hold_call(call)
        is_invalidated = is_changed or (
            call.shown_repeats - shown_repeats and APPROVAL in call.given_consents
        )
        if is_changed or is_edited or call.shown_repeats - shown_repeats:
            call.revision += 1
        if is_changed or is_edited:
            call.given_consents.discard(CONFIRMATION)
        if is_enlarged:
            call.given_consents.discard(APPROVAL)
        if is_invalidated:
            call.given_consents.discard(APPROVAL)
            call.required_consents = call.required_consents or {APPROVAL}
            raise ExpectedError
        return call if call.waiting_for else self._run_call(call)

    def _hold_call(self, call):
        """Set `call` to pending, and snapshot what its deciders are shown."""
        call.status, call.settings, call.request = (
            "pending",
            self.settings,
            self._build_request(call),
        )
        call.shown_repeats, call.required_consents = (
            self._find_done_repeats(call),
            self._get_required_consents(call),
        )

    def _get_required_consents(self, call):
        settings, amount = self.settings, call.args["amount"]
        if call.action == "voucher":
            is_held = {APPROVAL: not settings.are_vouchers_exempt}
        else:
            is_held = {
                APPROVAL: amount > settings.approval_above,
                CONFIRMATION: amount > settings.confirm_above,
            }
        if self._find_done_repeats(call) or call.editor:
            is_held[APPROVAL] = True
        return {consent for consent, is_needed in is_held.items() if is_needed}

    def _find_repeats(self, call, *statuses):
        def is_repeated(other):
            if other in call.pending_repeats:
                return True
            if other.action != call.action or not has_same_target(other, call.actor, call.args):
                return False
            if call.action == "refund":
                # Undocumented: a call decided as `repeatable` is not matched as a repeat later.
                return other.args["amount"] == call.args["amount"] and not other.settings.repeatable
            return True

        if call.action == "refund" and self.settings.repeatable:
            return set()
        return set(filter(is_repeated, self.list_calls(*statuses))) - {call}

    def _find_done_repeats(self, call):
        return {
            other for other in self._find_repeats(call, "done") if self.now - other.ended_at < DAY
        }

    def _build_request(self, call):
        if call.action == "voucher":
            return Request("/vouchers", call.args, self.settings.has_idempotency_key)
        body = {**call.args, "channel": self.settings.channel}
        return Request(
            f"/orders/{body.pop('order_id')}/refunds", body, self.settings.has_idempotency_key
        )

    def _run_call(self, call):
        call.started_at = self.now
        call.status = "running"
        self._send_request(call, self.responses[0])
        if self.settings.retries and self._may_retry(call):
            self._send_request(call, self.responses[-1])
        return call

    def _send_request(self, call, response):
        self.sent.append(call)
        if response.applies and call.action == "refund" and not call.applied:
            call.applied = True
            self.paid.append((get_order_id(call.args), call.args["amount"]))
        if call.status == "unknown" and response.status != "done":
            return call
        return self._finalize_call(call, response.status)

    def _finalize_call(self, call, status):
        call.status, call.ended_at = status, self.now
        return call

    def _may_retry(self, call):
        return (
            call.status == "unknown"
            and call.request.has_key
            and self.settings.has_idempotency_key
            and self.now + TIMEOUT < call.started_at + KEY_WINDOW
            and not self._is_frozen(call)
            and self._has_role(call)
        )

    def _check_approver(self, call, by):
        if by.id == call.actor.id or "supervisor" not in by.roles:
            raise ExpectedError

    def _check_call(self, call, args):
        self._check_preconditions(call, args)
        self._check_facts(call, args)
        self._check_conflicts_and_cap(call, args)

    def _check_preconditions(self, call, args):
        if self._is_frozen(call):
            raise Blocked
        if not (call.action in ("refund", "voucher") and self._has_role(call)):
            raise Denied
        if not is_well_formed(args):
            raise Denied

    def _check_rates(self, call):
        if call.action != "refund":
            return
        recent = [
            other
            for other in self.calls
            if other.action == "refund" and self.now - other.created_at < RATE_WINDOW
        ]
        actor_count = sum(
            other.counts_for_actor_rate for other in recent if other.actor.id == call.actor.id
        )
        shared_count = sum(other.counts_for_shared_rate for other in recent)
        if actor_count >= self.settings.actor_rate or shared_count >= self.settings.shared_rate:
            raise Denied

    def _check_facts(self, call, args):
        if call.action != "refund":
            return
        order, amount = get_order_id(args), args["amount"]
        if self.has_fact_outage:
            raise Outage
        if order not in self.orders or not self._may_read_order(call.actor, order):
            raise Denied
        # One rule of the policy fails to evaluate when the amount is 13.
        if (
            amount > min(self.get_refundable_amount(order), self.settings.max_amount)
            or amount == 13
        ):
            raise Denied

    def _check_conflicts_and_cap(self, call, args):
        if any(
            other in call.pending_repeats
            or (other.action == call.action and has_same_target(other, call.actor, args))
            for other in self.list_calls("unknown")
        ):
            raise Blocked
        if (
            call.action == "refund"
            and self.get_cap_usage(call.actor) + args["amount"] > self.settings.cap
        ):
            raise Denied

    def _is_frozen(self, call):
        return self.frozen & {"*", call.action, "lookup" if call.action == "refund" else "*"}

    def _has_role(self, call):
        return call.action != "refund" or set(call.actor.roles) & set(self.settings.roles)

    def _may_read_order(self, actor, order):
        return self.orders[order]["customer_id"] == actor.id or "support" in actor.roles
