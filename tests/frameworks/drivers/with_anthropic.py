import json

import anthropic
import httpx2
from anthropic.types.beta import BetaToolUseBlock

from handrail.frameworks import anthropic_async_tools, anthropic_tools
from tests.agent.models.wire import Anthropic as Wire
from tests.frameworks.drivers.script import BaseChat, Result


class Chat(BaseChat):
    def generate_reply(self, request):
        body = json.loads(request.content)
        # The runner asks the server to hold the conversation, and then sends only what is new.
        if body.get("thread", {}).get("type") != "continue":
            self.schemas = {tool["name"]: tool["input_schema"] for tool in body["tools"]}
            self.server_messages = []
        self.sent = [*self.server_messages, *body["messages"]]
        blocks = (b for m in self.sent if isinstance(m["content"], list) for b in m["content"])
        self.results = [
            Result(block["content"], block.get("is_error", False))
            for block in blocks
            if block["type"] == "tool_result"
        ]
        calls = self.pop_turn()
        turn = ("ok", calls, "tool_use" if calls else "end_turn")
        reply = {**json.loads(Wire().build_json(*turn)), "role": "assistant", "id": "msg_1"}
        self.server_messages = [*self.sent, {"role": "assistant", "content": reply["content"]}]
        if body.get("stream"):
            events = Wire().build_events(*turn)
            events[0]["message"].update(role="assistant", id="msg_1")
            for delta in (
                event["delta"] for event in events if "index" in event and "delta" in event
            ):
                delta["type"] = "text_delta" if "text" in delta else "input_json_delta"
            text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
            return httpx2.Response(200, text=text, headers={"Content-Type": "text/event-stream"})
        return httpx2.Response(200, json=reply)

    def build_runner(self, text, **options):
        client, http, tools = (
            (anthropic.AsyncAnthropic, httpx2.AsyncClient, anthropic_async_tools)
            if self.is_async
            else (anthropic.Anthropic, httpx2.Client, anthropic_tools)
        )
        transport = httpx2.MockTransport(self.generate_reply)
        api = client(
            api_key="dummy", base_url="http://127.0.0.1:1", http_client=http(transport=transport)
        )
        return api.beta.messages.tool_runner(
            model="scripted",
            max_tokens=100,
            messages=[*self.history, {"role": "user", "content": text}],
            tools=tools(*self.tool_arguments),
            **options,
        )

    def run_agent(self, text):
        last = self.build_runner(text).until_done()
        return [*self.sent, {"role": "assistant", "content": last.content}]

    async def arun_agent(self, text):
        last = await self.build_runner(text).until_done()
        return [*self.sent, {"role": "assistant", "content": last.content}]

    def save_state_before(self, call):
        self.turns = [[call]]
        runner = self.build_runner("Please.")
        message = next(runner)
        runner.close()
        return message.content[-1].to_json().encode()

    def resume_state(self, saved):
        """The runner has no saved state, so a program answers a saved block itself."""
        block = BetaToolUseBlock.model_validate_json(saved)
        tools = {tool.name: tool for tool in anthropic_tools(*self.tool_arguments)}
        try:
            return Result(tools[block.name].call(block.input), False)
        except anthropic.lib.tools.ToolError as error:
            return Result(error.content, True)
