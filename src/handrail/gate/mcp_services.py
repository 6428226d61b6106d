"""Connects to a policy's MCP services, and pins their tools on first use."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from handrail.errors import build_missing_extra_error
from handrail.executors.mcp.client import McpService, Tools, compute_pin, get_pinned_fields
from handrail.executors.mcp.stdio import StdioChannel
from handrail.executors.mcp.transport import Channel, NotSentError
from handrail.ledger.db.database import Ledger
from handrail.ledger.stores.tool_pins import ToolPin, load_pin, save_pin
from handrail.policy.policy import Policy


def create_mcp_service(
    policy: Policy, name: str, resolve_pins: Callable[[Tools], Mapping[str, str]] = lambda _: {}
) -> McpService:
    """Return the executor for the service `name` of `policy`. It connects on first use.

    It calls only the tools whose digests `resolve_pins` returns: by default, none.
    """
    spec = policy.mcp_services[name]

    def open_channel() -> Channel:
        if spec.command:
            env = {"PATH": os.environ.get("PATH", os.defpath)} if spec.env is None else spec.env
            directory = policy.directory.absolute() / spec.cwd
            return StdioChannel(spec.command, env, directory, spec.max_response_bytes, policy.mask)
        try:
            from handrail.executors.mcp.http import HttpChannel
        except ModuleNotFoundError:
            cause = build_missing_extra_error("mcp", "A `url`")
            raise NotSentError(f"can't be used. {cause}") from None
        return HttpChannel(spec.url or "", spec.headers, spec.max_response_bytes)

    # Stateless mode suits HTTP. Over stdio it gains nothing, and its probe crashes old servers.
    return McpService(
        open_channel,
        stateless_first=spec.command is None,
        resolve_pins=resolve_pins,
        timeout=spec.timeout,
        mask=policy.mask,
    )


def get_used_tools(policy: Policy, service: str) -> list[str]:
    """Return the names of the tools of `service` that the actions in `policy` call."""
    routes = (action.spec.mcp for action in policy.actions.values())
    return sorted({route.tool for route in routes if route and route.service == service})


def load_pins(policy: Policy, ledger: Ledger, service: str) -> dict[str, ToolPin]:
    """Return the pins in `ledger` for the tools of `service` that `policy` uses, by tool name."""
    names = get_used_tools(policy, service)
    with ledger.read() as transaction:
        return {name: pin for name in names if (pin := load_pin(transaction, service, name))}


def build_pin(policy: Policy, tool: Mapping[str, Any]) -> ToolPin:
    """Return the pin for the listed `tool`, with the credentials of `policy` masked."""
    return ToolPin(compute_pin(tool), policy.mask(get_pinned_fields(tool)))


def resolve_pins(policy: Policy, ledger: Ledger, service: str, tools: Tools) -> Mapping[str, str]:
    """Return the digest that each tool of `service` must have, by tool name.

    The policy's `pins` take precedence. Without them, each tool in the listing `tools` that an
    action uses is pinned in `ledger`, unless it already has a pin. Raises `LedgerError`.
    """
    if (explicit_pins := policy.mcp_services[service].pins) is not None:
        return explicit_pins
    pins = load_pins(policy, ledger, service)
    if unpinned := [n for n in get_used_tools(policy, service) if n in tools and n not in pins]:
        with ledger.write() as transaction:
            for name in unpinned:
                # Another process may have pinned it since the read. The first writer wins.
                pin = load_pin(transaction, service, name)
                if pin is None:
                    pin = build_pin(policy, tools[name])
                    save_pin(transaction, service, name, pin)
                pins[name] = pin
    return {name: pin.digest for name, pin in pins.items()}
