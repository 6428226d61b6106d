"""Event destinations: signed webhooks, and chat or mail notifications through Apprise."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import httpx2
import standardwebhooks

from handrail.actor import get_via
from handrail.exact_json import decode, dumps
from handrail.executors.http import create_transport
from handrail.gate import Gate
from handrail.ledger.db.database import to_datetime
from handrail.policy.errors import PolicyValidationError, prefix_error_path
from handrail.server.settings import EventType, NotifySpec, Settings, WebhookSpec

TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Event:
    """An event for webhooks and notifications."""

    type: EventType
    # The notification's text, with no user content. None if no notification is sent.
    summary: str | None
    console_path: str
    # The webhook's payload. It holds only what the requester may see.
    data: Any
    actor: dict[str, Any] | None
    conversation: str | None


class DeliveryError(Exception):
    """A delivery failed. The message omits the URL, which is often a secret."""


class Destination(ABC):
    """A receiver of `events`, whose deliveries wait in the outbox `queue`."""

    kind: str

    def __init__(self, queue: str, events: Sequence[str]) -> None:
        # Each destination has its own queue, so one that is down delays no other.
        self.queue = queue
        self.events = events

    @abstractmethod
    def build_body(self, event: Event, link: str, now: float) -> str | None:
        """Return the body for `event` at `now` and its console `link`, or None to skip it."""

    @abstractmethod
    def send_body(self, delivery_id: str, body: str) -> None:
        """Send `body` as `delivery_id`. Raises DeliveryError on failure."""


class Webhook(Destination):
    """The webhook of `spec`, signed as Standard Webhooks specifies."""

    kind = "webhook"

    def __init__(self, queue: str, spec: WebhookSpec) -> None:
        super().__init__(queue, spec.events)
        self._spec = spec
        self._signer = standardwebhooks.Webhook(spec.secret)
        self._transport = create_transport(spec.url, None)

    def build_body(self, event: Event, link: str, now: float) -> str | None:
        """Return the JSON for `event`, `link` and `now`, or None if `backend` excludes it."""
        if self._spec.backend not in (None, get_via(event.actor)):
            return None
        return dumps(
            {"type": event.type, "timestamp": to_datetime(now), "link": link, "data": event.data}
        )

    def send_body(self, delivery_id: str, body: str) -> None:
        """POST `body` as `delivery_id`. Raises DeliveryError unless the response is a 2xx."""
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "handrail",
            "webhook-id": delivery_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(delivery_id, now, body),
        }
        timeout = {"timeout": httpx2.Timeout(TIMEOUT_SECONDS).as_dict()}
        request = httpx2.Request(
            "POST", self._spec.url, content=body, headers=headers, extensions=timeout
        )
        try:
            with closing(self._transport.handle_request(request)) as response:
                if not response.is_success:
                    raise DeliveryError(f"HTTP status {response.status_code}")
        except httpx2.HTTPError as error:
            raise DeliveryError(type(error).__name__) from None


class Notifier(Destination):
    """The chat or mail service of `spec`. As a third party, it gets only a summary and a link."""

    kind = "notification"

    def __init__(self, queue: str, spec: NotifySpec) -> None:
        import apprise

        super().__init__(queue, spec.events)
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Handrail"))
        if not self._apprise.add(spec.url):
            raise PolicyValidationError(
                "Apprise doesn't support this URL. Use one such as slack://... or mailto://..."
            )

    def build_body(self, event: Event, link: str, now: float) -> str | None:
        """Return the summary of `event` and `link` as JSON, or None if it has no summary."""
        return dumps([event.summary, link]) if event.summary else None

    def send_body(self, delivery_id: str, body: str) -> None:
        """Send the summary and link in `body`. Raises DeliveryError on failure."""
        summary, link = decode(body)
        if not self._apprise.notify(f"{summary} {link}", "Handrail", body_format="text"):
            raise DeliveryError("the notification service rejected the message")


def build_destinations(gate: Gate, settings: Settings) -> list[Destination]:
    """Return the destinations in `settings` of `gate`. Raises PolicyError for an invalid list."""
    by_queue: dict[str, Destination] = {}
    for key in ("webhooks", "notify"):
        for index, spec in enumerate(getattr(settings, key)):
            is_webhook = isinstance(spec, WebhookSpec)
            backend = spec.backend if is_webhook else None
            queue = gate.ledger.digest(key, spec.name or spec.url, backend)
            with gate.policy.locate_errors("server", key), prefix_error_path(index):
                if queue in by_queue:
                    raise PolicyValidationError(
                        "An earlier destination has this URL or name. Give each its own `name`."
                    )
                by_queue[queue] = Webhook(queue, spec) if is_webhook else Notifier(queue, spec)
    return list(by_queue.values())
