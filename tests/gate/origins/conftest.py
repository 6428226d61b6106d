import pytest

from handrail import Gate
from tests.gate.mock_email import Office


@pytest.fixture
def office(tmp_path):
    gates = []

    def open_gate(policy):
        gates.append(Gate(policy, tmp_path / "handrail.db"))
        return gates[-1]

    office = Office(open_gate)
    office.open_gate()
    yield office
    for gate in gates:
        gate.close()
