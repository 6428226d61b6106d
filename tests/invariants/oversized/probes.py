"""Probes for the rows of docs/limits.md: each has a limit, and sends input of a given size."""

import io
import os
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from handrail import Actor, Gate
from handrail.cli import main

REQUESTER = Actor("ana")
HUGE_BYTES = 20 * 2**30
ANY_TYPE = {"type": ["string", "number", "array", "object"]}


@dataclass(frozen=True)
class Probe:
    # Takes a size. Returns None if the input is accepted, and otherwise the error text.
    send: Callable
    limit: int
    expected_error: str
    oversize: int
    # Whether to test the sizes `limit` and `limit + 1` too.
    tests_boundary: bool


PROBES = {}


def register_probe(name, limit, expected_error, oversize, tests_boundary=True):
    def add_probe(send):
        PROBES[name] = Probe(send, limit, expected_error, oversize, tests_boundary)
        return send

    return add_probe


def create_sparse_file(size, prefix="", name="input"):
    """Create the sparse file `name` of `size` bytes that begins with `prefix`."""
    Path(name).write_text(prefix)
    os.truncate(name, size)
    return Path(name)


def run_command(*arguments):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as stderr:
        return stderr.getvalue() if main(list(map(str, arguments))) else None


def open_test_gate(**options):
    """Open a gate whose action `act` has the parameter `x`, and whose `read` is untrusted."""
    act = {"parameters": {"x": ANY_TYPE}, "requires_approval": False, **options}
    gate = Gate({"actions": {"act": act, "read": {"effect": "read"}}}, "handrail.db")
    gate.action(lambda x=None, y=None: None, name="act")
    gate.action(lambda: "Dear Ana", name="read")
    return gate


def get_error(call):
    return None if call.status == "done" else f"{call.status}: {call.reason}"
