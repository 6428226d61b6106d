import stat

import pytest

from handrail import Gate, LedgerError
from tests.support import raw
from tests.support.concurrency import run_in_processes
from tests.support.service import get_unused_url
from tests.support.shop import CUSTOMER, call_lookup


def call_undeclared_action(gate, _):
    return str(gate.call("nothing", actor=CUSTOMER).status)


def test_write_uses_synchronous_commits(gate, db):
    with gate.ledger.write() as transaction:

        def get_setting(query):
            return transaction.cursor.execute(query).fetchone()[0]

        if "://" in db:
            assert get_setting("SHOW synchronous_commit") == "on"
        else:
            assert (get_setting("PRAGMA synchronous"), get_setting("PRAGMA journal_mode")) == (
                2,
                "wal",
            )


def test_default_ledger_is_beside_policy_with_mode_0600(tmp_path):
    (tmp_path / "handrail.yaml").write_text("actions: {}")
    with Gate(tmp_path / "handrail.yaml") as gate:
        call_undeclared_action(gate, 0)
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*.db*")}
    assert modes == dict.fromkeys(["handrail.db", "handrail.db-wal", "handrail.db-shm"], 0o600)


def test_concurrent_ledger_creation_yields_one_chain(db):
    assert run_in_processes(8, {}, db, call_undeclared_action) == ["denied"] * 8
    with Gate({}, db) as gate:
        assert (gate.audit.verify().ok, len(list(gate.audit.entries(actor="c1")))) == (True, 8)


def test_open_raises_and_changes_nothing_when_format_is_newer(db):
    Gate({}, db).close()
    raw.execute_sql(db, "UPDATE handrail_settings SET value = '99' WHERE name = 'format'")
    before = raw.dump_content(db)
    with pytest.raises(LedgerError, match="format 99"):
        Gate({}, db)
    assert raw.dump_content(db) == before


def test_open_raises_and_changes_nothing_when_path_is_not_a_ledger(tmp_path):
    (path := tmp_path / "notes.txt").write_text("These are my notes. " * 100)
    for location in (path, tmp_path, tmp_path / "absent" / "handrail.db"):
        with pytest.raises(LedgerError, match=str(location)):
            Gate({}, location)
    assert path.read_text() == "These are my notes. " * 100


def test_connection_error_omits_password():
    with pytest.raises(LedgerError) as error:
        Gate(
            {},
            get_unused_url().replace("http://", "postgresql://user:canary@") + "/x?password=canary",
        )
    assert "canary" not in str(error.value)


@pytest.mark.parametrize("db", ["postgresql"], indirect=True)
def test_gate_reconnects_after_server_restart(gate, postgres_server):
    call_lookup(gate)
    postgres_server.run_pg_ctl("restart")
    assert call_lookup(gate).status == "done"
