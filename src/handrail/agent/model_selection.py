"""Selection of an agent's model, base URL and API key."""

from pathlib import Path

from handrail.agent.models.pricing import Price
from handrail.agent.models.protocol import Model
from handrail.agent.models.scripted import ScriptedModel
from handrail.agent.models.specs import DEFAULT_MODEL, provider_model
from handrail.errors import HandrailError
from handrail.policy.policy import Policy
from handrail.policy.spec import AgentSpec


def choose_model(policy: Policy, model: Model | str | None, base_url: str | None) -> Model:
    """Return `model`, or build one from that spec or the one in `policy`, at `base_url`.

    Raises `HandrailError` if `model` is neither a valid spec nor a `Model`.
    """
    if not isinstance(model, str | None):
        if not hasattr(model, "respond"):
            raise HandrailError("`model` must be a spec such as openai:NAME, or have `respond`.")
        return model
    agent = policy.agent
    spec = model or agent.model or DEFAULT_MODEL
    provider, _, name = spec.partition(":")
    if provider == "script":
        return ScriptedModel.from_file(Path(name) if model else policy.directory / name)
    price = agent.price if agent.model in (None, spec) else None
    base_url, api_key = _resolve_endpoint(agent, spec, base_url)
    return provider_model(
        spec,
        base_url=base_url,
        api_key=api_key,
        price=Price(price.input, price.output) if price else None,
        max_tokens=agent.max_tokens,
        timeout=agent.timeout,
    )


def _resolve_endpoint(
    agent: AgentSpec, spec: str, url: str | None
) -> tuple[str | None, str | None]:
    """Return the base URL and the API key. The policy's key is sent only to the policy's URL."""
    is_same_vendor = get_vendor(spec) == get_vendor(agent.model or DEFAULT_MODEL)
    if url is None:
        is_for_any_model = agent.model is None and agent.base_url is not None
        uses_policy_url = is_same_vendor or is_for_any_model
        return (agent.base_url, agent.api_key) if uses_policy_url else (None, None)
    if url.rstrip("/") == (agent.base_url or "").rstrip("/"):
        return url, agent.api_key
    return url, "" if is_same_vendor and agent.api_key is not None else None


def get_vendor(spec: str) -> str:
    """Return the vendor in the model `spec`, such as "openai" for `openai-chat:NAME`."""
    return spec.partition(":")[0].removesuffix("-chat")
