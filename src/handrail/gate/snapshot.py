"""Loading what a decision needs from the ledger, in one write transaction.

Loading stops early for a call that is invalid, is rate-limited or needs its facts, so that it holds
the write lock only briefly. A part that is left out is None, and a decision that reads one fails
closed. Loading also writes: it applies timeouts, moves charges that have lapsed or that a policy
edit has left in another bucket, and gives a conversation with no owner to its first actor.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from handrail.errors import HandrailError
from handrail.gate import decision, transitions, types
from handrail.gate.decision import is_contended, is_within_limit
from handrail.gate.limit_edits import copy_missing_charges, sum_charges
from handrail.gate.origins.check import OriginCheck
from handrail.gate.origins.links import may_have_links
from handrail.gate.transitions import apply_timeouts, load_current_call
from handrail.gate.types import DecisionRequest, FactSet, LimitCheck, Snapshot
from handrail.ledger import locks
from handrail.ledger.audit import chain
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import calls, usage
from handrail.ledger.stores.calls import CallRecord, Status
from handrail.ledger.stores.usage import BucketGroup, Charge, LimitKey
from handrail.policy.actions import Action, Cap
from handrail.policy.errors import EvaluationError
from handrail.policy.identity import IdentityArguments, list_numbers
from handrail.policy.limits import Limit
from handrail.policy.policy import Policy

_NO_ORIGINS = types.OriginState({"tainted": False, "called": []}, [])


def load_snapshot(transaction: Transaction, policy: Policy, request: DecisionRequest) -> Snapshot:
    """The state that `decide_call` needs for `request` under `policy`.

    Raises `HandrailError` if the request's idempotency key was used for another call.
    """
    snapshot = Snapshot(transaction.now, locks.list_freezes(transaction))
    action = request.proposal.action
    if request.is_new:
        can_proceed = _load_new_call_state(transaction, policy, request, snapshot)
    else:
        held = snapshot.held_call = load_current_call(transaction, request.record.id)
        can_proceed = held.execution.worker == request.worker and not request.proposal.denial
    if not can_proceed or action is None:
        return snapshot
    record, facts = snapshot.held_call or request.record, request.facts
    origins = snapshot.origins = _load_origins(transaction, request, record, snapshot.equal_call)
    if action.facts and not origins.has_untrusted_fact_input:
        if facts and action.is_write and not facts.denial:
            snapshot.fact_locks = _load_fact_locks(transaction, action, facts)
        if facts is None or not _are_facts_usable(snapshot, facts, record.id):
            snapshot.last_seq = chain.load_head(transaction)[0]
            return snapshot
    if action.is_write and not origins.has_untrusted_fact_input:
        lock_keys = [lock.key for lock, _ in snapshot.fact_locks or ()]
        snapshot.writes = _load_related_writes(transaction, policy, request, record, lock_keys)
    snapshot.caps = _load_cap_checks(transaction, action, request)
    return snapshot


def _load_new_call_state(
    transaction: Transaction, policy: Policy, request: DecisionRequest, snapshot: Snapshot
) -> bool:
    """Fill in the keyed call, the equal call and the rates. Returns whether more is needed."""
    proposal, action = request.proposal, request.proposal.action
    snapshot.keyed_call = _find_keyed_call(transaction, request) if request.key else None
    if snapshot.keyed_call:
        return False
    actor_id = proposal.actor.id
    snapshot.actor_rates = load_rate_checks(transaction, None, policy.actor_limits, actor_id)
    if action is None or proposal.denial or not all(map(is_within_limit, snapshot.actor_rates)):
        return False
    snapshot.equal_call = _find_equal_call(transaction, action, request.record)
    rates = load_rate_checks(transaction, action.name, action.rate_limits, actor_id)
    snapshot.action_rates = rates
    return bool(snapshot.equal_call) or all(map(is_within_limit, rates))


def _find_keyed_call(transaction: Transaction, request: DecisionRequest) -> CallRecord | None:
    key, content = transitions.compute_key_digests(transaction, request)
    stored = calls.load_key(transaction, key)
    if stored and stored[1] != content:
        raise HandrailError(
            f"The key {request.key!r} was used for {stored[0]}, with another action or other "
            "arguments. Use a new key for a new call."
        )
    return load_current_call(transaction, stored[0]) if stored else None


def _find_equal_call(
    transaction: Transaction, action: Action, new: CallRecord
) -> CallRecord | None:
    may_be_held = action.requires_approval or action.confirm or action.has_marked_origins
    if action.is_write or may_be_held or (new.conversation and may_have_links(new.args)):
        for stored in calls.find_joinable_calls(transaction, new):
            if (record := apply_timeouts(transaction, stored)).status in calls.OPEN:
                return record
    return None


def _load_origins(
    transaction: Transaction,
    request: DecisionRequest,
    record: CallRecord,
    equal_call: CallRecord | None,
) -> types.OriginState:
    action = request.proposal.action
    if action is None or not (record.conversation or action.has_marked_origins):
        return _NO_ORIGINS
    check = OriginCheck(transaction, request.proposal, record.conversation)
    conversation = (
        check.conversation_state if action.reads_conversation else _NO_ORIGINS.conversation
    )
    needs_facts = bool(action.facts) and request.facts is None
    is_untrusted = (
        needs_facts and not record.hold.approver and check.has_untrusted_fact_input(action)
    )
    is_needed = is_untrusted or equal_call or not needs_facts
    violations = check.find_violations(action) if is_needed else None
    return types.OriginState(conversation, violations, is_untrusted)


def _load_fact_locks(
    transaction: Transaction, action: Action, facts: FactSet
) -> list[tuple[locks.FactLock, CallRecord | None]]:
    # Locked by read action and by fact name, so that two routes to one record conflict.
    keys = {
        transaction.digest(kind, label, identity)
        for name, identity in facts.identities.items()
        for kind, label in (("source", action.facts[name].action), ("name", name))
    }
    return [
        (lock, load_current_call(transaction, lock.holder))
        if lock.holder and lock.reserved_until is None
        else (lock, None)
        for lock in (locks.load_fact_lock(transaction, key) for key in sorted(keys))
    ]


def _are_facts_usable(snapshot: Snapshot, facts: FactSet, call_id: str) -> bool:
    return not facts.denial and not any(
        is_contended(lock, call_id, snapshot.now) or lock.changed_seq > facts.after_seq
        for lock, _ in snapshot.fact_locks or ()
    )


def _load_related_writes(
    transaction: Transaction,
    policy: Policy,
    request: DecisionRequest,
    record: CallRecord,
    lock_keys: list[str],
) -> types.RelatedWrites:
    proposal, action = request.proposal, policy.actions[record.action]
    fact_ids = request.facts.identities if request.facts else {}
    identity = _compute_identity(transaction, action, request, fact_ids)
    other_digest = None
    if fact_ids and identity.arguments:
        # An earlier write has this digest if the policy of its time read none of its numbers.
        other_digest = transaction.digest(action.name, fact_ids, list_numbers(proposal.args))
    # An unknown write keeps its facts locked, so a write with facts skips this lookup.
    actor_id = proposal.actor.id if identity.arguments and not action.facts else None
    related = calls.find_related_calls(
        transaction, identity.digest, other_digest, identity.arguments_digest, actor_id
    )
    # With equal arguments, a write's stored identity may only have had another definition.
    repeated = related.same_identity + [
        other
        for other in related.same_arguments
        if other.status is not Status.DONE
        or other.evaluation.policy_hash != policy.hash
        or (other.execution.fact_locks, _select_identity(action, other))
        == (lock_keys, identity.arguments)
    ]
    # Repeats that were held together stay linked, even through an edit.
    linked_ids = record.repeat.pending_repeat_ids
    repeated += [transitions.load_call(transaction, call_id) for call_id in linked_ids]
    similar = [
        other
        for other in related.unknown
        if other.action == action.name
        and identity.arguments
        and _select_identity(action, other).certain == identity.arguments.certain
    ]
    distinct = {other.id: other for other in repeated}.values()
    return types.RelatedWrites(
        identity,
        repeated=[apply_timeouts(transaction, other) for other in distinct],
        held=related.held if request.is_new and not action.spec.repeatable else [],
        similar=similar[: calls.MAX_REPEATS_LISTED],
    )


def _compute_identity(
    transaction: Transaction, action: Action, request: DecisionRequest, fact_ids: dict[str, Any]
) -> types.Identity:
    args, actor, listed = request.proposal.args, request.proposal.actor, set(action.spec.identity)
    selected = None
    if listed:
        # An argument that selects a fact is replaced by that fact's id, regardless of its format.
        inputs = {name: fact.argument_names for name, fact in action.facts.items()}
        covered = {name: names for name, names in inputs.items() if set() < names <= listed}
        rest = {name: args.get(name) for name in listed.difference(*covered.values())}
        parts: tuple[Any, ...] = (rest, {name: fact_ids[name] for name in covered})
    else:
        selected = action.classifier.select_identity(args, actor.attributes)
        parts = (fact_ids or actor.id, selected.values)
    explicit_args = {
        name: value
        for name, value in action.parameters.remove_defaults(args).items()
        if name not in action.remark_names
    }
    arguments_digest = transaction.digest("substance", action.name, actor.id, explicit_args)
    return types.Identity(transaction.digest(action.name, *parts), arguments_digest, selected)


def _select_identity(action: Action, record: CallRecord) -> IdentityArguments:
    return action.classifier.select_identity(record.args, record.actor["attributes"])


def load_rate_checks(
    transaction: Transaction, action_name: str | None, limits: list[Limit], actor_id: str
) -> list[LimitCheck]:
    """What a call of `actor_id` would charge against the rate `limits` of `action_name`.

    With no `action_name`, the limits are on everything that the actor does.
    """
    limit_checks, counters = [], _list_counters(action_name, limits, actor_id)
    _synchronize_groups(transaction, counters, [])
    for counter in counters:
        check = _load_limit_check(transaction, counter, Decimal(1))
        if not is_within_limit(check):
            first_expiry = usage.find_first_expiry(transaction, check.charge.bucket)
            check = replace(check, first_expiry=first_expiry)
        limit_checks.append(check)
    return limit_checks


def _load_cap_checks(
    transaction: Transaction, action: Action, request: DecisionRequest
) -> list[tuple[Cap, LimitCheck | EvaluationError]]:
    if not action.caps:
        return []
    names = decision.build_names(request.proposal, request.facts, transaction.now)
    counters = _list_counters(action.name, action.caps, request.proposal.actor.id)
    _synchronize_groups(transaction, counters, action.caps)
    limit_checks: list[tuple[Cap, LimitCheck | EvaluationError]] = []
    for cap, counter in zip(action.caps, counters, strict=True):
        if request.facts or cap.sum.names.isdisjoint(action.facts):
            try:
                amount = decision.evaluate_cap(cap, names)
                limit_checks.append((cap, _load_limit_check(transaction, counter, amount)))
            except EvaluationError as error:
                limit_checks.append((cap, error))
    return limit_checks


class _Counter(NamedTuple):
    """Where the charges against `limit` are counted: the bucket `key` of `group`."""

    limit: Limit
    group: BucketGroup
    key: LimitKey


def _list_counters(
    action_name: str | None, sources: Sequence[Limit | Cap], actor_id: str | None
) -> list[_Counter]:
    """The counter of each of `sources`, which are all rate limits or all caps."""
    sums = [(s.limit, s.sum.normal_form) if isinstance(s, Cap) else (s, "") for s in sources]
    counters = []
    for limit, text in sums:
        keys = {(t, other.seconds) for other, t in sums if other.per_actor == limit.per_actor}
        owner = actor_id if limit.per_actor else None
        group = BucketGroup("cap" if text else "rate", action_name, owner, sorted(keys))
        counters.append(_Counter(limit, group, (text, limit.seconds)))
    return counters


def _synchronize_groups(
    transaction: Transaction, counters: list[_Counter], caps: list[Cap]
) -> None:
    """Copy the charges that a policy edit left in other buckets, once for each group."""
    for group in {counter.group.actor_id: counter.group for counter in counters}.values():
        if not group.is_synchronized(transaction):
            copy_missing_charges(transaction, group, caps)


def _load_limit_check(transaction: Transaction, counter: _Counter, amount: Decimal) -> LimitCheck:
    limit, group, key = counter
    expires = transaction.now + limit.seconds
    charge = Charge(group.get_bucket(transaction, key), amount, expires, limit.seconds)
    return LimitCheck(limit, charge, usage.load_usage(transaction, charge, limit.amount))


class LimitUsage(NamedTuple):
    """How much of one limit is `used`, by `actor` if the limit is per actor."""

    # None for the limit on everything that an actor does.
    action: str | None
    limit: str
    used: Decimal
    maximum: Decimal
    actor: str | None


def list_limit_usage(
    transaction: Transaction, policy: Policy, actor_ids: Sequence[str]
) -> Iterator[LimitUsage]:
    """Each limit of `policy` that is in use; per actor, the highest use among `actor_ids`."""
    sets: list[tuple[str | None, Sequence[Limit | Cap]]] = [(None, policy.actor_limits)]
    for action in policy.actions.values():
        sets += [(action.name, action.rate_limits), (action.name, action.caps)]
    for name, sources in sets:
        caps = [source for source in sources if isinstance(source, Cap)]
        counters = _list_counters(name, sources, None)
        for source, (limit, group, key) in zip(sources, counters, strict=True):
            totals = [
                (sum_charges(transaction, group._replace(actor_id=owner), key, caps), owner)
                for owner in (actor_ids if limit.per_actor else [None])
            ]
            used, actor_id = max(totals, default=(Decimal(0), None))
            if used and limit.amount:
                suffix = f", summing {source.sum.text}" if isinstance(source, Cap) else ""
                yield LimitUsage(name, limit.text + suffix, used, limit.amount, actor_id)
