"""Replies recorded from real APIs, compared with what the vendors' SDKs read in them."""

import json
import re
from pathlib import Path

import pytest

from handrail.agent.models.protocol import Prompt, UserText
from handrail.errors import ModelError
from tests.agent.models.server import HELLO_PROMPT, MockResponse

RECORDINGS = Path(__file__).resolve().parents[5] / "shared" / "data" / "model-replies"

pytestmark = pytest.mark.skipif(
    not RECORDINGS.is_dir(), reason="no recorded replies in ../shared/data/model-replies"
)


def parse_events(stream):
    return [json.loads(line[5:]) for line in stream.splitlines() if line.startswith("data: {")]


def read_anthropic(body):
    from anthropic.types import Message

    blocks = Message.construct(**body).content
    calls = [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]
    return "".join(block.text for block in blocks if block.type == "text"), calls, "done"


def read_responses(body):
    from openai.types.responses import Response

    response = Response.construct(
        **(parse_events(body)[-1]["response"] if type(body) is str else body)
    )
    items = [item for item in response.output if item.type == "function_call"]
    calls = [(item.call_id, item.name, json.loads(item.arguments)) for item in items]
    return response.output_text, calls, "done"


def read_chat(body):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    if type(body) is str:
        state = ChatCompletionStreamState()
        for event in parse_events(body):
            state.handle_chunk(ChatCompletionChunk.construct(**event))
        [choice] = state.get_final_completion().choices
    else:
        [choice] = ChatCompletion.construct(**body).choices
    calls = [
        (call.id, call.function.name, json.loads(call.function.arguments or "{}"))
        for call in choice.message.tool_calls or []
    ]
    return (
        choice.message.content or "",
        calls,
        "cut" if choice.finish_reason == "length" else "done",
    )


READERS = {"anthropic": read_anthropic, "openai": read_responses, "openai-chat": read_chat}


def iter_recordings(provider, prefix):
    """Yield each recording, after setting it as the provider's reply."""
    lines = (RECORDINGS / f"{prefix}.jsonl").read_text(encoding="utf-8").strip().split("\n")
    for row in map(json.loads, lines):
        body = row["body"] if row["stream"] else json.dumps(row["body"])
        provider.set_replies(MockResponse(body, row["status"]))
        yield row


def get_expected_error(row):
    if row["status"] != 200:
        return f"HTTP {row['status']}: {row['body']['error']['message'][:60]}"
    if not row["stream"] and row["body"].get("status") in ("queued", "in_progress"):
        return f"isn't finished: {row['body']['status']}"
    return None


def test_recorded_reply_matches_sdk_or_raises_clear_error(provider, model, wire):
    for row in iter_recordings(provider, wire.prefix):
        if expected_error := get_expected_error(row):
            with pytest.raises(ModelError, match=re.escape(expected_error)):
                model.respond(HELLO_PROMPT)
            continue
        text, calls, stop = READERS[wire.prefix](row["body"])
        chunks = []
        turn = model.respond(HELLO_PROMPT, chunks.append if row["stream"] else None)
        assert (turn.text, turn.stop) == (text, stop), row["source"]
        assert "".join(chunks) == (text if row["stream"] else "")
        assert turn.cost_usd > 0
        for call, (call_id, name, arguments) in zip(turn.calls, calls, strict=True):
            assert (call.name, json.loads(call.arguments)) == (name, arguments), row["source"]
            assert (call.id == call_id) if call_id else call.id


@pytest.mark.parametrize("prefix", ["anthropic", "openai"])
def test_recorded_content_is_resent_unchanged(provider, prefix):
    model = provider.create_model(prefix)
    for row in iter_recordings(provider, prefix):
        if not row["stream"] and not get_expected_error(row):
            model.respond(Prompt("", [], [UserText("Hello"), model.respond(HELLO_PROMPT)]))
            sent = json.loads(provider.requests[-1].text)
            if prefix == "anthropic":
                assert sent["messages"][1]["content"] == row["body"]["content"], row["source"]
            else:
                assert sent["input"][1:] == row["body"]["output"], row["source"]
