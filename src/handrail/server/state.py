"""The state that one running server's routes and background jobs share."""

import logging
import os
import threading
import time
from dataclasses import dataclass

from handrail.agent.agent import Agent
from handrail.agent.models.protocol import Model
from handrail.errors import HandrailError
from handrail.gate import Gate
from handrail.ledger import locks
from handrail.server.auth.tokens import AUDITOR, MONITOR
from handrail.server.concurrency import Waiters, create_pools
from handrail.server.jobs.delivery import Destination, build_destinations
from handrail.server.logs import log_event
from handrail.server.settings import Settings, load_settings
from handrail.server.telemetry import Telemetry

GateSource = str | os.PathLike[str] | Gate
# A request may hold the old gate without having started its call yet.
_RETIRE_AFTER_SECONDS = 60


@dataclass(frozen=True)
class PolicyRuntime:
    """The objects that are built from one version of the policy. A reload replaces all of them."""

    gate: Gate
    agent: Agent
    settings: Settings
    destinations: list[Destination]

    @property
    def overview_roles(self) -> list[str]:
        """The roles that may see the overview."""
        return [*self.gate.policy.list_approver_roles(), AUDITOR, MONITOR]


class PolicyLoader:
    """Builds a `PolicyRuntime` from `source` and the ledger `db`, and replaces it on reload."""

    def __init__(
        self, source: GateSource, db: str | None, model: Model | str | None, base_url: str | None
    ) -> None:
        self._source = source
        self.model, self.base_url = model, base_url
        self.runtime = self._build_runtime(source if isinstance(source, Gate) else Gate(source, db))
        self._retirement_deadlines: dict[Gate, float] = {}
        self._reload_lock = threading.Lock()

    def reload_policy(self) -> None:
        """Load the policy again, unless it is invalid. Work in flight keeps the old policy."""
        with self._reload_lock:
            old_gate = self.runtime.gate
            try:
                if isinstance(self._source, Gate):
                    raise HandrailError("`serve` was given a Gate, so there is no file to reload.")
                runtime = self._build_runtime(Gate(self._source, old_gate.ledger.location))
            except HandrailError as error:
                log_event("policy reload failed", logging.ERROR, error=str(error))
                return
            self._retirement_deadlines[old_gate] = time.monotonic() + _RETIRE_AFTER_SECONDS
            self.runtime = runtime
        log_event("policy reloaded", policy=runtime.gate.policy.hash)

    def close_idle_gates(self) -> bool:
        """Close the idle gates of old policies. Return whether any was closed."""
        has_closed = False
        for gate, deadline in list(self._retirement_deadlines.items()):
            if time.monotonic() > deadline and not locks.has_active_leases(gate.ledger):
                del self._retirement_deadlines[gate]
                gate.close()
                has_closed = True
        return has_closed

    def close(self) -> None:
        """Close the current gate and all retired gates."""
        for gate in [*self._retirement_deadlines, self.runtime.gate]:
            gate.close()

    def _build_runtime(self, gate: Gate) -> PolicyRuntime:
        settings = load_settings(gate.policy)
        agent = Agent(gate, self.model, base_url=self.base_url)
        return PolicyRuntime(gate, agent, settings, build_destinations(gate, settings))


class ServerState:
    """A server's policy `loader`, URLs, ledger, telemetry and thread pools.

    `serve` passes it to `on_ready`. Setting the event `stopping` shuts the server down.
    """

    def __init__(self, loader: PolicyLoader, local_url: str, public_url: str, otel: bool) -> None:
        self.loader = loader
        self.local_url, self.public_url = local_url, public_url
        self.uses_https = public_url.startswith("https:")
        self.ledger = self.gate.ledger.open_copy()
        self.telemetry = Telemetry(self.ledger, otel)
        self.pools = create_pools()
        self.waiters = Waiters()
        self.stopping = threading.Event()

    @property
    def runtime(self) -> PolicyRuntime:
        """The runtime of the current policy."""
        return self.loader.runtime

    @property
    def gate(self) -> Gate:
        """The gate of the current policy."""
        return self.loader.runtime.gate

    def close(self) -> None:
        """Wait for the work in flight, then close the gates, the ledger and the telemetry."""
        for pool in self.pools.values():
            pool.close()
        self.loader.close()
        self.ledger.close()
        self.telemetry.close()
