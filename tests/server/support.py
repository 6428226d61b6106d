"""Helpers that the server's tests share."""

import json
import re

import standardwebhooks

from tests.support.server import wait_until
from tests.support.shop import build_tool_turn

SECRET = "whsec_Y2FuYXJ5LXNlY3JldC1mb3ItdGhlLXdlYmhvb2tz"
STREAM = {"Accept": "text/event-stream"}
REFUND_SCRIPT = [
    build_tool_turn("refund", order_id="A1", amount=50, reason="dented"),
    {"text": "It waits for a supervisor."},
    {"text": "It has been decided."},
    {"text": "Anything else?"},
]


class StubModel:
    """A scripted model whose turns come from the function `respond`."""

    name = "scripted"

    def __init__(self, respond):
        self.respond = respond


def wait_for_events(receiver, count):
    """Return the webhook events once there are `count`, verifying each signature."""
    wait_until(lambda: len(receiver.posts) >= count)
    verify = standardwebhooks.Webhook(SECRET).verify
    return [verify(post.body, dict(post.headers)) for post in receiver.posts]


def build_reply_settings(receiver):
    """Return `server` settings that send only late replies to `receiver`."""
    return {"webhooks": [{**receiver.settings["webhooks"][0], "events": ["conversation.reply"]}]}


def get_problem(response):
    """Return the status and the code of a problem response."""
    return response.status_code, response.json()["code"]


def parse_sse(response):
    blocks = [block.split("\n") for block in response.text.strip().split("\n\n")]
    return [(kind[7:], json.loads(data[6:])) for kind, data in blocks]


def iterate_routes(routes, **ids):
    for route in routes:
        path = re.sub(r"{(\w+).*?}", lambda match: ids.get(match[1], "x"), route.path)
        yield from ((method, route.path, path) for method in route.methods)


def send_message(client, text, **fields):
    return client.post("/v1/messages", text=text, conversation="chat", **fields)


def decide_pending_call(server, decision):
    supervisor = server.create_client("s1:supervisor")
    [call] = supervisor.get("/v1/inbox", kind="pending").json()
    supervisor.post(f"/v1/calls/{call['id']}/{decision}")
