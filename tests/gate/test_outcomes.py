"""How a response determines a call's status, and which part of an error the requester receives."""

import json

import pytest

from handrail import ActionFailed, PolicyError
from handrail.gate.transitions import MAX_AUDITED_READ_LENGTH
from tests.executors.mcp.support import ANA, build_raw_arguments
from tests.mcp.support import Upstream
from tests.support.requirements import sqlite_only
from tests.support.service import TOKEN, build_responder
from tests.support.shop import CUSTOMER, SUPERVISOR, call_lookup, call_refund

pytestmark = sqlite_only
IDEMPOTENT = {"idempotency_header": "Idempotency-Key", "retries": 0}
CONDITIONS = {
    "done_if": 'result.status in ["succeeded", "pending"]',
    "failed_if": 'result.status == "failed"',
}
CARD = {"billing_details": {"line1": "9 Secret Lane"}, "fingerprint": "fp-secret"}


def queue_json_response(shop, body, status=200, method="POST", count=1):
    shop.queued_handlers[method] += [build_responder(status, json.dumps(body))] * count


@pytest.mark.parametrize(
    "body",
    [
        {"data": {"refundCreate": {"refund": None, "userErrors": [{"message": "Too much"}]}}},
        {"data": {"update": {"id": 1, "order": {"orderUserErrors": [{"message": "No"}]}}}},
        {"data": {"issueCreate": {"success": False}}},
        {"errors": [{"message": "Throttled"}]},
        {"errors": {"amount": ["is too large"]}},
        {"ok": False, "error": "channel_not_found"},
        {"ok": False},
        {"Success": "false"},
        {"id": "re_1", "status": "failed"},
        {"refund": {"id": "re_1", "status": "FAILED"}},
        {"jsonrpc": "2.0", "id": 1, "result": {"status": "error"}},
        {"statusCode": 502},
        {"id": "req_1", "result": {"status": "failed"}},
        {"data": {"id": "1", "attributes": {"status": "failed"}}},
        {"result": '{"ok": false}'},
        {"success": 0},
        {"error": "dented"},
        [{"id": 1, "success": True}, {"id": 2, "success": False}],
    ],
)
def test_write_with_error_marker_is_unknown_and_names_the_outcome_key(gate, shop, body):
    queue_json_response(shop, body)
    call = call_refund(gate, 5)
    assert (call.status, call.result) == ("unknown", None)
    assert "`outcome`" in call.reason
    assert call.code == "outcome_unknown"
    assert (call_refund(gate, 5).status, len(shop.posts)) == ("denied", 1)


@pytest.mark.parametrize(
    "body",
    [
        {"errors": []},
        {"error": None, "errors": {}, "ok": True},
        {"data": {"refundCreate": {"refund": {"id": 1}, "userErrors": []}}},
        {"id": "sub_1", "status": "canceled"},
        {"ErrorCode": 0, "Message": "OK", "status": 200},
        {"id": "cus_1", "last_payment": {"status": "failed", "error": "declined"}},
        {"error": {"code": 0, "message": ""}, "errors": {"base": []}},
        "error",
    ],
)
def test_write_without_error_marker_is_done(gate, shop, body):
    queue_json_response(shop, body)
    assert call_refund(gate, 5).status == "done"


def test_status_is_not_an_error_marker_when_the_call_requested_it(open_gate):
    gate = open_gate({})

    @gate.action(requires_approval=False)
    def set_state(state: str):
        return {"status": state}

    @gate.action(requires_approval=False)
    def decline_invitation():
        return {"status": "declined"}

    @gate.action(requires_approval=False)
    def refund_failed_payment(note: str):
        return {"status": "failed"}

    assert gate.call("refund_failed_payment", {"note": "failed"}, actor=ANA).status == "unknown"
    assert gate.call("set_state", {"state": "failed"}, actor=CUSTOMER).status == "done"
    assert gate.call("decline_invitation", actor=CUSTOMER).status == "done"


@pytest.mark.parametrize(
    ("conditions", "body", "status"),
    [
        (CONDITIONS, {"status": "pending", "errors": ["a warning"]}, "done"),
        (CONDITIONS, {"status": "failed"}, "failed"),
        (CONDITIONS, {"status": "requires_action"}, "unknown"),
        (CONDITIONS, {}, "unknown"),
        ({"done_if": "true", "failed_if": "true"}, {}, "unknown"),
        ({"done_if": "result.ok", "failed_if": "result.error != ''"}, {"ok": True}, "done"),
        ({"done_if": "result.paid == args.amount < order.total"}, {"paid": 5}, "done"),
        ({"done_if": "result.paid == args.amount"}, {"paid": 80}, "unknown"),
        ({"done_if": True}, {"ok": False}, "done"),
        ({"failed_if": "not result.ok"}, {"ok": True}, "done"),
        ({"failed_if": "not result.ok"}, {"ok": True, "errors": ["partly"]}, "unknown"),
        ({"failed_if": "not result.ok"}, {}, "unknown"),
    ],
)
def test_outcome_conditions_determine_the_status(shop_gate, shop, conditions, body, status):
    queue_json_response(shop, body)
    assert call_refund(shop_gate(outcome=conditions), 5).status == status


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ('{"ok": false, "error": "x', "unknown"),
        ('{"data": {"pay": {"userErrors": [{"field": ', "unknown"),
        ('{"errors": [], "ok": true, "id": "', "done"),
    ],
)
def test_error_marker_is_found_in_a_truncated_response(gate, shop, text, status):
    shop.queued_handlers["POST"].append(build_responder(200, text))
    assert call_refund(gate, 5).status == status


def test_write_is_unknown_when_outcome_condition_has_an_unparsable_response(shop_gate, shop):
    shop.queued_handlers["POST"].append(build_responder(200, "{broken"))
    assert call_refund(shop_gate(outcome={"failed_if": "result is None"}), 5).status == "unknown"


def test_failed_outcome_refunds_the_cap_and_releases_the_fact_lock(shop_gate, shop):
    gate = shop_gate(outcome=CONDITIONS, caps=[{"sum": "args.amount", "limit": "5/day"}])
    queue_json_response(shop, {"status": "failed", "failure_reason": "expired_card"})
    queue_json_response(shop, {"status": "succeeded"})
    first, second = call_refund(gate, 5), call_refund(gate, 5)
    assert (first.status, second.status) == ("failed", "done")
    assert "expired_card" in first.reason
    assert first.code == "action_failed"


def test_outcome_conditions_apply_to_a_retry(shop_gate, shop):
    gate = shop_gate(service=IDEMPOTENT, outcome={"done_if": "result.of == order.id"})
    shop.queued_handlers["POST"].append(build_responder(500))
    queue_json_response(shop, {"of": "other"})
    queue_json_response(shop, {"of": "A1"})
    call = call_refund(gate, 5)
    assert [gate.retry(call.id).status for _ in range(2)] == ["unknown", "done"]


@pytest.mark.parametrize(
    ("overrides", "status"), [({}, "unknown"), ({"outcome": CONDITIONS}, "failed")]
)
def test_function_and_mcp_results_are_classified_like_http_responses(
    open_gate, tmp_path, overrides, status
):
    gate = open_gate(Upstream(tmp_path).build_policy(change=overrides))
    gate.action(name="pay", requires_approval=False, **overrides)(lambda: {"status": "failed"})
    response = build_raw_arguments({"content": [{"type": "text", "text": '{"status": "failed"}'}]})
    assert gate.call("pay", actor=ANA).status == status
    assert gate.call("change", response, actor=ANA).status == status


@pytest.mark.parametrize("outcome", [{}, {"done": "true"}, {"done_if": "reslt.ok"}])
def test_policy_load_raises_when_outcome_is_invalid(shop_gate, outcome):
    with pytest.raises(PolicyError, match="outcome"):
        shop_gate(outcome=outcome)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"data": None, "errors": [{"message": "Throttled"}]}, "failed"),
        ({"ok": False, "error": "not_authed"}, "failed"),
        ({"id": "A1", "status": "failed", "errors": ["card declined"]}, "done"),
    ],
)
def test_read_fails_only_on_an_error_envelope(shop_gate, shop, body, status):
    gate = shop_gate(lookup={"rules": []}, rules=[])
    queue_json_response(shop, body, method="GET", count=2)
    assert call_lookup(gate).status == status
    assert call_refund(gate, 5).status == ("done" if status == "done" else "denied")


@pytest.mark.parametrize(("service", "status"), [({}, "failed"), (IDEMPOTENT, "unknown")])
def test_conflict_is_unknown_only_with_an_idempotency_header(shop_gate, shop, service, status):
    shop.queued_handlers["POST"].append(build_responder(409))
    assert call_refund(shop_gate(service=service), 5).status == status


@pytest.mark.parametrize("status", [200, 402, 500])
@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": "card_declined", "message": "Declined.", "payment_method": CARD}},
        {"errors": [{"code": "card_declined", "message": "Declined.", "meta": CARD}], "card": CARD},
        {
            "data": {
                "pay": {
                    "userErrors": [{"code": "card_declined", "message": "Declined."}],
                    "card": {**CARD, "title": "Secret"},
                }
            }
        },
        {
            "error": {
                "code": "card_declined",
                "message": json.dumps({"message": "Declined.", **CARD}),
            }
        },
        {"error_code": "card_declined", "Message": "Declined.", "detail": CARD},
    ],
)
def test_reason_contains_only_the_error_message_and_code(gate, shop, body, status):
    queue_json_response(shop, body, status)
    call = call_refund(gate, 5)
    assert call.code == ("action_failed" if status == 402 else "outcome_unknown")
    assert "card_declined" in call.reason
    assert "Declined." in call.reason
    assert "secret" not in repr(call).lower()
    assert json.loads(list(gate.audit.entries())[-1]["detail"]) == body


def test_non_json_error_body_appears_only_in_the_audit_log(gate, shop):
    shop.queued_handlers["POST"].append(
        build_responder(402, "Not for 9 Secret Lane", Content_Type="text/plain")
    )
    assert "Secret" not in repr(call_refund(gate, 5))
    assert list(gate.audit.entries())[-1]["detail"] == "Not for 9 Secret Lane"


def test_json_in_mcp_error_text_is_filtered(open_gate, tmp_path):
    text = "Upstream said " + json.dumps({"error": {"message": "Declined.", "source": CARD}})
    response = build_raw_arguments({"isError": True, "content": [{"type": "text", "text": text}]})
    call = open_gate(Upstream(tmp_path).build_policy()).call("change", response, actor=ANA)
    assert call.code == "outcome_unknown"
    assert "Declined." in call.reason
    assert "secret" not in call.reason.lower()


def test_action_failed_message_reaches_the_requester_unchanged(open_gate):
    gate = open_gate({})

    @gate.action(requires_approval=False)
    def pay():
        raise ActionFailed("Use {curly} braces.")

    call = gate.call("pay", actor=CUSTOMER)
    assert call.code == "action_failed"
    assert "Use {curly} braces." in call.reason


def test_read_entry_records_the_returned_result_until_erased(shop_gate, shop):
    gate = shop_gate(lookup={"returns": ["id", "echo"]})
    shop.orders["A1"]["echo"] = TOKEN
    call, withheld = call_lookup(gate), call_lookup(gate, "B1")
    results = {entry["call"]: entry["result"] for entry in gate.audit.entries()}
    assert results == {call.id: {"id": "A1", "echo": "[credential]"}, withheld.id: None}
    gate.audit.erase(actor=CUSTOMER.id, by=SUPERVISOR)
    assert not any(entry["result"] for entry in gate.audit.entries())
    assert gate.audit.verify().ok


def test_read_entry_is_masked_before_truncation(open_gate):
    parameters = {"card": {"type": "string", "sensitive": True}}
    gate = open_gate({"actions": {"find": {"effect": "read", "parameters": parameters}}})
    padding = "x" * (MAX_AUDITED_READ_LENGTH - 12)
    gate.action(name="find")(lambda card: f"{padding} {card} {padding}")
    assert len(gate.call("find", {"card": "4111111111111111"}, actor=CUSTOMER).result) > 39_000
    result = list(gate.audit.entries())[-1]["result"]
    assert (result["truncated"], len(result["start"])) == (True, MAX_AUDITED_READ_LENGTH)
    assert "4111" not in result["start"]
