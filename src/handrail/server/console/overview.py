"""The overview page: call counts, model cost, limit usage and freezes."""

from collections import Counter, defaultdict

from starlette.responses import Response

from handrail.gate import FINAL_EVENTS, list_limit_usage
from handrail.ledger import locks
from handrail.ledger.audit import statistics
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import usage
from handrail.policy.policy import Policy
from handrail.policy.spec import DAY_SECONDS
from handrail.server.auth.tokens import AUDITOR
from handrail.server.console.rendering import render_page
from handrail.server.console.routing import ConsoleRequest, create_router, redirect_to

router = create_router()

_OUTCOMES = ("done", "held", "denied", "rejected", "expired", "failed", "unknown")
_ACTOR_SCAN_ENTRIES = 1000
_MAX_ACTORS = 20


@router.get("/console/overview")
def show_overview(request: ConsoleRequest) -> Response:
    """Show the last day's calls, the last week's cost, limit usage and freezes."""
    principal, policy = request.principal, request.gate.policy
    principal.require_role_or_admin(*request.server.runtime.overview_roles)
    with request.ledger.read() as transaction:
        counts = _count_outcomes(transaction, policy)
        days = [transaction.now - days_ago * DAY_SECONDS for days_ago in range(7)]
        daily_costs = [(day, usage.load_daily_cost(transaction, day)) for day in days]
        actors = statistics.list_recent_actors(transaction, _ACTOR_SCAN_ENTRIES)[:_MAX_ACTORS]
        usages = list_limit_usage(transaction, policy, actors)
        frozen = locks.list_freezes(transaction)
    return render_page(
        request,
        "overview",
        policy=policy,
        outcomes=_OUTCOMES,
        counts=counts,
        totals=sum(counts.values(), Counter()),
        daily_costs=daily_costs,
        usages=sorted(usages, key=lambda limit: -limit.used / limit.maximum),
        frozen=frozen,
        shows_actors=principal.has_role_or_admin(AUDITOR),
        may_freeze=principal.has_role_or_admin(*policy.list_approver_roles()),
    )


@router.post("/console/freeze")
def freeze_actions(request: ConsoleRequest) -> Response:
    """Freeze the form's action, or all actions."""
    by = request.principal.require_role_or_admin(*request.gate.policy.list_approver_roles())
    request.gate.freeze(request.get_field("action") or None, by, request.get_field("reason"))
    return redirect_to("/overview")


@router.post("/console/unfreeze")
def unfreeze_actions(request: ConsoleRequest) -> Response:
    """Remove the freeze that the form names."""
    by = request.principal.require_role_or_admin()
    request.gate.unfreeze(request.get_field("action") or None, by)
    return redirect_to("/overview")


def _count_outcomes(transaction: Transaction, policy: Policy) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    rows = statistics.count_events_since(transaction, transaction.now - DAY_SECONDS)
    for action, event, status, count in rows:
        outcome = "held" if event == "held" else status if event in FINAL_EVENTS else None
        if outcome in _OUTCOMES:
            counts[action if action in policy.actions else "(undeclared)"][outcome] += count
    return dict(sorted(counts.items()))
