import json
import pickle
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.memory import InMemorySaver

from handrail.frameworks import langchain_tools
from tests.frameworks.drivers.script import BaseChat, Result

THREAD = {"configurable": {"thread_id": "thread"}}


class ScriptedModel(BaseChatModel):
    chat: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        offered = map(convert_to_openai_function, tools)
        self.chat.schemas = {tool["name"]: tool["parameters"] for tool in offered}
        return self

    def _generate(self, messages, *_, **__):
        self.chat.results = get_results(messages)
        calls = [{"id": i, "name": n, "args": json.loads(a)} for i, n, a in self.chat.pop_turn()]
        message = AIMessage("" if calls else "ok", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def get_results(messages):
    return [Result(m.content, m.status == "error") for m in messages if isinstance(m, ToolMessage)]


class Chat(BaseChat):
    def build_agent(self, **options):
        return create_agent(
            ScriptedModel(chat=self), langchain_tools(*self.tool_arguments), **options
        )

    def run_agent(self, text):
        return self.build_agent().invoke({"messages": [*self.history, ("user", text)]})["messages"]

    async def arun_agent(self, text):
        state = await self.build_agent().ainvoke({"messages": [*self.history, ("user", text)]})
        return state["messages"]

    def save_state_before(self, call):
        self.turns, saver = [[call]], InMemorySaver()
        agent = self.build_agent(checkpointer=saver, interrupt_before=["tools"])
        agent.invoke({"messages": [*self.history, ("user", "Please.")]}, THREAD)
        return pickle.dumps((saver.storage["thread"][""], saver.blobs, saver.writes))

    def resume_state(self, saved):
        saver = InMemorySaver()
        saver.storage["thread"][""], saver.blobs, saver.writes = pickle.loads(saved)
        self.build_agent(checkpointer=saver).invoke(None, THREAD)
        return self.results[-1]
