"""A provider error becomes a one-line `ModelError`, after a bounded number of retries."""

import itertools
import json
import logging
import socket
import threading
import time
from email.utils import formatdate

import pytest

from handrail.agent.models import client
from handrail.agent.models import provider as provider_module
from handrail.agent.models.protocol import Prompt, RequestRejectedError, RetryLaterError, UserText
from handrail.errors import ModelError
from tests.agent.models.server import API_KEY, HELLO_PROMPT, MockResponse
from tests.agent.models.wire import format_sse


def build_error_body(message, **fields):
    return json.dumps({"error": {"message": message, **fields}})


def get_error_message(model, on_text=None, prompt=HELLO_PROMPT):
    with pytest.raises(ModelError) as caught:
        model.respond(prompt, on_text)
    error = caught.value
    assert (error.__cause__, error.__context__) == (None, None)
    assert str(error).isprintable()
    assert len(str(error)) < 600
    assert model.name in str(error)
    return str(error)


@pytest.mark.parametrize(
    ("status", "advice", "attempts"),
    [
        (400, "settings", 1),
        (401, "API key", 1),
        (402, "credit", 1),
        (404, "model's name", 1),
        (429, "later", 3),
        (529, "later", 3),
    ],
)
def test_http_error_has_advice_and_is_retried_only_if_transient(
    provider, model, status, advice, attempts
):
    provider.set_replies(MockResponse(build_error_body("No\n\x1b[31mway"), status))
    message = get_error_message(model)
    assert f"HTTP {status}: No [31mway." in message
    assert advice in message
    assert len(provider.requests) == attempts


def test_exhausted_quota_is_not_retried(provider, model):
    provider.set_replies(MockResponse(build_error_body("Pay up", code="insufficient_quota"), 429))
    assert "credit" in get_error_message(model)
    assert len(provider.requests) == 1


def test_redirect_is_not_followed(provider, model):
    provider.set_replies(MockResponse("", 307, {"location": f"{provider.url}/elsewhere"}))
    assert "Redirects" in get_error_message(model)
    assert len(provider.requests) == 1


def test_connection_error_names_the_host(provider, wire):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        model = provider.create_model(wire.prefix, base_url=f"http://{host}")
        assert f"{host} can't be reached" in get_error_message(model)


def test_malformed_reply_raises(provider, model):
    nested = '{"error": ' + "[" * 100_000
    shapes = '{"content": [1], "output": [1], "choices": [1]}'
    for body in ("", "<html>" * 999, "{}", "[]", '{"choices": []}', shapes, nested, b"\xff\xfe"):
        provider.set_replies(MockResponse(body))
        assert "can't be read" in get_error_message(model)
    for event in ("nonsense", "[1]", '{"type": 1, "choices": 1}'):
        provider.set_replies(format_sse(event))
        assert "can't be read" in get_error_message(model)


def test_error_inside_http_200_raises_even_after_complete_call(provider, model, wire):
    started = format_sse(*wire.build_events(calls=[("c1", "refund", "{}")])[:-1])
    for body in (
        build_error_body("Out of order"),
        '{"error": "Out of order"}',
        '{"object": "error", "message": "Out of order"}',
        started + format_sse(build_error_body("Out of order")),
        started + format_sse({"type": "error", "message": "Out of order"}),
        started + "event: error\ndata: Out of order\n\n",
        started + 'error: {"message": "Out of order"}\n\n',
    ):
        provider.set_replies(body)
        assert "reported an error: Out of order." in get_error_message(model)


def test_echoed_api_key_is_masked_in_message_and_log(provider, model, caplog):
    caplog.set_level(logging.DEBUG)
    for reply in (
        MockResponse(build_error_body(f"Bad key {API_KEY}"), 401),
        MockResponse(f"{'x' * 290}{API_KEY}", 500),
        MockResponse('{"detail": "' + API_KEY.replace("/", r"\/"), 400),
        MockResponse(API_KEY.replace("/", "%2F")),
        MockResponse(format_sse(build_error_body(API_KEY))),
    ):
        provider.set_replies(reply)
        message = get_error_message(model)
        assert "[key]" in message
        assert "sk-test" not in message + caplog.text


@pytest.mark.parametrize(
    ("reply", "expected_type"),
    [
        (MockResponse(build_error_body("Unfamiliar wording"), 400), RequestRejectedError),
        (MockResponse("", 413), RequestRejectedError),
        (MockResponse(build_error_body("Unfamiliar wording"), 422), RequestRejectedError),
        (
            MockResponse(format_sse(build_error_body("Too much", code="context_length_exceeded"))),
            RequestRejectedError,
        ),
        (MockResponse("", 429), RetryLaterError),
        (MockResponse("", 503, {"retry-after": "60"}), RetryLaterError),
        (MockResponse(build_error_body("Pay up", code="insufficient_quota"), 429), ModelError),
        (MockResponse("", 404), ModelError),
        (MockResponse("", 500), ModelError),
    ],
)
def test_respond_raises_error_type_by_status(provider, model, reply, expected_type):
    provider.set_replies(reply)
    with pytest.raises(ModelError) as caught:
        model.respond(HELLO_PROMPT)
    assert type(caught.value) is expected_type


def test_error_after_streamed_text_is_not_a_rejection(provider, model, wire):
    provider.set_replies(
        format_sse(
            *wire.build_events("Hello there")[:3], build_error_body("Unknown field cache_control")
        )
    )
    with pytest.raises(ModelError) as caught:
        model.respond(HELLO_PROMPT, lambda _: None)
    assert (type(caught.value), len(provider.requests)) == (ModelError, 1)


def test_transient_error_is_retried_and_text_is_streamed_once(provider, model, wire, delays):
    overloaded = format_sse(
        wire.build_events()[0], build_error_body("Busy", type="overloaded_error")
    )
    provider.set_replies(
        MockResponse("", 429, {"retry-after": "7"}), overloaded, wire.build_stream("Hello there")
    )
    chunks = []
    assert model.respond(HELLO_PROMPT, chunks.append).text == "".join(chunks) == "Hello there"
    assert delays[0] == 7
    assert 0 < delays[1] <= 1


@pytest.mark.parametrize("has_streamed", [True, False])
def test_dropped_stream_is_retried_only_if_no_text_was_streamed(
    provider, model, wire, has_streamed
):
    def drop_connection():
        yield format_sse(*wire.build_events("Hello there")[:3]).encode()
        raise ConnectionError

    provider.set_replies(MockResponse(drop_connection), wire.build_stream("Hello again"))
    if has_streamed:
        assert "closed the connection" in get_error_message(model, lambda _: None)
        assert len(provider.requests) == 1
    else:
        assert model.respond(HELLO_PROMPT).text == "Hello again"


def test_retry_after_never_exceeds_total_delay_limit(provider, model, delays):
    tomorrow = formatdate(time.time() + 86_400, usegmt=True)
    for header in ("15", "86400", "inf", "nan", "-1", "soon", tomorrow):
        delays.clear()
        provider.set_replies(MockResponse("", 503, {"retry-after": header}))
        get_error_message(model)
        assert 0 <= sum(delays) <= provider_module.MAX_TOTAL_DELAY_SECONDS
    assert delays == []


@pytest.mark.parametrize(("status", "chunk"), [(200, b""), (200, b": ping\n\n"), (500, b".")])
def test_stalled_or_slow_response_times_out(provider, wire, status, chunk):
    stop_event = threading.Event()

    def iter_body():
        while not stop_event.wait(0.01):
            yield chunk

    provider.set_replies(MockResponse(iter_body, status))
    try:
        assert "agent.timeout" in get_error_message(
            provider.create_model(wire.prefix, timeout=0.05)
        )
    finally:
        stop_event.set()


def test_endless_reply_raises(provider, model, wire, monkeypatch):
    monkeypatch.setattr(client, "MAX_WIRE_BYTES", 2**20)
    for status, start, expected in ((200, b'{"a": "', "MiB"), (404, b"", "HTTP 404")):
        endless = itertools.chain([start], itertools.repeat(b"x" * 2**16))
        provider.set_replies(MockResponse(lambda endless=endless: endless, status))
        assert expected in get_error_message(model)


def test_oversized_reply_raises(provider, model, wire):
    provider.set_replies(wire.build_json("x" * 5 * 2**20))
    assert "more than 4 MiB" in get_error_message(model)


def test_prompt_with_lone_surrogate_raises_before_any_request(provider, model):
    assert "can't be sent" in get_error_message(model, prompt=Prompt("", [], [UserText("\ud800")]))
    assert provider.requests == []
