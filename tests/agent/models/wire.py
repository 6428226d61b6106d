"""The server side of each API: builds replies, and parses a request's history.

A call is (id, name, JSON text). A history is a list of ("user", text), ("model", text),
("call", id, name, arguments) and ("result", id, text).
"""

import json
import re
from decimal import Decimal

USAGE = (1000, 100)


def format_sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def split_text(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def parse_exact_json(text):
    return json.loads(text, parse_float=Decimal)


class Wire:
    def build_stream(self, *args, **kwargs):
        return format_sse(*self.build_events(*args, **kwargs))

    def _build_usage(self, usage):
        return usage and dict(zip(self.usage_fields, usage, strict=True))


class Anthropic(Wire):
    prefix, path, limit_field = "anthropic", "/v1/messages", "max_tokens"
    token_limit_reason, filter_reason = "max_tokens", "refusal"
    usage_fields = ("input_tokens", "output_tokens")

    def build_json(self, text="", calls=(), stop="end_turn", usage=USAGE):
        blocks = [json.dumps({"type": "text", "text": text})]
        for call_id, name, arguments in calls:
            head = json.dumps({"type": "tool_use", "id": call_id, "name": name})
            blocks.append(f'{head[:-1]}, "input": {arguments or "null"}}}')
        rest = json.dumps({"stop_reason": stop, "usage": self._build_usage(usage)})
        return f'{{"content": [{",".join(blocks)}], {rest[1:]}'

    def build_events(self, text="", calls=(), stop="end_turn", usage=USAGE):
        start_message = {"content": [], "usage": usage and self._build_usage((usage[0], 1))}
        events = [{"type": "message_start", "message": start_message}]
        events += self.build_block(
            0, {"type": "text", "text": ""}, *({"text": p} for p in split_text(text))
        )
        for index, (call_id, name, arguments) in enumerate(calls, 1):
            start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            events += self.build_block(
                index, start, *({"partial_json": p} for p in split_text(arguments))
            )
        final_usage = usage and self._build_usage((None, usage[1]))
        events.append(
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": final_usage}
        )
        return [*events, {"type": "message_stop"}]

    def build_block(self, index, start, *deltas):
        return [
            {"type": "content_block_start", "index": index, "content_block": start},
            *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas),
            {"type": "content_block_stop", "index": index},
        ]

    def parse_history(self, body):
        roles = [message["role"] for message in body["messages"]]
        assert re.fullmatch("(ua)*u?", "".join(role[0] for role in roles))
        for message in body["messages"]:
            assert message["content"]
            for block in message["content"]:
                if block["type"] == "text":
                    assert block["text"].strip()
                    yield "user" if message["role"] == "user" else "model", block["text"]
                elif block["type"] == "tool_use":
                    yield "call", block["id"], block["name"], block["input"]
                else:
                    yield "result", block["tool_use_id"], block["content"]


class Responses(Wire):
    prefix, path, limit_field = "openai", "/v1/responses", "max_output_tokens"
    token_limit_reason, filter_reason = "max_output_tokens", "content_filter"
    usage_fields = ("input_tokens", "output_tokens")

    def build_json(self, text="", calls=(), stop=None, usage=USAGE):
        parts = [{"type": "output_text", "text": text}]
        output = [{"type": "message", "role": "assistant", "content": parts}] if text else []
        output += [
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
            for call_id, name, arguments in calls
        ]
        status = {"status": "completed", "error": None}
        if stop:
            status = {"status": "incomplete", "incomplete_details": {"reason": stop}}
        return json.dumps({"output": output, "usage": self._build_usage(usage), **status})

    def build_events(self, text="", *args, **kwargs):
        response = json.loads(self.build_json(text, *args, **kwargs))
        return [
            {"type": "response.created", "response": {"status": "in_progress", "error": None}},
            *(
                {"type": "response.output_text.delta", "delta": fragment}
                for fragment in split_text(text)
            ),
            *({"type": "response.output_item.done", "item": item} for item in response["output"]),
            {"type": f"response.{response['status']}", "response": response},
        ]

    def parse_history(self, body):
        for item in body["input"]:
            if item["type"] == "function_call":
                yield "call", item["call_id"], item["name"], parse_exact_json(item["arguments"])
            elif item["type"] == "function_call_output":
                yield "result", item["call_id"], item["output"]
            elif item["role"] == "user":
                yield "user", item["content"]
            else:
                content = item["content"]
                yield "model", content if isinstance(content, str) else content[0]["text"]


class Chat(Wire):
    prefix, path, limit_field = "openai-chat", "/v1/chat/completions", "max_tokens"
    token_limit_reason, filter_reason = "length", "content_filter"
    usage_fields = ("prompt_tokens", "completion_tokens")

    def build_json(self, text="", calls=(), stop="stop", usage=USAGE):
        tool_calls = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for call_id, name, arguments in calls
        ]
        message = {"role": "assistant", "content": text, "tool_calls": tool_calls}
        choice = {"message": message, "finish_reason": stop}
        return json.dumps({"choices": [choice], "usage": self._build_usage(usage)})

    def build_events(self, text="", calls=(), stop="stop", usage=USAGE):
        events = [
            self.build_chunk(role="assistant"),
            *(self.build_chunk(content=p) for p in split_text(text)),
        ]
        for index, (call_id, name, arguments) in enumerate(calls):
            events.append(self.build_call_chunk(index=index, id=call_id, function={"name": name}))
            events += [
                self.build_call_chunk(index=index, function={"arguments": p})
                for p in split_text(arguments)
            ]
        final_chunk = {
            "choices": [{"delta": {}, "finish_reason": stop}],
            "usage": self._build_usage(usage),
        }
        return [*events, final_chunk, "[DONE]"]

    def build_chunk(self, **delta):
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}

    def build_call_chunk(self, **fragment):
        return self.build_chunk(tool_calls=[fragment])

    def parse_history(self, body):
        for message in body["messages"]:
            if message["role"] == "tool":
                yield "result", message["tool_call_id"], message["content"]
            elif message["role"] == "user":
                yield "user", message["content"]
            elif message["role"] == "assistant":
                assert message.get("tool_calls") != []
                assert message["content"] or message["tool_calls"]
                if message["content"]:
                    yield "model", message["content"]
                for call in message.get("tool_calls", []):
                    function = call["function"]
                    yield (
                        "call",
                        call["id"],
                        function["name"],
                        parse_exact_json(function["arguments"]),
                    )


ANTHROPIC, RESPONSES, CHAT = WIRES = Anthropic(), Responses(), Chat()
