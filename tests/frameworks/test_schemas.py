"""Each framework is given schemas that providers accept, and its calls are translated back."""

import json

import pytest

from handrail import HandrailError, frameworks
from tests.agent.models.schema_cases import CASES, build_policy
from tests.agent.models.strict_provider import find_violations
from tests.support.shop import CUSTOMER


@pytest.mark.parametrize("case", CASES)
def test_call_reaches_service_with_declared_names(open_chat, open_gate, shop, case):
    parameters, model_arguments, gate_arguments = CASES[case]
    chat = open_chat(open_gate(build_policy(shop.url, parameters)))
    chat.call_tool(("call_0", "submit", json.dumps(model_arguments)))
    assert list(find_violations(chat.schemas)) == []
    assert [request.json for request in shop.posts] == [gate_arguments]


@pytest.mark.parametrize("framework", ["langchain", "openai_agents", "pydantic_ai"])
def test_action_past_the_tool_limit_runs_once_when_replayed(open_chat, open_gate, shop):
    parameters, model_arguments, gate_arguments = CASES["anyOf"]
    policy = build_policy(shop.url, parameters, filler_count=140)
    policy["actions"]["submit"]["repeatable"] = True
    chat = open_chat(open_gate(policy))
    saved = chat.save_state_before(
        ("call_0", "more_tools", json.dumps({"submit": model_arguments}))
    )
    assert [chat.resume_state(saved).json["status"] for _ in range(2)] == ["done", "done"]
    assert list(find_violations(chat.schemas)) == []
    assert [request.json for request in shop.posts] == [gate_arguments]


def test_max_tools_sets_the_tool_count(open_gate, shop):
    gate = open_gate(build_policy(shop.url, {}, filler_count=140))
    for max_tools, expected_count in ((100, 100), (None, 142)):
        tools = frameworks.openai_agents_tools(gate, CUSTOMER, "chat-1", max_tools=max_tools)
        assert len(tools) == expected_count
    with pytest.raises(HandrailError, match="max_tools is 0"):
        frameworks.pydantic_ai_toolset(gate, CUSTOMER, "chat-1", max_tools=0)
