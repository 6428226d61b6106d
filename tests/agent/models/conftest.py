import time
from types import SimpleNamespace

import pytest

from handrail.agent.models import provider as provider_module
from tests.agent.models.server import MockProvider
from tests.agent.models.strict_provider import StrictProvider
from tests.agent.models.wire import WIRES


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The seconds that retries would have slept for."""
    durations = []
    clock = SimpleNamespace(sleep=durations.append, monotonic=time.monotonic)
    monkeypatch.setattr(provider_module, "time", clock)
    return durations


@pytest.fixture
def provider():
    with MockProvider().start() as server:
        yield server


@pytest.fixture
def strict_provider(wire):
    with StrictProvider(wire).start() as server:
        yield server


@pytest.fixture(params=WIRES, ids=lambda wire: wire.prefix)
def wire(request):
    return request.param


@pytest.fixture
def model(provider, wire):
    return provider.create_model(wire.prefix)


@pytest.fixture(params=["build_json", "build_stream"])
def render(request, wire):
    """Builds a reply in this API's format, once as plain JSON and once as a stream."""
    return getattr(wire, request.param)
