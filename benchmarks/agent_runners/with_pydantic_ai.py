import asyncio

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, messages
from pydantic_ai.models.function import FunctionModel

from agent_runners.job import ANSWER, ARGUMENTS, INSTRUCTIONS, MESSAGE, RunStore


async def get_scripted_response(history, _):
    if isinstance(history[-1].parts[-1], messages.ToolReturnPart):
        return messages.ModelResponse([messages.TextPart(ANSWER)])
    return messages.ModelResponse([messages.ToolCallPart("refund", ARGUMENTS, "1")])


def create_job(database, needs_approval, record_refund):
    output = [str, DeferredToolRequests] if needs_approval else str
    agent = Agent(
        FunctionModel(get_scripted_response), instructions=INSTRUCTIONS, output_type=output
    )
    store, loop = RunStore(database), asyncio.new_event_loop()

    @agent.tool_plain(requires_approval=needs_approval)
    async def refund(order_id: str, amount: int) -> str:
        """Refund an order."""
        record_refund(amount)
        return "paid"

    async def run_job(run_id):
        result = await agent.run(MESSAGE)
        store.save_state(run_id, result.all_messages_json())
        if needs_approval:
            result = await agent.run(
                message_history=messages.ModelMessagesTypeAdapter.validate_json(
                    store.load_state(run_id)
                ),
                deferred_tool_results=DeferredToolResults(approvals={"1": True}),
            )
            store.save_state(run_id, result.all_messages_json())
        return result.output

    return lambda run_id: loop.run_until_complete(run_job(run_id))
