import pytest

from handrail import Agent, HandrailError
from handrail.agent.models.protocol import Notice, Turn, UserText
from tests.agent.recording_model import RecordingModel
from tests.support.shop import CUSTOMER, OTHER_CUSTOMER, SUPERVISOR, build_tool_turn

DISTINCT_CALLS = [build_tool_turn("lookup", order_id=f"Z{n}") for n in range(30)]


@pytest.fixture
def create_agent(shop_gate):
    def create_agent(script, **limits):
        model = RecordingModel(script)
        return Agent(shop_gate(top={"agent": {"limits": limits}}), model), model

    return create_agent


@pytest.mark.parametrize(
    ("script", "request_count", "cause"),
    [
        (DISTINCT_CALLS, 10, "10 iterations"),
        ([build_tool_turn("lookup", order_id="A1")] * 30, 4, "3 repeats of the same call"),
        ([{**turn, "cost_usd": 0.4} for turn in DISTINCT_CALLS], 3, "cost limit"),
        ([{"stop": "refused"}], 1, "declined"),
        ([{"text": " "}] * 5, 2, "unusable"),
        ([build_tool_turn("escalate_to_human", reason="They are upset.")], 1, "a person"),
    ],
)
def test_send_escalates_on_a_limit_or_a_refusal(create_agent, script, request_count, cause):
    agent, model = create_agent(script)
    reply = agent.send("Please help.", CUSTOMER)
    assert (reply.status, len(model.prompts)) == ("escalated", request_count)
    assert cause in reply.text
    assert agent.send("Anyone?", CUSTOMER, reply.conversation).status == "escalated"
    assert len(model.prompts) == request_count
    (item,) = agent.gate.inbox(SUPERVISOR)
    user_texts = [message["text"] for message in item.transcript if message["role"] == "user"]
    assert (item.kind, user_texts) == ("escalation", ["Please help.", "Anyone?"])


def test_handback_resets_the_cost_limit(create_agent):
    agent, model = create_agent([{**DISTINCT_CALLS[0], "cost_usd": 2}, {"text": "Back."}])
    conversation = agent.send("Help.", CUSTOMER).conversation
    (item,) = agent.gate.inbox()
    with pytest.raises(HandrailError):
        agent.gate.close_case(item.id, by=CUSTOMER)
    agent.gate.close_case(item.id, by=SUPERVISOR, note="Order Z0 never existed.")
    assert (agent.resume(conversation).text, agent.gate.inbox()) == ("Back.", [])
    assert "Z0 never existed" in model.prompts[-1].messages[-1].text


def test_daily_cost_alerts_once_at_80_percent_and_escalates_at_the_limit(create_agent, clock):
    agent, model = create_agent([{"text": "Hi.", "cost_usd": 0.1}], cost_usd_per_day=1)
    # Start just after midnight, so that the day can't end during the test.
    clock.advance(86_400 - clock() % 86_400 + 1)
    alerts = []
    for _ in range(10):
        agent.send("Hello", CUSTOMER)
        alerts.append(len(agent.gate.inbox()))
    assert alerts == [0] * 7 + [1] * 3
    assert (agent.send("Hello", OTHER_CUSTOMER).status, len(model.prompts)) == ("escalated", 10)
    clock.advance(86_400)
    assert agent.send("Hello", OTHER_CUSTOMER).status == "answered"


def test_context_restarts_from_a_summary_at_the_turn_limit(create_agent):
    held_call = build_tool_turn("refund", order_id="A1", amount=50)
    agent, model = create_agent([held_call, *({"text": f"answer {n}"} for n in range(9))], turns=3)
    replies = [agent.send(f"message {n}", CUSTOMER, "chat") for n in range(4)]
    assert [reply.model_text for reply in replies] == [f"answer {n}" for n in range(4)]
    assert [prompt.purpose for prompt in model.prompts] == ["reply"] * 4 + ["summary", "reply"]
    summary, message = model.prompts[-1].messages
    assert (type(summary), message) == (Notice, UserText("message 3"))
    assert "message 0" in summary.text
    agent.gate.approve(replies[0].calls[0].id, by=SUPERVISOR)
    assert agent.resume("chat").calls[0].status == "done"
    assert model.prompts[-1].messages[0] == summary


def test_context_restarts_from_a_summary_on_overflow(create_agent):
    agent, model = create_agent([{"stop": "overflow"}, {"text": "Shorter now."}])
    assert agent.send("A long story", CUSTOMER).text == "Shorter now."
    assert model.prompts[-1].messages[0].text.endswith('user\'s: "A long story"')


def test_summary_request_is_shortened_when_it_overflows(gate):
    class SmallContextModel(RecordingModel):
        def respond(self, prompt, on_text=None):
            is_within_context = len(repr(prompt.messages)) < 6000
            return super().respond(prompt) if is_within_context else Turn(stop="overflow")

    agent = Agent(gate, SmallContextModel([{"text": "Go on."}] * 50))
    assert {agent.send("word " * 200, CUSTOMER, "chat").status for _ in range(15)} == {"answered"}


def test_turn_is_billed_and_stored_when_on_text_raises(create_agent):
    def raise_broken_pipe(_):
        raise BrokenPipeError

    agent, model = create_agent([{"text": "Costly.", "cost_usd": 5}] * 2)
    with pytest.raises(BrokenPipeError):
        agent.send("One", CUSTOMER, "chat", on_text=raise_broken_pipe)
    assert agent.resume("chat").text == "Costly."
    assert (agent.send("Two", CUSTOMER, "chat").status, len(model.prompts)) == ("escalated", 1)
