"""The limits that are checked before each model request, and cost accounting."""

import logging
from decimal import Decimal

from handrail.agent.conversation import State
from handrail.gate import open_case
from handrail.ledger.db.database import Ledger, Transaction
from handrail.ledger.stores import usage
from handrail.policy.policy import Policy

ALERT_FRACTION = Decimal("0.8")
MAX_UNUSABLE_TURNS = 2
MAX_WITHHELD_REPLIES = 2


def find_exceeded_limit(state: State, policy: Policy, ledger: Ledger) -> str | None:
    """Describe to the user the first limit of `policy` that `state` or `ledger` has reached."""
    limits = policy.agent.limits
    if state.unusable_turns >= MAX_UNUSABLE_TURNS:
        return "the model's replies were cut off or unusable"
    if state.withheld_replies >= MAX_WITHHELD_REPLIES:
        return "the model gave a date or an amount that could not be confirmed"
    if max(state.attempts.values(), default=0) > limits.repeats:
        return f"the model reached the limit of {limits.repeats} repeats of the same call"
    if state.iterations >= limits.iterations:
        return f"the model reached the limit of {limits.iterations} iterations without an answer"
    if state.cost_usd - state.cost_at_handback >= limits.cost_usd:
        return "the conversation reached its cost limit"
    with ledger.read() as transaction:
        if usage.load_daily_cost(transaction, transaction.now) >= limits.cost_usd_per_day:
            return "the daily cost limit is reached"
    return None


def record_cost(transaction: Transaction, policy: Policy, cost: Decimal) -> None:
    """Add `cost` to the daily total, and alert at `ALERT_FRACTION` of the limit in `policy`."""
    limit = policy.agent.limits.cost_usd_per_day
    total = usage.add_cost(transaction, cost)
    if total - cost < limit * ALERT_FRACTION <= total:
        alert = (
            f"Models cost ${total:.2f} today, at least {ALERT_FRACTION:.0%} of the ${limit} limit."
        )
        logging.getLogger("handrail").warning(alert)
        open_case(transaction, policy, "alert", alert)
