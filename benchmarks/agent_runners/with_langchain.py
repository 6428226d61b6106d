import sqlite3

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from agent_runners.job import ANSWER, ARGUMENTS, INSTRUCTIONS, MESSAGE


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        if isinstance(messages[-1], ToolMessage):
            message = AIMessage(ANSWER)
        else:
            message = AIMessage("", tool_calls=[{"name": "refund", "args": ARGUMENTS, "id": "1"}])
        return ChatResult(generations=[ChatGeneration(message=message)])


def create_job(database, needs_approval, record_refund):
    def refund(order_id: str, amount: int) -> str:
        """Refund an order."""
        record_refund(amount)
        return "paid"

    agent = create_agent(
        ScriptedModel(),
        [refund],
        system_prompt=INSTRUCTIONS,
        middleware=[HumanInTheLoopMiddleware({"refund": True})] if needs_approval else [],
        checkpointer=SqliteSaver(sqlite3.connect(database, check_same_thread=False)),
    )

    def run_job(run_id):
        config = {"configurable": {"thread_id": run_id}}
        state = agent.invoke({"messages": [("user", MESSAGE)]}, config)
        if needs_approval:
            state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
        return state["messages"][-1].content

    return run_job
