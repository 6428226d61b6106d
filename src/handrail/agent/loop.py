"""The agent loop: request a turn, submit its calls to the gate, and repeat until the model answers.

Each step is selected from the stored conversation, so a run after a crash is like any other.
"""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import Protocol

from msgspec.structs import replace

from handrail.agent import limits, prompts, restart
from handrail.agent.conversation import Conversation
from handrail.agent.dispatch import Dispatcher
from handrail.agent.models import protocol
from handrail.agent.models.protocol import Message, Notice, OnText, RequestRejectedError, Turn
from handrail.agent.prompt_store import PromptStore
from handrail.agent.reply import ReplyStream
from handrail.errors import HandrailError, ModelError
from handrail.exact_json import dumps
from handrail.gate import Gate, open_case

_CONFIGURATION_ADVICE = (
    "The request fails with no conversation history too, so the cause is the model's settings, "
    "the instructions or the tools."
)


class OutputValidator(Protocol):
    """Decides whether the user may see the text of each turn in one conversation."""

    def start_turn(self, on_text: OnText | None) -> OnText | None:
        """Return the callback for a new turn's chunks, which forwards valid text to `on_text`."""

    def validate_text(self, text: str) -> Notice | None:
        """Return feedback for the model if `text` is invalid. Otherwise flush the stream."""

    def prepare_restart(self) -> None:
        """Save what later turns need from the context, which is about to be replaced."""


class Loop:
    """One run of `model` on the leased `conversation`, which writes its text to `stream`."""

    def __init__(
        self,
        gate: Gate,
        model: protocol.Model,
        prompt_store: PromptStore,
        conversation: Conversation,
        stream: ReplyStream,
    ) -> None:
        self._gate = gate
        self._model = model
        self._prompt_store = prompt_store
        self._conversation = conversation
        self._state = conversation.state
        self._stream = stream
        self._has_restarted_after_rejection = False
        # After a handback: the context to restart from again if the new summary is rejected.
        self._fallback_context: list[Message] | None = None

    def run(self, dispatcher: Dispatcher, until: Callable[[], bool] | None) -> None:
        """Run until the model answers, the conversation is escalated or `until` returns true.

        `dispatcher` makes the calls. Raises `ModelError`, or what a stream callback raised.
        """
        state, policy = self._state, self._gate.policy
        while True:
            dispatcher.answer_calls()
            if state.case or self._conversation.find_answer() is not None or (until and until()):
                return
            if reason := limits.find_exceeded_limit(state, policy, self._gate.ledger):
                self._escalate_conversation(reason)
            elif state.turns_in_context > policy.agent.limits.turns:
                self._restart_context()
            else:
                self._run_turn()
            self._stream.raise_callback_error()

    def _run_turn(self) -> None:
        conversation, validator = self._conversation, self._validator
        if _ends_with_withheld_remark(conversation.context):
            conversation.append(prompts.WITHHELD_TEXT_NOTICE)
        prompt = self._build_prompt(self._state.prompt_digest, conversation.context)
        on_text = self._stream.start_turn()
        if validator:
            on_text = validator.start_turn(on_text)
        try:
            turn = self._request_turn(prompt, on_text)
        except RequestRejectedError as rejection:
            self._recover_from_rejection(rejection)
        else:
            self._fallback_context = None
            self._append_turn(turn, validator.validate_text(turn.text) if validator else None)

    def _append_turn(self, turn: Turn, feedback: Notice | None) -> None:
        """Append `turn`, and withhold its text from the user if the validator gave `feedback`."""
        conversation, state = self._conversation, self._state
        state.steps += 1
        state.iterations += 1
        if feedback:
            turn = replace(turn, is_withheld=True)
        if turn.stop == "paused" or (turn.stop == "done" and (turn.calls or turn.text.strip())):
            conversation.append(turn)
            if feedback and turn.stop == "done" and not turn.calls:
                conversation.append(feedback)
                state.withheld_replies += 1
            return
        # The turn is unusable. None of its calls may run, so none is stored.
        stop = "cut" if turn.stop == "done" else turn.stop
        conversation.append(replace(turn, calls=(), native=None, stop=stop))
        state.unusable_turns += 1
        if turn.stop == "refused":
            self._escalate_conversation("the model declined to answer")
        elif turn.stop == "overflow":
            state.turns_in_context = self._gate.policy.agent.limits.turns + 1
        else:
            conversation.append(prompts.UNUSABLE_TURN)

    @cached_property
    def _validator(self) -> OutputValidator | None:
        if not self._gate.policy.agent.check_figures:
            return None
        # Imported on first use, because the package compiles many patterns.
        from handrail.agent.grounding.validator import GroundingValidator

        return GroundingValidator(self._conversation, self._gate.policy, self._prompt_store)

    def _build_prompt(self, prompt_digest: str, messages: list[Message]) -> protocol.Prompt:
        snapshot, step = self._prompt_store.load_snapshot(prompt_digest), self._state.steps
        return protocol.Prompt(snapshot.instructions, snapshot.tools, tuple(messages), step)

    def _request_turn(self, prompt: protocol.Prompt, on_text: OnText | None = None) -> Turn:
        try:
            turn = _escape_surrogates(self._model.respond(prompt, on_text))
        except RequestRejectedError:
            raise
        except Exception as error:
            is_expected = isinstance(error, HandrailError)
            cause = str(error) if is_expected else f"The model raised {type(error).__name__}."
            message = f"{cause} Nothing is lost: resume {self._conversation.id}."
            raise self._build_error(message) from error
        if turn.cost_usd:
            self._state.cost_usd += turn.cost_usd
            record_cost = partial(limits.record_cost, policy=self._gate.policy, cost=turn.cost_usd)
            self._conversation.defer_write(record_cost)
        return turn

    def _recover_from_rejection(self, rejection: RequestRejectedError) -> None:
        """Restart the context once per run, then drop a handback's summary, then escalate."""
        if self._fallback_context:
            restart.replace_context(self._gate, self._conversation, self._fallback_context, None)
            self._fallback_context = None
        elif self._has_restarted_after_rejection:
            self._escalate_rejection(rejection)
        else:
            self._has_restarted_after_rejection = True
            self._restart_context()

    def _restart_context(self) -> None:
        """Start a new context with the current instructions and tools, from a summary if possible.

        The context is kept if the provider rejects requests whatever their history.
        """
        state, context = self._state, self._conversation.context
        prompt_digest = self._prompt_store.save_snapshot(self._conversation.actor)
        if not state.steps and (rejection := self._probe_configuration(prompt_digest)):
            # The model has never answered, so a developer needs the error.
            raise self._build_error(f"{rejection} {_CONFIGURATION_ADVICE}") from rejection
        summary = self._request_summary()
        needs_probe = summary is None and state.steps > 0
        if needs_probe and (rejection := self._probe_configuration(prompt_digest)):
            self._escalate_rejection(rejection)
            return
        if self._validator:
            self._validator.prepare_restart()
        if summary and restart.list_new_handbacks(context):
            self._fallback_context = context
        restart.replace_context(self._gate, self._conversation, context, summary)
        state.turns_in_context, state.prompt_digest = 1, prompt_digest

    def _request_summary(self) -> str | None:
        """Return None if the model summarises no part of the context."""
        for transcript in restart.iterate_transcripts(self._conversation.context):
            prompt = prompts.build_summary_prompt(transcript, self._state.steps)
            try:
                turn = self._request_turn(prompt)
            except RequestRejectedError:
                continue
            if turn.stop != "overflow":
                return turn.text if turn.stop in ("done", "cut") and turn.text.strip() else None
        return None

    def _probe_configuration(self, prompt_digest: str) -> RequestRejectedError | None:
        """Send the instructions and tools with no history, and discard the reply and its calls."""
        try:
            self._request_turn(self._build_prompt(prompt_digest, [prompts.CONFIGURATION_PROBE]))
        except RequestRejectedError as rejection:
            return rejection
        return None

    def _escalate_rejection(self, rejection: RequestRejectedError) -> None:
        logger = logging.getLogger("handrail")
        logger.warning("Escalating conversation %s. %s", self._conversation.id, rejection)
        self._escalate_conversation("the model's provider rejected the request", str(rejection))

    def _escalate_conversation(self, reason: str, detail: str = "") -> None:
        """Open a case. The user sees `reason`, and only staff see `detail`."""
        conversation, state, policy = self._conversation, self._state, self._gate.policy
        actor, case_reason = conversation.actor, f"Stopped because {reason}. {detail}".rstrip()
        with conversation.begin_transaction() as transaction:
            case = open_case(transaction, policy, "escalation", case_reason, actor, conversation.id)
            state.case, state.stopped_because = case.id, reason

    def _build_error(self, message: str) -> ModelError:
        error = ModelError(message)
        error.conversation = self._conversation.id
        return error


def _ends_with_withheld_remark(context: list[Message]) -> bool:
    turn = context[-2] if len(context) > 1 else None
    return isinstance(turn, Turn) and turn.is_withheld and isinstance(context[-1], protocol.Results)


def _escape_surrogates(turn: Turn) -> Turn:
    """Escape lone surrogates, which no database stores. The gate denies them in arguments."""
    try:
        dumps(turn)
    except UnicodeEncodeError:
        calls = tuple(
            protocol.ToolCall(*map(_escape_text, (call.id, call.name, call.arguments)))
            for call in turn.calls
        )
        return replace(turn, text=_escape_text(turn.text), calls=calls, native=None)
    return turn


def _escape_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
