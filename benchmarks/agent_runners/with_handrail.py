from agent_runners.job import ANSWER, ARGUMENTS, INSTRUCTIONS, MESSAGE
from handrail import Actor, Agent, Gate
from handrail.testing import ScriptedModel


def create_job(database, needs_approval, record_refund):
    gate = Gate({"agent": {"instructions": INSTRUCTIONS}}, db=database)

    @gate.action(effect="write", requires_approval=needs_approval)
    def refund(order_id: str, amount: int) -> str:
        """Refund an order."""
        record_refund(amount)
        return "paid"

    # Handrail's model takes one more turn than the others', to say that the call is held.
    pending_turns = [{"text": "A supervisor will decide."}] if needs_approval else []
    script = [{"calls": [{"name": "refund", "args": ARGUMENTS}]}, *pending_turns, {"text": ANSWER}]
    agent, supervisor = Agent(gate, ScriptedModel(script)), Actor("s1", ["approver"])

    def run_job(run_id):
        reply = agent.send(MESSAGE, actor=Actor(run_id))
        if needs_approval:
            gate.approve(reply.calls[0].id, by=supervisor)
            reply = agent.resume(reply.conversation)
        return reply.text

    return run_job
