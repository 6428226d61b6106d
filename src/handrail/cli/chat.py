"""The interactive session of `handrail chat`."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from handrail.actor import Actor
from handrail.agent.agent import Agent
from handrail.agent.reply import Reply, ReplyStatus
from handrail.cli import output
from handrail.errors import HandrailError, ModelError, NoSuchConversation
from handrail.exact_json import dumps
from handrail.gate import MAX_MESSAGE_LENGTH, Call
from handrail.ledger.stores.calls import IN_PROGRESS, OPEN

_POLL_SECONDS = 0.5


class Chat:
    """A terminal conversation between `actor` and `agent`. `as_json` prints replies as JSON."""

    def __init__(self, agent: Agent, actor: Actor, conversation: str | None, as_json: bool) -> None:
        self._agent = agent
        self._gate = agent.gate
        self._actor = actor
        self._conversation = conversation
        self._as_json = as_json
        self._open_calls: list[Call] = []
        self._prompted_revisions: set[tuple[str, int]] = set()
        self._queued_lines: list[str] = []
        # The polling thread runs a turn only while the user is at the prompt.
        self._turn_lock = threading.Lock()
        self._is_terminal = sys.stdin is not None and sys.stdin.isatty()
        name = agent.model.name
        description = f"{name}, not a real model" if name == "scripted" else name
        output.print_diagnostic(description, "model")

    def send_single_message(self, message: str) -> None:
        """Send `message`, print the reply and prompt for confirmations. Raises HandrailError."""
        self._send_message(message)
        self._prompt_for_confirmations()
        self._print_resume_hint()

    def run_loop(self) -> None:
        """Send each input line until end of input. Raises HandrailError only if input is piped."""
        if self._conversation:
            with suppress(NoSuchConversation):
                self._resume_conversation()
        finished = threading.Event()
        if self._is_terminal:
            with suppress(ImportError):
                import readline  # noqa: F401  (importing it gives input() line editing)
            output.print_line("Type a message. An empty line resumes, and Ctrl-D exits.")
            threading.Thread(target=self._poll_open_calls, args=[finished], daemon=True).start()
        try:
            while self._process_line():
                pass
        finally:
            finished.set()
        self._print_resume_hint()

    def _process_line(self) -> bool:
        try:
            with self._turn_lock:
                self._prompt_for_confirmations()
            line = self._queued_lines.pop() if self._queued_lines else self._read_line("you> ")
            with self._turn_lock:
                if line and line.strip():
                    self._send_message(line)
                elif line is not None and self._conversation and self._is_terminal:
                    self._resume_conversation()
        except HandrailError as error:
            if not self._is_terminal:
                raise
            output.print_diagnostic(str(error))
            return True
        return line is not None

    def _poll_open_calls(self, finished: threading.Event) -> None:
        """Resume the conversation when an open call is decided elsewhere, until `finished`."""
        while not finished.wait(_POLL_SECONDS):
            with self._turn_lock:
                try:
                    if any(map(self._has_ended, self._open_calls)):
                        print()
                        self._resume_conversation()
                        print("you> ", end="", flush=True)
                except HandrailError as error:
                    self._open_calls = []
                    output.print_diagnostic(str(error))

    def _has_ended(self, call: Call) -> bool:
        return self._gate.get(call.id).status not in (call.status, *IN_PROGRESS)

    def _send_message(self, message: str) -> None:
        self._run_turn(partial(self._agent.send, message, self._actor, self._conversation))

    def _resume_conversation(self) -> None:
        self._run_turn(partial(self._agent.resume, str(self._conversation), actor=self._actor))

    def _run_turn(self, get_reply: Callable[..., Reply]) -> None:
        gate_texts: list[str] = []
        try:
            with output.ModelTextPrinter() as printer:
                on_text = None if self._as_json else printer
                # The gate's text gets its own prefix, which no line of the model's can have.
                reply = get_reply(on_text=on_text, on_gate_text=gate_texts.append)
                is_escalated = reply.status is ReplyStatus.ESCALATED
                if not (self._as_json or printer.has_started or is_escalated):
                    printer(reply.model_text)
        except ModelError as error:
            self._conversation = error.conversation
            partial_reply = {"conversation": error.conversation, "receipts": error.receipts}
            failure = {**partial_reply, "error": str(error), "code": error.code}
            self._print_outcome(failure, gate_texts, error.receipts)
            raise
        self._conversation = reply.conversation
        self._open_calls = [call for call in reply.calls if call.status in OPEN]
        notices = [reply.text_before_gate_text] if is_escalated else []
        notices += [reply.gate_text] if reply.gate_text else []
        self._print_outcome(reply, notices, reply.receipts)
        if reply.status is ReplyStatus.WAITING and not self._open_calls:
            # The call was decided while the model was generating.
            self._resume_conversation()

    def _print_outcome(self, value: object, notices: list[str], receipts: Sequence[str]) -> None:
        if self._as_json:
            output.print_json(value)
            return
        for notice in notices:
            output.print_line(f"[handrail] {notice}")
        for receipt in receipts:
            output.print_line(f"[gate] {receipt}", bold=True)

    def _prompt_for_confirmations(self) -> None:
        while not (self._as_json or self._queued_lines) and (call := self._find_unconfirmed_call()):
            self._prompted_revisions.add((call.id, call.revision))
            output.print_line(f"[gate] Confirm {call.action} {dumps(call.args)}", bold=True)
            answer = self._read_line("[gate] Proceed? (y/n) ") or ""
            if answer.strip().lower() in ("y", "yes"):
                call = self._gate.confirm(call.id, self._actor, revision=call.revision)
            elif answer.strip().lower() in ("n", "no"):
                call = self._gate.reject(call.id, self._actor)
            else:
                command = f"handrail confirm {call.id}"
                output.print_line(f"[gate] Not confirmed. To do it later: {command}")
                self._queued_lines += [answer] if answer.strip() else []
                continue
            if call.status == "pending":
                output.print_status(call.status, call.reason or "", "[gate] ")
            else:
                self._resume_conversation()

    def _find_unconfirmed_call(self) -> Call | None:
        for call in (self._gate.get(call.id) for call in self._open_calls):
            is_prompted = (call.id, call.revision) in self._prompted_revisions
            if "confirmation" in call.waiting_for and not is_prompted:
                return call
        return None

    def _read_line(self, prompt: str) -> str | None:
        if not self._is_terminal:
            return _read_piped_line()
        try:
            return input(prompt)
        except (EOFError, RuntimeError):
            return None

    def _print_resume_hint(self) -> None:
        if self._conversation and not self._as_json:
            output.print_diagnostic(f"continue with --conversation {self._conversation}", "saved")


def _read_piped_line() -> str | None:
    if sys.stdin is None:
        return None
    # The process that writes the input may be waiting for the previous reply.
    print(end="", flush=True)
    line: str = sys.stdin.readline(MAX_MESSAGE_LENGTH + 2)
    if len(line.rstrip("\r\n")) > MAX_MESSAGE_LENGTH:
        raise HandrailError(f"A line of input can have at most {MAX_MESSAGE_LENGTH:,} characters.")
    return line.removesuffix("\n") if line else None
