"""The audit log: entries, filters, verification, masking and export."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from handrail import LedgerError
from handrail.ledger.audit import chain
from tests.support import raw
from tests.support.service import build_responder
from tests.support.shop import CUSTOMER, OTHER_CUSTOMER, SUPERVISOR, call_lookup, call_refund

TAMPERINGS = {
    "payload": ["UPDATE handrail_audit SET payload = replace(payload, 'c1', 'c9') WHERE seq = 3"],
    "payload removed": ["UPDATE handrail_audit SET payload = NULL WHERE seq = 3"],
    "deleted": ["DELETE FROM handrail_audit WHERE seq = 3"],
    "deleted and renumbered": [
        "DELETE FROM handrail_audit WHERE seq = 3 OR seq > 4",
        "UPDATE handrail_audit SET seq = 3 WHERE seq = 4",
    ],
    "swapped": [
        f"UPDATE handrail_audit SET seq = {new} WHERE seq = {old}"
        for old, new in [(3, 9), (4, 3), (9, 4)]
    ],
    "at": ["UPDATE handrail_audit SET at = at + 1 WHERE seq = 3"],
    **{
        column: [f"UPDATE handrail_audit SET \"{column}\" = 'x' WHERE seq = 3"]
        for column in chain.AuditRow._fields
        if column not in ("seq", "at", "payload")
    },
}


@pytest.fixture
def audit(gate):
    call_lookup(gate)
    gate.approve(
        call_refund(gate, 50, conversation="conv", stated_reason="It broke.").id, by=SUPERVISOR
    )
    call_refund(gate, 5, actor=OTHER_CUSTOMER)
    return gate.audit


def test_entry_records_actor_arguments_facts_rule_and_approver(gate, audit):
    (entry,) = audit.entries(action="refund", status="done")
    assert abs(datetime.fromisoformat(entry["at"]) - datetime.now(UTC)) < timedelta(minutes=1)
    expected = {
        "actor": "c1",
        "conversation": "conv",
        "args": {"order_id": "A1", "amount": 50, "reason": "dented"},
        "stated_reason": "It broke.",
        "facts": {"order": {"id": "A1", "customer_id": "c1", "total": 80, "refunded": 0}},
        "rule": "requires_approval: args.amount > 20",
        "policy": gate.policy.hash,
        "approver": "s1",
        "result": {"refund": "made"},
    }
    assert {key: entry[key] for key in expected} == expected
    (denial,) = audit.entries(status="denied")
    assert denial["rule"].startswith("order.customer_id == actor.id")


def test_entries_filters_by_actor_action_and_time(gate, audit, clock):
    assert [entry["seq"] for entry in audit.entries(actor="c2")] == [7]
    assert [entry["event"] for entry in audit.entries(actor="s1")] == ["approved"]
    clock.advance(7200)
    call_lookup(gate)
    cutoff = datetime.now(UTC) + timedelta(hours=1)
    assert [entry["seq"] for entry in audit.entries(since=cutoff)] == [8, 9]
    assert len(list(audit.entries(until=cutoff))) == 7
    gate.call("wipe", actor=CUSTOMER)
    assert [entry["action"] for entry in audit.entries(action="wipe")] == ["wipe"]


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_verify_detects_edited_deleted_or_reordered_entry(audit, db, tampering):
    assert (audit.verify().ok, audit.verify().entries) == (True, 7)
    raw.execute_sql(db, *TAMPERINGS[tampering])
    assert not audit.verify()
    assert audit.verify().problem.startswith("Entry 3 ")


def test_verify_with_checkpoint_detects_truncated_or_rewritten_log(gate, audit, db):
    checkpoint = audit.checkpoint()
    call_lookup(gate)
    assert audit.verify(checkpoint).ok
    raw.execute_sql(db, "DELETE FROM handrail_audit WHERE seq > 5")
    assert "had 7" in audit.verify(checkpoint).problem
    call_lookup(gate)
    call_lookup(gate)
    assert audit.verify().ok
    assert "does not match the checkpoint" in audit.verify(checkpoint).problem


def test_audit_reads_all_entries_when_log_exceeds_one_page(gate):
    with gate.ledger.write() as transaction:
        for _ in range(1001):
            chain.append_entry(transaction, "test", {})
    assert gate.audit.verify().entries == gate.audit.export(io.StringIO()) == 1001
    assert [e["seq"] for e in gate.audit.entries(newest_first=True)] == list(range(1001, 0, -1))


def test_gate_sends_and_changes_nothing_when_audit_append_fails(shop_gate, shop, db):
    gate = shop_gate(facts={}, rules=[], rate_limit="2/day")
    held_call = call_refund(gate, 50)
    raw.execute_sql(db, "ALTER TABLE handrail_audit RENAME TO renamed_audit")
    for attempt in (
        lambda: call_refund(gate, 5),
        lambda: gate.approve(held_call.id, by=SUPERVISOR),
    ):
        with pytest.raises(LedgerError):
            attempt()
    raw.execute_sql(db, "ALTER TABLE renamed_audit RENAME TO handrail_audit")
    assert (shop.received, gate.get(held_call.id).status) == ([], "pending")
    assert call_refund(gate, 5).status == "done"


def test_sensitive_value_is_masked_in_entries_and_sent_to_service(shop_gate, shop):
    secret = "4111 1111"
    parameters = {"order_id": "string", "amount": "number"}
    parameters["reason"] = {"type": "string", "sensitive": True, "maxLength": 12}
    gate = shop_gate(parameters=parameters)
    shop.queued_handlers["POST"] += [
        build_responder(200, f'"got {secret}"'),
        build_responder(422, f'"bad {secret}"'),
    ]
    held_call = call_refund(gate, 50, reason=secret, stated_reason=f"Their card is {secret}.")
    assert gate.inbox()[0].args["reason"] == secret
    gate.approve(held_call.id, by=SUPERVISOR)
    call_refund(gate, 5, reason=secret)
    call_refund(gate, 6, reason=secret * 2)
    gate.approve(call_refund(gate, 60).id, by=SUPERVISOR, args={"reason": secret})
    gate.call("refund", f'{{"reason": "{secret}', actor=CUSTOMER)
    gate.call("refnd", {"reason": secret}, actor=CUSTOMER)
    call_refund(gate, 5, actor=SUPERVISOR, reason=secret)
    assert [post.json["reason"] for post in shop.posts] == [secret] * 3
    assert "4111 " not in repr(list(gate.audit.entries()))


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "\r=1", "a;=1", "a\n=1"]
)
@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_export_escapes_formulas_in_csv_and_keeps_jsonl_exact(gate, text):
    call_refund(gate, 500, reason=text, stated_reason=text)
    csv_output, jsonl_output = io.StringIO(), io.StringIO()
    gate.audit.export(csv_output, "csv")
    gate.audit.export(jsonl_output)
    for delimiter in ",;\t":
        rows = list(csv.reader(io.StringIO(csv_output.getvalue()), delimiter=delimiter))
        assert len(rows) == 2
        assert not [cell for cell in rows[1] if cell.strip().startswith(tuple("=+-@"))]
    assert json.loads(jsonl_output.getvalue())["stated_reason"] == text


def test_masking_keeps_facts_when_sensitive_values_are_single_characters(shop_gate):
    reason = {"type": "array", "sensitive": True}
    gate = shop_gate(parameters={"order_id": "string", "amount": "number", "reason": reason})
    values = [f"number {n}" for n in range(30_000)]
    call_refund(gate, 5, reason=list("abcdeior1"), stated_reason="The code is 1.")
    call_refund(gate, 6, reason=values, stated_reason="number 0")
    first, second = gate.audit.entries(status="done")
    assert first["facts"]["order"]["customer_id"] == "c1"
    assert [e["stated_reason"] for e in (first, second)] == [
        "The code is [sensitive].",
        "[sensitive]",
    ]
