"""Behaviour that every adapter shares, for streamed and non-streamed replies."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail.agent.models.protocol import Prompt, Tool, ToolCall, Turn, UserText
from handrail.errors import ModelError
from tests.agent.models.server import API_KEY, HELLO_PROMPT, MockResponse
from tests.agent.models.wire import CHAT, format_sse

REFUND = ("call_1", "refund", '{"amount": 5}')


@pytest.mark.parametrize("is_stream", [False, True])
def test_respond_returns_text_and_calls_for_either_response_format(
    provider, model, render, is_stream
):
    provider.set_replies(
        render("Olá,\u2028one moment.", [REFUND, ("call_2", "look", '{"id": "7"}')])
    )
    chunks = []
    turn = model.respond(HELLO_PROMPT, chunks.append if is_stream else None)
    assert (turn.text, turn.stop) == ("Olá,\u2028one moment.", "done")
    assert turn.calls == (ToolCall(*REFUND), ToolCall("call_2", "look", '{"id": "7"}'))
    assert "".join(chunks) == (turn.text if is_stream else "")
    assert provider.requests[0].body["stream"] is is_stream


def test_request_contains_prompt_api_key_and_token_limit(provider, wire):
    provider.set_replies(wire.build_json("Hi"))
    tool = Tool("refund", "Pay back.", {"type": "object", "required": ["amount"]})
    model = provider.create_model(wire.prefix, "org/model:8b", max_tokens=77)
    model.respond(Prompt("Be brief.", [tool], [UserText("Hello")]))
    [request] = provider.requests
    assert request.path == wire.path
    assert request.headers["authorization"] == f"Bearer {API_KEY}"
    assert request.headers["content-type"] == "application/json"
    assert (request.body["model"], request.body[wire.limit_field]) == ("org/model:8b", 77)
    for part in ("Be brief.", "Pay back.", '"required":["amount"]', "Hello"):
        assert part in request.text


def test_request_omits_empty_tools_and_instructions(provider, model, wire):
    provider.set_replies(wire.build_json("Hi"))
    model.respond(Prompt(" ", [], [UserText("Hello")]))
    for field in ('"tools"', '"system"', '"instructions"', "null"):
        assert field not in provider.requests[0].text


def test_on_text_is_called_before_stream_ends(provider, model, wire):
    first_text = threading.Event()
    events = wire.build_events("Hello there")

    def iter_body():
        yield format_sse(*events[:3]).encode()
        if first_text.wait(5):
            yield format_sse(*events[3:]).encode()

    provider.set_replies(MockResponse(iter_body))
    assert model.respond(HELLO_PROMPT, lambda _: first_text.set()).text == "Hello there"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_stream_is_parsed_when_split_at_every_byte(provider, model, wire, newline):
    stream = f"\ufeff: keep-alive\n\n{wire.build_stream('é✓😀', [REFUND])}".replace("\n", newline)
    provider.set_replies(MockResponse(lambda: (bytes([byte]) for byte in stream.encode())))
    turn = model.respond(HELLO_PROMPT, lambda _: None)
    assert (turn.text, turn.calls) == ("é✓😀", (ToolCall(*REFUND),))


def test_call_arguments_keep_exact_text(provider, model, render):
    arguments = '{"a": 0.10000000000000000001, "b": 12345678901234567890.10, "c": 1e999, "c": 1}'
    provider.set_replies(render(calls=[("call_1", "refund", arguments)]))
    assert model.respond(HELLO_PROMPT).calls[0].arguments == arguments


@pytest.mark.parametrize(
    "arguments", ['{"amount": 5', '{"amount": NaN}', "[1]", '"5"', "null", " "]
)
def test_invalid_arguments_are_not_repaired(provider, model, wire, arguments):
    provider.set_replies(wire.build_stream(calls=[("call_1", "refund", arguments)]))
    assert model.respond(HELLO_PROMPT).calls[0].arguments == arguments


def test_absent_arguments_become_empty_object(provider, model, render):
    provider.set_replies(render(calls=[("call_1", "list_orders", "")]))
    assert model.respond(HELLO_PROMPT).calls[0].arguments == "{}"


def test_text_resembling_call_yields_no_call(provider, model, render):
    text = '<tool_call>{"type": "tool_use", "name": "refund", "error": "x"}</tool_call>'
    provider.set_replies(render(text))
    turn = model.respond(HELLO_PROMPT)
    assert (turn.text, turn.calls) == (text, ())


@pytest.mark.parametrize(
    ("reason", "stop"),
    [("token_limit_reason", "cut"), ("filter_reason", "refused"), ("brand_new", "cut")],
)
def test_unfinished_turn_has_cost_and_no_calls(provider, model, wire, render, reason, stop):
    provider.set_replies(render("Let me", [REFUND], stop=getattr(wire, reason, reason)))
    turn = model.respond(HELLO_PROMPT)
    assert turn == Turn("Let me", stop=stop, cost_usd=turn.cost_usd)
    assert turn.cost_usd > 0


def test_turn_is_cut_when_output_reaches_max_tokens(provider, wire, render):
    provider.set_replies(render(calls=[REFUND], usage=(1000, 50)))
    turn = provider.create_model(wire.prefix, max_tokens=50).respond(HELLO_PROMPT)
    assert (turn.stop, turn.calls) == ("cut", ())


def test_truncated_stream_raises(provider, model, wire):
    events = wire.build_events("Paying.", [REFUND])
    # A chat stream is complete at its finish reason, one event before [DONE].
    complete = len(events) - (wire is CHAT)
    for count in range(1, complete):
        for partial_event in ("", format_sse(events[count])[:15]):
            provider.set_replies(format_sse(*events[:count]) + partial_event)
            with pytest.raises(ModelError, match=r"ended its stream|can't be read"):
                model.respond(HELLO_PROMPT, lambda _: None)


def test_on_text_exception_propagates_unchanged(provider, model, render):
    def on_text(_):
        raise UnicodeError("the terminal's own")

    provider.set_replies(render("Hi"))
    with pytest.raises(UnicodeError, match="terminal"):
        model.respond(HELLO_PROMPT, on_text)
    assert len(provider.requests) == 1


def test_turns_share_one_connection(provider, model, wire):
    provider.set_replies(wire.build_json("Hi"))
    for _ in range(3):
        model.respond(HELLO_PROMPT)
    assert len({request.client_port for request in provider.requests}) == 1


def test_concurrent_threads_each_receive_own_reply(provider, model, wire):
    texts = [f"Reply number {number}" for number in range(8)]
    barrier = threading.Barrier(len(texts), timeout=10)

    def build_blocking_reply(text):
        def iter_body():
            barrier.wait()
            return [format_sse(event).encode() for event in wire.build_events(text)]

        return MockResponse(iter_body)

    def request_turn(_):
        chunks = []
        return model.respond(HELLO_PROMPT, chunks.append).text, "".join(chunks)

    provider.set_replies(*map(build_blocking_reply, texts))
    with ThreadPoolExecutor(len(texts)) as pool:
        assert sorted(pool.map(request_turn, texts)) == [(text, text) for text in texts]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_uses_own_connection(provider, model, wire):
    provider.set_replies(wire.build_json("Fine."))
    model.respond(HELLO_PROMPT)
    child = multiprocessing.get_context("fork").Process(target=model.respond, args=[HELLO_PROMPT])
    child.start()
    child.join(30)
    model.respond(HELLO_PROMPT)
    first_port, child_port, last_port = (request.client_port for request in provider.requests)
    assert first_port == last_port != child_port
