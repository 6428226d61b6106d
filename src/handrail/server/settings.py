"""The `server` section of a policy."""

import base64
from functools import cached_property
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from handrail.policy import spec
from handrail.policy.errors import PolicyValidationError, suggest_name
from handrail.policy.http import check_url
from handrail.policy.limits import Limit, parse_rate
from handrail.policy.policy import Policy

EventType = Literal[
    "call.held",
    "call.settled",
    "call.unknown",
    "conversation.reply",
    "conversation.escalated",
    "cost.alert",
]
EVENT_TYPES: tuple[str, ...] = get_args(EventType)
DEFAULT_NOTIFY_EVENTS = ["call.held", "call.unknown", "conversation.escalated", "cost.alert"]
# The minimum that Standard Webhooks allows.
MIN_SECRET_BYTES = 24


def _validate_events(names: list[str]) -> list[str]:
    for name in names:
        if name not in EVENT_TYPES:
            hint = suggest_name(name, EVENT_TYPES)
            raise PolicyValidationError(f"`{name}` is not an event. {hint}")
    return names


def _validate_url(text: str) -> str:
    check_url(text)
    if "@" in urlsplit(text).netloc:
        raise PolicyValidationError(
            "The URL can't contain a user or a password. Verify the webhook's signature instead."
        )
    return text


def _validate_secret(text: str) -> str:
    try:
        size = len(base64.b64decode(text.removeprefix("whsec_"), validate=True))
    except ValueError:
        size = 0
    if size < MIN_SECRET_BYTES:
        raise PolicyValidationError(
            f"The secret must be {MIN_SECRET_BYTES} or more random bytes in base64. "
            "Generate one with: echo whsec_$(openssl rand -base64 32)"
        )
    return text


def _validate_rate(text: str) -> str:
    if not parse_rate(text).amount:
        raise PolicyValidationError("A rate of 0 would reject every request.")
    return text


def _expand_url_shorthand(value: Any) -> Any:
    return {"url": value} if isinstance(value, str) else value


Events = Annotated[spec.Names, AfterValidator(_validate_events)]


class NotifySpec(spec.Spec):
    """An entry of `server.notify`: an Apprise `url` and the `events` sent to it."""

    name: str | None = None
    url: str = Field(repr=False)
    events: Events = DEFAULT_NOTIFY_EVENTS


class WebhookSpec(spec.Spec):
    """An entry of `server.webhooks`: a `url`, its signing `secret` and its `events`."""

    # With a name, queued deliveries survive a change of `url`.
    name: str | None = None
    url: Annotated[str, AfterValidator(_validate_url)] = Field(repr=False)
    secret: Annotated[str, AfterValidator(_validate_secret)] = Field(repr=False)
    events: Events = list(EVENT_TYPES)
    # If set, only events of requests that came through this back end are sent.
    backend: str | None = None


_NotifyEntry = Annotated[NotifySpec, BeforeValidator(_expand_url_shorthand)]


class Settings(spec.Spec):
    """The validated `server` section."""

    notify: Annotated[list[_NotifyEntry], BeforeValidator(spec.ensure_list)] = []
    webhooks: Annotated[list[WebhookSpec], BeforeValidator(spec.ensure_list)] = []
    rate_limit: Annotated[str, AfterValidator(_validate_rate)] = "12000/minute"
    max_upload_mb: spec.Count = 100
    analysts: spec.Names = ["analyst", "admin"]
    verifier: str | None = None
    session_lasts: spec.Seconds = 30 * spec.DAY_SECONDS

    @cached_property
    def request_rate(self) -> Limit:
        """The parsed `rate_limit`."""
        return parse_rate(self.rate_limit)


def load_settings(policy: Policy) -> Settings:
    """Return the `server` section of `policy`. Raises PolicyError if it is invalid."""
    with policy.locate_errors("server"):
        return spec.validate_spec(Settings, policy.server)
