import asyncio

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel

from handrail.frameworks import pydantic_ai_toolset
from tests.frameworks.drivers.script import BaseChat, Result


class Chat(BaseChat):
    async def generate_reply(self, messages, info):
        self.schemas = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        parts = (p for message in messages for p in message.parts if isinstance(p, ToolReturnPart))
        self.results = [Result(part.content, part.outcome == "failed") for part in parts]
        calls = [ToolCallPart(name, args, id) for id, name, args in self.pop_turn()]
        return ModelResponse(calls or [TextPart("ok")])

    def build_agent(self, wrap_toolset=lambda toolset: toolset):
        return Agent(
            FunctionModel(self.generate_reply),
            toolsets=[wrap_toolset(pydantic_ai_toolset(*self.tool_arguments))],
            output_type=[str, DeferredToolRequests],
        )

    def run_agent(self, text):
        return self.build_agent().run_sync(text, message_history=self.history).all_messages()

    async def arun_agent(self, text):
        return (await self.build_agent().run(text, message_history=self.history)).all_messages()

    def save_state_before(self, call):
        self.turns = [[call]]
        agent = self.build_agent(lambda toolset: toolset.approval_required())
        return asyncio.run(agent.run("Please.", message_history=self.history)).all_messages_json()

    def resume_state(self, saved):
        history = ModelMessagesTypeAdapter.validate_json(saved)
        approved = DeferredToolResults(approvals={history[-1].tool_calls[0].tool_call_id: True})
        asyncio.run(self.build_agent().run(message_history=history, deferred_tool_results=approved))
        return self.results[-1]
