"""Each `open_session` opens the ledger again, as a restarted server or another replica would."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail import ActionFailed, Actor, HandrailError
from handrail.mcp.session import ActorSession
from tests.mcp.support import APPROVER

ANA = Actor("ana")


@pytest.fixture
def executions():
    return []


@pytest.fixture
def open_session(open_gate, executions):
    def open_session(actor=ANA, **keys):
        gate = open_gate({})

        @gate.action(**{"effect": "write", **keys})
        def record_amount(amount: float) -> int:
            if amount < 0:
                raise ActionFailed("No.")
            executions.append(amount)
            return len(executions)

        return ActorSession(gate, actor, "conversation", wait=0)

    return open_session


def send_request(session, amount="50"):
    return session.submit_call("record_amount", f'{{"amount": {amount}}}'.encode())


def test_exact_repeat_returns_the_outcome_for_one_hour(open_session, executions, clock):
    held = send_request(open_session()).record
    clock.advance(7200)
    assert send_request(open_session()).record.id == held.id
    open_session().gate.approve(held.id, APPROVER)
    clock.advance(3599)
    first, second = send_request(open_session(), "50.00"), send_request(open_session())
    assert [(response.record.result, response.is_repeat) for response in (first, second)] == [
        (1, False),
        (1, True),
    ]
    clock.advance(2)
    later = send_request(open_session()).record
    assert (later.status, later.repeat.is_repeat, executions) == ("pending", True, [50])


def test_repeat_of_an_unheld_write_is_neither_run_nor_held(open_session, executions, clock):
    sessions = [open_session(requires_approval=False) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        (first,) = {response.record.id for response in pool.map(send_request, sessions)}
    clock.advance(60)
    repeat = send_request(sessions[0])
    assert (repeat.record.id, repeat.record.status, repeat.is_repeat) == (first, "done", True)
    clock.advance(3600)
    assert (send_request(sessions[0]).record.status, executions) == ("pending", [50])


@pytest.mark.parametrize("keys", [{"effect": "read"}, {"repeatable": True}])
def test_repeat_of_a_read_or_repeatable_write_runs_again(open_session, keys):
    session = open_session(**keys, requires_approval="args.amount > 100")
    assert [send_request(session).record.result for _ in range(2)] == [1, 2]
    for collect in (
        lambda held: send_request(session, 200),
        lambda held: session.get_status(held.id),
    ):
        held = send_request(session, 200).record
        assert held.status == "pending"
        result = session.gate.approve(held.id, APPROVER).result
        assert collect(held).record.result == result
    assert send_request(session, 200).record.status == "pending"


def test_repeat_of_a_denied_or_failed_call_is_a_new_call(open_session, executions):
    session = open_session(requires_approval=False)
    session.gate.freeze()
    assert send_request(session).record.status == "denied"
    session.gate.unfreeze()
    assert send_request(session).record.status == "done"
    assert len({send_request(session, -1).record.id for _ in range(3)}) == 3


def test_repeat_of_a_rejected_call_is_not_held_again(open_session):
    session = open_session()
    session.gate.reject(send_request(session).record.id, APPROVER)
    assert [send_request(session).record.status for _ in range(2)] == ["rejected"] * 2
    assert session.gate.inbox() == []


def test_outcome_is_not_returned_to_another_actor(open_session):
    done = send_request(open_session(requires_approval=False)).record
    for other in (Actor("bo"), Actor("ana", attributes={"tenant": 2})):
        assert send_request(open_session(other, requires_approval=False)).record.id != done.id
    for call_id in (done.id, "call_absent"):
        with pytest.raises(HandrailError, match="no call with that id"):
            open_session(Actor("bo")).get_status(call_id)


def test_get_status_runs_a_call_that_the_approver_could_not_execute(
    open_session, open_gate, executions
):
    held = send_request(open_session()).record
    assert open_gate({}).approve(held.id, APPROVER).status == "approved"
    assert (open_session().get_status(held.id).record.status, executions) == ("done", [50])


@pytest.mark.parametrize(("other_amount", "is_repeat"), [(200, True), (5, True), (1000, False)])
def test_write_repeated_after_another_write_is_marked_as_a_repeat(
    open_session, executions, other_amount, is_repeat
):
    rules = [{"require": "args.amount < 1000"}]
    session = open_session(requires_approval="args.amount > 10", rules=rules)
    for amount in (50, other_amount):
        if (record := send_request(session, amount).record).status == "pending":
            session.gate.approve(record.id, APPROVER)
    repeat = send_request(session, 50)
    assert (repeat.record.status, repeat.is_repeat, executions.count(50)) == ("done", is_repeat, 1)


def test_only_the_first_request_waiting_for_a_held_write_is_not_a_repeat(open_session):
    session = open_session()
    waiting = [send_request(session), send_request(session)]
    session.gate.approve(waiting[0].record.id, APPROVER)
    assert [session.refresh_response(response).is_repeat for response in waiting] == [False, True]


def test_write_that_joins_a_running_call_is_marked_as_a_repeat(open_gate):
    gate, started, may_finish = open_gate({}), threading.Event(), threading.Event()

    @gate.action(requires_approval=False)
    def record_amount(amount: float) -> None:
        started.set()
        may_finish.wait(10)

    session = ActorSession(gate, ANA, "conversation", wait=0)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(send_request, session)
        started.wait(10)
        second = send_request(session)
        may_finish.set()
    second = session.refresh_response(second)
    assert (first.result().is_repeat, second.is_repeat) == (False, True)
    assert (second.record.id, second.record.status) == (first.result().record.id, "done")
