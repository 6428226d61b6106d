import asyncio
import json

import agents
from openai.types import responses

from agent_runners.job import ANSWER, ARGUMENTS, INSTRUCTIONS, MESSAGE, RunStore

agents.set_tracing_disabled(True)


class ScriptedModel(agents.Model):
    async def get_response(self, system_instructions, input, *_, **__):
        if input[-1].get("type") == "function_call_output":
            text = responses.ResponseOutputText(type="output_text", text=ANSWER, annotations=[])
            item = responses.ResponseOutputMessage(
                type="message", id="2", role="assistant", status="completed", content=[text]
            )
        else:
            item = responses.ResponseFunctionToolCall(
                type="function_call", call_id="1", name="refund", arguments=json.dumps(ARGUMENTS)
            )
        return agents.ModelResponse([item], agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError("nothing here streams")


def create_job(database, needs_approval, record_refund):
    @agents.function_tool(needs_approval=needs_approval)
    async def refund(order_id: str, amount: int) -> str:
        """Refund an order."""
        record_refund(amount)
        return "paid"

    agent = agents.Agent(
        "support", instructions=INSTRUCTIONS, model=ScriptedModel(), tools=[refund]
    )
    store, loop = RunStore(database), asyncio.new_event_loop()
    # One session object serves every run, which spares each run the opening of the database.
    session = agents.SQLiteSession("", database)

    async def run_job(run_id):
        session.session_id = run_id
        result = await agents.Runner.run(agent, MESSAGE, session=session)
        if needs_approval:
            store.save_state(run_id, result.to_state().to_string())
            state = await agents.RunState.from_string(agent, store.load_state(run_id))
            state.approve(state.get_interruptions()[0])
            result = await agents.Runner.run(agent, state, session=session)
        return result.final_output

    return lambda run_id: loop.run_until_complete(run_job(run_id))
