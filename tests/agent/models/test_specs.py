import subprocess
import sys

import pytest

from handrail.agent.models.specs import provider_model
from handrail.errors import HandrailError, ModelError
from tests.agent.models.server import API_KEY, HELLO_PROMPT
from tests.agent.models.wire import ANTHROPIC


@pytest.fixture
def vendor(wire):
    return "ANTHROPIC" if wire is ANTHROPIC else "OPENAI"


@pytest.mark.parametrize("spec", ["", "gpt-5", "openai:", "openai: x", "google:gemini"])
def test_invalid_spec_error_lists_valid_forms(spec):
    forms = "anthropic:NAME, openai:NAME, openai-chat:NAME .* script:FILE"
    with pytest.raises(HandrailError, match=forms):
        provider_model(spec)


def test_model_name_equals_spec():
    assert provider_model("openai-chat:org/model:8b").name == "openai-chat:org/model:8b"


@pytest.mark.parametrize(
    ("setting", "value", "expected_text"),
    [
        ("base_url", "127.0.0.1:8080", "base URL"),
        ("base_url", "http://127.0.0.1:port", "base URL"),
        ("base_url", "http://ana:hunter2@127.0.0.1", "password"),
        ("max_tokens", 0, "max_tokens"),
        ("timeout", 0, "timeout"),
        ("timeout", float("nan"), "timeout"),
    ],
)
def test_provider_model_raises_for_invalid_setting(setting, value, expected_text):
    with pytest.raises(HandrailError, match=expected_text) as caught:
        provider_model("openai:x", **{setting: value})
    assert "hunter2" not in str(caught.value)


def test_provider_model_imports_no_sdk():
    program = (
        "import sys; from handrail.agent.models.specs import DEFAULT_MODEL, provider_model\n"
        "provider_model(DEFAULT_MODEL); provider_model('openai:x')\n"
        "print({'anthropic', 'openai', 'httpx2', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_missing_api_key_error_names_environment_variable(monkeypatch, wire, vendor):
    # Without the client module, a bug here can't send anything to the real host.
    monkeypatch.setitem(sys.modules, "handrail.agent.models.client", None)
    with pytest.raises(ModelError, match=f"needs an API key. Set {vendor}_API_KEY"):
        provider_model(f"{wire.prefix}:x").respond(HELLO_PROMPT)


@pytest.mark.parametrize(
    ("environment_key", "api_key", "expected_header"),
    [
        (None, None, None),
        ("from-env\n", None, "Bearer from-env"),
        ("from-env", "given", "Bearer given"),
        ("from-env", "", None),
    ],
)
def test_api_key_setting_overrides_environment_variable(
    provider, monkeypatch, wire, vendor, environment_key, api_key, expected_header
):
    if environment_key:
        monkeypatch.setenv(f"{vendor}_API_KEY", environment_key)
    provider.set_replies(wire.build_json("Hi"))
    provider.create_model(wire.prefix, api_key=api_key).respond(HELLO_PROMPT)
    assert provider.requests[0].headers.get("authorization") == expected_header
    assert "x-api-key" not in provider.requests[0].headers


def test_base_url_defaults_to_environment_variable(provider, monkeypatch, wire, vendor):
    monkeypatch.setenv(f"{vendor}_BASE_URL", f"{provider.url}/")
    provider.set_replies(wire.build_json("Hi"))
    provider.create_model(wire.prefix, base_url=None, api_key=None).respond(HELLO_PROMPT)
    assert provider.requests[0].path == wire.path


@pytest.mark.parametrize("slash", ["", "/"])
def test_base_url_query_follows_the_api_path(provider, wire, slash):
    query = "api-version=2025-04-01-preview&route=a%2Fb"
    provider.set_replies(wire.build_json("Hi"))
    provider.create_model(wire.prefix, base_url=f"{provider.url}{slash}?{query}#top").respond(
        HELLO_PROMPT
    )
    assert provider.requests[0].path == f"{wire.path}?{query}"


def test_malformed_api_key_is_neither_sent_nor_shown(provider, wire):
    with pytest.raises(ModelError, match="character") as caught:
        provider.create_model(wire.prefix, api_key=f"{API_KEY}\nX: y").respond(HELLO_PROMPT)
    assert API_KEY not in str(caught.value)
    assert provider.requests == []
