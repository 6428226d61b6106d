import asyncio

import agents
from agents.testing import assistant_message, function_call

from handrail.frameworks import openai_agents_tools
from tests.frameworks.drivers.script import BaseChat, Result

agents.set_trace_processors([])
agents.set_tracing_disabled(True)


class ScriptedModel(agents.Model):
    def __init__(self, chat):
        self.chat = chat

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        self.chat.schemas = {tool.name: tool.params_json_schema for tool in tools}
        outputs = (item for item in input if item.get("type") == "function_call_output")
        self.chat.results = [Result(item["output"], None) for item in outputs]
        calls = [function_call(name, args, call_id=i) for i, name, args in self.chat.pop_turn()]
        return agents.ModelResponse(calls or [assistant_message("ok")], agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError("nothing here streams")


class Chat(BaseChat):
    def build_agent(self, needs_approval=False):
        tools = openai_agents_tools(*self.tool_arguments)
        for tool in tools:
            tool.needs_approval = needs_approval
        return agents.Agent("shop", model=ScriptedModel(self), tools=tools)

    def build_input(self, text):
        return [*self.history, {"role": "user", "content": text}]

    def run_agent(self, text):
        return agents.Runner.run_sync(self.build_agent(), self.build_input(text)).to_input_list()

    async def arun_agent(self, text):
        return (await agents.Runner.run(self.build_agent(), self.build_input(text))).to_input_list()

    def save_state_before(self, call, session=None):
        self.turns = [[call]]
        input = "Please." if session else self.build_input("Please.")
        paused = asyncio.run(
            agents.Runner.run(self.build_agent(needs_approval=True), input, session=session)
        )
        return paused.to_state().to_string().encode()

    def resume_state(self, saved, session=None):
        async def resume_agent(agent):
            state = await agents.RunState.from_string(agent, saved.decode())
            state.approve(state.get_interruptions()[0])
            await agents.Runner.run(agent, state, session=session)

        asyncio.run(resume_agent(self.build_agent(needs_approval=True)))
        return self.results[-1]
