"""Functions that run in child processes.

Each child imports the module of its function, and importing a test module is slow.
"""

from tests.support.concurrency import get_status_or_error
from tests.support.shop import SUPERVISOR, call_refund


def approve_call(gate, _, call_id):
    return get_status_or_error(gate.approve, call_id, SUPERVISOR)


def send_five_refunds(gate, index):
    return [str(call_refund(gate, 1 + index + step / 10, "A2").status) for step in range(5)]


def send_large_refund(gate, index):
    return str(call_refund(gate, 50 + index, ["A1", "a1", " A1"][index % 3]).status)
