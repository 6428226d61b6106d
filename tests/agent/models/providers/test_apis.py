"""Behaviour that is specific to one API."""

import json

import pytest

from handrail.agent.models.protocol import Prompt, Results, Tool, ToolResult, UserText
from handrail.errors import ModelError
from tests.agent.models.server import HELLO_PROMPT, MockResponse
from tests.agent.models.wire import ANTHROPIC, CHAT, RESPONSES, format_sse


def run_round_trip(provider, wire, reply):
    """Return the turn parsed from `reply`, and the body of the request that sends it back."""
    model = provider.create_model(wire.prefix)
    provider.set_replies(reply, wire.build_json("Done."))
    chunks = []
    turn = model.respond(HELLO_PROMPT, chunks.append)
    assert "".join(chunks) == turn.text
    results = Results(tuple(ToolResult(call.id, "", is_error=True) for call in turn.calls))
    model.respond(Prompt("", [], [UserText("Hello"), turn, results]))
    return turn, provider.requests[-1].body


@pytest.mark.parametrize(("instructions", "cached_field"), [("Help.", "system"), ("", "tools")])
def test_anthropic_request_caches_shared_prefix_and_conversation(
    provider, instructions, cached_field
):
    provider.set_replies(ANTHROPIC.build_json("Hi"))
    prompt = Prompt(instructions, [Tool("look", "Look.", {"type": "object"})], [UserText("a")])
    provider.create_model("anthropic").respond(prompt)
    body = provider.requests[0].body
    assert body["cache_control"] == body[cached_field][-1]["cache_control"] == {"type": "ephemeral"}


def test_anthropic_streamed_thinking_and_server_tools_are_resent_and_not_run(provider):
    search = {"type": "server_tool_use", "id": "s1", "name": "search", "input": {}}
    thinking_deltas = ({"thinking": "Let me "}, {"thinking": "see."}, {"signature": "sig"})
    reply = format_sse(
        *ANTHROPIC.build_block(
            0, {"type": "thinking", "thinking": "", "signature": ""}, *thinking_deltas
        ),
        *ANTHROPIC.build_block(1, {"type": "redacted_thinking", "data": "opaque"}),
        *ANTHROPIC.build_block(
            2, {"type": "text", "text": "A"}, {"text": "B"}, {"citation": {"n": 1}}
        ),
        *ANTHROPIC.build_block(3, search, {"partial_json": '{"q":'}, {"partial_json": '"x"}'}),
        *ANTHROPIC.build_events(stop="pause_turn")[-2:],
    )
    turn, body = run_round_trip(provider, ANTHROPIC, reply)
    assert (turn.text, turn.calls, turn.stop) == ("AB", (), "paused")
    assert body["messages"][-1]["content"] == [
        {"type": "thinking", "thinking": "Let me see.", "signature": "sig"},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "AB", "citations": [{"n": 1}]},
        search | {"input": {"q": "x"}},
    ]


def test_anthropic_request_marks_error_results(provider):
    _, body = run_round_trip(
        provider, ANTHROPIC, ANTHROPIC.build_json(calls=[("c1", "look", "{}")])
    )
    [result] = body["messages"][-1]["content"]
    assert (result["is_error"], result["content"]) == (True, "(no output)")


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("model_context_window_exceeded", "overflow"),
        ("schema_enforcement_failed", "cut"),
        ("pause_turn", "cut"),
        (None, "cut"),
    ],
)
def test_anthropic_unfinished_stop_reason_yields_no_calls(provider, reason, stop):
    provider.set_replies(ANTHROPIC.build_json(calls=[("c1", "refund", "{}")], stop=reason))
    turn = provider.create_model("anthropic").respond(HELLO_PROMPT)
    assert (turn.stop, turn.calls) == (stop, ())


def test_responses_request_disables_storage_and_resends_encrypted_reasoning(provider):
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"},
        {"type": "mcp_call", "id": "m1", "name": "refund", "arguments": "{}"},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "look", "arguments": "{}"},
    ]
    reply = format_sse(
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"status": "completed", "output": []}},
    )
    turn, body = run_round_trip(provider, RESPONSES, reply)
    assert [call.name for call in turn.calls] == ["look"]
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert body["input"][1:4] == items


@pytest.mark.parametrize(
    ("item", "stop"),
    [
        ({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}, "refused"),
        ({"type": "function_call", "name": "refund", "status": "incomplete"}, "cut"),
    ],
)
def test_responses_refused_or_incomplete_item_sets_stop_reason(provider, item, stop):
    provider.set_replies(json.dumps({"status": "completed", "output": [item]}))
    assert provider.create_model("openai").respond(HELLO_PROMPT).stop == stop


@pytest.mark.parametrize(
    ("prefix", "event"),
    [
        ("openai", {"type": "response.failed", "response": {"error": {"message": "Boom"}}}),
        ("openai-chat", {"choices": [{"finish_reason": "stop", "error": {"message": "Boom"}}]}),
    ],
)
def test_respond_raises_when_last_event_has_nested_error(provider, prefix, event):
    provider.set_replies(format_sse(event))
    with pytest.raises(ModelError, match="Boom"):
        provider.create_model(prefix).respond(HELLO_PROMPT)


def test_chat_stream_resends_server_specific_fields(provider):
    detail = {"type": "reasoning.text", "index": 0}
    signed = {"id": "c1", "extra_content": {"google": {"thought_signature": "sig"}}}
    function = {"name": "look", "arguments": "{}"}
    reply = format_sse(
        CHAT.build_chunk(reasoning_content="Let me ", reasoning_details=[detail | {"text": "a"}]),
        CHAT.build_chunk(reasoning_content="see.", reasoning_details=[detail | {"text": "b"}]),
        CHAT.build_chunk(reasoning_content=None, reasoning_details=[detail | {"signature": "s"}]),
        CHAT.build_call_chunk(index=0, function=function, **signed),
        "[DONE]",
    )
    _, body = run_round_trip(provider, CHAT, reply)
    assert body["messages"][1] == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Let me see.",
        "reasoning_details": [detail | {"text": "ab", "signature": "s"}],
        "tool_calls": [signed | {"type": "function", "function": function}],
    }


def build_fragment(index, call_id, name, arguments):
    return CHAT.build_call_chunk(
        index=index, id=call_id, function={"name": name, "arguments": arguments}
    )


FRAGMENTS_OF_TWO_CALLS = {
    "interleaved": [(0, "1", "a", '{"n"'), (1, "2", "b", '{"n":2}'), (0, None, None, ":1}")],
    "one index": [(0, "1", "a", '{"n":1}'), (0, "2", "b", '{"n"'), (0, None, None, ":2}")],
    "no index or id": [(None, None, "a", '{"n":1}'), (None, None, "b", '{"n":2}')],
    "name repeated": [(0, "1", "a", '{"n"'), (0, "1", "a", ":1}"), (1, "2", "b", '{"n":2}')],
}


@pytest.mark.parametrize("fragments", FRAGMENTS_OF_TWO_CALLS.values(), ids=FRAGMENTS_OF_TWO_CALLS)
def test_chat_stream_separates_fragments_of_different_calls(provider, fragments):
    provider.set_replies(format_sse(*(build_fragment(*item) for item in fragments), "[DONE]"))
    calls = provider.create_model("openai-chat").respond(HELLO_PROMPT).calls
    assert [(call.name, call.arguments) for call in calls] == [("a", '{"n":1}'), ("b", '{"n":2}')]


def test_chat_object_arguments_keep_exact_numbers(provider):
    reply = CHAT.build_json(calls=[("c1", "refund", "HERE")])
    provider.set_replies(reply.replace('"HERE"', '{"amount": 0.10000000000000000001}'))
    [call] = provider.create_model("openai-chat").respond(HELLO_PROMPT).calls
    assert call.arguments == '{"amount": 0.10000000000000000001}'


@pytest.mark.parametrize(
    ("message", "stop", "text"),
    [
        ({"refusal": "No."}, "refused", "No."),
        ({"tool_calls": [{"id": "c1", "type": "custom", "custom": {"name": "pay"}}]}, "cut", ""),
        ({"content": [{"type": "thinking"}, {"type": "text", "text": "Hi"}]}, "done", "Hi"),
    ],
)
def test_chat_refusal_custom_call_or_content_parts_yield_no_calls(provider, message, stop, text):
    provider.set_replies(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}))
    turn = provider.create_model("openai-chat").respond(HELLO_PROMPT)
    assert (turn.stop, turn.text, turn.calls) == (stop, text, ())


@pytest.mark.parametrize(
    ("api", "field", "message"),
    [
        (CHAT, "max_tokens", "Unsupported parameter. Use 'max_completion_tokens' instead."),
        (CHAT, "stream_options", "Unknown field: stream_options"),
        (RESPONSES, "include", "Encrypted content is not supported with this model."),
        (ANTHROPIC, "cache_control", "cache_control: Extra inputs are not permitted"),
    ],
)
def test_unsupported_field_is_omitted_from_later_requests(provider, api, field, message):
    rejection = MockResponse(json.dumps({"error": {"message": message}}), 400)
    provider.set_replies(
        rejection, rejection, api.build_stream("Hi")
    )  # the second answers the probe
    model = provider.create_model(api.prefix, max_tokens=77)
    assert [model.respond(HELLO_PROMPT, lambda _: None).text for _ in range(2)] == ["Hi", "Hi"]
    assert [field in request.body for request in provider.requests] == [True, True, False, False]
    assert 77 in provider.requests[-1].body.values()
