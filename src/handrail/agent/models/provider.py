"""The provider-independent part of a turn: the request, retries, workarounds and cost.

The SDKs' own retries are disabled, because they obey a `Retry-After` of any length.
"""

import os
import threading
import time
import weakref
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from handrail.agent.models import errors, protocol, raw_json
from handrail.agent.models.endpoint import Endpoint
from handrail.agent.models.errors import BadRequestError, RequestError
from handrail.agent.models.history import CallCollector, build_request_history
from handrail.agent.models.pricing import CostMeter
from handrail.agent.models.protocol import Native, OnText, Prompt, Stop, Turn, UserText
from handrail.agent.models.providers.base import Api, Json, Reply, Request, Workaround
from handrail.agent.models.tool_mapping import ToolMapping
from handrail.backoff import compute_backoff
from handrail.errors import HandrailError, ModelError

if TYPE_CHECKING:
    from handrail.agent.models.client import Connection

MAX_RETRIES = 2
MAX_TOTAL_DELAY_SECONDS = 20.0
INITIAL_DELAY_SECONDS = 0.5


class _TextForwarder:
    """Forwards text to `on_text`, and records what it has sent."""

    def __init__(self, on_text: OnText | None) -> None:
        self._on_text = on_text
        self.sent_chunks: list[str] = []

    def __call__(self, text: str) -> None:
        if self._on_text and text:
            self.sent_chunks.append(text)
            self._on_text(text)

    def send_remainder(self, full_text: str) -> None:
        """Send the unsent part of `full_text`, which is all of it if the server didn't stream."""
        sent_text = "".join(self.sent_chunks)
        if full_text.startswith(sent_text):
            self(full_text.removeprefix(sent_text))


@dataclass(eq=False, repr=False)
class ProviderModel:
    """A `Model` that calls `api` at `endpoint`. `name` is its spec; see `provider_model`."""

    name: str
    model: str
    api: Api
    endpoint: Endpoint
    meter: CostMeter
    max_tokens: int | None
    timeout: float

    def __post_init__(self) -> None:
        self._workarounds: frozenset[Workaround] = frozenset()
        # By process id: a forked child on its parent's socket would get another user's reply.
        self._connections: dict[int, Connection] = {}
        self._connection_locks: dict[int, threading.Lock] = {}

    def respond(self, prompt: Prompt, on_text: OnText | None = None) -> Turn:
        """Return the next turn for `prompt`, streaming text to `on_text`, or raise `ModelError`."""
        self.endpoint.validate_key(self.name)
        try:
            tool_mapping = ToolMapping(prompt.tools, self.api.max_tools)
        except HandrailError as error:
            message = f"No request was sent to {self.name}. {error}"
            raise protocol.RequestRejectedError(message) from None
        # Signatures and encrypted reasoning mean nothing to another model, even on the same API,
        # so the full spec identifies the native format.
        history = build_request_history(prompt.messages, self.name, tool_mapping)
        instructions = prompt.instructions if prompt.instructions.strip() else ""
        tools, stream = tool_mapping.tools, on_text is not None
        request = Request(self.model, instructions, tools, history, self.max_tokens, stream)
        forwarder = _TextForwarder(on_text)
        collector = CallCollector(prompt.messages, tool_mapping)
        try:
            turn = self._request_turn(request, forwarder, collector)
        except RequestError as error:
            model_error = self._build_model_error(error, has_streamed=bool(forwarder.sent_chunks))
        else:
            forwarder.send_remainder(turn.text)
            return turn
        # Raised outside `except`, so that it has no `__context__` that could contain the key.
        raise model_error

    def _request_turn(
        self, request: Request, forwarder: _TextForwarder, collector: CallCollector
    ) -> Turn:
        connection = self._get_connection()
        deadline = time.monotonic() + self.timeout
        delays: list[float] = []
        workarounds = self._workarounds
        while True:
            body = self.api.build_body(request, workarounds)
            content = _encode_body(body)
            try:
                try:
                    raw_reply = connection.send_request(body, content, deadline, forwarder)
                    break
                except BadRequestError as error:
                    if forwarder.sent_chunks or not self.api.find_workaround(error.detail, body):
                        raise
                    workaround = self._probe_fields(request, workarounds, deadline)
                    if workaround is None:
                        raise
                    workarounds |= {workaround}
            except RequestError as error:
                delay = _compute_retry_delay(error, delays, deadline)
                # A retry would generate different text after what the user has already read.
                if forwarder.sent_chunks or delay is None:
                    raise
                time.sleep(delay)
                delays.append(delay)
        self._workarounds |= workarounds

        with errors.translate_parse_errors():
            reply = self.api.parse_reply(raw_reply, collector, body)
            native = raw_json.encode_value(reply.content)
        usage = reply.usage.estimate_missing_counts(len(content), len(native))
        cost = self.meter.compute_cost(usage)
        stop = _get_stop_reason(request, reply, has_calls=bool(collector.calls))
        if stop not in ("done", "paused"):
            return Turn(reply.text, stop=stop, cost_usd=cost)
        calls = tuple(collector.calls)
        return Turn(reply.text, calls, stop, cost, Native(self.name, native.decode()))

    def _probe_fields(
        self, request: Request, workarounds: frozenset[Workaround], deadline: float
    ) -> Workaround | None:
        """Return the workaround that `request` needs even with no history, if any.

        An error about the history can name a field too, and workarounds apply to all conversations.
        """
        probe = replace(request, instructions="", tools=(), history=[UserText("Hello.")])
        body = self.api.build_body(probe, workarounds)
        try:
            self._get_connection().send_request(body, _encode_body(body), deadline, lambda _: None)
        except BadRequestError as error:
            return self.api.find_workaround(error.detail, body)
        return None

    def _get_connection(self) -> "Connection":
        pid = os.getpid()
        with self._connection_locks.setdefault(pid, threading.Lock()):
            if pid not in self._connections:
                from handrail.agent.models.client import Connection

                connection = self._connections[pid] = Connection(self.api, self.endpoint)
                weakref.finalize(self, lambda: connection.close() if os.getpid() == pid else None)
            return self._connections[pid]

    def _build_model_error(self, error: RequestError, *, has_streamed: bool) -> ModelError:
        subject = f"The model {self.name} at {self.endpoint.host}"
        message = error.format_message(subject, self.endpoint.key)
        if isinstance(error, errors.RateLimitError):
            return protocol.RetryLaterError(message, error.retry_after)
        # A provider that has begun to answer has accepted the request.
        if isinstance(error, BadRequestError) and not has_streamed:
            return protocol.RequestRejectedError(message)
        return ModelError(message)


def _get_stop_reason(request: Request, reply: Reply, *, has_calls: bool) -> Stop:
    # A paused turn is sent back without results, so it can't contain calls.
    if reply.stop == "paused" and has_calls:
        return "cut"
    # Some servers report success, or no stop reason, for a turn that reached `max_tokens`.
    if reply.stop == "done" and reply.usage.output == request.token_limit:
        return "cut"
    return reply.stop


def _compute_retry_delay(error: RequestError, delays: list[float], deadline: float) -> float | None:
    """Return the seconds to sleep after `error` and earlier `delays`, or None to stop retrying."""
    if not error.is_transient or len(delays) >= MAX_RETRIES:
        return None
    delay = error.retry_after
    if delay is None:
        delay = compute_backoff(len(delays), INITIAL_DELAY_SECONDS, MAX_TOTAL_DELAY_SECONDS)
    if sum(delays) + delay > MAX_TOTAL_DELAY_SECONDS or time.monotonic() + delay >= deadline:
        return None
    return delay


def _encode_body(body: Json) -> bytes:
    try:
        return raw_json.encode_value(body)
    except (TypeError, UnicodeError) as error:
        advice = "Check the messages and the actions' parameters."
        raise RequestError("can't be sent this prompt", advice, str(error)) from None
