import importlib
import os

import pytest

from tests.support.shop import CUSTOMER


@pytest.fixture(autouse=True)
def _disable_tracing(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("LANGSMITH_", "LANGCHAIN_", "OTEL_", "LOGFIRE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture
def db(tmp_path):
    """The adapters have no SQL of their own, so one kind of ledger is enough."""
    return str(tmp_path / "handrail.db")


@pytest.fixture(params=["langchain", "openai_agents", "pydantic_ai", "anthropic"])
def framework(request):
    return request.param


@pytest.fixture
def open_chat(framework):
    """Opens a chat with the real framework, whose model is scripted."""
    driver = importlib.import_module(f"tests.frameworks.drivers.with_{framework}")

    def open_chat(gate, actor=CUSTOMER, conversation="chat-1", is_async=False):
        return driver.Chat(gate, actor, conversation, is_async)

    return open_chat


@pytest.fixture
def chat(open_chat, gate):
    return open_chat(gate)


@pytest.fixture
def repeatable_gate(shop_gate):
    """A gate on which only the idempotency key prevents a duplicate refund."""
    return shop_gate(repeatable=True, requires_approval=False)
