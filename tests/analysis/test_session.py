"""An analysis against a mock provider that rate limits or rejects requests."""

import json
from types import SimpleNamespace

import pytest

from handrail import ModelError
from handrail.agent.models import provider as retries
from handrail.analysis import session
from tests.agent.models.server import MockResponse
from tests.agent.models.strict_provider import StrictProvider, build_rejection
from tests.agent.models.wire import CHAT
from tests.analysis import scripts


@pytest.fixture
def provider():
    with StrictProvider(CHAT).start() as server:
        yield server


@pytest.fixture
def model(provider):
    return provider.create_model(CHAT.prefix)


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(session, "time", SimpleNamespace(sleep=seconds.append))
    monkeypatch.setattr(retries, "INITIAL_DELAY_SECONDS", 0)
    return seconds


def render_turn(turn):
    calls = [(None, call["name"], json.dumps(call["args"])) for call in turn["calls"]]
    return CHAT.build_json(calls=calls)


def build_rate_limit(retry_after):
    return MockResponse("", 429, {"retry-after": retry_after} if retry_after else {})


def test_analyst_and_verifier_wait_for_retry_after(run_analysis, provider, model, waits):
    turns = map(render_turn, scripts.build_verifier_turns())
    report = render_turn(scripts.build_report())
    provider.set_replies(build_rate_limit("120"), report, build_rate_limit("45"), *turns)
    progress = []
    assert run_analysis(model, model, on_progress=progress.append).answer == scripts.ANSWER
    assert waits == [120, 45]
    assert "The verifier waits 45 s for its provider's rate limit" in progress


@pytest.mark.parametrize(
    ("retry_after", "expected_waits"),
    [("86400", []), ("inf", []), ("400", [400, 400]), ("30", [30] * 3), (None, [20] * 3)],
)
def test_waiting_is_bounded(run_analysis, provider, model, waits, retry_after, expected_waits):
    provider.set_replies(build_rate_limit(retry_after))
    with pytest.raises(ModelError, match="HTTP 429"):
        run_analysis(model)
    assert waits == expected_waits


def test_analyst_continues_with_its_question_after_a_rejection(run_analysis, provider, model):
    provider.set_replies(
        render_turn(scripts.build_cell("print(1)")),
        build_rejection("Unfamiliar wording"),
        CHAT.build_json("One cell has run."),
        render_turn(scripts.build_report()),
    )
    analysis = run_analysis(model)
    assert (analysis.answer, len(analysis.cells)) == (scripts.ANSWER, 1)
    assert scripts.QUESTION in provider.requests[-1].text


@pytest.mark.parametrize("answered_turn_count", [0, 1])
def test_rejected_verifier_reports_the_providers_error(
    run_analysis, provider, model, answered_turn_count
):
    turns = map(render_turn, scripts.build_verifier_turns()[:answered_turn_count])
    provider.set_replies(*turns, build_rejection("Unknown model"))
    analysis = run_analysis(verifier=model)
    assert analysis.answer is None
    assert "HTTP 400: Unknown model" in analysis.reasons[-1]


def test_analyst_configuration_error_raises(run_analysis, provider, model):
    provider.set_replies(build_rejection("Unknown model"))
    with pytest.raises(ModelError, match="HTTP 400: Unknown model"):
        run_analysis(model)
