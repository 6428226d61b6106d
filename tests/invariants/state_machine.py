"""A Hypothesis state machine whose rules cover the gate's operations and faults."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial

from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
)

from handrail import Actor
from handrail.exact_json import dumps
from tests.invariants.differential import (
    AMBIGUOUS_RESPONSES,
    CLIENT_ERROR,
    SUCCESS,
    DifferentialRun,
)
from tests.invariants.reference import APPROVAL, CONFIRMATION, is_well_formed
from tests.invariants.strategies import (
    CENT,
    CORRUPTIONS,
    FREEZES,
    REPEAT_VARIATIONS,
    SETTING_VALUES,
    SUPPORT_APPROVER,
    actors,
    ambiguous_responses,
    amounts,
    build_arguments,
    disruptions,
    edits,
    held_disruptions,
    indexes,
    initial_settings,
    orders,
    rare_booleans,
    responses,
    retry_responses,
    sample_weighted,
    unknown_disruptions,
)
from tests.support import raw
from tests.support.shop import CUSTOMER, OTHER_CUSTOMER, SUPERVISOR

SECOND_APPROVER = Actor("s2", ["supervisor"])


class GateStateMachine(RuleBasedStateMachine):
    def __init__(self, create_ledger, shop):
        super().__init__()
        self.create_ledger, self.shop, self.run = create_ledger, shop, None

    @initialize(settings=initial_settings)
    def start_run(self, settings):
        self.run = DifferentialRun(self.create_ledger(), self.shop, settings)
        self.model, self.requests = self.run.model, []

    def teardown(self):
        if self.run:
            with self.gate:
                # Skip the check after a failure, because a second failure would hide the first.
                if not sys.exception():
                    self.run.check_audit_log()

    @property
    def gate(self):
        return self.run.gate

    def propose_call(
        self, action, args, actor, conversation=None, key=None, as_text=False, **faults
    ):
        self.requests.append((action, args, actor, conversation, key))
        sent = dumps(args) if as_text and is_well_formed(args) else args
        self.run.run_step(
            lambda: self.gate.call(action, sent, actor=actor, conversation=conversation, key=key),
            lambda: self.model.call(action, args, actor, conversation, key),
            **faults,
        )

    def select_call(self, status, index, ignore_status=False):
        """Return a call in `status`, creating one if needed. Fall back to a call in any status."""
        order, actor = f"A{index % 3 + 1}", (CUSTOMER, SUPPORT_APPROVER)[index % 2]
        if not self.model.list_calls(status):
            amount, response = (
                (50, SUCCESS) if status == "pending" else (20, AMBIGUOUS_RESPONSES[index])
            )
            response = CLIENT_ERROR if status == "failed" else response
            self.propose_call(
                "refund", build_arguments(order, amount, actor), actor, responses=[response]
            )
        known = [call for call in self.model.calls if not call.erased]
        matching = [call for call in known if call.status == status and not ignore_status]
        choices = (matching or known)[::-1]
        return choices[index % len(choices)]

    @rule(
        action=sample_weighted(["refund"], "voucher"),
        order=orders,
        amount=amounts,
        actor=actors,
        key=st.sampled_from([None, "k1"]),
        as_text=st.booleans(),
        responses=responses,
        has_fact_outage=rare_booleans,
    )
    def send_call(self, action, order, amount, actor, **options):
        self.propose_call(action, build_arguments(order, amount, actor), actor, **options)

    @rule(order=orders, amount=st.sampled_from([30, 50]), actor=actors, disruption=disruptions)
    def request_large_refund(self, order, amount, actor, disruption):
        with self.apply_temporary_disruption(disruption):
            self.propose_call("refund", build_arguments(order, amount, actor), actor)

    @rule(order=orders, amount=amounts, second_actor=st.sampled_from([CUSTOMER, SUPPORT_APPROVER]))
    def reuse_key(self, order, amount, second_actor):
        key = f"k{len(self.requests)}"
        for actor in (CUSTOMER, second_actor):
            self.propose_call("refund", build_arguments(order, amount, actor), actor, key=key)

    @rule(
        action=sample_weighted(["refund"], "voucher"),
        order=orders,
        actor=actors,
        response=ambiguous_responses,
    )
    def cause_unknown_write(self, action, order, actor, response):
        self.propose_call(action, build_arguments(order, 20, actor), actor, responses=[response])

    @precondition(lambda self: any(is_well_formed(args) for _, args, *_ in self.requests))
    @rule(
        index=indexes,
        changes=st.sets(st.sampled_from(REPEAT_VARIATIONS), max_size=2),
        responses=responses,
    )
    def repeat_request(self, index, changes, responses):
        earlier = [request for request in self.requests[::-1] if is_well_formed(request[1])]
        action, args, actor, conversation, key = earlier[index % len(earlier)]
        if "actor" in changes:
            actor = CUSTOMER if actor == SUPPORT_APPROVER else SUPPORT_APPROVER
        order, amount, reason_text = args["order_id"], args["amount"], args["reason"].split(",")[0]
        args = build_arguments(
            order.swapcase() if "spelling" in changes else order,
            Decimal(amount).quantize(CENT) + ("amount" in changes),
            actor,
            "broken" if "wording" in changes else reason_text,
        )
        conversation = "another" if "conversation" in changes else conversation
        self.propose_call(action, args, actor, conversation, key, responses=responses)

    @rule(
        corruption=st.sampled_from(list(CORRUPTIONS)),
        action=sample_weighted(["refund"], "Refund"),
        actor=actors,
    )
    def send_invalid_call(self, corruption, action, actor):
        args = build_arguments("A2", 5, actor)
        self.propose_call(
            action, CORRUPTIONS[corruption](args) if action == "refund" else args, actor
        )

    @rule(order=orders, actor=actors, has_fact_outage=rare_booleans)
    def read_order(self, order, actor, has_fact_outage):
        self.run.run_lookup({"order_id": order}, actor, has_fact_outage)

    @rule(order=st.sampled_from(["A1", "A2"]), first=st.integers(1, 10), second=st.integers(0, 10))
    def send_concurrent_calls(self, order, first, second):
        """If `second` is 0, the second call requests the whole refundable amount."""
        second = second or self.model.get_refundable_amount(order) or 1

        def build_calls(call):
            return [
                lambda: call("refund", build_arguments(order, first, CUSTOMER), actor=CUSTOMER),
                lambda: call(
                    "refund",
                    build_arguments(order.lower(), second, SUPPORT_APPROVER),
                    actor=SUPPORT_APPROVER,
                ),
            ]

        self.run.run_step(
            lambda: self.run.run_concurrently(*build_calls(self.gate.call)),
            lambda: [call() for call in build_calls(self.model.call)],
        )

    @rule(
        index=indexes,
        disruption=held_disruptions,
        responses=responses,
        has_fact_outage=rare_booleans,
    )
    def give_all_consents(self, index, disruption, **faults):
        call = self.select_call("pending", index)
        missing_consents = sorted(call.waiting_for, reverse=index % 2)
        for consent in missing_consents[:-1]:
            self.give_consent(call, consent)
        with self.apply_temporary_disruption(disruption, call):
            for consent in missing_consents[-1:]:
                self.give_consent(call, consent, **faults)

    @rule(
        index=indexes,
        ignore_status=rare_booleans,
        consent=st.sampled_from([APPROVAL, CONFIRMATION]),
    )
    def give_invalid_and_duplicate_consents(self, index, ignore_status, consent):
        call = self.select_call("pending", index, ignore_status)
        for actor in (Actor("c3", ["customer", "support"]), Actor(call.actor.id, ["supervisor"])):
            self.give_consent(call, consent, actor)
        if call.editor:
            self.give_consent(call, consent, call.editor)
        for revision_offset in (1, -1, 0, 0):
            self.give_consent(call, consent, revision_offset=revision_offset)

    def give_consent(self, call, consent, by=None, revision_offset=0, **faults):
        approver = SECOND_APPROVER if call.editor else SUPERVISOR
        by = by or (approver if consent == APPROVAL else call.actor)
        revision = abs(call.revision + revision_offset)
        method_name = "approve" if consent == APPROVAL else "confirm"
        self.run.run_step(
            lambda: getattr(self.gate, method_name)(call.id, by, revision=revision),
            lambda: getattr(self.model, method_name)(call, by, revision),
            **faults,
        )

    @rule(
        index=indexes,
        edit=edits,
        confirmed_first=sample_weighted([True], False),
        responses=responses,
    )
    def edit_call(self, index, edit, confirmed_first, responses):
        call = self.select_call("pending", index)
        if confirmed_first and len(call.waiting_for) == 2:
            self.give_consent(call, CONFIRMATION)
        revision = call.revision
        self.run.run_step(
            lambda: self.gate.approve(call.id, SUPERVISOR, args=edit, revision=revision),
            lambda: self.model.approve(call, SUPERVISOR, revision, edit),
            responses,
        )

    @rule(
        index=indexes,
        ignore_status=rare_booleans,
        by=st.sampled_from([SUPERVISOR, CUSTOMER, OTHER_CUSTOMER]),
    )
    def reject_call(self, index, ignore_status, by):
        call = self.select_call("pending", index, ignore_status)
        self.run.run_step(
            lambda: self.gate.reject(call.id, by, "No."), lambda: self.model.reject(call, by)
        )

    @rule(
        index=indexes,
        ignore_status=rare_booleans,
        by=sample_weighted([SUPERVISOR], SUPPORT_APPROVER, CUSTOMER, weight=1),
        outcome=st.sampled_from(["done", "failed"]),
        is_stale=st.booleans(),
    )
    def resolve_call(self, index, ignore_status, by, outcome, is_stale):
        call = self.select_call("unknown", index, ignore_status)
        is_stale &= call.was_retried
        revision = self.gate.get(call.id).revision - is_stale
        self.run.run_step(
            lambda: self.gate.resolve(call.id, by, outcome, revision=revision),
            lambda: self.model.resolve(call, by, outcome, is_stale),
        )

    @rule(
        index=indexes,
        disruption=unknown_disruptions,
        use_recover=st.booleans(),
        response=retry_responses,
    )
    def retry_call(self, index, disruption, use_recover, response):
        call = self.select_call("unknown", index)
        retry = partial(self.model.retry, call)
        with self.apply_temporary_disruption(disruption):
            if use_recover:
                self.run.run_step(self.gate.recover, self.model.recover, [response])
            else:
                self.run.run_step(lambda: self.gate.retry(call.id), retry, [response])

    @rule(
        status=st.sampled_from(["failed", "unknown"]),
        excess=st.sampled_from([0, CENT]),
        index=indexes,
    )
    def exhaust_cap(self, status, excess, index):
        actor = self.select_call(status, index).actor
        remaining = self.model.settings.cap - self.model.get_cap_usage(actor)
        self.propose_call(
            "refund", build_arguments(f"A{(index + 1) % 3 + 1}", remaining + excess, actor), actor
        )

    @rule(index=indexes)
    def call_without_audit_table(self, index):
        call, args = self.select_call("pending", index), build_arguments("A1", 7, CUSTOMER)
        self.run.run_without_audit_table(lambda: self.gate.call("voucher", args, actor=CUSTOMER))
        if APPROVAL in call.waiting_for:
            approve = partial(self.gate.approve, call.id, SUPERVISOR, revision=call.revision)
            self.run.run_without_audit_table(approve)

    @rule(actor=st.sampled_from([CUSTOMER, SUPPORT_APPROVER]))
    def erase_actor(self, actor):
        def erase_and_check():
            self.gate.audit.erase(actor=actor.id)
            assert f"says {actor.id}" not in raw.dump_content(self.run.db), "content remains"

        self.run.run_step(erase_and_check, lambda: self.model.erase(actor))

    @rule(disruption=disruptions.filter(bool))
    def disrupt_gate(self, disruption):
        self.apply_disruption(disruption)

    @precondition(lambda self: self.model.frozen)
    @rule(name=st.sampled_from(FREEZES))
    def unfreeze_actions(self, name):
        for action in [name, *sorted(self.model.frozen)]:
            self.run.run_step(
                partial(self.gate.unfreeze, None if action == "*" else action),
                partial(self.model.unfreeze, action),
            )

    @contextmanager
    def apply_temporary_disruption(self, disruption, call=None):
        """Apply `disruption`, and undo a freeze on exit so that later steps are not all denied."""
        self.apply_disruption(disruption, call)
        yield
        if disruption and disruption[0] == "freeze":
            self.unfreeze_actions(disruption[1])

    def apply_disruption(self, disruption, call=None):
        match disruption:
            case "wait", seconds:
                self.model.advance(seconds)
            case "freeze", name:
                self.gate.freeze(None if name == "*" else name)
                self.model.frozen.add(name)
            case "change", name:
                values = SETTING_VALUES[name]
                next_value = values[values.index(getattr(self.model.settings, name)) - 1]
                self.run.open_gate(replace(self.model.settings, **{name: next_value}))
            case "repeat", _ if call.status == "pending":
                self.propose_call(
                    call.action, call.args | {"reason": "again, says e1"}, SUPPORT_APPROVER
                )
                repeat = self.model.calls[-1]
                for consent in sorted(repeat.waiting_for):
                    self.give_consent(repeat, consent)
            case "reopen", _:
                self.run.open_gate(self.model.settings)
