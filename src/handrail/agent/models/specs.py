"""Builds a model from a spec such as `anthropic:claude-sonnet-5-6`, without loading an SDK."""

import math

from handrail.agent.models.endpoint import Endpoint
from handrail.agent.models.pricing import CostMeter, Price
from handrail.agent.models.protocol import Model
from handrail.agent.models.provider import ProviderModel
from handrail.agent.models.providers import anthropic, openai_chat, openai_responses
from handrail.errors import HandrailError

DEFAULT_MODEL = "anthropic:claude-sonnet-5-6"
DEFAULT_TIMEOUT_SECONDS = 300.0

_APIS = {"anthropic": anthropic.API, "openai": openai_responses.API, "openai-chat": openai_chat.API}


def provider_model(
    spec: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    price: Price | None = None,
    max_tokens: int | None = None,
    timeout: float | None = None,
) -> Model:
    """Return the model that `spec` names. It connects, and needs its key, at its first turn.

    `base_url` and `api_key` default to the SDK's environment variables, and `price` to the listed
    price. `max_tokens` and `timeout` (seconds) limit one turn. Raises `HandrailError` for an
    invalid `spec`, `base_url`, `max_tokens` or `timeout`.
    """
    prefix, _, name = spec.partition(":")
    if prefix not in _APIS or not name or name != name.strip() or not name.isprintable():
        raise HandrailError(
            f"{spec!r} doesn't name a model. Write anthropic:NAME, openai:NAME, "
            "openai-chat:NAME (with a base URL) or script:FILE."
        )
    if max_tokens is not None and max_tokens < 1:
        raise HandrailError(f"The model's max_tokens is {max_tokens}. Give 1 or more.")
    if timeout is not None and not 0 < timeout < math.inf:
        raise HandrailError(f"The model's timeout is {timeout}. Give a number of seconds above 0.")
    api = _APIS[prefix]
    endpoint = Endpoint.from_settings(api.vendor, base_url, api_key)
    meter = CostMeter(name, endpoint.url, price)
    timeout = float(timeout or DEFAULT_TIMEOUT_SECONDS)
    return ProviderModel(spec, name, api, endpoint, meter, max_tokens, timeout)
