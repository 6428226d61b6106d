import threading
from concurrent.futures import ThreadPoolExecutor

from handrail import ModelError
from handrail.policy.limits import parse_rate
from handrail.server import state
from handrail.testing import ScriptedModel
from tests.server.support import (
    REFUND_SCRIPT,
    StubModel,
    build_reply_settings,
    decide_pending_call,
    send_message,
    wait_for_events,
)
from tests.support.requirements import sqlite_only
from tests.support.server import wait_until
from tests.support.service import BlockingHandler
from tests.support.shop import build_tool_turn

pytestmark = sqlite_only
SCRIPT = ScriptedModel(REFUND_SCRIPT)


def allow_two_messages(server):
    server.state.gate.policy.actor_limits[:] = [parse_rate("2/hour per actor")]


def test_rate_limited_message_does_not_cancel_a_pending_late_reply(start_server, receiver):
    has_failed, has_recovered = threading.Event(), threading.Event()

    def respond(prompt, on_text):
        if prompt.step == 2 and not has_recovered.is_set():
            has_failed.set()
            raise ModelError("The model is down.")
        return SCRIPT.respond(prompt)

    server = start_server({"model": StubModel(respond)}, server=build_reply_settings(receiver))
    allow_two_messages(server)
    send_message(customer := server.create_client("c1:customer"), "Refund A1")
    decide_pending_call(server, "approve")
    assert has_failed.wait(20)
    assert send_message(customer, "Any news?").status_code == 429
    has_recovered.set()
    assert wait_for_events(receiver, 1)[0]["data"]["text"] == "It has been decided."


def test_retry_of_a_rate_limited_message_gets_its_own_answer(start_server):
    server = start_server(script=[{"text": text} for text in ("One.", "Two.", "Three.", "Four.")])
    allow_two_messages(server)
    customer = server.create_client("c1")
    assert [send_message(customer, "Yes", key=key).status_code for key in "abc"] == [200, 200, 429]
    server.state.gate.policy.actor_limits.clear()
    assert [send_message(customer, "Yes", key=key).json()["text"] for key in "dc"] == [
        "Three.",
        "Four.",
    ]


def test_call_outcome_in_an_escalated_conversation_sends_no_reply(start_server, receiver):
    script = [REFUND_SCRIPT[0], build_tool_turn("escalate_to_human", reason="x")]
    server = start_server(script=script, server=build_reply_settings(receiver))
    send_message(server.create_client("c1:customer"), "Refund A1")
    decide_pending_call(server, "approve")
    wait_until(lambda: b'kind="resume",outcome="done"' in server.state.telemetry.render_metrics())
    supervisor = server.create_client("s1:supervisor")
    supervisor.post(
        f"/v1/cases/{supervisor.get('/v1/inbox').json()[0]['id']}/answer", text="It is paid."
    )
    assert [m["text"] for m in wait_for_events(receiver, 1)[0]["data"]["messages"]] == [
        "It is paid."
    ]


def test_call_held_during_a_reload_reaches_the_new_approvers(
    server, write_policy, shop, monkeypatch
):
    monkeypatch.setattr(state, "_RETIRE_AFTER_SECONDS", 0)
    shop.queued_handlers["GET"] = [blocker := BlockingHandler()]
    with ThreadPoolExecutor() as pool:
        pool.submit(server.create_client("c1:customer").refund, 50)
        assert blocker.reached.wait(20)
        write_policy(approvers=["finance"])
        server.state.loader.reload_policy()
        threading.Timer(0.3, blocker.release.set).start()
    finance = server.create_client("f1:finance")
    wait_until(lambda: finance.get("/v1/inbox").json())
