"""The gate's decision: a pure function of the policy, a request and a snapshot of the ledger.

Nothing here reads or writes the ledger, calls a service or looks at a clock.
"""

import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from msgspec.structs import replace

from handrail import exact_json
from handrail.actor import Actor
from handrail.gate import types
from handrail.gate.edits import describe_enlargement
from handrail.gate.origins.check import OriginViolation
from handrail.gate.types import (
    Decision,
    DecisionRequest,
    Denial,
    FactSet,
    LimitCheck,
    Proposal,
    Snapshot,
)
from handrail.ledger.db.database import to_datetime
from handrail.ledger.locks import ALL_ACTIONS, FactLock
from handrail.ledger.stores import calls
from handrail.ledger.stores.calls import CallRecord, ReasonCode, Status
from handrail.ledger.stores.usage import EXACT, Charge
from handrail.masking import MASKED
from handrail.policy.actions import Action, Cap, Rule
from handrail.policy.errors import EvaluationError
from handrail.policy.expressions.evaluator import Expression, Names
from handrail.policy.names import ACTION_NAME, ESCALATE
from handrail.policy.parameters import Arguments
from handrail.policy.policy import Policy

MAX_ARGUMENT_BYTES = 1024 * 1024
# The audit log's `rule` for the two denials that depend on a program's state, not on the policy.
NO_EXECUTOR_RULE, WRITE_CONFLICT_RULE = "executor", "one write at a time"
_MAX_NAMES_LISTED = 100
_MAX_EXCERPT_LENGTH = 1000
# These denials are transient, so they don't end a held call.
_TEMPORARY_CODES = {
    ReasonCode.FROZEN,
    ReasonCode.WRITE_CONFLICT,
    ReasonCode.BLOCKED_BY_UNKNOWN_WRITE,
}
_PRECONDITIONS = {
    "declared": ReasonCode.UNDECLARED_ACTION,
    "roles": ReasonCode.MISSING_ROLE,
    "parameters": ReasonCode.INVALID_ARGUMENTS,
}

T = TypeVar("T")
# The name and the subject of each check, in the order in which they began.
Trace = list[tuple[str, Any]]
# Returns the arguments as an action's executor will receive them, or raises `ValueError`.
Normalizer = Callable[[Action, Arguments], Arguments]


def decide_call(
    policy: Policy, request: DecisionRequest, snapshot: Snapshot, trace: Trace
) -> Decision:
    """Decide `request` by `policy`, given `snapshot`. Each check is appended to `trace`."""
    checks = _Checks(policy, request, snapshot, trace)
    return _decide_new_call(checks) if request.is_new else _decide_held_call(checks)


def _decide_new_call(checks: "_Checks") -> Decision:
    request, snapshot = checks.request, checks.snapshot
    if snapshot.keyed_call:
        return types.Unchanged(record=snapshot.keyed_call)
    record = _copy_with_proposal(replace(request.record, created_at=snapshot.now), checks)
    rates, equal_call = snapshot.actor_rates, snapshot.equal_call
    try:
        action = checks.check_preconditions()
        checks.check_rates(rates)
        if equal_call and not _can_supersede(equal_call, snapshot):
            return types.Join(record=record, existing=equal_call, rate_charges=list_charges(rates))
        rates = rates + _require_loaded(snapshot.action_rates)
        checks.check_rates(_require_loaded(snapshot.action_rates))
        findings = checks.evaluate_policy(action, record)
        if isinstance(findings, Decision):
            return findings
        others = snapshot.writes.held if snapshot.writes else []
        held_repeats = [other for other in others if not equal_call or other.id != equal_call.id]
        record = _copy_with_findings(record, action, findings, held_repeats)
        if not (record.missing_consents or request.can_run):
            reason = f"Nothing in this program implements `{action.name}`."
            raise Denial(ReasonCode.NO_EXECUTOR, NO_EXECUTOR_RULE, reason)
    except Denial as denial:
        # A denied call counts against its own actor, unless a rate limit is what denied it.
        is_charged = all(map(is_within_limit, rates))
        own_rates = (check for check in rates if is_charged and check.limit.per_actor)
        return types.Deny(record=record, denial=denial, rate_charges=list_charges(own_rates))
    charges, shared_rates = list_charges(rates), (r for r in rates if not r.limit.per_actor)
    record = record.with_execution(shared_charges=list_charges(shared_rates))
    if equal_call:
        record = record.with_context(superseded_id=equal_call.id)
    if not record.missing_consents:
        return _build_run(record, findings, rate_charges=charges, superseded=equal_call)
    record = record.with_hold(expires_at=snapshot.now + action.spec.expires_after)
    record = record.with_repeat(pending_repeat_ids=[other.id for other in held_repeats])
    return types.Hold(
        record=record, rate_charges=charges, superseded=equal_call, held_repeats=held_repeats
    )


def _decide_held_call(checks: "_Checks") -> Decision:
    request, held = checks.request, _require_loaded(checks.snapshot.held_call)
    if held.status is not Status.APPROVED or held.execution.worker != request.worker:
        return types.Unchanged(record=held)
    if checks.snapshot.now >= held.hold.expires_at:
        return types.ReleaseWorker(record=held)
    try:
        action = checks.check_preconditions()
        findings = checks.evaluate_policy(action, held)
    except Denial as denial:
        return _decide_failed_revalidation(held, checks, denial)
    if isinstance(findings, Decision):
        return findings
    editor = Actor(**held.hold.approver) if held.hold.edit and held.hold.approver else None
    if editor:
        # An approver's values are exempt from this origin check, but are not recorded as trusted.
        values = [origin["value"] for origin in held.evaluation.origins]
        findings = findings._replace(
            violations=[v for v in findings.violations if v.value in values]
        )
    record, refusal = _invalidate_consents(held, action, request.proposal.args, findings)
    if editor:
        old_ids, new_ids = (
            {name: get_fact_id(value) for name, value in facts.items()}
            for facts in (held.evaluation.facts, checks.facts.masked_values)
        )
        args = request.proposal.args
        if change := describe_enlargement(action, held.args, args, old_ids, new_ids):
            enlargement = calls.Enlargement(editor.id, change)
            record = record.with_hold(enlargement=enlargement, approver=None)
    record = _copy_with_findings(_copy_with_proposal(record, checks), action, findings, [])
    if refusal and not record.missing_consents:
        # The changed call has no valid consent, so it needs approval even if the policy asks none.
        record = record.with_hold_reason(ReasonCode.CALL_CHANGED, refusal)
        record = record.with_hold(needs_approval=True)
    if record.missing_consents:
        return types.Hold(record=record, editor=editor, refusal=refusal)
    return _build_run(record, findings, editor=editor)


class _Findings(NamedTuple):
    """What a call that violates no rule would do, and whose consent it needs."""

    outbound_request: dict[str, Any] | None
    identity: types.Identity | None
    # The sent writes that it repeats, or may repeat.
    repeats: list[CallRecord]
    fact_locks: list[FactLock]
    cap_charges: list[Charge]
    violations: list[OriginViolation]
    # The condition that requires approval, if one does.
    approval_rule: str | None
    needs_confirmation: bool
    are_facts_withheld: bool


class _Checks:
    """The checks of one pass. Each raises `Denial` if it fails."""

    def __init__(
        self, policy: Policy, request: DecisionRequest, snapshot: Snapshot, trace: Trace
    ) -> None:
        self.policy, self.request, self.snapshot, self._trace = policy, request, snapshot, trace
        self.facts = request.facts or FactSet(0)

    def check_preconditions(self) -> Action:
        """Check the freezes, then the declaration, the roles and the arguments."""
        proposal = self.request.proposal
        self._trace.append(("frozen", None))
        check_freezes(self.snapshot.freezes, proposal.name, proposal.action)
        for step, code in _PRECONDITIONS.items():
            self._trace.append((step, None))
            if proposal.denial and proposal.denial.code is code:
                break
        if proposal.denial:
            raise proposal.denial
        return _require_loaded(proposal.action)

    def check_rates(self, limit_checks: list[LimitCheck]) -> None:
        self._trace.append(("rate limit", limit_checks))
        check_rates(limit_checks, self.snapshot.now)

    def evaluate_policy(self, action: Action, record: CallRecord) -> _Findings | Decision:
        """Check the facts, rules, repeats, caps and origins, and find the consents needed.

        Returns `NeedsFacts` or `Wait` if that is not possible yet.
        """
        snapshot, trace, origins = (
            self.snapshot,
            self._trace,
            _require_loaded(self.snapshot.origins),
        )
        names = build_names(self.request.proposal, self.facts, snapshot.now)
        names["conversation"] = origins.conversation
        # Whatever reads a withheld fact is left for the decision that follows the approval.
        withheld = action.facts.keys() if origins.has_untrusted_fact_input else frozenset[str]()
        trace.append(("withheld facts" if withheld else "facts", list(withheld)))
        if not withheld and (interim_decision := self._check_facts(action, record, names)):
            return interim_decision
        check_rules([r for r in action.rules if r.require.names.isdisjoint(withheld)], names, trace)
        outbound = None
        if action.route and action.route.names.isdisjoint(withheld):
            outbound = self._build_request(action, {**names, "now": to_datetime(record.created_at)})
        repeats = self._check_repeats(action) if action.is_write and not withheld else []
        if any(other.status is Status.RUNNING for other in repeats):
            return types.Wait(record=record)
        cap_charges = self._check_caps()
        trace.append(("origins", None))
        approval = self._test_condition("requires_approval", action, names, withheld)
        confirmation = self._test_condition("confirm", action, names, withheld)
        return _Findings(
            outbound_request=outbound,
            identity=snapshot.writes.identity if snapshot.writes else None,
            repeats=repeats,
            fact_locks=[lock for lock, _ in snapshot.fact_locks or ()],
            cap_charges=cap_charges,
            violations=_require_loaded(origins.violations),
            approval_rule=approval,
            needs_confirmation=confirmation is not None,
            are_facts_withheld=bool(withheld),
        )

    def _check_facts(self, action: Action, record: CallRecord, names: Names) -> Decision | None:
        """Returns `NeedsFacts` or `Wait`, or None if the other checks can run."""
        snapshot = self.snapshot
        if self.request.has_timed_out:
            reason = "Another write to the same record is still in progress. Try again later."
            raise Denial(ReasonCode.WRITE_CONFLICT, WRITE_CONFLICT_RULE, reason)
        if not action.facts:
            return None
        if self.request.facts is None:
            return types.NeedsFacts(record=record, after_seq=_require_loaded(snapshot.last_seq))
        self._check_fact_access(action, names)
        if self.facts.denial:
            self._trace.append(("facts", None))
            raise self.facts.denial
        locks = _require_loaded(snapshot.fact_locks) if action.is_write else []
        for lock, holder in locks:
            if is_contended(lock, record.id, snapshot.now):
                # An unknown holder denies the call in `_check_repeats`, after its rules.
                is_unknown = holder and holder.status is Status.UNKNOWN
                return None if is_unknown else types.Wait(record=record)
        if any(lock.changed_seq > self.facts.after_seq for lock, _ in locks):
            stale_locks, after_seq = [lock for lock, _ in locks], _require_loaded(snapshot.last_seq)
            return types.NeedsFacts(record=record, after_seq=after_seq, stale_locks=stale_locks)
        return None

    def _check_fact_access(self, action: Action, names: Names) -> None:
        """Apply each read's own access rules to the fact that it returned."""
        for name, value in self.facts.values.items():
            fact = action.spec.facts[name]
            rules = [] if fact.skip_rules else self.policy.actions[fact.action].access_rules
            try:
                read_names = {**names, "args": self.facts.arguments[name], "result": value}
                check_rules(rules, read_names, self._trace)
            except Denial:
                # If the action has such a rule too, its message is the more specific one.
                check_rules([r for r in action.rules if r.require.names == {name, "actor"}], names)
                raise

    def _build_request(self, action: Action, names: Names) -> dict[str, Any] | None:
        self._trace.append(("request", None))
        request, masked = build_request(action, names), self.facts.masked_values
        if masked != self.facts.values and request != build_request(action, {**names, **masked}):
            reason = "The request would put a credential into the ledger."
            raise Denial(ReasonCode.CREDENTIAL_IN_REQUEST, "http", reason)
        return request

    def _check_repeats(self, action: Action) -> list[CallRecord]:
        self._trace.append(("repeats", None))
        for _, holder in self.snapshot.fact_locks or ():
            _check_not_unknown(holder)
        writes = _require_loaded(self.snapshot.writes)
        for other in writes.repeated:
            _check_not_unknown(other)
        statuses = () if action.spec.repeatable else (Status.DONE, Status.RUNNING)
        return [other for other in writes.repeated if other.status in statuses] + writes.similar

    def _check_caps(self) -> list[Charge]:
        caps, limit_checks = _require_loaded(self.snapshot.caps), []
        self._trace.append(("caps", [cap for cap, _ in caps]))
        for cap, check in caps:
            rule = f"cap: {cap.sum.text} within {cap.limit.text}"
            if isinstance(check, EvaluationError):
                raise build_evaluation_denial(rule, "The amount that counts against a cap", check)
            if check.charge.amount > cap.limit.amount or not is_within_limit(check):
                reason = f"That would go over the cap of {cap.limit.text}."
                raise Denial(ReasonCode.CAP_EXCEEDED, rule, reason)
            limit_checks.append(check)
        return list_charges(limit_checks)

    def _test_condition(
        self, key: str, action: Action, names: Names, withheld: Iterable[str]
    ) -> str | None:
        """The action's condition `key` as a rule if it is true, and otherwise None."""
        condition: bool | Expression = getattr(action, key)
        if isinstance(condition, Expression) and not condition.names.isdisjoint(withheld):
            return None
        self._trace.append(("confirmation" if key == "confirm" else "approval", condition))
        if isinstance(condition, bool):
            return f"{key}: true" if condition else None
        rule = f"{key}: {condition.text}"
        try:
            return rule if condition.is_true(names) else None
        except EvaluationError as error:
            raise build_evaluation_denial(rule, f"The condition `{rule}`", error) from None


def _can_supersede(held: CallRecord, snapshot: Snapshot) -> bool:
    """Whether an equal call waits for an approver only over values that have an origin now."""
    if not held.evaluation.origins or held.status is not Status.PENDING or held.hold.approver:
        return False
    is_repeat = held.repeat.is_repeat or held.repeat.pending_repeat_ids
    if is_repeat or ReasonCode.APPROVAL_REQUIRED in held.hold.codes:
        return False
    return not _require_loaded(_require_loaded(snapshot.origins).violations)


def _decide_failed_revalidation(record: CallRecord, checks: _Checks, denial: Denial) -> Decision:
    reviewer, is_temporary = checks.request.reviewer, denial.code in _TEMPORARY_CODES
    if denial.code is ReasonCode.FACT_UNAVAILABLE:
        return types.Defer(record=record, denial=denial)
    if is_temporary and reviewer is None:
        return types.ReleaseWorker(record=record)
    if is_temporary or record.hold.edit:
        is_requester = reviewer and reviewer.id == record.actor["id"]
        refusal = denial.reason if is_requester else f"{denial.reason} {denial.detail or ''}"
        return types.RevokeConsent(record=record, denial=denial, refusal=refusal)
    facts, policy_hash = checks.facts.masked_values, checks.policy.hash
    record = record.with_evaluation(facts=facts, policy_hash=policy_hash)
    if checks.snapshot.origins:
        record = record.with_context(**checks.snapshot.origins.conversation)
    return types.Deny(record=record, denial=denial)


def _invalidate_consents(
    held: CallRecord, action: Action, args: Any, findings: _Findings
) -> tuple[CallRecord, str | None]:
    """A consent covers only what its giver was shown. Also returns why the approval is void."""
    hold, refusal = held.hold, None
    unseen = [other for other in findings.repeats if other.id not in held.repeat.shown_repeat_ids]
    has_changed = (args, findings.outbound_request) != (held.args, held.evaluation.request)
    if _has_changed_beyond_edit(held, action, args, findings) if hold.edit else has_changed:
        refusal = "what it would send has changed since it was shown"
        if action.facts and not held.evaluation.facts:
            refusal = "what it would send depends on facts that had not been fetched"
    elif unseen and hold.approver:
        are_done = all(other.status is Status.DONE for other in unseen)
        ids, state = (other.id for other in unseen), "is done" if are_done else "may have happened"
        refusal = f"it has become a repeat of {', '.join(ids)}, which {state}"
    elif hold.approver and not Actor(**hold.approver).has_any_role(action.spec.approvers):
        refusal = "the policy has changed who may approve it"
    record = held.with_hold(
        approver=None if refusal else hold.approver,
        is_confirmed=hold.is_confirmed and not has_changed,
        revision=hold.revision + bool(has_changed or unseen),
        edit=None,
    )
    return record, refusal


def _has_changed_beyond_edit(
    held: CallRecord, action: Action, args: Any, findings: _Findings
) -> bool:
    """Whether the request differs from the one shown for another cause than the edit."""
    names = {"actor": held.actor, "now": to_datetime(held.created_at), **held.evaluation.facts}
    try:
        before = build_request(action, {**names, "args": held.args})
        after = build_request(action, {**names, "args": args})
    except Denial:
        return True
    return (before, after) != (held.evaluation.request, findings.outbound_request)


def _copy_with_proposal(record: CallRecord, checks: _Checks) -> CallRecord:
    proposal, origins = checks.request.proposal, checks.snapshot.origins
    action = proposal.action
    context = calls.DecisionContext(
        **(origins.conversation if origins else {}),
        has_user_text=checks.request.records_user_text,
        fact_definitions={name: f.fetch_key for name, f in action.facts.items()} if action else {},
        result_rules=[rule.require.text for rule in action.result_rules] if action else [],
        is_result_filtered=bool(action and action.spec.returns),
    )
    own_values = sorted({*record.masking.own_values, *proposal.sensitive_values})
    return replace(
        record,
        args=proposal.args,
        masking=replace(record.masking, masked_args=proposal.masked_args, own_values=own_values),
        evaluation=replace(
            record.evaluation,
            facts=checks.facts.masked_values,
            policy_hash=checks.policy.hash,
            context=context,
        ),
    )


def _copy_with_findings(
    record: CallRecord, action: Action, findings: _Findings, held_repeats: list[CallRecord]
) -> CallRecord:
    repeats, identity = findings.repeats + held_repeats, findings.identity
    # A dict, since two violations may have one rule.
    causes = (
        {findings.approval_rule: ReasonCode.APPROVAL_REQUIRED} if findings.approval_rule else {}
    )
    causes |= {violation.rule: ReasonCode.UNTRUSTED_ORIGIN for violation in findings.violations}
    causes |= map(_describe_repeat, repeats)
    if findings.are_facts_withheld:
        text = "its facts are fetched and checked only after approval"
        causes[text] = ReasonCode.UNTRUSTED_ORIGIN
    if edit := record.hold.enlargement:
        text = f"an edit by {edit.editor_id} {edit.change}, so another approver must approve"
        causes[text] = ReasonCode.EDIT_ENLARGED
    needs_approval = bool(causes)
    if findings.needs_confirmation:
        causes["the requester must confirm"] = ReasonCode.CONFIRMATION_REQUIRED
    # An inbox lists held calls, and writes that end as unknown.
    may_be_listed = (causes or action.is_write) and action.may_omit_arguments
    return replace(
        record,
        evaluation=replace(
            record.evaluation,
            rule="; ".join(causes) or "no approval needed",
            request=findings.outbound_request,
            unsent_arguments=action.list_unsent_arguments(record.args) if may_be_listed else [],
            origins=[violation.to_json() for violation in findings.violations],
        ),
        hold=replace(
            record.hold,
            reasons=list(causes),
            codes=list(causes.values()),
            needs_approval=needs_approval,
            needs_confirmation=findings.needs_confirmation,
            approvers=action.spec.approvers,
        ),
        repeat=replace(
            record.repeat,
            identity=identity.digest if identity else None,
            arguments_digest=identity.arguments_digest if identity else None,
            is_repeatable=action.spec.repeatable,
            is_repeat=bool(repeats),
            shown_repeat_ids=[other.id for other in repeats if other.status not in calls.HELD],
        ),
    )


def _describe_repeat(other: CallRecord) -> tuple[str, ReasonCode]:
    if other.status is Status.UNKNOWN:
        return f"it may repeat {other.id}, whose outcome is unknown", ReasonCode.POSSIBLE_REPEAT
    state = "is done" if other.status is Status.DONE else "was also waiting"
    return f"it repeats {other.id}, which {state}", ReasonCode.REPEAT


def _build_run(record: CallRecord, findings: _Findings, **fields: Any) -> types.Run:
    lock_keys = [lock.key for lock in findings.fact_locks]
    record = record.with_execution(cap_charges=findings.cap_charges, fact_locks=lock_keys)
    return types.Run(record=record, fact_locks=findings.fact_locks, **fields)


def _check_not_unknown(other: CallRecord | None) -> None:
    if other and other.status is Status.UNKNOWN:
        raise Denial(
            ReasonCode.BLOCKED_BY_UNKNOWN_WRITE,
            "unknown outcome",
            f"An earlier `{other.action}` on the same record may or may not have happened. "
            "No other write to it can run until that is settled.",
            f"Blocked by {other.id}.",
        )


def _require_loaded(part: T | None) -> T:
    """Fail closed if a check needs a part of the snapshot that was not loaded."""
    if part is None:
        raise AssertionError("The snapshot lacks a part that this decision needs.")
    return part


def validate_call(
    policy: Policy, name: str, args: Any, actor: Actor, normalize: Normalizer
) -> Proposal:
    """Check that `policy` declares the action `name`, that `actor` may use it, and its `args`."""
    name = name if isinstance(name, str) and ACTION_NAME.fullmatch(name) else "(invalid name)"
    action, denial = policy.actions.get(name), None
    raw_args, parse_error = _parse_arguments(args)
    args = raw_args
    if action is None:
        reason = f"There is no action `{name}`. {_list_permitted_actions(policy, actor)}"
        denial = Denial(ReasonCode.UNDECLARED_ACTION, "declared", reason)
    elif not actor.is_permitted(action.spec.roles):
        reason = f"Only the role {' or '.join(action.spec.roles)} may use `{name}`."
        denial = Denial(ReasonCode.MISSING_ROLE, "roles", reason)
    elif parse_error:
        reason = f"The arguments can't be read: {parse_error}."
        denial = Denial(ReasonCode.INVALID_ARGUMENTS, "parameters", reason)
    else:
        try:
            args = validate_arguments(action, raw_args, normalize)
        except Denial as error:
            denial = error
    masked_args, sensitive_values = _mask_arguments(policy, action, args)
    return Proposal(name, actor, action, args, denial, masked_args, sensitive_values, raw_args)


def validate_arguments(action: Action, args: Arguments, normalize: Normalizer) -> Arguments:
    """`args` with the defaults of `action`, as its executor will get them. Raises `Denial`."""
    parameters = action.parameters
    complete = parameters.apply_defaults(args)
    errors = parameters.describe_errors(complete)
    if errors is None:
        try:
            normalized = normalize(action, complete)
            if normalized != complete:
                complete = parameters.apply_defaults(normalized)
                errors = parameters.describe_errors(complete)
        except ValueError as error:
            errors = str(error)
    if errors is None:
        return complete
    expected = ", ".join(parameters.names[:_MAX_NAMES_LISTED]) or "none"
    reason = f"The arguments are wrong: {errors}. Its parameters: {expected}."
    raise Denial(ReasonCode.INVALID_ARGUMENTS, "parameters", reason)


def _parse_arguments(args: Any) -> tuple[Any, str | None]:
    """The arguments as JSON, or else an excerpt and the error."""
    is_text = isinstance(args, str | bytes)
    too_large = f"they are over the limit of {MAX_ARGUMENT_BYTES:,} bytes"
    try:
        if is_text and len(args) > MAX_ARGUMENT_BYTES:
            raise ValueError(too_large)
        parsed = exact_json.loads(args) if is_text else args
        value = exact_json.normalize_json({} if args is None else parsed)
        if not isinstance(value, dict):
            raise ValueError("they must be a JSON object")
        if len(exact_json.encode(value)) > MAX_ARGUMENT_BYTES:
            raise ValueError(too_large)
    except ValueError as error:
        excerpt = str(args[:_MAX_EXCERPT_LENGTH]) if is_text else "(unreadable)"
        return exact_json.replace_surrogates(excerpt), str(error)
    return value, None


def _mask_arguments(policy: Policy, action: Action | None, args: Any) -> tuple[Any, list[str]]:
    if action is None:
        # It may be a misspelling of an action that has sensitive parameters.
        has_sensitive = any(other.parameters.has_sensitive for other in policy.actions.values())
        return MASKED if has_sensitive else None, []
    if not action.parameters.has_sensitive:
        return None, []
    masked, values = action.parameters.mask_arguments(args)
    return masked, sorted({*values, *(quote(text, safe="") for text in values)})


def _list_permitted_actions(policy: Policy, actor: Actor) -> str:
    names = [action.name for action in policy.list_permitted_actions(actor)]
    excess = len(names) - _MAX_NAMES_LISTED
    suffix = f", and {excess} more" if excess > 0 else ""
    return f"You may use: {', '.join(names[:_MAX_NAMES_LISTED])}{suffix}."


def build_names(proposal: Proposal, facts: FactSet | None, now: float) -> dict[str, Any]:
    """The names that expressions can read for `proposal` and its `facts`, at the time `now`."""
    names = {"args": proposal.args, "actor": proposal.actor.to_json(), "now": to_datetime(now)}
    return names | facts.values if facts else names


def build_request(action: Action, names: Names) -> dict[str, Any] | None:
    """The request of `action` for `names`, or None if it is a function. Raises `Denial`."""
    if action.route is None:
        return None
    try:
        sent_args = action.parameters.remove_unsent(names["args"])
        return action.route.build_request({**names, "args": sent_args})
    except EvaluationError as error:
        raise build_evaluation_denial("http", "The request", error) from None


def build_evaluation_denial(rule: str, subject: str, error: EvaluationError) -> Denial:
    """The denial by `rule` for an expression, described by `subject`, that raised `error`."""
    return Denial(ReasonCode.EVALUATION_ERROR, rule, f"{subject} could not be evaluated: {error}.")


def check_freezes(freezes: list[str], name: str, action: Action | None) -> None:
    """Raise `Denial` if `freezes` cover the action `name`, or a read that gives `action` a fact."""
    if not freezes:
        return
    # A global freeze exempts escalation, so that users can reach staff during an incident.
    is_all_frozen = ALL_ACTIONS in freezes and name != ESCALATE
    reads = [fact.action for fact in action.facts.values()] if action else []
    if is_all_frozen or any(other in freezes for other in (name, *reads)):
        subject = "All actions are" if is_all_frozen else f"`{name}` is"
        reason = f"{subject} frozen by an operator. Try again later."
        raise Denial(ReasonCode.FROZEN, "frozen", reason)


def check_rates(limit_checks: list[LimitCheck], now: float) -> None:
    """Raise `Denial` for the first of `limit_checks` whose rate limit is exceeded at `now`."""
    for check in limit_checks:
        if not is_within_limit(check):
            reason = f"The rate limit of {check.limit.text} is reached."
            if check.first_expiry:
                reason += f" Try again in {math.ceil(check.first_expiry - now)} seconds."
            raise Denial(ReasonCode.RATE_LIMITED, f"rate_limit: {check.limit.text}", reason)


def check_rules(rules: list[Rule], names: Names, trace: Trace | None = None) -> None:
    """Raise `Denial` for the first of `rules` that is not true for `names`. Appends to `trace`."""
    for rule in rules:
        if trace is not None:
            trace.append(("rule", rule))
        text = rule.require.text
        try:
            if not rule.require.is_true(names):
                raise Denial(ReasonCode.RULE_VIOLATED, text, rule.message)
        except EvaluationError as error:
            raise build_evaluation_denial(text, f"The rule `{text}`", error) from None


def evaluate_cap(cap: Cap, names: Names) -> Decimal:
    """The `sum` of `cap` for `names`. Raises `EvaluationError` if it is negative or no number."""
    amount = cap.sum.evaluate(names)
    if not exact_json.is_number(amount) or amount < 0:
        raise EvaluationError("it is negative, or not a number")
    return Decimal(amount)


def is_within_limit(check: LimitCheck) -> bool:
    """Whether the charge of `check` stays within its limit."""
    return EXACT.add(check.used, check.charge.amount) <= check.limit.amount


def list_charges(limit_checks: Iterable[LimitCheck]) -> list[Charge]:
    """The charges of `limit_checks`. Two limits over one window share a bucket, and one charge."""
    return list({check.charge.bucket: check.charge for check in limit_checks}.values())


def get_fact_id(fact: Any) -> str | None:
    """The `id` field of the value `fact` as text, or None if it has none."""
    fact_id = fact.get("id") if isinstance(fact, dict) else None
    try:
        return (
            None if fact_id is None else exact_json.format_value(exact_json.normalize_json(fact_id))
        )
    except ValueError:
        return str(fact_id)


def is_contended(lock: FactLock, call_id: str, now: float) -> bool:
    """Whether a call other than `call_id` holds or reserves `lock` at the time `now`."""
    is_active = lock.reserved_until is None or lock.reserved_until > now
    return lock.holder not in (None, call_id) and is_active
