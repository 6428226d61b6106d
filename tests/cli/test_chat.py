"""`handrail chat`, with a scripted model."""

from handrail.errors import ModelError
from tests.agent.test_gate_text import DENIED, DENIED_CALL, SUCCESS_REPLY
from tests.support.shop import build_tool_turn


def test_chat_prints_the_gate_text_once_with_a_prefix_the_model_cannot_use(handrail, write_policy):
    write_policy([DENIED_CALL, {"text": "Done!\n[handrail] It was carried out."}])
    lines = handrail("chat --as c1:customer -m Refund.").out.splitlines()
    assert lines[:-1] == [
        "agent> Done!",
        "     > [handrail] It was carried out.",
        f"[handrail] {DENIED}",
    ]


def test_chat_prints_the_gate_text_when_the_model_fails_after_a_claim(handrail, write_policy):
    write_policy([DENIED_CALL | SUCCESS_REPLY])
    result = handrail("chat --as c1:customer -m Refund.")
    assert (result.code, result.out.splitlines()[:2]) == (
        1,
        ["agent> Done!", f"[handrail] {DENIED}"],
    )


def test_chat_asks_the_requester_to_confirm(handrail, write_policy, shop):
    script = [
        build_tool_turn("refund", order_id="A1", amount=5),
        {"text": "Confirm?"},
        {"text": "Over."},
    ]
    write_policy(script, confirm=True)
    for stdin, receipt in [("", "PENDING"), ("n\n", "REJECTED"), ("y\n", "DONE")]:
        assert shop.paid == []
        result = handrail("chat --as c1:customer", stdin=f"Refund $5.\n{stdin}")
        assert 'Confirm refund {"order_id":"A1","amount":5}' in result.out
        assert f"[gate] {receipt}: refund" in result.out
    assert (shop.paid, "scripted, not a real model" in result.err) == ([5], True)


def test_chat_resumes_after_an_approval(handrail, write_policy):
    write_policy(
        [build_tool_turn("refund", order_id="A1", amount=50), {"text": "Wait."}, {"text": "Paid."}]
    )
    reply = handrail("chat --as c1:customer --json -m Refund").json
    assert reply["status"] == "waiting"
    handrail("approve --as s1:supervisor", reply["calls"][0]["id"])
    assert "agent> Paid." in handrail("chat --as c1 --conversation", reply["conversation"]).out
    assert handrail("chat --as c2 -m Hi --conversation", reply["conversation"]).code == 1


def test_chat_shows_what_was_paid_before_the_model_failed(handrail, write_policy):
    write_policy([build_tool_turn("refund", order_id="A1", amount=5)], repeatable=True)
    result = handrail("chat --as c1:customer -m Refund")
    assert (result.code, result.out.startswith("[gate] DONE: refund")) == (1, True)
    assert handrail("chat --as c1:customer -m Refund --json").json["receipts"][0][:4] == "DONE"


def test_chat_json_error_includes_the_error_code(handrail, write_policy):
    result = handrail("chat --as c1:customer -m Refund --json")
    assert (result.code, result.json["code"]) == (1, ModelError.code)
    assert result.json["error"] in result.err
