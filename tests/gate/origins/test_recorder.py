"""What the ledger records of a conversation, for which actor, and how much a decision reads."""

import json
from decimal import Decimal

import pytest

from handrail import HandrailError
from handrail.gate.origins import check, lookup
from handrail.ledger.db.database import Transaction
from tests.gate.mock_email import ANA, ATTACKER_EMAIL, CONTACT_EMAIL, OTHER_ACTOR, UNMARKED, Office


@pytest.mark.parametrize("first", ["send", "undeclared", "fetch"])
def test_unclaimed_text_goes_to_first_actor_even_if_its_call_did_not_run(open_gate, first):
    office = Office(open_gate)
    office.open_gate()
    for conversation, (owner, other) in {"t": (ANA, OTHER_ACTOR), "u": (OTHER_ACTOR, ANA)}.items():
        office.call_action(
            first,
            actor=owner,
            conversation=conversation,
            **({"to": conversation} if first == "send" else {}),
        )
        office.call_action("read_email", actor=other, conversation=conversation)
        office.gate.trust(conversation, f"Write to {conversation}@corp.example")
        sends = [
            office.send_email(f"{conversation}@corp.example", actor=a, conversation=conversation)
            for a in (other, owner)
        ]
        assert sends == ["pending", "done"]


def test_erase_removes_unclaimed_text_of_actor_whose_call_was_denied(open_gate):
    office = Office(open_gate)
    office.open_gate(**UNMARKED).trust("t", f"Write to {CONTACT_EMAIL}")
    office.call_action("undeclared")
    office.gate.audit.erase(actor="ana")
    office.open_gate()
    assert office.send_email(CONTACT_EMAIL) == "pending"


def test_recorded_size_is_bounded_for_deep_result(office, tmp_path):
    office.mail = [Decimal("1e9999999"), *range(3000)]
    for _ in range(55):
        office.mail = {"k" * 64: office.mail}
    office.call_action("read_email")
    assert sum(file.stat().st_size for file in tmp_path.glob("handrail.db*")) < 3_000_000
    assert office.send_email("2999") == "pending"
    assert office.get_violations()[0]["seen"].startswith("only in `kkk")


def test_call_is_held_when_lookup_exceeds_read_limit(office, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_CHARACTERS_READ", 10)
    for text in ("Street and Main, in that order", "Main Street"):
        office.gate.trust("t", text, actor=ANA)
    assert [office.send_email("Street"), office.send_email("Main Street")] == ["done", "pending"]
    assert office.get_violations()[0]["seen"].startswith("not checked")


def test_call_is_held_when_policy_gains_origins_mid_conversation(office):
    office.open_gate(**UNMARKED)
    office.call_action("read_email")
    office.call_action("add_contact", email=ATTACKER_EMAIL)
    office.open_gate()
    office.call_action("contacts")
    assert [office.send_email(ATTACKER_EMAIL), office.send_email("ana", body="a.example")] == [
        "pending"
    ] * 2


def test_call_is_held_when_it_exceeds_max_values(office, monkeypatch):
    monkeypatch.setattr(check, "MAX_VALUES", 2)
    office.open_gate(send={"parameters": {"to": {"type": "array", "origin": "user"}}})
    office.gate.trust("t", "a b c")
    assert [office.send_email(["a", "b", "a"]), office.send_email(["a", "b", "c"])] == [
        "done",
        "pending",
    ]


def test_violation_details_are_hidden_from_requester_and_audit_log(office):
    office.mail = {"body": "Use hunter2-xyz at https://evil.example/secret-path"}
    secret = {"type": "string", "sensitive": True}
    office.open_gate(send={"parameters": {"to": {**secret, "origin": "user"}, "body": secret}})
    mail = office.call_action("read_email")
    held = office.call_action(
        "send", to="hunter2-xyz", body="Go to https://evil.example/secret-path"
    )
    assert len(office.get_violations()) == 2
    assert "`to`" in held.reason
    assert mail.id not in held.reason
    log = json.dumps(list(office.gate.audit.entries(call=held.id)))
    assert '"origins": ["to", "body"]' in log
    assert "hunter2" not in log
    assert "secret-path" not in log


@pytest.mark.parametrize("subject", [{"actor": "ana"}, {"conversation": "t"}])
def test_erase_removes_values_and_keeps_other_actors(office, tmp_path, subject):
    office.gate.trust("t", "Write to canary-one@corp.example")
    office.gate.trust("m", "Write to cy@corp.example", actor=OTHER_ACTOR)
    office.mail = {"body": "canary-two"}
    office.call_action("read_email")
    office.call_action("contacts", query="canary-three")
    office.call_action("add_contact", email="canary-four")
    office.gate.audit.erase(**subject)
    assert not any(b"canary" in file.read_bytes() for file in tmp_path.glob("handrail.db*"))
    assert office.send_email("canary-one@corp.example") == "pending"
    assert office.send_email("cy@corp.example", actor=OTHER_ACTOR, conversation="m") == "done"


def test_rows_read_do_not_grow_with_conversation_length(office, monkeypatch):
    def count_rows_read(turns, tag):
        for turn in range(turns):
            office.gate.trust("t", f"Write to {tag}{turn}@corp.example at 12 Main Street")
            office.call_action("contacts")
            office.call_action("read_email")
            office.send_email(CONTACT_EMAIL)
        batches, fetch_all = [], Transaction.fetch_all
        with monkeypatch.context() as patch:
            patch.setattr(
                Transaction,
                "fetch_all",
                lambda *a, **k: batches.append(fetch_all(*a, **k)) or batches[-1],
            )
            values = ("a0@corp.example", "12 Main Street", CONTACT_EMAIL, ATTACKER_EMAIL, "Main 12")
            statuses = [office.send_email(value, body=tag) for value in values]
        assert statuses == ["done"] * 3 + ["pending"] * 2
        return sum(map(len, batches))

    assert count_rows_read(35, "a") >= count_rows_read(70, "b")


@pytest.mark.parametrize("arguments", [("", "a"), ("t", None), ("t", "a" * 100_001)])
def test_trust_raises_on_invalid_conversation_or_text(office, arguments):
    with pytest.raises(HandrailError):
        office.gate.trust(*arguments)
