import json
import sys
from pathlib import Path

import simpleeval

from handrail import Actor, Agent, Gate, actor, exact_json
from handrail.agent import dispatch
from handrail.executors import http
from handrail.executors.mcp import client
from handrail.gate import admin, decision
from handrail.gate.gate import MAX_MESSAGE_LENGTH
from handrail.gate.origins import check, lookup
from handrail.policy import http as routes
from handrail.policy.expressions import paths
from handrail.testing import ScriptedModel
from tests.invariants.oversized.probes import (
    ANY_TYPE,
    REQUESTER,
    get_error,
    open_test_gate,
    register_probe,
)
from tests.support.service import MockShop, build_responder

HUGE_LENGTH = 50_000_000
TRUSTED = {"x": {**ANY_TYPE, "origin": "trusted"}}


def send_call(args, **options):
    with open_test_gate(**options) as gate:
        return get_error(gate.call("act", args, actor=REQUESTER))


@register_probe(
    "Call: Arguments size",
    decision.MAX_ARGUMENT_BYTES,
    "over the limit of 1,048,576 bytes",
    HUGE_LENGTH,
)
def send_large_arguments(size):
    return send_call(f'{{"x":"{"a" * (size - 8)}"}}')


@register_probe(
    "Call: Argument nesting depth", exact_json.MAX_DEPTH, "nested more than 64 levels", 500_000
)
def send_nested_arguments(size):
    return send_call(f'{{"x": {"[" * (size - 1)}{"]" * (size - 1)}}}')


@register_probe(
    "Call: Digits on each side of a decimal point", exact_json.MAX_DIGITS, "than 50 digits", 10**12
)
def send_long_number(size):
    return send_call(f'{{"x": 1e{size - 1}}}')


@register_probe(
    "Call: Loop iterations in an expression", simpleeval.MAX_COMPREHENSION_LENGTH, "denied", 100_000
)
def evaluate_long_loop(size):
    return send_call({"x": [1] * size}, rules=[{"require": "all([n > 0 for n in args.x])"}])


def check_path_inside(path):
    return send_call({"x": path}, rules=[{"require": f"inside(args.x, '.', '{Path.cwd()}')"}])


@register_probe(
    "Call: File path length in `inside` or `outside`", paths.MAX_LENGTH, "denied", 10**6
)
def send_long_path(size):
    return check_path_inside("." + "a".rjust(size - 1, "/"))


@register_probe("Call: File path depth", paths.MAX_DEPTH, "denied", 2000)
def send_deep_path(size):
    return check_path_inside("a/" * (size - len(Path.cwd().parents)))


@register_probe("Call: Symbolic links in a file path", paths.MAX_LINKS, "denied", 500)
def send_symlink_chain(size):
    for n in range(size):
        Path(str(n)).symlink_to(str(n + 1))
    return check_path_inside("0")


@register_probe(
    "Call: Resolution of a list of file paths", paths.MAX_STEPS, "denied", 400_000, False
)
def send_many_paths(size):
    return check_path_inside([f"{n}{'/a' * 19}" for n in range(size // 20)])


@register_probe(
    "Call: Actor id, role, conversation id or key",
    *(actor.MAX_ID_LENGTH, "1 to 256 printable characters", HUGE_LENGTH),
)
def send_long_key(size):
    with open_test_gate() as gate:
        return get_error(gate.call("act", {}, actor=REQUESTER, key="k" * size))


@register_probe(
    "Call: Decider's reason or note",
    admin.MAX_NOTE_LENGTH,
    "at most 10,000 characters",
    HUGE_LENGTH,
)
def send_long_note(size):
    with open_test_gate(requires_approval=True) as gate:
        gate.reject(gate.call("act", {}, actor=REQUESTER).id, Actor("bo", ["approver"]), "n" * size)


def fetch_resource(segment, responses=()):
    with MockShop() as shop:
        shop.queued_handlers["GET"] += responses
        route = {"service": "shop", "method": "GET", "path": "/things/{x}"}
        policy = {
            "services": {"shop": {"base_url": shop.url}},
            "actions": {"get": {"effect": "read", "parameters": {"x": "string"}, "http": route}},
        }
        with Gate(policy, "handrail.db") as gate:
            return get_error(gate.call("get", {"x": segment}, actor=REQUESTER))


@register_probe(
    "Call: URL path value length", routes.MAX_SEGMENT_LENGTH, "over 1000 characters", 10**6
)
def send_long_segment(size):
    return fetch_resource("a" * size)


@register_probe("Service: Redirects per read", http.MAX_REDIRECTS, "redirect", 10_000)
def follow_many_redirects(size):
    return fetch_resource("a", [build_responder(302, Location="/things/b")] * size)


@register_probe(
    "Origins: Text passed to `trust`", MAX_MESSAGE_LENGTH, "at most 100,000 characters", HUGE_LENGTH
)
def trust_long_text(size):
    with open_test_gate() as gate:
        gate.trust("conv", "a" * size)


def call_after_trusting(texts, value, **options):
    """Trust `texts` and send `value`. If it is held, approve it and return the hold's reason."""
    with open_test_gate(**options) as gate:
        for text in texts:
            gate.trust("conv", text)
        gate.call("read", {}, actor=REQUESTER, conversation="conv")
        call = gate.call("act", {"x": value}, actor=REQUESTER, conversation="conv")
        if call.status != "pending":
            return get_error(call)
        hold_reason = gate.inbox()[0].origins[-1]["seen"]
        assert gate.approve(call.id, Actor("bo", ["approver"])).status == "done"
        return hold_reason


@register_probe(
    "Origins: Values that require an origin, per call", check.MAX_VALUES, "1,000 values", 50_000
)
def send_many_values(size):
    user_text = " ".join(f"w{n}" for n in range(2000))
    return call_after_trusting([user_text], [f"w{n}" for n in range(size)], parameters=TRUSTED)


@register_probe(
    "Origins: Length of a value that requires an origin",
    check.MAX_VALUE_LENGTH,
    "over 10,000 characters",
    10**6,
)
def send_long_value(size):
    return call_after_trusting(["a" * 10_000], "a" * size, parameters=TRUSTED)


@register_probe(
    "Origins: Strings searched for links, per call in a tainted conversation",
    *(check.MAX_SEARCHED_FOR_LINKS, "over 200,000 characters of text that may hold links", 10**6),
)
def send_long_links(size):
    return call_after_trusting([], ["a.b1".ljust(size // 2), "a.b2".ljust(size - size // 2)])


@register_probe(
    "Origins: Text similar to a call's values, read per decision",
    *(lookup.MAX_CHARACTERS_READ, "too much of the conversation resembles", 800_000, False),
)
def search_similar_text(size):
    words = [f"w{n}" for n in range(size // 100_000)]
    return call_after_trusting([word.ljust(100_000) for word in words], words, parameters=TRUSTED)


@register_probe("Agent: Message length", MAX_MESSAGE_LENGTH, "1 to 100,000 characters", HUGE_LENGTH)
def send_long_message(size):
    with open_test_gate() as gate:
        Agent(gate, ScriptedModel([{"text": "Hello."}])).send("a" * size, REQUESTER)


@register_probe(
    "Agent: Calls per turn",
    *(dispatch.MAX_CALLS_PER_TURN, "100 were made", 5000, False),
)
def send_many_tool_calls(size):
    turn = {"calls": [{"name": "act", "args": {"x": n}} for n in range(size)]}
    with open_test_gate() as gate:
        reply = Agent(gate, ScriptedModel([turn, {"text": "Done."}])).send("Go.", REQUESTER)
        return f"{len(reply.calls)} were made"


@register_probe("MCP: Tools per upstream server", client.MAX_TOOLS, "more than 2000 tools", 20_000)
def list_many_upstream_tools(size):
    tools = [{"name": f"t{n}", "inputSchema": {"type": "object"}} for n in range(size)]
    Path("tools.json").write_text(json.dumps(tools))
    upstream = Path(__file__).parents[2] / "mcp" / "upstream.py"
    policy = {
        "services": {"up": {"mcp": {"command": [sys.executable, str(upstream)]}}},
        "actions": {"t0": {"effect": "read", "mcp": {"service": "up", "tool": "t0"}}},
    }
    with Gate(policy, "handrail.db") as gate:
        return get_error(gate.call("t0", {}, actor=REQUESTER))


@register_probe("Call: Roles per actor", actor.MAX_ROLES, "at most 100 roles", 100_000)
def create_actor_with_many_roles(size):
    actor.Actor("c1", ["a"] * size)


@register_probe("Call: Actor attributes size", actor.MAX_ATTRIBUTE_BYTES, "65,536 bytes", 10**7)
def create_actor_with_large_attributes(size):
    actor.Actor("c1", attributes={"a": "x" * (size - len('{"a":""}'))})
