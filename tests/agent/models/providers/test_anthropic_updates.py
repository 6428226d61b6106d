"""Claude can write the text before a call as a thinking block, which is the stated reason."""

import json

import pytest

from handrail import Agent
from handrail.agent.models.protocol import Prompt, Turn, UserText
from handrail.agent.models.specs import DEFAULT_MODEL
from tests.agent.models.server import HELLO_PROMPT, MockResponse
from tests.agent.models.strict_provider import build_rejection
from tests.agent.models.wire import ANTHROPIC, format_sse
from tests.support.shop import CUSTOMER

DEFAULT_NAME = DEFAULT_MODEL.partition(":")[2]
BETA = "thinking-display-updates-2026-08-18"
CALL = {"type": "tool_use", "id": "c1", "name": "lookup", "input": {"order_id": "A1"}}


@pytest.fixture
def wire():
    return ANTHROPIC


def build_thinking(text):
    return {"type": "thinking", "thinking": text, "signature": "sig"}


def render_blocks(blocks, is_stream):
    if not is_stream:
        return json.dumps({"content": blocks, "stop_reason": "tool_use"})
    events = []
    for index, block in enumerate(blocks):
        deltas = [{"thinking": character} for character in block.get("thinking", "")]
        events += ANTHROPIC.build_block(
            index, block | ({"thinking": ""} if deltas else {}), *deltas
        )
    return format_sse(*events, *ANTHROPIC.build_events(stop="tool_use")[-2:])


@pytest.mark.parametrize("is_stream", [False, True])
def test_update_is_the_stated_reason_with_the_default_model(gate, strict_provider, is_stream):
    def intercept_request(request):
        if len(request.body["messages"]) > 1:
            return ANTHROPIC.build_json("Found.")
        has_updates = request.body.get("thinking") == {"type": "adaptive", "display": "updates"}
        if has_updates and request.headers.get("anthropic-beta") != BETA:
            return build_rejection("thinking.adaptive.display: Input should be 'summarized'")
        update = build_thinking("Checking the order." if has_updates else "")
        return render_blocks([build_thinking(""), update, CALL], is_stream)

    strict_provider.intercept_request, chunks = intercept_request, []
    agent = Agent(gate, strict_provider.create_model("anthropic", DEFAULT_NAME))
    agent.send("Where is A1?", CUSTOMER, on_text=chunks.append)
    assert next(gate.audit.entries())["stated_reason"] == "Checking the order."
    assert "".join(chunks) == "Checking the order.\n\nFound."
    replayed_blocks = strict_provider.requests[-1].body["messages"][1]["content"]
    assert replayed_blocks == [build_thinking(""), build_thinking("Checking the order."), CALL]


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("claude-opus-5-5", "One.\n\nTwo."),
        ("us.anthropic.claude-sonnet-5-6", "One.\n\nTwo."),
        ("claude-haiku-4-5-20251001", "One."),
        ("claude-3-5-sonnet-20241022", "One."),
        ("local", "One."),
    ],
)
def test_only_a_requested_update_becomes_text(provider, name, expected_text, is_stream):
    text = {"type": "text", "text": "One."}
    blocks = [build_thinking("Private."), text, build_thinking("Two."), CALL, build_thinking("No.")]
    provider.set_replies(render_blocks(blocks, is_stream))
    chunks = []
    turn = provider.create_model("anthropic", name).respond(HELLO_PROMPT, chunks.append)
    assert turn.text == "".join(chunks) == expected_text
    assert ("thinking" in provider.requests[0].body) == ("Two." in expected_text)


@pytest.mark.parametrize(
    "message", ["thinking.adaptive.display: invalid", "Unexpected value for anthropic-beta"]
)
def test_updates_are_not_requested_again_after_a_gateway_rejects_them(provider, message):
    provider.set_replies(
        build_rejection(message), build_rejection(message), ANTHROPIC.build_json("Hi")
    )
    model = provider.create_model("anthropic", DEFAULT_NAME)
    assert [model.respond(HELLO_PROMPT).text for _ in range(2)] == ["Hi", "Hi"]
    sent = [("thinking" in r.body, "anthropic-beta" in r.headers) for r in provider.requests]
    assert sent == [(True, True), (True, True), (False, False), (False, False)]


@pytest.mark.parametrize("probe_failures", [[], [MockResponse("", 500)]])
def test_unsupported_field_is_confirmed_without_history_and_then_omitted(provider, probe_failures):
    rejection = build_rejection("thinking: Extra inputs are not permitted")
    attempts = [reply for failure in probe_failures for reply in (rejection, failure)]
    provider.set_replies(*attempts, rejection, rejection, ANTHROPIC.build_json("Hi"))
    model = provider.create_model("anthropic", DEFAULT_NAME)
    prompt = Prompt("", [], [UserText("a"), Turn("b"), UserText("c")])
    assert [model.respond(prompt).text for _ in range(2)] == ["Hi", "Hi"]
    sent = [("thinking" in r.body, len(r.body["messages"])) for r in provider.requests]
    assert sent[len(attempts) :] == [(True, 3), (True, 1), (False, 3), (False, 3)]
