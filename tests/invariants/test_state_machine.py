"""The gate matches the reference model after any sequence of calls, decisions and faults.

`HANDRAIL_HISTORIES=2000 pytest tests/invariants/test_state_machine.py` makes a long run, and
`HANDRAIL_SEED` sets the seed. `HANDRAIL_SHRINK=1` shrinks a failing sequence, which takes minutes.
"""

import itertools
import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import (
    run_state_machine_as_test,
)

from tests.invariants.differential import AMBIGUOUS_RESPONSES, CLIENT_ERROR, SUCCESS
from tests.invariants.policy_settings import PolicySettings
from tests.invariants.reference import APPROVAL, CONFIRMATION
from tests.invariants.state_machine import GateStateMachine
from tests.invariants.strategies import (
    CENT,
    CORRUPTIONS,
    DISRUPTIONS,
    EDITS,
    REPEAT_VARIATIONS,
    SETTING_VALUES,
)
from tests.support import raw
from tests.support.requirements import sqlite_only
from tests.support.shop import CUSTOMER

SEQUENCE_COUNT = int(os.environ.get("HANDRAIL_HISTORIES", "40"))
SEED = int(os.environ.get("HANDRAIL_SEED", "0"))
SHOULD_SHRINK = "HANDRAIL_SHRINK" in os.environ
STEP_COUNT = 40

DEFAULT_SETTINGS = PolicySettings(**{name: values[0] for name, values in SETTING_VALUES.items()})
NO_FAULTS = {"responses": [SUCCESS], "has_fact_outage": False}


def test_gate_matches_reference_model_for_random_sequences(db, shop):
    is_sqlite = "://" not in db
    ledger_numbers = itertools.count()

    def create_ledger():
        if is_sqlite:
            return f"{db}.{next(ledger_numbers)}.db"
        schema = f"{db.rpartition('%3D')[2]}_{next(ledger_numbers)}"
        raw.execute_sql(db, f"CREATE SCHEMA {schema}")
        return f"{db.rpartition('%3D')[0]}%3D{schema}"

    run_state_machine_as_test(
        seed(f"{SEED} {is_sqlite}")(lambda: GateStateMachine(create_ledger, shop)),
        settings=settings(
            max_examples=SEQUENCE_COUNT if is_sqlite else max(SEQUENCE_COUNT // 10, 1),
            stateful_step_count=STEP_COUNT,
            suppress_health_check=list(HealthCheck),
            report_multiple_bugs=False,
            phases=[Phase.generate, *[Phase.shrink] * SHOULD_SHRINK],
        ),
    )


@pytest.fixture
def machine(db, shop):
    """A state machine for the fixed sequences that run regardless of the seed."""
    machine = GateStateMachine(lambda: db, shop)
    machine.start_run(DEFAULT_SETTINGS)
    yield machine
    machine.teardown()


@sqlite_only
@pytest.mark.parametrize("disruption", [*DISRUPTIONS, ("repeat", None)], ids=str)
def test_held_and_unknown_calls_match_model_after_disruption(machine, disruption):
    machine.select_call("pending", 4)
    machine.cause_unknown_write("refund", "A1", CUSTOMER, AMBIGUOUS_RESPONSES[0])
    machine.give_all_consents(0, disruption, **NO_FAULTS)
    machine.retry_call(0, disruption if disruption[0] == "freeze" else None, False, CLIENT_ERROR)
    machine.request_large_refund(
        "A3", 30, CUSTOMER, disruption if disruption[0] == "freeze" else None
    )


@sqlite_only
@pytest.mark.parametrize("disruption", DISRUPTIONS, ids=str)
def test_call_approved_during_outage_matches_model_after_disruption(machine, disruption):
    machine.give_all_consents(1, None, responses=[SUCCESS], has_fact_outage=True)
    assert len(machine.model.list_calls("approved")) == 1
    machine.retry_call(0, disruption, True, SUCCESS)


@sqlite_only
@pytest.mark.parametrize("edit", EDITS, ids=str)
def test_confirmed_call_matches_model_after_edit_and_invalid_consents(machine, edit):
    machine.edit_call(0, edit, True, [SUCCESS])
    for consent in (CONFIRMATION, APPROVAL):
        machine.give_invalid_and_duplicate_consents(0, False, consent)


@sqlite_only
def test_call_with_corrupt_arguments_is_denied(machine):
    for corruption in CORRUPTIONS:
        machine.send_invalid_call(corruption, "refund", CUSTOMER)


@sqlite_only
@pytest.mark.parametrize("status", ["failed", "unknown"])
def test_cap_is_exact_to_the_cent_after_failed_or_unknown_write(machine, status):
    machine.apply_disruption(("change", "cap"))
    for excess in (CENT, 0):
        machine.exhaust_cap(status, excess, 0)


@sqlite_only
def test_keyed_call_matches_model_for_each_repeat_variation(machine):
    machine.reuse_key("A2", 5, CUSTOMER)
    for index, change in enumerate(REPEAT_VARIATIONS):
        machine.repeat_request(index, {change}, [SUCCESS])
