import json

import pytest

from handrail.server.jobs import audit_consumer, workers
from tests.analysis import scripts
from tests.server.support import REFUND_SCRIPT, SECRET
from tests.support.server import InSubprocess, InThread
from tests.support.service import MockShop
from tests.support.shop import build_shop_policy


@pytest.fixture(autouse=True)
def _shorten_delays(monkeypatch):
    monkeypatch.setattr(workers, "INITIAL_DELAY_SECONDS", 0.02)
    monkeypatch.setattr(audit_consumer, "FIRST_RETRY_SECONDS", 0.02)


@pytest.fixture
def write_policy(tmp_path, shop):
    def write_policy(script=REFUND_SCRIPT, server=None, agent=None, **changes):
        sections = {
            "agent": {"model": "script:script.json", **(agent or {})},
            "server": server or {},
        }
        (tmp_path / "script.json").write_text(json.dumps(script))
        (tmp_path / "handrail.yaml").write_text(
            json.dumps(build_shop_policy(shop.url, top=sections, **changes))
        )
        return tmp_path / "handrail.yaml"

    return write_policy


@pytest.fixture
def running_servers():
    servers = []
    yield servers
    for server in servers:
        server.stop()


@pytest.fixture
def start_server(write_policy, db, running_servers):
    """Starts a server with `changes` to the shop's policy. All servers share one ledger."""

    def start_server(options=None, **changes):
        running_servers.append(InThread(write_policy(**changes), db, **(options or {})))
        return running_servers[-1]

    return start_server


@pytest.fixture
def spawn_server(db, running_servers):
    """Starts `handrail serve` as a subprocess. Call `wait_until_started` on the result."""

    def spawn_server(policy, *arguments, **options):
        running_servers.append(InSubprocess(policy, db, *arguments, **options))
        return running_servers[-1]

    return spawn_server


@pytest.fixture
def start_analysis_server(start_server, tmp_path, available):
    def start_analysis_server(report=None):
        (tmp_path / "verifier.json").write_text(json.dumps(scripts.build_verifier_turns()))
        settings = {"verifier": f"script:{tmp_path / 'verifier.json'}", "max_upload_mb": 1}
        return start_server(script=[report or scripts.build_report()], server=settings)

    return start_analysis_server


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def receiver():
    with MockShop() as service:
        service.settings = {"webhooks": [{"url": f"{service.url}/hook", "secret": SECRET}]}
        yield service
