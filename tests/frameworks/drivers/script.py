"""The base of the drivers. Each runs a real framework with a scripted model.

A turn is a list of calls, and a call is (id, name, JSON text). After the last, the reply is "ok".
"""

import asyncio
import json
from dataclasses import dataclass


@dataclass
class Result:
    text: str
    # None where the framework can't mark an error.
    is_error: bool | None

    @property
    def json(self):
        return json.loads(self.text.partition("\n")[0])


class BaseChat:
    def __init__(self, gate, actor, conversation, is_async):
        self.tool_arguments = (gate, actor, conversation)
        self.is_async = is_async
        self.history = []
        self.turns = []
        # What the model was last shown.
        self.schemas, self.results = {}, []

    def send_message(self, text, *turns):
        """Send `text`, and return the results that the model received for `turns`."""
        self.turns = list(turns)
        self.history = asyncio.run(self.arun_agent(text)) if self.is_async else self.run_agent(text)
        return self.results[len(self.results) - sum(map(len, turns)) :]

    def call_tool(self, call, text="Please."):
        return self.send_message(text, [call])[0]

    def pop_turn(self):
        return self.turns.pop(0) if self.turns else []


def build_call(name, id="call_0", **args):
    return id, name, json.dumps(args)


def build_refund(amount, id="call_0", order="A1"):
    return build_call("refund", id, order_id=order, amount=amount)


def build_lookup(order="A1", id="call_0"):
    return build_call("lookup", id, order_id=order)
