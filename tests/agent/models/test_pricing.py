import json
from decimal import Decimal

import pytest

from handrail.agent.models.pricing import CostMeter, Price, Usage
from handrail.agent.models.protocol import Prompt, UserText
from handrail.agent.models.specs import DEFAULT_MODEL
from handrail.errors import HandrailError
from tests.agent.models.server import HELLO_PROMPT
from tests.agent.models.wire import ANTHROPIC, CHAT

ONE_DOLLAR_PER_TOKEN = Price(Decimal(10**6), Decimal(10**6))


def measure_cost(provider, wire, usage, name="test-model", **settings):
    provider.set_replies(json.dumps(json.loads(wire.build_json("Hi")) | {"usage": usage}))
    return provider.create_model(wire.prefix, name, **settings).respond(HELLO_PROMPT).cost_usd


def test_configured_price_overrides_listed_price(provider, wire, render):
    provider.set_replies(render("Hi", usage=(1000, 100)))
    model = provider.create_model(wire.prefix, "gpt-5", price=Price(Decimal("0.1"), Decimal(3)))
    assert model.respond(HELLO_PROMPT).cost_usd == Decimal("0.0004")


def test_zero_price_costs_nothing_and_logs_no_warning(provider, caplog):
    assert measure_cost(provider, CHAT, None, price=Price(Decimal(0), Decimal(0))) == 0
    assert caplog.records == []


def test_default_model_is_priced_with_cache_rates(provider, caplog):
    name = DEFAULT_MODEL.removeprefix("anthropic:")
    fields = ("cache_read_input_tokens", "input_tokens", "cache_creation_input_tokens")
    cache_read, uncached, cache_write = (
        measure_cost(
            provider, ANTHROPIC, dict.fromkeys(fields) | {field: 9000, "output_tokens": 1}, name
        )
        for field in fields
    )
    assert 0 < cache_read < uncached < cache_write
    assert caplog.records == []


def test_openai_cached_tokens_cost_less(provider):
    usage = {"prompt_tokens": 9000, "completion_tokens": 1}
    cached = usage | {"prompt_tokens_details": {"cached_tokens": 8000}}
    assert (
        0
        < measure_cost(provider, CHAT, cached, "gpt-5")
        < measure_cost(provider, CHAT, usage, "gpt-5")
    )


def test_unknown_model_uses_fallback_price_and_warns_once(provider, model, wire, caplog):
    provider.set_replies(wire.build_json("Hi", usage=(1000, 100)))
    assert [model.respond(HELLO_PROMPT).cost_usd for _ in range(2)] == [Decimal("0.045")] * 2
    [warning] = caplog.records
    assert (warning.name, warning.levelname) == ("handrail", "WARNING")
    assert "agent.price: {input: .., output: ..}" in warning.message


def test_model_listed_without_token_price_uses_fallback_price(caplog):
    assert CostMeter("whisper-1", "http://127.0.0.1", None).compute_cost(
        Usage(1000, 100)
    ) == Decimal("0.045")
    assert "No price is known" in caplog.text


@pytest.mark.parametrize("usage", [None, (0, 0), (-5, "many")])
def test_missing_usage_is_estimated_from_byte_counts(provider, wire, render, usage):
    provider.set_replies(render("b" * 3000, usage=usage))
    model = provider.create_model(wire.prefix, price=ONE_DOLLAR_PER_TOKEN)
    assert 3000 < model.respond(Prompt("", [], [UserText("a" * 6000)])).cost_usd < 3200


def test_tokens_reported_only_in_total_are_charged(provider):
    usage = {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}
    assert measure_cost(provider, CHAT, usage, price=ONE_DOLLAR_PER_TOKEN) == 109


@pytest.mark.parametrize("dollars", [-1, "NaN", "Infinity", "cheap"])
def test_price_raises_when_negative_or_not_finite(dollars):
    with pytest.raises(HandrailError, match="output price"):
        Price(Decimal(1), dollars)
