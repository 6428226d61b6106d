"""Server-sent events that depart from the standard, or from the parser's defaults."""

import pytest

from handrail.agent.models.errors import RequestError
from handrail.agent.models.providers.openai_chat import API
from handrail.agent.models.stream import MAX_REPLY_BYTES, read_reply
from tests.agent.models.wire import CHAT, format_sse


def read_text(chunks):
    texts = []
    read_reply(chunks, API, {}, texts.append)
    return "".join(texts)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("prefix", ["", format_sse(CHAT.build_chunk(content="Hi"))])
@pytest.mark.parametrize("error", ["error: Boom", "event: error\ndata: Boom"])
@pytest.mark.parametrize("chunk_size", [1, 2, 3, 5, 7, 1000])
def test_error_event_raises_for_any_chunk_size(newline, prefix, error, chunk_size):
    body = f"{prefix}{error}\n\ndata: [DONE]\n\n".replace("\n", newline).encode()
    with pytest.raises(RequestError, match="reported an error") as caught:
        read_text(body[index : index + chunk_size] for index in range(0, len(body), chunk_size))
    assert caught.value.detail == "Boom"


def test_ping_event_and_error_text_inside_data_are_not_errors():
    stream = format_sse(CHAT.build_chunk(content="a\nerror: b")) + "data: [DONE]"
    assert read_text([b"\n\nevent: ping\ndata: pong\n\n", stream.encode()]) == "a\nerror: b"


def test_single_event_is_limited_only_by_reply_size():
    def build_body(size):
        return [format_sse(CHAT.build_chunk(content="x" * size), "[DONE]").encode()]

    assert len(read_text(build_body(MAX_REPLY_BYTES - 1000))) == MAX_REPLY_BYTES - 1000
    with pytest.raises(RequestError, match="more than 4 MiB"):
        read_text(build_body(MAX_REPLY_BYTES + 1))


def test_invalid_utf8_in_stream_raises():
    with pytest.raises(RequestError, match="can't be read"):
        read_text([b": comment\n\n", CHAT.build_stream("abcd").encode().replace(b"abcd", b"\xff")])


def test_decoding_error_in_on_text_is_not_reported_as_a_malformed_reply():
    with pytest.raises(UnicodeEncodeError):
        read_reply([CHAT.build_stream("größe").encode()], API, {}, lambda t: t.encode("ascii"))
