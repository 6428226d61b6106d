"""Helpers that select the mock upstream server's response."""

import json
import os

from handrail import Actor
from tests.support.requirements import require_capability

ANA = Actor("ana")


def build_raw_arguments(result):
    return {"do": "raw", "result": result if isinstance(result, str) else json.dumps(result)}


def get_server_info(gate):
    require_capability(os.path.exists("/proc/self/environ"), "needs /proc")
    return gate.call("look", {"do": "self"}, actor=ANA).result
