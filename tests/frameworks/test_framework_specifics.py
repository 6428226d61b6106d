"""Behaviour that is specific to one framework."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from handrail import HandrailError, frameworks
from handrail.agent.prompts import REPEAT_NOTE
from handrail.frameworks import adapter
from tests.frameworks.drivers.script import build_lookup, build_refund
from tests.support.shop import CUSTOMER

ARGS = {"order_id": "A1", "amount": 5}


@dataclass
class State:
    messages: list


def use_framework(framework):
    return pytest.mark.parametrize("framework", [framework])


def find_tool(name, tools):
    return next(tool for tool in tools if tool.name == name)


@use_framework("langchain")
@pytest.mark.parametrize("pause", ["breakpoint", "middleware"])
def test_langchain_concurrent_resumes_of_checkpoint_write_once(
    open_chat, repeatable_gate, shop, pause
):
    from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from tests.frameworks.drivers.with_langchain import THREAD, get_results

    barrier = threading.Barrier(2)

    @wrap_tool_call
    def wait_at_barrier(request, handler):
        barrier.wait(20)
        return handler(request)

    options, resume_input = {"interrupt_before": ["tools"], "middleware": [wait_at_barrier]}, None
    if pause == "middleware":
        options = {"middleware": [HumanInTheLoopMiddleware({"refund": True}), wait_at_barrier]}
        resume_input = Command(resume={"decisions": [{"type": "approve"}]})
    chat = open_chat(repeatable_gate)
    chat.turns = [[build_refund(5)]]
    agent = chat.build_agent(checkpointer=InMemorySaver(), **options)
    agent.invoke({"messages": [("user", "Please.")]}, THREAD)
    checkpoint = agent.get_state(THREAD).config

    with ThreadPoolExecutor(2) as pool:
        states = list(pool.map(lambda _: agent.invoke(resume_input, checkpoint), range(2)))
    assert [get_results(state["messages"])[0].json["status"] for state in states] == ["done"] * 2
    assert len(shop.posts) == 1


@use_framework("langchain")
def test_langchain_rewound_or_forked_checkpoint_does_not_repeat_write(
    open_chat, repeatable_gate, shop
):
    from langgraph.checkpoint.memory import InMemorySaver

    from tests.frameworks.drivers.with_langchain import THREAD

    chat = open_chat(repeatable_gate)
    chat.turns = [[build_refund(5)], [build_refund(5)]]
    agent = chat.build_agent(checkpointer=InMemorySaver())
    agent.invoke({"messages": [("user", "Please.")]}, THREAD)
    before_tools = [state for state in agent.get_state_history(THREAD) if state.next == ("tools",)]
    assert len(before_tools) == 2
    for state in before_tools:
        for config in (state.config, agent.update_state(state.config, {"messages": []})):
            agent.invoke(None, config)
            assert REPEAT_NOTE in chat.results[-1].text
    assert shop.paid == [5, 5]


@pytest.mark.parametrize("shape", ["dict", "list", "object"])
def test_langchain_custom_graph_distinguishes_replay_from_reused_id(repeatable_gate, shop, shape):
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    node = ToolNode(frameworks.langchain_tools(repeatable_gate, CUSTOMER, "chat-1"))
    state = {"dict": MessagesState, "list": list}.get(shape) or State
    graph = StateGraph(state).add_node(node).set_entry_point("tools").compile()
    for turns, paid in [(1, [5]), (1, [5]), (2, [5, 5]), (2, [5, 5])]:
        call = {"id": "call_0", "name": "refund", "args": ARGS}
        messages = [HumanMessage("Go."), *(AIMessage("", tool_calls=[call]) for _ in range(turns))]
        graph.invoke(messages if shape == "list" else {"messages": messages})
        assert shop.paid == paid


def test_langchain_tool_runs_outside_graph(repeatable_gate, shop):
    tool = find_tool("refund", frameworks.langchain_tools(repeatable_gate, CUSTOMER, "chat-1"))
    call = {"type": "tool_call", "id": "call_0", "name": "refund", "args": ARGS}
    assert [tool.invoke(call).status for _ in range(2)] == ["success"] * 2
    assert shop.paid == [5]
    assert "denied" in tool.invoke({**ARGS, "handrail_runtime": {"state": []}})
    tool.invoke(ARGS)
    tool.invoke(ARGS)
    assert shop.paid == [5, 5, 5]


@use_framework("openai_agents")
def test_openai_agents_replay_is_detected_after_session_grows(open_chat, repeatable_gate, shop):
    import agents

    chat, session = open_chat(repeatable_gate), agents.SQLiteSession("chat-1")
    for paid in ([5], [5, 5]):
        saved = chat.save_state_before(build_refund(5), session)
        for _ in range(2):
            chat.resume_state(saved, session)
            assert shop.paid == paid
    session.close()


@use_framework("openai_agents")
def test_openai_agents_state_has_same_key_in_memory_and_as_json(open_chat, repeatable_gate, shop):
    import agents

    chat = open_chat(repeatable_gate)
    chat.call_tool(build_refund(5))
    chat.turns, agent = [[build_refund(5)]], chat.build_agent(needs_approval=True)
    messages = chat.build_input([{"type": "input_text", "text": "Again."}])
    state = asyncio.run(agents.Runner.run(agent, messages)).to_state()
    saved = state.to_string().encode()
    state.approve(state.get_interruptions()[0])
    asyncio.run(agents.Runner.run(agent, state))
    assert REPEAT_NOTE in chat.resume_state(saved).text
    assert shop.paid == [5, 5]


@use_framework("openai_agents")
def test_openai_agents_sdk_rejects_or_skips_id_reused_within_run(open_chat, repeatable_gate, shop):
    import agents

    with pytest.raises(agents.ModelBehaviorError, match="reused"):
        open_chat(repeatable_gate).send_message("Go.", [build_refund(5)], [build_refund(6)])
    open_chat(repeatable_gate, conversation="other").send_message(
        "Go.", [build_refund(7)], [build_refund(7)]
    )
    assert shop.paid == [5, 7]


@use_framework("pydantic_ai")
def test_pydantic_ai_history_without_results_does_not_repeat_write(
    open_chat, repeatable_gate, shop
):
    chat = open_chat(repeatable_gate)
    chat.send_message(["Twice,", " please."], [build_refund(5)], [build_refund(5)])
    for length in (2, 4):
        asyncio.run(chat.build_agent().run(message_history=chat.history[:length]))
        assert REPEAT_NOTE in chat.results[-1].text
    assert shop.paid == [5, 5]


@use_framework("pydantic_ai")
def test_pydantic_ai_prefixed_toolset_keeps_write_order(open_chat, repeatable_gate, shop):
    chat = open_chat(repeatable_gate)
    chat.turns = [[(f"id{n}", "shop_refund", build_refund(n)[2]) for n in range(1, 9)]]
    asyncio.run(chat.build_agent(lambda toolset: toolset.prefixed("shop")).run("Go."))
    assert shop.paid == list(range(1, 9))


@use_framework("anthropic")
def test_anthropic_runner_calling_tools_twice_writes_once(open_chat, repeatable_gate, shop):
    chat = open_chat(repeatable_gate)
    chat.turns = [[build_refund(5)], [build_refund(5)]]
    runner = chat.build_runner("Go.")
    for message in runner:
        if results := runner.generate_tool_call_response():
            # This drops the runner's cached results, so it calls the tools again.
            runner.append_messages(message, results)
            assert REPEAT_NOTE in str(runner.generate_tool_call_response())
    assert shop.paid == [5, 5]


@use_framework("anthropic")
@pytest.mark.parametrize("eagerly", [False, True])
def test_anthropic_streaming_runner_executes_calls(open_chat, repeatable_gate, shop, eagerly):
    chat = open_chat(repeatable_gate)
    chat.turns = [[build_refund(5), build_lookup(id="call_1")], [build_refund(5)]]
    for stream in chat.build_runner("Go.", stream=True, run_tools_eagerly=eagerly):
        list(stream)
    assert [result.is_error for result in chat.results] == [False] * 3
    assert shop.paid == [5, 5]


def test_anthropic_write_raises_without_tool_use_block(repeatable_gate, shop):
    tools = frameworks.anthropic_tools(repeatable_gate, CUSTOMER, "chat-1")
    assert "A1" in find_tool("lookup", tools).call({"order_id": "A1"})
    with pytest.raises(HandrailError, match="no `tool_use` id"):
        find_tool("refund", tools).call(ARGS)
    assert shop.posts == []


@use_framework("anthropic")
@pytest.mark.parametrize("is_async", [False, True])
def test_anthropic_private_runner_state_gives_call_id_and_history(
    open_chat, repeatable_gate, monkeypatch, is_async
):
    """Must pass before the upper bound of `anthropic` is raised."""
    positions, get_position = [], adapter._get_call_position

    def record_position(*args):
        positions.append(get_position(*args))
        return positions[-1]

    monkeypatch.setattr(adapter, "_get_call_position", record_position)
    turns = [[build_refund(5, "toolu_1")]] * 2
    open_chat(repeatable_gate, is_async=is_async).send_message("Go.", *turns)
    assert positions == [("toolu_1", 0, ""), ("toolu_1", 1, "")]


def test_langchain_tool_accepts_json_text_and_shows_callbacks_its_input(repeatable_gate, shop):
    from langchain_core.callbacks import BaseCallbackHandler

    class InputRecorder(BaseCallbackHandler):
        def on_tool_start(self, *_, inputs, **__):
            recorded_inputs.append(inputs)

    recorded_inputs = []
    tool = find_tool("refund", frameworks.langchain_tools(repeatable_gate, CUSTOMER, "chat-1"))
    tool.invoke(ARGS, {"callbacks": [InputRecorder()]})
    tool.invoke('{"order_id": "A1", "amount": 6}')
    assert (recorded_inputs, shop.paid) == ([ARGS], [5, 6])
