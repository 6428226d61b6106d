"""Context restarts, with a scripted model that rejects requests and a mock shop."""

import pytest

from handrail import Agent
from handrail.agent.models.protocol import RequestRejectedError, Turn
from handrail.testing import ScriptedModel
from tests.support.requirements import sqlite_only
from tests.support.shop import CUSTOMER, SUPERVISOR, build_tool_turn

pytestmark = sqlite_only
ANSWER = {"text": "Answer."}
FILTERED = "filtered phrase"


class RejectingModel(ScriptedModel):
    """Rejects the first request for the turn at index `rejected_step`."""

    def __init__(self, turns, rejected_step):
        super().__init__(turns)
        self.rejected_step = rejected_step

    def respond(self, prompt, on_text=None):
        if prompt.step == self.rejected_step:
            self.rejected_step = None
            raise RequestRejectedError("HTTP 400")
        return super().respond(prompt, on_text)


class FilteringModel:
    """Summarises `FILTERED` but, once `is_filtering`, rejects other requests that contain it."""

    name = "scripted"
    is_filtering = False

    def respond(self, prompt, on_text=None):
        self.last_request = repr(prompt.messages)
        if prompt.purpose == "summary":
            return Turn(FILTERED if FILTERED in self.last_request else "Summary.")
        if self.is_filtering and FILTERED in self.last_request:
            raise RequestRejectedError("HTTP 400")
        return Turn("Answer.")


def build_refund(**changes):
    return build_tool_turn(
        "refund", **{"order_id": "A1", "amount": 5, "reason": "It was late"} | changes
    )


def test_restart_after_a_late_reply_does_not_repeat_a_reported_write(shop_gate, shop):
    gate = shop_gate(repeatable=True)
    script = [
        build_refund(),
        build_refund(order_id="A2", amount=30),
        ANSWER,
        build_refund(),
        ANSWER,
    ]
    agent = Agent(gate, model := RejectingModel(script, rejected_step=3))
    gate.approve(agent.send("Refund both.", CUSTOMER, "chat").calls[1].id, by=SUPERVISOR)
    assert (agent.resume("chat").text, model.rejected_step) == ("Answer.", None)
    assert shop.paid == [5, 30]


@pytest.mark.parametrize(
    ("options", "changes", "expected"),
    [
        ({}, {"reason": "Apology for the delay"}, [("A1", 5)]),
        ({}, {"amount": 6}, [("A1", 5), ("A1", 6)]),
        ({}, {"order_id": "A2"}, [("A1", 5), ("A2", 5)]),
        ({"identity": ["order_id", "reason"]}, {"reason": "It was dented"}, [("A1", 5), ("A1", 5)]),
    ],
)
def test_restart_compares_writes_by_identity(shop_gate, shop, options, changes, expected):
    gate = shop_gate(repeatable=True, **options)
    model = RejectingModel([build_refund(), build_refund(**changes), ANSWER], rejected_step=1)
    assert (Agent(gate, model).send("Refund.", CUSTOMER).text, model.rejected_step) == (
        "Answer.",
        None,
    )
    assert shop.refunds == expected


def test_restart_after_a_handback_drops_a_rejected_summary(gate):
    agent = Agent(gate, model := FilteringModel())
    agent.send(FILTERED, CUSTOMER, "chat")
    model.is_filtering = True
    assert agent.send("Hello", CUSTOMER, "chat").status == "escalated"
    gate.close_case(gate.inbox()[0].id, SUPERVISOR, "Be polite.")
    assert (agent.resume("chat").text, "Be polite." in model.last_request) == ("Answer.", True)
    assert agent.send("Thanks", CUSTOMER, "chat").text == "Answer."
