"""Submits one actor's MCP calls to the gate, and deduplicates retries, which MCP does not mark."""

from dataclasses import dataclass

from handrail.actor import Actor, get_via
from handrail.errors import NotFound
from handrail.exact_json import loads, normalize_json
from handrail.gate import MAX_ARGUMENT_BYTES, Gate, detachable_runner
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import calls, deduplication
from handrail.ledger.stores.calls import OPEN, CallRecord, Status
from handrail.ledger.stores.deduplication import load_latest_call_id, save_latest_call_id

REPEAT_WINDOW_SECONDS = 3600


@dataclass(frozen=True)
class CallResponse:
    """The call `record` with which a request is answered."""

    record: CallRecord
    # An earlier request made the call, so the model must be told that this one had no effect.
    is_repeat: bool = False


@dataclass(frozen=True)
class ActorSession:
    """The MCP requests of `actor` in `conversation`, served by `gate`."""

    gate: Gate
    actor: Actor
    conversation: str
    # Seconds from the start of a request until it stops waiting for a held call.
    wait: float

    def submit_call(self, name: str, arguments: bytes) -> CallResponse:
        """Submit action `name` with the JSON `arguments`, or return the call that it repeats."""
        ledger, submit = self.gate.ledger, self.gate.submit
        action = self.gate.policy.actions.get(name)
        request_digest = self._compute_request_digest(name, arguments)
        if action is None or request_digest is None:
            return CallResponse(submit(name, arguments, self.actor, self.conversation))
        last_write_key = f"write {ledger.digest(self.actor.id, self.conversation)}"
        with ledger.read() as transaction:
            latest_id = load_latest_call_id(transaction, request_digest)
            # The conversation's last write, if that was held.
            last_write_id = (
                load_latest_call_id(transaction, last_write_key) if action.is_write else None
            )
        if latest_id and self._is_reusable(record := self._load_current_record(latest_id)):
            # After another write, the model may intend a new write and not a status check.
            is_superseded = (
                action.is_write and record.status is Status.DONE and last_write_id != latest_id
            )
            return self._report_outcome(record, is_repeat=is_superseded)
        is_deduplicated = action.is_write and not action.spec.repeatable
        submitted_at = 0.0

        def record_submission_time(transaction: Transaction) -> None:
            nonlocal submitted_at
            submitted_at = transaction.now

        while True:
            # Equal requests derive the same key in any process while the call is reusable.
            key = f"mcp:{request_digest}:{latest_id}" if is_deduplicated else None
            record = submit(
                name, arguments, self.actor, self.conversation, key, None, record_submission_time
            )
            if record.was_held or (is_deduplicated and not self._is_reusable(record)):
                with ledger.write() as transaction:
                    save_latest_call_id(transaction, request_digest, latest_id := record.id)
                    if record.was_held and action.is_write:
                        save_latest_call_id(transaction, last_write_key, record.id)
            if not self._is_outside_window(record):
                break
        if record.was_held:
            return self._report_outcome(record)
        if last_write_id and record.status is not Status.DENIED:
            with ledger.write() as transaction:
                save_latest_call_id(transaction, last_write_key, "")
        # A call started by this request would have finished by now.
        is_from_other_request = record.status is Status.RUNNING or record.created_at < submitted_at
        return CallResponse(record, is_repeat=is_deduplicated and is_from_other_request)

    def refresh_response(self, response: CallResponse) -> CallResponse:
        """Return `response` with the current state of its call."""
        record = self._load_current_record(response.record.id)
        return self._report_outcome(record, response.is_repeat)

    def get_status(self, call_id: str) -> CallResponse:
        """Return the state of `call_id`. Raises NotFound unless the call belongs to this actor."""
        with self.gate.ledger.read() as transaction:
            record = calls.find_call(transaction, call_id)
        # A back end's user may have the same id as this actor.
        owner = record and (record.actor["id"], get_via(record.actor))
        if owner != (self.actor.id, self.actor.via):
            raise NotFound("You have no call with that id.")
        return CallResponse(self._report_outcome(self._load_current_record(call_id)).record)

    def _compute_request_digest(self, name: str, arguments: bytes) -> str | None:
        """Return the digest that exact repeats share, or None if `arguments` are unparsable."""
        if len(arguments) > MAX_ARGUMENT_BYTES:
            return None
        try:
            args = normalize_json(loads(arguments))
        except ValueError:
            return None
        return self.gate.ledger.digest(self.actor.to_json(), self.conversation, name, args)

    def _load_current_record(self, call_id: str) -> CallRecord:
        # The approver's program may lack the action's function, which this one has.
        if self.gate.get(call_id).status is Status.APPROVED:
            detachable_runner.get()(lambda: self.gate.recover([call_id]))
        return self.gate.load_record(call_id)

    def _is_reusable(self, record: CallRecord) -> bool:
        """Return whether an exact repeat is answered with `record` instead of a new call.

        A read, or a write that had no effect, runs again once its outcome has been reported.
        """
        if self._is_outside_window(record):
            return False
        is_done_write = record.status is Status.DONE and record.effect == "write"
        is_unrepeatable = is_done_write and not record.repeat.is_repeatable
        if is_unrepeatable or record.status in (*OPEN, Status.REJECTED):
            return True
        if not record.was_held:
            return False
        with self.gate.ledger.read() as transaction:
            return not deduplication.is_reported(transaction, record.id)

    def _is_outside_window(self, record: CallRecord) -> bool:
        if record.settled_at is None:
            return False
        return record.settled_at + REPEAT_WINDOW_SECONDS <= self.gate.ledger.clock()

    def _report_outcome(self, record: CallRecord, is_repeat: bool = False) -> CallResponse:
        """Mark a final outcome as reported. Later requests that receive it count as repeats."""
        if record.status in OPEN:
            return CallResponse(record, is_repeat)
        with self.gate.ledger.write() as transaction:
            was_reported = deduplication.is_reported(transaction, record.id)
            if not was_reported:
                deduplication.mark_reported(transaction, record.id)
        return CallResponse(record, is_repeat or was_reported)


def derive_conversation_id(gate: Gate, actor: Actor, name: str = "") -> str:
    """Return the id of the conversation `name` of `actor`, as a digest from the ledger of `gate`.

    No other actor can derive the same id, and it identifies no actor after an erasure.
    """
    return f"mcp_{gate.ledger.digest('mcp', actor.id, name)}"
