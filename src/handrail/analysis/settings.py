"""The parts of the user's policy that an analysis uses: models, limits, metrics, `run_python`.

No other action is copied, so neither model can call one.
"""

import re
from typing import Any

from handrail.actor import Actor
from handrail.agent.model_selection import choose_model, get_vendor
from handrail.agent.models.protocol import Model
from handrail.agent.models.specs import DEFAULT_MODEL
from handrail.analysis import bootstrap, prompts
from handrail.analysis.dataset import quote_identifier
from handrail.analysis.tables import Table
from handrail.errors import HandrailError, PolicyError
from handrail.policy.names import RUN_PYTHON
from handrail.policy.policy import Policy, PolicySource
from handrail.policy.spec import MetricSpec

# An analysis in small cells takes more turns than a chat's answer.
DEFAULT_ITERATIONS = 30
_QUERY_START = re.compile(r"(?>(?:\s|\(|--.*\n|/\*.*?\*/)*)(?:select|with|from)\b", re.I)


class Settings:
    """Reads `policy`, and checks `run_python` for `actor` if one is given.

    Raises `HandrailError` if `actor` lacks its role, `PolicyError` if it needs facts or consent.
    """

    def __init__(self, policy: Policy | PolicySource | None, actor: Actor | None = None) -> None:
        self.policy = policy if isinstance(policy, Policy) else Policy(policy or {"actions": {}})
        self.metrics = self.policy.metrics
        self.sandbox = {k: v for k, v in (self.policy.sandbox or {}).items() if k != "files"}
        self._run_python_spec: dict[str, Any] = {}
        if actor and (action := self.policy.actions.get(RUN_PYTHON)):
            if not actor.is_permitted(action.spec.roles):
                roles = " or ".join(action.spec.roles)
                raise HandrailError(
                    f"The policy restricts run_python to role {roles}, which {actor.id} lacks. "
                    "Pass the actor with --as ID:ROLE."
                )
            if action.facts or action.requires_approval or action.confirm:
                raise PolicyError(
                    "An analysis can't wait for approvals or fetch facts, which the policy's "
                    "run_python requires. Pass a separate policy with --policy."
                )
            keys = {"roles", "rules", "rate_limit", "caps"}
            self._run_python_spec = action.spec.model_dump(include=keys, exclude_unset=True)

    def choose_models(
        self,
        analyst: Model | str | None,
        verifier: Model | str | None,
        base_url: str | None,
        verifier_base_url: str | None,
    ) -> tuple[Model, Model]:
        """Return the models for `analyst` at `base_url` and `verifier` at `verifier_base_url`."""
        analyst_model = choose_model(self.policy, analyst, base_url)
        if verifier is None and verifier_base_url is None:
            return analyst_model, analyst_model
        specs = (analyst or self.policy.agent.model or DEFAULT_MODEL, verifier)
        vendors = {get_vendor(spec) for spec in specs if isinstance(spec, str)} - {"script"}
        # One vendor's key must not go to a URL that was configured for another.
        shared_url = base_url if len(vendors) < 2 else None
        verifier_url = verifier_base_url or shared_url
        return analyst_model, choose_model(self.policy, verifier or analyst, verifier_url)

    def build_analyst_policy(self, tables: list[Table]) -> dict[str, Any]:
        """Return the policy of the analyst's gate, whose sandbox can read `tables`."""
        paths = bootstrap.get_input_files(tables)
        files = {name: str(path.absolute()) for name, path in paths.items()}
        run_python = {**self._run_python_spec, "sandbox": {**self.sandbox, "files": files}}
        actions = {RUN_PYTHON: run_python, "report": prompts.REPORT}
        return self._build_policy(prompts.ANALYST, actions)

    def build_verifier_policy(self) -> dict[str, Any]:
        """Return the policy of the verifier's gate."""
        actions = {"recompute": prompts.RECOMPUTE, "judge": prompts.JUDGE}
        return self._build_policy(prompts.VERIFIER, actions)

    def find_metric(self, claim_name: str) -> MetricSpec | None:
        """Return the metric named `claim_name`, ignoring case and punctuation, or None."""
        key = _normalize_name(claim_name)
        return next((m for name, m in self.metrics.items() if _normalize_name(name) == key), None)

    def build_pinned_sql(self, claim_name: str, tables: list[Table]) -> str | None:
        """Return the query on `tables` of the metric named `claim_name`, or None."""
        if (metric := self.find_metric(claim_name)) is None:
            return None
        if _QUERY_START.match(metric.sql) or len(tables) > 1:
            return metric.sql
        # With one table, a metric may be a bare expression.
        return f"SELECT {metric.sql.strip()}\nFROM {quote_identifier(tables[0].name)}"

    def _build_policy(self, instructions: str, actions: dict[str, Any]) -> dict[str, Any]:
        limits = self.policy.agent.limits.model_dump(exclude_unset=True)
        return {
            "agent": {
                "instructions": instructions,
                "limits": {"iterations": DEFAULT_ITERATIONS, **limits},
                "check_figures": False,
            },
            "rate_limit": [limit.text for limit in self.policy.actor_limits],
            "actions": actions,
        }


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
