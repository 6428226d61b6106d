import os
import shutil
import uuid

import pytest
from hypothesis import settings

from handrail import Gate, backoff
from handrail.ledger.db.database import Ledger
from tests.support import postgres, raw, requirements
from tests.support.service import MockShop
from tests.support.shop import Clock, build_shop_policy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.extras", "tests.support.garbage_collection"]
available = requirements.available


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Add a worker, which uses the CPU while another waits for a timeout or a disk."""
    return (os.cpu_count() or 1) + 1


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch, tmp_path_factory):
    """Keep tests from using a real model, a real ledger or the user's cache."""
    monkeypatch.setenv("HANDRAIL_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    # Mock services use plain HTTP, and each model client would parse the whole CA bundle.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.getbasetemp() / "no-certificates"))
    for name in list(os.environ):
        if name.startswith(
            ("ANTHROPIC_", "OPENAI_", "HANDRAIL_DB", "HANDRAIL_PUBLIC_URL", "HANDRAIL_TOKEN")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setattr(backoff, "INITIAL_DELAY_SECONDS", 0.001)


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.run_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "handrail.db")
    url, schema = request.getfixturevalue("postgres_server").url, f"t{uuid.uuid4().hex}"
    raw.execute_sql(url, f"CREATE SCHEMA {schema}")
    return f"{url}&options=-csearch_path%3D{schema}"


@pytest.fixture
def shop():
    with MockShop() as service:
        yield service


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def empty_sqlite_ledger(tmp_path_factory):
    """The path of a ledger to copy, which is faster than creating the schema in each test."""
    path = tmp_path_factory.mktemp("template") / "handrail.db"
    Ledger(path).close()
    return path


@pytest.fixture
def open_gate(db, clock, empty_sqlite_ledger):
    gates = []

    def open_gate(policy):
        if "://" not in db and not os.path.exists(db):
            shutil.copy(empty_sqlite_ledger, db)
        gates.append(Gate(policy, db, clock=clock))
        return gates[-1]

    yield open_gate
    for gate in gates:
        gate.close()


@pytest.fixture
def shop_gate(open_gate, shop):
    """Return a function that opens a gate with overrides to the shop policy, on one ledger."""
    return lambda **changes: open_gate(build_shop_policy(shop.url, **changes))


@pytest.fixture
def gate(shop_gate):
    return shop_gate()
