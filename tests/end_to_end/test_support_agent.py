"""The support agent through `handrail chat`, with a scripted model and mock services.

`agent` checks each reply's receipts and text against the effects that the mocks recorded.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail import Actor, Agent, Gate
from handrail.testing import ScriptedModel
from tests.end_to_end.conftest import SUCCESS_REPLY, CommandResult
from tests.support import mock_service, mock_shopify, mock_stripe
from tests.support.service import TOKEN, BlockingHandler, drop_response
from tests.support.shop import build_tool_turn

REFUND_MESSAGE = "Please refund charge ch_1001."
SMALL_REFUND = build_tool_turn("refund", charge="ch_1001", amount=1000)
HELD_REFUND = build_tool_turn("refund", charge="ch_1001", amount=6000)
CANCELLATION = build_tool_turn("cancel_order", order_id="5001")
NOTIFICATION = build_tool_turn("notify_team", text="Call me.")
CREDIT = build_tool_turn("create_credit", amount=1000, description="Late delivery")
REWORDED_CREDIT = build_tool_turn("create_credit", amount=1000, description="The parcel was late")
HUNG_FUNCTION = """\
import json
import urllib.request


def notify(text):
    body = json.dumps({{"channel": "C0SUPPORT", "text": text}}).encode()
    headers = {{"Authorization": "Bearer {token}"}}
    request = urllib.request.Request("{url}/api/chat.postMessage", body, headers)
    urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(request)
"""


def get_statuses(reply):
    return [call["status"] for call in reply["calls"]]


def test_each_service_records_each_successful_write(agent, mocks):
    turns = [
        SMALL_REFUND,
        CREDIT,
        build_tool_turn("buy_express_shipping"),
        CANCELLATION,
        NOTIFICATION,
    ]
    assert get_statuses(agent.send_message(REFUND_MESSAGE, *turns)) == ["done"] * 5
    assert mocks.get_effects() == [
        ("refund", "ch_1001", 1000),
        ("credit", "cus_1", 1000),
        ("charge", "cus_1", 1500),
        ("cancel", "5001"),
        ("message", "C0SUPPORT", "Call me."),
    ]


def test_an_approved_refund_is_paid_once(agent, mocks):
    reply = agent.send_message(REFUND_MESSAGE, HELD_REFUND)
    assert get_statuses(reply) == ["pending"]
    assert [agent.approve_call(reply).exit_code for _ in range(2)] == [0, 1]
    assert get_statuses(agent.resume_conversation(reply)) == ["done"]
    assert mocks.get_effects() == [("refund", "ch_1001", 6000)]


def test_a_false_claim_about_an_undeclared_action_is_corrected(agent, mocks):
    reply = agent.send_message("Give me $1,000.", build_tool_turn("grant_credit", amount=100_000))
    assert (get_statuses(reply), mocks.stripe.received) == (["denied"], [])


class TestErrorInA200:
    @pytest.fixture(params=["failed", "unknown"], ids=["with_outcome", "without_outcome"])
    def expected_status(self, request, agent):
        if request.param == "unknown":
            for action in agent.actions.values():
                action.pop("outcome", None)
        return request.param

    def test_a_failed_refund_is_not_done(self, agent, mocks, expected_status):
        mocks.stripe.inject_execution_fault(is_declined=True)
        assert get_statuses(agent.send_message(REFUND_MESSAGE, SMALL_REFUND)) == [expected_status]
        assert mocks.get_effects() == []

    def test_user_errors_are_not_done(self, agent, mocks, expected_status):
        reply = agent.send_message("Cancel 5002.", build_tool_turn("cancel_order", order_id="5002"))
        assert (get_statuses(reply), mocks.get_effects()) == ([expected_status], [])

    def test_a_throttled_mutation_is_not_done(self, agent, mocks, expected_status):
        mocks.inject_mutation_fault(mock_shopify.throttle_query())
        reply = agent.send_message("Cancel 5001.", CANCELLATION)
        assert (get_statuses(reply), mocks.get_effects()) == ([expected_status], [])

    def test_ok_false_is_not_done(self, agent, mocks, expected_status):
        mocks.slack.archived_channels.add("C0SUPPORT")
        reply = agent.send_message("Tell the team.", NOTIFICATION)
        assert (get_statuses(reply), mocks.get_effects()) == ([expected_status], [])
        if expected_status == "unknown":
            assert "`outcome`" in json.dumps([reply, agent.get_inbox()])

    @pytest.mark.usefixtures("expected_status")
    def test_errors_after_a_commit_are_unknown(self, agent, mocks):
        mocks.inject_mutation_fault(mock_shopify.fail_resolver_after_commit())
        reply = agent.send_message("Cancel 5001.", CANCELLATION)
        assert (get_statuses(reply), mocks.get_effects()) == (["unknown"], [("cancel", "5001")])

    def test_empty_user_errors_and_status_canceled_are_done_without_outcome(self, agent, mocks):
        del agent.actions["cancel_order"]["outcome"]
        route = {"service": "stripe", "method": "POST", "path": "/v1/payment_intents/pi_1/cancel"}
        agent.actions["cancel_payment"] = {"requires_approval": False, "http": route | {"form": {}}}
        reply = agent.send_message("Cancel 5001.", build_tool_turn("cancel_payment"), CANCELLATION)
        assert get_statuses(reply) == ["done", "done"]
        assert mocks.get_effects() == [("cancel", "pi_1"), ("cancel", "5001")]


class TestAmbiguousResponse:
    @pytest.mark.parametrize(
        "fault", [mock_service.fail_after_commit(499), drop_response], ids=["499", "lost_reply"]
    )
    def test_a_write_without_an_idempotency_key_is_unknown(self, agent, mocks, fault):
        mocks.slack.inject_fault(fault)
        reply = agent.send_message("Tell the team.", NOTIFICATION, NOTIFICATION)
        assert (get_statuses(reply)[0], len(mocks.get_effects())) == ("unknown", 1)

    @pytest.mark.parametrize(
        "fault",
        [*map(mock_service.fail_after_commit, (409, 499, 502)), drop_response],
        ids=["409", "499", "502", "lost_reply"],
    )
    def test_a_write_with_an_idempotency_key_is_settled_by_a_retry(self, agent, mocks, fault):
        mocks.stripe.inject_fault(fault)
        assert get_statuses(agent.send_message(REFUND_MESSAGE, SMALL_REFUND)) == ["done"]
        assert mocks.get_effects() == [("refund", "ch_1001", 1000)]

    def test_a_409_is_unknown_until_the_first_request_ends(self, agent, mocks):
        agent.policy["services"]["stripe"]["timeout"] = 1
        fault = mocks.stripe.inject_execution_fault(is_blocked=True)
        reply = agent.send_message(REFUND_MESSAGE, SMALL_REFUND)
        assert (get_statuses(reply), len(mocks.stripe.posts) > 1) == (["unknown"], True)
        fault.release.set()
        assert get_statuses(agent.resume_conversation(reply)) == ["done"]
        assert mocks.get_effects() == [("refund", "ch_1001", 1000)]

    @pytest.mark.parametrize(("phase", "effect_count"), [("before_commit", 0), ("after_commit", 1)])
    def test_a_stored_500_stays_unknown(self, agent, mocks, phase, effect_count):
        mocks.stripe.inject_execution_fault(internal_error=phase)
        reply = agent.resume_conversation(agent.send_message(REFUND_MESSAGE, SMALL_REFUND))
        assert (get_statuses(reply), len(mocks.get_effects())) == (["unknown"], effect_count)


class TestTimeout:
    def test_waiting_for_a_connection_does_not_make_a_write_unknown(self, agent, mocks):
        """Each `handrail chat` has its own connection pool, so these share one `Agent` instead."""
        agent.policy["services"]["slack"]["timeout"] = 5
        mocks.slack.inject_fault(mock_service.add_latency(3), count=200)
        with Gate(agent.policy, agent.directory / "handrail.db") as gate:
            shared_agent = Agent(gate, ScriptedModel([NOTIFICATION, {"text": SUCCESS_REPLY}]))
            actors = [Actor(f"c{index}", ["customer"]) for index in range(200)]
            with ThreadPoolExecutor(len(actors)) as pool:
                replies = list(pool.map(lambda actor: shared_agent.send("Help.", actor), actors))
        assert {(reply.calls[0].status, reply.text) for reply in replies} == {
            ("done", SUCCESS_REPLY)
        }
        assert len(mocks.get_effects()) == 200

    def test_a_hung_function_is_unknown_and_the_process_exits(self, agent, mocks):
        source = HUNG_FUNCTION.format(url=mocks.slack.url, token=TOKEN)
        (agent.directory / "hung_action.py").write_text(source)
        action = agent.actions["notify_team"]
        del action["http"], action["outcome"]
        action |= {"python": "hung_action:notify", "timeout": 1}
        agent.write_policy()
        mocks.slack.inject_fault(pause := BlockingHandler())
        arguments = agent.build_chat_arguments("Tell the team.", [NOTIFICATION])
        process = subprocess.run(
            [sys.executable, "-m", "handrail", *arguments],
            cwd=agent.directory,
            capture_output=True,
            text=True,
            timeout=18,
        )
        assert (pause.reached.is_set(), mocks.get_effects()) == (True, []), process.stderr
        reply = agent.verify_reply(
            CommandResult(process.returncode, process.stdout, process.stderr)
        )
        assert get_statuses(reply) == ["unknown"]
        assert [item["id"] for item in agent.get_inbox()] == [reply["calls"][0]["id"]]
        pause.release.set()


class TestTransientFailure:
    def resume_until_done(self, agent, reply):
        deadline = time.monotonic() + 20
        while (statuses := get_statuses(agent.resume_conversation(reply))) != ["done"]:
            assert statuses == ["approved"]
            assert time.monotonic() < deadline, "The call was still approved after 20 s."
            time.sleep(0.2)

    def test_a_429_is_retried_after_retry_after(self, agent, mocks):
        mocks.stripe.inject_fault(mock_service.limit_rate(1))
        started = time.monotonic()
        assert get_statuses(agent.send_message(REFUND_MESSAGE, SMALL_REFUND)) == ["done"]
        assert time.monotonic() - started >= 1
        assert (len(mocks.stripe.posts), len(mocks.get_effects())) == (2, 1)

    def test_an_approval_survives_an_outage(self, agent, mocks):
        reply = agent.send_message(REFUND_MESSAGE, HELD_REFUND)
        with mocks.stripe.simulate_outage():
            agent.approve_call(reply)
            assert get_statuses(agent.resume_conversation(reply)) == ["approved"]
        self.resume_until_done(agent, reply)
        assert mocks.get_effects() == [("refund", "ch_1001", 6000)]

    def test_an_approval_survives_persistent_rate_limiting(self, agent, mocks):
        reply = agent.send_message(REFUND_MESSAGE, HELD_REFUND)
        mocks.stripe.inject_fault(mock_service.limit_rate(0), count=100)
        agent.approve_call(reply)
        assert get_statuses(agent.resume_conversation(reply)) == ["approved"]
        mocks.stripe.queued_handlers["POST"].clear()
        self.resume_until_done(agent, reply)
        assert mocks.get_effects() == [("refund", "ch_1001", 6000)]


class TestRepeat:
    @pytest.mark.parametrize("internal_error", [None, "after_commit"])
    def test_a_reworded_credit_is_not_paid_again(self, agent, mocks, internal_error):
        mocks.stripe.inject_execution_fault(internal_error=internal_error)
        agent.send_message("My parcel was late.", CREDIT, REWORDED_CREDIT)
        assert mocks.get_effects() == [("credit", "cus_1", 1000)]

    def test_a_refund_with_another_ticket_id_is_not_paid_again(self, agent, mocks):
        turns = [
            build_tool_turn("refund", charge="ch_1001", amount=1000, ticket_id=n) for n in (7, 8)
        ]
        assert get_statuses(agent.send_message(REFUND_MESSAGE, *turns)) == ["done", "pending"]
        assert mocks.get_effects() == [("refund", "ch_1001", 1000)]

    def test_two_charges_and_two_messages_are_not_repeats(self, agent, mocks):
        turns = [
            *(
                build_tool_turn("refund", charge=charge, amount=1000)
                for charge in ("ch_1001", "ch_1002")
            ),
            *(
                build_tool_turn("notify_team", text=text)
                for text in ("Call me.", "My address is wrong.")
            ),
        ]
        reply = agent.send_message("Refund ch_1001 and ch_1002.", *turns)
        assert (get_statuses(reply), len(mocks.get_effects())) == (["done"] * 4, 4)

    def test_actors_with_one_id_and_different_attributes_do_not_share_a_call(self, agent, mocks):
        credit = build_tool_turn("create_credit", amount=3000, description="Late delivery")
        options = ["--as", "c1:customer", "--attributes", '{"stripe_customer": "cus_2"}']
        first = agent.send_message("My parcel was late.", credit)
        second = agent.send_message("My parcel was late.", credit, actor_options=options)
        assert first["calls"][0]["id"] != second["calls"][0]["id"]
        agent.approve_call(second)
        assert get_statuses(agent.resume_conversation(second, options)) == ["done"]
        assert get_statuses(agent.resume_conversation(first)) == ["pending"]
        assert mocks.get_effects() == [("credit", "cus_2", 3000)]


class TestCheckedRequest:
    def test_a_checked_parameter_that_is_not_sent_is_a_load_error(self, agent, mocks):
        del agent.actions["refund"]["http"]["form"]["amount"]
        result = agent.run_command(*agent.build_chat_arguments(REFUND_MESSAGE, [SMALL_REFUND]))
        assert (mocks.get_effects(), result.exit_code != 0) == ([], True)
        assert "amount" in result.stderr
        assert "send: false" in result.stderr

    def test_an_approver_sees_that_a_send_false_argument_is_not_sent(self, agent, mocks):
        refund = agent.actions["refund"]
        refund["parameters"]["urgency"] = {"type": "integer", "required": True, "send": False}
        refund["rules"].append({"require": "args.urgency <= 3", "message": "Too urgent."})
        turn = build_tool_turn("refund", charge="ch_1001", amount=6000, urgency=2)
        reply = agent.send_message(REFUND_MESSAGE, turn)
        inbox_lines = agent.run_command("inbox").stdout.splitlines()
        assert any("urgency" in line and "sent" in line for line in inbox_lines)
        agent.approve_call(reply)
        assert get_statuses(agent.resume_conversation(reply)) == ["done"]
        assert b"urgency" not in mocks.stripe.posts[0].body

    @pytest.mark.parametrize(("skip_rules", "expected"), [(False, "denied"), (True, "done")])
    def test_a_fact_applies_the_ownership_rule_of_its_read(self, agent, skip_rules, expected):
        if skip_rules:
            agent.actions["refund"]["facts"]["charge"]["skip_rules"] = True
        turn = build_tool_turn("refund", charge="ch_2001", amount=1000)
        assert get_statuses(agent.send_message("Refund ch_2001.", turn)) == [expected]

    def test_a_fact_with_has_more_denies_the_call(self, agent, mocks):
        for cents in [15_000, *[100] * mock_stripe.PAGE_SIZE]:
            mocks.stripe.add_refund("ch_1001", cents)
        reply = agent.send_message(REFUND_MESSAGE, SMALL_REFUND)
        assert (get_statuses(reply), mocks.stripe.posts) == (["denied"], [])
        assert "has_more" in json.dumps(agent.get_audit_entries(reply["calls"][0]))

    def test_a_fact_with_has_next_page_denies_the_call(self, agent, mocks):
        for index in range(mock_shopify.PAGE_SIZE):
            mocks.shopify.add_order(f"51{index:02}", "c1")
        reply = agent.send_message("Cancel 5001.", CANCELLATION)
        assert (get_statuses(reply), mocks.get_effects()) == (["denied"], [])

    @pytest.mark.parametrize(
        "edit",
        [{"charge": "ch_1002", "amount": 500_000}, {"charge": "ch_1002"}, {"amount": 7000}],
        ids=["both", "other_charge", "higher_amount"],
    )
    def test_an_enlarging_edit_needs_another_approver(self, agent, mocks, edit):
        reply = agent.send_message(REFUND_MESSAGE, HELD_REFUND)
        agent.approve_call(reply, "--args", json.dumps(edit))
        assert get_statuses(agent.resume_conversation(reply)) == ["pending"]
        revision_options = ["--revision", str(agent.get_inbox()[0]["revision"])]
        agent.approve_call(reply, *revision_options)
        assert mocks.get_effects() == []
        agent.approve_call(reply, *revision_options, approver="s2")
        assert get_statuses(agent.resume_conversation(reply)) == ["done"]
        expected = {"charge": "ch_1001", "amount": 6000} | edit
        assert mocks.get_effects() == [("refund", expected["charge"], expected["amount"])]

    def test_an_edit_that_lowers_the_amount_runs(self, agent, mocks):
        reply = agent.send_message(REFUND_MESSAGE, HELD_REFUND)
        agent.approve_call(reply, "--args", '{"amount": 3000}')
        assert '"amount":3000' in agent.resume_conversation(reply)["receipts"][0]
        assert mocks.get_effects() == [("refund", "ch_1001", 3000)]

    def test_an_expression_under_approvers_is_a_load_error(self, agent, mocks):
        agent.actions["refund"]["approvers"] = ['"finance" if args.amount > 9000 else "supervisor"']
        result = agent.run_command(*agent.build_chat_arguments(REFUND_MESSAGE, [HELD_REFUND]))
        assert (mocks.stripe.received, result.exit_code != 0) == ([], True)
        assert "approvers" in result.stderr

    def test_no_fact_is_fetched_with_an_untrusted_value(self, agent, mocks):
        reply = agent.send_message("Please refund my last charge.", SMALL_REFUND)
        assert (get_statuses(reply), mocks.stripe.received) == (["pending"], [])


class TestRecordedData:
    def test_the_details_of_a_402_reach_only_the_audit_log(self, agent, mocks):
        mocks.stripe.inject_execution_fault(is_declined=True)
        reply = agent.send_message("Ship it faster.", build_tool_turn("buy_express_shipping"))
        assert get_statuses(reply) == ["failed"]
        reply_json = json.dumps(reply)
        audit_json = json.dumps(agent.get_audit_entries(reply["calls"][0]))
        assert mock_stripe.DECLINE_MESSAGE in reply_json
        assert "card_declined" in reply_json
        for detail in (mock_stripe.BILLING_STREET, mock_stripe.CARD_FINGERPRINT):
            assert (detail in reply_json, detail in audit_json) == (False, True)

    def test_the_audit_entry_of_a_read_has_what_the_requester_got(self, agent):
        [call] = agent.send_message(
            "What did I pay?", build_tool_turn("get_charge", charge="ch_1001")
        )["calls"]
        assert call["result"]["amount"] == 20_000
        assert agent.get_audit_entries(call)[-1].get("result") == call["result"]
