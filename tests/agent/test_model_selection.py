import pytest

from handrail.agent import model_selection
from handrail.policy.policy import Policy

POLICY_URL, OTHER_URL = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
LOCAL = {"model": "openai-chat:a", "base_url": POLICY_URL, "api_key": "dummy"}


@pytest.mark.parametrize(
    ("agent", "spec", "url", "expected"),
    [
        (LOCAL, None, None, (POLICY_URL, "dummy")),
        (LOCAL, "openai:b", None, (POLICY_URL, "dummy")),
        (LOCAL, "anthropic:b", f"{POLICY_URL}/", (f"{POLICY_URL}/", "dummy")),
        (LOCAL, None, OTHER_URL, (OTHER_URL, "")),
        (LOCAL, "anthropic:b", None, (None, None)),
        ({**LOCAL, "api_key": ""}, "openai:b", OTHER_URL, (OTHER_URL, "")),
        ({"api_key": "dummy"}, "anthropic:b", None, (None, "dummy")),
        ({"api_key": "dummy"}, "openai:b", None, (None, None)),
        ({"base_url": POLICY_URL}, "openai:b", None, (POLICY_URL, None)),
    ],
)
def test_choose_model_sends_the_policy_key_only_to_the_policy_url(
    monkeypatch, agent, spec, url, expected
):
    monkeypatch.setattr(
        model_selection,
        "provider_model",
        lambda _, **options: (options["base_url"], options["api_key"]),
    )
    assert model_selection.choose_model(Policy({"agent": agent}), spec, url) == expected
