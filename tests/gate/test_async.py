"""The async variants of the gate's and the agent's methods."""

import asyncio

from handrail import Agent
from handrail.testing import ScriptedModel
from tests.support.service import build_responder
from tests.support.shop import CUSTOMER, SUPERVISOR, build_tool_turn, call_refund


def test_async_methods_approve_a_held_call_and_resume_its_conversation(shop_gate, shop):
    gate = shop_gate(confirm=True)
    script = [
        build_tool_turn("refund", order_id="A1", amount=50),
        {"text": "Asked."},
        {"text": "Paid."},
    ]
    agent = Agent(gate, ScriptedModel(script))

    async def main():
        reply = await agent.asend("Refund $50.", CUSTOMER)
        (item,) = await gate.ainbox(SUPERVISOR)
        await gate.aconfirm(item.id, by=CUSTOMER)
        await gate.aapprove(item.id, by=SUPERVISOR)
        rejected = await gate.areject(call_refund(gate, 25).id, by=SUPERVISOR)
        assert ((await gate.aget(item.id)).status, rejected.status) == ("done", "rejected")
        assert (await agent.aresume(reply.conversation)).text == "Paid."

    asyncio.run(main())
    assert shop.paid == [50]


def test_async_methods_resolve_retry_and_recover_unknown_writes(shop_gate, shop):
    gate = shop_gate(service={"idempotency_header": "Idempotency-Key", "retries": 0})
    shop.queued_handlers["POST"] += [build_responder(503)] * 3
    first, second, _ = (
        call_refund(gate, amount, order) for amount, order in enumerate(["A1", "A2", "A3"], 1)
    )

    async def main():
        assert (await gate.aresolve(first.id, SUPERVISOR, "failed")).status == "failed"
        assert (await gate.aretry(second.id)).status == "done"
        assert [call.status for call in await gate.arecover()] == ["done"]

    asyncio.run(main())
    assert shop.paid == [2, 3]
